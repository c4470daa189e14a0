//! Servers that share one PostgreSQL database, while they and it fail.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{StreamExt, future, stream};
use serde_json::{Value, json};
use telha::client::Client;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::{Server, WORKER_ID, eventually};
use crate::postgres::Cluster;
use crate::wire;

const SKEWS_SECONDS: [i64; 3] = [3, 0, -3];
const COUNTER: &str = "Counter/shared";
const PARTS_PER_JOB: u64 = 3;

pub fn start_servers(url: &str) -> [Server; 3] {
    let mut key = None;
    SKEWS_SECONDS.map(|skew| {
        let mut server = Server::stopped_on_lmdb();
        let key_file = server.provide_key();
        fs::copy(key.get_or_insert_with(|| key_file.clone()), server.path("key")).unwrap();
        fs::copy(server.path("key"), key_file).unwrap();
        server.skew_clock(skew);
        server.set("TELHA_STORE_POSTGRES_URL", url);
        server.set("TELHA_GRPC_TOKEN_KEY_FILE", "key");
        // Longer than the clocks differ, and short enough to wait out for a job lost in a dead stream.
        server.set("TELHA_JOBS_LEASE", "10s");
        server.restart();
        server
    })
}

/// A client for each server, used in turn.
struct Callers {
    clients: Vec<Client>,
    turn: AtomicUsize,
}

impl Callers {
    async fn connect(servers: &[Server], audience: Audience) -> Self {
        let clients =
            future::join_all(servers.iter().map(|server| server.client_for("default", audience))).await;
        Self { clients, turn: AtomicUsize::new(0) }
    }

    /// Asks one server after another until one gives a definite answer.
    async fn insist<T, F>(&self, call: impl Fn(Client) -> F) -> telha::Result<T>
    where
        F: Future<Output = telha::Result<T>>,
    {
        for _ in 0..1000 {
            match call(self.clients[self.turn.fetch_add(1, SeqCst) % self.clients.len()].clone()).await {
                Err(error) if error.reason().code() == tonic::Code::Unavailable => pause().await,
                answer => return answer,
            }
        }
        panic!("no server came back");
    }

    async fn call<R: telha::contracts::Rpc + Clone>(&self, request: R) -> telha::Result<R::Response> {
        let request = &request;
        self.insist(|client| async move { client.call(request.clone()).await }).await
    }

    async fn query(&self, query: &Value) -> QueryResponse {
        self.call(QueryRequest { query_json: query.to_string().into() }).await.unwrap()
    }

    async fn queue_job(&self, number: u64) -> String {
        let upload = IngestRequest {
            source_name: format!("source {number}"),
            format: "parts".into(),
            options_json: json!({"number": number}).to_string().into(),
            content: b"content".into(),
            ..Default::default()
        };
        let upload = &upload;
        self.insist(|client| async move { client.upload(stream::iter([upload.clone()])).await })
            .await
            .unwrap()
            .job_id
    }
}

async fn pause() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

fn property(record: &RecordVersion, name: &str) -> u64 {
    serde_json::from_slice::<Value>(&record.properties_json).unwrap()[name].as_u64().unwrap()
}

fn poll_request() -> PollJobsRequest {
    PollJobsRequest { worker_id: WORKER_ID.into(), formats: vec!["parts".into()], max_in_flight: 2 }
}

struct Load {
    apps: Callers,
    workers: Callers,
    stopping: AtomicBool,
    highest_count: AtomicU64,
    submitted_jobs: AtomicU64,
}

impl Load {
    /// Gives the counts that this caller was told it had written.
    async fn count(self: Arc<Self>) -> Vec<u64> {
        let mut written = Vec::new();
        while !self.stopping.load(SeqCst) {
            let acknowledged = self.highest_count.load(SeqCst);
            let counter = self.apps.query(&json!({"ids": [COUNTER]})).await.records.remove(0);
            let count = property(&counter, "count") + 1;
            assert!(count > acknowledged, "a read missed a write acknowledged by another server");
            let update = UpdateRecordRequest {
                id: COUNTER.into(),
                properties_json: json!({"count": count}).to_string().into(),
                expected_tx_time: Some(counter.last_tx_time),
                idempotency_key: uuid::Uuid::now_v7().to_string(),
                ..Default::default()
            };
            match self.apps.call(update).await {
                Ok(_) => {
                    self.highest_count.fetch_max(count, SeqCst);
                    written.push(count);
                }
                Err(error) => assert_eq!(error.reason(), Reason::VersionConflict, "{error}"),
            }
        }
        written
    }

