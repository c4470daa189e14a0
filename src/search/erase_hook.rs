//! Search's part in an erasing transaction: it deletes the records' vectors and the saved indexes, and logs the
//! records for the indexes in memory.

use super::{erasures, saved};
use crate::error::Result;
use crate::graph::{Erased, Hook, Kind, vectors};
use crate::store::Transaction;

/// Search follows the commit log, so only erasure concerns it inside a transaction.
pub struct SearchHook;

impl Hook for SearchHook {
    fn erase(&self, transaction: &mut Transaction<'_>, erased: &[Erased<'_>]) -> Result<()> {
        let mut slots: Vec<_> =
            erased.iter().map(|erased| erased.slot).filter(|slot| slot.kind() == Kind::Record).collect();
        slots.sort_unstable();
        slots.dedup();
        if slots.is_empty() {
            return Ok(());
        }
        let surviving = erased.iter().flat_map(|Erased { slot, survivors, .. }| {
            survivors.iter().map(|survivor| Ok((*slot, survivor.content()?)))
        });
        vectors::delete_unused(transaction, &slots, &surviving.collect::<Result<Vec<_>>>()?)?;
        erasures::note(transaction, &slots)?;
        saved::forget_all(transaction)
    }
}
