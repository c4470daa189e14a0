//! Reads and writes do work in proportion to their job, counted in rows and round trips.

use std::time::Duration;

use serde_json::{Value, json};
use telha::contracts::v1::*;
use telha::query::BATCH_ROWS;
use telha::settings::Settings;
use telha::time::format_micros;

use crate::rig::Rig;
use crate::store_probe::{Counts, ProbeStore};

const DAY_MICROS: u64 = 86_400_000_000;

async fn cost(rig: &Rig, probe: &ProbeStore, query: Value) -> (QueryResponse, Counts) {
    // The least of a few, since background upkeep reads the store too.
    let mut tries = Vec::new();
    for _ in 0..3 {
        probe.take_counts();
        tries.push((rig.page(&query).await.unwrap(), probe.take_counts()));
    }
    tries.into_iter().min_by_key(|(_, counts)| counts.rows + counts.round_trips).unwrap()
}

fn from_day(day: u64, days: Option<u64>) -> Option<Interval> {
    Some(Interval {
        start: day * DAY_MICROS,
        end: days.map(|days| (day + days) * DAY_MICROS),
        ..Default::default()
    })
}

fn on_day(day: u64) -> String {
    format_micros((day * DAY_MICROS) as i64)
}

fn upsert(id: String, properties: Value, valid_time: Option<Interval>) -> RecordInput {
    let (labels, properties_json) = (vec!["T".into()], properties.to_string().into());
    RecordInput { id: Some(id), labels, properties_json, valid_time, upsert: true, ..Default::default() }
}

async fn write(rig: &Rig, records: impl IntoIterator<Item = RecordInput>) -> u64 {
    rig.write(BatchWriteRequest { records: records.into_iter().collect(), ..Default::default() }).await
}

#[tokio::test]
async fn a_scan_stops_within_one_batch_of_its_deadline() {
    let (rig, probe) = Rig::probed(Settings::default());
    rig.load("T", (0..6_000).map(|number| json!({"n": number}))).await;
    for query in [
        json!({"find": "T", "where": {"n": -1}}),
        json!({"find": "T", "orderBy": [{"field": "n"}]}),
        json!({"aggregate": {"groupBy": ["n"]}}),
    ] {
        let gate = probe.hold_a_scan_at(1_000);
        // The transport ends a call at its deadline in just this way: it drops the future.
        tokio::select! {
            _ = rig.page(&query) => panic!("{query} ended while its scan was held"),
            () = gate.reached() => {}
        }
        let scanned = gate.release().await;
        assert!((1_000..=1_000 + BATCH_ROWS as u64 + 1).contains(&scanned), "{query} scanned {scanned}");
    }
}

