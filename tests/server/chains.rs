//! Submissions: single-shot and chained, replayed and refused.

use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::Id;

use crate::harness::Server;
use crate::working::*;

async fn leased(server: &Server) -> (App, Worker, JobPayload) {
    let (app, worker) = (App::of(server, "default").await, Worker::of(server).await);
    app.ingest("a", "").await;
    let job = worker.lease().await;
    (app, worker, job)
}

fn part(seq: u32, name: &str) -> Value {
    json!({"seq": seq, "partial": true, "nodes": [note(name)]})
}

async fn text(app: &App, provenance: &Provenance) -> String {
    let Provenance { source_id, source_version, start, end, .. } = provenance.clone();
    app.0.call(GetSourceTextRequest { source_id, source_version, start, end }).await.unwrap().text
}

#[tokio::test]
async fn a_single_shot_is_visible_with_its_reply_and_can_be_replayed() {
    let server = Server::start();
    let (app, worker, job) = leased(&server).await;
    let submission = json!({
        "text": "Ana works at Acme.\u{0}",
        "spans": [{"start": 0, "end": 19, "locator": {"page": 1}}],
        "nodes": [{"id": "Person/ana", "labels": ["Person"], "spans": [0]}, {"labels": ["Company"]}],
        "edges": [{"type": "WORKS_AT", "from": 0, "to": 1}],
        "stats": {"pages": 1, "added": "the server's to say"},
    });
    let reply = worker.submit(&job, &submission).await.unwrap();
    assert_eq!(
        (reply.accepted, reply.lease_deadline, &reply.node_ids[0]),
        (true, 0, &Id::named("Person/ana").text())
    );
    let done = app.job(&job.job_id).await;
    let stats = json!({"pages": 1, "added": 3, "changed": 0, "unchanged": 0, "withdrawn": 0, "setAside": 0, "questions": 0});
    assert_eq!((done.state(), parsed(&done.stats_json)), (JobState::Succeeded, stats));

    assert_eq!(worker.submit(&job, &submission).await.unwrap(), reply);
    assert_eq!(reason(worker.submit(&job, &json!({})).await), Reason::LeaseConflict);
    assert_eq!(reason(worker.submit(&job, &json!({"seq": 1})).await), Reason::LeaseConflict);
    let mut ana = app.records(json!({"find": "Person"})).await.unwrap().remove(0);
    assert_eq!(
        (ana.last_tx_time, parsed(&ana.provenance[0].locator_json)),
        (done.tx_time, json!({"page": 1}))
    );
    assert_eq!(text(&app, &ana.provenance[0]).await, "Ana works at Acme.\u{0}");

    app.ingest("a", "other bytes, the same result").await;
    let again = worker.lease().await;
    assert_eq!(worker.submit(&again, &submission).await.unwrap(), reply);
    assert_eq!(parsed(&app.job(&again.job_id).await.stats_json)["unchanged"], 3);
    ana.provenance[0].source_version = 2;
    assert_eq!(app.records(json!({"find": "Person"})).await.unwrap(), [ana]);
}

#[tokio::test]
async fn a_chain_outlives_a_restart_and_appears_whole_at_one_time() {
    let mut server = Server::start();
    let (_, worker, job) = leased(&server).await;
    let first =
        json!({"partial": true, "text": "café ", "nodes": [{"labels": ["Twin"]}], "stats": {"early": 1}});
    let reply = worker.submit(&job, &first).await.unwrap();
    assert!(reply.lease_deadline > job.lease_deadline);

    server.restart();
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    assert_eq!(worker.submit(&job, &first).await.unwrap(), reply);
    let second = json!({
        "seq": 1, "partial": true, "text": "noir",
        "spans": [{"start": 3, "end": 10}],
        "nodes": [{"labels": ["Twin"], "spans": [0]}],
        "edges": [{"type": "NEXT", "fromId": reply.node_ids[0], "to": 0}],
    });
    let twin = worker.submit(&job, &second).await.unwrap().node_ids.remove(0);
    assert_eq!(app.records(json!({})).await.unwrap(), []);
    assert_eq!(app.job(&job.job_id).await.text_bytes, 10);

    let last = json!({"seq": 2, "stats": {"late": 1}});
    for _ in 0..2 {
        assert_eq!(
            worker.submit(&job, &last).await.unwrap(),
            SubmitResponse { accepted: true, ..Default::default() }
        );
    }
    assert_eq!(reason(worker.submit(&job, &second).await), Reason::LeaseConflict);
    let done = app.job(&job.job_id).await;
    let stats = parsed(&done.stats_json);
    assert_eq!((&stats["added"], &stats["late"], &stats["early"]), (&json!(3), &json!(1), &Value::Null));
    let mut twins = app.records(json!({"find": "Twin"})).await.unwrap();
    assert_eq!(twins.iter().map(|twin| twin.last_tx_time).collect::<Vec<_>>(), [done.tx_time; 2]);
    twins.retain(|record| record.id == twin);
    assert_eq!(text(&app, &twins[0].provenance[0]).await, "é noir");
    assert_eq!(app.records(json!({"atTxTime": done.tx_time - 1})).await.unwrap(), []);
}

