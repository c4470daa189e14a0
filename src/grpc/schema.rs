//! SchemaService.

use telha_contracts::ResponseStream;
use telha_contracts::v1::*;
use tonic::Request;

use super::{Handlers, Reply, caller, reply, reply_by, reply_stream};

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

    async fn set_policy(&self, request: Request<SetPolicyRequest>) -> Reply<SetPolicyResponse> {
        reply(self.engine.set_policy(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn get_policy(&self, request: Request<GetPolicyRequest>) -> Reply<GetPolicyResponse> {
        reply(self.engine.get_policy(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn list_policies(&self, request: Request<ListPoliciesRequest>) -> Reply<ListPoliciesResponse> {
        reply(self.engine.list_policies(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn delete_policy(&self, request: Request<DeletePolicyRequest>) -> Reply<DeletePolicyResponse> {
        reply(self.engine.delete_policy(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn check_compliance(
        &self,
        request: Request<CheckComplianceRequest>,
    ) -> Reply<CheckComplianceResponse> {
        reply(self.engine.check_compliance(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn remediate(&self, request: Request<RemediateRequest>) -> Reply<RemediateResponse> {
        reply(self.engine.remediate(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn migrate_schema(&self, request: Request<MigrateSchemaRequest>) -> Reply<MigrateSchemaResponse> {
        reply(self.engine.migrate_schema(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn erase_record(&self, request: Request<EraseRecordRequest>) -> Reply<EraseRecordResponse> {
        let (caller, reply_by) = (caller(&request)?, reply_by(&request)?);
        reply(self.engine.erase_record(caller.scope()?, request.into_inner(), reply_by).await)
    }

    async fn erase_source(&self, request: Request<EraseSourceRequest>) -> Reply<EraseSourceResponse> {
        reply(self.engine.erase_source(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn get_schema_capabilities(
        &self,
        request: Request<GetSchemaCapabilitiesRequest>,
    ) -> Reply<GetSchemaCapabilitiesResponse> {
        reply(self.engine.get_schema_capabilities(caller(&request)?.scope()?, request.into_inner()).await)
    }
}
