//! Merging sorted changes into the tree's blocks.
//!
//! Neighbouring blocks that change are rewritten as one stretch and packed full, so ascending keys
//! fill their pages wherever in the tree they go.

use std::cmp::Ordering;

use heed::RwTxn;

use super::block::{BLOCK_BYTES, Block, BlockBuilder};
use super::tree::{Mark, Tree, tree_key};
use crate::store::change::compare_keys;
use crate::store::run::Merge;
use crate::store::{Space, StoreResult};

/// LMDB reuses a page only after later commits, so small commits keep the file small. They also
/// bound the memory of unwritten pages, and how long the log's flush waits behind them.
const COMMIT_BYTES: usize = 8 << 20;

/// One LMDB commit's share of a checkpoint.
pub struct Applier<'a> {
    tree: &'a Tree,
    transaction: RwTxn<'a>,
    space: Space,
    /// Held back, so that the last two blocks of a stretch can be evened out.
    filled: BlockBuilder,
    filling: BlockBuilder,
    buffer: Vec<u8>,
    written_bytes: usize,
}

impl<'a> Applier<'a> {
    pub fn begin(tree: &'a Tree) -> StoreResult<Self> {
        let (filled, filling, buffer) = Default::default();
        let transaction = tree.write()?;
        Ok(Self { tree, transaction, space: Space::SERVER, filled, filling, buffer, written_bytes: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.written_bytes >= COMMIT_BYTES
    }

    pub fn commit(self, mark: Mark) -> StoreResult<()> {
        self.tree.commit_with_mark(self.transaction, mark)
    }

    /// Takes changes until none is left or this commit is full.
    pub fn apply(&mut self, space: Space, changes: &mut Merge<'_>) -> StoreResult<()> {
        self.space = space;
        let mut old = Vec::new();
        while let Some(key) = changes.peek_key().filter(|_| !self.is_full()) {
            self.rewrite_stretch(key, changes, &mut old)?;
        }
        Ok(())
    }

    fn rewrite_stretch(
        &mut self,
        first: &[u8],
        changes: &mut Merge<'_>,
        old: &mut Vec<u8>,
    ) -> StoreResult<()> {
        let (tree, space) = (self.tree, self.space);
        let in_family = |key: &[u8]| key.first() == first.first();
        let mut position = tree_key(space, first);
        loop {
            let stored = match tree.block_at(&self.transaction, &position)? {
                None => tree.block_before(&self.transaction, &position)?,
                found => found,
            };
            let Some(stored) = stored else {
                self.merge(Block::default(), changes, in_family)?;
                return self.flush();
            };
            position = tree_key(space, stored.last_key);
            stored.bytes.clone_into(old);
            tree.blocks.delete(&mut self.transaction, &position)?;
            let block = Block::open(old)?;
            let Some(next) = tree.block_at(&self.transaction, &position)? else {
                // More keys are likely to follow the family's last, so its last block stays short.
                self.merge(block, changes, in_family)?;
                return self.flush();
            };
            let (next_position, next_is_plain) =
                (tree_key(space, next.last_key), next.bytes.len() <= BLOCK_BYTES);
            let last_key = block.last_key()?;
            self.merge(block, changes, |key| key <= last_key)?;

            let next_changes = changes.peek_key().is_some_and(|key| tree_key(space, key) <= next_position);
            let is_scrap = self.filled.is_empty() && !self.filling.is_empty() && self.is_short(4);
            if !(next_changes && !self.is_full() || is_scrap && next_is_plain) {
                if self.is_short(2) {
                    self.filled.share_with(&mut self.filling);
                }
                return self.flush();
            }
            position = next_position;
        }
    }

    /// Whether the block being filled is under one part in `parts` of a page.
    fn is_short(&self, parts: usize) -> bool {
        self.filling.size_bytes() < BLOCK_BYTES / parts
    }

    /// Packs all of `block`, together with the changes that belong in it.
    fn merge(
        &mut self,
        block: Block<'_>,
        changes: &mut Merge<'_>,
        belongs: impl Fn(&[u8]) -> bool,
    ) -> StoreResult<()> {
        let mut index = 0;
        while !self.is_full()
            && changes.peek_key().is_some_and(&belongs)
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
        if !self.filling.has_room(key, value) {
            self.shift()?;
        }
        self.filling.push(key, value);
        Ok(())
    }

    /// Writes the block that was held back, and holds back the one being filled.
    fn shift(&mut self) -> StoreResult<()> {
        if let Some(key) = self.filled.last_key().map(|key| tree_key(self.space, key)) {
            self.filled.finish(&mut self.buffer);
            self.tree.blocks.put(&mut self.transaction, &key, &self.buffer)?;
            self.written_bytes += self.buffer.len().max(BLOCK_BYTES);
        }
        std::mem::swap(&mut self.filled, &mut self.filling);
        Ok(())
    }

    fn flush(&mut self) -> StoreResult<()> {
        self.shift()?;
        self.shift()
    }
}
