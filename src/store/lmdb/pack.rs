//! Packing ascending entries into full blocks.
//!
//! A *stretch* is a range of one family that is written anew. Its blocks cover all of that range,
//! whatever entries are left in it, so its neighbours need not change.
//!
//! A long stretch leaves a few bytes of each block spare, and a short one may use them. Otherwise each of a few scattered
//! changes would split a full block, and cost a whole page.

use super::block::{BLOCK_BYTES, BlockBuilder, family_end, family_start};
use super::keys::Name;
use super::tree::{Tree, Writing};
use crate::store::{Space, StoreResult};

/// Loading a new file frees no pages, so only the memory of unwritten pages bounds a commit.
const LOAD_COMMIT_BYTES: usize = 64 << 20;
/// Enough for two more ids, or the times of a few more versions.
const SPARE_BYTES: usize = 64;
const SHORT_STRETCH_BLOCKS: usize = 4;

pub struct Packer {
    space: Space,
    is_complete: bool,
    /// Held back, so that the last two blocks of a stretch can be evened out.
    filled: BlockBuilder,
    filling: BlockBuilder,
    buffer: Vec<u8>,
    /// How many blocks of this stretch have been filled.
    filled_count: usize,
    pub written_bytes: usize,
}

impl Default for Packer {
    fn default() -> Self {
        let (filled, filling, buffer) = Default::default();
        Self {
            space: Space::SERVER,
            is_complete: true,
            filled,
            filling,
            buffer,
            filled_count: 0,
            written_bytes: 0,
        }
    }
}

impl Packer {
    /// Begins a stretch. One that is not complete may lack entries, and its blocks say so.
    pub fn begin(&mut self, space: Space, start: &[u8], is_complete: bool) {
        (self.space, self.is_complete, self.filled_count) = (space, is_complete, 0);
        start.clone_into(&mut self.filling.start);
    }

    /// Whether the stretch has no entry so far.
    pub fn is_empty(&self) -> bool {
        self.filling.is_empty()
    }

    /// Whether all of the stretch so far is under a quarter of a page.
    pub fn is_scrap(&self) -> bool {
        self.filled.is_empty() && self.filling.size_bytes() < BLOCK_BYTES / 4
    }

    #[inline]
    pub fn push(&mut self, writing: &mut Writing<'_>, key: &[u8], value: &[u8]) -> StoreResult<()> {
        let spare_bytes = if self.filled_count < SHORT_STRETCH_BLOCKS { 0 } else { SPARE_BYTES };
        if !self.filling.has_room(key, value, spare_bytes) {
            self.filled_count += 1;
            self.shift(writing)?;
            self.filling.start_after(&self.filled, key);
        }
        self.filling.push(key, value);
        Ok(())
    }

    /// Writes the block that was held back, and holds back the one being filled.
    fn shift(&mut self, writing: &mut Writing<'_>) -> StoreResult<()> {
        if !self.filled.is_empty() {
            let end = std::mem::take(&mut self.filling.start);
            self.write_filled(writing, &end)?;
            self.filling.start = end;
        }
        std::mem::swap(&mut self.filled, &mut self.filling);
        Ok(())
    }

    fn write_filled(&mut self, writing: &mut Writing<'_>, end: &[u8]) -> StoreResult<()> {
        let checksum =
            self.filled.finish(self.space, end, self.is_complete, writing.tree.seed, &mut self.buffer);
        self.written_bytes += self.buffer.len().max(BLOCK_BYTES);
        writing.put(Name { space: self.space, end, checksum }, &self.buffer)
    }

    /// Ends the stretch at `end`.
    pub fn finish(&mut self, writing: &mut Writing<'_>, end: &[u8]) -> StoreResult<()> {
        let family = self.filling.start[0];
        let ends_family = end == family_end(family);
        if self.is_empty() && self.is_complete && ends_family && self.filling.start == family_start(family) {
            return Ok(());
        }
        if self.filling.count() > 1 && self.filling.size_bytes() + end.len() > BLOCK_BYTES {
            // This end is longer than the room that was left for one.
            self.shift(writing)?;
            self.filled.hand_over(self.filled.count() - 1, &mut self.filling);
        }
        // More keys are likely to follow the family's last, so its last block stays short.
        if !ends_family && self.filling.size_bytes() < BLOCK_BYTES / 2 {
            self.filled.share_with(&mut self.filling);
        }
        self.shift(writing)?;
        self.write_filled(writing, end)
    }
}

/// Fills an empty tree, in the order of spaces and keys.
pub struct Loader<'t> {
    tree: &'t Tree,
    /// `None` until there is something to commit.
    writing: Option<Writing<'t>>,
    packer: Packer,
    /// The family that the packer is in.
    open: Option<(Space, u8)>,
}

impl<'t> Loader<'t> {
    pub fn new(tree: &'t Tree) -> Self {
        Self { tree, writing: None, packer: Packer::default(), open: None }
    }

    /// Moves on to the family of `key`, and to the next commit when this one is full.
    fn reach(&mut self, space: Space, key: &[u8]) -> StoreResult<(&mut Packer, &mut Writing<'t>)> {
        if self.packer.written_bytes >= LOAD_COMMIT_BYTES {
            self.writing.take().map_or(Ok(()), Writing::commit)?;
            self.packer.written_bytes = 0;
        }
        let writing = match &mut self.writing {
            Some(writing) => writing,
            absent => absent.insert(self.tree.write()?),
        };
        if self.open != Some((space, key[0])) {
            if let Some((_, family)) = self.open.replace((space, key[0])) {
                self.packer.finish(writing, family_end(family))?;
            }
            self.packer.begin(space, family_start(key[0]), true);
        }
        Ok((&mut self.packer, writing))
    }

    pub fn push(&mut self, space: Space, key: &[u8], value: &[u8]) -> StoreResult<()> {
        let (packer, writing) = self.reach(space, key)?;
        packer.push(writing, key, value)
    }

    /// Records that the entries of `[start, end)`, a range of one family, are lost.
    pub fn lose(&mut self, space: Space, start: &[u8], end: &[u8]) -> StoreResult<()> {
        let (packer, writing) = self.reach(space, start)?;
        if packer.filling.start != start {
            packer.finish(writing, start)?;
        }
        packer.begin(space, start, false);
        packer.finish(writing, end)?;
        packer.begin(space, end, true);
        self.open.take_if(|(_, family)| end == family_end(*family));
        Ok(())
    }

    pub fn finish(mut self) -> StoreResult<()> {
        let Some(mut writing) = self.writing else { return Ok(()) };
        if let Some((_, family)) = self.open {
            self.packer.finish(&mut writing, family_end(family))?;
        }
        writing.commit()
    }
}
