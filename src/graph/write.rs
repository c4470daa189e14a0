//! One call's writes, applied as one commit.

use super::{
    Body, Commit, Deletion, Draft, Hooks, Id, Idempotency, Kind, Listing, Outcome, PolicyStamp, Update,
};
use crate::clock::Clock;
use crate::error::Result;
use crate::store::Transaction;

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
    pub records: Vec<Creation>,
    pub updates: Vec<(Update, Listing)>,
    pub relationships: Vec<Creation>,
    pub deletions: Vec<(Deletion, Listing)>,
    /// The ids that the caller named, and so may exist.
    pub named_ids: Vec<Id>,
    pub idempotency: Option<Idempotency>,
    /// The policies that all of `records` are known to pass.
    pub passed: Vec<PolicyStamp>,
}

impl Writes {
    pub fn commit(&self, transaction: &mut Transaction<'_>, clock: &Clock, hooks: &Hooks) -> Result<Outcome> {
        let labels =
            labels_of(self.records.iter().chain(&self.relationships).map(|creation| &creation.draft))?;
        let mut commit = Commit::begin(
            transaction.base(),
            clock,
            None,
            labels.iter().copied(),
            self.named_ids.iter().copied(),
        )?;
        if let Some(idempotency) = &self.idempotency
            && let Some(earlier) = idempotency.recall(&commit.reader, commit.tx())?
        {
            // The answer would vouch for a write of which nothing is left.
            self.named_ids.iter().try_for_each(|id| commit.check_not_erased(*id))?;
            let made =
                Commit::begin(transaction.base(), clock, None, [], earlier.record_ids.iter().copied())?;
            earlier.record_ids.iter().try_for_each(|id| made.check_not_erased(*id))?;
            return Ok(earlier);
        }

        let mut updated_at = commit.now();
        for Creation { draft, upsert, listing } in &self.records {
            let admitted = commit.admit(hooks, &draft.body, &self.passed);
            admitted.and_then(|()| commit.create(draft, *upsert)).map_err(|error| listing.blame(error))?;
        }
        for (update, listing) in &self.updates {
            updated_at = commit.admit_update(hooks, update).map_err(|error| listing.blame(error))?;
        }
        for Creation { draft, upsert, listing } in &self.relationships {
            commit.create(draft, *upsert).map_err(|error| listing.blame(error))?;
        }
        commit.delete_all(&self.deletions)?;

        let ids = |creations: &[Creation]| creations.iter().map(|creation| creation.draft.id).collect();
        let tx = commit.finish(transaction, hooks)?;
        let outcome = Outcome {
            tx,
            record_ids: ids(&self.records),
            relationship_ids: ids(&self.relationships),
            updated_at,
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
    for draft in drafts {
        labels.extend(Body::decode(&draft.body)?.label_names().map(|name| (draft.kind(), name)));
    }
    labels.sort_unstable();
    labels.dedup();
    Ok(labels)
}
