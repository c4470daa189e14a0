//! Leasing jobs to workers, and the fence around them.
//!
//! The token's audience alone decides which kinds a caller may lease or report on. A connector is
//! also held to its tenant and its own name.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use futures_util::{Stream, TryStreamExt, stream};
use serde_json::{json, value::RawValue};
use telha_contracts::token::canonical_id;
use telha_contracts::v1::{
    FetchContentRequest, FetchContentResponse, HeartbeatRequest, HeartbeatResponse, JobPayload,
    PollJobsRequest,
};
use telha_contracts::{Audience, Reason};

use super::Engine;
use super::connectors::SYNC_PREFIX;
use super::tenants::Tenants;
use crate::auth::Caller;
use crate::error::{Error, Result, quoted};
use crate::graph::codec::damaged;
use crate::ingest::clarification::Clarification;
use crate::ingest::source::{Source, Version, VersionId, kind};
use crate::jobs::{Claim, Demand, Job, JobId, KindFilter, Queue};
use crate::limits;
use crate::store::{Space, Store};

const WORKER_AUDIENCES: [Audience; 3] = [Audience::Worker, Audience::Clarify, Audience::Connector];

/// The start of every kind that an audience may touch.
pub(super) fn kind_prefix(audience: Audience) -> &'static str {
    match audience {
        Audience::Clarify => kind::CLARIFY_PREFIX,
        Audience::Connector => SYNC_PREFIX,
        _ => kind::INGEST_PREFIX,
    }
}

/// Refuses a job whose kind is not for `audience`.
pub(super) fn check_kind(job: &Job, audience: Audience) -> Result<()> {
    let prefix = kind_prefix(audience);
    if job.kind.starts_with(prefix) {
        return Ok(());
    }
    let message =
        format!("the audience `{}` works on {prefix} jobs, and job {} is not one", audience.as_str(), job.id);
    Err(Error::new(Reason::SubmissionInvalid, message))
}

