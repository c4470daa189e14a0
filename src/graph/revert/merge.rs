//! Lays an edit over another body than the one that it was made from.
//!
//! A property is a leaf path; an array, the labels and each vector count as one. Where the edit left a property alone,
//! it takes the new ground's value. Where both changed it, and not to the same, they conflict.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::graph::body::KEPT_VECTOR;
use crate::graph::vectors::put_references;
use crate::graph::{Body, Provenance};
use crate::json::{Json, Kind, Properties};
use crate::limits;

/// Enough to say what is wrong, however many there are.
const PROPERTIES_NAMED: usize = 16;

pub enum Merged {
    Unchanged,
    Changed { body: Vec<u8>, properties: Vec<String> },
    Conflict { properties: Vec<String> },
}

/// The paths of the properties that take the new ground's value, and of those in conflict.
#[derive(Default)]
struct Paths {
    changed: Vec<String>,
    conflicting: Vec<String>,
}

/// `edited` was made from `old`.
pub fn merge(new: Body<'_>, old: Body<'_>, edited: Body<'_>) -> Result<Merged> {
    let (sides, mut paths, mut json) = ([new, old, edited], Paths::default(), Vec::new());
    paths.merge_members(&mut json, "", sides.map(|side| Some(side.json())));
    let label_sets = sides.map(|side| BTreeSet::from_iter(side.labels()));
    let labelled = sides[paths.choose("$labels", &label_sets)];
    let mut digests = BTreeMap::<_, [_; 3]>::new();
    for (index, side) in sides.iter().enumerate() {
        side.vectors().for_each(|(name, digest)| digests.entry(name).or_default()[index] = Some(digest));
    }
    let mut vectors = Vec::new();
    for (name, digests) in digests {
        let digest: Option<_> = digests[paths.choose(&format!("$vectors.{name}"), &digests)];
        vectors.extend(digest.map(|digest| (name, digest)));
    }
    if !paths.conflicting.is_empty() {
        return Ok(Merged::Conflict { properties: paths.conflicting });
    }
    if paths.changed.is_empty() {
        return Ok(Merged::Unchanged);
    }
    Error::check_limit("the size in bytes of the properties", json.len(), limits::PROPERTIES_BYTES)?;
    Error::check_limit("the number of vectors", vectors.len(), limits::VECTORS_PER_RECORD)?;
    let bytes_names = bytes_names(Json(&json), new, edited);
    let properties = Properties::from_canonical(json, bytes_names);
    let mut body = Body::encode(labelled.labels(), &properties, &provenance(sides)?);
    put_references(&mut body, KEPT_VECTOR, vectors);
    Ok(Merged::Changed { body, properties: paths.changed })
}

impl Paths {
    /// Which side's value a property takes, of the new ground's, the old one's and the edit's.
    fn choose<T: PartialEq>(&mut self, path: &str, [new, old, edited]: &[T; 3]) -> usize {
        if new == old || new == edited {
            return 2;
        }
        let (list, side) = if old == edited { (&mut self.changed, 0) } else { (&mut self.conflicting, 2) };
        list.extend((list.len() < PROPERTIES_NAMED).then(|| path.to_owned()));
        side
    }

    /// Appends the merged object. A side that lacks it counts as having an empty one.
    fn merge_members(&mut self, out: &mut Vec<u8>, prefix: &str, objects: [Option<Json<'_>>; 3]) {
        let mut members = BTreeMap::<_, (Json<'_>, [Option<Json<'_>>; 3])>::new();
        for (index, object) in objects.into_iter().enumerate() {
            for (key, value) in object.into_iter().flat_map(Json::members) {
                members.entry(key.as_str().unwrap_or_default()).or_insert((key, [None; 3])).1[index] =
                    Some(value);
            }
        }
        out.push(b'{');
        for (name, (key, values @ [new, old, edited])) in members {
            let (start, path) = (out.len(), format!("{prefix}{name}"));
            out.extend_from_slice(key.0);
            out.push(b':');
            let are_objects = values.iter().flatten().all(|value| value.kind() == Kind::Object);
            let is_there = if are_objects && new != old && new != edited && old != edited {
                let inner = out.len();
                self.merge_members(out, &format!("{path}."), values);
                &out[inner..] != b"{}" || new.is_some() && edited.is_some()
            } else {
                values[self.choose(&path, &values)].inspect(|value| out.extend_from_slice(value.0)).is_some()
            };
            if is_there { out.push(b',') } else { out.truncate(start) }
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
    }
}

/// A property is bytes if it is so in the body that its value came from.
fn bytes_names(merged: Json<'_>, new: Body<'_>, edited: Body<'_>) -> Vec<String> {
    let (in_new, in_edited) = (new.bytes_names(), edited.bytes_names());
    if in_new.is_empty() && in_edited.is_empty() {
        return Vec::new();
    }
    let edited = BTreeMap::from_iter(edited.json().named_members());
    let bytes = merged.named_members().filter(|(name, value)| {
        let names = if edited.get(name) == Some(value) { &in_edited } else { &in_new };
        names.iter().any(|other| other == name)
    });
    bytes.map(|(name, _)| name.into_owned()).collect()
}

/// The merged body must cite every source that it has values from, so that it is erased with them.
fn provenance([new, old, edited]: [Body<'_>; 3]) -> Result<Vec<Provenance>> {
    let (new, mut own) = (new.provenance()?, edited.provenance()?);
    if own == old.provenance()? {
        return Ok(new);
    }
    for span in new {
        if own.iter().all(|cited| cited.source_id != span.source_id) {
            own.push(Provenance::unplaced(span.source_id));
        }
    }
    Ok(own)
}
