//! Writes. None changes a stored version: each adds versions that win over a span of valid time.

use prost::Message;

use super::{Interval, NamedVector, RecordVersion, RelationshipVersion};
use crate::Proto;

/// A record to write.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RecordInput {
    /// What kinds of thing it is: 1 to 16 names.
    #[prost(string, repeated, tag = 1)]
    pub labels: Vec<String>,
    /// A JSON object; empty stands for `{}`. A top-level value written `{"$bytes": "<base64>"}` is stored
    /// as bytes.
    #[prost(bytes, tag = 2)]
    pub properties_json: Vec<u8>,
    /// When it is true. Absent: from the commit on.
    #[prost(message, optional, tag = 3)]
    pub valid_time: Option<Interval>,
    /// When the source recorded this, for imported history. Absent: the transaction time stands in.
    #[prost(uint64, optional, tag = 4)]
    pub source_record_time: Option<u64>,
    /// Relationships that leave this record.
    #[prost(message, repeated, tag = 5)]
    pub relationships: Vec<RelationshipInput>,
    /// A UUID other than nil, or `Label/key`. Absent: the server makes a version 7 UUID.
    #[prost(string, optional, tag = 6)]
    pub id: Option<String>,
    /// If the id exists, replace whatever the span holds. No version is added when nothing would change.
    #[prost(bool, tag = 7)]
    pub upsert: bool,
    /// All of its vectors. Empty: it keeps those that it has.
    #[prost(message, repeated, tag = 8)]
    pub vectors: Vec<NamedVector>,
    /// For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
    #[prost(uint64, tag = 9)]
    pub source_record_time_before_epoch: u64,
}

/// A relationship written inside the record that it leaves. Its id follows from its type and its ends, so
/// writing it again does not double it.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RelationshipInput {
    /// What kind of relationship it is.
    #[prost(string, tag = 1)]
    pub r#type: String,
    /// The record that it reaches, which must exist or be made in the same call.
    #[prost(string, tag = 2)]
    pub target_id: String,
    /// A JSON object; empty stands for `{}`. A top-level value written `{"$bytes": "<base64>"}` is stored
    /// as bytes.
    #[prost(bytes, tag = 3)]
    pub properties_json: Vec<u8>,
    /// When it is true. Absent: the record's span.
    #[prost(message, optional, tag = 4)]
    pub valid_time: Option<Interval>,
}

/// A relationship to write. Each end must exist, or be made in the same call.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RelationshipStandalone {
    /// What kind of relationship it is.
    #[prost(string, tag = 1)]
    pub r#type: String,
    /// The record that it leaves.
    #[prost(string, tag = 2)]
    pub from_id: String,
    /// The record that it reaches.
    #[prost(string, tag = 3)]
    pub to_id: String,
    /// A JSON object; empty stands for `{}`. A top-level value written `{"$bytes": "<base64>"}` is stored
    /// as bytes.
    #[prost(bytes, tag = 4)]
    pub properties_json: Vec<u8>,
    /// When it is true. Absent: from the commit on.
    #[prost(message, optional, tag = 5)]
    pub valid_time: Option<Interval>,
    /// A UUID other than nil, or `Label/key`. Absent: the server makes one.
    #[prost(string, optional, tag = 6)]
    pub id: Option<String>,
    /// If the id exists, replace whatever the span holds. Its ends cannot change.
    #[prost(bool, tag = 7)]
    pub upsert: bool,
    /// When the source recorded this, for imported history. Absent: the transaction time stands in.
    #[prost(uint64, optional, tag = 8)]
    pub source_record_time: Option<u64>,
    /// For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
    #[prost(uint64, tag = 9)]
    pub source_record_time_before_epoch: u64,
}

/// Records to write in one commit.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CreateRecordsRequest {
    /// At most 10,000 writes, nested relationships included.
    #[prost(message, repeated, tag = 1)]
    pub records: Vec<RecordInput>,
    /// Makes a retry safe. For 24 hours the same key and request get the first response again and write
    /// nothing; the same key with another request is INVALID_ARGUMENT. Empty for none.
    #[prost(string, tag = 2)]
    pub idempotency_key: String,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased.
    #[prost(string, tag = 31)]
    pub reason: String,
}

