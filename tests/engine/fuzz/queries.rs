use std::collections::BTreeSet;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::json::SORT_KEY_FORMAT;
use telha::settings::Settings;
use telha::{Error, Result};

use super::Tally;
use crate::long::rounds;
use crate::mutator::Mutator;
use crate::rig::Rig;

const REFUSALS: [Reason; 5] = [
    Reason::QueryInvalid,
    Reason::LimitExceeded,
    Reason::CursorInvalid,
    Reason::IndexRequired,
    Reason::CapabilityUnavailable,
];

async fn filled() -> Rig {
    let (rig, _) = Rig::probed(Settings::default());
    let valid_time = Some(Interval::default());
    let record = |n: usize| {
        let odd = [json!(null), json!("a"), json!([1, 2]), json!({"b": 1}), json!(1.5), json!([{"b": 2}])]
            [n % 6]
            .clone();
        RecordInput {
            id: Some(format!("T/{n}")),
            labels: vec!["T".into()],
            properties_json: json!({"n": n % 5, "a": odd, "s": format!("cat {n}")}).to_string().into(),
            relationships: vec![RelationshipInput {
                r#type: "TO".into(),
                target_id: format!("T/{}", n / 2),
                ..Default::default()
            }],
            vectors: vec![NamedVector { name: "v".into(), values: vec![1.0, n as f32] }],
            valid_time,
            ..Default::default()
        }
    };
    rig.write(BatchWriteRequest { records: (0..12).map(record).collect(), ..Default::default() }).await;
    let (label, kind, fields) = ("T".into(), IndexKind::Text.into(), vec!["s".into()]);
    rig.engine
        .call(&rig.admin, CreateIndexRequest { label, kind, fields, ..Default::default() })
        .await
        .unwrap();
    rig
}

fn samples() -> Vec<Value> {
    let walk = json!({"type": "TO", "direction": "both", "depth": 2, "edgeWhere": {"w": {"$exists": false}}});
    vec![
        json!({"find": "T", "where": {"n": {"$gte": 1, "$lt": 4}}, "orderBy": [{"field": "n", "direction": "desc"}]}),
        json!({"find": ["T"], "where": {"n": {"$in": [1, 2, null]}, "a": {"$ne": 1}}, "select": ["a.b", "s"]}),
        json!({"find": "T", "where": {"$or": [{"a.b": 1}, {"a": {"$elemMatch": {"b": {"$gt": 1}}}}, {"a": {"$size": 2}}]}}),
        json!({"find": "T", "where": {"a": {"$all": [1]}, "s": {"$not": {"$regex": "^C.t [0-1]+$", "$options": "i"}}}}),
        json!({"find": "T", "where": {"a": {"$lte": "z"}}, "duringValidTime": {"start": "1969-01-01", "end": "2030-01-01"}}),
        json!({"find": "T", "orderBy": [{"field": "a"}], "atValidTime": "2030-01-01T00:00:00+01:00", "atSourceTime": "2999-01-01"}),
        json!({"of": "relationships", "find": "TO", "toId": "T/1", "atTxTime": "2999-01-01"}),
        json!({"ids": ["T/1", "T/2", "T/3"], "expand": [walk, {"edges": true, "find": "T", "where": {"n": 1}, "limit": 2}]}),
        json!({"reachableFrom": {"ids": ["T/0"], "direction": "in", "depth": 3, "minDepth": 0}, "orderBy": [{"field": "s"}]}),
        json!({"find": "T", "aggregate": {"groupBy": ["n"], "metrics": {"c": {"$count": {}}, "m": {"$max": "s"}, "t": {"$sum": "a"}}}}),
        json!({"text": {"query": "cat 3"}, "vector": {"name": "v", "near": [1, 2], "exact": true}, "withVectors": true}),
    ]
}

/// Each row or group of a page.
fn rows(page: &QueryResponse) -> Vec<String> {
    let groups = serde_json::from_slice::<Vec<Value>>(&page.aggregates_json).unwrap_or_default();
    let records = page
        .records
        .iter()
        .map(|record| format!("{} {:?}", record.id, str::from_utf8(&record.properties_json)));
    let relationships = page.relationships.iter().map(|relationship| relationship.id.clone());
    records.chain(relationships).chain(groups.iter().map(Value::to_string)).collect()
}

