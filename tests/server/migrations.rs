//! Remediations and migrations: one commit, no lost write, and no work lost to a crash.
//!
//! `TELHA_TEST_MIGRATION_RECORDS` sets the size of the migration that is killed midway.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::searching::vector;
use crate::working::{parsed, reason};

pub fn rename_age() -> MigrateSchemaRequest {
    MigrateSchemaRequest {
        label: "Person".into(),
        json_schema: bytes(json!({"required": ["years"], "properties": {"age": false}})),
        steps_json: bytes(json!([{"rename": {"from": "age", "to": "years"}}])),
        ..Default::default()
    }
}

async fn fill(tenant: &Tenant, count: u64) -> u64 {
    tenant.set_policy("Person", json!({"required": ["age"]})).await.unwrap();
    let mut last_tx = 0;
    for first in (0..count).step_by(5_000) {
        let numbers = first..count.min(first + 5_000);
        last_tx = tenant
            .write(numbers.map(|n| input(&format!("Person/{n}"), json!({"age": n}))).collect())
            .await
            .unwrap();
    }
    last_tx
}

/// How many people have the old shape, and how many the new, at one coordinate.
async fn shapes(tenant: &Tenant, mut query: Value) -> telha::Result<[u64; 2]> {
    query["find"] = "Person".into();
    query["aggregate"] =
        json!({"metrics": {"old": {"$countDistinct": "age"}, "new": {"$countDistinct": "years"}}});
    let counts = parsed(&tenant.app.0.call(QueryRequest { query_json: bytes(query) }).await?.aggregates_json);
    Ok(["old", "new"].map(|shape| counts[0][shape].as_u64().unwrap()))
}

#[tokio::test]
async fn a_migration_killed_midway_under_writes_resumes_loses_nothing_and_is_never_seen_half_done() {
    let count = std::env::var("TELHA_TEST_MIGRATION_RECORDS").map_or(12_000, |count| count.parse().unwrap());
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let before = fill(&tenant, count).await;
    let job_id = tenant.admin.call(rename_age()).await.unwrap().job_id;
    assert_eq!(reason(tenant.admin.call(rename_age()).await), Reason::StateConflict);
    assert_eq!(reason(tenant.set_policy("Person", json!({})).await), Reason::StateConflict);

    let (acknowledged, created, is_done) = (RefCell::new(HashMap::new()), Cell::new(0), Cell::new(false));
    // The server is killed between two calls, so every write is either acknowledged or never sent.
    let write = async |tenant: &Tenant, seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        while !is_done.get() {
            let (id, mark) = (format!("Person/{}", random.u64(..count)), random.u32(..));
            tenant.patch(&id, json!({"mark": mark})).await.unwrap();
            acknowledged.borrow_mut().insert(id, mark);
            let number = count + created.get();
            match tenant.create(&format!("Person/{number}"), json!({"age": number})).await {
                Ok(_) => created.set(created.get() + 1),
                Err(error) => assert_eq!(error.reason(), Reason::PolicyViolation),
            }
        }
    };
    let read = async |tenant: &Tenant| {
        while !is_done.get() {
            assert!(shapes(tenant, json!({})).await.unwrap().contains(&0), "both shapes at once");
        }
    };
    let examined = |job: &Job| {
        serde_json::from_slice::<Value>(&job.stats_json)
            .map_or(0, |stats| stats["examined"].as_u64().unwrap())
    };
    let watch = async |tenant: &Tenant, at_least: u64, until: u64| loop {
        let job = tenant.app.job(&job_id).await;
        assert!(examined(&job) >= at_least, "it started again: {job:?}");
        if examined(&job) >= until || job.finished_time > 0 {
            is_done.set(true);
            return job;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    };
    let midway = async {
        let job = watch(&tenant, 0, count / 3).await;
        assert_eq!(job.state(), JobState::Leased);
        examined(&job)
    };
    // A slow read must not put off the crash.
    let reading = async {
        read(&tenant).await;
        std::future::pending().await
    };
    let (reached, ()) = tokio::select! {
        outcome = async { tokio::join!(midway, write(&tenant, 1)) } => outcome,
        never = reading => never,
    };
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    assert_eq!(tenant.app.job(&job_id).await.finished_time, 0, "the crash came too late to test anything");
    is_done.set(false);
    let (job, ..) = tokio::join!(watch(&tenant, reached, u64::MAX), write(&tenant, 2), read(&tenant));

    let total = count + created.get();
    assert_eq!(
        (job.state(), &parsed(&job.stats_json)["changed"]),
        (JobState::Succeeded, &json!(total)),
        "{job:?}"
    );
    assert_eq!(shapes(&tenant, json!({})).await.unwrap(), [0, total]);
    assert_eq!(shapes(&tenant, json!({"atTxTime": job.tx_time - 1})).await.unwrap(), [total, 0]);
    assert_eq!(shapes(&tenant, json!({"atTxTime": before})).await.unwrap(), [count, 0]);
    let acknowledged = acknowledged.into_inner();
    eprintln!(
        "{count} records, killed at {reached}, {} patched and {} created meanwhile",
        acknowledged.len(),
        created.get()
    );
    for (id, mark) in acknowledged {
        assert_eq!(tenant.properties(json!({"ids": [id]})).await[0]["mark"], mark);
    }
    assert_eq!(
        tenant.app.0.call(GetPolicyRequest { label: "Person".into() }).await.unwrap().policy.unwrap().version,
        2
    );
}

