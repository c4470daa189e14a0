//! Sources and their versions.
//!
//! A source is a name. Each upload under it is a version with a job, and so is its deletion. The jobs
//! of one source share a lane, so its versions are published in order. Of those, the [release](super::release) with
//! the latest date is *live*.

mod inference;
mod job;
mod name;
mod reading;
mod version;

use serde::{Deserialize, Serialize};
use telha_contracts::Reason;

use self::job::lane;
pub use self::job::{Target, VersionId, busy, kind};
pub use self::name::SourceName;
pub use self::reading::{Reading, format_name};
pub use self::version::{
    Damage, File, Inference, Published, Questions, Version, list_unread_files, releases, releases_at,
    stored_bytes,
};
use super::release::{Placing, Terms};
use super::traces::leads::Ids;
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, Key, pack_by_position, unpack};
use crate::graph::numbered::Numbered;
use crate::graph::{Id, tag};
use crate::jobs::{Job, JobId, JobWriter, Trade, lane_jobs};
use crate::store::{Snapshot, Space, Transaction};
use crate::time::{SourceTime, TxTime};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub number: u64,
    pub name: SourceName,
    pub latest_version: u64,
    /// 0 before any is published.
    pub live_version: u64,
    /// What clients and provenance know it by. Its random part keeps an id from before a restore or a
    /// failover from naming a later source of the same number. The upgrade from format 1 fills it in.
    #[serde(default)]
    pub id: Id,
    /// The last version to be published, but for removals. In format 1 that is the live one.
    #[serde(default)]
    pub last_loaded: Option<u64>,
    /// A release has been put beneath another, replaced or removed.
    #[serde(default)]
    pub is_rearranged: bool,
    /// The live version, if only backfills have been loaded since.
    #[serde(default)]
    pub kept_open: Option<u64>,
}

/// The version that an upload or a deletion made, or found.
#[derive(Clone, Copy, Debug)]
pub struct Added {
    pub id: VersionId,
    pub source_id: Id,
    pub job: JobId,
    /// It was there already.
    pub unchanged: bool,
}

impl SourceName {
    /// The source that it means, and the name that this has or would be given.
    pub fn find(&self, snapshot: &dyn Snapshot) -> Result<(Self, Option<Source>)> {
        for spelling in self.spellings() {
            if let Some(source) = Source::named(snapshot, &spelling)? {
                return Ok((spelling, Some(source)));
            }
        }
        Ok((self.plain(), None))
    }
}

impl Source {
    /// For a number that is stored somewhere. Only the deletion of its tenant takes a source away.
    pub fn get(snapshot: &dyn Snapshot, number: u64) -> Result<Self> {
        Self::find(snapshot, number)?.ok_or_else(|| Error::new(Reason::NotFound, "the source is gone"))
    }

    pub fn find(snapshot: &dyn Snapshot, number: u64) -> Result<Option<Self>> {
        snapshot.get(&source_key(number))?.map(|stored| unpack(&stored)).transpose()
    }

    /// For an id that a client gave.
    pub fn with_id(snapshot: &dyn Snapshot, text: &str) -> Result<Self> {
        let (prefix, number) = Numbered::Source.parse(text)?;
        let has_id = |source: &Self| source.id.0 == Numbered::Source.uuid(prefix, number);
        Self::find(snapshot, number)?.filter(has_id).ok_or_else(|| Numbered::Source.not_found(prefix, number))
    }

    pub fn named(snapshot: &dyn Snapshot, name: &SourceName) -> Result<Option<Self>> {
        snapshot.get(&name.key())?.map(|number| Self::get(snapshot, Decoder(&number).u64()?)).transpose()
    }

    /// Only its erasure takes a source's name away.
    pub fn is_erased(&self) -> bool {
        self.name.name.is_empty()
    }

    pub fn version_id(&self, version: u64) -> VersionId {
        VersionId { source: self.number, version }
    }

    /// The versions whose dead letters and questions are open, the last loaded first.
    pub fn open_versions(&self) -> impl Iterator<Item = VersionId> {
        let last_loaded = Some(self.last_loaded.unwrap_or(self.live_version)).filter(|version| *version > 0);
        let kept = self.kept_open.filter(|kept| Some(*kept) != last_loaded);
        last_loaded.into_iter().chain(kept).map(|version| self.version_id(version))
    }

    /// Where a release goes that is published at `now`. One that follows the live release costs a single read.
    pub fn place(&self, snapshot: &dyn Snapshot, terms: Terms, now: TxTime) -> Result<Placing> {
        if self.live_version == 0 {
            return Ok(Placing::first(terms));
        }
        let date = terms.date.unwrap_or(SourceTime(now.0));
        match Version::get(snapshot, self.version_id(self.live_version))?.release() {
            Some(live) if live.date() < date => {
                Ok(Placing { preceding: Some(live), ..Placing::first(terms) })
            }
            _ => Ok(releases(snapshot, self.number)?.place(terms, date)),
        }
    }

