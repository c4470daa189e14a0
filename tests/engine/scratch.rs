//! Work that is broken off leaves nothing in the store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use telha::Error;
use telha::auth::Authenticator;
use telha::clock::Clock;
use telha::contracts::Audience;
use telha::contracts::token::{Identity, Key};
use telha::contracts::v1::*;
use telha::engine::Engine;
use telha::graph::tag;
use telha::settings::Settings;
use telha::store::{LmdbStore, Scan, Space, Store};
use tokio::time::{Instant, sleep};

use crate::frame::caller;

/// How many blobs have a key under `tag`.
fn blob_count(store: &dyn Store, tag: u8) -> usize {
    let snapshot = store.snapshot(Space(1)).unwrap();
    snapshot
        .scan(Scan::prefix([tag]))
        .map(|entry| entry.unwrap().0[1..17].to_vec())
        .collect::<BTreeSet<_>>()
        .len()
}

async fn until(store: &dyn Store, stored_and_listed: [usize; 2]) {
    let started = Instant::now();
    loop {
        let counts = [tag::BLOB, tag::SCRATCH].map(|tag| blob_count(store, tag));
        if counts == stored_and_listed {
            return;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "{counts:?}, not {stored_and_listed:?}");
        sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn abandoned_uploads_and_chains_are_collected_and_nothing_else_is() {
    let directory = tempfile::tempdir().unwrap();
    let store: Arc<dyn Store> = Arc::new(LmdbStore::open(directory.path()).unwrap());
    let (clock, mut settings, key) = (Clock::system(), Settings::default(), Key::new([7; 32]));
    (settings.jobs.lease, settings.jobs.max_attempts) = (Duration::from_secs(3600), 1);
    let engine = Engine::open(store.clone(), clock.clone(), settings).unwrap();
    let app = caller("acme", "eu", Audience::App);
    let token = Identity::new(Audience::Worker, None, Some("w")).unwrap().sign(&key, clock.now_seconds());
    let worker = Authenticator::new(vec![key], Duration::from_secs(300), clock.clone())
        .verify(token.as_bytes())
        .unwrap();
    let file = |name: &str, size_bytes| {
        let (source_name, format, content) = (name.into(), "notes".into(), vec![b'x'; size_bytes]);
        stream::iter([Ok(IngestRequest { source_name, format, content, ..Default::default() })])
    };
    const LARGE: usize = 6 << 20;

    let mut stalled = Box::pin(engine.upload(&app, file("stalled", LARGE).chain(stream::pending()).boxed()));
    tokio::select! {
        _ = &mut stalled => panic!("it cannot end"),
        () = until(&*store, [1, 1]) => {}
    }
    engine
        .upload(&app, file("broken", LARGE).chain(stream::iter([Err(Error::input("gone"))])).boxed())
        .await
        .unwrap_err();
    let source_id = engine.upload(&app, file("published", LARGE).boxed()).await.unwrap().source_id;
    assert!(engine.upload(&app, file("published", LARGE).boxed()).await.unwrap().unchanged);
    for name in ["failed", "dropped", "cancelled", "expires"] {
        engine.upload(&app, file(name, 0).boxed()).await.unwrap();
    }

    let poll = PollJobsRequest { worker_id: "w".into(), formats: Vec::new(), max_in_flight: 5 };
    let jobs: Vec<JobPayload> =
        engine.stream(&worker, poll).await.unwrap().take(5).try_collect().await.unwrap();
    let submit = async |job: usize, success, submission: serde_json::Value| {
        let (job_id, result_json) = (jobs[job].job_id.clone(), submission.to_string().into());
        let result = IngestionResult { job_id, success, result_json, ..Default::default() };
        engine.call(&worker, result).await
    };
    for job in 0..5 {
        submit(job, true, json!({"partial": true, "text": "row", "nodes": [{"labels": ["Row"]}]}))
            .await
            .unwrap();
    }
    submit(0, true, json!({"seq": 1})).await.unwrap();
    submit(1, false, json!({})).await.unwrap();
    submit(2, true, json!({})).await.unwrap_err();
    engine.call(&app, CancelJobRequest { job_id: jobs[3].job_id.clone() }).await.unwrap();

    // The published content and text stay; so far, so do the stalled upload and one chain's two blobs.
    until(&*store, [5, 3]).await;
    clock.shift(2 * 3_600_000_000);
    until(&*store, [2, 0]).await;

    let text = engine.call(&app, GetSourceTextRequest { source_id: source_id.clone(), ..Default::default() });
    assert_eq!(text.await.unwrap().text, "row");
    let content =
        engine.stream(&app, GetSourceContentRequest { source_id, source_version: 0 }).await.unwrap();
    assert_eq!(content.map_ok(|piece| piece.content).try_concat().await.unwrap().len(), LARGE);
    engine.close().unwrap();
}
