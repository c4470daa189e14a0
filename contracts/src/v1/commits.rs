//! The log of a tenant's commits: who made each, and why.

use prost::Message;

use crate::Proto;

/// Which commits to list. One must pass every filter that is given.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListCommitsRequest {
    /// Only those that wrote this record or relationship.
    #[prost(string, tag = 1)]
    pub id: String,
    /// Only those that wrote an id which has ever had this label or relationship type.
    #[prost(string, tag = 2)]
    pub label: String,
    /// Only those of this actor.
    #[prost(string, tag = 3)]
    pub actor: String,
    /// Only those at or after this transaction time.
    #[prost(uint64, optional, tag = 4)]
    pub since_tx_time: Option<u64>,
    /// Only those at or before this transaction time.
    #[prost(uint64, optional, tag = 5)]
    pub until_tx_time: Option<u64>,
    /// The most to return: 100 if 0, and 10,000 at most.
    #[prost(uint32, tag = 6)]
    pub limit: u32,
    /// The previous page's `next_cursor`.
    #[prost(string, optional, tag = 7)]
    pub cursor: Option<String>,
}

/// A page of commits.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListCommitsResponse {
    /// Newest first.
    #[prost(message, repeated, tag = 1)]
    pub commits: Vec<CommitSummary>,
    /// Present when there may be more, even after an empty page.
    #[prost(string, optional, tag = 2)]
    pub next_cursor: Option<String>,
}

/// One commit. Those from before Telha recorded who and why have no actor, reason or credential.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CommitSummary {
    /// Its transaction time.
    #[prost(uint64, tag = 1)]
    pub tx_time: u64,
    /// The token's `sub`, or else whom the request named, or else the credential's own name if it has one.
    #[prost(string, tag = 2)]
    pub actor: String,
    /// Empty if none was given, or if it has been erased.
    #[prost(string, tag = 3)]
    pub reason: String,
    /// The audience, a colon, and the key behind the token, such as `app:root-key`. No request can choose it.
    #[prost(string, tag = 4)]
    pub credential: String,
    /// How many records it wrote.
    #[prost(uint64, tag = 5)]
    pub record_count: u64,
    /// How many relationships it wrote.
    #[prost(uint64, tag = 6)]
    pub relationship_count: u64,
    /// Up to 10 of their ids, but for those that have been erased. WatchChanges gives all that it wrote.
    #[prost(string, repeated, tag = 7)]
    pub ids: Vec<String>,
    /// The labels and relationship types of `ids`.
    #[prost(string, repeated, tag = 8)]
    pub labels: Vec<String>,
    /// It erased versions of the ids that it counts, and wrote none.
    #[prost(bool, tag = 9)]
    pub erasure: bool,
}
