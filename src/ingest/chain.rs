//! How far a worker has come with a file.
//!
//! A large file arrives as a *chain* of numbered submissions. Their running totals are stored as the job's progress,
//! which is cleared when the job is leased again. So each worker starts a clean chain, and never adds to another's.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::blob::{Blob, Bytes};
use super::clarification::Question;
use super::scratch::{self, Owner};
use super::spool::Spool;
use crate::error::Result;
use crate::graph::Id;
use crate::graph::codec::{pack_by_position, unpack};
use crate::jobs::Job;
use crate::store::Transaction;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    /// Changes with every write, so that of two submissions made at once only one is taken.
    pub revision: Uuid,
    pub next_seq: u32,
    pub text: Bytes,
    pub spool: Spool,
    pub questions: Vec<Question>,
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
            spool: Spool::new(Blob::generate()),
            questions: Vec::new(),
            last: None,
            ending: None,
        }
    }

    /// A new chain's text and spool as they were before its first submission.
    pub fn rewound(&self) -> Self {
        Self { text: Bytes { length: 0, ..self.text }, spool: Spool::new(self.spool.blob), ..Self::begin() }
    }

    /// For an `ingest:` job.
    pub fn of(job: &Job) -> Result<Option<Self>> {
        (!job.progress.is_empty()).then(|| unpack(&job.progress)).transpose()
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        pack_by_position(self)
    }

    pub fn list_blobs(&self, transaction: &mut Transaction<'_>, owner: Owner) -> Result<()> {
        scratch::list(transaction, self.text.blob, owner)?;
        scratch::list(transaction, self.spool.blob, owner)
    }
}
