//! A write in progress: changes held over a snapshot until they commit.
//!
//! Most writes read first and then write blindly, so a change is only appended to a buffer. An
//! index of the buffer is built if the transaction is ever read after it has been written.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::change::{self, Change};
use super::layer::{self, Layer};
use super::run::Run;
use super::{Entries, Entry, Scan, Snapshot, StoreError, StoreResult, Value, Write};
use crate::limits::KEY_BYTES;

/// Runs and the log count in 32 bits, and a write may share those with the rest of its group.
const WRITE_BYTES: usize = 2 << 30;

/// Its reads see its own changes.
pub struct Transaction<'a> {
    base: &'a dyn Snapshot,
    changes: Vec<u8>,
    /// Where in `changes` each key was last written.
    index: OnceCell<BTreeMap<Vec<u8>, usize>>,
    refused_key_length: Option<usize>,
}

impl<'a> Transaction<'a> {
    pub fn new(base: &'a dyn Snapshot) -> Self {
        Self { base, changes: Vec::with_capacity(1024), index: OnceCell::new(), refused_key_length: None }
    }

    /// Runs one attempt of `write`, and gives what it wants committed, if anything.
    pub(super) fn attempt(base: &'a dyn Snapshot, write: &mut dyn Write) -> StoreResult<Option<Run>> {
        let mut transaction = Self::new(base);
        let commit = catch_unwind(AssertUnwindSafe(|| write.run(&mut transaction)));
        if !commit.map_err(|_| StoreError::Panicked)? {
            return Ok(None);
        }
        match transaction.refused_key_length {
            Some(length) => Err(StoreError::KeyLength(length)),
            None if transaction.changes.is_empty() => Ok(None),
            None if transaction.changes.len() >= WRITE_BYTES => {
                Err(StoreError::Unavailable("one write cannot hold 2 GiB".into()))
            }
            None => Ok(Some(Run::sort(transaction.changes))),
        }
    }

    /// The space as it was before this transaction. It can be read while changes are being made.
    pub fn base(&self) -> &'a dyn Snapshot {
        self.base
    }

    /// A key that is empty or too long fails the whole write.
    #[inline]
    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.change(key, Some(value));
    }

    #[inline]
    pub fn delete(&mut self, key: &[u8]) {
        self.change(key, None);
    }

    /// Deletes one write's share of the space, but no key whose first byte is `kept`. False if there was none.
    pub fn delete_some(&mut self, kept: &[u8]) -> StoreResult<bool> {
        const ENTRIES: usize = 10_000;
        /// A scan fetches the values too.
        const BYTES: usize = 8 << 20;
        let base = self.base;
        let families = (0..u8::MAX).filter(|tag| !kept.contains(tag)).map(|tag| Scan::prefix([tag]).limit(1));
        let firsts = base.scan_many(families.collect())?;
        let Some((first_key, _)) = firsts.iter().flatten().next() else { return Ok(false) };
        let mut bytes = 0;
        for entry in base.scan(Scan::prefix(&first_key[..1]).limit(ENTRIES)) {
            let (key, value) = entry?;
            self.delete(&key);
            bytes += value.len();
            if bytes >= BYTES {
                break;
            }
        }
        Ok(true)
    }

    /// What has been put, in the order that it was.
    pub fn puts(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        change::all(&self.changes).filter_map(|(_, (key, value))| Some((key, value?)))
    }

    /// What has been put or deleted, in the order that it was.
    pub fn changes(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        change::all(&self.changes).map(|(_, change)| change)
    }

    /// The memory that its changes take.
    pub fn size_bytes(&self) -> usize {
        self.changes.len()
    }

    /// Takes a transaction's changes over to this one, as if they were made here.
    pub fn absorb(&mut self, other: &Transaction<'_>) {
        change::all(&other.changes).for_each(|(_, (key, value))| self.change(key, value));
        self.refused_key_length = self.refused_key_length.or(other.refused_key_length);
    }

    fn change(&mut self, key: &[u8], value: Option<&[u8]>) {
        if !(1..=KEY_BYTES).contains(&key.len()) {
            self.refused_key_length = Some(key.len());
            return;
        }
        if let Some(index) = self.index.get_mut() {
            index.insert(key.to_vec(), self.changes.len());
        }
        change::encode(&mut self.changes, (key, value));
    }

    /// `None` while nothing is written, so that reading first does not start an index.
    fn index(&self) -> Option<&BTreeMap<Vec<u8>, usize>> {
        let build = || change::all(&self.changes).map(|(start, (key, _))| (key.to_vec(), start)).collect();
        (!self.changes.is_empty()).then(|| self.index.get_or_init(build))
    }
}

impl<'base> Layer for Transaction<'base> {
    fn find(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.index()?.get(key).map(|start| change::at(&self.changes, *start).1)
    }

    fn range<'a>(&'a self, scan: &Scan) -> impl Iterator<Item = Change<'a>> + use<'a, 'base> {
        let bounds = (Bound::Included(&scan.start[..]), Bound::Excluded(&scan.end[..]));
        let mut range = self.index().map(|index| index.range::<[u8], _>(bounds)).unwrap_or_default();
        let reverse = scan.reverse;
        std::iter::from_fn(move || if reverse { range.next_back() } else { range.next() })
            .map(|(_, start)| change::at(&self.changes, *start))
    }
}

impl Snapshot for Transaction<'_> {
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        if self.changes.is_empty() {
            self.base.get_many(keys)
        } else {
            layer::get_many(self, self.base, keys)
        }
    }

    fn scan(&self, scan: Scan) -> Entries<'_> {
        layer::scan(self, self.base, scan)
    }

    fn scan_many(&self, scans: Vec<Scan>) -> StoreResult<Vec<Vec<Entry<'_>>>> {
        layer::scan_many(self, self.base, scans)
    }

    fn get(&self, key: &[u8]) -> StoreResult<Option<Value<'_>>> {
        layer::get(self, self.base, key)
    }
}
