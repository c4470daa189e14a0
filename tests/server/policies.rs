//! Policies on every write path, and compliance checks.

use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::working::{parsed, reason};

fn adults() -> Value {
    json!({"required": ["name"], "properties": {"age": {"type": "integer", "minimum": 18}, "born": {"format": "date"}}})
}

#[track_caller]
fn violation<T: std::fmt::Debug>(result: telha::Result<T>) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.reason(), Reason::PolicyViolation, "{error}");
    error.details().pointer.clone().unwrap()
}

#[tokio::test]
async fn every_direct_write_is_held_to_the_policies_of_its_labels() {
    let mut server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.create("Person/old", json!({})).await.unwrap();
    assert_eq!(tenant.set_policy("Person", adults()).await.unwrap(), 1);
    assert_eq!(tenant.set_policy("Person", adults()).await.unwrap(), 1);
    server.restart();
    let tenant = Tenant::of(&server, "default").await;

    assert_eq!(violation(tenant.create("Person/ana", json!({"age": 30})).await), "/name");
    assert_eq!(
        violation(tenant.upsert("Person/ana", json!({"name": "Ana", "born": "2021-02-30"})).await),
        "/born"
    );
    tenant.create("Person/ana", json!({"name": "Ana"})).await.unwrap();
    tenant.patch("Person/ana", json!({"age": 30})).await.unwrap();
    assert_eq!(violation(tenant.patch("Person/ana", json!({"name": null})).await), "/name");
    tenant.create("Pet/rex", json!({"age": 3})).await.unwrap();
    let labels = vec!["Pet".into(), "Person".into()];
    let properties_json = bytes(json!({"name": "Rex", "age": 3}));
    let relabel = UpdateRecordRequest { id: "Pet/rex".into(), labels, properties_json, ..Default::default() };
    let batch = BatchWriteRequest { updates: vec![relabel], ..Default::default() };
    assert_eq!(violation(tenant.app.0.call(batch).await), "/age");

    // A large request is checked before it reaches the store's writer.
    let many = |ages: &dyn Fn(u64) -> u64| {
        (0..1_000)
            .map(|number| input(&format!("Person/{number}"), json!({"name": "N", "age": ages(number)})))
            .collect()
    };
    let error = tenant.write(many(&|number| if number == 700 { 1 } else { 20 })).await.unwrap_err();
    assert!(error.to_string().starts_with("records[700]: /age is less than the minimum of 18"), "{error}");
    tenant.write(many(&|_| 20)).await.unwrap();

    let cap = SetPolicyRequest {
        label: "Person".into(),
        json_schema: Vec::new(),
        max_bytes: Some(10),
        ..Default::default()
    };
    assert_eq!(tenant.admin.call(cap).await.unwrap().policy.unwrap().version, 2);
    assert_eq!(violation(tenant.create("Person/bo", json!({"name": "Bo"})).await), "");
    tenant.app.0.call(DeleteRecordRequest { id: "Person/ana".into(), ..Default::default() }).await.unwrap();
    Tenant::of(&server, "other").await.create("Person/bo", json!({"name": "Bo"})).await.unwrap();
    tenant.admin.call(DeletePolicyRequest { label: "Person".into() }).await.unwrap();
    tenant.create("Person/bo", json!({"name": "Bo"})).await.unwrap();
    assert_eq!(
        reason(tenant.app.0.call(GetPolicyRequest { label: "Person".into() }).await),
        Reason::NotFound
    );
}

#[tokio::test]
async fn a_row_that_breaks_a_policy_goes_to_dead_letters_and_its_id_keeps_what_it_had() {
    let server = Server::start();
    // The first is published in one commit, and the second is staged.
    for others in [1, 2_500] {
        let tenant = Tenant::of(&server, &format!("t{others}")).await;
        tenant.set_policy("Person", adults()).await.unwrap();
        let others: String = (0..others).map(|number| format!("p{number},P,20\n")).collect();
        tenant.load("people", &format!("key,name,age\nana,Ana,30\n{others}"), json!({})).await;
        let job = tenant.load("people", &format!("key,name,age\nana,Ana,3\n{others}"), json!({})).await;
        assert_eq!(parsed(&job.stats_json)["setAside"], 1);
        let letter = tenant.app.dead_letters().await.remove(0);
        assert_eq!((letter.text.as_str(), letter.reason.starts_with("/age is less")), ("ana,Ana,3", true));
        assert_eq!(tenant.properties(json!({"ids": ["Person/ana"]})).await[0]["age"], 30);
    }
}

