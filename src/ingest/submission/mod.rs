//! What a worker hands in: a source's text, and the records and relationships that it found there.
//!
//! A large source comes as a chain of submissions, numbered by `seq`, all but the last `partial`. Their
//! texts join into one, and spans count bytes from the start of that whole. Lists are indexed within
//! one submission; parsing checks those indexes, so the code that applies a submission can trust them.

mod parse;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use smallvec::SmallVec;

use crate::error::Result;
use crate::graph::vectors::Vectors;
use crate::graph::{Id, Provenance};
use crate::json::Properties;
use crate::time::{SourceTime, Span, ValidTime};

/// A worker's own account of a job, shown with the job.
pub type Stats = Map<String, Value>;

/// Positions in [`Submission::spans`].
pub type SpanIndexes = SmallVec<[u32; 2]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Submission {
    pub seq: u32,
    pub partial: bool,
    pub text: String,
    pub spans: Vec<TextSpan>,
    /// Apart from the nodes, since every row of a table has the same.
    pub labels: Vec<Vec<String>>,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub set_aside: Vec<SetAside>,
    /// From a built-in reader: a key's id, and the one that it has in another of Unicode's normal forms.
    pub spellings: Vec<[Id; 2]>,
    pub ambiguities: Vec<Ambiguity>,
    pub stats: Stats,
    /// What a built-in reader inferred of the file, such as its columns' types. Only in the last submission.
    pub inferred_json: Vec<u8>,
}

impl Submission {
    pub fn labels_of(&self, node: &Node) -> &[String] {
        &self.labels[node.labels as usize]
    }

    pub fn has_unnamed_rows(&self) -> bool {
        self.nodes.iter().any(|node| node.id.is_none()) || self.edges.iter().any(|edge| edge.id.is_none())
    }
}

/// The bytes `[start, end)` of the source's whole text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextSpan {
    pub start: u64,
    pub end: u64,
    pub locator: Locator,
}

/// Where a person would look for a span.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Locator {
    None,
    /// Stands for `{"line": n}`, which a table has millions of.
    Line(u64),
    /// A canonical JSON object.
    Json(Box<[u8]>),
}

/// Times as a source gives them. With no start, the span begins at the commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub start: Option<ValidTime>,
    pub end: Option<ValidTime>,
    pub source: Option<SourceTime>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub id: Option<Id>,
    /// A position in [`Submission::labels`].
    pub labels: u32,
    pub properties: Properties,
    pub vectors: Vectors,
    pub times: Times,
    pub spans: SpanIndexes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub id: Option<Id>,
    pub relationship_type: Arc<str>,
    pub from: End,
    pub to: End,
    pub properties: Properties,
    pub times: Times,
    /// From a built-in reader: see [`Draft::is_superseded`](crate::graph::Draft::is_superseded).
    pub is_superseded: bool,
    pub spans: SpanIndexes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// A position in [`Submission::nodes`].
    Node(u32),
    /// A node anywhere in the chain, or a stored record.
    Id(Id),
}

/// A row that the worker could not use. It goes to dead letters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetAside {
    pub reason: String,
    /// The row's place, and so its bytes: a position in [`Submission::spans`].
    pub span: u32,
    /// What the row would have written. These ids keep what they had.
    pub ids: Vec<Id>,
    /// The id of an earlier row with the same key, whose erasure must reach this row too.
    pub repeats: Option<Id>,
}

/// A question about when some nodes were true. They are written with a guess until it is answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ambiguity {
    /// Ambiguities with one key are one question, across the chain.
    pub key: Option<String>,
    pub question: String,
    /// Positions in [`Submission::nodes`].
    pub nodes: Vec<u32>,
    pub options: Vec<Choice>,
    /// Who to ask, in order.
    pub ranking: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub label: String,
    /// One for each of the ambiguity's nodes.
    pub valid_times: Vec<Span>,
}

/// A connector's report on one window of its chain.
#[derive(Clone, Debug, PartialEq)]
pub struct SyncResult {
    /// Canonical JSON for the next job. Without it the chain ends.
    pub next_payload: Option<Vec<u8>>,
    pub delay_seconds: u32,
    pub stats: Stats,
}

/// How much the submissions of a file hold.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    nodes: u64,
    edges: u64,
    /// Rows that were set aside but name their ids, which then keep what they had.
    kept: u64,
    pub latest_start: Option<ValidTime>,
}

impl Extent {
    pub fn add(&mut self, submission: &Submission) {
        let Submission { nodes, edges, set_aside, .. } = submission;
        self.nodes += nodes.len() as u64;
        self.edges += edges.len() as u64;
        self.kept += set_aside.iter().filter(|row| !row.ids.is_empty()).count() as u64;
        let times = nodes.iter().map(|node| node.times).chain(edges.iter().map(|edge| edge.times));
        self.latest_start = self.latest_start.max(times.filter_map(|times| times.start).max());
    }

    /// The edges of a file with nodes are the links of its rows.
    pub fn rows(self) -> u64 {
        self.kept + if self.nodes > 0 { self.nodes } else { self.edges }
    }
}

impl TextSpan {
    pub fn provenance(&self, source_id: Id, source_version: u64) -> Provenance {
        let Self { start, end, .. } = *self;
        Provenance { source_id, source_version, start, end, locator_json: self.locator.to_json() }
    }
}

impl Locator {
    /// The inverse of [`to_json`](Self::to_json).
    pub fn of(json: Vec<u8>) -> Self {
        let line = json.strip_prefix(b"{\"line\":").and_then(|rest| rest.strip_suffix(b"}"));
        match line.and_then(|line| str::from_utf8(line).ok()?.parse().ok()) {
            Some(line) => Self::Line(line),
            None if json.is_empty() => Self::None,
            None => Self::Json(json.into()),
        }
    }

    /// The length of [`to_json`](Self::to_json).
    pub fn json_bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Line(line) => r#"{"line":0}"#.len() + line.checked_ilog10().unwrap_or(0) as usize,
            Self::Json(json) => json.len(),
        }
    }

    /// Canonical JSON, or nothing where there is no locator.
    pub fn to_json(&self) -> Vec<u8> {
        match self {
            Self::None => Vec::new(),
            Self::Line(line) => {
                let mut json = Vec::with_capacity(self.json_bytes());
                json.extend_from_slice(b"{\"line\":");
                // A `Vec` always accepts bytes.
                let _ = serde_json::to_writer(&mut json, line);
                json.push(b'}');
                json
            }
            Self::Json(json) => json.to_vec(),
        }
    }
}

impl Times {
    /// Refuses a span that ends before it starts. One that ends as it starts says nothing.
    pub fn new(start: Option<ValidTime>, end: Option<ValidTime>, source: Option<SourceTime>) -> Result<Self> {
        if let (Some(start), Some(end)) = (start, end)
            && start != end
        {
            Span::new(start, end)?;
        }
        Ok(Self { start, end, source })
    }

    /// Whether the row ends as it starts.
    pub fn is_empty(self) -> bool {
        self.start.is_some() && self.start == self.end
    }

    /// The span, if the source says when it starts.
    pub fn span(self) -> Option<Span> {
        Some(Span { start: self.start?, end: self.end.unwrap_or(ValidTime::MAX) })
    }
}
