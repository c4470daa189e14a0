//! An engine in this process, with one tenant.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use telha::auth::Caller;
use telha::clock::Clock;
use telha::contracts::Audience;
use telha::contracts::v1::*;
use telha::engine::Engine;
use telha::settings::Settings;
use telha::store::{LmdbStore, Space, Store};
use tempfile::TempDir;

use crate::frame::{caller, space_of};
use crate::store_probe::ProbeStore;

pub struct Rig {
    pub engine: Arc<Engine>,
    pub clock: Clock,
    pub app: Caller,
    pub admin: Caller,
    _directory: TempDir,
}

impl Rig {
    pub fn over(store: Arc<dyn Store>, settings: Settings, directory: TempDir) -> Self {
        let clock = Clock::system();
        let engine = Engine::open(store, clock.clone(), settings).unwrap();
        let [app, admin] = [Audience::App, Audience::Admin].map(|audience| caller("tenant", "org", audience));
        Self { engine, clock, app, admin, _directory: directory }
    }

    /// With a store that counts what is asked of it.
    pub fn probed(settings: Settings) -> (Self, Arc<ProbeStore>) {
        let directory = tempfile::tempdir().unwrap();
        let probe = ProbeStore::new(Arc::new(LmdbStore::open(directory.path()).unwrap()), 0);
        (Self::over(probe.clone(), settings, directory), probe)
    }

    /// Writes `label/0`, `label/1` and so on, and gives the last commit's time.
    pub async fn load(&self, label: &str, documents: impl IntoIterator<Item = Value>) -> u64 {
        let record = |(number, document): (usize, Value)| RecordInput {
            id: Some(format!("{label}/{number}")),
            labels: vec![label.into()],
            properties_json: document.to_string().into(),
            upsert: true,
            ..Default::default()
        };
        let mut tx_time = 0;
        for records in documents.into_iter().enumerate().map(record).collect::<Vec<_>>().chunks(5_000) {
            tx_time = self.write(BatchWriteRequest { records: records.to_vec(), ..Default::default() }).await;
        }
        tx_time
    }

    pub async fn space(&self) -> Space {
        space_of(&self.engine, &self.app).await
    }

    pub async fn write(&self, batch: BatchWriteRequest) -> u64 {
        self.engine.call(&self.app, batch).await.unwrap().tx_time
    }

    /// Returns once the index is ready.
    pub async fn try_index(&self, label: &str, fields: &[&str]) -> telha::Result<()> {
        let fields = fields.iter().map(|field| field.to_string()).collect();
        self.engine
            .call(&self.admin, CreateIndexRequest { label: label.into(), fields, ..Default::default() })
            .await?;
        while self
            .engine
            .call(&self.admin, ListIndexesRequest::default())
            .await?
            .indexes
            .iter()
            .any(|index| !index.ready)
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    pub async fn page(&self, query: &Value) -> telha::Result<QueryResponse> {
        self.engine.call(&self.app, QueryRequest { query_json: query.to_string().into() }).await
    }

    pub async fn pages(&self, mut query: Value) -> Vec<QueryResponse> {
        let mut pages = Vec::new();
        loop {
            let page = self.page(&query).await.unwrap_or_else(|error| panic!("{query}: {error}"));
            query["cursor"] = page.next_cursor.clone().into();
            pages.push(page);
            if query["cursor"].is_null() {
                return pages;
            }
            assert!(pages.len() < 10_000, "{query} never ends");
        }
    }

    /// The properties of every record that the query finds.
    pub async fn properties(&self, query: Value) -> Vec<Value> {
        let records = self.pages(query).await.into_iter().flat_map(|page| page.records);
        records.map(|record| serde_json::from_slice(&record.properties_json).unwrap()).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.engine.close().unwrap();
    }
}
