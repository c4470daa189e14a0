use super::*;
use crate::service;

/// Runs the server and its tenants. Only Backup reads a tenant's records.
#[service]
pub trait AdminService {
    /// Replaces a tenant's limits. A new rate reaches other servers within a second.
    #[rpc(audiences(Operator), retry = Idempotent)]
    async fn set_quota(request: SetQuotaRequest) -> SetQuotaResponse;

    /// Reads a tenant's limits and usage.
    #[rpc(audiences(Operator), retry = Read)]
    async fn get_quota(request: GetQuotaRequest) -> GetQuotaResponse;

    /// Removes all that a tenant has: records, history, sources, jobs, indexes, policies and its quota. Its access
    /// keys are revoked.
    ///
    /// NOT_FOUND if it has never written.
    #[rpc(audiences(Operator), retry = Never)]
    async fn delete_tenant(request: DeleteTenantRequest) -> DeleteTenantResponse;

    /// Moves the commits that lie ahead of this server's clock back to the present, in order, and with them the
    /// valid times that defaulted to theirs. Cursors and watch positions from those commits become `history_lost`.
    ///
    /// NOT_FOUND if the tenant has never written.
    #[rpc(audiences(Operator), retry = Idempotent)]
    async fn repair_clock(request: RepairClockRequest) -> RepairClockResponse;

    /// Reads a job that a call of this service returned.
    #[rpc(audiences(Operator), retry = Read)]
    async fn get_admin_job(request: GetAdminJobRequest) -> GetAdminJobResponse;

    /// Lists the events that are kept: the last 100,000. Servers that share a store share them.
    #[rpc(audiences(Operator), retry = Read)]
    async fn list_events(request: ListEventsRequest) -> ListEventsResponse;

    /// Says how the server is doing. It answers even while the store is failing.
    #[rpc(audiences(Operator), retry = Read)]
    async fn get_status(request: GetStatusRequest) -> GetStatusResponse;

    /// Lists tenants, with what they use.
    #[rpc(audiences(Operator), retry = Read)]
    async fn list_tenants(request: ListTenantsRequest) -> ListTenantsResponse;

    /// Streams events in order, with no gap or repeat. A client that takes nothing for 30 seconds is cut off
    /// with RESOURCE_EXHAUSTED, and resumes from its last position. One from which events have since been
    /// forgotten is `history_lost`.
    #[rpc(audiences(Operator), retry = Read)]
    async fn watch_events(request: WatchEventsRequest) -> Stream<WatchEventsResponse>;

    /// Streams counts of calls by tenant. A client that falls behind misses some, and is told how many.
    #[rpc(audiences(Operator), retry = Read)]
    async fn watch_traffic(request: WatchTrafficRequest) -> Stream<WatchTrafficResponse>;

    /// Streams a line about each call. A client that falls behind misses some, and is told how many.
    #[rpc(audiences(Operator), retry = Read)]
    async fn monitor_calls(request: MonitorCallsRequest) -> Stream<MonitorCallsResponse>;

    /// Gives the settings, without their secrets.
    #[rpc(audiences(Operator), retry = Read)]
    async fn export_configuration(request: ExportConfigurationRequest) -> ExportConfigurationResponse;

    /// Replaces this server's settings file, and reloads. A file with a mistake changes nothing.
    ///
    /// FAILED_PRECONDITION if the server was started with no file, or if the new one would remove the key
    /// that signed this call.
    #[rpc(audiences(Operator), retry = Idempotent)]
    async fn import_configuration(request: ImportConfigurationRequest) -> ImportConfigurationResponse;

    /// Reads the settings and the root keys again, as SIGHUP does. A file with a mistake changes nothing.
    #[rpc(audiences(Operator), retry = Idempotent)]
    async fn reload_configuration(request: ReloadConfigurationRequest) -> ReloadConfigurationResponse;

    /// Describes the server for someone who is to help with it.
    #[rpc(audiences(Operator), retry = Read)]
    async fn export_diagnostics(request: ExportDiagnosticsRequest) -> ExportDiagnosticsResponse;

    /// Streams a backup file, in which each tenant is as it was at one moment. The file is whole only if the
    /// stream ends with OK. `telha restore` reads it, on either back end.
    #[rpc(audiences(Operator), retry = Read)]
    async fn backup(request: BackupRequest) -> Stream<BackupResponse>;
}
