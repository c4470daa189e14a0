//! The LMDB file: everything up to the last checkpoint.
//!
//! LMDB holds [blocks](super::block), each under its space and its last key. So the first LMDB key
//! at or after a wanted key names the only block that can hold it. A block never mixes spaces or
//! first key bytes; the blocks that share both are a *family*.

use std::cmp::Ordering;
use std::hint::black_box;
use std::ops::{Bound, Range};
use std::path::Path;

use heed::types::Bytes;
use heed::{CommitOrAbort, Comparator, Database, Env, EnvOpenOptions, RoTxn, RwTxn, WithoutTls};
use smallvec::SmallVec;

use super::block::{BLOCK_BYTES, Block};
use crate::store::change::compare_keys;
use crate::store::{Entries, Entry, Scan, Snapshot, Space, StoreError, StoreResult, Value};

pub const FILE_NAME: &str = "data.mdb";
const READERS: u32 = 8192;
/// Only address space: the file grows as it is used.
const SMALLEST_MAP_BYTES: u64 = 1 << 40;
const SPACE_BYTES: usize = 4;
/// Shorter than the key of any block.
const MARK_KEY: &[u8] = &[0];
const LAYOUT_VERSION: u8 = 1;
/// How many lookups wait for memory at the same time.
const LOOKUPS_AT_ONCE: usize = 32;
const CACHE_LINE_BYTES: usize = 64;

pub type TreeKey = SmallVec<[u8; 64]>;

#[inline]
pub fn tree_key(space: Space, key: &[u8]) -> TreeKey {
    let mut joined = TreeKey::from_slice(&space.0.to_be_bytes());
    joined.extend_from_slice(key);
    joined
}

/// Which log belongs to this tree, and how much of it the tree holds.
#[derive(Clone, Copy)]
pub struct Mark {
    pub salt: [u8; 8],
    /// The tree holds all of the frames up to this one,
    pub applied_sequence: u64,
    /// and perhaps parts of those up to this one.
    pub begun_sequence: u64,
}

/// A block as LMDB gave it. Its bytes are not read until it is opened.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub last_key: &'a [u8],
    pub bytes: &'a [u8],
}

impl<'a> Stored<'a> {
    /// Keeps an LMDB entry only if it is in the family of `wanted`.
    #[inline]
    fn of_family(wanted: &[u8], entry: Option<(&'a [u8], &'a [u8])>) -> Option<Self> {
        let (key, bytes) = entry?;
        (key.get(..=SPACE_BYTES)? == wanted.get(..=SPACE_BYTES)?)
            .then(|| Self { last_key: &key[SPACE_BYTES..], bytes })
    }
}

/// LMDB's own order, without a call to `memcmp` at each step of a search.
pub enum KeyOrder {}

impl Comparator for KeyOrder {
    fn compare(left: &[u8], right: &[u8]) -> Ordering {
        compare_keys(left, right)
    }
}

pub struct Tree {
    env: Env<WithoutTls>,
    pub blocks: Database<'static, Bytes, Bytes, KeyOrder>,
}

impl Tree {
    pub fn open(directory: &Path) -> StoreResult<Self> {
        let disk = rustix::fs::statvfs(directory).map_err(std::io::Error::from)?;
        let map_bytes = (disk.f_blocks * disk.f_frsize).next_power_of_two().max(SMALLEST_MAP_BYTES);
        let mut options = EnvOpenOptions::new().read_txn_without_tls();
        options.map_size(map_bytes as usize).max_readers(READERS);
        // SAFETY: the caller holds the directory's lock, so nothing else changes the mapped file.
        #[allow(unsafe_code)]
        let env = unsafe { options.open(directory) }?;
        let opened = env.open_databases_and_commit(env.read_txn()?, |opener, transaction| {
            let options = opener.database_options().types::<Bytes, Bytes>().key_comparator::<KeyOrder>();
            options.open(transaction).map(CommitOrAbort::<_, ()>::Commit)
        })?;
        let blocks = opened.unwrap_commit().ok_or_else(|| StoreError::Damaged("LMDB has no tree".into()))?;
        Ok(Self { env, blocks })
    }

