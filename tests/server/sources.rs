//! Sources, their versions, and connectors.

use futures_util::{TryStreamExt, stream};
use serde_json::json;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};

use crate::harness::Server;
use crate::working::*;

async fn sources(app: &App, request: ListSourcesRequest) -> Vec<Source> {
    app.0.call(request).await.unwrap().sources
}

#[tokio::test]
async fn the_same_upload_queues_nothing_while_its_version_stands() {
    let server = Server::start();
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    let first = app.ingest("a", "one").await;
    let unchanged = IngestResponse { unchanged: true, ..first.clone() };
    assert_eq!(app.ingest("a", "one").await, unchanged);
    worker.submit(&worker.lease().await, &json!({})).await.unwrap();
    assert_eq!(app.ingest("a", "one").await, unchanged);

    let url = json!({"url": "https://example.org/"});
    let changes = [
        (FORMAT, json!({"x": 1}), "one"),
        ("other", json!({"x": 1}), "one"),
        ("other", url.clone(), ""),
        ("other", url, ""),
    ];
    for ((format, options, content), version) in changes.into_iter().zip(2..) {
        let reply = app.upload("a", format, options, content.as_bytes()).await.unwrap();
        assert_eq!(
            (reply.unchanged, reply.source_version, &reply.source_id),
            (false, version, &first.source_id)
        );
    }
    let job_id = app.ingest("b", "").await.job_id;
    app.0.call(CancelJobRequest { job_id }).await.unwrap();
    assert_eq!(app.ingest("b", "").await.source_version, 2);
}

#[tokio::test]
async fn versions_run_in_order_and_an_overtaken_one_cannot_be_retried() {
    let server = Server::start();
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    let uploads = [app.ingest("a", "1").await, app.ingest("a", "2").await, app.ingest("a", "3").await];
    let mut stream = worker.poll(&[], 9).await;
    let first = next(&mut stream).await;
    assert_eq!(app.job(&uploads[1].job_id).await.state(), JobState::Queued);
    worker.submit(&first, &json!({"text": "one", "nodes": [note("old")]})).await.unwrap();
    worker.fail(&next(&mut stream).await, "no", true).await.unwrap();
    assert_eq!(
        reason(app.0.call(RetryJobRequest { job_id: uploads[1].job_id.clone(), confirm: false }).await),
        Reason::StateConflict
    );
    worker.submit(&next(&mut stream).await, &json!({"text": "três", "nodes": [note("new")]})).await.unwrap();
    assert_eq!(app.notes().await, ["new"]);

    let source = sources(&app, ListSourcesRequest::default()).await.remove(0);
    let times: Vec<_> = source.versions.iter().map(|version| (version.version, version.tx_time)).collect();
    let (early, late) =
        (app.job(&uploads[0].job_id).await.tx_time, app.job(&uploads[2].job_id).await.tx_time);
    assert_eq!((source.live_version, times), (3, vec![(3, Some(late)), (2, None), (1, Some(early))]));

    let text = async |source_version, start, end| {
        let request = GetSourceTextRequest { source_id: source.id.clone(), source_version, start, end };
        app.0.call(request).await.map(|reply| reply.text)
    };
    assert_eq!([text(1, 1, 3).await.unwrap(), text(0, 0, 0).await.unwrap()], ["ne", "três"]);
    assert_eq!([text(2, 0, 0).await, text(4, 0, 0).await].map(reason), [Reason::NotFound; 2]);
    assert_eq!(
        [text(3, 0, 3).await, text(3, 3, 4).await, text(3, 0, 6).await, text(3, 2, 1).await].map(reason),
        [Reason::InputInvalid; 4]
    );
    let content =
        app.0.stream(GetSourceContentRequest { source_id: source.id, source_version: 2 }).await.unwrap();
    assert_eq!(content.map_ok(|piece| piece.content).try_concat().await.unwrap(), b"2");
}

