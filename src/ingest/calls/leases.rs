//! Which jobs a worker may touch.
//!
//! The token's audience alone decides which kinds a caller may lease or report on. A connector is also held to its
//! tenant and its own name. A worker's word that it holds a job is a [`Claim`], which the job's lease must bear out.

use telha_contracts::{Audience, Reason};

use crate::error::{Error, Result};
use crate::jobs::{Claim, Job, JobId, Trade};
use crate::tenants::{Call, TenantHandle};

pub fn trade_of(call: Call<'_>) -> Result<Trade> {
    let trade = Trade::of_audience(call.caller()?.audience());
    trade.ok_or_else(|| Error::new(Reason::ScopeViolation, "the token is not a worker's"))
}

/// The job's tenant, and the caller's claim to the job. For a connector, another tenant's job is not found.
pub async fn claim(call: Call<'_>, job_id: &str, generation: Option<u64>) -> Result<(TenantHandle, Claim)> {
    let caller = call.caller()?;
    let job = match caller.audience() {
        Audience::Connector => JobId::parse_within(job_id, call.tenant().await?.space())?,
        _ => JobId::parse(job_id)?,
    };
    let tenant = call.tenants.in_space(job.space).await?.ok_or_else(|| job.not_found())?;
    // No lease has generation 0, so it is a client's way of sending none.
    let generation = generation.filter(|generation| *generation > 0);
    Ok((tenant, Claim { job, worker: caller.service()?.worker_id().into(), generation }))
}

/// The claimed job, if it is of a kind for the caller. Its lease is not looked at.
pub async fn claimed_job(call: Call<'_>, tenant: &TenantHandle, claim: &Claim) -> Result<Job> {
    let (id, audience) = (claim.job, call.caller()?.audience());
    let (job, trade) = (tenant.read_small(move |snapshot| Job::get(snapshot, id)).await?, trade_of(call)?);
    if job.trade() == Some(trade) {
        return Ok(job);
    }
    let prefix = trade.prefix();
    let message = format!("the audience `{audience}` works on {prefix} jobs, and job {id} is not one");
    Err(Error::new(Reason::SubmissionInvalid, message))
}

/// The claimed job, if the caller holds its lease.
pub async fn held_job(call: Call<'_>, tenant: &TenantHandle, claim: &Claim) -> Result<Job> {
    let job = claimed_job(call, tenant, claim).await?;
    if claim.holds(&job, call.runtime().clock.now_micros()) { Ok(job) } else { Err(claim.conflict()) }
}
