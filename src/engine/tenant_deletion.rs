//! Emptying a tenant's space.
//!
//! Every server remembers which space a name has, so the name keeps it. The first transaction closes
//! the graph; a job then removes every key, a few at a time, and its last transaction opens it again.

use telha_contracts::token::Tenant;
use telha_contracts::v1::{
    DeleteTenantRequest, DeleteTenantResponse, GetAdminJobRequest, GetAdminJobResponse,
};
use telha_contracts::{Audience, Reason};

use super::Engine;
use super::clock_repair::REPAIR_CLOCK;
use super::erasure::unconfirmed;
use super::events::actor;
use super::jobs::job_message;
use crate::auth::ServiceIdentity;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::codec::{pack, unpack};
use crate::graph::{account, tag};
use crate::jobs::{Completion, Job, JobId, NewJob, RunnerBuilder, Running, jobs_before, lane_jobs};

pub(super) const DELETE_TENANT: &str = "delete-tenant";
const JOBS_PER_STEP: usize = 1_000;
/// The owner; the counters, so that no old number comes to name something new; and the deletion's own job.
const KEPT_TAGS: [u8; 9] = [
    tag::OWNER,
    tag::STATE,
    tag::SOURCE_LAST_NUMBER,
    tag::JOB_LAST_NUMBER,
    tag::JOB,
    tag::JOB_READY,
    tag::JOB_LEASED,
    tag::JOB_FAILED,
    tag::JOB_LANE,
];

impl Engine {
    pub(super) fn register_tenant_deletion(&self, runner: &mut RunnerBuilder) {
        let (events, clock, store) = (self.events.clone(), self.clock.clone(), self.store.clone());
        runner.handle(DELETE_TENANT, 1, move |running| {
            events.record_job(running, "tenant_deleted", unpack(&running.job.payload)?)?;
            // A crash may have come between the last step and the job's completion.
            while running.job.progress.is_empty() && !step(running, clock.clone())? {}
            store.notify(running.space());
            Ok(Completion::default())
        });
    }

    pub async fn delete_tenant(
        &self,
        operator: &ServiceIdentity,
        request: DeleteTenantRequest,
    ) -> Result<DeleteTenantResponse> {
        operator.require(&[Audience::Operator])?;
        let tenant = Tenant::new(&request.tenant_id, &request.organization_id)?;
        let missing = || Error::new(Reason::NotFound, format!("there is no tenant {tenant}"));
        let space = self.space_of(&tenant).await?.ok_or_else(missing)?;
        if !request.confirm {
            let usage = self.account(space).await?.usage;
            let (records, bytes) = (usage.records, usage.bytes);
            return Err(unconfirmed(format!("delete all of {tenant} (records: {records}, bytes: {bytes})")));
        }
        let (jobs, payload) = (self.queue.announce(space).await?, pack(&actor(operator))?);
        let begin = self.store.write(space, move |transaction| {
            if let Some(under_way) = lane_jobs(transaction, space, DELETE_TENANT)?.pop() {
                return Ok(under_way);
            }
            account::begin_deletion(transaction)?;
            let lane = Some(DELETE_TENANT.to_owned());
            jobs.enqueue(transaction, NewJob { lane, ..NewJob::new(DELETE_TENANT, payload.clone()) })
        });
        Ok(DeleteTenantResponse { job_id: begin.await?.to_string() })
    }

    pub async fn get_admin_job(
        &self,
        operator: &ServiceIdentity,
        request: GetAdminJobRequest,
    ) -> Result<GetAdminJobResponse> {
        operator.require(&[Audience::Operator])?;
        let id = JobId::parse(&request.job_id)?;
        self.read_small(id.space, move |snapshot| {
            // A tenant's own jobs name its files.
            let job =
                Job::find(snapshot, id)?.filter(|job| [DELETE_TENANT, REPAIR_CLOCK].contains(&&*job.kind));
            Ok(GetAdminJobResponse { job: Some(job_message(snapshot, job.ok_or_else(|| id.not_found())?)?) })
        })
        .await
    }
}

/// True once the space is empty and open again.
fn step(running: &Running, clock: Clock) -> Result<bool> {
    let jobs = running.writer();
    running.write(move |transaction, own| {
        // Jobs go first, since whoever holds one can write nothing once it is gone.
        let others = jobs_before(transaction.base(), None)
            .filter(|job| !job.as_ref().is_ok_and(|job| job.id == own.id));
        let others: Vec<Job> = others.take(JOBS_PER_STEP).collect::<Result<_>>()?;
        for job in &others {
            jobs.discard(transaction, job);
            job.lane
                .iter()
                .filter(|lane| *lane != DELETE_TENANT)
                .for_each(|lane| jobs.close_lane(transaction, lane));
        }
        if !others.is_empty() || transaction.delete_some(&KEPT_TAGS)? {
            return Ok(false);
        }
        own.progress = pack(&account::end_deletion(transaction, &clock)?)?;
        Ok(true)
    })
}
