//! Where the older versions of a long history lie, so that a head stays small.
//!
//! When a head's tail grows, its oldest versions leave in chunks keyed by transaction time, so a read
//! at an old time seeks past the newer ones. The same versions are also painted into *segments*, keyed
//! by valid time, so a read of all that is known finds any valid time with one seek.

use super::codec::{Decoder, put_i64, put_varint};
use super::{Gaps, Head, Known, Piece, Reader, Slot, Version, keys};
use crate::error::Result;
use crate::store::{Entry, Scan, Transaction};
use crate::time::{SourceTime, Span, TxTime, ValidTime};

pub(super) const CHUNK_VERSIONS: usize = 16;

/// Whether the segments show the archive as `known` sees it.
pub(super) fn segments_serve(head: &Head<'_>, known: Known) -> bool {
    known.tx >= head.archive.last_tx && known.source == SourceTime::MAX
}

impl Head<'_> {
    /// How many archived chunks a read at one valid time may have to go through.
    pub fn search_cost(&self, known: Known) -> u64 {
        if segments_serve(self, known) { 0 } else { self.archive.count / CHUNK_VERSIONS as u64 }
    }
}

/// The chunks that hold anything committed by `tx`, newest first.
pub(super) fn chunks_until(slot: Slot, tx: TxTime) -> Scan {
    Scan::range(keys::archives(slot), keys::archive(slot, tx, u64::MAX)).reversed()
}

/// The segments that end after `time`, earliest first.
pub(super) fn segments_after(slot: Slot, time: ValidTime) -> Scan {
    Scan::prefix(keys::segments(slot)).after(&keys::segment(slot, time))
}

/// The segments that end after `start` and no later than `end`, earliest first.
pub(super) fn segments_ending_within(slot: Slot, start: ValidTime, end: ValidTime) -> Scan {
    Scan { end: keys::segment(slot, end).u8(0).to_vec(), ..segments_after(slot, start) }
}

impl Reader<'_> {
    /// A chunk's versions, newest first.
    pub(super) fn chunk<'a>(
        &'a self,
        (key, value): &'a Entry<'_>,
    ) -> Result<impl Iterator<Item = Result<Version>> + 'a> {
        let first_number = Decoder::last_word(key).u64()?;
        Ok(self.versions(value, first_number + CHUNK_VERSIONS as u64))
    }

    pub(super) fn segment(&self, (key, value): &Entry<'_>) -> Result<Piece> {
        let end = ValidTime(Decoder::last_word(key).i64()?);
        let mut decoder = Decoder(value);
        let (start, number) = (ValidTime(decoder.i64()?), decoder.varint()?);
        let version = Version::decode(&mut decoder, number, |stage| self.published_at(stage))?;
        Ok(Piece { span: Span { start, end }, version })
    }

    /// The segments that overlap any of `spans`, which must be ascending and apart.
    pub(super) fn segments_over(&self, slot: Slot, spans: &[Span]) -> Result<Vec<Piece>> {
        // A search for the segment that crosses a span's end stops at the next span, whose own scans find any that
        // ends later. Otherwise each of them could pass over the same long stretch of deleted segments.
        let next_starts = spans.iter().skip(1).map(|next| next.start).chain([ValidTime::MAX]);
        let scans = spans.iter().zip(next_starts).flat_map(|(span, next_start)| {
            [
                segments_ending_within(slot, span.start, span.end),
                segments_ending_within(slot, span.end, next_start).limit(1),
            ]
        });
        let mut pieces = Vec::<Piece>::new();
        for (index, entries) in self.snapshot.scan_many(scans.collect())?.iter().enumerate() {
            for entry in entries {
                let piece = self.segment(entry)?;
                if piece.span.overlaps(spans[index / 2]) && pieces.last() != Some(&piece) {
                    pieces.push(piece);
                }
            }
        }
        Ok(pieces)
    }
}

/// Archives whole chunks of `versions`, which come oldest first and follow what is archived already.
pub(super) fn append(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'_>,
    slot: Slot,
    versions: &[Version],
) -> Result<()> {
    let mut out = Vec::new();
    for chunk in versions.chunks(CHUNK_VERSIONS) {
        out.clear();
        chunk.iter().rev().for_each(|version| version.encode(&mut out, None));
        transaction.put(&keys::archive(slot, chunk[0].tx, chunk[0].number), &out);
    }

    let (mut gaps, mut pieces) = (Gaps::new(Span::ALL), Vec::new());
    for version in versions.iter().rev() {
        gaps.take(version.span, |span| pieces.push(Piece { span, version: *version }));
    }
    if versions.first().is_some_and(|first| first.number > 0) {
        let mut painted: Vec<_> = pieces.iter().map(|piece| piece.span).collect();
        painted.sort_unstable();
        for covered in reader.segments_over(slot, &painted)? {
            transaction.delete(&keys::segment(slot, covered.span.end));
            gaps.take(covered.span, |span| pieces.push(Piece { span, ..covered }));
        }
    }
    for Piece { span, version } in pieces {
        out.clear();
        put_i64(&mut out, span.start.0);
        put_varint(&mut out, version.number);
        version.encode(&mut out, None);
        transaction.put(&keys::segment(slot, span.end), &out);
    }
    Ok(())
}
