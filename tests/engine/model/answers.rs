//! What the model says that a read must return.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use telha::time::{format_micros, parse_json};

use super::timelines::{Entity, Known, Model, OPEN, Span, Version, overlaps, runs, uuid};
use crate::decimal::Decimal;

#[derive(Clone, Copy)]
pub struct Moment {
    window: Span,
    known: Known,
}

/// The moment of `times`. Only "now" is taken from the coordinate that the engine reported.
pub fn moment(model: &Model, request: &Value, times: &Value, reported: &Value) -> Moment {
    let time = |object: &Value, key| object.get(key).map(|time| parse_json(time).unwrap());
    let tx = time(times, "atTxTime").map_or(model.last_tx(), |tx| tx.min(model.last_tx()));
    assert_eq!(time(reported, "atTxTime"), Some(tx));
    let window = match &request["duringValidTime"] {
        Value::Null => {
            let now = || time(reported, "atValidTime").filter(|now| *now >= model.last_tx());
            let valid = time(times, "atValidTime").or(time(times, "atTxTime")).or_else(now).unwrap();
            (valid, valid + 1)
        }
        during => (time(during, "start").unwrap_or(i64::MIN), time(during, "end").unwrap_or(OPEN)),
    };
    Moment { window, known: (tx, time(times, "atSourceTime").unwrap_or(OPEN)) }
}

fn span_form(span: Span) -> Value {
    json!({"start": format_micros(span.0), "end": (span.1 != OPEN).then(|| format_micros(span.1))})
}

fn form(id: &str, entity: &Entity, index: usize, span: Span, tx: i64) -> Value {
    let version = &entity.versions[index];
    let last_tx = entity.versions.iter().map(|version| version.tx).filter(|written| *written <= tx).max();
    let mut form = json!({
        "id": id, "properties": version.properties, "validTime": span_form(span), "txTime": format_micros(version.tx),
        "lastTxTime": last_tx.map(format_micros), "sourceTime": version.source_time.map(format_micros), "provenance": [],
    });
    match &entity.ends {
        Some([from, to]) => {
            (form["type"], form["fromId"], form["toId"]) = (json!(version.labels[0]), json!(from), json!(to))
        }
        None => form["labels"] = json!(version.labels),
    }
    if version.deleted {
        form["deleted"] = json!(true);
    }
    form
}

pub fn history(id: &str, entity: &Entity) -> Vec<Value> {
    let listed = |(index, version): (usize, &Version)| {
        let mut form = form(id, entity, index, version.span, OPEN);
        (form["actor"], form["reason"], form["credential"]) = (json!(""), json!(""), json!("app:root-key"));
        form
    };
    entity.versions.iter().enumerate().map(listed).collect()
}

/// A row for each effective span that the moment sees, with that span.
fn snapshot(
    model: &Model,
    relationships: bool,
    moment: Moment,
    labels: &Value,
    filter: &Value,
) -> Vec<(Span, Value)> {
    let mut rows = Vec::new();
    for (id, entity) in model.entities.iter().filter(|(_, entity)| entity.ends.is_some() == relationships) {
        if moment.window.1 - 1 == moment.window.0
            && model.visible(entity, moment.window.0, moment.known).is_none()
        {
            continue;
        }
        let bounds = entity.bounds().chain(model.ends(entity).flat_map(Entity::bounds));
        for (span, index) in runs(bounds, |valid| model.visible(entity, valid, moment.known)) {
            let version = &entity.versions[index];
            let has_label =
                labels.is_null() || version.labels.iter().any(|label| listed(labels).contains(&json!(label)));
            if overlaps(span, moment.window) && has_label && matches(filter, &version.properties) {
                rows.push((span, form(id, entity, index, span, moment.known.0)));
            }
        }
    }
    rows
}

