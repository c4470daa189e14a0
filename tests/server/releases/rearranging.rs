//! Backfills and removals beneath releases that the graph alone does not describe: partial ones, extracts, and those
//! with rows that were set aside or have source times of their own.

use serde_json::{Value, json};
use telha::contracts::v1::*;
use telha::graph::Id;

use super::{Tenant, as_of, counts, start, verify};
use crate::governing;
use crate::harness::Server;

/// The key that `P` links to.
async fn teams(tenant: &Tenant, mut query: Value) -> Vec<&'static str> {
    (query["of"], query["find"]) = ("relationships".into(), "IN".into());
    let links =
        tenant.0.0.call(QueryRequest { query_json: query.to_string().into() }).await.unwrap().relationships;
    let is_linked =
        |team: &&str| links.iter().any(|link| link.to_id == Id::named(&format!("Row/{team}")).text());
    ["a", "b"].into_iter().filter(is_linked).collect()
}

#[tokio::test]
async fn a_partial_release_ends_the_link_that_a_backfill_gives_its_row() {
    let (_server, tenant) = start().await;
    for (rows, year, is_partial) in [("P,b", 2022, true), ("P,a", 2020, false)] {
        let options = json!({"asOf": format!("{year}-01-01"), "links": ["IN=Row:v"], "partial": is_partial});
        tenant.load("staff", &format!("id,v\na,\nb,\n{rows}\n"), options).await;
    }
    assert_eq!(teams(&tenant, json!({"atValidTime": "2021-01-01"})).await, ["a"]);
    assert_eq!(teams(&tenant, json!({})).await, ["b"]);
}

#[tokio::test]
async fn a_row_that_is_set_aside_keeps_its_record_and_links_in_either_order() {
    let server = Server::start();
    let releases = [("P,a,", 2020), ("P,b,1990-01-01", 2022)];
    for order in [[0, 1], [1, 0]] {
        let tenant = Tenant::of(&server, &format!("first-{}", order[0])).await;
        for (row, year) in order.map(|index| releases[index]) {
            let options = json!({"asOf": format!("{year}-01-01"), "links": ["IN=Row:v"], "validTo": "to"});
            let stats = tenant.load("staff", &format!("id,v,to\na,,\nb,,\n{row}\n"), options).await;
            assert_eq!(stats["setAside"] == 0, year == 2020);
        }
        assert_eq!(tenant.rows(json!({"where": {"id": "P"}})).await, "P=a", "{order:?}");
        assert_eq!(teams(&tenant, json!({})).await, ["a"], "{order:?}");
    }
}

#[tokio::test]
async fn an_extracts_row_holds_from_the_load_unless_its_date_is_later_than_it_was() {
    let server = Server::start();
    for filler_rows in [0, 300] {
        let tenant = Tenant::of(&server, &format!("filled-{filler_rows}")).await;
        let filler: String = (0..filler_rows).map(|key| format!("x{key},,2020-01-01\n")).collect();
        for row in ["x,2020", "x,2021", "y,2021"] {
            tenant.load("orders", &format!("id,v,at\nA,{row}-01-01\n{filler}"), json!({"asOf": "at"})).await;
        }
        let at = async |time: Value| tenant.rows(json!({"atValidTime": time, "where": {"id": "A"}})).await;
        assert_eq!(
            [at("2021-06-01".into()).await, at(tenant.mark_time().await.into()).await],
            ["A=x", "A=y"]
        );
        assert_eq!(tenant.history("A").await.len(), 2);

        // Without the second, the third has a later date.
        tenant.delete_source("orders", 2).await.unwrap();
        assert_eq!([at("2020-06-01".into()).await, at("2021-06-01".into()).await], ["A=x", "A=y"]);
    }
    verify(server).await;
}

#[tokio::test]
async fn a_removed_extract_leaves_no_date_behind_and_an_end_that_is_repeated_stays() {
    let (_server, tenant) = start().await;
    for rows in [
        "A,x,2020-01-01,\nB,x,2020-01-01,",
        "A,y,2021-01-01,\nB,x,2020-01-01,2023-01-01",
        "A,y,2022-01-01,\nB,x,2020-01-01,2023-01-01",
    ] {
        tenant.load("orders", &format!("id,v,at,to\n{rows}\n"), json!({"asOf": "at", "validTo": "to"})).await;
    }
    tenant.delete_source("orders", 2).await.unwrap();
    assert_eq!(
        [tenant.valid_at("2021-06-01").await, tenant.valid_at("2023-06-01").await],
        ["A=x B=x", "A=y"]
    );
}

