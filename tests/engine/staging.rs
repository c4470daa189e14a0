//! A large source version, stepped through its publication one transaction at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use telha::auth::{Authenticator, Caller};
use telha::clock::Clock;
use telha::contracts::Audience;
use telha::contracts::token::{Identity, Key};
use telha::contracts::v1::*;
use telha::engine::Engine;
use telha::graph::{State, tag};
use telha::jobs::{JobId, Queue};
use telha::settings::Settings;
use telha::store::{LmdbStore, Scan, Space, Store, StoreError};
use tokio::time::{Instant, sleep};

use crate::frame::{caller, hurried};
use crate::store_probe::ProbeStore;

/// Enough for two steps of nodes.
const ROWS: u64 = 2_300;
const YEAR_MICROS: u64 = 365 * 86_400_000_000;

struct Scene {
    gate: Arc<ProbeStore>,
    engine: Arc<Engine>,
    app: Caller,
    _directory: tempfile::TempDir,
}

async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !is_so().await {
        assert!(started.elapsed() < Duration::from_secs(120));
        sleep(Duration::from_millis(5)).await;
    }
}

/// The second version drops every third row of the first, changes the next, dates some of the rest
/// earlier, and adds some.
fn rows(version: u64) -> Value {
    let numbers = (0..ROWS * version).filter(|row| version == 1 || row % 3 > 0 && *row < ROWS + 1200);
    let since = json!({"start": "2000-01-01"});
    let node = |row: u64| {
        let since = if version == 2 && row % 6 == 5 { &json!({"start": "1999-01-01"}) } else { &since };
        let properties = json!({"row": row, "n": if row % 3 == 1 { version } else { 1 }});
        json!({"id": format!("Row/{row}"), "labels": ["Row"], "properties": properties, "validTime": since})
    };
    let edge = |row: u64| json!({"type": "NEXT", "fromId": format!("Row/{row}"), "toId": "Row/2", "validTime": since});
    json!({"nodes": numbers.clone().map(node).collect::<Value>(), "edges": numbers.filter(|row| row % 50 == 1).map(edge).collect::<Value>()})
}

