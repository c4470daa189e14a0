//! Every commit says who and why, on every path, and erasure takes the reasons that may name what it erases.

use std::fs;

use futures_util::stream;
use serde_json::{Value, json};
use telha::client::{Client, Options};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::graph::{Id, tag};
use telha::limits::{ACTOR_BYTES, REASON_BYTES};
use telha::time::format_micros;

use crate::changes::backlog;
use crate::erasure::tags_with;
use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::web::{self, Web};
use crate::working::{FORMAT, Worker, note, parsed, reason};

const MARKER: &str = "Zq7xReasonK3w";

fn by(actor: &str, reason: &str) -> BatchWriteRequest {
    BatchWriteRequest { actor: actor.into(), reason: reason.into(), ..Default::default() }
}

async fn upsert(client: &Client, ids: &[&str], number: usize, actor: &str, reason: &str) -> u64 {
    let record = |id: &&str| RecordInput { upsert: true, ..input(id, json!({"n": number})) };
    let records = ids.iter().map(record).collect();
    client.call(BatchWriteRequest { records, ..by(actor, reason) }).await.unwrap().tx_time
}

async fn upload(tenant: &Tenant, name: &str, format: &str, content: &str, reason: &str) -> IngestResponse {
    let options = if format == FORMAT { json!({}) } else { json!({"label": "Person", "key": ["key"]}) };
    let request = IngestRequest {
        source_name: name.into(),
        format: format.into(),
        options_json: bytes(options),
        content: content.into(),
        actor: "loader".into(),
        reason: reason.into(),
        ..Default::default()
    };
    tenant.app.0.upload(stream::iter([request])).await.unwrap()
}

async fn load(tenant: &Tenant, name: &str, content: &str, reason: &str) -> Job {
    tenant.ended(&upload(tenant, name, "csv", content, reason).await.job_id).await
}

fn rows(count: usize) -> String {
    format!("key,age\n{}", String::from_iter((0..count).map(|row| format!("r{row},{row}\n"))))
}

async fn log(client: &Client, request: ListCommitsRequest) -> Vec<CommitSummary> {
    let (mut pages, mut commits) = (client.pages(request), Vec::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        commits.extend(page.commits);
    }
    commits
}

/// Each commit as `actor: reason`, oldest first. The feed must say the same of each that it sends.
async fn story(client: &Client) -> Vec<String> {
    let commits = log(client, ListCommitsRequest::default()).await;
    for change in backlog(client, WatchChangesRequest::default()).await {
        if !(change.records.is_empty() && change.relationships.is_empty() && change.erased_ids.is_empty()) {
            let commit = commits.iter().find(|commit| commit.tx_time == change.tx_time).unwrap();
            assert_eq!(
                [&change.actor, &change.reason, &change.credential],
                [&commit.actor, &commit.reason, &commit.credential]
            );
        }
    }
    commits.iter().rev().map(|commit| format!("{}: {}", commit.actor, commit.reason)).collect()
}

fn lines(server: &Server, arguments: &[&str]) -> Vec<Value> {
    let printed = server.cli(&[arguments, &["--json"]].concat()).success();
    printed.lines().map(|line| parsed(line.as_bytes())).collect()
}

