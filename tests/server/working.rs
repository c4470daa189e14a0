//! A tenant and a worker as the tests of ingestion play them.

use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use serde_json::{Value, json};
use telha::client::{Client, Options};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::{Error, Result};
use tonic::Streaming;

use crate::harness::Server;

/// Only keeps a broken test from hanging.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// No built-in worker takes it.
pub const FORMAT: &str = "notes";

#[track_caller]
pub fn reason<T: std::fmt::Debug>(result: Result<T>) -> Reason {
    result.unwrap_err().reason()
}

pub fn parsed(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap()
}

pub fn note(name: &str) -> Value {
    json!({"id": format!("Note/{name}"), "labels": ["Note"], "properties": {"name": name}})
}

pub async fn next<T>(stream: &mut Streaming<T>) -> T {
    tokio::time::timeout(PATIENCE, stream.message()).await.expect("a message").unwrap().unwrap()
}

pub struct App(pub Client);

impl App {
    pub async fn of(server: &Server, tenant_id: &str) -> Self {
        Self(server.client_for(tenant_id, Audience::App).await)
    }

    /// Confirmed, since tests shrink their files on purpose. Those of the guards use the command line.
    pub async fn upload(
        &self,
        name: &str,
        format: &str,
        mut options: Value,
        content: &[u8],
    ) -> Result<IngestResponse> {
        if let Value::Object(options) = &mut options {
            options.entry("confirm").or_insert(true.into());
        }
        let options_json = options.to_string().into();
        let first = IngestRequest {
            source_name: name.into(),
            format: format.into(),
            options_json,
            size_bytes: Some(content.len() as u64),
            ..Default::default()
        };
        let rest = content
            .chunks(700_001)
            .map(|piece| IngestRequest { content: piece.into(), ..Default::default() });
        self.0.upload(stream::iter([first].into_iter().chain(rest).collect::<Vec<_>>())).await
    }

    pub async fn ingest(&self, name: &str, content: &str) -> IngestResponse {
        self.upload(name, FORMAT, json!({}), content.as_bytes()).await.unwrap()
    }

    pub async fn job(&self, job_id: &str) -> Job {
        self.0.call(GetJobRequest { job_id: job_id.into() }).await.unwrap().job.unwrap()
    }

    pub async fn job_when(&self, job_id: &str, condition: impl Fn(&Job) -> bool) -> Job {
        let started = std::time::Instant::now();
        loop {
            let job = self.job(job_id).await;
            if condition(&job) {
                return job;
            }
            assert!(started.elapsed() < PATIENCE, "still {job:?}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn succeeded(&self, job_id: &str) -> Job {
        self.job_when(job_id, |job| job.state() == JobState::Succeeded).await
    }

    pub async fn records(&self, query: Value) -> Result<Vec<RecordVersion>> {
        let (mut pages, mut records) =
            (self.0.pages(QueryRequest { query_json: query.to_string().into() }), Vec::new());
        while let Some(page) = pages.next_page().await? {
            records.extend(page.records);
        }
        Ok(records)
    }

    /// The names of the notes that are visible now.
    pub async fn notes(&self) -> Vec<String> {
        let records = self.records(json!({"find": "Note", "limit": 10_000})).await.unwrap();
        let mut names: Vec<String> = records
            .iter()
            .map(|record| parsed(&record.properties_json)["name"].as_str().unwrap().into())
            .collect();
        names.sort();
        names
    }

    pub async fn dead_letters(&self) -> Vec<DeadLetter> {
        let letters = self.0.stream(StreamDeadLettersRequest::default()).await.unwrap();
        letters
            .map_ok(|message| message.dead_letter.unwrap())
            .map_err(Error::from)
            .try_collect()
            .await
            .unwrap()
    }
}

pub struct Worker {
    pub client: Client,
    pub id: String,
}

impl Worker {
    pub async fn of(server: &Server) -> Self {
        Self::named(server, Audience::Worker, "default", "w1").await
    }

    /// Only a connector has a tenant.
    pub async fn named(server: &Server, audience: Audience, tenant_id: &str, id: &str) -> Self {
        let options =
            Options { audience, tenant_id: tenant_id.into(), worker_id: id.into(), ..server.options() };
        Self { client: Client::connect(options).await.unwrap(), id: id.into() }
    }

    pub async fn poll(&self, formats: &[&str], max_in_flight: u32) -> Streaming<JobPayload> {
        let formats = formats.iter().map(ToString::to_string).collect();
        self.client
            .stream(PollJobsRequest { worker_id: self.id.clone(), formats, max_in_flight })
            .await
            .unwrap()
    }

    /// Takes one lease, on a stream that it then drops.
    pub async fn lease(&self) -> JobPayload {
        next(&mut self.poll(&[], 1).await).await
    }

    pub async fn submit(&self, job: &JobPayload, submission: &Value) -> Result<SubmitResponse> {
        self.client.call(result(job, submission)).await
    }

    pub async fn fail(&self, job: &JobPayload, reason: &str, permanent: bool) -> Result<SubmitResponse> {
        self.client
            .call(IngestionResult {
                success: false,
                failure_reason: reason.into(),
                permanent,
                ..result(job, &json!({}))
            })
            .await
    }

    pub async fn heartbeat(&self, job: &JobPayload) -> HeartbeatResponse {
        let (job_ids, lease_generations) = (vec![job.job_id.clone()], vec![job.lease_generation]);
        self.client
            .call(HeartbeatRequest { worker_id: self.id.clone(), job_ids, lease_generations })
            .await
            .unwrap()
    }
}

pub fn result(job: &JobPayload, submission: &Value) -> IngestionResult {
    IngestionResult {
        job_id: job.job_id.clone(),
        success: true,
        result_json: submission.to_string().into(),
        lease_generation: Some(job.lease_generation),
        ..Default::default()
    }
}

/// A submission whose one note was born on the 3rd of April, or perhaps the 4th of March.
pub fn doubtful(name: &str, ranking: &[&str]) -> Value {
    let mut node = note(name);
    node["validTime"] = json!({"start": "2020-04-03"});
    let option = |label: &str, start: &str| json!({"label": label, "validTimes": [{"start": start}]});
    let options = [option("day first", "2020-04-03"), option("month first", "2020-03-04")];
    let ambiguity =
        json!({"key": "born", "question": "03/04?", "nodes": [0], "options": options, "ranking": ranking});
    json!({"nodes": [node], "ambiguities": [ambiguity]})
}
