//! Which ids a release did not speak of.
//!
//! A release speaks of every id, if only by leaving it out, but for those whose rows were set aside. A partial one
//! speaks only of those that it has rows for. The graph cannot tell either later, so each release lists them, and a
//! backfill or a removal reads the lists of the releases that follow it.

use foldhash::{HashMap, HashSet};
use roaring::RoaringTreemap;

use crate::error::Result;
use crate::graph::codec::{Decoder, Key};
use crate::graph::{Id, Slot};
use crate::ingest::footprint::{self, decode, encode};
use crate::ingest::traces::leads::Fingerprint;
use crate::store::{Scan, Snapshot, Transaction};

#[derive(Clone, Default)]
pub struct Silence {
    /// The ids that kept what they had.
    pub held: RoaringTreemap,
    /// Those that a partial release spoke of.
    pub said: RoaringTreemap,
    /// The ids that were set aside while the source said nothing of them. They may have had no slot.
    pub strangers: HashSet<Fingerprint>,
}

fn prefix(source: u64) -> Key {
    footprint::release_notes(source).u8(0)
}

impl Silence {
    /// By version, for the releases that have any list.
    pub fn read_all(snapshot: &dyn Snapshot, source: u64) -> Result<HashMap<u64, Self>> {
        let read = snapshot.scan(Scan::prefix(prefix(source))).map(|entry| {
            let (key, stored) = entry?;
            let stored = &mut &stored[..];
            let (held, said) = (decode(stored)?, decode(stored)?);
            let strangers =
                stored.as_chunks().0.iter().map(|id| Fingerprint(u64::from_be_bytes(*id))).collect();
            Ok((Decoder::last_word(&key).u64()?, Self { held, said, strangers }))
        });
        read.collect()
    }

    pub fn save(self, transaction: &mut Transaction<'_>, source: u64, version: u64) -> Result<()> {
        if !(self.held.is_empty() && self.said.is_empty() && self.strangers.is_empty()) {
            let mut stored = encode([self.held, self.said])?;
            stored.extend(self.strangers.iter().flat_map(|id| id.0.to_be_bytes()));
            transaction.put(&prefix(source).u64(version), &stored);
        }
        Ok(())
    }

    /// `ids` has an id and, for a relationship, the record that it starts from and goes with.
    pub fn holds(&self, ids: &[(Id, Slot)]) -> bool {
        ids.iter().any(|(id, slot)| self.held.contains(slot.0) || self.strangers.contains(&(*id).into()))
    }

    pub fn says(&self, ids: &[(Id, Slot)]) -> bool {
        ids.iter().any(|(_, slot)| self.said.contains(slot.0))
    }
}
