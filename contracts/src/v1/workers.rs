//! What workers are given, and what they hand in.

use prost::Message;

use crate::Proto;

/// What a worker can do.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct PollJobsRequest {
    /// Must be the token's worker id, or the call is PERMISSION_DENIED.
    #[prost(string, tag = 1)]
    pub worker_id: String,
    /// Narrows the kinds that the token's audience may lease: `pdf` stands for `ingest:pdf`. Empty: all of
    /// them.
    #[prost(string, repeated, tag = 2)]
    pub formats: Vec<String>,
    /// The most leases that this stream holds at once. 0 means 1.
    #[prost(uint32, tag = 3)]
    pub max_in_flight: u32,
}

/// A job, leased to the caller.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct JobPayload {
    /// A UUID.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// Whose job it is.
    #[prost(string, tag = 2)]
    pub tenant_id: String,
    /// That tenant's organization.
    #[prost(string, tag = 3)]
    pub organization_id: String,
    /// `ingest:<format>`, `clarify:temporal` or `sync:<connector>`.
    #[prost(string, tag = 4)]
    pub kind: String,
    /// For ingestion, `{sourceId, version, name, size, sha256, options, contentBase64?}`; content over 256
    /// KiB is left out, and FetchContent streams it. For a clarification, `{clarificationId, sourceId, name,
    /// question, options: [{label}], ranking, nodeCount}`. For a connector, what RunConnector or its last
    /// `nextPayload` gave.
    #[prost(bytes, tag = 5)]
    pub payload_json: Vec<u8>,
    /// When the lease runs out unless it is extended, in microseconds since 1970.
    #[prost(uint64, tag = 6)]
    pub lease_deadline: u64,
    /// How many earlier attempts failed.
    #[prost(uint32, tag = 7)]
    pub attempts: u32,
    /// Rises with each lease of the job. Send it back, so that an attempt that was given up on cannot be
    /// taken for this one.
    #[prost(uint64, tag = 8)]
    pub lease_generation: u64,
}

/// A worker's result, or one part of it.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct IngestionResult {
    /// The leased job.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// False reports a failure, which ends the lease and counts an attempt.
    #[prost(bool, tag = 2)]
    pub success: bool,
    /// For `ingest:` jobs a submission, `{seq, partial, text, spans, nodes, edges, setAside, ambiguities,
    /// stats}`. For `sync:` jobs, `{v: 1, sync: true, nextPayload?, delaySecs?, stats?}`. Unknown keys are
    /// refused.
    #[prost(bytes, tag = 3)]
    pub result_json: Vec<u8>,
    /// Why it failed, for the job's owner to read.
    #[prost(string, tag = 4)]
    pub failure_reason: String,
    /// The failure would happen again, so the job is not retried.
    #[prost(bool, tag = 5)]
    pub permanent: bool,
    /// From the job's payload. Absent: the lease is checked by the token's worker id alone.
    #[prost(uint64, optional, tag = 6)]
    pub lease_generation: Option<u64>,
}

/// The result is durable.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SubmitResponse {
    /// True in every reply. A refusal is an error status.
    #[prost(bool, tag = 1)]
    pub accepted: bool,
    /// The ids of this submission's nodes, in its order.
    #[prost(string, repeated, tag = 2)]
    pub node_ids: Vec<String>,
    /// The lease's new deadline after a partial submission. 0 once the worker's part is over.
    #[prost(uint64, tag = 3)]
    pub lease_deadline: u64,
}

/// Leases to extend.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct HeartbeatRequest {
    /// Must be the token's worker id, or the call is PERMISSION_DENIED.
    #[prost(string, tag = 1)]
    pub worker_id: String,
    /// Their jobs.
    #[prost(string, repeated, tag = 2)]
    pub job_ids: Vec<String>,
    /// One for each job, or none.
    #[prost(uint64, repeated, tag = 3)]
    pub lease_generations: Vec<u64>,
}

