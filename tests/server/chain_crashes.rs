//! Many chained jobs, while workers and the server die at random.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use telha::client::{Client, Options};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::{Error, Result};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::harness::Server;
use crate::working::*;

const JOBS: usize = 1000;
const TENANTS: [&str; 4] = ["a", "b", "c", "d"];
const PARTS: usize = 3;
const WORKERS: usize = 12;
const JOBS_BETWEEN_SERVER_KILLS: std::ops::Range<usize> = 50..200;
const PAUSE: Duration = Duration::from_millis(20);

/// Nodes have no id and say which attempt made them, so a doubled or mixed job would show.
fn part(job: &JobPayload, seq: usize, previous: Option<&String>) -> Value {
    let properties = json!({"job": job.job_id, "lease": job.lease_generation});
    let edges: Vec<_> = previous.iter().map(|id| json!({"type": "NEXT", "fromId": id, "to": 0})).collect();
    json!({"seq": seq, "partial": seq + 1 < PARTS, "text": "row\n", "nodes": [{"labels": ["Part"], "properties": properties}], "edges": edges})
}

fn is_outage(error: &Error) -> bool {
    !matches!(error.reason(), Reason::LeaseConflict | Reason::SequenceConflict)
}

/// Like a real worker, it sends a submission again until it hears an answer.
async fn work(options: Options, done: &AtomicUsize) -> Result<()> {
    let worker = Worker { id: options.worker_id.clone(), client: Client::connect(options).await? };
    let request = PollJobsRequest { worker_id: worker.id.clone(), ..Default::default() };
    let mut jobs = worker.client.stream(request).await?;
    while let Some(job) = jobs.message().await? {
        let mut previous = None;
        let mut seq = 0;
        while seq < PARTS {
            match worker.submit(&job, &part(&job, seq, previous.as_ref())).await {
                Ok(mut reply) => (seq, previous) = (seq + 1, reply.node_ids.pop()),
                Err(error) if is_outage(&error) => sleep(PAUSE).await,
                Err(error) => return Err(error),
            }
        }
        done.fetch_add(1, Ordering::Relaxed);
    }
    Ok(())
}

fn start_worker(server: &Server, number: usize, done: &Arc<AtomicUsize>) -> JoinHandle<()> {
    let options = Options { audience: Audience::Worker, worker_id: format!("w{number}"), ..server.options() };
    let done = done.clone();
    tokio::spawn(async move {
        loop {
            let _ = work(options.clone(), &done).await;
            sleep(PAUSE).await;
        }
    })
}

/// Checks that each job is there whole, from one attempt and one commit, and returns those commits.
async fn visible_jobs(app: &App) -> BTreeMap<String, u64> {
    let mut jobs: BTreeMap<String, Vec<(Value, u64)>> = BTreeMap::new();
    for record in app.records(json!({"find": "Part", "limit": 10_000})).await.unwrap() {
        let properties = parsed(&record.properties_json);
        let parts = jobs.entry(properties["job"].as_str().unwrap().into()).or_default();
        parts.push((properties["lease"].clone(), record.last_tx_time));
    }
    let commits = jobs.into_iter().map(|(job, parts)| {
        assert_eq!(parts, vec![parts[0].clone(); PARTS], "job {job}");
        (job, parts[0].1)
    });
    commits.collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_job_appears_exactly_once_and_never_in_part() {
    let settings =
        [("TELHA_JOBS_LEASE", "2s"), ("TELHA_JOBS_RETRY_BACKOFF", "1ms"), ("TELHA_JOBS_MAX_ATTEMPTS", "100")];
    let mut server = Server::start_with(&settings);
    let apps = futures_util::future::join_all(TENANTS.map(|tenant| App::of(&server, tenant))).await;
    let uploads =
        (0..JOBS).map(async |number| apps[number % apps.len()].ingest(&number.to_string(), "").await.job_id);
    let job_ids = futures_util::future::join_all(uploads).await;

    let (mut random, done) = (fastrand::Rng::with_seed(5), Arc::new(AtomicUsize::new(0)));
    let mut workers: Vec<_> = (0..WORKERS).map(|number| start_worker(&server, number, &done)).collect();
    let (mut next_kill, mut kills, mut seen) =
        (random.usize(JOBS_BETWEEN_SERVER_KILLS), 0, vec![BTreeMap::new(); apps.len()]);
    let mut progressed_at = std::time::Instant::now();
    while seen.iter().map(BTreeMap::len).sum::<usize>() < JOBS {
        sleep(Duration::from_millis(random.u64(..60))).await;
        let victim = random.usize(..WORKERS);
        std::mem::replace(&mut workers[victim], start_worker(&server, victim, &done)).abort();
        if done.load(Ordering::Relaxed) >= next_kill {
            server.restart();
            (next_kill, kills) = (next_kill + random.usize(JOBS_BETWEEN_SERVER_KILLS), kills + 1);
        }
        let tenant = random.usize(..apps.len());
        let now = visible_jobs(&apps[tenant]).await;
        assert!(
            seen[tenant].iter().all(|(job, commit)| now.get(job) == Some(commit)),
            "a job was lost or redone"
        );
        if now.len() > seen[tenant].len() {
            progressed_at = std::time::Instant::now();
        }
        assert!(progressed_at.elapsed() < PATIENCE, "the jobs have stopped");
        seen[tenant] = now;
    }
    workers.iter().for_each(JoinHandle::abort);

    let mut retried = 0;
    for (number, job_id) in job_ids.iter().enumerate() {
        let job = apps[number % apps.len()].job(job_id).await;
        assert_eq!(
            (job.state(), job.tx_time, job.text_bytes),
            (JobState::Succeeded, seen[number % apps.len()][job_id], 4 * PARTS as u64)
        );
        assert_eq!(parsed(&job.stats_json)["added"], 2 * PARTS - 1);
        retried += usize::from(job.attempts > 0);
    }
    assert!(kills >= 3 && retried > 0, "only {kills} kills of the server and {retried} jobs retried");
}
