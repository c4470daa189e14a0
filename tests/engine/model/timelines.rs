//! The read rule and the writes, in the plainest way: lists of versions, searched from the end.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::Id;

use super::answers::compare_values;

pub const OPEN: i64 = i64::MAX;
pub type Span = (i64, i64);
/// The model's answer to a write that belongs beneath a later-dated version. The model of releases covers those.
pub const BACKDATED: Reason = Reason::Internal;

#[derive(Clone, Debug, Default)]
pub struct Version {
    pub tx: i64,
    pub span: Span,
    pub source_time: Option<i64>,
    pub deleted: bool,
    pub labels: Vec<String>,
    pub properties: Value,
    pub is_upsert: bool,
    /// It only joins the equal versions beneath it.
    pub is_echo: bool,
    /// For one that a revert wrote: the commit of the version that it repeats or takes back.
    pub first_tx: Option<i64>,
    pub is_retraction: bool,
}

impl Version {
    /// The earliest source time at which a read finds it.
    pub fn date(&self) -> i64 {
        self.source_time.or(self.first_tx).unwrap_or(self.tx)
    }

    /// Whether it is a deletion that a write with this source time would know of.
    fn is_known_deletion(&self, source_time: Option<i64>) -> bool {
        self.deleted && source_time.is_none_or(|date| self.date() <= date)
    }

