use super::*;
use crate::service;

/// Describes and manages the shape of one tenant's data.
///
/// An `app` token may use the calls that read. On the others it is PERMISSION_DENIED.
#[service]
pub trait SchemaService {
    /// Lists the labels and relationship types in use at a coordinate, with their counts and fields.
    #[rpc(audiences(App, Admin), agents, retry = Read)]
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

    /// Holds every later write of a label's records to a policy. One that breaks it is refused with
    /// `policy_violation` and a pointer; an ingested row goes to dead letters.
    ///
    /// INVALID_ARGUMENT if the schema cannot be compiled, refers to anything outside itself, or has a pattern
    /// that needs backtracking. FAILED_PRECONDITION while the label is being remediated or migrated.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn set_policy(request: SetPolicyRequest) -> SetPolicyResponse;

    /// Reads a label's policy. NOT_FOUND if it has none.
    #[rpc(audiences(App, Admin), retry = Read)]
    async fn get_policy(request: GetPolicyRequest) -> GetPolicyResponse;

    /// Lists policies.
    #[rpc(audiences(App, Admin), retry = Read)]
    async fn list_policies(request: ListPoliciesRequest) -> ListPoliciesResponse;

    /// Lifts a label's policy. NOT_FOUND if it has none, which is also what a repeat gets.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn delete_policy(request: DeletePolicyRequest) -> DeletePolicyResponse;

    /// Starts a job that reports the records, valid now or later, that break a policy. It changes none.
    #[rpc(audiences(App, Admin), retry = Idempotent)]
    async fn check_compliance(request: CheckComplianceRequest) -> CheckComplianceResponse;

    /// Starts a job that edits every record of a label, and publishes all edits at one transaction time.
    /// Earlier transaction times read as before, and writes made meanwhile are edited too.
    ///
    /// FAILED_PRECONDITION if the label has no policy, or is being remediated or migrated already.
    #[rpc(audiences(Admin), retry = Never)]
    async fn remediate(request: RemediateRequest) -> RemediateResponse;

    /// Like Remediate, and the same commit sets a new policy. Until then writes are held to the old one.
    ///
    /// Also FAILED_PRECONDITION if the version does not advance.
    #[rpc(audiences(Admin), retry = Never)]
    async fn migrate_schema(request: MigrateSchemaRequest) -> MigrateSchemaResponse;

    /// Removes every version of a record and of its relationships, at every transaction time, and blanks
    /// them in the sources that they came from. An upsert or an ingested row cannot bring the id back.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn erase_record(request: EraseRecordRequest) -> EraseRecordResponse;

    /// Starts a job that removes a source's bytes, text and versions, and every version of a record or
    /// relationship that came from it. What others wrote under the same ids stays.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn erase_source(request: EraseSourceRequest) -> EraseSourceResponse;

    /// Removes one commit's reason, for wording that no erasure of a record or a source reaches.
    ///
    /// NOT_FOUND unless a commit at that time has one, which is also what a repeat gets.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn erase_reason(request: EraseReasonRequest) -> EraseReasonResponse;

    /// Says which of these methods the caller may use, and how much its tenant stores and may store.
    #[rpc(audiences(App, Admin), retry = Read)]
    async fn get_schema_capabilities(request: GetSchemaCapabilitiesRequest) -> GetSchemaCapabilitiesResponse;
}
