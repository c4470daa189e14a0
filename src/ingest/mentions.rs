//! Which ids each row of a source version speaks of, and where in the text it lies.
//!
//! Provenance cannot tell erasure that: a row that repeats the version before writes nothing, and one
//! that is set aside is never stored. So every submission leaves a list beside its text.

use foldhash::HashSet;

use super::blob::{Bytes, Chunk, Pager, Stream};
use super::publication::Batch;
use super::rows::Doubts;
use super::source::Published;
use super::submission::Submission;
use crate::error::Result;
use crate::graph::Id;
use crate::graph::codec::{Decoder, put_varint};
use crate::interrupt::Interrupt;
use crate::store::{Space, Store};

/// Half the size of an id. It is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl From<Id> for Fingerprint {
    fn from(id: Id) -> Self {
        Self(id.folded())
    }
}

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

/// The rows of one version that speak of some ids.
#[derive(Default)]
pub struct Findings {
    /// The rows' own ids, so also those of the relationships that end at one.
    pub ids: HashSet<Fingerprint>,
    /// Ascending and apart.
    pub spans: Vec<(u64, u64)>,
    /// The positions of the questions about them.
    pub questions: HashSet<usize>,
}

impl Findings {
    /// For a version that has lost some of its list: any of its text, and any question, may speak of the ids.
    pub fn everywhere(published: &Published, wanted: &HashSet<Fingerprint>) -> Self {
        let question_count = published.questions.as_ref().map_or(0, |questions| questions.numbers.len());
        Self {
            ids: wanted.clone(),
            spans: vec![(0, published.text.length)],
            questions: (0..question_count).collect(),
        }
    }

    /// No snapshot is held between pages.
    pub fn of(
        store: &dyn Store,
        space: Space,
        text: Bytes,
        wanted: &HashSet<Fingerprint>,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        let (mut found, mut after) = (Self::default(), 0);
        while let Some((number, page)) = stream(text).page_after(&*store.snapshot(space)?, after)? {
            interrupt.check()?;
            page.records().try_for_each(|record| found.offer(Decoder(record?), wanted))?;
            after = number;
        }
        found.spans.sort_unstable();
        found.spans.dedup_by(|next, last| {
            let touches = next.0 <= last.1;
            last.1 = if touches { last.1.max(next.1) } else { last.1 };
            touches
        });
        Ok(found)
    }

    fn offer(&mut self, mut row: Decoder<'_>, wanted: &HashSet<Fingerprint>) -> Result<()> {
        let (question, id_count) = (row.varint()? as usize, row.varint()? as usize);
        let ids = row.bytes(id_count.saturating_mul(size_of::<u64>()))?.as_chunks().0;
        let mut ids = ids.iter().map(|id| Fingerprint(u64::from_be_bytes(*id)));
        if ids.clone().any(|id| wanted.contains(&id)) {
            self.ids.extend(ids.next());
            self.questions.extend(question.checked_sub(1));
            while !row.is_empty() {
                let start = row.varint()?;
                self.spans.push((start, start.saturating_add(row.varint()?)));
            }
        }
        Ok(())
    }

    pub fn overlaps(&self, start: u64, end: u64) -> bool {
        self.spans.get(self.spans.partition_point(|span| span.1 <= start)).is_some_and(|span| span.0 < end)
    }
}
