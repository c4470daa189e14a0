//! Where a release has the rows that it did not change.
//!
//! An unchanged row gets no new version, so its stored provenance still cites the release that first wrote it. Each later
//! release keeps a [`Table`] of *moves*, from such a citation to the row's place in its own text. A read looks up the
//! release that is live at its times, and shows that place instead.
//!
//! A move leads straight from the stored citation, so a lookup costs the same however many releases lie between. The
//! table is sorted by slot, which is mostly the order of the file. Each move is then much like the one before, and
//! takes two or three bytes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::blob::{Blob, Chunk, put_chunks, unpack_chunk};
use super::submission::{Locator, TextSpan};
use crate::error::Result;
use crate::graph::codec::{Decoder, Key, damaged, put_difference, put_sized};
use crate::graph::{Body, Id, Provenance, Slot};
use crate::store::{Scan, Snapshot, Transaction};

/// Few, since one lookup reads a whole page.
const MOVES_PER_PAGE: usize = 64;
const PAGE_BYTES: usize = 64 * 1024;
const SORTED_AT_ONCE_BYTES: usize = 32 << 20;
const CACHED_BYTES: usize = 16 << 20;

/// A stored row, known by the start of its first span in the version that it cites.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Citation {
    pub slot: u64,
    pub version: u64,
    pub start: u64,
}

impl Citation {
    pub fn new(slot: Slot, first: &Provenance) -> Self {
        Self { slot: slot.0, version: first.source_version, start: first.start }
    }

    /// `None` for a body that no source wrote.
    pub fn of(slot: Slot, body: &Body<'_>) -> Result<Option<Self>> {
        Ok(body.first_place()?.map(|[version, start]| Self { slot: slot.0, version, start }))
    }
}

pub type Spans = SmallVec<[TextSpan; 1]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: Citation,
    pub to: Spans,
}

impl Move {
    /// For a row that says the same as a `stored` version.
    pub fn between(slot: Slot, stored: &Body<'_>, row: &Body<'_>) -> Result<Option<Self>> {
        let spans = row.provenance()?.into_iter().filter(Provenance::is_in_text);
        let to = spans.map(|span| TextSpan {
            start: span.start,
            end: span.end,
            locator: Locator::of(span.locator_json),
        });
        Ok(Citation::of(slot, stored)?.map(|from| Self { from, to: to.collect() }))
    }

    /// The new place, as the provenance of `version`.
    pub fn provenance(&self, source_id: Id, source_version: u64) -> Vec<Provenance> {
        self.to.iter().map(|span| span.provenance(source_id, source_version)).collect()
    }

    fn size_bytes(&self) -> usize {
        let json_bytes =
            |span: &TextSpan| if let Locator::Json(json) = &span.locator { json.len() } else { 0 };
        size_of::<Self>() + self.to.iter().map(|span| size_of::<TextSpan>() + json_bytes(span)).sum::<usize>()
    }
}

/// Writes rows of up to eight numbers as a byte that says which differ from the row before, and those differences.
#[derive(Clone, Copy)]
pub struct Differences<const N: usize>([u64; N]);

impl<const N: usize> Default for Differences<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Differences<N> {
    pub fn put(&mut self, out: &mut Vec<u8>, row: [u64; N]) {
        let mask = out.len();
        out.push(0);
        for index in (0..N).filter(|index| row[*index] != self.0[*index]) {
            out[mask] |= 1 << index;
            put_difference(out, row[index], self.0[index]);
        }
        self.0 = row;
    }

    pub fn take(&mut self, bytes: &mut Decoder<'_>) -> Result<[u64; N]> {
        let mask = bytes.u8()?;
        for index in (0..N).filter(|index| mask >> index & 1 == 1) {
            self.0[index] = bytes.difference(self.0[index])?;
        }
        Ok(self.0)
    }
}

/// Writes or reads a sequence of moves. Each span is a row of numbers that stay the same along a table's rows.
#[derive(Default)]
pub struct Coder {
    numbers: Differences<7>,
    slot: u64,
    end: u64,
    line: u64,
}

// What a row of numbers stands for
const NO_SPAN: u64 = 0;
const NO_LOCATOR: u64 = 1;
const LINE: u64 = 2;
const JSON: u64 = 3;
/// Added if the move has more spans.
const GOES_ON: u64 = 4;

