//! Compares two editions of a file, row by row.
//!
//! Rows are matched by the ids that a load gives them, so their order, the delimiter and the spelling of numbers make
//! no difference. Each file is read twice. The first pass adds the old rows' digests to a fixed number of buckets, chosen by
//! id, and subtracts the new rows'. A bucket that does not end at zero holds a difference, and the second pass keeps
//! only the rows of such buckets. So memory follows the change, and not the files.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use encoding_rs::UTF_8;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value, json};

use super::options::{Format, Options, TimeSource};
use super::source::Source;
use crate::error::{Error, Result};
use crate::graph::Id;
use crate::ingest::submission::{End, Times};
use crate::json::Properties;
use crate::time::format_micros;

/// They take 32 MiB, of which a small file touches little.
const BUCKETS: usize = 1 << 22;

pub struct Edition<'a> {
    pub source: Source<'a>,
    pub options: Options,
}

impl<'a> Edition<'a> {
    /// For a version's stored text, which is UTF-8 whatever its file was. It is read as its own load inferred.
    pub fn of_text(
        source: Source<'a>,
        format: &str,
        options_json: &[u8],
        inferred_json: &[u8],
    ) -> Result<Self> {
        let format = Format::named(format).ok_or_else(|| Error::input("the format is a worker's"))?;
        let options = Options::parse(format, options_json)?.following(None, inferred_json)?;
        let rows = options.earlier.rows.clone().or(options.rows);
        Ok(Self { source, options: Options { encoding: Some(UTF_8), rows, ..options } })
    }
}

/// A record or a relationship, with only those times that come from its own cells.
struct Row {
    id: Id,
    /// Its label, or its type.
    kind: String,
    ends: Option<[Id; 2]>,
    properties: Properties,
    times: Times,
}

/// The differences, in the order of the new file and then of the old: all of them, or about the first `enough`. Each is
/// as `telha compare --json` prints it, an object with `added`, `removed` or `modified`.
pub fn differences<'a>(
    old: Option<&Edition<'a>>,
    new: &Edition<'a>,
    enough: usize,
) -> Result<impl Iterator<Item = Result<Value>> + use<>> {
    let bucket = |id: Id| FixedState::default().hash_one(id) as usize % BUCKETS;
    let mut balances = vec![0u64; BUCKETS];
    for (edition, sign) in old.map(|old| (old, 1)).into_iter().chain([(new, u64::MAX)]) {
        each_row(edition, |row| {
            let balance = &mut balances[bucket(row.id)];
            *balance = balance.wrapping_add(row.digest().wrapping_mul(sign));
        })?;
    }

    let (mut chosen, mut places) = (HashSet::default(), HashMap::default());
    let mut pairs = Vec::<[Vec<Row>; 2]>::new();
    let mut collect = |row: Row, side: usize| {
        let bucket = bucket(row.id);
        if chosen.len() < enough && balances[bucket] != 0 {
            chosen.insert(bucket);
        }
        if chosen.contains(&bucket) {
            let place = *places.entry(row.id).or_insert(pairs.len());
            pairs.resize_with(pairs.len().max(place + 1), Default::default);
            pairs[place][side].push(row);
        }
    };
    let set_aside = each_row(new, |row| collect(row, 1))?;
    old.map(|old| each_row(old, |row| collect(row, 0))).transpose()?;
    // The new file says nothing of an id that it sets aside, nor if it is partial of one that it lacks.
    let is_partial = new.options.is_partial;
    pairs.retain(|[old, new]| {
        let is_set_aside = old.first().is_some_and(|row| set_aside.contains(&row.id));
        !(is_set_aside || is_partial && new.is_empty())
    });
    Ok(pairs
        .into_iter()
        .flat_map(|[old, new]| match_rows(old, new))
        .filter_map(|pair| entry(pair).transpose()))
}

