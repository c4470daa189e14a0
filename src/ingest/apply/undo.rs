//! What a revert needs of publishing: the lists that a source keeps beside the graph, and the removal of a release.

use std::num::NonZeroU64;

use roaring::RoaringTreemap;

use super::before::{Before, Spoken};
use super::claim::{Claim, Saying};
use super::row_dates::{self, RowDate};
use super::silence::Silence;
pub use super::start_record::StartRecords;
use crate::error::Result;
use crate::graph::{Commit, Handle, Version};
use crate::ingest::footprint::{self, Footprint};
use crate::ingest::release::Intent;
use crate::ingest::source::releases;
use crate::store::{Snapshot, Transaction};

/// Makes a source's lists right for the releases that it had when `restored` was its last version. The version `by`,
/// which says so, must be stored already.
pub fn restore_lists(transaction: &mut Transaction<'_>, source: u64, restored: u64, by: u64) -> Result<()> {
    row_dates::restore(transaction, source, restored, by)?;
    let base = transaction.base();
    let last_load = releases(transaction, source)?.all.iter().map(|release| release.version).max();
    let silence = Silence::read_all(base, source)?.remove(&last_load.unwrap_or(0)).unwrap_or_default();
    // The next load looks at each of these once, and lists only those that it speaks of.
    let said = footprint::ever_written(base, source)?;
    Footprint { said, held: silence.held }.save(transaction, source, &Footprint::read(base, source)?)
}

/// The removal of one release, for a revert to carry out id by id.
pub struct Removal(Before);

/// What a [`Removal`] has found so far.
#[derive(Clone, Default)]
pub struct RemovalNotes {
    revised: RoaringTreemap,
    row_dates: Vec<RowDate>,
}

impl Removal {
    pub fn read(snapshot: &dyn Snapshot, source: u64, version: u64) -> Result<Self> {
        let placing = releases(snapshot, source)?.place_over(version, Intent::Removal)?;
        Before::read(snapshot, source, placing).map(Self)
    }

    pub fn source(&self) -> NonZeroU64 {
        self.0.source
    }

    /// At least those that it changes.
    pub fn slots(&self) -> &RoaringTreemap {
        &self.0.known
    }

    /// The versions that remove the release from one id. Each has the number of the stored body that it takes.
    pub fn plan(
        &self,
        commit: &mut Commit<'_>,
        handle: Handle,
        start_records: &mut StartRecords,
        notes: &mut RemovalNotes,
    ) -> Result<Vec<Version>> {
        if commit.entity(handle).ends.is_none() {
            // A stage that catches up may come to a record again after its links.
            *start_records = StartRecords::default();
        }
        let record = start_records.of(commit, handle, &self.0)?;
        let revision =
            Claim::read(commit, handle, &self.0, record)?.revise(Saying::Nothing, &mut Vec::new())?;
        let versions = Vec::from_iter(revision.rewrite.versions.iter().map(|statement| statement.version));
        notes.revised.extend((!versions.is_empty()).then_some(commit.entity(handle).slot.0));
        notes.row_dates.extend(revision.row_dates);
        Ok(versions)
    }

    /// For the transaction that publishes it as the version `by`.
    pub fn save_lists(&self, transaction: &mut Transaction<'_>, notes: &RemovalNotes, by: u64) -> Result<()> {
        let RemovalNotes { revised, row_dates } = notes.clone();
        self.0.succeed(transaction, by, &Spoken { revised, row_dates, ..Spoken::default() })
    }
}
