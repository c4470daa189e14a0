//! A tenant that has committed under a clock that was far ahead: what is refused, what status says, and the
//! repair.

#![cfg(target_os = "linux")]

use serde_json::{Value, json};
use telha::clock::Clock;
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::tag;
use telha::store::{LmdbStore, Space, Store};
use telha::time::interval;
use telha::{Error, Result};

use crate::churn::year;
use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::long::rounds;
use crate::migrations::rename_age;
use crate::postgres::Schema;
use crate::searching::until;
use crate::several_servers::start_servers;
use crate::working::{App, Worker, next, note, parsed, reason};

const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;
/// The longest life of a token, less a margin.
const AHEAD: i64 = 360 * DAY;

fn start() -> Server {
    let mut server = Server::stopped();
    // So that the tests' tokens, which are dated by the right clock, stay good.
    server.set("TELHA_GRPC_TOKEN_TTL", "8760h");
    server.set("TELHA_METRICS_ADDR", "127.0.0.1:0");
    server.skew_clock(0);
    server.restart();
    server
}

/// Sets the server's clock, and gives a tenant's callers.
async fn at(server: &mut Server, skew_seconds: i64, name: &str) -> Tenant {
    server.skew_clock(skew_seconds);
    Tenant::of(server, name).await
}

fn now_plus(seconds: i64) -> i64 {
    Clock::system().now_micros() + seconds * 1_000_000
}

fn from(start_micros: i64) -> Option<Interval> {
    Some(interval(Some(start_micros), None))
}

fn dated(id: &str, properties: Value, start_micros: i64) -> Vec<RecordInput> {
    vec![RecordInput { valid_time: from(start_micros), upsert: true, ..input(id, properties) }]
}

fn repair(server: &Server, name: &str) -> Value {
    parsed(
        server
            .cli(&["tenants", "repair-clock", "--confirm", "--json", "--tenant", name])
            .success()
            .as_bytes(),
    )
}

fn status(server: &Server) -> (i32, Value) {
    let output = server.cli(&["status", "--json"]);
    (output.code, parsed(output.stdout.as_bytes()))
}

/// Each tenant that status lists, with the reason.
fn problems(server: &Server) -> Vec<String> {
    let problems = status(server).1["tenantProblems"].as_array().cloned().unwrap_or_default();
    let text = |problem: &Value, key: &str| problem[key].as_str().unwrap().to_owned();
    problems.iter().map(|problem| text(problem, "tenantId") + " " + &text(problem, "reason")).collect()
}

fn assert_metrics(server: &Server, lines: &[&str]) {
    let mut reply = ureq::get(server.metrics_url.as_ref().unwrap()).call().unwrap();
    let metrics = reply.body_mut().read_to_string().unwrap();
    assert!(lines.iter().all(|line| metrics.contains(&format!("\ntelha_{line}\n"))), "{metrics}");
}

async fn verify(server: &mut Server) {
    server.stop().await;
    server.offline(&["verify"]).success();
}

async fn query(tenant: &Tenant, query: Value) -> Result<QueryResponse> {
    tenant.app.0.call(QueryRequest { query_json: bytes(query) }).await
}

/// The change feed up to the last commit.
async fn feed(tenant: &Tenant, request: WatchChangesRequest) -> Result<Vec<WatchChangesResponse>> {
    let (mut stream, mut messages) =
        (tenant.app.0.stream(request).await?, Vec::<WatchChangesResponse>::new());
    while !messages.last().is_some_and(|last| last.caught_up) {
        messages.push(stream.message().await.map_err(Error::from)?.unwrap());
    }
    Ok(messages)
}

