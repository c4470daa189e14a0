//! Top-k selection: finds one page of a sorted answer in one pass and bounded memory.
//!
//! Each row has a sort key of bytes. A page is the rows with the least keys from its *floor* on, and the cursor holds
//! the floor of the next page.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::cursor::lapsed;
use super::path::Path;
use super::syntax::Object;
use crate::error::Result;
use crate::json::{Json, fields, write_sort_key};

const MOST_KEY_BYTES_IN_CURSOR: usize = 1_024;

/// One field of `orderBy`.
pub struct Order {
    pub field: String,
    pub path: Path,
    pub descending: bool,
}

impl Order {
    pub fn read(json: Json<'_>) -> Result<Self> {
        let object = Object::of(json, &["field", "direction"])?;
        let descending =
            object.optional("direction", |json| fields::choice(json, &[("asc", false), ("desc", true)]))?;
        Ok(Self {
            field: object.required("field", fields::string)?.into_owned(),
            path: object.required("field", Path::read)?,
            descending: descending.unwrap_or(false),
        })
    }
}

/// Appends one field of an item's key.
pub fn write_field(key: &mut Vec<u8>, value: Json<'_>, descending: bool) {
    let start = key.len();
    write_sort_key(key, value);
    if descending {
        key[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// The key of the item that a page starts with. A long one is known by its digest, and costs the
/// page one more pass, to find it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Floor {
    Key(#[serde(with = "serde_bytes")] Vec<u8>),
    Digest(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl Floor {
    pub fn new(key: &[u8]) -> Self {
        if key.len() > MOST_KEY_BYTES_IN_CURSOR {
            Self::Digest(Sha256::digest(key).to_vec())
        } else {
            Self::Key(key.to_vec())
        }
    }

    /// `each_key` must give the key of every item.
    pub fn into_key(self, each_key: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>) -> Result<Vec<u8>> {
        let digest = match self {
            Self::Key(key) => return Ok(key),
            Self::Digest(digest) => digest,
        };
        let mut found = None;
        each_key(&mut |key| {
            if key.len() > MOST_KEY_BYTES_IN_CURSOR && Sha256::digest(key)[..] == digest[..] {
                found = Some(key.to_vec());
            }
        })?;
        found.ok_or_else(|| lapsed("the row that it stood at has been erased"))
    }
}

pub type Keyed<T> = (Vec<u8>, T);

/// The items with the least keys from a floor on: a page, and the item after it. Keys are distinct.
pub struct Top<T> {
    floor: Vec<u8>,
    items: BTreeMap<Vec<u8>, (T, usize)>,
    most_items: usize,
    bytes: usize,
    most_bytes: usize,
    has_dropped: bool,
}

impl<T> Top<T> {
    pub fn new(floor: Vec<u8>, limit: usize, most_bytes: usize) -> Self {
        Self {
            floor,
            items: BTreeMap::new(),
            most_items: limit + 1,
            bytes: 0,
            most_bytes,
            has_dropped: false,
        }
    }

    pub fn is_below_floor(&self, key: &[u8]) -> bool {
        key < &self.floor[..]
    }

    /// `item` gives the item with its size in bytes, and runs only if that may be kept.
    pub fn offer(&mut self, key: &[u8], item: impl FnOnce() -> (T, usize)) {
        if self.is_below_floor(key)
            || self.has_dropped && self.items.last_key_value().is_some_and(|(last, _)| key > &last[..])
        {
            return;
        }
        let (item, bytes) = item();
        self.bytes += key.len() + bytes;
        self.items.insert(key.to_vec(), (item, key.len() + bytes));
        // Two always stay: one to return, and one for the cursor.
        while (self.items.len() > self.most_items || self.items.len() > 2 && self.bytes > self.most_bytes)
            && let Some((_, (_, bytes))) = self.items.pop_last()
        {
            self.bytes -= bytes;
            self.has_dropped = true;
        }
    }

    /// The page's items in order, and the item after them.
    pub fn finish(mut self) -> (Vec<Keyed<T>>, Option<Keyed<T>>) {
        let unwrap = |(key, (item, _))| (key, item);
        let next = (self.has_dropped || self.items.len() == self.most_items)
            .then(|| self.items.pop_last())
            .flatten();
        (self.items.into_iter().map(unwrap).collect(), next.map(unwrap))
    }
}
