//! What a patch keeps, joins and refuses.

use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::time::{format_micros, interval, parse_text};

use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::working::parsed;

const ID: &str = "Person/ana";

/// Of 2024, from the start of one month until that of another.
pub fn months(start: u8, end: Option<u8>) -> Option<Interval> {
    let micros = |month| parse_text(&format!("2024-{month:02}-01")).unwrap();
    Some(interval(Some(micros(start)), end.map(micros)))
}

fn month(micros: u64) -> u8 {
    format_micros(micros as i64)[5..7].parse().unwrap()
}

pub fn patch(id: &str, start: u8, properties: Value) -> UpdateRecordRequest {
    let (id, properties_json, valid_time) = (id.into(), bytes(properties), months(start, None));
    UpdateRecordRequest { id, properties_json, valid_time, patch: true, ..Default::default() }
}

pub fn since(id: &str, start: u8, properties: Value) -> RecordInput {
    RecordInput { valid_time: months(start, None), upsert: true, ..input(id, properties) }
}

/// Each span's first month and properties.
pub async fn timeline(tenant: &Tenant, id: &str) -> Value {
    let spans = tenant.app.records(json!({"ids": [id], "duringValidTime": {}})).await.unwrap();
    spans
        .iter()
        .map(|span| json!([month(span.valid_time.unwrap().start), parsed(&span.properties_json)]))
        .collect()
}

/// What stopped, and in which month.
async fn stops(tenant: &Tenant, request: UpdateRecordRequest) -> Value {
    let stops = tenant.app.0.call(request).await.unwrap().stops.into_iter();
    let name =
        |stop: &PatchStop| stop.property.clone().or(stop.vector.clone()).unwrap_or("the labels".into());
    stops.map(|stop| json!([name(&stop), month(stop.stop_time)])).collect()
}

#[tokio::test]
async fn each_property_holds_until_its_own_next_change_and_the_reply_says_where() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let state = |premium, city, tags: &[&str]| json!({"premium": premium, "home": {"city": city, "zip": 1}, "tags": tags});
    tenant.write(vec![since(ID, 1, state(100, "A", &[]))]).await.unwrap();
    assert_eq!(stops(&tenant, patch(ID, 6, json!({"premium": 300}))).await, json!([]));
    assert_eq!(stops(&tenant, patch(ID, 9, json!({"home": {"city": "C"}}))).await, json!([]));
    let gap = DeleteRecordRequest { id: ID.into(), valid_time: months(4, Some(5)), ..Default::default() };
    tenant.app.0.call(gap).await.unwrap();

    let changes = json!({"premium": 150, "home": {"city": "B"}, "tags": ["x"]});
    let keyed = UpdateRecordRequest { idempotency_key: "once".into(), ..patch(ID, 3, changes) };
    for _ in 0..2 {
        assert_eq!(stops(&tenant, keyed.clone()).await, json!([["premium", 6], ["home.city", 9]]));
    }
    let expected = [(3, 150, "B"), (5, 150, "B"), (6, 300, "B"), (9, 300, "C")]
        .map(|(start, premium, city)| json!([start, state(premium, city, &["x"])]));
    assert_eq!(timeline(&tenant, ID).await.as_array().unwrap()[1..], expected);

    let premiums = async || -> Value {
        let spans = timeline(&tenant, ID).await;
        spans.as_array().unwrap().iter().map(|span| json!([span[0], span[1]["premium"]])).collect()
    };
    let bounded =
        UpdateRecordRequest { valid_time: months(5, Some(7)), ..patch(ID, 5, json!({"premium": 7})) };
    assert_eq!(stops(&tenant, bounded).await, json!([]));
    assert_eq!(premiums().await, json!([[1, 100], [3, 150], [5, 7], [7, 300], [9, 300]]));
    let all = UpdateRecordRequest { overwrite_later: true, ..patch(ID, 3, json!({"premium": 8})) };
    assert_eq!(stops(&tenant, all).await, json!([]));
    assert_eq!(premiums().await, json!([[1, 100], [3, 8], [5, 8], [9, 8]]));
}

#[tokio::test]
async fn the_labels_each_vector_and_a_value_in_the_way_count_as_properties() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let vector = |name: &str, value| NamedVector { name: name.into(), values: vec![value] };
    let change = |start, properties, labels: &[&str], vectors| UpdateRecordRequest {
        labels: labels.iter().map(|label| label.to_string()).collect(),
        vectors,
        ..patch(ID, start, properties)
    };
    tenant.write(vec![since(ID, 1, json!({}))]).await.unwrap();
    stops(&tenant, change(5, json!({}), &["Person", "Former"], vec![])).await;
    stops(&tenant, change(7, json!({}), &[], vec![vector("b", 7.0)])).await;
    stops(&tenant, change(9, json!({"home": "none"}), &[], vec![])).await;
    let vectors = vec![vector("b", 3.0), vector("a", 3.0)];
    let early = change(3, json!({"home": {"city": "B"}}), &["Person", "Lead"], vectors);
    assert_eq!(stops(&tenant, early).await, json!([["the labels", 5], ["b", 7], ["home.city", 9]]));

    let query = json!({"ids": [ID], "duringValidTime": {}, "withVectors": true});
    let spans = tenant.app.records(query).await.unwrap().into_iter().skip(1).map(|span| {
        let values = Vec::from_iter(span.vectors.iter().map(|vector| vector.values[0] as u8));
        json!([span.labels[1], values, parsed(&span.properties_json)["home"]])
    });
    let home = json!({"city": "B"});
    assert_eq!(
        spans.collect::<Value>(),
        json!([
            ["Lead", [3, 3], home],
            ["Former", [3, 3], home],
            ["Former", [3, 7], home],
            ["Former", [3, 7], "none"]
        ])
    );
}

