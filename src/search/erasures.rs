//! A log of the records that each erasure touched. An erasure rewrites history rather than adding to it, so the
//! indexes in memory follow this log too, and read those records again from their first version.

use crate::error::Result;
use crate::graph::codec::{Decoder, Key, pack_by_position, unpack};
use crate::graph::{Slot, tag};
use crate::store::{Scan, Snapshot, Transaction};

const PREFIX: [u8; 1] = [tag::SEARCH_ERASURES];

fn key(number: u64) -> Key {
    Key::new(tag::SEARCH_ERASURES).u64(number)
}

pub fn count(snapshot: &dyn Snapshot) -> Result<u64> {
    let last = snapshot.scan(Scan::prefix(PREFIX).reversed().limit(1)).next().transpose()?;
    last.map_or(Ok(0), |(key, _)| Decoder::key(&key).u64())
}

pub fn note(transaction: &mut Transaction<'_>, slots: &[Slot]) -> Result<()> {
    let number = count(transaction)? + 1;
    transaction.put(&key(number), &pack_by_position(&slots)?);
    Ok(())
}

/// The records of all erasures but the first `count`.
pub fn slots_after(snapshot: &dyn Snapshot, count: u64) -> impl Iterator<Item = Result<Vec<Slot>>> {
    snapshot.scan(Scan::prefix(PREFIX).after(&key(count))).map(|entry| unpack(&entry?.1))
}
