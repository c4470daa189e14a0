//! Changes held in memory as immutable sorted runs.
//!
//! Each write becomes a small run, and runs of like size are merged into larger ones, so that a
//! space has only a few. Nothing is changed in place: a reader keeps a list of runs, and needs no lock.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Scan;
use super::change::{self, Change, compare_keys};

/// A run is merged with those after it once they weigh this many times as much.
const MERGE_RATIO: usize = 3;
/// Bounds how long one merge holds up a lane.
const LARGEST_MERGE_BYTES: usize = 16 << 20;
const KEYS_PER_FILTER_WORD: usize = 4;

/// A key's first bytes as numbers. Most comparisons end here, without a look at the key.
type Head = (u64, u64);

#[inline]
fn head(key: &[u8]) -> Head {
    let number = match key.first_chunk() {
        Some(bytes) => u128::from_be_bytes(*bytes),
        None => {
            let mut bytes = [0; 16];
            bytes[..key.len()].copy_from_slice(key);
            u128::from_be_bytes(bytes)
        }
    };
    ((number >> 64) as u64, number as u64)
}

#[inline]
fn hash(key: &[u8]) -> u32 {
    (foldhash::quality::FixedState::default().hash_one(key) >> 32) as u32
}

/// Which word of a Bloom filter stands for a hash, and which of its bits.
#[inline]
fn filter_bits(hash: u32, words: usize) -> (usize, u64) {
    let mixed = u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bit = |shift: u32| 1 << ((mixed >> shift) & 63);
    (((u64::from(hash) * words as u64) >> 32) as usize, bit(58) | bit(52) | bit(46) | bit(40))
}

#[derive(Clone, Copy)]
struct Slot {
    head: Head,
    hash: u32,
    start: u32,
}

pub struct Run {
    changes: Vec<u8>,
    /// In key order, one for each key.
    slots: Vec<Slot>,
    filter: Vec<u64>,
}

impl Run {
    /// Takes encoded changes in the order they were made, under 4 GiB in all.
    pub fn sort(mut changes: Vec<u8>) -> Self {
        changes.shrink_to_fit();
        let mut slots = Vec::with_capacity(8 + changes.len() / 128);
        for (start, (key, _)) in change::all(&changes) {
            slots.push(Slot { head: head(key), hash: hash(key), start: start as u32 });
        }
        let key = |slot: &Slot| change::at(&changes, slot.start as usize).0;
        // The last write of a key sorts first, and is the one kept.
        slots.sort_unstable_by(|a, b| {
            a.head.cmp(&b.head).then_with(|| compare_keys(key(a), key(b)).then(b.start.cmp(&a.start)))
        });
        slots.dedup_by(|a, b| a.hash == b.hash && key(a) == key(b));
        Self::new(changes, slots)
    }

    fn merge(runs: &[Arc<Run>]) -> Self {
        let mut changes = Vec::with_capacity(runs.iter().map(|run| run.changes.len()).sum());
        let mut slots = Vec::with_capacity(runs.iter().map(|run| run.slots.len()).sum());
        let mut merge = Merge::new(runs.iter().rev().map(|run| (&**run, &run.slots[..])), false);
        while let Some((run, slot)) = merge.next_slot() {
            slots.push(Slot { start: changes.len() as u32, ..*slot });
            let length = change::encoded_length(run.change(slot));
            changes.extend_from_slice(&run.changes[slot.start as usize..][..length]);
        }
        changes.shrink_to_fit();
        Self::new(changes, slots)
    }

    fn new(changes: Vec<u8>, slots: Vec<Slot>) -> Self {
        let mut filter = vec![0; slots.len() / KEYS_PER_FILTER_WORD + 1];
        for slot in &slots {
            let (word, bits) = filter_bits(slot.hash, filter.len());
            filter[word] |= bits;
        }
        Self { changes, slots, filter }
    }

    /// The memory that it takes.
    pub fn weight_bytes(&self) -> usize {
        self.changes.len() + size_of_val(&self.slots[..])
    }

    #[inline]
    fn change(&self, slot: &Slot) -> Change<'_> {
        change::at(&self.changes, slot.start as usize)
    }

    #[inline]
    fn compare(&self, slot: &Slot, head: Head, key: &[u8]) -> Ordering {
        slot.head.cmp(&head).then_with(|| compare_keys(self.change(slot).0, key))
    }

    #[inline]
    fn find(&self, key: &[u8], hash: u32) -> Option<Option<&[u8]>> {
        let (word, bits) = filter_bits(hash, self.filter.len());
        if self.filter[word] & bits != bits {
            return None;
        }
        let head = head(key);
        let index = self.slots.binary_search_by(|slot| self.compare(slot, head, key)).ok()?;
        Some(self.change(&self.slots[index]).1)
    }

    fn within(&self, start: (Head, &[u8]), end: (Head, &[u8])) -> &[Slot] {
        let before = |slot: &Slot, (head, key)| self.compare(slot, head, key).is_lt();
        let slots = &self.slots[self.slots.partition_point(|slot| before(slot, start))..];
        // Most ranges are short, so the end is looked for near the start.
        let mut reach = 0;
        while slots.get(reach).is_some_and(|slot| before(slot, end)) {
            reach = reach * 4 + 1;
        }
        &slots[..slots[..reach.min(slots.len())].partition_point(|slot| before(slot, end))]
    }
}

/// The runs of one space, oldest first.
#[derive(Clone, Default)]
pub struct Runs(Vec<Arc<Run>>);

/// One run that can stand in for several neighbouring ones.
pub struct MergedRun {
    sources: Vec<Arc<Run>>,
    run: Arc<Run>,
}

