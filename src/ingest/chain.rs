//! How far a worker has come with a file.
//!
//! A large file arrives as a *chain* of numbered submissions. Their running totals are stored as the job's progress,
//! which is cleared when the job is leased again. So each worker starts a clean chain, and never adds to another's.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::blob::{Blob, Bytes, Chunk, put_chunks};
use super::clarification::Question;
use super::scratch::{self, Owner};
use super::sharing::{self, Base};
use super::source::Version;
use super::spool::Spool;
use super::submission::Extent;
use crate::error::Result;
use crate::graph::Id;
use crate::graph::codec::{pack_by_position, unpack};
use crate::jobs::Job;
use crate::store::{Snapshot, Transaction};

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
    /// The length of its list of mentions.
    #[serde(default)]
    pub mention_bytes: u64,
    /// What its text and its mentions are stored as differences from.
    #[serde(default)]
    bases: Option<[Base; 2]>,
    /// Format 1 did not keep it.
    #[serde(default)]
    pub extent: Option<Extent>,
    /// Some rows of its spool are [repeats](super::repeats).
    #[serde(default)]
    pub has_repeats: bool,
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
    #[serde(default, with = "serde_bytes")]
    pub inferred_json: Vec<u8>,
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
            mention_bytes: 0,
            bases: None,
            extent: Some(Extent::default()),
            has_repeats: false,
        }
    }

    /// A new chain's text and spool as they were before its first submission.
    pub fn rewound(&self) -> Self {
        Self { text: Bytes { length: 0, ..self.text }, spool: Spool::new(self.spool.blob), ..Self::begin() }
    }

    /// Adds a submission's text and mentions. Gives the chunks that must be [stored](Self::put_chunks) for `self` to hold.
    pub fn append(&mut self, snapshot: &dyn Snapshot, source: u64, parts: [&[u8]; 2]) -> Result<Vec<Chunk>> {
        let text_of = |version: &Version| version.published.as_ref().map(|published| published.text);
        if self.text.length == 0
            && self.mention_bytes == 0
            && let Some((Version { id, published: Some(base), .. }, generation)) =
                sharing::choose(snapshot, source, text_of)?
        {
            self.bases = Some([base.text, base.mentions()].map(|bytes| Base::new(id, bytes)));
            self.text.generation = generation;
        } else if !self.bases_stand(snapshot)? {
            self.bases = None;
        }
        let (mut streams, mut chunks) = ([self.text, self.text.mentions(self.mention_bytes)], Vec::new());
        for (index, (stream, bytes)) in streams.iter_mut().zip(parts).enumerate() {
            chunks.extend(match &mut self.bases {
                Some(bases) => bases[index].append(snapshot, stream, bytes)?,
                None => stream.append(bytes),
            });
        }
        (self.text, self.mention_bytes) = (streams[0], streams[1].length);
        Ok(chunks)
    }

    pub fn put_chunks(&self, transaction: &mut Transaction<'_>, chunks: &[Chunk]) -> Result<()> {
        match self.bases_stand(transaction.base())? {
            true => put_chunks(transaction, chunks),
            false => put_chunks(transaction, &Vec::from_iter(chunks.iter().map(Chunk::unshared))),
        }
        Ok(())
    }

    fn bases_stand(&self, snapshot: &dyn Snapshot) -> Result<bool> {
        self.bases.map_or(Ok(true), |[base, _]| base.stands(snapshot))
    }

    /// Removes what a submission that was broken off left past the end.
    pub fn trim(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        self.text.trim(transaction)?;
        self.text.mentions(self.mention_bytes).trim(transaction)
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
