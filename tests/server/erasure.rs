//! What is erased comes back from no call, lies in no entry of the store, and after `telha compact` in no file.

use std::fs;

use futures_util::TryStreamExt;
use memchr::memmem;
use prost::Message;
use serde_json::json;
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::tag;
use telha::store::{LmdbStore, Scan, Space, Store};

use crate::changes::backlog;
use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::searching::{during, near, vector, with};
use crate::working::{FORMAT, Worker, doubtful, next, note, parsed, reason};

const MARKER: &str = "Zq7xMarkerK3w";

fn has_marker(bytes: &[u8]) -> bool {
    has(bytes, MARKER)
}

fn has(bytes: &[u8], marker: &str) -> bool {
    memmem::find(&bytes.to_ascii_lowercase(), marker.to_lowercase().as_bytes()).is_some()
}

/// The reading calls that give the marker.
async fn calls_with_marker(tenant: &Tenant, ids: &[&str]) -> Vec<&'static str> {
    let (app, mut replies) = (&tenant.app.0, Vec::new());
    let queries = [
        json!({"duringValidTime": {}}),
        json!({"of": "relationships", "duringValidTime": {}}),
        json!({"find": "Person", "where": {"name": {"$gte": ""}}, "expand": [{"direction": "both", "edges": true}]}),
    ];
    for query in queries {
        replies.push((
            "query",
            app.call(QueryRequest { query_json: bytes(query) }).await.unwrap().encode_to_vec(),
        ));
    }
    let compare_json =
        bytes(json!({"baseline": {"atTxTime": "2000-01-01"}, "comparison": {}, "duringValidTime": {}}));
    replies.push(("compare", app.call(CompareRequest { compare_json }).await.unwrap().encode_to_vec()));
    for id in ids {
        let versions = tenant.history(id).await.unwrap_or_default();
        replies.extend(versions.iter().map(|version| ("history", version.encode_to_vec())));
    }
    let changes = backlog(app, WatchChangesRequest::default()).await;
    replies.extend(changes.iter().map(|change| ("changes", change.encode_to_vec())));
    let request = ListSourcesRequest { include_deleted: true, ..Default::default() };
    for source in app.call(request).await.unwrap().sources {
        replies.push(("sources", source.encode_to_vec()));
        for source_version in 1..=source.latest_version {
            let request =
                GetSourceTextRequest { source_id: source.id.clone(), source_version, start: 0, end: 0 };
            replies.extend(app.call(request).await.map(|reply| ("text", reply.text.into())));
            let request = GetSourceContentRequest { source_id: source.id.clone(), source_version };
            if let Ok(pieces) = app.stream(request).await {
                replies.push(("content", pieces.map_ok(|piece| piece.content).try_concat().await.unwrap()));
            }
        }
    }
    replies.extend(tenant.app.dead_letters().await.iter().map(|letter| ("letters", letter.encode_to_vec())));
    replies.push(("jobs", app.call(ListJobsRequest::default()).await.unwrap().encode_to_vec()));
    replies
        .push(("questions", app.call(ListClarificationsRequest::default()).await.unwrap().encode_to_vec()));
    replies
        .push(("events", tenant.operator.call(ListEventsRequest::default()).await.unwrap().encode_to_vec()));
    let mut calls: Vec<_> =
        replies.into_iter().filter(|(_, reply)| has_marker(reply)).map(|(call, _)| call).collect();
    calls.sort_unstable();
    calls.dedup();
    calls
}

/// The first key bytes of the stopped server's entries that hold the marker, once unpacked.
pub fn tags_with(server: &Server, marker: &str) -> Vec<u8> {
    let has_marker = |bytes: &[u8]| has(bytes, marker);
    let store = LmdbStore::open(&server.data_dir()).unwrap();
    let mut tags = Vec::new();
    for (space, tag) in (0..3).flat_map(|space| (0..u8::MAX).map(move |tag| (Space(space), tag))) {
        for entry in store.snapshot(space).unwrap().scan(Scan::prefix([tag])) {
            let (key, value) = entry.unwrap();
            // A delta is searched as it is: it has its own bytes as literals, and all others from its base.
            let unpacked = (tag == tag::BLOB && !value.starts_with(&[0xFF; 4]))
                .then(|| lz4_flex::block::decompress_size_prepended(&value).unwrap());
            tags.extend(
                (has_marker(&key) || has_marker(unpacked.as_deref().unwrap_or(&value))).then_some(tag),
            );
        }
    }
    tags
}

