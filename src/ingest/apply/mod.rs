//! Writes a [release](super::release) to the graph, as its difference from the release before it by date.
//!
//! New and changed rows are written, unchanged ones are skipped, and rows that have left the file are *withdrawn*.
//! `before` reads what is known of the source, `step` takes a batch of rows, and `claim` decides for each id, by the
//! rule in `extract` for that kind of file. After a backfill or a removal, `restore` makes the later releases true again.
//! `silence` and `row_dates` keep what it must know of them beyond the graph. A link changes with its `start_record`,
//! and `links` keeps the two in step at every source time.
//!
//! A small version takes one transaction. A large one is staged in many, and the last makes them all visible.

mod before;
mod claim;
mod claimed;
pub mod dry_run;
mod extract;
mod grouping;
mod links;
mod lookahead;
mod restore;
mod row_dates;
mod silence;
mod start_record;
mod step;
pub mod undo;

use std::collections::VecDeque;
use std::sync::Arc;

use roaring::RoaringTreemap;
use telha_contracts::Reason;

use self::before::Before;
use self::lookahead::Lookahead;
use self::step::{Step, Tally, Unsaid};
use super::finish::{Finish, Outcome};
use super::publication::Publication;
use super::release::{Intent, Placing};
use super::rows::Batch;
use super::source::{Source, Target, Version, releases};
use super::spool::Spooled;
use super::{Ingestion, moves, refusal};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::stage::{CatchUp, Stage};
use crate::graph::walker::{Budget, Place};
use crate::graph::{Draft, Reader, Slot, State};
use crate::jobs::{Completion, Job, JobId, Running};
use crate::store::{Pending, Snapshot};

/// A version that speaks of more ids is followed by a staged one.
const SMALL_VERSION_IDS: u64 = 1_000;
/// One is being flushed, one runs in the lane, and one waits there while the next is read from the spool.
const STEPS_IN_FLIGHT: usize = 3;

/// Reads what a publication of `target` starts from.
fn read_before(snapshot: &dyn Snapshot, clock: &Clock, target: Target, is_answer: bool) -> Result<Before> {
    let (source, version) =
        (Source::get(snapshot, target.source)?, Version::get(snapshot, target.version_id())?);
    let over = |version, intent| releases(snapshot, target.source)?.place_over(version, intent);
    let placing = match (&version.file, version.removes) {
        _ if is_answer => over(target.version, Intent::Answer)?,
        (None, Some(removed)) => over(removed, Intent::Removal)?,
        (None, None) => Placing { intent: Intent::Deletion, ..Placing::default() },
        (Some(file), _) => {
            source.place(snapshot, file.reading.terms(), State::read(snapshot)?.next_tx(clock))?
        }
    };
    Before::read(snapshot, target.source, placing)
}

/// Publishes in one transaction. `false`, with nothing written, if that is too much work for one, or if the rows must
/// wait until the tenant's "now" is no longer in doubt. So too if the file is refused, which its job then says.
pub async fn publish_small(
    ingestion: &Ingestion,
    target: Target,
    batch: Arc<Batch>,
    job: JobId,
    finish: Finish,
) -> Result<bool> {
    let (clock, hooks) = (ingestion.clock.clone(), ingestion.hooks.clone());
    let publish = ingestion.store.write(target.space, move |transaction| {
        let base = transaction.base();
        let mut before = read_before(base, &clock, target, false)?;
        if before.known.len() > SMALL_VERSION_IDS {
            return Ok(false);
        }
        before.keep(base, &batch.kept)?;
        let mut rows: Vec<_> = batch.nodes.iter().chain(&batch.edges).collect();
        let (nodes, edges) = rows.split_at_mut(batch.nodes.len());
        [nodes, edges].into_iter().for_each(grouping::gather);

        let mut step = Step::begin(base, &clock, &hooks, None, &before, &rows)?;
        let (unsaid, mut budget) = (Unsaid::after(&before, &step.tally), step.budget);
        if budget.is_spent() || !step.withdraw(&unsaid, &mut Place::default(), &mut budget)? {
            return Ok(false);
        }
        step.commit.attribute(&Job::get(base, job)?.attribution);
        step.commit.is_listed_if_idle = true;
        let (tx_time, mut tally) = (step.commit.finish(transaction, &hooks)?, step.tally);
        tally.outcome.rejected.needs_scrub |= before.has_erased_stranger;
        before.succeed(transaction, target.version, &tally.spoken)?;
        let moves = moves::store(transaction, tally.moves);
        finish
            .run(transaction, &hooks, Outcome { tx_time, moves, placing: before.placing, ..tally.outcome })
            .map(|()| true)
    });
    publish.await.or_else(|error| match error.reason() {
        Reason::ClockWrong | Reason::LimitExceeded | Reason::InputInvalid | Reason::ConfirmationRequired => {
            Ok(false)
        }
        Reason::PolicyViolation | Reason::UniqueViolation => Ok(false),
        _ => Err(error),
    })
}