    /// `None` in a new tree.
    pub fn mark(&self) -> StoreResult<Option<Mark>> {
        let transaction = self.env.read_txn()?;
        match self.blocks.get(&transaction, MARK_KEY)?.map(|mark| mark.as_chunks()) {
            None if self.blocks.is_empty(&transaction)? => Ok(None),
            Some((&[salt, applied, begun], [LAYOUT_VERSION])) => {
                let [applied_sequence, begun_sequence] = [applied, begun].map(u64::from_le_bytes);
                Ok(Some(Mark { salt, applied_sequence, begun_sequence }))
            }
            _ => {
                Err(StoreError::Unavailable(format!("{FILE_NAME} is from a newer Telha or another program")))
            }
        }
    }

    pub fn write(&self) -> StoreResult<RwTxn<'_>> {
        Ok(self.env.write_txn()?)
    }

    pub fn commit_with_mark(&self, mut transaction: RwTxn<'_>, mark: Mark) -> StoreResult<()> {
        let [applied, begun] = [mark.applied_sequence, mark.begun_sequence].map(u64::to_le_bytes);
        let bytes = [&mark.salt[..], &applied, &begun, &[LAYOUT_VERSION]].concat();
        self.blocks.put(&mut transaction, MARK_KEY, &bytes)?;
        Ok(transaction.commit()?)
    }

    /// Fills an empty tree with this one's entries. `progress` gets the share that is done.
    pub fn copy_to(&self, new: &Self, mut progress: impl FnMut(f64)) -> StoreResult<()> {
        const COMMIT_BYTES: usize = 64 << 20;
        let reading = self.env.read_txn()?;
        let (count, mut writing, mut written_bytes) = (self.blocks.len(&reading)?, new.write()?, 0);
        for (index, entry) in self.blocks.iter(&reading)?.enumerate() {
            let (key, block) = entry?;
            new.blocks.put_with_flags(&mut writing, heed::PutFlags::APPEND, key, block)?;
            written_bytes += block.len();
            if written_bytes >= COMMIT_BYTES {
                writing.commit()?;
                (writing, written_bytes) = (new.write()?, 0);
                progress(index as f64 / count as f64);
            }
        }
        Ok(writing.commit()?)
    }

    pub fn snapshot(&self, space: Space) -> StoreResult<TreeSnapshot<'_>> {
        Ok(TreeSnapshot { tree: self, transaction: self.env.read_txn()?, space })
    }

    /// The first block of the key's family that reaches as far as the key.
    #[inline]
    pub fn block_at<'a>(&self, transaction: &'a RoTxn, key: &[u8]) -> StoreResult<Option<Stored<'a>>> {
        Ok(Stored::of_family(key, self.blocks.get_greater_than_or_equal_to(transaction, key)?))
    }

    /// The last block of the key's family that ends before the key.
    pub fn block_before<'a>(&self, transaction: &'a RoTxn, key: &[u8]) -> StoreResult<Option<Stored<'a>>> {
        Ok(Stored::of_family(key, self.blocks.get_lower_than(transaction, key)?))
    }
}

pub struct TreeSnapshot<'a> {
    tree: &'a Tree,
    transaction: RoTxn<'a, WithoutTls>,
    space: Space,
}

impl TreeSnapshot<'_> {
    #[inline]
    fn block_at(&self, key: &[u8]) -> StoreResult<Option<Stored<'_>>> {
        self.tree.block_at(&self.transaction, &tree_key(self.space, key))
    }

    fn walk(&self, scan: Scan) -> StoreResult<Entries<'_>> {
        let (start, end) = (tree_key(self.space, &scan.start), tree_key(self.space, &scan.end));
        let (blocks, transaction) = (self.tree.blocks, &self.transaction);
        if !scan.reverse {
            let after = blocks.range(transaction, &(Bound::Included(&start[..]), Bound::Unbounded))?;
            return Ok(Box::new(Walk::new(after, scan, start)));
        }
        let last = blocks.get_greater_than_or_equal_to(transaction, &end)?;
        let last = last.filter(|last| Stored::of_family(&start, Some(*last)).is_some());
        let before = blocks.rev_range(transaction, &(Bound::Unbounded, Bound::Excluded(&end[..])))?;
        Ok(Box::new(Walk::new(last.map(Ok).into_iter().chain(before), scan, start)))
    }
}