/// All pages, in an order that no plan changes.
async fn answer(rig: &Rig, text: &[u8], limit: Option<usize>) -> Result<Vec<String>> {
    let mut page = rig.engine.call(&rig.app, QueryRequest { query_json: text.into() }).await?;
    let mut query: Value = serde_json::from_slice(text).unwrap();
    if let Some(limit) = limit.filter(|_| query["text"].is_null() && query["vector"].is_null()) {
        query["limit"] = limit.into();
        page = rig.page(&query).await.unwrap();
    }
    let mut all = rows(&page);
    while let Some(cursor) = page.next_cursor {
        query["cursor"] = cursor.into();
        page = rig.page(&query).await.unwrap_or_else(|error| panic!("{query}: {error}"));
        all.extend(rows(&page));
    }
    if query["orderBy"].as_array().is_none_or(Vec::is_empty) {
        all.sort();
    }
    Ok(all)
}

#[track_caller]
fn assert_blames_the_request(error: &Error, text: &[u8]) {
    let shown = String::from_utf8_lossy(text);
    assert!(REFUSALS.contains(&error.reason()), "{error:?}: {shown}");
    if let (Some(pointer), Ok(request)) = (&error.details().pointer, serde_json::from_slice::<Value>(text)) {
        let parent = pointer.rsplit_once('/').map_or("", |(parent, _)| parent);
        // A reader of JSON keeps one of a repeated key's values, perhaps not the one at fault.
        let is_whole = request.to_string().len() == text.len();
        assert!(!is_whole || request.pointer(parent).is_some(), "{error:?}: {shown}");
    }
}

#[tokio::test]
async fn a_query_is_refused_clearly_or_answered_alike_by_every_plan_and_page_size() {
    let (rig, samples) = (filled().await, samples());
    let texts = Vec::from_iter(samples.iter().map(Value::to_string));
    let (mut mutator, mut tally, mut answered) = (Mutator::new(9), Tally::default(), Vec::new());
    for round in 0..rounds(1_500, 30_000) {
        let text =
            if round % 3 == 0 { mutator.bytes(&texts) } else { mutator.json(&samples).to_string().into() };
        match tally.count(answer(&rig, &text, None).await) {
            Ok(rows) => answered.push((text, rows)),
            Err(error) => assert_blames_the_request(&error, &text),
        }
    }
    tally.assert_mixed();
    for fields in [&["n"][..], &["a"], &["n", "a"], &["a.b"], &["s"]] {
        rig.try_index("T", fields).await.unwrap();
    }
    for (text, expected) in answered {
        assert_eq!(
            answer(&rig, &text, Some(5)).await.unwrap(),
            expected,
            "{}",
            String::from_utf8_lossy(&text)
        );
    }
}

#[tokio::test]
async fn a_comparison_is_refused_clearly_or_mirrors_its_reverse() {
    let rig = filled().await;
    let samples = [
        json!({"baseline": {"atTxTime": "2000-01-01"}, "comparison": {}, "find": "T", "where": {"n": {"$gt": 1}}}),
        json!({"baseline": {"atValidTime": "1960-01-01"}, "comparison": {"atSourceTime": "2999-01-01"}, "of": "relationships"}),
        json!({"baseline": {}, "comparison": {"atTxTime": "2000-01-01"}, "duringValidTime": {"end": "2020-01-01"}}),
    ];
    let compare = async |request: &Value| {
        let reply =
            rig.engine.call(&rig.app, CompareRequest { compare_json: request.to_string().into() }).await?;
        let delta: Value = serde_json::from_slice(&reply.delta_json).unwrap();
        Result::Ok(["added", "removed"].map(|list| delta[list].clone()))
    };
    let (mut mutator, mut tally) = (Mutator::new(10), Tally::default());
    for _ in 0..rounds(500, 20_000) {
        let mut request = mutator.json(&samples);
        match tally.count(compare(&request).await) {
            Ok([added, removed]) => {
                (request["baseline"], request["comparison"]) =
                    (request["comparison"].take(), request["baseline"].take());
                assert_eq!(compare(&request).await.unwrap(), [removed, added], "{request}");
            }
            Err(error) => assert_blames_the_request(&error, request.to_string().as_bytes()),
        }
    }
    tally.assert_mixed();
}

