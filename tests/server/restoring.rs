//! Restoring into stores that are in use, under other names, and after being cut off.

#![cfg(target_os = "linux")]

use std::fs;

use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::backups::{assert_refused, back_up};
use crate::governing::Tenant;
use crate::harness::{Output, Server, binary};
use crate::machine::preload;
use crate::searching::{self, item, until, with, words};
use crate::working::{FORMAT, Worker, next, parsed, reason};

/// A server on which `name` was the first to write, and a backup of that tenant.
async fn first_tenant(name: &str) -> (Server, String) {
    let server = Server::start();
    Tenant::of(&server, name).await.create("Secret/one", json!({"of": name})).await.unwrap();
    let file = back_up(&server, "backup", &["--tenant", name]);
    (server, file)
}

async fn secrets(server: &Server, name: &str) -> telha::Result<Vec<Value>> {
    let records = Tenant::of(server, name).await.app.records(json!({"find": "Secret"})).await?;
    Ok(records.iter().map(|record| parsed(&record.properties_json)["of"].clone()).collect())
}

/// Runs `telha restore`, and kills it just before its nth flush. False if it ended before that.
pub fn is_killed(server: &Server, flush: usize, arguments: &[&str]) -> bool {
    let mut command = server.command(binary());
    command.env("LD_PRELOAD", preload("flush_faults", &server.path("")));
    command.env("FLUSH_FAULT", format!("crash log- {flush}"));
    let output = Output::of(command.arg("restore").args(arguments), b"");
    assert!(output.code <= 0, "{output:?}");
    output.code != 0
}

#[tokio::test]
async fn a_restore_that_is_cut_off_never_hands_its_space_to_the_next_tenant() {
    let ((_a, alices), (_b, bobs)) = (first_tenant("alice").await, first_tenant("bob").await);
    let mut refusals = 0;
    for flush in 1.. {
        let mut server = Server::stopped_on_lmdb();
        if !is_killed(&server, flush, &[&alices]) {
            break;
        }
        let bob_is_restored = server.offline(&["restore", &bobs]).code == 0;
        server.restart();
        match secrets(&server, "alice").await {
            Ok(found) => {
                assert!(found.iter().all(|of| of == "alice"), "at flush {flush}, alice reads {found:?}")
            }
            Err(error) => {
                assert_eq!(error.reason(), Reason::StateConflict);
                let write = Tenant::of(&server, "alice").await.create("Secret/two", json!({})).await;
                assert_eq!(reason(write), Reason::StateConflict);
                let malformed = Tenant::of(&server, "alice").await.create("Secret/two", json!([])).await;
                assert_eq!(reason(malformed), Reason::InputInvalid);
                let status = server.cli(&["status"]);
                assert!(status.code == 5 && status.stdout.contains("alice/default"), "{status:?}");
                server.kill();
                let report = server.offline(&["verify"]);
                assert!(
                    report.code == 1 && report.stdout.contains("alice/default: the tenant is being restored")
                );
                server.offline(&["restore", &alices]).success();
                server.restart();
                assert_eq!(secrets(&server, "alice").await.unwrap(), ["alice"]);
                refusals += 1;
            }
        }
        assert!(bob_is_restored);
        assert_eq!(secrets(&server, "bob").await.unwrap(), ["bob"]);
        server.kill();
        server.offline(&["verify"]).success();
    }
    assert!(refusals >= 3, "{refusals}");
}

#[tokio::test]
async fn an_abandoned_restore_leaves_the_tenant_as_it_was_or_empty_and_never_half_restored() {
    let (_origin, file) = first_tenant("alice").await;
    let mut outcomes = Vec::new();
    for flush in 1.. {
        let mut server = Server::stopped_on_lmdb();
        server.restart();
        Tenant::of(&server, "alice").await.create("Secret/two", json!({"of": "today"})).await.unwrap();
        server.stop().await;
        if !is_killed(&server, flush, &[&file, "--replace"]) {
            break;
        }
        let abandoned = server.offline(&["restore", "--abandon"]);
        assert!(abandoned.code == 4 || abandoned.stdout.contains("alice/default"), "{abandoned:?}");
        server.offline(&["verify"]).success();
        server.restart();
        outcomes.push((abandoned.code, Value::from(secrets(&server, "alice").await.unwrap())));
        Tenant::of(&server, "alice").await.create("Secret/three", json!({})).await.unwrap();
    }
    outcomes.dedup();
    let expected = [(0, json!(["today"])), (0, json!([])), (4, json!(["alice"]))];
    assert!(outcomes.ends_with(&expected), "{outcomes:?}");
}