#[tokio::test]
async fn a_remediation_has_a_dry_run_and_sends_what_still_fails_to_dead_letters() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let steps = json!([{"convert": {"path": "age", "to": "integer"}}, {"setDefault": {"path": "city", "value": "?"}}]);
    let remediate = RemediateRequest {
        label: "Person".into(),
        steps_json: bytes(steps),
        dry_run: true,
        ..Default::default()
    };
    for (id, age) in [("Person/ana", json!("30")), ("Person/bo", json!("old")), ("Person/cy", json!(1))] {
        tenant.create(id, json!({"age": age})).await.unwrap();
    }
    assert_eq!(reason(tenant.admin.call(remediate.clone()).await), Reason::StateConflict);
    tenant
        .set_policy("Person", json!({"properties": {"age": {"type": "integer", "minimum": 18}}}))
        .await
        .unwrap();
    let stale = MigrateSchemaRequest { version: Some(1), ..rename_age() };
    assert_eq!(reason(tenant.admin.call(stale).await), Reason::StateConflict);
    let misspelt =
        RemediateRequest { steps_json: bytes(json!([{"remove": {"field": "a"}}])), ..remediate.clone() };
    assert_eq!(tenant.admin.call(misspelt).await.unwrap_err().details().pointer.as_deref(), Some("/0"));

    for (dry_run, ana) in [(true, json!({"age": "30"})), (false, json!({"age": 30, "city": "?"}))] {
        let job_id =
            tenant.admin.call(RemediateRequest { dry_run, ..remediate.clone() }).await.unwrap().job_id;
        let stats = tenant.stats(&job_id).await;
        assert_eq!([&stats["examined"], &stats["changed"], &stats["failing"]], [3, 1, 2]);
        assert_eq!(tenant.properties(json!({})).await, [ana, json!({"age": "old"}), json!({"age": 1})]);
        assert_eq!(tenant.app.dead_letters().await.len(), if dry_run { 0 } else { 2 });
    }
    tenant.erase("Person/cy").await;
    let letters = tenant.app.dead_letters().await;
    assert_eq!(
        Vec::from_iter(letters.iter().map(|letter| &letter.reason)),
        ["\"age\" cannot be converted to integer"]
    );
}

#[tokio::test]
async fn a_migration_that_a_quota_stops_changes_nothing_and_can_be_run_again() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    fill(&tenant, 3_000).await;
    let usage = tenant.usage().await;
    tenant.set_quota([None, Some(usage.1 * 3 / 2), None]).await;
    let job = tenant.ended(&tenant.admin.call(rename_age()).await.unwrap().job_id).await;
    assert!(job.failure_reason.contains("quota"), "{job:?}");
    assert_eq!((tenant.usage().await, shapes(&tenant, json!({})).await.unwrap()), (usage, [3_000, 0]));

    tenant.set_quota([None; 3]).await;
    let reply = tenant.admin.call(rename_age()).await.unwrap();
    assert_eq!((reply.version, &tenant.stats(&reply.job_id).await["changed"]), (2, &json!(3_000)));
}

#[tokio::test]
async fn what_is_staged_is_erased_too_and_is_held_to_a_policy_set_meanwhile() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let labels = vec!["Person".into(), "Staff".into()];
    tenant.write(vec![RecordInput { labels, ..input("Person/staff", json!({"age": -1})) }]).await.unwrap();
    fill(&tenant, 10_000).await;
    let job_id = tenant.admin.call(rename_age()).await.unwrap().job_id;
    tenant.app.job_when(&job_id, |job| !job.stats_json.is_empty()).await;
    let (erased, set) = tokio::join!(
        tenant.admin.call(EraseRecordRequest { id: "Person/0".into(), confirm: true, ..Default::default() }),
        tenant.set_policy("Staff", json!({"required": ["age"]})),
    );
    let stats = tenant.stats(&job_id).await;
    assert!(
        erased.unwrap().tx_time < tenant.ended(&job_id).await.tx_time && set.is_ok(),
        "too late to test anything"
    );
    assert_eq!([&stats["changed"], &stats["failing"]], [9_999, 1]);
    assert_eq!(shapes(&tenant, json!({})).await.unwrap(), [1, 9_999]);
    assert_eq!(reason(tenant.history("Person/0").await), Reason::NotFound);
    assert_eq!(tenant.usage().await.0, 10_000);
}

