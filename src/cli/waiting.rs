//! Waiting for a job that the server does itself, with its progress on show.

use std::time::{Duration, Instant};

use serde_json::json;
use telha_contracts::Reason;
use telha_contracts::v1::{GetSchemaJobRequest, Job, JobState};

use super::Flags;
use super::output::{optional_json, print_json, print_line, progress_bar};
use crate::client::Client;
use crate::error::{Error, Result};

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args, Default)]
pub struct Wait {
    /// Print the job's id and return; the server goes on
    #[arg(long)]
    no_wait: bool,
}

/// Between two looks at work in progress. Waiting this way adds at most 3% to its time.
pub async fn pause(started: Instant) {
    tokio::time::sleep((started.elapsed() / 32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
}

pub async fn schema_job(client: &Client, job_id: &str) -> Result<Option<Job>> {
    Ok(client.call(GetSchemaJobRequest { job_id: job_id.into() }).await?.job)
}

/// The reason of the invariant that a job would have broken, or else `usual`.
pub fn failure(job: &Job, usual: Reason) -> Reason {
    match Reason::from_slug(&job.failure_code) {
        Some(reason @ (Reason::UniqueViolation | Reason::PolicyViolation)) => reason,
        _ => usual,
    }
}

impl Wait {
    /// The job once it has succeeded, or `None` if it is not waited for.
    pub async fn for_job<F>(&self, job_id: &str, flags: &Flags, read: impl Fn() -> F) -> Result<Option<Job>>
    where
        F: Future<Output = Result<Option<Job>>>,
    {
        if self.no_wait {
            return if flags.json { print_json(json!({"jobId": job_id})) } else { print_line(job_id) }
                .map(|()| None);
        }
        let (mut bar, started) = (progress_bar(None), Instant::now());
        loop {
            let job = match read().await {
                Ok(job) => job.unwrap_or_default(),
                // Asking too often must not make the work look failed.
                Err(error) if error.reason() == Reason::QuotaExceeded => Job::default(),
                Err(error) => return Err(error.guidance(format!("The job {job_id} goes on in the server."))),
            };
            match job.state() {
                JobState::Succeeded => return Ok(Some(job)),
                JobState::Failed | JobState::Cancelled => {
                    let message = format!("the job {job_id} failed: {}", job.failure_reason);
                    return Err(Error::new(failure(&job, Reason::StateConflict), message));
                }
                _ => {}
            }
            let stats = optional_json(&job.stats_json);
            if let Some(total) = stats["total"].as_u64().filter(|total| bar.length() != Some(*total)) {
                bar = progress_bar(Some(total));
            }
            let done = stats["examined"].as_u64().or(stats["erased"].as_u64());
            bar.set_position(done.unwrap_or(0));
            bar.set_message(done.map_or(job.kind, |done| format!("{done} done")));
            pause(started).await;
        }
    }
}
