//! What the tests of search share. Each record is `Item/<name>`, and has its name as a property.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use telha::Result;
use telha::client::Client;
use telha::contracts::Audience;
use telha::contracts::v1::*;

use crate::harness::Server;
use crate::working::{App, PATIENCE, parsed};

pub struct Tenant {
    pub app: App,
    pub admin: Client,
}

pub fn vector(values: &[f32]) -> Vec<NamedVector> {
    vec![NamedVector { name: "embedding".into(), values: values.into() }]
}

pub fn item(name: impl ToString, mut properties: Value, values: &[f32]) -> RecordInput {
    properties["name"] = name.to_string().into();
    RecordInput {
        id: Some(format!("Item/{}", name.to_string())),
        labels: vec!["Item".into()],
        properties_json: properties.to_string().into(),
        vectors: if values.is_empty() { Vec::new() } else { vector(values) },
        upsert: true,
        ..Default::default()
    }
}

/// The first of January.
pub fn year(year: i16) -> u64 {
    telha::time::parse_text(&format!("{year}-01-01")).unwrap() as u64
}

pub fn during(start: i16, end: Option<i16>) -> Option<Interval> {
    Some(Interval { start: year(start), end: end.map(year), ..Default::default() })
}

pub fn name(record: &RecordVersion) -> String {
    parsed(&record.properties_json)["name"].as_str().unwrap().into()
}

pub fn plan(response: &QueryResponse) -> &str {
    &response.stats.as_ref().unwrap().plan
}

pub fn cosine(left: &[f32], right: &[f32]) -> f64 {
    let dot = |left: &[f32], right: &[f32]| {
        left.iter().zip(right).map(|(x, y)| f64::from(*x) * f64::from(*y)).sum::<f64>()
    };
    dot(left, right) / (dot(left, left) * dot(right, right)).sqrt()
}

pub fn with(mut query: Value, more: Value) -> Value {
    query.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    query
}

impl Tenant {
    pub async fn of(server: &Server, id: &str) -> Self {
        Self { app: App::of(server, id).await, admin: server.client_for(id, Audience::Admin).await }
    }

    pub async fn try_write(&self, records: Vec<RecordInput>) -> Result<u64> {
        Ok(self.app.0.call(CreateRecordsRequest { records, ..Default::default() }).await?.tx_time)
    }

    /// Gives the time of the last commit.
    pub async fn write(&self, records: impl IntoIterator<Item = RecordInput>) -> u64 {
        let mut tx = 0;
        for batch in Vec::from_iter(records).chunks(2_000) {
            tx = self.try_write(batch.into()).await.unwrap();
        }
        tx
    }

    pub async fn delete(&self, name: &str) {
        self.app
            .0
            .call(DeleteRecordRequest { id: format!("Item/{name}"), ..Default::default() })
            .await
            .unwrap();
    }

    pub async fn try_ask(&self, query: Value) -> Result<QueryResponse> {
        self.app.0.call(QueryRequest { query_json: query.to_string().into() }).await
    }

    pub async fn ask(&self, query: Value) -> QueryResponse {
        self.try_ask(query).await.unwrap()
    }

    pub async fn names(&self, query: Value) -> Vec<String> {
        self.ask(query).await.records.iter().map(name).collect()
    }

    pub async fn try_index(
        &self,
        label: &str,
        kind: IndexKind,
        fields: &[&str],
    ) -> Result<CreateIndexResponse> {
        let (label, fields) = (label.into(), fields.iter().map(|field| field.to_string()).collect());
        self.admin.call(CreateIndexRequest { label, kind: kind.into(), fields, ..Default::default() }).await
    }

    pub async fn index(&self, kind: IndexKind, fields: &[&str]) {
        self.try_index("Item", kind, fields).await.unwrap();
        self.indexed().await;
    }

    pub async fn indexes(&self) -> Vec<Index> {
        self.admin.call(ListIndexesRequest::default()).await.unwrap().indexes
    }

    pub async fn indexed(&self) {
        until("indexes to be ready", async || self.indexes().await.iter().all(|index| index.ready)).await;
    }

    pub async fn drop_index(&self, label: &str, name: &str) -> Result<DropIndexResponse> {
        self.admin.call(DropIndexRequest { label: label.into(), name: name.into() }).await
    }
}

pub async fn until(what: &str, condition: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < 3 * PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub fn words(query: &str) -> Value {
    json!({"text": {"query": query}})
}

pub fn near(values: &[f32]) -> Value {
    json!({"vector": {"near": values}})
}
