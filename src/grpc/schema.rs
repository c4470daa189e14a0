//! SchemaService.

use telha_contracts::v1::*;
use tonic::Request;

use super::{Handlers, Reply, caller, reply};

impl SchemaService for Handlers {
    async fn describe_labels(&self, request: Request<DescribeLabelsRequest>) -> Reply<DescribeLabelsResponse> {
        reply(self.engine.describe_labels(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn create_index(&self, request: Request<CreateIndexRequest>) -> Reply<CreateIndexResponse> {
        reply(self.engine.create_index(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn drop_index(&self, request: Request<DropIndexRequest>) -> Reply<DropIndexResponse> {
        reply(self.engine.drop_index(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn list_indexes(&self, request: Request<ListIndexesRequest>) -> Reply<ListIndexesResponse> {
        reply(self.engine.list_indexes(caller(&request)?.scope()?, request.into_inner()).await)
    }
}
