//! Expectations, increments, append-only labels, protected targets, and relationships that could never show.

use futures_util::future;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::patching::{months, patch, since, timeline};
use crate::working::{parsed, reason};

fn delete(id: &str, start: u8) -> DeleteRecordRequest {
    DeleteRecordRequest { id: id.into(), valid_time: months(start, None), ..Default::default() }
}

fn link(from: &str, to: &str, valid_time: Option<Interval>) -> RelationshipStandalone {
    let (r#type, from_id, to_id) = ("INSURES".into(), from.into(), to.into());
    RelationshipStandalone { r#type, from_id, to_id, valid_time, ..Default::default() }
}

fn add(id: &str, start: u8, increments: Value) -> UpdateRecordRequest {
    UpdateRecordRequest { increments_json: bytes(increments), ..patch(id, start, json!({})) }
}

impl Tenant {
    async fn relate(&self, relationships: Vec<RelationshipStandalone>) -> telha::Result<Vec<String>> {
        Ok(self.app.0.call(BatchWriteRequest { relationships, ..Default::default() }).await?.relationship_ids)
    }

    async fn end(&self, deletes: Vec<DeleteRecordRequest>) -> telha::Result<()> {
        self.app.0.call(BatchWriteRequest { deletes, ..Default::default() }).await.map(drop)
    }
}

#[tokio::test]
async fn a_stale_expectation_is_a_conflict_before_any_other_refusal() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let read_at =
        tenant.write(vec![since("A/read", 1, json!({})), since("A/gone", 1, json!({}))]).await.unwrap();
    tenant.end(vec![delete("A/gone", 2)]).await.unwrap();
    let unchanged = |id: &str| Expectation { id: id.into(), expected_tx_time: Some(read_at), absent: false };
    let absent = |id: &str| Expectation { id: id.into(), expected_tx_time: None, absent: true };
    let batch =
        |expect| BatchWriteRequest { records: vec![input("A/new", json!({}))], expect, ..Default::default() };
    let holding = batch(vec![unchanged("A/read"), absent("A/gone"), absent("A/new")]);
    let keyed = BatchWriteRequest { idempotency_key: "once".into(), ..holding };
    assert_eq!(tenant.app.0.call(keyed.clone()).await.unwrap(), tenant.app.0.call(keyed).await.unwrap());
    assert_eq!(tenant.history("A/read").await.unwrap().len(), 1);

    assert_eq!(reason(tenant.app.0.call(batch(vec![unchanged("A/read")])).await), Reason::AlreadyExists);
    for stale in [unchanged("A/gone"), unchanged("A/never"), absent("A/read")] {
        let refusal = tenant.app.0.call(batch(vec![unchanged("A/read"), stale.clone()])).await.unwrap_err();
        assert_eq!(refusal.reason(), Reason::VersionConflict);
        assert!(refusal.to_string().starts_with(&format!("expect[1]: {:?}", stale.id)), "{refusal}");
    }
    let deletes = vec![DeleteRecordRequest { expected_tx_time: Some(read_at), ..delete("A/gone", 1) }];
    assert_eq!(
        reason(tenant.app.0.call(BatchWriteRequest { deletes, ..batch(vec![]) }).await),
        Reason::VersionConflict
    );
    for vague in [
        Expectation { absent: true, ..unchanged("A/read") },
        Expectation { absent: false, ..absent("A/read") },
    ] {
        assert_eq!(reason(tenant.app.0.call(batch(vec![vague])).await), Reason::InputInvalid);
    }
}

#[tokio::test]
async fn fifty_callers_draw_fifty_numbers_with_no_retry() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.create("Counter/invoice", json!({})).await.unwrap();
    let draw = async |caller: u64| {
        let client = server.client().await;
        let update =
            UpdateRecordRequest { valid_time: None, ..add("Counter/invoice", 1, json!({"last": 1})) };
        // With no key, the client makes each call once.
        let record = if caller.is_multiple_of(2) {
            client.call(update).await.unwrap().record.unwrap()
        } else {
            let batch =
                BatchWriteRequest { updates: vec![update], return_written: true, ..Default::default() };
            client.call(batch).await.unwrap().written.unwrap().updates.remove(0)
        };
        parsed(&record.properties_json)["last"].as_u64().unwrap()
    };
    let mut numbers = future::join_all((0..50).map(draw)).await;
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=50));
}