#[tokio::test]
async fn a_removal_leaves_the_dated_rows_that_other_releases_have() {
    let (_server, tenant) = start().await;
    let (first, second, third) = ("A,1,2021-01-01\n", "A,2,2022-01-01\n", "A,3,2023-01-01\n");
    for rows in
        [first.into(), [first, second].concat(), [first, second, third].concat(), "A,9,2021-01-01\n".into()]
    {
        tenant
            .load("feed", &format!("id,v,at\n{rows}"), json!({"validFrom": "2000-01-01", "sourceTime": "at"}))
            .await;
    }
    for version in [2, 4] {
        tenant.delete_source("feed", version).await.unwrap();
    }
    let read = [tenant.known_at("2021-06-01").await, tenant.known_at("2022-06-01").await, tenant.now().await];
    assert_eq!(read, ["A=1", "A=2", "A=3"]);
}

#[tokio::test]
async fn a_removal_counts_what_it_changes_at_its_date_and_needs_no_room() {
    let server = Server::start();
    let (tenant, governed) =
        (Tenant::of(&server, "acme").await, governing::Tenant::of(&server, "acme").await);
    for (rows, year) in [("A,1\nB,1\nC,1\nD,1", 2020), ("A,1\nB,2\nE,2", 2021), ("A,1\nB,3\nE,2", 2022)] {
        tenant.load("list", &format!("id,v\n{rows}\n"), as_of(year)).await;
    }
    governed.set_quota([None, Some(governed.usage().await.1), None]).await;
    assert_eq!(counts(&tenant.delete_source("list", 2).await.unwrap()), [2, 1, 1, 0, 0]);
    assert_eq!([tenant.valid_at("2021-06-01").await, tenant.now().await], ["A=1 B=1 C=1 D=1", "A=1 B=3 E=2"]);
}

#[tokio::test]
async fn no_backfill_hides_a_correction_that_a_withdrawal_has_uncovered() {
    let (_server, tenant) = start().await;
    tenant.load("other", "id,v\n", as_of(2023)).await;
    tenant.write("A", Some(9), Some(("2000-01-01", None)), None).await.unwrap();
    tenant.load("list", "id,v\nA,1\n", as_of(2020)).await;
    tenant.load("list", "id,v\n", json!({"asOf": "now"})).await;
    tenant.load("other", "id,v\nA,2\n", json!({"asOf": "2021-01-01"})).await;
    tenant.delete_source("other", 1).await.unwrap();
    assert_eq!(tenant.now().await, "A=9");
}

fn feed() -> Value {
    json!({"validFrom": "from", "sourceTime": "at", "links": ["IN=Row:v"]})
}

#[tokio::test]
async fn links_are_those_of_the_row_that_shows_at_every_source_time() {
    let server = Server::start();
    let [a, b] = ["P,a,2020-01-01,2020-01-01\n", "P,b,2021-01-01,2021-06-01\n"];
    let both = format!("{b}{a}");
    for (number, files) in
        [vec![&*both], vec![a, &both], vec![b, &both], vec![a, b, &both]].iter().enumerate()
    {
        let tenant = Tenant::of(&server, &format!("order-{number}")).await;
        for rows in files {
            let teams = "a,,2000-01-01,2000-01-01\nb,,2000-01-01,2000-01-01\n";
            tenant.load("staff", &format!("id,v,from,at\n{teams}{rows}"), feed()).await;
        }
        for (valid, known, team) in [
            ("2021-02-01", "2021-03-01", "a"),
            ("2021-02-01", "2021-07-01", "b"),
            ("2020-02-01", "2021-07-01", "a"),
        ] {
            let times = json!({"atValidTime": valid, "atSourceTime": known});
            assert_eq!(teams(&tenant, times).await, [team], "{files:?}, at {valid} as of {known}");
        }
        assert_eq!(teams(&tenant, json!({})).await, ["b"]);
    }
}

#[tokio::test]
async fn a_key_with_links_needs_a_date_on_all_of_its_rows_or_on_none() {
    let (_server, tenant) = start().await;
    let options = json!({"validFrom": "from", "links": ["IN=Row:v"]});
    let job = tenant.try_load("staff", "id,v,from\na,,\nb,,\nP,a,2020-01-01\nP,b,\n", options).await.unwrap();
    assert!(job.failure_reason.contains("has a row with no start among dated ones"), "{job:?}");
}

#[tokio::test]
async fn a_removed_row_goes_although_a_later_one_has_its_values() {
    let (_server, tenant) = start().await;
    for year in [2020, 2022] {
        tenant.load("feed", &format!("id,v,from,at\nA,,2000-01-01,{year}-01-01\n"), feed()).await;
    }
    tenant.delete_source("feed", 1).await.unwrap();
    assert_eq!([tenant.known_at("2021-01-01").await, tenant.known_at("2023-01-01").await], ["", "A=null"]);
}

