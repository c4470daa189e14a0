//! The change feed: a tenant's commits, in order.

use prost::Message;

use super::{RecordVersion, RelationshipVersion};
use crate::Proto;

/// Says where to start. With neither `after_tx_time` nor `after_position`, that is the beginning.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WatchChangesRequest {
    /// Start with the first commit after this transaction time. A time later than the last commit is lowered
    /// to that, so the present time asks for new changes only.
    #[prost(uint64, optional, tag = 1)]
    pub after_tx_time: Option<u64>,
    /// Start after the message that carried this position. Not with `after_tx_time`.
    #[prost(string, optional, tag = 2)]
    pub after_position: Option<String>,
    /// Only the ids that have one of these labels or relationship types, before or after the change. Erasures
    /// are always sent.
    #[prost(string, repeated, tag = 3)]
    pub labels: Vec<String>,
}

/// A commit, or a part of one. A message with no versions and no erased ids only tells how far the stream has
/// come: one is sent on catching up, and at least every 10 seconds.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WatchChangesResponse {
    /// The commit's transaction time.
    #[prost(uint64, tag = 1)]
    pub tx_time: u64,
    /// Opaque. Store it together with the effect of this message, and resume from it.
    #[prost(string, tag = 2)]
    pub position: String,
    /// The versions written, deletions too, with their vectors and their spans as written. Those of one id are in the order
    /// written.
    #[prost(message, repeated, tag = 3)]
    pub records: Vec<RecordVersion>,
    /// Likewise. They follow all the records of their commit.
    #[prost(message, repeated, tag = 4)]
    pub relationships: Vec<RelationshipVersion>,
    /// Forget every version of these ids, before applying the rest of the commit. If an erasure left some
    /// versions of an id, the commit holds those again.
    #[prost(string, repeated, tag = 5)]
    pub erased_ids: Vec<String>,
    /// The commit goes on in the next message.
    #[prost(bool, tag = 6)]
    pub more: bool,
    /// Nothing later had been committed when this message was made.
    #[prost(bool, tag = 7)]
    pub caught_up: bool,
    /// Who made the commit. Every part of it has this and the fields below.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why. Forget it when an id that the commit wrote is erased.
    #[prost(string, tag = 31)]
    pub reason: String,
    /// With which credential, as in `CommitSummary`.
    #[prost(string, tag = 32)]
    pub credential: String,
}