impl Runs {
    /// Adds the newest run, and merges if that is due.
    pub fn push(&mut self, run: Run) {
        self.0.push(Arc::new(run));
        if let Some(merged) = self.merge_newest() {
            self.install(&merged);
        }
    }

    /// Adds newer runs as they are.
    pub fn append(&mut self, newer: &Self) {
        self.0.extend_from_slice(&newer.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Does the merge that is due, if any. It changes nothing, so it can work on a copy of the list, with no lock.
    pub fn merge_newest(&self) -> Option<MergedRun> {
        let (mut newer_bytes, mut merge_from) = (0, None);
        for (index, run) in self.0.iter().enumerate().rev() {
            if newer_bytes + run.weight_bytes() > LARGEST_MERGE_BYTES {
                break;
            }
            if newer_bytes >= run.weight_bytes() * MERGE_RATIO {
                merge_from = Some(index);
            }
            newer_bytes += run.weight_bytes();
        }
        let sources = &self.0[merge_from?..];
        Some(MergedRun { sources: sources.to_vec(), run: Arc::new(Run::merge(sources)) })
    }

    /// Puts a merged run in the place of its sources, unless they have left this list.
    pub fn install(&mut self, MergedRun { sources, run }: &MergedRun) {
        let is_match = |runs: &[Arc<Run>]| runs.iter().map(Arc::as_ptr).eq(sources.iter().map(Arc::as_ptr));
        if let Some(start) = self.0.windows(sources.len()).rposition(is_match) {
            self.0.splice(start..start + sources.len(), [run.clone()]);
        }
    }

    /// Joined, these are encoded changes from which [`Run::sort`] makes one run with the same effect.
    pub fn encoded(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|run| &run.changes[..])
    }

    pub fn encoded_bytes(&self) -> usize {
        self.encoded().map(<[u8]>::len).sum()
    }

    /// The last change of each key, in key order.
    pub fn changes(&self) -> Merge<'_> {
        Merge::new(self.0.iter().rev().map(|run| (&**run, &run.slots[..])), false)
    }

    /// `None` if no run has the key, and `Some(None)` if it is deleted.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let hash = hash(key);
        self.0.iter().rev().find_map(|run| run.find(key, hash))
    }

    /// The last change of each key within the scan's bounds, in its direction.
    pub fn range(&self, scan: &Scan) -> Merge<'_> {
        let (start, end) = ((head(&scan.start), &scan.start[..]), (head(&scan.end), &scan.end[..]));
        Merge::new(self.0.iter().rev().map(|run| (&**run, run.within(start, end))), scan.reverse)
    }
}

/// Walks several runs as one.
pub struct Merge<'a> {
    /// Ordered by what each gives next; among equal keys, the newest first.
    cursors: SmallVec<[Cursor<'a>; 4]>,
    reverse: bool,
}

#[derive(Clone, Copy)]
struct Cursor<'a> {
    run: &'a Run,
    slot: &'a Slot,
    rest: &'a [Slot],
    age: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn open(run: &'a Run, slots: &'a [Slot], age: usize, reverse: bool) -> Option<Self> {
        let (slot, rest) = if reverse { slots.split_last() } else { slots.split_first() }?;
        Some(Self { run, slot, rest, age })
    }

    #[inline]
    fn compare_keys(&self, other: &Self) -> Ordering {
        let key = |cursor: &Self| cursor.run.change(cursor.slot).0;
        self.slot.head.cmp(&other.slot.head).then_with(|| compare_keys(key(self), key(other)))
    }

    #[inline]
    fn order(&self, other: &Self, reverse: bool) -> Ordering {
        let keys = self.compare_keys(other);
        if reverse { keys.reverse() } else { keys }.then(self.age.cmp(&other.age))
    }
}

impl<'a> Merge<'a> {
    fn new(newest_first: impl Iterator<Item = (&'a Run, &'a [Slot])>, reverse: bool) -> Self {
        let open = |(age, (run, slots))| Cursor::open(run, slots, age, reverse);
        let mut cursors: SmallVec<_> = newest_first.enumerate().filter_map(open).collect();
        cursors.sort_unstable_by(|a: &Cursor, b| a.order(b, reverse));
        Self { cursors, reverse }
    }

    #[inline]
    fn next_slot(&mut self) -> Option<(&'a Run, &'a Slot)> {
        let first = *self.cursors.first()?;
        let same_key =
            |next: &Cursor<'a>| next.slot.hash == first.slot.hash && next.compare_keys(&first).is_eq();
        self.advance();
        while self.cursors.first().is_some_and(same_key) {
            self.advance();
        }
        Some((first.run, first.slot))
    }

    #[inline]
    fn advance(&mut self) {
        let Cursor { run, rest, age, .. } = self.cursors[0];
        let Some(moved) = Cursor::open(run, rest, age, self.reverse) else {
            self.cursors.remove(0);
            return;
        };
        let (cursors, mut place) = (&mut self.cursors[..], 0);
        while cursors.get(place + 1).is_some_and(|next| next.order(&moved, self.reverse).is_lt()) {
            cursors[place] = cursors[place + 1];
            place += 1;
        }
        cursors[place] = moved;
    }

    /// How many changes are left, counting those that newer ones hide.
    pub fn remaining(&self) -> usize {
        self.cursors.iter().map(|cursor| cursor.rest.len() + 1).sum()
    }

    pub fn peek_key(&self) -> Option<&'a [u8]> {
        self.cursors.first().map(|cursor| cursor.run.change(cursor.slot).0)
    }
}

impl<'a> Iterator for Merge<'a> {
    type Item = Change<'a>;

    #[inline]
    fn next(&mut self) -> Option<Change<'a>> {
        self.next_slot().map(|(run, slot)| run.change(slot))
    }
}