#[tokio::test]
async fn replacing_a_snapshot_spares_another_releases_row_with_the_same_date() {
    let (_server, tenant) = start().await;
    tenant.load("feed", "id,v\nA,1\n", as_of(2020)).await;
    let options = json!({"validFrom": "2000-01-01", "sourceTime": "at"});
    tenant.load("feed", "id,v,at\nA,2,2019-01-01\nA,3,2020-01-01\n", options).await;
    tenant.load("feed", "id,v\nA,4\n", as_of(2020)).await;
    assert_eq!([tenant.valid_at("2010-01-01").await, tenant.now().await], ["A=3", "A=3"]);
}

#[tokio::test]
async fn a_history_ends_a_snapshots_link_just_where_it_replaces_the_row() {
    let server = Server::start();
    let snapshot = ("id,v\nP,a\n", json!({"asOf": "2015-01-01"}));
    let rows = "id,v,from,to,at\nP,b,2016-01-01,2018-01-01,2016-02-01\n";
    for (number, dates) in
        [json!({}), json!({"asOf": "2020-01-01"}), json!({"sourceTime": "at"})].iter().enumerate()
    {
        let mut history = (rows, json!({"validFrom": "from", "validTo": "to"}));
        history.1.as_object_mut().unwrap().extend(dates.as_object().unwrap().clone());
        for (order, files) in [[&snapshot, &history], [&history, &snapshot]].into_iter().enumerate() {
            let tenant = Tenant::of(&server, &format!("t{number}-{order}")).await;
            tenant.load("teams", "id,v\na,\nb,\n", as_of(2000)).await;
            for (text, options) in files {
                let mut options = options.clone();
                options["links"] = json!(["IN=Row:v"]);
                if options["asOf"].is_null() && options["sourceTime"].is_null() {
                    options["asOf"] = "now".into();
                }
                tenant.load("staff", text, options).await;
            }
            for (year, team) in [(2015, "a"), (2017, "b"), (2019, "a")] {
                let at = json!({"atValidTime": format!("{year}-06-01"), "where": {"id": "P"}});
                assert_eq!(tenant.rows(at.clone()).await, format!("P={team}"), "{dates} {order} {year}");
                let linked = teams(&tenant, json!({"atValidTime": at["atValidTime"]})).await;
                assert_eq!(linked, [team], "{dates} {order} {year}");
            }
        }
    }
    verify(server).await;
}

#[tokio::test]
async fn a_row_goes_with_its_release_although_another_repeats_a_part_of_it() {
    let (_server, tenant) = start().await;
    tenant.load("teams", "id,v\na,\nb,\n", as_of(2000)).await;
    let options = json!({"validFrom": "from", "validTo": "to", "sourceTime": "at", "links": ["IN=Row:v"]});
    for rows in
        ["P,b,2000-01-01,,2014-02-01", "P,b,2012-01-01,2014-01-01,2014-02-01\nP,a,2010-01-01,,2011-02-01"]
    {
        tenant.load("staff", &format!("id,v,from,to,at\n{rows}\n"), options.clone()).await;
    }
    tenant.delete_source("staff", 1).await.unwrap();
    for (year, team) in [(2013, "b"), (2020, "a")] {
        let mut at = json!({"atValidTime": format!("{year}-06-01"), "atSourceTime": "2015-06-01"});
        assert_eq!(teams(&tenant, at.clone()).await, [team], "{year}");
        at["where"] = json!({"id": "P"});
        assert_eq!(tenant.rows(at).await, format!("P={team}"), "{year}");
    }
}

#[tokio::test]
async fn a_row_with_no_start_may_cover_dated_ones_that_have_no_link() {
    let (_server, tenant) = start().await;
    let options = json!({"validFrom": "from", "links": ["IN=Row:v"]});
    tenant.load("staff", "id,v,from\na,,2020-01-01\nP,,2020-01-01\nP,a,\n", options).await;
    assert_eq!(teams(&tenant, json!({})).await, ["a"]);
    assert!(teams(&tenant, json!({"atValidTime": "2021-01-01"})).await.is_empty());
}

#[tokio::test]
async fn a_row_goes_with_its_release_although_another_has_its_values_with_an_earlier_source_time() {
    let (_server, tenant) = start().await;
    for rows in ["P,b,2000-01-01,2014-02-01", "P,b,2000-01-01,2011-02-01\nP,a,2010-01-01,2013-02-01"] {
        let options = json!({"validFrom": "from", "sourceTime": "at"});
        tenant.load("staff", &format!("id,v,from,at\n{rows}\n"), options).await;
    }
    tenant.delete_source("staff", 1).await.unwrap();
    for (valid, row) in [("2005-01-01", "P=b"), ("2020-01-01", "P=a")] {
        assert_eq!(tenant.rows(json!({"atValidTime": valid, "atSourceTime": "2015-06-01"})).await, row);
    }
}
