//! Leasing jobs to workers: the stream that delivers them, heartbeats, and the content of a job's source.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{json, value::RawValue};
use telha_contracts::Reason;
use telha_contracts::token::canonical_id;
use telha_contracts::v1::{
    FetchContentRequest, FetchContentResponse, HeartbeatRequest, HeartbeatResponse, JobPayload,
    PollJobsRequest,
};

use super::leases::{claim, held_job, trade_of};
use super::sources::download;
use crate::auth::Caller;
use crate::error::{Error, Result, quoted};
use crate::graph::codec::damaged;
use crate::ingest::clarification::Clarification;
use crate::ingest::source::{Source, Version, VersionId, kind};
use crate::jobs::{Claim, Demand, Job, JobId, KindFilter, Queue, Trade};
use crate::limits;
use crate::store::{Space, Store};
use crate::tenants::{Call, Replies, ServerStream, Tenants, Unary};

/// The caller's worker id, which must be the one that it declares.
fn declared_worker(caller: &Caller, declared: &str) -> Result<Arc<str>> {
    let own = caller.service()?.worker_id();
    if canonical_id(declared, "worker id").is_ok_and(|declared| declared == own) {
        return Ok(own.into());
    }
    let message = format!("worker_id is {}, but the token is for {}", quoted(declared), quoted(own));
    Err(Error::new(Reason::ScopeViolation, message))
}

/// A lease on its way to a worker. It goes back to the queue unless it gets as far as the stream.
struct InTransit(Arc<Queue>, Option<(JobId, u64)>);

impl Drop for InTransit {
    fn drop(&mut self) {
        if let Some((job, generation)) = self.1 {
            self.0.give_back(job, generation);
        }
    }
}

impl ServerStream for PollJobsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<JobPayload>> {
        let caller = call.caller()?;
        let worker = declared_worker(caller, &self.worker_id)?;
        Error::check_limit("max_in_flight", self.max_in_flight as usize, limits::LEASES_PER_STREAM)?;
        Error::check_limit("the number of formats", self.formats.len(), limits::FORMATS_PER_STREAM)?;
        let trade = trade_of(call)?;
        let exactly = |name: &str| KindFilter::Exactly(trade.kind(name));
        let (kinds, space) = if trade == Trade::Sync {
            let is_wanted = self.formats.is_empty()
                || self.formats.iter().any(|format| format.eq_ignore_ascii_case(&worker));
            // It may start before its tenant's first write, and must hear of the jobs that follow.
            let space = call.tenant_to_write().await?.space();
            (is_wanted.then(|| exactly(&worker)).into_iter().collect(), Some(space))
        } else if self.formats.is_empty() {
            (vec![KindFilter::StartingWith(trade.prefix().into())], None)
        } else {
            (self.formats.iter().map(|format| exactly(&format.to_ascii_lowercase())).collect(), None)
        };
        let slots = self.max_in_flight.max(1) as usize;
        let subscription =
            call.tenants.queue.subscribe(Demand { worker, kinds, space, slots, slots_per_space: slots });
        let jobs = stream::try_unfold(
            (call.tenants.clone(), subscription),
            |(tenants, mut subscription)| async move {
                loop {
                    let job = subscription.next().await.ok_or_else(Error::shutting_down)?;
                    if let Some(payload) = deliverable(&tenants, job).await? {
                        return Ok(Some((payload, (tenants, subscription))));
                    }
                }
            },
        );
        Ok(jobs.boxed())
    }
}

/// A job that is itself at fault is left to expire, so that it runs out of attempts, and the stream goes on.
async fn deliverable(tenants: &Arc<Tenants>, job: Job) -> Result<Option<JobPayload>> {
    let (id, mut in_transit) = (job.id, InTransit(tenants.queue.clone(), Some((job.id, job.generation))));
    let payload = if tenants.store.is_local() {
        job_payload(tenants, job)
    } else {
        let own = tenants.clone();
        tenants.runtime.pool.run(id.space, move |_| job_payload(&own, job)).await
    };
    let payload = match payload {
        Err(error) if error.is_unreadable_tenant() || error.reason() == Reason::Internal => {
            tracing::error!(job = %id, %error, "a job cannot be given to a worker");
            None
        }
        payload => Some(payload?),
    };
    in_transit.1 = None;
    Ok(payload)
}

