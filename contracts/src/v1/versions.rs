//! What is stored: immutable versions, each with its times.

use prost::Message;

use crate::Proto;

/// A span of valid time, from `start` up to but not including `end`, within the years 1 to 9999. It must
/// start before it ends.
#[derive(Clone, Copy, PartialEq, Message, Proto)]
pub struct Interval {
    /// Microseconds since 1970-01-01 UTC.
    #[prost(uint64, tag = 1)]
    pub start: u64,
    /// Microseconds since 1970-01-01 UTC. Absent: the span never ends.
    #[prost(uint64, optional, tag = 2)]
    pub end: Option<u64>,
    /// For a start before 1970: how many microseconds before. `start` must then be 0.
    #[prost(uint64, tag = 3)]
    pub start_before_epoch: u64,
    /// For an end before 1970: how many microseconds before. `end` must then be 0.
    #[prost(uint64, tag = 4)]
    pub end_before_epoch: u64,
    /// In a write: the span starts at the commit. `start` and `start_before_epoch` must then be 0.
    #[prost(bool, tag = 5)]
    pub start_at_commit: bool,
}

/// One version of a record.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RecordVersion {
    /// The record's UUID.
    #[prost(string, tag = 1)]
    pub id: String,
    /// What kinds of thing it is.
    #[prost(string, repeated, tag = 2)]
    pub labels: Vec<String>,
    /// A JSON object with sorted keys and no spaces.
    #[prost(bytes, tag = 3)]
    pub properties_json: Vec<u8>,
    /// From a query: the widest span around the time asked for in which this version is the answer. From
    /// history: the span as written.
    #[prost(message, tag = 4)]
    pub valid_time: Option<Interval>,
    /// When this version was committed.
    #[prost(uint64, tag = 5)]
    pub tx_time: u64,
    /// When the source recorded it, if the write said.
    #[prost(uint64, optional, tag = 6)]
    pub source_record_time: Option<u64>,
    /// The id's last write over any span, as of the transaction time read. Pass it as `expected_tx_time` to
    /// write only if nobody else has.
    #[prost(uint64, tag = 7)]
    pub last_tx_time: u64,
    /// This version is a deletion. A query never returns one.
    #[prost(bool, tag = 8)]
    pub deleted: bool,
    /// The top-level properties that are stored as bytes. `properties_json` shows them as base64 strings.
    #[prost(string, repeated, tag = 9)]
    pub bytes_properties: Vec<String>,
    /// The passages that this version came from. Empty for a direct write.
    #[prost(message, repeated, tag = 10)]
    pub provenance: Vec<Provenance>,
    /// Its vectors, by name. Filled only by a query with `withVectors`.
    #[prost(message, repeated, tag = 11)]
    pub vectors: Vec<NamedVector>,
    /// For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
    #[prost(uint64, tag = 12)]
    pub source_record_time_before_epoch: u64,
    /// Who made its commit. Filled only by GetHistory, as are the fields below.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why.
    #[prost(string, tag = 31)]
    pub reason: String,
    /// With which credential, as in `CommitSummary`.
    #[prost(string, tag = 32)]
    pub credential: String,
    /// With `with_changes`: a JSON list of `{path, before?, after?}`, against what held at this version's start
    /// before its commit.
    #[prost(bytes, tag = 33)]
    pub changes_json: Vec<u8>,
    /// There were too many changes to list.
    #[prost(bool, tag = 34)]
    pub changes_truncated: bool,
}

/// A vector by which a record can be searched.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct NamedVector {
    /// The tenant's first vector of a name fixes how many values all of that name have.
    #[prost(string, tag = 1)]
    pub name: String,
    /// Up to 4,096, all finite and not all zero.
    #[prost(float, repeated, tag = 2)]
    pub values: Vec<f32>,
}

