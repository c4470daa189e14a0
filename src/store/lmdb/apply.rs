//! Merging sorted changes into the tree's blocks.
//!
//! Neighbouring blocks that change are rewritten as one stretch and packed full, so ascending keys
//! fill their pages wherever in the tree they go.
//!
//! Changes that fall in a damaged block are kept as well. They go into an *incomplete* block in its
//! place, which answers for them and says of every other key in its range that it is damaged.

use std::cmp::Ordering;
use std::sync::Arc;

use super::block::{BLOCK_BYTES, Block, family_end, family_start, incomplete, missing};
use super::keys::{Name, Stored};
use super::pack::Packer;
use super::tree::{Tree, Writing};
use crate::store::change::compare_keys;
use crate::store::run::{Merge, Runs};
use crate::store::{Space, StoreResult};

/// Bounds the memory of unwritten pages, and how long the log's flush waits behind them.
const COMMIT_BYTES: usize = 8 << 20;
const LEAST_REPLACED_BYTES: usize = 256 << 10;

/// How much of the old blocks one commit may replace. LMDB reuses their pages only two commits later, so the file grows
/// by twice this. That should be little beside the file, or else beside the changes themselves.
fn replaceable_bytes(file_bytes: usize, change_bytes: usize) -> usize {
    (file_bytes / 256).max(change_bytes / 4).max(LEAST_REPLACED_BYTES)
}

/// Puts into the tree the changes of all frames up to `sequence`. `progress` gets the share that is done.
pub fn apply_all(
    tree: &Tree,
    spaces: impl IntoIterator<Item = (Space, Arc<Runs>)>,
    sequence: u64,
    mut progress: impl FnMut(f64),
) -> StoreResult<()> {
    let mut spaces = Vec::from_iter(spaces);
    spaces.sort_unstable_by_key(|(space, _)| *space);
    let total: usize = spaces.iter().map(|(_, runs)| runs.changes().remaining()).sum();
    let change_bytes = spaces.iter().map(|(_, runs)| runs.encoded_bytes()).sum();
    let begin = || Applier::begin(tree, sequence, replaceable_bytes(tree.size_bytes(), change_bytes));

    let (mut applier, mut taken) = (begin()?, 0);
    for (space, runs) in &spaces {
        let mut changes = runs.changes();
        taken += changes.remaining();
        applier.apply(*space, &mut changes)?;
        while changes.remaining() > 0 {
            applier.writing.commit()?;
            progress((taken - changes.remaining()) as f64 / total as f64);
            applier = begin()?;
            applier.apply(*space, &mut changes)?;
        }
    }
    applier.writing.mark.applied_sequence = sequence;
    applier.writing.commit()
}

/// Deletes every block of the space, sound or not, in one commit.
pub fn discard(tree: &Tree, space: Space) -> StoreResult<()> {
    let mut writing = tree.write()?;
    writing.survey()?;
    while writing.delete_after(space, &[])? {}
    writing.commit()?;
    tree.forget_damage(space);
    Ok(())
}

/// One LMDB commit's share of a checkpoint.
struct Applier<'a> {
    writing: Writing<'a>,
    packer: Packer,
    /// How much more of the old blocks it may replace.
    replaceable_bytes: usize,
}

impl<'a> Applier<'a> {
    fn begin(tree: &'a Tree, sequence: u64, replaceable_bytes: usize) -> StoreResult<Self> {
        let mut writing = tree.write()?;
        writing.mark.begun_sequence = sequence;
        Ok(Self { writing, packer: Packer::default(), replaceable_bytes })
    }

    fn is_full(&self) -> bool {
        self.packer.written_bytes >= COMMIT_BYTES || self.replaceable_bytes == 0
    }

    /// Takes changes until none is left or this commit is full.
    fn apply(&mut self, space: Space, changes: &mut Merge<'_>) -> StoreResult<()> {
        let (tree, mut old) = (self.writing.tree, Vec::new());
        while let Some(key) = changes.peek_key().filter(|_| !self.is_full()) {
            self.rewrite_stretch(space, key, changes, &mut old)
                .inspect_err(|error| tree.note_damage(space, error))?;
        }
        Ok(())
    }

    /// Copies the block to `old` and checks the copy, so that only checked bytes get a new checksum.
    fn copy_sound(&self, Stored { name, bytes }: Stored<'_>, old: &mut Vec<u8>) -> StoreResult<()> {
        bytes.clone_into(old);
        let block = Block::open_expected(name.space, name.checksum, old, self.writing.tree.seed)?;
        if block.label()?.end == name.end { Ok(()) } else { Err(missing()) }
    }

