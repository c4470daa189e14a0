//! Carrying out a [`Plan`] as one [staged commit](crate::graph::stage).
//!
//! A walk stages the new versions of the label's records. Each step saves a checkpoint, which may lie inside one
//! record's history, so the job goes on after a crash. Then it catches up with what others wrote meanwhile. Their
//! versions only lengthen a history, so a record is taken up where the walk left it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::plan::{Examiner, History};
use super::{Plan, Tally};
use crate::error::Result;
use crate::graph::codec::{Decoder, Key, pack, unpack};
use crate::graph::stage::{CatchUp, Overtaken, Stage, StageId, Staging};
use crate::graph::walker::{self, Budget, LabelWalk};
use crate::graph::{Commit, Head, Id, Kind, Reader, Slot, tag};
use crate::jobs::Running;
use crate::store::{Scan, Transaction};
use crate::time::TxTime;

/// As a place in a history: the record has failed, and what was staged for it is being taken back.
const TAKING_BACK: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Checkpoint {
    stage: StageId,
    /// `None` once it is over.
    walk: Option<LabelWalk>,
    catch_up: CatchUp,
    tally: Tally,
    published: Option<TxTime>,
}

/// The part of a checkpoint that format 1 had too. One of its migrations that was not yet published starts again.
#[derive(Deserialize)]
struct Ending {
    tally: Tally,
    published: Option<TxTime>,
}

#[derive(Clone)]
pub struct Migration {
    pub plan: Arc<Plan>,
    /// Whether publishing also sets the plan's policy.
    pub sets_policy: bool,
}

impl Migration {
    /// Returns once it is published. The records that still fail then wait for [`take_failures`].
    pub fn run(&self, running: &Running, staging: &Staging) -> Result<(Tally, Option<TxTime>)> {
        let progress = &running.job.progress;
        if !progress.is_empty()
            && let Ending { tally, published: published @ Some(_) } = unpack(progress)?
        {
            return Ok((tally, published));
        }
        let earlier = unpack::<Checkpoint>(progress).ok();
        running.with_lasting_stage(staging, earlier.map(|earlier| earlier.stage), |stage| {
            let resumed = earlier.filter(|earlier| earlier.stage == stage.id);
            let start = resumed.map_or_else(|| self.start(running, stage.id), Ok)?;
            let (migration, stage) = (self.clone(), stage.clone());
            let end = running.walk(start, move |transaction, job, at, budget| {
                migration.step(transaction, &stage, at, budget)?;
                (job.progress, job.stats_json) = (pack(at)?, at.tally.to_json().to_string().into_bytes());
                Ok(at.published.is_some())
            })?;
            staging.store.notify(running.space());
            Ok((end.tally, end.published))
        })
    }

    fn start(&self, running: &Running, stage: StageId) -> Result<Checkpoint> {
        // Those of a run that was given up.
        let failures = Scan::prefix(failures_of(&self.plan.policy.label));
        running.walk(Vec::new(), move |transaction, _, after, budget| {
            walker::delete(transaction, failures.clone(), after, budget)
        })?;
        let state = running.walker().state()?;
        let (walk, catch_up) = (LabelWalk::new(&state), CatchUp::since(&state));
        let tally = self.plan.count(running.walker(), walk)?;
        Ok(Checkpoint { stage, walk: Some(walk), catch_up, tally, published: None })
    }

    fn step(
        &self,
        transaction: &mut Transaction<'_>,
        stage: &Stage,
        at: &mut Checkpoint,
        budget: &mut Budget,
    ) -> Result<()> {
        let (reader, label) = (Reader::new(transaction.base()), &self.plan.policy.label);
        let commit = stage.begin(reader.snapshot)?;
        commit.check_clock()?;
        let (examiner, failures) = (Examiner::new(&self.plan, &reader, commit.now()), failures_of(label));
        let mut step = Restater { transaction, commit, examiner, failures, tally: &mut at.tally };
        let mut is_last = false;
        if let Some(walk) = &mut at.walk {
            let is_over = walk.ids(&reader, label, budget, |head, first_version, budget| {
                let next = step.restate(&History::read(&reader, head)?, first_version, budget)?;
                step.tally.examined += u64::from(next.is_none());
                Ok(next)
            })?;
            at.walk.take_if(|_| is_over);
        } else {
            let any_failure =
                reader.snapshot.scan(Scan::prefix(&step.failures).limit(1)).next().transpose()?;
            let is_record = |slot: Slot| slot.kind() == Kind::Record;
            is_last = at.catch_up.step(&reader, budget, is_record, |overtaken, budget| {
                step.look_again(&reader, overtaken, any_failure.is_some(), budget)
            })?;
        }
        let commit = step.commit;
        at.published = stage.write(transaction, commit, is_last)?;
        if is_last && self.sets_policy {
            self.plan.policy.save(transaction)?;
        }
        Ok(())
    }
}