/// One version of a relationship. It is visible only while both of its ends are.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RelationshipVersion {
    /// The relationship's UUID.
    #[prost(string, tag = 1)]
    pub id: String,
    /// What kind of relationship it is.
    #[prost(string, tag = 2)]
    pub r#type: String,
    /// The record that it leaves. It never changes.
    #[prost(string, tag = 3)]
    pub from_id: String,
    /// The record that it reaches. It never changes.
    #[prost(string, tag = 4)]
    pub to_id: String,
    /// A JSON object with sorted keys and no spaces.
    #[prost(bytes, tag = 5)]
    pub properties_json: Vec<u8>,
    /// From a query: the widest span around the time asked for in which this version is the answer. From
    /// history: the span as written.
    #[prost(message, tag = 6)]
    pub valid_time: Option<Interval>,
    /// When this version was committed.
    #[prost(uint64, tag = 7)]
    pub tx_time: u64,
    /// When the source recorded it, if the write said.
    #[prost(uint64, optional, tag = 8)]
    pub source_record_time: Option<u64>,
    /// The id's last write over any span, as of the transaction time read. Pass it as `expected_tx_time` to
    /// write only if nobody else has.
    #[prost(uint64, tag = 9)]
    pub last_tx_time: u64,
    /// This version is a deletion. A query never returns one.
    #[prost(bool, tag = 10)]
    pub deleted: bool,
    /// The top-level properties that are stored as bytes. `properties_json` shows them as base64 strings.
    #[prost(string, repeated, tag = 11)]
    pub bytes_properties: Vec<String>,
    /// The passages that this version came from. Empty for a direct write.
    #[prost(message, repeated, tag = 12)]
    pub provenance: Vec<Provenance>,
    /// For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
    #[prost(uint64, tag = 14)]
    pub source_record_time_before_epoch: u64,
    /// Who made its commit. Filled only by GetHistory, as are the fields below.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why.
    #[prost(string, tag = 31)]
    pub reason: String,
    /// With which credential, as in `CommitSummary`.
    #[prost(string, tag = 32)]
    pub credential: String,
    /// With `with_changes`: a JSON list of `{path, before?, after?}`, against what held at this version's start
    /// before its commit.
    #[prost(bytes, tag = 33)]
    pub changes_json: Vec<u8>,
    /// There were too many changes to list.
    #[prost(bool, tag = 34)]
    pub changes_truncated: bool,
}

/// A passage of an ingested source.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Provenance {
    /// The source.
    #[prost(string, tag = 1)]
    pub source_id: String,
    /// Which version of the source.
    #[prost(uint64, tag = 2)]
    pub source_version: u64,
    /// The passage's first byte in that version's UTF-8 text.
    #[prost(uint64, tag = 3)]
    pub start: u64,
    /// The byte after its last.
    #[prost(uint64, tag = 4)]
    pub end: u64,
    /// Where a person would look, such as a row or a page, as a JSON object. May be empty.
    #[prost(bytes, tag = 5)]
    pub locator_json: Vec<u8>,
}

/// Asks for a page of one id's versions.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetHistoryRequest {
    /// A record or a relationship.
    #[prost(string, tag = 1)]
    pub id: String,
    /// The most versions to return: 100 if 0, and 10,000 at most. A page also ends at 3 MiB.
    #[prost(uint32, tag = 2)]
    pub limit: u32,
    /// The previous page's `next_cursor`.
    #[prost(string, optional, tag = 3)]
    pub cursor: Option<String>,
    /// Start with the version that was written last.
    #[prost(bool, tag = 30)]
    pub newest_first: bool,
    /// Give each version's changes.
    #[prost(bool, tag = 31)]
    pub with_changes: bool,
}

/// A page of versions, deletions included.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetHistoryResponse {
    /// Filled when the id is a record's.
    #[prost(message, repeated, tag = 1)]
    pub versions: Vec<RecordVersion>,
    /// Filled when the id is a relationship's.
    #[prost(message, repeated, tag = 2)]
    pub relationship_versions: Vec<RelationshipVersion>,
    /// Present when there is more.
    #[prost(string, optional, tag = 3)]
    pub next_cursor: Option<String>,
}
