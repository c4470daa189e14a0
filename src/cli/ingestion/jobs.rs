//! `telha jobs`, and waiting for a job on behalf of the other commands.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use telha_contracts::v1::{CancelJobRequest, GetJobRequest, Job, JobState, ListJobsRequest, RetryJobRequest};
use telha_contracts::{Audience, Reason};

use crate::cli::output::{
    Table, counted, escaped, note, optional_json, plain, print_json, print_json_lines, print_line,
    progress_bar, shortened, tx_time,
};
use crate::cli::{Flags, waiting};
use crate::client::Client;
use crate::error::{Error, Result};

/// A job that is still queued after this long deserves a word.
const PATIENCE: Duration = Duration::from_secs(3);
const STATES: [(&str, JobState); 5] = [
    ("queued", JobState::Queued),
    ("leased", JobState::Leased),
    ("succeeded", JobState::Succeeded),
    ("failed", JobState::Failed),
    ("cancelled", JobState::Cancelled),
];

/// List background jobs, newest first; show, await, retry or cancel one
#[derive(clap::Args)]
pub struct Jobs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
struct Filter {
    /// Only jobs in this state
    #[arg(long, value_parser = STATES.map(|(name, _)| name))]
    state: Option<String>,
    /// Only kinds that start with this, such as ingest:
    #[arg(long)]
    kind: Option<String>,
    /// The most to list
    #[arg(long, default_value_t = 100)]
    limit: u32,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List jobs, as `telha jobs` alone does
    List(Filter),
    /// Show one job
    Show { id: String },
    /// Wait for a job to end; fails unless it succeeds
    Wait { id: String },
    /// Queue a failed or cancelled job again
    Retry {
        id: String,
        /// Load its file even though that looks like an accident
        #[arg(long)]
        confirm: bool,
    },
    /// Stop a job
    Cancel { id: String },
}

impl Jobs {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let client = flags.connect(Audience::App).await?;
        let job = match self.action.unwrap_or(Action::List(self.filter)) {
            Action::List(filter) => return list(&client, filter, flags).await,
            Action::Wait { id } => return finish(&client, &id, flags).await,
            Action::Show { id } => client.call(GetJobRequest { job_id: id }).await?.job,
            Action::Retry { id, confirm } => client.call(RetryJobRequest { job_id: id, confirm }).await?.job,
            Action::Cancel { id } => client.call(CancelJobRequest { job_id: id }).await?.job,
        };
        show(&job.unwrap_or_default(), flags)
    }
}

async fn list(client: &Client, filter: Filter, flags: &Flags) -> Result<()> {
    let state = STATES.iter().find(|(name, _)| filter.state.as_deref() == Some(name));
    let mut pages = client.pages(ListJobsRequest {
        state: state.map_or(JobState::Unspecified, |(_, state)| *state).into(),
        kind: filter.kind.unwrap_or_default(),
        ..Default::default()
    });
    let (mut jobs, limit) = (Vec::new(), filter.limit as usize);
    while jobs.len() <= limit
        && let Some(page) = pages.next_page().await?
    {
        jobs.extend(page.jobs);
    }
    let shown = &jobs[..jobs.len().min(limit)];
    if flags.json {
        print_json_lines(shown.iter().map(as_json))?;
    } else if shown.is_empty() {
        note("No jobs.");
    } else {
        let mut table = Table::new(["id", "kind", "state", "queued", "source", "result"]);
        for job in shown {
            let (queued, result) =
                (tx_time(job.created_time / 1_000_000 * 1_000_000), shortened(summary(job), 60));
            table.add([&job.id, &job.kind, state_name(job), &queued, &job.source_name, &result]);
        }
        table.print()?;
    }
    if shown.len() < jobs.len() {
        note("There are more; raise --limit.");
    }
    Ok(())
}

fn show(job: &Job, flags: &Flags) -> Result<()> {
    if flags.json {
        return print_json(as_json(job));
    }
    print_line(escaped(&format!("{} {}: {}", job.kind, job.id, state_name(job))))?;
    let facts = [
        (
            "source",
            (!job.source_name.is_empty())
                .then(|| format!("{}, version {}", job.source_name, job.source_version)),
        ),
        ("worker", Some(job.worker_id.clone())),
        ("failed attempts", (job.attempts > 0).then(|| job.attempts.to_string())),
        ("result", Some(summary(job))),
        ("visible from", (job.tx_time > 0).then(|| tx_time(job.tx_time))),
    ];
    for (name, fact) in facts {
        fact.filter(|fact| !fact.is_empty())
            .map_or(Ok(()), |fact| print_line(escaped(&format!("  {name}: {fact}"))))?;
    }
    print_remarks(&optional_json(&job.stats_json));
    Ok(())
}

