//! The LMDB keys that blocks are stored under, and the digest that vouches for them.
//!
//! A block is kept under `space | the end of its range | its checksum`, and the order ignores the
//! checksum. So the first LMDB key after a wanted key names the only block that can hold it, and no
//! older copy of that block can pass for it. A *digest* of all keys, kept in the tree's mark, does
//! the same for the pages that hold the keys.

use std::cmp::Ordering;

use heed::Comparator;
use smallvec::SmallVec;

use super::block::{CHECKSUM_BYTES, family_before, family_end};
use crate::store::Space;
use crate::store::change::compare_keys;

pub type TreeKey = SmallVec<[u8; 64]>;

/// A block's LMDB key, in its parts.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub space: Space,
    pub end: &'a [u8],
    pub checksum: u32,
}

impl<'a> Name<'a> {
    #[inline]
    pub fn decode(key: &'a [u8]) -> Option<Self> {
        let (space, rest) = key.split_first_chunk()?;
        let (end, checksum) = rest.split_last_chunk()?;
        Some(Self { space: Space(u32::from_be_bytes(*space)), end, checksum: u32::from_le_bytes(*checksum) })
    }

    #[inline]
    pub fn encode(self) -> TreeKey {
        let mut key = TreeKey::from_slice(&self.space.0.to_be_bytes());
        key.extend_from_slice(self.end);
        key.extend_from_slice(&self.checksum.to_le_bytes());
        key
    }

    /// Its share of a digest, which is the wrapping sum of them all.
    pub fn digest(self) -> u64 {
        1 << 32 | u64::from(crc32fast::hash(&self.encode()))
    }
}

/// The lowest LMDB key of a block that ends after `key`.
#[inline]
pub fn ending_after(space: Space, key: &[u8]) -> TreeKey {
    let mut joined = TreeKey::from_slice(&space.0.to_be_bytes());
    joined.extend_from_slice(key);
    joined.extend_from_slice(&[0; 1 + CHECKSUM_BYTES]);
    joined
}

pub enum KeyOrder {}

impl Comparator for KeyOrder {
    #[inline]
    fn compare(left: &[u8], right: &[u8]) -> Ordering {
        let length = |key: &[u8]| key.len().saturating_sub(CHECKSUM_BYTES);
        compare_keys(&left[..length(left)], &right[..length(right)])
    }
}

/// What a space's keys come to.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub digest: u64,
    /// One bit for each family that has blocks.
    families: [u64; 4],
}

impl Tally {
    #[inline]
    pub fn has_family(&self, family: u8) -> bool {
        self.families[usize::from(family / 64)] >> (family % 64) & 1 == 1
    }

    pub fn add(&mut self, name: Name<'_>) {
        self.digest = self.digest.wrapping_add(name.digest());
        self.toggle_family(name);
    }

    pub fn remove(&mut self, name: Name<'_>) {
        self.digest = self.digest.wrapping_sub(name.digest());
        self.toggle_family(name);
    }

    /// A family comes and goes with its last block.
    fn toggle_family(&mut self, name: Name<'_>) {
        if let Some(family) = family_before(name.end).filter(|family| name.end == family_end(*family)) {
            self.families[usize::from(family / 64)] ^= 1 << (family % 64);
        }
    }
}

/// A block as LMDB gave it. Its bytes are not read until it is checked.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub name: Name<'a>,
    pub bytes: &'a [u8],
}

impl<'a> Stored<'a> {
    /// Keeps an LMDB entry only if it is a block of `space`.
    #[inline]
    pub fn of(space: Space, entry: Option<(&'a [u8], &'a [u8])>) -> Option<Self> {
        let (key, bytes) = entry?;
        Name::decode(key).filter(|name| name.space == space).map(|name| Self { name, bytes })
    }
}
