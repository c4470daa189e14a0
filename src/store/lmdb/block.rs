//! A page's worth of neighbouring entries, kept as one LMDB value.
//!
//! A block never mixes spaces or first key bytes; the blocks that share both are a *family*. Each
//! block has a *label* that names its space and the range of keys it covers, and the ranges of a
//! family leave no key out. So a block can prove that a key is absent, and a missing block is noticed.
//!
//! `count | start of each piece | keys | label | values`, numbers little-endian. Each piece ends
//! where the next starts. Keys lie together, so a search reads few cache lines.

use std::cmp::Ordering;
use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use crate::limits::KEY_BYTES;
use crate::store::change::compare_keys;
use crate::store::{Space, StoreError, StoreResult};

/// What LMDB leaves of a 4 KiB page. Only a block of one entry is meant to be larger.
pub const BLOCK_BYTES: usize = 4080;
const CACHE_LINE_BYTES: usize = 64;
/// The count, and the start of the label.
const HEAD_BYTES: usize = 4;
const STARTS_BYTES_PER_ENTRY: usize = 4;
/// `checksum: u32 | the block's length: u32 | space: u32 | length of start: u16`, before `start | end`.
const LABEL_NUMBERS_BYTES: usize = 14;
pub const CHECKSUM_BYTES: usize = 4;
/// Set in the count of a block that took the place of a damaged one.
const INCOMPLETE: u16 = 1 << 15;

static EVERY_BYTE: [u8; 256] = {
    let (mut bytes, mut index) = ([0; 256], 0);
    while index < bytes.len() {
        bytes[index] = index as u8;
        index += 1;
    }
    bytes
};
pub const AFTER_EVERY_KEY: &[u8] = &[0xFF; KEY_BYTES + 1];

/// Where the range of a family's first block starts.
pub fn family_start(family: u8) -> &'static [u8] {
    std::slice::from_ref(&EVERY_BYTE[usize::from(family)])
}

/// Where the range of a family's last block ends.
#[inline]
pub fn family_end(family: u8) -> &'static [u8] {
    family.checked_add(1).map_or(AFTER_EVERY_KEY, family_start)
}

/// The family of the block whose range ends at `end`.
pub fn family_before(end: &[u8]) -> Option<u8> {
    end.first()?.checked_sub(u8::from(end.len() == 1))
}

/// Where a store's checksums start from. It comes from the salt, so no stored value can pass for a block.
#[derive(Clone, Copy)]
pub struct Seed(u32);

impl Seed {
    pub fn of(salt: [u8; 8]) -> Self {
        Self(crc32fast::hash(&salt))
    }

    /// Of all of a block but the checksum itself, with which its label starts.
    fn checksum(self, block: &[u8], label_start: usize) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        hasher.update(&block[..label_start]);
        hasher.update(&block[label_start + CHECKSUM_BYTES..]);
        hasher.finalize()
    }
}

#[derive(Clone, Copy)]
pub struct Label<'a> {
    pub checksum: u32,
    pub space: Space,
    /// The block covers the keys in `[start, end)`.
    pub start: &'a [u8],
    pub end: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct Block<'a> {
    bytes: &'a [u8],
    starts: &'a [[u8; 2]],
}

/// Brings the first `most` bytes of each slice into the processor's cache, waiting for them all at once.
/// These are real loads, since a processor drops most of so many prefetches.
#[inline]
pub fn touch<'a>(slices: impl Iterator<Item = &'a [u8]>, most: usize) {
    let mut all = 0;
    for bytes in slices {
        for offset in (0..most).step_by(CACHE_LINE_BYTES) {
            // Repeating the last byte costs less than a branch that cannot be predicted.
            all ^= bytes.get(offset.min(bytes.len().wrapping_sub(1))).unwrap_or(&0);
        }
    }
    black_box(all);
}

#[cold]
fn malformed() -> StoreError {
    StoreError::Damaged("a block of entries is malformed".into())
}

#[cold]
pub fn missing() -> StoreError {
    StoreError::Damaged("a block of entries is missing".into())
}

#[cold]
pub fn incomplete() -> StoreError {
    StoreError::Damaged("a block of entries was lost to earlier damage".into())
}