#[tokio::test]
async fn one_job_under_a_wrong_clock_never_shows_a_coming_raise_as_todays_salary() {
    let mut server = start();
    let (tenant, other) = (at(&mut server, 0, "default").await, at(&mut server, 0, "other").await);
    tenant.write(dated("Staff/ana", json!({"salary": 100}), year(2020))).await.unwrap();
    let before = tenant.write(dated("Staff/ana", json!({"salary": 200}), now_plus(AHEAD / 3))).await.unwrap();
    other.create("Staff/bo", json!({})).await.unwrap();
    let upload = tenant.app.ingest("notes", "text").await;

    server.skew_clock(AHEAD);
    let worker = Worker::of(&server).await;
    worker.submit(&worker.lease().await, &json!({"nodes": [note("a")]})).await.unwrap();
    server.skew_clock(0);

    let refusal = query(&tenant, json!({"find": "Staff"})).await.unwrap_err();
    let guidance = refusal.details().guidance.as_deref().unwrap_or_default();
    assert_eq!(refusal.reason(), Reason::ClockWrong);
    assert!(guidance.contains("set the clock") && guidance.contains("telha tenants repair-clock --confirm"));
    assert_eq!(other.properties(json!({})).await.len(), 1);
    assert_eq!((status(&server).0, problems(&server)), (5, vec!["default clock_wrong".into()]));

    let rehearsal = server.cli(&["tenants", "repair-clock"]);
    assert!(rehearsal.code == 5 && rehearsal.stderr.contains("(commits: 1, ids: 1)"), "{rehearsal:?}");
    assert_eq!(reason(query(&tenant, json!({})).await), Reason::ClockWrong);
    let began = now_plus(0) as u64;
    assert_eq!(repair(&server, "default")["commits"], 1);

    assert_eq!(tenant.properties(json!({"find": "Staff"})).await, [json!({"salary": 100})]);
    let later = json!({"find": "Staff", "atValidTime": now_plus(AHEAD / 2)});
    assert_eq!(tenant.properties(later).await, [json!({"salary": 200})]);
    assert_eq!(tenant.app.notes().await, ["a"]);
    assert!(tenant.properties(json!({"find": "Note", "atTxTime": before})).await.is_empty());

    let moved = tenant.history("Note/a").await.unwrap()[0].tx_time;
    let next_job = tenant.app.ingest("more", "text").await.job_id;
    let (job, next_job) = (tenant.app.job(&upload.job_id).await, tenant.app.job(&next_job).await);
    let sources = tenant.app.0.call(ListSourcesRequest::default()).await.unwrap().sources;
    assert_eq!((job.tx_time, sources[1].versions[0].tx_time), (moved, Some(moved)));
    for time in [moved, job.finished_time, next_job.created_time, sources[0].versions[0].created_time] {
        assert!((began..now_plus(0) as u64).contains(&time));
    }
    assert_eq!((status(&server).0, problems(&server)), (0, vec![]));
    assert_eq!(server.cli(&["events"]).success().matches("clock_repaired").count(), 1);
    assert_eq!(repair(&server, "default")["commits"], 0);
    verify(&mut server).await;
}

#[tokio::test]
async fn only_calls_that_depend_on_now_are_refused_and_jobs_wait_without_losing_attempts() {
    let mut server = start();
    let tenant = at(&mut server, AHEAD, "default").await;
    for id in ["Pet/rex", "Pet/tom", "Pet/kit"] {
        tenant.write(dated(id, json!({}), year(2020))).await.unwrap();
    }
    let held = tenant.app.ingest("held", "text").await;
    let worker = Worker::of(&server).await;
    let lease = worker.lease().await;
    let doomed = tenant.app.ingest("doomed", "text").await;
    let doomed_lease = worker.lease().await;
    let waiting = tenant.app.ingest("waiting", "text").await;

    server.skew_clock(0);
    let client = &tenant.app.0;
    let update =
        UpdateRecordRequest { id: "Pet/rex".into(), properties_json: bytes(json!({})), ..Default::default() };
    for (valid_time, expected) in [
        (None, Some(Reason::ClockWrong)),
        (Some(interval(None, Some(year(2100)))), Some(Reason::ClockWrong)),
        (from(year(2021)), None),
    ] {
        let update = UpdateRecordRequest { valid_time, ..update.clone() };
        let (from_id, to_id) = ("Pet/rex".into(), "Pet/tom".into());
        let link = RelationshipStandalone {
            r#type: "LIKES".into(),
            from_id,
            to_id,
            valid_time,
            ..Default::default()
        };
        let outcomes = [
            tenant.write(vec![RecordInput { valid_time, ..input("Pet/new", json!({})) }]).await.err(),
            client.call(update.clone()).await.err(),
            client.call(UpdateRecordRequest { patch: true, ..update }).await.err(),
            client.call(BatchWriteRequest { relationships: vec![link], ..Default::default() }).await.err(),
            client
                .call(DeleteRecordRequest { id: "Pet/tom".into(), valid_time, ..Default::default() })
                .await
                .err(),
        ];
        assert_eq!(outcomes.map(|error| error.map(|error| error.reason())), [expected; 5]);
    }
    let compare = |baseline: Value| {
        let compare_json = bytes(json!({"baseline": baseline, "comparison": {"atValidTime": "2022-01-01"}}));
        client.call(CompareRequest { compare_json })
    };
    let deletion = DeleteSourceRequest {
        source_id: held.source_id.clone(),
        confirm: true,
        version: 0,
        ..Default::default()
    };
    let refusals = [
        reason(query(&tenant, json!({"atSourceTime": "2022-01-01"})).await),
        reason(client.call(DescribeLabelsRequest::default()).await),
        reason(compare(json!({})).await),
        reason(tenant.app.upload("staff", "csv", json!({}), b"a\n1\n").await),
        reason(client.call(deletion).await),
    ];
    assert_eq!(refusals, [Reason::ClockWrong; 5]);
    tenant.set_policy("Pet", json!({})).await.unwrap();
    assert!(server.cli(&["schema", "check", "Pet"]).stderr.contains("repair-clock"));
    compare(json!({"atValidTime": "2020-06-01"})).await.unwrap();
    assert_eq!(tenant.properties(json!({"atValidTime": "2022-01-01"})).await.len(), 3);
    assert_eq!(
        tenant.properties(json!({"find": "Pet", "duringValidTime": {"end": "2020-06-01"}})).await.len(),
        3
    );
    tenant.history("Pet/rex").await.unwrap();
    tenant.erase("Pet/kit").await;
    server.cli(&["backup", "backup"]).success();

    worker.submit(&lease, &json!({"nodes": [note("a")]})).await.unwrap();
    worker.submit(&doomed_lease, &json!({"nodes": [note("doomed")]})).await.unwrap();
    tenant.erase_source(&doomed.source_id).await;
    let mut leases = worker.poll(&[], 1).await;
    // The worker is given a later job of another tenant, so it has been passed over for this one's.
    let other = App::of(&server, "other").await.ingest("other", "text").await;
    let lease = next(&mut leases).await;
    assert_eq!(lease.job_id, other.job_id);
    worker.submit(&lease, &json!({})).await.unwrap();
    assert_eq!(tenant.app.job(&held.job_id).await.finished_time, 0);

    repair(&server, "default");
    worker.submit(&next(&mut leases).await, &json!({"nodes": [note("b")]})).await.unwrap();
    for upload in [held, waiting] {
        assert_eq!(tenant.app.succeeded(&upload.job_id).await.attempts, 0);
    }
    assert_eq!(tenant.app.notes().await, ["a", "b"]);
    verify(&mut server).await;
}