#[tokio::test]
async fn a_spent_budget_gives_the_rows_so_far_but_never_part_of_a_sort() {
    let mut settings = Settings::default();
    settings.query.scan_budget = 100;
    let (rig, _) = Rig::probed(settings);
    rig.load("T", (0..350).map(|number| json!({"n": number}))).await;
    let pages = rig.pages(json!({"find": "T", "where": {"n": {"$in": [5, 340]}}})).await;
    let summary = |page: &QueryResponse| {
        page.stats.as_ref().map(|stats| (page.records.len(), stats.scanned, stats.partial)).unwrap()
    };
    assert_eq!(
        Vec::from_iter(pages.iter().map(summary)),
        [(1, 100, true), (0, 100, true), (0, 100, true), (1, 50, false)]
    );
    let top = rig
        .page(&json!({"find": "T", "orderBy": [{"field": "n", "direction": "desc"}], "limit": 1}))
        .await
        .unwrap();
    assert_eq!((summary(&top), &top.records[0].properties_json[..]), ((1, 350, false), &br#"{"n":349}"#[..]));
}

#[tokio::test]
async fn an_aggregate_that_outgrows_its_memory_reads_again_and_stays_exact() {
    let mut settings = Settings::default();
    settings.query.memory_bytes = 8_000;
    let (rig, _) = Rig::probed(settings);
    rig.load("T", (0..1_000).map(|number| json!({"n": number, "g": number % 100}))).await;
    let metrics = json!({"count": {"$count": {}}, "distinct": {"$countDistinct": "n"}, "sum": {"$sum": "n"}});
    for (group_by, groups, first) in [
        (json!([]), 1, json!({"count": 1000, "distinct": 1000, "sum": 499500})),
        (json!(["g"]), 100, json!({"g": 0, "count": 10, "distinct": 10, "sum": 4500})),
    ] {
        let page = rig.page(&json!({"aggregate": {"groupBy": group_by, "metrics": metrics}})).await.unwrap();
        let found: Vec<Value> = serde_json::from_slice(&page.aggregates_json).unwrap();
        assert_eq!((found.len(), &found[0]), (groups, &first));
        assert!(page.stats.unwrap().scanned > 1_000, "it must have needed more than one pass");
    }
}

#[tokio::test]
async fn walks_cost_round_trips_by_hop_and_not_by_record() {
    let (rig, probe) = Rig::probed(Settings::default());
    rig.load("T", (0..121).map(|_| json!({}))).await;
    let link = |child: usize| RelationshipStandalone {
        r#type: "HAS".into(),
        from_id: format!("T/{}", (child - 1) / 10),
        to_id: format!("T/{child}"),
        ..Default::default()
    };
    rig.write(BatchWriteRequest { relationships: (1..121).map(link).collect(), ..Default::default() }).await;
    for (ids, reached) in [(json!(["T/0"]), 110), (json!(["T/0", "T/1", "T/2", "T/3"]), 150)] {
        let (page, counts) =
            cost(&rig, &probe, json!({"ids": ids, "expand": [{"type": "HAS", "depth": 2}]})).await;
        assert_eq!(page.related.iter().map(|group| group.records.len()).sum::<usize>(), reached);
        assert!(counts.round_trips <= 7, "{counts:?}");
    }
}

#[tokio::test]
async fn a_long_history_costs_seeks_and_not_scans() {
    let (rig, probe) = Rig::probed(Settings::default());
    let version = |day| upsert("T/0".into(), json!({"day": day}), from_day(day, Some(1)));
    let early = write(&rig, (0..40).map(version)).await;
    write(&rig, (40..5_000).map(version)).await;
    for (day, tx) in [(3, None), (2_500, None), (4_999, None), (35, Some(early))] {
        let (page, counts) =
            cost(&rig, &probe, json!({"ids": ["T/0"], "atValidTime": on_day(day), "atTxTime": tx})).await;
        assert_eq!(
            (&page.records[0].properties_json, page.records[0].valid_time),
            (&version(day).properties_json, from_day(day, Some(1)))
        );
        assert!(counts.rows <= 5, "day {day}: {counts:?}");
    }
    let (page, counts) = cost(&rig, &probe, json!({"duringValidTime": {}, "limit": 10})).await;
    assert!(page.records.len() == 10 && counts.rows < 1_000, "{counts:?}");
    let spans = rig.properties(json!({"duringValidTime": {}, "limit": 700})).await;
    assert_eq!(spans, Vec::from_iter((0..5_000).map(|day| json!({"day": day}))));

    let link = RelationshipStandalone {
        r#type: "SELF".into(),
        from_id: "T/0".into(),
        to_id: "T/0".into(),
        valid_time: from_day(0, None),
        ..Default::default()
    };
    rig.write(BatchWriteRequest { relationships: vec![link; 50], ..Default::default() }).await;
    let (page, counts) = cost(&rig, &probe, json!({"of": "relationships", "atValidTime": on_day(9)})).await;
    assert_eq!((page.relationships.len(), page.relationships[0].valid_time), (50, from_day(0, Some(5_000))));
    assert!(counts.rows < 6_000, "their end is gone through once: {counts:?}");

    probe.take_counts();
    for day in 100..132 {
        write(&rig, [upsert("T/0".into(), json!({}), from_day(day, Some(1)))]).await;
    }
    assert!(probe.take_counts().rows < 32 * 16);
}

#[tokio::test]
async fn a_range_of_an_index_goes_through_a_long_history_once() {
    let (rig, probe) = Rig::probed(Settings::default());
    rig.try_index("T", &["day"]).await.unwrap();
    write(&rig, (0..600).map(|day| upsert("T/0".into(), json!({"day": day}), from_day(day, None)))).await;
    let query = json!({"find": "T", "where": {"day": {"$gte": 100}}, "duringValidTime": {}, "limit": 1_000});
    let (page, counts) = cost(&rig, &probe, query).await;
    assert_eq!((page.records.len(), page.stats.unwrap().plan.as_str()), (500, "index day on (day)"));
    assert!(counts.rows < 20 * 500, "{counts:?}");
}

#[tokio::test]
async fn an_index_reads_only_the_records_that_hold_its_value_at_the_coordinate() {
    let (rig, probe) = Rig::probed(Settings::default());
    let ticket = |number: u64, state, day| {
        upsert(format!("T/{number}"), json!({"state": state, "n": number}), from_day(day, None))
    };
    write(&rig, (0..5_000).map(|number| ticket(number, "open", 1))).await;
    rig.try_index("T", &["state"]).await.unwrap();
    rig.try_index("T", &["n"]).await.unwrap();
    write(&rig, (10..5_000).map(|number| ticket(number, "closed", 5))).await;

    let (page, counts) = cost(&rig, &probe, json!({"find": "T", "where": {"state": "open"}})).await;
    assert_eq!((page.records.len(), page.stats.unwrap().plan.as_str()), (10, "index state on (state)"));
    assert!(counts.rows < 5_000 + 20, "entries are read, but not the closed tickets: {counts:?}");

    let narrow = json!({"find": "T", "where": {"state": "closed", "n": {"$gte": 20, "$lt": 25}}});
    assert_eq!(
        cost(&rig, &probe, narrow).await.0.stats.map(|stats| (stats.scanned, stats.plan)),
        Some((5, "index n on (n)".into()))
    );
    let (page, counts) = cost(
        &rig,
        &probe,
        json!({"find": "T", "orderBy": [{"field": "n", "direction": "desc"}], "limit": 3}),
    )
    .await;
    assert_eq!((page.records.len(), page.stats.unwrap().plan.as_str()), (3, "index n on (n), in order"));
    assert!(counts.rows < 20, "{counts:?}");
}

#[tokio::test]
async fn compare_reads_what_changed() {
    let (rig, _) = Rig::probed(Settings::default());
    let loaded =
        write(&rig, (0..3_000).map(|number| upsert(format!("T/{number}"), json!({}), from_day(1, None))))
            .await;
    write(
        &rig,
        (0..7).map(|number| upsert(format!("T/{number}"), json!({"moved": true}), from_day(10, None))),
    )
    .await;
    for baseline in [json!({"atTxTime": loaded}), json!({"atValidTime": on_day(5)})] {
        let compare_json = json!({"baseline": baseline, "comparison": {}}).to_string().into();
        let delta = rig.engine.call(&rig.app, CompareRequest { compare_json }).await.unwrap();
        let stats = &serde_json::from_slice::<Value>(&delta.delta_json).unwrap()["stats"];
        assert_eq!((&stats["modified"], &stats["scanned"]), (&json!(7), &json!(7)), "{baseline}");
    }
}

#[tokio::test]
async fn an_idempotency_key_lasts_a_day_and_transaction_time_outlasts_the_clock() {
    let (rig, _) = Rig::probed(Settings::default());
    let create = async |key: &str, label: &str| {
        let records = vec![RecordInput { labels: vec![label.into()], ..Default::default() }];
        rig.engine
            .call(
                &rig.app,
                CreateRecordsRequest { records, idempotency_key: key.into(), ..Default::default() },
            )
            .await
    };
    let (key, hour_micros) = ("k".repeat(5_000), Duration::from_secs(3600).as_micros() as i64);
    let first = create(&key, "A").await.unwrap();
    rig.clock.shift(23 * hour_micros);
    assert_eq!(create(&key, "A").await.unwrap(), first);
    assert_eq!(create(&key, "B").await.unwrap_err().reason(), telha::contracts::Reason::IdempotencyMismatch);
    rig.clock.shift(2 * hour_micros);
    let second = create(&key, "A").await.unwrap();
    assert_ne!(second.ids, first.ids);

    rig.clock.shift(-23 * hour_micros);
    assert_eq!(create(&key, "A").await.unwrap(), second);
    assert_eq!(create("", "A").await.unwrap().tx_time, second.tx_time + 1);
    assert_eq!(rig.properties(json!({"find": "A"})).await.len(), 3, "now is never before the last commit");
}

#[tokio::test]
async fn an_aggregate_in_parts_counts_each_record_once() {
    const RECORDS: u64 = 35_000;
    let mut settings = Settings::default();
    // Enough for the distinct values of `d`, and too little for those of `n`.
    settings.query.memory_bytes = 1 << 20;
    let (rig, _) = Rig::probed(settings);
    let document = |n: u64| json!({"n": n, "half": n as f64 + 0.5, "odd": n % 2, "d": n / 100});
    rig.load("T", (0..RECORDS).map(document)).await;
    let guest =
        RecordInput { labels: vec!["U".into(), "T".into()], ..upsert("U/1".into(), document(RECORDS), None) };
    write(&rig, [guest]).await;

    for distinct in ["d", "n"] {
        let metrics = json!({
            "count": {"$count": {}}, "sum": {"$sum": "half"}, "mean": {"$avg": "n"},
            "least": {"$min": "n"}, "most": {"$max": "n"}, "distinct": {"$countDistinct": distinct},
        });
        let page =
            rig.page(&json!({"find": "T", "aggregate": {"groupBy": ["odd"], "metrics": metrics}})).await;
        let expected = [0, 1].map(|odd| {
            let numbers: Vec<u64> = (odd..=RECORDS).step_by(2).collect();
            let (count, sum, most) = (numbers.len(), numbers.iter().sum::<u64>() as f64, RECORDS - odd);
            json!({
                "odd": odd, "count": count, "sum": sum + 0.5 * count as f64, "mean": sum / count as f64,
                "least": odd, "most": most, "distinct": if distinct == "n" { count as u64 } else { most / 100 + 1 },
            })
        });
        assert_eq!(serde_json::from_slice::<Value>(&page.unwrap().aggregates_json).unwrap(), json!(expected));
    }
}

#[tokio::test]
async fn a_comparison_in_shares_gives_each_difference_once_across_pages() {
    let (rig, _) = Rig::probed(Settings::default());
    // One page; two shares that fit alone but not together; and shares that each outgrow a page.
    for (label, text_bytes) in [("Small", 10), ("Medium", 4_000), ("Large", 9_000)] {
        let documents = |round: u64| {
            (0..450).map(move |n| json!({"n": n, "round": round, "text": "x".repeat(text_bytes)}))
        };
        let [before, after] = [rig.load(label, documents(0)).await, rig.load(label, documents(1)).await];
        let mut request =
            json!({"baseline": {"atTxTime": before}, "comparison": {"atTxTime": after}, "limit": 1_000});
        let mut numbers = Vec::new();
        loop {
            let page =
                rig.engine.call(&rig.app, CompareRequest { compare_json: request.to_string().into() }).await;
            let page = page.unwrap().delta_json;
            assert!(page.len() < 4 << 20);
            let page: Value = serde_json::from_slice(&page).unwrap();
            numbers.extend(
                page["modified"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|entry| entry["after"]["properties"]["n"].clone()),
            );
            request["cursor"] = page["nextCursor"].clone();
            if request["cursor"].is_null() {
                break;
            }
        }
        assert_eq!(numbers, Vec::from_iter((0..450).map(Value::from)), "{label}");
    }
}
