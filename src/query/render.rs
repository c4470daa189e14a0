//! Turns stored rows into the contract's messages, and counts their bytes against the size of a page.

use telha_contracts::v1::{self, NamedVector, RecordVersion, RelationshipVersion};

use super::select::Selection;
use crate::error::Result;
use crate::graph::codec::damaged;
use crate::graph::{Body, Kind, Reader, Row, vectors};
use crate::json::{Json, write_string};
use crate::limits;
use crate::time::to_wire;

/// The two messages share these fields by name only.
macro_rules! version {
    ($message:ident { $($field:ident: $value:expr),* }, $row:ident, $body:ident, $selection:ident) => {{
        let (properties_json, bytes_properties) = properties(&$body, $selection);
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
            provenance: provenance(&$body)?,
        }
    }};
}

pub fn record(row: &Row<'_>, selection: Option<&Selection>) -> Result<RecordVersion> {
    let body = row.body()?;
    Ok(version!(
        RecordVersion { labels: body.label_names().map(str::to_owned).collect(), vectors: Vec::new() },
        row,
        body,
        selection
    ))
}

pub fn relationship(row: &Row<'_>, selection: Option<&Selection>) -> Result<RelationshipVersion> {
    let body = row.body()?;
    let [from, to] = row.head.ends().ok_or_else(|| damaged("a relationship has no ends"))?;
    let name = body.label_names().collect();
    Ok(version!(
        RelationshipVersion { r#type: name, from_id: from.id.text(), to_id: to.id.text() },
        row,
        body,
        selection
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
pub fn push(
    row: &Row<'_>,
    selection: Option<&Selection>,
    room: &mut Room,
    records: &mut Vec<RecordVersion>,
    relationships: &mut Vec<RelationshipVersion>,
) -> Result<bool> {
    fn push_within<M: prost::Message>(room: &mut Room, list: &mut Vec<M>, message: M) -> bool {
        room.take(listed_bytes(&message)).then(|| list.push(message)).is_some()
    }
    Ok(match row.head.slot.kind() {
        Kind::Record => push_within(room, records, record(row, selection)?),
        Kind::Relationship => push_within(room, relationships, relationship(row, selection)?),
    })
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

fn properties(body: &Body<'_>, selection: Option<&Selection>) -> (Vec<u8>, Vec<String>) {
    let mut bytes_names = body.bytes_names();
    let Some(selection) = selection else { return (body.json().0.to_vec(), bytes_names) };
    bytes_names.retain(|name| {
        let mut key = Vec::new();
        write_string(&mut key, name);
        selection.keeps_whole(Json(&key))
    });
    (selection.apply(body.json()), bytes_names)
}

fn provenance(body: &Body<'_>) -> Result<Vec<v1::Provenance>> {
    let spans = body.provenance()?.into_iter().filter(|span| span.is_in_text()).map(|span| v1::Provenance {
        source_id: span.source_id.text(),
        source_version: span.source_version,
        start: span.start,
        end: span.end,
        locator_json: span.locator_json,
    });
    Ok(spans.collect())
}
