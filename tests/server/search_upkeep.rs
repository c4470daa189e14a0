//! Search indexes while the data under them is staged, erased, deleted, or written by another server.

use memchr::memmem;
use serde_json::json;
use telha::contracts::v1::*;
use telha::graph::tag;
use telha::store::{LmdbStore, Scan, Space, Store};

use crate::governing;
use crate::harness::Server;
use crate::postgres::Schema;
use crate::searching::*;
use crate::working::Worker;

/// Its largest value is 127, so the graph holds these very bytes.
const MARKED_VECTOR: &[u8] = b"\x7fVectorMarker7qz";
const MARKED_WORD: &str = "wordmarker7qz";

/// Which of the two markers the stopped server's saved indexes hold.
fn saved_markers(server: &Server) -> [bool; 2] {
    let store = LmdbStore::open(&server.data_dir()).unwrap();
    let snapshot = store.snapshot(Space(1)).unwrap();
    let parts = snapshot.scan(Scan::prefix([tag::SAVED_INDEX_PART]));
    let saved: Vec<u8> = parts.flat_map(|part| part.unwrap().1.into_owned()).collect();
    assert!(!saved.is_empty());
    [MARKED_VECTOR, MARKED_WORD.as_bytes()].map(|marker| memmem::find(&saved, marker).is_some())
}

#[tokio::test]
async fn an_erased_record_leaves_the_loaded_indexes_and_what_they_save_next() {
    let (mut server, mut random) = (Server::stopped_on_lmdb(), fastrand::Rng::with_seed(4));
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    let marked: Vec<f32> = MARKED_VECTOR.iter().map(|byte| f32::from(*byte)).collect();
    tenant.index(IndexKind::Text, &["text"]).await;
    let record = |number| match number {
        2_000 => item("marked", json!({"text": MARKED_WORD}), &marked),
        _ => item(number, json!({"text": "plain"}), &[(); 16].map(|()| random.f32() - 0.5)),
    };
    tenant.write((0..4_400).map(record)).await;
    let search = async |server: &Server| {
        let both = with(with(near(&marked), words(MARKED_WORD)), json!({"limit": 3}));
        Tenant::of(server, "default").await.names(both).await
    };
    let saves = |server: &Server| server.log().matches("saved a search index").count();
    assert_eq!(search(&server).await[0], "marked");
    until("both saves", async || saves(&server) == 2).await;
    server.kill();
    assert_eq!(saved_markers(&server), [true; 2]);

    server.restart();
    let (before, saves_before) = (search(&server).await, saves(&server));
    governing::Tenant::of(&server, "default").await.erase("Item/marked").await;
    let after = search(&server).await;
    assert_eq!((&before[0][..], &before[1..], after.len()), ("marked", &after[..2], 3));
    until("both saves again", async || saves(&server) == saves_before + 2).await;
    server.kill();
    assert_eq!(saved_markers(&server), [false; 2]);
    server.restart();
    assert_eq!(search(&server).await, after);
}

#[tokio::test]
async fn a_tenant_made_again_is_not_answered_from_the_indexes_of_the_old_one() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    for (name, values) in [("old", &[1.0, 2.0][..]), ("new", &[1.0, 2.0, 3.0])] {
        tenant.index(IndexKind::Text, &["name"]).await;
        tenant.write([item(name, json!({}), values)]).await;
        for query in [near(values), words("old new")] {
            assert_eq!(tenant.names(query).await, [name]);
        }
        governing::Tenant::of(&server, "default").await.delete(true).await.unwrap();
    }
}

#[tokio::test]
async fn a_large_source_is_searchable_once_it_is_published_and_keeps_an_apps_vectors() {
    let server = Server::start();
    let (tenant, worker) = (Tenant::of(&server, "default").await, Worker::of(&server).await);
    tenant.index(IndexKind::Text, &["name"]).await;
    tenant.write([item(0, json!({"own": true}), &[0.0, 1.0])]).await;
    let job_id = tenant.app.ingest("items", "text").await.job_id;
    let job = worker.lease().await;
    for seq in 0..2 {
        let node = |number: i32| {
            let vectors = (number > 0).then(|| json!({"embedding": [number, -1]}));
            json!({"id": format!("Item/{number}"), "labels": ["Item"], "properties": {"name": number.to_string()}, "vectors": vectors})
        };
        assert_eq!(tenant.names(near(&[0.0, -1.0])).await, ["0"]);
        let nodes = Vec::from_iter((seq * 1_200..(seq + 1) * 1_200).map(node));
        worker.submit(&job, &json!({"seq": seq, "partial": seq == 0, "nodes": nodes})).await.unwrap();
    }
    tenant.app.succeeded(&job_id).await;
    assert_eq!(tenant.names(with(near(&[0.0, -1.0]), json!({"limit": 2}))).await, ["1", "2"]);
    assert_eq!(tenant.names(with(near(&[0.0, 1.0]), json!({"limit": 1}))).await, ["0"]);
    assert_eq!(tenant.names(words("2399")).await, ["2399"]);
}

#[tokio::test]
async fn a_write_on_one_server_is_found_by_the_next_search_on_another() {
    let Some(schema) = Schema::fresh() else { return };
    let mut key = None;
    let servers = [(); 2].map(|()| {
        let mut server = Server::stopped_on_lmdb();
        let key_file = server.provide_key();
        let shared = key.get_or_insert_with(|| std::fs::read(&key_file).unwrap());
        std::fs::write(&key_file, shared).unwrap();
        server.set("TELHA_GRPC_TOKEN_KEY_FILE", key_file.to_str().unwrap());
        server.set("TELHA_STORE_POSTGRES_URL", &schema.url);
        server.restart();
        server
    });
    let tenants = [Tenant::of(&servers[0], "default").await, Tenant::of(&servers[1], "default").await];
    tenants[0].index(IndexKind::Text, &["text"]).await;
    for turn in 0..6 {
        let (word, values) = (format!("word{turn}"), [1.0, turn as f32]);
        tenants[turn % 2].write([item("a", json!({"text": word}), &values)]).await;
        let found = tenants[1 - turn % 2].ask(with(near(&values), words(&word))).await;
        assert_eq!(found.primary_scores, [2.0 / 61.0]);
    }
}
