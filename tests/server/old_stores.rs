//! Stores and backups as each format wrote them. Every later version must read them all.
//!
//! `tests/fixtures/make` writes the fixture of the current format. One that has been released never changes.

#![cfg(target_os = "linux")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::tag;
use telha::store::{LmdbStore, PostgresStore, Space, Store, every_entry};

use crate::changes::backlog;
use crate::governing::{Tenant, bytes, input};
use crate::harness::{Output, Server, binary};
use crate::machine::preload;
use crate::postgres::execute;
use crate::searching::{self, during, item, near, until, with, words, year};
use crate::working::{FORMAT, Worker, doubtful, note, parsed, reason};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// Rises with the engine's own, which the last fixture is checked against.
pub const STORE_FORMAT: u32 = 2;
pub const ROWS: usize = 260;
/// Together enough for the search indexes to be saved, the vectors' graph too.
const ITEMS: usize = 100;
const VERSIONS_PER_ITEM: usize = 44;

fn fixture(format: u32) -> PathBuf {
    Path::new(FIXTURES).join(format!("format-{format}.tar.xz"))
}

fn tar(server: &Server, arguments: &[&str]) {
    Output::of(server.command("tar").args(arguments), b"").success();
}

pub fn unpack(format: u32) -> Server {
    let server = Server::stopped_on_lmdb();
    tar(&server, &["-xJf", fixture(format).to_str().unwrap(), "--no-same-owner"]);
    server
}

pub fn kinds_of_key() -> impl Iterator<Item = (&'static str, u8)> {
    include_str!("../../src/graph/tag.rs").lines().filter(|line| !line.contains(": [u8; ")).filter_map(
        |line| {
            let (name, number) = line.strip_prefix("pub const ")?.split_once(": u8 = 0x").unwrap();
            Some((name, u8::from_str_radix(&number[..2], 16).unwrap()))
        },
    )
}

/// The kinds of key in `tag.rs` of which the stopped server has no entry.
fn missing_kinds(server: &Server) -> Vec<&'static str> {
    let copy = server.copy_of_store().unwrap();
    let present = entries(&LmdbStore::open(copy.path()).unwrap()).into_keys().map(|(_, key)| key[0]);
    let present = BTreeSet::from_iter(present);
    // No server starts on a store that is half restored.
    kinds_of_key()
        .filter(|(name, tag)| !present.contains(tag) && !["RESTORING", "CLOCK_REPAIR"].contains(name))
        .map(|(name, _)| name)
        .collect()
}

pub fn rows_file() -> String {
    let rows = (0..ROWS).map(|row| format!("r{row},{row},2020-01-01\n"));
    format!("key,age,hired\n{},no key,2020-01-01\n", String::from_iter(rows))
}

fn direction(number: usize, version: usize) -> [f32; 2] {
    let angle = (number * VERSIONS_PER_ITEM + version) as f32 / 1_000.0;
    [angle.cos(), angle.sin()]
}

