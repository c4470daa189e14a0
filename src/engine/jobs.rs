//! A tenant's view of its jobs, and the server's own background work.

use std::sync::Arc;
use std::time::Duration;

use telha_contracts::v1::{self, *};
use telha_contracts::{Audience, Reason};
use tokio::time::{Instant, timeout_at};

use super::Engine;
use super::paging::{Page, parse_cursor};
use crate::auth::TenantScope;
use crate::error::{Error, Result};
use crate::ingest::chain::Chain;
use crate::ingest::clarification::{Clarification, Standing};
use crate::ingest::source::{Source, Version, VersionId, kind};
use crate::jobs::{Job, JobId, JobWriter, Runner, RunnerBuilder, State, jobs_before, lane_jobs};
use crate::store::{Snapshot, Space, Transaction};

/// How often a job is looked at in case another server has finished it.
const LOOK_PERIOD: Duration = Duration::from_millis(100);

impl Engine {
    fn register_background_work(self: &Arc<Self>, runner: &mut RunnerBuilder) -> Result<()> {
        Self::register_index_work(runner);
        self.search.embedder().inspect(|embedder| embedder.register(runner));
        self.ingestion.register(runner);
        self.register_erasure_work(runner);
        self.register_migration_work(runner);
        self.register_tenant_deletion(runner);
        self.register_clock_repair(runner);
        self.register_builtin_worker(runner)?;
        Ok(())
    }

    pub(super) fn start_background_work(self: &Arc<Self>) -> Result<Runner> {
        let mut runner = RunnerBuilder::new(&self.queue);
        self.register_background_work(&mut runner)?;
        let tenants = self.tenants.clone();
        runner.start(move || {
            Ok(tenants.list(Space::SERVER, usize::MAX)?.into_iter().map(|(space, _)| space).collect())
        })
    }

    pub async fn get_job(&self, scope: &TenantScope, request: GetJobRequest) -> Result<GetJobResponse> {
        scope.require(&[Audience::App, Audience::Admin])?;
        let id = JobId::parse_within(&request.job_id, self.readable_space(scope).await?)?;
        let job =
            self.read_small(id.space, move |snapshot| job_message(snapshot, Job::get(snapshot, id)?)).await?;
        Ok(GetJobResponse { job: Some(job) })
    }

    pub async fn get_schema_job(
        &self,
        scope: &TenantScope,
        request: GetSchemaJobRequest,
    ) -> Result<GetSchemaJobResponse> {
        Ok(GetSchemaJobResponse {
            job: self.get_job(scope, GetJobRequest { job_id: request.job_id }).await?.job,
        })
    }

    pub async fn list_jobs(&self, scope: &TenantScope, request: ListJobsRequest) -> Result<ListJobsResponse> {
        scope.require(&[Audience::App])?;
        let space = self.readable_space(scope).await?;
        let wanted =
            JobState::try_from(request.state).map_err(|_| Error::input("state is not a JobState"))?;
        let before = parse_cursor(request.cursor.as_deref(), |cursor| JobId::parse_within(cursor, space))?;
        let mut page = Page::new(request.limit)?;
        self.read_large(space, move |snapshot, interrupt| {
            for job in jobs_before(snapshot, before) {
                interrupt.check()?;
                let job = job?;
                let id = job.id;
                let is_wanted = job.kind.starts_with(&request.kind)
                    && [JobState::Unspecified, job_state(&job)].contains(&wanted);
                if !page.offer(is_wanted.then(|| job_message(snapshot, job)).transpose()?, || id.to_string())
                {
                    break;
                }
            }
            Ok(ListJobsResponse { jobs: page.items, next_cursor: page.next_cursor })
        })
        .await
    }

    pub async fn retry_job(&self, scope: &TenantScope, request: RetryJobRequest) -> Result<RetryJobResponse> {
        let job = self.change_job(scope, &request.job_id, |transaction, jobs, job| {
            if matches!(job.state, State::Failed | State::Cancelled) {
                check_not_overtaken(transaction, job)?;
            }
            jobs.retry(transaction, job)
        });
        Ok(RetryJobResponse { job: Some(job.await?) })
    }

    pub async fn cancel_job(
        &self,
        scope: &TenantScope,
        request: CancelJobRequest,
    ) -> Result<CancelJobResponse> {
        let job = self.change_job(scope, &request.job_id, |transaction, jobs, job| {
            if !job.kind.contains(':') {
                return Err(conflict(job, "is the server's own work"));
            }
            jobs.cancel(transaction, job)
        });
        Ok(CancelJobResponse { job: Some(job.await?) })
    }

