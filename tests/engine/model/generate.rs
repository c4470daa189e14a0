//! Random writes and reads over few ids, times and values, so that they collide often.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use telha::contracts::v1::*;
use telha::time::{Span, ValidTime, format_micros};

use super::timelines::Model;

const DECADE_MICROS: i64 = 315_576_000_000_000;
const FIELDS: [&str; 5] = ["n", "s", "tags", "o.k", r"o\.k"];
/// Neighbours that a double cannot tell apart, and values with several spellings.
const NUMBERS: &[&str] = &[
    "0.0",
    "1.0",
    "0.1",
    "0.2",
    "-2.5",
    "1e-30",
    "1.000000000000000001",
    "-1.000000000000000001",
    "-1.0000000000000000011",
    "9007199254740992",
    "9007199254740993",
    "1e+20",
    "100000000000000000000",
    "100000000000000000000.01",
    "99999999999999999999999999999999999998",
    "99999999999999999999999999999999999999",
];
/// Instants whose spellings sort otherwise, and text that lies among them.
const TIMES: &[&str] = &[
    "2024-03-05T08:15:00Z",
    "2024-03-05T09:15:00.000+01:00",
    "2024-03-04 23:15:00-09:00",
    "2024-03-05T08:15:00.5Z",
    "2024-03-05T08:15:01Z",
    "2024-03-06T00:30:00+05:45",
    "2024-03-05",
    "2024-03-05T08:15:00",
];

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn sometimes<T>(random: &mut Rng, one_in: u8, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (random.u8(..one_in) == 0).then(|| make(random))
}

fn some<T>(random: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..random.usize(..=most)).map(|_| make(random)).collect()
}

/// The first id gets a long history.
fn record_id(random: &mut Rng) -> String {
    format!("R/{}", if random.u8(..4) == 0 { 0 } else { random.u8(..14) })
}

fn decade(random: &mut Rng) -> i64 {
    random.i64(-2..12) * DECADE_MICROS
}

fn interval(random: &mut Rng) -> Interval {
    let start = decade(random);
    let end = sometimes(random, 2, |random| ValidTime(start + random.i64(1..6) * DECADE_MICROS));
    Span::new(ValidTime(start), end.unwrap_or(ValidTime::MAX)).unwrap().to_wire()
}

fn valid_time(random: &mut Rng) -> Option<Interval> {
    (random.u8(..4) > 0).then(|| interval(random))
}

fn source_time(random: &mut Rng) -> Option<u64> {
    sometimes(random, 5, |random| random.u64(3..6) * DECADE_MICROS as u64)
}

fn number(random: &mut Rng) -> Value {
    pick(random, NUMBERS).parse().unwrap()
}

fn scalar(random: &mut Rng) -> Value {
    match random.u8(..24) {
        0..8 => json!(random.i8(-1..4)),
        16..20 => number(random),
        20.. => json!(pick(random, TIMES)),
        8..12 => json!(pick(random, &["", "a", "ab", "b", "é\n"])),
        // Longer than an index keeps, and at times longer than a cursor does.
        12 | 13 => json!("x".repeat(pick(random, &[118, 119, 200, 1100])) + pick(random, &["", "a", "b"])),
        14 => json!(random.bool()),
        _ => Value::Null,
    }
}

fn value(random: &mut Rng, one_in: u8) -> Value {
    match random.u8(..one_in * 8) {
        0..6 => json!(some(random, 3, scalar)),
        6 => json!({"k": scalar(random)}),
        7 => json!([[scalar(random)], scalar(random)]),
        _ => scalar(random),
    }
}

fn properties(random: &mut Rng) -> Vec<u8> {
    let nested =
        |random: &mut Rng| if random.u8(..5) == 0 { json!({}) } else { json!({"k": value(random, 6)}) };
    let o = if random.u8(..3) == 0 { json!(some(random, 2, nested)) } else { nested(random) };
    let members = [("n", value(random, 8)), ("s", value(random, 8)), ("tags", value(random, 1)), ("o", o)];
    let amount = if random.u8(..4) == 0 { value(random, 8) } else { number(random) };
    let members = members
        .into_iter()
        .chain([("amount", amount)])
        .chain(sometimes(random, 2, |random| ("o.k", scalar(random))));
    let mut members: Map<_, _> =
        members.filter(|_| random.u8(..5) > 0).map(|(key, value)| (key.into(), value)).collect();
    match random.u8(..25) {
        // Too many combinations for an index on both.
        0 => members.extend([
            ("tags".into(), json!(Vec::from_iter(0..40))),
            ("o".into(), json!({"k": Vec::from_iter(0..40)})),
        ]),
        // Often the same, so that some upserts change nothing.
        1..6 => members = Map::from_iter([("n".into(), json!(1))]),
        _ => {}
    }
    serde_json::to_vec(&members).unwrap()
}

/// Its values are so few that it often changes nothing, or makes neighbours equal.
fn small_patch(random: &mut Rng) -> Vec<u8> {
    let patches = [json!({"n": 1}), json!({"n": 2}), json!({"s": null}), json!({"n": 1, "o": {"k": 1}})];
    pick(random, &patches).to_string().into()
}