/// Waits for a job, shows it, and fails unless it succeeded.
pub async fn finish(client: &Client, job_id: &str, flags: &Flags) -> Result<()> {
    let job = wait(client, job_id, None).await?;
    show(&job, flags)?;
    require_success(&job)
}

/// Gives the job once it has ended. `size_bytes` is that of its source, for the progress bar.
pub async fn wait(client: &Client, job_id: &str, size_bytes: Option<u64>) -> Result<Job> {
    let (bar, started) = (progress_bar(size_bytes), Instant::now());
    let (mut attempts_told, mut has_told_of_queue) = (0, false);
    loop {
        let job = client.call(GetJobRequest { job_id: job_id.to_owned() }).await?.job.unwrap_or_default();
        let doing = match job.state() {
            JobState::Queued => "waiting to read",
            JobState::Leased if job.publishing => "publishing",
            JobState::Leased => "reading",
            _ => return Ok(job),
        };
        bar.set_position(job.text_bytes);
        bar.set_message(format!("{doing} {}", escaped(&job.source_name)));
        if job.attempts > attempts_told {
            attempts_told = job.attempts;
            bar.suspend(|| note(format_args!("Attempt {} failed: {}", job.attempts, job.failure_reason)));
        }
        if job.state() == JobState::Queued
            && !job.publishing
            && job.attempts == 0
            && started.elapsed() > PATIENCE
            && !has_told_of_queue
        {
            has_told_of_queue = true;
            bar.suspend(|| {
                note(format_args!(
                    "No worker has taken this {} job yet. After Ctrl-C it stays queued.",
                    job.kind
                ))
            });
        }
        waiting::pause(started).await;
    }
}

pub fn require_success(job: &Job) -> Result<()> {
    match job.state() {
        JobState::Succeeded => Ok(()),
        JobState::Cancelled => Err(Error::new(Reason::Cancelled, "the job was cancelled")),
        _ if job.needs_confirmation => Err(Error::new(
            Reason::ConfirmationRequired,
            job.failure_reason.clone(),
        )
        .guidance(format!("`telha jobs retry {} --confirm` loads it without another upload.", job.id))),
        _ => Err(Error::new(waiting::failure(job, Reason::InputInvalid), job.failure_reason.clone())),
    }
}

/// What a job did, or why it failed.
pub fn summary(job: &Job) -> String {
    let stats = optional_json(&job.stats_json);
    match stats.get("added") {
        Some(_) => counts(&stats),
        None if stats.is_null() => job.failure_reason.clone(),
        None => stats.to_string(),
    }
}

/// What a load changed, from its stats.
pub fn counts(stats: &Value) -> String {
    let count = |key: &str| stats[key].as_u64().unwrap_or(0);
    let mut parts = ["added", "changed", "withdrawn"].map(|key| format!("{} {key}", count(key))).to_vec();
    for (key, words) in [("unchanged", "unchanged"), ("setAside", "set aside")] {
        parts.extend((count(key) > 0).then(|| format!("{} {words}", count(key))));
    }
    parts.join(", ")
}

/// What a load's counts do not tell: where it went, and the choices that its worker made for the user or left to them.
pub fn print_remarks(stats: &Value) {
    if let Some(version) = stats["replaced"].as_u64() {
        note(format_args!("note: this replaces version {version}, which has the same date"));
    }
    if stats["backfill"] == true {
        note("note: this is a backfill: a release with a later date stands, so the present is as it was");
    }
    if let Some(overridden @ 1..) = stats["overridden"].as_u64() {
        note(format_args!(
            "note: this overrides {} written directly",
            counted(overridden as usize, "correction")
        ));
    }
    stats["notes"]
        .as_array()
        .into_iter()
        .flatten()
        .for_each(|remark| note(format_args!("note: {}", plain(remark))));
    if let Some(questions @ 1..) = stats["questions"].as_u64() {
        let questions = counted(questions as usize, "question");
        note(format_args!(
            "note: some valid times are a guess; `telha clarifications` has {questions} for you"
        ));
    }
}

fn state_name(job: &Job) -> &'static str {
    STATES.iter().find(|(_, state)| *state == job.state()).map_or("unknown", |(name, _)| name)
}

pub fn as_json(job: &Job) -> Value {
    let time = |micros: u64| (micros > 0).then(|| tx_time(micros));
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    json!({
        "id": job.id,
        "kind": job.kind,
        "state": state_name(job),
        "attempts": job.attempts,
        "failureReason": text(&job.failure_reason),
        "needsConfirmation": job.needs_confirmation,
        "stats": optional_json(&job.stats_json),
        "txTime": time(job.tx_time),
        "sourceId": text(&job.source_id),
        "sourceName": text(&job.source_name),
        "sourceVersion": (job.source_version > 0).then_some(job.source_version),
        "createdTime": time(job.created_time),
        "finishedTime": time(job.finished_time),
        "workerId": text(&job.worker_id),
    })
}
