//! Blobs, their streams, and the compressed chunks that streams are made of.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::graph::codec::{Decoder, Key, damaged};
use crate::graph::tag;
use crate::store::{Scan, Snapshot, Transaction, Value};

/// No chunk is larger. A damaged length must not be allocated.
pub(super) const LARGEST_CHUNK_BYTES: usize = 16 << 20;
/// How much one transaction takes, so that other writers are not kept waiting.
pub const WRITE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob(pub uuid::Uuid);

impl Blob {
    pub fn generate() -> Self {
        Self(uuid::Uuid::now_v7())
    }

    pub fn stream(self, number: u32) -> Stream {
        Stream { blob: self, number }
    }

    pub(in crate::ingest) fn prefix(self) -> Key {
        Key::new(tag::BLOB).bytes(self.0.as_bytes())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stream {
    blob: Blob,
    number: u32,
}

impl Stream {
    pub(in crate::ingest) fn prefix(self) -> Key {
        self.blob.prefix().u32(self.number)
    }

    pub(in crate::ingest) fn chunk(self, position: u64, raw: &[u8]) -> Chunk {
        Chunk::new(self.prefix().u64(position), raw)
    }

    pub(super) fn after(self, position: u64) -> Scan {
        Scan::prefix(self.prefix()).after(&self.prefix().u64(position))
    }

    pub(super) fn packed_after(
        self,
        snapshot: &dyn Snapshot,
        position: u64,
    ) -> Result<Option<(u64, Value<'_>)>> {
        let entry = snapshot.scan(self.after(position).limit(1)).next().transpose()?;
        entry.map(|(key, packed)| Ok((Decoder::last_word(&key).u64()?, packed))).transpose()
    }
}

#[derive(Clone)]
pub struct Chunk {
    key: Key,
    packed: Vec<u8>,
    /// A delta's bytes, in case its base goes before it is stored.
    unshared: Option<Vec<u8>>,
}

impl Chunk {
    pub fn new(key: Key, raw: &[u8]) -> Self {
        Self { key, packed: lz4_flex::block::compress_prepend_size(raw), unshared: None }
    }

    /// For a delta that stands for `raw`.
    pub(super) fn delta(key: Key, packed: Vec<u8>, raw: &[u8]) -> Self {
        Self { key, packed, unshared: Some(raw.to_vec()) }
    }

    /// The same bytes in a chunk that needs no base.
    pub fn unshared(&self) -> Self {
        self.unshared.as_ref().map_or_else(|| self.clone(), |raw| Self::new(self.key.clone(), raw))
    }

    pub fn size_bytes(&self) -> usize {
        self.packed.len()
    }
}

pub fn put_chunks(transaction: &mut Transaction<'_>, chunks: &[Chunk]) {
    chunks.iter().for_each(|chunk| transaction.put(&chunk.key, &chunk.packed));
}

/// Groups chunks into those of one transaction each. There is always at least one group.
pub fn in_writes(chunks: Vec<Chunk>) -> Vec<Vec<Chunk>> {
    let (mut writes, mut open, mut open_bytes) = (Vec::new(), Vec::new(), 0);
    for chunk in chunks {
        if open_bytes >= WRITE_BYTES {
            writes.push(std::mem::take(&mut open));
            open_bytes = 0;
        }
        open_bytes += chunk.size_bytes();
        open.push(chunk);
    }
    writes.push(open);
    writes
}

pub(in crate::ingest) fn unpack_chunk(packed: &[u8]) -> Result<Vec<u8>> {
    unpack_with(packed, &[])
}

pub(super) fn unpack_with(packed: &[u8], dictionary: &[u8]) -> Result<Vec<u8>> {
    let unpacked = match lz4_flex::block::uncompressed_size(packed).map_err(damaged)? {
        (size, _) if size > LARGEST_CHUNK_BYTES => return Err(damaged("a chunk is too large")),
        (size, rest) if dictionary.is_empty() => lz4_flex::block::decompress(rest, size),
        (size, rest) => lz4_flex::block::decompress_with_dict(rest, size, dictionary),
    };
    unpacked.map_err(damaged)
}

pub(super) fn missing() -> crate::Error {
    damaged("a chunk is missing")
}