impl Coder {
    pub fn put(&mut self, out: &mut Vec<u8>, Move { from, to }: &Move) {
        for index in 0..to.len().max(1) {
            let (start, end) = to.get(index).map_or((0, 0), |span| (span.start, span.end));
            let locator = to.get(index).map(|span| &span.locator);
            let (shape, line) = match locator {
                None => (NO_SPAN, self.line),
                Some(Locator::None) => (NO_LOCATOR, self.line),
                Some(Locator::Line(line)) => (LINE, *line),
                Some(Locator::Json(_)) => (JSON, self.line),
            };
            let row = [
                shape + if index + 1 < to.len() { GOES_ON } else { 0 },
                from.slot.wrapping_sub(self.slot),
                from.version,
                start.wrapping_sub(from.start),
                start.wrapping_sub(self.end),
                end.wrapping_sub(start),
                line.wrapping_sub(self.line),
            ];
            self.numbers.put(out, row);
            (self.slot, self.end, self.line) = (from.slot, end, line);
            if let Some(Locator::Json(json)) = locator {
                put_sized(out, json);
            }
        }
    }

    pub fn take(&mut self, bytes: &mut Decoder<'_>) -> Result<Move> {
        let mut to = SmallVec::new();
        loop {
            let [shape, slots, version, shift, gap, length, lines] = self.numbers.take(bytes)?;
            let start = self.end.wrapping_add(gap);
            (self.slot, self.end, self.line) =
                (self.slot.wrapping_add(slots), start.wrapping_add(length), self.line.wrapping_add(lines));
            let locator = match shape % GOES_ON {
                NO_SPAN => None,
                NO_LOCATOR => Some(Locator::None),
                LINE => Some(Locator::Line(self.line)),
                _ => Some(Locator::Json(bytes.sized()?.into())),
            };
            to.extend(locator.map(|locator| TextSpan { start, end: self.end, locator }));
            if shape < GOES_ON {
                return Ok(Move {
                    from: Citation { slot: self.slot, version, start: start.wrapping_sub(shift) },
                    to,
                });
            }
        }
    }
}

/// Stores a page again with other moves.
pub fn put_page(transaction: &mut Transaction<'_>, key: &[u8], moves: &[Move]) {
    let (mut page, mut coder) = (Vec::new(), Coder::default());
    moves.iter().for_each(|one| coder.put(&mut page, one));
    put_chunks(transaction, &[Chunk::new(Key::new(key[0]).bytes(&key[1..]), &page)]);
}

pub fn decode_page(packed: &[u8]) -> Result<Vec<Move>> {
    let (page, mut coder, mut moves) =
        (unpack_chunk(packed)?, Coder::default(), Vec::with_capacity(MOVES_PER_PAGE));
    let mut page = Decoder(&page);
    while !page.is_empty() {
        moves.push(coder.take(&mut page)?);
    }
    Ok(moves)
}

/// One release's moves. They are sorted in a few *runs*, each a stream of pages filed under their last citation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Table {
    pub blob: Blob,
    run_count: u32,
}

impl Table {
    pub fn pages(self) -> Scan {
        Scan::prefix(self.blob.prefix())
    }

    fn key(self, run: u32, Citation { slot, version, start }: Citation) -> Key {
        self.blob.stream(run).prefix().u64(slot).u64(version).u64(start)
    }
}

/// Builds a table in bounded memory, from moves in any order.
pub struct TableWriter {
    table: Table,
    unsorted: Vec<Move>,
    unsorted_bytes: usize,
    last: Option<Citation>,
}

impl Default for TableWriter {
    fn default() -> Self {
        let table = Table { blob: Blob::generate(), run_count: 0 };
        Self { table, unsorted: Vec::new(), unsorted_bytes: 0, last: None }
    }
}

impl TableWriter {
    /// Makes room for about this many moves, and a few more.
    pub fn reserve(&mut self, count: usize) {
        self.unsorted.reserve((count + count / 8).min(SORTED_AT_ONCE_BYTES / size_of::<Move>()));
    }

    pub fn push(&mut self, one: Move) {
        self.unsorted_bytes += one.size_bytes();
        self.unsorted.push(one);
    }

    pub fn is_full(&self) -> bool {
        self.unsorted_bytes >= SORTED_AT_ONCE_BYTES
    }