#[tokio::test]
async fn a_patch_that_changes_nothing_writes_nothing_and_equal_neighbours_join() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.write(vec![since(ID, 1, json!({"n": 1}))]).await.unwrap();
    let idle = tenant.app.0.call(patch(ID, 3, json!({"n": 1, "gone": null}))).await.unwrap().record.unwrap();
    assert_eq!((idle.valid_time, tenant.history(ID).await.unwrap().len()), (months(1, None), 1));

    stops(&tenant, patch(ID, 6, json!({"n": 2}))).await;
    stops(&tenant, patch(ID, 3, json!({"n": 2}))).await;
    assert_eq!(timeline(&tenant, ID).await, json!([[1, {"n": 1}], [3, {"n": 2}]]));
    stops(&tenant, patch(ID, 3, json!({"n": 1}))).await;
    assert_eq!(timeline(&tenant, ID).await, json!([[1, {"n": 1}]]));
    assert_eq!(tenant.history(ID).await.unwrap().len(), 6);
}

#[tokio::test]
async fn a_row_that_a_patch_is_joined_to_stays_its_sources() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let options = json!({"validFrom": "2024-01-01"});
    tenant.load("people", "key,n\nana,1\nbo,1\n", options.clone()).await;
    stops(&tenant, patch(ID, 6, json!({"n": 2}))).await;
    stops(&tenant, patch(ID, 6, json!({"n": 1}))).await;
    let row = json!({"key": "ana", "n": 1});
    assert_eq!(timeline(&tenant, ID).await, json!([[1, row]]));
    tenant.load("people", "key,n\nbo,1\n", options).await;
    assert_eq!(timeline(&tenant, ID).await, json!([[6, row]]));
}

#[tokio::test]
async fn operators_and_paths_are_refused_with_guidance_and_the_command_line_says_where_it_stopped() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.write(vec![since(ID, 1, json!({"n": 1, "address": {"geo": {}}, "$set": 1}))]).await.unwrap();
    for (wrong, pointer, hint) in [
        (json!({"$inc": {"n": 1}}), "/$inc", "increments"),
        (json!({"n": {"$set": 2}}), "/n/$set", "values"),
        (json!({"$max": {"n": 2}}), "/$max", "values"),
        (json!({"address.city": "Porto"}), "/address.city", r#"{"address": {"city""#),
        (json!({"address": {"geo.x": 1}}), "/address/geo.x", r#"{"geo": {"x""#),
    ] {
        let error = tenant.patch(ID, wrong).await.unwrap_err();
        assert_eq!(
            (error.reason(), error.details().pointer.as_deref()),
            (Reason::InputInvalid, Some(pointer))
        );
        assert!(error.details().guidance.as_ref().unwrap().contains(hint), "{error:?}");
    }
    stops(&tenant, patch(ID, 1, json!({"$set": null, "address": null, "n.b": 1}))).await;

    let run = |more: &[&str]| server.cli(&[&["patch", ID], more].concat());
    run(&[r#"{"n": 3}"#, "--valid-from", "2024-06-01"]).success();
    let early = run(&[r#"{"n": 2}"#, "--valid-from", "2024-03-01"]);
    assert!(early.stderr.contains("of n stops at 2024-06-01"), "{early:?}");
    let early = parsed(run(&[r#"{"n": 4}"#, "--valid-from", "2024-03-01", "--json"]).success().as_bytes());
    assert_eq!(early["stops"][0]["stopTime"], "2024-06-01T00:00:00Z");
    run(&[r#"{"n": 5}"#, "--valid-from", "2024-03-01", "--overwrite-later"]).success();
    assert_eq!(timeline(&tenant, ID).await, json!([[1, {"n": 1, "n.b": 1}], [3, {"n": 5, "n.b": 1}]]));
}

#[tokio::test]
async fn a_span_that_a_patch_is_joined_to_keeps_its_date() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let (february, state) = (months(2, Some(3)), |p: u16| json!({"p": p}));
    let expected = json!([[1, state(100)], [2, state(120)], [3, state(100)]]);
    let between = tenant.write(vec![since("A/1", 1, state(100))]).await.unwrap();
    tenant
        .write(vec![RecordInput { source_record_time: Some(1), ..since("A/2", 1, state(100)) }])
        .await
        .unwrap();
    for id in ["A/1", "A/2"] {
        stops(&tenant, patch(id, 6, state(300))).await;
        stops(&tenant, patch(id, 6, state(100))).await;
    }
    let put = RecordInput {
        valid_time: february,
        source_record_time: Some(between + 1),
        ..since("A/1", 2, state(120))
    };
    tenant.write(vec![put]).await.unwrap();
    assert_eq!(timeline(&tenant, "A/1").await, expected);

    let dated = |valid_time| UpdateRecordRequest {
        valid_time,
        source_record_time: Some(2),
        ..patch("A/2", 2, state(120))
    };
    assert_eq!(
        tenant.app.0.call(dated(months(7, Some(8)))).await.unwrap_err().reason(),
        Reason::StateConflict
    );
    stops(&tenant, dated(february)).await;
    assert_eq!(timeline(&tenant, "A/2").await, expected);
}