impl Scene {
    /// With an index, and the first version published.
    async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let gate = ProbeStore::stepped(Arc::new(LmdbStore::open(directory.path()).unwrap()));
        let engine = Engine::open(gate.clone(), Clock::system(), Settings::default()).unwrap();
        let scene = Self { gate, engine, app: caller("acme", "eu", Audience::App), _directory: directory };
        let index =
            CreateIndexRequest { label: "Row".into(), fields: vec!["n".into()], ..Default::default() };
        scene.engine.call(&caller("acme", "eu", Audience::Admin), index).await.unwrap();
        let job_id = scene.submit(1).await;
        until(async || scene.has_succeeded(&job_id).await).await;
        until(async || {
            scene.engine.call(&scene.app, ListIndexesRequest::default()).await.unwrap().indexes[0].ready
        })
        .await;
        scene
    }

    /// Returns once the version is accepted.
    async fn submit(&self, version: u64) -> String {
        let (key, clock) = (Key::new([7; 32]), Clock::system());
        let token = Identity::new(Audience::Worker, None, Some("w")).unwrap().sign(&key, clock.now_seconds());
        let worker =
            Authenticator::new(vec![key], Duration::from_secs(300), clock).verify(token.as_bytes()).unwrap();
        let (source_name, format, content) = ("a".into(), "notes".into(), vec![version as u8]);
        let upload = stream::iter([Ok(IngestRequest { source_name, format, content, ..Default::default() })]);
        let job_id = self.engine.upload(&self.app, upload.boxed()).await.unwrap().job_id;
        let poll = PollJobsRequest { worker_id: "w".into(), ..Default::default() };
        Box::pin(self.engine.stream(&worker, poll).await.unwrap()).next().await.unwrap().unwrap();
        let result_json = rows(version).to_string().into();
        let result =
            IngestionResult { job_id: job_id.clone(), success: true, result_json, ..Default::default() };
        self.engine.call(hurried(&worker), result).await.unwrap();
        job_id
    }

    async fn has_succeeded(&self, job_id: &str) -> bool {
        let job =
            self.engine.call(&self.app, GetJobRequest { job_id: job_id.into() }).await.unwrap().job.unwrap();
        assert_eq!(job.attempts, 0, "{}", job.failure_reason);
        job.state() == JobState::Succeeded
    }

    fn store(&self) -> Arc<dyn Store> {
        self.gate.clone()
    }

    fn shut(&self) {
        *self.gate.held.lock() = Some(Vec::new());
    }

    /// Commits the job's next write.
    async fn step(&self) {
        until(async || self.gate.held.lock().as_ref().is_some_and(|held| !held.is_empty())).await;
        let (space, write) = self.gate.held.lock().as_mut().unwrap().remove(0);
        self.gate.inner.submit(space, write);
        self.store().write(space, |_| Ok::<_, StoreError>(())).await.unwrap();
    }

    fn open(&self) {
        let held = self.gate.held.lock().take();
        held.into_iter().flatten().for_each(|(space, write)| self.gate.inner.submit(space, write));
    }

    /// Stops the engine with the job part done: nothing more that it writes gets through.
    async fn cut_off(&self) {
        let engine = self.engine.clone();
        let closing = std::thread::spawn(move || engine.close());
        until(async || {
            let held = std::mem::take(self.gate.held.lock().as_mut().unwrap());
            held.into_iter().for_each(|(_, write)| write.finish(Err(StoreError::Closed)));
            closing.is_finished()
        })
        .await;
        self.open();
    }

    fn reopen(&mut self) {
        self.engine = Engine::open(self.store(), Clock::system(), Settings::default()).unwrap();
    }

    /// Every timeline, and what the index finds.
    async fn view(&self) -> Vec<String> {
        let mut seen = Vec::new();
        let indexed = [1, 2, 7]
            .map(|n| json!({"find": "Row", "where": {"n": n}, "atValidTime": "2005-06-01", "select": []}));
        let all = ["records", "relationships"].map(|of| json!({"of": of, "duringValidTime": {}}));
        for (number, mut query) in indexed.into_iter().chain(all).enumerate() {
            query["limit"] = 10_000.into();
            let page = self
                .engine
                .call(&self.app, QueryRequest { query_json: query.to_string().into() })
                .await
                .unwrap();
            assert_eq!((page.next_cursor, page.stats.unwrap().plan.contains("index ")), (None, number < 3));
            let records =
                page.records.into_iter().map(|record| (record.id, record.valid_time, record.properties_json));
            let relationships =
                page.relationships.into_iter().map(|link| (link.from_id, link.valid_time, Vec::new()));
            seen.extend(
                records
                    .chain(relationships)
                    .map(|(id, span, json)| format!("{number} {id} {span:?} {}", json.escape_ascii())),
            );
        }
        seen.sort();
        seen
    }

    /// Writes over rows that the second version drops, changes, keeps and adds.
    async fn interfere(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut batch = BatchWriteRequest::default();
        for _ in 0..40 {
            let (row, year) = (random.u64(3..ROWS + 1200), random.u64(28..38));
            let end = random.bool().then(|| (year + random.u64(1..5)) * YEAR_MICROS);
            let (id, valid_time) = (
                format!("Row/{row}"),
                Some(Interval { start: year * YEAR_MICROS, end, ..Default::default() }),
            );
            if row < ROWS && random.u8(..4) == 0 {
                batch.deletes.push(DeleteRecordRequest { id, valid_time, ..Default::default() });
            } else {
                let (labels, properties_json) =
                    (vec!["Row".into()], json!({"n": 7, "seed": seed}).to_string().into());
                batch.records.push(RecordInput {
                    id: Some(id),
                    labels,
                    properties_json,
                    valid_time,
                    upsert: true,
                    ..Default::default()
                });
            }
        }
        self.engine.call(&self.app, batch).await.unwrap();
    }

    /// The keys of the graph, but for its counters.
    fn stored(&self) -> BTreeSet<String> {
        let snapshot = self.gate.snapshot(Space(1)).unwrap();
        let entries = (tag::ID..=tag::INDEX_ENTRY).flat_map(|tag| snapshot.scan(Scan::prefix([tag])));
        entries.map(|entry| hex::encode(entry.unwrap().0)).collect()
    }

    fn has_open_stage(&self) -> bool {
        State::read(&*self.gate.snapshot(Space(1)).unwrap()).unwrap().open_stage.is_some()
    }
}

