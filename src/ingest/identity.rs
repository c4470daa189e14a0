//! Ids for the nodes and edges that come without one.
//!
//! Such a row is known by its source, its content, and how many equal rows came before it. So it has
//! the same id in the next version of the source wherever it has moved to, and equal rows stay apart.
//! The count needs a fingerprint of every earlier row of the chain. Those are spooled with the rows,
//! and kept in memory between submissions only to save reading them again.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::blob::{Blob, Chunk};
use super::spool::{Spool, Spooled};
use super::submission::{Edge, Node, Times};
use crate::error::{Error, Result};
use crate::graph::Id;
use crate::graph::codec::Decoder;
use crate::interrupt::Interrupt;
use crate::limits;
use crate::store::{Space, Store};

const IDLE_LIFE: Duration = Duration::from_secs(120);

/// How often each fingerprint has occurred. Two rows that share one by chance still get different
/// ids, since those are made from the whole hash.
#[derive(Default)]
pub struct Occurrences {
    pages_read: u64,
    seen: HashSet<u64, foldhash::fast::RandomState>,
    repeats: HashMap<u64, u64, foldhash::fast::RandomState>,
}

impl Occurrences {
    /// Returns how many came before this one.
    fn count(&mut self, fingerprint: u64) -> u64 {
        if self.seen.insert(fingerprint) {
            return 0;
        }
        *self.repeats.entry(fingerprint).and_modify(|repeats| *repeats += 1).or_insert(1)
    }
}

/// By the spool that they were counted from.
#[derive(Default)]
pub struct OccurrenceCache(Mutex<HashMap<Blob, (Occurrences, Instant)>>);

impl OccurrenceCache {
    /// For counts that match what is committed.
    pub fn put(&self, spool: Blob, occurrences: Occurrences) {
        self.0.lock().insert(spool, (occurrences, Instant::now()));
    }

    pub fn take(&self, spool: Blob) -> Occurrences {
        self.0.lock().remove(&spool).map(|(occurrences, _)| occurrences).unwrap_or_default()
    }

    pub fn forget_idle(&self) {
        self.0.lock().retain(|_, (_, used)| used.elapsed() < IDLE_LIFE);
    }
}

/// Gives ids to the rows of one submission.
pub struct Namer {
    source: u64,
    occurrences: Occurrences,
    fingerprints: Vec<u64>,
}

impl Namer {
    pub fn new(source: u64, occurrences: Occurrences) -> Self {
        Self { source, occurrences, fingerprints: Vec::new() }
    }

    /// Counts the rows that were spooled after the counts were made, perhaps by another server.
    pub fn catch_up(
        &mut self,
        store: &dyn Store,
        space: Space,
        spool: Spool,
        interrupt: &Interrupt,
    ) -> Result<()> {
        for page in spool.pages(store, space, Spooled::Fingerprints, self.occurrences.pages_read) {
            interrupt.check()?;
            for fingerprint in page?.decode(|record| Decoder(record).u64())? {
                self.occurrences.count(fingerprint);
            }
            self.occurrences.pages_read += 1;
        }
        Ok(())
    }

    pub fn node(&mut self, node: &Node, labels: &[String]) -> Result<Id> {
        if let Some(id) = node.id {
            return Ok(id);
        }
        let mut labels: Vec<&[u8]> = labels.iter().map(String::as_bytes).collect();
        labels.sort_unstable();
        labels.dedup();
        self.name(b'n', &labels, node.properties.json().0, node.times)
    }

    pub fn edge(&mut self, edge: &Edge, from: Id, to: Id) -> Result<Id> {
        let head = [edge.relationship_type.as_bytes(), from.as_bytes(), to.as_bytes()];
        edge.id.map_or_else(|| self.name(b'e', &head, edge.properties.json().0, edge.times), Ok)
    }

    fn name(&mut self, sort: u8, head: &[&[u8]], properties: &[u8], times: Times) -> Result<Id> {
        let mut hasher = Sha256::new_with_prefix([sort]);
        for time in
            [times.start.map(|time| time.0), times.end.map(|time| time.0), times.source.map(|time| time.0)]
        {
            hasher.update(time.unwrap_or(i64::MIN).to_be_bytes());
        }
        for part in head.iter().chain([&properties]) {
            hasher.update((part.len() as u32).to_be_bytes());
            hasher.update(part);
        }
        let hash = hasher.finalize();
        let fingerprint = Decoder(&hash).u64()?;
        self.fingerprints.push(fingerprint);
        let earlier = self.occurrences.count(fingerprint);
        Error::check_limit(
            "the number of rows without an id",
            self.occurrences.seen.len(),
            limits::ROWS_WITHOUT_ID,
        )?;
        Ok(Id::derived(&[b"telha-row:", &self.source.to_be_bytes(), &hash[..16], &earlier.to_be_bytes()]))
    }

    /// Spools the new fingerprints, for a chain that goes on.
    pub fn spool(mut self, spool: &mut Spool, chunks: &mut Vec<Chunk>) -> Result<Occurrences> {
        if !self.fingerprints.is_empty() {
            spool.append(Spooled::Fingerprints, self.fingerprints, chunks, |fingerprint, record| {
                record.extend(fingerprint.to_be_bytes());
                Ok(())
            })?;
            self.occurrences.pages_read = spool.page_count(Spooled::Fingerprints);
        }
        Ok(self.occurrences)
    }
}
