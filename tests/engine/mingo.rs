//! `where` against mingo, an independent implementation of MongoDB's filters.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use fastrand::Rng;
use serde_json::{Value, json};
use telha::settings::Settings;

use crate::rig::Rig;

const SCRIPT: &str = r#"
const { Query } = require("mingo");
const { filters, documents } = JSON.parse(require("fs").readFileSync(0, "utf8"));
const matching = (query) => documents.filter((document) => query.test(document)).map((document) => document.i);
console.log(JSON.stringify(filters.map((filter) => matching(new Query(filter)))));
"#;

fn mingo(filters: &[Value], documents: &[Value]) -> Vec<BTreeSet<u64>> {
    let mut node = Command::new("node")
        .args(["-e", SCRIPT])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    node.stdin
        .take()
        .unwrap()
        .write_all(json!({"filters": filters, "documents": documents}).to_string().as_bytes())
        .unwrap();
    serde_json::from_slice(&node.wait_with_output().unwrap().stdout)
        .expect("mingo must be installed: source tests/tools.sh")
}

async fn matching(rig: &Rig, filter: &Value) -> BTreeSet<u64> {
    let found = rig.properties(json!({"find": "D", "where": filter, "limit": 1000})).await;
    found.iter().map(|document| document["i"].as_u64().unwrap()).collect()
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn ordered(random: &mut Rng) -> Value {
    if random.bool() {
        json!(random.i8(-2..5))
    } else {
        pick(
            random,
            &[json!(1.5), json!("a"), json!("Ab"), json!("b\nc"), json!(""), json!(true), json!(false)],
        )
    }
}

fn scalar(random: &mut Rng) -> Value {
    if random.u8(..8) == 0 { Value::Null } else { ordered(random) }
}

fn list(random: &mut Rng, least: usize, mut make: impl FnMut(&mut Rng) -> Value) -> Value {
    (0..random.usize(least..4)).map(|_| make(random)).collect()
}

fn value(random: &mut Rng) -> Value {
    match random.u8(..7) {
        0 | 1 => list(random, 0, scalar),
        2 => json!({"x": scalar(random)}),
        _ => scalar(random),
    }
}

fn document(random: &mut Rng, number: usize) -> Value {
    let object = |random: &mut Rng| json!({"x": scalar(random), "y": scalar(random)});
    let members = [
        ("a", value(random)),
        ("b", value(random)),
        ("o", json!({"p": value(random)})),
        ("items", list(random, 1, object)),
    ];
    members.into_iter().filter(|_| random.u8(..6) > 0).chain([("i", json!(number))]).collect()
}

fn comparison(random: &mut Rng) -> Value {
    (0..random.u8(1..3)).map(|_| (pick(random, &["$gt", "$gte", "$lt", "$lte"]), ordered(random))).collect()
}

fn operators(random: &mut Rng, path: &str) -> Value {
    // Through an array, mingo tests the list of values reached as if it were stored.
    let crosses_array = ["items.x", "o.p.x"].contains(&path);
    let operand = if crosses_array { scalar } else { value };
    match random.u8(..if crosses_array { 8 } else { 11 }) {
        0 => json!({pick(random, &["$eq", "$ne"]): operand(random)}),
        1 => json!({pick(random, &["$in", "$nin"]): list(random, 0, scalar)}),
        2 | 3 => comparison(random),
        4 => json!({"$exists": random.bool()}),
        5 => {
            json!({"$regex": pick(random, &["^a", "b$", "^$", "b.c", "[A-Z]"]), "$options": pick(random, &["", "i", "m", "s"])})
        }
        6 => json!({"$not": operators(random, path)}),
        // Two different values, since mingo never lets a single value meet `$all`.
        7 | 8 => json!({"$all": [random.i8(-2..5), pick(random, &["a", "Ab", ""])]}),
        9 => json!({"$size": random.u8(..3)}),
        _ => json!({"$elemMatch": comparison(random)}),
    }
}

fn filter(random: &mut Rng, depth: u8) -> Value {
    let path =
        pick(random, &["a", "b", "o.p", "o.p.x", "a.0", "items.x", "items.1.y", "missing", "missing.x"]);
    match random.u8(..if depth == 0 { 8 } else { 11 }) {
        0 => json!({path: scalar(random)}),
        1 => json!({"items": {"$elemMatch": {"x": operators(random, "x"), "y": comparison(random)}}}),
        2 => json!({"a": operators(random, "a"), "b": operators(random, "b")}),
        3..8 => json!({path: operators(random, path)}),
        _ => {
            json!({pick(random, &["$and", "$or", "$nor"]): list(random, 1, |random| filter(random, depth - 1))})
        }
    }
}

#[tokio::test]
async fn where_agrees_with_mingo() {
    let random = &mut Rng::with_seed(7);
    let documents: Vec<_> = (0..120).map(|number| document(random, number)).collect();
    let filters: Vec<_> = (0..1500).map(|_| filter(random, 2)).collect();
    let (rig, _) = Rig::probed(Settings::default());
    rig.load("D", documents.clone()).await;
    let (mut selective, mut disagreements) = (0, Vec::new());
    for (filter, expected) in filters.iter().zip(mingo(&filters, &documents)) {
        let found = matching(&rig, filter).await;
        selective += usize::from(!found.is_empty() && found.len() < documents.len());
        let first = found.symmetric_difference(&expected).next();
        disagreements.extend(first.map(|number| {
            format!("{filter} on {}: Telha says {}", documents[*number as usize], found.contains(number))
        }));
    }
    disagreements.sort_by_key(String::len);
    assert!(
        disagreements.is_empty(),
        "{} differ:\n{}",
        disagreements.len(),
        disagreements[..disagreements.len().min(25)].join("\n")
    );
    assert!(selective > filters.len() / 3, "only {selective} filters told documents apart");
}

/// The manual lists these.
#[tokio::test]
async fn where_mingo_departs_from_mongodb_telha_does_not() {
    let (rig, _) = Rig::probed(Settings::default());
    let mut same = Vec::new();
    for (document, filter, matches) in [
        (json!({"a": 4}), json!({"a": {"$all": [4]}}), true),
        (json!({"a": [1, 2]}), json!({"a": {"$in": [[1, 2]]}}), true),
        (json!({"a": [{"x": 1}, {"x": 2}]}), json!({"a.x": [1, 2]}), false),
        (json!({"a": [{"x": 1}, {"x": 2}]}), json!({"a.x": {"$size": 2}}), false),
        (json!({"a": [{"x": 1}, {}]}), json!({"a.x": null}), true),
        (json!({}), json!({"a": {"$gte": null}}), true),
        (json!({"a": "\u{10000}"}), json!({"a": {"$gt": "\u{FFFF}"}}), true),
    ] {
        let document = Value::from_iter(
            document.as_object().unwrap().clone().into_iter().chain([("i".into(), json!(0))]),
        );
        rig.load("D", [document.clone()]).await;
        assert_eq!(!matching(&rig, &filter).await.is_empty(), matches, "{filter} on {document}");
        same.extend(
            (mingo(std::slice::from_ref(&filter), &[document])[0].is_empty() != matches).then_some(filter),
        );
    }
    assert_eq!(same, [Value::Null; 0], "mingo agrees on these");
}
