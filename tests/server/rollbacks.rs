//! Stores that go back in time: a failover to a standby that lagged, and a data directory that is copied back.

#![cfg(target_os = "linux")]

use std::fs;

use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::changes::Replica;
use crate::governing::{Tenant, bytes};
use crate::harness::Server;
use crate::postgres::{Cluster, execute};
use crate::searching::{self, item, until, with, words};
use crate::working::{Worker, note, reason};

/// A server whose URL names both a primary and its standby.
struct Pair {
    server: Server,
    primary: Cluster,
    standby: Cluster,
}

impl Pair {
    fn start() -> Option<Self> {
        let primary = Cluster::start()?;
        let (standby, mut server) = (primary.standby(), Server::stopped_on_lmdb());
        server.provide_key();
        server.set("TELHA_STORE_POSTGRES_URL", &format!("{}&host={}", primary.url, standby.host()));
        server.set("TELHA_GRPC_TOKEN_KEY_FILE", "data/token.key");
        server.restart();
        Some(Self { server, primary, standby })
    }

    /// The standby has all that was committed so far, and hears of nothing later.
    async fn cut_standby_off(&self) {
        let succeeds =
            |sql: &str| execute(&self.primary.url, &format!("DO $$ BEGIN ASSERT {sql}; END $$")).is_ok();
        let is_level = "(SELECT replay_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication)";
        until("the standby to catch up", async || succeeds(is_level)).await;
        execute(&self.standby.url, "ALTER SYSTEM SET primary_conninfo = ''").unwrap();
        execute(&self.standby.url, "SELECT pg_reload_conf()").unwrap();
        until("the standby to leave", async || succeeds("NOT EXISTS (SELECT FROM pg_stat_replication)"))
            .await;
    }

    async fn fail_over(&self) {
        self.primary.crash();
        execute(&self.standby.url, "SELECT pg_promote()").unwrap();
        let probe = Tenant::of(&self.server, "nobody").await;
        until("the server to be back", async || probe.app.records(json!({"find": "Secret"})).await.is_ok())
            .await;
    }
}

#[tokio::test]
async fn after_a_failover_two_tenants_never_share_a_space() {
    let Some(mut pair) = Pair::start() else { return };
    pair.cut_standby_off().await;
    let (alice, bob) = (Tenant::of(&pair.server, "alice").await, Tenant::of(&pair.server, "bob").await);
    alice.create("Secret/lost", json!({"of": "alice"})).await.unwrap();
    pair.fail_over().await;

    let secrets = async |tenant: &Tenant| Value::from(tenant.properties(json!({"find": "Secret"})).await);
    bob.create("Secret/one", json!({"of": "bob"})).await.unwrap();
    assert_eq!(secrets(&alice).await, json!([]));
    alice.create("Secret/two", json!({"of": "alice"})).await.unwrap();
    assert_eq!(
        (secrets(&alice).await, secrets(&bob).await),
        (json!([{"of": "alice"}]), json!([{"of": "bob"}]))
    );
    pair.server.kill();
    pair.server.offline(&["verify"]).success();
}

/// What a client holds from some moment of a tenant's history.
struct Held {
    replica: Replica,
    cursor: String,
    tx_time: u64,
    source_id: String,
}

fn page(cursor: Option<&str>) -> Value {
    json!({"find": "Item", "orderBy": [{"field": "text"}], "limit": 1, "cursor": cursor})
}

impl Held {
    async fn after_writing(server: &Server, text: &str) -> Self {
        let (tenant, search) = (Tenant::of(server, "a").await, searching::Tenant::of(server, "a").await);
        let source_id = tenant.app.ingest(text, text).await.source_id;
        let tx_time =
            search.write((0..3).map(|n| item(format!("{text}{n}"), json!({"text": text}), &[]))).await;
        let (cursor, mut replica) = (search.ask(page(None)).await.next_cursor.unwrap(), Replica::default());
        replica.catch_up(&tenant.app.0).await;
        Self { replica, cursor, tx_time, source_id }
    }

    /// What becomes of its watch, its cursor and its source's id.
    async fn fates(&self, server: &Server) -> [Option<Reason>; 3] {
        let search = searching::Tenant::of(server, "a").await;
        let listing = ListSourcesRequest { source_id: self.source_id.clone(), ..Default::default() };
        let errors = [
            search.app.0.stream(self.replica.request()).await.err(),
            search.try_ask(page(Some(&self.cursor))).await.err(),
            search.app.0.call(listing).await.err(),
        ];
        errors.map(|error| error.map(|error| error.reason()))
    }
}

const LOST: [Option<Reason>; 3] =
    [Some(Reason::HistoryLost), Some(Reason::HistoryLost), Some(Reason::NotFound)];

