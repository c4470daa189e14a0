//! Tenants, as an operator sees them.

use prost::Message;

use super::Job;
use crate::Proto;

/// What a tenant stores. Deleting adds to it, and erasing takes from it.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Usage {
    /// The ids of records and relationships that are not erased.
    #[prost(uint64, tag = 1)]
    pub records: u64,
    /// Of all their versions, and of the bytes and text of all sources, before compression.
    #[prost(uint64, tag = 2)]
    pub bytes: u64,
}

/// Limits on a tenant. The largest `uint64` is as good as no limit.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Quota {
    /// Of records and relationships together.
    #[prost(uint64, optional, tag = 1)]
    pub max_records: Option<u64>,
    /// Of all versions and sources.
    #[prost(uint64, optional, tag = 2)]
    pub max_bytes: Option<u64>,
    /// On each server, with bursts of up to one second's worth.
    #[prost(uint64, optional, tag = 3)]
    pub max_calls_per_second: Option<u64>,
}

/// A tenant's own limits, in place of all that it had. The tenant need not exist yet.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SetQuotaRequest {
    /// The tenant.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// Its organization.
    #[prost(string, tag = 2)]
    pub organization_id: String,
    /// Of records and relationships together. Absent means the server's default.
    #[prost(uint64, optional, tag = 3)]
    pub max_records: Option<u64>,
    /// Of all versions and sources. Absent means the server's default.
    #[prost(uint64, optional, tag = 4)]
    pub max_bytes: Option<u64>,
    /// On each server, with bursts of up to one second's worth. Absent means the server's default.
    #[prost(uint64, optional, tag = 5)]
    pub max_calls_per_second: Option<u64>,
}

/// The limits are in force.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SetQuotaResponse {
    /// With the server's defaults filled in. One that is absent is no limit.
    #[prost(message, tag = 1)]
    pub quota: Option<Quota>,
    /// It may be over them. Nothing is removed for that.
    #[prost(message, tag = 2)]
    pub usage: Option<Usage>,
}

/// A tenant to look at.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetQuotaRequest {
    /// The tenant.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// Its organization.
    #[prost(string, tag = 2)]
    pub organization_id: String,
}

/// Its limits and usage.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetQuotaResponse {
    /// With the server's defaults filled in. One that is absent is no limit.
    #[prost(message, tag = 1)]
    pub quota: Option<Quota>,
    /// What it stores.
    #[prost(message, tag = 2)]
    pub usage: Option<Usage>,
    /// As SetQuota gave them.
    #[prost(message, tag = 3)]
    pub own: Option<Quota>,
}

/// A tenant to empty.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeleteTenantRequest {
    /// The tenant.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// Its organization.
    #[prost(string, tag = 2)]
    pub organization_id: String,
    /// Without it the call is FAILED_PRECONDITION and says what would go.
    #[prost(bool, tag = 3)]
    pub confirm: bool,
}

/// The tenant's records can no longer be read or written.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeleteTenantResponse {
    /// Read it with GetAdminJob. Once it has succeeded, a write starts the tenant afresh.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// A tenant that has committed under a clock that was ahead.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RepairClockRequest {
    /// The tenant.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// Its organization.
    #[prost(string, tag = 2)]
    pub organization_id: String,
    /// Without it the call is FAILED_PRECONDITION and says what would move, if anything would.
    #[prost(bool, tag = 3)]
    pub confirm: bool,
}

/// Until the job has succeeded, reads and writes of the tenant's records are `clock_wrong`.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RepairClockResponse {
    /// Read it with GetAdminJob. Empty if the last commit is at most five minutes ahead: then nothing moves.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// A job to read.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetAdminJobRequest {
    /// As a call of this service returned it.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// The job.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetAdminJobResponse {
    /// As it stands now.
    #[prost(message, tag = 1)]
    pub job: Option<Job>,
}
