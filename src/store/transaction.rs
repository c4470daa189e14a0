//! A write in progress: changes held over a snapshot until they commit.

use std::collections::BTreeMap;

use super::{Entries, Scan, Snapshot, StoreResult, Value};

/// Its reads see its own changes.
pub struct Transaction<'a> {
    base: &'a dyn Snapshot,
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl<'a> Transaction<'a> {
    pub fn new(base: &'a dyn Snapshot) -> Self {
        Self { base, changes: BTreeMap::new() }
    }

    /// The space as it was before this transaction. It can be read while changes are being made.
    pub fn base(&self) -> &'a dyn Snapshot {
        self.base
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.changes.insert(key.to_vec(), Some(value.to_vec()));
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.changes.insert(key.to_vec(), None);
    }
}

impl Snapshot for Transaction<'_> {
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        let mut values = self.base.get_many(keys)?;
        for (key, value) in keys.iter().zip(&mut values) {
            if let Some(change) = self.changes.get(*key) {
                *value = change.as_deref().map(Value::Borrowed);
            }
        }
        Ok(values)
    }

    fn scan(&self, scan: Scan) -> Entries<'_> {
        let (reverse, limit) = (scan.reverse, scan.limit);
        let stored = self.base.scan(Scan::range(&scan.start, &scan.end));
        let mut merged = match stored.collect::<StoreResult<BTreeMap<_, _>>>() {
            Ok(merged) => merged,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        for (key, change) in self.changes.iter().filter(|(key, _)| (&scan.start..&scan.end).contains(key)) {
            match change {
                Some(value) => merged.insert(key.into(), value.into()),
                None => merged.remove(key.as_slice()),
            };
        }
        let entries = merged.into_iter().map(Ok);
        if reverse { Box::new(entries.rev().take(limit)) } else { Box::new(entries.take(limit)) }
    }
}