#[tokio::test]
async fn after_a_failover_all_that_was_remembered_is_dropped_or_refused() {
    let Some(mut pair) = Pair::start() else { return };
    let server = &pair.server;
    let (tenant, search) = (Tenant::of(server, "a").await, searching::Tenant::of(server, "a").await);
    let idle = Tenant::of(server, "idle").await;
    idle.create("Secret/one", json!({})).await.unwrap();
    search.index(IndexKind::Text, &["text"]).await;
    let kept = Held::after_writing(server, "kept").await;
    pair.cut_standby_off().await;

    tenant.set_policy("Note", json!({"required": ["impossible"]})).await.unwrap();
    let lost = Held::after_writing(server, "lost").await;
    let found = async |word| search.names(with(words(word), json!({"find": "Item"}))).await.len();
    assert_eq!(found("lost").await, 3);
    idle.app.ingest("lost", "text").await;
    let mut watch = tenant.app.0.watch(lost.replica.request());
    watch.next_message().await.unwrap();
    pair.fail_over().await;

    assert_eq!(lost.fates(server).await, LOST);
    Held::after_writing(server, "later").await;
    assert_eq!((lost.fates(server).await, kept.fates(server).await), (LOST, [None; 3]));
    let ended = loop {
        match watch.next_message().await {
            Ok(change) => assert!(change.records.is_empty()),
            Err(error) => break error,
        }
    };
    assert_eq!(ended.reason(), Reason::HistoryLost);
    assert_eq!((found("kept").await, found("lost").await, found("later").await), (3, 0, 3));
    tenant.create("Note/free", json!({})).await.unwrap();
    let update = |held: &Held| UpdateRecordRequest {
        id: "Item/kept0".into(),
        properties_json: bytes(json!({})),
        expected_tx_time: Some(held.tx_time),
        ..Default::default()
    };
    assert_eq!(reason(tenant.app.0.write(update(&lost)).await), Reason::HistoryLost);
    tenant.app.0.write(update(&kept)).await.unwrap();

    // The hint that led to this tenant's jobs was lost. Without a new one, the next start would not find them.
    idle.app.ingest("later", "text").await;
    pair.server.restart();
    let status = pair.server.cli(&["status", "--json"]).success();
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()["jobsReady"], 3, "{status}");
    let worker = Worker::of(&pair.server).await;
    worker.submit(&worker.lease().await, &json!({"nodes": [note("done")]})).await.unwrap();
    pair.server.kill();
    pair.server.offline(&["verify"]).success();
}

#[tokio::test]
async fn a_data_directory_that_is_copied_back_refuses_what_clients_hold_from_the_time_between() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let kept = Held::after_writing(&server, "kept").await;
    // A commit that changes nothing gives out a time too.
    let idle = Held::after_writing(&server, "kept").await;
    server.kill();
    let copy = server.copy_of_store().unwrap();
    server.restart();
    let lost = Held::after_writing(&server, "lost").await;
    server.kill();
    for file in fs::read_dir(copy.path()).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), server.data_dir().join(file.file_name())).unwrap();
    }
    server.restart();
    assert_eq!(lost.fates(&server).await, LOST);
    Held::after_writing(&server, "later").await;
    assert_eq!(lost.fates(&server).await, LOST);
    assert_eq!([kept.fates(&server).await, idle.fates(&server).await], [[None; 3]; 2]);
}

#[tokio::test]
async fn a_space_that_names_another_owner_is_neither_read_nor_written_nor_found_sound() {
    let mut server = Server::start();
    let Some(url) = server.postgres_url().map(String::from) else { return };
    let (alice, bob) = (Tenant::of(&server, "alice").await, Tenant::of(&server, "bob").await);
    alice.create("Secret/one", json!({"of": "alice"})).await.unwrap();
    bob.create("Secret/one", json!({"of": "bob"})).await.unwrap();
    let overwrite = "DELETE FROM telha_entries WHERE space = 1;
        INSERT INTO telha_entries SELECT 1, key, value, format FROM telha_entries WHERE space = 2";
    execute(&url, overwrite).unwrap();

    let refusals = [Reason::StoreUnavailable, Reason::ShuttingDown, Reason::DataDamaged];
    assert!(refusals.contains(&reason(alice.upsert("Secret/one", json!({"of": "alice"})).await)));
    until("the refusal to settle", async || {
        reason(alice.app.records(json!({"find": "Secret"})).await) == Reason::DataDamaged
    })
    .await;
    assert_eq!(bob.properties(json!({"find": "Secret"})).await, [json!({"of": "bob"})]);
    server.kill();
    let report = server.offline(&["verify"]);
    assert!(
        report.code == 1 && report.stdout.contains("alice/default: stored data is damaged"),
        "{report:?}"
    );
    assert!(!report.stdout.contains("bob/default: "));
}

#[tokio::test]
async fn a_server_waits_out_the_load_of_a_dump_even_from_before_the_upgrade() {
    let server = Server::start();
    let Some(url) = server.postgres_url() else { return };
    let tenant = Tenant::of(&server, "a").await;
    tenant.create("Secret/dumped", json!({"of": "then"})).await.unwrap();
    execute(url, "CREATE TABLE dump AS SELECT space, key, value FROM telha_entries").unwrap();
    tenant.create("Secret/later", json!({"of": "now"})).await.unwrap();

    let empty = "DROP TABLE telha_entries, telha_lineage;
        CREATE TABLE telha_entries (LIKE dump, PRIMARY KEY (space, key))";
    execute(url, empty).unwrap();
    until("the server to wait", async || server.log().contains("telha_entries is empty")).await;
    execute(url, "INSERT INTO telha_entries SELECT * FROM dump").unwrap();
    until("the server to be back", async || tenant.app.records(json!({"find": "Secret"})).await.is_ok())
        .await;
    assert_eq!(tenant.properties(json!({"find": "Secret"})).await, [json!({"of": "then"})]);
    // The rows that were there before the upgrade can be copied out and in again.
    execute(
        url,
        "WITH gone AS (DELETE FROM telha_entries RETURNING *) INSERT INTO telha_entries SELECT * FROM gone",
    )
    .unwrap();
}
