use super::*;
use crate::service;

/// Reads and writes the records of one tenant: the one that the call's token names.
///
/// The token travels as `x-telha-token`, or as `authorization: Bearer <token>`. A unary call must have a
/// deadline. Each write call is atomic, is on disk when it is acknowledged, and is seen by the next read.
///
/// Times are microseconds since 1970-01-01 UTC. An id is a UUID; wherever one is accepted, text with a
/// slash inside, such as `Airport/FRA`, stands for the version 5 UUID of `telha:Airport/FRA` in the URL
/// namespace. A field named `*_json` holds UTF-8 JSON.
#[service]
pub trait AppLayerService {
    /// Writes new records, and the relationships nested in them.
    ///
    /// ALREADY_EXISTS if an id has any version, unless that record sets `upsert`.
    #[rpc(audiences(App), retry = WithKey)]
    async fn create_records(request: CreateRecordsRequest) -> CreateRecordsResponse;

    /// Replaces or patches a record over a span of valid time. Earlier versions stay readable.
    ///
    /// NOT_FOUND for an unknown id. FAILED_PRECONDITION if a replacement touches a deletion and does not
    /// set `revive`, or if a patch finds nothing in its span. ABORTED if `expected_tx_time` is out of date.
    #[rpc(audiences(App), retry = WithKey)]
    async fn update_record(request: UpdateRecordRequest) -> UpdateRecordResponse;

    /// Ends a record and its relationships, or one relationship, over a span of valid time. Earlier
    /// versions stay readable.
    ///
    /// NOT_FOUND for an unknown id. ABORTED if `expected_tx_time` is out of date.
    #[rpc(audiences(App), retry = WithKey)]
    async fn delete_record(request: DeleteRecordRequest) -> DeleteRecordResponse;

    /// Applies records, updates, relationships and deletes, in that order, as one commit. If one write is
    /// refused, none is made.
    #[rpc(audiences(App), agents, retry = WithKey)]
    async fn batch_write(request: BatchWriteRequest) -> BatchWriteResponse;

    /// Undoes one commit, or all since a time, as a new commit of any size. Reads then answer as they did before,
    /// at every valid and source time, and the sources have their earlier releases and options. Erased data never
    /// returns. Without `confirm` it only says what would change.
    ///
    /// NOT_FOUND if no commit has `tx_time`. FAILED_PRECONDITION if later work conflicts with it. What would show
    /// from now on must pass the policies of today, and the commit is held to unique indexes, append-only labels
    /// and protected targets like any other.
    #[rpc(audiences(App), retry = WithKey)]
    async fn revert(request: RevertRequest) -> RevertResponse;

    /// Lists every version of a record or relationship, with its span as it was written, and who wrote it and why.
    /// The oldest comes first, unless the request says otherwise.
    ///
    /// NOT_FOUND for an unknown id.
    #[rpc(audiences(App, Read), agents, retry = Read)]
    async fn get_history(request: GetHistoryRequest) -> GetHistoryResponse;

    /// Lists commits, newest first, each with who made it and why.
    ///
    /// NOT_FOUND for an unknown id.
    #[rpc(audiences(App, Read), agents, retry = Read)]
    async fn list_commits(request: ListCommitsRequest) -> ListCommitsResponse;

    /// Answers a query at one coordinate: by default, what is true now as far as is known now.
    ///
    /// At valid time V and transaction time T, the visible version of an id is the last one written among
    /// those committed by T whose span contains V. If that one is a deletion, nothing is visible.
    #[rpc(audiences(App, Read), agents, retry = Read)]
    async fn query(request: QueryRequest) -> QueryResponse;

    /// Query, for callers who mean to read the past: INVALID_ARGUMENT unless the query names a time.
    #[rpc(audiences(App, Read), retry = Read)]
    async fn snapshot(request: SnapshotRequest) -> SnapshotResponse;

    /// Lists what was added, removed and modified between a query's answers at two coordinates.
    #[rpc(audiences(App, Read), agents, retry = Read)]
    async fn compare(request: CompareRequest) -> CompareResponse;