/// The caller's worker id, which must be the one that it declares.
fn declared_worker(caller: &Caller, declared: &str) -> Result<Arc<str>> {
    caller.require(&WORKER_AUDIENCES)?;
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

impl Engine {
    pub async fn poll_jobs(
        self: &Arc<Self>,
        caller: &Caller,
        request: PollJobsRequest,
    ) -> Result<impl Stream<Item = Result<JobPayload>> + use<>> {
        let worker = declared_worker(caller, &request.worker_id)?;
        Error::check_limit("max_in_flight", request.max_in_flight as usize, limits::LEASES_PER_STREAM)?;
        Error::check_limit("the number of formats", request.formats.len(), limits::FORMATS_PER_STREAM)?;
        let prefix = kind_prefix(caller.audience());
        let exactly = |name: &str| KindFilter::Exactly([prefix, name].concat());
        let (kinds, space) = if caller.audience() == Audience::Connector {
            let is_wanted = request.formats.is_empty()
                || request.formats.iter().any(|format| format.eq_ignore_ascii_case(&worker));
            // It may start before its tenant's first write, and must hear of the jobs that follow.
            (
                is_wanted.then(|| exactly(&worker)).into_iter().collect(),
                Some(self.writable_space(caller.scope()?).await?),
            )
        } else if request.formats.is_empty() {
            (vec![KindFilter::StartingWith(prefix.to_owned())], None)
        } else {
            (request.formats.iter().map(|format| exactly(&format.to_ascii_lowercase())).collect(), None)
        };
        let slots = request.max_in_flight.max(1) as usize;
        let subscription =
            self.queue.subscribe(Demand { worker, kinds, space, slots, slots_per_space: slots });
        Ok(stream::try_unfold((self.clone(), subscription), |(engine, mut subscription)| async move {
            loop {
                let job = subscription.next().await.ok_or_else(Error::shutting_down)?;
                if let Some(payload) = engine.deliverable(job).await? {
                    return Ok(Some((payload, (engine, subscription))));
                }
            }
        }))
    }

    /// A job that is itself at fault is left to expire, so that it runs out of attempts, and the stream goes on.
    async fn deliverable(&self, job: Job) -> Result<Option<JobPayload>> {
        let (id, mut in_transit) = (job.id, InTransit(self.queue.clone(), Some((job.id, job.generation))));
        let payload = if self.store.is_local() {
            job_payload(&*self.store, &self.tenants, job)
        } else {
            let (store, tenants) = (self.store.clone(), self.tenants.clone());
            self.pool.run(id.space, move |_| job_payload(&*store, &tenants, job)).await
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

    pub async fn heartbeat(&self, caller: &Caller, request: HeartbeatRequest) -> Result<HeartbeatResponse> {
        declared_worker(caller, &request.worker_id)?;
        let HeartbeatRequest { job_ids, lease_generations, .. } = request;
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
            match self.claim(caller, job_id, lease_generations.get(index).copied()).await {
                Ok(claim) => by_space.entry(claim.job.space).or_default().push((index, claim)),
                Err(error) if matches!(error.reason(), Reason::NotFound | Reason::InputInvalid) => {}
                Err(error) if error.is_unreadable_tenant() => {}
                Err(error) => return Err(error),
            }
        }
        let prefix = kind_prefix(caller.audience());
        let writes = by_space.into_iter().map(|(space, claims)| {
            let jobs = self.queue.writer(space);
            self.store.write(space, move |transaction| {
                let mut extended = Vec::new();
                for (index, claim) in &claims {
                    let is_held =
                        |job: &Job| job.kind.starts_with(prefix) && claim.holds(job, jobs.now_micros());
                    if let Some(mut job) = Job::find(transaction, claim.job)?.filter(is_held) {
                        extended.push((*index, jobs.extend(transaction, &mut job)?));
                    }
                }
                Ok::<_, Error>(extended)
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

    pub async fn fetch_content(
        self: &Arc<Self>,
        caller: &Caller,
        request: FetchContentRequest,
    ) -> Result<impl Stream<Item = Result<FetchContentResponse>> + use<>> {
        caller.require(&[Audience::Worker])?;
        let claim = self.claim(caller, &request.job_id, request.lease_generation).await?;
        let job = self.held_job(caller, &claim).await?;
        let version = VersionId::of(&job)?.ok_or_else(|| damaged("an ingest job has no source"))?;
        let content = self
            .read_small(job.id.space, move |snapshot| Ok(Version::get(snapshot, version)?.file()?.content))
            .await?;
        if request.start > content.length {
            return Err(Error::input(format!(
                "start is {}, but the source has {} bytes",
                request.start, content.length
            )));
        }
        Ok(self
            .download(job.id.space, content, request.start)
            .map_ok(|content| FetchContentResponse { content }))
    }

    /// The caller's claim to a job. For a connector, another tenant's job is not found.
    pub(super) async fn claim(
        &self,
        caller: &Caller,
        job_id: &str,
        generation: Option<u64>,
    ) -> Result<Claim> {
        caller.require(&WORKER_AUDIENCES)?;
        let job = match caller.audience() {
            Audience::Connector => JobId::parse_within(job_id, self.readable_space(caller.scope()?).await?)?,
            _ => JobId::parse(job_id)?,
        };
        if !self.has_tenant(job.space).await? {
            return Err(job.not_found());
        }
        // No lease has generation 0, so it is a client's way of sending none.
        Ok(Claim {
            job,
            worker: caller.service()?.worker_id().into(),
            generation: generation.filter(|generation| *generation > 0),
        })
    }

    /// The claimed job, if it is of a kind for the caller. Its lease is not looked at.
    pub(super) async fn fenced_job(&self, caller: &Caller, claim: &Claim) -> Result<Job> {
        let id = claim.job;
        let job = self.read_small(id.space, move |snapshot| Job::get(snapshot, id)).await?;
        check_kind(&job, caller.audience()).map(|()| job)
    }

    pub(super) async fn held_job(&self, caller: &Caller, claim: &Claim) -> Result<Job> {
        let job = self.fenced_job(caller, claim).await?;
        if claim.holds(&job, self.clock.now_micros()) { Ok(job) } else { Err(claim.conflict()) }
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

fn job_payload(store: &dyn Store, tenants: &Tenants, job: Job) -> Result<JobPayload> {
    let space = job.id.space;
    let tenant = tenants.name_of(space)?.ok_or_else(|| damaged("a job has no tenant"))?;
    let lease_deadline = job.lease_deadline_micros().map_or(0, i64::cast_unsigned);
    Ok(JobPayload {
        payload_json: match VersionId::of(&job)? {
            Some(version) => source_payload(store, &job, version)?,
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