fn files_with_marker(server: &Server) -> Vec<String> {
    let files = fs::read_dir(server.data_dir()).unwrap().map(|file| file.unwrap());
    let marked = files.filter(|file| has_marker(&fs::read(file.path()).unwrap()));
    marked.map(|file| file.file_name().into_string().unwrap()).collect()
}

/// On LMDB: compacts, looks everywhere, and starts the server again.
async fn assert_no_trace(server: &mut Server) {
    if !server.is_on_lmdb() {
        return;
    }
    assert!(server.cli(&["compact"]).stderr.contains("Stop the server first"));
    server.kill();
    assert_ne!(files_with_marker(server), [""; 0], "the log or the free pages should still have it");
    server.cli(&["compact"]).success();
    assert_eq!(files_with_marker(server), [""; 0]);
    assert_eq!(tags_with(server, MARKER), [0; 0]);
    server.restart();
}

#[tokio::test]
async fn a_marker_written_through_every_path_is_gone_from_every_call_and_file() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let index =
        CreateIndexRequest { label: "Person".into(), fields: vec!["name".into()], ..Default::default() };
    tenant.admin.call(CreateIndexRequest { kind: IndexKind::Text.into(), ..index.clone() }).await.unwrap();
    tenant.admin.call(index).await.unwrap();
    tenant.create("Company/acme", json!({"name": "Acme"})).await.unwrap();
    let link = RelationshipInput {
        r#type: "WORKS_AT".into(),
        target_id: "Company/acme".into(),
        properties_json: bytes(json!({"badge": MARKER})),
        ..Default::default()
    };
    let values =
        MARKER.repeat(4).as_bytes().as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
    let ana = RecordInput {
        relationships: vec![link],
        vectors: vec![NamedVector { name: "face".into(), values }],
        ..input("Person/ana", json!({"name": MARKER}))
    };
    tenant.write(vec![RecordInput { labels: vec!["Staff".into(), "Person".into()], ..ana }]).await.unwrap();
    for number in 0..40 {
        tenant.patch("Person/ana", json!({"name": format!("{MARKER}{number}")})).await.unwrap();
    }
    // Her row is written by the first version, repeated by the second, and set aside by the third.
    let file = |rest: &str| format!("key,name,age\nana,{MARKER},30\nbo,Bo,{rest}\n");
    let source_id = tenant.load("people", &file("40"), json!({})).await.source_id;
    tenant.load("people", &file(&format!("41\nana,{MARKER},31")), json!({})).await;
    tenant.set_policy("Person", json!({"properties": {"age": {"minimum": 35}}})).await.unwrap();
    tenant.load("people", &file(&format!("42\ncy,{MARKER},1\ndi,Di,2")), json!({})).await;
    // An open question keeps its rows in a spool.
    let worker = Worker::of(&server).await;
    let notes =
        tenant.app.upload("notes", FORMAT, json!({"clarify": true}), MARKER.as_bytes()).await.unwrap();
    let mut submission = doubtful("secret", &[]);
    submission["nodes"][0]["properties"]["text"] = MARKER.into();
    submission["ambiguities"][0]["question"] = MARKER.into();
    submission["stats"] = json!({"notes": [MARKER]});
    worker.submit(&worker.lease().await, &submission).await.unwrap();
    tenant.ended(&notes.job_id).await;

    let ids = ["Person/ana", "Person/cy", "Note/secret"];
    let everywhere =
        ["changes", "compare", "content", "history", "jobs", "letters", "query", "questions", "text"];
    assert_eq!(calls_with_marker(&tenant, &ids).await, everywhere);
    let by_word = json!({"find": "Person", "text": {"query": MARKER}});
    assert_eq!(tenant.properties(by_word.clone()).await.len(), 1);
    // Stopping saves the text index.
    server.stop().await;
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    let refusal = tenant
        .admin
        .call(EraseRecordRequest { id: ids[0].into(), confirm: false, ..Default::default() })
        .await
        .unwrap_err();
    assert_eq!(refusal.reason(), Reason::ConfirmationRequired);
    assert!(refusal.to_string().contains("versions: 42, relationships: 1"), "{refusal}");
    for id in ids {
        assert_eq!(tenant.erase(id).await["sources"], 1);
    }
    assert_eq!(calls_with_marker(&tenant, &ids).await, [""; 0]);
    assert!(tenant.properties(by_word).await.is_empty());

    assert_no_trace(&mut server).await;
    let tenant = Tenant::of(&server, "default").await;
    assert_eq!(
        tenant.properties(json!({"orderBy": [{"field": "name"}], "select": ["name"]})).await,
        [json!({"name": "Acme"}), json!({"name": "Bo"})]
    );
    let text = GetSourceTextRequest { source_id, source_version: 1, start: 0, end: 0 };
    assert_eq!(tenant.app.0.call(text).await.unwrap().text, format!("key,name,age\n{:20}\nbo,Bo,40\n", ""));
    assert_eq!(
        Vec::from_iter(tenant.app.dead_letters().await.into_iter().map(|letter| letter.text)),
        ["di,Di,2"]
    );
    assert_eq!(tenant.admin.call(CountDeadLettersRequest::default()).await.unwrap().count, 1);
    let events = tenant.operator.call(ListEventsRequest::default()).await.unwrap().events;
    let events = events
        .iter()
        .filter(|event| event.actor != "server")
        .map(|event| [&event.kind[..], &event.tenant_id, &event.actor]);
    assert_eq!(Vec::from_iter(events), [["record_erased", "default", "admin"]; 3]);
}

