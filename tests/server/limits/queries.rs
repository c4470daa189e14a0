use futures_util::future::try_join_all;
use telha::limits::*;

use super::*;
use crate::working::{App, FORMAT, Worker, next, parsed};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn of_queries() {
    let trial = Trial::start(MEMORY_BYTES).await;
    let id = trial.create(vec![record("A", r#"{"a": "x"}"#)]).await.unwrap().ids.remove(0);
    let filtered = async |filter: String| trial.ask(format!(r#"{{"where":{filter}}}"#)).await;
    trial
        .edge("a query", QUERY_BYTES, 15 * MIB, async |bytes| {
            filtered(object_of(bytes - r#"{"where":}"#.len())).await
        })
        .await;
    trial
        .edge("depth", JSON_DEPTH, 150_000, async |depth| filtered(nested(depth - 1, r#"{"a":"#, "1")).await)
        .await;
    trial
        .edge("a path", PATH_BYTES, MIB - 100, async |bytes| {
            filtered(json!({letters(bytes): 1}).to_string()).await
        })
        .await;
    trial
        .edge("numbers in a path", NUMBERS_PER_PATH, 500, async |count| {
            filtered(json!({format!("a{}", ".0".repeat(count)): 1}).to_string()).await
        })
        .await;
    trial
        .edge("steps to select", STEPS_PER_SELECT, 200_000, async |count| {
            trial.ask(json!({"select": vec!["a"; count]})).await
        })
        .await;
    let matching = async |count, pattern: String| {
        filtered(format!(r#"{{"$or":{}}}"#, list(count, json!({"a": {"$regex": pattern}})))).await
    };
    trial.edge("patterns", PATTERNS_PER_QUERY, 40_000, async |count| matching(count, "x".into()).await).await;
    trial.edge("a pattern", PATTERN_BYTES, MIB - 100, async |bytes| matching(1, letters(bytes)).await).await;
    let repeated = async |count| matching(1, format!("(x{{1000}}){{{count}}}")).await;
    trial.sides("a compiled pattern", COMPILED_PATTERN_BYTES, 40, &[1_000_000], repeated).await;

    trial
        .edge("a page", PAGE_ROWS, u32::MAX as usize, async |limit| trial.ask(json!({"limit": limit})).await)
        .await;
    let far = u32::MAX as usize;
    trial
        .edge("a page of history", PAGE_ROWS, far, async |limit| {
            call(&trial.app, GetHistoryRequest { id: id.clone(), limit: limit as u32, ..Default::default() })
                .await
        })
        .await;
    trial
        .edge("a page of jobs", PAGE_ROWS, far, async |limit| {
            call(&trial.app, ListJobsRequest { limit: limit as u32, ..Default::default() }).await
        })
        .await;
    trial
        .edge("a page of labels", PAGE_ROWS, far, async |limit| {
            call(&trial.app, DescribeLabelsRequest { limit: limit as u32, ..Default::default() }).await
        })
        .await;
    let compared = async |limit| {
        let compare_json = json!({"baseline": {}, "comparison": {}, "limit": limit}).to_string().into();
        call(&trial.app, CompareRequest { compare_json }).await
    };
    trial.edge("a page of differences", PAGE_ROWS, far, compared).await;

    trial.edge("hops", HOPS, far, async |depth| trial.ask(json!({"expand": [{"depth": depth}]})).await).await;
    trial
        .edge("hops to reach", HOPS, far, async |depth| {
            trial.ask(json!({"reachableFrom": {"ids": [id], "depth": depth}})).await
        })
        .await;
    trial
        .edge("a walk's rows", PAGE_ROWS, far, async |limit| {
            trial.ask(json!({"expand": [{"limit": limit}]})).await
        })
        .await;
    trial
        .edge("walks", WALKS_PER_QUERY, 300_000, async |count| {
            trial.ask(format!(r#"{{"expand":{}}}"#, list(count, "{}"))).await
        })
        .await;
    let ordered =
        async |count| trial.ask(format!(r#"{{"orderBy":{}}}"#, list(count, r#"{"field":"a"}"#))).await;
    trial.edge("orderBy", FIELDS_PER_CLAUSE, 70_000, ordered).await;
    trial
        .edge("groupBy", FIELDS_PER_CLAUSE, 70_000, async |count| {
            trial.ask(json!({"aggregate": {"groupBy": names(count)}})).await
        })
        .await;
    let metrics = |count, metric: Value| json!({"aggregate": {"metrics": Value::from_iter(names(count).into_iter().map(|name| (name, metric.clone())))}});
    trial
        .edge("metrics", FIELDS_PER_CLAUSE, 30_000, async |count| {
            trial.ask(metrics(count, json!({"$count": {}}))).await
        })
        .await;
    trial.create(vec![record("Long", object_of(MIB - 100))]).await.unwrap();
    trial
        .sides("a group", PAGE_BYTES, 3, &[4, FIELDS_PER_CLAUSE], async |count| {
            trial.ask(metrics(count, json!({"$max": "title"}))).await
        })
        .await;

    // Every field holds the one long text.
    trial.create(vec![record("Deep", nested(62, r#"{"a":"#, &object_of(MIB - 1_000))); 3]).await.unwrap();
    let paths = |count| (1..=count).map(|length| vec!["a"; length].join("."));
    let grouped = async |count| {
        trial.ask(json!({"find": "Deep", "aggregate": {"groupBy": Vec::from_iter(paths(count))}})).await
    };
    trial.sides("a group's fields", PAGE_BYTES, 3, &[4, 62], grouped).await;
    let sorted = async |count| {
        trial.ask(json!({"find": "Deep", "orderBy": Value::from_iter(paths(count).map(|path| json!({"field": path})))})).await
    };
    trial.sides("a row's fields to sort by", PAGE_BYTES, 3, &[4, 62], sorted).await;

    let searched = async |find: Vec<String>, bytes| {
        trial.ask(json!({"find": find, "text": {"query": "a ".repeat(bytes)[..bytes]}})).await
    };
    trial
        .edge("a search's text", SEARCH_TEXT_BYTES, MIB - 100, async |bytes| {
            searched(vec!["Passage".into()], bytes).await
        })
        .await;
    let index = |label| CreateIndexRequest {
        label,
        kind: IndexKind::Text.into(),
        fields: vec!["a".into()],
        ..Default::default()
    };
    try_join_all(names(100).into_iter().map(|label| call(&trial.admin, index(label)))).await.unwrap();
    trial
        .edge("indexes searched", INDEXES_PER_SEARCH, 100, async |count| searched(names(count), 1).await)
        .await;
    let near = async |count| trial.ask(format!(r#"{{"vector":{{"near":{}}}}}"#, list(count, 1))).await;
    trial.edge("dimensions searched", VECTOR_DIMENSIONS, 500_000, near).await;
    let watch = async |count| {
        trial.app.stream(WatchChangesRequest { labels: names(count), ..Default::default() }).await
    };
    trial.edge("labels watched", LABELS_PER_WATCH, 400_000, watch).await;
    trial.finish();
}

/// Every limit of one version at once: labels, properties, bytes, provenance and vectors.
#[tokio::test]
async fn the_largest_records_come_back_through_every_read() {
    let trial = Trial::start(MEMORY_BYTES).await;
    let (app, worker) = (App(trial.app.clone()), Worker::of(&trial.server).await);
    let labels = Vec::from_iter((0..LABELS_PER_RECORD).map(|number| format!("{number:0NAME_BYTES$}")));
    let span = json!({"start": 0, "end": 1, "locator": parsed(object_of(LOCATORS_PER_RECORD_BYTES / SPANS_PER_RECORD).as_bytes())});
    let vectors = Value::from_iter(
        names(VECTORS_PER_RECORD).into_iter().map(|name| (name, vec![1; VECTOR_DIMENSIONS])),
    );
    let ids = ["A/0", "A/1", "A/2"];
    let node = |id| json!({"id": id, "labels": labels, "vectors": vectors, "spans": Vec::from_iter(0..SPANS_PER_RECORD)});
    let edges = [1, 2].map(|to| json!({"type": "TO", "from": 0, "to": to}));
    app.upload("large", FORMAT, json!({}), b"x").await.unwrap();
    let submission =
        json!({"text": "x", "spans": vec![span; SPANS_PER_RECORD], "nodes": ids.map(node), "edges": edges});
    worker.submit(&worker.lease().await, &submission).await.unwrap();
    let mut commits = Vec::new();
    for last in ["1", "2"] {
        let patch = |id: &str| {
            UpdateRecordRequest {
            id: id.into(),
            patch: true,
            properties_json: json!({"title": letters(MIB - 700_000) + id + last, "same": letters(697_000), letters(1_000): {"$bytes": ""}}).to_string().into(),
            ..Default::default()
        }
        };
        for id in ids {
            commits.push(call(&trial.app, patch(id)).await.unwrap().record.unwrap().tx_time);
        }
    }

    let [baseline, comparison] = [commits[2], commits[5]].map(|tx_time| json!({"atTxTime": tx_time}));
    let compare_json = json!({"baseline": baseline, "comparison": comparison}).to_string().into();
    let delta = call(&trial.app, CompareRequest { compare_json }).await.unwrap().delta_json;
    assert!(delta.len() > PAGE_BYTES && parsed(&delta)["modified"][0]["changes"][0]["path"] == "title");

    let by_title = json!([{"field": "same"}, {"field": "title"}]);
    let metrics = json!({"a": {"$max": "title"}, "b": {"$max": "same"}});
    for mut query in [
        json!({"withVectors": true, "expand": [{"edges": true}, {"direction": "in"}]}),
        json!({"withVectors": true, "orderBy": by_title}),
        json!({"withVectors": true, "vector": {"name": "n0", "near": vec![1; VECTOR_DIMENSIONS]}}),
        json!({"aggregate": {"groupBy": ["same", "title"], "metrics": metrics}, "orderBy": by_title}),
    ] {
        let mut rows = 0;
        loop {
            let page =
                trial.ask(&query).await.unwrap_or_else(|error| panic!("{error}: {:.100}", query.to_string()));
            rows += page.records.len()
                + serde_json::from_slice::<Vec<Value>>(&page.aggregates_json)
                    .map_or(0, |groups| groups.len());
            let Some(cursor) = page.next_cursor else { break };
            query["cursor"] = cursor.into();
        }
        assert_eq!(rows, ids.len());
    }
    let mut history = trial.app.pages(GetHistoryRequest { id: "A/0".into(), ..Default::default() });
    while let Some(page) = history.next_page().await.unwrap() {
        assert!(page.encoded_len() < MESSAGE_BYTES);
    }
    let mut changes = trial.app.stream(WatchChangesRequest::default()).await.unwrap();
    loop {
        let message = next(&mut changes).await;
        assert!(message.encoded_len() < MESSAGE_BYTES);
        if message.caught_up {
            break;
        }
    }
    trial.finish();
}
