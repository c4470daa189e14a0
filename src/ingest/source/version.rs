//! One version of a source: the file that was uploaded, and what came of publishing it.

use serde::{Deserialize, Serialize};
use telha_contracts::Reason;

use super::job::VersionId;
use super::reading::Reading;
use crate::error::{Error, Result};
use crate::graph::clock_repair::Plan;
use crate::graph::codec::{Key, pack_by_position, unpack};
use crate::graph::tag;
use crate::graph::walker::{self, Budget};
use crate::ingest::blob::Bytes;
use crate::ingest::moves::Table;
use crate::ingest::release::{Release, Releases};
use crate::ingest::spool::Spool;
use crate::ingest::submission::Extent;
use crate::ingest::traces::leads::{self, Ids};
use crate::jobs::{Job, JobId};
use crate::store::{Scan, Snapshot, Transaction};
use crate::time::TxTime;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub id: VersionId,
    pub job: JobId,
    /// A deletion has none.
    pub file: Option<File>,
    pub published: Option<Published>,
    /// The same as its job's.
    #[serde(default)]
    pub created_apart_micros: Option<i64>,
    #[serde(default)]
    pub damage: Damage,
    /// For a deletion of one release, that release's version.
    #[serde(default)]
    pub removes: Option<u64>,
    /// Until it is published, the ids that erasure takes its file to hold: all, until the file has been read, and
    /// after a refusal those in it that the source has not written.
    #[serde(default = "Ids::every")]
    pub refused_ids: Ids,
    /// For a revert, the version that the source went back to. Those between the two no longer count.
    #[serde(default)]
    pub restores: Option<u64>,
}

/// What a salvage found a version to have lost. With any of it, the same file can be uploaded again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub lacks_file: bool,
    /// In the graph, or in its text.
    pub lacks_rows: bool,
    /// Some of the list by which erasure finds a record's rows.
    pub lacks_mentions: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub reading: Reading,
    pub content: Bytes,
    #[serde(with = "serde_bytes")]
    pub sha256: [u8; 32],
    /// The content is gone, since it held a record that was erased.
    pub is_erased: bool,
    /// Its encoding then needs no looking for.
    #[serde(default)]
    pub is_ascii: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {
    pub tx_time: TxTime,
    pub text: Bytes,
    pub set_aside: u64,
    /// How many ids it added, changed or withdrew.
    pub changes: u64,
    pub questions: Option<Questions>,
    #[serde(default)]
    pub mention_bytes: u64,
    /// Format 1 did not keep it.
    #[serde(default)]
    pub extent: Option<Extent>,
    /// Where it has the rows that it left unchanged. Format 1 did not keep that.
    #[serde(default)]
    pub moves: Option<Table>,
    #[serde(default)]
    pub inferred: Inference,
}

impl Published {
    pub fn mentions(&self) -> Bytes {
        self.text.mentions(self.mention_bytes)
    }
}

