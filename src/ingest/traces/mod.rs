//! What ingestion writes down for erasure, which must be able to find everything that is kept about an id.
//!
//! Each version in the graph names the source that wrote it, so an id leads to most of its sources. Two lists
//! supply the rest. [`leads`] says which sources mention an id without having written it, and [`mentions`] says
//! where in a source's text each id's rows lie. When a file brings an erased id back, its row is set aside and
//! ingestion asks for a [`Scrub`]. The `erasure` module reads all three.

pub mod leads;
pub mod mentions;

use serde::{Deserialize, Serialize};

use self::leads::{Holder, Ids};
use super::letters::Letter;
use super::source::{VersionId, kind};
use crate::error::Result;
use crate::graph::Id;
use crate::graph::codec::pack;
use crate::jobs::{JobId, JobWriter, NewJob};
use crate::store::Transaction;

/// What is left of wording that may have quoted an erased record.
pub const REDACTED: &str = "(erased)";

/// A request to take erased ids out of one source. It is the payload of a [`kind::SCRUB`] job.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scrub {
    pub source: u64,
    /// The erased id. With none, those that the job `until` set aside as erased.
    pub id: Option<Id>,
    /// Versions uploaded after this job are left alone.
    pub until: JobId,
}

impl Scrub {
    /// The job runs after those that the source has now.
    pub fn enqueue(self, transaction: &mut Transaction<'_>, jobs: &JobWriter) -> Result<JobId> {
        let in_lane = VersionId { source: self.source, version: 0 }.job_in_lane(kind::SCRUB);
        jobs.enqueue(transaction, NewJob { payload: pack(&self)?, ..in_lane })
    }
}

/// The ids in the rows that one source version has set aside, gathered while it is published.
#[derive(Clone, Debug, Default)]
pub struct Rejected {
    ids: Ids,
    /// One of them was erased.
    pub needs_scrub: bool,
}

impl Rejected {
    /// `ends` are those of a relationship's row.
    pub fn note(&mut self, letter: &Letter, ends: Option<[Id; 2]>) {
        self.ids.extend(letter.ids.iter().copied().chain(ends.into_iter().flatten()));
        self.needs_scrub |= letter.is_for_erased();
    }

    /// For a row that says nothing, and so gets no letter.
    pub fn note_unwritten(&mut self, id: Id, ends: Option<[Id; 2]>) {
        self.ids.extend(ends.into_iter().flatten().chain([id]));
    }

    pub fn absorb(&mut self, other: &Self) {
        self.ids.absorb(&other.ids);
        self.needs_scrub |= other.needs_scrub;
    }

    /// For the transaction in which `job` publishes the version.
    pub fn file(
        &self,
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        source: u64,
        job: JobId,
    ) -> Result<()> {
        leads::add(transaction, Holder::Source(source), &self.ids)?;
        if self.needs_scrub {
            Scrub { source, id: None, until: job }.enqueue(transaction, jobs)?;
        }
        Ok(())
    }
}