#[tokio::test]
async fn deleting_a_source_withdraws_it_and_waits_for_no_worker() {
    let server = Server::start();
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    let source_id = app.ingest("a", "1").await.source_id;
    let job = worker.lease().await;
    worker.submit(&job, &json!({"nodes": [note("a")]})).await.unwrap();
    let waiting = app.ingest("a", "2").await.job_id;

    let delete = |confirm| DeleteSourceRequest {
        source_id: source_id.clone(),
        confirm,
        version: 0,
        ..Default::default()
    };
    assert_eq!(reason(app.0.call(delete(false)).await), Reason::ConfirmationRequired);
    let job_id = app.0.call(delete(true)).await.unwrap().job_id;
    assert_eq!(parsed(&app.succeeded(&job_id).await.stats_json)["withdrawn"], 1);
    assert_eq!(app.0.call(delete(true)).await.unwrap().job_id, job_id);
    assert_eq!((app.notes().await.len(), app.job(&waiting).await.state()), (0, JobState::Cancelled));
    assert_eq!(app.records(json!({"atTxTime": app.job(&job.job_id).await.tx_time})).await.unwrap().len(), 1);
    assert_eq!(sources(&app, ListSourcesRequest::default()).await, []);
    assert!(sources(&app, ListSourcesRequest { name: "a".into(), ..Default::default() }).await[0].deleted);

    app.ingest("a", "1").await;
    worker.submit(&worker.lease().await, &json!({"nodes": [note("a")]})).await.unwrap();
    assert_eq!(app.notes().await, ["a"]);
}

#[tokio::test]
async fn another_tenants_ids_are_not_found() {
    let server = Server::start();
    let IngestResponse { job_id, source_id, .. } =
        App::of(&server, "owner").await.ingest("a", "secret").await;
    App::of(&server, "neighbour").await.ingest("a", "its own").await;
    for tenant in ["neighbour", "newcomer"] {
        let App(client) = App::of(&server, tenant).await;
        let connector = Worker::named(&server, Audience::Connector, tenant, "box").await;
        let (job_id, source_id) = (|| job_id.clone(), || source_id.clone());
        let reasons = [
            reason(client.call(GetJobRequest { job_id: job_id() }).await),
            reason(client.call(RetryJobRequest { job_id: job_id(), confirm: false }).await),
            reason(client.call(CancelJobRequest { job_id: job_id() }).await),
            reason(client.call(RespondToClarificationRequest { id: job_id(), ..Default::default() }).await),
            reason(client.call(CountDeadLettersRequest { job_id: job_id(), ..Default::default() }).await),
            reason(client.call(ListSourcesRequest { source_id: source_id(), ..Default::default() }).await),
            reason(client.call(GetSourceTextRequest { source_id: source_id(), ..Default::default() }).await),
            reason(
                client.stream(GetSourceContentRequest { source_id: source_id(), source_version: 1 }).await,
            ),
            reason(
                client
                    .call(DeleteSourceRequest {
                        source_id: source_id(),
                        confirm: true,
                        version: 0,
                        ..Default::default()
                    })
                    .await,
            ),
            reason(connector.client.call(IngestionResult { job_id: job_id(), ..Default::default() }).await),
        ];
        assert_eq!(reasons, [Reason::NotFound; 10]);
    }
}

