//! A stream of bytes, and appending to it.

use serde::{Deserialize, Serialize};

use super::chunks::{Blob, Chunk, Stream};
use super::deltas::Delta;
use crate::error::Result;
use crate::store::Transaction;

/// Small, since showing one row's text unpacks a whole chunk.
pub(super) const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bytes {
    pub blob: Blob,
    pub length: u64,
    /// How many versions after one that stands alone it comes. Those of generation 0 have no deltas.
    #[serde(default)]
    pub generation: u8,
    /// Its number among the blob's streams.
    #[serde(default)]
    pub stream: u32,
}

impl Bytes {
    pub fn empty() -> Self {
        Self { blob: Blob::generate(), length: 0, generation: 0, stream: 0 }
    }

    /// For a version's text: its list of mentions, which lies in the same blob.
    pub fn mentions(self, length: u64) -> Self {
        Self { stream: 2, length, ..self }
    }

    pub(in crate::ingest) fn chunks(self) -> Stream {
        self.blob.stream(self.stream)
    }

    /// Returns the chunks that must be stored for the new length to hold.
    pub fn append(&mut self, bytes: &[u8]) -> Vec<Chunk> {
        let chunks = bytes.chunks(CHUNK_BYTES).map(|raw| {
            self.length += raw.len() as u64;
            self.chunks().chunk(self.length, raw)
        });
        chunks.collect()
    }

    /// Appends one delta. `dictionary` is what `base` holds from `start` on.
    pub(in crate::ingest) fn append_delta(
        &mut self,
        raw: &[u8],
        base: Blob,
        start: u64,
        dictionary: &[u8],
    ) -> Chunk {
        self.length += raw.len() as u64;
        Chunk::delta(
            self.chunks().prefix().u64(self.length),
            Delta::encode(raw, base, start, dictionary),
            raw,
        )
    }

    /// Removes what an append that was broken off left past the end.
    pub fn trim(self, transaction: &mut Transaction<'_>) -> Result<()> {
        for entry in transaction.base().scan(self.chunks().after(self.length)) {
            transaction.delete(&entry?.0);
        }
        Ok(())
    }
}
