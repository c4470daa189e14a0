//! Vectors on every write path, and searches of them that are small enough to be exact.

use fastrand::Rng;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::harness::Server;
use crate::searching::*;
use crate::working::{Worker, parsed, reason};

impl Tenant {
    async fn vectors(&self, name: &str, more: Value) -> Value {
        let mut found =
            self.ask(with(json!({"ids": format!("Item/{name}"), "withVectors": true}), more)).await;
        Value::from_iter(
            found.records.remove(0).vectors.into_iter().map(|vector| (vector.name, vector.values)),
        )
    }

    async fn update(
        &self,
        name: &str,
        patch: bool,
        vectors: Vec<NamedVector>,
    ) -> telha::Result<UpdateRecordResponse> {
        let (id, properties_json) =
            (format!("Item/{name}"), json!({"name": name, "patch": patch}).to_string().into());
        self.app
            .0
            .call(UpdateRecordRequest { id, properties_json, patch, vectors, ..Default::default() })
            .await
    }

    async fn versions(&self, name: &str) -> usize {
        let request = GetHistoryRequest { id: format!("Item/{name}"), ..Default::default() };
        self.app.0.call(request).await.unwrap().versions.len()
    }
}

fn named(name: &str, values: &[f32]) -> NamedVector {
    NamedVector { name: name.into(), values: values.into() }
}

#[tokio::test]
async fn a_write_replaces_vectors_merges_them_or_keeps_them() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let now = async || tenant.vectors("a", json!({})).await;
    let first = tenant.write([item("a", json!({}), &[1.0, 0.5])]).await;
    assert!(tenant.ask(json!({"find": "Item"})).await.records[0].vectors.is_empty());

    tenant.write([item("a", json!({}), &[1.0, 0.5]), item("a", json!({}), &[])]).await;
    assert_eq!(tenant.versions("a").await, 1);
    tenant.write([item("a", json!({"other": 1}), &[])]).await;
    tenant.update("a", false, vec![]).await.unwrap();
    tenant.update("a", true, vec![]).await.unwrap();
    assert_eq!(now().await, json!({"embedding": [1.0, 0.5]}));

    tenant.update("a", true, vec![named("image", &[3.0])]).await.unwrap();
    assert_eq!(now().await, json!({"embedding": [1.0, 0.5], "image": [3.0]}));
    tenant.update("a", false, vector(&[0.0, 2.0])).await.unwrap();
    assert_eq!(now().await, json!({"embedding": [0.0, 2.0]}));
    tenant.write([item("a", json!({"patch": false}), &[0.0, 4.0])]).await;
    assert_eq!(now().await, json!({"embedding": [0.0, 4.0]}));
    assert_eq!(tenant.vectors("a", json!({"atTxTime": first})).await, json!({"embedding": [1.0, 0.5]}));
}

#[tokio::test]
async fn a_write_with_no_vectors_keeps_those_of_each_part_of_its_span() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let from = |start, properties, values: &[f32]| RecordInput {
        valid_time: during(start, None),
        ..item("a", properties, values)
    };
    tenant.write([from(2020, json!({}), &[1.0]), from(2022, json!({}), &[-1.0])]).await;
    tenant.write([from(2020, json!({}), &[])]).await;
    assert_eq!(tenant.versions("a").await, 2);
    tenant.write([from(2019, json!({"changed": true}), &[])]).await;
    for (at, value) in [(2019, 1.0), (2021, 1.0), (2023, -1.0)] {
        assert_eq!(
            tenant.vectors("a", json!({"atValidTime": year(at)})).await,
            json!({"embedding": [value]})
        );
    }
}

