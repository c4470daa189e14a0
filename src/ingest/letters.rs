//! Dead letters: the rows that could not be stored, each with the reason.
//!
//! A job writes its letters to a blob as it goes. They become visible when it stores a [`LetterSet`] that points to
//! the blob, which for a source happens as the version is published. The next version's letters replace them.

use serde::{Deserialize, Serialize};

use super::blob::{Blob, Pager, Stream, put_chunks};
use super::scratch;
use super::source::VersionId;
use super::traces::leads::{self, Holder, Ids};
use crate::error::Result;
use crate::graph::codec::{Key, pack, pack_by_position, unpack};
use crate::graph::{Body, Draft, Id, Provenance, tag};
use crate::jobs::{Job, JobId};
use crate::limits;
use crate::store::{Scan, Snapshot, Transaction};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Letter {
    pub reason: String,
    /// What the row would have written.
    pub ids: Vec<Id>,
    pub row: Row,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Row {
    /// A place in the source's text, which is not stored a second time.
    Span {
        start: u64,
        end: u64,
        #[serde(with = "serde_bytes")]
        locator_json: Vec<u8>,
    },
    /// The start of its properties, for a row that has no span.
    Properties(String),
}

const ERASED: &str = "its id, or one that it links to, was erased";

impl Letter {
    /// It says where the row was, and nothing that the row said.
    pub fn for_erased(draft: &Draft) -> Result<Self> {
        let row = match Self::of(draft, "")?.row {
            Row::Span { start, locator_json, .. } => Row::Span { start, end: start, locator_json },
            Row::Properties(_) => Row::Properties(String::new()),
        };
        Ok(Self { reason: ERASED.into(), ids: vec![draft.id], row })
    }

    pub fn is_for_erased(&self) -> bool {
        self.reason == ERASED
    }

    pub fn of(draft: &Draft, reason: impl Into<String>) -> Result<Self> {
        let body = Body::decode(&draft.body)?;
        let row = match body.provenance()?.into_iter().find(Provenance::is_in_text) {
            Some(Provenance { start, end, locator_json, .. }) => Row::Span { start, end, locator_json },
            None => {
                let json = String::from_utf8_lossy(body.json().0);
                Row::Properties(json[..json.floor_char_boundary(limits::DEAD_LETTER_TEXT_BYTES)].to_owned())
            }
        };
        Ok(Self { reason: reason.into(), ids: vec![draft.id], row })
    }
}

/// The letters of one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LetterSet {
    pub job: JobId,
    pub job_kind: String,
    /// A migration's letters have none.
    pub version: Option<VersionId>,
    pub blob: Blob,
    pub page_count: u64,
    pub count: u64,
}

fn key(job_number: u64) -> Key {
    Key::new(tag::LETTER_SET).u64(job_number)
}

impl LetterSet {
    pub(super) fn new(job: &Job, blob: Blob) -> Self {
        Self { job: job.id, job_kind: job.kind.clone(), version: None, blob, page_count: 0, count: 0 }
    }

    pub fn pages(&self) -> Stream {
        self.blob.stream(0)
    }

    pub fn find(snapshot: &dyn Snapshot, job: JobId) -> Result<Option<Self>> {
        snapshot.get(&key(job.number))?.map(|set| unpack(&set)).transpose()
    }

    /// In the order of their jobs, from just above the job numbered `after`.
    pub fn list(snapshot: &dyn Snapshot, after: u64) -> impl Iterator<Item = Result<Self>> {
        snapshot.scan(Scan::prefix([tag::LETTER_SET]).after(&key(after))).map(|entry| unpack(&entry?.1))
    }

    pub fn save(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        scratch::keep(transaction, self.blob);
        transaction.put(&key(self.job.number), &pack(self)?);
        Ok(())
    }

    /// Adds to the letters of a job that has no source, and returns how many it has then.
    pub fn append(transaction: &mut Transaction<'_>, job: &Job, letters: &[Letter]) -> Result<u64> {
        let mut set = Self::find(transaction, job.id)?.unwrap_or_else(|| Self::new(job, Blob::generate()));
        if !letters.is_empty() {
            set.save_with(transaction, letters)?;
            let mut ids = Ids::default();
            ids.extend(letters.iter().flat_map(|letter| letter.ids.iter().copied()));
            leads::add(transaction, Holder::Letters(job.id.number), &ids)?;
        }
        Ok(set.count)
    }

    /// For when it is not known which ids the letters name. Those of a source are found through that source.
    pub fn lead_from_every_id(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        match self.version {
            Some(_) => Ok(()),
            None => leads::add(transaction, Holder::Letters(self.job.number), &Ids::every()),
        }
    }

    /// Stores more letters, and the set.
    pub(super) fn save_with(&mut self, transaction: &mut Transaction<'_>, more: &[Letter]) -> Result<()> {
        let (mut pager, mut chunks) = (Pager::new(self.pages(), self.page_count), Vec::new());
        for letter in more {
            pager.push(&pack_by_position(letter)?);
        }
        (self.page_count, self.count) = (pager.finish(&mut chunks), self.count + more.len() as u64);
        put_chunks(transaction, &chunks);
        self.save(transaction)
    }

    /// Forgets a job's letters, and returns how many there were.
    pub fn clear(transaction: &mut Transaction<'_>, job: JobId) -> Result<u64> {
        let Some(set) = Self::find(transaction, job)? else { return Ok(0) };
        transaction.delete(&key(job.number));
        scratch::discard(transaction, set.blob)?;
        if set.version.is_none() {
            leads::remove(transaction, Holder::Letters(job.number))?;
        }
        Ok(set.count)
    }
}
