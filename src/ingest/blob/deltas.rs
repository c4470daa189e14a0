//! A chunk that is compressed with a span of another blob, its *base*, as the dictionary.
//!
//! It takes next to no room where the two agree, and reading it reads that span too.
//! [`sharing`](crate::ingest::sharing) chooses the bases. Before a span is changed or dropped, the deltas that need it
//! must be [unshared](super::Bytes::unshare).

use super::chunks::{Blob, LARGEST_CHUNK_BYTES, unpack_with};
use crate::error::Result;
use crate::graph::codec::{Decoder, damaged, put_varint};

/// Starts a delta, where any other chunk has its length.
const DELTA_MARK: [u8; 4] = [0xFF; 4];

/// The bytes `[start, end)` that a delta needs, from the stream of its own number in another blob.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub blob: Blob,
    pub start: u64,
    pub end: u64,
}

pub(super) struct Delta<'a> {
    pub reference: Reference,
    /// Of its own bytes. LZ4 would not notice a base that has changed.
    checksum: u32,
    packed: &'a [u8],
}

impl<'a> Delta<'a> {
    /// `dictionary` is what `base` holds from `start` on.
    pub fn encode(raw: &[u8], base: Blob, start: u64, dictionary: &[u8]) -> Vec<u8> {
        let mut packed = [&DELTA_MARK[..], base.0.as_bytes()].concat();
        put_varint(&mut packed, start);
        put_varint(&mut packed, dictionary.len() as u64);
        packed.extend(crc32fast::hash(raw).to_be_bytes());
        packed.extend(lz4_flex::block::compress_prepend_size_with_dict(raw, dictionary));
        packed
    }

    /// `None` for a chunk that stands alone.
    pub fn decode(chunk: &'a [u8]) -> Result<Option<Self>> {
        let Some(mut rest) = chunk.strip_prefix(&DELTA_MARK).map(Decoder) else { return Ok(None) };
        let (blob, start) = (Blob(uuid::Uuid::from_bytes(rest.array()?)), rest.varint()?);
        let end = start.saturating_add(rest.varint()?.min(LARGEST_CHUNK_BYTES as u64));
        Ok(Some(Self { reference: Reference { blob, start, end }, checksum: rest.u32()?, packed: rest.0 }))
    }

    /// `dictionary` is what its reference names.
    pub fn unpack(&self, dictionary: &[u8]) -> Result<Vec<u8>> {
        unpack_with(self.packed, dictionary)
    }

    pub fn check(&self, unpacked: &[u8]) -> Result<()> {
        (crc32fast::hash(unpacked) == self.checksum)
            .then_some(())
            .ok_or_else(|| damaged("a delta's base has changed"))
    }
}
