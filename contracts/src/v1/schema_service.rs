use super::*;
use crate::service;

/// Describes and manages the shape of one tenant's data.
///
/// An `app` token may use the calls that read. On the others it is PERMISSION_DENIED.
#[service]
pub trait SchemaService {
    /// Lists the labels and relationship types in use at a coordinate, with their counts and fields.
    #[rpc(audiences(App, Admin), retry = Read)]
    async fn describe_labels(request: DescribeLabelsRequest) -> DescribeLabelsResponse;

    /// Declares an index and starts building it in the background. An index covers all history, and changes
    /// how fast a query is, never its answer.
    ///
    /// ALREADY_EXISTS if the label has a different index of that name.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn create_index(request: CreateIndexRequest) -> CreateIndexResponse;

    /// Removes an index. No record is touched.
    ///
    /// NOT_FOUND if there is none of that name, which is also what a repeat gets.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn drop_index(request: DropIndexRequest) -> DropIndexResponse;

    /// Lists indexes, and how far each has been built.
    #[rpc(audiences(App, Admin), retry = Read)]
    async fn list_indexes(request: ListIndexesRequest) -> ListIndexesResponse;

    /// Reads a job, such as one that a call of this service returned.
    #[rpc(audiences(App, Admin), retry = Read)]
    async fn get_schema_job(request: GetSchemaJobRequest) -> GetSchemaJobResponse;

    /// Counts failed jobs and the rows that were set aside.
    #[rpc(audiences(App, Admin), retry = Read)]
    async fn count_dead_letters(request: CountDeadLettersRequest) -> CountDeadLettersResponse;

    /// Streams them, each with its reason.
    #[rpc(audiences(App, Admin), retry = Read)]
    async fn stream_dead_letters(request: StreamDeadLettersRequest) -> Stream<StreamDeadLettersResponse>;

    /// Forgets them. A failed job can then no longer be retried.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn clear_dead_letters(request: ClearDeadLettersRequest) -> ClearDeadLettersResponse;
}
