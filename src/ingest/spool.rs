//! Temporary storage for the rows of a file, from their submission until they are published.
//!
//! A row whose dates are in question is stored with its valid time under each possible answer. The spool is then kept
//! after publishing, and an answer is carried out by reading those rows again with the chosen times.

use serde::{Deserialize, Serialize};

use super::blob::{Blob, Chunk, Page, Pager, Stream};
use crate::error::Result;
use crate::graph::codec::{Decoder, damaged, put_i64, put_varint};
use crate::graph::{Draft, Id};
use crate::store::{Space, Store};
use crate::time::{Span, ValidTime};

#[derive(Clone, Copy)]
pub enum Spooled {
    Nodes,
    Edges,
    /// The rows that the worker set aside.
    Letters,
    /// A hash of each node and edge that came without an id.
    Fingerprints,
    /// The [`id_hash`] of every node and edge that does not follow another of its id. They tell which ids have rows
    /// that lie apart, without reading the rows.
    IdHashes,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spool {
    pub blob: Blob,
    page_counts: [u64; 5],
}

impl Spool {
    pub fn new(blob: Blob) -> Self {
        Self { blob, page_counts: [0; 5] }
    }

    pub fn stream(self, part: Spooled) -> Stream {
        self.blob.stream(part as u32)
    }

    pub fn page_count(&self, part: Spooled) -> u64 {
        self.page_counts[part as usize]
    }

    /// Adds a record for each item. The pages go to `chunks`, which must be stored for `self` to hold.
    pub fn append<T>(
        &mut self,
        part: Spooled,
        items: impl IntoIterator<Item = T>,
        chunks: &mut Vec<Chunk>,
        mut encode: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (mut pager, mut record) = (Pager::new(self.stream(part), self.page_count(part)), Vec::new());
        for item in items {
            record.clear();
            encode(item, &mut record)?;
            pager.push(&record);
        }
        self.page_counts[part as usize] = pager.finish(chunks);
        Ok(())
    }

    /// From page `first` on. No snapshot is held between pages.
    pub fn pages(
        self,
        store: &dyn Store,
        space: Space,
        part: Spooled,
        first: u64,
    ) -> impl Iterator<Item = Result<Page>> + Clone {
        self.stream(part).pages(store, space, first..self.page_count(part))
    }
}

/// It is stored, so it must never change. Ids that share one only take a longer way.
pub fn id_hash(id: Id) -> u32 {
    (id.folded().wrapping_mul(Id::MIXER) >> 32) as u32
}

/// Appends to an encoded draft the span that it has under each option of a question.
pub fn put_doubt(record: &mut Vec<u8>, question: usize, spans: impl ExactSizeIterator<Item = Span>) {
    put_varint(record, question as u64);
    put_varint(record, spans.len() as u64);
    spans.flat_map(|span| [span.start, span.end]).for_each(|time| put_i64(record, time.0));
}

/// The draft with the spans of `choices`, which has an option or none for each question, and whether
/// `question` is about it.
pub fn decode_row(record: &[u8], choices: &[Option<u32>], question: Option<usize>) -> Result<(Draft, bool)> {
    const SPAN_BYTES: usize = 2 * size_of::<i64>();
    let mut record = Decoder(record);
    let (mut draft, mut is_asked_about) = (Draft::decode(&mut record)?, false);
    while !record.is_empty() {
        let (number, option_count) = (record.varint()? as usize, record.varint()? as usize);
        let spans = record.bytes(option_count.saturating_mul(SPAN_BYTES))?;
        is_asked_about |= question == Some(number);
        if let Some(Some(option)) = choices.get(number) {
            let span = spans.chunks(SPAN_BYTES).nth(*option as usize);
            let mut span = Decoder(span.ok_or_else(|| damaged("an option has no span"))?);
            draft.validity = Span { start: ValidTime(span.i64()?), end: ValidTime(span.i64()?) }.into();
        }
    }
    Ok((draft, is_asked_about))
}
