//! Compliance checks, remediations and migrations. Each is a job that carries its policy and steps.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use telha_contracts::Reason;
use telha_contracts::v1::*;

use crate::error::{Error, Result, quoted};
use crate::graph::Attribution;
use crate::graph::codec::{pack, unpack};
use crate::graph::stage::Staging;
use crate::ingest::letters::{Letter, LetterSet, Row};
use crate::jobs::{Completion, JobId, NewJob, Reach, RunnerBuilder, Running, lane_jobs};
use crate::limits;
use crate::schema::{Migration, Plan, Policies, Policy, Steps, Tally, take_failures};
use crate::store::{Snapshot, Space};
use crate::tenants::{Call, Tenants, Unary};
use crate::time::ValidTime;

const CHECK: &str = "check-compliance";
const REMEDIATE: &str = "remediate";
const MIGRATE: &str = "migrate";
const JOBS_PER_TENANT: usize = 1;

#[derive(Serialize, Deserialize)]
struct Payload {
    policy: Policy,
    #[serde(with = "serde_bytes")]
    steps_json: Vec<u8>,
}

/// What the three requests come to.
#[derive(Default)]
struct Order {
    kind: &'static str,
    label: String,
    /// A schema and a size cap, in place of the label's policy.
    new: Option<(Vec<u8>, Option<u64>)>,
    version: Option<u64>,
    steps_json: Vec<u8>,
    dry_run: bool,
    attribution: Attribution,
}

pub const LANE_PREFIX: &str = "label:";

fn lane(label: &str) -> String {
    format!("{LANE_PREFIX}{label}")
}

pub(super) fn check_not_migrating(snapshot: &dyn Snapshot, space: Space, label: &str) -> Result<()> {
    let Some(job) = lane_jobs(snapshot, space, &lane(label))?.pop() else { return Ok(()) };
    Err(Error::new(Reason::StateConflict, format!("job {job} is changing the records of {}", quoted(label)))
        .guidance("Wait for it to end."))
}

pub(super) fn stored(snapshot: &dyn Snapshot, label: &str, reason_if_none: Reason) -> Result<Policy> {
    Policy::find(snapshot, label)?.ok_or_else(|| no_policy(label, reason_if_none))
}

pub(super) fn no_policy(label: &str, reason: Reason) -> Error {
    Error::new(reason, format!("the label {} has no policy", quoted(label)))
        .guidance("Set one first. The schema {} allows anything.")
}

pub(super) fn of_other_kind(stored: &Policy) -> Error {
    let whose = if stored.protects_target { "a relationship type's" } else { "a label's" };
    Error::new(Reason::StateConflict, format!("the policy of {} is {whose}", quoted(&stored.label)))
        .guidance("A name has one policy. Delete that one first.")
}

pub fn register_migration_work(runner: &mut RunnerBuilder, tenants: &Tenants, policies: &Policies) {
    runner.wait_for_clock(&[CHECK, REMEDIATE, MIGRATE]);
    for kind in [CHECK, REMEDIATE, MIGRATE] {
        let (staging, policies) = (tenants.staging(), policies.clone());
        runner.handle(kind, JOBS_PER_TENANT, move |running| run(running, &staging, policies.clone()));
    }
    let policies = policies.clone();
    runner.upkeep("drop unused policies", limits::COMPILED_POLICY_IDLE, Reach::Server, move |_, _| {
        policies.drop_unused();
        Ok(())
    });
}

impl Unary for CheckComplianceRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<CheckComplianceResponse> {
        let Self { label, json_schema, max_bytes } = self;
        let new = (!json_schema.is_empty() || max_bytes.is_some()).then_some((json_schema, max_bytes));
        let (job, _) =
            queue(call, Order { kind: CHECK, label, new, dry_run: true, ..Order::default() }).await?;
        Ok(CheckComplianceResponse { job_id: job.to_string() })
    }
}

impl Unary for RemediateRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<RemediateResponse> {
        let Self { label, steps_json, dry_run, actor, reason } = self;
        let attribution = call.attribution(&actor, &reason)?;
        let (job, _) = queue(
            call,
            Order { kind: REMEDIATE, label, steps_json, dry_run, attribution, ..Order::default() },
        )
        .await?;
        Ok(RemediateResponse { job_id: job.to_string() })
    }
}