    async fn queue_jobs(self: Arc<Self>) -> Vec<String> {
        let mut jobs = Vec::new();
        while !self.stopping.load(SeqCst) {
            jobs.push(self.apps.queue_job(jobs.len() as u64).await);
            pause().await;
        }
        jobs
    }

    /// Leases from one server, and hands each part of a result to a different one.
    async fn work(self: Arc<Self>, server: usize) {
        loop {
            if let Ok(mut jobs) = self.workers.clients[server].stream(poll_request()).await {
                while let Some(Ok(job)) = jobs.next().await {
                    self.submit_parts(&job).await;
                }
            }
            pause().await;
        }
    }

    async fn submit_parts(&self, job: &JobPayload) {
        let number = &serde_json::from_slice::<Value>(&job.payload_json).unwrap()["options"]["number"];
        for part in 0..PARTS_PER_JOB {
            // With no id, a node that was applied twice would show twice.
            let node = json!({"labels": ["Part"], "properties": {"job": number, "part": part}});
            let submission = json!({"seq": part, "partial": part + 1 < PARTS_PER_JOB, "nodes": [node]});
            let result = IngestionResult {
                job_id: job.job_id.clone(),
                success: true,
                result_json: submission.to_string().into(),
                lease_generation: Some(job.lease_generation),
                ..Default::default()
            };
            if let Err(error) = self.workers.call(result).await {
                return assert_eq!(error.reason(), Reason::LeaseConflict, "{error}");
            }
        }
        self.submitted_jobs.fetch_add(1, SeqCst);
    }

    async fn makes_progress(&self) {
        let done = || (self.highest_count.load(SeqCst), self.submitted_jobs.load(SeqCst));
        let before = done();
        eventually("progress", || (done().0 > before.0 + 15 && done().1 > before.1 + 2).then_some(())).await;
    }
}

