//! A cache of where often-read blocks lie in the mapped file, which saves LMDB's search.
//!
//! That search waits for memory several times in a row, since its pages are spread over the whole file.
//! The same keys, packed into short lists, stay in the processor's cache. The lists hold for one commit of the
//! tree, and are filled by some of the lookups that miss them.
//!
//! A listed address is turned back into a slice, which is unsafe. All that this rests on is private to this
//! file: a [`Directory`] begins its own transactions, lists only what LMDB gives to one of them, and answers
//! only one of the same commit. No caller can pass it an address, a slice or a commit's number.

use std::ops::Bound;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::{ptr, slice};

use heed::types::Bytes;
use heed::{Database, Env, RoTxn, WithoutTls};
use parking_lot::RwLock;
use smallvec::{SmallVec, smallvec};

use super::block::family_end;
use super::keys::{KeyOrder, Stored, ending_after};
use super::last_words::in_lmdb;
use crate::store::{Space, StoreResult};

/// How many lookups wait for memory at the same time.
pub const LOOKUPS_AT_ONCE: usize = 32;
/// Six steps of a binary search.
const BLOCKS_PER_STRETCH: usize = 63;
/// Listing a stretch costs about two lookups, so lookups that never hit are slowed by a quarter at most.
const MISSES_PER_STRETCH: usize = 8;
/// At most 32 MiB, for 4 GiB of blocks.
const MOST_STRETCHES: usize = 16_384;
const WHOLE_KEY_BYTES: usize = 11;

pub type Blocks = Database<'static, Bytes, Bytes, KeyOrder>;
pub type Batch<T> = SmallVec<[T; LOOKUPS_AT_ONCE]>;

/// An abbreviated key: its space, first bytes and length, as a number that sorts as the key does. Long keys can share one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ShortKey(u128);

impl ShortKey {
    /// After that of every key.
    const BEYOND: Self = Self(u128::MAX);

    #[inline]
    fn of(space: Space, key: &[u8]) -> Self {
        let word = |bytes: &[u8]| bytes.iter().fold(0, |word, byte| word << 8 | u128::from(*byte));
        let kept = &key[..key.len().min(WHOLE_KEY_BYTES)];
        let start = match kept.split_first_chunk() {
            Some((first, rest)) => u128::from(u64::from_be_bytes(*first)) << (8 * rest.len()) | word(rest),
            None => word(kept),
        };
        let (padding, length) = (WHOLE_KEY_BYTES - kept.len(), key.len().min(WHOLE_KEY_BYTES + 1));
        Self(u128::from(space.0) << 96 | start << (8 * (padding + 1)) | length as u128)
    }

    /// Whether its key is sure to be no greater than the other's.
    #[inline]
    fn is_surely_at_most(self, other: Self) -> bool {
        self < other || self == other && usize::from(self.0 as u8) <= WHOLE_KEY_BYTES
    }
}

struct Place {
    address: usize,
    length: u32,
    /// The checksum that the block must have, until it has passed. Then it is 0.
    awaited_checksum: AtomicU32,
}

/// Neighbouring blocks of one family, each with the end of its range.
type Stretch = Box<[(ShortKey, Place)]>;

#[derive(Default)]
struct Stretches {
    commit: usize,
    /// In order, each with a key that would be in its first block.
    by_start: Vec<(ShortKey, Stretch)>,
}

/// For each key, how many entries of its list are at most that key. The binary searches advance in step, so
/// that they wait for memory together.
#[inline]
fn count_at_most<'a, T: 'a>(
    keys: &[ShortKey],
    longest: usize,
    list: impl Fn(usize) -> &'a [(ShortKey, T)],
) -> [usize; LOOKUPS_AT_ONCE] {
    let mut counts = [0; LOOKUPS_AT_ONCE];
    for power in (0..=longest.max(1).ilog2()).rev() {
        for (index, (count, key)) in counts.iter_mut().zip(keys).enumerate() {
            let listed =
                list(index).get(*count + (1 << power) - 1).map_or(&ShortKey::BEYOND, |(listed, _)| listed);
            // A branch here would be guessed wrong half of the time.
            *count += usize::from(listed <= key) << power;
        }
    }
    counts
}

#[derive(Clone, Copy)]
pub enum Found<'a> {
    /// The only block that can hold the key. It has been checked.
    Block(&'a [u8]),
    /// The key begins like the edge of a block, so no list can tell.
    Doubtful,
    Unlisted,
}

pub struct Directory {
    env: Env<WithoutTls>,
    blocks: Blocks,
    listed: RwLock<Stretches>,
    misses: AtomicUsize,
}

impl Directory {
    pub fn new(env: Env<WithoutTls>, blocks: Blocks) -> Self {
        Self { env, blocks, listed: RwLock::default(), misses: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn begin(&self) -> StoreResult<ReadTransaction<'_>> {
        Ok(ReadTransaction { directory: self, lmdb: self.env.read_txn()? })
    }

    pub fn forget(&self) {
        let forgotten = std::mem::take(&mut self.listed.write().by_start);
        // Freeing it should not hold up readers.
        drop(forgotten);
    }
}

/// The first of LMDB's `entries`, for as long as they are blocks of `space`.
pub fn of_space<'a>(
    space: Space,
    mut entries: impl Iterator<Item = heed::Result<(&'a [u8], &'a [u8])>>,
) -> impl Iterator<Item = StoreResult<Stored<'a>>> {
    std::iter::from_fn(move || {
        let entry = in_lmdb(|| entries.next())?;
        entry.map(|entry| Stored::of(space, Some(entry))).map_err(Into::into).transpose()
    })
}

