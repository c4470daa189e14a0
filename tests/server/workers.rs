//! Leases, and the fence between audiences.

use futures_util::{TryStreamExt, stream};
use serde_json::json;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};

use crate::harness::Server;
use crate::working::*;

const QUICK_RETRIES: (&str, &str) = ("TELHA_JOBS_RETRY_BACKOFF", "1ms");

/// Queues a job of the kind that `audience` works on, and leases it to the id `box`.
async fn lease_for(server: &Server, app: &App, audience: Audience, name: &str) -> JobPayload {
    let worker = Worker::named(server, Audience::Worker, "default", "box").await;
    if audience == Audience::Connector {
        app.0.call(RunConnectorRequest { name: "box".into(), ..Default::default() }).await.unwrap();
    } else {
        app.upload(name, FORMAT, json!({"clarify": true}), b"x").await.unwrap();
    }
    if audience == Audience::Clarify {
        worker.submit(&worker.lease().await, &doubtful(name, &["ana"])).await.unwrap();
    }
    Worker::named(server, audience, "default", "box").await.lease().await
}

/// Every caller has the holder's worker id and generation, so only the fence can stop it.
#[tokio::test]
async fn every_audience_kind_and_report_meets_the_fence() {
    use Audience::{Clarify, Connector, Worker as Ingest};
    const REPORTS: [&str; 8] =
        ["submission", "sync result", "failure", "answer", "fetch", "push", "remove", "heartbeat"];
    let server = Server::start();
    let app = App::of(&server, "default").await;
    let source_id = app.ingest("gone", "").await.source_id;
    let internal = app
        .0
        .call(DeleteSourceRequest { source_id, confirm: true, version: 0, ..Default::default() })
        .await
        .unwrap()
        .job_id;

    for audience in [Ingest, Clarify, Connector] {
        let caller = Worker::named(&server, audience, "default", "box").await;
        for kind in [Some(Ingest), Some(Clarify), Some(Connector), None] {
            for report in REPORTS {
                let cell = format!("{audience:?} sends {report} for a job of {kind:?}");
                let job = match kind {
                    Some(kind) => lease_for(&server, &app, kind, &cell).await,
                    None => {
                        JobPayload { job_id: internal.clone(), lease_generation: 1, ..Default::default() }
                    }
                };
                let (job_id, lease_generation, client) =
                    (job.job_id.clone(), Some(job.lease_generation), &caller.client);
                let outcome = match report {
                    "submission" => caller.submit(&job, &json!({"text": "x"})).await.map(drop),
                    "sync result" => caller.submit(&job, &json!({"v": 1, "sync": true})).await.map(drop),
                    "failure" => caller.fail(&job, "no", true).await.map(drop),
                    "answer" => client
                        .call(SubmitClarificationRequest { job_id, lease_generation, option: Some(0) })
                        .await
                        .map(drop),
                    "fetch" => client
                        .stream(FetchContentRequest { job_id, lease_generation, start: 0 })
                        .await
                        .map(drop),
                    "push" => {
                        let (source_name, format) = ("pushed".into(), FORMAT.into());
                        let first = PushSourceRequest {
                            job_id,
                            lease_generation,
                            source_name,
                            format,
                            ..Default::default()
                        };
                        let pushed = client.upload(stream::iter([first])).await;
                        if let Ok(pushed) = &pushed {
                            app.0.call(CancelJobRequest { job_id: pushed.job_id.clone() }).await.unwrap();
                        }
                        pushed.map(drop)
                    }
                    "remove" => client
                        .call(RemoveSourceRequest { job_id, lease_generation, source_name: "x".into() })
                        .await
                        .map(drop),
                    _ => {
                        let extended = caller.heartbeat(&job).await.extended;
                        assert_eq!(extended.len(), usize::from(kind == Some(audience)), "{cell}");
                        Ok(())
                    }
                };
                let expected = match (report, audience) {
                    ("heartbeat", _) => None,
                    ("answer", Ingest | Connector)
                    | ("fetch", Clarify | Connector)
                    | ("push" | "remove", Ingest | Clarify) => Some(Reason::ScopeViolation),
                    _ if kind != Some(audience) => Some(Reason::SubmissionInvalid),
                    ("submission", Clarify | Connector)
                    | ("sync result", Ingest | Clarify)
                    | ("failure", Clarify) => Some(Reason::SubmissionInvalid),
                    _ => None,
                };
                assert_eq!(outcome.err().map(|error| error.reason()), expected, "{cell}");
                let has_ended = expected.is_none() && REPORTS[..4].contains(&report);
                if kind.is_some() {
                    let state = app.job(&job.job_id).await.state();
                    assert_eq!(state != JobState::Leased, has_ended, "{cell}: {state:?}");
                    if !has_ended {
                        app.0.call(CancelJobRequest { job_id: job.job_id }).await.unwrap();
                    }
                }
            }
        }
    }
}

