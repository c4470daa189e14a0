//! AdminService.

use telha_contracts::v1::*;
use tonic::Request;

use super::{Handlers, Reply, caller, reply};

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

    async fn get_admin_job(&self, request: Request<GetAdminJobRequest>) -> Reply<GetAdminJobResponse> {
        reply(self.engine.get_admin_job(caller(&request)?.service()?, request.into_inner()).await)
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Reply<ListEventsResponse> {
        reply(self.engine.list_events(caller(&request)?.service()?, request.into_inner()).await)
    }
}
