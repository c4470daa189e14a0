//! What is stored of a stage, besides its versions and its number in the tenant's state.

use crate::error::Result;
use crate::graph::codec::{Decoder, Key, put_i64};
use crate::graph::tag;
use crate::store::{Snapshot, Transaction};
use crate::time::TxTime;

/// Stands in for the transaction time of a [staged](super) commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct StageId(pub u64);

/// Holds the owner of the open stage, or of the last one. The longer keys that begin so are its suspects.
pub const OWNER_KEY: &[u8] = &[tag::STAGE_OWNER];

impl StageId {
    pub(in crate::graph) fn time_key(self) -> Key {
        Key::new(tag::STAGE).u64(self.0)
    }

    /// The prefix of its chunks, which the commit log writes and reads.
    pub(in crate::graph) fn chunks(self) -> Key {
        Key::new(tag::STAGE_CHUNK).u64(self.0)
    }

    /// [`TxTime::MAX`] until it is published.
    pub(in crate::graph) fn time(self, snapshot: &dyn Snapshot) -> Result<TxTime> {
        snapshot.get(&self.time_key())?.map_or(Ok(TxTime::MAX), |stored| Decoder(&stored).i64().map(TxTime))
    }

    /// Gives all its versions their transaction time.
    pub(in crate::graph) fn set_time(self, transaction: &mut Transaction<'_>, tx: TxTime) {
        let mut value = Vec::new();
        put_i64(&mut value, tx.0);
        transaction.put(&self.time_key(), &value);
    }
}
