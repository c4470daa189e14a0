//! A page's worth of neighbouring entries, kept as one LMDB value.
//!
//! `count | start of each key | start of each value | keys | values`, numbers as little-endian u16.
//! Each piece ends where the next starts. Keys lie together, so a search reads few cache lines.

use std::cmp::Ordering;
use std::hint::black_box;

use crate::store::change::compare_keys;
use crate::store::{StoreError, StoreResult};

/// What LMDB leaves of a 4 KiB page. Only a block of one entry may be larger.
pub const BLOCK_BYTES: usize = 4080;
const CACHE_LINE_BYTES: usize = 64;
const COUNT_BYTES: usize = 2;
const STARTS_BYTES_PER_ENTRY: usize = 4;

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
fn damaged() -> StoreError {
    StoreError::Damaged("a block of entries is malformed".into())
}

impl<'a> Block<'a> {
    #[inline]
    pub fn open(bytes: &'a [u8]) -> StoreResult<Self> {
        let (count, rest) = bytes.as_chunks().0.split_first().ok_or_else(damaged)?;
        let starts = rest.get(..2 * usize::from(u16::from_le_bytes(*count))).ok_or_else(damaged)?;
        Ok(Self { bytes, starts })
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.starts.len() / 2
    }

    #[inline]
    fn piece(&self, index: usize) -> StoreResult<&'a [u8]> {
        let start =
            |index: usize| self.starts.get(index).map(|start| usize::from(u16::from_le_bytes(*start)));
        let piece =
            start(index).and_then(|from| self.bytes.get(from..start(index + 1).unwrap_or(self.bytes.len())));
        piece.ok_or_else(damaged)
    }

    #[inline]
    pub fn key(&self, index: usize) -> StoreResult<&'a [u8]> {
        self.piece(index)
    }

    #[inline]
    pub fn last_key(&self) -> StoreResult<&'a [u8]> {
        self.key(self.count().saturating_sub(1))
    }

    #[inline]
    pub fn value(&self, index: usize) -> StoreResult<&'a [u8]> {
        self.piece(self.count() + index)
    }

    /// How many keys are below `key`, and whether the next one is `key`.
    #[inline]
    pub fn search(&self, key: &[u8]) -> StoreResult<(usize, bool)> {
        let (mut low, mut high) = (0, self.count());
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

    #[inline]
    pub fn get(&self, key: &[u8]) -> StoreResult<Option<&'a [u8]>> {
        let (index, found) = self.search(key)?;
        found.then(|| self.value(index)).transpose()
    }
}

/// A block being filled, in key order.
#[derive(Default)]
pub struct BlockBuilder {
    keys: Vec<u8>,
    values: Vec<u8>,
    /// Where each entry starts in `keys` and in `values`.
    starts: Vec<(usize, usize)>,
}

impl BlockBuilder {
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        COUNT_BYTES + STARTS_BYTES_PER_ENTRY * self.starts.len() + self.keys.len() + self.values.len()
    }

    #[inline]
    pub fn has_room(&self, key: &[u8], value: &[u8]) -> bool {
        self.is_empty() || self.size_bytes() + STARTS_BYTES_PER_ENTRY + key.len() + value.len() <= BLOCK_BYTES
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.starts.push((self.keys.len(), self.values.len()));
        self.keys.extend_from_slice(key);
        self.values.extend_from_slice(value);
    }

    pub fn last_key(&self) -> Option<&[u8]> {
        self.starts.last().map(|(start, _)| &self.keys[*start..])
    }

    /// Hands entries to `next`, the block after this one, until the two are about the same size.
    pub fn share_with(&mut self, next: &mut Self) {
        let half = self.size_bytes().midpoint(next.size_bytes());
        let size_before =
            |index: usize| STARTS_BYTES_PER_ENTRY * index + self.starts[index].0 + self.starts[index].1;
        let Some(cut) = (1..self.starts.len()).find(|index| size_before(*index) >= half) else { return };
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
    }

    /// Lays the block out in `out`, and empties the builder.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        let keys_start = COUNT_BYTES + STARTS_BYTES_PER_ENTRY * self.starts.len();
        let values_start = keys_start + self.keys.len();
        let number = |number: usize| (number as u16).to_le_bytes();
        out.clear();
        out.extend(number(self.starts.len()));
        out.extend(self.starts.iter().flat_map(|(key, _)| number(keys_start + key)));
        out.extend(self.starts.drain(..).flat_map(|(_, value)| number(values_start + value)));
        out.append(&mut self.keys);
        out.append(&mut self.values);
    }
}
