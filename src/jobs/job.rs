//! A job's stored record, and the indexes that find it: ready jobs by kind and time, leases by deadline, failed jobs,
//! and lanes.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::kind::Trade;
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, Key, damaged, unpack};
use crate::graph::numbered::Numbered;
use crate::graph::{self, Attribution, tag};
use crate::store::{Scan, Snapshot, Space, Value, prefix_end};
use crate::time::TxTime;

/// Wherever one is stored, a restore into another space has to change it: see `ingest::renumber`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub space: Space,
    /// The microsecond of its creation, raised where needed to keep rising within the space. A
    /// counter would repeat after a restore, and an old worker could then complete a new job.
    pub number: u64,
}

impl JobId {
    pub fn parse(text: &str) -> Result<Self> {
        Numbered::Job.parse(text).map(|(space, number)| Self { space: Space(space), number })
    }

    /// Another space's job is not found.
    pub fn parse_within(text: &str, space: Space) -> Result<Self> {
        Self::parse(text).and_then(|id| if id.space == space { Ok(id) } else { Err(id.not_found()) })
    }

    pub fn not_found(self) -> Error {
        Numbered::Job.not_found(self.space.0, self.number)
    }

    /// `apart_micros` is what was kept beside the number, if anything.
    pub fn created_micros(self, apart_micros: Option<i64>) -> i64 {
        apart_micros.unwrap_or(self.number.cast_signed())
    }

    pub(super) fn key(self) -> Key {
        Key::new(tag::JOB).u64(self.number)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Numbered::Job.uuid(self.space.0, self.number).fmt(formatter)
    }
}

/// As it is stored. Clients see less of it, as the contract's `JobState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobStatus {
    /// Behind an earlier job of its lane.
    Blocked {
        not_before_micros: Option<i64>,
    },
    /// `due_micros` orders the queue. It holds the job back only if `delayed`, so that a clock
    /// that steps back, or another server's that runs ahead, stalls nothing.
    Ready {
        due_micros: i64,
        delayed: bool,
    },
    /// `in_core`: held by a server's own runner, and so lost when that server stops.
    Leased {
        deadline_micros: i64,
        in_core: bool,
    },
    Succeeded,
    Failed,
    Cancelled,
}

impl JobStatus {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug, Default)]
pub struct NewJob {
    /// Made by a [`Trade`] if the job is for workers.
    pub kind: String,
    pub payload: Vec<u8>,
    /// The jobs of one lane run one at a time, in the order queued.
    pub lane: Option<String>,
    pub delay_micros: i64,
    /// In place of the queue's own limit.
    pub max_attempts: Option<u32>,
}

impl NewJob {
    pub fn new(kind: impl Into<String>, payload: Vec<u8>) -> Self {
        Self { kind: kind.into(), payload, ..Self::default() }
    }
}

/// What a job that succeeded leaves for its reader.
#[derive(Clone, Debug, Default)]
pub struct Completion {
    /// A JSON object, or nothing.
    pub stats_json: Vec<u8>,
    pub tx_time: Option<TxTime>,
}

/// Stored by position, since it is written three times a job: add fields last, with a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub kind: String,
    /// The internal kind that has taken the job over from its worker.
    pub handed_to: Option<String>,
    pub lane: Option<String>,
    pub state: JobStatus,
    /// Failures so far.
    pub attempts: u32,
    pub max_attempts: Option<u32>,
    /// Of the last lease; the first is 1.
    pub generation: u64,
    /// Who took the last lease.
    pub worker: String,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
    /// The holder's checkpoint. An internal job resumes from it; a worker's next lease starts clean.
    #[serde(with = "serde_bytes")]
    pub progress: Vec<u8>,
    /// Of the last attempt that failed.
    pub failure_reason: String,
    #[serde(with = "serde_bytes")]
    pub stats_json: Vec<u8>,
    pub tx_time: Option<TxTime>,
    pub finished_micros: Option<i64>,
    /// When its state was last set, by which a clock that has gone back is noticed.
    pub filed_micros: i64,
    /// When it was created, if a clock that was ahead has left its number far from that.
    #[serde(default)]
    pub created_apart_micros: Option<i64>,
    /// It failed with `confirmation_required`.
    #[serde(default)]
    pub needs_confirmation: bool,
    /// For its commits.
    #[serde(default)]
    pub attribution: Attribution,
    /// The slug of the reason for which the server refused its work, if it did.
    #[serde(default)]
    pub failure_code: String,
}

