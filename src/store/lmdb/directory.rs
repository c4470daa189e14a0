//! Where the blocks that reads keep asking for lie in the mapped file.
//!
//! LMDB's own search waits for memory several times in a row, since its pages are spread over the whole file.
//! The same keys, packed into short lists, stay in the processor's cache. The lists hold for one commit of the
//! tree, and are filled by some of the lookups that miss them.

use std::hint::select_unpredictable;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use heed::RoTxn;
use parking_lot::RwLock;
use smallvec::{SmallVec, smallvec};

use crate::store::{Space, StoreResult};

/// How many lookups wait for memory at the same time.
pub const LOOKUPS_AT_ONCE: usize = 32;
const BLOCKS_PER_STRETCH: usize = 64;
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
    #[inline]
    pub fn of(space: Space, key: &[u8]) -> Self {
        let (mut bytes, kept) = ([0; 16], key.len().min(WHOLE_KEY_BYTES));
        bytes[..4].copy_from_slice(&space.0.to_be_bytes());
        bytes[4..4 + kept].copy_from_slice(&key[..kept]);
        bytes[15] = key.len().min(WHOLE_KEY_BYTES + 1) as u8;
        Self(u128::from_be_bytes(bytes))
    }

    /// Whether its key is sure to be no greater than the other's.
    #[inline]
    fn is_surely_at_most(self, other: Self) -> bool {
        self < other || self == other && usize::from(self.0 as u8) <= WHOLE_KEY_BYTES
    }
}

/// Neighbouring blocks of one family.
struct Stretch {
    last_keys: Box<[Brief]>,
    /// The address and length of each.
    places: Box<[(usize, usize)]>,
}

#[derive(Default)]
struct Stretches {
    commit: usize,
    /// In order: for each stretch, a key that would be in its first block.
    starts: Vec<Brief>,
    stretches: Vec<Stretch>,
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
    pub fn find<'a>(&self, transaction: &'a RoTxn<'_>, keys: &[Brief]) -> Batch<Found<'a>> {
        let Some(listed) = self.listed.try_read().filter(|listed| listed.commit == transaction.id()) else {
            return smallvec![Found::Unlisted; keys.len()];
        };
        let search = |key: &Brief| {
            let stretch = listed.starts.partition_point(|start| start <= key).checked_sub(1);
            let stretch = stretch.map(|stretch| (listed.starts[stretch], &listed.stretches[stretch]));
            stretch.map_or((*key, &[][..], &[][..], 0), |(start, Stretch { last_keys, places })| {
                (start, &last_keys[..], &places[..], 0)
            })
        };
        let mut searches: Batch<_> = keys.iter().map(search).collect();
        // The binary searches advance in step, so that they wait for memory together.
        for step in (0..=BLOCKS_PER_STRETCH.ilog2()).rev().map(|power| 1usize << power) {
            for ((_, last_keys, _, below), key) in searches.iter_mut().zip(keys) {
                let last_key = last_keys.get(*below + step - 1).unwrap_or(key);
                *below += select_unpredictable(last_key < key, step, 0);
            }
        }
        let found = |(&(start, last_keys, places, index), key): (&(Brief, &[Brief], &[_], usize), &Brief)| {
            let Some(&(address, length)) = places.get(index) else { return Found::Unlisted };
            if !start.is_surely_at_most(*key) || !key.is_surely_at_most(last_keys[index]) {
                return Found::Doubtful;
            }
            // SAFETY: LMDB gave these bytes to a read of the same commit as `transaction`. It neither changes
            // nor reuses a commit's pages while a read of it is open, and the file is mapped once.
            #[allow(unsafe_code)]
            Found::Block(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), length) })
        };
        searches.iter().zip(keys).map(found).collect()
    }

    /// Counts a miss, and says whether to [`learn`](Self::learn) from it.
    pub fn note_miss(&self) -> bool {
        self.misses.fetch_add(1, Relaxed).is_multiple_of(MISSES_PER_STRETCH)
    }

    /// `blocks` are those of the family of `start`, from the one that would hold it, each with its last key.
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
        if listed.commit < transaction.id() || listed.starts.len() == MOST_STRETCHES {
            *listed = Stretches { commit: transaction.id(), ..Stretches::default() };
        }
        let Err(position) = listed.starts.binary_search(&start) else { return Ok(()) };
        let (mut last_keys, mut places) = (Vec::new(), Vec::new());
        for block in blocks.take(BLOCKS_PER_STRETCH) {
            let (last_key, bytes) = block?;
            last_keys.push(last_key);
            places.push((bytes.as_ptr().expose_provenance(), bytes.len()));
            if listed.starts.get(position).is_some_and(|next_start| last_key >= *next_start) {
                break;
            }
        }
        listed.starts.insert(position, start);
        listed.stretches.insert(position, Stretch { last_keys: last_keys.into(), places: places.into() });
        Ok(())
    }
}
