//! A record or relationship, checked and encoded, before any commit has placed it.

use super::codec::{Decoder, put_i64, put_sized};
use super::vectors::Vectors;
use super::{Body, Id, Kind, Label, Provenance};
use crate::error::{Error, Result};
use crate::json::Properties;
use crate::limits;
use crate::time::{SourceTime, Span, TxTime, ValidTime};

/// A span as a writer gives it. With no start it begins at the commit; with no end it is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Validity {
    pub start: Option<ValidTime>,
    pub end: Option<ValidTime>,
}

impl Validity {
    pub fn at_commit(self, tx: TxTime) -> Result<Span> {
        Span::new(self.start.unwrap_or(ValidTime(tx.0)), self.end.unwrap_or(ValidTime::MAX))
    }
}

impl From<Span> for Validity {
    fn from(span: Span) -> Self {
        Self { start: Some(span.start), end: span.closed_end() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draft {
    pub id: Id,
    /// A relationship's `from` and `to`.
    pub ends: Option<[Id; 2]>,
    pub validity: Validity,
    pub source_time: Option<SourceTime>,
    /// For a file's row: one with a later source time covers it, so it shows only at the source times before that.
    pub is_superseded: bool,
    /// An encoded [`Body`].
    pub body: Vec<u8>,
}

impl Draft {
    /// A draft that holds from the commit on, until [`during`](Self::during) says otherwise.
    pub fn record(
        id: Id,
        labels: &[impl AsRef<str>],
        properties: &Properties,
        provenance: &[Provenance],
    ) -> Result<Self> {
        if labels.is_empty() {
            return Err(Error::input("a record needs at least one label"));
        }
        Ok(Self::new(id, None, Body::encode(distinct_labels(labels)?, properties, provenance)))
    }

    pub fn relationship(
        id: Id,
        relationship_type: &str,
        ends: [Id; 2],
        properties: &Properties,
        provenance: &[Provenance],
    ) -> Result<Self> {
        Label::check_name("relationship type", relationship_type)?;
        Ok(Self::new(id, Some(ends), Body::encode([relationship_type], properties, provenance)))
    }

    fn new(id: Id, ends: Option<[Id; 2]>, body: Vec<u8>) -> Self {
        Self { id, ends, validity: Validity::default(), source_time: None, is_superseded: false, body }
    }

    #[must_use]
    pub fn during(self, validity: Validity, source_time: Option<SourceTime>) -> Self {
        Self { validity, source_time, ..self }
    }

    #[must_use]
    pub fn with_vectors(mut self, vectors: &Vectors) -> Self {
        vectors.add_to(&mut self.body, None);
        self
    }

    pub fn kind(&self) -> Kind {
        if self.ends.is_some() { Kind::Relationship } else { Kind::Record }
    }

    /// Appends a form that [`decode`](Self::decode) reads back, one draft after another.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let times = [
            self.validity.start.map(|time| time.0),
            self.validity.end.map(|time| time.0),
            self.source_time.map(|time| time.0),
        ];
        let flags = u8::from(self.is_superseded) << 1 | u8::from(self.ends.is_some());
        out.push(times.iter().fold(flags, |flags, time| flags << 1 | u8::from(time.is_some())));
        std::iter::once(self.id)
            .chain(self.ends.into_iter().flatten())
            .for_each(|id| out.extend_from_slice(id.as_bytes()));
        times.into_iter().flatten().for_each(|micros| put_i64(out, micros));
        put_sized(out, &self.body);
    }

    pub fn decode(decoder: &mut Decoder<'_>) -> Result<Self> {
        let flags = decoder.u8()?;
        let has = |bit: u8| flags >> bit & 1 == 1;
        let mut next_id = || decoder.array().map(Id::from_bytes);
        let id = next_id()?;
        let ends = if has(3) { Some([next_id()?, next_id()?]) } else { None };
        let mut time = |bit| has(bit).then(|| decoder.i64()).transpose();
        let validity = Validity { start: time(2)?.map(ValidTime), end: time(1)?.map(ValidTime) };
        let source_time = time(0)?.map(SourceTime);
        Ok(Self { id, ends, validity, source_time, is_superseded: has(4), body: decoder.sized()?.to_vec() })
    }
}

impl Provenance {
    /// For a row that names no span. It is never shown, but a patch carries it on, and so goes when the
    /// source is erased.
    pub fn unplaced(source_id: Id) -> Self {
        Self { source_id, source_version: 0, start: 0, end: 0, locator_json: Vec::new() }
    }

    pub fn is_in_text(&self) -> bool {
        self.source_version > 0
    }
}

/// Checks a record's labels, and gives each once, in the order written.
pub fn distinct_labels(labels: &[impl AsRef<str>]) -> Result<impl Iterator<Item = &str>> {
    Error::check_limit("the number of labels", labels.len(), limits::LABELS_PER_RECORD)?;
    let names = labels.iter().map(AsRef::as_ref);
    names.clone().try_for_each(|name| Label::check_name("label", name))?;
    let earlier = names.clone();
    Ok(names
        .enumerate()
        .filter(move |(index, name)| !earlier.clone().take(*index).any(|seen| seen == *name))
        .map(|(_, name)| name))
}
