//! One example for each rule of releases.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::time::format_micros;

use super::{Tenant, as_of, counts, micros, start, verify};
use crate::harness::{Server, test_data};
use crate::working::{FORMAT, Worker, parsed, reason};

/// Each year's file, and how it reads.
const YEARLY: [(u32, &str, &str); 3] = [
    (2020, "id,v\nA,1\nB,2\nC,3\n", "A=1 B=2 C=3"),
    (2021, "id,v\nA,1\nC,4\nD,5\n", "A=1 C=4 D=5"),
    (2022, "id,v\nA,1\nB,6\nC,4\n", "A=1 B=6 C=4"),
];
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

async fn patch(tenant: &Tenant, key: &str, value: u32, date: Option<&str>) -> telha::Result<()> {
    let request = UpdateRecordRequest {
        id: format!("Row/{key}"),
        properties_json: json!({"v": value}).to_string().into(),
        source_record_time: date.map(|date| micros(date) as u64),
        patch: true,
        ..Default::default()
    };
    tenant.0.0.call(request).await.map(drop)
}

#[tokio::test]
async fn snapshots_and_editions_read_back_as_each_file_said_in_any_order() {
    let server = Server::start();
    for (number, order) in ORDERS.into_iter().enumerate() {
        let snapshots = Tenant::of(&server, &format!("snapshots-{number}")).await;
        let editions = Tenant::of(&server, &format!("editions-{number}")).await;
        for (year, text, _) in order.map(|index| YEARLY[index]) {
            snapshots.load("list", text, as_of(year)).await;
            editions
                .load("list", text, json!({"validFrom": "2000-01-01", "sourceTime": format!("{year}-01-01")}))
                .await;
        }
        for (year, _, rows) in YEARLY {
            let june = format!("{year}-06-01");
            let read = [
                snapshots.valid_at(&june).await,
                snapshots.known_at(&june).await,
                editions.known_at(&june).await,
            ];
            assert_eq!(read, [rows; 3], "{year} of {order:?}");
        }
        assert_eq!(snapshots.valid_at("2019-06-01").await, "");
        let unchanged = snapshots.0.records(json!({"find": "Row", "where": {"id": "A"}})).await.unwrap();
        assert_eq!(unchanged[0].valid_time.unwrap().start, micros("2020-01-01") as u64, "{order:?}");
        assert!(number > 1 || snapshots.history("A").await.len() == 1);
    }
    verify(server).await;
}

#[tokio::test]
async fn a_history_listed_newest_first_equals_one_listed_oldest_first() {
    let (_server, tenant) = start().await;
    let (gold, silver, bronze) = ("1,gold,2024-03-01\n", "1,silver,2023-06-01\n", "1,bronze,2022-01-01\n");
    let options = json!({"validFrom": "changed"});
    tenant.load("plans", &format!("id,v,changed\n{gold}{silver}{bronze}"), options.clone()).await;
    assert_eq!(
        [tenant.valid_at("2023-07-01").await, tenant.valid_at("2024-07-01").await],
        ["1=silver", "1=gold"]
    );
    let again = tenant.load("plans", &format!("id,v,changed\n{bronze}{silver}{gold}"), options).await;
    assert_eq!(counts(&again), [0, 0, 0, 1, 0]);
}