#[tokio::test]
async fn listings_page_without_gap_or_repeat() {
    let server = Server::start();
    let app = App::of(&server, "default").await;
    for name in ["b", "a", "ab", "c"] {
        app.ingest(name, "").await;
    }
    let (mut names, mut cursor) = (Vec::new(), None);
    for _ in 0..2 {
        let page = app.0.call(ListSourcesRequest { limit: 2, cursor, ..Default::default() }).await.unwrap();
        names.extend(page.sources.into_iter().map(|source| source.name));
        cursor = page.next_cursor;
    }
    assert_eq!((names.join(" "), &cursor), ("a ab b c".into(), &None));
    names.clear();
    for _ in 0..2 {
        let page = app
            .0
            .call(ListJobsRequest { kind: "ingest:".into(), limit: 3, cursor, ..Default::default() })
            .await
            .unwrap();
        names.extend(page.jobs.into_iter().map(|job| job.source_name));
        cursor = page.next_cursor;
    }
    assert_eq!((names.join(" "), cursor), ("c ab a b".into(), None));
    assert_eq!(sources(&app, ListSourcesRequest { name: "a".into(), ..Default::default() }).await.len(), 1);
    assert_eq!(
        reason(app.0.call(ListJobsRequest { cursor: Some("x".into()), ..Default::default() }).await),
        Reason::CursorInvalid
    );
}

#[tokio::test]
async fn a_bad_upload_is_refused_and_leaves_no_source() {
    let server = Server::start();
    let app = App::of(&server, "default").await;
    for (name, format, options, expected) in [
        ("", FORMAT, json!({}), Reason::InputInvalid),
        ("a\0b", FORMAT, json!({}), Reason::InputInvalid),
        (&"n".repeat(256), FORMAT, json!({}), Reason::LimitExceeded),
        ("a", "", json!({}), Reason::InputInvalid),
        ("a", "sync:box", json!({}), Reason::InputInvalid),
        ("a", FORMAT, json!([]), Reason::InputInvalid),
    ] {
        assert_eq!(reason(app.upload(name, format, options, b"x").await), expected, "{name} {format}");
    }
    let header = IngestRequest { source_name: "a".into(), format: FORMAT.into(), ..Default::default() };
    for messages in [Vec::new(), vec![header; 2]] {
        assert_eq!(reason(app.0.upload(stream::iter(messages)).await), Reason::InputInvalid);
    }
    assert_eq!(sources(&app, ListSourcesRequest::default()).await, []);
}

