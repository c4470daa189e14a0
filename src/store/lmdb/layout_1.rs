//! Reads a tree of layout 1, to upgrade or salvage it.
//!
//! There a block lay under `space | its last key`, and was `count | starts | keys | values`, with no
//! label and no checksum. So only damage that breaks its shape can be found.

use super::block::{family_end, family_start};
use super::pages::{DataFile, FILE_NAME, Meta, Step};
use crate::limits::KEY_BYTES;
use crate::store::{Gap, Space, StoreError, StoreResult};

pub enum Piece<'a> {
    Entry(Space, &'a [u8], &'a [u8]),
    /// Malformed blocks. Their LMDB keys may be the damaged part, so it reaches from one sound entry to the next.
    Lost(Gap),
    /// A page of LMDB's own. Nothing says what it held.
    LostPage,
}

/// `None` unless the keys ascend from `start` to `last_key`.
fn entries<'a>(block: &'a [u8], start: &[u8], last_key: &[u8]) -> Option<Vec<(&'a [u8], &'a [u8])>> {
    let mut numbers = block.as_chunks().0.iter().map(|number| usize::from(u16::from_le_bytes(*number)));
    let count = numbers.next()?;
    let starts: Vec<_> = numbers.take(2 * count).chain([block.len()]).collect();
    let pieces: Vec<_> =
        starts.windows(2).map(|piece| block.get(piece[0]..piece[1])).collect::<Option<_>>()?;
    let (keys, values) = pieces.split_at_checked(count)?;
    let is_sound = starts[0] == 2 + 4 * count
        && values.len() == count
        && *keys.first()? >= start
        && *keys.last()? == last_key
        && keys.is_sorted_by(|left, right| left < right)
        && keys.iter().all(|key| key.len() <= KEY_BYTES);
    is_sound.then(|| keys.iter().copied().zip(values.iter().copied()).collect())
}

/// Gives `take` all of the tree in order. `progress` gets the share that is done.
pub fn read(
    file: &DataFile,
    meta: &Meta,
    mut progress: impl FnMut(f64),
    mut take: impl FnMut(Piece<'_>) -> StoreResult<()>,
) -> StoreResult<()> {
    let (mut sound_until, mut read_bytes, mut open_gap) = ((Space::SERVER, Vec::new()), 0, None::<Gap>);
    file.walk(meta.blocks, <[u8]>::cmp, |step| match step {
        Step::Page { .. } => Ok(()),
        Step::Lost(_) => take(Piece::LostPage),
        Step::Entry { node, .. } => {
            let Some((space, last_key @ [family, ..])) = node.key.split_first_chunk() else {
                return if file.mark_in(node).is_some() { Ok(()) } else { take(Piece::LostPage) };
            };
            let space = Space(u32::from_be_bytes(*space));
            if let Some(gap) = open_gap.take_if(|gap| (gap.space, gap.start[0]) != (space, *family)) {
                take(Piece::Lost(gap))?;
            }
            let (_, start) = sound_until.clone().max((space, family_start(*family).to_vec()));
            read_bytes += node.value.length;
            progress(read_bytes as f64 / file.length as f64);
            let block = match file.read(node.value) {
                // The disk may give it at the next try.
                None if file.holds(node.value) => {
                    return Err(StoreError::Unavailable(format!("a block of {FILE_NAME} cannot be read")));
                }
                block => block.unwrap_or_default(),
            };
            let Some(entries) = entries(&block, &start, last_key) else {
                open_gap.get_or_insert(Gap { space, start, end: family_end(*family).to_vec() });
                return Ok(());
            };
            if let Some(gap) = open_gap.take().filter(|gap| *gap.start < *entries[0].0) {
                take(Piece::Lost(Gap { end: entries[0].0.to_vec(), ..gap }))?;
            }
            sound_until = (space, [last_key, &[0]].concat());
            entries.into_iter().try_for_each(|(key, value)| take(Piece::Entry(space, key, value)))
        }
    })?;
    open_gap.map_or(Ok(()), |gap| take(Piece::Lost(gap)))
}