/// What was written.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CreateRecordsResponse {
    /// The records' UUIDs, in the order of the request.
    #[prost(string, repeated, tag = 1)]
    pub ids: Vec<String>,
    /// The commit's transaction time. Reading at it shows this write.
    #[prost(uint64, tag = 2)]
    pub tx_time: u64,
    /// The nested relationships' UUIDs, in the order of the request.
    #[prost(string, repeated, tag = 3)]
    pub relationship_ids: Vec<String>,
}

/// A change to one record.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct UpdateRecordRequest {
    /// The record.
    #[prost(string, tag = 1)]
    pub id: String,
    /// Its new labels. Empty: they stay.
    #[prost(string, repeated, tag = 2)]
    pub labels: Vec<String>,
    /// All of its properties, as in `RecordInput`; or, with `patch`, a JSON merge patch (RFC 7396), in
    /// which null removes a property.
    #[prost(bytes, tag = 3)]
    pub properties_json: Vec<u8>,
    /// The span to change. Absent on a patch: from the commit on. Absent on a replacement: the span of the
    /// version visible now, else of the last one written, which makes it a correction.
    #[prost(message, optional, tag = 4)]
    pub valid_time: Option<Interval>,
    /// When the source recorded this, for imported history. Absent: the transaction time stands in.
    #[prost(uint64, optional, tag = 5)]
    pub source_record_time: Option<u64>,
    /// ABORTED if the id was written after this transaction time. Take it from `last_tx_time`.
    #[prost(uint64, optional, tag = 6)]
    pub expected_tx_time: Option<u64>,
    /// Merge into each version within the span, and leave other properties, gaps and deletions alone. If the
    /// span has no end, each property holds until its value next changes. Without `patch` the whole span is
    /// replaced, scheduled changes included.
    #[prost(bool, tag = 7)]
    pub patch: bool,
    /// Let a replacement cover a deletion. Needs `valid_time`.
    #[prost(bool, tag = 8)]
    pub revive: bool,
    /// All of its vectors; or, with `patch`, those to add or replace. Empty: it keeps those that it has.
    #[prost(message, repeated, tag = 9)]
    pub vectors: Vec<NamedVector>,
    /// Makes a retry safe. For 24 hours the same key and request get the first response again and write
    /// nothing; the same key with another request is INVALID_ARGUMENT. Empty for none. Inside a batch, use
    /// the batch's key.
    #[prost(string, tag = 10)]
    pub idempotency_key: String,
    /// For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
    #[prost(uint64, tag = 11)]
    pub source_record_time_before_epoch: u64,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place. Not inside a batch.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased. Not inside a batch.
    #[prost(string, tag = 31)]
    pub reason: String,
    /// Let a patch with no end cover later changes of its properties too.
    #[prost(bool, tag = 40)]
    pub overwrite_later: bool,
    /// With `patch`: a JSON object of numbers to add, nested as the properties are, over the whole span. A
    /// missing or null property counts as 0. With it the properties may be left out.
    #[prost(bytes, tag = 41)]
    pub increments_json: Vec<u8>,
}

/// Where a part of a patch stopped, because its value changes there. One of `property`, `vector` and `labels`
/// says which part.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct PatchStop {
    /// The record's UUID.
    #[prost(string, tag = 1)]
    pub id: String,
    /// A dotted path, as in a query.
    #[prost(string, optional, tag = 2)]
    pub property: Option<String>,
    /// A vector's name.
    #[prost(string, optional, tag = 3)]
    pub vector: Option<String>,
    /// True for the labels.
    #[prost(bool, optional, tag = 4)]
    pub labels: Option<bool>,
    /// The valid time from which the later change holds.
    #[prost(uint64, tag = 5)]
    pub stop_time: u64,
    /// For a time before 1970: how many microseconds before. `stop_time` is then 0.
    #[prost(uint64, tag = 6)]
    pub stop_time_before_epoch: u64,
}

/// What was written.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct UpdateRecordResponse {
    /// The record as the update left it.
    #[prost(message, tag = 1)]
    pub record: Option<RecordVersion>,
    /// Where parts of a patch stopped, earliest first. At most 500.
    #[prost(message, repeated, tag = 40)]
    pub stops: Vec<PatchStop>,
}

