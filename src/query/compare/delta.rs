//! One page of differences, as JSON.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::error::{Error, Result};
use crate::graph::{self, Row};
use crate::json::{Json, Kind, forms};
use crate::query::context::Context;
use crate::query::moment::Moment;
use crate::query::render::{self, Room};
use crate::time::Span;

/// An entry holds two whole versions too, and all must fit a page.
const MOST_CHANGES_BYTES: usize = 768 << 10;

pub struct Difference<'r, 's> {
    /// When timelines are compared: the span that differs.
    pub span: Option<Span>,
    pub before: Option<&'r Row<'s>>,
    pub after: Option<&'r Row<'s>>,
}

pub struct Delta {
    added: Vec<Box<RawValue>>,
    removed: Vec<Box<RawValue>>,
    modified: Vec<Box<RawValue>>,
    limit: usize,
    room: Room,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Modified<'a> {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    valid_time: Option<forms::SpanForm>,
    before: Box<RawValue>,
    after: Box<RawValue>,
    changes: &'a [Change],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    changes_truncated: bool,
}

#[derive(Serialize)]
struct Change {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<Box<RawValue>>,
}

impl Delta {
    pub fn new(limit: usize) -> Self {
        Self { added: Vec::new(), removed: Vec::new(), modified: Vec::new(), limit, room: Room::page() }
    }

    /// False if the page is full.
    pub fn add(&mut self, &Difference { span, before, after }: &Difference<'_, '_>) -> Result<bool> {
        if self.added.len() + self.removed.len() + self.modified.len() == self.limit {
            return Ok(false);
        }
        let (list, entry) = match (before, after) {
            (Some(before), Some(after)) => (&mut self.modified, modified(before, after, span)?),
            (Some(before), None) => (&mut self.removed, form(before, span)?),
            (None, Some(after)) => (&mut self.added, form(after, span)?),
            (None, None) => return Ok(true),
        };
        Ok(self.room.take(entry.get().len() + 1).then(|| list.push(entry)).is_some())
    }

    pub fn finish(
        self,
        context: &Context<'_>,
        sides: [Moment; 2],
        partial: bool,
        next_cursor: Option<String>,
    ) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Page<'a> {
            added: &'a [Box<RawValue>],
            removed: &'a [Box<RawValue>],
            modified: &'a [Box<RawValue>],
            stats: serde_json::Value,
            next_cursor: Option<String>,
        }
        let [baseline, comparison] = sides.map(Moment::to_json);
        let stats = serde_json::json!({
            "added": self.added.len(),
            "removed": self.removed.len(),
            "modified": self.modified.len(),
            "scanned": context.scanned(),
            "elapsedMicros": context.elapsed_micros(),
            "partial": partial,
            "baseline": forms::inline(&baseline),
            "comparison": forms::inline(&comparison),
        });
        let page =
            Page { added: &self.added, removed: &self.removed, modified: &self.modified, stats, next_cursor };
        serde_json::to_vec(&page).map_err(Error::internal)
    }
}

fn form(row: &Row<'_>, span: Option<Span>) -> Result<Box<RawValue>> {
    let valid_time = Some(span.unwrap_or(row.span).to_wire());
    match row.head.slot.kind() {
        graph::Kind::Record => raw(&forms::record(&telha_contracts::v1::RecordVersion {
            valid_time,
            ..render::record(row, None)?
        })),
        graph::Kind::Relationship => raw(&forms::relationship(&telha_contracts::v1::RelationshipVersion {
            valid_time,
            ..render::relationship(row, None)?
        })),
    }
}

fn raw(value: &impl Serialize) -> Result<Box<RawValue>> {
    to_raw_value(value).map_err(Error::internal)
}

fn modified(before: &Row<'_>, after: &Row<'_>, span: Option<Span>) -> Result<Box<RawValue>> {
    let (old, new) = (before.body()?, after.body()?);
    let mut changes = Changes::default();
    if !old.has_same_labels(&new) {
        let [before, after] = [old, new].map(|body| raw(&body.label_names().collect::<Vec<_>>()));
        changes.list.push(Change { path: "$labels".into(), before: Some(before?), after: Some(after?) });
    }
    changes.find_in_members(None, old.json(), new.json());
    raw(&Modified {
        id: after.head.id().text(),
        valid_time: span.map(|span| forms::span(&span.to_wire())),
        before: form(before, span)?,
        after: form(after, span)?,
        changes: &changes.list,
        changes_truncated: changes.bytes > MOST_CHANGES_BYTES,
    })
}

#[derive(Default)]
struct Changes {
    list: Vec<Change>,
    bytes: usize,
}

impl Changes {
    /// Objects are compared member by member, and everything else whole.
    fn find_in_members(&mut self, parent: Option<&str>, before: Json<'_>, after: Json<'_>) {
        let mut members: BTreeMap<_, _> =
            before.named_members().map(|(name, value)| (name, [Some(value), None])).collect();
        after.named_members().for_each(|(name, value)| members.entry(name).or_default()[1] = Some(value));
        for (name, values) in members {
            if self.bytes > MOST_CHANGES_BYTES || matches!(values, [Some(old), Some(new)] if old.equals(new))
            {
                continue;
            }
            let path = parent.map_or(name.to_string(), |parent| format!("{parent}.{name}"));
            match values {
                [Some(old), Some(new)] if old.kind() == Kind::Object && new.kind() == Kind::Object => {
                    self.find_in_members(Some(&path), old, new)
                }
                _ => {
                    self.bytes +=
                        32 + path.len() + values.iter().flatten().map(|value| value.0.len()).sum::<usize>();
                    let [before, after] =
                        values.map(|value| value.map(|value| forms::inline(value.0).to_owned()));
                    self.list.extend((self.bytes <= MOST_CHANGES_BYTES).then_some(Change {
                        path,
                        before,
                        after,
                    }));
                }
            }
        }
    }
}
