//! The record of what was done to the server and its tenants.

use prost::Message;

use crate::Proto;

/// Who did something, and when. It never holds a tenant's data, nor the id of what was erased.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Event {
    /// It rises by one with each event.
    #[prost(uint64, tag = 1)]
    pub position: u64,
    /// In microseconds since 1970.
    #[prost(uint64, tag = 2)]
    pub time: u64,
    /// Such as `record_erased`, `source_erased`, `tenant_deleted` or `quota_set`.
    #[prost(string, tag = 3)]
    pub kind: String,
    /// The tenant that it concerns, if any.
    #[prost(string, tag = 4)]
    pub tenant_id: String,
    /// That tenant's organization.
    #[prost(string, tag = 5)]
    pub organization_id: String,
    /// The audience of the caller's token, then a colon and its worker id if it has one: `operator:ana`.
    #[prost(string, tag = 6)]
    pub actor: String,
    /// The job that does the work, if any.
    #[prost(string, tag = 7)]
    pub job_id: String,
}

/// Which events to list.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListEventsRequest {
    /// The most to return. 0 means 100.
    #[prost(uint32, tag = 1)]
    pub limit: u32,
    /// The `next_cursor` of the page before.
    #[prost(string, optional, tag = 2)]
    pub cursor: Option<String>,
}

/// A page of events.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListEventsResponse {
    /// Oldest first.
    #[prost(message, repeated, tag = 1)]
    pub events: Vec<Event>,
    /// Present when there may be more.
    #[prost(string, optional, tag = 2)]
    pub next_cursor: Option<String>,
}