impl<'a> Block<'a> {
    /// Does not look at the checksum.
    #[inline]
    pub fn open(bytes: &'a [u8]) -> StoreResult<Self> {
        let (count, rest) = bytes.as_chunks().0.split_first().ok_or_else(malformed)?;
        let count = usize::from(u16::from_le_bytes(*count) & !INCOMPLETE);
        Ok(Self { bytes, starts: rest.get(..2 * count + 1).ok_or_else(malformed)? })
    }

    /// `None` unless the bytes match their own checksum.
    pub fn open_sound(bytes: &'a [u8], seed: Seed) -> Option<(Self, Label<'a>)> {
        let block = Self::open(bytes).ok()?;
        let label = block.label().ok()?;
        (seed.checksum(bytes, block.start(block.count())?) == label.checksum).then_some((block, label))
    }

    /// Fails unless the bytes are sound, and are the very block that LMDB's key names.
    pub fn open_expected(space: Space, checksum: u32, bytes: &'a [u8], seed: Seed) -> StoreResult<Self> {
        match Self::open_sound(bytes, seed) {
            Some((block, label)) if label.checksum == checksum && label.space == space => Ok(block),
            Some(_) => Err(missing()),
            None => Err(StoreError::Damaged("a block of entries fails its checksum".into())),
        }
    }

    /// How long the block that `head` begins says that it is. Few other bytes get an answer.
    pub fn claimed_length(head: &[u8]) -> Option<usize> {
        let block = Block::open(head).ok()?;
        let length = head.get(block.start(block.count())? + CHECKSUM_BYTES..)?.first_chunk()?;
        (block.start(0)? == HEAD_BYTES + STARTS_BYTES_PER_ENTRY * block.count())
            .then(|| u32::from_le_bytes(*length) as usize)
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.starts.len() / 2
    }

    /// An incomplete block has only what was written since its range was lost. Its entries are right,
    /// but it says nothing about other keys.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.bytes.first_chunk().is_some_and(|count| u16::from_le_bytes(*count) & INCOMPLETE == 0)
    }

    #[inline]
    fn start(&self, piece: usize) -> Option<usize> {
        self.starts.get(piece).map(|start| usize::from(u16::from_le_bytes(*start)))
    }

    #[inline]
    fn piece(&self, index: usize) -> StoreResult<&'a [u8]> {
        let piece = self
            .start(index)
            .and_then(|from| self.bytes.get(from..self.start(index + 1).unwrap_or(self.bytes.len())));
        piece.ok_or_else(malformed)
    }

    #[inline]
    pub fn key(&self, index: usize) -> StoreResult<&'a [u8]> {
        self.piece(index)
    }

    #[inline]
    pub fn value(&self, index: usize) -> StoreResult<&'a [u8]> {
        self.piece(self.count() + 1 + index)
    }

    #[inline]
    pub fn label(&self) -> StoreResult<Label<'a>> {
        let (numbers, range) =
            self.piece(self.count())?.split_first_chunk::<LABEL_NUMBERS_BYTES>().ok_or_else(malformed)?;
        let (&[checksum, _length, space], &[low, high]) = numbers.as_chunks() else {
            return Err(malformed());
        };
        let (start, end) =
            range.split_at_checked(u16::from_le_bytes([low, high]).into()).ok_or_else(malformed)?;
        Ok(Label {
            checksum: u32::from_le_bytes(checksum),
            space: Space(u32::from_le_bytes(space)),
            start,
            end,
        })
    }

    pub fn entries(self) -> impl Iterator<Item = StoreResult<(&'a [u8], &'a [u8])>> {
        (0..self.count()).map(move |index| Ok((self.key(index)?, self.value(index)?)))
    }

    /// How many keys are below `key`, and whether the next one is `key`.
    #[inline]
    pub fn search(&self, key: &[u8]) -> StoreResult<(usize, bool)> {
        self.search_within(0..self.count(), key)
    }

    #[inline]
    fn search_within(&self, places: Range<usize>, key: &[u8]) -> StoreResult<(usize, bool)> {
        let Range { start: mut low, end: mut high } = places;
        while low < high {
            let middle = low.midpoint(high);
            match compare_keys(self.key(middle)?, key) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok((middle, true)),
                Ordering::Greater => high = middle,
            }
        }
        Ok((low, false))
    }

    /// `None` only if this block proves that the key is absent.
    #[inline]
    pub fn get(&self, key: &[u8]) -> StoreResult<Option<&'a [u8]>> {
        self.get_within(0..self.count(), key)
    }

    #[inline]
    fn get_within(&self, places: Range<usize>, key: &[u8]) -> StoreResult<Option<&'a [u8]>> {
        let (index, found) = self.search_within(places, key)?;
        if found {
            return self.value(index).map(Some);
        }
        if !self.is_complete() {
            return Err(incomplete());
        }
        let is_covered = (index > 0 || compare_keys(self.label()?.start, key).is_le())
            && (index < self.count() || compare_keys(key, self.label()?.end).is_lt());
        if is_covered { Ok(None) } else { Err(missing()) }
    }
}