#[tokio::test]
async fn an_extract_keeps_the_past() {
    let (_server, tenant) = start().await;
    let load = async |rows: &str, is_partial: bool| {
        let options = json!({"asOf": "updated_at", "partial": is_partial});
        counts(&tenant.load("orders", &format!("id,v,updated_at\n{rows}"), options).await)
    };
    load("1,open,2024-01-01\n2,open,2024-01-01\n3,open,2024-01-01\n", false).await;
    assert_eq!(load("1,shipped,2024-02-01\n", true).await, [0, 1, 0, 0, 0]);
    assert_eq!(tenant.valid_at("2024-01-15").await, "1=open 2=open 3=open");
    assert_eq!(tenant.valid_at("2024-02-15").await, "1=shipped 2=open 3=open");

    // One row changes with no later date, and one is missing.
    assert_eq!(load("1,shipped,2024-02-01\n2,paid,2024-01-01\n", false).await, [0, 1, 1, 1, 0]);
    assert_eq!(tenant.now().await, "1=shipped 2=paid");
    let while_gone = tenant.mark_time().await;
    assert_eq!(
        load("1,shipped,2024-02-01\n2,paid,2024-01-01\n3,back,2024-03-01\n", false).await,
        [1, 0, 0, 2, 0]
    );
    assert_eq!(tenant.now().await, "1=shipped 2=paid 3=back");
    assert_eq!(tenant.rows(json!({"atValidTime": while_gone})).await, "1=shipped 2=paid");
    assert_eq!(tenant.valid_at("2024-06-01").await, "1=shipped 2=open 3=open");

    // It is then as if the first had been followed by the last.
    tenant.delete_source("orders", 2).await.unwrap();
    tenant.delete_source("orders", 3).await.unwrap();
    assert_eq!(tenant.valid_at("2024-02-15").await, "1=shipped 2=open 3=open");
    assert_eq!(tenant.rows(json!({"atValidTime": while_gone})).await, "1=shipped 2=open 3=back");
}

#[tokio::test]
async fn an_extracts_links_change_when_their_row_does() {
    let server = Server::start();
    for filler_rows in [0, 300] {
        let tenant = Tenant::of(&server, &format!("filled-{filler_rows}")).await;
        let filler: String = (0..filler_rows).map(|key| format!("x{key},,2020-01-01\n")).collect();
        let options = json!({"asOf": "at", "links": ["IN=Row:v"], "partial": true});
        for rows in ["a,,2020-01-01\nb,,2020-01-01\nP,a,2024-01-01", "P,b,2024-02-01", "P,a,2024-03-01"] {
            tenant.load("staff", &format!("id,v,at\n{filler}{rows}\n"), options.clone()).await;
        }
        for (day, team) in [("2024-01-15", "Row/a"), ("2024-02-15", "Row/b"), ("2024-03-15", "Row/a")] {
            let query_json =
                json!({"of": "relationships", "find": "IN", "atValidTime": day}).to_string().into();
            let links = tenant.0.0.call(QueryRequest { query_json }).await.unwrap().relationships;
            let ends = Vec::from_iter(links.into_iter().map(|link| link.to_id));
            assert_eq!(ends, [telha::graph::Id::named(team).text()], "{day}");
        }
    }
}

#[tokio::test]
async fn a_history_whose_start_moved_and_values_changed_must_say_which_it_is() {
    let (_server, tenant) = start().await;
    let (first, second) = ("id,v,at\n1,open,2024-01-01\n", "id,v,at\n1,shipped,2024-02-01\n");
    tenant.load("orders", first, json!({"validFrom": "at"})).await;
    let refused = tenant.try_load("orders", second, json!({"validFrom": "at"})).await.unwrap();
    assert_eq!(refused.state(), JobState::Failed);
    let why = refused.failure_reason;
    assert!(["line 2", "--as-of", "--corrects"].iter().all(|word| why.contains(word)), "{why}");
    assert_eq!(tenant.now().await, "1=open");

    tenant.load("orders", second, json!({"validFrom": "at", "corrects": true})).await;
    assert_eq!([tenant.valid_at("2024-01-15").await, tenant.now().await], ["", "1=shipped"]);
    // A date alone is plainly a correction.
    tenant.load("orders", "id,v,at\n1,shipped,2024-03-01\n", json!({"validFrom": "at"})).await;
    assert_eq!(tenant.valid_at("2024-02-15").await, "");
}

#[tokio::test]
async fn a_constant_start_says_nothing_of_the_time_before_unless_it_corrects() {
    let (_server, tenant) = start().await;
    tenant.load("list", YEARLY[0].1, json!({"validFrom": "2020-01-01"})).await;
    tenant.load("list", YEARLY[1].1, json!({"validFrom": "2021-01-01"})).await;
    assert_eq!([tenant.valid_at("2020-06-01").await, tenant.now().await], [YEARLY[0].2, YEARLY[1].2]);
    tenant.load("list", YEARLY[1].1, json!({"validFrom": "2021-01-01", "corrects": true})).await;
    assert_eq!([&tenant.valid_at("2020-06-01").await, &tenant.now().await], ["", YEARLY[1].2]);
}

