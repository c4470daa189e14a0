//! Data too large for one value: a source's bytes and text, and the rows that wait to be published.
//!
//! A blob has numbered streams, and a stream is a run of compressed chunks, each under a key of its
//! own. So a blob is written in many short transactions and read with no snapshot held for long.
//! A stream of *bytes* files each chunk under the offset at which it ends. A stream of *records*
//! files them in numbered pages.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::graph::codec::{Decoder, Key, damaged, put_sized};
use crate::graph::tag;
use crate::store::{Scan, Snapshot, Space, Store, Transaction};

/// Small, since showing one row's text unpacks a whole chunk.
const CHUNK_BYTES: usize = 64 * 1024;
const PAGE_BYTES: usize = 256 * 1024;
/// No chunk is larger. A damaged length must not be allocated.
const LARGEST_CHUNK_BYTES: usize = 16 << 20;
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

    pub(super) fn prefix(self) -> Key {
        Key::new(tag::BLOB).bytes(self.0.as_bytes())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stream {
    blob: Blob,
    number: u32,
}

impl Stream {
    pub(super) fn prefix(self) -> Key {
        self.blob.prefix().u32(self.number)
    }

    pub(super) fn chunk(self, position: u64, raw: &[u8]) -> Chunk {
        Chunk { key: self.prefix().u64(position), packed: lz4_flex::block::compress_prepend_size(raw) }
    }

    fn after(self, position: u64) -> Scan {
        Scan::prefix(self.prefix()).after(&self.prefix().u64(position))
    }

    /// `None` once the blob has been discarded.
    pub fn page(self, snapshot: &dyn Snapshot, number: u64) -> Result<Option<Page>> {
        snapshot.get(&self.prefix().u64(number))?.map(|packed| unpack_chunk(&packed).map(Page)).transpose()
    }

    /// The first page with a higher number, for a stream whose numbers have gaps.
    pub fn page_after(self, snapshot: &dyn Snapshot, number: u64) -> Result<Option<(u64, Page)>> {
        let Some((key, packed)) = snapshot.scan(self.after(number).limit(1)).next().transpose()? else {
            return Ok(None);
        };
        Ok(Some((Decoder::last_word(&key).u64()?, Page(unpack_chunk(&packed)?))))
    }

    /// Writes a page again without some of its records, and returns how many those were.
    pub fn drop_records(
        self,
        transaction: &mut Transaction<'_>,
        number: u64,
        is_doomed: impl Fn(&[u8]) -> Result<bool>,
    ) -> Result<u64> {
        let Some(page) = self.page(transaction, number)? else { return Ok(0) };
        let (mut kept, mut dropped) = (Vec::new(), 0);
        for record in page.records() {
            let record = record?;
            if is_doomed(record)? { dropped += 1 } else { put_sized(&mut kept, record) }
        }
        put_chunks(transaction, &[self.chunk(number, &kept)]);
        Ok(dropped)
    }

    /// The given pages, each read in a snapshot of its own.
    pub fn pages(
        self,
        store: &dyn Store,
        space: Space,
        numbers: std::ops::Range<u64>,
    ) -> impl Iterator<Item = Result<Page>> + Clone {
        numbers.map(move |number| self.page(&*store.snapshot(space)?, number)?.ok_or_else(missing))
    }
}

#[derive(Clone)]
pub struct Chunk {
    key: Key,
    packed: Vec<u8>,
}

impl Chunk {
    pub fn size_bytes(&self) -> usize {
        self.packed.len()
    }
}

pub fn put_chunks(transaction: &mut Transaction<'_>, chunks: &[Chunk]) {
    chunks.iter().for_each(|chunk| transaction.put(&chunk.key, &chunk.packed));
}

fn unpack_chunk(packed: &[u8]) -> Result<Vec<u8>> {
    match lz4_flex::block::uncompressed_size(packed).map_err(damaged)? {
        (size @ ..=LARGEST_CHUNK_BYTES, rest) => lz4_flex::block::decompress(rest, size).map_err(damaged),
        _ => Err(damaged("a chunk is too large")),
    }
}

fn missing() -> crate::Error {
    damaged("a chunk is missing")
}

/// A stream of bytes that has a blob to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bytes {
    pub blob: Blob,
    pub length: u64,
}

impl Bytes {
    pub fn empty() -> Self {
        Self { blob: Blob::generate(), length: 0 }
    }

    /// Returns the chunks that must be stored for the new length to hold.
    pub fn append(&mut self, bytes: &[u8]) -> Vec<Chunk> {
        let chunks = bytes.chunks(CHUNK_BYTES).map(|raw| {
            self.length += raw.len() as u64;
            self.blob.stream(0).chunk(self.length, raw)
        });
        chunks.collect()
    }

    /// Removes what an append that was broken off left past the end.
    pub fn trim(self, transaction: &mut Transaction<'_>) -> Result<()> {
        for entry in transaction.base().scan(self.blob.stream(0).after(self.length)) {
            transaction.delete(&entry?.0);
        }
        Ok(())
    }

