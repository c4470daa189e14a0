//! Undoing commits, by writing a new one.

use prost::Message;

use crate::Proto;

/// What to undo. Give `tx_time` or `to_tx_time`.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RevertRequest {
    /// Undo the one commit with this transaction time, in microseconds since 1970. Later edits to other
    /// properties stay.
    #[prost(uint64, optional, tag = 1)]
    pub tx_time: Option<u64>,
    /// Undo every commit after this time, in microseconds since 1970.
    #[prost(uint64, optional, tag = 2)]
    pub to_tx_time: Option<u64>,
    /// With `to_tx_time`: only the relationships of these types, and the records that have had these labels. A
    /// record takes along the relationships that leave it, and those that its deletion ended. Empty: all.
    #[prost(string, repeated, tag = 3)]
    pub labels: Vec<String>,
    /// Without it nothing is written, and the reply says what would change.
    #[prost(bool, tag = 4)]
    pub confirm: bool,
    /// Makes a retry safe: for 24 hours, the same key and request get the same revert.
    #[prost(string, tag = 5)]
    pub idempotency_key: String,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place.
    #[prost(string, tag = 6)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased.
    #[prost(string, tag = 7)]
    pub reason: String,
}

/// What was undone, or without `confirm` what would be.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RevertResponse {
    /// The transaction time of the new commit, in microseconds since 1970. Absent if there is none, or none yet.
    #[prost(uint64, optional, tag = 1)]
    pub tx_time: Option<u64>,
    /// The job that makes the commit. Empty without `confirm`, and if there is nothing to undo. Its `stats_json`
    /// has `records`, `relationships`, and the ids of the `sources`.
    #[prost(string, tag = 2)]
    pub job_id: String,
    /// False if the deadline came first. A job then goes on, and GetJob follows it. A preview has then seen only
    /// a part.
    #[prost(bool, tag = 3)]
    pub complete: bool,
    /// How many records change, at any valid or source time.
    #[prost(uint64, tag = 4)]
    pub records: u64,
    /// How many relationships do.
    #[prost(uint64, tag = 5)]
    pub relationships: u64,
    /// The names of the sources whose releases change. At most 100.
    #[prost(string, repeated, tag = 6)]
    pub sources: Vec<String>,
    /// Only in a preview: the first differences over all valid time, as Compare's `added`, `removed` and
    /// `modified`.
    #[prost(bytes, tag = 7)]
    pub delta_json: Vec<u8>,
    /// Only in a preview: why `confirm` would be refused. At most 100.
    #[prost(message, repeated, tag = 8)]
    pub conflicts: Vec<RevertConflict>,
    /// How many conflicts there are in all.
    #[prost(uint64, tag = 9)]
    pub conflict_count: u64,
}

/// Later work that stands in the way of a revert.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RevertConflict {
    /// Of the record, relationship or source.
    #[prost(string, tag = 1)]
    pub id: String,
    /// The dotted paths that both commits changed, or `$labels`, or `$vectors.` and a name. Empty if it concerns
    /// the whole.
    #[prost(string, repeated, tag = 2)]
    pub properties: Vec<String>,
    /// The other commit, in microseconds since 1970. Absent for a source.
    #[prost(uint64, optional, tag = 3)]
    pub tx_time: Option<u64>,
    /// All of this as a sentence.
    #[prost(string, tag = 4)]
    pub message: String,
}
