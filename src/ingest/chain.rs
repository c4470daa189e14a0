//! The state of a job's submissions so far. It is the job's checkpoint, so it shares the lease's fate.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::blob::{Blob, Bytes, Stream};
use super::clarification::Question;
use super::scratch::{self, Owner};
use crate::error::Result;
use crate::graph::Id;
use crate::graph::codec::{pack_by_position, unpack};
use crate::jobs::Job;
use crate::store::Transaction;

/// The streams of a spool.
#[derive(Clone, Copy)]
pub enum Spooled {
    Nodes,
    Edges,
    /// The rows that the worker set aside.
    Letters,
    /// A hash of each node and edge that came without an id.
    Fingerprints,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    /// Changes with every write, so that of two submissions made at once only one is taken.
    pub revision: Uuid,
    pub next_seq: u32,
    pub text: Bytes,
    /// Holds what was submitted until it is published.
    pub spool: Blob,
    pub page_counts: [u64; 4],
    /// The spans of question `n` are stream `n` of the blob.
    pub questions: Option<(Vec<Question>, Blob)>,
    pub last: Option<Accepted>,
    /// Set by the final submission.
    pub ending: Option<Ending>,
}

/// What a replay is checked against and answered with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    #[serde(with = "serde_bytes")]
    pub digest: [u8; 32],
    pub node_ids: Vec<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// The lease that it was accepted under, which alone may replay it.
    pub worker: String,
    pub generation: u64,
    #[serde(with = "serde_bytes")]
    pub stats_json: Vec<u8>,
}

impl Chain {
    pub fn begin() -> Self {
        Self {
            revision: Uuid::nil(),
            next_seq: 0,
            text: Bytes::empty(),
            spool: Blob::generate(),
            page_counts: [0; 4],
            questions: None,
            last: None,
            ending: None,
        }
    }

    /// A new chain's text and spool as they were before its first submission.
    pub fn rewound(&self) -> Self {
        Self { text: Bytes { length: 0, ..self.text }, spool: self.spool, ..Self::begin() }
    }

    /// For an `ingest:` job.
    pub fn of(job: &Job) -> Result<Option<Self>> {
        (!job.progress.is_empty()).then(|| unpack(&job.progress)).transpose()
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        pack_by_position(self)
    }

    /// A stream of the spool, and how many pages it has.
    pub fn spooled(&self, part: Spooled) -> (Stream, u64) {
        (self.spool.stream(part as u32), self.page_counts[part as usize])
    }

    pub fn list_blobs(&self, transaction: &mut Transaction<'_>, owner: Owner) -> Result<()> {
        let questions = self.questions.as_ref().map(|(_, blob)| *blob);
        [self.text.blob, self.spool]
            .into_iter()
            .chain(questions)
            .try_for_each(|blob| scratch::list(transaction, blob, owner))
    }
}