/// Ends a record or a relationship.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeleteRecordRequest {
    /// The record or relationship.
    #[prost(string, tag = 1)]
    pub id: String,
    /// When it is no longer true. Absent: from the commit on.
    #[prost(message, optional, tag = 2)]
    pub valid_time: Option<Interval>,
    /// ABORTED if the id was written after this transaction time. Take it from `last_tx_time`.
    #[prost(uint64, optional, tag = 3)]
    pub expected_tx_time: Option<u64>,
    /// Makes a retry safe. For 24 hours the same key and request get the first response again and write
    /// nothing; the same key with another request is INVALID_ARGUMENT. Empty for none. Inside a batch, use
    /// the batch's key.
    #[prost(string, tag = 4)]
    pub idempotency_key: String,
    /// When the source recorded this, for imported history. Absent: the transaction time stands in.
    #[prost(uint64, optional, tag = 5)]
    pub source_record_time: Option<u64>,
    /// For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
    #[prost(uint64, tag = 6)]
    pub source_record_time_before_epoch: u64,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place. Not inside a batch.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased. Not inside a batch.
    #[prost(string, tag = 31)]
    pub reason: String,
}

/// What was written.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeleteRecordResponse {
    /// The commit's transaction time. Reading at it shows this write.
    #[prost(uint64, tag = 1)]
    pub tx_time: u64,
}

/// At most 10,000 writes of any kind, for one commit. Where two cover the same time, the one applied later
/// wins.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct BatchWriteRequest {
    /// Applied first.
    #[prost(message, repeated, tag = 1)]
    pub records: Vec<RecordInput>,
    /// Applied third.
    #[prost(message, repeated, tag = 2)]
    pub relationships: Vec<RelationshipStandalone>,
    /// Makes a retry safe. For 24 hours the same key and request get the first response again and write
    /// nothing; the same key with another request is INVALID_ARGUMENT. Empty for none.
    #[prost(string, tag = 3)]
    pub idempotency_key: String,
    /// Applied second.
    #[prost(message, repeated, tag = 4)]
    pub updates: Vec<UpdateRecordRequest>,
    /// Applied last.
    #[prost(message, repeated, tag = 5)]
    pub deletes: Vec<DeleteRecordRequest>,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased.
    #[prost(string, tag = 31)]
    pub reason: String,
    /// At most 10,000. If one does not hold, the call is ABORTED before any write is looked at.
    #[prost(message, repeated, tag = 40)]
    pub expect: Vec<Expectation>,
    /// Have the reply give the versions that were written.
    #[prost(bool, tag = 41)]
    pub return_written: bool,
}

/// What a batch takes for granted about an id, which it need not write. Give one of the two conditions.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Expectation {
    /// A record or a relationship.
    #[prost(string, tag = 1)]
    pub id: String,
    /// It exists, and was not written after this transaction time. Take it from `last_tx_time`.
    #[prost(uint64, optional, tag = 2)]
    pub expected_tx_time: Option<u64>,
    /// It is not visible now.
    #[prost(bool, tag = 3)]
    pub absent: bool,
}

/// What a batch wrote, each as the whole commit left it: now if its span holds now, or else at its start. One
/// that is deleted there has only its `id` and `deleted`.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WrittenVersions {
    /// In the order of the request.
    #[prost(message, repeated, tag = 1)]
    pub records: Vec<RecordVersion>,
    /// In the order of the request.
    #[prost(message, repeated, tag = 2)]
    pub updates: Vec<RecordVersion>,
    /// In the order of `relationship_ids`.
    #[prost(message, repeated, tag = 3)]
    pub relationships: Vec<RelationshipVersion>,
    /// The lists stop short, at about 2 MiB. Query the rest at the commit's time.
    #[prost(bool, tag = 4)]
    pub truncated: bool,
}

/// What was written.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct BatchWriteResponse {
    /// The UUIDs of `records`, in the order of the request.
    #[prost(string, repeated, tag = 1)]
    pub record_ids: Vec<String>,
    /// The UUIDs of the relationships written.
    #[prost(string, repeated, tag = 2)]
    pub relationship_ids: Vec<String>,
    /// The commit's transaction time. Reading at it shows this write.
    #[prost(uint64, tag = 3)]
    pub tx_time: u64,
    /// Where parts of its patches stopped, in the order of `updates`. At most 500.
    #[prost(message, repeated, tag = 40)]
    pub stops: Vec<PatchStop>,
    /// Present with `return_written`.
    #[prost(message, optional, tag = 41)]
    pub written: Option<WrittenVersions>,
}
