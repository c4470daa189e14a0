//! Answers GetHistory, and reads back the version that an update wrote.

use sha2::Digest;
use telha_contracts::v1::{GetHistoryRequest, GetHistoryResponse, RecordVersion};

use super::context::{BATCH_ROWS, Context};
use super::cursor;
use super::render::{self, Room};
use crate::error::{Error, Result};
use crate::graph::{Coordinate, Id, Piece, Position, not_found};
use crate::limits;
use crate::time::TxTime;

pub fn history(context: &Context<'_>, request: &GetHistoryRequest) -> Result<GetHistoryResponse> {
    let (reader, id) = (&context.reader, Id::parse(&request.id)?);
    Error::check_limit("the limit", request.limit as usize, limits::PAGE_ROWS)?;
    let limit = if request.limit == 0 { limits::DEFAULT_PAGE_ROWS } else { request.limit as usize };
    let subject = || cursor::subject(context.space).chain_update(id.as_bytes());
    let resumed: Option<(TxTime, Position)> = request
        .cursor
        .as_deref()
        .filter(|text| !text.is_empty())
        .map(|text| cursor::open(subject(), text))
        .transpose()?;

    let opening = reader.open([], [id])?;
    let (tx, from) = resumed
        .map_or((opening.state.last_tx, Position::FIRST), |(tx, from)| (tx.min(opening.state.last_tx), from));
    let head = reader.heads(opening.slots[0].as_slice())?.pop().ok_or_else(|| not_found(id))?;
    context.scan(limit.min(head.count as usize))?;
    let versions = reader.history(&head, from, tx, limit + 1)?;
    if versions.is_empty() {
        return Err(not_found(id));
    }

    let last_tx = reader.last_write(&head, tx)?;
    let (mut response, mut room, mut taken) = (GetHistoryResponse::default(), Room::page(), 0);
    'page: for versions in versions[..limit.min(versions.len())].chunks(BATCH_ROWS) {
        for row in reader.rows(
            versions
                .iter()
                .map(|version| (head.clone(), Piece { span: version.span, version: *version }, last_tx)),
        )? {
            context.spend_bytes(row.size_bytes())?;
            if !render::push(
                &row,
                None,
                &mut room,
                &mut response.versions,
                &mut response.relationship_versions,
            )? {
                break 'page;
            }
            taken += 1;
        }
    }
    let next = versions.get(taken).map(|next| (tx, Position { tx: next.tx, number: next.number }));
    response.next_cursor = next.map(|next| cursor::seal(subject(), &next)).transpose()?;
    Ok(response)
}

pub fn record_at(context: &Context<'_>, id: Id, at: Coordinate) -> Result<Option<RecordVersion>> {
    let heads = context.reader.head_of(id)?.into_iter().collect();
    context.reader.visible(heads, at)?.first().map(|row| render::record(row, None)).transpose()
}