/// A search for one key in its block.
pub struct Lookup<'a, 'k> {
    block: Block<'a>,
    key: &'k [u8],
    /// The keys before these are below it, and those after them above.
    places: Range<usize>,
}

impl<'a, 'k> Lookup<'a, 'k> {
    /// So many keys lie on a few cache lines.
    const FEW_KEYS: usize = 24;

    #[inline]
    pub fn begin(block: &'a [u8], key: &'k [u8]) -> StoreResult<Self> {
        Block::open(block).map(|block| Self { block, key, places: 0..block.count() })
    }

    /// In a block of many small entries, such as ids, each halving waits for memory. So the searches take those steps
    /// together, and wait once for all.
    #[inline]
    pub fn narrow_together(lookups: &mut [Option<Self>]) -> StoreResult<()> {
        let middle = |Self { places, .. }: &Self| {
            (places.len() > Self::FEW_KEYS).then(|| places.start.midpoint(places.end))
        };
        while lookups.iter().flatten().filter_map(middle).nth(1).is_some() {
            touch(lookups.iter().flatten().filter_map(|lookup| lookup.block.key(middle(lookup)?).ok()), 1);
            for lookup in lookups.iter_mut().flatten() {
                let Some(middle) = middle(lookup) else { continue };
                let is_below = compare_keys(lookup.block.key(middle)?, lookup.key).is_lt();
                let Range { start, end } = lookup.places;
                lookup.places = select_unpredictable(is_below, middle + 1..end, start..middle + 1);
            }
        }
        let rest = lookups.iter().flatten().filter(|lookup| lookup.places.len() < lookup.block.count());
        touch(rest.filter_map(Self::keys_left), Self::FEW_KEYS * size_of::<u128>());
        Ok(())
    }

    #[inline]
    fn keys_left(&self) -> Option<&'a [u8]> {
        self.block.bytes.get(self.block.start(self.places.start)?..self.block.start(self.places.end)?)
    }

    /// As [`Block::get`].
    #[inline]
    pub fn finish(&self) -> StoreResult<Option<&'a [u8]>> {
        self.block.get_within(self.places.clone(), self.key)
    }
}

/// A block being filled, in key order.
#[derive(Default)]
pub struct BlockBuilder {
    /// Where its range starts.
    pub start: Vec<u8>,
    keys: Vec<u8>,
    values: Vec<u8>,
    /// Where each entry starts in `keys` and in `values`.
    starts: Vec<(usize, usize)>,
}

impl BlockBuilder {
    pub fn count(&self) -> usize {
        self.starts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// Without the end of its range.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        let label = LABEL_NUMBERS_BYTES + self.start.len();
        HEAD_BYTES + STARTS_BYTES_PER_ENTRY * self.starts.len() + self.keys.len() + label + self.values.len()
    }

    /// Leaves `spare_bytes`, and room for the end of the range, which is at most one byte longer than the last key.
    #[inline]
    pub fn has_room(&self, key: &[u8], value: &[u8], spare_bytes: usize) -> bool {
        let more_bytes = STARTS_BYTES_PER_ENTRY + 2 * key.len() + value.len() + spare_bytes;
        self.is_empty() || self.size_bytes() + more_bytes < BLOCK_BYTES
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.starts.push((self.keys.len(), self.values.len()));
        self.keys.extend_from_slice(key);
        self.values.extend_from_slice(value);
    }

    fn first_key(&self) -> &[u8] {
        &self.keys[..self.starts.get(1).map_or(self.keys.len(), |(second, _)| *second)]
    }

