//! Reads of one space in one commit of the tree. They give the right answer, or say that it is damaged.

use std::cell::Cell;

use super::block::{AFTER_EVERY_KEY, Block, Lookup, touch};
use super::directory::{Batch, Found, LOOKUPS_AT_ONCE};
use super::keys::{Stored, Tally};
use super::tree::{Reading, Tree};
use super::walk::Walk;
use crate::store::change::compare_keys;
use crate::store::{Entries, Entry, Scan, Snapshot, Space, StoreError, StoreResult, Value};

/// Enough for the keys of a block of records, and for a typical record.
const TOUCHED_BLOCK_BYTES: usize = 192;
const TOUCHED_VALUE_BYTES: usize = 384;

pub struct TreeSnapshot<'a> {
    reading: Reading<'a>,
    /// Whether a block that has lately passed its checksum need not pass it again.
    trusts_checks: Cell<bool>,
}

impl<'t> TreeSnapshot<'t> {
    pub fn new(tree: &'t Tree, space: Space) -> StoreResult<Self> {
        Ok(Self { reading: tree.read(space)?, trusts_checks: Cell::new(true) })
    }

    /// Every error leaves the snapshot through here.
    #[cold]
    fn noted(&self, error: StoreError) -> StoreError {
        self.reading.tree().note_damage(self.reading.space(), &error);
        error
    }

    #[inline]
    fn checked<'a>(&self, Stored { name, bytes }: Stored<'a>) -> StoreResult<&'a [u8]> {
        let tree = self.reading.tree();
        if self.trusts_checks.get() {
            tree.checked.check(name.space, name.checksum, bytes, tree.seed)?;
        } else {
            Block::open_expected(name.space, name.checksum, bytes, tree.seed)?;
        }
        Ok(bytes)
    }

    /// Whether some block covers the key.
    #[inline]
    fn is_covered(&self, key: &[u8]) -> bool {
        key.first().is_some_and(|family| self.reading.tally.has_family(*family))
            && !key.starts_with(AFTER_EVERY_KEY)
    }

    /// Gives the only block that can hold each key, checked, and with its start in the cache.
    fn find_blocks(&self, keys: &[&[u8]]) -> StoreResult<Batch<Option<&[u8]>>> {
        let reading = &self.reading;
        let listed = match self.trusts_checks.get() {
            true => reading.find_listed(keys),
            false => Batch::from_elem(Found::Doubtful, keys.len()),
        };
        let (mut blocks, mut previous) = (Batch::new(), None::<(&[u8], Stored)>);
        for (&key, &found) in keys.iter().zip(&listed) {
            if let Found::Block(bytes) = found {
                blocks.push(Some(bytes));
                continue;
            }
            if !self.is_covered(key) {
                blocks.push(None);
                continue;
            }
            if !previous.is_some_and(|(from, stored)| {
                compare_keys(key, stored.name.end).is_lt() && compare_keys(from, key).is_le()
            }) {
                let stored = reading.block_of(key)?;
                self.checked(stored)?;
                previous = Some((key, stored));
                if matches!(found, Found::Unlisted) {
                    reading.note_unlisted(key)?;
                }
            }
            blocks.push(previous.map(|(_, stored)| stored.bytes));
        }
        touch(blocks.iter().flatten().copied(), TOUCHED_BLOCK_BYTES);
        Ok(blocks)
    }

    /// The scan's entries from the block `first` on. LMDB is asked for `others` only if the scan goes
    /// past that block, and is given the edge of its range.
    fn walk<'a, I: Iterator<Item = StoreResult<Stored<'a>>>>(
        &'a self,
        first: &'a [u8],
        scan: Scan,
        others: impl Fn(&'a Reading<'t>, &[u8]) -> StoreResult<I>,
    ) -> impl Iterator<Item = StoreResult<Entry<'a>>> {
        let mut opened = None;
        let next_block = move |edge: &[u8]| {
            let others = match &mut opened {
                Some(others) => others,
                None => opened.insert(others(&self.reading, edge)?),
            };
            others.next().map(|stored| self.checked(stored?)).transpose()
        };
        Walk::new(first, scan, next_block, |error| self.noted(error))
    }

    fn entries(&self, scan: Scan) -> StoreResult<Entries<'_>> {
        if scan.is_empty() || !self.is_covered(&scan.start) {
            return Ok(Box::new(std::iter::empty()));
        }
        if scan.reverse {
            let last = self.checked(self.reading.block_up_to(&scan.end)?)?;
            return Ok(Box::new(self.walk(last, scan, Reading::blocks_before)));
        }
        let first = self.find_blocks(&[&scan.start])?[0].unwrap_or_default();
        Ok(Box::new(self.walk(first, scan, Reading::blocks_after)))
    }

    fn values(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(LOOKUPS_AT_ONCE) {
            let mut lookups = Batch::new();
            for (key, block) in keys.iter().zip(&self.find_blocks(keys)?) {
                lookups.push(block.map(|block| Lookup::begin(block, key)).transpose()?);
            }
            Lookup::narrow_together(&mut lookups)?;
            for lookup in &lookups {
                values.push(lookup.as_ref().map_or(Ok(None), Lookup::finish)?.map(Value::Borrowed));
            }
            touch(
                values[values.len() - keys.len()..].iter().flatten().map(|value| &**value),
                TOUCHED_VALUE_BYTES,
            );
        }
        Ok(values)
    }

    /// Makes sure that LMDB's pages lead to exactly the blocks that were last written to the space.
    fn check_keys(&self) -> StoreResult<()> {
        let (mut found, mut previous_end) = (Tally::default(), &[][..]);
        for stored in self.reading.blocks_after(&[])? {
            let name = stored?.name;
            if name.end <= previous_end {
                break;
            }
            found.add(name);
            previous_end = name.end;
        }
        let wrong = || StoreError::Damaged("the keys of the blocks are not those that were written".into());
        (found == self.reading.tally).then_some(()).ok_or_else(wrong)
    }
}

