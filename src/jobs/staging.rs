//! Makes a job the owner of a [staged commit](crate::graph::stage), so that one left by a dead job is undone.
//!
//! A tenant has one stage. A job that finds it taken goes back in line.

use std::sync::Arc;

use super::{Claim, Job, JobId, Running};
use crate::clock::Clock;
use crate::error::{Result, Signal};
use crate::graph::Hooks;
use crate::graph::stage::{Stage, StageId, StageOwner, Staging};
use crate::store::{Snapshot, Space, Store};

pub fn staging(store: Arc<dyn Store>, clock: Clock, hooks: Hooks) -> Staging {
    Staging { store, clock, hooks, is_job_alive, deletions: Arc::default() }
}

fn is_job_alive(snapshot: &dyn Snapshot, space: Space, owner: &StageOwner) -> Result<bool> {
    let job = JobId { space, number: owner.job };
    let claim = Claim { job, worker: owner.worker.clone(), generation: owner.generation };
    // By the stored state alone, as a lease that is late by this server's clock may yet be renewed.
    Ok(Job::find(snapshot, job)?.is_some_and(|job| match owner.generation {
        Some(_) => claim.holds(&job, i64::MIN),
        None => !job.state.is_finished(),
    }))
}

impl Running {
    fn attribute(&self, stage: &Stage) -> Stage {
        let id = self.job.id;
        stage.attributed(move |snapshot| {
            Ok(Job::find(snapshot, id)?.map(|job| job.attribution).unwrap_or_default())
        })
    }

    /// For work that starts again after a crash. The step that publishes must verify the lease.
    pub fn with_stage<T>(&self, staging: &Staging, work: impl FnOnce(&Stage) -> Result<T>) -> Result<T> {
        let Claim { job, worker, generation } = self.claim();
        let owner = StageOwner { job: job.number, worker, generation, call: None };
        let work = |stage: &Stage| work(&self.attribute(stage));
        staging.run(self.walker(), owner, None, work)?.ok_or_else(|| Signal::MustWait.into())
    }

    /// For work that saves its place, and verifies its lease in every step. `resumed` is the stage of that place.
    pub fn with_lasting_stage<T>(
        &self,
        staging: &Staging,
        resumed: Option<StageId>,
        work: impl FnOnce(&Stage) -> Result<T>,
    ) -> Result<T> {
        let owner = StageOwner { job: self.job.id.number, ..StageOwner::default() };
        let work = |stage: &Stage| work(&self.attribute(stage));
        staging.run(self.walker(), owner, resumed, work)?.ok_or_else(|| Signal::MustWait.into())
    }
}
