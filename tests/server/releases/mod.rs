//! Files that get revised give the right history, in whatever order they arrive.

mod examples;
mod model;
mod random;
mod rearranging;
mod refused;

use serde_json::{Value, json};
use telha::Result;
use telha::contracts::v1::*;
use telha::time::{interval, parse_text};

use crate::harness::Server;
use crate::working::{App, parsed};

/// A tenant whose records are labelled `Row`, with a key `id` and a value `v`.
struct Tenant(App);

fn micros(time: &str) -> i64 {
    parse_text(time).unwrap()
}

fn as_of(year: u32) -> Value {
    json!({"asOf": format!("{year}-01-01")})
}

fn counts(stats: &Value) -> [u64; 5] {
    ["added", "changed", "withdrawn", "unchanged", "overridden"].map(|name| stats[name].as_u64().unwrap_or(0))
}

async fn start() -> (Server, Tenant) {
    let server = Server::start();
    let tenant = Tenant::of(&server, "acme").await;
    (server, tenant)
}

impl Tenant {
    async fn of(server: &Server, name: &str) -> Self {
        Self(App::of(server, name).await)
    }

    async fn finished(&self, job_id: &str) -> Job {
        self.0.job_when(job_id, |job| matches!(job.state(), JobState::Succeeded | JobState::Failed)).await
    }

    /// Loads a CSV file with just these options, however much it withdraws.
    async fn try_load(&self, name: &str, text: &str, options: Value) -> Result<Job> {
        let mut all = json!({"label": "Row", "key": "id", "fresh": true, "confirm": true});
        all.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        let upload = self.0.upload(name, "csv", all, text.as_bytes()).await?;
        Ok(self.finished(&upload.job_id).await)
    }

    /// Gives the job's stats, and its `version`.
    async fn load(&self, name: &str, text: &str, options: Value) -> Value {
        let job = self.try_load(name, text, options).await.unwrap();
        assert_eq!(job.state(), JobState::Succeeded, "{}", job.failure_reason);
        let mut stats = parsed(&job.stats_json);
        stats["version"] = job.source_version.into();
        stats
    }

    async fn source_id(&self, name: &str) -> String {
        let sources = self.0.0.call(ListSourcesRequest::default()).await.unwrap().sources;
        sources.into_iter().find(|source| source.name == name).unwrap().id
    }

    /// Version 0 stands for all. Gives the job's stats.
    async fn delete_source(&self, name: &str, version: u64) -> Result<Value> {
        let request = DeleteSourceRequest {
            source_id: self.source_id(name).await,
            confirm: true,
            version,
            ..Default::default()
        };
        let job = self.finished(&self.0.0.call(request).await?.job_id).await;
        assert_eq!(job.state(), JobState::Succeeded, "{}", job.failure_reason);
        Ok(parsed(&job.stats_json))
    }

    /// An upsert, or a delete if there is no value.
    async fn write(
        &self,
        key: &str,
        value: Option<u32>,
        span: Option<(&str, Option<&str>)>,
        date: Option<&str>,
    ) -> Result<()> {
        let (id, source_record_time) = (format!("Row/{key}"), date.map(|date| micros(date) as u64));
        let valid_time = span.map(|(from, to)| interval(Some(micros(from)), to.map(micros)));
        let mut batch = BatchWriteRequest::default();
        match value {
            Some(value) => batch.records.push(RecordInput {
                id: Some(id),
                labels: vec!["Row".into()],
                properties_json: json!({"id": key.parse::<Value>().unwrap_or(key.into()), "v": value})
                    .to_string()
                    .into(),
                valid_time,
                source_record_time,
                upsert: true,
                ..Default::default()
            }),
            None => batch.deletes.push(DeleteRecordRequest {
                id,
                valid_time,
                source_record_time,
                ..Default::default()
            }),
        }
        self.0.0.call(batch).await.map(drop)
    }

    /// A transaction time after all that has been done.
    async fn mark_time(&self) -> u64 {
        let mark =
            RecordInput { labels: vec!["Mark".into()], properties_json: b"{}".into(), ..Default::default() };
        self.0.0.call(BatchWriteRequest { records: vec![mark], ..Default::default() }).await.unwrap().tx_time
    }

    /// Such as `A=1 B=2`.
    async fn rows(&self, mut query: Value) -> String {
        query["find"] = "Row".into();
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let rows =
            self.0.records(query).await.unwrap().into_iter().map(|record| parsed(&record.properties_json));
        let mut rows = Vec::from_iter(rows.map(|row| format!("{}={}", plain(&row["id"]), plain(&row["v"]))));
        rows.sort();
        rows.join(" ")
    }

    async fn now(&self) -> String {
        self.rows(json!({})).await
    }

    async fn valid_at(&self, time: &str) -> String {
        self.rows(json!({"atValidTime": time})).await
    }

    async fn known_at(&self, time: &str) -> String {
        self.rows(json!({"atSourceTime": time})).await
    }

    async fn history(&self, key: &str) -> Vec<RecordVersion> {
        let request = GetHistoryRequest { id: format!("Row/{key}"), limit: 1000, ..Default::default() };
        self.0.0.call(request).await.unwrap().versions
    }
}

async fn verify(mut server: Server) {
    server.kill();
    server.offline(&["verify"]).success();
}