#[tokio::test]
async fn bad_vectors_are_refused_and_write_nothing() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.write([item("a", json!({}), &[1.0, 2.0])]).await;
    for (vectors, expected, words) in [
        (vector(&[1.0]), Reason::InputInvalid, "has 1 dimensions"),
        (vector(&[0.0, -0.0]), Reason::InputInvalid, "no direction"),
        (vector(&[]), Reason::InputInvalid, "no direction"),
        (vector(&[1.0, f32::NAN]), Reason::InputInvalid, "value 1 is not a finite"),
        (vector(&[f32::INFINITY, 1.0]), Reason::InputInvalid, "value 0 is not a finite"),
        (vec![named("", &[1.0])], Reason::InputInvalid, "cannot be empty"),
        (vec![named("x", &[1.0]), named("x", &[2.0])], Reason::InputInvalid, "two vectors"),
        (vec![named("long", &[1.0; 4097])], Reason::LimitExceeded, "4097; the limit is 4096"),
        ((0..17).map(|n| named(&n.to_string(), &[1.0])).collect(), Reason::LimitExceeded, "17"),
    ] {
        let fresh = RecordInput { vectors: vec![named("fresh", &[1.0])], ..item("b", json!({}), &[]) };
        let bad = RecordInput { vectors: vectors.clone(), ..item("c", json!({}), &[]) };
        let error = tenant.try_write(vec![fresh, bad]).await.unwrap_err();
        assert!(
            error.to_string().starts_with("records[1]: ") && error.to_string().contains(words),
            "{error}"
        );
        assert_eq!([error.reason(), reason(tenant.update("a", true, vectors).await)], [expected; 2]);
    }
    assert_eq!(tenant.names(json!({})).await, ["a"]);
    tenant.update("a", true, vec![named("fresh", &[1.0, 1.0, 1.0])]).await.unwrap();

    for (query, pointer) in [
        (near(&[1.0]), "/vector"),
        (near(&[0.0, 0.0]), "/vector/near"),
        (json!({"vector": {"near": [1e300, 1]}}), "/vector/near"),
        (json!({"vector": {"near": [1, "2"]}}), "/vector/near/1"),
        (json!({"vector": {}}), "/vector"),
        (json!({"vector": {"near": [1, 1], "text": "both"}}), "/vector"),
        (with(near(&[1.0, 1.0]), json!({"orderBy": {"field": "name"}})), "/orderBy"),
        (with(near(&[1.0, 1.0]), json!({"duringValidTime": {}})), "/duringValidTime"),
        (with(near(&[1.0, 1.0]), json!({"of": "relationships"})), "/vector"),
        (words(" "), "/text/query"),
    ] {
        let error = tenant.try_ask(query.clone()).await.unwrap_err();
        assert_eq!(
            (error.reason(), error.details().pointer.as_deref()),
            (Reason::QueryInvalid, Some(pointer)),
            "{query}"
        );
    }
}

#[tokio::test]
async fn scores_are_cosines_whatever_the_size_of_the_values() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let vectors = [
        ("huge", [f32::MAX, f32::MAX]),
        ("tiny", [1e-45, 0.0]),
        ("opposite", [-2.0, 0.0]),
        ("across", [0.0, 1.0]),
    ];
    tenant.write(vectors.map(|(name, values)| item(name, json!({}), &values))).await;
    for exact in [false, true] {
        let found = tenant.ask(json!({"vector": {"near": [1e-40, 0], "exact": exact}})).await;
        assert_eq!(Vec::from_iter(found.records.iter().map(name)), ["tiny", "huge", "across", "opposite"]);
        for (score, expected) in found.primary_scores.iter().zip([1.0, 0.5f64.sqrt(), 0.0, -1.0]) {
            assert!((score - expected).abs() < 1e-12, "{score}");
        }
    }
}

