//! A stream of records, in numbered pages.

use super::chunks::{Chunk, Stream, WRITE_BYTES, missing, put_chunks, unpack_chunk};
use crate::error::Result;
use crate::graph::codec::{Decoder, put_sized};
use crate::store::{Snapshot, Space, Store, Transaction, Value};

const PAGE_BYTES: usize = 256 * 1024;

impl Stream {
    /// `None` once the blob has been discarded.
    pub fn page(self, snapshot: &dyn Snapshot, number: u64) -> Result<Option<Page>> {
        snapshot.get(&self.prefix().u64(number))?.map(|packed| unpack_chunk(&packed).map(Page)).transpose()
    }

    /// The first page with a higher number, for a stream whose numbers have gaps.
    pub fn page_after(self, snapshot: &dyn Snapshot, number: u64) -> Result<Option<(u64, Page)>> {
        let page = |(number, packed): (u64, Value<'_>)| Ok((number, Page(unpack_chunk(&packed)?)));
        self.packed_after(snapshot, number)?.map(page).transpose()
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