#[track_caller]
fn assert_same<T: Ord + std::fmt::Debug>(
    left: impl IntoIterator<Item = T>,
    right: impl IntoIterator<Item = T>,
) {
    let [left, right]: [BTreeSet<T>; 2] = [left.into_iter().collect(), right.into_iter().collect()];
    let differing: Vec<_> = left.symmetric_difference(&right).collect();
    assert!(differing.is_empty(), "{} differ: {:#?}", differing.len(), &differing[..differing.len().min(6)]);
}

/// The twin takes the same writes with no publication under way, and the version after them.
#[tokio::test]
async fn a_version_is_unseen_until_its_last_step_and_lands_after_all_that_was_written_meanwhile() {
    let (scene, twin) = (Scene::new().await, Scene::new().await);
    scene.shut();
    let job_id = scene.submit(2).await;
    let mut steps = 0;
    loop {
        scene.step().await;
        if scene.has_succeeded(&job_id).await {
            break;
        }
        steps += 1;
        scene.interfere(steps).await;
        twin.interfere(steps).await;
        assert_same(scene.view().await, twin.view().await);
    }
    scene.open();
    assert!(steps >= 5, "only {steps} steps");
    let unpublished = twin.view().await;
    let job_id = twin.submit(2).await;
    until(async || twin.has_succeeded(&job_id).await).await;
    assert!(twin.view().await != unpublished);
    assert_same(scene.view().await, twin.view().await);
}

#[tokio::test]
async fn a_publication_that_is_cut_off_is_undone_without_trace_or_finished() {
    let mut scene = Scene::new().await;
    let (stored, view) = (scene.stored(), scene.view().await);
    let cut_off_after_staging = async |scene: &Scene| {
        for _ in 0..5 {
            scene.step().await;
        }
        scene.cut_off().await;
        assert!(scene.has_open_stage() && scene.stored().len() > stored.len());
    };
    scene.shut();
    let job_id = scene.submit(2).await;
    cut_off_after_staging(&scene).await;

    let queue = Queue::start(scene.store(), Clock::system(), Settings::default().jobs).unwrap();
    let id = JobId::parse(&job_id).unwrap();
    let jobs = queue.writer(id.space);
    let fail = scene.store().write(id.space, move |transaction| {
        let mut job = telha::jobs::Job::get(transaction, id)?;
        jobs.fail(transaction, &mut job, "on purpose", true)
    });
    fail.await.unwrap();
    queue.close();
    scene.reopen();
    until(async || !scene.has_open_stage()).await;
    assert_same(scene.view().await, view);
    assert_same(scene.stored(), stored.clone());

    scene.shut();
    let job_id = scene.submit(2).await;
    cut_off_after_staging(&scene).await;
    scene.reopen();
    until(async || scene.has_succeeded(&job_id).await).await;
    let job = scene.engine.call(&scene.app, GetJobRequest { job_id }).await.unwrap().job.unwrap();
    let stats: Value = serde_json::from_slice(&job.stats_json).unwrap();
    assert_eq!([&stats["added"], &stats["changed"], &stats["withdrawn"]], [800 + 16, 767 + 383, 767 + 15]);
}
