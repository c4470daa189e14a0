//! AdminService.

use telha_contracts::ResponseStream;
use telha_contracts::v1::*;
use tonic::Request;

use super::{Handlers, Reply, caller, reply, reply_stream};

impl AdminService for Handlers {
    async fn set_quota(&self, request: Request<SetQuotaRequest>) -> Reply<SetQuotaResponse> {
        reply(self.engine.set_quota(caller(&request)?.service()?, request.into_inner()).await)
    }

    async fn get_quota(&self, request: Request<GetQuotaRequest>) -> Reply<GetQuotaResponse> {
        reply(self.engine.get_quota(caller(&request)?.service()?, request.into_inner()).await)
    }

    async fn delete_tenant(&self, request: Request<DeleteTenantRequest>) -> Reply<DeleteTenantResponse> {
        reply(self.engine.delete_tenant(caller(&request)?.service()?, request.into_inner()).await)
    }

    async fn repair_clock(&self, request: Request<RepairClockRequest>) -> Reply<RepairClockResponse> {
        reply(self.engine.repair_clock(caller(&request)?.service()?, request.into_inner()).await)
    }

    async fn get_admin_job(&self, request: Request<GetAdminJobRequest>) -> Reply<GetAdminJobResponse> {
        reply(self.engine.get_admin_job(caller(&request)?.service()?, request.into_inner()).await)
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Reply<ListEventsResponse> {
        reply(self.engine.list_events(caller(&request)?.service()?, request.into_inner()).await)
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        reply(self.engine.get_status(&caller(&request)?).await)
    }

    async fn list_tenants(&self, request: Request<ListTenantsRequest>) -> Reply<ListTenantsResponse> {
        reply(self.engine.list_tenants(&caller(&request)?, request.into_inner()).await)
    }

    async fn watch_events(
        &self,
        request: Request<WatchEventsRequest>,
    ) -> Reply<ResponseStream<WatchEventsResponse>> {
        reply_stream(self.engine.watch_events(caller(&request)?.service()?, request.into_inner()).await)
    }

    async fn watch_traffic(
        &self,
        request: Request<WatchTrafficRequest>,
    ) -> Reply<ResponseStream<WatchTrafficResponse>> {
        reply_stream(self.engine.watch_traffic(&caller(&request)?))
    }

    async fn monitor_calls(
        &self,
        request: Request<MonitorCallsRequest>,
    ) -> Reply<ResponseStream<MonitorCallsResponse>> {
        reply_stream(self.engine.monitor_calls(&caller(&request)?, request.into_inner()))
    }

    async fn export_configuration(
        &self,
        request: Request<ExportConfigurationRequest>,
    ) -> Reply<ExportConfigurationResponse> {
        reply(self.engine.export_configuration(&caller(&request)?))
    }

    async fn import_configuration(
        &self,
        request: Request<ImportConfigurationRequest>,
    ) -> Reply<ImportConfigurationResponse> {
        reply(self.engine.import_configuration(&caller(&request)?, request.into_inner()).await)
    }

    async fn reload_configuration(
        &self,
        request: Request<ReloadConfigurationRequest>,
    ) -> Reply<ReloadConfigurationResponse> {
        reply(self.engine.reload_configuration(&caller(&request)?).await)
    }

    async fn export_diagnostics(
        &self,
        request: Request<ExportDiagnosticsRequest>,
    ) -> Reply<ExportDiagnosticsResponse> {
        reply(self.engine.export_diagnostics(&caller(&request)?).await)
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<ResponseStream<BackupResponse>> {
        reply_stream(self.engine.backup(&caller(&request)?, request.into_inner()).await)
    }
}