#[tokio::test]
async fn an_erased_id_comes_back_only_when_it_is_created_afresh() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let records = vec![input("Person/ana", json!({"name": MARKER}))];
    let keyed = CreateRecordsRequest { records, idempotency_key: "once".into(), ..Default::default() };
    tenant.app.0.call(keyed.clone()).await.unwrap();
    let stranger = Tenant::of(&server, "other").await;
    let erase = EraseRecordRequest { id: "Person/ana".into(), confirm: true, ..Default::default() };
    assert_eq!(reason(stranger.admin.call(erase.clone()).await), Reason::NotFound);
    assert!(tenant.admin.call(erase).await.unwrap().complete);

    assert_eq!(reason(tenant.history("Person/ana").await), Reason::NotFound);
    assert_eq!(reason(tenant.app.0.call(keyed).await), Reason::Erased);
    assert_eq!(reason(tenant.upsert("Person/ana", json!({})).await), Reason::Erased);
    let job = tenant.load("people", &format!("key,name\nana,{MARKER}\nbo,Bo\n"), json!({})).await;
    assert_eq!(
        (&parsed(&job.stats_json)["added"], &parsed(&job.stats_json)["setAside"]),
        (&json!(1), &json!(1))
    );
    tenant.settle().await;
    assert!(tenant.app.dead_letters().await[0].reason.contains("erased"));
    assert_eq!(calls_with_marker(&tenant, &["Person/ana"]).await, [""; 0]);

    tenant.create("Person/ana", json!({"name": "Ana"})).await.unwrap();
    tenant.upsert("Person/ana", json!({"name": "Anna"})).await.unwrap();
    assert_eq!(tenant.history("Person/ana").await.unwrap().len(), 2);
    assert_no_trace(&mut server).await;
}

#[tokio::test]
async fn a_version_that_is_being_ingested_loses_the_record_and_nothing_else() {
    let mut server = Server::start();
    let (tenant, worker) = (Tenant::of(&server, "default").await, Worker::of(&server).await);
    tenant.create("Note/secret", json!({"name": "secret"})).await.unwrap();
    let job_id = tenant.app.ingest("notes", MARKER).await.job_id;
    let (lease, mut secret) = (worker.lease().await, note("secret"));
    (secret["properties"]["text"], secret["spans"]) = (MARKER.into(), json!([0]));
    let spans = json!([{"start": 0, "end": MARKER.len()}]);
    worker
        .submit(&lease, &json!({"partial": true, "text": MARKER, "spans": spans, "nodes": [secret]}))
        .await
        .unwrap();

    assert_eq!(tenant.erase("Note/secret").await["sourcesBeingIngested"], 1);
    worker.submit(&lease, &json!({"seq": 1, "nodes": [note("other")]})).await.unwrap();
    tenant.ended(&job_id).await;
    tenant.settle().await;
    assert_eq!(tenant.app.notes().await, ["other"]);
    assert_eq!(calls_with_marker(&tenant, &["Note/secret"]).await, [""; 0]);
    assert_no_trace(&mut server).await;
}

