use telha::contracts::MAX_LIST_ENTRIES;
use telha::limits::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::long::is_long;
use crate::web::Web;
use crate::wire;

const MIB: usize = 1 << 20;

/// Sends spaces after `json` to make up the size, for as long as the server takes them.
async fn post(web: &Web, path: &str, json: &str, size_bytes: usize) -> Result<()> {
    let web = web.with("content-length", &size_bytes.to_string()).with("connection", "close");
    let (mut reading, mut writing) = web.connect().await.into_split();
    let opening = web.head(&format!("POST {path}")) + json;
    let spaces = tokio::io::repeat(b' ').take((size_bytes - json.len()) as u64);
    let sending = tokio::spawn(async move {
        writing.write_all(opening.as_bytes()).await.unwrap();
        let _ = tokio::io::copy(&mut { spaces }, &mut writing).await;
        std::future::pending::<()>().await;
    });
    let mut reply = Vec::new();
    let _ = reading.read_to_end(&mut reply).await;
    sending.abort();
    let reply = String::from_utf8(reply).unwrap();
    let body = reply.split_once("\r\n\r\n").and_then(|(_, body)| serde_json::from_str(body).ok());
    if reply.starts_with("HTTP/1.1 200") { Ok(()) } else { Err(refusal_in(&body.unwrap_or(reply.into()))) }
}

