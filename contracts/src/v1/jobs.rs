//! Jobs, as the tenant that owns them sees them.

use prost::{Enumeration, Message};

use crate::Proto;

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, Proto)]
#[repr(i32)]
pub enum JobState {
    /// In a filter, any state.
    Unspecified = 0,
    /// Waiting for a worker, for a delay to pass, or for an earlier job of its source.
    Queued = 1,
    /// A worker, or the server itself, is at work on it.
    Leased = 2,
    /// Done, and its data is visible.
    Succeeded = 3,
    /// Out of attempts, or refused for good. It stays until it is retried or cleared from dead letters.
    Failed = 4,
    /// Stopped by CancelJob, or no longer needed.
    Cancelled = 5,
}

/// A piece of background work. One that succeeded or was cancelled is kept for 7 days.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Job {
    /// A UUID.
    #[prost(string, tag = 1)]
    pub id: String,
    /// `ingest:<format>`, `clarify:temporal`, `sync:<connector>`, or a word for the server's own work.
    #[prost(string, tag = 2)]
    pub kind: String,
    /// Where it stands.
    #[prost(enumeration = "JobState", tag = 3)]
    pub state: i32,
    /// How many attempts have failed.
    #[prost(uint32, tag = 4)]
    pub attempts: u32,
    /// Why the last attempt failed. Empty once the job has succeeded.
    #[prost(string, tag = 5)]
    pub failure_reason: String,
    /// A JSON object, once it has succeeded. For a source it holds the worker's own figures and the counts
    /// `added`, `changed`, `unchanged`, `withdrawn`, `setAside` and `questions`; and where they apply `overridden`
    /// (corrections), `replaced` (a version of the same date) and `backfill`. A check, migration or erasure shows its
    /// progress here while it runs.
    #[prost(bytes, tag = 6)]
    pub stats_json: Vec<u8>,
    /// The transaction time from which its data is visible, in microseconds since 1970. 0 if it has none.
    #[prost(uint64, tag = 7)]
    pub tx_time: u64,
    /// The source that it concerns, if any.
    #[prost(string, tag = 8)]
    pub source_id: String,
    /// That source's name.
    #[prost(string, tag = 9)]
    pub source_name: String,
    /// That source's version.
    #[prost(uint64, tag = 10)]
    pub source_version: u64,
    /// When it was queued, in microseconds since 1970.
    #[prost(uint64, tag = 11)]
    pub created_time: u64,
    /// When it ended, in microseconds since 1970. 0 until then.
    #[prost(uint64, tag = 12)]
    pub finished_time: u64,
    /// The worker that holds it, or last did. Empty where that is the server itself.
    #[prost(string, tag = 13)]
    pub worker_id: String,
    /// How much of the source's text its worker has handed in so far.
    #[prost(uint64, tag = 14)]
    pub text_bytes: u64,
    /// The worker is done, and the server is making the result visible. It can no longer be cancelled.
    #[prost(bool, tag = 15)]
    pub publishing: bool,
    /// It failed only because its release looks like an accident. RetryJob with `confirm` loads it.
    #[prost(bool, tag = 16)]
    pub needs_confirmation: bool,
    /// If the server refused its work, the reason that a call would have got, such as `unique_violation`.
    #[prost(string, tag = 17)]
    pub failure_code: String,
}

/// A job to read.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetJobRequest {
    /// Its id.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// The job.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetJobResponse {
    /// As it stands now.
    #[prost(message, tag = 1)]
    pub job: Option<Job>,
}

/// A job to read.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetSchemaJobRequest {
    /// Its id.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// The job.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetSchemaJobResponse {
    /// As it stands now.
    #[prost(message, tag = 1)]
    pub job: Option<Job>,
}

/// Which jobs to list.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListJobsRequest {
    /// Only those in this state.
    #[prost(enumeration = "JobState", tag = 1)]
    pub state: i32,
    /// Only those whose kind starts with this.
    #[prost(string, tag = 2)]
    pub kind: String,
    /// The most to return. 0 means 100.
    #[prost(uint32, tag = 3)]
    pub limit: u32,
    /// The `next_cursor` of the page before.
    #[prost(string, optional, tag = 4)]
    pub cursor: Option<String>,
}

/// A page of jobs.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListJobsResponse {
    /// Newest first.
    #[prost(message, repeated, tag = 1)]
    pub jobs: Vec<Job>,
    /// Present when there may be more, even after a short page.
    #[prost(string, optional, tag = 2)]
    pub next_cursor: Option<String>,
}

/// A job to queue again.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RetryJobRequest {
    /// Its id.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// Load its release even if that looks like an accident.
    #[prost(bool, tag = 2)]
    pub confirm: bool,
}

/// The job.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RetryJobResponse {
    /// Queued, with no attempts counted.
    #[prost(message, tag = 1)]
    pub job: Option<Job>,
}

/// A job to stop.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CancelJobRequest {
    /// Its id.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// The job.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CancelJobResponse {
    /// Cancelled.
    #[prost(message, tag = 1)]
    pub job: Option<Job>,
}

/// A connector whose chain of `sync:<name>` jobs should start.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RunConnectorRequest {
    /// The worker id in the connector's token.
    #[prost(string, tag = 1)]
    pub name: String,
    /// The first job's payload: JSON that the connector understands. Empty means `{}`.
    #[prost(bytes, tag = 2)]
    pub payload_json: Vec<u8>,
}

/// The chain's unfinished job.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RunConnectorResponse {
    /// Cancel it to stop the chain.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// The connector had a chain, so nothing was queued and the payload was not used.
    #[prost(bool, tag = 2)]
    pub already_running: bool,
}