/// What its reader inferred, such as the types of its columns.
///
/// Most releases infer what the last one did, and queries read every version, so it is stored only when it changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Inference {
    #[default]
    None,
    Json(#[serde(with = "serde_bytes")] Vec<u8>),
    /// That of an earlier version, which has the JSON itself.
    AsIn(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Questions {
    /// The clarification of each.
    pub numbers: Vec<u64>,
    /// How many answers have yet to be carried out. The spool is kept until none is left.
    pub unsettled: usize,
    pub spool: Spool,
}

impl Version {
    pub fn get(snapshot: &dyn Snapshot, id: VersionId) -> Result<Self> {
        let missing = || Error::new(Reason::NotFound, format!("the source has no version {}", id.version));
        Self::find(snapshot, id)?.ok_or_else(missing)
    }

    pub fn find(snapshot: &dyn Snapshot, id: VersionId) -> Result<Option<Self>> {
        snapshot.get(&id.key())?.map(|stored| unpack(&stored)).transpose()
    }

    /// A source's versions, oldest first.
    pub fn all_of(source: u64) -> Scan {
        Scan::prefix(Key::new(tag::SOURCE_VERSION).u64(source))
    }

    /// A source's versions below `before`, newest first.
    pub fn before(before: VersionId, limit: usize) -> Scan {
        Scan::range(VersionId { version: 0, ..before }.key(), before.key()).reversed().limit(limit)
    }

    /// Whether it withdraws all that the source said.
    pub fn is_deletion(&self) -> bool {
        self.file.is_none() && self.removes.is_none() && self.restores.is_none()
    }

    pub fn file(&self) -> Result<&File> {
        let deletion =
            || Error::new(Reason::NotFound, format!("version {} is the source's deletion", self.id.version));
        match self.file.as_ref().ok_or_else(deletion)? {
            file if file.is_erased => {
                let message = format!(
                    "the file of version {} was dropped when a record in it was erased",
                    self.id.version
                );
                Err(Error::new(Reason::Erased, message).guidance(match self.published {
                    Some(_) => "Its text can still be read, with that record blanked.",
                    None => "Upload it again.",
                }))
            }
            _ if self.damage.lacks_file => {
                let message =
                    format!("the file of version {} was lost when the store was damaged", self.id.version);
                Err(Error::new(Reason::NotFound, message).guidance("Upload it again."))
            }
            file => Ok(file),
        }
    }

    /// Whether it keeps a file that was never published.
    pub fn has_unpublished_file(&self) -> bool {
        self.published.is_none() && self.file().is_ok()
    }

    /// Tells erasure whether its file may hold any id.
    pub fn set_unread(&self, transaction: &mut Transaction<'_>, is_unread: bool) {
        leads::set_unread(transaction, self.id.source, self.id.version, is_unread);
    }

    /// All the streams of bytes that it keeps.
    pub fn streams(&self) -> impl Iterator<Item = Bytes> + use<> {
        let content = self.file().ok().map(|file| file.content);
        let published = self.published.as_ref().map(|published| [published.text, published.mentions()]);
        content.into_iter().chain(published.into_iter().flatten())
    }

    pub fn save(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        transaction.put(&self.id.key(), &pack_by_position(self)?);
        Ok(())
    }

    /// `None` unless it is a published file.
    pub fn release(&self) -> Option<Release> {
        let (published, terms) = (self.published.as_ref()?, self.file.as_ref()?.reading.terms());
        Some(Release {
            version: self.id.version,
            terms,
            tx: published.tx_time,
            ended: None,
            moves: published.moves,
        })
    }

    /// Moves its times back, in a repair of the clock.
    pub fn bring_back(mut self, transaction: &mut Transaction<'_>, plan: &Plan) -> Result<()> {
        let is_created_ahead = self.job.created_micros(self.created_apart_micros) > plan.present.0;
        if is_created_ahead {
            self.created_apart_micros = Some(plan.present.0);
        }
        match self.published.as_mut().filter(|published| published.tx_time > plan.present) {
            Some(published) => published.tx_time = plan.moved(published.tx_time),
            None if is_created_ahead => {}
            None => return Ok(()),
        }
        self.save(transaction)
    }

    /// Whether all of its rows are stored or still on their way, so that uploading it again would add nothing.
    pub(super) fn stands(&self, snapshot: &dyn Snapshot) -> Result<bool> {
        Ok(match &self.published {
            _ if self.damage != Damage::default() => false,
            Some(published) => published.set_aside == 0,
            None => Job::find(snapshot, self.job)?.is_some_and(|job| !job.state.is_finished()),
        })
    }
}

/// Reads all of a source's versions.
pub fn releases(snapshot: &dyn Snapshot, source: u64) -> Result<Releases> {
    releases_at(snapshot, source, TxTime::MAX)
}

/// Those that were published by `tx`, and had not been reverted by then.
pub fn releases_at(snapshot: &dyn Snapshot, source: u64, tx: TxTime) -> Result<Releases> {
    let (mut releases, mut counted, mut revert) = (Releases::default(), Vec::new(), None);
    for entry in snapshot.scan(Version::all_of(source).reversed()) {
        let version: Version = unpack(&entry?.1)?;
        let number = version.id.version;
        let Some(published) = version.published.as_ref().filter(|one| one.tx_time <= tx) else { continue };
        match (revert, version.restores) {
            (Some((restored, by)), _) if number > restored => releases.reverted.push((number, by)),
            (_, Some(restored)) => revert = Some((restored, number)),
            (_, None) => counted.push((version.release(), version.removes, published.tx_time, number)),
        }
    }
    for (release, removes, tx, number) in counted.into_iter().rev() {
        match release {
            Some(release) => releases.add(release),
            None => releases.end(removes, tx, number),
        }
    }
    Ok(releases)
}

/// Format 1 did not list its unread files. True once all are.
pub fn list_unread_files(
    transaction: &mut Transaction<'_>,
    after: &mut Vec<u8>,
    budget: &mut Budget,
) -> Result<bool> {
    for (_, stored) in
        walker::entries(transaction.base(), Scan::prefix([tag::SOURCE_VERSION]), after, budget)?
    {
        let version: Version = unpack(&stored)?;
        if version.has_unpublished_file() {
            version.set_unread(transaction, true);
        }
    }
    Ok(!budget.is_spent())
}

/// What the sources add to a tenant's usage.
pub fn stored_bytes(snapshot: &dyn Snapshot) -> Result<u64> {
    snapshot.scan(Scan::prefix([tag::SOURCE_VERSION])).try_fold(0, |sum, entry| {
        let Version { file, published, .. } = unpack(&entry?.1)?;
        let content = file.filter(|file| !file.is_erased).map_or(0, |file| file.content.length);
        Ok(sum + content + published.map_or(0, |published| published.text.length))
    })
}
