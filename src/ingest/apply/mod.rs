//! Writes the difference between a source's new version and its previous one to the graph.
//!
//! New and changed rows are written, unchanged ones are skipped, and rows that have left the file are *withdrawn*.
//! A small version takes one transaction. A large one is staged in many, and the last makes them all visible.

mod claim;
mod grouping;
mod region;
mod step;

use std::collections::VecDeque;
use std::sync::Arc;

use telha_contracts::Reason;

use self::step::{Before, Step, Tally};
use super::Ingestion;
use super::finish::{Finish, Outcome};
use super::publication::Publication;
use super::rows::Batch;
use super::source::Target;
use super::spool::Spooled;
use crate::error::{Error, Result};
use crate::graph::stage::{CatchUp, Stage};
use crate::graph::walker::{Budget, Place};
use crate::graph::{Draft, Reader, Slot};
use crate::jobs::{Completion, Running};
use crate::store::Pending;

/// A version that speaks of more ids is followed by a staged one.
const SMALL_VERSION_IDS: u64 = 1_000;
/// The store commits one step while the next is read from the spool.
const STEPS_IN_FLIGHT: usize = 2;

/// Publishes in one transaction. `false`, with nothing written, if the version before is too large, or
/// uncovers too much, or if the rows must wait until the tenant's "now" is no longer in doubt.
pub async fn publish_small(
    ingestion: &Ingestion,
    target: Target,
    batch: Arc<Batch>,
    finish: Finish,
) -> Result<bool> {
    let (clock, hooks) = (ingestion.clock.clone(), ingestion.hooks.clone());
    let publish = ingestion.store.write(target.space, move |transaction| {
        let base = transaction.base();
        let mut before = Before::read(base, target.source)?;
        if before.footprint.said.len() > SMALL_VERSION_IDS {
            return Ok(false);
        }
        before.keep(base, &batch.kept)?;
        let mut rows: Vec<_> = batch.nodes.iter().chain(&batch.edges).collect();
        let (nodes, edges) = rows.split_at_mut(batch.nodes.len());
        [nodes, edges].into_iter().for_each(grouping::gather);

        let mut step = Step::begin(base, &clock, &hooks, None, &before, &rows)?;
        if !step.withdraw(&before.unsaid(&step.tally), &mut Place::default(), &mut { Budget::STEP })? {
            return Ok(false);
        }
        let tx_time = step.commit.finish(transaction, &hooks)?;
        before.succeed(transaction, &step.tally)?;
        finish.run(transaction, &hooks, Outcome { tx_time, ..step.tally.outcome }).map(|()| true)
    });
    publish.await.or_else(|error| {
        if matches!(error.reason(), Reason::ClockWrong | Reason::LimitExceeded) {
            Ok(false)
        } else {
            Err(error)
        }
    })
}

impl Ingestion {
    /// Runs a job that a worker has handed over, or a deletion.
    pub(super) fn publish(&self, running: &Running) -> Result<Completion> {
        publish(Publication::of_version(self, running)?)?;
        self.store.notify(running.space());
        Ok(Completion::default())
    }

    /// Carries out an answer, unless a later version has been published since it was given.
    pub(super) fn move_spans(&self, running: &Running) -> Result<Completion> {
        match Publication::of_answer(self, running)? {
            Some(publication) => publish(publication).map(|()| Completion::default()),
            None => Ok(Completion { stats_json: br#"{"overtaken":true}"#.to_vec(), tx_time: None }),
        }
    }
}

/// After a crash this is called again from the start.
fn publish(publication: Publication<'_>) -> Result<()> {
    let (staging, target) = (publication.ingestion.staging(), publication.target);
    let mut before = Before::read(&*staging.store.snapshot(target.space)?, target.source)?;
    if publication.is_answer() {
        before.expect_answer();
    } else {
        for ids in publication.kept() {
            let ids = ids?;
            before.keep(&*staging.store.snapshot(target.space)?, &ids)?;
        }
    }
    publication.running.with_stage(&staging, |stage| {
        let (before, tally, in_flight) = (Arc::new(before), Tally::default(), VecDeque::new());
        Stager { stage, publication, before, tally, in_flight }.run()
    })
}

struct Stager<'a> {
    stage: &'a Stage,
    publication: Publication<'a>,
    before: Arc<Before>,
    tally: Tally,
    in_flight: VecDeque<Pending<Tally, Error>>,
}

impl Stager<'_> {
    fn run(mut self) -> Result<()> {
        let walker = self.publication.running.walker();
        let (catch_up, repeated) = (CatchUp::since(&walker.state()?), self.publication.repeated_ids()?);
        for pages in [self.publication.drafts(Spooled::Nodes), self.publication.drafts(Spooled::Edges)] {
            grouping::each_step(pages, &repeated, |rows| self.submit(rows))?;
        }
        self.wait_until(0)?;
        self.withdraw_unsaid()?;

        let Self { stage, publication, before, tally, .. } = self;
        let (stage, finish) = (stage.clone(), publication.finish());
        let published = walker.write(catch_up, move |transaction, catch_up, budget| {
            let base = transaction.base();
            let mut step = Step::staged(base, &stage, &before, &[])?;
            let is_own = |slot: Slot| tally.said.contains(slot.0) || before.footprint.said.contains(slot.0);
            let is_last = catch_up.step(&Reader::new(base), budget, is_own, |overtaken, budget| {
                step.redo(overtaken.head, budget).map(|()| None)
            })?;
            let Some(tx_time) = stage.write(transaction, step.commit, is_last)? else { return Ok(false) };
            before.succeed(transaction, &tally)?;
            finish(transaction, Outcome { tx_time, ..tally.outcome.clone() }).map(|()| true)
        });
        published.map(drop)
    }

    fn withdraw_unsaid(&mut self) -> Result<()> {
        let (stage, before, unsaid) =
            (self.stage.clone(), self.before.clone(), self.before.unsaid(&self.tally));
        if unsaid.is_empty() {
            return Ok(());
        }
        let walker = self.publication.running.walker();
        let (_, count) =
            walker.write((Place::default(), 0), move |transaction, (place, count), budget| {
                let mut step = Step::staged(transaction.base(), &stage, &before, &[])?;
                let is_all = step.withdraw(&unsaid, place, budget)?;
                *count += step.tally.outcome.withdrawn;
                stage.write(transaction, step.commit, false).map(|_| is_all)
            })?;
        self.tally.outcome.withdrawn += count;
        Ok(())
    }

    /// These steps are not a walker's, since each is sent before the last has been committed.
    fn submit(&mut self, rows: Vec<Draft>) -> Result<()> {
        let (walker, stage, before) =
            (self.publication.running.walker(), self.stage.clone(), self.before.clone());
        walker.interrupt.check()?;
        self.in_flight.push_back(walker.store.write(walker.space, move |transaction| {
            let rows = Vec::from_iter(&rows);
            let step = Step::staged(transaction.base(), &stage, &before, &rows)?;
            stage.write(transaction, step.commit, false).map(|_| step.tally)
        }));
        self.wait_until(STEPS_IN_FLIGHT - 1)
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.in_flight.len() > in_flight
            && let Some(step) = self.in_flight.pop_front()
        {
            self.tally.absorb(step.wait()?);
            self.tally
                .outcome
                .set_aside
                .drain(..)
                .try_for_each(|letter| self.publication.set_aside(&letter))?;
        }
        Ok(())
    }
}