#[tokio::test]
async fn a_hub_too_large_for_one_transaction_goes_with_all_its_relationships() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.create("Person/other", json!({})).await.unwrap();
    let before = tenant.usage().await;
    tenant.create("Person/hub", json!({})).await.unwrap();
    let link = |(from, to): (&str, &str)| RelationshipStandalone {
        r#type: "KNOWS".into(),
        from_id: from.into(),
        to_id: to.into(),
        properties_json: bytes(json!({"as": MARKER})),
        ..Default::default()
    };
    let ends = [("Person/hub", "Person/other"), ("Person/other", "Person/hub"), ("Person/hub", "Person/hub")];
    let relationships = ends.into_iter().cycle().take(6_000).map(link).collect();
    tenant.app.0.call(BatchWriteRequest { relationships, ..Default::default() }).await.unwrap();

    tenant.erase("Person/hub").await;
    assert_eq!(tenant.usage().await, before);
    assert_eq!(calls_with_marker(&tenant, &[]).await, [""; 0]);
    assert_no_trace(&mut server).await;
}

#[tokio::test]
async fn erasing_a_source_leaves_what_others_wrote_under_the_same_ids() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let index =
        CreateIndexRequest { label: "Person".into(), fields: vec!["name".into()], ..Default::default() };
    tenant.admin.call(index).await.unwrap();
    let shared = "key,name\nana,Ana\nbo,Bo\n";
    let kept = tenant.load("kept", shared, json!({})).await;
    for number in 0..20 {
        tenant.patch("Person/bo", json!({"visits": number})).await.unwrap();
    }
    let (usage, history) = (tenant.usage().await, tenant.history("Person/bo").await.unwrap());
    let doomed = tenant.load(MARKER, shared, json!({})).await.source_id;
    tenant.load(MARKER, &format!("key,name\nana,Ana\nbo,{MARKER}\ncy,{MARKER}\n"), json!({})).await;
    tenant.patch("Person/bo", json!({"visits": 99})).await.unwrap();
    tenant.load(MARKER, &format!("key,name\nana,Ana\nbo,{MARKER}\n,{MARKER}\n"), json!({})).await;
    let unconfirmed = EraseSourceRequest { source_id: doomed.clone(), confirm: false, ..Default::default() };
    assert_eq!(reason(tenant.admin.call(unconfirmed).await), Reason::ConfirmationRequired);

    assert_eq!(tenant.erase_source(&doomed).await["erased"], 3);
    assert_eq!(calls_with_marker(&tenant, &["Person/bo", "Person/cy"]).await, [""; 0]);
    assert_eq!((tenant.usage().await, tenant.history("Person/bo").await.unwrap()), (usage, history));
    for name in ["Ana", "Bo"] {
        assert_eq!(tenant.properties(json!({"find": "Person", "where": {"name": name}})).await.len(), 1);
    }
    let content = GetSourceContentRequest { source_id: kept.source_id.clone(), source_version: 1 };
    let content = tenant.app.0.stream(content).await.unwrap().map_ok(|piece| piece.content).try_concat();
    assert_eq!(content.await.unwrap(), shared.as_bytes());

    tenant.erase_source(&kept.source_id).await;
    assert_eq!(tenant.usage().await, (0, 0));
    assert_no_trace(&mut server).await;
}

#[tokio::test]
async fn a_withdrawal_that_had_uncovered_an_erased_source_shows_what_lay_beneath_that() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let own =
        RecordInput { valid_time: during(2010, Some(2020)), ..input("Person/ana", json!({"name": "Ana"})) };
    tenant.write(vec![own]).await.unwrap();
    let dated = json!({"validFrom": "2000-01-01"});
    let doomed = tenant.load("doomed", &format!("key,name\nana,{MARKER}\n"), dated.clone()).await.source_id;
    tenant.load("other", "key,name\nana,Other\n", dated.clone()).await;
    tenant.load("other", "key,name\nbo,Bo\n", dated).await;
    let names = async |year: &str| {
        tenant.properties(json!({"ids": ["Person/ana"], "atValidTime": year, "select": ["name"]})).await
    };
    assert_eq!(names("2015-01-01").await, [json!({"name": MARKER})]);

    tenant.erase_source(&doomed).await;
    assert_eq!(names("2015-01-01").await, [json!({"name": "Ana"})]);
    assert!(names("2005-01-01").await.is_empty() && names("2025-01-01").await.is_empty());
    assert_no_trace(&mut server).await;
    server.kill();
    server.offline(&["verify"]).success();
}

