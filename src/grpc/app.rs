//! AppLayerService.

use futures_util::TryStreamExt;
use telha_contracts::ResponseStream;
use telha_contracts::v1::*;
use tonic::{Request, Streaming};

use super::{Handlers, Reply, caller, reply, reply_by, reply_stream};
use crate::net::trace::TraceId;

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
        let trace_id = request.extensions().get().map(|TraceId(id)| id.clone());
        let page = self.engine.query(caller(&request)?.scope()?, request.into_inner()).await;
        reply(page.map(|page| QueryResponse { trace_id, ..page }))
    }

    async fn snapshot(&self, request: Request<SnapshotRequest>) -> Reply<SnapshotResponse> {
        let trace_id = request.extensions().get().map(|TraceId(id)| id.clone());
        let page = self.engine.snapshot(caller(&request)?.scope()?, request.into_inner()).await?.result;
        reply(Ok(SnapshotResponse { result: page.map(|page| QueryResponse { trace_id, ..page }) }))
    }

    async fn compare(&self, request: Request<CompareRequest>) -> Reply<CompareResponse> {
        reply(self.engine.compare(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn ingest(&self, request: Request<Streaming<IngestRequest>>) -> Reply<IngestResponse> {
        reply(self.engine.ingest(caller(&request)?.scope()?, request.into_inner().err_into()).await)
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<GetJobResponse> {
        reply(self.engine.get_job(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        reply(self.engine.list_jobs(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn retry_job(&self, request: Request<RetryJobRequest>) -> Reply<RetryJobResponse> {
        reply(self.engine.retry_job(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn cancel_job(&self, request: Request<CancelJobRequest>) -> Reply<CancelJobResponse> {
        reply(self.engine.cancel_job(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn list_sources(&self, request: Request<ListSourcesRequest>) -> Reply<ListSourcesResponse> {
        reply(self.engine.list_sources(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn get_source_text(&self, request: Request<GetSourceTextRequest>) -> Reply<GetSourceTextResponse> {
        reply(self.engine.get_source_text(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn get_source_content(
        &self,
        request: Request<GetSourceContentRequest>,
    ) -> Reply<ResponseStream<GetSourceContentResponse>> {
        reply_stream(self.engine.get_source_content(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn delete_source(&self, request: Request<DeleteSourceRequest>) -> Reply<DeleteSourceResponse> {
        reply(self.engine.delete_source(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn run_connector(&self, request: Request<RunConnectorRequest>) -> Reply<RunConnectorResponse> {
        reply(self.engine.run_connector(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn watch_changes(
        &self,
        request: Request<WatchChangesRequest>,
    ) -> Reply<ResponseStream<WatchChangesResponse>> {
        reply_stream(self.engine.watch_changes(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn list_clarifications(
        &self,
        request: Request<ListClarificationsRequest>,
    ) -> Reply<ListClarificationsResponse> {
        reply(self.engine.list_clarifications(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn watch_clarifications(
        &self,
        request: Request<WatchClarificationsRequest>,
    ) -> Reply<ResponseStream<WatchClarificationsResponse>> {
        reply_stream(self.engine.watch_clarifications(caller(&request)?.scope()?, request.into_inner()).await)
    }

    async fn respond_to_clarification(
        &self,
        request: Request<RespondToClarificationRequest>,
    ) -> Reply<RespondToClarificationResponse> {
        let reply_by = reply_by(&request)?;
        reply(
            self.engine
                .respond_to_clarification(caller(&request)?.scope()?, request.into_inner(), reply_by)
                .await,
        )
    }
}