#[tokio::test]
async fn a_row_that_ends_as_it_starts_says_nothing_and_a_held_keys_rows_are_all_listed() {
    let (_server, tenant) = start().await;
    let load = async |rows: &str| {
        let text =
            format!("id,v,from,to\n1,bronze,2023-01-01,2023-05-01\n1,trial,2023-05-01,2023-05-01\n{rows}");
        tenant.load("plans", &text, json!({"validFrom": "from", "validTo": "to"})).await["setAside"].clone()
    };
    assert_eq!(load("1,silver,2023-05-01,\n").await, 0);
    assert_eq!(load("1,silver,2023-05-01,2024-01-01\n1,gold,2024-01-01,\n").await, 0);
    assert_eq!(tenant.valid_at("2024-06-01").await, "1=gold");

    assert_eq!(load("1,silver,2023-05-01,2022-01-01\n1,platinum,2024-01-01,\n").await, 3);
    assert_eq!(tenant.valid_at("2024-06-01").await, "1=gold");
    let letters = tenant.0.dead_letters().await;
    assert_eq!(
        letters.iter().filter(|letter| letter.reason.contains("another row with this key")).count(),
        2
    );
}

#[tokio::test]
async fn the_newest_release_overrides_corrections_only_where_it_changed_and_a_backfill_never() {
    let (_server, tenant) = start().await;
    tenant.load("list", YEARLY[0].1, as_of(2020)).await;
    for key in ["A", "C"] {
        patch(&tenant, key, 9, None).await.unwrap();
    }
    assert_eq!(counts(&tenant.load("list", YEARLY[2].1, as_of(2022)).await), [0, 2, 0, 1, 1]);
    assert_eq!(tenant.now().await, "A=9 B=6 C=4");
    assert_eq!(tenant.load("list", "id,v\nA,1\nB,6\nC,4\n\n", json!({"asOf": "now"})).await["changed"], 0);

    let backfill = tenant.load("list", "id,v\nA,7\nC,4\nD,5\n", as_of(2021)).await;
    assert_eq!((counts(&backfill), &backfill["backfill"]), ([1, 2, 1, 0, 0], &json!(true)));
    assert_eq!([tenant.valid_at("2021-06-01").await, tenant.now().await], ["A=7 C=4 D=5", "A=9 B=6 C=4"]);
    // Nor does one that only an undated release follows.
    tenant.load("list", "id,v\nA,8\n", as_of(2023)).await;
    assert_eq!([tenant.valid_at("2023-06-01").await, tenant.now().await], ["A=8", "A=9 B=6 C=4"]);
    assert_eq!(tenant.known_at("2022-06-01").await, YEARLY[2].2);
}

#[tokio::test]
async fn a_release_of_the_same_date_replaces_wholly_and_one_can_be_removed() {
    let (_server, tenant) = start().await;
    for (year, text, _) in YEARLY {
        tenant.load("list", text, as_of(year)).await;
    }
    let before = tenant.mark_time().await;
    let replacing = tenant.load("list", "id,v\nA,1\nB,2\nC,7\n", as_of(2021)).await;
    assert_eq!((counts(&replacing), &replacing["replaced"]), ([1, 1, 1, 1, 0], &json!(2)));
    assert_eq!(tenant.known_at("2021-06-01").await, "A=1 B=2 C=7");
    assert_eq!(reason(tenant.delete_source("list", 2).await), Reason::StateConflict);
    assert_eq!(reason(tenant.delete_source("list", 9).await), Reason::NotFound);

    tenant.delete_source("list", 4).await.unwrap();
    assert_eq!([tenant.known_at("2021-06-01").await, tenant.now().await], [YEARLY[0].2, YEARLY[2].2]);
    tenant.delete_source("list", 3).await.unwrap();
    assert_eq!(tenant.now().await, YEARLY[0].2);
    assert_eq!(tenant.rows(json!({"atTxTime": before, "atSourceTime": "2021-06-01"})).await, YEARLY[1].2);
    assert_eq!(counts(&tenant.load("list", "id,v\nA,1\n", as_of(2023)).await), [0, 0, 2, 1, 0]);
}

