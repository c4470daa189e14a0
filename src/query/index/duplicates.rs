//! Pairs of records that share the values of a unique index, as refusals and reports list them.

use serde_json::Value;

use crate::error::Result;
use crate::graph::codec::Key;
use crate::graph::{Body, Id, Reader, Slot};
use crate::limits;
use crate::query::path::{Path, Subject};
use crate::time::{Span, ValidTime};

const VALUE_CHARACTERS: usize = 40;

/// A span over which a record holds a value.
pub(super) struct Holding {
    pub value: Key,
    pub slot: Slot,
    pub span: Span,
    pub id: Id,
    /// Of a version that has the value.
    pub number: u64,
}

#[derive(Clone)]
pub struct Duplicate {
    pub ids: [Id; 2],
    /// A time at which both hold the values.
    pub time: ValidTime,
    /// Each one's slot and version.
    versions: [(Slot, u64); 2],
}

/// The first that were found, with each pair once.
#[derive(Clone, Default)]
pub struct Duplicates(pub Vec<Duplicate>);

impl Duplicates {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= limits::EXAMPLES_PER_REPORT
    }

    pub(super) fn add(&mut self, one: &Holding, other: &Holding, time: ValidTime) {
        let pair = if one.slot < other.slot { [one, other] } else { [other, one] };
        let ids = pair.map(|holding| holding.id);
        if !self.is_full() && self.0.iter().all(|listed| listed.ids != ids) {
            self.0.push(Duplicate {
                ids,
                time,
                versions: pair.map(|holding| (holding.slot, holding.number)),
            });
        }
    }

    /// Lists pairs until `most_bytes` are passed, with their values at `paths` if those are given.
    pub(super) fn describe(
        &self,
        reader: &Reader<'_>,
        paths: Option<&[Path]>,
        most_bytes: usize,
    ) -> Result<String> {
        let mut pairs = Vec::<String>::new();
        for Duplicate { ids, time, versions } in &self.0 {
            if pairs.iter().map(String::len).sum::<usize>() > most_bytes {
                let least = if self.is_full() { "at least " } else { "" };
                pairs.push(format!("and {least}{} more", self.0.len() - pairs.len()));
                break;
            }
            let (mut names, mut values) = (ids.map(|id| id.text()), String::new());
            for (name, (slot, number)) in names.iter_mut().zip(versions) {
                let heads = reader.heads(&[*slot])?;
                let heads = heads.iter().filter(|head| *number < head.count);
                for body in reader.bodies(heads.map(|head| (head, *number)))? {
                    let body = Body::decode(&body)?;
                    name.extend(place(body)?);
                    values = paths.map(|paths| format!(" have {}", spelled(paths, body))).unwrap_or_default();
                }
            }
            pairs.push(format!("{} and {}{values} at {time}", names[0], names[1]));
        }
        Ok(pairs.join("; "))
    }
}

/// Where a row lies in its file. One that is refused has no record to look up.
fn place(body: Body<'_>) -> Result<Option<String>> {
    let locator =
        body.provenance()?.first().and_then(|span| serde_json::from_slice::<Value>(&span.locator_json).ok());
    let locator = locator.unwrap_or_default();
    Ok(["line", "row"].iter().find_map(|key| Some(format!(" ({key} {})", locator[key].as_u64()?))))
}

fn spelled(paths: &[Path], body: Body<'_>) -> String {
    let values =
        Vec::from_iter(paths.iter().map(|path| path.value(Subject::Properties(body)))).join(&b", "[..]);
    let values = String::from_utf8_lossy(&values);
    match values.char_indices().nth(VALUE_CHARACTERS) {
        Some((cut, _)) => format!("{}…", &values[..cut]),
        None => values.into_owned(),
    }
}