#[tokio::test]
async fn a_connector_has_one_chain_which_each_window_continues_or_ends() {
    let server = Server::start();
    let app = App::of(&server, "default").await;
    let connector = Worker::named(&server, Audience::Connector, "default", "box").await;
    let mut stream = connector.poll(&[], 9).await;
    let run = async || {
        app.0
            .call(RunConnectorRequest { name: "box".into(), payload_json: r#"{"at": 0}"#.into() })
            .await
            .unwrap()
    };
    let started = run().await;
    assert_eq!(run().await, RunConnectorResponse { already_running: true, ..started });

    let first = next(&mut stream).await;
    assert_eq!(first.payload_json, br#"{"at":0}"#);
    let window = json!({"v": 1, "sync": true, "nextPayload": {"at": 1}, "stats": {"seen": 2}});
    for _ in 0..2 {
        assert_eq!(connector.submit(&first, &window).await.unwrap().lease_deadline, 0);
    }
    assert_eq!(parsed(&app.job(&first.job_id).await.stats_json), json!({"seen": 2}));
    let second = next(&mut stream).await;
    assert_eq!(second.payload_json, br#"{"at":1}"#);
    connector
        .submit(&second, &json!({"v": 1, "sync": true, "nextPayload": {}, "delaySecs": 3600}))
        .await
        .unwrap();

    let paused = run().await.job_id;
    assert_eq!(app.job(&paused).await.state(), JobState::Queued);
    app.0.call(CancelJobRequest { job_id: paused.clone() }).await.unwrap();
    assert!(!run().await.already_running);
    assert_eq!(
        reason(app.0.call(RetryJobRequest { job_id: paused, confirm: false }).await),
        Reason::StateConflict
    );
    connector.submit(&next(&mut stream).await, &json!({"v": 1, "sync": true})).await.unwrap();
    let jobs = app.0.call(ListJobsRequest::default()).await.unwrap().jobs;
    let states: Vec<_> = jobs.iter().map(Job::state).collect();
    assert_eq!(states, [JobState::Succeeded, JobState::Cancelled, JobState::Succeeded, JobState::Succeeded]);
}

#[tokio::test]
async fn a_connector_touches_only_its_own_sources_and_only_under_a_lease() {
    let server = Server::start();
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    app.ingest("shared", "").await;
    worker.submit(&worker.lease().await, &json!({"nodes": [note("app")]})).await.unwrap();
    let push = async |connector: &Worker, job: &JobPayload| {
        let (job_id, source_name, format) = (job.job_id.clone(), "shared".into(), FORMAT.into());
        connector
            .client
            .upload(stream::iter([PushSourceRequest { job_id, source_name, format, ..Default::default() }]))
            .await
    };
    let remove = async |connector: &Worker, job: &JobPayload| {
        let request = RemoveSourceRequest {
            job_id: job.job_id.clone(),
            lease_generation: None,
            source_name: "shared".into(),
        };
        connector.client.call(request).await.map(|reply| reply.job_id)
    };
    let mut leases = Vec::new();
    for name in ["box", "mail"] {
        app.0.call(RunConnectorRequest { name: name.into(), ..Default::default() }).await.unwrap();
        let connector = Worker::named(&server, Audience::Connector, "default", name).await;
        let job = connector.lease().await;
        assert_eq!(remove(&connector, &job).await.unwrap(), "");
        assert_eq!(push(&connector, &job).await.unwrap().source_version, 1);
        worker.submit(&worker.lease().await, &json!({"nodes": [note(name)]})).await.unwrap();
        leases.push((connector, job));
    }
    let [(own, own_job), (_, other_job)] = &leases[..] else { unreachable!() };
    assert_eq!(reason(remove(own, other_job).await), Reason::LeaseConflict);
    app.succeeded(&remove(own, own_job).await.unwrap()).await;
    assert_eq!(app.notes().await, ["app", "mail"]);

    own.submit(own_job, &json!({"v": 1, "sync": true})).await.unwrap();
    assert_eq!(
        [reason(push(own, own_job).await), reason(remove(own, own_job).await)],
        [Reason::LeaseConflict; 2]
    );
}

/// Some clients end a cancelled stream as if it were whole.
#[tokio::test]
async fn an_upload_of_another_size_than_it_declared_stores_nothing() {
    let server = Server::start();
    let app = App::of(&server, "default").await;
    let connector = Worker::named(&server, Audience::Connector, "default", "drive").await;
    app.0.call(RunConnectorRequest { name: "drive".into(), ..Default::default() }).await.unwrap();
    let job_id = connector.lease().await.job_id;
    // The second is large enough to be stored as it comes.
    for half in [10, 3 << 20] {
        for (declared, said) in
            [(2 * half + 1, "ended after"), (2 * half - 1, "goes on past"), (2 * half, "")]
        {
            let (source_name, format, size_bytes) =
                (format!("{half}"), FORMAT.to_owned(), Some(declared as u64));
            let content = || vec![b'x'; half];
            let upload = [
                IngestRequest {
                    source_name: source_name.clone(),
                    format: format.clone(),
                    size_bytes,
                    content: content(),
                    ..Default::default()
                },
                IngestRequest { content: content(), ..Default::default() },
            ];
            let push = [
                PushSourceRequest {
                    job_id: job_id.clone(),
                    source_name,
                    format,
                    size_bytes,
                    content: content(),
                    ..Default::default()
                },
                PushSourceRequest { content: content(), ..Default::default() },
            ];
            let uploaded = app.0.upload(stream::iter(upload)).await.map(|reply| reply.source_version);
            let pushed = connector.client.upload(stream::iter(push)).await.map(|reply| reply.source_version);
            for outcome in [uploaded, pushed] {
                match outcome {
                    Ok(version) => assert_eq!((version, said), (1, "")),
                    Err(error) => assert!(!said.is_empty() && error.to_string().contains(said), "{error}"),
                }
            }
        }
    }
}
