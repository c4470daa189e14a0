//! The listings of labels and of indexes come in pages, on every surface.

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use telha::client::{Client, Paged};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};

use crate::harness::Server;
use crate::searching::Tenant;
use crate::web::{self, Web};
use crate::working::{parsed, reason};

/// What a stock gRPC client takes.
const MESSAGE_BYTES: usize = 4 << 20;

async fn pages<R: Paged>(client: &Client, request: R) -> Vec<R::Response> {
    let (mut pages, mut all) = (client.pages(request), Vec::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        assert!(prost::Message::encoded_len(&page) < MESSAGE_BYTES);
        all.push(page);
    }
    all
}

fn record(label: &str, properties: Value) -> RecordInput {
    let (id, properties_json) = (Some(format!("{label}/1")), properties.to_string().into());
    RecordInput { id, labels: vec![label.into()], properties_json, ..Default::default() }
}

#[tokio::test]
async fn labels_come_once_each_as_they_stood_at_the_first_page() {
    let server = web::start(&[]);
    let tenant = Tenant::of(&server, "default").await;
    let names = Vec::from_iter((0..130).map(|number| format!("L{number:03}")));
    let link = |name: &str| RelationshipInput {
        r#type: name.into(),
        target_id: "L000/1".into(),
        ..Default::default()
    };
    let linked = |name: &String| RecordInput {
        relationships: vec![link("A"), link("Z")],
        ..record(name, json!({"n": 1}))
    };
    tenant.write(names.iter().map(linked)).await;
    let expected = Vec::from_iter(names.iter().map(String::as_str).chain(["A", "Z"]));
    let names_in = |pages: &[Value]| -> Vec<String> {
        let lists =
            pages.iter().flat_map(|page| ["labels", "relationshipTypes"].map(|key| page[key].as_array()));
        lists.flatten().flatten().map(|label| label["name"].as_str().unwrap().into()).collect()
    };
    assert_eq!(
        names_in(&[parsed(server.cli(&["--json", "schema", "labels"]).success().as_bytes())]),
        expected
    );

    let (rest, agent) =
        (Web::new(&server, "default", Audience::App), Web::new(&server, "default", Audience::Mcp));
    let by_rest = rest.send("GET /v1/labels", "").await.success();
    let by_mcp = agent.tool("describe_labels", json!({"limit": 131})).await.unwrap();
    let by_grpc = DescribeLabelsRequest { limit: 1, ..Default::default() };
    let cursor = tenant.app.0.call(by_grpc.clone()).await.unwrap().next_cursor;
    tenant.write([record("M", json!({}))]).await;

    let next = format!("GET /v1/labels?limit=50&cursor={}", by_rest["nextCursor"].as_str().unwrap());
    assert_eq!(names_in(&[by_rest, rest.send(&next, "").await.success()]), expected);
    let next = json!({"cursor": by_mcp["nextCursor"]});
    assert_eq!(names_in(&[by_mcp, agent.tool("describe_labels", next).await.unwrap()]), expected);
    let later = pages(&tenant.app.0, DescribeLabelsRequest { cursor: cursor.clone(), ..by_grpc }).await;
    let described = later.iter().flat_map(|page| page.labels.iter().chain(&page.relationship_types));
    assert_eq!(
        (later.len(), Vec::from_iter(described.map(|label| &label.name[..]))),
        (131, expected[1..].to_vec())
    );

    let elsewhen =
        DescribeLabelsRequest { coordinate_json: r#"{"atTxTime": "2020-01-01"}"#.into(), cursor, limit: 0 };
    assert_eq!(reason(tenant.app.0.call(elsewhen).await), Reason::CursorInvalid);
}

#[tokio::test]
async fn labels_with_more_fields_than_a_message_holds_lose_none() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let wide: Value = (0..1_000).map(|number| (format!("{number:01000}"), json!(1))).collect();
    tenant.write(["A", "B", "C", "D", "E"].map(|label| record(label, wide.clone()))).await;
    let pages = pages(&tenant.app.0, DescribeLabelsRequest::default()).await;
    let described = pages.iter().flat_map(|page| &page.labels);
    assert_eq!(
        Vec::from_iter(described.map(|label| (label.fields.len(), label.fields_truncated))),
        [(1_000, false); 5]
    );
}

#[tokio::test]
async fn more_indexes_than_a_message_holds_come_once_each() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let index = |number: usize| CreateIndexRequest {
        label: format!("L:{:03}", number / 4),
        name: format!("i{number:03}"),
        fields: (0..8).map(|field| format!("{field}x{number:01022}")).collect(),
        ..Default::default()
    };
    try_join_all((0..520).map(|number| tenant.admin.call(index(number)))).await.unwrap();
    for (limit, page_count) in [(10_000, 2), (0, 6), (37, 15)] {
        let pages = pages(&tenant.app.0, ListIndexesRequest { limit, ..Default::default() }).await;
        let mut names =
            Vec::from_iter(pages.iter().flat_map(|page| &page.indexes).map(|index| index.name.clone()));
        names.sort();
        assert_eq!(
            (pages.len(), names),
            (page_count, Vec::from_iter((0..520).map(|number| index(number).name)))
        );
    }
    assert_eq!(server.cli(&["--json", "schema", "index", "list"]).success().lines().count(), 520);
}