/// A cursor's digest is no secret, so its state can be anything too.
#[tokio::test]
async fn a_changed_cursor_is_refused_and_a_forged_one_gives_only_rows_of_its_query() {
    let rig = filled().await;
    rig.try_index("T", &["n"]).await.unwrap();
    let space = rig.space().await;
    let (mut mutator, mut tally) = (Mutator::new(11), Tally::default());
    for mut query in samples() {
        let all = BTreeSet::from_iter(answer(&rig, query.to_string().as_bytes(), None).await.unwrap());
        let members = query.as_object().unwrap().iter().map(|(key, value)| format!("{}{value}", json!(key)));
        let subject = Sha256::new_with_prefix(space.0.to_be_bytes())
            .chain_update([SORT_KEY_FORMAT])
            .chain_update(String::from_iter(members));
        query["limit"] = 1.into();
        let cursors =
            Vec::from_iter(rig.pages(query.clone()).await.into_iter().filter_map(|page| page.next_cursor));
        let states = cursors.iter().map(|cursor| URL_SAFE_NO_PAD.decode(cursor).unwrap());
        let states = Vec::from_iter(states.map(|bytes| bytes[..bytes.len() - 12].to_vec()));
        query["limit"] = 3.into();
        for _ in 0..if cursors.is_empty() { 0 } else { rounds(80, 2_500) } {
            let changed = mutator.text(&cursors);
            query["cursor"] = changed.clone().into();
            let refusal = rig.page(&query).await.err().map(|error| error.reason());
            assert!(
                cursors.contains(&changed) || refusal == Some(Reason::CursorInvalid),
                "{query}: {refusal:?}"
            );

            let state = mutator.bytes(&states);
            let seal = subject.clone().chain_update(&state).finalize();
            query["cursor"] = URL_SAFE_NO_PAD.encode([&state, &seal[..12]].concat()).into();
            match tally.count(rig.page(&query).await) {
                Ok(page) => assert!(rows(&page).iter().all(|row| all.contains(row)), "{query}"),
                Err(error) => assert!(
                    matches!(error.reason(), Reason::CursorInvalid | Reason::HistoryLost),
                    "{query}: {error:?}"
                ),
            }
        }
    }
    tally.assert_mixed();
}

#[tokio::test]
async fn a_listing_takes_any_cursor_as_a_place_or_refuses_it() {
    let rig = filled().await;
    rig.try_index("T", &["n"]).await.unwrap();
    rig.load("T", [json!({})]).await;
    let (engine, app) = (&rig.engine, &rig.app);
    let list = async |listing: usize, cursor: Option<String>| match listing {
        0 => engine
            .call(app, GetHistoryRequest { id: "T/0".into(), limit: 1, cursor, ..Default::default() })
            .await
            .map(|page| page.next_cursor),
        1 => engine
            .call(app, ListJobsRequest { limit: 1, cursor, ..Default::default() })
            .await
            .map(|page| page.next_cursor),
        2 => engine
            .call(app, ListIndexesRequest { limit: 1, cursor, ..Default::default() })
            .await
            .map(|page| page.next_cursor),
        3 => engine
            .call(app, DescribeLabelsRequest { limit: 1, cursor, ..Default::default() })
            .await
            .map(|page| page.next_cursor),
        4 => engine
            .call(app, ListSourcesRequest { cursor, ..Default::default() })
            .await
            .map(|page| page.next_cursor),
        5 => engine.call(app, ListPoliciesRequest { limit: 1, cursor }).await.map(|page| page.next_cursor),
        6 => engine
            .call(app, ListClarificationsRequest { cursor, ..Default::default() })
            .await
            .map(|page| page.next_cursor),
        _ => {
            let changes = engine
                .stream(app, WatchChangesRequest { after_position: cursor, ..Default::default() })
                .await?;
            futures_util::StreamExt::next(&mut Box::pin(changes))
                .await
                .unwrap()
                .map(|message| Some(message.position))
        }
    };
    let mut cursors = Vec::new();
    for listing in 0..8 {
        cursors.extend(list(listing, None).await.unwrap());
    }
    assert!(cursors.len() >= 4, "{cursors:?}");
    let (mut mutator, mut tally) = (Mutator::new(12), Tally::default());
    for round in 0..rounds(1_600, 80_000) {
        // Nearly every change breaks a seal, so some go as they are, mostly to another listing.
        let cursor =
            if round % 3 == 0 { cursors[round / 24 % cursors.len()].clone() } else { mutator.text(&cursors) };
        if let Err(error) = tally.count(list(round % 8, Some(cursor.clone())).await) {
            assert!(
                matches!(error.reason(), Reason::CursorInvalid | Reason::HistoryLost),
                "{} {cursor:?}: {error:?}",
                round % 8
            );
        }
    }
    tally.assert_mixed();
}