#[tokio::test]
async fn a_value_that_was_replaced_is_news_when_it_returns_above_a_restatement() {
    let (_server, tenant) = start().await;
    // The third cuts the second short, and the fourth has what is left of it restated.
    for (rows, date) in
        [("A,1,2006", 2020), ("A,0,2004", 2020), ("A,0,2006", 2020), ("A,7,2006", 2019), ("A,1,2006", 2021)]
    {
        let options = json!({"validFrom": "from", "asOf": format!("{date}-01-01")});
        tenant.load("series", &format!("id,v,from\n{rows}-01-01\n"), options).await;
    }
    assert_eq!([tenant.known_at("2020-06-01").await, tenant.now().await], ["A=0", "A=1"]);
}

#[tokio::test]
async fn a_deleted_source_can_be_loaded_again_with_earlier_dates() {
    let (_server, tenant) = start().await;
    tenant.load("list", YEARLY[1].1, as_of(2021)).await;
    tenant.load("list", "id,v\nA,1\nE,8\n", json!({"asOf": "now"})).await;
    tenant.delete_source("list", 0).await.unwrap();
    assert_eq!([tenant.valid_at("2021-06-01").await, tenant.now().await], ["", ""]);
    for (year, text, _) in [YEARLY[2], YEARLY[0]] {
        tenant.load("list", text, as_of(year)).await;
    }
    let read = [tenant.valid_at("2021-06-01").await, tenant.known_at("2021-06-01").await, tenant.now().await];
    assert_eq!(read, [YEARLY[0].2, YEARLY[0].2, YEARLY[2].2]);
}

#[tokio::test]
async fn direct_writes_with_a_source_time_are_placed_by_it() {
    let (_server, tenant) = start().await;
    let always = Some(("2000-01-01", None));
    let writes = [(Some(3), "2023-01-01"), (Some(1), "2021-01-01"), (None, "2022-01-01")];
    for (value, date) in writes {
        tenant.write("A", value, always, Some(date)).await.unwrap();
    }
    for (known, rows) in
        [("2020-06-01", ""), ("2021-06-01", "A=1"), ("2022-06-01", ""), ("2023-06-01", "A=3")]
    {
        assert_eq!(tenant.known_at(known).await, rows, "{known}");
    }
    let count = tenant.history("A").await.len();
    for (value, date) in &writes[..2] {
        tenant.write("A", *value, always, Some(date)).await.unwrap();
    }
    assert_eq!(tenant.history("A").await.len(), count, "a replay adds nothing");

    assert_eq!(reason(patch(&tenant, "A", 9, Some("2021-06-01")).await), Reason::StateConflict);
    patch(&tenant, "A", 4, Some("2024-01-01")).await.unwrap();
    let update = UpdateRecordRequest {
        id: "Row/A".into(),
        properties_json: br#"{"id":"A","v":2}"#.into(),
        source_record_time: Some(micros("2021-03-01") as u64),
        ..Default::default()
    };
    assert_eq!(parsed(&tenant.0.0.call(update).await.unwrap().record.unwrap().properties_json)["v"], 2);
    assert_eq!([tenant.known_at("2021-06-01").await, tenant.now().await], ["A=2", "A=4"]);
}

#[tokio::test]
async fn rows_with_source_times_of_their_own_are_placed_by_them_and_leave_at_the_load() {
    let (_server, tenant) = start().await;
    let options = json!({"validFrom": "2000-01-01", "sourceTime": "at"});
    tenant.load("feed", "id,v,at\nA,3,2023-01-01\nB,1,2021-01-01\n", options.clone()).await;
    let file = "id,v,at\nA,3,2023-01-01\nA,1,2021-01-01\n";
    assert_eq!(counts(&tenant.load("feed", file, options.clone()).await), [0, 0, 1, 1, 0]);
    assert_eq!([tenant.known_at("2022-01-01").await, tenant.now().await], ["A=1 B=1", "A=3"]);

    let count = tenant.history("A").await.len();
    tenant.load("feed", &format!("{file}B,1,2021-01-01\n"), options).await;
    assert_eq!((tenant.now().await.as_str(), tenant.history("A").await.len()), ("A=3 B=1", count));
}