/// Returns the ids of the rows that were set aside.
fn each_row(edition: &Edition<'_>, mut visit: impl FnMut(Row)) -> Result<HashSet<Id>> {
    let mut visit = |row: Row| {
        if !row.times.is_empty() {
            visit(row);
        }
    };
    let [has_start, has_end, has_source] =
        edition.options.times.map(|time| matches!(time, TimeSource::Column(_)));
    let own = |Times { start, end, source }| Times {
        start: start.filter(|_| has_start),
        end: end.filter(|_| has_start || has_end),
        source: source.filter(|_| has_source),
    };
    let mut set_aside = HashSet::default();
    super::read(&edition.source, &edition.options, &mut |batch| {
        let named = |id: Option<Id>| id.ok_or_else(|| Error::internal("a reader gave a row no id"));
        let node_ids = batch.nodes.iter().map(|node| named(node.id)).collect::<Result<Vec<_>>>()?;
        for (node, id) in batch.nodes.into_iter().zip(node_ids.iter().copied()) {
            let (kind, properties) = (batch.labels[node.labels as usize].concat(), node.properties);
            visit(Row { id, kind, ends: None, properties, times: own(node.times) });
        }
        for edge in batch.edges {
            let ends = Some([edge.from, edge.to].map(|end| match end {
                End::Node(node) => node_ids[node as usize],
                End::Id(id) => id,
            }));
            let (kind, properties) = (edge.relationship_type.to_string(), edge.properties);
            visit(Row { id: named(edge.id)?, kind, ends, properties, times: own(edge.times) });
        }
        set_aside.extend(batch.set_aside.into_iter().flat_map(|row| row.ids));
        Ok(())
    })?;
    Ok(set_aside)
}

/// Pairs the old and new rows of one id that start at the same time. A lone row on each side is a pair in any case.
fn match_rows(mut old: Vec<Row>, mut new: Vec<Row>) -> Vec<[Option<Row>; 2]> {
    if old.len() == 1 && new.len() == 1 {
        return vec![[old.pop(), new.pop()]];
    }
    let when = |row: &Row| (row.times.start, row.times.source);
    [&mut old, &mut new].into_iter().for_each(|rows| rows.sort_by_key(when));
    let (mut old, mut pairs) = (old.into_iter().peekable(), Vec::new());
    for row in new {
        pairs.extend(
            std::iter::from_fn(|| old.next_if(|old| when(old) < when(&row))).map(|old| [Some(old), None]),
        );
        pairs.push([old.next_if(|old| when(old) == when(&row)), Some(row)]);
    }
    pairs.extend(old.map(|old| [Some(old), None]));
    pairs
}

fn entry(pair: [Option<Row>; 2]) -> Result<Option<Value>> {
    Ok(match pair {
        [Some(old), None] => Some(json!({"removed": old.to_json()?})),
        [None, Some(new)] => Some(json!({"added": new.to_json()?})),
        [Some(old), Some(new)] if old.digest() != new.digest() => {
            let changes = changes(&old.fields()?, &new.fields()?);
            let (before, after) = (old.to_json()?, new.to_json()?);
            Some(json!({"modified": {"id": new.id, "before": before, "after": after, "changes": changes}}))
        }
        _ => None,
    })
}

fn changes(old: &Map<String, Value>, new: &Map<String, Value>) -> Vec<Map<String, Value>> {
    let change = |name: &String| {
        let sides = [("before", old), ("after", new)];
        let values =
            sides.into_iter().filter_map(|(side, fields)| Some((side.into(), fields.get(name)?.clone())));
        values.chain([("path".into(), json!(name))]).collect()
    };
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()));
    names.into_iter().filter(|name| old.get(*name) != new.get(*name)).map(change).collect()
}

impl Row {
    fn digest(&self) -> u64 {
        let Times { start, end, source } = self.times;
        FixedState::default().hash_one((
            self.id,
            &self.kind,
            self.ends,
            self.properties.json().0,
            start,
            end,
            source,
        ))
    }

    fn properties(&self) -> Result<Map<String, Value>> {
        serde_json::from_slice(self.properties.json().0).map_err(Error::internal)
    }

    fn times(&self) -> [Option<String>; 3] {
        let Times { start, end, source } = self.times;
        [start.map(|time| time.0), end.map(|time| time.0), source.map(|time| time.0)]
            .map(|micros| micros.map(format_micros))
    }

    /// All that can change under one id: its properties, and the rest under names that start with `$`.
    fn fields(&self) -> Result<Map<String, Value>> {
        let times = ["$validFrom", "$validTo", "$sourceTime"].into_iter().zip(self.times());
        let mut fields = self.properties()?;
        fields.extend(times.filter_map(|(name, time)| Some((name.into(), time?.into()))));
        fields.extend(match self.ends {
            Some(ends) => [("$type".into(), json!(self.kind)), ("$ends".into(), json!(ends))].to_vec(),
            None => [("$labels".into(), json!([self.kind]))].to_vec(),
        });
        Ok(fields)
    }

    fn to_json(&self) -> Result<Value> {
        let [start, end, source_time] = self.times();
        let mut row = match self.ends {
            Some([from, to]) => json!({"type": self.kind, "fromId": from, "toId": to}),
            None => json!({"labels": [self.kind]}),
        };
        (row["id"], row["properties"]) = (json!(self.id), self.properties()?.into());
        (row["validTime"], row["sourceTime"]) = (json!({"start": start, "end": end}), source_time.into());
        Ok(row)
    }
}
