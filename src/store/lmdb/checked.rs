//! Remembers which blocks have passed their checksums, as a checksum costs more than a lookup.
//!
//! A block that is in the system's cache cannot decay with the disk, but one that is read in again
//! can. So all is forgotten once a minute, and backups do not ask here at all.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::block::{Block, Seed};
use crate::store::{Space, StoreResult};

pub const TRUST_TIME: Duration = Duration::from_secs(60);
const PAGE_BYTES: usize = 4096;
const SLOTS_PER_TABLE: usize = 4096;
/// At most 64 MiB, with a slot for each page of 64 GiB. Beyond that, pages share slots.
const TABLES: usize = 4096;

pub struct Checked {
    /// Each slot has a hash of the last block that passed on its page, and of where exactly it lay.
    tables: Box<[OnceLock<Box<[AtomicU32]>>]>,
    /// Part of every hash, so that counting it up forgets them all.
    era: AtomicU32,
}

impl Default for Checked {
    fn default() -> Self {
        Self { tables: (0..TABLES).map(|_| OnceLock::new()).collect(), era: AtomicU32::new(0) }
    }
}

impl Checked {
    /// `bytes` must be in the mapped file.
    #[inline]
    pub fn check(&self, space: Space, checksum: u32, bytes: &[u8], seed: Seed) -> StoreResult<()> {
        let address = bytes.as_ptr().addr();
        // Small blocks share a page, and are spread over the slots of its neighbours.
        let index = (address / PAGE_BYTES) ^ (address % PAGE_BYTES);
        let table = self.tables[index / SLOTS_PER_TABLE % TABLES]
            .get_or_init(|| (0..SLOTS_PER_TABLE).map(|_| AtomicU32::new(0)).collect());
        let slot = &table[index % SLOTS_PER_TABLE];
        let identity = (address, bytes.len() as u32, space.0, checksum, self.era.load(Relaxed));
        let hash = foldhash::quality::FixedState::default().hash_one(identity) as u32 | 1;
        if slot.load(Relaxed) != hash {
            Block::open_expected(space, checksum, bytes, seed)?;
            slot.store(hash, Relaxed);
        }
        Ok(())
    }

    pub fn forget(&self) {
        self.era.fetch_add(1, Relaxed);
    }
}