#[tokio::test]
async fn the_audience_alone_chooses_the_kinds_and_formats_only_narrow() {
    let server = Server::start();
    let (app, other) = (App::of(&server, "default").await, App::of(&server, "other").await);
    let worker = Worker::of(&server).await;
    app.upload("asks", FORMAT, json!({"clarify": true}), b"").await.unwrap();
    worker.submit(&worker.lease().await, &doubtful("a", &["ana"])).await.unwrap();
    for (app, name) in [(&other, "box"), (&app, "mail"), (&app, "box")] {
        app.0.call(RunConnectorRequest { name: name.into(), ..Default::default() }).await.unwrap();
    }
    app.upload("a.pdf", "PDF", json!({}), b"").await.unwrap();
    other.upload("a.html", "web", json!({}), b"").await.unwrap();
    let leased = async || {
        let mut kinds = Vec::new();
        for (tenant, app) in [("default", &app), ("other", &other)] {
            let request = ListJobsRequest { state: JobState::Leased.into(), ..Default::default() };
            kinds.extend(
                app.0
                    .call(request)
                    .await
                    .unwrap()
                    .jobs
                    .into_iter()
                    .map(|job| format!("{tenant} {}", job.kind)),
            );
        }
        kinds.sort();
        kinds
    };

    let bot = Worker::named(&server, Audience::Clarify, "default", "bot").await;
    let connector = Worker::named(&server, Audience::Connector, "default", "box").await;
    let elsewhere = ["pdf", "ingest:pdf", "mail", "sync:box", "clarify:temporal", "publish", "embed", ""];
    let _idle = (
        bot.poll(&elsewhere, 9).await,
        connector.poll(&elsewhere, 9).await,
        worker.poll(&elsewhere[1..], 9).await,
    );
    let mut narrowed = worker.poll(&["web"], 9).await;
    let job = next(&mut narrowed).await;
    assert_eq!((&*job.kind, &*job.tenant_id, &*job.organization_id), ("ingest:web", "other", "default"));
    assert_eq!(leased().await, ["other ingest:web"]);

    let mut streams = Vec::new();
    for (caller, kind) in [(&worker, "ingest:pdf"), (&bot, "clarify:temporal"), (&connector, "sync:box")] {
        let mut stream = caller.poll(&[], 9).await;
        let job = next(&mut stream).await;
        assert_eq!((&*job.kind, &*job.tenant_id), (kind, "default"));
        streams.push(stream);
    }
    assert_eq!(
        leased().await,
        ["default clarify:temporal", "default ingest:pdf", "default sync:box", "other ingest:web"]
    );
}

#[tokio::test]
async fn a_worker_must_declare_the_id_in_its_token() {
    let server = Server::start();
    let worker = Worker::of(&server).await;
    for worker_id in ["w2", ""].map(String::from) {
        let poll = PollJobsRequest { worker_id: worker_id.clone(), ..Default::default() };
        assert_eq!(reason(worker.client.stream(poll).await), Reason::ScopeViolation);
        assert_eq!(
            reason(worker.client.call(HeartbeatRequest { worker_id, ..Default::default() }).await),
            Reason::ScopeViolation
        );
    }
}