    pub fn save(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        transaction.put(&source_key(self.number), &pack_by_position(self)?);
        Ok(())
    }

    /// Makes `file` the next version of the source of that name, unless it is the latest already.
    pub fn add_file(
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        name: &SourceName,
        file: &File,
    ) -> Result<Added> {
        let mut source = match Self::named(transaction, name)? {
            Some(source) => source,
            None => Self::create(transaction, name)?,
        };
        // An upload that is still on its way unconfirmed may yet be refused.
        let needs_own_job =
            file.reading.is_confirmed && !source.unfinished_jobs(transaction, jobs.space())?.is_empty();
        let is_same = |old: &File| {
            old.sha256 == file.sha256
                && old.reading.reads_like(&file.reading)
                && (old.reading.is_confirmed || !needs_own_job)
        };
        if let Some(added) =
            source.standing_latest(transaction, |latest| latest.file.as_ref().is_some_and(is_same))?
        {
            return Ok(added);
        }
        let kind = Trade::Ingest.kind(&file.reading.format);
        source.add_version(transaction, jobs, &kind, Some(file.clone()), None)
    }

    /// Queues an empty version, which withdraws every row. Workers' jobs ahead of it would be wasted, and one that
    /// has no worker would hold it up for ever, so they are cancelled.
    pub fn add_deletion(&mut self, transaction: &mut Transaction<'_>, jobs: &JobWriter) -> Result<Added> {
        if let Some(added) = self.standing_latest(transaction, Version::is_deletion)? {
            return Ok(added);
        }
        self.cancel_uploads(transaction, jobs)?;
        self.add_version(transaction, jobs, kind::WITHDRAW, None, None)
    }

    /// Queues the removal of one release, after which reads are as if it had never been loaded.
    pub fn add_removal(
        &mut self,
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        version: u64,
    ) -> Result<Added> {
        if let Some(added) = self.standing_latest(transaction, |latest| latest.removes == Some(version))? {
            return Ok(added);
        }
        Version::get(transaction, self.version_id(version))?;
        releases(transaction, self.number)?.get_standing(version)?;
        self.add_version(transaction, jobs, kind::WITHDRAW, None, Some(version))
    }

    pub fn unfinished_jobs(&self, snapshot: &dyn Snapshot, space: Space) -> Result<Vec<JobId>> {
        lane_jobs(snapshot, space, &lane(self.number))
    }

    pub fn cancel_uploads(&self, transaction: &mut Transaction<'_>, jobs: &JobWriter) -> Result<()> {
        for id in self.unfinished_jobs(transaction, jobs.space())?.into_iter().rev() {
            let mut job = Job::get(transaction, id)?;
            if !job.is_internal() {
                jobs.cancel(transaction, &mut job)?;
            }
        }
        Ok(())
    }

    fn standing_latest(
        &self,
        snapshot: &dyn Snapshot,
        is_same: impl Fn(&Version) -> bool,
    ) -> Result<Option<Added>> {
        if self.latest_version == 0 {
            return Ok(None);
        }
        let latest = Version::get(snapshot, self.version_id(self.latest_version))?;
        let stands = is_same(&latest) && latest.stands(snapshot)?;
        Ok(stands.then_some(Added { id: latest.id, source_id: self.id, job: latest.job, unchanged: true }))
    }

    fn create(transaction: &mut Transaction<'_>, name: &SourceName) -> Result<Self> {
        const LAST: &[u8] = &[tag::SOURCE_LAST_NUMBER];
        let number = 1 + transaction.get(LAST)?.map_or(Ok(0), |last| Decoder(&last).u64())?;
        transaction.put(LAST, &number.to_be_bytes());
        transaction.put(&name.key(), &number.to_be_bytes());
        let id = Id(Numbered::Source.uuid(getrandom::u32().map_err(Error::internal)?, number));
        Ok(Self {
            number,
            name: name.clone(),
            latest_version: 0,
            live_version: 0,
            id,
            last_loaded: None,
            is_rearranged: false,
            kept_open: None,
        })
    }

    fn add_version(
        &mut self,
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        kind: &str,
        file: Option<File>,
        removes: Option<u64>,
    ) -> Result<Added> {
        self.latest_version += 1;
        self.save(transaction)?;
        let id = self.version_id(self.latest_version);
        let job = jobs.enqueue(transaction, id.job_in_lane(kind))?;
        let (created_apart_micros, damage) = (jobs.created_apart_micros(job), Damage::default());
        let version = Version {
            id,
            job,
            file,
            published: None,
            created_apart_micros,
            damage,
            removes,
            refused_ids: Ids::every(),
            restores: None,
        };
        version.save(transaction)?;
        if version.file.is_some() {
            version.set_unread(transaction, true);
        }
        Ok(Added { id, source_id: self.id, job, unchanged: false })
    }
}

fn source_key(number: u64) -> Key {
    Key::new(tag::SOURCE).u64(number)
}