fn listed(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn uuids(names: &Value) -> Vec<String> {
    listed(names).iter().map(|name| uuid(name.as_str().unwrap())).collect()
}

pub fn query(model: &Model, query: &Value, moment: Moment) -> Vec<Value> {
    let mut found = snapshot(model, query["of"] == "relationships", moment, &query["find"], &query["where"]);
    for (key, field) in [("ids", "id"), ("fromId", "fromId"), ("toId", "toId")] {
        found.retain(|(_, row)| {
            query.get(key).is_none_or(|names| uuids(names).iter().any(|id| row[field] == *id))
        });
    }
    if let Some(reach) = query.get("reachableFrom") {
        let (distances, _) = Graph::new(model, reach, moment).walk(uuids(&reach["ids"]));
        found.retain(|(_, row)| {
            distances
                .get(row["id"].as_str().unwrap())
                .is_some_and(|hops| Some(*hops) >= reach["minDepth"].as_u64())
        });
    }
    let order = query["orderBy"].as_array().cloned().unwrap_or_default();
    let sort = |rows: &mut Vec<Value>, key: &dyn Fn(&Value, &str) -> Value| {
        for field in order.iter().rev() {
            let name = field["field"].as_str().unwrap();
            let ascending = |left: &Value, right: &Value| compare_values(&key(left, name), &key(right, name));
            rows.sort_by(|left, right| {
                if field["direction"] == "desc" { ascending(right, left) } else { ascending(left, right) }
            });
        }
    };
    let mut rows: Vec<_> = found.into_iter().map(|(_, row)| row).collect();
    if let Some(aggregate) = query.get("aggregate") {
        rows = groups(&rows, listed(&aggregate["groupBy"]));
        sort(&mut rows, &|group, name| group[name].clone());
        return rows;
    }
    sort(&mut rows, &|row, name| sort_value(&row["properties"], name));
    if let Some(expansion) = query["expand"].get(0) {
        let (graph, wanted) = (
            Graph::new(model, expansion, moment),
            snapshot(model, false, moment, &expansion["find"], &Value::Null),
        );
        for row in &mut rows {
            let (distances, edges) = graph.walk(vec![row["id"].as_str().unwrap().to_owned()]);
            let reached = distances
                .iter()
                .filter(|(id, hops)| **hops > 0 && wanted.iter().any(|(_, row)| row["id"] == **id));
            row["reached"] = json!(reached.map(|(id, hops)| (hops, id)).collect::<BTreeSet<_>>());
            row["edges"] =
                json!(edges.into_iter().filter(|_| expansion["edges"] == true).collect::<Vec<_>>());
        }
    }
    rows
}

struct Graph<'a> {
    walk: &'a Value,
    records: Vec<(Span, Value)>,
    edges: Vec<(Span, Value)>,
}

impl<'a> Graph<'a> {
    fn new(model: &Model, walk: &'a Value, moment: Moment) -> Self {
        Self {
            walk,
            records: snapshot(model, false, moment, &Value::Null, &Value::Null),
            edges: snapshot(model, true, moment, &walk["type"], &walk["edgeWhere"]),
        }
    }

    /// The distance to each record reached, and the relationships followed.
    fn walk(&self, starts: Vec<String>) -> (BTreeMap<String, u64>, Vec<Value>) {
        let is_visible = |id: &String| self.records.iter().any(|(_, row)| row["id"] == *id);
        let mut distances: BTreeMap<_, _> = starts.into_iter().filter(is_visible).map(|id| (id, 0)).collect();
        let mut followed = BTreeMap::new();
        let ways = [("in", "fromId", "toId"), ("out", "toId", "fromId")];
        for hops in 1..=self.walk["depth"].as_u64().unwrap() {
            for (_, edge) in &self.edges {
                for (_, here, there) in
                    ways.iter().filter(|(opposite, ..)| self.walk["direction"] != *opposite)
                {
                    if distances.get(edge[here].as_str().unwrap()) == Some(&(hops - 1)) {
                        distances.entry(edge[there].as_str().unwrap().to_owned()).or_insert(hops);
                        followed.insert(edge["id"].to_string(), edge.clone());
                    }
                }
            }
        }
        (distances, followed.into_values().collect())
    }
}

fn groups(rows: &[Value], fields: &[Value]) -> Vec<Value> {
    let value = |row: &Value, field: &str| sort_value(&row["properties"], field);
    let key = |row: &Value| fields.iter().map(|field| value(row, field.as_str().unwrap())).collect::<Value>();
    let mut rows = rows.to_vec();
    rows.sort_by(|left, right| compare_values(&key(left), &key(right)));
    let mut groups: Vec<_> =
        rows.chunk_by(|left, right| compare_values(&key(left), &key(right)).is_eq()).collect();
    if fields.is_empty() {
        groups = vec![&rows];
    }
    let summarize = |rows: &[Value]| {
        let distinct = |field| {
            let mut values: Vec<_> =
                rows.iter().map(|row| value(row, field)).filter(|value| !value.is_null()).collect();
            values.sort_by(compare_values);
            values.dedup_by(|left, right| compare_values(left, right).is_eq());
            values
        };
        let mut group = json!({"c": rows.len(), "d": distinct("s").len(), "lo": distinct("tags").first(), "hi": distinct("n").last()});
        let amounts = rows.iter().map(|row| value(row, "amount")).filter(|amount| !amount.is_null());
        let (numbers, others): (Vec<_>, Vec<_>) = amounts.partition(Value::is_number);
        let sum =
            numbers.iter().fold(Decimal::default(), |sum, number| sum + Decimal::of(&number.to_string()));
        (group["sum"], group["tally"]) = (sum.to_json(), json!([numbers.len(), others.len()]));
        fields.iter().filter_map(Value::as_str).for_each(|field| group[field] = value(&rows[0], field));
        group
    };
    groups.into_iter().map(summarize).collect()
}