    /// The pages for the moves so far. They must be stored for the [`table`](Self::table) to hold.
    pub fn take_pages(&mut self) -> Vec<Chunk> {
        // Of equal rows, the later one counts.
        self.unsorted.sort_by_key(|one| (one.from, Reverse(one.to.first().map(|span| span.start))));
        self.unsorted.dedup_by_key(|one| one.from);
        let Some(first) = self.unsorted.first() else { return Vec::new() };
        self.table.run_count += u32::from(self.last.is_none_or(|last| last >= first.from));
        let (mut pages, mut page, mut coder) = (Vec::new(), Vec::new(), Coder::default());
        for moves in self.unsorted.chunks(MOVES_PER_PAGE) {
            for (index, one) in moves.iter().enumerate() {
                coder.put(&mut page, one);
                if index + 1 == moves.len() || page.len() >= PAGE_BYTES {
                    pages.push(Chunk::new(self.table.key(self.table.run_count - 1, one.from), &page));
                    page.clear();
                    (coder, self.last) = (Coder::default(), Some(one.from));
                }
            }
        }
        self.unsorted.clear();
        self.unsorted_bytes = 0;
        pages
    }

    /// `None` if nothing has moved.
    pub fn table(&self) -> Option<Table> {
        (self.table.run_count > 0).then_some(self.table)
    }
}

/// Stores a table that fits one transaction.
pub fn store(transaction: &mut Transaction<'_>, moves: Vec<Move>) -> Option<Table> {
    let mut writer = TableWriter { unsorted: moves, ..TableWriter::default() };
    put_chunks(transaction, &writer.take_pages());
    writer.table()
}

/// Looks moves up for one read, and keeps the pages that it has fetched.
#[derive(Default)]
pub struct Finder {
    runs: HashMap<(Table, u32), Run>,
    cached_bytes: usize,
}

/// By the last citation that each page answers for: the first one, and the moves.
type Run = BTreeMap<Citation, (Citation, Vec<Move>)>;

impl Finder {
    pub fn find(&mut self, snapshot: &dyn Snapshot, table: Table, from: Citation) -> Result<Option<&Move>> {
        self.fetch(snapshot, &[(table, from)])?;
        let mut pages = (0..table.run_count).filter_map(|run| self.page(table, run, from));
        Ok(pages.find_map(|moves| Some(&moves[moves.binary_search_by_key(&from, |one| one.from).ok()?])))
    }

    /// Fetches the pages for many lookups in one round trip. Of neighbours, it takes only one for each page.
    pub fn fetch(&mut self, snapshot: &dyn Snapshot, wanted: &[(Table, Citation)]) -> Result<()> {
        if self.cached_bytes > CACHED_BYTES {
            *self = Self::default();
        }
        let (mut lacking, mut neighbourhoods) = (Vec::new(), HashSet::default());
        for &(table, from) in wanted {
            for run in (0..table.run_count).filter(|run| self.page(table, *run, from).is_none()) {
                if neighbourhoods.insert((table, run, from.slot / (MOVES_PER_PAGE as u64 / 2))) {
                    lacking.push((table, run, from));
                }
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        let seek = |&(table, run, from): &(Table, u32, Citation)| {
            Scan { start: table.key(run, from).to_vec(), ..Scan::prefix(table.blob.stream(run).prefix()) }
                .limit(1)
        };
        let pages = snapshot.scan_many(lacking.iter().map(seek).collect())?;
        for ((table, run, from), page) in lacking.into_iter().zip(pages) {
            let (last, moves) = match page.first() {
                Some((key, packed)) => (last_citation(key)?, decode_page(packed)?),
                None => (Citation { slot: u64::MAX, ..Citation::default() }, Vec::new()),
            };
            let first = moves.first().map_or(from, |first| first.from.min(from));
            self.cached_bytes += moves.iter().map(Move::size_bytes).sum::<usize>();
            let known = self.runs.entry((table, run)).or_default().entry(last).or_insert((first, moves));
            known.0 = known.0.min(first);
        }
        Ok(())
    }

    fn page(&self, table: Table, run: u32, from: Citation) -> Option<&[Move]> {
        let (_, (first, moves)) = self.runs.get(&(table, run))?.range(from..).next()?;
        (*first <= from).then_some(moves)
    }
}

fn last_citation(key: &[u8]) -> Result<Citation> {
    let mut end = Decoder(key.last_chunk::<24>().ok_or_else(|| damaged("a page of moves has a short key"))?);
    Ok(Citation { slot: end.u64()?, version: end.u64()?, start: end.u64()? })
}
