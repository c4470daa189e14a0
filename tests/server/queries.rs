//! Writes and queries through the real server: edge cases, refusals, and public data.

use futures_util::future::join_all;
use serde_json::{Value, json};
use telha::client::Client;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};

use crate::harness::{Server, eventually, test_data};

fn record(id: &str, properties: impl ToString) -> RecordInput {
    let labels = vec![id.split('/').next().unwrap().into()];
    RecordInput {
        id: Some(id.into()),
        labels,
        properties_json: properties.to_string().into(),
        ..Default::default()
    }
}

async fn create(
    client: &Client,
    records: impl IntoIterator<Item = RecordInput>,
) -> telha::Result<CreateRecordsResponse> {
    client.write(CreateRecordsRequest { records: records.into_iter().collect(), ..Default::default() }).await
}

async fn page(client: &Client, query: impl ToString) -> telha::Result<QueryResponse> {
    client.call(QueryRequest { query_json: query.to_string().into() }).await
}

async fn pages(client: &Client, query: Value) -> Vec<QueryResponse> {
    let (mut pages, mut all) =
        (client.pages(QueryRequest { query_json: query.to_string().into() }), Vec::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        all.push(page);
    }
    all
}

async fn texts(client: &Client, query: Value) -> Vec<String> {
    let records = pages(client, query).await.into_iter().flat_map(|page| page.records);
    records.map(|record| String::from_utf8(record.properties_json).unwrap()).collect()
}

