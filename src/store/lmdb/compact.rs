//! Rewriting the data directory, so that it holds what is stored and nothing that once was.
//!
//! LMDB's own compacting copy keeps whole pages, with whatever lies in their gaps, and the keys of
//! deleted entries in its branches. So the blocks are put into a new tree one by one.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::log::{self, Log};
use super::tree::{self, Tree};
use super::{LmdbStore, lock};
use crate::store::{Store, StoreError, StoreResult};

const WORK_DIRECTORY: &str = "compacting";

impl LmdbStore {
    /// The bytes that the store in `directory` takes, or `None` if there is none.
    pub fn size_bytes(directory: &Path) -> Option<u64> {
        let sizes = [tree::FILE_NAME].into_iter().chain(log::FILE_NAMES);
        sizes.map(|name| Some(fs::metadata(directory.join(name)).ok()?.len())).sum()
    }

    /// Needs room for a second copy of the data. Stopped at any point, it leaves the store whole.
    /// `progress` gets the share that is done.
    pub fn compact(directory: &Path, progress: impl FnMut(f64)) -> StoreResult<()> {
        // Closing moves all of the log into the tree.
        Self::open(directory)?.close()?;
        let locked = lock(directory)?;
        let old = Tree::open(directory)?;
        let mark = old.mark()?.ok_or_else(|| StoreError::Damaged("the tree has no mark".into()))?;
        if Log::recover(directory, mark, |_, _| {})?.last_sequence() > mark.applied_sequence {
            return Err(StoreError::Unavailable("a server wrote to the store meanwhile".into()));
        }

        let work = directory.join(WORK_DIRECTORY);
        fs::remove_dir_all(&work).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })?;
        fs::create_dir(&work)?;
        let copied = Tree::open(&work).and_then(|new| old.copy_to(&new, progress));
        drop(old);
        let moved = copied
            .and_then(|()| Ok(fs::rename(work.join(tree::FILE_NAME), directory.join(tree::FILE_NAME))?));
        fs::remove_dir_all(&work)?;
        moved?;
        for name in log::FILE_NAMES {
            File::options().write(true).truncate(true).open(directory.join(name))?.sync_all()?;
        }
        Ok(locked.0.sync_all()?)
    }
}
