//! An erasure costs what its subject wrote, counted in entries read, however much else the tenant holds.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use telha::contracts::v1::*;
use telha::jobs::{Job, JobId, JobStatus};
use telha::settings::Settings;
use tokio::time::sleep;

use crate::rig::Rig;
use crate::store_probe::ProbeStore;

const SOURCES: u64 = 200;
const RECORDS: u64 = 3_000;
/// Each cost is the least of this many, since background work is counted too.
const TRIES: u64 = 3;

struct Scene {
    rig: Rig,
    probe: Arc<ProbeStore>,
}

impl Scene {
    /// Uploads a file of people, and gives the ids of its source and its job.
    async fn upload(&self, name: &str, rows: &str) -> IngestResponse {
        let upload = IngestRequest {
            source_name: name.into(),
            format: "csv".into(),
            options_json: r#"{"label": "Person", "key": "key", "confirm": true}"#.into(),
            content: format!("key,age\n{rows}").into(),
            ..Default::default()
        };
        self.rig.engine.upload(&self.rig.app, stream::iter([Ok(upload)]).boxed()).await.unwrap()
    }

    /// Waits for a job without being counted, and gives its statistics.
    async fn stats(&self, job_id: &str) -> Value {
        let id = JobId::parse(job_id).unwrap();
        loop {
            let job = Job::get(&*self.probe.inner.snapshot(id.space).unwrap(), id).unwrap();
            if job.state.is_finished() {
                assert_eq!(job.state, JobStatus::Succeeded, "{}", job.failure_reason);
                return serde_json::from_slice(&job.stats_json).unwrap();
            }
            sleep(Duration::from_millis(2)).await;
        }
    }

    /// Loads each edition in turn, then erases the source. Gives the entries read, and the ids erased.
    async fn erase_source(&self, name: &str, editions: impl Iterator<Item = String>) -> (u64, Value) {
        let mut source_id = String::new();
        for rows in editions {
            let uploaded = self.upload(name, &rows).await;
            self.stats(&uploaded.job_id).await;
            source_id = uploaded.source_id;
        }
        self.probe.take_counts();
        let reply = self
            .rig
            .engine
            .call(&self.rig.admin, EraseSourceRequest { source_id, confirm: true, ..Default::default() })
            .await;
        let stats = self.stats(&reply.unwrap().job_id).await;
        (self.probe.take_counts().rows, stats["erased"].clone())
    }

    /// Gives the entries read, and the number of sources scrubbed.
    async fn erase(&self, id: String) -> (u64, Value) {
        self.probe.take_counts();
        let reply = self
            .rig
            .engine
            .call(&self.rig.admin, EraseRecordRequest { id, confirm: true, ..Default::default() })
            .await;
        let stats = self.stats(&reply.unwrap().job_id).await;
        (self.probe.take_counts().rows, stats["sources"].clone())
    }
}

async fn least(what: &str, expected: u64, erase: impl AsyncFn(u64) -> (u64, Value)) -> u64 {
    let mut least_rows = u64::MAX;
    for number in 0..TRIES {
        let (rows, count) = erase(number).await;
        assert_eq!(count, expected, "{what}");
        least_rows = least_rows.min(rows);
    }
    eprintln!("erasing {what} read {least_rows} entries");
    least_rows
}

#[tokio::test]
async fn an_erasure_reads_neither_the_other_records_nor_the_other_sources() {
    let (rig, probe) = Rig::probed(Settings::default());
    let scene = Scene { rig, probe };
    let person = |number| json!({"age": number});
    scene.rig.load("Person", (0..RECORDS).map(person)).await;
    scene
        .rig
        .engine
        .call(
            &scene.rig.admin,
            SetPolicyRequest {
                label: "Person".into(),
                json_schema: r#"{"properties": {"age": {"minimum": 0}}}"#.into(),
                ..Default::default()
            },
        )
        .await
        .unwrap();
    // Each source has a row that it wrote, and one that it set aside.
    let mut uploads = Vec::new();
    for number in 0..SOURCES {
        uploads.push(scene.upload(&number.to_string(), &format!("good{number},30\nbad{number},-1\n")).await);
    }
    for upload in uploads {
        assert_eq!(scene.stats(&upload.job_id).await["setAside"], 1);
    }

    let row = least("a row", 1, async |number| scene.erase(format!("Person/good{number}")).await).await;
    let letter =
        least("a dead letter", 1, async |number| scene.erase(format!("Person/bad{number}")).await).await;
    let long = least("a long history", 0, async |number| {
        for version in 0..6 {
            scene
                .rig
                .load(&format!("Long{number}"), [json!({"text": version.to_string().repeat(1_000_000)})])
                .await;
        }
        scene.erase(format!("Long{number}/0")).await
    })
    .await;
    let small = least("a source of one row", 1, async |number| {
        scene.erase_source("small", [format!("small{number},1\n")].into_iter()).await
    })
    .await;
    // Each edition drops the row of the one before.
    const EDITIONS: u64 = 20;
    let revised = least("a source of many versions", EDITIONS, async |number| {
        scene.erase_source("revised", (0..EDITIONS).map(|edition| format!("r{number}x{edition},1\n"))).await
    })
    .await;
    assert!([row, letter, long, small].iter().all(|rows| *rows < SOURCES));
    assert!(revised < small + EDITIONS * 30);
    assert_eq!(scene.rig.properties(json!({"find": "Person"})).await.len() as u64, RECORDS + SOURCES - TRIES);
}