#[tokio::test]
async fn any_other_seq_is_aborted_and_the_chain_goes_on() {
    let server = Server::start();
    let (app, worker, job) = leased(&server).await;
    assert_eq!(reason(worker.submit(&job, &part(1, "early")).await), Reason::SequenceConflict);
    for seq in 0..3 {
        worker.submit(&job, &part(seq, &seq.to_string())).await.unwrap();
    }
    for wrong in
        [part(0, "0"), part(1, "1"), part(4, "4"), part(u32::MAX, "far"), json!({}), json!({"seq": 4})]
    {
        assert_eq!(reason(worker.submit(&job, &wrong).await), Reason::SequenceConflict, "{wrong}");
    }
    worker.submit(&job, &json!({"seq": 3, "nodes": [note("3")]})).await.unwrap();
    assert_eq!(app.notes().await, ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn a_replay_with_other_bytes_drops_the_chain() {
    let server = Server::start();
    let (app, worker, job) = leased(&server).await;
    worker.submit(&job, &part(0, "dropped")).await.unwrap();
    let mut spaced = result(&job, &part(0, "dropped"));
    spaced.result_json.push(b' ');
    assert_eq!(reason(worker.client.call(spaced).await), Reason::SequenceConflict);
    assert_eq!(reason(worker.submit(&job, &json!({"seq": 1})).await), Reason::SequenceConflict);
    worker.submit(&job, &json!({"nodes": [note("clean")]})).await.unwrap();
    assert_eq!(app.notes().await, ["clean"]);
}

#[tokio::test]
async fn a_new_lease_starts_a_clean_chain_and_a_cancelled_one_shows_nothing() {
    let server = Server::start_with(&[("TELHA_JOBS_RETRY_BACKOFF", "1ms")]);
    let (app, worker, first) = leased(&server).await;
    worker.submit(&first, &part(0, "failed")).await.unwrap();
    worker.fail(&first, "crashed", false).await.unwrap();
    let second = worker.lease().await;
    assert_eq!(reason(worker.submit(&first, &part(0, "failed")).await), Reason::LeaseConflict);
    assert_eq!(reason(worker.submit(&second, &json!({"seq": 1})).await), Reason::SequenceConflict);

    worker.submit(&second, &part(0, "cancelled")).await.unwrap();
    app.0.call(CancelJobRequest { job_id: second.job_id.clone() }).await.unwrap();
    assert_eq!(reason(worker.submit(&second, &json!({"seq": 1})).await), Reason::LeaseConflict);
    app.0.call(RetryJobRequest { job_id: second.job_id, confirm: false }).await.unwrap();
    let third = worker.lease().await;
    worker.submit(&third, &part(0, "kept")).await.unwrap();
    worker.submit(&third, &json!({"seq": 1})).await.unwrap();
    assert_eq!(app.notes().await, ["kept"]);
    assert_eq!(reason(app.0.call(CancelJobRequest { job_id: third.job_id }).await), Reason::StateConflict);
}

#[tokio::test]
async fn the_same_submission_sent_twice_at_once_is_applied_once() {
    let server = Server::start();
    let (app, worker, job) = leased(&server).await;
    for seq in 0..20 {
        let submission =
            json!({"seq": seq, "partial": seq < 19, "text": "x", "nodes": [{"labels": ["Twin"]}]});
        let (one, two) = tokio::join!(worker.submit(&job, &submission), worker.submit(&job, &submission));
        assert_eq!(one.unwrap().node_ids, two.unwrap().node_ids);
    }
    assert_eq!(app.succeeded(&job.job_id).await.text_bytes, 20);
    assert_eq!(app.records(json!({"find": "Twin"})).await.unwrap().len(), 20);
}

#[tokio::test]
async fn a_refused_submission_writes_nothing_and_keeps_the_lease() {
    let server = Server::start();
    let (app, worker, job) = leased(&server).await;
    worker.submit(&job, &json!({"partial": true, "text": "é"})).await.unwrap();
    let span = |start: u64, end: u64| json!({"text": "ü", "spans": [{"start": start, "end": end}]});
    for (mut submission, pointer) in [
        (span(0, 1), "/spans/0/end"),
        (span(1, 2), "/spans/0/start"),
        (span(2, 3), "/spans/0/end"),
        (span(0, 5), "/spans/0/end"),
        (json!({"nodez": []}), "/nodez"),
        (doubtful("unasked", &[]), "/ambiguities"),
    ] {
        submission["seq"] = 1.into();
        let error = worker.submit(&job, &submission).await.unwrap_err();
        assert_eq!(
            (error.reason(), error.details().pointer.as_deref()),
            (Reason::SubmissionInvalid, Some(pointer))
        );
    }
    worker
        .submit(
            &job,
            &json!({"seq": 1, "text": "ü", "spans": [{"start": 0, "end": 4}, {"start": 4, "end": 4}]}),
        )
        .await
        .unwrap();
    let done = app.succeeded(&job.job_id).await;
    assert_eq!((done.attempts, done.text_bytes), (0, 4));
}

#[tokio::test]
async fn rows_without_ids_keep_theirs_however_the_next_version_is_cut() {
    let server = Server::start();
    let (app, worker, job) = leased(&server).await;
    let rows = |names: &[&str]| {
        names.iter().map(|name| json!({"labels": ["Note"], "properties": {"name": name}})).collect::<Value>()
    };
    let first = worker.submit(&job, &json!({"nodes": rows(&["a", "b", "a"])})).await.unwrap().node_ids;
    app.ingest("a", "edited").await;
    let job = worker.lease().await;
    let mut second =
        worker.submit(&job, &json!({"partial": true, "nodes": rows(&["c", "a"])})).await.unwrap().node_ids;
    second.extend(worker.submit(&job, &json!({"seq": 1, "nodes": rows(&["a"])})).await.unwrap().node_ids);
    assert_eq!([&second[1], &second[2]], [&first[0], &first[2]]);
    assert_eq!(app.notes().await, ["a", "a", "c"]);

    app.ingest("another source", "").await;
    worker.submit(&worker.lease().await, &json!({"nodes": rows(&["a"])})).await.unwrap();
    assert_eq!(app.notes().await, ["a", "a", "a", "c"]);
}

#[tokio::test]
async fn a_message_may_be_large_but_not_past_64_mib() {
    let server = Server::start();
    let (app, worker, job) = leased(&server).await;
    let sized = |text: &[u8]| IngestionResult {
        result_json: [br#"{"text":""#, text, br#""}"#].concat(),
        ..result(&job, &json!({}))
    };
    assert_eq!(reason(worker.client.call(sized(&vec![b'x'; 64 << 20])).await), Reason::MessageTooLarge);

    // Text that will not compress, so that it takes many transactions.
    let mut random = fastrand::Rng::with_seed(2);
    let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(17 << 20).collect();
    worker.client.call(sized(text.as_bytes())).await.unwrap();
    let source_id = app.succeeded(&job.job_id).await.source_id;
    let (mut stored, mut next_start) = (String::new(), Some(0));
    while let Some(start) = next_start {
        let page = app
            .0
            .call(GetSourceTextRequest { source_id: source_id.clone(), start, ..Default::default() })
            .await
            .unwrap();
        stored += &page.text;
        next_start = page.next_start;
    }
    assert!(stored == text);
}

#[tokio::test]
async fn rows_set_aside_appear_with_their_version_and_go_with_it() {
    let server = Server::start();
    let (app, worker, job) = leased(&server).await;
    let mut submission = json!({
        "text": "smudge\nlink\n",
        "spans": [{"start": 0, "end": 6, "locator": {"line": 1}}, {"start": 7, "end": 11, "locator": {"line": 2}}],
        "nodes": [note("a")],
        "edges": [{"type": "SEES", "from": 0, "toId": "Note/nobody", "spans": [1]}],
        "setAside": [{"reason": "unreadable", "span": 0}],
    });
    let mut job = job;
    for is_chained in [false, true] {
        submission["partial"] = is_chained.into();
        worker.submit(&job, &submission).await.unwrap();
        if is_chained {
            assert!(app.dead_letters().await.iter().all(|letter| letter.source_version == 1));
            worker.submit(&job, &json!({"seq": 1})).await.unwrap();
        }
        let letters = app.dead_letters().await;
        let rows: Vec<_> = letters
            .iter()
            .map(|letter| (&*letter.text, parsed(&letter.locator_json), &letter.job_id))
            .collect();
        assert_eq!(
            rows,
            [("smudge", json!({"line": 1}), &job.job_id), ("link", json!({"line": 2}), &job.job_id)]
        );
        assert_eq!(letters[0].reason, "unreadable");
        assert_eq!(parsed(&app.job(&job.job_id).await.stats_json)["setAside"], 2);
        assert!(!app.ingest("a", "").await.unchanged, "the missing end may have come since");
        job = worker.lease().await;
    }
    assert_eq!(App::of(&server, "other").await.dead_letters().await, []);
    worker.submit(&job, &json!({})).await.unwrap();
    assert_eq!(app.dead_letters().await, []);
}
