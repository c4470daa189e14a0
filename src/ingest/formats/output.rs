//! Gathers a reader's text and rows into submissions of a modest size.

use smallvec::smallvec;

use super::inferred::Inferred;
use crate::error::{Error, Result};
use crate::graph::Id;
use crate::ingest::submission::{Edge, Locator, Node, SetAside, Submission, TextSpan, Times};
use crate::json::Properties;

const BATCH_WRITES: usize = 4_000;
const BATCH_BYTES: usize = 2 << 20;
const NOTES_SHOWN: usize = 20;

pub struct Output<'a> {
    submit: &'a mut dyn FnMut(Submission) -> Result<()>,
    pub batch: Submission,
    batch_bytes: usize,
    text_bytes: u64,
    notes: Vec<String>,
    pub rows: u64,
    pub inferred: Inferred,
}

impl<'a> Output<'a> {
    pub fn new(submit: &'a mut dyn FnMut(Submission) -> Result<()>) -> Self {
        Self {
            submit,
            batch: Submission::default(),
            batch_bytes: 0,
            text_bytes: 0,
            notes: Vec::new(),
            rows: 0,
            inferred: Inferred::default(),
        }
    }

    /// Tells the user of a choice that was made for them.
    pub fn note(&mut self, note: String) {
        if self.notes.len() < NOTES_SHOWN {
            self.notes.push(note);
        }
    }

    /// The length of the source's text so far.
    pub fn text_bytes(&self) -> u64 {
        self.text_bytes
    }

    /// Appends to the source's text. A full batch leaves first, so a row stays with its text.
    pub fn text(&mut self, text: &str) -> Result<()> {
        let writes = self.batch.nodes.len() + self.batch.edges.len() + self.batch.set_aside.len();
        if writes >= BATCH_WRITES || self.batch_bytes >= BATCH_BYTES {
            let next = Submission {
                seq: self.batch.seq + 1,
                text: String::with_capacity(self.batch.text.len() + self.batch.text.len() / 8),
                spans: Vec::with_capacity(self.batch.spans.len()),
                nodes: Vec::with_capacity(self.batch.nodes.len()),
                edges: Vec::with_capacity(self.batch.edges.len()),
                ..Submission::default()
            };
            self.batch_bytes = 0;
            (self.submit)(Submission { partial: true, ..std::mem::replace(&mut self.batch, next) })?;
        }
        self.batch.text.push_str(text);
        self.batch_bytes += text.len();
        self.text_bytes += text.len() as u64;
        Ok(())
    }

    /// Appends a row's text, and gives the index of a span over its first `length` bytes.
    pub fn row(&mut self, text: &str, length: usize, line: u64) -> Result<u32> {
        let start = self.text_bytes;
        self.text(text)?;
        self.rows += 1;
        Ok(self.span(start, start + length as u64, line))
    }

    pub fn span(&mut self, start: u64, end: u64, line: u64) -> u32 {
        self.batch.spans.push(TextSpan { start, end, locator: Locator::Line(line) });
        self.batch.spans.len() as u32 - 1
    }

    pub fn node(&mut self, id: Id, label: &str, properties: Properties, times: Times, span: u32) -> u32 {
        if self.batch.labels.last().is_none_or(|last| last[0] != label) {
            self.batch.labels.push(vec![label.to_owned()]);
        }
        let (id, labels, spans) = (Some(id), self.batch.labels.len() as u32 - 1, smallvec![span]);
        let node = Node { id, labels, properties, vectors: Default::default(), times, spans };
        self.batch_bytes += node.properties.json().0.len();
        self.batch.nodes.push(node);
        self.batch.nodes.len() as u32 - 1
    }

    pub fn edge(&mut self, edge: Edge) {
        self.batch_bytes += edge.properties.json().0.len();
        self.batch.edges.push(edge);
    }

    pub fn set_aside(&mut self, span: u32, why: &Error, ids: Vec<Id>) {
        self.batch.set_aside.push(SetAside { reason: why.to_string(), span, ids, repeats: None });
    }

    pub fn set_aside_repeat(&mut self, span: u32, reason: String, id: Id) {
        self.batch.set_aside.push(SetAside { reason, span, ids: Vec::new(), repeats: Some(id) });
    }

    pub fn finish(mut self) -> Result<()> {
        self.batch.stats.insert("rows".into(), self.rows.into());
        if !self.notes.is_empty() {
            self.batch.stats.insert("notes".into(), self.notes.into());
        }
        self.batch.inferred_json = self.inferred.to_json()?;
        (self.submit)(self.batch)
    }
}
