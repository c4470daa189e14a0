//! Staged commits, one transaction at a time: a large source version, a migration, and the deletion of a hub.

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
use telha::graph::{Id, Reader, State, tag};
use telha::jobs::{JobId, Queue};
use telha::operations::unfinished_removals;
use telha::schema::Policy;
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

/// A job that waits at the gate would keep a failed test from ending.
impl Drop for Scene {
    fn drop(&mut self) {
        self.open();
    }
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
        let options_json = r#"{"confirm": true}"#.into();
        let upload = stream::iter([Ok(IngestRequest {
            source_name,
            format,
            options_json,
            content,
            ..Default::default()
        })]);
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

    fn held_count(&self) -> usize {
        self.gate.held.lock().as_ref().map_or(0, Vec::len)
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

    async fn fail(&self, id: JobId) {
        let queue = Queue::start(self.store(), Clock::system(), Settings::default().jobs).unwrap();
        let jobs = queue.writer(id.space);
        let fail = self.store().write(id.space, move |transaction| {
            let mut job = telha::jobs::Job::get(transaction, id)?;
            jobs.fail(transaction, &mut job, "on purpose", true)
        });
        fail.await.unwrap();
        queue.close();
    }

    async fn source_id(&self) -> String {
        self.engine.call(&self.app, ListSourcesRequest::default()).await.unwrap().sources.remove(0).id
    }

    /// Gives the id of the job.
    async fn erase_source(&self, source_id: &str) -> String {
        let erase = EraseSourceRequest { source_id: source_id.into(), confirm: true, ..Default::default() };
        self.engine.call(&caller("acme", "eu", Audience::Admin), erase).await.unwrap().job_id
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
        let mut queries = Vec::from_iter(indexed.into_iter().chain(all).enumerate());
        while let Some((number, mut query)) = queries.pop() {
            query["limit"] = 10_000.into();
            let page = self
                .engine
                .call(&self.app, QueryRequest { query_json: query.to_string().into() })
                .await
                .unwrap();
            assert_eq!(page.stats.unwrap().plan.contains("index "), number < 3);
            if let Some(cursor) = page.next_cursor {
                query["cursor"] = cursor.into();
                queries.push((number, query));
            }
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

    scene.fail(JobId::parse(&job_id).unwrap()).await;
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

/// The publication's thread is kept waiting, so that it cannot undo its own stage.
#[tokio::test]
async fn erasing_a_source_takes_the_rows_that_its_failed_publication_left_staged() {
    let scene = Scene::new().await;
    let head_count = || scene.gate.snapshot(Space(1)).unwrap().scan(Scan::prefix([tag::RECORD_HEAD])).count();
    scene.shut();
    let id = JobId::parse(&scene.submit(2).await).unwrap();
    while head_count() == ROWS as usize {
        scene.step().await;
    }
    until(async || scene.gate.held.lock().as_ref().is_some_and(|held| !held.is_empty())).await;
    let waiting = scene.gate.held.lock().take().unwrap();
    scene.fail(id).await;

    let job_id = scene.erase_source(&scene.source_id().await).await;
    until(async || scene.has_succeeded(&job_id).await).await;
    let snapshot = scene.gate.snapshot(Space(1)).unwrap();
    for tag in [tag::RECORD_HEAD, tag::RELATIONSHIP_HEAD, tag::BODY, tag::INDEX_ENTRY] {
        assert_eq!(snapshot.scan(Scan::prefix([tag])).count(), 0, "{tag:x}");
    }
    assert!(!scene.has_open_stage());
    waiting.into_iter().for_each(|(_, write)| write.finish(Err(StoreError::Closed)));
}

#[tokio::test]
async fn a_failed_erasure_of_a_source_is_unfinished_only_until_it_is_repeated() {
    let scene = Scene::new().await;
    let source_id = scene.source_id().await;
    scene.shut();
    scene.fail(JobId::parse(&scene.erase_source(&source_id).await).unwrap()).await;
    scene.open();
    let unfinished = || std::thread::scope(|scope| scope.spawn(|| unfinished_removals(scene.store())).join());
    assert_eq!(unfinished().unwrap().unwrap().len(), 1);
    let job_id = scene.erase_source(&source_id).await;
    until(async || scene.has_succeeded(&job_id).await).await;
    assert_eq!(unfinished().unwrap().unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_failed_erasure_of_a_record_is_unfinished_only_until_it_is_repeated() {
    let (scene, admin) = (Scene::new().await, caller("acme", "eu", Audience::Admin));
    let request = EraseRecordRequest { id: "Row/7".into(), confirm: true, ..Default::default() };
    let erase = async || scene.engine.call(hurried(&admin), request.clone()).await.unwrap().job_id;
    scene.shut();
    scene.fail(JobId::parse(&erase().await).unwrap()).await;
    scene.open();
    let unfinished = || std::thread::scope(|scope| scope.spawn(|| unfinished_removals(scene.store())).join());
    assert_eq!(unfinished().unwrap().unwrap().len(), 1);
    let job_id = erase().await;
    until(async || scene.has_succeeded(&job_id).await).await;
    assert_eq!(unfinished().unwrap().unwrap(), [""; 0]);
}

fn week(number: u64) -> Option<Interval> {
    let start = 30 * YEAR_MICROS + number * 7 * 86_400_000_000;
    Some(Interval { start, end: Some(start + 7 * 86_400_000_000), ..Default::default() })
}

impl Scene {
    async fn upsert(&self, id: &str, versions: impl IntoIterator<Item = (Option<Interval>, Value)>) {
        let record = |(valid_time, properties): (_, Value)| RecordInput {
            id: Some(id.into()),
            labels: vec!["Row".into()],
            properties_json: properties.to_string().into(),
            valid_time,
            upsert: true,
            ..Default::default()
        };
        let records = versions.into_iter().map(record).collect();
        self.engine.call(&self.app, CreateRecordsRequest { records, ..Default::default() }).await.unwrap();
    }

    /// Gives `Row/1` more relationships than one step ends, and gives the call that deletes it if it stays unchanged.
    async fn make_hub(&self) -> DeleteRecordRequest {
        let (from_id, to_id, valid_time) = ("Row/1".into(), "Row/3".into(), week(5));
        let link =
            RelationshipStandalone { r#type: "TO".into(), from_id, to_id, valid_time, ..Default::default() };
        let mut expected_tx_time = None;
        for _ in 0..2 {
            let batch = BatchWriteRequest { relationships: vec![link.clone(); 5_100], ..Default::default() };
            expected_tx_time = Some(self.engine.call(&self.app, batch).await.unwrap().tx_time);
        }
        DeleteRecordRequest { id: "Row/1".into(), valid_time, expected_tx_time, ..Default::default() }
    }

    /// Steps until the stage has been opened and closed, and gives the number of steps in between.
    async fn step_through(&self, mut between: impl AsyncFnMut(u64)) -> u64 {
        for steps in 0.. {
            self.step().await;
            if !self.has_open_stage() {
                self.open();
                return steps;
            }
            between(steps).await;
        }
        unreachable!()
    }
}

/// Two histories take several steps each. Both are written to between all steps, one comes to break the policy after
/// it has been staged, and the other breaks it for a while.
#[tokio::test]
async fn a_migration_of_long_histories_comes_to_what_it_would_after_all_that_was_written_meanwhile() {
    let (scene, twin, admin) =
        (Scene::new().await, Scene::new().await, caller("acme", "eu", Audience::Admin));
    let migrate = async |scene: &Scene| {
        let policy =
            SetPolicyRequest { label: "Row".into(), json_schema: b"{}".into(), ..Default::default() };
        scene.engine.call(&admin, policy).await.unwrap();
        let request = MigrateSchemaRequest {
            label: "Row".into(),
            json_schema: json!({"properties": {"bad": false}}).to_string().into(),
            steps_json: json!([{"rename": {"from": "row", "to": "number"}}]).to_string().into(),
            ..Default::default()
        };
        scene.engine.call(&admin, request).await.unwrap().job_id
    };
    for scene in [&scene, &twin] {
        for id in ["Row/spoilt", "Row/mended"] {
            scene
                .upsert(id, (0..2_700).map(|row| (week(row % 300), json!({"row": row, "n": row % 3}))))
                .await;
        }
    }
    scene.shut();
    let job_id = migrate(&scene).await;
    let between = async |step: u64| {
        for scene in [&scene, &twin] {
            scene.interfere(step).await;
            for (id, is_bad) in [("Row/spoilt", step >= 8), ("Row/mended", (7..10).contains(&step))] {
                let future = json!({if is_bad { "bad" } else { "row" }: step});
                let past = json!({if step.is_multiple_of(2) { "row" } else { "other" }: step, "n": 2});
                scene.upsert(id, [(week(283 - step % 3), past), (week(9_000), future)]).await;
            }
        }
        if step % 6 == 5 {
            assert_same(scene.view().await, twin.view().await);
        }
    };
    let steps = scene.step_through(between).await;
    assert!(steps > 10, "only {steps} steps");
    let mut figures = Vec::new();
    for (scene, job_id) in [(&scene, job_id), (&twin, migrate(&twin).await)] {
        until(async || scene.has_succeeded(&job_id).await).await;
        let job = scene.engine.call(&scene.app, GetJobRequest { job_id }).await.unwrap().job.unwrap();
        let stats: Value = serde_json::from_slice(&job.stats_json).unwrap();
        figures.push([stats["changed"].clone(), stats["failing"].clone()]);
    }
    assert_eq!((&figures[0], &figures[0][1]), (&figures[1], &json!(1)));
    assert_same(scene.view().await, twin.view().await);
}

#[tokio::test]
async fn a_hub_that_is_written_while_it_is_being_deleted_is_checked_last_and_left_without_trace() {
    let scene = Scene::new().await;
    let deletion = scene.make_hub().await;
    scene.shut();
    let mut stored = BTreeSet::new();
    let between = async |step| {
        if step == 0 {
            scene.upsert("Row/1", [(week(1), json!({}))]).await;
            stored = scene.stored();
        }
    };
    let (refusal, steps) = tokio::join!(scene.engine.call(&scene.app, deletion), scene.step_through(between));
    assert_eq!((refusal.unwrap_err().reason(), steps > 8), (telha::contracts::Reason::VersionConflict, true));
    assert_same(scene.stored(), stored);
}

#[tokio::test]
async fn a_hub_does_not_wait_for_the_stage_that_a_job_has() {
    let scene = Scene::new().await;
    let deletion = scene.make_hub().await;
    scene.shut();
    scene.submit(2).await;
    scene.step().await;
    let relationship_spans = async || scene.view().await.iter().filter(|line| line.starts_with("4 ")).count();
    let before = relationship_spans().await;
    scene.engine.call(&scene.app, deletion).await.unwrap();
    assert!(scene.has_open_stage());
    // The hub's one other relationship is cut in two.
    assert_eq!(relationship_spans().await, before - 10_200 + 1);
}

#[tokio::test]
async fn a_hub_does_not_wait_for_a_job_that_takes_the_stage_just_before_it() {
    let scene = Scene::new().await;
    let deletion = scene.make_hub().await;
    scene.shut();
    let overtake = async {
        until(async || scene.held_count() == 1).await;
        scene.submit(2).await;
        until(async || scene.held_count() == 2).await;
        scene.gate.held.lock().as_mut().unwrap().reverse();
        scene.step().await;
        scene.step().await;
    };
    let (deleted, ()) = tokio::join!(scene.engine.call(&scene.app, deletion), overtake);
    deleted.unwrap();
    assert!(scene.has_open_stage());
}

/// Each thread would hand the gate a write that opens the stage.
#[tokio::test]
async fn the_large_deletions_of_a_tenant_share_one_thread_even_if_their_callers_leave() {
    let scene = Scene::new().await;
    let deletion = scene.make_hub().await;
    scene.shut();
    tokio::select! {
        _ = scene.engine.call(&scene.app, deletion.clone()) => unreachable!(),
        () = until(async || scene.held_count() == 1) => {}
    }
    let calls =
        futures_util::future::join_all((0..4).map(|_| scene.engine.call(&scene.app, deletion.clone())));
    let look = async {
        for _ in 0..20 {
            scene.store().write(Space(1), |_| Ok::<_, StoreError>(())).await.unwrap();
            sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(scene.held_count(), 1);
        scene.open();
    };
    for refusal in tokio::join!(calls, look).0 {
        assert_eq!(refusal.unwrap_err().reason(), telha::contracts::Reason::VersionConflict);
    }
}

impl Scene {
    /// Starts to remediate `Row`, and stops after the first step that stages anything.
    async fn stage_remediation(&self, steps: Value) -> String {
        let (admin, label) = (caller("acme", "eu", Audience::Admin), String::from("Row"));
        let stored = self.stored().len();
        self.shut();
        let remediate =
            RemediateRequest { label, steps_json: steps.to_string().into(), ..Default::default() };
        let job_id = self.engine.call(&admin, remediate).await.unwrap().job_id;
        while self.stored().len() == stored {
            self.step().await;
        }
        assert!(self.has_open_stage());
        job_id
    }

    /// Lets the job end, and gives why it failed.
    async fn failure(&self, job_id: &str) -> String {
        let job = async || {
            self.engine.call(&self.app, GetJobRequest { job_id: job_id.into() }).await.unwrap().job.unwrap()
        };
        self.open();
        until(async || job().await.finished_time > 0).await;
        assert!(!self.has_open_stage());
        assert_eq!(self.gate.snapshot(Space(1)).unwrap().scan(Scan::prefix([tag::STAGE_OWNER])).count(), 1);
        job().await.failure_reason
    }

    async fn make_unique(&self, field: &str) {
        let index = CreateIndexRequest {
            label: "Row".into(),
            fields: vec![field.into()],
            unique: true,
            ..Default::default()
        };
        let made = self.engine.call(&caller("acme", "eu", Audience::Admin), index).await.unwrap();
        assert!(made.index.unwrap().ready, "it is small enough for the call to build it");
    }
}

/// The migration gives the value to the label's first record, in its first step.
#[tokio::test]
async fn a_direct_write_takes_a_unique_value_that_is_only_staged_and_the_stage_then_fails() {
    for (is_given_up, is_indexed_late) in [(false, false), (true, false), (false, true)] {
        let scene = Scene::new().await;
        if !is_indexed_late {
            scene.make_unique("code").await;
        }
        let policy =
            SetPolicyRequest { label: "Row".into(), json_schema: b"{}".into(), ..Default::default() };
        scene.engine.call(&caller("acme", "eu", Audience::Admin), policy).await.unwrap();
        scene.upsert("Row/0", [(week(0), json!({"old": "x"}))]).await;
        let job_id = scene.stage_remediation(json!([{"rename": {"from": "old", "to": "code"}}])).await;
        scene.upsert("Row/rival", [(week(0), json!({"code": "x"}))]).await;
        if is_given_up {
            scene.upsert("Row/rival", [(week(0), json!({"code": "y"}))]).await;
        }
        if is_indexed_late {
            scene.make_unique("code").await;
        }
        let failure = scene.failure(&job_id).await;
        assert_eq!(failure.contains("unique index"), !is_given_up, "{failure}");
        let holders = scene.view().await.into_iter().filter(|seen| seen.starts_with('3'));
        assert_eq!(holders.filter(|seen| seen.contains(r#"code\":\"x"#)).count(), 1);
    }
}

/// The second version adds `Row/2302`, and withdraws `Row/0` before its last step.
#[tokio::test]
async fn a_direct_write_beneath_a_stage_is_kept_from_it_by_an_append_only_label_or_a_protecting_type() {
    for protect_target in [false, true] {
        let scene = Scene::new().await;
        let policy = SetPolicyRequest {
            label: "Kept".into(),
            append_only: Some(!protect_target),
            protect_target,
            ..Default::default()
        };
        scene.engine.call(&caller("acme", "eu", Audience::Admin), policy).await.unwrap();
        let versions = || {
            let snapshot = scene.gate.snapshot(Space(1)).unwrap();
            Reader::new(&*snapshot).head_of(Id::named("Row/0")).unwrap().unwrap().count
        };
        scene.shut();
        let job_id = scene.submit(2).await;
        while versions() == 1 {
            scene.step().await;
        }
        let (id, labels) = (Some("Row/2302".into()), vec!["Kept".into()]);
        let link =
            RelationshipInput { r#type: "Kept".into(), target_id: "Row/0".into(), ..Default::default() };
        let record =
            RecordInput { id, labels, relationships: vec![link], valid_time: week(60), ..Default::default() };
        scene
            .engine
            .call(&scene.app, CreateRecordsRequest { records: vec![record], ..Default::default() })
            .await
            .unwrap();
        let view = scene.view().await;
        let failure = scene.failure(&job_id).await;
        assert!(failure.contains(if protect_target { "protects it" } else { "is append-only" }), "{failure}");
        assert_same(scene.view().await, view);
    }
}

#[tokio::test]
async fn a_stored_policy_with_an_unknown_keyword_is_still_kept() {
    let scene = Scene::new().await;
    let policy = Policy::new("Row".into(), b"{}", None).unwrap();
    let policy = Policy { schema_json: br#"{"requried":["a"],"required":["b"]}"#.into(), ..policy };
    scene.store().write(Space(1), move |transaction| policy.save(transaction)).await.unwrap();
    scene.upsert("Row/new", [(None, json!({"b": 1}))]).await;
    let record = RecordInput { labels: vec!["Row".into()], ..Default::default() };
    let refusal = scene
        .engine
        .call(&scene.app, CreateRecordsRequest { records: vec![record], ..Default::default() })
        .await;
    assert_eq!(refusal.unwrap_err().details().pointer.as_deref(), Some("/b"));
    let job_id = scene.stage_remediation(json!([{"setDefault": {"path": "b", "value": 1}}])).await;
    assert_eq!(scene.failure(&job_id).await, "");
}
