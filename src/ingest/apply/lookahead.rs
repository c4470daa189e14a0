//! Finding out, before a step joins the tenant's lane, which of its ids are new.
//!
//! Ids are random, so looking them up is the dearest part of writing new rows, and the lane is what bounds a load. No
//! two steps of a publication share an id. So an id that was absent still is, unless somebody else has committed since.

use crate::error::Result;
use crate::graph::{Draft, Id, Reader, State};
use crate::store::Snapshot;
use crate::time::TxTime;

pub struct Lookahead {
    last_tx: TxTime,
    /// All that the rows name, less their own ids that were absent.
    ids: Vec<Id>,
}

impl Lookahead {
    /// The rows of one id must stand together.
    pub fn take(snapshot: &dyn Snapshot, rows: &[Draft]) -> Result<Self> {
        let mut own = Vec::from_iter(rows.iter().map(|row| row.id));
        own.dedup();
        let found = Reader::new(snapshot).open([], own.iter().copied())?;
        let stored = own.into_iter().zip(found.slots).filter_map(|(id, slot)| slot.map(|_| id));
        let ends = rows.iter().flat_map(|row| row.ends.into_iter().flatten());
        Ok(Self { last_tx: found.state.last_tx, ids: stored.chain(found.erased).chain(ends).collect() })
    }

    /// The ids that the step's commit must load. `None` if that is no longer known.
    pub fn ids(&self, snapshot: &dyn Snapshot) -> Result<Option<&[Id]>> {
        Ok((State::read(snapshot)?.last_tx == self.last_tx).then_some(&self.ids))
    }
}