/// What both the store and the backup hold.
async fn write_records_and_sources(server: &Server, tenant: &Tenant, search: &searching::Tenant) {
    tenant.set_quota([Some(1_000_000), None, None]).await;
    tenant.set_policy("Staff", json!({"required": ["salary"]})).await.unwrap();
    search.try_index("Person", IndexKind::Value, &["age"]).await.unwrap();
    search.try_index("Doc", IndexKind::Embedding, &["text"]).await.unwrap();
    for (id, text) in [("Doc/cat", "cat"), ("Doc/dog", "dog"), ("Doc/gone", "fish")] {
        tenant.create(id, json!({"text": text})).await.unwrap();
    }
    let link = RelationshipInput { r#type: "READ".into(), target_id: "Doc/cat".into(), ..Default::default() };
    let ana = RecordInput {
        labels: vec!["Person".into(), "Staff".into()],
        valid_time: during(2000, None),
        source_record_time: Some(year(2001)),
        relationships: vec![link],
        vectors: vec![NamedVector { name: "face".into(), values: vec![1.0, 2.0, 3.0] }],
        ..input("Person/ana", json!({"salary": 0, "photo": {"$bytes": "AQI="}}))
    };
    let (actor, reason) = ("hr".into(), "She has read Doc/cat".into());
    tenant
        .app
        .0
        .write(CreateRecordsRequest { records: vec![ana], actor, reason, ..Default::default() })
        .await
        .unwrap();
    for raise in 1..=20 {
        let (id, properties_json) = ("Person/ana".into(), bytes(json!({"salary": raise})));
        let valid_time = during(2000 + raise, Some(2001 + raise));
        let patch =
            UpdateRecordRequest { id, properties_json, valid_time, patch: true, ..Default::default() };
        tenant.app.0.call(patch).await.unwrap();
    }
    tenant.load("people", &rows_file(), json!({"validFrom": "hired"})).await;
    let end =
        DeleteRecordRequest { id: "Person/r0".into(), valid_time: during(2022, None), ..Default::default() };
    tenant.app.0.call(end).await.unwrap();
    search.indexed().await;
    tenant.erase("Doc/gone").await;

    let worker = Worker::of(server).await;
    let asking = tenant.app.upload("asking", FORMAT, json!({"clarify": true}), b"03/04").await.unwrap();
    worker.submit(&worker.lease().await, &doubtful("born", &[])).await.unwrap();
    tenant.ended(&asking.job_id).await;
    tenant.app.ingest("failing", "text").await;
    worker.fail(&worker.lease().await, "on purpose", true).await.unwrap();
    tenant.app.ingest("begun", "text").await;
    worker.submit(&worker.lease().await, &json!({"partial": true, "nodes": [note("begun")]})).await.unwrap();
    tenant.app.upload("waiting", "later", json!({}), b"waiting text").await.unwrap();
}

pub async fn read_records_and_sources(server: &Server) {
    let (tenant, search) =
        (Tenant::of(server, "default").await, searching::Tenant::of(server, "default").await);
    let app = &tenant.app.0;
    let quota = tenant.admin.call(GetSchemaCapabilitiesRequest {}).await.unwrap().quota.unwrap();
    assert_eq!(quota.max_records, Some(1_000_000));
    assert_eq!(reason(tenant.create("Staff/new", json!({})).await), Reason::PolicyViolation);
    assert_eq!(reason(tenant.upsert("Doc/gone", json!({})).await), Reason::Erased);
    assert!(server.cli(&["events"]).success().contains("record_erased"));

    let history = tenant.history("Person/ana").await.unwrap();
    assert_eq!((history.len(), history[0].source_record_time), (21, Some(year(2001))));
    let salary =
        async |times: Value| tenant.properties(with(json!({"find": "Staff"}), times)).await.remove(0);
    assert_eq!(salary(json!({"atValidTime": "2003-06-01"})).await, json!({"salary": 3, "photo": "AQI="}));
    assert_eq!(
        salary(json!({"atValidTime": "2003-06-01", "atTxTime": history[2].tx_time})).await["salary"],
        0
    );
    let walk = json!({"ids": ["Person/ana"], "withVectors": true, "expand": [{"direction": "out"}]});
    let ana = search.ask(walk).await;
    assert_eq!(ana.records[0].bytes_properties, ["photo"]);
    assert_eq!(ana.records[0].vectors[0].values, [1.0, 2.0, 3.0]);
    assert_eq!(parsed(&ana.related[0].records[0].properties_json), json!({"text": "cat"}));
    let by_meaning = with(near(&[0.0, 1.0, 0.0]), json!({"find": "Doc"}));
    assert_eq!(tenant.properties(by_meaning).await, [json!({"text": "dog"}), json!({"text": "cat"})]);

    // The upgrade builds the index again, and the answer is right all the while.
    let aged_7 = async || search.ask(json!({"find": "Person", "where": {"age": 7}})).await;
    until("the index", async || {
        let answer = aged_7().await;
        assert_eq!(answer.records.len(), 1);
        searching::plan(&answer).contains("index ")
    })
    .await;
    let by_index = aged_7().await;
    let Provenance { source_id, source_version, start, end, .. } = by_index.records[0].provenance[0].clone();
    let passage = GetSourceTextRequest { source_id: source_id.clone(), source_version, start, end };
    assert_eq!(app.call(passage).await.unwrap().text, "r7,7,2020-01-01");
    let content = app.stream(GetSourceContentRequest { source_id, source_version }).await.unwrap();
    assert_eq!(content.map_ok(|piece| piece.content).try_concat().await.unwrap(), rows_file().as_bytes());
    let years = json!({"find": "Person", "baseline": {"atValidTime": "2021-06-01"}, "comparison": {"atValidTime": "2022-06-01"}});
    let delta = parsed(&app.call(CompareRequest { compare_json: bytes(years) }).await.unwrap().delta_json);
    assert_eq!(delta["removed"].as_array().map(Vec::len), Some(1), "{delta}");
    let changes =
        backlog(app, WatchChangesRequest { labels: vec!["Person".into()], ..Default::default() }).await;
    assert_eq!(changes.iter().map(|change| change.records.len()).sum::<usize>(), 21 + ROWS + 1);
    assert!(changes.iter().any(|change| !change.erased_ids.is_empty()));
    let letters = tenant.app.dead_letters().await;
    assert!(letters.iter().any(|letter| letter.text == ",no key,2020-01-01"));
    assert!(letters.iter().any(|letter| letter.whole_job && letter.reason == "on purpose"));

    // What was left open goes on.
    let question = app.call(ListClarificationsRequest::default()).await.unwrap().clarifications.remove(0);
    app.call(RespondToClarificationRequest { id: question.id, option: 1, ..Default::default() })
        .await
        .unwrap();
    assert_eq!(tenant.properties(json!({"find": "Note", "atValidTime": "2020-03-05"})).await.len(), 1);
    let worker = Worker::of(server).await;
    let waiting = crate::working::next(&mut worker.poll(&["later"], 1).await).await;
    worker.submit(&waiting, &json!({"nodes": [note("waiting")]})).await.unwrap();
    assert_eq!(tenant.app.notes().await, ["born", "waiting"]);
    let again =
        tenant.load("people", "key,age,hired\nr7,7,2020-01-01\n", json!({"validFrom": "hired"})).await;
    let stats = parsed(&again.stats_json);
    assert_eq!([&stats["unchanged"], &stats["withdrawn"]], [1, ROWS - 1]);
}

/// What only the store holds, to keep the fixture small.
async fn write_items(server: &Server, tenant: &Tenant, search: &searching::Tenant) {
    search.index(IndexKind::Text, &["text"]).await;
    for version in 0..VERSIONS_PER_ITEM {
        // The first cannot be migrated.
        let size = |number| if number == 0 { "huge" } else { "1" };
        let properties = |number| json!({"text": format!("w{number} v{version}"), "size": size(number)});
        search
            .write((0..ITEMS).map(|number| item(number, properties(number), &direction(number, version))))
            .await;
    }
    search.ask(with(with(near(&[1.0, 0.0]), words("w1")), json!({"find": "Item"}))).await;
    until("both saves", async || server.log().matches("saved a search index").count() >= 2).await;
    tenant.set_policy("Item", json!({})).await.unwrap();
    // A row that is set aside though it has an id leaves a lead.
    tenant.set_policy("Pet", json!({"required": ["age"]})).await.unwrap();
    let pets =
        tenant.app.upload("pets", "csv", json!({"label": "Pet", "key": ["key"]}), b"key,age\na,1\nb,\n");
    tenant.ended(&pets.await.unwrap().job_id).await;
    // Too much for the first transaction of its erasure. In the first tenant that would drop the saved indexes.
    let other = Tenant::of(server, "other").await;
    for version in 0..7 {
        other
            .upsert("Large/large", json!({"version": version, "text": "x".repeat(1_000_000)}))
            .await
            .unwrap();
    }
}

/// Leaves a migration half staged, an erasure half swept, and in the log alone a write that overtakes the stage.
async fn cut_work_off(server: &mut Server, flush: usize) {
    server.restart_with_flush_fault(&format!("crash log- {flush}"));
    let steps_json = bytes(json!([{"convert": {"path": "size", "to": "integer"}}]));
    let (label, json_schema) = ("Item".into(), bytes(json!({"required": ["size"]})));
    let migration = MigrateSchemaRequest { label, json_schema, steps_json, ..Default::default() };
    let tenant = Tenant::of(server, "default").await;
    let job_id = tenant.admin.call(migration).await.unwrap().job_id;
    while tenant.app.0.call(GetJobRequest { job_id: job_id.clone() }).await.is_ok() {}

    let (mut command, library) = (server.command(binary()), preload("idle_jobs", &server.path("")));
    server.restart_as(command.arg("serve").env("LD_PRELOAD", library));
    let (tenant, other) = (Tenant::of(server, "default").await, Tenant::of(server, "other").await);
    let erase = EraseRecordRequest { id: "Large/large".into(), confirm: true, ..Default::default() };
    tokio::select! {
        reply = other.admin.call(erase) => panic!("{reply:?}"),
        () = until("the erasure", async || other.history("Large/large").await.is_err()) => {}
    }
    // A checkpoint takes in all that came before.
    tokio::time::sleep(Duration::from_secs(1)).await;
    tenant.patch("Item/1", json!({"late": true})).await.unwrap();
    server.kill();
}

pub async fn read_items(server: &Server) {
    let (tenant, search) =
        (Tenant::of(server, "default").await, searching::Tenant::of(server, "default").await);
    let other = Tenant::of(server, "other").await;
    tokio::join!(tenant.settle(), other.settle());
    assert_eq!(other.usage().await, (0, 0));
    let migrated = tenant.properties(json!({"find": "Item", "where": {"size": 1}})).await;
    assert_eq!((migrated.len(), &migrated[0]["late"]), (ITEMS - 1, &json!(true)));
    assert!(tenant.app.dead_letters().await.iter().any(|letter| letter.reason.contains("\"size\"")));

    let earlier = tenant.history("Item/7").await.unwrap()[3].tx_time;
    for (version, time) in [(3, json!({"atTxTime": earlier})), (VERSIONS_PER_ITEM - 1, json!({}))] {
        for query in [words("w7"), near(&direction(7, version))] {
            let query = with(with(query, time.clone()), json!({"find": "Item", "limit": 1}));
            assert_eq!(
                parsed(&search.ask(query).await.records[0].properties_json)["text"],
                format!("w7 v{version}")
            );
        }
    }
    assert!(!server.log().contains("built again"));
}

#[tokio::test]
async fn the_store_and_the_backup_of_every_format_are_read_whole() {
    for format in 1..=STORE_FORMAT {
        let (mut server, mut restored) = (unpack(format), Server::stopped());
        restored.offline(&["restore", server.path("backup").to_str().unwrap()]).success();
        restored.restart();
        read_records_and_sources(&restored).await;

        server.restart();
        read_items(&server).await;
        read_records_and_sources(&server).await;
        for mut server in [server, restored] {
            server.kill();
            server.offline(&["verify"]).success();
        }
    }
}

#[tokio::test]
async fn the_backup_of_every_format_restores_whole_into_another_space() {
    for format in 1..=STORE_FORMAT {
        let (fixture, mut server) = (unpack(format), Server::start());
        let first = Tenant::of(&server, "first").await;
        first.create("Note/own", json!({})).await.unwrap();
        server.kill();
        server.offline(&["restore", fixture.path("backup").to_str().unwrap()]).success();
        server.offline(&["verify"]).success();
        server.restart();
        read_records_and_sources(&server).await;
        assert_eq!(Tenant::of(&server, "first").await.usage().await.0, 1);
        server.kill();
        server.offline(&["verify"]).success();

        // A job's id in space 1, as MessagePack spells it by position and by name.
        let old_ids: [&[u8]; 2] = [b"\x92\x01\xcf", b"space\x01\xa6number"];
        let Some(copy) = server.copy_of_store() else { continue };
        for ((space, key), value) in entries(&LmdbStore::open(copy.path()).unwrap()) {
            let has = |id: &&[u8]| value.windows(id.len()).any(|part| part == *id);
            let is_about_jobs = (tag::JOB..tag::VECTOR).contains(&key[0]) && key[0] != tag::BLOB;
            assert!(!(is_about_jobs && old_ids.iter().any(has)), "{space:?} {key:x?}");
        }
    }
}

type Entries = BTreeMap<(Space, Vec<u8>), Vec<u8>>;

fn entries(store: &dyn Store) -> Entries {
    let mut all = Entries::new();
    for space in [Space::SERVER, Space(1), Space(2)] {
        for (key, value) in every_entry(&*store.snapshot(space).unwrap()).unwrap().map(Result::unwrap) {
            all.insert((space, key.to_vec()), value.to_vec());
        }
    }
    all
}

fn entries_of_format_1() -> Entries {
    entries(&LmdbStore::open(&unpack(1).data_dir()).unwrap())
}

/// Every version reads as it did if the upgrade has changed nothing but these.
fn assert_upgraded(before: &Entries, after: &Entries) {
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let changed = keys.into_iter().filter(|key| before.get(key) != after.get(key)).map(|(_, key)| key[0]);
    let expected =
        [tag::FORMAT_VERSION, tag::OWNER, tag::UPGRADE_STEPS, tag::SOURCE, tag::SOURCE_SLOTS, tag::LEAD];
    // Value indexes are emptied, and a job is queued to build each.
    let indexes = [tag::LABEL, tag::INDEX_ENTRY, tag::JOB, tag::JOB_READY, tag::JOB_LAST_NUMBER];
    // Only format 1 has keys of the kind 0x1E.
    assert_eq!(BTreeSet::from_iter(changed), expected.into_iter().chain(indexes).chain([0x1E]).collect());
}

#[tokio::test]
async fn the_upgrade_survives_kill_9_at_each_of_its_commits() {
    let (before, mut kills) = (entries_of_format_1(), 0);
    loop {
        let mut server = unpack(1);
        let mut command = server.offline_command(&["verify"]);
        command.env("LD_PRELOAD", preload("flush_faults", &server.path("")));
        if Output::of(command.env("FLUSH_FAULT", format!("crash log- {}", kills + 1)), b"").code == 0 {
            break;
        }
        kills += 1;
        server.offline(&["verify"]).success();
        assert_upgraded(&before, &entries(&LmdbStore::open(server.copy_of_store().unwrap().path()).unwrap()));
        server.restart();
        read_records_and_sources(&server).await;
    }
    assert!(kills >= 3, "{kills}");
}

#[tokio::test]
async fn on_postgresql_the_upgrade_resumes_and_then_the_database_refuses_the_old_servers_writes() {
    /// How a server of format 1 begins every write.
    const OLD_WRITE: &str = "INSERT INTO telha_entries VALUES (1, '', '')
        ON CONFLICT (space, key) DO UPDATE SET value = excluded.value WHERE false";
    let mut server = Server::stopped();
    let Some(url) = server.postgres_url().map(String::from) else { return };
    let before = entries_of_format_1();
    let row = |((space, key), value): (&(Space, Vec<u8>), _)| {
        format!("({}, '\\x{}', '\\x{}')", space.0, hex::encode(key), hex::encode(value))
    };
    let table = format!(
        "CREATE TABLE telha_entries (
            space integer NOT NULL, key bytea NOT NULL, value bytea NOT NULL, PRIMARY KEY (space, key));
        INSERT INTO telha_entries VALUES {}",
        Vec::from_iter(before.iter().map(row)).join(",")
    );
    execute(&url, &table).and_then(|()| execute(&url, OLD_WRITE)).unwrap();

    // Each run dies at a later commit of the upgrade: the format's, a tenant's, and the last.
    for (space, tag) in [(0, tag::FORMAT_VERSION), (1, tag::OWNER), (0, tag::UPGRADE_STEPS)] {
        let fault = format!(
            "ALTER TABLE telha_entries ADD CONSTRAINT fault CHECK (space <> {space} OR key <> '\\x{tag:02x}') NOT VALID"
        );
        execute(&url, &fault).unwrap();
        assert_eq!(server.offline(&["verify"]).code, 7);
        execute(&url, "ALTER TABLE telha_entries DROP CONSTRAINT fault").unwrap();
    }
    server.offline(&["verify"]).success();
    assert_upgraded(
        &before,
        &tokio::task::spawn_blocking({
            let url = url.clone();
            move || entries(&PostgresStore::open(&url).unwrap())
        })
        .await
        .unwrap(),
    );
    let refusal = execute(&url, OLD_WRITE).unwrap_err();
    assert!(refusal.as_db_error().unwrap().message().contains("a newer Telha has upgraded this store"));

    server.restart();
    read_items(&server).await;
    read_records_and_sources(&server).await;
}