#[tokio::test]
async fn submissions_carry_vectors_and_the_command_line_round_trips_them() {
    let server = Server::start();
    let (tenant, worker) = (Tenant::of(&server, "default").await, Worker::of(&server).await);
    let node = |name: &str, vectors: Value| json!({"id": format!("Item/{name}"), "labels": ["Item"], "properties": {"name": name}, "vectors": vectors});
    let ingest = async |content: &str, nodes: Value| {
        let job_id = tenant.app.ingest("items", content).await.job_id;
        let job = worker.lease().await;
        let error = worker
            .submit(&job, &json!({"nodes": [node("z", json!({"embedding": [1, "2"]}))]}))
            .await
            .unwrap_err();
        assert_eq!(error.details().pointer.as_deref(), Some("/nodes/0/vectors/embedding"));
        worker.submit(&job, &json!({"nodes": nodes})).await.unwrap();
        let stats = parsed(&tenant.app.succeeded(&job_id).await.stats_json);
        ["added", "changed", "unchanged", "setAside"].map(|key| stats[key].as_u64().unwrap())
    };
    let [x, y] = [[1, 0], [0, 1]].map(|values| json!({"embedding": values}));
    assert_eq!(
        ingest("1", json!([node("a", x.clone()), node("b", x), node("c", json!({"embedding": [1]}))])).await,
        [2, 0, 0, 1]
    );
    assert_eq!(ingest("2", json!([node("a", Value::Null), node("b", y)])).await, [0, 1, 1, 0]);
    assert_eq!(tenant.names(near(&[0.1, 1.0])).await, ["b", "a"]);

    let printed = server.cli(&["query", "--json", r#"{"ids": "Item/b", "withVectors": true}"#]).success();
    assert_eq!(parsed(printed.as_bytes())["vectors"], json!({"embedding": [0.0, 1.0]}));
    server.cli_with_input(&["put", "--tenant", "copy"], printed.as_bytes()).success();
    assert_eq!(Tenant::of(&server, "copy").await.ask(near(&[0.0, 1.0])).await.primary_scores, [1.0]);
}

#[tokio::test]
async fn hits_are_expanded_as_the_graph_stood_and_a_walk_can_choose_the_candidates() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    let linked = |name, target: &str, values: &[f32], valid_time| RecordInput {
        relationships: vec![RelationshipInput {
            r#type: "CITES".into(),
            target_id: format!("Item/{target}"),
            valid_time,
            ..Default::default()
        }],
        valid_time: during(2000, None),
        ..item(name, json!({}), values)
    };
    let records = [
        linked("a", "old", &[1.0, 0.0], during(2000, Some(2010))),
        linked("a", "new", &[1.0, 0.0], during(2010, None)),
        linked("old", "new", &[1.0, 2.0], None),
        linked("new", "new", &[1.0, 1.0], None),
    ];
    tenant.write(records).await;
    for (at, cited) in [(2005, "old"), (2015, "new")] {
        let query = with(near(&[1.0, 0.0]), json!({"limit": 1, "atValidTime": year(at)}));
        let found = tenant.ask(with(query.clone(), json!({"expand": {"type": "CITES"}}))).await;
        assert_eq!([name(&found.records[0]), name(&found.related[0].records[0])], ["a", cited]);
        assert_eq!(tenant.names(with(query, json!({"reachableFrom": {"ids": "Item/a"}}))).await, [cited]);
    }
}

#[tokio::test]
async fn hits_too_large_for_one_page_come_in_order_over_several() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant
        .write((0..12).map(|n| item(n, json!({"bulk": "x".repeat(900_000)}), &[1.0, (n / 2) as f32])))
        .await;
    let query = with(near(&[1.0, 0.0]), json!({"limit": 10}));
    let first = tenant.ask(query.clone()).await;
    assert_eq!((first.records.len(), first.primary_scores.len()), (3, 3));
    tenant.write([item("later", json!({}), &[1.0, 1.5])]).await;
    let second = tenant.ask(with(query.clone(), json!({"cursor": first.next_cursor}))).await;
    assert_eq!(Vec::from_iter(second.records.iter().map(name)), ["3", "4", "5"]);
    let all = tenant.app.records(query).await.unwrap();
    assert_eq!(Vec::from_iter(all.iter().map(name)), ["0", "1", "2", "3", "later", "4", "5", "6", "7", "8"]);
}

#[tokio::test]
async fn the_same_text_and_vectors_in_two_tenants_stay_apart() {
    let server = Server::start();
    let [ours, theirs, empty] =
        [Tenant::of(&server, "a").await, Tenant::of(&server, "b").await, Tenant::of(&server, "c").await];
    let same = |name: &str| item(name, json!({"text": "red apple"}), &[1.0, 2.0]);
    for (tenant, name) in [(&ours, "ours"), (&theirs, "theirs")] {
        tenant.index(IndexKind::Text, &["text"]).await;
        tenant.write([same(name)]).await;
    }
    let exact = json!({"vector": {"near": [1, 2], "exact": true}});
    for (round, query) in [near(&[1.0, 2.0]), exact, words("apple"), with(near(&[1.0, 2.0]), words("apple"))]
        .into_iter()
        .enumerate()
    {
        let before = ours.ask(query.clone()).await;
        theirs.write((0..20).map(|n| same(&format!("theirs {round} {n}")))).await;
        assert!(theirs.names(query.clone()).await.iter().all(|name| name.starts_with("theirs")));
        let after = ours.ask(query.clone()).await;
        assert_eq!(Vec::from_iter(after.records.iter().map(name)), ["ours"]);
        assert_eq!(after.primary_scores, before.primary_scores);
        assert!(empty.names(query).await.is_empty());
    }
}

