//! Data too large for one value: a source's bytes and text, and the rows that wait to be published.
//!
//! A blob has numbered streams, and a stream is a run of compressed chunks, each under a key of its
//! own. So a blob is written in many short transactions and read with no snapshot held for long.
//! A stream of *bytes* files each chunk under the offset at which it ends. A stream of *records*
//! files them in numbered pages.
//!
//! A chunk of bytes may be a *delta*: it is compressed with a span of another blob, its *base*, as the dictionary, and
//! so takes next to no room where the two agree. Reading it reads that span too. [`sharing`](super::sharing) chooses
//! the bases. Before a span is changed or dropped, the deltas that need it must be [unshared](Bytes::unshare).

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use telha_contracts::Reason;

use crate::error::Result;
use crate::graph::codec::{Decoder, Key, damaged, put_sized, put_varint};
use crate::graph::tag;
use crate::graph::walker::Budget;
use crate::store::{Scan, Snapshot, Space, Store, Transaction, Value};

/// Small, since showing one row's text unpacks a whole chunk.
const CHUNK_BYTES: usize = 64 * 1024;
const PAGE_BYTES: usize = 256 * 1024;
/// No chunk is larger. A damaged length must not be allocated.
const LARGEST_CHUNK_BYTES: usize = 16 << 20;
/// Starts a delta, where any other chunk has its length.
const DELTA_MARK: [u8; 4] = [0xFF; 4];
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
        Chunk::new(self.prefix().u64(position), raw)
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
        let page = |(number, packed): (u64, Value<'_>)| Ok((number, Page(unpack_chunk(&packed)?)));
        self.packed_after(snapshot, number)?.map(page).transpose()
    }

    fn packed_after(self, snapshot: &dyn Snapshot, position: u64) -> Result<Option<(u64, Value<'_>)>> {
        let entry = snapshot.scan(self.after(position).limit(1)).next().transpose()?;
        entry.map(|(key, packed)| Ok((Decoder::last_word(&key).u64()?, packed))).transpose()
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
    /// A delta's bytes, in case its base goes before it is stored.
    unshared: Option<Vec<u8>>,
}

impl Chunk {
    pub fn new(key: Key, raw: &[u8]) -> Self {
        Self { key, packed: lz4_flex::block::compress_prepend_size(raw), unshared: None }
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

pub(super) fn unpack_chunk(packed: &[u8]) -> Result<Vec<u8>> {
    unpack_with(packed, &[])
}

fn unpack_with(packed: &[u8], dictionary: &[u8]) -> Result<Vec<u8>> {
    let unpacked = match lz4_flex::block::uncompressed_size(packed).map_err(damaged)? {
        (size, _) if size > LARGEST_CHUNK_BYTES => return Err(damaged("a chunk is too large")),
        (size, rest) if dictionary.is_empty() => lz4_flex::block::decompress(rest, size),
        (size, rest) => lz4_flex::block::decompress_with_dict(rest, size, dictionary),
    };
    unpacked.map_err(damaged)
}

fn missing() -> crate::Error {
    damaged("a chunk is missing")
}

/// The bytes `[start, end)` that a delta needs, from the stream of its own number in another blob.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub blob: Blob,
    pub start: u64,
    pub end: u64,
}

struct Delta<'a> {
    reference: Reference,
    /// Of its own bytes. LZ4 would not notice a base that has changed.
    checksum: u32,
    packed: &'a [u8],
}

impl<'a> Delta<'a> {
    /// `None` for a chunk that stands alone.
    fn decode(chunk: &'a [u8]) -> Result<Option<Self>> {
        let Some(mut rest) = chunk.strip_prefix(&DELTA_MARK).map(Decoder) else { return Ok(None) };
        let (blob, start) = (Blob(uuid::Uuid::from_bytes(rest.array()?)), rest.varint()?);
        let end = start.saturating_add(rest.varint()?.min(LARGEST_CHUNK_BYTES as u64));
        Ok(Some(Self { reference: Reference { blob, start, end }, checksum: rest.u32()?, packed: rest.0 }))
    }
}