#[tokio::test]
async fn a_tenant_restores_into_any_store_and_beside_itself_with_its_sources_ids() {
    let (origin, _) = first_tenant("alice").await;
    let loaded =
        Tenant::of(&origin, "alice").await.load("people", "key,age\nana,30\nben,40\n", json!({})).await;
    Tenant::of(&origin, "bob").await.create("Secret/one", json!({"of": "bob"})).await.unwrap();
    let whole = back_up(&origin, "whole", &[]);

    let (mut server, _) = first_tenant("carol").await;
    server.kill();
    assert_refused(server.offline(&["restore", &whole, "--as", "copy"]), 2, "Choose one with --tenant");
    assert_refused(server.offline(&["restore", &whole, "--tenant", "bob", "--as", "carol"]), 5, "has data");
    server.offline(&["restore", &whole]).success();
    server.offline(&["restore", &whole, "--tenant", "alice", "--as", "copy"]).success();
    server.offline(&["verify"]).success();
    server.restart();
    for (name, of) in [("carol", "carol"), ("alice", "alice"), ("bob", "bob"), ("copy", "alice")] {
        assert_eq!(secrets(&server, name).await.unwrap(), [of]);
    }

    let (alice, copy) = (Tenant::of(&server, "alice").await, Tenant::of(&server, "copy").await);
    let again = copy.load("people", "key,age\nana,31\nben,40\n", json!({})).await;
    assert_eq!(again.source_id, loaded.source_id);
    let ages = async |tenant: &Tenant| {
        let people = tenant.properties(json!({"find": "Person", "orderBy": [{"field": "age"}]})).await;
        Vec::from_iter(people.iter().map(|person| person["age"].as_u64().unwrap()))
    };
    assert_eq!((ages(&alice).await, ages(&copy).await), (vec![30, 40], vec![31, 40]));
    copy.erase_source(&loaded.source_id).await;
    assert_eq!((ages(&alice).await, ages(&copy).await), (vec![30, 40], vec![]));
    let text = GetSourceTextRequest { source_id: loaded.source_id, ..Default::default() };
    assert!(alice.app.0.call(text.clone()).await.unwrap().text.contains("ana,30"));
    assert_eq!(reason(Tenant::of(&server, "carol").await.app.0.call(text).await), Reason::NotFound);
    let events = server.cli(&["events"]).success();
    assert_eq!(events.matches("server_started").count(), 3, "{events}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_server_on_postgresql_shows_a_restored_tenant_whole_or_not_at_all() {
    const ITEMS: usize = 3_000;
    let mut server = Server::start();
    if server.is_on_lmdb() {
        return assert_refused(server.offline(&["restore", "--abandon"]), 7, "Stop the server first");
    }
    let (tenant, search) = (Tenant::of(&server, "a").await, searching::Tenant::of(&server, "a").await);
    search.index(IndexKind::Text, &["text"]).await;
    let padding = |number: usize| {
        String::from_iter((0..40).map(|_| uuid::Uuid::now_v7().to_string())) + &number.to_string()
    };
    search
        .write((0..ITEMS).map(|number| item(number, json!({"text": "old", "more": padding(number)}), &[])))
        .await;
    let file = back_up(&server, "backup", &["--tenant", "a"]);
    tenant.set_policy("Later", json!({"required": ["x"]})).await.unwrap();
    search.write([item("late", json!({"text": "new"}), &[])]).await;
    let by_word = |word| with(words(word), json!({"find": "Item", "limit": 1}));
    assert_eq!(search.names(by_word("new")).await, ["late"]);

    let count = json!({"find": "Item", "aggregate": {"metrics": {"n": {"$count": {}}}}});
    let mut restoring = server.offline_command(&["restore", &file, "--replace"]).spawn().unwrap();
    let mut counts = Vec::new();
    while counts.last() != Some(&json!(ITEMS)) {
        match search.try_ask(count.clone()).await {
            Ok(answer) => counts.push(parsed(&answer.aggregates_json)[0]["n"].clone()),
            Err(error) if error.reason() == Reason::StateConflict => {}
            Err(error) => assert_eq!(error.reason().code(), tonic::Code::Unavailable, "{error}"),
        }
        assert!(restoring.try_wait().unwrap().is_none_or(|status| status.success()));
    }
    assert!(counts.iter().all(|count| *count == ITEMS || *count == ITEMS + 1), "{counts:?}");
    assert!(restoring.wait().unwrap().success());

    until("the event", async || server.cli(&["events"]).stdout.contains("store_reopened")).await;
    assert_eq!(search.names(by_word("new")).await, [""; 0]);
    tenant.create("Later/one", json!({})).await.unwrap();
    server.kill();
    server.offline(&["verify"]).success();
}

#[tokio::test]
async fn a_restore_that_is_still_running_cannot_take_a_tenant_whose_restore_was_abandoned() {
    let server = Server::start();
    let Some(url) = server.postgres_url() else { return };
    let (a, b) = (Tenant::of(&server, "a").await, Tenant::of(&server, "b").await);
    a.create("Secret/one", json!({"of": "a"})).await.unwrap();
    b.create("Secret/one", json!({"of": "b"})).await.unwrap();
    let file = back_up(&server, "backup", &[]);
    b.create("Secret/two", json!({"of": "later"})).await.unwrap();

    // Holding the first tenant's lock stops the restore once it has marked both.
    let (holder, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    holder
        .batch_execute("BEGIN; SELECT FROM telha_entries WHERE space = 1 AND key = '' FOR UPDATE")
        .await
        .unwrap();
    let mut restoring = server.offline_command(&["restore", &file, "--replace"]).spawn().unwrap();
    until("the marks", async || server.offline(&["restore", "--abandon", "--tenant", "b"]).code == 0).await;
    holder.batch_execute("ROLLBACK").await.unwrap();
    assert_eq!(restoring.wait().unwrap().code(), Some(5));
    until("the server to reopen", async || secrets(&server, "b").await.is_ok()).await;
    assert_eq!(secrets(&server, "b").await.unwrap(), ["b", "later"]);
}

#[tokio::test]
async fn a_damaged_tenant_is_named_left_out_of_backups_and_replaced_while_the_others_are_served() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    for name in ["a", "b", "c"] {
        let tenant = Tenant::of(&server, name).await;
        tenant.create("Secret/one", json!({"of": name})).await.unwrap();
        tenant.app.ingest(&format!("the source of {name}"), "text").await;
    }
    let earlier = back_up(&server, "earlier", &[]);
    server.stop().await;
    server.offline(&["compact"]).success();
    let path = server.data_dir().join("data.mdb");
    let mut data = fs::read(&path).unwrap();
    let places = Vec::from_iter((0..data.len()).filter(|at| data[*at..].starts_with(b"the source of a")));
    places.into_iter().for_each(|at| data[at] ^= 1);
    fs::write(&path, data).unwrap();
    server.restart();

    let worker = Worker::of(&server).await;
    let mut stream = worker.poll(&[FORMAT], 3).await;
    let jobs = [next(&mut stream).await, next(&mut stream).await];
    assert!(jobs.iter().all(|job| job.tenant_id != "a"));
    let backup = server.cli(&["backup", "partial"]);
    assert!(backup.stdout.contains("backed up 2 tenants"), "{backup:?}");
    assert_refused(backup, 1, "left out a/default");
    assert_refused(server.cli(&["verify", "partial"]), 1, "the backup lacks a/default");
    assert!(server.cli(&["status"]).stdout.contains("a/default"));
    let mut elsewhere = Server::stopped();
    assert_refused(
        elsewhere.offline(&["restore", server.path("partial").to_str().unwrap()]),
        1,
        "lacks a/default",
    );
    elsewhere.restart();
    assert_eq!(secrets(&elsewhere, "c").await.unwrap(), ["c"]);
    assert_eq!(secrets(&elsewhere, "a").await.unwrap(), [""; 0]);

    server.kill();
    let report = server.offline(&["verify"]);
    assert!(
        report.stdout.contains("a/default: stored data is damaged") && !report.stdout.contains("b/default: ")
    );
    assert_refused(server.offline(&["restore", &earlier, "--tenant", "a"]), 5, "--replace");
    server.offline(&["restore", &earlier, "--tenant", "a", "--replace"]).success();
    server.offline(&["verify"]).success();
    server.restart();
    assert_eq!(secrets(&server, "a").await.unwrap(), ["a"]);
}

#[tokio::test]
async fn a_worker_keeps_its_other_leases_while_one_tenant_is_half_restored() {
    let mut server = Server::stopped_on_lmdb();
    server.set("TELHA_JOBS_LEASE", "600s");
    server.restart();
    for name in ["a", "b"] {
        Tenant::of(&server, name).await.app.ingest("notes", "text").await;
    }
    let (file, worker) = (back_up(&server, "backup", &["--tenant", "a"]), Worker::of(&server).await);
    let mut stream = worker.poll(&[FORMAT], 2).await;
    let jobs = [next(&mut stream).await, next(&mut stream).await];
    server.kill();
    assert!(is_killed(&server, 4, &[&file, "--replace"]));
    server.restart();
    assert_eq!(reason(secrets(&server, "a").await), Reason::StateConflict);
    let job_ids = Vec::from_iter(jobs.iter().map(|job| job.job_id.clone()));
    let heartbeat = HeartbeatRequest { worker_id: worker.id, job_ids, ..Default::default() };
    let extended = Worker::of(&server).await.client.call(heartbeat).await.unwrap().extended;
    assert_eq!(
        extended,
        Vec::from_iter(jobs.iter().filter(|job| job.tenant_id == "b").map(|job| job.job_id.clone()))
    );
}
