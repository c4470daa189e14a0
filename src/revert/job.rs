//! A revert that is too large for one transaction, as a [staged commit](crate::graph::stage).
//!
//! It means what it would have meant in one transaction at the moment of its publishing. After a crash its stage is
//! undone, and it starts again.

use std::sync::Arc;

use super::plan::Plan;
use super::step::{Step, Tally};
use crate::error::Result;
use crate::graph::Reader;
use crate::graph::codec::unpack;
use crate::graph::stage::Staging;
use crate::graph::walker::Place;
use crate::jobs::{Completion, RunnerBuilder, Running};
use crate::tenants::Tenants;

pub const KIND: &str = "revert";
const JOBS_PER_TENANT: usize = 1;

pub fn register(runner: &mut RunnerBuilder, tenants: &Arc<Tenants>) {
    let staging = tenants.staging();
    runner.wait_for_clock(&[KIND]);
    runner.handle(KIND, JOBS_PER_TENANT, move |running| run(running, &staging));
}

/// The step that publishes also completes the job, so that it cannot be carried out twice.
fn run(running: &Running, staging: &Staging) -> Result<Completion> {
    let (walker, space) = (running.walker(), running.space());
    running.with_stage(staging, |stage| {
        let plan = Plan::read(walker, &stage.clock, unpack(&running.job.payload)?, || true)?;
        let (stage, jobs, claim) = (stage.clone(), running.writer(), running.claim());
        let start = (Some(Place::default()), plan.catch_up, Tally::default());
        walker.write(start, move |transaction, (place, catch_up, tally), budget| {
            let (base, mut is_last) = (transaction.base(), false);
            let mut step = Step::begin(base, (&stage.clock, &stage.hooks), Some(&stage), &plan, tally)?;
            if let Some(at) = place {
                let is_over = step.walk(&plan.slots, at, budget)?;
                place.take_if(|_| is_over);
            } else {
                is_last = catch_up.step(
                    &Reader::new(base),
                    budget,
                    |slot| plan.follows(slot),
                    |written, budget| step.visit(written.head, written.first_version, budget),
                )?;
            }
            let remedies = is_last.then(|| step.tally.remedies(base, space, &plan)).transpose()?;
            step.tally.check_no_conflict()?;
            match remedies {
                Some(remedies) => step.publish(transaction, &jobs, jobs.verify(base, &claim)?, remedies)?,
                None => step.write(transaction)?,
            }
            Ok(is_last)
        })
    })?;
    staging.store.notify(space);
    Ok(Completion::default())
}