#[tokio::test]
async fn increments_are_exact_cover_their_whole_span_and_meet_only_numbers() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let state = |sum: Value, name: &str| json!({"cash": {"sum": sum}, "name": name});
    tenant
        .write(vec![since("A/1", 1, state(json!(0.1), "a")), since("A/1", 6, state(json!(5), "b"))])
        .await
        .unwrap();
    let both = UpdateRecordRequest {
        properties_json: bytes(json!({"name": "c"})),
        ..add("A/1", 3, json!({"cash": {"sum": 0.2}}))
    };
    tenant.app.0.call(both.clone()).await.unwrap();
    let expected =
        json!([[1, state(json!(0.1), "a")], [3, state(json!(0.3), "c")], [6, state(json!(5.2), "b")]]);
    assert_eq!(timeline(&tenant, "A/1").await, expected);

    for (wrong, expected) in [
        (add("A/1", 1, json!({"name": 1})), Reason::StateConflict),
        (add("A/1", 1, json!({"name": {"n": 1}})), Reason::StateConflict),
        (add("A/1", 1, json!({"n": "1"})), Reason::InputInvalid),
        (add("A/1", 1, json!({"cash.sum": 1})), Reason::InputInvalid),
        (add("A/1", 1, json!({"cash": {"sum": 1e60}})), Reason::InputInvalid),
        (
            UpdateRecordRequest { properties_json: bytes(json!({"cash": null})), ..both.clone() },
            Reason::InputInvalid,
        ),
        (UpdateRecordRequest { patch: false, ..both }, Reason::InputInvalid),
    ] {
        assert_eq!(reason(tenant.app.0.call(wrong.clone()).await), expected, "{wrong:?}");
    }
    assert_eq!(timeline(&tenant, "A/1").await, expected);
    let drawn = server
        .cli(&["patch", "A/1", "--increment", "cash.sum=-1.2", "--increment", "n=2", "--json"])
        .success();
    assert_eq!(parsed(drawn.as_bytes())["properties"], json!({"cash": {"sum": 4.0}, "n": 2, "name": "b"}));
}

#[tokio::test]
async fn a_batch_returns_what_it_wrote_and_the_same_again_to_a_retry() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.write(vec![since("A/1", 1, json!({"n": 1})), since("A/1", 6, json!({"n": 6}))]).await.unwrap();
    let spring = json!({"start": "2024-03-01", "end": "2024-04-01"});
    let batch = json!({
        "records": [{"id": "A/2", "labels": ["A"], "properties": {"n": 2}}, {"id": "A/3", "labels": ["A"]}],
        "updates": [
            {"id": "A/1", "patch": true, "increments": {"n": 10}},
            {"id": "A/1", "patch": true, "increments": {"n": 10}, "validTime": spring},
        ],
        "relationships": [{"type": "TO", "fromId": "A/1", "toId": "A/2", "properties": {"n": 3}}],
        "deletes": [{"id": "A/3"}],
        "expect": [{"id": "A/2", "absent": true}],
        "returnWritten": true,
        "idempotencyKey": "once",
    });
    let run = || parsed(server.cli(&["batch", &batch.to_string()]).success().as_bytes());
    let reply = run();
    let written = |list: &str, at: usize| &reply["written"][list][at];
    let numbers = [("records", 0), ("updates", 0), ("updates", 1), ("relationships", 0)];
    assert_eq!(numbers.map(|(list, at)| written(list, at)["properties"]["n"].clone()), [2, 16, 11, 3]);
    assert_eq!(
        (&written("records", 1)["deleted"], &reply["written"]["truncated"]),
        (&json!(true), &json!(false))
    );
    tenant.patch("A/1", json!({"n": 0})).await.unwrap();
    assert_eq!(run(), reply);

    let records =
        (0..5).map(|number| input(&format!("Large/{number}"), json!({"text": "x".repeat(900_000)})));
    let large = BatchWriteRequest { records: records.collect(), return_written: true, ..Default::default() };
    let written = tenant.app.0.call(large).await.unwrap().written.unwrap();
    assert_eq!((written.records.len(), written.truncated), (2, true));
}

