//! A tenant, its administrator and the operator, as the tests of governance play them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use telha::Result;
use telha::client::Client;
use telha::contracts::Audience;
use telha::contracts::v1::*;

use crate::harness::Server;
use crate::working::{App, PATIENCE, parsed};

pub struct Tenant {
    pub name: String,
    pub app: App,
    pub admin: Client,
    pub operator: Client,
}

pub fn bytes(json: Value) -> Vec<u8> {
    json.to_string().into()
}

/// Its label is the part of the id before the slash.
pub fn input(id: &str, properties: Value) -> RecordInput {
    let labels = vec![id.split('/').next().unwrap().into()];
    RecordInput { id: Some(id.into()), labels, properties_json: bytes(properties), ..Default::default() }
}

impl Tenant {
    pub async fn of(server: &Server, name: &str) -> Self {
        Self {
            name: name.into(),
            app: App::of(server, name).await,
            admin: server.client_for(name, Audience::Admin).await,
            operator: server.client_for(name, Audience::Operator).await,
        }
    }

    pub async fn write(&self, records: Vec<RecordInput>) -> Result<u64> {
        Ok(self.app.0.call(CreateRecordsRequest { records, ..Default::default() }).await?.tx_time)
    }

    pub async fn create(&self, id: &str, properties: Value) -> Result<u64> {
        self.write(vec![input(id, properties)]).await
    }

    pub async fn upsert(&self, id: &str, properties: Value) -> Result<u64> {
        self.write(vec![RecordInput { upsert: true, ..input(id, properties) }]).await
    }

    pub async fn patch(&self, id: &str, patch: Value) -> Result<UpdateRecordResponse> {
        let properties_json = bytes(patch);
        self.app
            .0
            .call(UpdateRecordRequest { id: id.into(), properties_json, patch: true, ..Default::default() })
            .await
    }

    pub async fn properties(&self, query: Value) -> Vec<Value> {
        self.app.records(query).await.unwrap().iter().map(|record| parsed(&record.properties_json)).collect()
    }

    pub async fn history(&self, id: &str) -> Result<Vec<RecordVersion>> {
        Ok(self
            .app
            .0
            .call(GetHistoryRequest { id: id.into(), limit: 10_000, ..Default::default() })
            .await?
            .versions)
    }

    pub async fn set_policy(&self, label: &str, schema: Value) -> Result<u64> {
        let request =
            SetPolicyRequest { label: label.into(), json_schema: bytes(schema), ..Default::default() };
        Ok(self.admin.call(request).await?.policy.unwrap().version)
    }

    pub async fn set_quota(&self, [max_records, max_bytes, max_calls_per_second]: [Option<u64>; 3]) {
        let (tenant_id, organization_id) = (self.name.clone(), "default".into());
        let request =
            SetQuotaRequest { tenant_id, organization_id, max_records, max_bytes, max_calls_per_second };
        self.operator.call(request).await.unwrap();
    }

    pub async fn usage(&self) -> (u64, u64) {
        let usage = self.admin.call(GetSchemaCapabilitiesRequest {}).await.unwrap().usage.unwrap();
        (usage.records, usage.bytes)
    }

    /// A file of people, keyed by `key`. `options` are added to those.
    pub async fn load(&self, name: &str, csv: &str, mut options: Value) -> Job {
        (options["label"], options["key"]) = ("Person".into(), json!(["key"]));
        self.ended(&self.app.upload(name, "csv", options, csv.as_bytes()).await.unwrap().job_id).await
    }

    pub async fn ended(&self, job_id: &str) -> Job {
        self.app.job_when(job_id, |job| job.finished_time > 0).await
    }

    /// Of a job that must succeed.
    pub async fn stats(&self, job_id: &str) -> Value {
        let job = self.ended(job_id).await;
        assert_eq!(job.state(), JobState::Succeeded, "{job:?}");
        parsed(&job.stats_json)
    }

    pub async fn erase(&self, id: &str) -> Value {
        let reply = self
            .admin
            .call(EraseRecordRequest { id: id.into(), confirm: true, ..Default::default() })
            .await
            .unwrap();
        self.stats(&reply.job_id).await
    }

    pub async fn erase_source(&self, source_id: &str) -> Value {
        let request = EraseSourceRequest { source_id: source_id.into(), confirm: true, ..Default::default() };
        self.stats(&self.admin.call(request).await.unwrap().job_id).await
    }

    pub async fn delete(&self, confirm: bool) -> Result<()> {
        let request =
            DeleteTenantRequest { tenant_id: self.name.clone(), organization_id: "default".into(), confirm };
        let (request, started) =
            (GetAdminJobRequest { job_id: self.operator.call(request).await?.job_id }, Instant::now());
        while self.operator.call(request.clone()).await?.job.unwrap().state() != JobState::Succeeded {
            assert!(started.elapsed() < PATIENCE);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// Waits until the server has done all of its own jobs.
    pub async fn settle(&self) {
        for job in self.app.0.call(ListJobsRequest::default()).await.unwrap().jobs {
            if !job.kind.contains(':') {
                self.ended(&job.id).await;
            }
        }
    }
}
