//! Writes one page of Compare's answer as JSON: what was added, removed and modified, with each changed property.

use std::cell::LazyCell;

use foldhash::HashSet;
use telha_contracts::v1::{RecordVersion, RelationshipVersion};

use crate::error::{Error, Result};
use crate::graph::{self, Body, Row};
use crate::json::forms::{self, after};
use crate::json::{Json, Kind, pair_members, write_string};
use crate::limits;
use crate::query::context::Context;
use crate::query::moment::{Moment, When};
use crate::query::path::write_step;
use crate::query::render::{self, Read, Room};
use crate::time::Span;

/// An entry holds two whole versions too, and all must fit a page.
const MOST_CHANGES_BYTES: usize = 768 << 10;
const PIECE_BYTES: usize = 32 << 10;

pub struct Difference<'r, 's> {
    /// When timelines are compared: the span that differs.
    pub span: Option<Span>,
    pub before: Option<&'r Row<'s>>,
    pub after: Option<&'r Row<'s>>,
}

pub struct Delta {
    added: List,
    removed: List,
    modified: List,
    limit: usize,
    room: Room,
}

/// Entries, each followed by a comma.
#[derive(Default)]
struct List {
    /// In pieces, so that the text is copied only once, at the end.
    pieces: Vec<Vec<u8>>,
    count: usize,
}

impl Delta {
    pub fn new(limit: usize) -> Self {
        let (added, removed, modified) = Default::default();
        Self { added, removed, modified, limit, room: Room::page() }
    }

