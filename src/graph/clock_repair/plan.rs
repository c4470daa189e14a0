//! Which commits a repair of the clock moves, and the new time of each. It is read from the commit log.

use roaring::RoaringTreemap;

use crate::error::Result;
use crate::graph::Reader;
use crate::graph::walker::Walker;
use crate::interrupt::Interrupt;
use crate::store::{Space, Store};
use crate::time::{TxTime, ValidTime};

const SLOTS_PER_READ: usize = 1 << 20;

/// What a repair moves, and where to.
#[derive(Default)]
pub struct Plan {
    /// The time of the clock when the repair began. What is later moves to just after it.
    pub present: TxTime,
    /// The later commits that are in the log, in order.
    pub commits: Vec<TxTime>,
    /// What they wrote.
    pub slots: RoaringTreemap,
}

impl Plan {
    pub fn read(store: &dyn Store, space: Space, present: TxTime, interrupt: &Interrupt) -> Result<Self> {
        Walker { store, space, interrupt }.read(
            Self { present, ..Self::default() },
            |snapshot, plan, budget| {
                let after = plan.commits.last().copied().unwrap_or(present);
                let (commits, is_all) =
                    Reader::new(snapshot).commits_after(after, budget.versions_left(), SLOTS_PER_READ)?;
                for commit in commits {
                    plan.commits.push(commit.tx);
                    plan.slots |= commit.slots;
                }
                Ok(is_all)
            },
        )
    }

    pub(super) fn has_commit_at(&self, time: ValidTime) -> bool {
        self.commits.binary_search(&TxTime(time.0)).is_ok()
    }

    /// Commits land two microseconds apart, which leaves a place for the times between them.
    pub fn moved(&self, time: TxTime) -> TxTime {
        match self.commits.binary_search(&time) {
            Ok(earlier) => commit_landing(self.present, earlier, time),
            Err(earlier) => TxTime(commit_landing(self.present, earlier, TxTime::MAX).0 - 1).min(time),
        }
    }
}

/// Nothing moves forwards, so an entry never lands on one that has yet to move.
pub(super) fn commit_landing(present: TxTime, earlier_commits: usize, tx: TxTime) -> TxTime {
    TxTime(present.0 + 2 * (earlier_commits as i64 + 1)).min(tx)
}
