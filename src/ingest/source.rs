//! Sources and their versions.
//!
//! A source is a name. Each upload under it is a version with a job, and so is its deletion. The jobs
//! of one source share a lane, so its versions are published in order. Of those, the [release](super::release) with
//! the latest date is *live*.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use telha_contracts::Reason;

use super::blob::Bytes;
use super::moves::Table;
use super::release::{Placing, Release, Releases, Terms};
use super::spool::Spool;
use super::submission::Extent;
use crate::error::{Error, Result, quoted};
use crate::graph::clock_repair::Plan;
use crate::graph::codec::{Decoder, Key, damaged, pack_by_position, unpack};
use crate::graph::numbered::Numbered;
use crate::graph::{Id, tag};
use crate::jobs::{Job, JobId, JobWriter, NewJob, Trade, lane_jobs, lanes};
use crate::json::canonicalize;
use crate::limits;
use crate::store::{Scan, Snapshot, Space, Transaction};
use crate::time::{SourceTime, TxTime};

/// The kinds of job that concern a source.
pub mod kind {
    pub const CLARIFY: &str = "clarify:temporal";
    /// Takes over an `ingest:` job once its worker is done.
    pub const PUBLISH: &str = "publish";
    pub const WITHDRAW: &str = "withdraw";
    /// Carries out the answer to a question.
    pub const MOVE_SPANS: &str = "move-spans";
    /// Those that commit a source's rows.
    pub const PUBLICATIONS: [&str; 3] = [PUBLISH, WITHDRAW, MOVE_SPANS];
    /// Erases records from versions that were ingested during or after their erasure.
    pub const SCRUB: &str = "scrub";
}

/// Each connector has names of its own, apart from the application's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceName {
    pub name: String,
    /// Empty for the application.
    pub connector: String,
}

impl SourceName {
    pub fn new(name: String, connector: &str) -> Result<Self> {
        if name.is_empty() || name.contains('\0') {
            return Err(Error::input("a source needs a name, with no U+0000 in it"));
        }
        Error::check_limit("the length in bytes of a source's name", name.len(), limits::NAME_BYTES)?;
        Ok(Self { name, connector: connector.to_owned() })
    }

    /// The names that mean this one, in the order to try them. `./a.csv` is `a.csv`, though 0.1.0 kept the two apart.
    pub fn spellings(&self) -> Vec<Self> {
        let plain = self.plain();
        let dotted = Self { name: format!("./{}", plain.name), ..plain.clone() };
        let mut spellings = vec![self.clone()];
        spellings
            .extend([plain, dotted].into_iter().filter(|other| other != self && self.connector.is_empty()));
        spellings
    }

    fn plain(&self) -> Self {
        let mut name = self.name.as_str();
        while let Some(rest) = name.strip_prefix("./").map(|rest| rest.trim_start_matches('/'))
            && !rest.is_empty()
            && self.connector.is_empty()
        {
            name = rest;
        }
        Self { name: name.to_owned(), connector: self.connector.clone() }
    }

    /// The source that it means, and the name that this has or would be given.
    pub fn find(&self, snapshot: &dyn Snapshot) -> Result<(Self, Option<Source>)> {
        for spelling in self.spellings() {
            if let Some(source) = Source::named(snapshot, &spelling)? {
                return Ok((spelling, Some(source)));
            }
        }
        Ok((self.plain(), None))
    }

    pub fn key(&self) -> Key {
        Key::new(tag::SOURCE_NAME).bytes(self.name.as_bytes()).u8(0).bytes(self.connector.as_bytes())
    }
}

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
}

/// One version of one source. It is the start of the payload of every job that concerns a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionId {
    pub source: u64,
    pub version: u64,
}

/// The source version that a job works on.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub space: Space,
    pub source: u64,
    pub version: u64,
}

impl Target {
    pub(super) fn of(job: &Job) -> Result<Self> {
        let VersionId { source, version } = VersionId::decode(&mut Decoder(&job.payload))?;
        Ok(Self { space: job.id.space, source, version })
    }

    pub(super) fn version_id(self) -> VersionId {
        VersionId { source: self.source, version: self.version }
    }
}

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
}

/// How a file is to be read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub format: String,
    /// A canonical JSON object.
    #[serde(with = "serde_bytes")]
    pub options_json: Vec<u8>,
    /// The worker may raise questions.
    pub may_clarify: bool,
    /// The worker fetches the content, so equal bytes here say nothing.
    pub has_url: bool,
    /// Of the file's name, in lower case.
    #[serde(default)]
    pub extension: Option<String>,
    /// It is to be loaded even if it looks like an accident.
    #[serde(default = "was_never_asked")]
    pub is_confirmed: bool,
}

/// An upload that format 1 accepted must still finish.
fn was_never_asked() -> bool {
    true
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
}