/// Searches come between the writes, so the indexes are grown piece by piece.
#[tokio::test]
async fn searches_agree_with_plain_queries_after_random_writes() {
    const COLOURS: [&str; 4] = ["red", "green", "blue", "grey"];
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.index(IndexKind::Text, &["text"]).await;
    let (mut random, mut commits, mut hits) = (Rng::with_seed(8), Vec::new(), 0);
    for _ in 0..160 {
        let (id, start) = (random.u8(..8), random.i16(2000..2010));
        let valid_time =
            during(start, random.bool().then(|| start + random.i16(1..5))).filter(|_| random.u8(..5) > 0);
        let values = [random.f32() - 0.5, 0.1].map(|value| (value * 8.0).ceil());
        let values = if random.u8(..4) == 0 { &[][..] } else { &values };
        let mut record = item(id, json!({"text": random.choice(COLOURS), "odd": random.bool()}), values);
        record.labels = vec![if random.u8(..6) == 0 { "Other" } else { "Item" }.into()];
        (record.valid_time, record.source_record_time) =
            (valid_time, random.bool().then(|| year(random.i16(2000..2010))));
        let (mut batch, id) = (BatchWriteRequest::default(), format!("Item/{id}"));
        match random.u8(..6) {
            0 => batch.deletes.push(DeleteRecordRequest { id, valid_time, ..Default::default() }),
            kind @ (1 | 2) => {
                let RecordInput { properties_json, vectors, .. } = record;
                batch.updates.push(UpdateRecordRequest {
                    id,
                    properties_json,
                    vectors,
                    valid_time,
                    patch: kind == 1,
                    ..Default::default()
                });
            }
            _ => batch.records.push(record),
        }
        match tenant.app.0.call(batch).await {
            Ok(written) => commits.push(written.tx_time),
            Err(error) => assert!(matches!(
                error.reason(),
                Reason::NotFound | Reason::RecordDeleted | Reason::StateConflict
            )),
        }

        let query = json!({
            "find": "Item",
            "where": random.bool().then(|| json!({"odd": true})),
            "atValidTime": random.bool().then(|| year(random.i16(2000..2015))),
            "atTxTime": random.choice(&commits).filter(|_| random.bool()),
            "atSourceTime": (random.u8(..4) == 0).then(|| year(random.i16(2000..2010))),
        });
        let rows = tenant.ask(with(query.clone(), json!({"withVectors": true}))).await.records;
        let target = [random.f32() - 0.5, random.f32() - 0.5];
        let mut expected: Vec<_> =
            rows.iter().flat_map(|row| &row.vectors).map(|vector| cosine(&vector.values, &target)).collect();
        expected.sort_by(|left, right| right.total_cmp(left));
        expected.truncate(3);
        let scores =
            tenant.ask(with(query.clone(), with(near(&target), json!({"limit": 3})))).await.primary_scores;
        assert_eq!(scores.len(), expected.len(), "{query}");
        assert!(
            scores.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-9),
            "{query}"
        );

        let colour = random.choice(COLOURS).unwrap();
        let mut expected: Vec<_> =
            rows.iter().filter(|row| parsed(&row.properties_json)["text"] == colour).map(name).collect();
        let mut found = tenant.names(with(query.clone(), words(colour))).await;
        [&mut expected, &mut found].into_iter().for_each(|names| names.sort());
        assert_eq!(found, expected, "{query}");
        hits += found.len().min(scores.len());
    }
    assert!(hits > 25, "{hits}");
}
