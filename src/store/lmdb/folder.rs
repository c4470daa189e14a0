//! The store's directory on disk: the lock that keeps other processes out, and whether its disk is full.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use crate::store::{StoreError, StoreResult};

/// LMDB reports a write that a full disk cut short as an I/O error; little free space tells them apart.
const NEARLY_FULL_BYTES: u64 = 16 << 20;

pub struct LockedFolder(pub File);

impl Drop for LockedFolder {
    /// Closing is not enough while a child process that is just starting shares the handle.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub fn lock_existing(path: &Path) -> StoreResult<LockedFolder> {
    let folder = File::open(path)?;
    folder.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::Unavailable("another process is using this directory".into()),
        TryLockError::Error(error) => error.into(),
    })?;
    Ok(LockedFolder(folder))
}

/// Makes the directory, private to this user and this process.
pub fn lock(path: &Path) -> StoreResult<LockedFolder> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let folder = lock_existing(path)?;
    if folder.0.metadata()?.permissions().mode() & 0o077 != 0 {
        folder.0.set_permissions(Permissions::from_mode(0o700))?;
    }
    Ok(folder)
}

pub fn is_lack_of_room(error: &StoreError, folder: &File) -> bool {
    let is_nearly_full =
        || rustix::fs::fstatvfs(folder).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < NEARLY_FULL_BYTES);
    matches!(error, StoreError::DiskFull) || matches!(error, StoreError::Unavailable(_)) && is_nearly_full()
}
