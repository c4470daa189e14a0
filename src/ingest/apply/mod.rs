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
use crate::graph::{Commit, Draft, Slot, StageId, stage};
use crate::jobs::{Completion, Running, Staging};
use crate::store::Pending;

const SLOTS_PER_STEP: usize = 1_000;
const LONG_HISTORIES_PER_STEP: usize = 32;
/// The store commits one step while the next is read from the spool.
const STEPS_IN_FLIGHT: usize = 2;

/// Publishes in one transaction. `false`, with nothing written, if the version before is too large, or
/// if the rows must wait until the tenant's "now" is no longer in doubt.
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
        if before.footprint.said.len() > SLOTS_PER_STEP as u64 {
            return Ok(false);
        }
        before.keep(base, &batch.kept)?;
        let mut rows: Vec<_> = batch.nodes.iter().chain(&batch.edges).collect();
        let (nodes, edges) = rows.split_at_mut(batch.nodes.len());
        [nodes, edges].into_iter().for_each(grouping::gather);

        let mut step = Step::begin(base, &clock, &hooks, None, &before, &rows)?;
        step.withdraw(&before.unsaid(&step.tally).iter().map(Slot).collect::<Vec<_>>())?;
        let tx_time = step.commit.finish(transaction, &hooks)?;
        before.succeed(transaction, &step.tally)?;
        finish.run(transaction, &hooks, Outcome { tx_time, ..step.tally.outcome }).map(|()| true)
    });
    publish.await.or_else(|error| if error.reason() == Reason::ClockWrong { Ok(false) } else { Err(error) })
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
    staging.with_stage(publication.running, |stage| {
        let (before, tally, in_flight) = (Arc::new(before), Tally::default(), VecDeque::new());
        Stager { staging: &staging, stage, publication, before, tally, in_flight }.run()
    })
}

struct Stager<'a> {
    staging: &'a Staging,
    stage: StageId,
    publication: Publication<'a>,
    before: Arc<Before>,
    tally: Tally,
    in_flight: VecDeque<Pending<Tally, Error>>,
}

impl Stager<'_> {
    fn run(mut self) -> Result<()> {
        let repeated = self.publication.repeated_ids()?;
        for pages in [self.publication.drafts(Spooled::Nodes), self.publication.drafts(Spooled::Edges)] {
            grouping::each_step(pages, &repeated, |rows| self.submit(rows, Vec::new()))?;
        }
        self.wait_until(0)?;
        let mut unsaid = self.before.unsaid(&self.tally).into_iter().map(Slot).peekable();
        while unsaid.peek().is_some() {
            self.submit(Vec::new(), unsaid.by_ref().take(SLOTS_PER_STEP).collect())?;
        }
        self.wait_until(0)?;
        self.publish()
    }

    fn submit(&mut self, rows: Vec<Draft>, unsaid: Vec<Slot>) -> Result<()> {
        self.publication.running.interrupt.check()?;
        let (Staging { clock, hooks, .. }, stage, before) =
            (self.staging.clone(), self.stage, self.before.clone());
        self.in_flight.push_back(self.staging.store.write(
            self.publication.target.space,
            move |transaction| {
                let mut step = Step::begin(
                    transaction.base(),
                    &clock,
                    &hooks,
                    Some(stage),
                    &before,
                    &rows.iter().collect::<Vec<_>>(),
                )?;
                step.withdraw(&unsaid)?;
                step.commit.finish(transaction, &hooks).map(|_| step.tally)
            },
        ));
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

    fn publish(self) -> Result<()> {
        let Self { staging, stage, before, mut tally, .. } = self;
        let long_histories = std::mem::take(&mut tally.long_histories);
        let (space, interrupt) = (self.publication.target.space, &self.publication.running.interrupt);
        let last = Arc::new((before, tally, self.publication.finish()));
        // Each round looks again at more ids than the last, so that no stream of writes can keep ahead.
        for round in 1.. {
            interrupt.check()?;
            let (Staging { clock, hooks, .. }, last) = (staging.clone(), last.clone());
            let publish = staging.store.write(space, move |transaction| -> Result<bool> {
                let (before, tally, finish) = &*last;
                let overtaken = stage::take_overtaken(transaction, stage, round * SLOTS_PER_STEP)?;
                let mut step = Step::begin(transaction.base(), &clock, &hooks, Some(stage), before, &[])?;
                step.redo(&overtaken)?;
                if overtaken.len() == round * SLOTS_PER_STEP {
                    return step.commit.finish(transaction, &hooks).map(|_| false);
                }
                let tx_time = step.commit.publish(transaction, &hooks)?;
                before.succeed(transaction, tally)?;
                finish(transaction, Outcome { tx_time, ..tally.outcome.clone() }).map(|()| true)
            });
            if publish.wait()? {
                break;
            }
        }
        for slots in long_histories.chunks(LONG_HISTORIES_PER_STEP) {
            let (Staging { clock, hooks, .. }, slots) = (staging.clone(), slots.to_vec());
            let settle = staging
                .store
                .write(space, move |transaction| Commit::settle(transaction, &clock, &hooks, &slots));
            // The next write of each id would do the same, so a failure here loses nothing.
            if interrupt.check().and_then(|()| settle.wait()).is_err() {
                break;
            }
        }
        Ok(())
    }
}