async fn wait_for_health(server: &Server, wanted: ServingStatus) {
    // A server that finds its database restarted ends its streams, and a client watches again.
    let watch = async || -> Result<(), tonic::Status> {
        let mut health = HealthClient::new(wire::connect(&server.addresses()[0]).await);
        let mut statuses = health.watch(HealthCheckRequest::default()).await?.into_inner();
        while statuses.next().await.unwrap()?.status() != wanted {}
        Ok(())
    };
    let reached = async {
        while watch().await.is_err() {
            pause().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), reached).await.expect("health follows the database");
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_doubled_while_a_server_and_then_the_database_are_killed() {
    let Some(cluster) = Cluster::start() else { return };
    let mut servers = start_servers(&cluster.url);
    let (apps, workers) =
        (Callers::connect(&servers, Audience::App).await, Callers::connect(&servers, Audience::Worker).await);
    let counter = RecordInput {
        id: Some(COUNTER.into()),
        labels: vec!["Counter".into()],
        properties_json: br#"{"count":0}"#.into(),
        ..Default::default()
    };
    let before_micros = telha::clock::Clock::system().now_micros();
    let created =
        apps.call(CreateRecordsRequest { records: vec![counter], ..Default::default() }).await.unwrap();
    assert!(created.tx_time as i64 >= before_micros + 3_000_000, "the first server's clock is not skewed");

    let (stopping, highest_count, submitted_jobs) = Default::default();
    let load = Arc::new(Load { apps, workers, stopping, highest_count, submitted_jobs });
    let counters = [(); 4].map(|()| tokio::spawn(load.clone().count()));
    let workers = [0, 1, 2].map(|server| tokio::spawn(load.clone().work(server)));
    let jobs = tokio::spawn(load.clone().queue_jobs());

    load.makes_progress().await;
    servers[0].kill();
    load.makes_progress().await;
    servers[0].restart();
    load.makes_progress().await;
    cluster.crash();
    wait_for_health(&servers[1], ServingStatus::NotServing).await;
    let refused = load.apps.clients[1].call(QueryRequest { query_json: b"{}".into() }).await;
    assert_eq!(refused.unwrap_err().reason(), Reason::StoreUnavailable);
    cluster.restart();
    future::join_all(servers.iter().map(|server| wait_for_health(server, ServingStatus::Serving))).await;
    load.makes_progress().await;
    load.stopping.store(true, SeqCst);

    let mut counts = future::try_join_all(counters).await.unwrap().concat();
    counts.sort_unstable();
    check_counter(&load.apps, &counts).await;
    check_jobs(&load.apps, &jobs.await.unwrap()).await;
    for worker in workers {
        worker.abort();
        assert!(worker.await.unwrap_err().is_cancelled());
    }
}

async fn check_counter(apps: &Callers, acknowledged: &[u64]) {
    let last = acknowledged.len() as u64;
    assert!(acknowledged.iter().copied().eq(1..=last), "each count is acknowledged once: {acknowledged:?}");
    let (mut versions, mut request) =
        (Vec::new(), GetHistoryRequest { id: COUNTER.into(), limit: 20, ..Default::default() });
    loop {
        let page = apps.call(request.clone()).await.unwrap();
        versions.extend(page.versions.iter().map(|version| (property(version, "count"), version.tx_time)));
        let Some(cursor) = page.next_cursor else { break };
        request.cursor = Some(cursor);
    }
    versions.sort_unstable();
    assert!(versions.iter().map(|(count, _)| *count).eq(0..=last));
    assert!(versions.is_sorted_by(|a, b| a.1 < b.1), "transaction time rises, whichever clock is used");
}

async fn check_jobs(apps: &Callers, jobs: &[String]) {
    for job_id in jobs {
        for tries in 0.. {
            let job = apps.call(GetJobRequest { job_id: job_id.clone() }).await.unwrap().job.unwrap();
            if job.state() == JobState::Succeeded {
                break;
            }
            assert!(job.state() != JobState::Failed && tries < 1200, "{job:?}");
            pause().await;
        }
    }
    let (mut parts, mut query) = (BTreeSet::new(), json!({"find": "Part", "limit": 7}));
    loop {
        let page = apps.query(&query).await;
        for record in &page.records {
            assert!(parts.insert((property(record, "job"), property(record, "part"))), "doubled: {record:?}");
        }
        let Some(cursor) = page.next_cursor else { break };
        query["cursor"] = cursor.into();
    }
    let expected = (0..jobs.len() as u64).flat_map(|job| (0..PARTS_PER_JOB).map(move |part| (job, part)));
    assert_eq!(parts, expected.collect());
}

#[tokio::test]
async fn a_job_queued_on_one_server_wakes_a_worker_on_another() {
    let Some(schema) = crate::postgres::Schema::fresh() else { return };
    let servers = start_servers(&schema.url);
    let worker = servers[2].client_for("default", Audience::Worker).await;
    let mut jobs = worker.stream(poll_request()).await.unwrap();
    let queued = Callers::connect(&servers[..1], Audience::App).await.queue_job(0).await;
    let leased = tokio::time::timeout(Duration::from_secs(60), jobs.next()).await.unwrap();
    assert_eq!(leased.unwrap().unwrap().job_id, queued);
}

#[test]
fn a_server_needs_a_shared_key_and_never_shows_the_password() {
    let mut server = Server::stopped_on_lmdb();
    let socket_directory = server.path("");
    let url = format!("postgres://me:hunter2@/telha?host={}", socket_directory.display());
    server.set("TELHA_STORE_POSTGRES_URL", &url);
    server.set("TELHA_LOG_LEVEL", "debug");
    let without_key = server.cli(&["serve"]);
    assert!(without_key.code == 2 && without_key.stderr.contains("grpc.token_key_file"), "{without_key:?}");
    server.set("TELHA_GRPC_TOKEN_KEY", &"ab".repeat(32));
    let unreachable = server.cli(&["serve"]);
    assert!(unreachable.code != 0 && unreachable.stderr.contains("error connecting"), "{unreachable:?}");
    assert!(!format!("{without_key:?}{unreachable:?}").contains("hunter2"));
}
