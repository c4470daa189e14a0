//! What is on disk, which is all that readers may see.
//!
//! It has three layers. The tree holds everything up to the last checkpoint. Over it lie the *frozen* changes,
//! which a running checkpoint is moving into the tree, and over those the *fresh* ones, which were logged since.
//! Both are sorted runs in memory: the memtables of an LSM tree.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::folder::LockedFolder;
use super::snapshot::TreeSnapshot;
use super::tree::Tree;
use crate::store::layer::Layered;
use crate::store::run::Runs;
use crate::store::{Space, StoreError, StoreResult};

pub type Memtable = HashMap<Space, Arc<Runs>>;

/// The fresh changes, over the frozen ones, over the tree.
pub type View<'a> = Layered<Layered<TreeSnapshot<'a>>>;

pub struct Durable {
    pub tree: Tree,
    memtables: RwLock<Memtables>,
    /// Set for good when the disk can no longer be trusted with writes.
    failure: OnceLock<StoreError>,
    /// It comes last, so that the tree is closed before the lock is released.
    pub folder: LockedFolder,
}

struct Memtables {
    frozen: Memtable,
    fresh: Memtable,
}

impl Durable {
    /// What was `replayed` from the log starts out frozen.
    pub fn new(tree: Tree, replayed: Memtable, folder: LockedFolder) -> Self {
        let memtables = RwLock::new(Memtables { frozen: replayed, fresh: Memtable::default() });
        Self { tree, memtables, failure: OnceLock::new(), folder }
    }

    pub fn view(&self, space: Space) -> StoreResult<View<'_>> {
        // While this is held, the tree can gain nothing that the runs do not also have.
        let memtables = self.memtables.read();
        let base = Layered {
            runs: memtables.frozen.get(&space).cloned(),
            base: TreeSnapshot::new(&self.tree, space)?,
        };
        Ok(Layered { runs: memtables.fresh.get(&space).cloned(), base })
    }

    /// Shows readers changes that have just been flushed. It copies no data.
    pub fn publish<'a>(&self, changes: impl Iterator<Item = (Space, &'a Runs)>) {
        let mut memtables = self.memtables.write();
        for (space, runs) in changes {
            Arc::make_mut(memtables.fresh.entry(space).or_default()).append(runs);
        }
    }

    /// Keeps the space's fresh runs few. It can take milliseconds, but holds no lock meanwhile.
    pub fn merge_fresh(&self, space: Space) {
        let fresh = self.memtables.read().fresh.get(&space).cloned();
        if let Some(merged) = fresh.and_then(|runs| runs.merge_newest())
            && let Some(runs) = self.memtables.write().fresh.get_mut(&space)
        {
            Arc::make_mut(runs).install(&merged);
        }
    }

    /// Nothing may be frozen yet.
    pub fn freeze(&self) {
        let mut memtables = self.memtables.write();
        memtables.frozen = std::mem::take(&mut memtables.fresh);
    }

    pub fn frozen(&self) -> Memtable {
        self.memtables.read().frozen.clone()
    }

    /// The tree must hold all that is frozen.
    pub fn drop_frozen(&self) {
        let frozen = std::mem::take(&mut self.memtables.write().frozen);
        // Freeing it should not hold up readers.
        drop(frozen);
    }

    pub fn health(&self) -> StoreResult<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Refuses all later writes, and gives the error that they get.
    pub fn fail(&self, cause: &StoreError) -> StoreError {
        tracing::error!(%cause, "writing to the disk failed; writes are refused until a restart");
        let failure = match cause {
            StoreError::Damaged(cause) => {
                StoreError::Damaged(format!("{cause}. Writes are refused until a restart"))
            }
            _ => {
                let cause =
                    if let StoreError::Unavailable(cause) = cause { cause } else { &cause.to_string() };
                StoreError::Unavailable(format!(
                    "writing to the disk failed ({cause}); see to that and restart the server"
                ))
            }
        };
        self.failure.get_or_init(|| failure).clone()
    }
}