#[tokio::test]
async fn a_stream_holds_its_limit_and_tenants_take_turns() {
    let server = Server::start();
    let (busy, quiet) = (App::of(&server, "busy").await, App::of(&server, "quiet").await);
    for number in 0..5 {
        busy.ingest(&number.to_string(), "").await;
    }
    quiet.ingest("0", "").await;
    quiet.ingest("1", "").await;
    let worker = Worker::of(&server).await;
    let (mut stream, mut tenants) = (worker.poll(&[], 0).await, Vec::new());
    for _ in 0..7 {
        let job = next(&mut stream).await;
        let request = ListJobsRequest { state: JobState::Leased.into(), ..Default::default() };
        let counts = [busy.0.call(request.clone()).await, quiet.0.call(request).await]
            .map(|page| page.unwrap().jobs.len());
        assert_eq!(counts[0] + counts[1], 1);
        worker.submit(&job, &json!({})).await.unwrap();
        tenants.push(job.tenant_id);
    }
    assert_eq!(tenants, ["busy", "quiet", "busy", "quiet", "busy", "busy", "busy"]);
}

#[tokio::test]
async fn when_an_expired_lease_goes_to_the_same_worker_one_attempt_is_applied() {
    let mut server = Server::start_with(&[("TELHA_JOBS_LEASE", "1s"), QUICK_RETRIES]);
    App::of(&server, "default").await.ingest("a", "").await;
    let first = Worker::of(&server).await.lease().await;
    server.set("TELHA_JOBS_LEASE", "60s");
    server.restart();
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    let second = worker.lease().await;
    assert_eq!((&second.job_id, second.attempts, second.lease_generation), (&first.job_id, 1, 2));
    assert_eq!(app.job(&first.job_id).await.failure_reason, "the lease of w1 expired");

    let stranger = Worker::named(&server, Audience::Worker, "default", "w2").await;
    for (caller, job) in [(&worker, &first), (&stranger, &second)] {
        assert_eq!(
            reason(caller.submit(job, &json!({"nodes": [note("stale")]})).await),
            Reason::LeaseConflict
        );
        assert_eq!(reason(caller.fail(job, "no", true).await), Reason::LeaseConflict);
        assert_eq!(caller.heartbeat(job).await, HeartbeatResponse::default());
    }
    assert!(worker.heartbeat(&second).await.lease_deadline > second.lease_deadline);

    // With no generation the two attempts look alike, and the first to arrive is the one.
    let blind =
        |name| IngestionResult { lease_generation: None, ..result(&first, &json!({"nodes": [note(name)]})) };
    let (one, two) = tokio::join!(worker.client.call(blind("one")), worker.client.call(blind("two")));
    assert_eq!(app.notes().await, [if one.is_ok() { "one" } else { "two" }]);
    assert_eq!(reason(one.and(two)), Reason::LeaseConflict);
}

#[tokio::test]
async fn a_job_completed_as_its_lease_runs_out_stays_complete() {
    let server = Server::start_with(&[("TELHA_JOBS_LEASE", "300ms"), ("TELHA_JOBS_MAX_ATTEMPTS", "1")]);
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    for number in 0..40 {
        app.ingest(&number.to_string(), "").await;
    }
    let mut stream = worker.poll(&[], 40).await;
    let mut jobs = Vec::new();
    for _ in 0..40 {
        jobs.push(next(&mut stream).await);
    }
    let attempts = jobs.iter().zip(0..).map(async |(job, number)| {
        tokio::time::sleep(std::time::Duration::from_millis(number * 12)).await;
        worker.submit(job, &json!({"nodes": [note(&job.job_id)]})).await.is_ok()
    });
    let accepted = futures_util::future::join_all(attempts).await;
    app.job_when(&jobs[39].job_id, |job| job.state() == JobState::Failed).await;
    let notes = app.notes().await;
    for (job, accepted) in jobs.iter().zip(accepted) {
        let ended = app.job_when(&job.job_id, |job| job.state() != JobState::Leased).await;
        assert_eq!((ended.state() == JobState::Succeeded, notes.contains(&job.job_id)), (accepted, accepted));
    }
}

