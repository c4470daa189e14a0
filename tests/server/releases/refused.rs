//! Erasure reaches the files of loads that were refused, and the rows that a reader set aside.

use serde_json::{Value, json};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};

use super::{Tenant, start, verify};
use crate::harness::Server;

async fn erase(server: &Server, key: &str) {
    let request = EraseRecordRequest { id: format!("Row/{key}"), confirm: true, ..Default::default() };
    server.client_for("acme", Audience::Admin).await.call(request).await.unwrap();
}

/// Whether each of a source's files is still stored, once no job is left.
async fn kept_files(tenant: &Tenant, name: &str, count: u64) -> Vec<bool> {
    for job in tenant.0.0.call(ListJobsRequest::default()).await.unwrap().jobs {
        tenant.finished(&job.id).await;
    }
    let mut kept = Vec::new();
    for source_version in 1..=count {
        let request = GetSourceContentRequest { source_id: tenant.source_id(name).await, source_version };
        let refusal = tenant.0.0.stream(request).await.err().map(|error| error.reason());
        assert!(refusal.is_none_or(|reason| reason == Reason::Erased), "{refusal:?}");
        kept.push(refusal.is_none());
    }
    kept
}

async fn refuse(tenant: &Tenant, name: &str, text: &str, options: Value) {
    assert_eq!(tenant.try_load(name, text, options).await.unwrap().state(), JobState::Failed);
}

#[tokio::test]
async fn a_refused_file_goes_with_a_record_in_it_whichever_came_first() {
    let (server, tenant) = start().await;
    for key in ["early", "late"] {
        tenant.write(key, Some(1), None, None).await.unwrap();
    }
    erase(&server, "early").await;
    let whole: String = (0..30).map(|key| format!("k{key},1\n")).collect();
    tenant.load("list", &format!("id,v\n{whole}"), json!({})).await;
    for key in ["early", "late", "other"] {
        refuse(&tenant, "list", &format!("id,v\n{key},1\n"), json!({"confirm": false})).await;
    }
    assert_eq!(kept_files(&tenant, "list", 4).await, [true, false, true, true]);
    erase(&server, "late").await;
    assert_eq!(kept_files(&tenant, "list", 4).await, [true, false, false, true]);

    // This one fails before it comes to the erased record's row.
    tenant.load("plans", "id,v,at\nA,1,2020-01-01\n", json!({"validFrom": "at"})).await;
    refuse(&tenant, "plans", "id,v,at\nA,2,2021-01-01\nearly,1,2021-01-01\n", json!({"validFrom": "at"}))
        .await;
    assert_eq!(kept_files(&tenant, "plans", 2).await, [true, false]);
    verify(server).await;
}

#[tokio::test]
async fn a_file_that_could_not_be_read_goes_with_any_record() {
    let (server, tenant) = start().await;
    tenant.load("other", "id,v\nB,1\n", json!({})).await;
    refuse(&tenant, "other", "id,v\nA,secret\n", json!({"validFrom": "nothing"})).await;
    tenant.load("list", "id,v\nA,secret\n", json!({})).await;
    assert_eq!(kept_files(&tenant, "other", 2).await, [true, true]);
    erase(&server, "A").await;
    assert_eq!(kept_files(&tenant, "other", 2).await, [true, false]);
    verify(server).await;
}

#[tokio::test]
async fn an_erased_records_row_is_blanked_even_if_it_could_not_be_used() {
    let (server, tenant) = start().await;
    tenant.write("A", Some(1), None, None).await.unwrap();
    erase(&server, "A").await;
    let text = "id,v,from,to\nA,secret,2021-01-01,2020-01-01\nB,1,2021-01-01,\n";
    tenant.load("list", text, json!({"validFrom": "from", "validTo": "to"})).await;
    assert_eq!(kept_files(&tenant, "list", 1).await, [false]);
    let request = GetSourceTextRequest { source_id: tenant.source_id("list").await, ..Default::default() };
    let text = tenant.0.0.call(request).await.unwrap().text;
    assert!(text.contains("B,1") && !text.contains("secret"), "{text}");
}

/// A load that has already looked the id up learns of others' work only by their commits.
#[tokio::test]
async fn erasing_an_id_that_only_a_dead_letter_holds_is_a_commit() {
    let (server, tenant) = start().await;
    tenant
        .load("list", "id,v,at\nA,1,2020-01-01\nB,1,2020-01-01\nC,1,never\n", json!({"validFrom": "at"}))
        .await;
    let before = tenant.mark_time().await;
    let request = EraseRecordRequest { id: "Row/C".into(), confirm: true, ..Default::default() };
    let erased = server.client_for("acme", Audience::Admin).await.call(request).await.unwrap();
    assert!(erased.tx_time > before);
    assert_eq!(kept_files(&tenant, "list", 1).await, [false]);
    verify(server).await;
}