impl Published {
    pub fn mentions(&self) -> Bytes {
        self.text.mentions(self.mention_bytes)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Questions {
    /// The clarification of each.
    pub numbers: Vec<u64>,
    /// How many answers have yet to be carried out. The spool is kept until none is left.
    pub unsettled: usize,
    pub spool: Spool,
}

impl Reading {
    pub fn new(format: &str, options: &serde_json::Map<String, Value>) -> Result<Self> {
        let options_json = serde_json::to_vec(options).map_err(Error::internal)?;
        Ok(Self {
            format: format_name(format)?,
            options_json: canonicalize(&options_json, "the options", limits::OPTIONS_BYTES)?,
            may_clarify: options.get("clarify").is_some_and(|clarify| clarify == true),
            has_url: options.contains_key("url"),
            ..Self::default()
        })
    }

    /// Whether the same bytes are sure to give the same rows.
    fn reads_like(&self, other: &Self) -> bool {
        (&self.format, &self.options_json) == (&other.format, &other.options_json) && !self.has_url
    }

    pub fn terms(&self) -> Terms {
        Terms::read(&self.format, &self.options_json)
    }
}

/// A format's name as it stands in a job's kind.
pub fn format_name(text: &str) -> Result<String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    Error::check_limit("the length in bytes of the format", text.len(), limits::FORMAT_BYTES)?;
    if text.is_empty() || !text.bytes().all(is_allowed) {
        let rule =
            format!("A format is 1 to {} of a-z, 0-9, '.', '_' and '-', such as csv.", limits::FORMAT_BYTES);
        return Err(Error::input(format!("{} is not a format", quoted(text))).guidance(rule));
    }
    Ok(text.to_ascii_lowercase())
}

impl VersionId {
    /// The version that a job concerns, if any.
    pub fn of(job: &Job) -> Result<Option<Self>> {
        let has_one = job.trade() == Some(Trade::Ingest)
            || [kind::CLARIFY, kind::WITHDRAW, kind::MOVE_SPANS].contains(&job.kind.as_str());
        has_one.then(|| Self::decode(&mut Decoder(&job.payload))).transpose()
    }

    pub fn decode(payload: &mut Decoder<'_>) -> Result<Self> {
        Ok(Self { source: payload.u64()?, version: payload.u64()? })
    }

    pub fn payload(self) -> Vec<u8> {
        [self.source.to_be_bytes(), self.version.to_be_bytes()].concat()
    }

    /// A job that runs in turn with the source's others.
    pub fn job_in_lane(self, kind: impl Into<String>) -> NewJob {
        NewJob { lane: Some(lane(self.source)), ..NewJob::new(kind, self.payload()) }
    }

    pub(super) fn key(self) -> Key {
        Key::new(tag::SOURCE_VERSION).u64(self.source).u64(self.version)
    }
}

const LANE_PREFIX: &str = "source:";

fn lane(source: u64) -> String {
    format!("{LANE_PREFIX}{source}")
}

/// The numbers of the sources that have unfinished jobs.
pub fn busy(snapshot: &dyn Snapshot) -> Result<Vec<u64>> {
    lanes(snapshot, LANE_PREFIX)?.iter().map(|number| number.parse().map_err(damaged)).collect()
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

    pub fn file(&self) -> Result<&File> {
        let deletion =
            || Error::new(Reason::NotFound, format!("version {} is the source's deletion", self.id.version));
        match self.file.as_ref().ok_or_else(deletion)? {
            file if file.is_erased => {
                let message = format!(
                    "the file of version {} was dropped when a record in it was erased",
                    self.id.version
                );
                Err(Error::new(Reason::Erased, message)
                    .guidance("Its text can still be read, with that record blanked."))
            }
            _ if self.damage.lacks_file => {
                let message =
                    format!("the file of version {} was lost when the store was damaged", self.id.version);
                Err(Error::new(Reason::NotFound, message).guidance("Upload it again."))
            }
            file => Ok(file),
        }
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
        let (tx, terms) = (self.published.as_ref()?.tx_time, self.file.as_ref()?.reading.terms());
        Some(Release { version: self.id.version, terms, tx, ended: None })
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
    fn stands(&self, snapshot: &dyn Snapshot) -> Result<bool> {
        Ok(match &self.published {
            _ if self.damage != Damage::default() => false,
            Some(published) => published.set_aside == 0,
            None => Job::find(snapshot, self.job)?.is_some_and(|job| !job.state.is_finished()),
        })
    }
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

    /// The version whose dead letters and questions are open. 0 before any is published.
    pub fn last_loaded_version(&self) -> u64 {
        self.last_loaded.unwrap_or(self.live_version)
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
        if let Some(added) =
            self.standing_latest(transaction, |latest| latest.file.is_none() && latest.removes.is_none())?
        {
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
        Version { id, job, file, published: None, created_apart_micros, damage, removes }
            .save(transaction)?;
        Ok(Added { id, source_id: self.id, job, unchanged: false })
    }
}

fn source_key(number: u64) -> Key {
    Key::new(tag::SOURCE).u64(number)
}

/// Reads all of a source's versions.
pub fn releases(snapshot: &dyn Snapshot, source: u64) -> Result<Releases> {
    let mut releases = Releases::default();
    for entry in snapshot.scan(Version::all_of(source)) {
        let version: Version = unpack(&entry?.1)?;
        match (version.release(), &version.published) {
            (Some(release), _) => releases.add(release),
            (None, Some(deletion)) => releases.end(version.removes, deletion.tx_time, version.id.version),
            (None, None) => {}
        }
    }
    Ok(releases)
}

/// What the sources add to a tenant's usage.
pub fn stored_bytes(snapshot: &dyn Snapshot) -> Result<u64> {
    snapshot.scan(Scan::prefix([tag::SOURCE_VERSION])).try_fold(0, |sum, entry| {
        let Version { file, published, .. } = unpack(&entry?.1)?;
        let content = file.filter(|file| !file.is_erased).map_or(0, |file| file.content.length);
        Ok(sum + content + published.map_or(0, |published| published.text.length))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_was_stored_with_a_dot_is_found_by_either_spelling() {
        let spellings = |name: &str, connector| {
            Vec::from_iter(
                SourceName::new(name.into(), connector).unwrap().spellings().into_iter().map(|one| one.name),
            )
        };
        assert_eq!(spellings("a.csv", ""), ["a.csv", "./a.csv"]);
        assert_eq!(spellings("./a.csv", ""), ["./a.csv", "a.csv"]);
        assert_eq!(spellings(".//./a.csv", ""), [".//./a.csv", "a.csv", "./a.csv"]);
        assert_eq!(spellings("./a.csv", "folder"), ["./a.csv"]);
    }
}