impl Unary for MigrateSchemaRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<MigrateSchemaResponse> {
        let Self { label, json_schema, max_bytes, steps_json, version, dry_run, actor, reason } = self;
        let attribution = call.attribution(&actor, &reason)?;
        let new = Some((json_schema, max_bytes));
        let (job, version) =
            queue(call, Order { kind: MIGRATE, label, new, version, steps_json, dry_run, attribution })
                .await?;
        Ok(MigrateSchemaResponse { job_id: job.to_string(), version })
    }
}

/// Queues the job, and gives the version of the policy that it works to.
async fn queue(call: Call<'_>, order: Order) -> Result<(JobId, u64)> {
    let check = move |_: &_| {
        let steps = Steps::parse(&order.steps_json).map_err(|error| error.within("steps_json"))?;
        let new = order.new.as_ref().map(|(schema, cap)| Policy::new(order.label.clone(), schema, *cap));
        Ok((new.transpose()?, !steps.is_empty(), order))
    };
    let mut tenant = call.tenant().await?;
    let (new, has_steps, Order { kind, label, version, steps_json, dry_run, attribution, .. }) =
        tenant.run(check).await?;
    let needs_policy = kind != CHECK || new.is_none();
    if tenant.is_new() {
        if needs_policy {
            return Err(no_policy(&label, Reason::StateConflict));
        }
        tenant = call.tenant_to_write().await?;
    }
    let space = tenant.space();
    let queue = tenant.enqueue(move |transaction, jobs| {
        jobs.check_clock(transaction)?;
        let old = match needs_policy {
            true => Some(stored(transaction, &label, Reason::StateConflict)?),
            false => Policy::find(transaction, &label)?,
        };
        if let Some(old) = old.as_ref().filter(|old| old.protects_target && needs_policy) {
            return Err(of_other_kind(old));
        }
        let is_append_only = old.as_ref().is_some_and(|old| old.is_append_only);
        if is_append_only && has_steps {
            let message = format!("{} is append-only, so its records cannot be edited", quoted(&label));
            return Err(Error::new(Reason::PolicyViolation, message)
                .guidance("Set its policy without that rule first."));
        }
        let old_version = old.as_ref().map_or(0, |old| old.version);
        let version = version.unwrap_or(old_version.saturating_add(1));
        if new.is_some() && version <= old_version {
            let message = format!("the policy has version {old_version}, so {version} does not advance it");
            return Err(Error::new(Reason::StateConflict, message));
        }
        let policy = new.clone().map(|new| Policy { version, is_append_only, ..new }).or(old);
        let policy = policy.ok_or_else(|| no_policy(&label, Reason::StateConflict))?;
        let (version, payload) = (policy.version, pack(&Payload { policy, steps_json: steps_json.clone() })?);
        let job = match dry_run {
            true => NewJob::new(CHECK, payload),
            false => {
                check_not_migrating(transaction, space, &label)?;
                NewJob { lane: Some(lane(&label)), ..NewJob::new(kind, payload) }
            }
        };
        let job = jobs.enqueue(transaction, job)?;
        jobs.attribute(transaction, job, &attribution).map(|()| (job, version))
    });
    queue.await
}

fn run(running: &Running, staging: &Staging, policies: Policies) -> Result<Completion> {
    let Payload { policy, steps_json } = unpack(&running.job.payload)?;
    let plan = Arc::new(Plan::new(policy, &steps_json, policies)?);
    if running.job.kind == CHECK {
        return plan.survey(running, &staging.hooks, ValidTime(staging.clock.now_micros()));
    }
    let label = plan.policy.label.clone();
    let (tally, tx_time) =
        Migration { plan, sets_policy: running.job.kind == MIGRATE }.run(running, staging)?;
    let failing = running.walk(0, move |transaction, job, failing, budget| {
        // The record itself can be read, so its letter need not hold a copy that erasure must find.
        let letter = |(id, reason)| Letter { reason, ids: vec![id], row: Row::Properties(String::new()) };
        let letters = Vec::from_iter(take_failures(transaction, &label, budget)?.into_iter().map(letter));
        *failing = LetterSet::append(transaction, job, &letters)?;
        Ok(!budget.is_spent())
    })?;
    Ok(Completion { stats_json: Tally { failing, ..tally }.to_json().to_string().into_bytes(), tx_time })
}
