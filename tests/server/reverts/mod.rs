//! Undoing commits. `releases::random` also holds reverts to the model of releases.

mod any_commit;
mod examples;
mod large;
mod one_commit;
mod rules;

use serde_json::{Value, json};
use telha::Result;
use telha::contracts::v1::*;

use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::searching::{during, with, year};
use crate::working::parsed;

fn undo(tx_time: u64) -> RevertRequest {
    RevertRequest { tx_time: Some(tx_time), confirm: true, ..Default::default() }
}

fn back_to(tx_time: u64) -> RevertRequest {
    RevertRequest { to_tx_time: Some(tx_time), confirm: true, ..Default::default() }
}

/// An upsert from the start of one year, and until that of another.
fn record(id: &str, properties: Value, start: i16, end: Option<i16>) -> RecordInput {
    RecordInput { valid_time: during(start, end), upsert: true, ..input(id, properties) }
}

fn link(kind: &str, from: &str, to: &str) -> RelationshipStandalone {
    let (from_id, to_id, valid_time) = (from.into(), to.into(), during(2000, None));
    RelationshipStandalone {
        r#type: kind.into(),
        from_id,
        to_id,
        valid_time,
        upsert: true,
        ..Default::default()
    }
}

/// `TELHA_TEST_SEEDS` makes a longer run.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("TELHA_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn verify(mut server: Server) {
    server.kill();
    server.offline(&["verify"]).success();
}

impl Tenant {
    /// On a slow machine the job outlasts the call, and the same key then gets the same revert.
    async fn revert(&self, request: RevertRequest) -> Result<RevertResponse> {
        let request = RevertRequest { idempotency_key: fastrand::u64(..).to_string(), ..request };
        loop {
            let reply = self.app.0.write(request.clone()).await?;
            if reply.complete || !request.confirm {
                return Ok(reply);
            }
        }
    }

    async fn commit(&self, batch: BatchWriteRequest) -> Result<u64> {
        Ok(self.app.0.call(batch).await?.tx_time)
    }

    async fn patch_during(&self, id: &str, patch: Value, valid_time: Option<Interval>) -> Result<u64> {
        let (id, properties_json) = (id.into(), bytes(patch));
        let update =
            UpdateRecordRequest { id, properties_json, valid_time, patch: true, ..Default::default() };
        self.commit(BatchWriteRequest { updates: vec![update], ..Default::default() }).await
    }

    async fn delete_during(&self, id: &str, valid_time: Option<Interval>) -> Result<u64> {
        let delete = DeleteRecordRequest { id: id.into(), valid_time, ..Default::default() };
        self.commit(BatchWriteRequest { deletes: vec![delete], ..Default::default() }).await
    }

    async fn load_csv(&self, name: &str, text: &str, options: Value) -> Job {
        self.app
            .succeeded(&self.app.upload(name, "csv", options, text.as_bytes()).await.unwrap().job_id)
            .await
    }

    /// The label needs a policy.
    async fn rename_property(&self, label: &str, from: &str, to: &str) -> u64 {
        let steps_json = bytes(json!([{"rename": {"from": from, "to": to}}]));
        let request = RemediateRequest { label: label.into(), steps_json, ..Default::default() };
        self.app.succeeded(&self.admin.call(request).await.unwrap().job_id).await.tx_time
    }

    /// A record's properties at the start of a year, or null.
    async fn in_year(&self, id: &str, valid: i16, times: Value) -> Value {
        let query = with(json!({"ids": [id], "atValidTime": year(valid)}), times);
        self.properties(query).await.pop().unwrap_or_default()
    }

    async fn source(&self, name: &str) -> Option<Source> {
        let request = ListSourcesRequest { name: name.into(), ..Default::default() };
        self.app.0.call(request).await.unwrap().sources.pop()
    }

    /// What Compare finds over all valid time between a commit and the last, both read at these times.
    async fn differences_since(&self, tx_time: u64, times: Value) -> Vec<Value> {
        let (baseline, mut found) = (with(json!({"atTxTime": tx_time}), times.clone()), Vec::new());
        for kind in ["records", "relationships"] {
            let question =
                json!({"baseline": baseline, "comparison": times, "duringValidTime": {}, "of": kind});
            let mut pages = self.app.0.pages(CompareRequest { compare_json: bytes(question) });
            while let Some(page) = pages.next_page().await.unwrap() {
                let delta = parsed(&page.delta_json);
                found.extend(
                    ["added", "removed", "modified"]
                        .iter()
                        .flat_map(|list| delta[list].as_array().unwrap().clone()),
                );
            }
        }
        found
    }
}