#[tokio::test]
async fn every_command_that_commits_says_who_and_why() {
    let server = Server::start_with(&[("USER", "ana")]);
    let run = |line: &str| server.cli(&Vec::from_iter(line.split(' '))).success();
    fs::write(server.path("one"), r#"{"id": "Person/x", "labels": ["Person"], "properties": {"age": 1}}"#)
        .unwrap();
    fs::write(server.path("small.csv"), rows(2)).unwrap();
    fs::write(server.path("large.csv"), rows(600).replace("\nr", "\nbig")).unwrap();
    run("put one --reason put");
    run(r#"patch Person/x {"age":2} --actor rui --reason patch"#);
    run("ingest small.csv --label Person --key key --reason small");
    run("ingest large.csv --label Person --key key --actor eva --reason large");
    run("schema policy set Person {}");
    run("schema remediate Person --set-default team=1 --reason remediate");
    run("schema migrate Person {} --rename age=years --reason migrate");
    run("sources delete small.csv --confirm --reason withdraw");
    run("delete Person/x");
    run(r#"batch {"records":[{"labels":["Team"]}],"reason":"own"}"#);
    run(r#"batch {"records":[{"labels":["Team"]}],"actor":"bo","reason":"own"} --reason flag"#);

    let told = [
        "ana: put",
        "rui: patch",
        "ana: small",
        "eva: large",
        "ana: remediate",
        "ana: migrate",
        "ana: withdraw",
        "ana: ",
        "ana: own",
        "bo: flag",
    ];
    assert_eq!(story(&server.client().await).await, told);
    let logged = lines(&server, &["log", "--actor", "rui"]);
    let expected = json!({
        "txTime": logged[0]["txTime"].as_str().unwrap(), "actor": "rui", "reason": "patch", "credential": "app:root-key",
        "recordCount": 1, "relationshipCount": 0, "ids": [Id::named("Person/x").text()], "labels": ["Person"], "erasure": false,
    });
    assert_eq!(logged, [expected]);
    assert_eq!(lines(&server, &["log", "-n", "3"]).len(), 3);
    assert_eq!(lines(&server, &["log", "Person", "--actor", "eva"])[0]["recordCount"], 600);
    let credentials =
        Vec::from_iter(lines(&server, &["log", "Person/x"]).iter().map(|line| line["credential"].clone()));
    assert_eq!(
        credentials,
        ["app:root-key", "admin:root-key", "admin:root-key", "app:root-key", "app:root-key"]
    );
    let history = lines(&server, &["history", "Person/x", "--newest-first", "--changes"]);
    let patch = &history[history.len() - 2];
    assert_eq!(
        [&patch["actor"], &patch["changes"]],
        [&json!("rui"), &json!([{"path": "age", "before": 1, "after": 2}])]
    );
    assert_eq!(lines(&server, &["watch", "--no-follow"])[1]["reason"], "patch");
    assert!(lines(&server, &["get", "Person/big1"])[0].get("actor").is_none());

    upsert(&server.client().await, &["Person/y"], 0, "a\u{1b}[2J", "b\u{1b}[2J\nc").await;
    for command in ["log -n 1", "history Person/y", "watch --no-follow"] {
        let printed = run(command);
        assert!(printed.contains("a\\u{1b}[2J") && printed.contains("b\\u{1b}[2J\\nc"), "{printed}");
    }
}

#[tokio::test]
async fn a_worker_commits_as_the_uploader_and_a_staged_deletion_as_its_caller() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let job_id = upload(&tenant, "notes", FORMAT, "text", "for a worker").await.job_id;
    assert!(upload(&tenant, "notes", FORMAT, "text", "the same again").await.unchanged);
    server.restart();
    let (tenant, worker) = (Tenant::of(&server, "default").await, Worker::of(&server).await);
    worker.submit(&worker.lease().await, &json!({"nodes": [note("a")]})).await.unwrap();
    tenant.stats(&job_id).await;

    let link = |_| RelationshipStandalone {
        r#type: "SELF".into(),
        from_id: "Note/a".into(),
        to_id: "Note/a".into(),
        ..Default::default()
    };
    for _ in 0..2 {
        let relationships = (0..5_001).map(link).collect();
        tenant.app.0.call(BatchWriteRequest { relationships, ..by("ana", "link") }).await.unwrap();
    }
    let deletes = vec![DeleteRecordRequest { id: "Note/a".into(), ..Default::default() }];
    tenant.app.0.call(BatchWriteRequest { deletes, ..by("rui", "staged") }).await.unwrap();
    assert_eq!(story(&tenant.app.0).await, ["loader: for a worker", "ana: link", "ana: link", "rui: staged"]);
    let last = log(&tenant.app.0, ListCommitsRequest::default()).await.remove(0);
    assert_eq!((last.record_count, last.relationship_count, last.ids.len()), (1, 10_002, 10));
}

#[tokio::test]
async fn a_tokens_subject_is_the_actor_on_every_surface() {
    let server = web::start(&[("TELHA_MCP_ALLOW_WRITES", "true")]);
    let key = Some(server.key().for_audience(Audience::App));
    let client =
        Client::connect(Options { subject: Some("ana".into()), key, ..server.options() }).await.unwrap();
    upsert(&client, &["A/1"], 1, "mallory", "grpc").await;
    let web = |audience: &str, subject: &[&str]| {
        let token = server.cli(&[&["token", "--audience", audience], subject].concat()).success();
        Web::anonymous(&server).with("x-telha-token", token.trim())
    };
    let write = |reason| json!({"records": [{"labels": ["A"]}], "actor": "mallory", "reason": reason});
    web("app", &["--sub", "rui"]).send("POST /v1/batch", write("rest")).await.success();
    let agent = web("mcp", &["--sub", "Eva Sá"]);
    agent.tool("write", write("mcp")).await.unwrap();
    let plain = web("app", &[]);
    plain.send("DELETE /v1/records/A/1?actor=ines&reason=no+subject", "").await.success();

    assert_eq!(story(&client).await, ["ana: grpc", "rui: rest", "Eva Sá: mcp", "ines: no subject"]);
    let listed = plain.send("GET /v1/commits?actor=ana", "").await.success();
    assert_eq!(listed["commits"][0]["credential"], "app:audience-key");
    assert_eq!(agent.tool("log", json!({"actor": "ana"})).await.unwrap(), listed);
    let history =
        plain.send("GET /v1/records/A/1/history?newestFirst=true&withChanges=true", "").await.success();
    let last = &history["versions"][0];
    assert_eq!([&last["actor"], &last["changes"]], [&json!("ines"), &json!([{"path": "n", "before": 1}])]);
    assert_eq!(server.cli(&["token", "--sub", ""]).code, 2);
}

#[tokio::test]
async fn texts_that_are_too_long_or_misplaced_are_refused() {
    let server = Server::start();
    let client = server.client().await;
    let (actor, why) = ("a".repeat(ACTOR_BYTES), "r".repeat(REASON_BYTES));
    upsert(&client, &["A/1"], 1, &actor, &why).await;
    for request in [by(&format!("{actor}a"), ""), by("", &format!("{why}r"))] {
        let records = vec![input("A/2", json!({}))];
        assert_eq!(
            reason(client.call(BatchWriteRequest { records, ..request }).await),
            Reason::LimitExceeded
        );
    }
    let deletes = vec![DeleteRecordRequest { id: "A/1".into(), reason: "own".into(), ..Default::default() }];
    assert_eq!(reason(client.call(BatchWriteRequest { deletes, ..by("", "") }).await), Reason::InputInvalid);
    assert_eq!(story(&client).await, [format!("{actor}: {why}")]);
}

#[tokio::test]
async fn the_log_is_filtered_and_paged_as_a_list_of_its_commits_would_be() {
    let server = Server::start();
    let (client, mut random, mut made) = (server.client().await, fastrand::Rng::with_seed(1), Vec::new());
    assert_eq!(log(&client, ListCommitsRequest::default()).await, []);
    let guest = RecordInput { labels: vec!["C".into(), "A".into()], ..input("C/guest", json!({})) };
    let first = client.call(BatchWriteRequest { records: vec![guest], ..by("ana", "") }).await.unwrap();
    made.push((first.tx_time, vec!["C/guest", "A/"], "ana"));
    for number in 0..80 {
        let ids = random.choose_multiple(["A/1", "A/2", "B/1"], 1 + number % 2);
        let actor = random.choice(["ana", "rui"]).unwrap();
        made.push((upsert(&client, &ids, number, actor, "").await, ids, actor));
    }
    for _ in 0..60 {
        let mut time = || random.bool().then(|| made[random.usize(..made.len())].0);
        let (since_tx_time, until_tx_time) = (time(), time());
        let [id, label, actor] = [["", "", "A/1", "B/1"], ["", "A", "B", "None"], ["", "", "ana", "rui"]]
            .map(|choices| random.choice(choices).unwrap());
        let expected = made.iter().rev().filter(|(time, ids, by)| {
            (since_tx_time.unwrap_or(0)..=until_tx_time.unwrap_or(u64::MAX)).contains(time)
                && (id.is_empty() || ids.contains(&id))
                && ids.iter().any(|id| id.starts_with(label))
                && ["", *by].contains(&actor)
        });
        let (id, label, actor, limit) = (id.into(), label.into(), actor.into(), random.u32(0..20));
        let request =
            ListCommitsRequest { id, label, actor, since_tx_time, until_tx_time, limit, cursor: None };
        let listed = Vec::from_iter(log(&client, request.clone()).await.iter().map(|commit| commit.tx_time));
        assert_eq!(listed, Vec::from_iter(expected.map(|commit| commit.0)), "{request:?}");
    }
    let unknown = ListCommitsRequest { id: "A/none".into(), ..Default::default() };
    assert_eq!(reason(client.call(unknown).await), Reason::NotFound);
}

#[tokio::test]
async fn history_comes_either_way_with_what_each_version_changed() {
    let server = Server::start();
    let (client, mut random) = (server.client().await, fastrand::Rng::with_seed(2));
    for number in 0..70 {
        let span = |random: &mut fastrand::Rng| {
            let start = random.u64(1..20);
            Some(Interval { start, end: Some(start + random.u64(1..6)), ..Default::default() })
        };
        let mut request = by("ana", &format!("edit {number}"));
        for part in 0..random.usize(1..3) {
            let record = input("A/1", json!({"n": 10 * number + part}));
            request.records.push(RecordInput { upsert: true, valid_time: span(&mut random), ..record });
        }
        let delete =
            DeleteRecordRequest { id: "A/1".into(), valid_time: span(&mut random), ..Default::default() };
        request.deletes.extend((number % 5 == 4).then_some(delete));
        client.call(request).await.unwrap();
    }
    let read = async |newest_first, limit| {
        let request =
            GetHistoryRequest { id: "A/1".into(), limit, cursor: None, newest_first, with_changes: true };
        let (mut pages, mut versions) = (client.pages(request), Vec::new());
        while let Some(page) = pages.next_page().await.unwrap() {
            versions.extend(page.versions);
        }
        versions
    };
    let all = read(false, 1_000).await;
    for limit in [1, 7, 1_000] {
        assert_eq!(read(false, limit).await, all);
        assert_eq!(read(true, limit).await, Vec::from_iter(all.iter().rev().cloned()));
    }
    let value =
        |version: &RecordVersion| (!version.deleted).then(|| parsed(&version.properties_json)["n"].clone());
    for version in &all {
        let shows = |earlier: &&RecordVersion| {
            let span = earlier.valid_time.unwrap();
            earlier.tx_time < version.tx_time
                && (span.start..span.end.unwrap()).contains(&version.valid_time.unwrap().start)
        };
        let expected = match (all.iter().rfind(shows).and_then(value), value(version)) {
            (None, None) => json!([]),
            (None, Some(after)) => json!([{"path": "n", "after": after}]),
            (Some(before), None) => json!([{"path": "n", "before": before}]),
            (Some(before), Some(after)) => json!([{"path": "n", "before": before, "after": after}]),
        };
        assert_eq!(parsed(&version.changes_json), expected);
        assert!(
            value(version).is_none_or(|n| version.reason == format!("edit {}", n.as_u64().unwrap() / 10))
        );
    }
    let first = GetHistoryRequest { id: "A/1".into(), limit: 1, ..Default::default() };
    let cursor = client.call(first.clone()).await.unwrap().next_cursor;
    let turned = GetHistoryRequest { cursor, newest_first: true, ..first };
    assert_eq!(reason(client.call(turned).await), Reason::CursorInvalid);
}

/// No call gives the marker, and on LMDB no entry holds it, nor after compacting any file.
async fn assert_no_marker(server: &mut Server, tenant: &Tenant) {
    tenant.settle().await;
    assert!(!story(&tenant.app.0).await.concat().contains(MARKER));
    server.stop().await;
    server.offline(&["verify"]).success();
    if server.is_on_lmdb() {
        server.cli(&["compact"]).success();
        assert_eq!(tags_with(server, MARKER), [0; 0]);
        for file in fs::read_dir(server.data_dir()).unwrap() {
            let content = fs::read(file.unwrap().path()).unwrap();
            assert!(memchr::memmem::find(&content, MARKER.as_bytes()).is_none());
        }
    }
}

#[tokio::test]
async fn erasing_a_record_takes_every_reason_that_may_name_it() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let app = &tenant.app.0;
    upsert(app, &["Team/core"], 0, "ana", "kept, as it is about Team/core").await;
    // Enough for some to be archived.
    for number in 0..40 {
        upsert(app, &["Person/r1", "Person/other"], number, "ana", MARKER).await;
    }
    let link = RelationshipStandalone {
        r#type: "HAS".into(),
        from_id: "Team/core".into(),
        to_id: "Person/r1".into(),
        ..Default::default()
    };
    app.call(BatchWriteRequest { relationships: vec![link], ..by("ana", MARKER) }).await.unwrap();
    // This one writes nothing.
    upsert(app, &["Person/r1"], 39, "ana", MARKER).await;
    upsert(app, &["Team/core"], 1, "ana", &format!("{MARKER} (Person/r1) and Team/core")).await;
    upsert(app, &["Team/core"], 2, "ana", &format!("{MARKER} {}.", Id::named("Person/r1"))).await;
    load(&tenant, "staff", &rows(300), MARKER).await;
    // Its row is unchanged here, and the next load is refused.
    load(&tenant, "staff", &rows(301), MARKER).await;
    assert_eq!(load(&tenant, "staff", &rows(2), MARKER).await.state(), JobState::Failed);
    load(&tenant, "others", "key,age\nz,1\n", "kept too").await;
    tenant.set_policy("Person", json!({})).await.unwrap();
    let steps_json = bytes(json!([{"setDefault": {"path": "team", "value": 1}}]));
    let request =
        RemediateRequest { label: "Person".into(), steps_json, reason: MARKER.into(), ..Default::default() };
    tenant.stats(&tenant.admin.call(request).await.unwrap().job_id).await;

    let before = story(app).await;
    assert_eq!(before.iter().filter(|line| line.contains(MARKER)).count(), 46);
    if server.is_on_lmdb() {
        server.kill();
        let mut tags = tags_with(&server, MARKER);
        tags.dedup();
        assert_eq!(tags, [tag::LOG, tag::JOB]);
        server.restart();
    }
    let tenant = Tenant::of(&server, "default").await;
    server.cli(&["erase", "Person/r1", "--confirm", "--actor", "officer"]).success();
    let without = |line: &String| line.split(MARKER).next().unwrap().to_owned();
    let expected = Vec::from_iter(before.iter().map(without).chain(["officer: ".into()]));
    assert_eq!(story(&tenant.app.0).await, expected);
    assert!(log(&tenant.app.0, ListCommitsRequest::default()).await[0].erasure);
    assert_no_marker(&mut server, &tenant).await;
}

#[tokio::test]
async fn erasing_a_source_takes_the_reasons_of_its_loads_and_of_what_goes_with_them() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let app = &tenant.app.0;
    upsert(app, &["Person/r0"], 0, "ana", "kept").await;
    let source_id = load(&tenant, "staff", &rows(300), MARKER).await.source_id;
    let patch = UpdateRecordRequest {
        id: "Person/r0".into(),
        properties_json: bytes(json!({"age": 99})),
        patch: true,
        reason: MARKER.into(),
        ..Default::default()
    };
    app.call(patch).await.unwrap();
    // No row differs, so this commit has no version.
    load(&tenant, "staff", &rows(300).replace('\n', "\r\n"), MARKER).await;
    upsert(app, &["Team/core"], 0, "ana", &format!("{MARKER}, from {source_id}")).await;
    let withdrawal = DeleteSourceRequest {
        source_id: source_id.clone(),
        confirm: true,
        reason: MARKER.into(),
        ..Default::default()
    };
    tenant.stats(&app.call(withdrawal).await.unwrap().job_id).await;
    upload(&tenant, "staff", FORMAT, "for a worker that never comes", MARKER).await;

    assert_eq!(story(app).await.iter().filter(|line| line.contains(MARKER)).count(), 5);
    tenant.erase_source(&source_id).await;
    assert_eq!(story(app).await[0], "ana: kept");
    assert_no_marker(&mut server, &tenant).await;
}

#[tokio::test]
async fn one_reason_can_be_erased_by_itself() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    upsert(&tenant.app.0, &["A/1"], 1, "ana", "kept").await;
    let micros = upsert(&tenant.app.0, &["A/1"], 2, "ana", &format!("{MARKER} B/1")).await;
    let time = format_micros(micros.cast_signed());
    let erase = |more: &[&str]| server.cli(&[&["erase", "--reason-of", &time], more].concat());
    assert!(erase(&[]).stderr.contains("Add --confirm"));
    assert!(erase(&["--confirm", "--tenant", "other"]).stderr.contains("not_found"));
    erase(&["--confirm"]).success();
    assert!(erase(&["--confirm"]).stderr.contains("not_found"));
    assert_eq!(story(&tenant.app.0).await, ["ana: kept", "ana: "]);
    assert!(server.cli(&["events"]).success().contains("reason_erased"));
    assert_no_marker(&mut server, &tenant).await;
}