/// One of LMDB's read transactions, with the directory of its file.
pub struct ReadTransaction<'d> {
    directory: &'d Directory,
    lmdb: RoTxn<'d, WithoutTls>,
}

impl<'d> ReadTransaction<'d> {
    #[inline]
    pub fn lmdb(&self) -> &RoTxn<'d, WithoutTls> {
        &self.lmdb
    }

    #[inline]
    pub fn commit(&self) -> usize {
        self.lmdb.id()
    }

    /// The space's blocks that end after `key`, in order.
    pub fn blocks_after<'a>(
        &'a self,
        space: Space,
        key: &[u8],
    ) -> StoreResult<impl Iterator<Item = StoreResult<Stored<'a>>> + use<'a, 'd>> {
        let range = (Bound::Included(&ending_after(space, key)[..]), Bound::Unbounded);
        Ok(of_space(space, self.directory.blocks.range(&self.lmdb, &range)?))
    }

    /// Takes at most [`LOOKUPS_AT_ONCE`] keys. `is_sound` is given a block's checksum and bytes, until it has passed.
    pub fn find(
        &self,
        space: Space,
        keys: &[&[u8]],
        is_sound: impl Fn(u32, &[u8]) -> bool,
    ) -> Batch<Found<'_>> {
        let Some(listed) = self.directory.listed.try_read().filter(|listed| listed.commit == self.commit())
        else {
            return smallvec![Found::Unlisted; keys.len()];
        };
        let keys: &Batch<_> = &keys.iter().map(|key| ShortKey::of(space, key)).collect();
        let all = &listed.by_start[..];
        let started = count_at_most(keys, all.len(), |_| all);
        let stretch = |index: usize| all.get(started[index].wrapping_sub(1));
        let blocks = |index| stretch(index).map_or(&[][..], |(_, blocks)| blocks);
        let passed = count_at_most(keys, BLOCKS_PER_STRETCH, blocks);
        let found = |(index, key): (usize, &ShortKey)| {
            let Some(((start, blocks), (_, place))) = stretch(index).zip(blocks(index).get(passed[index]))
            else {
                return Found::Unlisted;
            };
            let start =
                blocks.get(passed[index].wrapping_sub(1)).map_or(start, |(previous_end, _)| previous_end);
            if !start.is_surely_at_most(*key) {
                return Found::Doubtful;
            }
            // SAFETY: LMDB gave these bytes to a transaction of the same file and commit as `self`, which the slice
            // borrows. While `self` is open, LMDB neither changes nor reuses a page of that commit or of a later
            // one, so it does not matter if that transaction had a newer root. The file is mapped only once.
            #[allow(unsafe_code)]
            let bytes = unsafe {
                slice::from_raw_parts(ptr::with_exposed_provenance(place.address), place.length as usize)
            };
            let checksum = place.awaited_checksum.load(Relaxed);
            if checksum != 0 {
                if !is_sound(checksum, bytes) {
                    // The caller asks LMDB, and so meets the same error.
                    return Found::Doubtful;
                }
                place.awaited_checksum.store(0, Relaxed);
            }
            Found::Block(bytes)
        };
        keys.iter().enumerate().map(found).collect()
    }

    /// Counts a miss. Now and then it lists the blocks from the one that covers `key`, whose family must have blocks.
    pub fn note_miss(&self, space: Space, key: &[u8]) -> StoreResult<()> {
        if !self.directory.misses.fetch_add(1, Relaxed).is_multiple_of(MISSES_PER_STRETCH) {
            return Ok(());
        }
        let commit = self.commit();
        let Some(mut listed) = self.directory.listed.try_write().filter(|listed| listed.commit <= commit)
        else {
            return Ok(());
        };
        if listed.commit < commit || listed.by_start.len() == MOST_STRETCHES {
            *listed = Stretches { commit, ..Stretches::default() };
        }
        let start = ShortKey::of(space, key);
        let Err(position) = listed.by_start.binary_search_by_key(&start, |(start, _)| *start) else {
            return Ok(());
        };
        let next_start = listed.by_start.get(position).map_or(ShortKey::BEYOND, |(start, _)| *start);
        let limit = next_start.min(ShortKey::of(space, family_end(key[0])));
        let mut stretch = Vec::with_capacity(BLOCKS_PER_STRETCH);
        for block in self.blocks_after(space, key)?.take(BLOCKS_PER_STRETCH) {
            let Stored { name, bytes } = block?;
            // A listed checksum of 0 would say that the block has passed.
            if name.checksum == 0 {
                break;
            }
            let (end, address) = (ShortKey::of(space, name.end), bytes.as_ptr().expose_provenance());
            stretch.push((
                end,
                Place { address, length: bytes.len() as u32, awaited_checksum: name.checksum.into() },
            ));
            if end >= limit {
                break;
            }
        }
        listed.by_start.insert(position, (start, stretch.into()));
        Ok(())
    }
}
