//! The thread that moves logged changes into the tree.
//!
//! A checkpoint takes several LMDB commits, and only the last moves the tree's mark. Until then
//! readers and recovery lay the same changes over the tree, so a half-applied one does no harm.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Shared;
use super::apply::Applier;
use super::tree::Mark;
use crate::store::run::Runs;
use crate::store::{Space, StoreError, StoreResult};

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

pub fn run(shared: &Shared, mut mark: Mark) {
    let Checkpoints { state, changed } = &shared.checkpoints;
    let mut state = state.lock();
    while !state.stopping {
        let Some(sequence) = state.through_sequence else {
            changed.wait(&mut state);
            continue;
        };
        let applied = MutexGuard::unlocked(&mut state, || apply_frozen(shared, mark, sequence));
        changed.notify_all();
        match applied {
            Ok(()) => {
                (mark.applied_sequence, state.through_sequence, state.obstacle) = (sequence, None, None)
            }
            // The next attempt writes every page afresh, so it trusts nothing that this one wrote.
            Err(error) if matches!(error, StoreError::DiskFull) || is_nearly_full(shared) => {
                if state.obstacle.replace(StoreError::DiskFull).is_none() {
                    tracing::warn!("the disk is full; writes go on once there is space");
                }
                changed.wait_for(&mut state, FULL_DISK_PAUSE);
            }
            Err(error) => {
                state.obstacle = Some(shared.fail(&error));
                return;
            }
        }
    }
}

fn is_nearly_full(shared: &Shared) -> bool {
    rustix::fs::fstatvfs(&shared.directory.0)
        .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < NEARLY_FULL_BYTES)
}

fn apply_frozen(shared: &Shared, mark: Mark, sequence: u64) -> StoreResult<()> {
    let mark = Mark { begun_sequence: sequence, ..mark };
    let frozen = shared.unapplied.read().frozen.clone();
    let mut spaces: Vec<(Space, Arc<Runs>)> = frozen.into_iter().collect();
    spaces.sort_unstable_by_key(|(space, _)| *space);
    let total: usize = spaces.iter().map(|(_, runs)| runs.changes().remaining()).sum();

    let (mut applier, mut taken) = (Applier::begin(&shared.tree)?, 0);
    for (space, runs) in &spaces {
        let mut changes = runs.changes();
        taken += changes.remaining();
        applier.apply(*space, &mut changes)?;
        while changes.remaining() > 0 {
            applier.commit(mark)?;
            let done_share = (taken - changes.remaining()) as f64 / total as f64;
            shared.checkpoints.update(|state| state.done_share = done_share);
            applier = Applier::begin(&shared.tree)?;
            applier.apply(*space, &mut changes)?;
        }
    }
    applier.commit(Mark { applied_sequence: sequence, ..mark })?;
    shared.unapplied.write().frozen = Default::default();
    Ok(())
}
