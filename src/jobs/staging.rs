//! Ties a staged commit to the job that makes it, so that one left by a dead job is undone.

use std::sync::Arc;

use telha_contracts::Reason;

use super::{Claim, Job, JobId, Running};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::codec::{pack, unpack};
use crate::graph::{Hooks, StageId, State, account, stage, tag};
use crate::interrupt::Interrupt;
use crate::store::{Snapshot, Space, Store, Transaction};

const OWNER_KEY: &[u8] = &[tag::STAGE_OWNER];

/// A job's number, its worker, and the generation of its lease, unless the stage outlasts leases.
type Owner = (u64, Arc<str>, Option<u64>);

#[derive(Clone)]
pub struct Staging {
    pub store: Arc<dyn Store>,
    pub clock: Clock,
    pub hooks: Hooks,
}

impl Staging {
    /// Runs `work` with the tenant's one stage, and undoes whatever it leaves unpublished. The
    /// publishing transaction must verify the job's lease. Overloaded while another job has the stage.
    pub fn with_stage<T>(&self, running: &Running, work: impl FnOnce(StageId) -> Result<T>) -> Result<T> {
        self.undo_abandoned(running.space(), &running.interrupt)?;
        let claim = running.claim();
        let owner = pack(&(claim.job.number, claim.worker, claim.generation))?;
        let stage = running.write(move |transaction, _| open(transaction, &owner))?;
        work(stage).inspect_err(|_| {
            if let Err(error) = self.undo(running.space(), stage, &running.interrupt) {
                tracing::debug!(%error, "a staged commit is left for upkeep to undo");
            }
        })
    }

    /// For work that keeps checkpoints, and verifies its lease in every write. The stage belongs to the
    /// job and not to one lease of it, so the run after a crash or an outage gets the same stage again.
    pub fn with_lasting_stage<T>(
        &self,
        running: &Running,
        work: impl FnOnce(StageId) -> Result<T>,
    ) -> Result<T> {
        let (space, interrupt) = (running.space(), &running.interrupt);
        self.undo_abandoned(space, interrupt)?;
        let owner = pack(&(running.job.id.number, "", None::<u64>))?;
        let (stage, is_outdated) = running.write(move |transaction, _| {
            let state = State::read(transaction)?;
            if let Some(stage) = state.open_stage
                && transaction.get(OWNER_KEY)?.as_deref() == Some(&owner)
            {
                return Ok((stage, state.account.is_stage_outdated));
            }
            Ok((open(transaction, &owner)?, false))
        })?;
        if is_outdated {
            return self.undo(space, stage, interrupt).and_then(|()| self.with_lasting_stage(running, work));
        }
        work(stage).or_else(|error| {
            if error.reason() == Reason::QuotaExceeded {
                // So that its room is free by the time that the job has failed. Half undone, it must not be resumed.
                running.write(|transaction, _| {
                    account::change(transaction, |state| {
                        state.account.is_stage_outdated = true;
                        Ok(())
                    })
                })?;
                self.undo(space, stage, interrupt)?;
            }
            Err(error)
        })
    }

    /// Undoes the open stage if its job has lost its lease. Such a job can never publish it.
    pub fn undo_abandoned(&self, space: Space, interrupt: &Interrupt) -> Result<()> {
        let snapshot = self.store.snapshot(space)?;
        let state = State::peek(&*snapshot)?;
        let Some(stage) = state.open_stage.filter(|_| state.check_open().is_ok()) else { return Ok(()) };
        let is_owned = self.is_owned(&*snapshot, space)?;
        drop(snapshot);
        if is_owned { Ok(()) } else { self.undo(space, stage, interrupt) }
    }

    fn is_owned(&self, snapshot: &dyn Snapshot, space: Space) -> Result<bool> {
        let Some(owner) = snapshot.get(OWNER_KEY)? else { return Ok(false) };
        let (number, worker, generation): Owner = unpack(&owner)?;
        let claim = Claim { job: JobId { space, number }, worker, generation };
        // By the stored state alone, as a lease that is late by this server's clock may yet be renewed.
        let owns = |job: Job| {
            if generation.is_some() { claim.holds(&job, i64::MIN) } else { !job.state.is_finished() }
        };
        Ok(Job::find(snapshot, claim.job)?.is_some_and(owns))
    }

    fn undo(&self, space: Space, stage: StageId, interrupt: &Interrupt) -> Result<()> {
        loop {
            interrupt.check()?;
            let (clock, hooks) = (self.clock.clone(), self.hooks.clone());
            if self
                .store
                .write(space, move |transaction| stage::undo_step(transaction, &clock, &hooks, stage))
                .wait()?
            {
                return Ok(());
            }
        }
    }
}

fn open(transaction: &mut Transaction<'_>, owner: &[u8]) -> Result<StageId> {
    transaction.put(OWNER_KEY, owner);
    stage::open(transaction)?
        .ok_or_else(|| Error::new(Reason::Overloaded, "another large commit is under way"))
}
