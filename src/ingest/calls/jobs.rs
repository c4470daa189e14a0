//! A tenant's view of its jobs: reading, listing, retrying and cancelling them.

use telha_contracts::Reason;
use telha_contracts::v1::{self, *};

use crate::error::{Error, Result};
use crate::ingest::chain::Chain;
use crate::ingest::clarification::{Clarification, Standing};
use crate::ingest::source::{Source, Version, VersionId, kind};
use crate::jobs::{Job, JobId, JobStatus, JobWriter, Trade, jobs_before, lane_jobs};
use crate::paging::Page;
use crate::store::{Snapshot, Transaction};
use crate::tenants::{Call, Unary};

impl Unary for GetJobRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<GetJobResponse> {
        Ok(GetJobResponse { job: Some(read_job(call, &self.job_id).await?) })
    }
}

impl Unary for GetSchemaJobRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<GetSchemaJobResponse> {
        Ok(GetSchemaJobResponse { job: Some(read_job(call, &self.job_id).await?) })
    }
}

impl Unary for ListJobsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListJobsResponse> {
        let tenant = call.tenant().await?;
        let wanted = JobState::try_from(self.state).map_err(|_| Error::input("state is not a JobState"))?;
        let (mut page, before) = Page::begin::<Self>(tenant.space(), self.limit, self.cursor.as_deref())?;
        let list = tenant.read_large(move |snapshot, interrupt| {
            for job in jobs_before(snapshot, before) {
                interrupt.check()?;
                let job = job?;
                let id = job.id;
                let is_wanted = job.kind.starts_with(&self.kind)
                    && [JobState::Unspecified, job_state(&job)].contains(&wanted);
                if !page.offer(is_wanted.then(|| job_message(snapshot, job)).transpose()?, id)? {
                    break;
                }
            }
            Ok(ListJobsResponse { jobs: page.items, next_cursor: page.next_cursor })
        });
        list.await
    }
}

impl Unary for RetryJobRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<RetryJobResponse> {
        let job = change_job(call, &self.job_id, move |transaction, jobs, job| {
            if matches!(job.state, JobStatus::Failed | JobStatus::Cancelled) {
                check_not_overtaken(transaction, job)?;
            }
            if self.confirm {
                confirm(transaction, job)?;
            }
            jobs.retry(transaction, job)
        });
        Ok(RetryJobResponse { job: Some(job.await?) })
    }
}

impl Unary for CancelJobRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<CancelJobResponse> {
        let job = change_job(call, &self.job_id, |transaction, jobs, job| {
            if job.trade().is_none() {
                return Err(conflict(job, "is the server's own work"));
            }
            jobs.cancel(transaction, job)
        });
        Ok(CancelJobResponse { job: Some(job.await?) })
    }
}

async fn read_job(call: Call<'_>, job_id: &str) -> Result<v1::Job> {
    let tenant = call.tenant().await?;
    let id = JobId::parse_within(job_id, tenant.space())?;
    tenant.read_small(move |snapshot| job_message(snapshot, Job::get(snapshot, id)?)).await
}

async fn change_job(
    call: Call<'_>,
    job_id: &str,
    change: impl Fn(&mut Transaction<'_>, &JobWriter, &mut Job) -> Result<()> + Send + 'static,
) -> Result<v1::Job> {
    let tenant = call.tenant().await?;
    let id = JobId::parse_within(job_id, tenant.space())?;
    tenant.read_small(move |snapshot| Job::get(snapshot, id)).await?;
    let write = tenant.enqueue(move |transaction, jobs| {
        let mut job = Job::get(transaction, id)?;
        change(transaction, jobs, &mut job)?;
        job_message(transaction, job)
    });
    write.await
}

/// Marks the job's upload as if it had come with `confirm`.
fn confirm(transaction: &mut Transaction<'_>, job: &Job) -> Result<()> {
    let id = VersionId::of(job)?.filter(|_| job.trade() == Some(Trade::Ingest));
    let mut version =
        Version::get(transaction, id.ok_or_else(|| conflict(job, "loads no file to confirm"))?)?;
    version.file.iter_mut().for_each(|file| file.reading.is_confirmed = true);
    version.save(transaction)
}

fn conflict(job: &Job, why: &str) -> Error {
    Error::new(Reason::StateConflict, format!("job {} {why}", job.id))
}

/// Refuses to bring back a job whose place something newer has taken.
fn check_not_overtaken(snapshot: &dyn Snapshot, job: &Job) -> Result<()> {
    let space = job.id.space;
    let Some(version) = VersionId::of(job)? else {
        if job.trade().is_none() {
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
    let newest = source.latest_version;
    let is_open_answer = job.kind == kind::MOVE_SPANS && source.open_versions().any(|open| open == version);
    if newest > version.version && !is_open_answer {
        return Err(conflict(job, &format!("has been overtaken by version {newest} of its source")));
    }
    if job.trade() == Some(Trade::Ingest) {
        Version::get(snapshot, version)?.file()?;
    }
    Ok(())
}

fn job_state(job: &Job) -> JobState {
    match job.state {
        JobStatus::Ready { .. } if job.handed_to.is_some() => JobState::Leased,
        JobStatus::Blocked { .. } | JobStatus::Ready { .. } => JobState::Queued,
        JobStatus::Leased { .. } => JobState::Leased,
        JobStatus::Succeeded => JobState::Succeeded,
        JobStatus::Failed => JobState::Failed,
        JobStatus::Cancelled => JobState::Cancelled,
    }
}

pub fn job_message(snapshot: &dyn Snapshot, job: Job) -> Result<v1::Job> {
    let (state, version) = (job_state(&job), VersionId::of(&job)?);
    let source = version.map(|version| Source::get(snapshot, version.source)).transpose()?;
    let has_chain = job.trade() == Some(Trade::Ingest) && state != JobState::Queued;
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
        needs_confirmation: job.needs_confirmation,
        kind: job.kind,
        failure_reason: job.failure_reason,
        failure_code: job.failure_code,
        stats_json: job.stats_json,
    })
}