#[tokio::test]
async fn a_historys_cursor_skips_nothing_after_an_erasure_or_its_tenants_deletion() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let doomed = tenant.load("doomed", "key,name\nana,Ana\n", json!({})).await.source_id;
    let write = async || {
        for visits in 0..4 {
            tenant.upsert("Person/ana", json!({"visits": visits})).await.unwrap();
        }
    };
    let page = async |cursor| {
        tenant
            .app
            .0
            .call(GetHistoryRequest { id: "Person/ana".into(), limit: 2, cursor, ..Default::default() })
            .await
    };
    write().await;
    let cursor = page(None).await.unwrap().next_cursor;
    tenant.create("Person/other", json!({})).await.unwrap();
    tenant.erase("Person/other").await;
    let second = page(cursor.clone()).await.unwrap().versions;
    assert_eq!(parsed(&second[0].properties_json), json!({"visits": 1}));
    tenant.erase_source(&doomed).await;
    assert_eq!(reason(page(cursor).await), Reason::CursorInvalid);

    let cursor = page(None).await.unwrap().next_cursor;
    tenant.delete(true).await.unwrap();
    write().await;
    assert_eq!(reason(page(cursor).await), Reason::HistoryLost);
}

#[tokio::test]
async fn a_patch_of_a_row_with_no_span_goes_with_its_source() {
    let mut server = Server::start();
    let (tenant, worker) = (Tenant::of(&server, "default").await, Worker::of(&server).await);
    tenant.create("Note/a", json!({"name": "own"})).await.unwrap();
    let doomed = tenant.app.ingest("notes", "text").await.source_id;
    let node = with(note("a"), json!({"properties": {"name": MARKER}}));
    worker.submit(&worker.lease().await, &json!({"nodes": [node]})).await.unwrap();
    tenant.patch("Note/a", json!({"seen": true})).await.unwrap();
    let patched = tenant.app.records(json!({})).await.unwrap().remove(0);
    assert_eq!(parsed(&patched.properties_json), json!({"name": MARKER, "seen": true}));
    assert_eq!(patched.provenance, []);

    tenant.erase_source(&doomed).await;
    assert_eq!(tenant.properties(json!({})).await, [json!({"name": "own"})]);
    assert_no_trace(&mut server).await;
}

#[tokio::test]
async fn a_vector_that_later_writes_kept_goes_with_its_source() {
    let mut server = Server::start();
    let (tenant, worker) = (Tenant::of(&server, "default").await, Worker::of(&server).await);
    tenant
        .write(vec![RecordInput { vectors: vector(&[1.0, 0.0]), ..input("Note/a", json!({})) }])
        .await
        .unwrap();
    let doomed = tenant.app.ingest("notes", "text").await.source_id;
    let nodes = ["a", "b"].map(|name| with(note(name), json!({"vectors": {"embedding": [0, 1]}})));
    worker.submit(&worker.lease().await, &json!({"nodes": nodes})).await.unwrap();
    for id in ["Note/a", "Note/b"] {
        tenant.upsert(id, json!({"own": true})).await.unwrap();
    }
    let vectors = async || {
        let records = tenant.app.records(json!({"withVectors": true})).await.unwrap();
        Vec::from_iter(records.into_iter().map(|record| record.vectors))
    };
    assert_eq!(vectors().await, [vector(&[0.0, 1.0]), vector(&[0.0, 1.0])]);

    tenant.erase_source(&doomed).await;
    assert_eq!(vectors().await, [vector(&[1.0, 0.0]), Vec::new()]);
    assert_eq!(tenant.properties(near(&[0.0, 1.0])).await.len(), 1);
    server.kill();
    server.offline(&["verify"]).success();
}

#[tokio::test]
async fn a_row_that_ends_as_it_starts_is_erased_with_its_record() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.create("Person/ana", json!({})).await.unwrap();
    let empty_row = format!("key,name,from,to\nana,{MARKER},2020-01-01,2020-01-01\n");
    for (name, more) in [("alone", "bo,Bo,2020-01-01,\n"), ("followed", "ana,Ana,2020-01-01,\n")] {
        tenant.load(name, &(empty_row.clone() + more), json!({"validFrom": "from", "validTo": "to"})).await;
    }
    assert!(!calls_with_marker(&tenant, &[]).await.is_empty());
    assert_eq!(tenant.erase("Person/ana").await["sources"], 2);
    assert_eq!(calls_with_marker(&tenant, &[]).await, [""; 0]);
}