/// One transaction's share of a migration. Its methods visit a record as [`walker::ids`] asks.
struct Restater<'t, 'a> {
    transaction: &'t mut Transaction<'a>,
    commit: Commit<'a>,
    examiner: Examiner<'t, 'a>,
    failures: Key,
    tally: &'t mut Tally,
}

impl<'a> Restater<'_, 'a> {
    fn restate(&mut self, history: &History<'a>, first: u64, budget: &mut Budget) -> Result<Option<u64>> {
        let head = &history.head;
        if first == TAKING_BACK {
            return Ok((!self.take_back(head, budget)?).then_some(TAKING_BACK));
        }
        match self.examiner.examine(history, first, budget)? {
            Ok((restated, next)) if restated.is_empty() => Ok(next),
            Ok((restated, next)) => {
                self.tally.changed += u64::from(history.restated.is_empty());
                let handle = self.commit.load(head.clone())?;
                restated
                    .into_iter()
                    .try_for_each(|(version, body)| self.commit.restate(handle, version, body))?;
                Ok(next)
            }
            Err(fault) => {
                self.transaction.put(&self.failure_key(head), &pack(&(head.id(), fault.to_string()))?);
                if history.restated.is_empty() {
                    Ok(None)
                } else {
                    self.restate(history, TAKING_BACK, budget)
                }
            }
        }
    }

    fn look_again(
        &mut self,
        reader: &Reader<'a>,
        Overtaken { head, first_version, seen, is_rewritten }: Overtaken<'a>,
        any_has_failed: bool,
        budget: &mut Budget,
    ) -> Result<Option<u64>> {
        let (failure_key, mut history) = (self.failure_key(&head), History::read(reader, head)?);
        if first_version > 0 {
            return self.restate(&history, first_version, budget);
        }
        if !is_rewritten && (!any_has_failed || reader.snapshot.get(&failure_key)?.is_none()) {
            return self.restate(&history, history.first_unexamined(seen), budget);
        }
        if !history.restated.is_empty() && !self.take_back(&history.head, budget)? {
            return Ok(Some(0));
        }
        history.restated.clear();
        self.transaction.delete(&failure_key);
        self.restate(&history, 0, budget)
    }

    /// Takes some of a record's staged versions away. True once none is left.
    fn take_back(&mut self, head: &Head<'a>, budget: &mut Budget) -> Result<bool> {
        let handle = self.commit.load(head.clone())?;
        let is_all = self.commit.unstage_some(handle, budget)?;
        self.tally.changed = self.tally.changed.saturating_sub(is_all.into());
        Ok(is_all)
    }

    fn failure_key(&self, head: &Head<'_>) -> Key {
        self.failures.clone().u64(head.slot.0)
    }
}

fn failures_of(label: &str) -> Key {
    Key::new(tag::MIGRATION_FAILURE).u8(label.len() as u8).bytes(label.as_bytes())
}

/// Takes some of the records that a label's migration left as they were, each with the reason. They are the last
/// unless the budget is then spent.
pub fn take_failures(
    transaction: &mut Transaction<'_>,
    label: &str,
    budget: &mut Budget,
) -> Result<Vec<(Id, String)>> {
    let (reader, mut failures) = (Reader::new(transaction.base()), Vec::new());
    for (key, failure) in
        walker::entries(reader.snapshot, Scan::prefix(failures_of(label)), &mut Vec::new(), budget)?
    {
        transaction.delete(&key);
        failures.push((Slot(Decoder::last_word(&key).u64()?), unpack::<(Id, String)>(&failure)?));
    }
    // A record may have been erased since it failed.
    let slots = reader.slots(failures.iter().map(|(_, (id, _))| *id))?;
    let stored = failures.into_iter().zip(slots).filter(|((failed, _), slot)| *slot == Some(*failed));
    Ok(stored.map(|((_, failure), _)| failure).collect())
}
