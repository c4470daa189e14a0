//! What an operator sees of a server: its state, its tenants and its traffic.

use prost::Message;

use super::{Quota, Usage};
use crate::Proto;

/// Asks how the server is doing.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetStatusRequest {}

/// The state of this server, and of the store that it may share with others.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetStatusResponse {
    /// The release, such as `0.1.0`.
    #[prost(string, tag = 1)]
    pub daemon_version: String,
    /// When the process started, in microseconds since 1970.
    #[prost(uint64, tag = 2)]
    pub start_time: u64,
    /// `lmdb` or `postgres`.
    #[prost(string, tag = 3)]
    pub back_end: String,
    /// Why the store cannot serve, or empty. With a problem, the store's figures may be 0.
    #[prost(string, tag = 4)]
    pub problem: String,
    /// What the store takes on disk.
    #[prost(uint64, tag = 5)]
    pub store_bytes: u64,
    /// The tenants that have ever written.
    #[prost(uint64, tag = 6)]
    pub tenant_count: u64,
    /// Since the start, refusals included.
    #[prost(uint64, tag = 7)]
    pub calls_answered: u64,
    /// Those of them that ended with an error.
    #[prost(uint64, tag = 8)]
    pub calls_failed: u64,
    /// The calls in progress, this one included. An open stream does not count.
    #[prost(uint64, tag = 9)]
    pub calls_in_flight: u64,
    /// Those of them that wait for a thread.
    #[prost(uint64, tag = 10)]
    pub calls_waiting: u64,
    /// The streams that follow changes, questions, events, traffic or calls, and running backups.
    #[prost(uint64, tag = 11)]
    pub open_watches: u64,
    /// Jobs that wait for a worker or for their time.
    #[prost(uint64, tag = 12)]
    pub jobs_ready: u64,
    /// Jobs that are being worked on.
    #[prost(uint64, tag = 13)]
    pub jobs_leased: u64,
    /// The tenants that need an operator, while the others are served. At most 100.
    #[prost(message, repeated, tag = 14)]
    pub tenant_problems: Vec<TenantProblem>,
    /// The tenants in whose data this server has met damage, listed or not. Its own data counts as one.
    #[prost(uint64, tag = 15)]
    pub tenants_damaged: u64,
    /// The tenants whose last commit is over five minutes ahead of this server's clock, listed or not.
    #[prost(uint64, tag = 16)]
    pub tenants_ahead: u64,
    /// The tenants that a look at all of them has yet to reach. It goes on after this call.
    #[prost(uint64, tag = 17)]
    pub tenants_unchecked: u64,
}

/// Something that is wrong with one tenant.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct TenantProblem {
    /// Empty if the problem lies in the server's own data.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// See `tenant_id`.
    #[prost(string, tag = 2)]
    pub organization_id: String,
    /// The error reason that its calls meet, or soon will, such as `data_damaged` or `clock_wrong`.
    #[prost(string, tag = 3)]
    pub reason: String,
    /// What is wrong, for people.
    #[prost(string, tag = 4)]
    pub message: String,
    /// No call is refused for it yet.
    #[prost(bool, tag = 5)]
    pub is_warning: bool,
}

/// Asks for a page of tenants.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListTenantsRequest {
    /// 0 means 100. At most 10,000.
    #[prost(uint32, tag = 1)]
    pub limit: u32,
    /// The last page's `next_cursor`.
    #[prost(string, optional, tag = 2)]
    pub cursor: Option<String>,
}

/// A page of tenants, in the order of their first writes. Deleted ones are left out.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListTenantsResponse {
    /// The tenants.
    #[prost(message, repeated, tag = 1)]
    pub tenants: Vec<TenantSummary>,
    /// Present if there are more.
    #[prost(string, optional, tag = 2)]
    pub next_cursor: Option<String>,
}

/// A tenant and what it uses.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct TenantSummary {
    /// The tenant.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// Its organization.
    #[prost(string, tag = 2)]
    pub organization_id: String,
    /// Its last commit, or 0.
    #[prost(uint64, tag = 3)]
    pub last_tx_time: u64,
    /// What it stores.
    #[prost(message, tag = 4)]
    pub usage: Option<Usage>,
    /// With the server's defaults filled in. One that is absent is no limit.
    #[prost(message, tag = 5)]
    pub quota: Option<Quota>,
    /// This server has met damage in its data. If that hides its figures, `usage` and `quota` are absent.
    #[prost(bool, tag = 6)]
    pub is_damaged: bool,
}

/// Asks for this server's traffic.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WatchTrafficRequest {}

/// The calls that ended in one interval, which is 250 ms or a little longer.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WatchTrafficResponse {
    /// One entry for each tenant that made a call, busiest first.
    #[prost(message, repeated, tag = 1)]
    pub tenants: Vec<TenantTraffic>,
    /// How long the interval was.
    #[prost(uint64, tag = 2)]
    pub interval_micros: u64,
    /// How many intervals were left out since the last message, because the client fell behind.
    #[prost(uint64, tag = 3)]
    pub dropped: u64,
}

/// One tenant's calls in one interval.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct TenantTraffic {
    /// The tenant.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// Its organization.
    #[prost(string, tag = 2)]
    pub organization_id: String,
    /// How many ended.
    #[prost(uint64, tag = 3)]
    pub calls: u64,
    /// How many of them failed.
    #[prost(uint64, tag = 4)]
    pub errors: u64,
    /// The time that they took, added up.
    #[prost(uint64, tag = 5)]
    pub total_micros: u64,
    /// The time that the slowest took.
    #[prost(uint64, tag = 6)]
    pub slowest_micros: u64,
}

/// Asks for this server's calls.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct MonitorCallsRequest {
    /// With `organization_id`: only the calls of this tenant.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// See `tenant_id`.
    #[prost(string, tag = 2)]
    pub organization_id: String,
}

/// The calls that ended since the last message. The first message has none: it says that monitoring has
/// begun.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct MonitorCallsResponse {
    /// In the order that they ended.
    #[prost(message, repeated, tag = 1)]
    pub calls: Vec<CallSummary>,
    /// How many calls, of any tenant, were left out since the last message, because the client fell behind.
    #[prost(uint64, tag = 2)]
    pub dropped: u64,
}

/// A call, without anything that it carried. A stream is listed once, when it opens.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CallSummary {
    /// The path, such as `/telha.v1.AppLayerService/Query`. REST calls have that of their gRPC twin.
    #[prost(string, tag = 1)]
    pub method: String,
    /// Empty if the token named no tenant, or was refused.
    #[prost(string, tag = 2)]
    pub tenant_id: String,
    /// See `tenant_id`.
    #[prost(string, tag = 3)]
    pub organization_id: String,
    /// `ok`, or the reason of the error.
    #[prost(string, tag = 4)]
    pub status: String,
    /// When it ended, in microseconds since 1970.
    #[prost(uint64, tag = 5)]
    pub end_time: u64,
    /// How long it took.
    #[prost(uint64, tag = 6)]
    pub elapsed_micros: u64,
}
