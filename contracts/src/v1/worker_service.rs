use super::*;
use crate::service;

/// Leases jobs to workers and takes their results. It accepts messages of up to 64 MiB.
///
/// The token's audience alone decides what may be leased: `worker` takes every tenant's `ingest:` jobs,
/// `clarify` every tenant's `clarify:` jobs, and `connector` its own tenant's `sync:<worker id>` jobs. A call
/// about a job that is not leased to the caller is ABORTED and changes nothing.
#[service]
pub trait WorkerService {
    /// Sends jobs as they become ready, taking tenants in turn. Leases outlive the stream.
    #[rpc(audiences(Worker, Clarify, Connector), retry = Never, irregular_names)]
    async fn poll_jobs(request: PollJobsRequest) -> Stream<JobPayload>;

    /// Hands in a result or a failure. A large result is a chain of submissions numbered by `seq` from 0,
    /// all but the last `partial`. None of it is visible until the last, and then all of it is. Once
    /// accepted, the last is published whatever becomes of the call; the reply waits for that while the
    /// deadline allows.
    ///
    /// Sending the last accepted submission again, byte for byte, gets the same reply and writes nothing.
    /// Other bytes under that `seq` are ABORTED and drop the chain; any other unexpected `seq` is ABORTED.
    /// INVALID_ARGUMENT, which keeps the lease, for a faulty submission, or unless a `worker` sends a
    /// submission for an `ingest:` job or a `connector` a sync result for a `sync:` job.
    #[rpc(audiences(Worker, Clarify, Connector), retry = Idempotent, irregular_names)]
    async fn submit_ingestion_result(request: IngestionResult) -> SubmitResponse;

    /// Extends leases.
    #[rpc(audiences(Worker, Clarify, Connector), retry = Idempotent)]
    async fn heartbeat(request: HeartbeatRequest) -> HeartbeatResponse;

    /// Streams the source of a leased job.
    #[rpc(audiences(Worker), retry = Read)]
    async fn fetch_content(request: FetchContentRequest) -> Stream<FetchContentResponse>;

    /// Reports the answer to a leased question, or that there was none. When the ranking runs out the job
    /// ends, and the question stays open for the application.
    #[rpc(audiences(Clarify), retry = Idempotent)]
    async fn submit_clarification(request: SubmitClarificationRequest) -> SubmitClarificationResponse;

    /// Ingest, for a connector that holds a lease. Its sources are apart from the application's and from
    /// other connectors'.
    #[rpc(audiences(Connector), retry = Idempotent)]
    async fn push_source(request: Stream<PushSourceRequest>) -> PushSourceResponse;

    /// DeleteSource, for a connector that holds a lease.
    #[rpc(audiences(Connector), retry = Idempotent)]
    async fn remove_source(request: RemoveSourceRequest) -> RemoveSourceResponse;
}
