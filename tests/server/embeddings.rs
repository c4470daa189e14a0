//! Embedding indexes, against an endpoint on the loopback interface that counts three words.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use telha::backup;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::graph::vectors;

use crate::harness::Server;
use crate::searching::*;
use crate::web::Web;
use crate::working::{parsed, reason};

const KEY: &str = "sk-marker-4f1c9a";
const MODEL_BYTES: usize = 2_000;

#[derive(Default)]
pub struct Endpoint {
    calls: Vec<(Instant, Vec<String>)>,
    /// Status lines and headers to answer with first.
    failures: VecDeque<&'static str>,
    is_down: bool,
    /// It takes calls, and keeps their answers back.
    is_held: bool,
}

type Shared = Arc<Mutex<Endpoint>>;

fn serve(stream: TcpStream, endpoint: &Shared) -> std::io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&stream), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let texts: Vec<String> = serde_json::from_value(serde_json::from_slice::<Value>(&body)?["input"].take())?;

    endpoint.lock().calls.push((Instant::now(), texts.clone()));
    while endpoint.lock().is_held {
        std::thread::sleep(Duration::from_millis(5));
    }
    let mut endpoint = endpoint.lock();
    let status = match endpoint.failures.pop_front() {
        Some(failure) => failure,
        None if !head.starts_with("POST /v1/embeddings ") => "404 Not Found",
        None if endpoint.is_down || header("authorization: Bearer ") != KEY => "401 Unauthorized",
        None if texts.iter().any(|text| text.len() > MODEL_BYTES || text.contains("poison")) => {
            "400 Bad Request"
        }
        None => "200 OK",
    };
    let embed = |(index, text): (usize, &String)| json!({"index": index, "embedding": (["cat", "dog", "fish"].map(|word| text.matches(word).count() as f32 + 0.01))});
    let body = match status {
        "200 OK" => json!({"data": Vec::from_iter(texts.iter().enumerate().rev().map(embed))}),
        _ => json!({"error": {"message": format!("bad key {KEY}")}}),
    };
    write!(
        &stream,
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.to_string().len()
    )
}

/// Starts an endpoint, for the server's next start.
pub fn provide(server: &mut Server) -> Shared {
    let (listener, endpoint) = (TcpListener::bind("127.0.0.1:0").unwrap(), Shared::default());
    std::fs::write(server.path("embedding.key"), format!("{KEY}\n")).unwrap();
    server.set("TELHA_EMBEDDING_URL", &format!("http://{}/v1/", listener.local_addr().unwrap()));
    server.set("TELHA_EMBEDDING_MODEL", "counter");
    server.set("TELHA_EMBEDDING_API_KEY_FILE", server.path("embedding.key").to_str().unwrap());
    let shared = endpoint.clone();
    std::thread::spawn(move || listener.incoming().for_each(|stream| drop(serve(stream.unwrap(), &shared))));
    endpoint
}

pub async fn start() -> (Server, Tenant, Shared) {
    let mut server = Server::stopped();
    let endpoint = provide(&mut server);
    server.set("TELHA_JOBS_MAX_ATTEMPTS", "1");
    server.set("TELHA_LOG_LEVEL", "debug");
    server.set("TELHA_HTTP_ADDR", "127.0.0.1:0");
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    (server, tenant, endpoint)
}

fn text(name: impl ToString, text: &str) -> RecordInput {
    item(name, json!({"text": text}), &[])
}

fn meaning(text: &str, limit: usize) -> Value {
    json!({"vector": {"text": text}, "limit": limit})
}

async fn offers_embeddings(tenant: &Tenant) -> bool {
    let listed = tenant.app.0.call(GetCapabilitiesRequest {}).await.unwrap().capabilities;
    listed.iter().any(|capability| capability.id == "embeddings")
}

#[tokio::test]
async fn with_no_endpoint_the_server_says_so() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    assert!(!offers_embeddings(&tenant).await);
    let error = tenant.try_ask(meaning("cat", 1)).await.unwrap_err();
    assert_eq!(error.reason(), Reason::CapabilityUnavailable);
    assert!(error.details().guidance.as_ref().unwrap().contains("embedding.url"));
    assert_eq!(
        reason(tenant.try_index("Item", IndexKind::Embedding, &["text"]).await),
        Reason::CapabilityUnavailable
    );
}