/// The leases that still stand.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct HeartbeatResponse {
    /// A job that is missing here is no longer the caller's: stop working on it.
    #[prost(string, repeated, tag = 1)]
    pub extended: Vec<String>,
    /// The earliest of their new deadlines. 0 if there are none.
    #[prost(uint64, tag = 2)]
    pub lease_deadline: u64,
}

/// A leased `ingest:` job whose source is wanted.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct FetchContentRequest {
    /// The job.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// From the job's payload. Absent: the lease is checked by the token's worker id alone.
    #[prost(uint64, optional, tag = 2)]
    pub lease_generation: Option<u64>,
    /// The first byte wanted, to resume a broken stream.
    #[prost(uint64, tag = 3)]
    pub start: u64,
}

/// One piece of the source.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct FetchContentResponse {
    /// The next bytes, in order.
    #[prost(bytes, tag = 1)]
    pub content: Vec<u8>,
}

/// What came of asking one person.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SubmitClarificationRequest {
    /// The leased `clarify:` job.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// From the job's payload. Absent: the lease is checked by the token's worker id alone.
    #[prost(uint64, optional, tag = 2)]
    pub lease_generation: Option<u64>,
    /// The position of the chosen option. Absent: no answer, so the next attempt asks the next person.
    #[prost(uint32, optional, tag = 3)]
    pub option: Option<u32>,
}

/// The report is durable.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SubmitClarificationResponse {
    /// The transaction time from which the answer's spans are visible. 0 with no answer, or if they are
    /// still being moved.
    #[prost(uint64, tag = 1)]
    pub tx_time: u64,
}

/// One message of a connector's upload.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct PushSourceRequest {
    /// The leased `sync:` job. First message only.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// From the job's payload. Absent: the lease is checked by the token's worker id alone.
    #[prost(uint64, optional, tag = 2)]
    pub lease_generation: Option<u64>,
    /// The same name again is the source's next version. First message only.
    #[prost(string, tag = 3)]
    pub source_name: String,
    /// Up to 64 of `a-z0-9._-`, such as `csv`. The job's kind is `ingest:<format>`. First message only.
    #[prost(string, tag = 4)]
    pub format: String,
    /// As in IngestRequest, except that there is no dry run. First message only.
    #[prost(bytes, tag = 5)]
    pub options_json: Vec<u8>,
    /// The next bytes of the source. Any message.
    #[prost(bytes, tag = 6)]
    pub content: Vec<u8>,
    /// The length of all of the content. An upload of any other length is refused. Set it whenever you know it:
    /// some clients end a cancelled stream as if it were whole. First message only.
    #[prost(uint64, optional, tag = 7)]
    pub size_bytes: Option<u64>,
}

/// The upload is stored.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct PushSourceResponse {
    /// The job that ingests it. When `unchanged`, that of the existing version, which may be past keeping.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// A UUID, the same for every version.
    #[prost(string, tag = 2)]
    pub source_id: String,
    /// The bytes, format and options equal the latest version's, and that one is pending, or is live with no
    /// row set aside. Nothing was queued.
    #[prost(bool, tag = 3)]
    pub unchanged: bool,
    /// The version, counted from 1.
    #[prost(uint64, tag = 4)]
    pub source_version: u64,
}

/// One of the connector's own sources, to withdraw.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RemoveSourceRequest {
    /// The leased `sync:` job.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// From the job's payload. Absent: the lease is checked by the token's worker id alone.
    #[prost(uint64, optional, tag = 2)]
    pub lease_generation: Option<u64>,
    /// The name that it was pushed under.
    #[prost(string, tag = 3)]
    pub source_name: String,
}

/// The withdrawal is queued.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RemoveSourceResponse {
    /// The job that publishes it. Empty if the connector has no source of that name.
    #[prost(string, tag = 1)]
    pub job_id: String,
}
