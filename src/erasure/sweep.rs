//! Runs the graph's [`Eraser`] for erasure's jobs, one transaction at a time.
//!
//! A relationship goes with either of its ends, and the graph then no longer leads from the other end to the
//! source that wrote it. So each transaction leaves leads for the relationships that it removes.

use std::collections::BTreeMap;

use crate::clock::Clock;
use crate::error::Result;
use crate::graph::{Attribution, Eraser, Hooks, Id, Reader, Removed, erase_reasons};
use crate::ingest::traces::leads::{self, Holder, Ids};
use crate::jobs::Running;
use crate::store::Transaction;
use crate::time::TxTime;

/// What a job erases.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Id(Id),
    Source(u64),
}

#[derive(Clone)]
pub struct Sweeper {
    pub clock: Clock,
    hooks: Hooks,
    subject: Subject,
    attribution: Attribution,
}

impl Sweeper {
    pub fn new(running: &Running, clock: &Clock, hooks: &Hooks, subject: Subject) -> Self {
        Self {
            clock: clock.clone(),
            hooks: hooks.clone(),
            subject,
            attribution: running.job.attribution.clone(),
        }
    }

    /// Sweeps some of what earlier transactions had no room for. False if nothing was left.
    pub fn sweep(&self, transaction: &mut Transaction<'_>) -> Result<bool> {
        let mut eraser = Eraser::begin(transaction.base(), &self.clock)?;
        let has_work = eraser.resume(transaction)?;
        if has_work {
            self.finish(transaction, eraser)?;
        }
        Ok(has_work)
    }

    pub fn finish(&self, transaction: &mut Transaction<'_>, mut eraser: Eraser<'_>) -> Result<TxTime> {
        eraser.attribute(&self.attribution);
        let (tx, removed) = eraser.finish(transaction, &self.hooks)?;
        let subject = if let Subject::Id(id) = self.subject { Some(id) } else { None };
        erase_reasons_naming_removed(transaction, tx, subject)?;
        let mut mentioned = BTreeMap::<u64, Ids>::new();
        for Removed { source, id, ends } in removed {
            let ids = ends.into_iter().flatten().chain([id]);
            match self.subject {
                Subject::Source(erased) if erased == source => {}
                // This job will blank the row, so its other ids need no lead.
                Subject::Id(erased) if ids.clone().any(|id| id == erased) => {
                    mentioned.entry(source).or_default().extend([erased]);
                }
                _ => mentioned.entry(source).or_default().extend(ids),
            }
        }
        mentioned
            .iter()
            .try_for_each(|(source, ids)| leads::add(transaction, Holder::Source(*source), ids))?;
        Ok(tx)
    }
}

/// Removes the reasons that spell out what the erasure at `tx` took along. Those of `subject` are left to its job.
pub fn erase_reasons_naming_removed(
    transaction: &mut Transaction<'_>,
    tx: TxTime,
    subject: Option<Id>,
) -> Result<()> {
    let times = Reader::new(&*transaction).commits_naming_removed(tx, subject)?;
    erase_reasons(transaction, times)
}
