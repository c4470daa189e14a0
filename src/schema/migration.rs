//! Carrying out a [`Plan`] as one staged commit.
//!
//! A pass stages the new versions, a step at a time, each with a checkpoint, so that the job goes on
//! after a crash. Then it reads the commit log and stages again whatever others wrote meanwhile, until
//! so little is left that the publishing transaction can take it. A new version keeps the origin,
//! source time and provenance of the one that it restates, so its source can still withdraw it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use telha_contracts::Reason;

use super::plan::{Others, VERSIONS_PER_STEP, Walk};
use super::{Plan, Tally};
use crate::error::{Error, Result};
use crate::graph::codec::{Key, pack, unpack};
use crate::graph::{Addition, Commit, Id, Kind, Reader, Slot, StageId, State, Version, stage, tag};
use crate::jobs::{Job, Running, Staging};
use crate::store::{Scan, Transaction};
use crate::time::TxTime;

const SLOTS_PER_STEP: usize = VERSIONS_PER_STEP as usize;
const FAILURES_PER_STEP: usize = 2_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Checkpoint {
    stage: StageId,
    walk: Walk,
    /// What was committed by this time is staged as it should be, once the walk is over.
    seen: TxTime,
    tally: Tally,
    published: Option<TxTime>,
}

impl Checkpoint {
    fn save(self, job: &mut Job) -> Result<Self> {
        (job.progress, job.stats_json) = (pack(&self)?, self.tally.to_json().to_string().into_bytes());
        Ok(self)
    }
}

#[derive(Clone)]
pub struct Migration {
    pub plan: Arc<Plan>,
    pub staging: Staging,
    /// Whether publishing also sets the plan's policy.
    pub sets_policy: bool,
}

impl Migration {
    /// Returns once it is published. The records that still fail then wait for [`take_failures`].
    pub fn run(&self, running: &Running) -> Result<(Tally, TxTime)> {
        let progress = &running.job.progress;
        let earlier: Option<Checkpoint> = (!progress.is_empty()).then(|| unpack(progress)).transpose()?;
        if let Some(Checkpoint { tally, published: Some(tx), .. }) = earlier {
            return Ok((tally, tx));
        }
        self.staging.with_lasting_stage(running, |stage| {
            let mut at = earlier
                .filter(|earlier| earlier.stage == stage)
                .map_or_else(|| self.start(running, stage), Ok)?;
            while at.walk.next.is_some() {
                let migration = self.clone();
                at = running.write(move |transaction, job| {
                    let mut at = at;
                    let heads =
                        at.walk.take(&Reader::new(transaction.base()), &migration.plan.policy.label)?;
                    at.tally.examined += heads.len() as u64;
                    let slots: Vec<_> = heads.iter().map(|head| head.slot).collect();
                    migration
                        .stage(transaction, &mut at, &slots)?
                        .finish(transaction, &migration.staging.hooks)?;
                    at.save(job)
                })?;
            }
            // Each round may take more than the last, so that no stream of writes can keep ahead.
            let mut most_slots = 0;
            loop {
                most_slots += SLOTS_PER_STEP;
                at = self.catch_up(running, at)?;
                let migration = self.clone();
                at = running.write(move |transaction, job| {
                    migration.publish(transaction, at, most_slots)?.save(job)
                })?;
                if let Some(tx) = at.published {
                    self.staging.store.notify(running.space());
                    return Ok((at.tally, tx));
                }
            }
        })
    }

    fn start(&self, running: &Running, stage: StageId) -> Result<Checkpoint> {
        loop {
            // Those of a run that was given up.
            let label = self.plan.policy.label.clone();
            if running.write(move |transaction, _| take_failures(transaction, &label))?.is_empty() {
                break;
            }
        }
        let (store, label) = (&*self.staging.store, &self.plan.policy.label);
        let state = State::read(&*store.snapshot(running.space())?)?;
        let walk = Walk::new(&state);
        let tally = Tally { total: walk.count(store, running, label)?, ..Tally::default() };
        Ok(Checkpoint { stage, walk, seen: state.last_tx, tally, published: None })
    }

