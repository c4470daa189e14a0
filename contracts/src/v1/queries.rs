//! Queries travel as JSON, so that every surface shares one grammar.

use prost::Message;

use super::{RecordVersion, RelationshipVersion};
use crate::Proto;

/// A question.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct QueryRequest {
    /// A JSON object of at most 1 MiB, such as `{"find": "Person", "where": {"age": {"$gte": 30}}}`. An
    /// unknown key or operator is INVALID_ARGUMENT, with its pointer in the trailer `telha-pointer`.
    #[prost(bytes, tag = 1)]
    pub query_json: Vec<u8>,
}

/// A page of an answer. It ends at the query's `limit`, at 3 MiB, or when the scan budget is spent.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct QueryResponse {
    /// The records found.
    #[prost(message, repeated, tag = 1)]
    pub records: Vec<RecordVersion>,
    /// What each `expand` reached from each record.
    #[prost(message, repeated, tag = 2)]
    pub related: Vec<RelatedGroup>,
    /// Present when there may be more, even after an empty page. Send the same query with it as `cursor`.
    /// It pins the coordinate, so pages neither skip nor repeat while others write.
    #[prost(string, optional, tag = 3)]
    pub next_cursor: Option<String>,
    /// Finds this call in the server's log. Present if the call had an `x-telha-request-id`, or if every
    /// call is logged.
    #[prost(string, optional, tag = 4)]
    pub trace_id: Option<String>,
    /// What the page cost.
    #[prost(message, tag = 5)]
    pub stats: Option<ExecStats>,
    /// For a ranked search, a score for each record. Otherwise empty.
    #[prost(double, repeated, tag = 6)]
    pub primary_scores: Vec<f64>,
    /// The times that were read, as a JSON object whose keys can be pasted into a query.
    #[prost(bytes, tag = 7)]
    pub coordinate_json: Vec<u8>,
    /// For an `aggregate` query, a JSON list with an object for each group. Otherwise empty.
    #[prost(bytes, tag = 8)]
    pub aggregates_json: Vec<u8>,
    /// The relationships found, when the query has `"of": "relationships"`.
    #[prost(message, repeated, tag = 9)]
    pub relationships: Vec<RelationshipVersion>,
    /// Each `$sum` or `$avg` that met values which are not numbers. It counts all groups, on every page.
    #[prost(message, repeated, tag = 10)]
    pub left_out: Vec<LeftOut>,
}

/// The values that one metric could not add up. Null and missing ones do not count.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct LeftOut {
    /// The metric's name in the query.
    #[prost(string, tag = 1)]
    pub metric: String,
    /// How many values it left out.
    #[prost(uint64, tag = 2)]
    pub count: u64,
    /// Their types: any of `string`, `object`, `array` and `boolean`.
    #[prost(string, repeated, tag = 3)]
    pub types: Vec<String>,
}

/// What one walk reached from one record.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RelatedGroup {
    /// Where the walk began.
    #[prost(string, tag = 1)]
    pub record_id: String,
    /// Which entry of `expand` it was, counting from 0.
    #[prost(uint32, tag = 2)]
    pub expand_index: u32,
    /// The records reached, nearest first, each once, without the start.
    #[prost(message, repeated, tag = 3)]
    pub records: Vec<RecordVersion>,
    /// The distance to each of `records`.
    #[prost(uint32, repeated, tag = 4)]
    pub hops: Vec<u32>,
    /// The relationships walked, when the entry sets `edges`.
    #[prost(message, repeated, tag = 5)]
    pub relationships: Vec<RelationshipVersion>,
    /// The walk had more to return.
    #[prost(bool, tag = 6)]
    pub truncated: bool,
}

/// What a page cost.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ExecStats {
    /// Rows examined.
    #[prost(uint64, tag = 1)]
    pub scanned: u64,
    /// Time spent in the server.
    #[prost(uint64, tag = 2)]
    pub elapsed_micros: u64,
    /// The scan budget ran out before the page filled. The rows are right; `next_cursor` leads to the rest.
    #[prost(bool, tag = 3)]
    pub partial: bool,
    /// How the rows were found, for people. The wording may change.
    #[prost(string, tag = 4)]
    pub plan: String,
}

/// A question about a stated time.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SnapshotRequest {
    /// As in `QueryRequest`, with at least one of `atValidTime`, `atTxTime` and `atSourceTime`.
    #[prost(bytes, tag = 1)]
    pub query_json: Vec<u8>,
}

/// A page of an answer.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SnapshotResponse {
    /// What Query would return.
    #[prost(message, tag = 1)]
    pub result: Option<QueryResponse>,
}

/// Two coordinates, and what to compare between them.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CompareRequest {
    /// `{baseline, comparison, find?, where?, of?, duringValidTime?, limit?, cursor?}`. Each side is an
    /// object with any of `atValidTime`, `atTxTime` and `atSourceTime`.
    #[prost(bytes, tag = 1)]
    pub compare_json: Vec<u8>,
}

/// A page of differences.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CompareResponse {
    /// `{added, removed, modified, stats, nextCursor}`. `added` and `removed` list records; `modified`
    /// lists `{id, before, after, changes: [{path, before?, after?}]}`.
    #[prost(bytes, tag = 1)]
    pub delta_json: Vec<u8>,
}