#[tokio::test]
async fn cursors_and_positions_of_moved_commits_stay_lost_and_earlier_ones_and_keys_go_on() {
    let mut server = start();
    let page = async |tenant: &Tenant, cursor: &Option<String>| {
        query(tenant, json!({"find": "Pet", "orderBy": [{"field": "n"}], "limit": 1, "cursor": cursor})).await
    };
    let history = async |tenant: &Tenant, cursor: &Option<String>| {
        tenant
            .app
            .0
            .call(GetHistoryRequest {
                id: "Pet/rex".into(),
                limit: 1,
                cursor: cursor.clone(),
                ..Default::default()
            })
            .await
    };
    let marks = async |tenant: &Tenant, n: i64| {
        for id in ["Pet/rex", "Pet/tom"] {
            tenant.upsert(id, json!({"n": n})).await.unwrap();
        }
        tenant.patch("Pet/rex", json!({"n": n + 1})).await.unwrap();
        let position = feed(tenant, WatchChangesRequest::default()).await.unwrap().pop().unwrap().position;
        (
            page(tenant, &None).await.unwrap().next_cursor,
            history(tenant, &None).await.unwrap().next_cursor,
            position,
        )
    };
    let resume = async |tenant: &Tenant, (cursor, of_history, position): &(_, _, String)| {
        let watch = WatchChangesRequest { after_position: Some(position.clone()), ..Default::default() };
        let errors = [
            page(tenant, cursor).await.err(),
            history(tenant, of_history).await.err(),
            feed(tenant, watch).await.err(),
        ];
        errors.map(|error| error.map(|error| error.reason()))
    };
    let keyed = CreateRecordsRequest {
        records: vec![input("Pet/kit", json!({}))],
        idempotency_key: "k".into(),
        ..Default::default()
    };

    let earlier = marks(&at(&mut server, 0, "default").await, 10).await;
    let tenant = at(&mut server, 2 * DAY, "default").await;
    let future_tx = tenant.app.0.call(keyed.clone()).await.unwrap().tx_time;
    let moved = marks(&tenant, 20).await;
    let tenant = at(&mut server, 0, "default").await;
    repair(&server, "default");

    let retried = tenant.app.0.call(keyed).await.unwrap().tx_time;
    assert_eq!(retried, tenant.history("Pet/kit").await.unwrap()[0].tx_time);
    let stale =
        DeleteRecordRequest { id: "Pet/kit".into(), expected_tx_time: Some(future_tx), ..Default::default() };
    assert_eq!(reason(tenant.app.0.call(stale).await), Reason::HistoryLost);
    let watch = WatchChangesRequest { after_tx_time: Some(future_tx), ..Default::default() };
    assert_eq!(reason(feed(&tenant, watch).await), Reason::HistoryLost);
    // The clock then passes through the times that the moved commits had.
    for (n, skew_seconds) in [(30, 0), (40, 2 * DAY), (50, 3 * DAY)] {
        let tenant = at(&mut server, skew_seconds, "default").await;
        let later = marks(&tenant, n).await;
        assert_eq!(resume(&tenant, &moved).await, [Some(Reason::HistoryLost); 3]);
        assert_eq!([resume(&tenant, &earlier).await, resume(&tenant, &later).await], [[None; 3]; 2]);
    }
}

