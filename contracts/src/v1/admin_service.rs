use super::*;
use crate::service;

/// Runs the server and its tenants. It reads no tenant's records.
#[service]
pub trait AdminService {
    /// Replaces a tenant's limits. A new rate reaches other servers within a second.
    #[rpc(audiences(Operator), retry = Idempotent)]
    async fn set_quota(request: SetQuotaRequest) -> SetQuotaResponse;

    /// Reads a tenant's limits and usage.
    #[rpc(audiences(Operator), retry = Read)]
    async fn get_quota(request: GetQuotaRequest) -> GetQuotaResponse;

    /// Removes all that a tenant has: records, history, sources, jobs, indexes, policies and its quota.
    ///
    /// NOT_FOUND if it has never written.
    #[rpc(audiences(Operator), retry = Never)]
    async fn delete_tenant(request: DeleteTenantRequest) -> DeleteTenantResponse;

    /// Reads a job that a call of this service returned.
    #[rpc(audiences(Operator), retry = Read)]
    async fn get_admin_job(request: GetAdminJobRequest) -> GetAdminJobResponse;

    /// Lists the events that are kept.
    #[rpc(audiences(Operator), retry = Read)]
    async fn list_events(request: ListEventsRequest) -> ListEventsResponse;
}
