//! The tree's first entry, which every LMDB commit writes. It says which log belongs to the tree,
//! how much of that log the tree holds, and the digest that the rest of the tree must have.

use crate::store::{StoreError, StoreResult};

/// It sorts before the key of any block.
pub const MARK_KEY: &[u8] = &[0];
pub const LAYOUT_VERSION: u8 = 2;

#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub layout_version: u8,
    pub salt: [u8; 8],
    /// The tree holds all of the frames up to this one,
    pub applied_sequence: u64,
    /// and perhaps parts of those up to this one.
    pub begun_sequence: u64,
    /// The LMDB commit that wrote it.
    pub commit: u64,
    /// Of the keys of all blocks.
    pub digest: u64,
    /// No space above this one has had a block.
    pub highest_space: u64,
}

impl Mark {
    /// For a new store.
    pub fn random() -> StoreResult<Self> {
        let salt = getrandom::u64().map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(Self { salt: salt.to_le_bytes(), ..Self::default() })
    }

    /// Two copies, each with a checksum, as nothing else can be checked without it.
    pub fn encode(&self) -> Vec<u8> {
        let numbers =
            [self.applied_sequence, self.begun_sequence, self.commit, self.digest, self.highest_space];
        let mut copy =
            [&[LAYOUT_VERSION][..], &self.salt, numbers.map(u64::to_le_bytes).as_flattened()].concat();
        copy.extend(crc32fast::hash(&copy).to_le_bytes());
        copy.repeat(2)
    }

    /// `None` if it is damaged. Of a later layout's mark, only the version is read.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        if let (&[salt, applied, begun], &[layout_version @ 1]) = bytes.as_chunks() {
            let [applied_sequence, begun_sequence] = [applied, begun].map(u64::from_le_bytes);
            return Some(Self { layout_version, salt, applied_sequence, begun_sequence, ..Self::default() });
        }
        let (first, second) = bytes.split_at(bytes.len() / 2);
        Self::decode_copy(first).or_else(|| Self::decode_copy(second))
    }

    fn decode_copy(copy: &[u8]) -> Option<Self> {
        let (checked, checksum) = copy.split_last_chunk()?;
        let (&layout_version, words) = checked.split_first()?;
        if crc32fast::hash(checked).to_le_bytes() != *checksum {
            return None;
        }
        if layout_version != LAYOUT_VERSION {
            return Some(Self { layout_version, ..Self::default() });
        }
        let [salt, numbers @ ..] = <[[u8; 8]; 6]>::try_from(words.as_chunks().0).ok()?;
        let [applied_sequence, begun_sequence, commit, digest, highest_space] =
            numbers.map(u64::from_le_bytes);
        Some(Self { layout_version, salt, applied_sequence, begun_sequence, commit, digest, highest_space })
    }
}