#[tokio::test]
async fn every_version_is_embedded_once_and_never_stands_for_another_text() {
    let (mut server, tenant, endpoint) = start().await;
    assert!(offers_embeddings(&tenant).await);
    assert_eq!(reason(tenant.try_ask(meaning("cat", 1)).await), Reason::IndexRequired);
    let as_cat =
        tenant.write([text("a", "cat"), text("b", "dog dog cat"), item("textless", json!({}), &[])]).await;
    tenant.write([text("a", "fish")].into_iter().chain((0..70).map(|n| text(n, &format!("dog {n}"))))).await;
    tenant.index(IndexKind::Embedding, &["text"]).await;
    let sizes = Vec::from_iter(endpoint.lock().calls.drain(..).map(|(_, texts)| texts.len()));
    assert_eq!(sizes, [32, 32, 9]);
    assert_eq!(tenant.names(meaning("cat", 1)).await, ["b"]);
    assert_eq!(tenant.names(with(meaning("cat", 1), json!({"atTxTime": as_cat}))).await, ["a"]);
    let found = tenant.ask(with(near(&[0.0, 0.0, 1.0]), json!({"limit": 1, "withVectors": true}))).await;
    assert!(name(&found.records[0]) == "a" && found.records[0].vectors.is_empty());

    // While the endpoint is down, a changed text has no vector, and an unchanged one keeps its own.
    endpoint.lock().is_down = true;
    endpoint.lock().calls.clear();
    tenant.write([text("a", "cat cat"), item("b", json!({"text": "dog dog cat", "seen": true}), &[])]).await;
    let all = tenant.names(near(&[0.0, 0.0, 1.0])).await;
    assert!(all.len() == 71 && !all.contains(&"a".into()));
    let failed = ListJobsRequest { state: JobState::Failed.into(), ..Default::default() };
    until("a failure", async || !tenant.app.0.call(failed.clone()).await.unwrap().jobs.is_empty()).await;
    let job = tenant.app.0.call(failed).await.unwrap().jobs.remove(0);
    let error = tenant.try_ask(meaning("cat", 1)).await.unwrap_err();
    assert!(job.failure_reason.contains("401") && error.reason() == Reason::CapabilityUnavailable);
    assert!(!format!("{job:?} {error:?} {}", server.log()).contains(KEY));
    assert_eq!(
        (tenant.indexes().await[0].pending, &endpoint.lock().calls[0].1[..]),
        (1, &["cat cat".to_owned()][..])
    );

    endpoint.lock().is_down = false;
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    tenant.indexed().await;
    assert_eq!(tenant.names(meaning("cat", 2)).await, ["a", "b"]);
    tenant.write([text("c", "fish")]).await;
    until("a loaded index to learn of a vector", async || tenant.names(meaning("fish", 1)).await == ["c"])
        .await;

    server.set("TELHA_EMBEDDING_MODEL", "another");
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    assert_eq!(reason(tenant.try_ask(meaning("cat", 1)).await), Reason::StateConflict);
    tenant.drop_index("Item", "embedding").await.unwrap();
    tenant.index(IndexKind::Embedding, &["text"]).await;
    assert_eq!(tenant.names(meaning("fish", 1)).await, ["c"]);
}

#[tokio::test]
async fn the_job_waits_as_it_is_told_and_gets_past_texts_that_are_refused() {
    let (_server, tenant, endpoint) = start().await;
    endpoint.lock().failures.extend(["429 Too Many Requests\r\nretry-after: 1", "503 Service Unavailable"]);
    tenant.write([text("long", &"é dog ".repeat(5_000)), text("bad", "poison"), text("fine", "cat")]).await;
    let job_id = tenant.try_index("Item", IndexKind::Embedding, &["text"]).await.unwrap().job_id;
    assert_eq!(parsed(&tenant.app.succeeded(&job_id).await.stats_json), json!({"embedded": 2, "refused": 1}));
    let calls = std::mem::take(&mut endpoint.lock().calls);
    assert!(calls[1].0 - calls[0].0 >= Duration::from_secs(1));
    assert!(calls.iter().flat_map(|(_, texts)| texts).all(|text| text.len() <= 8_000));
    assert_eq!(tenant.names(meaning("dog", 5)).await, ["long", "fine"]);
    assert_eq!(reason(tenant.try_ask(meaning("poison", 1)).await), Reason::QueryInvalid);

    // A query does not wait that long, and nor does it call meanwhile.
    endpoint.lock().calls.clear();
    endpoint.lock().failures.push_back("429 Too Many Requests\r\nretry-after: Fri, 31 Dec 2100 23:59:59 GMT");
    assert!(tenant.try_ask(meaning("dog", 1)).await.unwrap_err().to_string().contains("pause"));
    assert!(tenant.try_ask(meaning("dog", 1)).await.is_err());
    assert_eq!(endpoint.lock().calls.len(), 1);
}