fn labels(random: &mut Rng) -> Vec<String> {
    pick(random, &["A", "A", "A", "B", "AB", "BA", "C"]).chars().map(String::from).collect()
}

pub fn batch(random: &mut Rng, model: &Model) -> BatchWriteRequest {
    let expected = |random: &mut Rng| sometimes(random, 12, |random| commit(random, model) as u64);
    let record = |random: &mut Rng| RecordInput {
        id: Some(record_id(random)),
        labels: labels(random),
        properties_json: properties(random),
        valid_time: valid_time(random),
        source_record_time: source_time(random),
        upsert: random.u8(..12) > 0,
        relationships: Vec::from_iter(sometimes(random, 5, |random| RelationshipInput {
            r#type: "X".into(),
            target_id: record_id(random),
            properties_json: properties(random),
            valid_time: sometimes(random, 2, interval),
        })),
        ..Default::default()
    };
    let update = |random: &mut Rng| {
        let (patch, valid_time) = (random.bool(), valid_time(random));
        UpdateRecordRequest {
            id: record_id(random),
            labels: sometimes(random, 4, labels).unwrap_or_default(),
            properties_json: if patch && random.bool() { small_patch(random) } else { properties(random) },
            overwrite_later: patch && random.u8(..4) == 0,
            source_record_time: source_time(random),
            expected_tx_time: expected(random),
            revive: !patch && valid_time.is_some() && random.bool(),
            patch,
            valid_time,
            ..Default::default()
        }
    };
    let relationship = |random: &mut Rng| {
        let (r#type, from_id, to_id) =
            (pick(random, &["X", "Y"]).to_owned(), record_id(random), record_id(random));
        let id = random.bool().then(|| format!("L/{}/{from_id}/{to_id}", r#type));
        let (properties_json, valid_time, source_record_time) =
            (properties(random), valid_time(random), source_time(random));
        let upsert = id.is_none() || random.u8(..4) > 0;
        RelationshipStandalone {
            r#type,
            from_id,
            to_id,
            id,
            upsert,
            properties_json,
            valid_time,
            source_record_time,
            ..Default::default()
        }
    };
    let delete = |random: &mut Rng| DeleteRecordRequest {
        id: random
            .choice(model.entities.keys())
            .filter(|_| random.bool())
            .cloned()
            .unwrap_or_else(|| record_id(random)),
        valid_time: valid_time(random),
        expected_tx_time: expected(random),
        ..Default::default()
    };
    BatchWriteRequest {
        records: some(random, 3, record),
        updates: Vec::from_iter(sometimes(random, 2, update)),
        relationships: some(random, 1, relationship),
        deletes: sometimes(random, 4, |random| some(random, 2, delete)).unwrap_or_default(),
        idempotency_key: random.u64(..).to_string(),
        expect: Vec::from_iter(sometimes(random, 12, |random| {
            let expected_tx_time = sometimes(random, 2, |random| commit(random, model) as u64);
            Expectation { id: record_id(random), expected_tx_time, absent: expected_tx_time.is_none() }
        })),
        ..Default::default()
    }
}

/// A few small patches of the record with the longest history.
pub fn patches(random: &mut Rng) -> BatchWriteRequest {
    let patch = |random: &mut Rng| UpdateRecordRequest {
        id: "R/0".into(),
        properties_json: small_patch(random),
        valid_time: valid_time(random),
        overwrite_later: random.u8(..4) == 0,
        patch: true,
        ..Default::default()
    };
    let (updates, idempotency_key) = (some(random, 3, patch), random.u64(..).to_string());
    BatchWriteRequest { updates, idempotency_key, ..Default::default() }
}

/// One of a few records takes or gives up one of two values, so that a unique index often has a say.
pub fn handover(random: &mut Rng) -> BatchWriteRequest {
    let record = RecordInput {
        id: Some(format!("U/{}", random.u8(..3))),
        labels: vec!["A".into()],
        properties_json: json!({"s": pick(random, &[Some("u"), Some("v"), None])}).to_string().into(),
        valid_time: Some(Interval { start: pick(random, &[0, DECADE_MICROS as u64]), ..Default::default() }),
        upsert: true,
        ..Default::default()
    };
    BatchWriteRequest {
        records: vec![record],
        idempotency_key: random.u64(..).to_string(),
        ..Default::default()
    }
}

fn commit(random: &mut Rng, model: &Model) -> i64 {
    random.choice(&model.commits).map_or(0, |tx| tx + random.i64(-1..=0))
}

fn times(random: &mut Rng, model: &Model, with_valid: bool) -> Map<String, Value> {
    let time = |random: &mut Rng| {
        if random.u8(..4) == 0 { commit(random, model) } else { decade(random) + random.i64(-1..=1) }
    };
    let times =
        [
            ("atValidTime", (with_valid && random.u8(..4) > 0).then(|| time(random))),
            (
                "atTxTime",
                sometimes(random, 2, |random| {
                    if random.u8(..8) == 0 { 9 * DECADE_MICROS } else { commit(random, model) }
                }),
            ),
            ("atSourceTime", sometimes(random, 6, time)),
        ];
    times.into_iter().filter_map(|(key, time)| Some((key.to_owned(), json!(format_micros(time?))))).collect()
}

fn window(random: &mut Rng) -> Value {
    let start = decade(random) + random.i64(0..=1);
    let bounds = [("start", start), ("end", start + random.i64(1..5) * DECADE_MICROS)];
    bounds.into_iter().filter(|_| random.u8(..3) > 0).map(|(key, time)| (key, format_micros(time))).collect()
}

fn condition(random: &mut Rng) -> Value {
    let range = |random: &mut Rng| -> Value {
        (0..random.u8(1..=2))
            .map(|_| (pick(random, &["$gt", "$gte", "$lt", "$lte"]), scalar(random)))
            .collect()
    };
    match random.u8(..12) {
        0..3 => scalar(random),
        3 => json!({"$eq": value(random, 1)}),
        4 | 5 => json!({"$in": some(random, 5, |random| value(random, 8))}),
        6 => json!({"$ne": scalar(random)}),
        7 => json!({"$elemMatch": range(random)}),
        _ => range(random),
    }
}

fn filter(random: &mut Rng) -> Value {
    let one = |random: &mut Rng| json!({pick(random, &FIELDS): condition(random)});
    match random.u8(..10) {
        0 => json!({"$or": [one(random), one(random)]}),
        1 | 2 => json!({"$and": [one(random), one(random)]}),
        3 => json!({"tags": random.u8(..4), "o.k": condition(random)}),
        _ => one(random),
    }
}

fn walk(random: &mut Rng) -> Value {
    json!({
        "type": pick(random, &[json!(null), json!("X"), json!(["Y", "X", "Z"])]),
        "edgeWhere": sometimes(random, 5, filter),
        "direction": pick(random, &["out", "in", "both"]),
        "depth": random.u8(1..4),
    })
}

/// `of`, `find`, `where`, `limit`, and at times `duringValidTime`.
fn criteria(random: &mut Rng) -> Value {
    let is_relationship = random.u8(..5) == 0;
    let labels = if is_relationship {
        [json!("X"), json!("Y"), json!(["X", "Y"])]
    } else {
        [json!("A"), json!("B"), json!(["B", "C", "D"])]
    };
    json!({
        "of": is_relationship.then_some("relationships"),
        "find": pick(random, &[&labels[0], &labels[0], &labels[0], &labels[1], &labels[2], &Value::Null]),
        "where": (random.u8(..5) < 3).then(|| filter(random)),
        "duringValidTime": sometimes(random, 4, window),
        "limit": pick(random, &[1, 2, 5, 1000]),
    })
}

pub fn query(random: &mut Rng, model: &Model) -> Value {
    let mut query = criteria(random);
    let (is_record, is_instant) = (query["of"].is_null(), query["duringValidTime"].is_null());
    query.as_object_mut().unwrap().extend(times(random, model, is_instant));
    query["ids"] = json!(sometimes(random, 8, |random| some(random, 6, record_id)));
    if !is_record {
        (query["fromId"], query["toId"]) =
            (json!(sometimes(random, 3, record_id)), json!(sometimes(random, 3, record_id)));
    } else if is_instant && random.u8(..6) == 0 {
        query["reachableFrom"] = walk(random);
        query["reachableFrom"]["ids"] = json!(some(random, 3, record_id));
        query["reachableFrom"]["minDepth"] =
            json!(random.u64(..=query["reachableFrom"]["depth"].as_u64().unwrap()));
    }
    let mut columns = FIELDS.to_vec();
    if random.u8(..6) == 0 {
        let group_by = pick(random, &[vec![], vec!["s"], vec!["tags"], vec!["n", "o.k"]]);
        let metrics = json!({"c": {"$count": {}}, "d": {"$countDistinct": "s"}, "lo": {"$min": "tags"}, "hi": {"$max": "n"}, "sum": {"$sum": "amount"}});
        query["aggregate"] = json!({"groupBy": group_by, "metrics": metrics});
        columns = [group_by, vec!["c", "hi", "sum"]].concat();
    } else if is_record && is_instant && random.u8(..4) == 0 {
        query["expand"] = json!([walk(random)]);
        query["expand"][0]["edges"] = json!(random.bool());
        query["expand"][0]["find"] = json!(sometimes(random, 4, |_| "A"));
    }
    if random.bool() {
        let order = |random: &mut Rng| json!({"field": pick(random, &columns), "direction": pick(random, &["asc", "desc"])});
        query["orderBy"] = (0..random.u8(1..=2)).map(|_| order(random)).collect();
    }
    query.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    query
}

pub fn comparison(random: &mut Rng, model: &Model) -> Value {
    let mut request = criteria(random);
    let is_instant = request["duringValidTime"].is_null();
    request["baseline"] = times(random, model, is_instant).into();
    // Often only one of the three times differs.
    let mut comparison =
        if random.bool() { request["baseline"].as_object().unwrap().clone() } else { Map::new() };
    comparison.extend(times(random, model, is_instant).into_iter().filter(|_| random.bool()));
    request["comparison"] = comparison.into();
    request
}