    /// Overwrites some chunks' share of `spans`, which are ascending and apart, from `offset` on. Lines
    /// and offsets stay as they are. Returns where to go on.
    pub fn blank(
        self,
        transaction: &mut Transaction<'_>,
        spans: &[(u64, u64)],
        mut offset: u64,
    ) -> Result<Option<u64>> {
        let stream = self.blob.stream(0);
        for _ in 0..WRITE_BYTES / CHUNK_BYTES {
            let spans = &spans[spans.partition_point(|span| span.1 <= offset)..];
            let Some((first, _)) = spans.first() else { return Ok(None) };
            let Some((end, Page(mut raw))) = stream.page_after(transaction.base(), offset.max(*first))?
            else {
                return Ok(None);
            };
            let start = end.saturating_sub(raw.len() as u64);
            for (from, to) in spans.iter().take_while(|span| span.0 < end) {
                let [from, to] = [from, to].map(|bound| ((*bound).clamp(start, end) - start) as usize);
                raw[from..to].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
            }
            put_chunks(transaction, &[stream.chunk(end, &raw)]);
            offset = end;
        }
        Ok(Some(offset))
    }

    /// The spans that no chunk covers, in a store that was damaged.
    pub fn holes(self, snapshot: &dyn Snapshot) -> Result<Vec<(u64, u64)>> {
        let (mut holes, mut covered) = (Vec::new(), 0);
        while covered < self.length {
            let next = self.blob.stream(0).page_after(snapshot, covered)?;
            let (end, size) = next.map_or((self.length, 0), |(end, Page(raw))| (end, raw.len() as u64));
            let start = end.saturating_sub(size).min(self.length);
            holes.extend((covered < start).then_some((covered, start)));
            covered = end;
        }
        Ok(holes)
    }

    pub fn window(self) -> Window {
        Window { bytes: self, start: 0, chunk: Vec::new() }
    }
}

/// Reads [`Bytes`] at any offset, keeping the last chunk.
pub struct Window {
    bytes: Bytes,
    start: u64,
    chunk: Vec<u8>,
}

impl Window {
    fn holds(&self, offset: u64) -> bool {
        (self.start..self.start + self.chunk.len() as u64).contains(&offset)
    }

    /// The bytes from `offset` to the end of their chunk. Empty past the end.
    pub fn at(&mut self, snapshot: &dyn Snapshot, offset: u64) -> Result<&[u8]> {
        if offset >= self.bytes.length {
            return Ok(&[]);
        }
        if !self.holds(offset) {
            let (end, Page(chunk)) =
                self.bytes.blob.stream(0).page_after(snapshot, offset)?.ok_or_else(missing)?;
            (self.start, self.chunk) = (end.saturating_sub(chunk.len() as u64), chunk);
        }
        if !self.holds(offset) {
            return Err(missing());
        }
        Ok(&self.chunk[(offset - self.start) as usize..])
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

/// One chunk of a stream of records.
pub struct Page(Vec<u8>);

impl Page {
    pub fn decode<T>(&self, decode: impl Fn(&[u8]) -> Result<T>) -> Result<Vec<T>> {
        self.records().map(|record| decode(record?)).collect()
    }

    pub fn records(&self) -> impl Iterator<Item = Result<&[u8]>> {
        let mut page = Decoder(&self.0);
        std::iter::from_fn(move || (!page.is_empty()).then(|| page.sized()))
    }
}

/// Gathers records into pages.
pub struct Pager {
    stream: Stream,
    page_count: u64,
    open: Vec<u8>,
    sealed: Vec<Chunk>,
}

impl Pager {
    /// Continues a stream that has `page_count` pages.
    pub fn new(stream: Stream, page_count: u64) -> Self {
        Self { stream, page_count, open: Vec::new(), sealed: Vec::new() }
    }

    pub fn push(&mut self, record: &[u8]) {
        put_sized(&mut self.open, record);
        if self.open.len() >= PAGE_BYTES {
            self.seal();
        }
    }

    /// The finished pages, once there are enough to be worth a transaction.
    pub fn take_full(&mut self) -> Option<Vec<Chunk>> {
        let size_bytes: usize = self.sealed.iter().map(Chunk::size_bytes).sum();
        (size_bytes >= WRITE_BYTES).then(|| std::mem::take(&mut self.sealed))
    }

    /// Adds the pages not yet taken to `chunks`, and returns how many the stream then has.
    pub fn finish(mut self, chunks: &mut Vec<Chunk>) -> u64 {
        if !self.open.is_empty() {
            self.seal();
        }
        chunks.append(&mut self.sealed);
        self.page_count
    }

    fn seal(&mut self) {
        self.sealed.push(self.stream.chunk(self.page_count, &self.open));
        self.page_count += 1;
        self.open.clear();
    }
}
