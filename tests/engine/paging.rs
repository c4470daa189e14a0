//! Reading every page of an answer costs a few passes over the data, not one for each page.

use serde_json::{Value, json};
use telha::contracts::v1::*;
use telha::settings::Settings;

use crate::frame::hurried;
use crate::rig::Rig;

const RECORDS: usize = 2_000;

/// `T/0` is a hub: every other record has a relationship to it.
async fn load(rig: &Rig) -> u64 {
    rig.load("T", (0..RECORDS).map(|n| json!({"n": n, "rank": n * 7 % RECORDS, "group": n / 2}))).await;
    let link = |n| RelationshipStandalone {
        r#type: "TO".into(),
        from_id: format!("T/{n}"),
        to_id: "T/0".into(),
        ..Default::default()
    };
    rig.write(BatchWriteRequest { relationships: (1..RECORDS).map(link).collect(), ..Default::default() })
        .await
}

fn rows(page: &QueryResponse) -> Vec<Value> {
    let records = page.records.iter().map(|record| serde_json::from_slice(&record.properties_json).unwrap());
    records.chain(serde_json::from_slice::<Vec<Value>>(&page.aggregates_json).unwrap_or_default()).collect()
}

fn long_answers() -> [Value; 4] {
    let to_the_hub = json!({"ids": ["T/0"], "direction": "in"});
    let groups = json!({"groupBy": ["group"], "metrics": {"sum": {"$sum": "rank"}}});
    [
        json!({"find": "T", "orderBy": [{"field": "rank"}]}),
        json!({"find": "T", "aggregate": groups, "orderBy": [{"field": "sum"}]}),
        json!({"reachableFrom": to_the_hub}),
        json!({"reachableFrom": to_the_hub, "orderBy": [{"field": "rank"}]}),
    ]
}

fn with(query: &Value, key: &str, value: impl Into<Value>) -> Value {
    let mut query = query.clone();
    query[key] = value.into();
    query
}

#[tokio::test]
async fn a_hundred_pages_read_the_data_a_few_times_and_a_page_asked_again_is_the_same() {
    let (rig, _) = Rig::probed(Settings::default());
    load(&rig).await;
    for query in long_answers() {
        let whole = rig.page(&with(&query, "limit", RECORDS)).await.unwrap();
        let query = with(&query, "limit", rows(&whole).len() / 100);
        let pages = rig.pages(query.clone()).await;
        assert_eq!(Vec::from_iter(pages.iter().flat_map(rows)), rows(&whole), "{query}");
        let scanned = |page: &QueryResponse| page.stats.as_ref().unwrap().scanned;
        let passes = pages.iter().map(scanned).sum::<u64>() / scanned(&whole);
        assert!(passes <= 7, "{query} took {passes} passes");

        // Nothing is held for this cursor any more.
        let again = rig.page(&with(&query, "cursor", pages[49].next_cursor.clone())).await.unwrap();
        assert_eq!((rows(&again), &again.next_cursor), (rows(&pages[50]), &pages[50].next_cursor));
        assert!(scanned(&again) >= RECORDS as u64);
    }
}

#[tokio::test]
async fn pages_in_an_index_s_order_do_not_each_read_all_that_ties() {
    let (rig, _) = Rig::probed(Settings::default());
    rig.load("T", (0..RECORDS).map(|n| json!({"n": n, "half": n % 2}))).await;
    for (field, most_passes) in [("half", 5), ("n", 1)] {
        let query = json!({"find": "T", "orderBy": [{"field": field}], "limit": RECORDS});
        let whole = rig.page(&query).await.unwrap();
        rig.try_index("T", &[field]).await.unwrap();
        let pages = rig.pages(with(&query, "limit", 20)).await;
        assert_eq!(Vec::from_iter(pages.iter().flat_map(rows)), rows(&whole));
        let scanned: u64 = pages.iter().map(|page| page.stats.as_ref().unwrap().scanned).sum();
        assert!(scanned / RECORDS as u64 <= most_passes, "{field}: {scanned}");
    }
}

#[tokio::test]
async fn a_hundred_pages_of_a_comparison_do_not_each_read_the_log() {
    let (rig, probe) = Rig::probed(Settings::default());
    let before = rig.load("Other", [json!({})]).await;
    for n in 0..300 {
        rig.load("T", [json!({"n": n})]).await;
    }
    rig.load("T", (0..300).map(|_| json!({}))).await;
    let mut request = json!({"baseline": {"atTxTime": before}, "comparison": {}, "limit": 3});
    let (mut added, mut rows_read) = (0, Vec::new());
    while added == 0 || request["cursor"].is_string() {
        probe.take_counts();
        let page = rig.engine.call(&rig.app, CompareRequest { compare_json: request.to_string().into() });
        let page: Value = serde_json::from_slice(&page.await.unwrap().delta_json).unwrap();
        rows_read.push(probe.take_counts().rows);
        added += page["added"].as_array().unwrap().len();
        request["cursor"] = page["nextCursor"].clone();
    }
    assert_eq!(added, 300);
    rows_read.sort_unstable();
    assert!(rows_read[50] < 30, "{rows_read:?}");
}

#[tokio::test]
async fn an_erasure_between_pages_shows_in_the_rest_of_the_answer() {
    for query in long_answers() {
        let (rig, _) = Rig::probed(Settings::default());
        load(&rig).await;
        let mut query = with(&query, "limit", 50);
        for _ in 0..4 {
            query["cursor"] = rig.page(&query).await.unwrap().next_cursor.into();
        }
        // The hub of the walks, and halves of two groups.
        for id in ["T/0", "T/1999", "T/300"] {
            let request = EraseRecordRequest { id: id.into(), confirm: true, ..Default::default() };
            rig.engine.call(hurried(&rig.admin), request).await.unwrap();
        }
        let paged = Vec::from_iter(rig.pages(query.clone()).await.iter().flat_map(rows));
        let afresh = rig.page(&with(&query, "limit", RECORDS)).await.unwrap();
        assert_eq!(paged, rows(&afresh), "{query}");
        assert_eq!(paged.is_empty(), query.get("reachableFrom").is_some());
    }
}

#[tokio::test]
async fn a_walk_at_its_limit_leaves_the_rest_of_a_hub_though_later_walks_go_on() {
    let (rig, _) = Rig::probed(Settings::default());
    load(&rig).await;
    let query = json!({"ids": ["T/0", "T/1", "T/2"], "expand": [{"direction": "both", "limit": 5}]});
    let page = rig.page(&query).await.unwrap();
    let groups = page.related.iter().map(|group| (group.records.len(), group.truncated));
    assert_eq!(Vec::from_iter(groups), [(5, true), (1, false), (1, false)]);
    assert!(page.stats.unwrap().scanned < RECORDS as u64 / 2);
}
