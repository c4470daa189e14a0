//! The kinds of index. Only a value index is read here; `search` serves the others.

use serde::{Deserialize, Serialize};

use super::{Definition, Index};
use crate::graph::codec::Key;
use crate::graph::vectors::digest;
use crate::graph::{Body, Slot};
use crate::json::Json;
use crate::query::path::Subject;
use crate::store::Scan;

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

/// Stands for a text among those of one record.
pub type Fingerprint = [u8; 8];

pub fn fingerprint(text: &str) -> Fingerprint {
    digest(text.as_bytes()).first_chunk().copied().unwrap_or_default()
}

impl Definition {
    pub fn entries(&self) -> Scan {
        Scan::prefix(super::key_prefix(self.id))
    }
}

impl Index {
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
    pub(super) fn embedding_key(&self, body: Body<'_>, slot: Slot) -> Option<Key> {
        let text = self.definition.kind.is_embedding().then(|| self.text(body))??;
        Some(self.prefix.clone().u64(slot.0).bytes(&fingerprint(&text)).u64(slot.0))
    }
}
