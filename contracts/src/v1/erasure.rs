//! Removing data from history, for good.

use prost::Message;

use crate::Proto;

/// A record or relationship to erase.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct EraseRecordRequest {
    /// A UUID or `Label/key`. It may also be the id of a row that only reached dead letters.
    #[prost(string, tag = 1)]
    pub id: String,
    /// Without it the call is FAILED_PRECONDITION and says what would go.
    #[prost(bool, tag = 2)]
    pub confirm: bool,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place.
    #[prost(string, tag = 30)]
    pub actor: String,
}

/// No query returns it any more.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct EraseRecordResponse {
    /// The job that removes it from sources and dead letters. Read it with GetSchemaJob.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// The transaction time of the erasure, in microseconds since 1970.
    #[prost(uint64, tag = 2)]
    pub tx_time: u64,
    /// That job has succeeded already. The call waits for it as long as its deadline allows.
    #[prost(bool, tag = 3)]
    pub complete: bool,
}

/// A source to erase.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct EraseSourceRequest {
    /// Its id.
    #[prost(string, tag = 1)]
    pub source_id: String,
    /// Without it the call is FAILED_PRECONDITION and says what would go.
    #[prost(bool, tag = 2)]
    pub confirm: bool,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place.
    #[prost(string, tag = 30)]
    pub actor: String,
}

/// Its name is free, and its erasure has been queued.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct EraseSourceResponse {
    /// Read it with GetSchemaJob. Its `stats_json` counts the ids `erased` from so far. It ends with any
    /// `duplicates` that were uncovered: for each unique index up to 100, each a `label`, an `index`, two `ids`
    /// and a `validTime`.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// A commit whose reason is to go.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct EraseReasonRequest {
    /// The commit's transaction time.
    #[prost(uint64, tag = 1)]
    pub tx_time: u64,
    /// Without it the call is FAILED_PRECONDITION and says what would go.
    #[prost(bool, tag = 2)]
    pub confirm: bool,
}

/// No call returns the reason any more.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct EraseReasonResponse {}