#[tokio::test]
async fn a_restore_keeps_who_and_why() {
    let mut server = Server::start();
    upsert(&server.client().await, &["A/1"], 1, "ana", "see B/1").await;
    server.cli(&["backup", "file"]).success();
    server.stop().await;
    server.offline(&["restore", "file", "--as", "copy"]).success();
    server.offline(&["verify"]).success();
    server.restart();
    assert_eq!(story(&server.client_for("copy", Audience::App).await).await, ["ana: see B/1"]);
}

#[tokio::test]
async fn reasons_go_that_name_what_an_erasure_takes_along() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let app = &tenant.app.0;
    upsert(app, &["Person/r0"], 0, "ana", "").await;
    let source_id = load(&tenant, "staff", &rows(2), "").await.source_id;
    upsert(app, &["Team/core"], 0, "ana", "Person/r0 stays").await;
    upsert(app, &["Team/core"], 1, "ana", &format!("{MARKER} Person/r1")).await;
    tenant.erase_source(&source_id).await;
    assert!(story(app).await.contains(&"ana: Person/r0 stays".to_owned()));
    assert_no_marker(&mut server, &tenant).await;
}

#[tokio::test]
async fn a_failed_job_loses_a_reason_that_names_an_erased_record() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    upsert(&tenant.app.0, &["Cust/ana"], 0, "ana", "").await;
    load(&tenant, "staff", &rows(300), "").await;
    let refused = load(&tenant, "staff", &rows(2), &format!("{MARKER}, asked by Cust/ana")).await;
    assert_eq!(refused.state(), JobState::Failed);
    server.cli(&["erase", "Cust/ana", "--confirm"]).success();
    server.cli(&["jobs", "retry", &refused.id, "--confirm"]).success();
    assert_eq!(tenant.ended(&refused.id).await.state(), JobState::Succeeded);
    assert_no_marker(&mut server, &tenant).await;
}
