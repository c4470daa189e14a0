//! One call's writes, applied as one commit.
//!
//! They are checked and encoded before they reach the store. Here they meet what is stored: the idempotency key is looked
//! up, then creates, updates and deletes are applied in order, and the outcome is kept for a retry.

use super::commit::Ended;
use super::{
    Attribution, Body, Commit, Deletion, Draft, Expectation, Hooks, Id, Idempotency, Kind, Listing, Outcome,
    PolicyStamp, StageId, Update, Updated, stage,
};
use crate::clock::Clock;
use crate::error::Result;
use crate::limits;
use crate::store::{Snapshot, Transaction};
use crate::time::TxTime;

/// Their deletions fit within [`limits::COMMIT_BYTES`].
const MOST_ENDED_AT_ONCE: usize = 500_000;

/// A record or relationship to write.
#[derive(Debug)]
pub struct Creation {
    pub draft: Draft,
    pub upsert: bool,
    pub listing: Listing,
}

/// Applied in the order of its fields.
#[derive(Debug, Default)]
pub struct Writes {
    pub expectations: Vec<Expectation>,
    pub records: Vec<Creation>,
    pub updates: Vec<(Update, Listing)>,
    pub relationships: Vec<Creation>,
    pub deletions: Vec<(Deletion, Listing)>,
    /// The ids that the caller named, and so may exist. Those of the expectations come first.
    pub named_ids: Vec<Id>,
    pub idempotency: Option<Idempotency>,
    pub attribution: Attribution,
    /// The policies that all of `records` are known to pass.
    pub passed: Vec<PolicyStamp>,
}

impl Writes {
    /// `None`, with nothing written, if they end so many relationships that they should be
    /// [staged](super::stage::Staging::commit).
    pub fn commit(
        &self,
        transaction: &mut Transaction<'_>,
        clock: &Clock,
        hooks: &Hooks,
    ) -> Result<Option<Outcome>> {
        let mut commit = self.begin(transaction.base(), clock, None)?;
        if let Some(earlier) = self.recall(&commit, clock)? {
            return Ok(Some(earlier));
        }
        let (ended, updated) = self.apply(&mut commit, hooks)?;
        if !ended.is_empty() && !commit.load_relationships(&ended, limits::WRITES_PER_CALL)? {
            // A job may keep the stage for hours. It is better to hold up the tenant's writes for seconds.
            let is_kept = stage::is_owned_by_job(transaction.base())?;
            if !(is_kept && commit.load_relationships(&ended, MOST_ENDED_AT_ONCE)?) {
                return Ok(None);
            }
        }
        commit.end_relationships(&ended)?;
        let tx = commit.finish(transaction, hooks)?;
        self.conclude(transaction, tx, updated).map(Some)
    }

    pub(super) fn begin<'a>(
        &self,
        snapshot: &'a dyn Snapshot,
        clock: &Clock,
        stage: Option<StageId>,
    ) -> Result<Commit<'a>> {
        let labels =
            labels_of(self.records.iter().chain(&self.relationships).map(|creation| &creation.draft))?;
        Commit::begin(snapshot, clock, stage, labels.iter().copied(), self.named_ids.iter().copied())
    }

    /// The outcome of an earlier call with the same idempotency key.
    pub(super) fn recall(&self, commit: &Commit<'_>, clock: &Clock) -> Result<Option<Outcome>> {
        let Some(idempotency) = &self.idempotency else { return Ok(None) };
        let Some(earlier) = idempotency.recall(&commit.reader, commit.tx())? else { return Ok(None) };
        // The answer would vouch for a write of which nothing is left.
        self.named_ids[self.expectations.len()..].iter().try_for_each(|id| commit.check_not_erased(*id))?;
        let made =
            Commit::begin(commit.reader.snapshot, clock, None, [], earlier.record_ids.iter().copied())?;
        earlier.record_ids.iter().try_for_each(|id| made.check_not_erased(*id))?;
        Ok(Some(earlier))
    }

    /// Gives the records whose relationships are still to be ended, and what the updates came to.
    pub(super) fn apply<'a>(&'a self, commit: &mut Commit<'a>, hooks: &Hooks) -> Result<(Ended, Updated)> {
        self.check_expectations(commit)?;
        commit.attribute(&self.attribution);
        let mut updated = Updated::default();
        for Creation { draft, upsert, listing } in &self.records {
            let admitted = commit.admit(hooks, &draft.body, &self.passed);
            admitted.and_then(|()| commit.create(draft, *upsert)).map_err(|error| listing.blame(error))?;
        }
        for (index, (update, listing)) in self.updates.iter().enumerate() {
            let (elsewhere, stops) =
                commit.admit_update(hooks, update).map_err(|error| listing.blame(error))?;
            updated.note(index, elsewhere, stops);
        }
        for Creation { draft, upsert, listing } in &self.relationships {
            commit.create(draft, *upsert).map_err(|error| listing.blame(error))?;
        }
        Ok((commit.delete_all(&self.deletions)?, updated))
    }

    /// They come first, since any other refusal may only follow from a stale reading.
    fn check_expectations(&self, commit: &Commit<'_>) -> Result<()> {
        for (index, expectation) in self.expectations.iter().enumerate() {
            commit.expect(*expectation).map_err(|error| Listing::In("expect", index).blame(error))?;
        }
        let updates = self.updates.iter().map(|(update, listing)| (update.id, update.expected_tx, listing));
        let deletions = self.deletions.iter().map(|(one, listing)| (one.id, one.expected_tx, listing));
        for (id, expected, listing) in updates.chain(deletions) {
            let checked = expected.map_or(Ok(()), |expected| commit.check_not_written_after(id, expected));
            checked.map_err(|error| listing.blame(error))?;
        }
        Ok(())
    }

    pub(super) fn conclude(
        &self,
        transaction: &mut Transaction<'_>,
        tx: TxTime,
        updated: Updated,
    ) -> Result<Outcome> {
        let ids = |creations: &[Creation]| creations.iter().map(|creation| creation.draft.id).collect();
        let outcome = Outcome {
            tx,
            record_ids: ids(&self.records),
            relationship_ids: ids(&self.relationships),
            updated,
        };
        if let Some(idempotency) = &self.idempotency {
            idempotency.remember(transaction, &outcome)?;
        }
        Ok(outcome)
    }
}

/// The distinct labels and types of some drafts.
pub fn labels_of<'a>(drafts: impl IntoIterator<Item = &'a Draft>) -> Result<Vec<(Kind, &'a str)>> {
    let mut labels = Vec::new();
    let mut last = None::<(Kind, Body<'a>)>;
    for draft in drafts {
        let (kind, body) = (draft.kind(), Body::decode(&draft.body)?);
        if !last.replace((kind, body)).is_some_and(|last| last.0 == kind && last.1.has_same_labels(&body)) {
            labels.extend(body.label_names().map(|name| (kind, name)));
        }
    }
    labels.sort_unstable();
    labels.dedup();
    Ok(labels)
}