/// The same scan, ending within the range of its family's blocks.
#[inline]
fn within_family(scan: Scan) -> Scan {
    let mut scan = scan.confined();
    if scan.end.starts_with(AFTER_EVERY_KEY) {
        scan.end.truncate(AFTER_EVERY_KEY.len());
    }
    scan
}

impl Snapshot for TreeSnapshot<'_> {
    fn get(&self, key: &[u8]) -> StoreResult<Option<Value<'_>>> {
        self.find_blocks(&[key])
            .and_then(|blocks| value_in(blocks[0], key))
            .map_err(|error| self.noted(error))
    }

    /// A lookup mostly waits for memory. Asking for many blocks before any is searched lets the
    /// processor wait for them all at once.
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        self.values(keys).map_err(|error| self.noted(error))
    }

    fn scan(&self, scan: Scan) -> Entries<'_> {
        self.entries(within_family(scan))
            .unwrap_or_else(|error| Box::new(std::iter::once(Err(self.noted(error)))))
    }

    fn scan_many(&self, scans: Vec<Scan>) -> StoreResult<Vec<Vec<Entry<'_>>>> {
        let (mut all, mut scans) = (Vec::with_capacity(scans.len()), scans.into_iter().map(within_family));
        let is_forward = |scan: &Scan| !scan.reverse && !scan.is_empty();
        while let batch = Vec::from_iter(scans.by_ref().take(LOOKUPS_AT_ONCE))
            && !batch.is_empty()
        {
            let starts = batch.iter().map(|scan| if is_forward(scan) { &scan.start[..] } else { &[] });
            let firsts = self.find_blocks(&Batch::from_iter(starts)).map_err(|error| self.noted(error))?;
            for (scan, &first) in batch.into_iter().zip(&firsts) {
                all.push(match first {
                    Some(first) => {
                        self.walk(first, scan, Reading::blocks_after).collect::<StoreResult<_>>()?
                    }
                    None if is_forward(&scan) => Vec::new(),
                    None => self.scan(scan).collect::<StoreResult<_>>()?,
                });
            }
        }
        Ok(all)
    }

    fn check_afresh(&self) -> StoreResult<()> {
        self.trusts_checks.set(false);
        self.check_keys().map_err(|error| self.noted(error))
    }
}

#[inline]
fn value_in<'a>(block: Option<&'a [u8]>, key: &[u8]) -> StoreResult<Option<Value<'a>>> {
    let Some(block) = block else { return Ok(None) };
    Ok(Block::open(block)?.get(key)?.map(Value::Borrowed))
}
