//! One scenario gives equal answers and equal errors through gRPC, REST and MCP.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};
use telha::client::Client;
use telha::contracts::Audience;
use telha::contracts::v1::*;
use telha::json::forms;

use crate::web::{self, Web};

const YEAR_2020: u64 = 1_577_836_800_000_000;
const YEAR_2021: u64 = 1_609_459_200_000_000;

enum Step {
    /// The same batch, as JSON and as a message.
    Write(&'static str, BatchWriteRequest),
    Query(&'static str),
    Compare(&'static str),
    History(&'static str),
}

/// Each step, and the reason for which it must fail.
fn scenario() -> Vec<(Step, Option<&'static str>)> {
    let since = |start| Some(Interval { start, ..Interval::default() });
    let record = |id: &str, properties: &str| RecordInput {
        id: Some(id.into()),
        labels: vec!["P".into()],
        properties_json: properties.into(),
        valid_time: since(YEAR_2020),
        ..Default::default()
    };
    let records = |records| BatchWriteRequest { records, ..Default::default() };
    let patch = |id: &str, expected_tx_time| BatchWriteRequest {
        updates: vec![UpdateRecordRequest {
            id: id.into(),
            patch: true,
            properties_json: r#"{"n": 2}"#.into(),
            valid_time: since(YEAR_2021),
            expected_tx_time,
            ..Default::default()
        }],
        ..Default::default()
    };
    let ana = RecordInput {
        vectors: vec![NamedVector { name: "v".into(), values: vec![0.1, 1.0] }],
        source_record_time: Some(0),
        source_record_time_before_epoch: 1,
        relationships: vec![RelationshipInput {
            r#type: "KNOWS".into(),
            target_id: "P/rui".into(),
            ..Default::default()
        }],
        ..record("P/ana", r#"{"n": 18446744073709551615, "x": 1.5777777777770001, "b": {"$bytes": "AP8="}}"#)
    };
    let deletion =
        DeleteRecordRequest { id: "P/rui".into(), valid_time: since(YEAR_2021), ..Default::default() };
    vec![
        (
            Step::Write(
                r#"{"records": [{"id": "P/rui", "labels": ["P"], "properties": {"n": 1}, "validTime": {"start": "2020-01-01"}},
                {"id": "P/ana", "labels": ["P"], "validTime": {"start": 1577836800000000}, "sourceTime": "1969-12-31T23:59:59.999999Z",
                "properties": {"n": 18446744073709551615, "x": 1.5777777777770001, "b": {"$bytes": "AP8="}},
                "vectors": {"v": [0.1, 1]}, "relationships": [{"type": "KNOWS", "targetId": "P/rui"}]}]}"#,
                records(vec![record("P/rui", r#"{"n": 1}"#), ana]),
            ),
            None,
        ),
        (
            Step::Write(
                r#"{"updates": [{"id": "P/ana", "patch": true, "properties": {"n": 2}, "validTime": {"start": "2021-01-01"}}]}"#,
                patch("P/ana", None),
            ),
            None,
        ),
        (
            Step::Write(
                r#"{"deletes": [{"id": "P/rui", "validTime": {"start": "2021-01-01"}}]}"#,
                BatchWriteRequest { deletes: vec![deletion], ..Default::default() },
            ),
            None,
        ),
        (Step::Query(r#"{"find": "P"}"#), None),
        (
            Step::Query(
                r#"{"ids": ["P/ana"], "atValidTime": "2020-06-01", "expand": [{"type": "KNOWS", "edges": true}]}"#,
            ),
            None,
        ),
        (Step::Query(r#"{"of": "relationships", "atValidTime": "2020-06-01"}"#), None),
        (
            Step::Query(
                r#"{"atValidTime": "2020-06-01", "aggregate": {"metrics": {"most": {"$max": "n"}}}}"#,
            ),
            None,
        ),
        (Step::Query(r#"{"vector": {"name": "v", "near": [1, 1]}, "withVectors": true}"#), None),
        (Step::History("P/rui"), None),
        (
            Step::Compare(
                r#"{"baseline": {"atValidTime": "2020-06-01"}, "comparison": {"atValidTime": "2021-06-01"}}"#,
            ),
            None,
        ),
        (
            Step::Write(
                r#"{"records": [{"id": "P/ana", "labels": ["P"]}]}"#,
                records(vec![record("P/ana", "{}")]),
            ),
            Some("already_exists"),
        ),
        (
            Step::Write(
                r#"{"updates": [{"id": "P/eva", "patch": true, "properties": {}}]}"#,
                patch("P/eva", None),
            ),
            Some("not_found"),
        ),
        (
            Step::Write(
                r#"{"updates": [{"id": "P/ana", "patch": true, "properties": {}, "expectedTxTime": "2020-01-01"}]}"#,
                patch("P/ana", Some(YEAR_2020)),
            ),
            Some("version_conflict"),
        ),
        (
            Step::Write(
                r#"{"records": [{"labels": ["P"], "properties": {"n": 1e-400}}]}"#,
                records(vec![record("P/eva", r#"{"n": 1e-400}"#)]),
            ),
            Some("input_invalid"),
        ),
        (
            Step::Write(
                r#"{"records": [{"labels": ["P"], "properties": {"n": 1, "n": 2}}]}"#,
                records(vec![record("P/eva", r#"{"n": 1, "n": 2}"#)]),
            ),
            Some("input_invalid"),
        ),
        (Step::Query(r#"{"where": {"n": {"$gtt": 1}}}"#), Some("query_invalid")),
        (Step::Query(r#"{"find": "P", "find": "Q"}"#), Some("query_invalid")),
        (Step::Query(r#"{"atValidTime": 1717200000}"#), Some("query_invalid")),
        (Step::Query(r#"{"limit": 10001}"#), Some("limit_exceeded")),
        (Step::Query(r#"{"cursor": "nonsense"}"#), Some("cursor_invalid")),
        (Step::Compare(r#"{"baseline": {}}"#), Some("query_invalid")),
        (Step::History("P/eva"), Some("not_found")),
        (Step::History("eva"), Some("input_invalid")),
    ]
}

/// Through text, since a tree made directly would widen a vector's numbers.
fn as_sent(form: impl serde::Serialize) -> Value {
    serde_json::from_slice(&serde_json::to_vec(&form).unwrap()).unwrap()
}

/// Built by hand, so that it shares nothing with the code under test but the form of a version.
async fn through_grpc(client: &Client, step: &Step) -> telha::Result<Value> {
    let records = |all: &[RecordVersion]| as_sent(Vec::from_iter(all.iter().map(forms::record)));
    let relationships =
        |all: &[RelationshipVersion]| json!(Vec::from_iter(all.iter().map(forms::relationship)));
    Ok(match step {
        Step::Write(_, request) => {
            let written = client.write(request.clone()).await?;
            assert_eq!(written.stops, []);
            json!({"recordIds": written.record_ids, "relationshipIds": written.relationship_ids, "stops": []})
        }
        Step::Query(query) => {
            let page = client.call(QueryRequest { query_json: (*query).into() }).await?;
            let related = Vec::from_iter(page.related.iter().map(|group| {
                json!({
                    "recordId": group.record_id, "expandIndex": group.expand_index, "records": records(&group.records),
                    "hops": group.hops, "relationships": relationships(&group.relationships), "truncated": group.truncated,
                })
            }));
            let mut answer = json!({
                "records": records(&page.records), "relationships": relationships(&page.relationships),
                "related": related, "primaryScores": page.primary_scores,
                "leftOut": Vec::from_iter(page.left_out.iter().map(|one| json!({"metric": one.metric, "count": one.count, "types": one.types}))),
            });
            if !page.aggregates_json.is_empty() {
                answer["aggregates"] = serde_json::from_slice(&page.aggregates_json).unwrap();
            }
            answer
        }
        Step::Compare(comparison) => serde_json::from_slice(
            &client.call(CompareRequest { compare_json: (*comparison).into() }).await?.delta_json,
        )
        .unwrap(),
        Step::History(id) => {
            let page = client.call(GetHistoryRequest { id: (*id).into(), ..Default::default() }).await?;
            json!({"versions": records(&page.versions), "relationshipVersions": relationships(&page.relationship_versions)})
        }
    })
}

async fn through_rest(web: &Web, step: &Step) -> Result<Value, Value> {
    let reply = match step {
        Step::Write(json, _) => web.send("POST /v1/batch", json).await,
        Step::Query(json) => web.send("POST /v1/query", json).await,
        Step::Compare(json) => web.send("POST /v1/compare", json).await,
        Step::History(id) => web.send(&format!("GET /v1/records/{id}/history"), "").await,
    };
    if reply.status == 200 { Ok(reply.json) } else { Err(reply.json) }
}

async fn through_mcp(web: &Web, step: &Step) -> Result<Value, Value> {
    match step {
        Step::Write(json, _) => web.tool("write", json).await,
        Step::Query(json) => web.tool("query", json).await,
        Step::Compare(json) => web.tool("compare", json).await,
        Step::History(id) => web.tool("history", json!({"id": id})).await,
    }
}

/// Leaves out what differs between tenants, audiences and calls.
fn comparable(outcome: Result<Value, Value>) -> Result<String, [Value; 2]> {
    let mut answer = outcome.map_err(|error| [error["reason"].clone(), error["pointer"].clone()])?;
    answer
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["stats", "coordinate", "traceId", "txTime"].contains(&key.as_str()));
    let text = answer.to_string().replace("mcp:root-key", "app:root-key");
    Ok(Regex::new(r#"([tT]xTime":)"[^"]+""#).unwrap().replace_all(&text, "$1").into())
}

#[tokio::test]
async fn one_scenario_is_the_same_on_every_surface() {
    let server = web::start(&[("TELHA_MCP_ALLOW_WRITES", "true")]);
    let grpc = server.client_for("grpc", Audience::App).await;
    let (rest, mcp) = (Web::new(&server, "rest", Audience::App), Web::new(&server, "mcp", Audience::Mcp));
    for (number, (step, reason)) in scenario().iter().enumerate() {
        let as_json = |error: telha::Error| json!({"reason": error.reason().slug(), "pointer": error.details().pointer});
        let expected = comparable(through_grpc(&grpc, step).await.map_err(as_json));
        assert_eq!(expected.as_ref().err().and_then(|[reason, _]| reason.as_str()), *reason, "step {number}");
        assert_eq!(comparable(through_rest(&rest, step).await), expected, "step {number}, REST");
        assert_eq!(comparable(through_mcp(&mcp, step).await), expected, "step {number}, MCP");
    }
}

/// The parser lists its keys when it meets one that it does not know.
#[tokio::test]
async fn the_published_schemas_have_the_keys_of_the_query_language() {
    let server = web::start(&[]);
    let web = Web::new(&server, "default", Audience::App);
    let document = web.send("GET /v1/openapi.json", "").await.success();
    for (path, within, request) in [
        ("/v1/query", "", json!({"?": 0})),
        ("/v1/query", "/properties/expand/items", json!({"expand": [{"?": 0}]})),
        ("/v1/query", "/properties/reachableFrom", json!({"reachableFrom": {"?": 0}})),
        ("/v1/query", "/properties/vector", json!({"vector": {"?": 0}})),
        ("/v1/compare", "", json!({"?": 0})),
    ] {
        let schema = &document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"];
        let published = BTreeSet::from_iter(
            schema.pointer(within).unwrap()["properties"].as_object().unwrap().keys().map(String::as_str),
        );
        let problem = web.send(&format!("POST {path}"), &request).await.json;
        let (_, listed) = problem["guidance"].as_str().unwrap().split_once(" are ").unwrap();
        assert_eq!(published, listed.trim_end_matches('.').split(", ").collect(), "{request}");
    }
}