impl Snapshot for TreeSnapshot<'_> {
    fn get(&self, key: &[u8]) -> StoreResult<Option<Value<'_>>> {
        let Some(stored) = self.block_at(key)? else { return Ok(None) };
        Ok(Block::open(stored.bytes)?.get(key)?.map(Value::Borrowed))
    }

    /// A lookup mostly waits for memory. Touching many blocks in a tight loop, before any is
    /// searched, lets the processor wait for them all at once.
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        let mut values = Vec::with_capacity(keys.len());
        let mut previous: Option<(&[u8], Stored)> = None;
        for keys in keys.chunks(LOOKUPS_AT_ONCE) {
            let mut blocks = [None; LOOKUPS_AT_ONCE];
            for (&key, block) in keys.iter().zip(&mut blocks) {
                if !previous.is_some_and(|(from, stored)| {
                    compare_keys(key, stored.last_key).is_le() && compare_keys(from, key).is_le()
                }) {
                    previous = self.block_at(key)?.map(|stored| (key, stored));
                }
                *block = previous.map(|(_, stored)| stored.bytes);
            }
            touch(blocks.iter().flatten().copied(), 3);
            for (key, block) in keys.iter().zip(blocks) {
                let value = block.map(|bytes| Block::open(bytes)?.get(key)).transpose()?;
                values.push(value.flatten().map(Value::Borrowed));
            }
            touch(values[values.len() - keys.len()..].iter().flatten().map(|value| &**value), 6);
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
}

/// Brings the first `lines` of each slice into the processor's cache.
#[inline]
fn touch<'a>(slices: impl Iterator<Item = &'a [u8]>, lines: usize) {
    let mut all = 0;
    for bytes in slices {
        for line in 0..lines {
            // Repeating the last byte costs less than a branch that cannot be predicted.
            all ^= bytes.get((line * CACHE_LINE_BYTES).min(bytes.len().wrapping_sub(1))).unwrap_or(&0);
        }
    }
    black_box(all);
}

/// A scan's way through a family's blocks. Only its first and last block are searched.
struct Walk<'a, B> {
    /// `None` once the scan's last block is open.
    blocks: Option<B>,
    scan: Scan,
    family: TreeKey,
    block: Block<'a>,
    unread: Range<usize>,
}

impl<'a, B: Iterator<Item = heed::Result<(&'a [u8], &'a [u8])>>> Walk<'a, B> {
    fn new(blocks: B, scan: Scan, family: TreeKey) -> Self {
        Self { blocks: Some(blocks), scan, family, block: Block::default(), unread: 0..0 }
    }

    /// `false` at the end of the scan.
    fn open_next_block(&mut self) -> StoreResult<bool> {
        let Some(mut blocks) = self.blocks.take().filter(|_| self.scan.limit > 0) else { return Ok(false) };
        let Some(stored) = Stored::of_family(&self.family, blocks.next().transpose()?) else {
            return Ok(false);
        };
        let (block, scan) = (Block::open(stored.bytes)?, &mut self.scan);
        let low = if block.key(0)? < &scan.start[..] { block.search(&scan.start)?.0 } else { 0 };
        let high = if stored.last_key < &scan.end[..] { block.count() } else { block.search(&scan.end)?.0 };
        let count = high.saturating_sub(low).min(scan.limit);
        scan.limit -= count;
        if count == block.count() {
            // Asks memory for the whole page at once, not for each entry as it is reached.
            black_box(
                stored
                    .bytes
                    .iter()
                    .take(BLOCK_BYTES)
                    .step_by(CACHE_LINE_BYTES)
                    .fold(0, |all, byte| all ^ byte),
            );
        }
        let (unread, goes_on) = if scan.reverse {
            (high - count..high, low == 0)
        } else {
            (low..low + count, high == block.count())
        };
        (self.block, self.unread, self.blocks) = (block, unread, goes_on.then_some(blocks));
        Ok(true)
    }
}

impl<'a, B: Iterator<Item = heed::Result<(&'a [u8], &'a [u8])>>> Iterator for Walk<'a, B> {
    type Item = StoreResult<Entry<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(index) = if self.scan.reverse { self.unread.next_back() } else { self.unread.next() }
            {
                let entry = |key: &'a [u8]| Ok((key.into(), self.block.value(index)?.into()));
                return Some(self.block.key(index).and_then(entry));
            }
            match self.open_next_block() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

impl From<heed::Error> for StoreError {
    fn from(error: heed::Error) -> Self {
        use heed::MdbError::{Corrupted, Invalid, MapFull, PageNotFound, ReadersFull};
        match error {
            heed::Error::Io(error) => error.into(),
            heed::Error::Mdb(MapFull) => Self::DiskFull,
            heed::Error::Mdb(ReadersFull) => {
                Self::Unavailable(format!("{READERS} reads are already running"))
            }
            heed::Error::Mdb(Corrupted | Invalid | PageNotFound) => {
                Self::Damaged(format!("{FILE_NAME}: {error}"))
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