    async fn change_job(
        &self,
        scope: &TenantScope,
        job_id: &str,
        change: fn(&mut Transaction<'_>, &JobWriter, &mut Job) -> Result<()>,
    ) -> Result<v1::Job> {
        scope.require(&[Audience::App])?;
        let id = JobId::parse_within(job_id, self.readable_space(scope).await?)?;
        self.read_small(id.space, move |snapshot| Job::get(snapshot, id)).await?;
        let jobs = self.queue.announce(id.space).await?;
        let write = self.store.write(id.space, move |transaction| {
            let mut job = Job::get(transaction, id)?;
            change(transaction, &jobs, &mut job)?;
            job_message(transaction, job)
        });
        write.await
    }

    /// The internal job once it has ended, or as it stands at `until`.
    pub(super) async fn wait_for_job(&self, id: JobId, until: Instant) -> Result<Option<Job>> {
        loop {
            let ended = self.queue.internal_job_ended();
            let job = self.read_small(id.space, move |snapshot| Job::find(snapshot, id)).await?;
            if job.as_ref().is_none_or(|job| job.state.is_finished()) || Instant::now() >= until {
                return Ok(job);
            }
            let _ = timeout_at(until.min(Instant::now() + LOOK_PERIOD), ended).await;
        }
    }
}

fn conflict(job: &Job, why: &str) -> Error {
    Error::new(Reason::StateConflict, format!("job {} {why}", job.id))
}

/// Refuses to bring back a job whose place something newer has taken.
fn check_not_overtaken(snapshot: &dyn Snapshot, job: &Job) -> Result<()> {
    let space = job.id.space;
    let Some(version) = VersionId::of(job)? else {
        if !job.kind.contains(':') {
            return Err(
                conflict(job, "is the server's own work").guidance("Repeat the call that started it.")
            );
        }
        let running = job.lane.as_ref().map(|lane| lane_jobs(snapshot, space, lane)).transpose()?;
        return match running.unwrap_or_default().first() {
            Some(newer) => Err(conflict(job, &format!("has been overtaken by job {newer}"))),
            None => Ok(()),
        };
    };
    if job.kind == kind::CLARIFY {
        let clarification = Clarification::get(snapshot, job.id)?;
        let is_open = clarification.standing == Standing::Open;
        return if is_open { Ok(()) } else { Err(conflict(job, "asks a question that is no longer open")) };
    }
    let source = Source::get(snapshot, version.source)?;
    let newest = if job.kind == kind::MOVE_SPANS { source.live_version } else { source.latest_version };
    if newest > version.version {
        return Err(conflict(job, &format!("has been overtaken by version {newest} of its source")));
    }
    if job.kind.starts_with(kind::INGEST_PREFIX) {
        Version::get(snapshot, version)?.file()?;
    }
    Ok(())
}

fn job_state(job: &Job) -> JobState {
    match job.state {
        State::Ready { .. } if job.handed_to.is_some() => JobState::Leased,
        State::Blocked { .. } | State::Ready { .. } => JobState::Queued,
        State::Leased { .. } => JobState::Leased,
        State::Succeeded => JobState::Succeeded,
        State::Failed => JobState::Failed,
        State::Cancelled => JobState::Cancelled,
    }
}

pub(super) fn job_message(snapshot: &dyn Snapshot, job: Job) -> Result<v1::Job> {
    let (state, version) = (job_state(&job), VersionId::of(&job)?);
    let source = version.map(|version| Source::get(snapshot, version.source)).transpose()?;
    let has_chain = job.kind.starts_with(kind::INGEST_PREFIX) && state != JobState::Queued;
    let chain = if has_chain { Chain::of(&job)? } else { None };
    let worker =
        chain.as_ref().and_then(|chain| chain.ending.as_ref()).map_or(&job.worker, |ending| &ending.worker);
    Ok(v1::Job {
        id: job.id.to_string(),
        state: state.into(),
        attempts: job.attempts,
        tx_time: job.tx_time.map_or(0, |time| time.0.cast_unsigned()),
        source_id: source.as_ref().map(|source| source.id.text()).unwrap_or_default(),
        source_name: source.map(|source| source.name.name).unwrap_or_default(),
        source_version: version.map_or(0, |version| version.version),
        created_time: job.created_micros().cast_unsigned(),
        finished_time: job.finished_micros.map_or(0, i64::cast_unsigned),
        worker_id: if crate::jobs::is_runner(worker) { String::new() } else { worker.clone() },
        text_bytes: chain.as_ref().map_or(0, |chain| chain.text.length),
        publishing: job.handed_to.is_some() && !job.state.is_finished(),
        kind: job.kind,
        failure_reason: job.failure_reason,
        stats_json: job.stats_json,
    })
}