    fn rewrite_stretch(
        &mut self,
        space: Space,
        first: &[u8],
        changes: &mut Merge<'_>,
        old: &mut Vec<u8>,
    ) -> StoreResult<()> {
        let (tree, family) = (self.writing.tree, first[0]);
        if !self.writing.tally(space).has_family(family) {
            self.packer.begin(space, family_start(family), true);
            self.merge(Block::default(), family_end(family), changes)?;
            return self.packer.finish(&mut self.writing, family_end(family));
        }
        let stored = self.writing.block_after(space, first)?.ok_or_else(missing)?;
        if let Err(error) = self.copy_sound(stored, old) {
            tree.note_damage(space, &error);
            let end = stored.name.end.to_vec();
            return self.replace_damaged(space, first, &end, changes);
        }
        let (block, label) = Block::open(old).and_then(|block| Ok((block, block.label()?)))?;
        if first < label.start || first >= label.end {
            return Err(missing());
        }
        let (is_complete, mut end) = (block.is_complete(), label.start.to_vec());
        if !is_complete {
            tree.note_damage(space, &incomplete());
        }
        self.packer.begin(space, label.start, is_complete);
        loop {
            self.writing.delete_after(space, &end)?;
            let block = Block::open(old)?;
            block.label()?.end.clone_into(&mut end);
            self.merge(block, &end, changes)?;
            self.replaceable_bytes = self.replaceable_bytes.saturating_sub(old.len());
            if !is_complete || end == family_end(family) || !self.takes_next(space, &end, changes, old)? {
                return self.packer.finish(&mut self.writing, &end);
            }
        }
    }

    /// Whether the stretch goes on into the block that starts at `start`. If so, that is now in `old`.
    fn takes_next(
        &self,
        space: Space,
        start: &[u8],
        changes: &Merge<'_>,
        old: &mut Vec<u8>,
    ) -> StoreResult<bool> {
        let next = self.writing.block_after(space, start)?.ok_or_else(missing)?;
        let has_changes = !self.is_full() && changes.peek_key().is_some_and(|key| key < next.name.end);
        if !(has_changes
            || self.packer.is_empty()
            || self.packer.is_scrap() && next.bytes.len() <= BLOCK_BYTES)
        {
            return Ok(false);
        }
        if let Err(error) = self.copy_sound(next, old) {
            self.writing.tree.note_damage(space, &error);
            return Ok(false);
        }
        let block = Block::open(old)?;
        if block.label()?.start == start { Ok(block.is_complete()) } else { Err(missing()) }
    }

    /// The block that should cover `first` cannot be read, so its range is taken from LMDB's keys.
    fn replace_damaged(
        &mut self,
        space: Space,
        first: &[u8],
        end: &[u8],
        changes: &mut Merge<'_>,
    ) -> StoreResult<()> {
        self.writing.survey()?;
        let previous = self.writing.block_before(Name { space, end, checksum: 0 })?;
        let start = previous.map_or(&[][..], |previous| previous.name.end).max(family_start(first[0]));
        self.packer.begin(space, start, false);
        self.writing.delete_after(space, first)?;
        self.merge(Block::default(), end, changes)?;
        self.packer.finish(&mut self.writing, end)
    }

    /// Packs all of `block`, together with the changes before `end`.
    fn merge(&mut self, block: Block<'_>, end: &[u8], changes: &mut Merge<'_>) -> StoreResult<()> {
        let mut index = 0;
        while !self.is_full()
            && changes.peek_key().is_some_and(|key| compare_keys(key, end).is_lt())
            && let Some((key, value)) = changes.next()
        {
            while index < block.count() {
                let stored = block.key(index)?;
                match compare_keys(stored, key) {
                    Ordering::Less => self.pack(stored, block.value(index)?)?,
                    Ordering::Equal => {}
                    Ordering::Greater => break,
                }
                index += 1;
            }
            if let Some(value) = value {
                self.pack(key, value)?;
            }
        }
        (index..block.count()).try_for_each(|index| self.pack(block.key(index)?, block.value(index)?))
    }

    #[inline]
    fn pack(&mut self, key: &[u8], value: &[u8]) -> StoreResult<()> {
        self.packer.push(&mut self.writing, key, value)
    }
}
