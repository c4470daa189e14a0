//! Value indexes.
//!
//! An entry says that a record had some values in some version. It is never removed, so one index
//! serves every coordinate, and it is only ever a candidate: the scan reads the visible version and
//! tests the filter on it. That is why an index cannot change an answer.

mod audit;
mod bounds;
pub mod build;
mod duplicates;
mod hook;
mod hull;
mod mend;
mod unique;
pub mod upgrade;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use audit::IndexAuditor;
pub use bounds::IndexScan;
pub use duplicates::Duplicates;
pub use hook::IndexHook;
pub use hull::Hull;
pub use mend::mend_indexes;
pub use unique::{Unique, UniqueIndexes};

use super::path::{Path, Subject};
use crate::error::Result;
use crate::graph::codec::{Key, pack, put_varint, unpack};
use crate::graph::vectors::digest;
use crate::graph::walker::LabelWalk;
use crate::graph::{Body, Label, Slot, tag};
use crate::json::{Json, Kind, rank, write_sort_key};
use crate::store::Scan;

/// An index as it is stored with its label.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub id: u64,
    pub name: String,
    pub fields: Vec<String>,
    #[serde(default, skip_serializing_if = "IndexKind::is_value")]
    pub kind: IndexKind,
    /// `None` once it is ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub building: Option<LabelWalk>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unique: bool,
    /// It is unique, and the records that are older than it have still to be searched for duplicates.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unchecked: bool,
}

/// Only a value index is read here; `search` serves the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum IndexKind {
    #[default]
    Value,
    /// It has no entries.
    Text { language: String },
    /// Its entries are the texts that wait to be embedded. Each is deleted once that is done.
    Embedding { model: String },
}

impl IndexKind {
    pub fn is_value(&self) -> bool {
        *self == Self::Value
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text { .. })
    }

    pub fn is_embedding(&self) -> bool {
        matches!(self, Self::Embedding { .. })
    }
}

impl Definition {
    pub fn is_ready(&self) -> bool {
        self.building.is_none() && !self.is_unchecked
    }

    pub fn entries(&self) -> Scan {
        Scan::prefix(key_prefix(self.id))
    }

    pub fn all_of(label: &Label) -> Result<Vec<Self>> {
        if label.indexes.is_empty() { Ok(Vec::new()) } else { unpack(&label.indexes) }
    }

    fn store_all(definitions: &[Self], label: &mut Label) -> Result<()> {
        label.indexes = if definitions.is_empty() { Vec::new() } else { pack(&definitions)? };
        Ok(())
    }
}

/// The bytes of an entry's key that its values may take.
const VALUE_BYTES: usize = 480;
const MOST_BYTES_PER_VALUE: usize = 128;
const DIGEST_BYTES: usize = 8;
/// Stands in for the values of a version that has too many combinations of them. It sorts first.
const OVERFLOW: u8 = 0;
const MOST_COMBINATIONS_PER_VALUE: usize = 16;

/// One field's part of a key.
type Component = Vec<u8>;
type Keys = smallvec::SmallVec<[Key; 1]>;

/// Makes the keys of one index.
pub struct Index {
    pub definition: Definition,
    paths: Vec<Path>,
    prefix: Key,
}

fn key_prefix(id: u64) -> Key {
    let mut number = Vec::new();
    put_varint(&mut number, id);
    Key::new(tag::INDEX_ENTRY).bytes(&number)
}

impl Index {
    pub fn new(definition: Definition) -> Result<Self> {
        let paths = definition.fields.iter().map(|field| Path::parse(field)).collect::<Result<_>>()?;
        Ok(Self { prefix: key_prefix(definition.id), paths, definition })
    }

    /// A longer sort key is cut to this, and a digest added.
    fn kept_bytes(&self) -> usize {
        (VALUE_BYTES / self.paths.len()).min(MOST_BYTES_PER_VALUE) - DIGEST_BYTES
    }

