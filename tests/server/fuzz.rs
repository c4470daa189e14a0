//! Damaged requests to REST and MCP, which read JSON and URLs by the contract's declarations.
//! `TELHA_TEST_LONG=1` goes on from the same seeds for far longer.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};
use telha::contracts::Audience;
use telha::time::{format_micros, parse_json};

use crate::long::rounds;
use crate::mutator::Mutator;
use crate::web::{self, Web};

const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');

fn time(given: &Value) -> Value {
    (!given.is_null()).then(|| format_micros(parse_json(given).unwrap())).into()
}

#[tokio::test]
async fn a_write_is_stored_as_it_was_sent_or_refused_alike_by_rest_and_mcp() {
    let server = web::start(&[("TELHA_MCP_ALLOW_WRITES", "true"), ("TELHA_GRPC_TOKEN_TTL", "3600s")]);
    let (rest, agent) = (Web::new(&server, "rest", Audience::App), Web::new(&server, "mcp", Audience::Mcp));
    let samples = [
        json!({"records": [{"labels": ["A", "B"], "properties": {"n": [1.5, "é\n"], "m": {"k": null}}, "upsert": true,
            "validTime": {"start": "1960-01-01", "end": 1_700_000_000_000_000_u64}, "sourceTime": "1969-12-31T23:59:59.5+01:00"}]}),
        json!({"records": [{"id": "A/1", "upsert": true, "labels": ["A"], "vectors": {"v": [1, 0.5]},
            "relationships": [{"type": "T", "targetId": "A/1"}]}],
            "updates": [{"id": "A/1", "patch": true, "properties": {"n": 2}}], "deletes": [{"id": "A/1", "validTime": {"start": "2990-01-01"}}]}),
    ];
    let texts = samples.each_ref().map(Value::to_string);
    let (mut mutator, mut checked, mut refused) = (Mutator::new(19), 0, 0);
    for round in 0..rounds(400, 8_000) {
        let text = if round % 3 == 0 { mutator.text(&texts) } else { mutator.json(&samples).to_string() };
        let (reply, given) = (rest.send("POST /v1/batch", &text).await, serde_json::from_str::<Value>(&text));
        // The MCP library reads the arguments before we do, so it is sent only objects that it takes.
        if given
            .as_ref()
            .is_ok_and(|given| given.is_object() && serde_json::to_vec(given).unwrap() == text.as_bytes())
        {
            let by_mcp = agent.tool("write", &text).await.err().unwrap_or_default();
            assert_eq!(
                [&by_mcp["reason"], &by_mcp["pointer"]],
                [&reply.json["reason"], &reply.json["pointer"]],
                "{text}"
            );
        }
        if reply.status != 200 {
            assert!((400..500).contains(&reply.refusal().0), "{text}: {reply:?}");
            refused += 1;
            continue;
        }
        let given = given.unwrap();
        let (records, ids) = (
            given["records"].as_array().cloned().unwrap_or_default(),
            reply.json["recordIds"].as_array().unwrap(),
        );
        assert_eq!(records.len(), ids.len(), "{text}");
        for (record, id) in records.iter().zip(ids).filter(|(record, _)| record["id"].is_null()) {
            let history =
                rest.send(&format!("GET /v1/records/{}/history", id.as_str().unwrap()), "").await.success();
            let stored = &history["versions"][0];
            let all = record["labels"].as_array().unwrap();
            let labels = all.iter().enumerate().filter(|(at, label)| !all[..*at].contains(label));
            let labels = Vec::from_iter(labels.map(|(_, label)| label));
            let start = Some(time(&record["validTime"]["start"])).filter(|start| !start.is_null());
            let expected = json!({
                "labels": labels,
                "properties": if record["properties"].is_null() { json!({}) } else { record["properties"].clone() },
                "validTime": {"start": start.unwrap_or(stored["txTime"].clone()), "end": time(&record["validTime"]["end"])},
                "sourceTime": time(&record["sourceTime"]),
            });
            expected
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(key, value)| assert_eq!(stored[key], *value, "{text}"));
            checked += 1;
        }
    }
    assert!(checked > 25 && refused > 25, "{checked}, {refused}");
}

#[tokio::test]
async fn a_url_is_answered_or_refused_as_the_callers_fault() {
    let server = web::start(&[("TELHA_GRPC_TOKEN_TTL", "3600s")]);
    let rest = Web::new(&server, "default", Audience::App);
    let record = json!({"id": "A/é 1", "labels": ["A"], "validTime": {"start": "2000-01-01"}});
    let id = rest.send("POST /v1/records", json!({"records": [record]})).await.success()["ids"][0].clone();
    let upload = rest.send("POST /v1/sources?sourceName=a&format=text", "Olá").await.success();
    let samples = [
        "records/A/%C3%A9%201?atValidTime=2020-01-01T00:00:00%2B01:00&atTxTime=4000000000000000".into(),
        "records/A%2F%C3%A9%201/history?limit=1&cursor=".into(),
        "labels?atSourceTime=2999-01-01&limit=2".into(),
        "jobs?state=succeeded&kind=ingest:text&limit=10".into(),
        format!("jobs/{}", upload["jobId"].as_str().unwrap()),
        format!("sources/{}/text?sourceVersion=1&start=0&end=4", upload["sourceId"].as_str().unwrap()),
        "sources?name=a&includeDeleted=true&beforeVersion=2".into(),
    ];
    let (mut mutator, mut answered) = (Mutator::new(20), 0);
    for _ in 0..rounds(600, 12_000) {
        let path = utf8_percent_encode(&mutator.text(&samples), UNSENDABLE).to_string();
        let reply = rest.send(&format!("GET /v1/{path}"), "").await;
        assert!(reply.status == 200 || (400..500).contains(&reply.refusal().0), "{path}: {reply:?}");
        assert!(reply.json["id"].is_null() || reply.json["id"] == id, "{path}");
        answered += usize::from(reply.status == 200);
    }
    assert!(answered > 15, "{answered}");
}