    fn catch_up(&self, running: &Running, mut at: Checkpoint) -> Result<Checkpoint> {
        let snapshot = self.staging.store.snapshot(running.space())?;
        let last_tx = State::read(&*snapshot)?.last_tx;
        let written = written_since(&Reader::new(&*snapshot), at.seen, usize::MAX)?.unwrap_or_default();
        drop(snapshot);
        for slots in written.chunks(SLOTS_PER_STEP) {
            let (migration, slots) = (self.clone(), slots.to_vec());
            at = running.write(move |transaction, job| {
                let mut at = at;
                // The log names these too.
                stage::take_overtaken(transaction, at.stage, slots.len())?;
                migration
                    .restage(transaction, &mut at, &slots)?
                    .finish(transaction, &migration.staging.hooks)?;
                at.save(job)
            })?;
        }
        Ok(Checkpoint { seen: last_tx, ..at })
    }

    /// Does nothing if more than `most_slots` have been written since the last look.
    fn publish(
        &self,
        transaction: &mut Transaction<'_>,
        mut at: Checkpoint,
        most_slots: usize,
    ) -> Result<Checkpoint> {
        let Some(slots) = written_since(&Reader::new(transaction.base()), at.seen, most_slots)? else {
            return Ok(at);
        };
        stage::take_overtaken(transaction, at.stage, usize::MAX)?;
        let commit = self.restage(transaction, &mut at, &slots)?;
        at.published = Some(commit.publish(transaction, &self.staging.hooks)?);
        if self.sets_policy {
            self.plan.policy.save(transaction)?;
        }
        Ok(at)
    }

    fn restage<'a>(
        &self,
        transaction: &mut Transaction<'a>,
        at: &mut Checkpoint,
        slots: &[Slot],
    ) -> Result<Commit<'a>> {
        let failures = failures_of(&self.plan.policy.label);
        slots.iter().for_each(|slot| transaction.delete(&failures.clone().u64(slot.0)));
        self.stage(transaction, at, slots)
    }

    fn stage<'a>(
        &self,
        transaction: &mut Transaction<'a>,
        at: &mut Checkpoint,
        slots: &[Slot],
    ) -> Result<Commit<'a>> {
        let label = self.plan.policy.label.as_str();
        let mut commit = Commit::begin(
            transaction.base(),
            &self.staging.clock,
            Some(at.stage),
            [(Kind::Record, label)],
            [],
        )?;
        commit.check_clock()?;
        let mut others = Others::default();
        for handle in commit.load_slots(slots)? {
            let was_changed = !commit.unstage(handle)?.is_empty();
            at.tally.changed = at.tally.changed.saturating_sub(was_changed.into());
            let Some(head) = &commit.entity(handle).head else { continue };
            let changes = match self.plan.examine(&commit.reader, head, commit.now(), &mut others)? {
                Ok(changes) => changes,
                Err(fault) => {
                    transaction
                        .put(&failures_of(label).u64(head.slot.0), &pack(&(head.id(), fault.to_string()))?);
                    continue;
                }
            };
            at.tally.changed += u64::from(!changes.is_empty());
            for (piece, body) in changes {
                let Version { source_time, deleted, origin, marks, .. } = piece.version;
                let marks = marks.restated();
                commit.push(
                    handle,
                    Addition { span: piece.span, source_time, deleted, origin, marks, body: body.into() },
                )?;
            }
        }
        Ok(commit)
    }
}

/// The records written or erased after `seen`, in order, unless they are more than `most`.
fn written_since(reader: &Reader<'_>, seen: TxTime, most: usize) -> Result<Option<Vec<Slot>>> {
    let mut slots = BTreeSet::new();
    let read = reader.written_between(seen, TxTime::MAX, &mut |written| {
        slots.extend(written.iter().filter(|slot| slot.kind() == Kind::Record));
        Error::check_limit("the number of records", slots.len(), most)
    });
    match read {
        Err(error) if error.reason() == Reason::LimitExceeded => Ok(None),
        read => read.map(|()| Some(slots.into_iter().collect())),
    }
}

fn failures_of(label: &str) -> Key {
    Key::new(tag::MIGRATION_FAILURE).u8(label.len() as u8).bytes(label.as_bytes())
}

/// Takes some of the records that a label's migration left as they were, each with the reason.
pub fn take_failures(transaction: &mut Transaction<'_>, label: &str) -> Result<Vec<(Id, String)>> {
    let mut failures = Vec::new();
    for entry in transaction.base().scan(Scan::prefix(failures_of(label)).limit(FAILURES_PER_STEP)) {
        let (key, failure) = entry?;
        transaction.delete(&key);
        failures.push(unpack(&failure)?);
    }
    Ok(failures)
}
