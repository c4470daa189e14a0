//! WorkerService.

use futures_util::TryStreamExt;
use telha_contracts::ResponseStream;
use telha_contracts::v1::*;
use tonic::{Request, Streaming};

use super::{Handlers, Reply, caller, reply, reply_by, reply_stream};

impl WorkerService for Handlers {
    async fn poll_jobs(&self, request: Request<PollJobsRequest>) -> Reply<ResponseStream<JobPayload>> {
        reply_stream(self.engine.poll_jobs(&caller(&request)?, request.into_inner()).await)
    }

    async fn submit_ingestion_result(&self, request: Request<IngestionResult>) -> Reply<SubmitResponse> {
        let reply_by = reply_by(&request)?;
        reply(self.engine.submit_ingestion_result(&caller(&request)?, request.into_inner(), reply_by).await)
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        reply(self.engine.heartbeat(&caller(&request)?, request.into_inner()).await)
    }

    async fn fetch_content(
        &self,
        request: Request<FetchContentRequest>,
    ) -> Reply<ResponseStream<FetchContentResponse>> {
        reply_stream(self.engine.fetch_content(&caller(&request)?, request.into_inner()).await)
    }

    async fn submit_clarification(
        &self,
        request: Request<SubmitClarificationRequest>,
    ) -> Reply<SubmitClarificationResponse> {
        let reply_by = reply_by(&request)?;
        reply(self.engine.submit_clarification(&caller(&request)?, request.into_inner(), reply_by).await)
    }

    async fn push_source(&self, request: Request<Streaming<PushSourceRequest>>) -> Reply<PushSourceResponse> {
        reply(self.engine.push_source(&caller(&request)?, request.into_inner().err_into()).await)
    }

    async fn remove_source(&self, request: Request<RemoveSourceRequest>) -> Reply<RemoveSourceResponse> {
        reply(self.engine.remove_source(&caller(&request)?, request.into_inner()).await)
    }
}
