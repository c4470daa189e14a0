//! Where the blocks that reads keep asking for lie in the mapped file.
//!
//! LMDB's own search waits for memory several times in a row, since its pages are spread over the whole file.
//! The same keys, packed into short lists, stay in the processor's cache. The lists hold for one commit of the
//! tree, and are filled by some of the lookups that miss them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use heed::RoTxn;
use parking_lot::RwLock;
use smallvec::{SmallVec, smallvec};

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

pub type Batch<T> = SmallVec<[T; LOOKUPS_AT_ONCE]>;

/// A key's space, first bytes and length, as a number that sorts as the key does. Long keys can share one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Brief(u128);

impl Brief {
    /// After that of every key.
    const BEYOND: Self = Self(u128::MAX);

    #[inline]
    pub fn of(space: Space, key: &[u8]) -> Self {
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

/// Neighbouring blocks of one family: the last key, the address and the length of each.
type Stretch = Box<[(Brief, (usize, usize))]>;

#[derive(Default)]
struct Stretches {
    commit: usize,
    /// In order, each with a key that would be in its first block.
    by_start: Vec<(Brief, Stretch)>,
}

/// For each key, how many entries of its list `come_before` it. The binary searches advance in step, so
/// that they wait for memory together.
#[inline]
fn count_before<'a, T: 'a>(
    keys: &[Brief],
    longest: usize,
    list: impl Fn(usize) -> &'a [(Brief, T)],
    comes_before: impl Fn(Brief, Brief) -> bool,
) -> [usize; LOOKUPS_AT_ONCE] {
    let mut counts = [0; LOOKUPS_AT_ONCE];
    for power in (0..=longest.max(1).ilog2()).rev() {
        for (index, (count, key)) in counts.iter_mut().zip(keys).enumerate() {
            let listed =
                list(index).get(*count + (1 << power) - 1).map_or(&Brief::BEYOND, |(listed, _)| listed);
            // A branch here would be guessed wrong half of the time.
            *count += usize::from(comes_before(*listed, *key)) << power;
        }
    }
    counts
}

#[derive(Clone, Copy)]
pub enum Found<'a> {
    /// The only block that can hold the key.
    Block(&'a [u8]),
    /// The key begins like one at the edge of a block, so no list can tell.
    Doubtful,
    Unlisted,
}

/// Every `transaction` given to it must be a read of one tree.
#[derive(Default)]
pub struct Directory {
    listed: RwLock<Stretches>,
    misses: AtomicUsize,
}

impl Directory {
    /// Takes at most [`LOOKUPS_AT_ONCE`] keys.
    pub fn find<'a>(&self, transaction: &'a RoTxn<'_>, keys: &[Brief]) -> Batch<Found<'a>> {
        let Some(listed) = self.listed.try_read().filter(|listed| listed.commit == transaction.id()) else {
            return smallvec![Found::Unlisted; keys.len()];
        };
        let all = &listed.by_start[..];
        let started = count_before(keys, all.len(), |_| all, |start, key| start <= key);
        let stretch = |index: usize| all.get(started[index].wrapping_sub(1));
        let blocks = |index| stretch(index).map_or(&[][..], |(_, blocks)| blocks);
        let passed = count_before(keys, BLOCKS_PER_STRETCH, blocks, |last_key, key| last_key < key);
        let found = |(index, key): (usize, &Brief)| {
            let Some(((start, _), &(last_key, (address, length)))) =
                stretch(index).zip(blocks(index).get(passed[index]))
            else {
                return Found::Unlisted;
            };
            if !start.is_surely_at_most(*key) || !key.is_surely_at_most(last_key) {
                return Found::Doubtful;
            }
            // SAFETY: LMDB gave these bytes to a read of the same commit as `transaction`. It neither changes
            // nor reuses a commit's pages while a read of it is open, and the file is mapped once.
            #[allow(unsafe_code)]
            Found::Block(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), length) })
        };
        keys.iter().enumerate().map(found).collect()
    }

    /// Counts a miss, and says whether to [`learn`](Self::learn) from it.
    pub fn note_miss(&self) -> bool {
        self.misses.fetch_add(1, Relaxed).is_multiple_of(MISSES_PER_STRETCH)
    }

    /// `blocks` are those of the family of `start`, from the one that would hold it, each with its last key.
    /// `transaction` must be of the tree's latest commit.
    pub fn learn<'a>(
        &self,
        transaction: &'a RoTxn<'_>,
        start: Brief,
        blocks: impl Iterator<Item = StoreResult<(Brief, &'a [u8])>>,
    ) -> StoreResult<()> {
        let Some(mut listed) = self.listed.try_write().filter(|listed| listed.commit <= transaction.id())
        else {
            return Ok(());
        };
        if listed.commit < transaction.id() || listed.by_start.len() == MOST_STRETCHES {
            *listed = Stretches { commit: transaction.id(), ..Stretches::default() };
        }
        let Err(position) = listed.by_start.binary_search_by_key(&start, |(start, _)| *start) else {
            return Ok(());
        };
        let next_start = listed.by_start.get(position).map_or(Brief::BEYOND, |(start, _)| *start);
        let mut stretch = Vec::with_capacity(BLOCKS_PER_STRETCH);
        for block in blocks.take(BLOCKS_PER_STRETCH) {
            let (last_key, bytes) = block?;
            stretch.push((last_key, (bytes.as_ptr().expose_provenance(), bytes.len())));
            if last_key >= next_start {
                break;
            }
        }
        listed.by_start.insert(position, (start, stretch.into()));
        Ok(())
    }
}
