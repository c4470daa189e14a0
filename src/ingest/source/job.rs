//! The jobs of a source. Each names a version in its payload, and all share a lane, so that they run in order.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::graph::codec::{Decoder, Key, damaged};
use crate::graph::tag;
use crate::jobs::{Job, NewJob, Trade, lanes};
use crate::store::{Snapshot, Space};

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
    pub(in crate::ingest) fn of(job: &Job) -> Result<Self> {
        let VersionId { source, version } = VersionId::decode(&mut Decoder(&job.payload))?;
        Ok(Self { space: job.id.space, source, version })
    }

    pub(in crate::ingest) fn version_id(self) -> VersionId {
        VersionId { source: self.source, version: self.version }
    }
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

    pub(in crate::ingest) fn key(self) -> Key {
        Key::new(tag::SOURCE_VERSION).u64(self.source).u64(self.version)
    }
}

const LANE_PREFIX: &str = "source:";

pub(super) fn lane(source: u64) -> String {
    format!("{LANE_PREFIX}{source}")
}

/// The numbers of the sources that have unfinished jobs.
pub fn busy(snapshot: &dyn Snapshot) -> Result<Vec<u64>> {
    lanes(snapshot, LANE_PREFIX)?.iter().map(|number| number.parse().map_err(damaged)).collect()
}
