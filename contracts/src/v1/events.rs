//! The record of what was done to the server and its tenants.

use prost::Message;

use crate::Proto;

/// Who did something, and when. It never holds a tenant's data, nor the id of what was erased.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Event {
    /// It rises with each event.
    #[prost(uint64, tag = 1)]
    pub position: u64,
    /// In microseconds since 1970.
    #[prost(uint64, tag = 2)]
    pub time: u64,
    /// Such as `record_erased`, `source_erased`, `tenant_deleted` or `server_started`.
    #[prost(string, tag = 3)]
    pub kind: String,
    /// The tenant that it concerns, if any.
    #[prost(string, tag = 4)]
    pub tenant_id: String,
    /// That tenant's organization.
    #[prost(string, tag = 5)]
    pub organization_id: String,
    /// The audience of the caller's token, then a colon and its worker id if it has one: `operator:ana`.
    /// A change of access has the token's `sub` there. `server` for what no call asked for.
    #[prost(string, tag = 6)]
    pub actor: String,
    /// The job that does the work, if any.
    #[prost(string, tag = 7)]
    pub job_id: String,
    /// For people. The wording may change.
    #[prost(string, tag = 8)]
    pub detail: String,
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
    /// Give the last `limit` events rather than the first. Not with `cursor`.
    #[prost(bool, tag = 3)]
    pub newest: bool,
    /// With `organization_id`: only the events of this tenant.
    #[prost(string, tag = 4)]
    pub tenant_id: String,
    /// See `tenant_id`.
    #[prost(string, tag = 5)]
    pub organization_id: String,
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
    /// That of the latest event of all. A watch from here gives what follows the listing's last page.
    #[prost(uint64, tag = 3)]
    pub position: u64,
}

/// Says where to start.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WatchEventsRequest {
    /// The last position received. 0: from the oldest event that is kept.
    #[prost(uint64, tag = 1)]
    pub after_position: u64,
}

/// An event.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WatchEventsResponse {
    /// Resume from this.
    #[prost(uint64, tag = 1)]
    pub position: u64,
    /// Absent in the message that a quiet stream sends every 10 seconds.
    #[prost(message, tag = 2)]
    pub event: Option<Event>,
}