#[tokio::test]
async fn a_schema_that_is_broken_reaches_out_or_could_run_for_ever_is_refused() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let doubling = (0..40).map(|level| {
        let next = json!({"$ref": format!("#/$defs/d{}", level + 1)});
        (format!("d{level}"), if level < 39 { json!({"allOf": [next, next]}) } else { json!({}) })
    });
    let refused = [
        (json!({"type": "text"}), Reason::InputInvalid),
        (json!([]), Reason::InputInvalid),
        (json!({"properties": {"a": {"format": "datetime"}}}), Reason::InputInvalid),
        (json!({"properties": {"a": {"$ref": "other.json"}}}), Reason::InputInvalid),
        (json!({"$ref": "#/$defs/missing"}), Reason::InputInvalid),
        (json!({"$schema": "urn:example:unknown"}), Reason::InputInvalid),
        (json!({"properties": {"a": {"pattern": "(a)\\1"}}}), Reason::InputInvalid),
        (json!({"patternProperties": {"(?=a)b": {}}}), Reason::InputInvalid),
        (json!({"$ref": "#/$defs/d0", "$defs": Value::Object(doubling.collect())}), Reason::LimitExceeded),
    ];
    for (schema, expected) in refused {
        assert_eq!(
            tenant.set_policy("Person", schema.clone()).await.map_err(|error| error.reason()),
            Err(expected),
            "{schema}"
        );
    }
    assert!(tenant.app.0.call(ListPoliciesRequest::default()).await.unwrap().policies.is_empty());

    let twice = json!({"allOf": [{"$ref": "#"}, {"$ref": "#"}]});
    tenant
        .set_policy("Tree", json!({"$id": "urn:example:tree", "properties": {"name": {"pattern": "^(a+)+$"}, "child": twice}}))
        .await
        .unwrap();
    let deep = |leaf: Value| (0..60).fold(leaf, |child, _| json!({"child": child}));
    tenant.create("Tree/deep", deep(json!({"name": "aaa"}))).await.unwrap();
    let hard = deep(json!({"name": format!("{}!", "a".repeat(5_000))}));
    assert!(violation(tenant.create("Tree/hard", hard).await).ends_with("/child/name"));
}

#[tokio::test]
async fn a_compliance_check_reports_the_records_valid_now_or_later() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let during = |id: &str, start: u64, end: u64| RecordInput {
        valid_time: Some(Interval { start, end: Some(end), ..Default::default() }),
        ..input(id, json!({}))
    };
    let (past, future) = (1_000_000_000_000_000, 4_000_000_000_000_000);
    let records = vec![during("Person/past", past, past + 9), during("Person/future", future, future + 9)];
    tenant.write(records).await.unwrap();
    tenant.create("Person/ana", json!({"name": "Ana"})).await.unwrap();
    let check = CheckComplianceRequest { label: "Person".into(), ..Default::default() };
    assert_eq!(reason(tenant.app.0.call(check.clone()).await), Reason::StateConflict);

    let trial = CheckComplianceRequest { json_schema: bytes(json!({"required": ["age"]})), ..check.clone() };
    assert_eq!(tenant.stats(&tenant.app.0.call(trial).await.unwrap().job_id).await["failing"], 2);
    tenant.set_policy("Person", adults()).await.unwrap();
    let stats = tenant.stats(&tenant.app.0.call(check).await.unwrap().job_id).await;
    assert_eq!([&stats["examined"], &stats["failing"]], [3, 1]);
    let example = &stats["examples"][0];
    assert_eq!(
        [&example["id"], &example["pointer"]],
        [&telha::graph::Id::named("Person/future").text(), "/name"]
    );
}
