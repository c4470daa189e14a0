//! Storing a version's bytes as differences from an earlier version's.
//!
//! A revised file is mostly the old one, shifted by what was inserted or removed. So each piece of it is looked for in
//! a [`Base`], and compressed with the span around that place as LZ4's dictionary. This serves the uploaded file, the
//! text and the list of mentions alike.
//!
//! Were each version based on the one before, reading the latest would read them all. So bases are chosen as in a skip
//! list: most versions reach back one, every fourth reaches back four, every sixteenth sixteen, and every sixty-fourth
//! stands alone. No read passes through more than nine bases.
//!
//! Erasure changes and drops bytes that others may need. It first marks the version's file as erased, and from then on
//! nothing is based on that version. Every transaction that stores a delta or makes one count checks that mark.

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::blob::{Bytes, Chunk, Window};
use super::source::{Version, VersionId};
use crate::error::Result;
use crate::graph::codec::{damaged, unpack};
use crate::graph::{Audit, tag};
use crate::store::{Scan, Snapshot};

const GENERATIONS: u8 = 64;
/// Less than this is not worth a second read.
pub const LEAST_BASE_BYTES: usize = 16 * 1024;
/// A piece and its dictionary must fit the 64 KiB that LZ4 looks back.
const PIECE_BYTES: usize = 32 * 1024;
const LEAST_PIECE_BYTES: usize = 1024;
/// The dictionary's margins, for what was removed within the piece.
const BYTES_BEFORE: u64 = 1024;
const BYTES_AFTER: u64 = 4 * 1024;
/// A piece is found by one of a few samples. They are long enough to be unique in a table.
const SAMPLES: usize = 16;
const SAMPLE_BYTES: usize = 128;
const NEARBY_BYTES: u64 = 8 * 1024;
const SEARCHED_AT_ONCE_BYTES: u64 = 256 * 1024;

/// An earlier version's bytes, and how far the new ones have been matched with them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Base {
    version: VersionId,
    bytes: Bytes,
    /// Where the next piece lies if nothing was inserted or removed.
    expected: u64,
    /// How many pieces in a row were not found.
    misses: u64,
}

/// The version that a source's next `part` is to be based on, and the generation that this gives it.
pub fn choose(
    snapshot: &dyn Snapshot,
    source: u64,
    part: impl Fn(&Version) -> Option<Bytes>,
) -> Result<Option<(Version, u8)>> {
    let mut next = None;
    let earlier = Version::before(VersionId { source, version: u64::MAX }, usize::from(GENERATIONS));
    for entry in snapshot.scan(earlier) {
        let version: Version = unpack(&entry?.1)?;
        let Some(bytes) = part(&version).filter(|_| can_be_base(&version)) else { continue };
        let generation = *next.get_or_insert(bytes.generation + 1);
        if generation >= GENERATIONS || bytes.length < LEAST_BASE_BYTES as u64 {
            break;
        }
        let reach = 1 << (generation.trailing_zeros() & !1);
        if bytes.generation == generation - reach {
            return Ok(Some((version, generation)));
        }
    }
    Ok(None)
}

fn can_be_base(version: &Version) -> bool {
    version.file().is_ok() && !version.damage.lacks_mentions
}

/// Reports each version that is stored as differences, and can no longer be put together.
pub fn audit(audit: &mut Audit<'_>) -> Result<()> {
    let snapshot = audit.reader.snapshot;
    for entry in snapshot.scan(Scan::prefix([tag::SOURCE_VERSION])) {
        let version: Version = unpack(&entry?.1)?;
        let VersionId { source, version: number } = version.id;
        // A salvage has said so already.
        let is_known = |bytes: &Bytes| bytes.stream > 0 && version.damage.lacks_mentions;
        for bytes in version.streams().filter(|bytes| bytes.generation > 0 && !is_known(bytes)) {
            let read = bytes.holes(snapshot).and_then(|holes| match holes.first() {
                Some((start, end)) => Err(damaged(format_args!("bytes {start} to {end} are missing"))),
                None => Ok(()),
            });
            audit.survive(format_args!("version {number} of source {source}"), read)?;
        }
    }
    Ok(())
}

impl Base {
    pub fn new(version: VersionId, bytes: Bytes) -> Self {
        Self { version, bytes, expected: 0, misses: 0 }
    }

    pub fn source(&self) -> u64 {
        self.version.source
    }

    /// False once an erasure has reached its version.
    pub fn stands(&self, snapshot: &dyn Snapshot) -> Result<bool> {
        Ok(Version::find(snapshot, self.version)?.as_ref().is_some_and(can_be_base))
    }

    /// Like [`Bytes::append`], with deltas for the pieces that are found. The base must stand in `snapshot`.
    pub fn append(&mut self, snapshot: &dyn Snapshot, to: &mut Bytes, bytes: &[u8]) -> Result<Vec<Chunk>> {
        let (mut chunks, mut window) = (Vec::new(), self.bytes.window());
        for piece in bytes.chunks(PIECE_BYTES) {
            let Some(found) = self.find(snapshot, &mut window, piece)? else {
                chunks.extend(to.append(piece));
                self.expected += piece.len() as u64;
                continue;
            };
            (self.expected, self.misses) =
                (found.saturating_add_unsigned(piece.len() as u64).cast_unsigned(), 0);
            let start = found.saturating_sub_unsigned(BYTES_BEFORE).max(0).cast_unsigned();
            let dictionary =
                window.span(snapshot, start, self.bytes.length.min(self.expected + BYTES_AFTER))?;
            chunks.push(to.append_delta(piece, self.bytes.blob, start, dictionary));
        }
        Ok(chunks)
    }

    /// The offset in the base that answers to the start of `piece`. It is negative if the piece starts with an insertion
    /// at the very beginning.
    fn find(&mut self, snapshot: &dyn Snapshot, window: &mut Window, piece: &[u8]) -> Result<Option<i64>> {
        if piece.len() < LEAST_PIECE_BYTES {
            return Ok(None);
        }
        let (expected, length) = (self.expected, self.bytes.length);
        let mut search = |reach: u64| -> Result<Option<i64>> {
            let (first, end) = (expected.saturating_sub(reach), expected + piece.len() as u64 + reach);
            for start in (first..end.min(length)).step_by(SEARCHED_AT_ONCE_BYTES as usize) {
                let span =
                    window.span(snapshot, start, (start + SEARCHED_AT_ONCE_BYTES).min(end).min(length))?;
                if let Some(offset) = align(piece, span) {
                    return Ok(Some(offset.saturating_add_unsigned(start)));
                }
            }
            Ok(None)
        };
        if let Some(found) = search(NEARBY_BYTES)? {
            return Ok(Some(found));
        }
        // Ever more seldom and ever wider, so that a long change is passed at a cost in proportion to it.
        self.misses += 1;
        if self.misses.is_power_of_two() { search(4 * self.misses * PIECE_BYTES as u64) } else { Ok(None) }
    }
}

/// Where `piece` would start in `span`, going by the first of its samples that occurs there just once.
fn align(piece: &[u8], span: &[u8]) -> Option<i64> {
    (0..piece.len() - SAMPLE_BYTES).step_by(piece.len() / SAMPLES).find_map(|offset| {
        let sample = Finder::new(&piece[offset..][..SAMPLE_BYTES]);
        let found = sample.find(span)?;
        sample.find(&span[found + 1..]).is_none().then(|| found as i64 - offset as i64)
    })
}