    pub fn says(&self) -> (BTreeSet<&String>, &Value) {
        (self.labels.iter().collect(), &self.properties)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entity {
    pub ends: Option<[String; 2]>,
    pub versions: Vec<Version>,
}

/// A transaction time and a source time.
pub type Known = (i64, i64);
pub const EVERYTHING: Known = (OPEN, OPEN);

#[derive(Clone, Default)]
pub struct Model {
    pub entities: BTreeMap<String, Entity>,
    pub commits: Vec<i64>,
    /// The label `A` has a unique index on `s`.
    pub is_unique: bool,
    /// The rarer cases that have come up.
    pub met: BTreeSet<&'static str>,
}

pub fn overlaps(left: Span, right: Span) -> bool {
    left.0.max(right.0) < left.1.min(right.1)
}

pub fn uuid(name: &str) -> String {
    Id::parse(name).unwrap().text()
}

impl Entity {
    /// The one read rule. The answer may be a deletion.
    pub fn answer(&self, valid: i64, (tx, source): Known) -> Option<usize> {
        self.versions.iter().rposition(|version| {
            version.span.0 <= valid && valid < version.span.1 && version.tx <= tx && version.date() <= source
        })
    }

    pub fn live(&self, valid: i64, known: Known) -> Option<usize> {
        self.answer(valid, known).filter(|index| !self.versions[*index].deleted)
    }

    pub fn bounds(&self) -> impl Iterator<Item = i64> {
        self.versions.iter().flat_map(|version| [version.span.0, version.span.1])
    }

    /// The effective spans within `window`, deletions too, cut to it.
    fn pieces(&self, window: Span) -> Vec<(Span, Version)> {
        let pieces = runs(self.bounds(), |valid| self.answer(valid, EVERYTHING))
            .into_iter()
            .filter(|(span, _)| overlaps(*span, window));
        pieces
            .map(|(span, index)| ((span.0.max(window.0), span.1.min(window.1)), self.versions[index].clone()))
            .collect()
    }

    fn is_dated_after(&self, span: Span, date: Option<i64>) -> bool {
        let is_later =
            |version: &Version| date.is_some_and(|date| version.date() > date) && !version.is_retraction;
        self.pieces(span).iter().any(|(_, version)| is_later(version))
    }

    fn content(&self, valid: i64) -> Option<(BTreeSet<&String>, &Value, Option<i64>)> {
        let version = &self.versions[self.live(valid, EVERYTHING)?];
        Some((version.labels.iter().collect(), &version.properties, version.source_time))
    }

    fn delete(&mut self, tx: i64, span: Span) {
        let labels = self.versions.last().unwrap().labels.clone();
        self.versions.push(Version {
            tx,
            span,
            source_time: None,
            deleted: true,
            labels,
            properties: json!({}),
            ..Version::default()
        });
    }
}

/// The widest spans over which `answer` is the same something. It can change only at `bounds`.
pub fn runs<T: PartialEq>(
    bounds: impl Iterator<Item = i64>,
    answer: impl Fn(i64) -> Option<T>,
) -> Vec<(Span, T)> {
    let bounds: Vec<_> = bounds.collect::<BTreeSet<_>>().into_iter().collect();
    let mut runs = Vec::<(Span, T)>::new();
    for &[start, end] in bounds.array_windows() {
        match (answer(start), runs.last_mut()) {
            (Some(answer), Some((span, last))) if span.1 == start && *last == answer => span.1 = end,
            (Some(answer), _) => runs.push(((start, end), answer)),
            (None, _) => {}
        }
    }
    runs
}

impl Model {
    pub fn last_tx(&self) -> i64 {
        self.commits.last().copied().unwrap_or(0)
    }

    /// The version that a query sees: for a relationship, only while both ends are seen too.
    pub fn visible(&self, entity: &Entity, valid: i64, known: Known) -> Option<usize> {
        entity.live(valid, known).filter(|_| self.ends(entity).all(|end| end.live(valid, known).is_some()))
    }

    pub fn ends<'a>(&'a self, entity: &'a Entity) -> impl Iterator<Item = &'a Entity> {
        entity.ends.iter().flatten().map(|end| &self.entities[end])
    }

    pub fn apply(&mut self, batch: &BatchWriteRequest, tx: i64) -> Result<(), Reason> {
        for Expectation { id, expected_tx_time, absent } in &batch.expect {
            self.check_expected(id, *expected_tx_time)?;
            let entity = self.entities.get(&uuid(id));
            let shows = entity.is_some_and(|entity| self.visible(entity, tx, EVERYTHING).is_some());
            if *absent && shows || !absent && entity.is_none() {
                return Err(Reason::VersionConflict);
            }
        }
        batch.updates.iter().try_for_each(|one| self.check_expected(&one.id, one.expected_tx_time))?;
        batch.deletes.iter().try_for_each(|one| self.check_expected(&one.id, one.expected_tx_time))?;
        let mut next = self.clone();
        let mut links = Vec::new();
        for record in &batch.records {
            let (id, span) =
                (uuid(record.id.as_ref().unwrap()), span(&record.valid_time).unwrap_or((tx, OPEN)));
            let source_time = record.source_record_time.map(|time| time as i64);
            let properties = serde_json::from_slice(&record.properties_json).unwrap();
            let version = Version {
                tx,
                span,
                source_time,
                deleted: false,
                labels: record.labels.clone(),
                properties,
                is_upsert: record.upsert,
                ..Version::default()
            };
            for nested in &record.relationships {
                let (labels, properties) =
                    (vec![nested.r#type.clone()], serde_json::from_slice(&nested.properties_json).unwrap());
                let link = Version {
                    span: self::span(&nested.valid_time).unwrap_or(span),
                    labels,
                    properties,
                    is_upsert: true,
                    ..version.clone()
                };
                links.push((None, [id.clone(), uuid(&nested.target_id)], link));
            }
            next.create(id, None, version)?;
        }
        for update in &batch.updates {
            next.update(update, tx)?;
        }
        for input in &batch.relationships {
            let (labels, properties) =
                (vec![input.r#type.clone()], serde_json::from_slice(&input.properties_json).unwrap());
            let (span, source_time) = (
                span(&input.valid_time).unwrap_or((tx, OPEN)),
                input.source_record_time.map(|time| time as i64),
            );
            let version = Version {
                tx,
                span,
                source_time,
                deleted: false,
                labels,
                properties,
                is_upsert: input.upsert,
                ..Version::default()
            };
            links.push((input.id.as_deref().map(uuid), [uuid(&input.from_id), uuid(&input.to_id)], version));
        }
        for (id, ends, version) in links {
            let derived =
                Id::of_link(&version.labels[0], Id::parse(&ends[0]).unwrap(), Id::parse(&ends[1]).unwrap());
            next.create(id.unwrap_or(derived.text()), Some(ends), version)?;
        }
        next.delete(&batch.deletes, tx)?;

        for (id, before) in &self.entities {
            let after = next.entities.get_mut(id).unwrap();
            if after.versions.len() > before.versions.len()
                && after.bounds().all(|valid| after.content(valid) == before.content(valid))
            {
                after.versions.retain(|version| version.tx != tx || !version.is_upsert);
            }
        }
        if self.is_unique && next.has_duplicates() {
            return Err(Reason::UniqueViolation);
        }
        next.commits.push(tx);
        *self = next;
        Ok(())
    }

    /// Whether two records of `A` have one value under `s`, or in a list there, at some valid time.
    pub fn has_duplicates(&self) -> bool {
        let records = || self.entities.values().filter(|entity| entity.ends.is_none());
        BTreeSet::from_iter(records().flat_map(Entity::bounds)).into_iter().any(|valid| {
            let shown =
                records().filter_map(|entity| Some(&entity.versions[entity.live(valid, EVERYTHING)?]));
            let held =
                Vec::from_iter(shown.filter(|version| version.labels.contains(&"A".into())).map(|version| {
                    let value = &version.properties["s"];
                    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                    Vec::from_iter(values.iter().filter(|value| !value.is_null() && !value.is_array()))
                }));
            let share = |left: &[&Value], right: &[&Value]| {
                left.iter().any(|left| right.iter().any(|right| compare_values(left, right).is_eq()))
            };
            (0..held.len()).any(|one| held[..one].iter().any(|other| share(&held[one], other)))
        })
    }

    fn check_expected(&self, id: &str, expected: Option<u64>) -> Result<(), Reason> {
        let last_tx = self.entities.get(&uuid(id)).map(|entity| entity.versions.last().unwrap().tx as u64);
        if last_tx.zip(expected).is_some_and(|(last, expected)| last > expected) {
            Err(Reason::VersionConflict)
        } else {
            Ok(())
        }
    }

    fn create(&mut self, id: String, ends: Option<[String; 2]>, version: Version) -> Result<(), Reason> {
        if !version.is_upsert && self.entities.contains_key(&id) {
            return Err(Reason::AlreadyExists);
        }
        if ends.iter().flatten().any(|end| !self.entities.contains_key(end)) {
            return Err(Reason::NotFound);
        }
        for end in ends.iter().flatten() {
            let pieces = self.entities[end].pieces(version.span);
            if !pieces.is_empty() && pieces.iter().all(|(_, old)| old.is_known_deletion(version.source_time))
            {
                return Err(Reason::RecordDeleted);
            }
        }
        let entity = self.entities.entry(id).or_insert(Entity { ends, versions: Vec::new() });
        if entity.is_dated_after(version.span, version.source_time) {
            return Err(BACKDATED);
        }
        entity.versions.push(version);
        Ok(())
    }

    fn update(&mut self, update: &UpdateRecordRequest, tx: i64) -> Result<(), Reason> {
        let entity = self.entities.get_mut(&uuid(&update.id)).ok_or(Reason::NotFound)?;
        let (given, last) = (
            serde_json::from_slice::<Value>(&update.properties_json).unwrap(),
            entity.versions.last().unwrap().clone(),
        );
        let carried = entity
            .pieces((i64::MIN, OPEN))
            .into_iter()
            .find(|(span, version)| overlaps(*span, (tx, tx + 1)) && !version.deleted);
        let default = if update.patch { (tx, OPEN) } else { carried.map_or(last.span, |(span, _)| span) };
        let window = span(&update.valid_time).unwrap_or(default);
        let source_time = update.source_record_time.map(|time| time as i64);
        let labels = update.labels.clone();
        let new = Version { tx, span: window, source_time, labels, properties: given, ..Version::default() };
        if update.patch {
            return patch(entity, new, update, &mut self.met);
        }
        if entity.is_dated_after(window, source_time) {
            return Err(BACKDATED);
        }
        let (deletions, live): (Vec<_>, Vec<_>) =
            entity.pieces(window).into_iter().partition(|(_, version)| version.deleted);
        if deletions.iter().any(|(_, old)| old.is_known_deletion(source_time)) && !update.revive {
            return Err(Reason::RecordDeleted);
        }
        let kept = live.first().map_or(last.labels, |(_, first)| first.labels.clone());
        entity
            .versions
            .push(Version { labels: if new.labels.is_empty() { kept } else { new.labels }, ..new });
        Ok(())
    }

    fn delete(&mut self, deletes: &[DeleteRecordRequest], tx: i64) -> Result<(), Reason> {
        let spans: Vec<_> = deletes
            .iter()
            .map(|delete| (uuid(&delete.id), span(&delete.valid_time).unwrap_or((tx, OPEN))))
            .collect();
        for (id, span) in &spans {
            self.entities.get_mut(id).ok_or(Reason::NotFound)?.delete(tx, *span);
        }
        for entity in self.entities.values_mut() {
            for end in entity.ends.clone().into_iter().flatten() {
                for (_, span) in spans.iter().filter(|(id, _)| *id == end) {
                    if entity.pieces(*span).iter().any(|(_, version)| !version.deleted) {
                        entity.delete(tx, *span);
                    }
                }
            }
        }
        Ok(())
    }
}

fn span(interval: &Option<Interval>) -> Option<Span> {
    let Interval { start, end, start_before_epoch, end_before_epoch, .. } = *interval.as_ref()?;
    Some((
        start as i64 - start_before_epoch as i64,
        end.map_or(OPEN, |end| end as i64 - end_before_epoch as i64),
    ))
}

/// A property that a patch sets, by its path, or the labels.
type Part = Option<Vec<String>>;

fn leaves(patch: &Value) -> Vec<Vec<String>> {
    let members = patch.as_object().into_iter().flatten();
    let paths = members.flat_map(|(key, value)| {
        let inner = Some(leaves(value)).filter(|inner| !inner.is_empty()).unwrap_or(vec![Vec::new()]);
        inner.into_iter().map(move |rest| [vec![key.clone()], rest].concat())
    });
    paths.collect()
}

/// What a version has there, or the value that is in the way of the path. Nothing is an empty list.
fn stored(version: &Version, part: &Part) -> Value {
    let Some(path) = part else { return json!(BTreeSet::from_iter(&version.labels)) };
    let mut value = &version.properties;
    for (depth, key) in path.iter().enumerate() {
        let Some(members) = value.as_object() else { return json!([depth, value]) };
        let Some(member) = members.get(key) else { return json!([]) };
        value = member;
    }
    json!([path.len(), value])
}

/// `patch` has the window, the labels and the changes.
fn patch(
    entity: &mut Entity,
    patch: Version,
    request: &UpdateRecordRequest,
    met: &mut BTreeSet<&'static str>,
) -> Result<(), Reason> {
    let (window, mut live) = (patch.span, entity.pieces(patch.span));
    live.retain(|(_, version)| !version.deleted);
    let parts = leaves(&patch.properties).into_iter().map(Some).chain(patch.labels.first().map(|_| None));
    let keeps_later = window.1 == OPEN && !request.overwrite_later;
    let parts = Vec::from_iter(parts.map(|part| {
        let differs = |version| compare_values(&stored(version, &part), &stored(&live[0].1, &part)).is_ne();
        let stop = live.iter().find(|(_, version)| keeps_later && differs(version));
        let end = stop.map_or(window.1, |(span, _)| span.0);
        (part, end)
    }));
    let second_start = live.get(1).filter(|_| keeps_later).map_or(window.1, |(span, _)| span.0);
    let end = parts.iter().map(|(_, end)| *end).max().unwrap_or(second_start);
    met.extend(parts.iter().any(|(_, stop)| *stop < end).then_some("a part stopped"));

    // The pieces that it reaches and their two neighbours, each with whether it changes.
    let mut pieces = Vec::new();
    for (whole, old) in entity.pieces((i64::MIN, OPEN)) {
        if old.deleted || whole.1 < window.0 || whole.0 > end {
            continue;
        }
        let (span, mut new) = ((whole.0.max(window.0), whole.1.min(end)), old.clone());
        for (part, _) in parts.iter().filter(|(_, stop)| span.0 < span.1 && span.0 < *stop) {
            let Some(path) = part else {
                new.labels = patch.labels.clone();
                continue;
            };
            if path[0] == "o.k" && old.properties["o"].is_object() && old.properties.get("o.k").is_none() {
                return Err(Reason::InputInvalid);
            }
            let value = path.iter().fold(&patch.properties, |value, key| &value[key]).clone();
            new.properties =
                merge(new.properties, &path.iter().rfold(value, |value, key| json!({key: value})));
        }
        match new.says() == old.says() {
            true => pieces.push((whole, old, false)),
            false => pieces.push((span, new, true)),
        }
    }
    if entity.is_dated_after((window.0, end), patch.source_time) {
        let mut stated = entity.clone();
        stated.versions.retain(|version| !version.is_echo);
        let is_hidden = entity.pieces((window.0, end)).iter().any(|(span, version)| {
            patch.source_time.is_some_and(|date| version.date() > date)
                && stated.is_dated_after(*span, patch.source_time)
        });
        return Err(if is_hidden { Reason::StateConflict } else { BACKDATED });
    }
    if live.is_empty() {
        return Err(if entity.pieces(window).is_empty() {
            Reason::StateConflict
        } else {
            Reason::RecordDeleted
        });
    }
    met.extend(pieces.iter().all(|piece| !piece.2).then_some("an idle patch"));

    let date = patch.source_time.unwrap_or(patch.tx);
    pieces.retain(|(_, version, is_changed)| *is_changed || version.date() <= date);
    for run in pieces.chunk_by(|left, right| left.0.1 == right.0.0 && left.1.says() == right.1.says()) {
        let changed = Vec::from_iter(run.iter().filter(|piece| piece.2).map(|piece| piece.0));
        if changed.is_empty() {
            continue;
        }
        met.extend((changed.len() < run.len()).then_some("a join"));
        let is_echo = changed.len() < run.len();
        let Version { labels, properties, .. } = run[0].1.clone();
        let new = Version { labels, properties, ..patch.clone() };
        for apart in changed.chunk_by(|left, right| left.1 == right.0).filter(|_| is_echo) {
            entity.versions.push(Version { span: (apart[0].0, apart[apart.len() - 1].1), ..new.clone() });
        }
        entity.versions.push(Version { span: (run[0].0.0, run[run.len() - 1].0.1), is_echo, ..new });
    }
    Ok(())
}

fn merge(target: Value, patch: &Value) -> Value {
    let Value::Object(changes) = patch else { return patch.clone() };
    let mut members = target.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        let old = members.remove(key).unwrap_or_default();
        members.extend((!change.is_null()).then(|| (key.clone(), merge(old, change))));
    }
    members.into()
}