#[tokio::test]
async fn awkward_values_are_found_alike_with_an_index_and_without() {
    let server = Server::start();
    let client = server.client().await;
    let (long, longer) = (json!("é".repeat(256)).to_string(), json!("é".repeat(2500)).to_string());
    let values = [
        "18446744073709551615",
        "1.5777777777770001",
        "9007199254740992",
        "9007199254740993",
        "0",
        "0.0",
        &long,
        &longer,
        r#""\u0000""#,
    ];
    let stored = values.map(|value| format!(r#"{{"v":{value}}}"#));
    create(&client, stored.iter().enumerate().map(|(number, text)| record(&format!("T/{number}"), text)))
        .await
        .unwrap();
    for indexed in [false, true] {
        if indexed {
            server.cli(&["schema", "index", "create", "T", "v"]).success();
        }
        assert_eq!(texts(&client, json!({"find": "T"})).await, stored);
        for (condition, expected) in [
            (json!({"$gt": 9007199254740992u64, "$lt": 1e18}), &stored[3..4]),
            (json!(0), &stored[4..6]),
            (json!("é".repeat(2500)), &stored[7..8]),
            (json!({"$gt": "é".repeat(256)}), &stored[7..8]),
            (json!("\0"), &stored[8..]),
        ] {
            let query = json!({"find": "T", "where": {"v": condition}});
            assert_eq!(page(&client, &query).await.unwrap().stats.unwrap().plan.contains("index"), indexed);
            assert_eq!(texts(&client, query).await, expected);
        }
    }
}

#[tokio::test]
async fn a_bad_query_is_refused_with_its_pointer() {
    let server = Server::start();
    let client = server.client().await;
    for (query, reason, pointer, says) in [
        (r#"{"find": "T""#, Reason::QueryInvalid, "", "not valid JSON"),
        (r#"{"wehre": {}}"#, Reason::QueryInvalid, "/wehre", r#"did you mean "where""#),
        (r#"{"limit": 1, "limit": 2}"#, Reason::QueryInvalid, "/limit", "repeated"),
        (
            r#"{"where": {"a/b": {"$gtee": 1}}}"#,
            Reason::QueryInvalid,
            "/where/a~1b/$gtee",
            r#"did you mean "$gte""#,
        ),
        (
            r#"{"where": {"$or": [{}, {"a": {"$in": 1}}]}}"#,
            Reason::QueryInvalid,
            "/where/$or/1/a/$in",
            "expected a JSON array",
        ),
        (r#"{"where": {"a": {"$regex": "(?=x)"}}}"#, Reason::QueryInvalid, "/where/a/$regex", "look-around"),
        (r#"{"atValidTime": 1717200000}"#, Reason::QueryInvalid, "/atValidTime", "not microseconds"),
        (r#"{"atTxTime": "2024-03-01T10:00:00"}"#, Reason::QueryInvalid, "/atTxTime", "no time zone"),
        (r#"{"duringValidTime": {}, "expand": [{}]}"#, Reason::QueryInvalid, "/expand", "one valid time"),
        (
            r#"{"aggregate": {"groupBy": ["a"]}, "orderBy": [{"field": "b"}]}"#,
            Reason::QueryInvalid,
            "/orderBy/0/field",
            r#"the column "b" is unknown"#,
        ),
        (r#"{"ids": ["FRA"]}"#, Reason::QueryInvalid, "/ids/0", "not an id"),
        (r#"{"expand": [{"depth": 9}]}"#, Reason::LimitExceeded, "/expand/0/depth", "is 9; the limit is 8"),
        (r#"{"limit": 10001}"#, Reason::LimitExceeded, "/limit", "is 10001; the limit is 10000"),
        (r#"{"cursor": "abc"}"#, Reason::CursorInvalid, "/cursor", "does not belong"),
    ] {
        let error = page(&client, query).await.unwrap_err();
        assert_eq!(
            (error.reason(), error.details().pointer.as_deref().unwrap_or("")),
            (reason, pointer),
            "{query}"
        );
        assert!(error.to_string().contains(says), "{query}: {error}");
    }
    let timeless = client.call(SnapshotRequest { query_json: b"{}".to_vec() }).await;
    assert_eq!(timeless.unwrap_err().reason(), Reason::QueryInvalid);
}

#[tokio::test]
async fn a_bad_write_names_its_place_and_writes_nothing() {
    let server = Server::start();
    let client = server.client().await;
    let spanning = |start, start_before_epoch, end| RecordInput {
        valid_time: Some(Interval { start, start_before_epoch, end, ..Default::default() }),
        ..record("T/2", "{}")
    };
    let link = RelationshipInput { r#type: "TO".into(), target_id: "T/missing".into(), ..Default::default() };
    for (bad, reason, says) in [
        (record("T/2", r#"{"a": 1, "a": 2}"#), Reason::InputInvalid, "repeated"),
        (
            record("T/2", r#"{"a": 100000000000000000000000000000000000000}"#),
            Reason::InputInvalid,
            "39 digits",
        ),
        (record("T/2", r#"{"a": {"$bytes": "!"}}"#), Reason::InputInvalid, "base64"),
        (record("T/2", "[]"), Reason::InputInvalid, "must be a JSON object"),
        (record("T/2", json!({"a": "x".repeat(1 << 20)})), Reason::LimitExceeded, "the limit is 1048576"),
        (record("00000000-0000-0000-0000-000000000000", "{}"), Reason::InputInvalid, "not an id"),
        (
            RecordInput { labels: Vec::new(), ..record("T/2", "{}") },
            Reason::InputInvalid,
            "at least one label",
        ),
        (spanning(5, 0, Some(5)), Reason::InputInvalid, "must start before it ends"),
        (spanning(5, 5, None), Reason::InputInvalid, "both set"),
        (spanning(u64::MAX, 0, None), Reason::InputInvalid, "years 1 to 9999"),
        (record("T/1", "{}"), Reason::AlreadyExists, r#""T/1" already exists"#),
        (
            RecordInput { relationships: vec![link], ..record("T/2", "{}") },
            Reason::NotFound,
            r#""T/missing""#,
        ),
    ] {
        let error = create(&client, [record("T/1", "{}"), bad]).await.unwrap_err();
        assert_eq!(error.reason(), reason, "{error}");
        assert!(error.to_string().starts_with("records[1]") && error.to_string().contains(says), "{error}");
    }
    assert_eq!(texts(&client, json!({})).await, [""; 0]);
}

#[tokio::test]
async fn pages_fit_a_stock_client_and_cursors_outlive_writes_and_a_restart() {
    let mut server = Server::start();
    let client = server.client().await;
    let hub = RelationshipInput { r#type: "IN".into(), target_id: "Hub/1".into(), ..Default::default() };
    let large = |number| RecordInput {
        relationships: vec![hub.clone()],
        ..record(&format!("T/{number}"), json!({"pad": "x".repeat(100_000), "tie": 1}))
    };
    create(&client, (0..70).map(large).chain([record("Hub/1", "{}")])).await.unwrap();
    for query in [
        json!({"find": "T"}),
        json!({"find": "T", "orderBy": [{"field": "pad"}]}),
        json!({"find": "T", "expand": [{}]}),
    ] {
        let pages = pages(&client, query).await;
        assert_eq!((pages.len(), pages.iter().map(|page| page.records.len()).sum()), (3, 70));
        assert!(pages.iter().all(|page| prost::Message::encoded_len(page) <= 3 << 20));
    }
    let group = page(&client, json!({"find": "Hub", "expand": [{"direction": "in"}]}))
        .await
        .unwrap()
        .related
        .remove(0);
    assert_eq!((group.records.len(), group.truncated), (31, true));

    let mut query = json!({"find": "T", "orderBy": [{"field": "tie"}], "select": ["tie"], "limit": 40});
    let first = page(&client, &query).await.unwrap();
    create(&client, (70..90).map(|number| record(&format!("T/{number}"), json!({"tie": 1})))).await.unwrap();
    server.restart();
    query["cursor"] = first.next_cursor.into();
    let second = page(&server.client().await, &query).await.unwrap();
    let ids = Vec::from_iter(first.records.iter().chain(&second.records).map(|record| &record.id));
    assert!(ids.len() == 70 && ids.is_sorted_by(|left, right| left < right) && second.next_cursor.is_none());
    assert_eq!(second.coordinate_json, first.coordinate_json);

    let other = server.client_for("other", Audience::App).await;
    create(&other, [record("T/0", "{}")]).await.unwrap();
    assert_eq!(page(&other, &query).await.unwrap_err().reason(), Reason::CursorInvalid);
    assert_eq!(texts(&other, json!({"ids": ["T/0", "T/1"]})).await, ["{}"]);
    query["find"] = json!("Hub");
    assert_eq!(page(&server.client().await, &query).await.unwrap_err().reason(), Reason::CursorInvalid);
}

#[tokio::test]
async fn five_hundred_reads_at_once_are_all_answered() {
    let server = Server::start();
    let client = server.client().await;
    create(&client, (0..50).map(|number| record(&format!("T/{number}"), json!({"s": "ab"})))).await.unwrap();
    let queries = [json!({"ids": ["T/7"]}), json!({"where": {"s": {"$regex": "^a"}}, "limit": 1})];
    let answers = join_all((0..500).map(|number| page(&client, &queries[number % 2]))).await;
    assert!(answers.into_iter().all(|answer| answer.unwrap().records.len() == 1));
}

#[tokio::test]
async fn an_index_build_goes_on_after_a_crash() {
    let mut server = Server::start();
    let (client, admin) = (server.client().await, server.client_for("default", Audience::Admin).await);
    for batch in 0..6 {
        let numbers = batch * 5_000..(batch + 1) * 5_000;
        create(
            &client,
            numbers.map(|number| record(&format!("T/{number}"), json!({"n": [number % 1_000, -1, -2]}))),
        )
        .await
        .unwrap();
    }
    let created = admin
        .call(CreateIndexRequest { label: "T".into(), fields: vec!["n".into()], ..Default::default() })
        .await
        .unwrap();
    server.kill();
    assert!(
        created.index.is_some_and(|index| !index.ready && index.pending > 0) && !created.job_id.is_empty()
    );
    server.restart();
    eventually("the index is ready", || {
        server.cli(&["schema", "index", "list"]).success().contains("ready").then_some(())
    })
    .await;
    let client = server.client().await;
    let found = page(&client, json!({"find": "T", "where": {"n": 999}})).await.unwrap();
    assert_eq!((found.records.len(), found.stats.unwrap().scanned), (30, 30));

    server.cli(&["schema", "index", "drop", "T", "n"]).success();
    let found = page(&client, json!({"find": "T", "where": {"n": 999}})).await.unwrap();
    assert_eq!((found.records.len(), found.stats.unwrap().scanned), (30, 30_000));
}

#[tokio::test]
async fn walks_over_airline_routes_give_the_known_hop_counts_also_after_routes_close() {
    let Some(directory) = test_data("openflights") else { return };
    let rows = |name: &str| {
        csv::ReaderBuilder::new()
            .has_headers(false)
            .from_path(directory.join(name))
            .unwrap()
            .into_records()
            .map(Result::unwrap)
    };
    let server = Server::start();
    let client = server.client().await;
    let airports: Vec<_> = rows("airports.dat").collect();
    create(
        &client,
        airports.iter().map(|row| record(&format!("Airport/{}", &row[0]), json!({"iata": &row[4]}))),
    )
    .await
    .unwrap();
    let known: std::collections::HashSet<_> = airports.iter().map(|row| &row[0]).collect();
    let route = |row: csv::StringRecord| RelationshipStandalone {
        r#type: "ROUTE".into(),
        from_id: format!("Airport/{}", &row[3]),
        to_id: format!("Airport/{}", &row[5]),
        ..Default::default()
    };
    let routes: Vec<_> = rows("routes.dat")
        .filter(|row| known.contains(&row[3]) && known.contains(&row[5]))
        .map(route)
        .collect();
    let (mut opened, mut route_ids) = (0, Vec::new());
    for relationships in routes.chunks(10_000) {
        let written = client
            .write(BatchWriteRequest { relationships: relationships.to_vec(), ..Default::default() })
            .await
            .unwrap();
        opened = written.tx_time;
        route_ids.extend(written.relationship_ids);
    }

    let hop_counts = async |iata: &str, tx: Option<u64>| {
        let query = json!({"find": "Airport", "where": {"iata": iata}, "atTxTime": tx, "expand": [{"type": "ROUTE", "depth": 8, "limit": 10_000}]});
        let hops = page(&client, query).await.unwrap().related.remove(0).hops;
        Vec::from_iter(hops.chunk_by(|left, right| left == right).map(<[u32]>::len))
    };
    let facts: Value = serde_json::from_slice(&std::fs::read(directory.join("FACTS.json")).unwrap()).unwrap();
    let expected = |iata: &str| {
        let counts: Vec<usize> =
            serde_json::from_value(facts["new_airports_per_outgoing_hop"][iata].clone()).unwrap();
        Vec::from_iter(counts.into_iter().take(8))
    };
    for iata in ["GKA", "FRA", "LHR"] {
        assert_eq!(hop_counts(iata, None).await, expected(iata));
    }
    let deletes = route_ids.into_iter().step_by(7).map(|id| DeleteRecordRequest { id, ..Default::default() });
    client.write(BatchWriteRequest { deletes: deletes.collect(), ..Default::default() }).await.unwrap();
    for iata in ["GKA", "FRA", "LHR"] {
        assert_ne!(hop_counts(iata, None).await, expected(iata));
        assert_eq!(hop_counts(iata, Some(opened)).await, expected(iata));
    }
}
