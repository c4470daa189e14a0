//! Turns stored rows into the contract's messages, and counts their bytes against the size of a page.

use telha_contracts::v1::{self, NamedVector, RecordVersion, RelationshipVersion};

use super::context::Context;
use super::moment::{Moment, When};
use super::select::Selection;
use crate::error::Result;
use crate::graph::codec::damaged;
use crate::graph::{Body, Coordinate, Kind, Reader, Row, vectors};
use crate::json::Json;
use crate::limits;
use crate::time::{ValidTime, to_wire};

/// The read that a row was found by. It decides which release of a source the row's provenance points into. With none,
/// as in a history, provenance is shown as it was written.
#[derive(Clone, Copy)]
pub struct Read<'a, 's>(pub &'a Context<'s>, pub Moment);

impl<'s> Read<'_, 's> {
    /// Fetches at once what rendering these rows would ask for one by one.
    pub fn prefetch<'r>(self, rows: impl ExactSizeIterator<Item = &'r Row<'s>>) -> Result<()>
    where
        's: 'r,
    {
        let mut editions = self.0.editions.borrow_mut();
        if !editions.are_needed() || rows.len() < 2 || self.0.is_local() {
            return Ok(());
        }
        editions.prefetch(&self.0.reader, rows.map(|row| (row, self.coordinate(row))))
    }

    /// Within a window of valid time, the last instant that the row holds for.
    fn coordinate(self, row: &Row<'_>) -> Coordinate {
        let valid = match self.1.when {
            When::At(valid) => valid,
            When::During(window) => ValidTime(window.end.min(row.span.end).0.saturating_sub(1)),
        };
        Coordinate { valid, known: self.1.known }
    }
}

/// The two messages share these fields by name only.
macro_rules! version {
    ($message:ident { $($field:ident: $value:expr),* }, $row:ident, $body:ident, $selection:ident, $read:ident) => {{
        let (properties_json, bytes_properties) = properties(&$body, $selection, $read.map(|read| read.0))?;
        let source_time = $row.version.source_time.map(|time| to_wire(time.0));
        $message {
            id: $row.head.id().text(),
            $($field: $value,)*
            properties_json,
            valid_time: Some($row.span.to_wire()),
            tx_time: to_wire($row.version.tx.0).0,
            source_record_time: source_time.map(|(since_epoch, _)| since_epoch),
            source_record_time_before_epoch: source_time.map_or(0, |(_, before_epoch)| before_epoch),
            last_tx_time: to_wire($row.last_tx.0).0,
            deleted: $row.version.deleted,
            bytes_properties,
            provenance: provenance($row, &$body, $read)?,
            actor: String::new(),
            reason: String::new(),
            credential: String::new(),
            changes_json: Vec::new(),
            changes_truncated: false,
        }
    }};
}

pub fn record<'s>(
    row: &Row<'s>,
    selection: Option<&Selection>,
    read: Option<Read<'_, 's>>,
) -> Result<RecordVersion> {
    let body = row.body()?;
    Ok(version!(
        RecordVersion { labels: body.label_names().map(str::to_owned).collect(), vectors: Vec::new() },
        row,
        body,
        selection,
        read
    ))
}

pub fn relationship<'s>(
    row: &Row<'s>,
    selection: Option<&Selection>,
    read: Option<Read<'_, 's>>,
) -> Result<RelationshipVersion> {
    let body = row.body()?;
    let [from, to] = row.head.ends().ok_or_else(|| damaged("a relationship has no ends"))?;
    let name = body.label_names().collect();
    Ok(version!(
        RelationshipVersion { r#type: name, from_id: from.id.text(), to_id: to.id.text() },
        row,
        body,
        selection,
        read
    ))
}

/// Gives each of `records` the vectors of its row.
pub fn attach_vectors<'r, 's: 'r>(
    reader: &Reader<'_>,
    rows: impl IntoIterator<Item = &'r Row<'s>>,
    records: &mut [RecordVersion],
) -> Result<()> {
    let mut wanted = Vec::new();
    for (row, record) in rows.into_iter().zip(&mut *records) {
        for (name, digest) in row.body()?.vectors() {
            record.vectors.push(NamedVector { name: name.to_owned(), values: Vec::new() });
            wanted.push((row.head.slot, digest));
        }
    }
    let empty = records.iter_mut().flat_map(|record| &mut record.vectors);
    for (vector, stored) in empty.zip(reader.vectors(wanted)?) {
        vector.values = vectors::decode(&stored.ok_or_else(vectors::missing)?).collect();
    }
    Ok(())
}

/// Adds the row to the list of its kind, if it fits.
pub fn push<'s>(
    row: &Row<'s>,
    selection: Option<&Selection>,
    read: Option<Read<'_, 's>>,
    room: &mut Room,
    records: &mut Vec<RecordVersion>,
    relationships: &mut Vec<RelationshipVersion>,
) -> Result<bool> {
    Ok(match row.head.slot.kind() {
        Kind::Record => push_within(room, records, record(row, selection, read)?),
        Kind::Relationship => push_within(room, relationships, relationship(row, selection, read)?),
    })
}

pub fn push_within<M: prost::Message>(room: &mut Room, list: &mut Vec<M>, message: M) -> bool {
    room.take(listed_bytes(&message)).then(|| list.push(message)).is_some()
}

/// What a message adds to a response that lists it, with its tag, its length and a hop count.
pub fn listed_bytes(message: &impl prost::Message) -> usize {
    message.encoded_len() + 8
}

/// The bytes left in a response. Its first item always fits.
pub struct Room {
    bytes: usize,
    is_empty: bool,
}

impl Room {
    pub fn page() -> Self {
        Self { bytes: limits::PAGE_BYTES, is_empty: true }
    }

    pub fn take(&mut self, bytes: usize) -> bool {
        let fits = self.is_empty || bytes <= self.bytes;
        (self.bytes, self.is_empty) = (self.bytes.saturating_sub(bytes), false);
        fits
    }
}

fn properties(
    body: &Body<'_>,
    selection: Option<&Selection>,
    context: Option<&Context<'_>>,
) -> Result<(Vec<u8>, Vec<String>)> {
    let mut bytes_names = body.bytes_names();
    let Some(selection) = selection else { return Ok((body.json().0.to_vec(), bytes_names)) };
    let selected = selection.apply(body.json(), context)?;
    if !bytes_names.is_empty() {
        let kept = Vec::from_iter(Json(&selected).named_members().map(|(name, _)| name));
        bytes_names.retain(|name| kept.binary_search(&name.as_str().into()).is_ok());
    }
    Ok((selected, bytes_names))
}

fn provenance<'s>(row: &Row<'s>, body: &Body<'_>, read: Option<Read<'_, 's>>) -> Result<Vec<v1::Provenance>> {
    let mut spans = body.provenance()?;
    if let Some(read @ Read(context, _)) = read.filter(|_| !spans.is_empty())
        && let mut editions = context.editions.borrow_mut()
        && editions.are_needed()
    {
        spans = editions.follow(&context.reader, row, spans, read.coordinate(row))?;
        context.spend(editions.take_work())?;
    }
    let spans = spans.into_iter().filter(|span| span.is_in_text()).map(|span| v1::Provenance {
        source_id: span.source_id.text(),
        source_version: span.source_version,
        start: span.start,
        end: span.end,
        locator_json: span.locator_json,
    });
    Ok(spans.collect())
}