#[tokio::test]
async fn a_deletion_that_moves_back_past_a_planned_change_is_not_hidden_by_a_later_patch() {
    let mut server = start();
    let tenant = at(&mut server, 0, "default").await;
    tenant.write(dated("Access/ana", json!({"level": 1}), year(2020))).await.unwrap();
    tenant.write(dated("Access/ana", json!({"level": 2}), now_plus(AHEAD / 3))).await.unwrap();
    let ahead = at(&mut server, AHEAD, "default").await;
    ahead.app.0.call(DeleteRecordRequest { id: "Access/ana".into(), ..Default::default() }).await.unwrap();
    server.skew_clock(0);
    server.cli(&["patch", "Access/ana", r#"{"seen": true}"#, "--valid-from", "2020-01-01"]).success();
    repair(&server, "default");

    let levels = async |micros: i64| tenant.properties(json!({"atValidTime": micros})).await;
    assert_eq!(levels(year(2021)).await, [json!({"level": 1, "seen": true})]);
    for seconds in [0, AHEAD / 2, 2 * AHEAD] {
        assert!(levels(now_plus(seconds)).await.is_empty());
    }
    assert_eq!(tenant.history("Access/ana").await.unwrap().len(), 5);
    server.cli(&["history", "Access/ana"]).success();
    verify(&mut server).await;
}

#[tokio::test]
async fn a_patch_that_may_carry_a_planned_change_back_is_listed_to_be_checked() {
    let mut server = start();
    let tenant = at(&mut server, 0, "default").await;
    for (id, raised_micros) in [("Staff/ana", now_plus(AHEAD / 3)), ("Staff/bo", now_plus(2 * AHEAD))] {
        tenant.write(dated(id, json!({"salary": 100}), year(2020))).await.unwrap();
        tenant.write(dated(id, json!({"salary": 200}), raised_micros)).await.unwrap();
    }
    server.skew_clock(AHEAD);
    let patched = tenant.patch("Staff/ana", json!({"desk": 7})).await.unwrap().record.unwrap();
    tenant.patch("Staff/bo", json!({"desk": 8})).await.unwrap();
    server.skew_clock(0);

    assert_eq!(repair(&server, "default")["toCheck"], 1);
    assert_eq!(tenant.app.dead_letters().await.len(), 1);
    assert!(server.cli(&["schema", "dead-letters", "--json"]).success().contains(&patched.id));
    assert_eq!(tenant.properties(json!({"where": {"desk": 8}})).await, [json!({"desk": 8, "salary": 100})]);
    verify(&mut server).await;
}

#[tokio::test]
async fn a_date_that_was_given_between_the_two_clocks_is_kept_or_its_id_is_listed() {
    let mut server = start();
    let (tenant, raise_micros) = (at(&mut server, 0, "default").await, now_plus(AHEAD / 3));
    for name in ["ana", "bo"] {
        tenant
            .write(dated(&format!("Staff/{name}"), json!({"name": name, "salary": 100}), year(2020)))
            .await
            .unwrap();
    }
    tenant.write(dated("Staff/bo", json!({"name": "bo", "salary": 200}), raise_micros)).await.unwrap();
    server.skew_clock(AHEAD);
    let update = |id: &str, properties: Value| UpdateRecordRequest {
        id: id.into(),
        properties_json: bytes(properties),
        ..Default::default()
    };
    let raise = |id| UpdateRecordRequest {
        patch: true,
        valid_time: from(raise_micros),
        ..update(id, json!({"salary": 200}))
    };
    tenant.patch("Staff/ana", json!({"desk": 2})).await.unwrap();
    tenant.app.0.call(update("Staff/bo", json!({"name": "bo", "salary": 110}))).await.unwrap();
    tenant.create("Staff/cy", json!({"name": "cy", "salary": 100})).await.unwrap();
    tenant.app.0.call(raise("Staff/cy")).await.unwrap();
    server.skew_clock(0);
    tenant.app.0.call(raise("Staff/ana")).await.unwrap();

    assert_eq!(repair(&server, "default")["toCheck"], 3);
    for (time, salary) in [(now_plus(MINUTE), 100), (raise_micros, 200)] {
        let ana = tenant.properties(json!({"ids": ["Staff/ana"], "atValidTime": time})).await;
        assert_eq!(ana, [json!({"name": "ana", "desk": 2, "salary": salary})]);
    }
    let from_now = WatchChangesRequest { after_tx_time: Some(now_plus(0) as u64), ..Default::default() };
    tenant.app.0.stream(from_now).await.unwrap();
    verify(&mut server).await;
}

#[tokio::test]
async fn a_clock_from_before_telha_repairs_nothing() {
    let mut server = start();
    at(&mut server, 0, "default").await.create("Pet/rex", json!({})).await.unwrap();
    server.skew_clock(-(now_plus(0) - year(2017)) / 1_000_000);
    let refusal = server.cli(&["tenants", "repair-clock", "--confirm"]);
    assert!(refusal.code == 5 && refusal.stderr.contains("before this version of Telha"), "{refusal:?}");
}

#[tokio::test]
async fn a_tenant_that_was_deleted_or_restored_under_or_after_a_wrong_clock_is_cured() {
    let mut server = start();
    for name in ["deleted-after", "restored-after"] {
        at(&mut server, AHEAD, name).await.create("Pet/rex", json!({})).await.unwrap();
    }
    for name in ["deleted-under", "restored-under"] {
        at(&mut server, 0, name).await.create("Pet/rex", json!({})).await.unwrap();
    }
    server.cli(&["backup", "backup"]).success();
    at(&mut server, AHEAD, "deleted-under").await.delete(true).await.unwrap();
    for name in ["deleted-after", "restored-after", "restored-under"] {
        at(&mut server, 0, name).await.delete(true).await.unwrap();
    }
    server.stop().await;
    for (name, skew_seconds) in [("restored-under", AHEAD), ("restored-after", 0)] {
        server.skew_clock(skew_seconds);
        server.offline(&["restore", "backup", "--tenant", name]).success();
    }
    server.restart();

    assert_eq!(problems(&server).len(), 4);
    for (name, pets) in
        [("deleted-after", 0), ("deleted-under", 0), ("restored-after", 1), ("restored-under", 1)]
    {
        let tenant = at(&mut server, 0, name).await;
        assert_eq!(reason(tenant.create("Pet/tom", json!({})).await), Reason::ClockWrong);
        repair(&server, name);
        assert_eq!(server.cli(&["tenants"]).success().contains(name), pets > 0);
        assert!(tenant.create("Pet/tom", json!({})).await.unwrap() < now_plus(0) as u64);
        tenant.create("Pet/kit", json!({})).await.unwrap();
        assert_eq!(tenant.properties(json!({"limit": 1})).await.len(), pets + 2);
    }
    assert!(problems(&server).is_empty());
    verify(&mut server).await;
}

#[tokio::test]
async fn status_and_metrics_show_a_lead_from_five_minutes_and_at_once_after_a_restart() {
    let mut server = start();
    for (name, lead_seconds) in [("near", 4 * MINUTE), ("warned", 10 * MINUTE)] {
        assert!(problems(&server).is_empty());
        at(&mut server, lead_seconds, name).await.create("Pet/rex", json!({})).await.unwrap();
        server.skew_clock(0);
    }
    let warning = server.cli(&["status"]).success();
    assert!(
        warning.contains("warning  warned/default: clock_wrong") && !warning.contains("near"),
        "{warning}"
    );
    at(&mut server, 0, "warned").await.create("Pet/tom", json!({})).await.unwrap();

    at(&mut server, 2 * DAY, "refused").await.create("Pet/rex", json!({})).await.unwrap();
    assert!(problems(&server).is_empty());
    server.kill();
    server.skew_clock(0);
    server.restart();
    assert_eq!(problems(&server), ["refused clock_wrong", "warned clock_wrong"]);
    assert_eq!(status(&server).0, 5);
    assert_metrics(&server, &["tenants_ahead 2", "tenants_damaged 0", "store_healthy 1"]);
    // The other remedy.
    server.skew_clock(2 * DAY);
    assert_eq!((status(&server).0, problems(&server)), (0, vec![]));
    assert_eq!(at(&mut server, 2 * DAY, "refused").await.properties(json!({})).await.len(), 1);
}

#[tokio::test]
async fn a_damaged_tenant_is_named_and_keeps_neither_status_nor_the_listing_from_answering() {
    let mut server = Server::stopped_on_lmdb();
    server.set("TELHA_METRICS_ADDR", "127.0.0.1:0");
    server.restart();
    for name in ["hurt", "sound"] {
        App::of(&server, name).await.ingest("notes", "text").await;
    }
    server.stop().await;
    let store: Box<dyn Store> = Box::new(LmdbStore::open(&server.data_dir()).unwrap());
    let damage = store.write(Space(1), |transaction| {
        transaction.put(&[tag::STATE], b"?");
        Ok::<_, Error>(())
    });
    damage.await.unwrap();
    store.close().unwrap();
    drop(store);
    server.restart();

    assert_eq!((status(&server).0, problems(&server)), (1, vec!["hurt data_damaged".into()]));
    let listing = server.cli(&["tenants"]).success();
    assert!(
        listing.contains("hurt/default (damaged)") && listing.matches("damaged").count() == 1,
        "{listing}"
    );
    assert_metrics(&server, &["tenants_damaged 1", "tenants_ahead 0", "store_healthy 1", "tenants 2"]);
    let worker = Worker::of(&server).await;
    worker.submit(&worker.lease().await, &json!({"nodes": [note("a")]})).await.unwrap();
    assert_eq!(App::of(&server, "sound").await.notes().await, ["a"]);
}

#[tokio::test]
async fn one_servers_wrong_clock_is_seen_and_repaired_through_others_that_share_its_store() {
    let Some(schema) = Schema::fresh() else { return };
    let [mut wrong, watching, repairing] = start_servers(&schema.url);
    let tenant = Tenant::of(&watching, "default").await;
    tenant.write(dated("Pet/rex", json!({"name": "old"}), year(2020))).await.unwrap();
    watching.cli(&["schema", "index", "create", "Pet", "name", "--kind", "text"]).success();
    assert!(problems(&watching).is_empty());

    wrong.skew_clock(3 * 365 * DAY);
    wrong.cli(&["patch", "Pet/rex", r#"{"name": "new"}"#]).success();
    wrong.kill();
    until("another server to notice", async || problems(&repairing) == ["default clock_wrong"]).await;
    let search =
        |word: &str| json!({"find": "Pet", "text": {"query": word}, "atValidTime": now_plus(MINUTE)});
    assert_eq!(tenant.properties(search("old")).await.len(), 1);
    until("the first to notice", async || problems(&watching) == ["default clock_wrong"]).await;

    repair(&repairing, "default");
    assert!(problems(&watching).is_empty());
    assert_eq!(
        [tenant.properties(search("old")).await.len(), tenant.properties(search("new")).await.len()],
        [0, 1]
    );
}

#[tokio::test]
async fn a_large_repair_killed_again_and_again_is_never_seen_half_done_and_loses_nothing() {
    let (mut server, count) = (start(), rounds(12_000, 300_000));
    let file = |start: &str, changed: &str| -> String {
        let rows = (1..count).map(|key| format!("{key},{changed},\n"));
        rows.fold(format!("key,state,start\n0,same,{start}\n"), |file, row| file + &row)
    };
    let options = json!({"validFrom": "start"});
    let tenant = at(&mut server, 0, "default").await;
    let first_tx = tenant.load("people", &file("2020-01-01", "old"), options.clone()).await.tx_time;
    server.cli(&["schema", "index", "create", "Person", "state"]).success();
    // The first row loses its date, so its past is withdrawn up to the moment at which it is staged.
    at(&mut server, AHEAD, "default").await.load("people", &file("", "new"), options).await;
    server.skew_clock(0);

    let job_id =
        server.cli(&["tenants", "repair-clock", "--confirm", "--no-wait"]).success().trim().to_owned();
    let progress = async |tenant: &Tenant| {
        let job = tenant.app.job(&job_id).await;
        let stats = serde_json::from_slice::<Value>(&job.stats_json).unwrap_or_default();
        (stats["examined"].as_u64().unwrap_or(0), job.state() == JobState::Succeeded)
    };
    let (mut tenant, mut moved, mut kills_midway) = (tenant, 0, 0);
    for _ in 0..2 {
        while progress(&tenant).await == (moved, false) {}
        let read = query(&tenant, json!({"atValidTime": "2021-01-01"})).await;
        let write = tenant.write(dated("Pet/rex", json!({}), year(2020))).await;
        moved = progress(&tenant).await.0;
        server.kill();
        if moved < count as u64 {
            assert_eq!([reason(read), reason(write)], [Reason::ClockWrong; 2]);
            server.offline(&["verify"]).success();
            kills_midway += 1;
        }
        server.restart();
        tenant = at(&mut server, 0, "default").await;
    }
    assert!(kills_midway > 0, "the repair was over before the first kill");
    until("the repair", async || progress(&tenant).await.1).await;

    let matching = async |state: &str, tx: Option<u64>| {
        let query = json!({"find": "Person", "where": {"state": state}, "atTxTime": tx, "limit": 10_000});
        tenant.app.records(query).await.unwrap()
    };
    let new = matching("new", None).await;
    assert_eq!([new.len(), matching("old", Some(first_tx)).await.len()], [count - 1; 2]);
    assert_eq!([matching("old", None).await.len(), matching("same", None).await.len()], [0, 1]);
    let tx = new[0].tx_time;
    assert!(
        tx < now_plus(0) as u64
            && new.iter().all(|row| row.tx_time == tx && row.valid_time == from(tx as i64))
    );
    assert_eq!(server.cli(&["events"]).success().matches("clock_repaired").count(), 1);
    verify(&mut server).await;
}

#[tokio::test]
async fn a_migration_that_is_half_staged_waits_and_is_done_afresh_after_the_repair() {
    const COUNT: usize = 6_000;
    let mut server = start();
    let tenant = at(&mut server, AHEAD, "default").await;
    let pets = Vec::from_iter((0..COUNT).map(|n| input(&format!("Pet/{n}"), json!({"old": n}))));
    for some in pets.chunks(500) {
        tenant.write(some.to_vec()).await.unwrap();
    }
    tenant.set_policy("Pet", json!({})).await.unwrap();
    let started = server.cli(&["schema", "remediate", "Pet", "--rename", "old=new", "--no-wait"]).success();
    let job_id = started.trim();
    tenant.app.job_when(job_id, |job| !job.stats_json.is_empty()).await;
    server.skew_clock(0);
    tenant.app.job_when(job_id, |job| job.state() == JobState::Queued).await;

    repair(&server, "default");
    let job = tenant.app.succeeded(job_id).await;
    assert!(job.attempts == 0 && job.tx_time < now_plus(0) as u64);
    let pets = tenant.properties(json!({"limit": 1_000})).await;
    assert_eq!(pets.iter().filter(|pet| pet["new"].is_u64() && pet["old"].is_null()).count(), COUNT);
    assert_eq!(tenant.history("Pet/0").await.unwrap().len(), 2);
    verify(&mut server).await;
}

/// Seeded writes of every kind. Explicit times lie before the right clock or after the wrong one.
struct Script {
    random: fastrand::Rng,
    outcomes: Vec<Option<Reason>>,
}

const PEOPLE: usize = 5;
const YEARS: [i64; 5] = [2001, 2005, 2009, 2101, 2105];
const COLOURS: [&str; 3] = ["red", "green", "blue"];

impl Script {
    async fn run(&mut self, tenant: &Tenant, steps: usize, may_use_now: bool) {
        for _ in 0..steps {
            let outcome = self.step(tenant, may_use_now).await;
            self.outcomes.push(outcome.err().map(|error| error.reason()));
        }
    }

    async fn step(&mut self, tenant: &Tenant, may_use_now: bool) -> Result<()> {
        let (random, client) = (&mut self.random, &tenant.app.0);
        let [id, other] = [0; 2].map(|_| format!("Person/{}", random.usize(..PEOPLE)));
        let start = (!may_use_now || random.u8(..3) == 0).then(|| year(YEARS[random.usize(..4)]));
        let valid_time = Some(interval(start, (random.u8(..4) == 0).then_some(year(YEARS[4]))));
        let properties = json!({"colour": COLOURS[random.usize(..3)], "n": random.u8(..)});
        let update = UpdateRecordRequest {
            id: id.clone(),
            properties_json: bytes(properties.clone()),
            ..Default::default()
        };
        match random.u8(..if may_use_now { 15 } else { 11 }) {
            0..4 => tenant
                .write(vec![RecordInput { valid_time, upsert: true, ..input(&id, properties) }])
                .await
                .map(drop),
            4..7 => client.call(UpdateRecordRequest { valid_time, patch: true, ..update }).await.map(drop),
            7..10 => {
                let (r#type, link_id) = ("KNOWS".into(), Some(format!("Link/{id}{other}")));
                let link = RelationshipStandalone {
                    r#type,
                    id: link_id,
                    from_id: id,
                    to_id: other,
                    valid_time,
                    upsert: true,
                    ..Default::default()
                };
                client
                    .call(BatchWriteRequest { relationships: vec![link], ..Default::default() })
                    .await
                    .map(drop)
            }
            10 => client.call(DeleteRecordRequest { id, valid_time, ..Default::default() }).await.map(drop),
            11 | 12 => client.call(update).await.map(drop),
            13 => {
                let name = format!("Gone/{}", self.outcomes.len());
                tenant.create(&name, properties).await?;
                tenant.erase(&name).await;
                Ok(())
            }
            _ => {
                let rows =
                    (0..3).map(|_| format!("{},{}\n", random.usize(..PEOPLE), COLOURS[random.usize(..3)]));
                tenant.load("people", &format!("key,colour\n{}", String::from_iter(rows)), json!({})).await;
                Ok(())
            }
        }
    }
}

/// All that a tenant says, with each commit's time replaced by its number.
async fn everything(tenant: &Tenant) -> Vec<String> {
    let mut messages = feed(tenant, WatchChangesRequest::default()).await.unwrap();
    messages
        .retain(|message| message.records.len() + message.relationships.len() + message.erased_ids.len() > 0);
    let commits = Vec::from_iter(messages.iter().map(|message| message.tx_time));
    assert!(commits.is_sorted() && commits.last() < Some(&(now_plus(0) as u64)));
    let time =
        |time: u64| commits.binary_search(&time).map_or(time.to_string(), |number| format!("#{number}"));
    let version = |id: &str, tx: u64, span: &Option<Interval>, deleted: bool, properties: &[u8]| {
        let Interval { start, end, .. } = span.unwrap();
        format!("{id} {} {} {:?} {deleted} {}", time(tx), time(start), end.map(time), parsed(properties))
    };
    let rows = |records: &[RecordVersion], links: &[RelationshipVersion]| {
        let records = records
            .iter()
            .map(|row| version(&row.id, row.tx_time, &row.valid_time, row.deleted, &row.properties_json));
        let links = links.iter().map(|row| version(&row.id, row.tx_time, &row.valid_time, row.deleted, b"0"));
        Vec::from_iter(records.chain(links)).join("; ")
    };
    let mut said = Vec::from_iter(messages.iter().map(|message| {
        format!("{} {:?}", rows(&message.records, &message.relationships), message.erased_ids)
    }));
    for (number, tx) in commits.iter().enumerate().rev().step_by(5) {
        let (colour, earlier) = (COLOURS[number % 3], commits[number * 2 / 3]);
        for valid in [*tx, earlier, year(YEARS[number % 5]) as u64] {
            for mut asked in [
                json!({"where": {"colour": colour}, "expand": [{"type": "KNOWS"}]}),
                json!({"text": {"query": colour}}),
            ] {
                (asked["find"], asked["atTxTime"], asked["atValidTime"]) =
                    ("Person".into(), (*tx).into(), valid.into());
                let page = query(tenant, asked).await.unwrap();
                said.push(rows(&page.records, &[]));
                said.extend(page.related.iter().map(|group| rows(&group.records, &group.relationships)));
            }
        }
        for key in ["atTxTime", "atValidTime"] {
            let compare_json = bytes(json!({"baseline": {key: earlier}, "comparison": {key: tx}}));
            let delta = parsed(&tenant.app.0.call(CompareRequest { compare_json }).await.unwrap().delta_json);
            said.push(format!(
                "{:?}",
                ["added", "removed", "modified"].map(|list| delta[list].as_array().unwrap().len())
            ));
        }
    }
    said
}

#[tokio::test]
async fn a_repaired_tenant_answers_like_a_twin_that_did_the_same_under_a_right_clock() {
    let mut server = start();
    for seed in 0..rounds(2, 40) as u64 {
        let mut results = Vec::new();
        for skew_seconds in [0, AHEAD] {
            let name = format!("seed{seed}-skew{skew_seconds}");
            let mut script = Script { random: fastrand::Rng::with_seed(seed), outcomes: Vec::new() };
            let tenant = at(&mut server, 0, &name).await;
            for kind in ["value", "text"] {
                server
                    .cli(&[
                        "schema", "index", "create", "Person", "colour", "--kind", kind, "--tenant", &name,
                    ])
                    .success();
            }
            script.run(&tenant, 60, true).await;
            let ahead = at(&mut server, skew_seconds, &name).await;
            script.run(&ahead, 120, true).await;
            // So the text index is in memory, with the wrong times.
            query(&ahead, json!({"find": "Person", "text": {"query": "red"}})).await.unwrap();
            server.skew_clock(0);
            script.run(&tenant, 20, false).await;
            assert_eq!(repair(&server, &name)["commits"] == 0, skew_seconds == 0);
            script.run(&tenant, 20, true).await;
            results.push((script.outcomes, everything(&tenant).await));
        }
        let [twin, repaired] = results.try_into().unwrap();
        assert_eq!((repaired.0, repaired.1.len()), (twin.0, twin.1.len()), "seed {seed}");
        repaired.1.iter().zip(&twin.1).for_each(|(repaired, twin)| assert_eq!(repaired, twin, "seed {seed}"));
    }
    verify(&mut server).await;
}

#[tokio::test]
async fn a_repair_keeps_a_migrated_row_undated_and_a_restatement() {
    let mut server = start();
    let tenant = at(&mut server, AHEAD, "default").await;
    tenant.load("people", "key,age\nana,30\nbo,40\n", json!({})).await;
    tenant.set_policy("Person", json!({})).await.unwrap();
    tenant.stats(&tenant.admin.call(rename_age()).await.unwrap().job_id).await;
    tenant.admin.call(DeletePolicyRequest { label: "Person".into() }).await.unwrap();
    server.skew_clock(0);
    repair(&server, "default");

    let loaded = tenant.history("Person/bo").await.unwrap()[0].tx_time;
    let stats = parsed(&tenant.load("people", "key,age\nana,30\n", json!({})).await.stats_json);
    assert_eq!([&stats["unchanged"], &stats["withdrawn"]], [1, 1]);
    let years =
        async |time: Value| tenant.properties(json!({"atValidTime": time, "select": ["years"]})).await;
    assert_eq!(years(Value::Null).await, [json!({"years": 30})]);
    assert_eq!(years(loaded.into()).await, [json!({"years": 30}), json!({"years": 40})]);
    verify(&mut server).await;
}

#[tokio::test]
async fn a_moved_commit_keeps_its_reason_where_erasure_finds_it() {
    let mut server = start();
    let tenant = at(&mut server, 0, "default").await;
    tenant.create("Staff/bo", json!({})).await.unwrap();
    server.skew_clock(AHEAD);
    let (records, reason) = (vec![input("Staff/ana", json!({}))], "In place of Staff/bo".into());
    tenant.app.0.call(CreateRecordsRequest { records, reason, ..Default::default() }).await.unwrap();
    server.skew_clock(0);
    repair(&server, "default");

    let request = ListCommitsRequest { id: "Staff/ana".into(), ..Default::default() };
    let reason = async || tenant.app.0.call(request.clone()).await.unwrap().commits.remove(0).reason;
    assert_eq!(reason().await, "In place of Staff/bo");
    tenant.erase("Staff/bo").await;
    assert_eq!(reason().await, "");
    verify(&mut server).await;
}
