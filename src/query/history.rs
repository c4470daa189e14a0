//! Answers GetHistory, and reads back the version that an update wrote.

use sha2::Digest;
use telha_contracts::v1::{GetHistoryRequest, GetHistoryResponse, RecordVersion};

use super::context::{BATCH_ROWS, Context};
use super::cursor;
use super::moment::{Moment, When};
use super::render::{self, Read, Room};
use crate::error::{Error, Result};
use crate::graph::{Coordinate, Id, Piece, Position, not_found};
use crate::time::TxTime;
use crate::{limits, paging};

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct Cursor {
    tx: TxTime,
    from: Position,
    /// Of the last version by `tx`. Erasing a source numbers the others anew, and `from` is then wrong.
    last_number: u64,
}

pub fn history(context: &Context<'_>, request: &GetHistoryRequest) -> Result<GetHistoryResponse> {
    let (reader, id) = (&context.reader, Id::parse(&request.id)?);
    Error::check_limit("the limit", request.limit as usize, limits::PAGE_ROWS)?;
    let limit = if request.limit == 0 { limits::DEFAULT_PAGE_ROWS } else { request.limit as usize };
    let subject = || paging::subject(context.space).chain_update(id.as_bytes());
    let resumed: Option<Cursor> = request
        .cursor
        .as_deref()
        .filter(|text| !text.is_empty())
        .map(|text| paging::open(subject(), text))
        .transpose()?;

    let opening = reader.open([], [id])?;
    resumed.map_or(Ok(()), |resumed| opening.state.account.check_not_salvaged(resumed.tx))?;
    resumed.map_or(Ok(()), |resumed| reader.check_issued(&opening.state, resumed.tx))?;
    let tx = resumed.map_or(TxTime::MAX, |resumed| resumed.tx).min(opening.state.last_tx);
    let head = reader.heads(opening.slots[0].as_slice())?.pop().ok_or_else(|| not_found(id))?;
    let last = reader.last_version(&head, tx)?.ok_or_else(|| not_found(id))?;
    if resumed.is_some_and(|resumed| resumed.last_number != last.number) {
        return Err(cursor::lapsed("some of the id's versions have been erased"));
    }
    let from = resumed.map_or(Position::FIRST, |resumed| resumed.from);
    context.scan(limit.min(head.count as usize))?;
    let versions = reader.history(&head, from, tx, limit + 1)?;

    let (mut response, mut room, mut taken) = (GetHistoryResponse::default(), Room::page(), 0);
    'page: for versions in versions[..limit.min(versions.len())].chunks(BATCH_ROWS) {
        for row in reader.rows(
            versions
                .iter()
                .map(|version| (head.clone(), Piece { span: version.span, version: *version }, last.tx)),
        )? {
            context.spend_bytes(row.size_bytes())?;
            if !render::push(
                &row,
                None,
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
    let next = versions.get(taken).map(|next| Cursor {
        tx,
        from: Position { tx: next.tx, number: next.number },
        last_number: last.number,
    });
    response.next_cursor = next.map(|next| paging::seal(subject(), &next)).transpose()?;
    Ok(response)
}

pub fn record_at(context: &Context<'_>, id: Id, at: Coordinate) -> Result<Option<RecordVersion>> {
    let opening = context.reader.open([], [id])?;
    context.editions.borrow_mut().begin(&opening.state);
    let read = Read(context, Moment { when: When::At(at.valid), known: at.known });
    let rows = context.reader.visible(context.reader.heads(opening.slots[0].as_slice())?, at)?;
    rows.first().map(|row| render::record(row, None, Some(read))).transpose()
}
