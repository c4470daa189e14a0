//! AppLayerService.

use telha_contracts::v1::*;
use tonic::Request;

use super::{Handlers, Reply, caller, reply};

impl AppLayerService for Handlers {
    async fn create_records(&self, request: Request<CreateRecordsRequest>) -> Reply<CreateRecordsResponse> {
        reply(self.engine.create_records(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn update_record(&self, request: Request<UpdateRecordRequest>) -> Reply<UpdateRecordResponse> {
        reply(self.engine.update_record(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn delete_record(&self, request: Request<DeleteRecordRequest>) -> Reply<DeleteRecordResponse> {
        reply(self.engine.delete_record(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn batch_write(&self, request: Request<BatchWriteRequest>) -> Reply<BatchWriteResponse> {
        reply(self.engine.batch_write(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Reply<GetHistoryResponse> {
        reply(self.engine.get_history(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn query(&self, request: Request<QueryRequest>) -> Reply<QueryResponse> {
        reply(self.engine.query(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn snapshot(&self, request: Request<SnapshotRequest>) -> Reply<SnapshotResponse> {
        reply(self.engine.snapshot(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn compare(&self, request: Request<CompareRequest>) -> Reply<CompareResponse> {
        reply(self.engine.compare(caller(&request)?.scope()?, request.into_inner()).await)
    }
}
