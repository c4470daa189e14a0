//! The relationships of each record, stored together by direction and type.
//!
//! An entry names the other end and repeats the times of a relationship with a short history, so a
//! walk usually reads nothing else of it.

use std::ops::Range;

use super::codec::Decoder;
pub use super::slot::Direction;
use super::timeline::Painting;
use super::visible::Search;
use super::{Coordinate, Ends, Kind, Known, LabelId, Piece, Reader, Slot, keys};
use crate::error::Result;
use crate::store::{Entry, Scan, Transaction};
use crate::time::Span;

/// A relationship as one of its ends sees it.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub relationship: Slot,
    pub other: Slot,
}

/// The entries of `record` for the relationships within `slots`.
pub fn scan(record: Slot, direction: Direction, slots: Range<Slot>) -> Scan {
    Scan::range(
        keys::adjacency(record, direction, slots.start),
        keys::adjacency(record, direction, slots.end),
    )
}

/// All the entries of `record`.
pub fn scan_all(record: Slot) -> Scan {
    let all = Kind::Relationship.slots();
    Scan::range(
        keys::adjacency(record, Direction::Out, all.start),
        keys::adjacency(record, Direction::In, all.end),
    )
}

/// The slots of the relationships of these types, or of any for `None`, in order.
pub fn type_ranges(types: Option<&[LabelId]>) -> Vec<Range<Slot>> {
    let mut ranges: Vec<_> =
        types.map_or(vec![Kind::Relationship.slots()], |types| types.iter().map(|id| id.slots()).collect());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
}

impl Link {
    pub fn decode(entry: &Entry<'_>) -> Result<Self> {
        decode(entry).map(|(link, _)| link)
    }
}

#[inline]
fn decode<'a>((key, value): &'a Entry<'_>) -> Result<(Link, &'a [u8])> {
    let relationship = Slot(Decoder::last_word(key).u64()?);
    let mut decoder = Decoder(value);
    Ok((Link { relationship, other: Slot::decode(&mut decoder)? }, decoder.0))
}

impl Reader<'_> {
    /// An entry's link, and whether the relationship itself is live at `at`: `None` if only its head can tell.
    #[inline]
    pub fn link(&self, entry: &Entry<'_>, at: Coordinate) -> Result<(Link, Option<bool>)> {
        let (link, versions) = decode(entry)?;
        let mut search = Search::new(at);
        search.offer_all(self.versions(versions, u64::MAX))?;
        Ok((link, (!versions.is_empty()).then(|| search.live().is_some())))
    }

    /// An entry's link, unless the entry shows that the relationship is live in none of `spans`.
    pub(super) fn link_within(&self, entry: &Entry<'_>, spans: &[Span]) -> Result<Option<Link>> {
        let (link, versions) = decode(entry)?;
        let mut painting = Painting::new(Span::ALL, Known::LATEST);
        painting.offer_all(self.versions(versions, u64::MAX))?;
        let is_live =
            |piece: &Piece| !piece.version.deleted && spans.iter().any(|span| span.overlaps(piece.span));
        Ok((versions.is_empty() || painting.finish().iter().any(is_live)).then_some(link))
    }
}

const MOST_VERSIONS_REPEATED: u64 = 4;

/// Brings both entries up to date with a relationship's head; a `count` of zero removes them.
pub(super) fn write(
    transaction: &mut Transaction<'_>,
    relationship: Slot,
    [from, to]: Ends,
    count: u64,
    tail: &[u8],
) {
    let mut value = Vec::new();
    for (record, direction, other) in [(from, Direction::Out, to), (to, Direction::In, from)] {
        let key = keys::adjacency(record.slot, direction, relationship);
        if count == 0 {
            transaction.delete(&key);
            continue;
        }
        value.clear();
        other.slot.encode(&mut value);
        if count <= MOST_VERSIONS_REPEATED {
            value.extend_from_slice(tail);
        }
        transaction.put(&key, &value);
    }
}