    /// Stores a file under a name, as that source's next version, and queues the job that ingests it. An
    /// upload that is broken off leaves nothing behind.
    #[rpc(audiences(App), retry = Idempotent)]
    async fn ingest(request: Stream<IngestRequest>) -> IngestResponse;

    /// Reads a job.
    ///
    /// NOT_FOUND for an unknown id, or another tenant's.
    #[rpc(audiences(App, Read), retry = Read)]
    async fn get_job(request: GetJobRequest) -> GetJobResponse;

    /// Lists jobs, newest first.
    #[rpc(audiences(App, Read), retry = Read)]
    async fn list_jobs(request: ListJobsRequest) -> ListJobsResponse;

    /// Queues a failed or cancelled job again.
    ///
    /// FAILED_PRECONDITION in any other state, if a later version of its source has overtaken it, or if its
    /// connector has a new chain.
    #[rpc(audiences(App), retry = Never)]
    async fn retry_job(request: RetryJobRequest) -> RetryJobResponse;

    /// Stops a worker's job. Nothing that it has handed in becomes visible.
    ///
    /// FAILED_PRECONDITION if it has succeeded or failed, is being published, or is the server's own work.
    #[rpc(audiences(App), retry = Idempotent)]
    async fn cancel_job(request: CancelJobRequest) -> CancelJobResponse;

    /// Lists sources and their versions.
    #[rpc(audiences(App, Read), agents, retry = Read)]
    async fn list_sources(request: ListSourcesRequest) -> ListSourcesResponse;

    /// Reads the text that a record's provenance points to.
    ///
    /// NOT_FOUND unless the version has been published. INVALID_ARGUMENT for a span past the text's end or
    /// inside a character.
    #[rpc(audiences(App, Read), agents, retry = Read)]
    async fn get_source_text(request: GetSourceTextRequest) -> GetSourceTextResponse;

    /// Streams the bytes that were uploaded.
    #[rpc(audiences(App, Read), retry = Read)]
    async fn get_source_content(request: GetSourceContentRequest) -> Stream<GetSourceContentResponse>;

    /// Withdraws all that a source said, in one commit, and cancels its waiting versions. Earlier
    /// transaction times still show its records.
    #[rpc(audiences(App), retry = Idempotent)]
    async fn delete_source(request: DeleteSourceRequest) -> DeleteSourceResponse;

    /// Starts a connector's chain of jobs for this tenant, unless it has one.
    #[rpc(audiences(App), retry = Idempotent)]
    async fn run_connector(request: RunConnectorRequest) -> RunConnectorResponse;

    /// Streams the tenant's commits in order, with no gap or repeat, from any point of its history.
    ///
    /// A client that takes nothing for 30 seconds is cut off with RESOURCE_EXHAUSTED. The stream also ends
    /// when its token expires. Either way, resume from the last position. One that a restore or the tenant's
    /// deletion has undone is `history_lost`.
    #[rpc(audiences(App, Read), retry = Read)]
    async fn watch_changes(request: WatchChangesRequest) -> Stream<WatchChangesResponse>;

    /// Lists the questions that sources have raised.
    #[rpc(audiences(App, Read), retry = Read)]
    async fn list_clarifications(request: ListClarificationsRequest) -> ListClarificationsResponse;

    /// Streams every change to a question, in order, with no gap or repeat.
    #[rpc(audiences(App, Read), retry = Read)]
    async fn watch_clarifications(request: WatchClarificationsRequest)
    -> Stream<WatchClarificationsResponse>;

    /// Answers a question, which moves its records to the chosen spans in a new commit. The reply waits for
    /// that while the deadline allows.
    ///
    /// The first answer wins: another option after it is FAILED_PRECONDITION, as is an answer to a withdrawn
    /// question.
    #[rpc(audiences(App), retry = Idempotent)]
    async fn respond_to_clarification(
        request: RespondToClarificationRequest,
    ) -> RespondToClarificationResponse;
}
