//! Indexes, and the description of what a tenant holds.

use prost::{Enumeration, Message};

use crate::Proto;

/// What an index serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, Proto)]
#[repr(i32)]
pub enum IndexKind {
    /// In a request, the same as a value index.
    Unspecified = 0,
    /// Equality, `$in`, ranges and order on its fields.
    Value = 1,
    /// A query's `text`: ranking by the words of its fields. A label has at most one.
    Text = 2,
    /// A query's `vector`: ranking by the meaning of its fields, which the server sends to its embedding
    /// endpoint.
    Embedding = 3,
}

/// An index on the records of one label.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Index {
    /// The label that it covers.
    #[prost(string, tag = 1)]
    pub label: String,
    /// What it serves.
    #[prost(enumeration = "IndexKind", tag = 2)]
    pub kind: i32,
    /// Dotted property paths, most significant first.
    #[prost(string, repeated, tag = 3)]
    pub fields: Vec<String>,
    /// Unique within the label.
    #[prost(string, tag = 4)]
    pub name: String,
    /// It has taken in every record. Queries use a value index only then.
    #[prost(bool, tag = 5)]
    pub ready: bool,
    /// How many records it has still to take in. An embedding index counts each text that waits.
    #[prost(uint64, tag = 6)]
    pub pending: u64,
    /// For a text index, the language by which words are stemmed.
    #[prost(string, tag = 7)]
    pub language: String,
    /// No two records may hold the same values at one valid time. That is sure once it is ready.
    #[prost(bool, tag = 40)]
    pub unique: bool,
}

/// An index to build.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CreateIndexRequest {
    /// The label to cover.
    #[prost(string, tag = 1)]
    pub label: String,
    /// What it should serve.
    #[prost(enumeration = "IndexKind", tag = 2)]
    pub kind: i32,
    /// Dotted property paths, most significant first.
    #[prost(string, repeated, tag = 3)]
    pub fields: Vec<String>,
    /// Empty: the server names a value index after its fields, and any other after its kind.
    #[prost(string, tag = 4)]
    pub name: String,
    /// For a text index, the language by which words are stemmed, such as `portuguese`, or `none`. Empty:
    /// `english`.
    #[prost(string, tag = 5)]
    pub language: String,
    /// For a value index: refuse every commit after which two records would hold the same values at one valid
    /// time. Null and missing values do not count. If stored records do, the call or its job fails and lists
    /// them, and there is no index.
    #[prost(bool, tag = 40)]
    pub unique: bool,
}

/// The index, which may not be ready yet.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CreateIndexResponse {
    /// As it stands now.
    #[prost(message, tag = 1)]
    pub index: Option<Index>,
    /// The job that builds it. Empty when there is nothing to build.
    #[prost(string, tag = 2)]
    pub job_id: String,
}

/// An index to remove.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DropIndexRequest {
    /// Its label. Empty: any label that has an index of this name.
    #[prost(string, tag = 1)]
    pub label: String,
    /// Its name.
    #[prost(string, tag = 2)]
    pub name: String,
}

/// The index is gone.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DropIndexResponse {}

/// Which indexes to list.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListIndexesRequest {
    /// Only this label's. Empty: all.
    #[prost(string, tag = 1)]
    pub label: String,
    /// The most to return. 0 means 100.
    #[prost(uint32, tag = 2)]
    pub limit: u32,
    /// The `next_cursor` of the page before.
    #[prost(string, optional, tag = 3)]
    pub cursor: Option<String>,
}

/// A page of indexes, by label and then oldest first.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListIndexesResponse {
    /// Ready or not.
    #[prost(message, repeated, tag = 1)]
    pub indexes: Vec<Index>,
    /// Present when there may be more.
    #[prost(string, optional, tag = 2)]
    pub next_cursor: Option<String>,
}

/// When to look.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DescribeLabelsRequest {
    /// A JSON object with any of `atValidTime`, `atTxTime` and `atSourceTime`. Empty: now.
    #[prost(bytes, tag = 1)]
    pub coordinate_json: Vec<u8>,
    /// The most labels and types to return. 0 means 100.
    #[prost(uint32, tag = 2)]
    pub limit: u32,
    /// The `next_cursor` of the page before, which pins its times.
    #[prost(string, optional, tag = 3)]
    pub cursor: Option<String>,
}

/// A page of what the tenant holds at a coordinate: labels by name, and then types.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DescribeLabelsResponse {
    /// The labels of records.
    #[prost(message, repeated, tag = 1)]
    pub labels: Vec<LabelDescription>,
    /// The types of relationships.
    #[prost(message, repeated, tag = 2)]
    pub relationship_types: Vec<LabelDescription>,
    /// The times that were read, as a JSON object whose keys can be pasted into a query.
    #[prost(bytes, tag = 3)]
    pub coordinate_json: Vec<u8>,
    /// Present when there may be more.
    #[prost(string, optional, tag = 4)]
    pub next_cursor: Option<String>,
}

/// A label or a relationship type.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct LabelDescription {
    /// The label or type.
    #[prost(string, tag = 1)]
    pub name: String,
    /// How many are visible at the coordinate.
    #[prost(uint64, tag = 2)]
    pub count: u64,
    /// The properties seen on them.
    #[prost(message, repeated, tag = 3)]
    pub fields: Vec<FieldDescription>,
    /// There are more properties than are listed.
    #[prost(bool, tag = 4)]
    pub fields_truncated: bool,
}

/// A property seen under a label or type.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct FieldDescription {
    /// Dotted, as in a query.
    #[prost(string, tag = 1)]
    pub path: String,
    /// The JSON types that it takes.
    #[prost(string, repeated, tag = 2)]
    pub types: Vec<String>,
    /// How many have it.
    #[prost(uint64, tag = 3)]
    pub count: u64,
}
