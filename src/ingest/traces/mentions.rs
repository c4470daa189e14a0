//! Which ids each row of a source version speaks of, and where in the text it lies.
//!
//! Provenance cannot tell that, since a row that repeats the version before writes nothing, and one that is set
//! aside is never stored. So every submission adds a block to a list beside its text. A place is written as its
//! distance from the one before, so that the list of a revised file is mostly the old one, and shares its bytes.

use super::leads::Fingerprint;
use crate::error::Result;
use crate::graph::Id;
use crate::graph::codec::{Decoder, put_difference, put_sized, put_varint};
use crate::graph::walker::Walker;
use crate::ingest::blob::{Bytes, Stream};
use crate::ingest::rows::{Batch, Doubts};
use crate::ingest::source::Published;
use crate::ingest::submission::Submission;

const LENGTH_BYTES: u64 = size_of::<u32>() as u64;

/// Format 1 kept the list in pages, with whole offsets.
pub fn format_1_pages(text: Bytes) -> Stream {
    text.blob.stream(1)
}

/// The block for one submission: its length, and a record for each row.
pub fn list(submission: &Submission, batch: &Batch, doubts: &Doubts) -> Vec<u8> {
    let (mut block, mut record, mut last_start) = (vec![0; LENGTH_BYTES as usize], Vec::new(), 0);
    let mut add = |ids: &[Id], spans: &[u32], doubt: Option<&Vec<u8>>| {
        record.clear();
        // A doubt starts with the number of its question.
        let question = doubt.and_then(|doubt| Decoder(doubt).varint().ok());
        put_varint(&mut record, question.map_or(0, |number| number + 1));
        put_varint(&mut record, ids.len() as u64);
        ids.iter().for_each(|id| record.extend(Fingerprint::from(*id).0.to_be_bytes()));
        for span in spans.iter().map(|index| &submission.spans[*index as usize]) {
            put_difference(&mut record, span.start, std::mem::replace(&mut last_start, span.start));
            put_varint(&mut record, span.end.saturating_sub(span.start));
        }
        put_sized(&mut block, &record);
    };
    for (index, (draft, node)) in batch.nodes.iter().zip(&submission.nodes).enumerate() {
        add(&[draft.id], &node.spans, doubts.nodes.get(&index));
    }
    for (draft, edge) in batch.edges.iter().zip(&submission.edges) {
        let [from, to] = draft.ends.unwrap_or([draft.id; 2]);
        add(&[draft.id, from, to], &edge.spans, None);
    }
    submission
        .set_aside
        .iter()
        .for_each(|row| add(&[&row.ids, row.repeats.as_slice()].concat(), &[row.span], None));
    let length = (block.len() as u64 - LENGTH_BYTES) as u32;
    block[..LENGTH_BYTES as usize].copy_from_slice(&length.to_be_bytes());
    block
}

/// Gives every row of a version, with no snapshot held for long.
pub fn each(walker: Walker<'_>, published: &Published, mut each: impl FnMut(&Mention<'_>)) -> Result<()> {
    let mut give = |record: &[u8], last_start: Option<&mut u64>| {
        Mention::decode(record, last_start).map(|mention| each(&mention))
    };
    walker.read(0, |snapshot, after, _| {
        let Some((number, page)) = format_1_pages(published.text).page_after(snapshot, *after)? else {
            return Ok(true);
        };
        *after = number;
        page.records().try_for_each(|record| give(record?, None)).map(|()| false)
    })?;
    let mut window = published.mentions().window();
    let blocks = walker.read(0, |snapshot, offset, _| {
        if *offset >= published.mention_bytes {
            return Ok(true);
        }
        let start = *offset + LENGTH_BYTES;
        *offset = start + u64::from(Decoder(&window.read(snapshot, *offset, start)?).u32()?);
        let block = window.read(snapshot, start, *offset)?;
        let (mut records, mut last_start) = (Decoder(&block), 0);
        while !records.is_empty() {
            give(records.sized()?, Some(&mut last_start))?;
        }
        Ok(false)
    });
    blocks.map(drop)
}

/// One row.
pub struct Mention<'a> {
    /// The position of the question about it.
    pub question: Option<usize>,
    ids: &'a [[u8; 8]],
    /// The starts and ends of its places in the text.
    pub spans: smallvec::SmallVec<[(u64, u64); 1]>,
}

impl<'a> Mention<'a> {
    fn decode(record: &'a [u8], mut last_start: Option<&mut u64>) -> Result<Self> {
        let mut record = Decoder(record);
        let (question, id_count) = (record.varint()? as usize, record.varint()? as usize);
        let ids = record.bytes(id_count.saturating_mul(size_of::<u64>()))?.as_chunks().0;
        let mut spans = smallvec::SmallVec::new();
        while !record.is_empty() {
            let start = match &mut last_start {
                Some(last) => {
                    **last = record.difference(**last)?;
                    **last
                }
                None => record.varint()?,
            };
            spans.push((start, start.saturating_add(record.varint()?)));
        }
        Ok(Self { question: question.checked_sub(1), ids, spans })
    }

    /// Its own id comes first.
    pub fn ids(&self) -> impl Iterator<Item = Fingerprint> {
        self.ids.iter().map(|id| Fingerprint(u64::from_be_bytes(*id)))
    }
}