#[tokio::test]
async fn a_row_is_found_in_a_source_that_the_record_does_not_lead_to() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.create("Person/ana", json!({})).await.unwrap();
    tenant.create("Person/cy", json!({})).await.unwrap();
    let gone = tenant.load("gone", "key,name\nbo,Bo\n", json!({})).await.source_id;
    let links = json!({"relationship": {"type": "KNOWS", "from": "Person:from", "to": "Person:to"}});
    // The first relationship stands, the second goes with its other end, and the third has no end.
    for other in ["cy", "bo", "nobody"] {
        let text = format!("from,to,as\nana,{other},{MARKER}\n");
        tenant
            .stats(&tenant.app.upload(other, "csv", links.clone(), text.as_bytes()).await.unwrap().job_id)
            .await;
    }
    tenant.erase_source(&gone).await;
    assert_eq!(tenant.erase("Person/ana").await["sources"], 3);
    assert_eq!(calls_with_marker(&tenant, &[]).await, [""; 0]);
}

#[tokio::test]
async fn the_change_feed_gives_nothing_erased_from_any_position_and_tells_a_live_watcher() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let app = &tenant.app.0;
    tenant.create("Person/bo", json!({"name": "Bo"})).await.unwrap();
    let link = RelationshipInput {
        r#type: "KNOWS".into(),
        target_id: "Person/bo".into(),
        properties_json: bytes(json!({"as": MARKER})),
        ..Default::default()
    };
    let ana = RecordInput { relationships: vec![link], ..input("Person/ana", json!({"name": MARKER})) };
    tenant.write(vec![ana]).await.unwrap();
    // So large that the feed sends its commit in parts, each with a position.
    let rows: String = (0..3_000).map(|number| format!("p{number},{MARKER}\n")).collect();
    let source_id =
        tenant.load("people", &format!("key,name\n{rows}bo,{MARKER}\n"), json!({})).await.source_id;
    tenant.patch("Person/bo", json!({"seen": true})).await.unwrap();
    let before = backlog(app, WatchChangesRequest::default()).await;
    let is_marked = |change: &WatchChangesResponse| has_marker(&change.encode_to_vec());
    assert!(before.iter().any(|change| change.more && is_marked(change)));
    let after = |change: &WatchChangesResponse, labels: &[&str]| WatchChangesRequest {
        after_position: Some(change.position.clone()),
        labels: labels.iter().map(|label| label.to_string()).collect(),
        ..Default::default()
    };
    let mut live = app.stream(after(before.last().unwrap(), &[])).await.unwrap();

    tenant.erase("Person/ana").await;
    tenant.erase_source(&source_id).await;
    let last_tx = tenant.create("Person/last", json!({})).await.unwrap();
    let (mut erased_count, mut sent) = (0, Vec::new());
    while let change = next(&mut live).await
        && change.tx_time < last_tx
    {
        erased_count += change.erased_ids.len();
        sent.extend(change.records.iter().map(|record| parsed(&record.properties_json)));
    }
    // Ana, her relationship, the source's own rows, and Bo, whose first version is sent again.
    assert_eq!((erased_count, sent), (3_003, vec![json!({"name": "Bo"})]));
    for change in &before {
        for labels in [&[][..], &["Person", "KNOWS"]] {
            assert!(!backlog(app, after(change, labels)).await.iter().any(is_marked), "{}", change.position);
        }
    }
}

#[tokio::test]
async fn a_row_is_found_among_more_set_aside_rows_than_are_listed_one_by_one() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.set_policy("Person", json!({"properties": {"name": {"maxLength": 1}}})).await.unwrap();
    let rows: String = (0..1_500).map(|number| format!("p{number},long\n")).collect();
    tenant.load("many", &format!("key,name\n{rows}ana,{MARKER}\n"), json!({})).await;
    // This one sets her row aside only in a version that is no longer live.
    tenant.load("earlier", &format!("key,name\nana,{MARKER}\n"), json!({})).await;
    tenant.load("earlier", "key,name\nbo,B\n", json!({})).await;
    assert_eq!(tenant.erase("Person/ana").await["sources"], 2);
    assert_eq!(calls_with_marker(&tenant, &[]).await, [""; 0]);
}

