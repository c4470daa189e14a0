//! Which ids each row of a source version speaks of, and where in the text it lies.
//!
//! Provenance cannot tell that, since a row that repeats the version before writes nothing, and one that is set
//! aside is never stored. So every submission leaves a list beside its text.

use super::leads::Fingerprint;
use crate::error::Result;
use crate::graph::Id;
use crate::graph::codec::{Decoder, put_varint};
use crate::ingest::blob::{Bytes, Chunk, Pager, Stream};
use crate::ingest::rows::{Batch, Doubts};
use crate::ingest::submission::Submission;

/// The list of the version with this text. Each of its records is a [`Mention`].
pub fn stream(text: Bytes) -> Stream {
    text.blob.stream(1)
}

/// Adds the pages for one submission to `chunks`.
pub fn list(text: Bytes, submission: &Submission, batch: &Batch, doubts: &Doubts, chunks: &mut Vec<Chunk>) {
    let (mut pager, mut record) =
        (Pager::new(stream(text), (u64::from(submission.seq) << 32) + 1), Vec::new());
    let mut add = |ids: &[Id], spans: &[u32], doubt: Option<&Vec<u8>>| {
        record.clear();
        // A doubt starts with the number of its question.
        let question = doubt.and_then(|doubt| Decoder(doubt).varint().ok());
        put_varint(&mut record, question.map_or(0, |number| number + 1));
        put_varint(&mut record, ids.len() as u64);
        ids.iter().for_each(|id| record.extend(Fingerprint::from(*id).0.to_be_bytes()));
        for span in spans.iter().map(|index| &submission.spans[*index as usize]) {
            put_varint(&mut record, span.start);
            put_varint(&mut record, span.end.saturating_sub(span.start));
        }
        pager.push(&record);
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
    pager.finish(chunks);
}

/// One row.
pub struct Mention<'a> {
    /// The position of the question about it.
    pub question: Option<usize>,
    ids: &'a [[u8; 8]],
    spans: Decoder<'a>,
}

impl<'a> Mention<'a> {
    pub fn decode(record: &'a [u8]) -> Result<Self> {
        let mut record = Decoder(record);
        let (question, id_count) = (record.varint()? as usize, record.varint()? as usize);
        let ids = record.bytes(id_count.saturating_mul(size_of::<u64>()))?.as_chunks().0;
        Ok(Self { question: question.checked_sub(1), ids, spans: record })
    }

    /// Its own id comes first.
    pub fn ids(&self) -> impl Iterator<Item = Fingerprint> {
        self.ids.iter().map(|id| Fingerprint(u64::from_be_bytes(*id)))
    }

    /// The starts and ends of its places in the text.
    pub fn spans(&self) -> Result<Vec<(u64, u64)>> {
        let (mut encoded, mut spans) = (self.spans, Vec::new());
        while !encoded.is_empty() {
            let start = encoded.varint()?;
            spans.push((start, start.saturating_add(encoded.varint()?)));
        }
        Ok(spans)
    }
}
