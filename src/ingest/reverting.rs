//! What a revert does to a source.
//!
//! The graph holds what the source's releases said, and its versions say which releases stand and with which options. A
//! revert must take both back together, so it adds a version of its own. That either *restores* an earlier one, and all
//! between the two then no longer count, or it removes one release.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::apply::undo::restore_lists;
pub use super::apply::undo::{Removal, RemovalNotes, StartRecords};
use super::blob::Bytes;
use super::finish::retire;
use super::source::{Damage, Inference, Published, Source, Version, VersionId, releases};
use super::traces::leads::Ids;
use crate::error::Result;
use crate::graph::codec::unpack;
use crate::graph::walker::{self, Walker};
use crate::graph::{account, tag};
use crate::jobs::{JobId, JobWriter};
use crate::store::{Scan, Snapshot, Space, Transaction};
use crate::time::TxTime;

/// The numbers of the sources that have published a version within these times.
pub fn published_within(walker: Walker<'_>, times: &RangeInclusive<TxTime>) -> Result<BTreeSet<u64>> {
    let mut sources = BTreeSet::new();
    walker.read(Vec::new(), |snapshot, after, budget| {
        for (_, stored) in walker::entries(snapshot, Scan::prefix([tag::SOURCE_VERSION]), after, budget)? {
            let Version { id, published, .. } = unpack(&stored)?;
            sources.extend(published.filter(|one| times.contains(&one.tx_time)).map(|_| id.source));
        }
        Ok(!budget.is_spent())
    })?;
    Ok(sources)
}

/// What must happen to a source for some commits to be undone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    Nothing,
    /// It goes back to when this was its last version. 0 is before its first.
    Restore(u64),
    /// It has been loaded again since. `last` is its last version.
    Remove {
        version: u64,
        last: u64,
    },
    /// Why the commits cannot be undone, as the rest of a sentence about the source.
    Refuse(String),
}

impl Remedy {
    pub fn find(
        snapshot: &dyn Snapshot,
        space: Space,
        source: &Source,
        undone: &RangeInclusive<TxTime>,
    ) -> Result<Self> {
        // For each published version, the load or deletion that it comes down to.
        let mut states = BTreeMap::from([(0, 0)]);
        let (mut last_kept, mut last_undone, mut last) = (0, 0, 0);
        for entry in snapshot.scan(Version::all_of(source.number)) {
            let Version { id, published: Some(published), restores, .. } = unpack(&entry?.1)? else {
                continue;
            };
            last = id.version;
            states
                .insert(last, restores.map_or(last, |restored| *states.get(&restored).unwrap_or(&restored)));
            last_kept = if published.tx_time < *undone.start() { last } else { last_kept };
            last_undone = if published.tx_time <= *undone.end() { last } else { last_undone };
        }
        if source.is_erased()
            || [last_undone, last].iter().any(|version| states[version] == states[&last_kept])
        {
            return Ok(Self::Nothing);
        }
        if let Some(job) = source.unfinished_jobs(snapshot, space)?.first() {
            return Ok(Self::Refuse(format!("has the unfinished job {job}")));
        }
        if states[&last_undone] == states[&last] {
            return Ok(Self::Restore(last_kept));
        }
        // A removal brings back nothing that its release took the place of.
        let (releases, version) = (releases(snapshot, source.number)?, last_undone);
        let has_replaced = releases.all.iter().any(|other| other.ended.is_some_and(|(_, by)| by == version));
        let is_removable = releases.get_standing(version).is_ok_and(|release| {
            !has_replaced && releases.deleted_at.is_none_or(|deleted_at| deleted_at.0 < release.date().0)
        });
        Ok(match is_removable {
            true => Self::Remove { version, last },
            false => Self::Refuse(format!("has gone on from version {version} to version {last}")),
        })
    }
}

/// A revert's commit, as each source that it changes records it.
pub struct Reverted<'a> {
    pub jobs: &'a JobWriter,
    pub job: JobId,
    pub tx: TxTime,
    /// For a remedy that removes a release.
    pub removal: Option<(&'a Removal, &'a RemovalNotes)>,
}

impl Reverted<'_> {
    /// Adds the revert as the source's next version. It has changed `changes` of the source's ids.
    pub fn publish(
        &self,
        transaction: &mut Transaction<'_>,
        mut source: Source,
        remedy: &Remedy,
        changes: u64,
    ) -> Result<()> {
        let (restores, removes) = match *remedy {
            Remedy::Restore(version) => (Some(version), None),
            Remedy::Remove { version, .. } => (None, Some(version)),
            Remedy::Nothing | Remedy::Refuse(_) => return Ok(()),
        };
        source.latest_version += 1;
        let (number, own) = (source.number, source.latest_version);
        let published = Published {
            tx_time: self.tx,
            text: Bytes::empty(),
            set_aside: 0,
            changes,
            questions: None,
            mention_bytes: 0,
            extent: None,
            moves: None,
            inferred: Inference::None,
        };
        let version = Version {
            id: source.version_id(own),
            job: self.job,
            file: None,
            published: Some(published),
            created_apart_micros: self.jobs.created_apart_micros(self.job),
            damage: Damage::default(),
            removes,
            refused_ids: Ids::default(),
            restores,
        };
        version.save(transaction)?;
        match (restores, self.removal) {
            (Some(restored), _) => restore_lists(transaction, number, restored, own)?,
            (None, Some((removal, notes))) => removal.save_lists(transaction, notes, own)?,
            (None, None) => {}
        }

        let releases = releases(transaction, number)?;
        let stands = |open: &VersionId| releases.get_standing(open.version).is_ok();
        let (kept, retired): (Vec<_>, Vec<_>) = source.open_versions().partition(stands);
        retired.into_iter().try_for_each(|open| retire(transaction, self.jobs, open))?;
        source.last_loaded = Some(kept.first().map_or(own, |open| open.version));
        source.kept_open = kept.get(1).map(|open| open.version);
        source.live_version = releases.standing().next_back().map_or(own, |release| release.version);
        source.is_rearranged = true;
        account::note_revised(transaction, number)?;
        source.save(transaction)
    }
}
