//! Emptying a tenant's space.
//!
//! Every server remembers which space a name has, so the name keeps it. The first transaction closes
//! the graph; a job then removes every key, a few at a time, and its last transaction opens it again.

use std::sync::Arc;

use telha_contracts::token::Tenant;
use telha_contracts::v1::{
    DeleteTenantRequest, DeleteTenantResponse, GetAdminJobRequest, GetAdminJobResponse,
};

use super::access;
use super::clock_repair::REPAIR_CLOCK;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::codec::{pack, unpack};
use crate::graph::{account, tag};
use crate::ingest::job_message;
use crate::jobs::{Completion, Job, JobId, NewJob, RunnerBuilder, Running, jobs_before, lane_jobs};
use crate::store::Snapshot;
use crate::tenants::{Call, Tenants, Unary};

pub(super) const DELETE_TENANT: &str = "delete-tenant";

pub fn register_tenant_deletion(runner: &mut RunnerBuilder, tenants: &Arc<Tenants>) {
    let tenants = tenants.clone();
    runner.handle(DELETE_TENANT, 1, move |running| {
        let actor: String = unpack(&running.job.payload)?;
        tenants.events.record_job(running, "tenant_deleted", &actor, "")?;
        // A crash may have come between the last step and the job's completion.
        if running.job.progress.is_empty() {
            access::revoke_latecomers(&*tenants.store, &tenants.runtime.clock, running.space(), &actor)?;
            empty(running, tenants.runtime.clock.clone())?;
        }
        tenants.store.notify(running.space());
        Ok(Completion::default())
    });
}

impl Unary for DeleteTenantRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<DeleteTenantResponse> {
        let name = Tenant::new(&self.tenant_id, &self.organization_id)?;
        let tenant = call.tenants.existing(&name).await?;
        if !self.confirm {
            let usage = tenant.account().await?.usage;
            let (records, bytes) = (usage.records, usage.bytes);
            return Err(Error::unconfirmed(format!(
                "this would delete all of {name} (records: {records}, bytes: {bytes}), for good"
            )));
        }
        // First, so that the keys end at once. The job revokes any that are made meanwhile.
        access::revoke_all(call, &name).await?;
        let (space, payload) = (tenant.space(), pack(&call.actor()?)?);
        let begin = tenant.enqueue(move |transaction, jobs| {
            if let Some(under_way) = lane_jobs(transaction, space, DELETE_TENANT)?.pop() {
                return Ok(under_way);
            }
            account::begin_deletion(transaction)?;
            let lane = Some(DELETE_TENANT.to_owned());
            jobs.enqueue(transaction, NewJob { lane, ..NewJob::new(DELETE_TENANT, payload.clone()) })
        });
        Ok(DeleteTenantResponse { job_id: begin.await?.to_string() })
    }
}

impl Unary for GetAdminJobRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<GetAdminJobResponse> {
        let id = JobId::parse(&self.job_id)?;
        let read = move |snapshot: &dyn Snapshot| {
            // A tenant's own jobs name its files.
            let job =
                Job::find(snapshot, id)?.filter(|job| [DELETE_TENANT, REPAIR_CLOCK].contains(&&*job.kind));
            job_message(snapshot, job.ok_or_else(|| id.not_found())?)
        };
        Ok(GetAdminJobResponse { job: Some(call.tenants.at(id.space).read_small(read).await?) })
    }
}

/// Empties the space, and opens it again.
fn empty(running: &Running, clock: Clock) -> Result<()> {
    // Of the queue, only the deletion's own job will be left.
    let (jobs, kept) = (running.writer(), [&tag::OUTLIVE_DELETION[..], &Job::TAGS].concat());
    running.walk((), move |transaction, own, (), budget| {
        // Jobs go first, since whoever holds one can write nothing once it is gone.
        let others = jobs_before(transaction.base(), None)
            .filter(|job| !job.as_ref().is_ok_and(|job| job.id == own.id));
        let others: Vec<Job> = others.take(budget.versions_left()).collect::<Result<_>>()?;
        for job in &others {
            jobs.discard(transaction, job);
            job.lane
                .iter()
                .filter(|lane| *lane != DELETE_TENANT)
                .for_each(|lane| jobs.close_lane(transaction, lane));
        }
        if !others.is_empty() || transaction.delete_some(&kept)? {
            return Ok(false);
        }
        own.progress = pack(&account::end_deletion(transaction, &clock)?)?;
        Ok(true)
    })
}
