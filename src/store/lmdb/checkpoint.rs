//! The thread that moves logged changes into the tree.
//!
//! A checkpoint takes several LMDB commits, and only the last moves the tree's mark. Until then
//! readers and recovery lay the same changes over the tree, so a half-applied one does no harm.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Shared;
use super::apply::apply_all;
use super::checked::TRUST_TIME;
use crate::store::{StoreError, StoreResult};

const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);
/// LMDB reports a write that a full disk cut short as an I/O error; little free space tells them apart.
const NEARLY_FULL_BYTES: u64 = 16 << 20;

/// What the writer and the checkpoint thread tell each other.
#[derive(Default)]
pub struct Checkpoints {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The last frame of the checkpoint under way.
    through_sequence: Option<u64>,
    done_share: f64,
    /// Why it is not getting on.
    obstacle: Option<StoreError>,
    stopping: bool,
}

impl Checkpoints {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().through_sequence.is_some()
    }

    /// Begins to apply the frozen changes, which end with the given frame.
    pub fn start(&self, sequence: u64) {
        self.update(|state| (state.through_sequence, state.done_share) = (Some(sequence), 0.0));
    }

    /// Waits until more than `share` of the running checkpoint is done, or all of it.
    pub fn wait_for(&self, share: f64) -> StoreResult<()> {
        let mut state = self.state.lock();
        while state.through_sequence.is_some() && (share >= 1.0 || state.done_share <= share) {
            state.obstacle.clone().map_or(Ok(()), Err)?;
            self.changed.wait(&mut state);
        }
        Ok(())
    }

    /// Waits for the running checkpoint to end. If it met a full disk, it gets one more attempt.
    pub fn finish(&self) -> StoreResult<()> {
        self.update(|state| {
            drop(state.obstacle.take_if(|obstacle| matches!(obstacle, StoreError::DiskFull)))
        });
        self.wait_for(1.0)
    }

    pub fn stop(&self) {
        self.update(|state| state.stopping = true);
    }
}

pub fn run(shared: &Shared) {
    let Checkpoints { state, changed } = &shared.checkpoints;
    let (mut state, mut trusted_until) = (state.lock(), Instant::now() + TRUST_TIME);
    let mut has_failed = false;
    while !state.stopping {
        if Instant::now() >= trusted_until {
            shared.tree.forget_checks();
            trusted_until = Instant::now() + TRUST_TIME;
        }
        // After a failure this thread stays, only to have blocks checked again.
        let Some(sequence) = state.through_sequence.filter(|_| !has_failed) else {
            changed.wait_until(&mut state, trusted_until);
            continue;
        };
        // Writers wait for this thread, so it must outlive a panic to tell them.
        let apply = || catch_unwind(AssertUnwindSafe(|| apply_frozen(shared, sequence)));
        let applied = MutexGuard::unlocked(&mut state, apply).unwrap_or(Err(StoreError::Panicked));
        changed.notify_all();
        match applied {
            Ok(()) => (state.through_sequence, state.obstacle) = (None, None),
            // The next attempt writes every page afresh, so it trusts nothing that this one wrote.
            Err(error) if is_lack_of_room(&error, &shared.directory.0) => {
                if state.obstacle.replace(StoreError::DiskFull).is_none() {
                    tracing::warn!("the disk is full; writes go on once there is space");
                }
                changed.wait_for(&mut state, FULL_DISK_PAUSE);
            }
            Err(error) => (state.obstacle, has_failed) = (Some(shared.fail(&error)), true),
        }
    }
}

pub fn is_lack_of_room(error: &StoreError, directory: &File) -> bool {
    let is_nearly_full = || {
        rustix::fs::fstatvfs(directory).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < NEARLY_FULL_BYTES)
    };
    matches!(error, StoreError::DiskFull) || matches!(error, StoreError::Unavailable(_)) && is_nearly_full()
}

fn apply_frozen(shared: &Shared, sequence: u64) -> StoreResult<()> {
    let frozen = shared.unapplied.read().frozen.clone();
    let progress = |share| shared.checkpoints.update(|state| state.done_share = share);
    shared.tree.guard_free_space(|| apply_all(&shared.tree, frozen, sequence, progress))?;
    shared.unapplied.write().frozen = Default::default();
    Ok(())
}