/// A stream of bytes.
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

    pub(super) fn chunks(self) -> Stream {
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
    pub(super) fn append_delta(&mut self, raw: &[u8], base: Blob, start: u64, dictionary: &[u8]) -> Chunk {
        let mut packed = [&DELTA_MARK[..], base.0.as_bytes()].concat();
        put_varint(&mut packed, start);
        put_varint(&mut packed, dictionary.len() as u64);
        packed.extend(crc32fast::hash(raw).to_be_bytes());
        packed.extend(lz4_flex::block::compress_prepend_size_with_dict(raw, dictionary));
        self.length += raw.len() as u64;
        Chunk { key: self.chunks().prefix().u64(self.length), packed, unshared: Some(raw.to_vec()) }
    }

    /// Stores some deltas again so that they stand alone: those whose reference `is_at_risk`. Their bytes stay the
    /// same, so this can be done at any time. True once all after the key `after` have been seen.
    pub fn unshare(
        self,
        transaction: &mut Transaction<'_>,
        after: &mut Vec<u8>,
        budget: &mut Budget,
        is_at_risk: impl Fn(Reference) -> bool,
    ) -> Result<bool> {
        let (base, mut window) = (transaction.base(), self.window());
        for entry in base.scan(Scan::prefix(self.chunks().prefix()).after(after)) {
            if budget.is_spent() {
                return Ok(false);
            }
            let (key, packed) = entry?;
            budget.spend(1, packed.len());
            if Delta::decode(&packed)?.is_some_and(|delta| is_at_risk(delta.reference)) {
                let raw = window.unpack(base, &packed)?;
                budget.spend(0, raw.len());
                transaction.put(&key, &lz4_flex::block::compress_prepend_size(&raw));
            }
            *after = key.into_owned();
        }
        Ok(true)
    }

    /// In a store that was damaged: deletes the deltas that can no longer be read, which leaves holes.
    pub fn drop_unreadable(self, transaction: &mut Transaction<'_>) -> Result<()> {
        let (base, mut window) = (transaction.base(), self.window());
        for entry in base.scan(Scan::prefix(self.chunks().prefix())) {
            let (key, packed) = entry?;
            match window.unpack(base, &packed) {
                Err(error) if error.reason() == Reason::DataDamaged => transaction.delete(&key),
                unpacked => drop(unpacked?),
            }
        }
        Ok(())
    }

    /// Removes what an append that was broken off left past the end.
    pub fn trim(self, transaction: &mut Transaction<'_>) -> Result<()> {
        for entry in transaction.base().scan(self.chunks().after(self.length)) {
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
        let (stream, mut window) = (self.chunks(), self.window());
        for _ in 0..WRITE_BYTES / CHUNK_BYTES {
            let spans = &spans[spans.partition_point(|span| span.1 <= offset)..];
            let Some((first, _)) = spans.first() else { return Ok(None) };
            let Some((end, mut raw)) = window.chunk_after(transaction.base(), offset.max(*first))? else {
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
        let (mut holes, mut covered, mut window) = (Vec::new(), 0, self.window());
        while covered < self.length {
            let next = window.chunk_after(snapshot, covered)?;
            let (end, size) = next.map_or((self.length, 0), |(end, raw)| (end, raw.len() as u64));
            let start = end.saturating_sub(size).min(self.length);
            holes.extend((covered < start).then_some((covered, start)));
            covered = end;
        }
        Ok(holes)
    }

    pub fn window(self) -> Window {
        Window { bytes: self, start: 0, held: Vec::new(), base: None }
    }
}

/// Reads [`Bytes`] at any offset, keeping what it has last unpacked.
pub struct Window {
    bytes: Bytes,
    start: u64,
    held: Vec<u8>,
    /// On the base of the last delta.
    base: Option<Box<Window>>,
}

impl Window {
    /// The first chunk that ends after `offset`, and where it ends.
    fn chunk_after(&mut self, snapshot: &dyn Snapshot, offset: u64) -> Result<Option<(u64, Vec<u8>)>> {
        let chunk = self.bytes.chunks().packed_after(snapshot, offset)?;
        chunk.map(|(end, packed)| Ok((end, self.unpack(snapshot, &packed)?))).transpose()
    }

    fn unpack(&mut self, snapshot: &dyn Snapshot, chunk: &[u8]) -> Result<Vec<u8>> {
        let Some(Delta { reference, checksum, packed }) = Delta::decode(chunk)? else {
            return unpack_chunk(chunk);
        };
        // A base is of an earlier generation, so even damaged references cannot lead in a circle.
        let generation =
            self.bytes.generation.checked_sub(1).ok_or_else(|| damaged("a delta has no base"))?;
        let bytes = Bytes { blob: reference.blob, length: u64::MAX, generation, ..self.bytes };
        self.base.take_if(|base| base.bytes != bytes);
        let base = self.base.get_or_insert_with(|| bytes.window().into());
        let raw = unpack_with(packed, base.span(snapshot, reference.start, reference.end)?)?;
        (crc32fast::hash(&raw) == checksum)
            .then_some(raw)
            .ok_or_else(|| damaged("a delta's base has changed"))
    }

    /// The bytes `[start, end)`, which must exist. Spans that overlap and move on unpack each chunk once.
    pub(super) fn span(&mut self, snapshot: &dyn Snapshot, start: u64, end: u64) -> Result<&[u8]> {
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