impl Job {
    /// The first bytes of the keys of jobs' records, and of the indexes that find them.
    pub const TAGS: [u8; 5] = [tag::JOB, tag::JOB_READY, tag::JOB_LEASED, tag::JOB_FAILED, tag::JOB_LANE];

    pub fn find(snapshot: &dyn Snapshot, id: JobId) -> Result<Option<Self>> {
        snapshot.get(&id.key())?.map(|bytes| Self::decode(id, &bytes)).transpose()
    }

    /// A job's own id decides which space its work is done in, so it is never taken on trust.
    pub(super) fn decode(id: JobId, stored: &[u8]) -> Result<Self> {
        let job: Self = unpack(stored)?;
        if job.id == id { Ok(job) } else { Err(damaged("a job names another space than the one it is in")) }
    }

    pub fn get(snapshot: &dyn Snapshot, id: JobId) -> Result<Self> {
        Self::find(snapshot, id)?.ok_or_else(|| id.not_found())
    }

    pub fn find_many(snapshot: &dyn Snapshot, ids: &[JobId]) -> Result<Vec<Option<Self>>> {
        let keys: Vec<Key> = ids.iter().map(|id| id.key()).collect();
        Self::decode_many(ids, snapshot.get_many(&keys.iter().map(|key| &**key).collect::<Vec<_>>())?)
    }

    fn decode_many(ids: &[JobId], values: Vec<Option<Value<'_>>>) -> Result<Vec<Option<Self>>> {
        let decode = |(id, bytes): (&JobId, Option<Value<'_>>)| bytes.map(|bytes| Self::decode(*id, &bytes));
        ids.iter().zip(values).map(decode).map(Option::transpose).collect()
    }

    /// The tenant's state comes in the same round trip.
    pub(super) fn find_many_unless_clock_wrong(
        snapshot: &dyn Snapshot,
        ids: &[JobId],
        now_micros: i64,
    ) -> Result<Vec<Option<Self>>> {
        let keys = Vec::from_iter(ids.iter().map(|id| id.key()).chain([Key::new(tag::STATE)]));
        let mut values = graph::Reader::new(snapshot).get_many(&keys)?;
        graph::State::decode_any(values.pop().flatten().as_deref())?.check_clock(now_micros)?;
        Self::decode_many(ids, values)
    }

    pub fn created_micros(&self) -> i64 {
        self.id.created_micros(self.created_apart_micros)
    }

    /// The kind that it is leased under.
    pub fn queued_as(&self) -> &str {
        self.handed_to.as_deref().unwrap_or(&self.kind)
    }

    /// `None` for the server's own work.
    pub fn trade(&self) -> Option<Trade> {
        Trade::of(&self.kind)
    }

    pub fn is_internal(&self) -> bool {
        Trade::of(self.queued_as()).is_none()
    }

    pub fn lease_deadline_micros(&self) -> Option<i64> {
        match self.state {
            JobStatus::Leased { deadline_micros, .. } => Some(deadline_micros),
            _ => None,
        }
    }

    /// Where its state files it, if anywhere.
    pub(super) fn index_key(&self) -> Option<Key> {
        let key = match self.state {
            JobStatus::Ready { due_micros, .. } => ready_prefix(self.queued_as()).i64(due_micros),
            JobStatus::Leased { deadline_micros, .. } => Key::new(tag::JOB_LEASED).i64(deadline_micros),
            JobStatus::Failed => Key::new(tag::JOB_FAILED),
            JobStatus::Blocked { .. } | JobStatus::Succeeded | JobStatus::Cancelled => return None,
        };
        Some(key.u64(self.id.number))
    }
}

pub(super) fn ready_prefix(kind: &str) -> Key {
    Key::new(tag::JOB_READY).bytes(kind.as_bytes()).u8(0)
}

/// An entry of the ready index.
pub(super) struct ReadyEntry<'a> {
    pub kind: &'a str,
    pub due: Due,
    pub number: u64,
}

/// A place in the ready index, and whether the job there must wait for that time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Due {
    pub micros: i64,
    pub delayed: bool,
}

impl Due {
    pub fn has_come(self, now_micros: i64) -> bool {
        !self.delayed || self.micros <= now_micros
    }
}