#[tokio::test]
async fn a_record_of_an_append_only_label_is_changed_by_no_write_path() {
    let server = Server::start();
    // The first is published in one commit, and the second is staged.
    for count in [2, 2_500] {
        let tenant = Tenant::of(&server, &format!("t{count}")).await;
        let relabel = |id, start, label: &str| UpdateRecordRequest {
            labels: vec![label.into()],
            ..patch(id, start, json!({}))
        };
        tenant.write(vec![since("Person/was", 1, json!({})), since("Draft/1", 1, json!({}))]).await.unwrap();
        tenant.app.0.call(relabel("Person/was", 6, "Former")).await.unwrap();
        server
            .cli(&["schema", "policy", "set", "Person", "--append-only", "--tenant", &tenant.name])
            .success();
        tenant.app.0.call(relabel("Draft/1", 1, "Person")).await.unwrap();
        for _ in 0..2 {
            tenant.write(vec![since("Person/ana", 3, json!({"n": 1}))]).await.unwrap();
        }
        let earlier =
            RecordInput { valid_time: months(1, Some(2)), ..since("Person/ana", 1, json!({"n": 1})) };
        for refused in [
            tenant.patch("Person/ana", json!({"n": 2})).await.map(drop),
            tenant.write(vec![earlier]).await.map(drop),
            tenant.end(vec![delete("Person/ana", 9)]).await,
            tenant.app.0.call(relabel("Draft/1", 1, "Draft")).await.map(drop),
            tenant.app.0.call(patch("Person/was", 2, json!({"n": 2}))).await.map(drop),
            tenant.patch("Person/was", json!({"n": 2})).await.map(drop),
        ] {
            assert_eq!(reason(refused), Reason::PolicyViolation);
        }

        let rows = |first: usize, end: usize, n: u8| {
            (first..end).fold(format!("key,n\nfirst,{n}\n"), |csv, row| csv + &format!("p{row},1\n"))
        };
        for end in [count, count + 1] {
            assert_eq!(tenant.load("people", &rows(0, end, 1), json!({})).await.state(), JobState::Succeeded);
        }
        let usage = tenant.usage().await.0;
        for changed in [rows(0, count + 2, 2), rows(1, count + 2, 1)] {
            let job = tenant.load("people", &changed, json!({})).await;
            assert!(job.failure_reason.contains("is append-only"), "{job:?}");
            assert_eq!(job.failure_code, "policy_violation");
        }
        assert_eq!(tenant.usage().await.0, usage);

        let steps_json = bytes(json!([{"remove": {"path": "n"}}]));
        let remediate = RemediateRequest { label: "Person".into(), steps_json, ..Default::default() };
        assert_eq!(reason(tenant.admin.call(remediate).await), Reason::PolicyViolation);
        let migrate = MigrateSchemaRequest {
            label: "Person".into(),
            max_bytes: Some(99),
            steps_json: b"[]".into(),
            ..Default::default()
        };
        tenant.stats(&tenant.admin.call(migrate).await.unwrap().job_id).await;
        assert_eq!(reason(tenant.patch("Person/ana", json!({"n": 2})).await), Reason::PolicyViolation);
        tenant.erase("Person/ana").await;
        tenant.admin.call(DeletePolicyRequest { label: "Person".into() }).await.unwrap();
        tenant.patch("Person/first", json!({"n": 2})).await.unwrap();
    }
}

#[tokio::test]
async fn a_protected_target_is_deleted_only_where_nothing_reaches_it() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    server.cli(&["schema", "policy", "set", "INSURES", "--protect-target"]).success();
    assert_eq!(reason(tenant.set_policy("INSURES", json!({})).await), Reason::StateConflict);
    let records = ["Policy/1", "Policy/2", "Car/1", "Car/2", "Car/3", "Car/hub"];
    tenant.write(records.map(|id| since(id, 1, json!({}))).into()).await.unwrap();
    let links = [("Policy/1", "Car/1", Some(6)), ("Policy/1", "Car/2", None), ("Policy/2", "Car/3", None)];
    let ids =
        tenant.relate(links.map(|(from, to, end)| link(from, to, months(1, end))).into()).await.unwrap();

    let refusal = tenant.end(vec![delete("Car/1", 5)]).await.unwrap_err();
    assert!(
        refusal.reason() == Reason::PolicyViolation && refusal.to_string().contains(&ids[0]),
        "{refusal}"
    );
    tenant.end(vec![delete("Car/1", 6)]).await.unwrap();
    assert_eq!(
        reason(tenant.relate(vec![link("Policy/2", "Car/1", months(1, None))]).await),
        Reason::PolicyViolation
    );
    tenant.relate(vec![link("Policy/2", "Car/1", months(1, Some(6)))]).await.unwrap();
    assert_eq!(
        reason(tenant.end(vec![delete("Car/2", 3), delete(&ids[1], 4)]).await),
        Reason::PolicyViolation
    );
    tenant.end(vec![delete("Car/2", 3), delete(&ids[1], 3)]).await.unwrap();
    tenant.end(vec![delete("Car/3", 3), delete("Policy/2", 3)]).await.unwrap();

    // So many that the deletion is staged.
    for _ in 0..2 {
        tenant.relate(vec![link("Policy/1", "Car/hub", months(1, None)); 5_001]).await.unwrap();
    }
    assert_eq!(reason(tenant.end(vec![delete("Car/hub", 3)]).await), Reason::PolicyViolation);
    tenant.end(vec![delete("Car/hub", 3), delete("Policy/1", 3)]).await.unwrap();

    tenant.load("people", "key\nana\nbo\n", json!({})).await;
    tenant.create("Policy/3", json!({})).await.unwrap();
    tenant.relate(vec![link("Policy/3", "Person/ana", None)]).await.unwrap();
    let job = tenant.load("people", "key\nbo\n", json!({})).await;
    assert!(job.failure_reason.contains("protects it"), "{job:?}");
    server.cli(&["schema", "policy", "delete", "INSURES"]).success();
    assert_eq!(tenant.load("people", "key\nbo\n", json!({})).await.state(), JobState::Succeeded);
}

