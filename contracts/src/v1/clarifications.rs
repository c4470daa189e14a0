//! Questions about when ingested records were true.

use prost::{Enumeration, Message};

use crate::Proto;

/// Where a question stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, Proto)]
#[repr(i32)]
pub enum ClarificationState {
    /// In a filter, any state.
    Unspecified = 0,
    /// Its records carry a guess.
    Open = 1,
    /// The first answer has been taken.
    Answered = 2,
    /// A later version of the source took the place of the one that asked.
    Withdrawn = 3,
}

/// A question that a source version raised.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Clarification {
    /// Also the id of the `clarify:temporal` job that asks it.
    #[prost(string, tag = 1)]
    pub id: String,
    /// Where it stands.
    #[prost(enumeration = "ClarificationState", tag = 2)]
    pub state: i32,
    /// As the worker put it.
    #[prost(string, tag = 3)]
    pub question: String,
    /// The label of each possible answer.
    #[prost(string, repeated, tag = 4)]
    pub options: Vec<String>,
    /// Who is asked, in order.
    #[prost(string, repeated, tag = 5)]
    pub ranking: Vec<String>,
    /// The source that raised it.
    #[prost(string, tag = 6)]
    pub source_id: String,
    /// That source's name.
    #[prost(string, tag = 7)]
    pub source_name: String,
    /// That source's version.
    #[prost(uint64, tag = 8)]
    pub source_version: u64,
    /// How many records the answer moves.
    #[prost(uint64, tag = 9)]
    pub node_count: u64,
    /// The answer's position in `options`.
    #[prost(uint32, optional, tag = 10)]
    pub chosen_option: Option<u32>,
    /// Who gave the answer.
    #[prost(string, tag = 11)]
    pub answered_by: String,
}

/// Which questions to list.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListClarificationsRequest {
    /// Only those in this state.
    #[prost(enumeration = "ClarificationState", tag = 1)]
    pub state: i32,
    /// The most to return. 0 means 100.
    #[prost(uint32, tag = 2)]
    pub limit: u32,
    /// The `next_cursor` of the page before.
    #[prost(string, optional, tag = 3)]
    pub cursor: Option<String>,
}

/// A page of questions.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListClarificationsResponse {
    /// Oldest first.
    #[prost(message, repeated, tag = 1)]
    pub clarifications: Vec<Clarification>,
    /// Present when there may be more, even after a short page.
    #[prost(string, optional, tag = 2)]
    pub next_cursor: Option<String>,
    /// Give the first page's to WatchClarifications, to hear of all that happens after it.
    #[prost(uint64, tag = 3)]
    pub position: u64,
}

/// Where to start.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WatchClarificationsRequest {
    /// The last position received. 0: from the beginning.
    #[prost(uint64, tag = 1)]
    pub after_position: u64,
}

/// A question was raised, answered or withdrawn.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct WatchClarificationsResponse {
    /// Rises with each change.
    #[prost(uint64, tag = 1)]
    pub position: u64,
    /// As that change left it. Absent in the message that a quiet stream sends every 10 seconds.
    #[prost(message, tag = 2)]
    pub clarification: Option<Clarification>,
}

/// An answer.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RespondToClarificationRequest {
    /// The question.
    #[prost(string, tag = 1)]
    pub id: String,
    /// The position of the chosen option.
    #[prost(uint32, tag = 2)]
    pub option: u32,
    /// Who chose it, for the record.
    #[prost(string, tag = 3)]
    pub answered_by: String,
}

/// The answer is durable.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RespondToClarificationResponse {
    /// As it stands now.
    #[prost(message, tag = 1)]
    pub clarification: Option<Clarification>,
    /// The job that moves the records to the chosen spans.
    #[prost(string, tag = 2)]
    pub job_id: String,
    /// The transaction time from which those are visible. 0 if that job has not succeeded yet.
    #[prost(uint64, tag = 3)]
    pub tx_time: u64,
}
