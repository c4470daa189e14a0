//! Questions about dates, from the ambiguity to the moved records.

use serde_json::{Value, json};
use telha::clock::Clock;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason, headers};
use telha::{Error, Result};

use crate::harness::{Server, identity};
use crate::working::*;

struct Scene {
    server: Server,
    app: App,
    worker: Worker,
    bot: Worker,
}

impl Scene {
    async fn new() -> Self {
        let server = Server::start_with(&[("TELHA_JOBS_RETRY_BACKOFF", "1ms")]);
        let bot = Worker::named(&server, Audience::Clarify, "default", "bot").await;
        Self { app: App::of(&server, "default").await, worker: Worker::of(&server).await, bot, server }
    }

    /// Ingests a chain that asks one question about each of `names`, and returns the job.
    async fn ask(&self, names: &[&str], ranking: &[&str]) -> Job {
        self.app.upload("a", FORMAT, json!({"clarify": true}), names.concat().as_bytes()).await.unwrap();
        let job = self.worker.lease().await;
        for (seq, name) in names.iter().enumerate() {
            let mut part = doubtful(name, ranking);
            (part["seq"], part["partial"]) = (seq.into(), (seq + 1 < names.len()).into());
            self.worker.submit(&job, &part).await.unwrap();
        }
        self.app.succeeded(&job.job_id).await
    }

    async fn list(&self, state: ClarificationState) -> Vec<Clarification> {
        let request = ListClarificationsRequest { state: state.into(), ..Default::default() };
        self.app.0.call(request).await.unwrap().clarifications
    }

    async fn report(&self, job: &JobPayload, option: Option<u32>) -> Result<u64> {
        let request = SubmitClarificationRequest {
            job_id: job.job_id.clone(),
            lease_generation: Some(job.lease_generation),
            option,
        };
        self.bot.client.call(request).await.map(|reply| reply.tx_time)
    }

    async fn respond(&self, id: &str, option: u32) -> Result<RespondToClarificationResponse> {
        self.app
            .0
            .call(RespondToClarificationRequest { id: id.into(), option, answered_by: "desk".into() })
            .await
    }

    async fn count_in_march(&self, at_tx_time: u64) -> usize {
        self.app.records(json!({"atValidTime": "2020-03-15", "atTxTime": at_tx_time})).await.unwrap().len()
    }
}

#[tokio::test]
async fn the_bot_asks_down_the_ranking_and_its_answer_moves_every_node() {
    let scene = Scene::new().await;
    let ingested = scene.ask(&["a", "b"], &["ana", "bo"]).await;
    let first = scene.bot.lease().await;
    let payload = parsed(&first.payload_json);
    let asked: Vec<&Value> =
        ["question", "options", "ranking", "nodeCount"].iter().map(|key| &payload[key]).collect();
    assert_eq!(
        json!(asked),
        json!(["03/04?", [{"label": "day first"}, {"label": "month first"}], ["ana", "bo"], 2])
    );
    assert_eq!(scene.report(&first, None).await.unwrap(), 0);

    let second = scene.bot.lease().await;
    assert_eq!((first.attempts, second.attempts), (0, 1));
    assert_eq!(reason(scene.report(&second, Some(2)).await), Reason::InputInvalid);
    let moved = scene.report(&second, Some(1)).await.unwrap();
    assert_eq!(scene.report(&second, Some(1)).await.unwrap(), moved);
    assert_eq!([scene.count_in_march(ingested.tx_time).await, scene.count_in_march(moved).await], [0, 2]);

    let note = scene.app.records(json!({})).await.unwrap().remove(0);
    assert_eq!(note.valid_time.unwrap().start.cast_signed(), telha::time::parse_text("2020-03-04").unwrap());

    let answered = scene.list(ClarificationState::Answered).await.remove(0);
    assert_eq!((answered.chosen_option, &*answered.answered_by), (Some(1), "bo"));
    assert_eq!(reason(scene.respond(&answered.id, 0).await), Reason::StateConflict);
}

#[tokio::test]
async fn the_question_stays_open_for_the_app_when_the_ranking_runs_out() {
    let scene = Scene::new().await;
    scene.ask(&["a"], &["ana"]).await;
    let job = scene.bot.lease().await;
    scene.report(&job, None).await.unwrap();
    assert_eq!(
        (scene.app.job(&job.job_id).await.state(), scene.app.dead_letters().await),
        (JobState::Succeeded, Vec::new())
    );
    let open = scene.list(ClarificationState::Open).await.remove(0);
    let reply = scene.respond(&open.id, 1).await.unwrap();
    assert_eq!(scene.count_in_march(reply.tx_time).await, 1);
    assert_eq!(scene.respond(&open.id, 1).await.unwrap(), reply);
}

#[tokio::test]
async fn an_answer_from_the_app_takes_the_question_from_the_bot() {
    let scene = Scene::new().await;
    scene.ask(&["a"], &["ana"]).await;
    let job = scene.bot.lease().await;
    let reply = scene.respond(&job.job_id, 0).await.unwrap();
    assert_eq!(reason(scene.report(&job, Some(1)).await), Reason::LeaseConflict);
    assert_eq!(scene.count_in_march(scene.app.succeeded(&reply.job_id).await.tx_time).await, 0);
}

