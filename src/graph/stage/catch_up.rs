//! Looking again at the ids that others have written since a stage began.
//!
//! The commit log is read in batches. The step that finds the end of the log within its budget can publish, since
//! nothing is committed between its look and its own commit. One pass over the log as it stood is a *round*, and
//! each round's steps may be twice as large as the last's, so no stream of writes can keep ahead for ever.

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{Head, Reader, Slot, State};
use crate::time::TxTime;

/// Reading a slot from the log costs this many times less than writing a version.
const SLOTS_PER_VERSION: usize = 100;
const MOST_DOUBLINGS: u32 = 16;

/// How far a stage has caught up.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CatchUp {
    /// What was committed by this time has been looked at.
    seen: TxTime,
    /// The last commit of the batch in hand, and the place among its ids. It is `seen` between batches.
    until: TxTime,
    place: Place,
    round_end: TxTime,
    rounds: u32,
}

/// An id that others have written.
pub struct Overtaken<'s> {
    pub head: Head<'s>,
    /// As in [`walker::ids`].
    pub first_version: u64,
    /// Its versions up to this time have been looked at.
    pub seen: TxTime,
    /// An erasure has taken some of its versions, and numbered the rest anew.
    pub is_rewritten: bool,
}

impl CatchUp {
    /// `state` must have been read before anything that the stage is worked out from.
    pub fn since(state: &State) -> Self {
        let seen = state.last_tx;
        Self { seen, until: seen, place: Place::default(), round_end: seen, rounds: 0 }
    }

    /// Visits some of the ids, as [`walker::ids`] does. True if none is left, so that this transaction may publish.
    pub fn step<'s>(
        &mut self,
        reader: &Reader<'s>,
        budget: &mut Budget,
        is_wanted: impl Fn(Slot) -> bool,
        mut visit: impl FnMut(Overtaken<'s>, &mut Budget) -> Result<Option<u64>>,
    ) -> Result<bool> {
        let last_tx = State::read(reader.snapshot)?.last_tx;
        if self.seen >= self.round_end {
            (self.round_end, self.rounds) = (last_tx, self.rounds + 1);
        }
        *budget = budget.times(1 << self.rounds.saturating_sub(2).min(MOST_DOUBLINGS));
        let most_commits = budget.versions_left();
        let (mut commits, mut is_all) =
            reader.commits_after(self.seen, most_commits, most_commits * SLOTS_PER_VERSION)?;
        if self.until == self.seen {
            self.until = commits.back().map_or(self.seen, |last| last.tx);
        }
        while commits.back().is_some_and(|last| last.tx > self.until) {
            commits.pop_back();
            is_all = false;
        }
        let (mut written, mut rewritten) = (RoaringTreemap::new(), RoaringTreemap::new());
        for commit in commits {
            if !commit.erased.is_empty() {
                rewritten |= &commit.slots;
            }
            written |= commit.slots;
        }

        let (seen, mut slots) = (self.seen, written.iter());
        slots.advance_to(self.place.slot.0);
        let heads = walker::heads(reader, slots.map(Slot).filter(|slot| is_wanted(*slot)));
        let is_batch_done = walker::ids(heads, &mut self.place, budget, |head, first_version, budget| {
            let is_rewritten = rewritten.contains(head.slot.0);
            visit(Overtaken { head, first_version, seen, is_rewritten }, budget)
        })?;
        if is_batch_done {
            (self.seen, self.place) = (self.until, Place::default());
        }
        Ok(is_batch_done && is_all)
    }
}
