//! Quotas on records, bytes and calls.

use futures_util::future::join_all;
use serde_json::json;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::error::Breach;

use crate::governing::{Tenant, input};
use crate::harness::Server;
use crate::working::reason;

#[track_caller]
fn breach<T: std::fmt::Debug>(result: telha::Result<T>) -> (String, u64, u64) {
    let error = result.unwrap_err();
    assert_eq!(error.reason(), Reason::QuotaExceeded, "{error}");
    let Breach { dimension, current, limit } = error.details().quota.clone().unwrap();
    (dimension, current, limit)
}

#[tokio::test]
async fn concurrent_writers_fill_a_quota_exactly_and_the_tenant_can_still_read_delete_and_erase() {
    let server = Server::start_with(&[("TELHA_QUOTA_MAX_RECORDS", "50")]);
    let writers = join_all((0..8).map(|_| Tenant::of(&server, "default"))).await;
    let writes =
        (0..200).map(async |number| writers[number % 8].create(&format!("Item/{number}"), json!({})).await);
    let outcomes = join_all(writes).await;
    let (written, refused): (Vec<_>, Vec<_>) =
        outcomes.into_iter().enumerate().partition(|(_, outcome)| outcome.is_ok());
    assert_eq!(written.len(), 50);
    refused.into_iter().for_each(|(_, outcome)| assert_eq!(breach(outcome), ("records".into(), 50, 50)));

    let (tenant, id) = (&writers[0], format!("Item/{}", written[0].0));
    tenant.patch(&id, json!({"a": 1})).await.unwrap();
    let bytes = tenant.usage().await.1;
    tenant.set_quota([None, Some(bytes), None]).await;
    assert_eq!(breach(tenant.patch(&id, json!({"a": 2})).await), ("bytes".into(), bytes, bytes));
    assert_eq!(tenant.properties(json!({})).await.len(), 50);
    tenant.app.0.call(DeleteRecordRequest { id: id.clone(), ..Default::default() }).await.unwrap();
    assert_eq!(breach(tenant.create("Item/new", json!({})).await).0, "records");
    tenant.erase(&id).await;
    tenant.create("Item/new", json!({})).await.unwrap();

    let other = Tenant::of(&server, "other").await;
    let vectors = vec![NamedVector { name: "embedding".into(), values: vec![1.0; 1_000] }];
    other.write(vec![RecordInput { vectors, ..input("Item/vector", json!({})) }]).await.unwrap();
    assert!((4_000..4_200).contains(&other.usage().await.1));
    other.set_quota([Some(u64::MAX), None, None]).await;
    other.write((0..60).map(|number| input(&format!("Item/{number}"), json!({}))).collect()).await.unwrap();
}

#[tokio::test]
async fn concurrent_uploads_and_writes_cannot_pass_a_quota_of_bytes_together() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.set_quota([None, Some(50_000), None]).await;
    let text = "x".repeat(2_000);
    let calls = (0..60).map(async |number| match number % 2 {
        0 => tenant.create(&format!("Item/{number}"), json!({"text": text})).await.is_ok(),
        _ => tenant.app.upload(&number.to_string(), "notes", json!({}), text.as_bytes()).await.is_ok(),
    });
    assert_eq!(join_all(calls).await.into_iter().filter(|is_ok| *is_ok).count(), 24);
    assert!((48_000..=50_000).contains(&tenant.usage().await.1));
    assert_eq!(breach(tenant.app.upload("large", "notes", json!({}), &vec![7; 3 << 20]).await).0, "bytes");
}

#[tokio::test]
async fn a_file_over_the_quota_leaves_no_record_and_a_source_can_be_withdrawn_at_the_quota() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.set_quota([Some(2_500), None, None]).await;
    let csv = format!("key\n{}", String::from_iter((0..3_000).map(|number| format!("p{number}\n"))));
    let job = tenant.load("people", &csv, json!({})).await;
    assert!(job.failure_reason.contains("quota of 2500 records"), "{job:?}");
    assert_eq!(tenant.usage().await, (0, csv.len() as u64));

    tenant.set_quota([None; 3]).await;
    tenant.app.0.call(RetryJobRequest { job_id: job.id.clone(), confirm: false }).await.unwrap();
    assert_eq!(tenant.stats(&job.id).await["added"], 3_000);
    tenant.set_quota([Some(0), Some(0), None]).await;
    let deletion = tenant.app.0.call(DeleteSourceRequest {
        source_id: job.source_id.clone(),
        confirm: true,
        version: 0,
        ..Default::default()
    });
    assert_eq!(tenant.stats(&deletion.await.unwrap().job_id).await["withdrawn"], 3_000);
    tenant.erase_source(&job.source_id).await;
    assert_eq!(tenant.usage().await, (0, 0));
}

#[tokio::test]
async fn calls_past_the_rate_are_refused_for_that_tenant_alone() {
    let server = Server::start();
    let (tenant, other) = (Tenant::of(&server, "default").await, Tenant::of(&server, "other").await);
    tenant.set_quota([None, None, Some(2)]).await;
    let burst = |tenant: &Tenant| {
        let client = tenant.app.0.clone();
        join_all((0..100).map(move |_| {
            let client = client.clone();
            async move { client.call(QueryRequest { query_json: "{}".into() }).await }
        }))
    };
    let outcomes = burst(&tenant).await;
    assert!(outcomes.iter().any(Result::is_ok));
    assert_eq!(breach(outcomes.into_iter().find(Result::is_err).unwrap()), ("rate".into(), 2, 2));
    assert!(burst(&other).await.iter().all(Result::is_ok));
    tenant.set_quota([None; 3]).await;
    assert!(burst(&tenant).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn each_caller_learns_what_it_may_do_and_an_operator_reads_no_tenants_job() {
    let server = Server::start();
    for (audience, may_erase) in [(Audience::App, false), (Audience::Admin, true)] {
        let client = server.client_for("default", audience).await;
        let methods = client.call(GetSchemaCapabilitiesRequest {}).await.unwrap().methods;
        assert_eq!(
            ["GetPolicy", "EraseRecord"].map(|name| methods.contains(&name.into())),
            [true, may_erase]
        );
    }
    let tenant = Tenant::of(&server, "default").await;
    let job_id = tenant.app.ingest("private name", "text").await.job_id;
    assert_eq!(reason(tenant.operator.call(GetAdminJobRequest { job_id }).await), Reason::NotFound);
}