/// Takes from the groups how many numbers their sums met, and how many other values.
pub fn take_tally(groups: &mut [Value]) -> [u64; 2] {
    let tallies =
        Vec::from_iter(groups.iter_mut().filter_map(|group| group.as_object_mut()?.remove("tally")));
    [0, 1].map(|side| tallies.iter().map(|tally| tally[side].as_u64().unwrap()).sum())
}

/// Checks a delta against the difference of two snapshots.
pub fn check_delta(
    model: &Model,
    request: &Value,
    sides: [Moment; 2],
    found: &BTreeMap<&str, Vec<Value>>,
    case: &str,
) {
    let snapshots = sides.map(|side| {
        snapshot(model, request["of"] == "relationships", side, &request["find"], &request["where"])
    });
    let is_instant = request["duringValidTime"].is_null();
    let mut expected = Vec::new();
    for id in model.entities.keys() {
        let rows = snapshots
            .each_ref()
            .map(|rows| rows.iter().filter(|(_, row)| row["id"] == *id).collect::<Vec<_>>());
        let differing = |valid| {
            let shown = |rows: &Vec<&(Span, Value)>| {
                rows.iter()
                    .find(|(span, _)| is_instant || overlaps(*span, (valid, valid + 1)))
                    .map(|(_, row)| Content::of(row))
            };
            Some(rows.each_ref().map(shown)).filter(|[before, after]| {
                before != after && (is_instant || overlaps(sides[0].window, (valid, valid + 1)))
            })
        };
        if is_instant {
            expected.extend(differing(0).map(|contents| (json!(id), Value::Null, contents)));
        } else {
            let bounds = rows
                .iter()
                .flatten()
                .map(|(span, _)| *span)
                .chain([sides[0].window])
                .flat_map(|span| [span.0, span.1]);
            expected.extend(
                runs(bounds, differing)
                    .into_iter()
                    .map(|(span, contents)| (json!(id), span_form(span), contents)),
            );
        }
    }
    let mut entries = Vec::new();
    for (list, entry) in
        found.iter().flat_map(|(list, entries)| entries.iter().map(move |entry| (*list, entry)))
    {
        let shown = match list {
            "added" => [None, Some(entry)],
            "removed" => [Some(entry), None],
            _ => [Some(&entry["before"]), Some(&entry["after"])],
        };
        for (rows, row) in snapshots.iter().zip(shown).filter(|_| is_instant) {
            assert!(
                row.is_none_or(|row| rows.iter().any(|(_, expected)| expected == row)),
                "{case}: {row:?}"
            );
        }
        if let [Some(before), Some(after)] = shown {
            check_changes(before, after, listed(&entry["changes"]), case);
        }
        let span = if is_instant { Value::Null } else { entry["validTime"].clone() };
        entries.push((entry["id"].clone(), span, shown.map(|row| row.map(Content::of))));
    }
    for list in [&mut entries, &mut expected] {
        list.sort_by_cached_key(|(id, span, _)| format!("{id}{span}"));
    }
    assert_eq!(entries, expected, "{case}");
}

/// Replaying the changes on `before` must give `after`.
fn check_changes(before: &Value, after: &Value, changes: &[Value], case: &str) {
    let mut replayed = before.clone();
    for change in changes {
        assert_ne!(change.get("before"), change.get("after"), "{case}");
        let nests = |row: &Value| row["properties"].get("o").is_some();
        let path = match change["path"].as_str().unwrap() {
            "$labels" => "/labels".to_owned(),
            path @ ("o.k" | r"o\.k") if (path == "o.k") != (nests(before) || nests(after)) => {
                "/properties/o.k".into()
            }
            path => format!("/properties/{}", path.replace('.', "/")),
        };
        assert_eq!(replayed.pointer(&path), change.get("before"), "{case}");
        let (parent, key) = path.rsplit_once('/').unwrap();
        let parent = replayed.pointer_mut(parent).unwrap().as_object_mut().unwrap();
        parent.remove(key);
        parent.extend(change.get("after").map(|after| (key.to_owned(), after.clone())));
    }
    assert_eq!(Content::of(&replayed), Content::of(after), "{case}");
}

#[derive(Debug)]
struct Content(Value);

impl Content {
    fn of(row: &Value) -> Self {
        Self(json!([
            listed(&row["labels"]).iter().map(Value::to_string).collect::<BTreeSet<_>>(),
            row["properties"]
        ]))
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        compare_values(&self.0, &other.0).is_eq()
    }
}

