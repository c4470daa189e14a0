//! A log of the records that an embedding index has made vectors for, with one entry for each batch. Embeddings arrive
//! with no commit, so an index in memory learns of them from here.

use crate::error::Result;
use crate::graph::codec::{Decoder, Key};
use crate::graph::walker::Budget;
use crate::graph::{Slot, tag};
use crate::store::{Scan, Snapshot, Transaction};

pub struct Last {
    /// Counting from 1.
    pub number: u64,
    pub dimensions: usize,
}

fn prefix(index_id: u64) -> Key {
    Key::new(tag::EMBEDDED).u64(index_id)
}

pub fn last(snapshot: &dyn Snapshot, index_id: u64) -> Result<Option<Last>> {
    let Some(entry) = snapshot.scan(Scan::prefix(prefix(index_id)).reversed().limit(1)).next() else {
        return Ok(None);
    };
    let (key, value) = entry?;
    Ok(Some(Last { number: Decoder::last_word(&key).u64()?, dimensions: Decoder(&value).u32()? as usize }))
}

pub(super) fn append(transaction: &mut Transaction<'_>, index_id: u64, entry: Last, slots: &[Slot]) {
    let mut value = (entry.dimensions as u32).to_be_bytes().to_vec();
    value.extend(slots.iter().flat_map(|slot| slot.0.to_be_bytes()));
    transaction.put(&prefix(index_id).u64(entry.number), &value);
}

fn slots(value: &[u8]) -> impl Iterator<Item = Slot> {
    let (words, _) = value.get(size_of::<u32>()..).unwrap_or_default().as_chunks();
    words.iter().map(|word| Slot(u64::from_be_bytes(*word)))
}

pub fn each_after(
    snapshot: &dyn Snapshot,
    index_id: u64,
    number: u64,
    mut each: impl FnMut(Slot) -> Result<()>,
) -> Result<()> {
    let later = Scan::prefix(prefix(index_id)).after(&prefix(index_id).u64(number));
    snapshot.scan(later).try_for_each(|entry| slots(&entry?.1).try_for_each(&mut each))
}

/// Removes some entries, and gives their records. None when none is left.
pub(super) fn take_some(
    transaction: &mut Transaction<'_>,
    index_id: u64,
    budget: &mut Budget,
) -> Result<Vec<Slot>> {
    let mut taken = Vec::new();
    for entry in transaction.base().scan(Scan::prefix(prefix(index_id))) {
        let (key, value) = entry?;
        taken.extend(slots(&value));
        transaction.delete(&key);
        budget.spend_versions(slots(&value).count(), 0);
        if budget.is_spent() {
            break;
        }
    }
    Ok(taken)
}
