//! The slots that each source has written, so that nobody has to scan the tenant for them.
//!
//! One entry holds the slots that the live version speaks of. The next version is compared with it, to find the
//! rows that have left the file. Those still have the source's versions in their history, so their slots move
//! to further entries under the same prefix, which a backfill and the source's erasure read.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use roaring::RoaringTreemap;

use crate::error::{Error, Result};
use crate::graph::codec::{Key, damaged};
use crate::graph::{Audit, Auditor, Body, Head, Version, tag};
use crate::store::{Scan, Snapshot, Transaction};

/// At least the slots that a source's live version speaks of.
#[derive(Clone, Default, PartialEq)]
pub struct Footprint {
    pub said: RoaringTreemap,
    /// Those of them that the last load left as an earlier version had them.
    pub held: RoaringTreemap,
}

pub fn key(source: u64) -> Key {
    Key::new(tag::SOURCE_SLOTS).u64(source)
}

/// All of a source's entries.
pub fn entries(source: u64) -> Scan {
    Scan::prefix(key(source))
}

pub(super) fn decode(stored: &mut &[u8]) -> Result<RoaringTreemap> {
    RoaringTreemap::deserialize_from(stored).map_err(damaged)
}

pub(super) fn encode(sets: impl IntoIterator<Item = RoaringTreemap>) -> Result<Vec<u8>> {
    let mut stored = Vec::new();
    for mut slots in sets {
        slots.optimize();
        slots.serialize_into(&mut stored).map_err(Error::internal)?;
    }
    Ok(stored)
}

impl Footprint {
    pub fn read(snapshot: &dyn Snapshot, source: u64) -> Result<Self> {
        let Some(stored) = snapshot.get(&key(source))? else { return Ok(Self::default()) };
        let stored = &mut &stored[..];
        Ok(Self { said: decode(stored)?, held: decode(stored)? })
    }

    /// Stores it in place of the one `before`.
    pub fn save(self, transaction: &mut Transaction<'_>, source: u64, before: &Self) -> Result<()> {
        if self != *before {
            add_former(transaction, source, &before.said - &self.said)?;
            transaction.put(&key(source), &encode([self.said, self.held])?);
        }
        Ok(())
    }
}

/// Lists slots that the source has written at some time.
pub fn add_former(transaction: &mut Transaction<'_>, source: u64, mut slots: RoaringTreemap) -> Result<()> {
    // Filed under the first of them, so that a row that comes and goes makes no further entries.
    let Some(key) = slots.min().map(|first| key(source).u64(first)) else { return Ok(()) };
    if let Some(stored) = transaction.get(&key)? {
        slots |= decode(&mut &stored[..])?;
    }
    transaction.put(&key, &encode([slots])?);
    Ok(())
}

/// What single releases have noted is filed under this, in keys that are longer than those of former slots.
pub(super) fn release_notes(source: u64) -> Key {
    key(source).u64(0)
}

/// Every slot in which the source has a published version, and perhaps others.
pub fn ever_written(snapshot: &dyn Snapshot, source: u64) -> Result<RoaringTreemap> {
    let mut slots = RoaringTreemap::new();
    let around_notes = [
        Scan::range(key(source), release_notes(source).u8(0)),
        Scan::range(key(source).u64(1), key(source + 1)),
    ];
    for entry in around_notes.into_iter().flat_map(|scan| snapshot.scan(scan)) {
        slots |= decode(&mut &entry?.1[..])?;
    }
    Ok(slots)
}

/// Checks that every published version lies in its source's footprint.
#[derive(Default)]
pub struct FootprintAuditor {
    written: HashMap<u64, RoaringTreemap>,
    /// The slot of the id in hand.
    slot: u64,
}

impl Auditor for FootprintAuditor {
    fn version(&mut self, head: &Head<'_>, _: &Version, _: Body<'_>) -> Result<()> {
        self.slot = head.slot.0;
        Ok(())
    }

    fn finish_id(&mut self, audit: &mut Audit<'_>, versions: &[Version]) -> Result<()> {
        let published = versions.iter().filter(|version| version.is_published());
        for source in published.filter_map(|version| version.origin.source()).map(u64::from) {
            let written = match self.written.entry(source) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(ever_written(audit.reader.snapshot, source)?),
            };
            // Inserted, so that the fault is reported once.
            if written.insert(self.slot) {
                audit.fault(format_args!("slot {:x} is missing from what source {source} wrote", self.slot));
            }
        }
        Ok(())
    }
}
