//! The call and the job that bring a tenant's commits back from the future. `graph::clock_repair` does the moving.

use std::sync::Arc;

use serde_json::json;
use telha_contracts::token::Tenant;
use telha_contracts::v1::{Event, RepairClockRequest, RepairClockResponse};
use telha_contracts::{Audience, Reason};

use super::Engine;
use super::events::{actor, detailed};
use crate::auth::ServiceIdentity;
use crate::error::{Error, Result};
use crate::graph::clock_repair::{self, EntryMover, Plan, Progress};
use crate::graph::codec::{pack, unpack};
use crate::graph::{Hooks, State, tag};
use crate::ingest::letters::{Letter, LetterSet, Row};
use crate::ingest::source::Version;
use crate::jobs::{Completion, Job, NewJob, RunnerBuilder, Running, lane_jobs};
use crate::store::{Space, Store};
use crate::time::TxTime;

pub(super) const REPAIR_CLOCK: &str = "repair-clock";
const DOUBT: &str = "a write under a wrong clock may have been meant for other dates than it now covers. \
                     It may show a planned change too early, or hide one: check the history";
/// 2026-01-01, which is before any release of Telha. A clock that shows less is surely the one that is wrong.
const EARLIEST_PRESENT: TxTime = TxTime(1_767_225_600_000_000);

impl Engine {
    pub(super) fn register_clock_repair(&self, runner: &mut RunnerBuilder) {
        let (events, store, hooks) = (self.events.clone(), self.store.clone(), self.hooks.clone());
        let problems = self.problems.clone();
        runner.handle(REPAIR_CLOCK, 1, move |running| {
            let (space, (actor, detail)): (_, (String, String)) =
                (running.space(), unpack(&running.job.payload)?);
            let event = detailed("clock_repaired", events.tenants.name_of(space)?.as_ref(), &actor, &detail);
            events.record(Event { job_id: running.job.id.to_string(), ..event }).wait()?;
            let stats_json = repair(running, &*store, &hooks)?;
            problems.look_at(space)?;
            store.notify(space);
            Ok(Completion { stats_json, tx_time: None })
        });
    }

    pub async fn repair_clock(
        &self,
        operator: &ServiceIdentity,
        request: RepairClockRequest,
    ) -> Result<RepairClockResponse> {
        operator.require(&[Audience::Operator])?;
        let tenant = Tenant::new(&request.tenant_id, &request.organization_id)?;
        let missing = || Error::new(Reason::NotFound, format!("there is no tenant {tenant}"));
        let space = self.space_of(&tenant).await?.ok_or_else(missing)?;
        let state = self.read_small(space, State::read_account).await?;
        if !state.is_ahead_of(self.clock.now_micros()) && !state.is_being_repaired() {
            return Ok(RepairClockResponse::default());
        }
        let present = TxTime(self.clock.now_micros());
        if present < EARLIEST_PRESENT {
            let message =
                format!("the server's clock shows {present}, which is before this version of Telha was made");
            return Err(
                Error::new(Reason::ClockWrong, message).guidance("Set the clock of the server's machine.")
            );
        }
        if !request.confirm {
            let message = self.describe_repair(space, &tenant, &state).await?;
            return Err(
                Error::new(Reason::ConfirmationRequired, message).guidance("Set confirm to go ahead.")
            );
        }
        let (jobs, clock, actor) = (self.queue.announce(space).await?, self.clock.clone(), actor(operator));
        let begin = self.store.write(space, move |transaction| {
            if let Some(under_way) = lane_jobs(transaction, space, REPAIR_CLOCK)?.pop() {
                return Ok(Some(under_way));
            }
            let last_tx = State::read_account(transaction)?.last_tx;
            // A repair whose job has failed is taken up where it stopped.
            let Some(Progress { present, .. }) = clock_repair::begin(transaction, &clock)? else {
                return Ok(None);
            };
            let payload = pack(&(&actor, format!("commits up to {last_tx} go back to {present}")))?;
            let job = NewJob { lane: Some(REPAIR_CLOCK.to_owned()), ..NewJob::new(REPAIR_CLOCK, payload) };
            jobs.enqueue(transaction, job).map(Some)
        });
        Ok(RepairClockResponse { job_id: begin.await?.map(|job| job.to_string()).unwrap_or_default() })
    }

    async fn describe_repair(&self, space: Space, tenant: &Tenant, state: &State) -> Result<String> {
        if state.is_being_repaired() {
            return Ok(format!("this would go on with the repair of {tenant} that has begun"));
        }
        let (store, present, last_tx) = (self.store.clone(), TxTime(self.clock.now_micros()), state.last_tx);
        let plan =
            self.pool.run(space, move |interrupt| Plan::read(&*store, space, present, interrupt)).await?;
        let first_tx = plan.commits.first().unwrap_or(&last_tx);
        Ok(format!(
            "this would move what {tenant} committed from {first_tx} to {last_tx} (commits: {}, ids: {}) back to \
             the time of the server's clock, {present}, for good. Check that clock, and take a backup first",
            plan.commits.len(),
            plan.slots.len()
        ))
    }
}

/// Takes the steps that are left, and gives the job's figures.
fn repair(running: &Running, store: &dyn Store, hooks: &Hooks) -> Result<Vec<u8>> {
    // A crash may have come between the last step and the job's completion.
    let Some(progress) = Progress::read(&*store.snapshot(running.space())?)? else {
        return Ok(running.job.stats_json.clone());
    };
    let plan = Arc::new(match progress.needs_plan() {
        true => Plan::read(store, running.space(), progress.present, &running.interrupt)?,
        false => Plan::default(),
    });
    loop {
        let (plan, hooks, jobs) = (plan.clone(), hooks.clone(), running.writer());
        let finished = running.write(move |transaction, own| {
            let move_job: EntryMover<'_> = &|transaction, (_, stored)| match unpack::<Job>(stored)? {
                job if job.id == own.id => Ok(()),
                job => jobs.bring_back(transaction, job, &plan),
            };
            let move_source_version: EntryMover<'_> =
                &|transaction, (_, stored)| unpack::<Version>(stored)?.bring_back(transaction, &plan);
            let others = [(tag::JOB, move_job), (tag::SOURCE_VERSION, move_source_version)];
            let (progress, doubtful) = clock_repair::step(transaction, &hooks, &plan, &others)?;
            let letter = |id| Letter { reason: DOUBT.into(), ids: vec![id], row: Row::Properties(String::new()) };
            let to_check = LetterSet::append(transaction, own, &Vec::from_iter(doubtful.into_iter().map(letter)))?;
            let (examined, commits) = (progress.ids_moved, progress.commits_moved);
            let stats =
                json!({"examined": examined, "total": plan.slots.len().max(examined), "commits": commits, "toCheck": to_check});
            own.stats_json = stats.to_string().into_bytes();
            Ok(progress.is_finished().then(|| own.stats_json.clone()))
        })?;
        if let Some(stats_json) = finished {
            return Ok(stats_json);
        }
    }
}
