//! The call and the job that bring a tenant's commits back from the future. `graph::clock_repair` does the moving.

use std::sync::Arc;

use serde_json::json;
use telha_contracts::Reason;
use telha_contracts::token::Tenant;
use telha_contracts::v1::{RepairClockRequest, RepairClockResponse};

use crate::error::{Error, Result};
use crate::graph::clock_repair::{self, EntryMover, Plan, Progress};
use crate::graph::codec::{pack, unpack};
use crate::graph::{Hooks, State, tag};
use crate::ingest::letters::{Letter, LetterSet, Row};
use crate::ingest::source::Version;
use crate::jobs::{Completion, Job, NewJob, RunnerBuilder, Running, lane_jobs};
use crate::store::Store;
use crate::tenants::{Call, TenantHandle, Tenants, Unary};
use crate::time::TxTime;

pub(super) const REPAIR_CLOCK: &str = "repair-clock";
const DOUBT: &str = "a write under a wrong clock may have been meant for other dates than it now covers. \
                     It may show a planned change too early, or hide one: check the history";
/// 2026-01-01, which is before any release of Telha. A clock that shows less is surely the one that is wrong.
const EARLIEST_PRESENT: TxTime = TxTime(1_767_225_600_000_000);

pub fn register_clock_repair(runner: &mut RunnerBuilder, tenants: &Arc<Tenants>) {
    let tenants = tenants.clone();
    runner.handle(REPAIR_CLOCK, 1, move |running| {
        let (actor, detail): (String, String) = unpack(&running.job.payload)?;
        tenants.events.record_job(running, "clock_repaired", &actor, &detail)?;
        let stats_json = repair(running, &*tenants.store, &tenants.hooks)?;
        tenants.problems.look_at(running.space())?;
        tenants.store.notify(running.space());
        Ok(Completion { stats_json, tx_time: None })
    });
}

impl Unary for RepairClockRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<RepairClockResponse> {
        let (name, clock) =
            (Tenant::new(&self.tenant_id, &self.organization_id)?, call.runtime().clock.clone());
        let tenant = call.tenants.existing(&name).await?;
        let state = tenant.read_small(State::read_account).await?;
        let present = TxTime(clock.now_micros());
        if !state.is_ahead_of(present.0) && !state.is_being_repaired() {
            return Ok(RepairClockResponse::default());
        }
        if present < EARLIEST_PRESENT {
            let message =
                format!("the server's clock shows {present}, which is before this version of Telha was made");
            return Err(
                Error::new(Reason::ClockWrong, message).guidance("Set the clock of the server's machine.")
            );
        }
        if !self.confirm {
            return Err(Error::unconfirmed(describe_repair(&tenant, &name, &state, present).await?));
        }
        let (space, actor) = (tenant.space(), call.actor()?);
        let begin = tenant.enqueue(move |transaction, jobs| {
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
}

async fn describe_repair(
    tenant: &TenantHandle,
    name: &Tenant,
    state: &State,
    present: TxTime,
) -> Result<String> {
    if state.is_being_repaired() {
        return Ok(format!("this would go on with the repair of {name} that has begun"));
    }
    let (store, space, last_tx) = (tenant.tenants().store.clone(), tenant.space(), state.last_tx);
    let plan = tenant.run(move |interrupt| Plan::read(&*store, space, present, interrupt)).await?;
    let first_tx = plan.commits.first().unwrap_or(&last_tx);
    Ok(format!(
        "this would move what {name} committed from {first_tx} to {last_tx} (commits: {}, ids: {}) back to \
         the time of the server's clock, {present}, for good. Check that clock, and take a backup first",
        plan.commits.len(),
        plan.slots.len()
    ))
}

/// Takes the steps that are left, and gives the job's figures.
fn repair(running: &Running, store: &dyn Store, hooks: &Hooks) -> Result<Vec<u8>> {
    // A crash may have come between the last step and the job's completion.
    let Some(progress) = Progress::read(&*store.snapshot(running.space())?)? else {
        return Ok(running.job.stats_json.clone());
    };
    let plan = match progress.needs_plan() {
        true => Plan::read(store, running.space(), progress.present, &running.interrupt)?,
        false => Plan::default(),
    };
    let (hooks, jobs) = (hooks.clone(), running.writer());
    running.walk(Vec::new(), move |transaction, own, stats_json, budget| {
        let move_job: EntryMover<'_> = &|transaction, (_, stored)| match unpack::<Job>(stored)? {
            job if job.id == own.id => Ok(()),
            job => jobs.bring_back(transaction, job, &plan),
        };
        let move_source_version: EntryMover<'_> =
            &|transaction, (_, stored)| unpack::<Version>(stored)?.bring_back(transaction, &plan);
        let others = [(tag::JOB, move_job), (tag::SOURCE_VERSION, move_source_version)];
        let (progress, doubtful) = clock_repair::step(transaction, &hooks, &plan, &others, budget)?;
        let letter = |id| Letter { reason: DOUBT.into(), ids: vec![id], row: Row::Properties(String::new()) };
        let to_check = LetterSet::append(transaction, own, &Vec::from_iter(doubtful.into_iter().map(letter)))?;
        let (examined, commits) = (progress.ids_moved, progress.commits_moved);
        let stats =
            json!({"examined": examined, "total": plan.slots.len().max(examined), "commits": commits, "toCheck": to_check});
        own.stats_json = stats.to_string().into_bytes();
        stats_json.clone_from(&own.stats_json);
        Ok(progress.is_finished())
    })
}