#[tokio::test]
async fn of_requests() {
    let trial = Trial::start(MEMORY_BYTES).await;
    let keyed = async |bytes| {
        let records = vec![record("A", "{}")];
        call(
            &trial.app,
            CreateRecordsRequest { records, idempotency_key: letters(bytes), ..Default::default() },
        )
        .await
    };
    trial.sides("a request", REQUEST_BYTES, REQUEST_BYTES - 20, &[REQUEST_BYTES, 60 * MIB], keyed).await;
    let empty_entries = async |count| {
        trial
            .create(vec![RecordInput { labels: vec!["A".into(); 16], ..Default::default() }; count / 17])
            .await
    };
    trial
        .sides("list entries", MAX_LIST_ENTRIES, 17, &[MAX_LIST_ENTRIES + 17, 3_000_000], empty_entries)
        .await;

    let channel = wire::connect(&trial.server.addresses()[0]).await;
    let small = async |bytes: usize| {
        // A field that the contract does not have.
        let padded = wire::framed(&letters(bytes - 4).encode_to_vec());
        let status = wire::call(&channel, "/telha.v1.InfoService/GetAuthScheme", &[], padded).await;
        status.map_or(Ok(()), |status| Err(status.into()))
    };
    trial.edge("a request with no token", SMALL_REQUEST_BYTES, 60 * MIB, small).await;

    let rest = Web::new(&trial.server, "default", Audience::App);
    trial
        .edge("a REST body", REQUEST_BYTES, 1 << 40, async |bytes| {
            post(&rest, "/v1/batch", r#"{"records": [{"labels": ["A"]}]}"#, bytes).await
        })
        .await;
    let agent = Web::new(&trial.server, "default", Audience::Mcp)
        .with("content-type", "application/json")
        .with("accept", "application/json, text/event-stream");
    let listing = crate::web::rpc(1, "tools/list", "{}");
    trial
        .edge("an MCP body", REQUEST_BYTES, 1 << 40, async |bytes| {
            post(&agent, "/mcp", &listing, bytes).await
        })
        .await;
    trial.finish();
}

#[tokio::test]
async fn of_records() {
    let trial = Trial::start(MEMORY_BYTES).await;
    let one = async |record| trial.create(vec![record]).await;
    trial
        .edge("writes", WRITES_PER_CALL, 240_000, async |count| {
            trial.create(vec![record("A", ""); count]).await
        })
        .await;
    trial
        .edge("properties", PROPERTIES_BYTES, 15 * MIB, async |bytes| {
            one(record("A", object_of(bytes))).await
        })
        .await;
    let of_bytes =
        async |bytes| one(record("A", format!(r#"{{"{}":{{"$bytes":""}}}}"#, letters(bytes)))).await;
    trial.sides("the names of bytes", PROPERTIES_BYTES, MIB / 2 - 10, &[MIB / 2], of_bytes).await;
    trial
        .edge("depth", JSON_DEPTH, 2_000_000, async |depth| {
            one(record("A", nested(depth, r#"{"a":"#, "1"))).await
        })
        .await;
    trial
        .edge("labels", LABELS_PER_RECORD, 400_000, async |count| {
            one(RecordInput { labels: names(count), ..Default::default() }).await
        })
        .await;
    trial.edge("a label", NAME_BYTES, 15 * MIB, async |bytes| one(record(&letters(bytes), "")).await).await;

    let id = one(record("A", object_of(100))).await.unwrap().ids.remove(0);
    let linked = async |bytes| {
        let link = RelationshipInput { r#type: letters(bytes), target_id: id.clone(), ..Default::default() };
        one(RecordInput { relationships: vec![link], ..record("A", "") }).await
    };
    trial.edge("a type", NAME_BYTES, 15 * MIB, linked).await;
    let patch = |properties: String| UpdateRecordRequest {
        id: id.clone(),
        patch: true,
        properties_json: properties.into(),
        ..Default::default()
    };
    let grown =
        async |bytes: usize| call(&trial.app, patch(format!(r#"{{"b":"{}"}}"#, letters(bytes - 107)))).await;
    trial.edge("patched properties", PROPERTIES_BYTES, MIB + 100, grown).await;

    let with_vectors = async |names: Vec<String>, dimensions| {
        let vectors =
            names.into_iter().map(|name| NamedVector { name, values: vec![1.0; dimensions] }).collect();
        one(RecordInput { vectors, ..record("A", "") }).await
    };
    trial
        .edge("vectors", VECTORS_PER_RECORD, 200_000, async |count| with_vectors(names(count), 1).await)
        .await;
    trial
        .edge("dimensions", VECTOR_DIMENSIONS, 3_000_000, async |count| {
            with_vectors(vec!["wide".into()], count).await
        })
        .await;
    trial
        .edge("a vector's name", NAME_BYTES, 15 * MIB, async |bytes| {
            with_vectors(vec![letters(bytes)], 1).await
        })
        .await;
    trial.finish();
}

fn moments(first: usize, end: Option<usize>) -> Option<Interval> {
    Some(Interval { start: first as u64, end: end.map(|end| end as u64), ..Default::default() })
}

/// Going through all earlier writes for each would take minutes.
#[tokio::test]
async fn a_full_batch_of_patches_to_one_record_leaves_each_in_its_span() {
    let trial = Trial::start(MEMORY_BYTES).await;
    let id = trial
        .create(vec![RecordInput { valid_time: moments(0, Some(20_000)), ..record("A", "") }])
        .await
        .unwrap()
        .ids
        .remove(0);
    // None is open-ended for long, so no earlier one ever fills the window of a later.
    let patch = |number| UpdateRecordRequest {
        id: id.clone(),
        patch: true,
        properties_json: json!({"n": number}).to_string().into(),
        valid_time: moments(number, None),
        ..Default::default()
    };
    call(
        &trial.app,
        BatchWriteRequest { updates: (0..WRITES_PER_CALL).map(patch).collect(), ..Default::default() },
    )
    .await
    .unwrap();
    let spans =
        trial.ask(json!({"ids": [id], "duringValidTime": {}, "limit": PAGE_ROWS})).await.unwrap().records;
    assert_eq!(spans.len(), WRITES_PER_CALL);
    for (number, span) in spans.into_iter().enumerate() {
        let end = if number + 1 == WRITES_PER_CALL { 20_000 } else { number + 1 };
        assert_eq!(
            (span.properties_json, span.valid_time),
            (patch(number).properties_json, moments(number, Some(end)))
        );
    }
    trial.finish();
}

/// These write hundreds of megabytes, and so are tried only in the long form.
#[tokio::test]
async fn of_what_one_call_comes_to_write() {
    if !is_long() {
        return;
    }
    let trial = Trial::start(MEMORY_FOR_COMMITS_BYTES).await;
    let patches = async |count| {
        let id = trial.create(vec![record("A", object_of(MIB - 100))]).await?.ids.remove(0);
        let patch = UpdateRecordRequest {
            id,
            patch: true,
            properties_json: r#"{"n":1}"#.into(),
            ..Default::default()
        };
        call(&trial.app, BatchWriteRequest { updates: vec![patch; count], ..Default::default() }).await
    };
    trial.sides("versions", COMMIT_BYTES, 255, &[WRITES_PER_CALL], patches).await;

    let (label, fields) = ("Tagged".into(), vec!["tags".into()]);
    call(&trial.admin, CreateIndexRequest { label, fields, ..Default::default() }).await.unwrap();
    let tagged = async |entries| {
        trial.create(vec![record("Tagged", json!({"tags": Vec::from_iter(0..999)})); entries / 1_000]).await
    };
    trial.sides("index entries", INDEX_ENTRIES_PER_CALL, INDEX_ENTRIES_PER_CALL, &[4_000_000], tagged).await;
    trial.finish();
}