impl Ingestion {
    /// Runs a job that a worker has handed over, a deletion or a removal.
    pub(super) fn publish(&self, running: &Running) -> Result<Completion> {
        if let Err(error) = publish(Publication::of_version(self, running)?) {
            if refusal::is_refusal(&error) {
                refusal::leave_traces(&Publication::of_version(self, running)?)?;
            }
            return Err(error);
        }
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
    let mut before = read_before(
        &*staging.store.snapshot(target.space)?,
        &staging.clock,
        target,
        publication.is_answer(),
    )?;
    if !publication.is_answer() {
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
    /// Each step gives its tally, and the rows that it left for another.
    in_flight: VecDeque<Pending<(Tally, Vec<Draft>), Error>>,
}

impl Stager<'_> {
    fn run(mut self) -> Result<()> {
        let walker = self.publication.running.walker();
        let unchanged = self.publication.skip_unchanged(&self.before.skippable())?;
        self.tally.outcome.unchanged += unchanged.len();
        self.tally.spoken.said |= unchanged;
        let (catch_up, repeated) = (CatchUp::since(&walker.state()?), self.publication.repeated_ids()?);
        let scratch_directory = &self.publication.ingestion.scratch_directory;
        for pages in [self.publication.drafts(Spooled::Nodes), self.publication.drafts(Spooled::Edges)] {
            grouping::each_step(pages, &repeated, scratch_directory, |rows| self.submit(rows))?;
            // A relationship may need to know what has become of its record.
            self.wait_until(0)?;
            if !self.tally.spoken.held.is_empty() {
                Arc::make_mut(&mut self.before).kept |= &self.tally.spoken.held;
            }
        }
        self.withdraw_unsaid()?;
        self.tally.outcome.rejected.needs_scrub |= self.before.has_erased_stranger;
        self.tally.outcome.moves = self.publication.store_moves()?;

        let Self { stage, publication, before, tally, .. } = self;
        let (stage, version, finish) = (stage.clone(), publication.target.version, publication.finish());
        let published = walker.write(
            (catch_up, RoaringTreemap::new()),
            move |transaction, (catch_up, overridden), budget| {
                let base = transaction.base();
                let mut step = Step::staged(base, &stage, &before, &[])?;
                let is_own = |slot: Slot| tally.spoken.said.contains(slot.0) || before.known.contains(slot.0);
                let is_last = catch_up.step(&Reader::new(base), budget, is_own, |overtaken, budget| {
                    step.redo(overtaken.head, budget).map(|()| None)
                })?;
                *overridden |= &step.tally.outcome.overridden;
                let Some(tx_time) = stage.write(transaction, step.commit, is_last)? else { return Ok(false) };
                before.succeed(transaction, version, &tally.spoken)?;
                let (placing, overridden) =
                    (before.placing.clone(), &tally.outcome.overridden | &*overridden);
                finish(transaction, Outcome { tx_time, placing, overridden, ..tally.outcome.clone() })
                    .map(|()| true)
            },
        );
        published.map(drop)
    }

    fn withdraw_unsaid(&mut self) -> Result<()> {
        let unsaid = Arc::new(Unsaid::after(&self.before, &self.tally));
        if unsaid.slots.is_empty() {
            return Ok(());
        }
        let walker = self.publication.running.walker();
        let withdrawn = walker.repeat(Place::default(), |place| {
            let (stage, before, unsaid, from) =
                (self.stage.clone(), self.before.clone(), unsaid.clone(), *place);
            let write = walker.store.write(walker.space, move |transaction| {
                let (mut step, mut place) = (Step::staged(transaction.base(), &stage, &before, &[])?, from);
                let is_all = step.withdraw(&unsaid, &mut place, &mut { Budget::STEP })?;
                stage.write(transaction, step.commit, false).map(|_| (step.tally, place, is_all))
            });
            let (tally, reached, is_all) = write.wait()?;
            self.tally.absorb(tally);
            *place = reached;
            Ok(is_all)
        });
        withdrawn.map(drop)
    }

    fn submit(&mut self, rows: Vec<Draft>) -> Result<()> {
        let walker = self.publication.running.walker();
        let lookahead = Lookahead::take(&*walker.store.snapshot(walker.space)?, &rows)?;
        self.send(rows, Some(lookahead))?;
        self.wait_until(STEPS_IN_FLIGHT - 1)
    }

    /// These steps are not a walker's, since each is sent before the last has been committed.
    fn send(&mut self, rows: Vec<Draft>, lookahead: Option<Lookahead>) -> Result<()> {
        let (walker, stage, before) =
            (self.publication.running.walker(), self.stage.clone(), self.before.clone());
        walker.interrupt.check()?;
        self.in_flight.push_back(walker.store.write(walker.space, move |transaction| {
            let (base, rows) = (transaction.base(), Vec::from_iter(&rows));
            let step = match lookahead.as_ref().map_or(Ok(None), |lookahead| lookahead.ids(base))? {
                Some(ids) => {
                    let (Stage { clock, hooks, id, .. }, ids) = (&stage, ids.iter().copied());
                    Step::begin_loading(base, clock, hooks, Some(*id), &before, &rows, ids)?
                }
                None => Step::staged(base, &stage, &before, &rows)?,
            };
            stage.write(transaction, step.commit, false).map(|_| (step.tally, step.deferred))
        }));
        Ok(())
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.in_flight.len() > in_flight
            && let Some(step) = self.in_flight.pop_front()
        {
            let (mut tally, deferred) = step.wait()?;
            tally.outcome.set_aside.drain(..).try_for_each(|letter| self.publication.set_aside(&letter))?;
            self.publication.note_moves(tally.moves.drain(..))?;
            self.tally.absorb(tally);
            if !deferred.is_empty() {
                self.send(deferred, None)?;
            }
        }
        Ok(())
    }
}
