//! Checkpoints move logged changes into the tree, so that their memory and their log file can be used again.
//!
//! One begins by freezing the memtable and switching the log to its other file, which is all that writers wait
//! for. It then takes several LMDB commits, and only the last moves the tree's mark. Until then readers and
//! recovery lay the same changes over the tree, so a half-applied checkpoint does no harm.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::apply::{self, apply_all};
use super::checked::TRUST_TIME;
use super::folder::is_lack_of_room;
use super::pacer::Chore;
use super::tree::Tree;
use super::writer::Writer;
use crate::priority::{self, Priority};
use crate::store::{Space, StoreError, StoreResult};

pub struct Checkpointer {
    writer: Arc<Writer>,
    /// The last frame of the frozen changes, if there are any. Whoever changes the tree holds this, and
    /// locks the log only after it.
    frozen_through: Mutex<Option<u64>>,
}

impl Checkpointer {
    pub fn new(writer: Arc<Writer>, frozen_through: Option<u64>) -> Self {
        Self { writer, frozen_through: Mutex::new(frozen_through) }
    }

    /// The checkpoint thread. After a failure it stays, only to have blocks checked again.
    pub fn run(&self) {
        priority::lower(Priority::Background);
        let Writer { durable, pacer, log, .. } = &*self.writer;
        let mut trusted_until = Instant::now() + TRUST_TIME;
        loop {
            match pacer.wait_for_chore(trusted_until) {
                Some(Chore::Stop) => return,
                Some(Chore::Checkpoint) => {
                    let mut frozen_through = self.frozen_through.lock();
                    *frozen_through = frozen_through.or_else(|| self.writer.freeze(&mut log.lock()));
                    // The pacer has been told of a failure, and says when to try again.
                    let _ = self.apply_frozen(&mut frozen_through);
                }
                Some(Chore::TrimLog) => {
                    let mut log = log.lock();
                    if pacer.begin_trim()
                        && durable.health().is_ok()
                        && let Err(error) = log.trim()
                    {
                        tracing::warn!(%error, "the log could not be shortened");
                    }
                }
                None => {
                    durable.tree.forget_checks();
                    trusted_until = Instant::now() + TRUST_TIME;
                }
            }
        }
    }

    /// Leaves everything in the tree. Writing must have stopped.
    pub fn finish(&self) -> StoreResult<()> {
        let (mut frozen_through, mut log) = (self.frozen_through.lock(), self.writer.log.lock());
        self.catch_up(&mut frozen_through, || self.writer.freeze(&mut log))?;
        log.trim()
    }

    /// Deletes the space from the tree. Its last write must be durable.
    pub fn discard(&self, space: Space) -> StoreResult<()> {
        // With all of its frames in the tree, no replay can bring a part of it back. Other spaces go on writing.
        let mut frozen_through = self.frozen_through.lock();
        self.catch_up(&mut frozen_through, || self.writer.freeze(&mut self.writer.log.lock()))?;
        self.change_tree(|tree| apply::discard(tree, space))?;

        // The deletion gets a frame's number, so that a tree that loses it is noticed as older than its log.
        // Only here do the others wait, while what they wrote meanwhile is applied.
        let mut log = self.writer.log.lock();
        self.catch_up(&mut frozen_through, || self.writer.freeze(&mut log))?;
        self.change_tree(|tree| apply_all(tree, [], log.last_sequence() + 1, |_| {}))?;
        log.skip();
        log.trim()
    }

    /// Puts into the tree every frame that was logged before this call.
    fn catch_up(
        &self,
        frozen_through: &mut Option<u64>,
        freeze: impl FnOnce() -> Option<u64>,
    ) -> StoreResult<()> {
        self.apply_frozen(frozen_through)?;
        *frozen_through = freeze();
        self.apply_frozen(frozen_through)
    }

    fn apply_frozen(&self, frozen_through: &mut Option<u64>) -> StoreResult<()> {
        let Writer { durable, pacer, .. } = &*self.writer;
        let Some(sequence) = *frozen_through else { return durable.health() };
        let progress = |done_share| pacer.note_progress(done_share);
        let outcome = self.change_tree(|tree| apply_all(tree, durable.frozen(), sequence, progress));
        if outcome.is_ok() {
            durable.drop_frozen();
            *frozen_through = None;
        }
        pacer.end_checkpoint(&outcome);
        outcome
    }

    /// A full disk may be tried again, since the next attempt writes every page afresh. Nothing else may.
    fn change_tree(&self, commits: impl FnOnce(&Tree) -> StoreResult<()>) -> StoreResult<()> {
        let durable = &self.writer.durable;
        durable.health()?;
        // Writers wait for the outcome, so a panic must become one.
        let guarded = AssertUnwindSafe(|| durable.tree.guard_free_space(|| commits(&durable.tree)));
        catch_unwind(guarded).unwrap_or(Err(StoreError::Panicked)).map_err(|error| {
            if is_lack_of_room(&error, &durable.folder.0) {
                StoreError::DiskFull
            } else {
                durable.fail(&error)
            }
        })
    }
}
