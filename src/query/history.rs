//! Answers GetHistory, and reads back the version that an update wrote.

use std::collections::BTreeSet;

use sha2::Digest;
use telha_contracts::v1::{GetHistoryRequest, GetHistoryResponse, RecordVersion, RelationshipVersion};

use super::compare::delta::write_changes;
use super::context::{BATCH_ROWS, Context};
use super::cursor;
use super::moment::{Moment, When};
use super::render::{self, Read, Room};
use crate::error::{Error, Result};
use crate::graph::{
    Attribution, Body, Coordinate, Head, Id, Kind, Piece, Position, Reader, Row, Version, not_found,
};
use crate::json::Properties;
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
    let order = if request.newest_first { "newest first" } else { "" };
    let subject = || paging::subject(context.space).chain_update(id.as_bytes()).chain_update(order);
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
    let from = resumed.map(|resumed| resumed.from);
    context.scan(limit.min(head.count as usize))?;
    let versions = match request.newest_first {
        true => backwards(reader, &head, from.unwrap_or(Position { tx, number: last.number }), limit + 1)?,
        false => reader.history(&head, from.unwrap_or(Position::FIRST), tx, limit + 1)?,
    };
    let page = &versions[..limit.min(versions.len())];
    let replaced = request.with_changes.then(|| shown_numbers(reader, &head, page, false)).transpose()?;
    let undoing =
        Vec::from_iter(page.iter().copied().filter(|version| request.with_changes && is_undoing(version)));
    let mut returned = shown_numbers(reader, &head, &undoing, true)?.into_iter();

    let (mut response, mut room, mut taken) = (GetHistoryResponse::default(), Room::page(), 0);
    'page: for versions in page.chunks(BATCH_ROWS) {
        let piece = |version: &Version| Piece { span: version.span, version: *version };
        let rows = reader.rows(versions.iter().map(|version| (head.clone(), piece(version), last.tx)))?;
        let attributions = reader.attributions(versions.iter().map(|version| version.tx))?;
        let earlier = replaced.iter().flat_map(|numbers| &numbers[taken..][..versions.len()]).flatten();
        let mut earlier = reader.bodies(earlier.map(|number| (&head, *number)))?.into_iter();
        let later =
            versions.iter().map(|version| if is_undoing(version) { returned.next().flatten() } else { None });
        let later_numbers = Vec::from_iter(later);
        let mut later =
            reader.bodies(later_numbers.iter().flatten().map(|number| (&head, *number)))?.into_iter();
        for ((row, attribution), later_number) in rows.iter().zip(attributions).zip(&later_numbers) {
            context.spend_bytes(row.size_bytes())?;
            let before = replaced.as_ref().map(|numbers| numbers[taken].and_then(|_| earlier.next()));
            let shown = later_number.and_then(|_| later.next());
            let after = match is_undoing(&row.version) {
                true => shown.as_deref(),
                false => (!row.version.deleted).then(|| row.encoded_body()),
            };
            let changes = before.map(|before| changes(before.as_deref(), after, row)).transpose()?;
            if !push(row, attribution, changes.unwrap_or_default(), &mut room, &mut response)? {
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

/// Up to `limit` versions from `from` back.
fn backwards(reader: &Reader<'_>, head: &Head<'_>, from: Position, limit: usize) -> Result<Vec<Version>> {
    let mut versions = Vec::new();
    reader.each_version_until(head, from.tx, |version| {
        versions.extend((version.number <= from.number).then_some(version));
        versions.len() < limit
    })?;
    Ok(versions)
}

/// Such a version is only a part of what its commit did to its span, and says nothing by itself.
fn is_undoing(version: &Version) -> bool {
    version.marks.is_retraction || version.marks.is_restored
}

/// For each version, the one that showed at its start before its commit, or after it. One pass back finds them all.
fn shown_numbers(
    reader: &Reader<'_>,
    head: &Head<'_>,
    versions: &[Version],
    is_after: bool,
) -> Result<Vec<Option<u64>>> {
    let (mut waiting, mut open) = (Vec::from_iter(0..versions.len()), BTreeSet::new());
    waiting.sort_by_key(|index| versions[*index].tx);
    let mut found = vec![None; versions.len()];
    let Some(until) = waiting.last().map(|index| versions[*index].tx) else { return Ok(found) };
    reader.each_version_until(head, until, |Version { tx, span, number, deleted, .. }| {
        let sees = |own: TxTime| if is_after { own >= tx } else { own > tx };
        while let Some(index) = waiting.pop_if(|index| sees(versions[*index].tx)) {
            open.insert((versions[index].span.start, index));
        }
        for (_, index) in open.extract_if((span.start, 0)..(span.end.max(span.start), 0), |_| true) {
            found[index] = (!deleted).then_some(number);
        }
        !(waiting.is_empty() && open.is_empty())
    })?;
    Ok(found)
}

/// The JSON list, and whether it was cut short. Where there was nothing, or is nothing, every property changes.
fn changes(before: Option<&[u8]>, after: Option<&[u8]>, row: &Row<'_>) -> Result<(Vec<u8>, bool)> {
    let labels = Body::decode(before.or(after).unwrap_or(row.encoded_body()))?.labels();
    let nothing = Body::encode(labels, &Properties::default(), &[]);
    let after = after.unwrap_or(&nothing);
    let mut json = Vec::new();
    let is_truncated =
        write_changes(&mut json, Body::decode(before.unwrap_or(&nothing))?, Body::decode(after)?)?;
    Ok((json, is_truncated))
}

/// Adds the row to the list of its kind, if it fits.
fn push(
    row: &Row<'_>,
    Attribution { actor, reason, credential }: Attribution,
    (changes_json, changes_truncated): (Vec<u8>, bool),
    room: &mut Room,
    response: &mut GetHistoryResponse,
) -> Result<bool> {
    Ok(match row.head.slot.kind() {
        Kind::Record => {
            let plain = render::record(row, None, None)?;
            let version =
                RecordVersion { actor, reason, credential, changes_json, changes_truncated, ..plain };
            render::push_within(room, &mut response.versions, version)
        }
        Kind::Relationship => {
            let plain = render::relationship(row, None, None)?;
            let version =
                RelationshipVersion { actor, reason, credential, changes_json, changes_truncated, ..plain };
            render::push_within(room, &mut response.relationship_versions, version)
        }
    })
}

pub fn record_at(context: &Context<'_>, id: Id, at: Coordinate) -> Result<Option<RecordVersion>> {
    let opening = context.reader.open([], [id])?;
    context.editions.borrow_mut().begin(&opening.state);
    let read = Read(context, Moment { when: When::At(at.valid), known: at.known });
    let rows = context.reader.visible(context.reader.heads(opening.slots[0].as_slice())?, at)?;
    rows.first().map(|row| render::record(row, None, Some(read))).transpose()
}
