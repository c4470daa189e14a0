//! Backup, restore and verify.

use std::fs;

use serde_json::{Value, json};
use telha::client::Client;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::graph::codec::Key;
use telha::graph::tag;
use telha::store::{LmdbStore, Scan, Space, Store, StoreResult};

use crate::changes::Replica;
use crate::churn::{Churn, put, record, year};
use crate::harness::{Output, Server};
use crate::working::{App, Worker, note, reason};

pub fn back_up(server: &Server, name: &str, flags: &[&str]) -> String {
    let path = server.path(name).display().to_string();
    server.cli(&[&["backup", &path], flags].concat()).success();
    path
}

#[track_caller]
pub fn assert_refused(output: Output, code: i32, part: &str) {
    assert!(output.code == code && output.stderr.contains(part), "{output:?}");
}

async fn answers(client: &Client, tx_time: u64, valid_year: i64) -> Vec<QueryResponse> {
    let queries = [
        json!({"expand": [{"direction": "both", "edges": true}]}),
        json!({"find": "Cat", "where": {"n": 2}}),
        json!({"find": "Dog", "withVectors": true}),
        json!({"of": "relationships"}),
    ];
    let mut answers = Vec::new();
    for mut query in queries {
        (query["atTxTime"], query["atValidTime"]) = (tx_time.into(), year(valid_year).into());
        let answer = client.call(QueryRequest { query_json: query.to_string().into() }).await.unwrap();
        answers.push(QueryResponse { stats: None, trace_id: Default::default(), ..answer });
    }
    answers
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_answers_the_same_on_the_other_back_end_and_back_again() {
    let mut original = Server::stopped_on_lmdb();
    original.restart();
    let (stop, stopping) = tokio::sync::watch::channel(false);
    let mut loads = Vec::new();
    for (seed, tenant) in (1..).zip(["a", "b"]) {
        let (mut churn, stopping) = (
            Churn::new(original.client_for(tenant, Audience::App).await, seed, false).await,
            stopping.clone(),
        );
        for _ in 0..120 {
            churn.step().await;
        }
        loads.push((tenant, churn.commits.len(), churn, stopping));
    }
    let loads = Vec::from_iter(loads.into_iter().map(|(tenant, before, mut churn, stopping)| {
        tokio::spawn(async move {
            while !*stopping.borrow() {
                churn.step().await;
            }
            churn.commits.push(put(&churn.client, vec![record("Cat/0", "Cat", json!({"is": "late"}))]).await);
            (tenant, before, churn)
        })
    }));
    let file = tokio::task::block_in_place(|| back_up(&original, "first", &[]));
    stop.send_replace(true);

    // The first is on PostgreSQL whenever the tests have a database.
    let (mut moved, mut returned) = (Server::stopped(), Server::stopped_on_lmdb());
    moved.offline(&["restore", &file]).success();
    moved.offline(&["verify"]).success();
    moved.restart();
    returned.offline(&["restore", &back_up(&moved, "second", &[])]).success();
    returned.offline(&["verify"]).success();
    returned.restart();

    for load in loads {
        let (tenant, before, mut churn) = load.await.unwrap();
        for copy in [&moved, &returned] {
            let copy = copy.client_for(tenant, Audience::App).await;
            // The copy holds the commits up to some moment, and refuses the times of all the later ones.
            let mut kept = before;
            for tx_time in &churn.commits[before..] {
                let request = WatchChangesRequest { after_tx_time: Some(*tx_time), ..Default::default() };
                if let Err(error) = copy.stream(request).await {
                    assert_eq!(error.reason(), Reason::HistoryLost);
                    break;
                }
                kept += 1;
            }
            assert!(kept < churn.commits.len(), "the copy has a commit from after the backup");
            let mut rows = 0;
            for index in (0..15).map(|sample| (kept - 1) * sample / 14) {
                let (tx_time, valid_year) = (churn.commits[index], churn.random.i64(1975..2045));
                let expected = answers(&churn.client, tx_time, valid_year).await;
                rows += expected.iter().map(|answer| answer.records.len()).sum::<usize>();
                assert_eq!(answers(&copy, tx_time, valid_year).await, expected, "{tx_time} in {valid_year}");
            }
            assert!(rows > 100);
        }
    }
}

#[tokio::test]
async fn after_a_restore_no_time_is_used_twice_and_unfinished_work_goes_on() {
    let original = Server::start();
    let (app, mut early, mut late) =
        (App::of(&original, "default").await, Replica::default(), Replica::default());
    put(&app.0, vec![record("Pet/rex", "Pet", json!({"n": 1}))]).await;
    let waiting = app.ingest("notes.txt", "some text").await;
    early.catch_up(&app.0).await;
    let file = back_up(&original, "backup", &[]);
    let lost_time = put(&app.0, vec![record("Pet/rex", "Pet", json!({"n": 2}))]).await;
    late.catch_up(&app.0).await;
    let source_id = app.ingest("lost.txt", "text").await.source_id;
    let mut restored = Server::stopped();
    assert_refused(restored.offline(&["verify"]), 4, "there is no store");
    restored.offline(&["restore", &file]).success();
    restored.restart();
    let app = App::of(&restored, "default").await;
    assert_eq!(reason(app.0.stream(late.request()).await), Reason::HistoryLost);
    let (id, properties_json) = ("Pet/rex".into(), "{}".into());
    let stale =
        UpdateRecordRequest { id, properties_json, expected_tx_time: Some(lost_time), ..Default::default() };
    assert_eq!(reason(app.0.write(stale).await), Reason::HistoryLost);
    assert!(put(&app.0, vec![record("Pet/rex", "Pet", json!({"n": 3}))]).await > lost_time);
    early.catch_up(&app.0).await;
    assert_eq!(
        Vec::from_iter(early.histories.values().flatten().map(|version| &version["properties"]["n"])),
        [1, 3]
    );

    let worker = Worker::of(&restored).await;
    let job = worker.lease().await;
    worker.submit(&job, &json!({"nodes": [note("kept")]})).await.unwrap();
    app.succeeded(&waiting.job_id).await;
    app.ingest("new.txt", "text").await;
    assert_eq!(
        reason(
            app.0
                .call(DeleteSourceRequest { source_id, confirm: true, version: 0, ..Default::default() })
                .await
        ),
        Reason::NotFound
    );
    assert!(restored.cli(&["events"]).success().contains("backup_restored"));
}

#[tokio::test]
async fn one_tenant_comes_back_beside_the_others_and_never_over_data() {
    let mut server = Server::start();
    let write = async |server: &Server, tenant, n: u64| {
        put(&server.client_for(tenant, Audience::App).await, vec![record("Pet/rex", "Pet", json!({"n": n}))])
            .await
    };
    let read = |server: &Server, tenant| server.cli(&["get", "Pet/rex", "--json", "--tenant", tenant]);
    write(&server, "a", 1).await;
    write(&server, "b", 2).await;
    let (whole, single) = (back_up(&server, "whole", &[]), back_up(&server, "single", &["--tenant", "b"]));
    assert_refused(server.cli(&["backup", &whole]), 5, "exists already");
    assert_refused(server.cli(&["backup", "nobody", "--tenant", "c"]), 4, "no tenant c/default");
    assert!(!server.path("nobody").exists());
    let listing: Value = serde_json::from_str(&server.cli(&["verify", &single, "--json"]).success()).unwrap();
    assert_eq!(listing["tenants"], json!(["b/default"]));

    write(&server, "a", 3).await;
    server.cli(&["tenants", "delete", "--tenant", "b", "--confirm"]).success();
    server.kill();
    assert_refused(server.offline(&["restore", &whole]), 5, "a/default has data");
    assert_refused(server.offline(&["restore", &whole, "--tenant", "a"]), 5, "a/default has data");
    assert_refused(server.offline(&["restore", &single, "--tenant", "a"]), 4, "no tenant a/default");
    server.offline(&["restore", &whole, "--tenant", "b"]).success();
    server.offline(&["verify"]).success();
    server.restart();
    assert!(
        read(&server, "a").success().contains(r#""n":3"#)
            && read(&server, "b").success().contains(r#""n":2"#)
    );

    // Elsewhere it keeps its place, and later tenants get others.
    let mut elsewhere = Server::stopped();
    elsewhere.offline(&["restore", &single]).success();
    elsewhere.restart();
    for (tenant, n) in [("x", 4), ("y", 5)] {
        write(&elsewhere, tenant, n).await;
    }
    assert!(read(&elsewhere, "b").success().contains(r#""n":2"#));
    assert_eq!(read(&elsewhere, "a").code, 4);
}

#[tokio::test]
async fn a_damaged_backup_is_refused_and_changes_nothing() {
    let server = Server::start();
    put(&server.client().await, vec![record("Pet/rex", "Pet", json!({"n": 1}))]).await;
    let file = back_up(&server, "backup", &[]);
    let whole = fs::read(&file).unwrap();
    let is_accepted = |bytes: &[u8]| telha::backup::check_backup(bytes, &mut drop).is_ok();
    assert!(is_accepted(&whole) && !is_accepted(&[&whole[..], b"\n"].concat()));
    for place in 0..whole.len() {
        let mut changed = whole.clone();
        changed[place] ^= 1 << (place % 8);
        assert!(!is_accepted(&changed) && !is_accepted(&whole[..place]), "at byte {place}");
    }

    let target = Server::stopped();
    for (bytes, fault) in [(&whole[..whole.len() - 1], "ends early"), (b"name,age\n", "not a backup")] {
        fs::write(target.path("damaged"), bytes).unwrap();
        assert_refused(target.offline(&["restore", "damaged"]), 2, fault);
        assert_refused(target.cli(&["verify", "damaged"]), 2, fault);
    }
    target.offline(&["restore", &file]).success();
}

/// Replaces an entry of the first tenant, and gives what it held.
fn plant(server: &Server, key: Vec<u8>, value: Option<Vec<u8>>) -> Option<Vec<u8>> {
    let store: &dyn Store = &LmdbStore::open(&server.data_dir()).unwrap();
    let write = store.write(Space(1), move |transaction| -> StoreResult<_> {
        let old = transaction.base().get(&key)?.map(Vec::from);
        match &value {
            Some(value) => transaction.put(&key, value),
            None => transaction.delete(&key),
        }
        Ok(old)
    });
    write.wait().unwrap()
}

#[test]
fn verify_catches_damage_planted_in_each_index_and_counter() {
    let mut server = Server::stopped_on_lmdb();
    assert_refused(server.offline(&["verify"]), 4, "there is no store");
    server.restart();
    let began_micros = telha::clock::Clock::system().now_micros();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut churn = Churn::new(server.client().await, 3, false).await;
        for _ in 0..150 {
            churn.step().await;
        }
        App(churn.client).ingest("waits.txt", "for a worker").await;
    });
    server.kill();
    server.offline(&["verify"]).success();
    let first_of = |scan: Scan| {
        let store = LmdbStore::open(&server.data_dir()).unwrap();
        let snapshot = store.snapshot(Space(1)).unwrap();
        let (key, value) = snapshot.scan(scan).next().expect("an entry of each kind").unwrap();
        (key.to_vec(), value.to_vec())
    };
    let first = |tag: u8| first_of(Scan::prefix([tag]));
    let expect = |key: Vec<u8>, value: Option<Vec<u8>>, fault: &str| {
        let old = plant(&server, key.clone(), value);
        let output = server.offline(&["verify"]);
        assert!(output.code == 1 && output.stdout.contains(fault), "{key:x?}, {fault}: {output:?}");
        plant(&server, key, old);
    };

    for (tag, fault) in [
        (tag::STATE, "ahead of"),
        (tag::LABEL, "unlisted label"),
        (tag::ID, "entry for an id"),
        (tag::RECORD_HEAD, "the usage is counted as"),
        (tag::RELATIONSHIP_HEAD, "belong to nothing"),
        (tag::BODY, "no body"),
        (tag::ARCHIVE, "lost some of its versions"),
        (tag::SEGMENT, "segment of a timeline"),
        (tag::ADJACENCY, "relationship's end"),
        (tag::MEMBER, "entry for a label"),
        (tag::LOG, "commit log"),
        (tag::INDEX_ENTRY, "value index"),
        (tag::VECTOR, "the vector"),
        (tag::JOB_READY, "job queue"),
        (tag::SOURCE_VERSION, "the usage is counted as"),
    ] {
        expect(first(tag).0, None, fault);
    }
    // Several entries may list one id under a round year, but only one does under the time of a commit.
    let recent = Scan::prefix([tag::BOUNDARY]).after(&Key::new(tag::BOUNDARY).u8(0).i64(began_micros));
    expect(first_of(recent).0, None, "index of times");
    for tag in [tag::ID, tag::BODY, tag::SEGMENT, tag::ADJACENCY, tag::INDEX_ENTRY, tag::JOB_READY] {
        let (key, value) = first(tag);
        expect([key, vec![0]].concat(), Some(value), "belong to nothing");
    }
    for tag in [tag::ID, tag::SEGMENT, tag::ADJACENCY, tag::INDEX_ENTRY] {
        let (key, mut value) = first(tag);
        value[1] = if tag == tag::INDEX_ENTRY { 0xC0 } else { value[1] ^ 0x20 };
        expect(key, Some(value), "is wrong");
    }
    // A lead from an id to source 9 that the source does not list, and the other way round.
    expect(Key::new(tag::LEAD).u8(1).u64(5).u8(0).u64(9).to_vec(), Some(vec![]), "belong to nothing");
    expect(Key::new(tag::LEAD).u8(2).u8(0).u64(9).to_vec(), Some(vec![0x91, 5]), "entry for a mention");
    let (key, body) = first(tag::BODY);
    expect(
        key,
        Some(body.iter().map(|byte| if *byte == b':' { b';' } else { *byte }).collect()),
        "cannot be read",
    );
    server.offline(&["verify"]).success();
}
