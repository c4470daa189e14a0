//! Reading a stream of bytes, through any deltas that it has.

use std::io;
use std::sync::Arc;

use super::bytes::{Bytes, CHUNK_BYTES};
use super::chunks::{missing, unpack_chunk};
use super::deltas::Delta;
use crate::error::Result;
use crate::graph::codec::damaged;
use crate::store::{Snapshot, Space, Store};

impl Bytes {
    pub fn window(self) -> Window {
        Window { bytes: self, start: 0, held: Vec::new(), base: None, is_base: false }
    }
}

/// Reads [`Bytes`] at any offset, keeping what it has last unpacked.
pub struct Window {
    bytes: Bytes,
    start: u64,
    held: Vec<u8>,
    /// On the base of the last delta.
    base: Option<Box<Window>>,
    /// Then its deltas go unchecked, since the check of the one above covers all that it takes from them.
    is_base: bool,
}

impl Window {
    /// The first chunk that ends after `offset`, and where it ends.
    pub(super) fn chunk_after(
        &mut self,
        snapshot: &dyn Snapshot,
        offset: u64,
    ) -> Result<Option<(u64, Vec<u8>)>> {
        let chunk = self.bytes.chunks().packed_after(snapshot, offset)?;
        chunk.map(|(end, packed)| Ok((end, self.unpack(snapshot, &packed)?))).transpose()
    }

    pub(super) fn unpack(&mut self, snapshot: &dyn Snapshot, chunk: &[u8]) -> Result<Vec<u8>> {
        let Some(delta) = Delta::decode(chunk)? else { return unpack_chunk(chunk) };
        let reference = delta.reference;
        // A base is of an earlier generation, so even damaged references cannot lead in a circle.
        let generation =
            self.bytes.generation.checked_sub(1).ok_or_else(|| damaged("a delta has no base"))?;
        let bytes = Bytes { blob: reference.blob, length: u64::MAX, generation, ..self.bytes };
        self.base.take_if(|base| base.bytes != bytes);
        let base = self.base.get_or_insert_with(|| Self { is_base: true, ..bytes.window() }.into());
        let raw = delta.unpack(base.span(snapshot, reference.start, reference.end)?)?;
        if self.is_base { Ok(raw) } else { delta.check(&raw).map(|()| raw) }
    }

    /// The bytes `[start, end)`, which must exist. Spans that overlap and move on unpack each chunk once.
    pub(in crate::ingest) fn span(&mut self, snapshot: &dyn Snapshot, start: u64, end: u64) -> Result<&[u8]> {
        if !(self.start..self.start + self.held.len() as u64).contains(&start) {
            let (chunk_end, chunk) = self.chunk_after(snapshot, start)?.ok_or_else(missing)?;
            (self.start, self.held) = (chunk_end.saturating_sub(chunk.len() as u64), chunk);
        }
        let mut skipped = start.checked_sub(self.start).ok_or_else(missing)? as usize;
        while let held_end = self.start + self.held.len() as u64
            && held_end < end
        {
            let next = self.chunk_after(snapshot, held_end)?;
            let (_, chunk) =
                next.filter(|(end, chunk)| *end == held_end + chunk.len() as u64).ok_or_else(missing)?;
            let passed = skipped.saturating_sub(CHUNK_BYTES / 2);
            self.held.drain(..passed);
            self.held.extend(chunk);
            (self.start, skipped) = (self.start + passed as u64, skipped - passed);
        }
        Ok(&self.held[skipped..][..(end - start) as usize])
    }

    /// The bytes from `offset` to the end of their chunk. Empty past the end.
    pub fn at(&mut self, snapshot: &dyn Snapshot, offset: u64) -> Result<&[u8]> {
        if offset >= self.bytes.length {
            return Ok(&[]);
        }
        self.span(snapshot, offset, offset + 1)?;
        Ok(&self.held[(offset - self.start) as usize..])
    }

    /// The bytes `[start, end)`, or as many of them as there are.
    pub fn read(&mut self, snapshot: &dyn Snapshot, start: u64, end: u64) -> Result<Vec<u8>> {
        let wanted = end.min(self.bytes.length).saturating_sub(start) as usize;
        let mut bytes = Vec::with_capacity(wanted);
        while bytes.len() < wanted {
            let more = self.at(snapshot, start + bytes.len() as u64)?;
            bytes.extend_from_slice(&more[..more.len().min(wanted - bytes.len())]);
        }
        Ok(bytes)
    }

    /// For UTF-8 text: whether `offset` lies between characters, or at the end.
    pub fn is_boundary(&mut self, snapshot: &dyn Snapshot, offset: u64) -> Result<bool> {
        Ok(self.at(snapshot, offset)?.first().is_none_or(|byte| byte & 0xC0 != 0x80))
    }

    /// For UTF-8 text: the span, cut after the last whole character within `max_bytes`.
    pub fn text(
        &mut self,
        snapshot: &dyn Snapshot,
        start: u64,
        end: u64,
        max_bytes: usize,
    ) -> Result<String> {
        let bytes = self.read(snapshot, start, end.min(start.saturating_add(max_bytes as u64)))?;
        Ok(bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned())
    }
}

/// [`Bytes`] from start to end. Its `io::Error`s wrap the crate's own.
pub struct Reader {
    store: Arc<dyn Store>,
    space: Space,
    window: Window,
    offset: u64,
}

impl Reader {
    pub fn new(store: Arc<dyn Store>, space: Space, bytes: Bytes) -> Self {
        Self { store, space, window: bytes.window(), offset: 0 }
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let available = self.window.at(&*self.store.snapshot(self.space)?, self.offset)?;
        let count = available.len().min(buffer.len());
        buffer[..count].copy_from_slice(&available[..count]);
        self.offset += count as u64;
        Ok(count)
    }
}

impl io::Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill(buffer).map_err(io::Error::other)
    }
}