#[tokio::test]
async fn a_source_is_scrubbed_of_a_relationship_that_only_a_later_transaction_sweeps() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.write(vec![input("Person/hub", json!({})), input("Person/other", json!({}))]).await.unwrap();
    let link = RelationshipStandalone {
        r#type: "KNOWS".into(),
        from_id: "Person/hub".into(),
        to_id: "Person/other".into(),
        ..Default::default()
    };
    let relationships = vec![link; 6_000];
    tenant.app.0.call(BatchWriteRequest { relationships, ..Default::default() }).await.unwrap();
    let links = json!({"relationship": {"type": "KNOWS", "from": "Person:from", "to": "Person:to"}});
    let text = format!("from,to,as\nother,hub,{MARKER}\n");
    tenant.stats(&tenant.app.upload("links", "csv", links, text.as_bytes()).await.unwrap().job_id).await;

    assert_eq!(tenant.erase("Person/hub").await["sources"], 1);
    assert_eq!(calls_with_marker(&tenant, &[]).await, [""; 0]);
}

#[tokio::test]
async fn a_large_source_goes_with_the_rows_that_it_withdrew_long_ago() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let file = |keys: std::ops::Range<u32>| {
        format!("key,name,boss\n{}", String::from_iter(keys.map(|key| format!("p{key},{MARKER},p3000\n"))))
    };
    let options = json!({"links": ["REPORTS_TO=Person:boss"]});
    for keys in [0..3_001, 2_000..3_500] {
        assert_eq!(tenant.load("people", &file(keys), options.clone()).await.state(), JobState::Succeeded);
    }
    let source_id = tenant.load("people", &file(3_000..3_001), options).await.source_id;
    assert_eq!(tenant.usage().await.0, 7_000);
    server.kill();
    server.offline(&["verify"]).success();
    server.restart();

    let tenant = Tenant::of(&server, "default").await;
    tenant.erase_source(&source_id).await;
    assert_eq!(tenant.usage().await, (0, 0));
    assert_no_trace(&mut server).await;
}

#[tokio::test]
async fn a_deleted_tenant_starts_afresh_and_its_old_times_are_lost() {
    let mut server = Server::start();
    let (tenant, neighbour) = (Tenant::of(&server, "default").await, Tenant::of(&server, "other").await);
    assert_eq!(reason(tenant.delete(true).await), Reason::NotFound);
    neighbour.create("Person/ana", json!({"name": "Ana"})).await.unwrap();
    let rows: String = (0..12_000).map(|number| format!("p{number},{MARKER}\n")).collect();
    let old_tx = tenant.load("people", &format!("key,name\n{rows}"), json!({})).await.tx_time;
    tenant.app.ingest("waiting", MARKER).await;
    tenant.set_policy("Person", json!({"required": [MARKER]})).await.unwrap();
    tenant.set_quota([Some(1), None, None]).await;
    let page = tenant.app.0.call(QueryRequest { query_json: bytes(json!({"limit": 1})) }).await.unwrap();

    assert_eq!(reason(tenant.delete(false).await), Reason::ConfirmationRequired);
    tenant.delete(true).await.unwrap();
    assert_eq!(calls_with_marker(&tenant, &["Person/p1"]).await, [""; 0]);
    assert_eq!(tenant.usage().await, (0, 0));
    assert!(
        tenant.write(vec![input("Person/p1", json!({})), input("Person/p2", json!({}))]).await.unwrap()
            > old_tx
    );
    assert_eq!(reason(tenant.app.records(json!({"cursor": page.next_cursor})).await), Reason::HistoryLost);
    let stale =
        DeleteRecordRequest { id: "Person/p1".into(), expected_tx_time: Some(old_tx), ..Default::default() };
    assert_eq!(reason(tenant.app.0.call(stale).await), Reason::HistoryLost);
    assert_eq!(tenant.load("people", "key,name\nbo,Bo\n", json!({})).await.state(), JobState::Succeeded);
    let event = tenant.operator.call(ListEventsRequest::default()).await.unwrap().events.pop().unwrap();
    assert_eq!([event.kind, event.actor], ["tenant_deleted", "operator:tester"]);

    assert_no_trace(&mut server).await;
    assert_eq!(Tenant::of(&server, "other").await.properties(json!({})).await, [json!({"name": "Ana"})]);
}