    /// False if the page is full.
    pub fn add<'s>(
        &mut self,
        &Difference { span, before, after }: &Difference<'_, 's>,
        reads: [Read<'_, 's>; 2],
    ) -> Result<bool> {
        if self.added.count + self.removed.count + self.modified.count == self.limit {
            return Ok(false);
        }
        let room = &mut self.room;
        match (before, after) {
            (Some(old), Some(new)) => {
                self.modified.add(room, |out| write_modified(out, [old, new], span, reads))
            }
            (Some(old), None) => self.removed.add(room, |out| write_row(out, old, span, reads[0])),
            (None, Some(new)) => self.added.add(room, |out| write_row(out, new, span, reads[1])),
            (None, None) => Ok(true),
        }
    }

    /// Takes all of the entries of `later`, or none if they do not fit.
    pub fn append(&mut self, later: Self) -> bool {
        let lists = [later.added, later.removed, later.modified];
        let bytes = lists.iter().map(|list| list.pieces.iter().map(Vec::len).sum::<usize>()).sum();
        if bytes > 0 && !self.room.take(bytes) {
            return false;
        }
        for (list, more) in [&mut self.added, &mut self.removed, &mut self.modified].into_iter().zip(lists) {
            list.pieces.extend(more.pieces);
            list.count += more.count;
        }
        true
    }

    pub fn finish(
        self,
        context: &Context<'_>,
        sides: [Moment; 2],
        partial: bool,
        next_cursor: Option<String>,
    ) -> Result<Vec<u8>> {
        let [baseline, comparison] = sides.map(Moment::to_json);
        let stats = serde_json::json!({
            "added": self.added.count,
            "removed": self.removed.count,
            "modified": self.modified.count,
            "scanned": context.scanned(),
            "elapsedMicros": context.elapsed_micros(),
            "partial": partial,
            "baseline": forms::inline(&baseline),
            "comparison": forms::inline(&comparison),
        });
        let ending = format!(r#"],"stats":{stats},"nextCursor":{}}}"#, serde_json::json!(next_cursor));
        let lists = [
            (r#"{"added":["#, &self.added),
            (r#"],"removed":["#, &self.removed),
            (r#"],"modified":["#, &self.modified),
        ];
        let pieces = lists.iter().flat_map(|(_, list)| &list.pieces);
        let mut out = Vec::with_capacity(pieces.map(Vec::len).sum::<usize>() + ending.len() + 64);
        for (opening, list) in lists {
            after(&mut out, opening);
            list.pieces.iter().for_each(|piece| out.extend_from_slice(piece));
            out.pop_if(|last| *last == b',');
        }
        after(&mut out, &ending);
        Ok(out)
    }
}

impl List {
    fn add(&mut self, room: &mut Room, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<bool> {
        let open = self.pieces.pop_if(|piece| piece.len() < PIECE_BYTES - PIECE_BYTES / 8);
        let text = self.pieces.push_mut(open.unwrap_or_else(|| Vec::with_capacity(PIECE_BYTES)));
        let start = text.len();
        write(text)?;
        text.push(b',');
        let fits = room.take(text.len() - start);
        if fits {
            self.count += 1;
        } else {
            text.truncate(start);
        }
        Ok(fits)
    }
}

fn write_row<'s>(out: &mut Vec<u8>, row: &Row<'s>, span: Option<Span>, read: Read<'_, 's>) -> Result<()> {
    let read = Some(Read(read.0, Moment { when: span.map_or(read.1.when, When::During), ..read.1 }));
    let valid_time = Some(span.unwrap_or(row.span).to_wire());
    match row.head.slot.kind() {
        graph::Kind::Record => {
            forms::record(&RecordVersion { valid_time, ..render::record(row, None, read)? }).write(out)
        }
        graph::Kind::Relationship => {
            forms::relationship(&RelationshipVersion { valid_time, ..render::relationship(row, None, read)? })
                .write(out)
        }
    }
    Ok(())
}

fn write_modified<'s>(
    out: &mut Vec<u8>,
    [old, new]: [&Row<'s>; 2],
    span: Option<Span>,
    reads: [Read<'_, 's>; 2],
) -> Result<()> {
    serde_json::to_writer(after(out, r#"{"id":"#), &new.head.id()).map_err(Error::internal)?;
    if let Some(span) = span {
        forms::write_span(after(out, r#","validTime":"#), &span.to_wire());
    }
    write_row(after(out, r#","before":"#), old, span, reads[0])?;
    write_row(after(out, r#","after":"#), new, span, reads[1])?;

    let is_truncated = write_changes(after(out, r#","changes":"#), old.body()?, new.body()?)?;
    after(out, if is_truncated { r#","changesTruncated":true}"# } else { "}" });
    Ok(())
}

/// Writes the list of what differs between two bodies. True if that had to be cut short.
pub fn write_changes(out: &mut Vec<u8>, old: Body<'_>, new: Body<'_>) -> Result<bool> {
    let end = out.len() + MOST_CHANGES_BYTES;
    let mut changes = Changes { out: after(out, "["), end, is_truncated: false };
    if !old.has_same_labels(&new) {
        let list =
            |body: Body<'_>| serde_json::to_vec(&Vec::from_iter(body.label_names())).map_err(Error::internal);
        changes.add("$labels", [Some(Json(&list(old)?)), Some(Json(&list(new)?))]);
    }
    let mut unlike = pair_members(old.members_unlike(&new), new.members_unlike(&old));
    changes.add_members(&mut String::new(), [old.json(), new.json()], &mut unlike);
    let is_truncated = changes.is_truncated;
    out.pop_if(|last| *last == b',');
    out.push(b']');
    Ok(is_truncated)
}

struct Changes<'a> {
    out: &'a mut Vec<u8>,
    /// The length that `out` may reach.
    end: usize,
    is_truncated: bool,
}

impl Changes<'_> {
    /// Objects are compared member by member, and everything else whole. `path` leads to `objects`.
    fn add_members<'j>(
        &mut self,
        path: &mut String,
        objects: [Json<'j>; 2],
        members: &mut dyn Iterator<Item = (Json<'j>, [Option<Json<'j>>; 2])>,
    ) {
        let parents_length = path.len();
        let parents = LazyCell::new(|| {
            let nests = |value: &Json<'_>| matches!(value.kind(), Kind::Object | Kind::Array);
            let members = objects.into_iter().flat_map(Json::named_members);
            members.filter(|(_, value)| nests(value)).map(|(name, _)| name).collect::<HashSet<_>>()
        });
        for (key, values) in members {
            let inner = match values {
                _ if self.is_truncated => return,
                [Some(old), Some(new)] if old.equals(new) => continue,
                [Some(old), Some(new)] if old.kind() == Kind::Object && new.kind() == Kind::Object => {
                    Some([old, new])
                }
                _ => None,
            };
            let name = key.as_str().unwrap_or_default();
            // No path is long enough to tie with a later dot.
            let mut dots =
                name.bytes().take(limits::PATH_BYTES).enumerate().filter(|(_, byte)| *byte == b'.');
            write_step(path, &name, dots.any(|(at, _)| parents.contains(&name[..at])), inner.is_some());
            match inner {
                Some([old, new]) => {
                    self.add_members(path, [old, new], &mut pair_members(old.members(), new.members()))
                }
                None => self.add(path, values),
            }
            path.truncate(parents_length);
        }
    }

    fn add(&mut self, path: &str, values: [Option<Json<'_>>; 2]) {
        let start = self.out.len();
        write_string(after(self.out, r#"{"path":"#), path);
        for (key, value) in [r#","before":"#, r#","after":"#].into_iter().zip(values) {
            value.into_iter().for_each(|value| after(self.out, key).extend_from_slice(value.0));
        }
        after(self.out, "},");
        if self.out.len() > self.end {
            self.out.truncate(start);
            self.is_truncated = true;
        }
    }
}