impl<'a> ReadyEntry<'a> {
    pub fn decode(key: &'a [u8], value: &[u8]) -> Result<Self> {
        let mut key = Decoder::key(key);
        let length = memchr::memchr(0, key.0).ok_or_else(|| damaged("a job's kind has no end"))?;
        let kind = std::str::from_utf8(key.bytes(length)?).map_err(damaged)?;
        key.u8()?;
        Ok(Self { kind, due: Due { micros: key.i64()?, delayed: !value.is_empty() }, number: key.u64()? })
    }
}

/// Each kind that has ready jobs, with the place of its first.
pub(super) fn ready_lines(snapshot: &dyn Snapshot) -> Result<Vec<(Arc<str>, Due)>> {
    let mut lines = Vec::new();
    let mut scan = Scan::prefix([tag::JOB_READY]).limit(1);
    while let Some((key, value)) = snapshot.scan(scan.clone()).next().transpose()? {
        let entry = ReadyEntry::decode(&key, &value)?;
        scan.start = prefix_end(&ready_prefix(entry.kind));
        lines.push((Arc::<str>::from(entry.kind), entry.due));
    }
    Ok(lines)
}

/// The leases that run out first, with their deadlines.
pub(super) fn leases(snapshot: &dyn Snapshot, space: Space, limit: usize) -> Result<Vec<(i64, JobId)>> {
    let leases = snapshot.scan(Scan::prefix([tag::JOB_LEASED]).limit(limit)).map(|entry| {
        let (key, _) = entry?;
        let mut key = Decoder::key(&key);
        Ok((key.i64()?, JobId { space, number: key.u64()? }))
    });
    leases.collect()
}

pub(super) fn lane_key(lane: &str) -> Key {
    Key::new(tag::JOB_LANE).bytes(lane.as_bytes())
}

/// A lane's unfinished jobs, in the order they run.
pub fn lane_jobs(snapshot: &dyn Snapshot, space: Space, lane: &str) -> Result<Vec<JobId>> {
    let numbers = snapshot.get(&lane_key(lane))?.unwrap_or_default();
    Ok(numbers
        .as_chunks()
        .0
        .iter()
        .map(|number| JobId { space, number: u64::from_be_bytes(*number) })
        .collect())
}

/// The rest of the name of each lane that starts with `prefix` and has unfinished jobs.
pub fn lanes(snapshot: &dyn Snapshot, prefix: &str) -> Result<Vec<String>> {
    let prefix = lane_key(prefix);
    let rest = |key: &[u8]| String::from_utf8_lossy(&key[prefix.len()..]).into_owned();
    snapshot.scan(Scan::prefix(&prefix)).map(|entry| Ok(rest(&entry?.0))).collect()
}

/// A space's jobs, newest first, from just below `before`.
pub fn jobs_before(snapshot: &dyn Snapshot, before: Option<JobId>) -> impl Iterator<Item = Result<Job>> {
    let all = Scan::prefix([tag::JOB]).reversed();
    let scan = match before {
        Some(id) => all.after(&id.key()),
        None => all,
    };
    snapshot.scan(scan).map(|entry| unpack(&entry?.1))
}

/// The jobs that have not ended, and those that failed. The others are not read.
pub fn unfinished_and_failed(snapshot: &dyn Snapshot, space: Space) -> Result<BTreeSet<JobId>> {
    let mut ids = BTreeSet::new();
    for index in [tag::JOB_READY, tag::JOB_LEASED, tag::JOB_FAILED] {
        for entry in snapshot.scan(Scan::prefix([index])) {
            ids.insert(JobId { space, number: Decoder::last_word(&entry?.0).u64()? });
        }
    }
    for lane in lanes(snapshot, "")? {
        ids.extend(lane_jobs(snapshot, space, &lane)?);
    }
    Ok(ids)
}

/// The jobs that failed for good, oldest first, from just above the number `after`.
pub fn failed_jobs(snapshot: &dyn Snapshot, space: Space, after: u64) -> impl Iterator<Item = Result<JobId>> {
    let scan = Scan::prefix([tag::JOB_FAILED]).after(&Key::new(tag::JOB_FAILED).u64(after));
    snapshot.scan(scan).map(move |entry| Ok(JobId { space, number: Decoder::key(&entry?.0).u64()? }))
}
