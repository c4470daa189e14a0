//! Reads back what a batch wrote.

use foldhash::HashMap;
use telha_contracts::v1::{RecordVersion, RelationshipVersion, WrittenVersions};

use super::context::{BATCH_ROWS, Context};
use super::moment::{Moment, When};
use super::render::{self, Read, Room};
use crate::error::Result;
use crate::graph::{Coordinate, Id, Kind};
use crate::limits;

/// Takes where each of the batch's records, updates and relationships shows.
pub fn written(context: &Context<'_>, lists: &[Vec<(Id, Coordinate)>; 3]) -> Result<WrittenVersions> {
    let (reader, mut room, mut written) = (&context.reader, Room::page(), WrittenVersions::default());
    // The rest of the reply needs room too.
    room.take(limits::PAGE_BYTES - limits::WRITTEN_BYTES);
    let WrittenVersions { records, updates, relationships, truncated } = &mut written;
    let mut none = Vec::new();
    let targets = [(Kind::Record, records), (Kind::Record, updates), (Kind::Relationship, &mut none)];
    'lists: for (wanted, (kind, records)) in lists.iter().zip(targets) {
        for wanted in wanted.chunks(BATCH_ROWS) {
            context.scan(wanted.len())?;
            let opening = reader.open([], wanted.iter().map(|(id, _)| *id))?;
            context.editions.borrow_mut().begin(&opening.state);
            let heads = reader.heads(&Vec::from_iter(opening.slots.into_iter().flatten()))?;
            let heads = HashMap::from_iter(heads.into_iter().map(|head| (head.id(), head)));
            let rows =
                reader.visible_each(wanted.iter().map(|(id, at)| Some((heads.get(id)?.clone(), *at))))?;
            for ((id, at), row) in wanted.iter().zip(rows) {
                let read = Read(context, Moment { when: When::At(at.valid), known: at.known });
                let (id, deleted, properties_json) = (id.text(), true, b"{}".to_vec());
                *truncated = match &row {
                    Some(row) => !render::push(row, None, Some(read), &mut room, records, relationships)?,
                    None => !room.take(2 * id.len()),
                };
                match kind {
                    _ if *truncated => break 'lists,
                    _ if row.is_some() => {}
                    Kind::Record => {
                        records.push(RecordVersion { id, deleted, properties_json, ..Default::default() })
                    }
                    Kind::Relationship => relationships.push(RelationshipVersion {
                        id,
                        deleted,
                        properties_json,
                        ..Default::default()
                    }),
                }
            }
        }
    }
    Ok(written)
}