#[tokio::test]
async fn a_relationship_that_could_never_show_is_refused() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.write(vec![since("A/1", 3, json!({})), since("A/gone", 3, json!({}))]).await.unwrap();
    tenant.end(vec![delete("A/gone", 6)]).await.unwrap();
    for never in [link("A/1", "A/gone", None), link("A/gone", "A/1", months(6, Some(9)))] {
        let refusal = tenant.relate(vec![never]).await.unwrap_err();
        assert!(
            refusal.reason() == Reason::RecordDeleted && refusal.to_string().contains("A/gone"),
            "{refusal}"
        );
    }
    // They show in part, or once their ends are dated back, or at a source time before the deletion.
    let dated =
        RelationshipStandalone { source_record_time: Some(1), ..link("A/1", "A/gone", months(7, None)) };
    tenant
        .relate(vec![
            link("A/1", "A/gone", months(1, None)),
            link("A/1", "A/gone", months(1, Some(2))),
            dated,
        ])
        .await
        .unwrap();
}

#[tokio::test]
async fn a_misspelt_keyword_is_refused_wherever_a_schema_stands() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let draft_7 = "http://json-schema.org/draft-07/schema#";
    for (schema, pointer, hint) in [
        (json!({"requried": ["a"]}), "/requried", r#"did you mean "required""#),
        (
            json!({"properties": {"a": {"anyOf": [{}, {"minLenght": 1}]}}}),
            "/properties/a/anyOf/1/minLenght",
            "minLength",
        ),
        (json!({"$defs": {"a": {"items": {"typ": "string"}}}}), "/$defs/a/items/typ", "type"),
        (json!({"additionalItems": false}), "/additionalItems", "2020-12"),
        (json!({"$schema": draft_7, "prefixItems": [{}]}), "/prefixItems", "draft"),
    ] {
        let error = tenant.set_policy("A", schema).await.unwrap_err();
        assert_eq!(
            (error.reason(), error.details().pointer.as_deref()),
            (Reason::InputInvalid, Some(pointer))
        );
        assert!(error.to_string().contains(hint), "{error}");
    }
    let data = json!({"requried": 1});
    let sound =
        json!({"title": "A", "x-owner": data, "properties": {"requried": {"default": data, "enum": [data]}}});
    tenant.set_policy("A", sound).await.unwrap();
}

#[tokio::test]
async fn a_schema_and_append_only_are_set_apart_and_an_earlier_source_time_rewrites_nothing() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let put = async |date, properties| {
        tenant
            .write(vec![RecordInput { source_record_time: Some(date), ..since("A/1", 1, properties) }])
            .await
    };
    tenant.set_policy("A", json!({"required": ["t"]})).await.unwrap();
    server.cli(&["schema", "policy", "set", "A", "--append-only"]).success();
    assert_eq!(reason(put(1, json!({})).await), Reason::PolicyViolation);
    tenant.set_policy("A", json!({"required": ["t"], "title": "A"})).await.unwrap();
    for date in [1, 9] {
        put(date, json!({"t": 1})).await.unwrap();
    }
    assert_eq!(reason(put(2, json!({"t": 9})).await), Reason::PolicyViolation);
    server.cli(&["schema", "policy", "set", "A", "--no-append-only"]).success();
    put(2, json!({"t": 9})).await.unwrap();
    assert_eq!(reason(put(10, json!({})).await), Reason::PolicyViolation);
}

#[tokio::test]
async fn an_expectation_fails_once_an_erasure_has_changed_the_record() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let own = tenant.write(vec![since("Person/ana", 1, json!({"n": 0}))]).await.unwrap();
    let job = tenant.load("people", "key,n\nana,1\n", json!({})).await;
    tenant.erase_source(&job.source_id).await;
    let batch = |tx| BatchWriteRequest {
        records: vec![input("A/new", json!({}))],
        expect: vec![Expectation { id: "Person/ana".into(), expected_tx_time: Some(tx), absent: false }],
        ..Default::default()
    };
    assert_eq!(reason(tenant.app.0.call(batch(job.tx_time)).await), Reason::VersionConflict);
    tenant.app.0.call(batch(own)).await.unwrap();
}
