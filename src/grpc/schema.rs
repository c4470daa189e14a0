//! SchemaService.

use telha_contracts::ResponseStream;
use telha_contracts::v1::*;
use tonic::Request;

use super::{Handlers, Reply, caller, reply, reply_stream};

impl SchemaService for Handlers {
    async fn describe_labels(
        &self,
        request: Request<DescribeLabelsRequest>,
    ) -> Reply<DescribeLabelsResponse> {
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

    async fn get_schema_job(&self, request: Request<GetSchemaJobRequest>) -> Reply<GetSchemaJobResponse> {
        reply(self.engine.get_schema_job(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn count_dead_letters(
        &self,
        request: Request<CountDeadLettersRequest>,
    ) -> Reply<CountDeadLettersResponse> {
        reply(self.engine.count_dead_letters(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn stream_dead_letters(
        &self,
        request: Request<StreamDeadLettersRequest>,
    ) -> Reply<ResponseStream<StreamDeadLettersResponse>> {
        reply_stream(self.engine.stream_dead_letters(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn clear_dead_letters(
        &self,
        request: Request<ClearDeadLettersRequest>,
    ) -> Reply<ClearDeadLettersResponse> {
        reply(self.engine.clear_dead_letters(caller(&request)?.scope()?, request.into_inner()).await)
    }
}