    /// Starts the range at the shortest key that parts `first_key` from the keys of `previous`. A scan
    /// of a prefix then seldom opens a block that has nothing for it.
    pub fn start_after(&mut self, previous: &Self, first_key: &[u8]) {
        let last_key = &previous.keys[previous.starts.last().map_or(0, |(start, _)| *start)..];
        let shared = last_key.iter().zip(first_key).take_while(|(left, right)| left == right).count();
        first_key[..=shared].clone_into(&mut self.start);
    }

    /// Hands entries to `next`, the block after this one, until the two are about the same size.
    pub fn share_with(&mut self, next: &mut Self) {
        let half = self.size_bytes().midpoint(next.size_bytes());
        let size_before =
            |index: usize| STARTS_BYTES_PER_ENTRY * index + self.starts[index].0 + self.starts[index].1;
        if let Some(cut) = (1..self.starts.len()).find(|index| size_before(*index) >= half) {
            self.hand_over(cut, next);
        }
    }

    /// Hands all but the first `cut` entries to `next`, the block after this one.
    pub fn hand_over(&mut self, cut: usize, next: &mut Self) {
        let (key_cut, value_cut) = self.starts[cut];
        for start in &mut next.starts {
            *start = (start.0 + self.keys.len() - key_cut, start.1 + self.values.len() - value_cut);
        }
        next.starts
            .splice(..0, self.starts.drain(cut..).map(|(key, value)| (key - key_cut, value - value_cut)));
        for (own, cut, next) in
            [(&mut self.keys, key_cut, &mut next.keys), (&mut self.values, value_cut, &mut next.values)]
        {
            next.extend_from_slice(&own[cut..]);
            next.rotate_right(own.len() - cut);
            own.truncate(cut);
        }
        let first_key = next.first_key().to_vec();
        next.start_after(self, &first_key);
    }

    /// Lays the block out in `out`, and empties the builder. Gives the checksum.
    pub fn finish(
        &mut self,
        space: Space,
        end: &[u8],
        is_complete: bool,
        seed: Seed,
        out: &mut Vec<u8>,
    ) -> u32 {
        let length = self.size_bytes() + end.len();
        let keys_start = HEAD_BYTES + STARTS_BYTES_PER_ENTRY * self.starts.len();
        let (label_start, values_start) = (keys_start + self.keys.len(), length - self.values.len());
        let number = |number: usize| (number as u16).to_le_bytes();
        out.clear();
        out.extend((self.starts.len() as u16 | if is_complete { 0 } else { INCOMPLETE }).to_le_bytes());
        out.extend(self.starts.iter().flat_map(|(key, _)| number(keys_start + key)));
        out.extend(number(label_start));
        out.extend(self.starts.drain(..).flat_map(|(_, value)| number(values_start + value)));
        out.append(&mut self.keys);
        out.extend([0, length as u32, space.0].into_iter().flat_map(u32::to_le_bytes));
        out.extend(number(self.start.len()));
        out.extend_from_slice(&self.start);
        out.extend_from_slice(end);
        out.append(&mut self.values);
        let checksum = seed.checksum(out, label_start);
        out[label_start..][..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
        checksum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_that_step_together_find_what_each_finds_alone() {
        let key = |number: u16| [&[7][..], &number.to_be_bytes()].concat();
        let blocks = [0, 1, 24, 25, 26, 100, 300].map(|count| {
            let (mut builder, mut bytes) =
                (BlockBuilder { start: vec![7], ..Default::default() }, Vec::new());
            (0..count).for_each(|index| builder.push(&key(2 * index + 1), &index.to_le_bytes()));
            builder.finish(Space::SERVER, family_end(7), true, Seed::of([0; 8]), &mut bytes);
            (count, bytes)
        });
        for number in 0..602 {
            let wanted = key(number);
            let mut lookups =
                blocks.each_ref().map(|(_, bytes)| Some(Lookup::begin(bytes, &wanted).unwrap()));
            Lookup::narrow_together(&mut lookups).unwrap();
            for ((count, _), lookup) in blocks.iter().zip(lookups.iter().flatten()) {
                let value = (number % 2 == 1 && number / 2 < *count).then(|| (number / 2).to_le_bytes());
                assert_eq!(lookup.finish().unwrap(), value.as_ref().map(|value| &value[..]));
            }
        }
    }
}