fn rank(value: &Value) -> usize {
    [Value::is_null, Value::is_number, Value::is_string, Value::is_object, Value::is_array]
        .iter()
        .position(|is| is(value))
        .unwrap_or(5)
}

fn in_utc(text: &str) -> String {
    text.parse::<jiff::Timestamp>().map_or_else(|_| text.to_owned(), |time| format!("{time:.9}"))
}

pub fn compare_values(left: &Value, right: &Value) -> Ordering {
    let pairs = |object: &Value| {
        object.as_object().unwrap().iter().map(|(key, value)| json!([key, value])).collect::<Value>()
    };
    match (left, right) {
        (Value::Number(left), Value::Number(right)) if left == right => Ordering::Equal,
        (Value::Number(left), Value::Number(right)) => {
            Decimal::of(left.as_str()).cmp(&Decimal::of(right.as_str()))
        }
        (Value::String(left), Value::String(right)) if left == right => Ordering::Equal,
        (Value::String(left), Value::String(right)) => in_utc(left).cmp(&in_utc(right)),
        (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
        (Value::Array(left), Value::Array(right)) => left
            .iter()
            .zip(right)
            .map(|(left, right)| compare_values(left, right))
            .find(|order| order.is_ne())
            .unwrap_or(left.len().cmp(&right.len())),
        (Value::Object(_), Value::Object(_)) => compare_values(&pairs(left), &pairs(right)),
        _ => rank(left).cmp(&rank(right)),
    }
}

/// The name with a dot in it that the path finds, where that is not by nesting.
fn dotted_name(properties: &Value, path: &str) -> Option<String> {
    let is_nested = || nested(properties, path).iter().any(Option::is_some);
    (path.contains('\\') || properties.get(path).is_some() && !is_nested()).then(|| path.replace('\\', ""))
}

/// A missing member is `None`.
fn reached<'a>(properties: &'a Value, path: &str) -> Vec<Option<&'a Value>> {
    dotted_name(properties, path).map_or_else(|| nested(properties, path), |name| vec![properties.get(name)])
}

/// The paths here have at most two steps.
fn nested<'a>(properties: &'a Value, path: &str) -> Vec<Option<&'a Value>> {
    match path.split_once('.').map(|(outer, inner)| (&properties[outer], inner)) {
        None => vec![properties.get(path)],
        Some((Value::Array(elements), inner)) => {
            elements.iter().filter(|element| element.is_object()).map(|object| object.get(inner)).collect()
        }
        Some((outer, inner)) => vec![outer.get(inner)],
    }
}

fn sort_value(properties: &Value, path: &str) -> Value {
    let mut values = reached(properties, path).into_iter().flatten().cloned();
    let is_through_array = path.split_once('.').is_some_and(|(outer, _)| properties[outer].is_array());
    if is_through_array && dotted_name(properties, path).is_none() {
        values.collect()
    } else {
        values.next().unwrap_or_default()
    }
}

fn matches(filter: &Value, properties: &Value) -> bool {
    filter.as_object().into_iter().flatten().all(|(key, condition)| match key.as_str() {
        "$and" => listed(condition).iter().all(|filter| matches(filter, properties)),
        "$or" => listed(condition).iter().any(|filter| matches(filter, properties)),
        path => {
            let wholes: Vec<_> =
                reached(properties, path).into_iter().map(|value| value.unwrap_or(&Value::Null)).collect();
            let elements = || wholes.iter().filter_map(|whole| whole.as_array()).flatten();
            let any = |operator: &str, operand: &Value| {
                wholes.iter().copied().chain(elements()).any(|value| holds(operator, operand, value))
            };
            let operators = condition
                .as_object()
                .cloned()
                .unwrap_or_else(|| [("$eq".to_owned(), condition.clone())].into_iter().collect());
            operators.iter().all(|(operator, operand)| match operator.as_str() {
                "$ne" => !any("$eq", operand),
                "$in" => listed(operand).iter().any(|operand| any("$eq", operand)),
                "$elemMatch" => elements().any(|element| {
                    operand
                        .as_object()
                        .unwrap()
                        .iter()
                        .all(|(operator, operand)| holds(operator, operand, element))
                }),
                _ => any(operator, operand),
            })
        }
    })
}

fn holds(operator: &str, operand: &Value, value: &Value) -> bool {
    let accepted = match compare_values(value, operand) {
        Ordering::Less => ["$lt", "$lte", ""],
        Ordering::Equal => ["$eq", "$lte", "$gte"],
        Ordering::Greater => ["$gt", "$gte", ""],
    };
    rank(value) == rank(operand) && accepted.contains(&operator)
}