#[tokio::test]
async fn a_row_whose_span_grew_is_read_with_its_whole_span() {
    let (_server, tenant) = start().await;
    for (start, date) in [("2010-01-01", "2020-01-01"), ("2005-01-01", "2021-01-01")] {
        tenant
            .load("series", &format!("id,v,from\nA,1,{start}\n"), json!({"validFrom": "from", "asOf": date}))
            .await;
        let records = tenant.0.records(json!({"find": "Row"})).await.unwrap();
        assert_eq!(records[0].valid_time.unwrap().start, micros(start) as u64);
    }
}

#[tokio::test]
async fn a_batch_that_is_listed_newest_first_restates_nothing() {
    let (_server, tenant) = start().await;
    let record = |year: u32| RecordInput {
        id: Some("Row/A".into()),
        labels: vec!["Row".into()],
        properties_json: json!({"id": "A", "v": year}).to_string().into(),
        source_record_time: Some(micros(&format!("{year}-01-01")) as u64),
        upsert: true,
        ..Default::default()
    };
    let records = (1980..2020).rev().map(record).collect();
    tenant.0.0.call(BatchWriteRequest { records, ..Default::default() }).await.unwrap();
    assert_eq!([tenant.known_at("1999-06-01").await, tenant.now().await], ["A=1999", "A=2019"]);
    assert_eq!(tenant.history("A").await.len(), 40);
}

#[tokio::test]
async fn a_source_time_over_a_day_ahead_is_refused() {
    let (_server, tenant) = start().await;
    let now = tenant.mark_time().await as i64;
    let [soon, far] = [20, 30].map(|hours| format_micros(now + hours * 3_600_000_000));
    assert_eq!(reason(tenant.write("A", Some(1), None, Some(&far)).await), Reason::InputInvalid);
    assert_eq!(
        reason(tenant.try_load("list", YEARLY[0].1, json!({"asOf": far})).await),
        Reason::InputInvalid
    );
    let stats =
        tenant.load("own", &format!("id,v,at\nA,1,{soon}\nB,2,{far}\n"), json!({"sourceTime": "at"})).await;
    assert_eq!((&stats["setAside"], tenant.now().await.as_str()), (&json!(1), "A=1"));
}

#[tokio::test]
async fn a_worker_that_knows_nothing_of_dates_still_gets_them() {
    let (server, tenant) = start().await;
    let worker = Worker::of(&server).await;
    for (year, _, rows) in [YEARLY[2], YEARLY[0], YEARLY[1]] {
        let upload = tenant.0.upload("list", FORMAT, as_of(year), rows.as_bytes()).await.unwrap();
        let node =
            |(id, v)| json!({"id": format!("Row/{id}"), "labels": ["Row"], "properties": {"id": id, "v": v}});
        let nodes = Vec::from_iter(rows.split(' ').filter_map(|row| row.split_once('=')).map(node));
        worker.submit(&worker.lease().await, &json!({"nodes": nodes})).await.unwrap();
        tenant.0.succeeded(&upload.job_id).await;
    }
    for (year, _, rows) in YEARLY {
        let june = format!("{year}-06-01");
        assert_eq!([tenant.valid_at(&june).await, tenant.known_at(&june).await], [rows; 2]);
    }

    // One that gives its rows the constant start itself keeps that time too, when snapshots follow.
    let stamped = json!({"id": "Row/Z", "labels": ["Row"], "properties": {"id": "Z", "v": 1}, "validTime": {"start": "2010-01-01"}});
    for (options, nodes) in
        [(json!({"validFrom": "2010-01-01"}), json!([stamped])), (json!({"asOf": "now"}), json!([]))]
    {
        let upload = tenant.0.upload("other", FORMAT, options, b"Z\n").await.unwrap();
        worker.submit(&worker.lease().await, &json!({"nodes": nodes})).await.unwrap();
        tenant.0.succeeded(&upload.job_id).await;
    }
    assert_eq!([&tenant.valid_at("2015-01-01").await, &tenant.now().await], ["Z=1", YEARLY[2].2]);
}

