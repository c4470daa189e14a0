//! Reads of one space in one commit of the tree.

use std::ops::Bound;

use heed::{RoTxn, WithoutTls};

use super::block::{Block, touch};
use super::directory::{Batch, Brief, Found, LOOKUPS_AT_ONCE};
use super::tree::{SPACE_BYTES, Stored, Tree, TreeKey, tree_key};
use super::walk::Walk;
use crate::store::change::compare_keys;
use crate::store::{Entries, Entry, Scan, Snapshot, Space, StoreResult, Value};

/// Enough for the keys of a block of records, and for a typical record.
const TOUCHED_BLOCK_BYTES: usize = 192;
const TOUCHED_VALUE_BYTES: usize = 384;

pub struct TreeSnapshot<'a> {
    tree: &'a Tree,
    transaction: RoTxn<'a, WithoutTls>,
    space: Space,
}

impl<'t> TreeSnapshot<'t> {
    pub fn new(tree: &'t Tree, space: Space) -> StoreResult<Self> {
        Ok(Self { tree, transaction: tree.read()?, space })
    }

    /// Gives the only block that can hold each key, with its start in the cache.
    fn find_blocks(&self, keys: &[&[u8]]) -> StoreResult<Batch<Option<&[u8]>>> {
        let Self { tree, transaction, space } = self;
        let briefs: Batch<_> = keys.iter().map(|key| Brief::of(*space, key)).collect();
        let (mut blocks, mut previous) = (Batch::new(), None::<(&[u8], Stored)>);
        for (&key, &found) in keys.iter().zip(&tree.directory.find(transaction, &briefs)) {
            if let Found::Block(bytes) = found {
                blocks.push(Some(bytes));
                continue;
            }
            if !previous.is_some_and(|(from, stored)| {
                compare_keys(key, stored.last_key).is_le() && compare_keys(from, key).is_le()
            }) {
                let wanted = tree_key(*space, key);
                previous = tree.block_at(transaction, &wanted)?.map(|stored| (key, stored));
                if matches!(found, Found::Unlisted)
                    && previous.is_some()
                    && tree.directory.note_miss()
                    && tree.is_latest(transaction)
                {
                    self.list_blocks_from(&wanted)?;
                }
            }
            blocks.push(previous.map(|(_, stored)| stored.bytes));
        }
        touch(blocks.iter().flatten().copied(), TOUCHED_BLOCK_BYTES);
        Ok(blocks)
    }

    fn list_blocks_from(&self, start: &[u8]) -> StoreResult<()> {
        let entries =
            self.tree.blocks.range(&self.transaction, &(Bound::Included(start), Bound::Unbounded))?;
        let blocks = family(entries, start.into())
            .map(|stored| stored.map(|stored| (Brief::of(self.space, stored.last_key), stored.bytes)));
        self.tree.directory.learn(&self.transaction, Brief::of(self.space, &start[SPACE_BYTES..]), blocks)
    }

    /// `first` is the block that would hold the scan's start. LMDB is asked only if the scan goes past it.
    fn walk_forward<'a>(
        &'a self,
        first: Option<&'a [u8]>,
        scan: Scan,
    ) -> impl Iterator<Item = StoreResult<Entry<'a>>> {
        let after = move |block: &'a [u8]| -> StoreResult<_> {
            let last_key = tree_key(self.space, Block::open(block)?.last_key()?);
            let range = (Bound::Excluded(&last_key[..]), Bound::Unbounded);
            Ok(family(self.tree.blocks.range(&self.transaction, &range)?, last_key))
        };
        let mut later = None;
        let later = std::iter::from_fn(move || {
            let first = first?;
            match later.get_or_insert_with(|| after(first)) {
                Ok(blocks) => Some(blocks.next()?.map(|stored| stored.bytes)),
                Err(error) => Some(Err(error.clone())),
            }
        });
        Walk::new(first.map(Ok).into_iter().chain(later), scan)
    }

    fn walk(&self, scan: Scan) -> StoreResult<Entries<'_>> {
        if !scan.reverse {
            return Ok(Box::new(self.walk_forward(self.find_blocks(&[&scan.start])?[0], scan)));
        }
        let (start, end) = (tree_key(self.space, &scan.start), tree_key(self.space, &scan.end));
        let (blocks, transaction) = (self.tree.blocks, &self.transaction);
        let last = Stored::of_family(&start, blocks.get_greater_than_or_equal_to(transaction, &end)?);
        let before = blocks.rev_range(transaction, &(Bound::Unbounded, Bound::Excluded(&end[..])))?;
        let blocks = last.into_iter().map(Ok).chain(family(before, start));
        Ok(Box::new(Walk::new(blocks.map(|stored| Ok(stored?.bytes)), scan)))
    }
}

/// The first of LMDB's `entries`, for as long as they are in the family of `member`.
fn family<'a>(
    entries: impl Iterator<Item = heed::Result<(&'a [u8], &'a [u8])>>,
    member: TreeKey,
) -> impl Iterator<Item = StoreResult<Stored<'a>>> {
    entries.map_while(move |entry| {
        entry.map(|entry| Stored::of_family(&member, Some(entry))).map_err(Into::into).transpose()
    })
}

impl Snapshot for TreeSnapshot<'_> {
    fn get(&self, key: &[u8]) -> StoreResult<Option<Value<'_>>> {
        value_in(self.find_blocks(&[key])?[0], key)
    }

    /// A lookup mostly waits for memory. Asking for many blocks before any is searched lets the
    /// processor wait for them all at once.
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(LOOKUPS_AT_ONCE) {
            for (key, &block) in keys.iter().zip(&self.find_blocks(keys)?) {
                values.push(value_in(block, key)?);
            }
            touch(
                values[values.len() - keys.len()..].iter().flatten().map(|value| &**value),
                TOUCHED_VALUE_BYTES,
            );
        }
        Ok(values)
    }

    fn scan(&self, scan: Scan) -> Entries<'_> {
        let scan = scan.confined();
        if scan.is_empty() {
            return Box::new(std::iter::empty());
        }
        self.walk(scan).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }

    fn scan_many(&self, scans: Vec<Scan>) -> StoreResult<Vec<Vec<Entry<'_>>>> {
        let (mut all, mut scans) = (Vec::with_capacity(scans.len()), scans.into_iter().map(Scan::confined));
        while let batch = Vec::from_iter(scans.by_ref().take(LOOKUPS_AT_ONCE))
            && !batch.is_empty()
        {
            let firsts = self.find_blocks(&Batch::from_iter(batch.iter().map(|scan| &scan.start[..])))?;
            for (scan, &first) in batch.into_iter().zip(&firsts) {
                all.push(match scan.reverse || scan.is_empty() {
                    true => self.scan(scan).collect::<StoreResult<_>>()?,
                    false => self.walk_forward(first, scan).collect::<StoreResult<_>>()?,
                });
            }
        }
        Ok(all)
    }
}

#[inline]
fn value_in<'a>(block: Option<&'a [u8]>, key: &[u8]) -> StoreResult<Option<Value<'a>>> {
    let Some(block) = block else { return Ok(None) };
    Ok(Block::open(block)?.get(key)?.map(Value::Borrowed))
}
