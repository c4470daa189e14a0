//! What could not be stored: jobs that failed, and rows that were set aside.

use prost::Message;

use crate::Proto;

/// A job that failed, or one row of a job that succeeded. A source's rows stay until they are cleared or its
/// next version is published.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeadLetter {
    /// The job.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// Its kind.
    #[prost(string, tag = 2)]
    pub job_kind: String,
    /// What was wrong.
    #[prost(string, tag = 3)]
    pub reason: String,
    /// The job failed, and there is no row.
    #[prost(bool, tag = 4)]
    pub whole_job: bool,
    /// The source, if there is one.
    #[prost(string, tag = 5)]
    pub source_id: String,
    /// That source's name.
    #[prost(string, tag = 6)]
    pub source_name: String,
    /// That source's version.
    #[prost(uint64, tag = 7)]
    pub source_version: u64,
    /// The records and relationships that the row would have written.
    #[prost(string, repeated, tag = 8)]
    pub ids: Vec<String>,
    /// The row's first byte in the source's text.
    #[prost(uint64, tag = 9)]
    pub start: u64,
    /// The byte after its last.
    #[prost(uint64, tag = 10)]
    pub end: u64,
    /// Where a person would look, such as `{"line":7}`.
    #[prost(bytes, tag = 11)]
    pub locator_json: Vec<u8>,
    /// The row's text, cut at 4 KiB. For a row with no span, its properties. Empty for a stored record that
    /// a migration left as it was, and for a row whose id was erased.
    #[prost(string, tag = 12)]
    pub text: String,
}

/// Which dead letters to count.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CountDeadLettersRequest {
    /// Only this source's.
    #[prost(string, tag = 1)]
    pub source_id: String,
    /// Only this job's.
    #[prost(string, tag = 2)]
    pub job_id: String,
}

/// The counts.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CountDeadLettersResponse {
    /// Rows and failed jobs together.
    #[prost(uint64, tag = 1)]
    pub count: u64,
    /// How many of them are failed jobs.
    #[prost(uint64, tag = 2)]
    pub failed_jobs: u64,
}

/// Which dead letters to send.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct StreamDeadLettersRequest {
    /// Only this source's.
    #[prost(string, tag = 1)]
    pub source_id: String,
    /// Only this job's.
    #[prost(string, tag = 2)]
    pub job_id: String,
}

/// Failed jobs come first, then rows, job by job.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct StreamDeadLettersResponse {
    /// The next one.
    #[prost(message, tag = 1)]
    pub dead_letter: Option<DeadLetter>,
}

/// Which dead letters to forget.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ClearDeadLettersRequest {
    /// Only this source's.
    #[prost(string, tag = 1)]
    pub source_id: String,
    /// Only this job's.
    #[prost(string, tag = 2)]
    pub job_id: String,
    /// Without it the call is FAILED_PRECONDITION and says what would go.
    #[prost(bool, tag = 3)]
    pub confirm: bool,
}

/// They are gone.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ClearDeadLettersResponse {
    /// Rows and failed jobs together.
    #[prost(uint64, tag = 1)]
    pub cleared: u64,
}