#[tokio::test]
async fn a_watcher_hears_every_change_once_and_resumes_after_a_restart() {
    use ClarificationState::{Answered, Open, Withdrawn};
    let mut scene = Scene::new().await;
    let watch =
        async |app: &App, after_position| app.0.stream(WatchClarificationsRequest { after_position }).await;
    let change = async |stream: &mut tonic::Streaming<WatchClarificationsResponse>| loop {
        let WatchClarificationsResponse { position, clarification } = next(stream).await;
        if let Some(clarification) = clarification {
            break (position, (clarification.source_version, clarification.state()), clarification.id);
        }
    };
    let mut live = watch(&scene.app, 0).await.unwrap();
    scene.ask(&["a"], &[]).await;
    let (position, first, overtaken) = change(&mut live).await;
    assert_eq!(first, (1, Open));
    scene.ask(&["b"], &[]).await;
    assert_eq!(reason(scene.respond(&overtaken, 0).await), Reason::StateConflict);
    scene.respond(&scene.list(Open).await[0].id, 0).await.unwrap();

    scene.server.restart();
    let app = App::of(&scene.server, "default").await;
    let mut resumed = watch(&app, position).await.unwrap();
    for expected in [(1, Withdrawn), (2, Open), (2, Answered)] {
        assert_eq!(change(&mut resumed).await.1, expected);
    }
    assert_eq!(reason(watch(&app, position - 1).await), Reason::HistoryLost);
}

#[tokio::test]
async fn a_quiet_watch_sends_its_position_and_ends_with_its_token() {
    let server = Server::start();
    // It has 14 of its 330 seconds left.
    let token = identity("default", Audience::App).sign(&server.key(), Clock::system().now_seconds() - 316);
    let mut request = tonic::Request::new(WatchClarificationsRequest::default());
    request.metadata_mut().insert(headers::TOKEN, token.parse().unwrap());
    let mut client = AppLayerServiceClient::new(crate::wire::connect(&server.addresses()[0]).await);
    let mut watch = client.watch_clarifications(request).await.unwrap().into_inner();
    assert_eq!(next(&mut watch).await, WatchClarificationsResponse::default());
    assert_eq!(Error::from(watch.message().await.unwrap_err()).reason(), Reason::TokenExpired);
}

#[tokio::test]
async fn an_answer_moves_a_history_and_its_links_and_outlasts_the_next_version() {
    let scene = Scene::new().await;
    let ingest = async |content: &str, question: &str| {
        let mut submission = doubtful("a", &[]);
        let row = |name: &str, start: &str| json!({"id": "Note/a", "labels": ["Note"], "properties": {"name": name}, "validTime": {"start": start}});
        submission["nodes"].as_array_mut().unwrap().extend([
            row("later", "2021-01-01"),
            json!({"id": "Box/1", "labels": ["Box"], "validTime": {"start": "2000-01-01"}}),
        ]);
        let link =
            |to: &str| json!({"type": "IN", "from": 0, "toId": to, "validTime": {"start": "2020-04-03"}});
        submission["edges"] = json!([link("Box/1"), link(&format!("Box/{content}"))]);
        (submission["spans"], submission["setAside"]) =
            (json!([{"start": 0, "end": 0}]), json!([{"reason": "smudged", "span": 0, "ids": ["Note/a"]}]));
        if content != "first" {
            submission["setAside"] = json!([]);
        }
        submission["ambiguities"][0]["question"] = question.into();
        scene.app.upload("a", FORMAT, json!({"clarify": true}), content.as_bytes()).await.unwrap();
        let job = scene.worker.lease().await;
        scene.worker.submit(&job, &submission).await.unwrap();
        parsed(&scene.app.succeeded(&job.job_id).await.stats_json)
    };
    let at = async |date: &str| {
        let notes = scene.app.records(json!({"find": "Note", "atValidTime": date})).await.unwrap();
        let links = json!({"of": "relationships", "atValidTime": date}).to_string().into();
        let links = scene.app.0.call(QueryRequest { query_json: links }).await.unwrap().relationships;
        (
            notes.iter().map(|note| parsed(&note.properties_json)["name"].clone()).collect::<Value>(),
            links.len(),
        )
    };
    ingest("first", "03/04?").await;
    // The end that one link lacked comes before the answer, which must still only move.
    let late = RecordInput { id: Some("Box/first".into()), labels: vec!["Box".into()], ..Default::default() };
    scene.app.0.write(CreateRecordsRequest { records: vec![late], ..Default::default() }).await.unwrap();
    scene.respond(&scene.list(ClarificationState::Open).await[0].id, 1).await.unwrap();
    assert_eq!([at("2020-03-15").await, at("2100-01-01").await], [(json!(["a"]), 1), (json!(["later"]), 1)]);

    for (content, question, asked) in
        [("second", "03/04?", 0), ("third", "And 03/04?", 1), ("fourth", "And 03/04?", 1)]
    {
        let stats = ingest(content, question).await;
        assert_eq!((&stats["changed"], &stats["questions"]), (&json!(0), &json!(asked)), "{content}");
    }
    scene.respond(&scene.list(ClarificationState::Open).await[0].id, 0).await.unwrap();
    assert_eq!([at("2020-03-15").await, at("2020-04-15").await], [(json!([]), 0), (json!(["a"]), 1)]);
}