#[tokio::test]
async fn erasing_a_source_leaves_what_the_others_said_at_each_date() {
    let (server, tenant) = start().await;
    for (name, rows, year) in
        [("a", "A,1", 2018), ("b", "A,2", 2019), ("a", "A,5", 2022), ("c", "", 2021), ("c", "A,3", 2020)]
    {
        tenant.load(name, &format!("id,v\n{rows}\n"), as_of(year)).await;
    }
    assert_eq!(tenant.known_at("2021-06-01").await, "A=2");
    let admin = server.client_for("acme", Audience::Admin).await;
    let request =
        EraseSourceRequest { source_id: tenant.source_id("b").await, confirm: true, ..Default::default() };
    let job_id = admin.call(request).await.unwrap().job_id;
    tenant.0.succeeded(&job_id).await;
    for (year, rows) in [(2019, "A=1"), (2020, "A=3"), (2021, "A=1"), (2022, "A=5")] {
        assert_eq!(tenant.known_at(&format!("{year}-06-01")).await, rows, "{year}");
    }
    verify(server).await;
}

/// The restatements outweigh the rows by far, so they take steps of their own, while a correction comes in between.
#[tokio::test(flavor = "multi_thread")]
async fn a_backfill_beneath_long_histories_keeps_what_is_written_meanwhile() {
    const KEYS: u32 = 400;
    let (server, tenant) = start().await;
    let file =
        |value: u32| (0..KEYS).fold("id,v\n".to_owned(), |text, key| text + &format!("{key},{value}\n"));
    for year in 2001..2016 {
        tenant.load("list", &file(year), as_of(year)).await;
    }
    let (oldest, mut corrected) = (file(2000), 0);
    let mut backfill = std::pin::pin!(tenant.load("list", &oldest, as_of(2000)));
    let stats = loop {
        tokio::select! {
            stats = &mut backfill => break stats,
            () = tokio::time::sleep(std::time::Duration::from_millis(10)) => {
                patch(&tenant, &(corrected % KEYS).to_string(), 1, None).await.unwrap();
                corrected += 1;
            }
        }
    };
    assert_eq!(counts(&stats), [KEYS.into(), 0, 0, 0, 0]);
    let count = async |mut query: Value, value: u32| {
        (query["where"], query["limit"]) = (json!({"v": value}), json!(1000));
        tenant.rows(query).await.split_whitespace().count() as u32
    };
    assert_eq!(
        [count(json!({}), 1).await, count(json!({}), 2015).await],
        [corrected.min(KEYS), KEYS.saturating_sub(corrected)]
    );
    for year in [2000, 2007, 2015] {
        assert_eq!(count(json!({"atSourceTime": format!("{year}-06-01")}), year).await, KEYS);
    }
    verify(server).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn corrections_that_are_made_during_a_load_are_counted_if_it_overrides_them() {
    const KEYS: u32 = 3_000;
    let (_server, tenant) = start().await;
    let file =
        |value: u32| (0..KEYS).fold("id,v\n".to_owned(), |text, key| text + &format!("{key},{value}\n"));
    tenant.load("list", &file(2), as_of(2020)).await;
    let (newer, mut corrected) = (file(3), 0);
    let mut load = std::pin::pin!(tenant.load("list", &newer, as_of(2021)));
    let stats = loop {
        tokio::select! {
            stats = &mut load => break stats,
            () = tokio::time::sleep(std::time::Duration::from_millis(10)), if corrected < 900 => {
                patch(&tenant, &corrected.to_string(), 1, None).await.unwrap();
                corrected += 1;
            }
        }
    };
    let standing = tenant.rows(json!({"where": {"v": 1}, "limit": 1000})).await.split_whitespace().count();
    assert_eq!(counts(&stats), [0, KEYS.into(), 0, 0, corrected - standing as u64]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_created_during_its_first_load_is_one_record() {
    const KEYS: u32 = 20_000;
    let (server, tenant) = start().await;
    let file = (0..KEYS).fold("id,v\n".to_owned(), |text, key| text + &format!("{key},2\n"));
    let (mut load, mut random) =
        (std::pin::pin!(tenant.load("list", &file, as_of(2020))), fastrand::Rng::with_seed(1));
    loop {
        tokio::select! {
            _ = &mut load => break,
            () = tokio::time::sleep(std::time::Duration::from_millis(1)) => {
                tenant.write(&random.u32(..KEYS).to_string(), Some(1), None, None).await.unwrap();
            }
        }
    }
    let count = json!({"find": "Row", "aggregate": {"metrics": {"rows": {"$count": {}}}}});
    let counted = tenant.0.0.call(QueryRequest { query_json: count.to_string().into() }).await.unwrap();
    assert_eq!(parsed(&counted.aggregates_json)[0]["rows"], KEYS);
    verify(server).await;
}

#[tokio::test]
async fn a_key_keeps_its_id_when_its_accents_are_spelled_the_other_way() {
    let server = Server::start();
    let (composed, decomposed) = (["Jos\u{e9}", "Zo\u{eb}"], ["Jose\u{301}", "Zoe\u{308}"]);
    for (name, spellings) in [("composed", [composed, decomposed]), ("decomposed", [decomposed, composed])] {
        let (tenant, mut stats) = (Tenant::of(&server, name).await, Value::Null);
        for [boss, other] in spellings {
            let text = format!("id,v\n{boss},\n{other},{boss}\n");
            stats = tenant.load("staff", &text, json!({"links": ["BOSS=Row:v"]})).await;
        }
        // The two records show the new spelling, and their link is as it was.
        assert_eq!((counts(&stats), &stats["setAside"]), ([0, 2, 0, 1, 0], &json!(0)), "{name}");
        assert_eq!(tenant.history(spellings[0][0]).await.len(), 2);
    }
}

#[tokio::test]
async fn the_real_editions_of_gdp_shuffled_read_back_as_each_file_said() {
    let Some(directory) = test_data("gdp-releases") else { return };
    let (_server, tenant) = start().await;
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut editions =
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|kind| kind == "csv")));
    editions.sort();
    fastrand::Rng::with_seed(1).shuffle(&mut editions);
    assert!(editions.len() > 2 && !editions.is_sorted());
    let editions = Vec::from_iter(
        editions
            .iter()
            .map(|path| (path.file_stem().unwrap().to_str().unwrap(), fs::read_to_string(path).unwrap())),
    );
    for (date, text) in &editions {
        let options = json!({"key": "Country Code", "validFrom": "Year", "validFor": "1y", "types": {"Year": "year"}, "asOf": date});
        // One edition gives Kosovo no code.
        assert_eq!(tenant.load("gdp", text, options).await["setAside"], text.matches("Kosovo,,").count());
    }
    for (date, text) in &editions {
        let mut said = BTreeMap::<u32, BTreeMap<String, f64>>::new();
        for line in text.lines().skip(1).filter(|line| !line.starts_with("Kosovo,,")) {
            // Only a country's name can hold a comma.
            let [value, year, code, _] = Vec::from_iter(line.rsplitn(4, ','))[..] else { panic!("{line}") };
            said.entry(year.parse().unwrap()).or_default().insert(code.into(), value.parse().unwrap());
        }
        for year in 1959..2026 {
            let query = json!({"find": "Row", "atValidTime": format!("{year}-06-01"), "atSourceTime": date, "limit": 1000});
            let rows = tenant
                .0
                .records(query)
                .await
                .unwrap()
                .into_iter()
                .map(|record| parsed(&record.properties_json));
            let read = rows.map(|row| {
                (row["Country Code"].as_str().unwrap().to_owned(), row["Value"].as_f64().unwrap())
            });
            assert_eq!(
                BTreeMap::from_iter(read),
                said.remove(&year).unwrap_or_default(),
                "{year} as of {date}"
            );
        }
        assert!(said.is_empty());
    }
}