#[tokio::test]
async fn a_migrated_row_still_belongs_to_its_source() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let loaded = tenant.load("people", "key,age\nana,30\nbo,40\n", json!({})).await;
    tenant.set_policy("Person", json!({})).await.unwrap();
    tenant.stats(&tenant.admin.call(rename_age()).await.unwrap().job_id).await;
    let versions = tenant.history("Person/ana").await.unwrap();
    assert_eq!((versions.len(), &versions[1].provenance), (2, &versions[0].provenance));

    let stats = parsed(&tenant.load("people", "key,years\nana,30\n", json!({})).await.stats_json);
    assert_eq!([&stats["unchanged"], &stats["changed"], &stats["withdrawn"]], [1, 0, 1]);
    assert_eq!(shapes(&tenant, json!({})).await.unwrap(), [0, 1]);
    // A row with no date was true for as long as its source said so.
    assert_eq!(shapes(&tenant, json!({"atValidTime": loaded.tx_time})).await.unwrap(), [0, 2]);
    tenant.erase_source(&loaded.source_id).await;
    assert_eq!(tenant.usage().await, (0, 0));
}

#[tokio::test]
async fn a_migration_keeps_the_vectors_of_a_record_that_a_source_has_given_back() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let ana = RecordInput { vectors: vector(&[1.0, 2.0]), ..input("Person/ana", json!({"age": 30})) };
    tenant.write(vec![ana]).await.unwrap();
    tenant.load("people", "key,age\nana,31\n", json!({})).await;
    tenant.load("people", "key,age\nbo,40\n", json!({})).await;
    tenant.set_policy("Person", json!({})).await.unwrap();
    tenant.stats(&tenant.admin.call(rename_age()).await.unwrap().job_id).await;

    let ana =
        tenant.app.records(json!({"ids": ["Person/ana"], "withVectors": true})).await.unwrap().remove(0);
    assert_eq!((parsed(&ana.properties_json), ana.vectors), (json!({"years": 30}), vector(&[1.0, 2.0])));
}

#[tokio::test]
async fn what_lies_hidden_under_another_writer_is_migrated_too() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.create("Person/cy", json!({"key": "cy", "age": 5})).await.unwrap();
    tenant.load("people", "key,age\nana,30\nbo,40\ncy,50\n", json!({})).await;
    tenant.patch("Person/ana", json!({"age": 31})).await.unwrap();
    tenant.app.0.call(DeleteRecordRequest { id: "Person/bo".into(), ..Default::default() }).await.unwrap();
    tenant.set_policy("Person", json!({})).await.unwrap();
    tenant.stats(&tenant.admin.call(rename_age()).await.unwrap().job_id).await;
    tenant.admin.call(DeletePolicyRequest { label: "Person".into() }).await.unwrap();
    let people = async || tenant.properties(json!({"orderBy": [{"field": "key"}]})).await;
    let person = |key: &str, years: u64| json!({"key": key, "years": years});
    assert_eq!(people().await, [person("ana", 31), person("cy", 50)]);

    // In neither shape does a row undo the correction or the deletion. A withdrawal uncovers the new shape.
    for column in ["years", "age"] {
        tenant.load("people", &format!("key,{column}\nana,30\nbo,40\n"), json!({})).await;
        assert_eq!(people().await, [person("ana", 31), person("cy", 5)]);
    }
    tenant.load("people", "key,years\nana,32\nbo,41\n", json!({})).await;
    assert_eq!(people().await, [person("ana", 32), person("bo", 41), person("cy", 5)]);
    server.kill();
    server.offline(&["verify"]).success();
}

#[tokio::test]
async fn a_migrated_row_that_only_its_source_had_written_is_no_news_in_its_old_shape() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.load("people", "key,age\nana,30\nbo,40\n", json!({})).await;
    tenant.set_policy("Person", json!({})).await.unwrap();
    tenant.stats(&tenant.admin.call(rename_age()).await.unwrap().job_id).await;
    tenant.admin.call(DeletePolicyRequest { label: "Person".into() }).await.unwrap();
    tenant.patch("Person/ana", json!({"years": 31})).await.unwrap();

    let stats = parsed(&tenant.load("people", "key,age\nbo,40\nana,30\n", json!({})).await.stats_json);
    assert_eq!([&stats["unchanged"], &stats["changed"]], [2, 0]);
    assert_eq!(
        tenant.properties(json!({"orderBy": [{"field": "key"}]})).await,
        [json!({"key": "ana", "years": 31}), json!({"key": "bo", "years": 40})]
    );
}

#[tokio::test]
async fn a_row_whose_date_equals_a_transaction_time_is_withdrawn_with_its_past() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let created = tenant.create("Person/ana", json!({"name": "own"})).await.unwrap();
    let dated = json!({"validFrom": telha::time::format_micros(created as i64)});
    let then = async || tenant.properties(json!({"atValidTime": created, "select": ["name"]})).await;
    tenant.load("people", "key,name\nana,Ana\n", dated.clone()).await;
    assert_eq!(then().await, [json!({"name": "Ana"})]);
    tenant.load("people", "key,name\n", dated).await;
    assert_eq!(then().await, [json!({"name": "own"})]);
}