#[tokio::test]
async fn failures_are_retried_then_kept_as_dead_letters_until_retried_or_cleared() {
    let server = Server::start_with(&[("TELHA_JOBS_MAX_ATTEMPTS", "3"), QUICK_RETRIES]);
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    let job_id = app.ingest("a", "").await.job_id;
    for attempts in 0..3 {
        let job = worker.lease().await;
        assert_eq!(job.attempts, attempts);
        worker.fail(&job, &format!("try {attempts}"), false).await.unwrap();
    }
    let letters = app.dead_letters().await;
    let [DeadLetter { whole_job: true, reason: why, source_name, .. }] = &letters[..] else {
        panic!("{letters:?}")
    };
    assert_eq!((&**why, &**source_name), ("try 2", "a"));

    let retried =
        app.0.call(RetryJobRequest { job_id: job_id.clone(), confirm: false }).await.unwrap().job.unwrap();
    assert_eq!(
        (retried.state(), retried.attempts, app.dead_letters().await),
        (JobState::Queued, 0, Vec::new())
    );
    assert_eq!(
        reason(app.0.call(RetryJobRequest { job_id: job_id.clone(), confirm: false }).await),
        Reason::StateConflict
    );
    worker.fail(&worker.lease().await, "hopeless", true).await.unwrap();
    let counts = app.0.call(CountDeadLettersRequest::default()).await.unwrap();
    assert_eq!(counts, CountDeadLettersResponse { count: 1, failed_jobs: 1 });

    let admin = app.0.with_audience(Audience::Admin).unwrap();
    let clear = |confirm| ClearDeadLettersRequest { confirm, ..Default::default() };
    assert_eq!(reason(app.0.call(clear(true)).await), Reason::ScopeViolation);
    assert_eq!(reason(admin.call(clear(false)).await), Reason::ConfirmationRequired);
    assert_eq!(
        admin.call(GetSchemaJobRequest { job_id: job_id.clone() }).await.unwrap().job.unwrap().attempts,
        1
    );
    assert_eq!(admin.call(clear(true)).await.unwrap().cleared, 1);
    assert_eq!(reason(app.0.call(GetJobRequest { job_id }).await), Reason::NotFound);
}

#[tokio::test]
async fn small_content_rides_in_the_payload_and_large_content_is_fetched() {
    let server = Server::start();
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    let source_id = app.upload("small", FORMAT, json!({"a": 1}), b"abc").await.unwrap().source_id;
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(
        parsed(&worker.lease().await.payload_json),
        json!({"sourceId": source_id, "version": 1, "name": "small", "size": 3, "sha256": sha256,
               "options": {"a": 1}, "contentBase64": "YWJj"})
    );

    let mut random = fastrand::Rng::with_seed(1);
    let content: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(3_000_000).collect();
    app.upload("large", FORMAT, json!({}), &content).await.unwrap();
    let job = worker.lease().await;
    assert_eq!(parsed(&job.payload_json).get("contentBase64"), None);
    let fetch = |start| FetchContentRequest { job_id: job.job_id.clone(), lease_generation: None, start };
    for start in [0, 1_234_567] {
        let pieces = worker.client.stream(fetch(start)).await.unwrap().map_ok(|piece| piece.content);
        assert!(pieces.try_concat().await.unwrap() == content[start as usize..]);
    }
    let stranger = Worker::named(&server, Audience::Worker, "default", "w2").await;
    assert_eq!(reason(stranger.client.stream(fetch(0)).await), Reason::LeaseConflict);
}