    /// Every array has the same component: its elements have their own.
    fn component(&self, value: Json<'_>) -> Component {
        if value.kind() == Kind::Array {
            return vec![rank(Kind::Array)];
        }
        let mut component = Vec::with_capacity(value.0.len() + 10);
        write_sort_key(&mut component, value);
        if component.len() > self.kept_bytes() {
            let digest = Sha256::digest(&component);
            component.truncate(self.kept_bytes());
            component.extend_from_slice(&digest[..DIGEST_BYTES]);
        }
        component
    }

    /// The component of the value that the field sorts by.
    fn whole_component(&self, path: &Path, body: Body<'_>) -> Component {
        self.component(Json(&path.value(Subject::Properties(body))))
    }

    /// That, and the components of all that a test on the field can match, in order.
    fn components(&self, path: &Path, body: Body<'_>) -> Vec<Component> {
        let mut components = vec![self.whole_component(path, body)];
        if components[0] == [rank(Kind::Array)] {
            path.any(Subject::Properties(body), &mut |found| {
                let value = found.unwrap_or(Json::NULL);
                components.extend(
                    std::iter::once(value).chain(value.elements()).map(|value| self.component(value)),
                );
                false
            });
            components.sort_unstable();
            components.dedup();
        }
        components
    }

    /// Each field's components, or `None` if the version has the overflow entry alone.
    fn fields(&self, body: Body<'_>) -> Option<Vec<Vec<Component>>> {
        let fields: Vec<_> = self.paths.iter().map(|path| self.components(path, body)).collect();
        let combinations = fields.iter().fold(1usize, |product, field| product.saturating_mul(field.len()));
        (combinations <= MOST_COMBINATIONS_PER_VALUE * fields.iter().map(Vec::len).sum::<usize>())
            .then_some(fields)
    }

    /// The keys of a version's entries, in order.
    fn keys(&self, body: Body<'_>, slot: Slot) -> Keys {
        if !self.definition.kind.is_value() {
            return self.embedding_key(body, slot).into_iter().collect();
        }
        // With no array there is one entry, and nothing to combine.
        let only = self.paths.iter().try_fold(self.prefix.clone(), |key, path| {
            let component = self.whole_component(path, body);
            (component != [rank(Kind::Array)]).then(|| key.bytes(&component))
        });
        if let Some(only) = only {
            return [only.u64(slot.0)].into();
        }
        match self.fields(body) {
            Some(fields) => combine(&self.prefix, &fields).into_iter().map(|key| key.u64(slot.0)).collect(),
            None => [self.prefix.clone().u8(OVERFLOW).u64(slot.0)].into(),
        }
    }

    /// The strings and numbers in its fields and in their lists, a line each.
    pub fn text(&self, body: Body<'_>) -> Option<String> {
        let mut text = String::new();
        let mut add = |value: Json<'_>| {
            let line = value.as_str().or_else(|| value.as_number().map(|_| String::from_utf8_lossy(value.0)));
            if let Some(line) = line.filter(|line| !line.trim().is_empty()) {
                text.push_str(if text.is_empty() { "" } else { "\n" });
                text.push_str(&line);
            }
        };
        for path in &self.paths {
            path.any(Subject::Properties(body), &mut |found| {
                found.iter().flat_map(|value| value.elements().chain([*value])).for_each(&mut add);
                false
            });
        }
        (!text.is_empty()).then_some(text)
    }

    /// The entry that asks for a version's text to be embedded. A record's entries lie together, and each
    /// ends with its slot like any other.
    fn embedding_key(&self, body: Body<'_>, slot: Slot) -> Option<Key> {
        let text = self.definition.kind.is_embedding().then(|| self.text(body))??;
        Some(self.prefix.clone().u64(slot.0).bytes(&fingerprint(&text)).u64(slot.0))
    }
}

/// Stands for a text among those of one record.
pub type Fingerprint = [u8; 8];

pub fn fingerprint(text: &str) -> Fingerprint {
    digest(text.as_bytes()).first_chunk().copied().unwrap_or_default()
}

/// `prefix` followed by one component of each field, in every way.
fn combine<'a>(prefix: &Key, fields: impl IntoIterator<Item = &'a Vec<Component>>) -> Vec<Key> {
    fields.into_iter().fold(vec![prefix.clone()], |keys, field| {
        keys.iter().flat_map(|key| field.iter().map(|component| key.clone().bytes(component))).collect()
    })
}
