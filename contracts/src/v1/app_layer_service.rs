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
    #[rpc(audiences(App), retry = WithKey)]
    async fn batch_write(request: BatchWriteRequest) -> BatchWriteResponse;

    /// Lists every version of a record or relationship, oldest first, with its span as it was written.
    ///
    /// NOT_FOUND for an unknown id.
    #[rpc(audiences(App), retry = Read)]
    async fn get_history(request: GetHistoryRequest) -> GetHistoryResponse;

    /// Answers a query at one coordinate: by default, what is true now as far as is known now.
    ///
    /// At valid time V and transaction time T, the visible version of an id is the last one written among
    /// those committed by T whose span contains V. If that one is a deletion, nothing is visible.
    #[rpc(audiences(App), retry = Read)]
    async fn query(request: QueryRequest) -> QueryResponse;

    /// Query, for callers who mean to read the past: INVALID_ARGUMENT unless the query names a time.
    #[rpc(audiences(App), retry = Read)]
    async fn snapshot(request: SnapshotRequest) -> SnapshotResponse;

    /// Lists what was added, removed and modified between a query's answers at two coordinates.
    #[rpc(audiences(App), retry = Read)]
    async fn compare(request: CompareRequest) -> CompareResponse;
}