#[tokio::test]
async fn ingested_passages_are_embedded_and_no_worker_gets_the_job() {
    let (server, tenant, _endpoint) = start().await;
    let worker = crate::working::Worker::of(&server).await;
    let mut offered = worker.poll(&["embed", crate::working::FORMAT], 10).await;
    server.cli(&["schema", "index", "create", "Passage", "text", "--kind", "embedding"]).success();
    for (name, text) in [("cats", "A cat sleeps."), ("dogs", "A dog barks.")] {
        let job_id = tenant.app.upload(name, "text", json!({}), text.as_bytes()).await.unwrap().job_id;
        tenant.app.succeeded(&job_id).await;
    }
    tenant.indexed().await;
    assert!(server.cli(&["query", "--meaning", "dog"]).success().starts_with("1. dogs, line 1"));
    assert!(
        server.cli(&["query", "--meaning", "cat", "--text", "sleeping"]).success().starts_with("1. cats")
    );
    let job_id = tenant.app.ingest("for the worker", "text").await.job_id;
    assert_eq!(crate::working::next(&mut offered).await.job_id, job_id);
}

#[tokio::test]
async fn an_agent_searches_by_meaning_within_its_tenant() {
    let (server, tenant, endpoint) = start().await;
    let search = async |tenant_id: &str, more: Value| {
        let arguments = with(json!({"query": "cat", "by": "meaning", "limit": 2}), more);
        let found = Web::new(&server, tenant_id, Audience::Mcp).tool("search", arguments).await;
        let names = |found: Value| {
            Value::from_iter(
                found["records"].as_array().unwrap().iter().map(|hit| hit["properties"]["name"].clone()),
            )
        };
        found.map(names).unwrap_or_else(|error| error["reason"].clone())
    };
    // "bobcat" has the meaning and not the word.
    let then = tenant.write([text("a", "dog cat"), text("b", "bobcat"), text("c", "fish")]).await;
    tenant.write([text("c", "cat cat cat cat dog")]).await;
    assert_eq!(search("default", json!({})).await, "index_required");
    tenant.index(IndexKind::Embedding, &["text"]).await;
    tenant.index(IndexKind::Text, &["text"]).await;
    for (more, expected) in [
        (json!({}), json!(["b", "c"])),
        (json!({"by": "words"}), json!(["c", "a"])),
        (json!({"by": "both", "limit": 3}), json!(["c", "a", "b"])),
        (json!({"where": {"name": {"$ne": "b"}}}), json!(["c", "a"])),
        (json!({"atTxTime": then}), json!(["b", "a"])),
        (json!({"find": ["Item", "Unindexed"]}), json!("index_required")),
    ] {
        assert_eq!(search("default", more.clone()).await, expected, "{more}");
    }
    assert_eq!(search("other", json!({})).await, "index_required");
    endpoint.lock().is_down = true;
    assert_eq!(search("default", json!({})).await, "capability_unavailable");
}

#[tokio::test]
async fn a_text_that_is_erased_while_it_is_with_the_endpoint_leaves_no_vector() {
    let (server, tenant, endpoint) = start().await;
    tenant.write([text("a", "dog")]).await;
    tenant.index(IndexKind::Embedding, &["text"]).await;
    endpoint.lock().is_held = true;
    let file = b"id,text\na,cat cat cat\n";
    let upload = tenant.app.upload("pets", "csv", json!({"label": "Item", "key": "id"}), file).await.unwrap();
    until("the text to be sent", async || {
        endpoint.lock().calls.iter().any(|(_, texts)| texts[0] == "cat cat cat")
    })
    .await;
    let erasure = tenant
        .admin
        .call(EraseSourceRequest { source_id: upload.source_id, confirm: true, ..Default::default() })
        .await;
    tenant.app.succeeded(&erasure.unwrap().job_id).await;
    endpoint.lock().is_held = false;
    tenant.indexed().await;
    assert_eq!(tenant.names(meaning("dog", 1)).await, ["a"]);

    server.cli(&["backup", "all"]).success();
    let (mut backup, _) = backup::Reader::open(std::fs::File::open(server.path("all")).unwrap()).unwrap();
    let mut values = Vec::new();
    while let Some(item) = backup.next_item().unwrap() {
        if let backup::Item::Entries(batch) = item {
            values.extend(batch.entries().map(|entry| entry.unwrap().1.to_vec()));
        }
    }
    let is_stored = |counts: [f32; 3]| values.contains(&vectors::encode(&counts.map(|count| count + 0.01)));
    assert_eq!([[0.0, 1.0, 0.0], [3.0, 0.0, 0.0]].map(is_stored), [true, false]);
}