#[test]
fn the_fixture_of_this_format_has_every_kind_of_entry_and_some_only_in_its_log() {
    let server = unpack(STORE_FORMAT);
    assert_eq!(missing_kinds(&server), [""; 0], "add them to this file, and run tests/fixtures/make");
    let mut new = Server::stopped_on_lmdb();
    new.restart();
    new.kill();
    let marked = LmdbStore::open(&new.data_dir()).unwrap();
    let format = marked.snapshot(Space::SERVER).unwrap().get(&[tag::FORMAT_VERSION]).unwrap().map(Vec::from);
    assert_eq!(format.unwrap(), STORE_FORMAT.to_be_bytes(), "a new format needs a fixture of its own");
    let entry_count = || entries(&LmdbStore::open(server.copy_of_store().unwrap().path()).unwrap()).len();
    let with_log = entry_count();
    for log in ["log-0", "log-1"] {
        fs::write(server.data_dir().join(log), "").unwrap();
    }
    assert!(entry_count() < with_log);
}

#[tokio::test]
#[ignore = "run by tests/fixtures/make"]
async fn make() {
    let (mut server, search, _) = crate::embeddings::start().await;
    let tenant = Tenant::of(&server, "default").await;
    write_records_and_sources(&server, &tenant, &search).await;
    server.cli(&["backup", "backup"]).success();
    write_items(&server, &tenant, &search).await;
    server.stop().await;
    server.cli(&["compact"]).success();
    let before = server.copy_of_store().unwrap();

    // Which flush lies in the middle of the migration varies a little.
    for flush in [9, 8, 10, 7, 11] {
        for file in fs::read_dir(before.path()).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), server.data_dir().join(file.file_name())).unwrap();
        }
        cut_work_off(&mut server, flush).await;
        let missing = missing_kinds(&server);
        if missing.is_empty() {
            let path = fixture(STORE_FORMAT);
            let files = ["backup", "data/data.mdb", "data/log-0", "data/log-1"];
            return tar(
                &server,
                &[&["--numeric-owner", "-cJf", path.to_str().unwrap()][..], &files].concat(),
            );
        }
        println!("a crash at flush {flush} left no {missing:?}");
    }
    panic!("no crash left every kind of entry");
}
