//! Reverts that no one transaction can hold. The quick sizes take several steps each.

use std::time::Duration;

use serde_json::json;
use telha::contracts::Reason;
use telha::contracts::v1::*;

use super::{back_to, record, undo, verify};
use crate::governing::{Tenant, input};
use crate::harness::Server;
use crate::long::rounds;
use crate::searching::{until, year};
use crate::working::{parsed, reason};

fn file(rows: usize, value: u32) -> String {
    (0..rows).fold("id,v\n".into(), |text, key| text + &format!("{key},{value}\n"))
}

/// Gives the commits of the right file and of the wrong one.
async fn load_right_and_wrong(tenant: &Tenant, rows: usize) -> [u64; 2] {
    let options = |date| json!({"label": "Row", "key": "id", "asOf": date});
    let right = tenant.load_csv("rows", &file(rows, 1), options("2020-01-01")).await.tx_time;
    [right, tenant.load_csv("rows", &file(rows, 2), options("2021-01-01")).await.tx_time]
}

async fn used_bytes(tenant: &Tenant) -> u64 {
    tenant.admin.call(GetSchemaCapabilitiesRequest::default()).await.unwrap().usage.unwrap().bytes
}

/// Returns once some of the revert is staged. Its caller's deadline does not matter to it.
async fn begin(tenant: &Tenant, request: RevertRequest) -> String {
    let (client, before) = (tenant.app.0.clone(), used_bytes(tenant).await);
    tokio::spawn(async move { client.call(request).await });
    while used_bytes(tenant).await == before {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let listed = tenant.app.0.call(ListJobsRequest { kind: "revert".into(), ..Default::default() }).await;
    listed.unwrap().jobs.remove(0).id
}

async fn rows_with(tenant: &Tenant, value: u32) -> usize {
    let query =
        json!({"find": "Row", "where": {"v": value}, "aggregate": {"metrics": {"n": {"$count": {}}}}});
    let reply = tenant.app.0.call(QueryRequest { query_json: query.to_string().into() }).await.unwrap();
    parsed(&reply.aggregates_json)[0]["n"].as_u64().unwrap_or(0) as usize
}

#[tokio::test]
async fn a_large_revert_appears_whole_and_once_across_a_crash() {
    let (mut server, rows) = (Server::start(), rounds(8_000, 200_000));
    let tenant = Tenant::of(&server, "default").await;
    let [right, wrong] = load_right_and_wrong(&tenant, rows).await;
    let job_id = begin(&tenant, undo(wrong)).await;
    assert!([0, rows].contains(&rows_with(&tenant, 1).await));
    server.restart();

    let tenant = Tenant::of(&server, "default").await;
    assert!([0, rows].contains(&rows_with(&tenant, 1).await));
    let job = tenant.app.succeeded(&job_id).await;
    assert_eq!(parsed(&job.stats_json)["records"], rows);
    assert_eq!(tenant.differences_since(right, json!({})).await.len(), 0);
    let history = tenant.history("Row/0").await.unwrap();
    assert_eq!(
        Vec::from_iter(history.iter().map(|one| one.tx_time)),
        [right, wrong, job.tx_time, job.tx_time]
    );
    assert_eq!(tenant.source("rows").await.unwrap().latest_version, 3);

    let again = tenant.load_csv("rows", &file(rows, 2), json!({"asOf": "2021-01-01"})).await;
    assert_eq!(
        (parsed(&again.stats_json)["changed"].as_u64(), rows_with(&tenant, 2).await),
        (Some(rows as u64), rows)
    );
    verify(server);
}

#[tokio::test]
async fn what_is_written_while_a_revert_is_staged_is_kept_or_undone_as_if_it_came_first() {
    let (server, rows) = (Server::start(), 6_000);
    let tenant = Tenant::of(&server, "default").await;
    let [right, wrong] = load_right_and_wrong(&tenant, rows).await;

    let job_id = begin(&tenant, undo(wrong)).await;
    tenant.patch("Row/0", json!({"note": "kept"})).await.unwrap();
    tenant
        .admin
        .call(EraseRecordRequest { id: "Row/1".into(), confirm: true, ..Default::default() })
        .await
        .unwrap();
    let undone = tenant.app.succeeded(&job_id).await.tx_time;
    assert_eq!(tenant.in_year("Row/0", 2200, json!({})).await, json!({"id": 0, "v": 1, "note": "kept"}));
    assert_eq!(rows_with(&tenant, 1).await, rows - 1);
    assert_eq!(reason(tenant.history("Row/1").await), Reason::NotFound);

    assert_eq!(tenant.revert(undo(undone)).await.unwrap().records as usize, rows - 1);
    let job_id = begin(&tenant, back_to(right)).await;
    let created = tenant.create("Row/new", json!({"v": 3})).await.unwrap();
    let undone = tenant.app.succeeded(&job_id).await.tx_time;
    assert_eq!(tenant.differences_since(right, json!({})).await.len(), usize::from(created > undone));
    verify(server);
}

#[tokio::test]
async fn a_conflict_or_a_quota_far_into_a_revert_leaves_nothing_of_it() {
    let (server, rows) = (Server::start(), 4_000);
    let tenant = Tenant::of(&server, "default").await;
    let [right, wrong] = load_right_and_wrong(&tenant, rows).await;
    let last = format!("Row/{}", rows - 1);
    tenant.patch(&last, json!({"v": 3})).await.unwrap();
    let before = used_bytes(&tenant).await;

    let preview = tenant.revert(RevertRequest { confirm: false, ..undo(wrong) }).await.unwrap();
    assert_eq!((preview.records as usize, preview.conflict_count, preview.complete), (rows - 1, 1, true));
    let error = tenant.revert(undo(wrong)).await.unwrap_err();
    assert!(
        error.reason() == Reason::StateConflict && error.to_string().contains(&preview.conflicts[0].message)
    );

    tenant.set_quota([None, Some(before + 400_000), None]).await;
    assert!(tenant.revert(back_to(right)).await.unwrap_err().to_string().contains("quota"));
    until("the stage to be undone", async || used_bytes(&tenant).await == before).await;
    assert_eq!(
        (rows_with(&tenant, 2).await, tenant.source("rows").await.unwrap().latest_version),
        (rows - 1, 2)
    );
    verify(server);
}

#[tokio::test]
async fn a_history_that_is_too_long_for_one_step_is_reverted() {
    const DAY_MICROS: u64 = 86_400_000_000;
    let (server, days) = (Server::start(), rounds(4_000, 100_000) as u64);
    let tenant = Tenant::of(&server, "default").await;
    let reading = |day: u64| {
        let start = year(2000) + day * DAY_MICROS;
        let valid_time = Some(Interval { start, end: Some(start + DAY_MICROS), ..Default::default() });
        RecordInput { valid_time, upsert: true, ..input("Meter/1", json!({"kwh": day})) }
    };
    let mut right = 0;
    for some in Vec::from_iter(0..days).chunks(10_000) {
        right = tenant.write(some.iter().copied().map(reading).collect()).await.unwrap();
    }
    let wrong = tenant.write(vec![record("Meter/1", json!({"kwh": -1}), 2000, None)]).await.unwrap();
    tenant
        .patch_during("Meter/1", json!({"read": true}), crate::searching::during(2001, Some(2002)))
        .await
        .unwrap();

    tenant.app.succeeded(&tenant.revert(undo(wrong)).await.unwrap().job_id).await;
    assert_eq!(tenant.in_year("Meter/1", 2001, json!({})).await, json!({"kwh": 366, "read": true}));
    assert_eq!(tenant.differences_since(right, json!({})).await.len(), 365);
    tenant.app.succeeded(&tenant.revert(back_to(right)).await.unwrap().job_id).await;
    assert_eq!(tenant.differences_since(right, json!({})).await.len(), 0);
    verify(server);
}