impl Unary for HeartbeatRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<HeartbeatResponse> {
        declared_worker(call.caller()?, &self.worker_id)?;
        let Self { job_ids, lease_generations, .. } = self;
        Error::check_limit("the number of job ids", job_ids.len(), limits::LEASES_PER_STREAM)?;
        if !lease_generations.is_empty() && lease_generations.len() != job_ids.len() {
            return Err(Error::input(format!(
                "there are {} lease generations for {} job ids",
                lease_generations.len(),
                job_ids.len()
            )));
        }
        let mut by_space: BTreeMap<Space, Vec<(usize, Claim)>> = BTreeMap::new();
        for (index, job_id) in job_ids.iter().enumerate() {
            match claim(call, job_id, lease_generations.get(index).copied()).await {
                Ok((tenant, claim)) => by_space.entry(tenant.space()).or_default().push((index, claim)),
                Err(error) if matches!(error.reason(), Reason::NotFound | Reason::InputInvalid) => {}
                Err(error) if error.is_unreadable_tenant() => {}
                Err(error) => return Err(error),
            }
        }
        let trade = trade_of(call)?;
        let writes = by_space.into_iter().map(|(space, claims)| {
            call.tenants.at(space).change_jobs(move |transaction, jobs| {
                let mut extended = Vec::new();
                for (index, claim) in &claims {
                    let is_held =
                        |job: &Job| job.trade() == Some(trade) && claim.holds(job, jobs.now_micros());
                    if let Some(mut job) = Job::find(transaction, claim.job)?.filter(is_held) {
                        extended.push((*index, jobs.extend(transaction, &mut job)?));
                    }
                }
                Ok(extended)
            })
        });
        let mut extended = Vec::new();
        for outcome in join_all(writes).await {
            match outcome {
                Err(error) if error.is_unreadable_tenant() => {}
                outcome => extended.extend(outcome?),
            }
        }
        extended.sort_unstable();
        Ok(HeartbeatResponse {
            lease_deadline: extended.iter().map(|(_, deadline)| deadline.cast_unsigned()).min().unwrap_or(0),
            extended: extended.into_iter().map(|(index, _)| job_ids[index].clone()).collect(),
        })
    }
}

impl ServerStream for FetchContentRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<FetchContentResponse>> {
        let (tenant, claim) = claim(call, &self.job_id, self.lease_generation).await?;
        let job = held_job(call, &tenant, &claim).await?;
        let version = VersionId::of(&job)?.ok_or_else(|| damaged("an ingest job has no source"))?;
        let content =
            tenant.read_small(move |snapshot| Ok(Version::get(snapshot, version)?.file()?.content)).await?;
        if self.start > content.length {
            let message = format!("start is {}, but the source has {} bytes", self.start, content.length);
            return Err(Error::input(message));
        }
        Ok(download(tenant, content, self.start).map_ok(|content| FetchContentResponse { content }).boxed())
    }
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct IngestPayload<'a> {
    source_id: String,
    version: u64,
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    connector: &'a str,
    size: u64,
    sha256: String,
    options: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_base64: Option<String>,
}

fn job_payload(tenants: &Tenants, job: Job) -> Result<JobPayload> {
    let space = job.id.space;
    let tenant = tenants.spaces.name_of(space)?.ok_or_else(|| damaged("a job has no tenant"))?;
    let lease_deadline = job.lease_deadline_micros().map_or(0, i64::cast_unsigned);
    Ok(JobPayload {
        payload_json: match VersionId::of(&job)? {
            Some(version) => source_payload(&*tenants.store, &job, version)?,
            None => job.payload,
        },
        job_id: job.id.to_string(),
        tenant_id: tenant.tenant_id().to_owned(),
        organization_id: tenant.organization_id().to_owned(),
        kind: job.kind,
        lease_deadline,
        attempts: job.attempts,
        lease_generation: job.generation,
    })
}

fn source_payload(store: &dyn Store, job: &Job, id: VersionId) -> Result<Vec<u8>> {
    let snapshot = &*store.snapshot(job.id.space)?;
    let source = Source::get(snapshot, id.source)?;
    let (source_id, name) = (source.id.text(), source.name.name.as_str());
    if job.kind == kind::CLARIFY {
        let question = Clarification::get(snapshot, job.id)?.question;
        let payload = json!({
            "clarificationId": job.id.to_string(),
            "sourceId": source_id,
            "name": name,
            "question": question.text,
            "options": question.options.iter().map(|label| json!({"label": label})).collect::<Vec<_>>(),
            "ranking": question.ranking,
            "nodeCount": question.node_count,
        });
        return serde_json::to_vec(&payload).map_err(Error::internal);
    }
    let version = Version::get(snapshot, id)?;
    let file = version.file()?;
    let size = file.content.length;
    let content =
        (size <= limits::INLINE_CONTENT_BYTES as u64).then(|| file.content.window().read(snapshot, 0, size));
    let payload = IngestPayload {
        source_id,
        version: id.version,
        name,
        connector: &source.name.connector,
        size,
        sha256: hex::encode(file.sha256),
        options: serde_json::from_slice(&file.reading.options_json).map_err(damaged)?,
        content_base64: content.transpose()?.map(|content| STANDARD.encode(content)),
    };
    serde_json::to_vec(&payload).map_err(Error::internal)
}
