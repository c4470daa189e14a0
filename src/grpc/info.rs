//! InfoService.

use telha_contracts::v1::*;
use tonic::Request;

use super::{Handlers, Reply, caller, reply};

impl InfoService for Handlers {
    async fn get_server_info(&self, request: Request<GetServerInfoRequest>) -> Reply<ServerInfo> {
        reply(Ok(self.engine.get_server_info(&caller(&request)?)))
    }

    async fn get_capabilities(&self, _: Request<GetCapabilitiesRequest>) -> Reply<GetCapabilitiesResponse> {
        reply(Ok(self.engine.get_capabilities()))
    }

    async fn get_auth_scheme(&self, _: Request<GetAuthSchemeRequest>) -> Reply<GetAuthSchemeResponse> {
        reply(Ok(self.engine.get_auth_scheme()))
    }
}
