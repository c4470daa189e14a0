//! The ids that must be [judged](crate::graph::Hook::judge) when the open stage is published.
//!
//! A part of a stage cannot be judged by itself: a later part may put it right, and another writer may put it wrong.

use super::stored::OWNER_KEY;
use crate::error::Result;
use crate::graph::codec::{Decoder, Key};
use crate::graph::walker::{self, Budget};
use crate::graph::{Slot, tag};
use crate::store::{Scan, Transaction};

fn all() -> Scan {
    Scan::prefix(OWNER_KEY).after(OWNER_KEY)
}

pub fn note(transaction: &mut Transaction<'_>, slots: &[Slot]) {
    slots.iter().for_each(|slot| transaction.put(&Key::new(tag::STAGE_OWNER).u64(slot.0), &[]));
}

pub(in crate::graph) fn take(transaction: &mut Transaction<'_>, slots: &mut Vec<Slot>) -> Result<()> {
    for entry in transaction.base().scan(all()) {
        let (key, _) = entry?;
        slots.push(Slot(Decoder::key(&key).u64()?));
        transaction.delete(&key);
    }
    Ok(())
}

/// For a stage that is undone. True once none is left.
pub(super) fn forget_some(transaction: &mut Transaction<'_>, budget: &mut Budget) -> Result<bool> {
    walker::delete(transaction, all(), &mut Vec::new(), budget)
}
