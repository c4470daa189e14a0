//! Keeps writes and checkpoints in step. It counts the changes that memory holds, says when a checkpoint is
//! due, and applies back-pressure when writes outrun the tree.
//!
//! While a checkpoint runs, half of the room for new changes is open at once, and the other half opens as the
//! checkpoint advances, so writers meet many short waits and not one long one. Only heavy lanes wait. A light
//! lane may go a little over the limit, so a quiet tenant does not pay for the load of others.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use crate::store::lanes::Lane;
use crate::store::{Space, StoreError, StoreResult};

/// Large, so that a page of a random index takes many changes each time it is rewritten. Memory holds this
/// and the overdrafts twice at most, frozen and fresh, besides the writes that are running.
const CHECKPOINT_BYTES: usize = 64 << 20;
/// How far light lanes may go over the limit between two checkpoints: each, and all together.
const SPACE_OVERDRAFT_BYTES: usize = 2 << 20;
const OVERDRAFT_BYTES: usize = 16 << 20;
const CHECKPOINT_AGE: Duration = Duration::from_secs(30);
/// After this long without a write, a checkpoint leaves readers only the tree to look at.
const QUIET_TIME: Duration = Duration::from_millis(200);
const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

/// What the checkpoint thread should do next.
#[derive(Clone, Copy)]
pub enum Chore {
    Checkpoint,
    TrimLog,
    Stop,
}

pub struct Pacer {
    load: Mutex<Load>,
    changed: Condvar,
}

struct Load {
    /// Turns that were admitted, and have not yet been charged.
    running_turns: usize,
    unflushed_bytes: usize,
    fresh_bytes: usize,
    /// When the first frame that is not frozen was logged.
    fresh_since: Option<Instant>,
    overdrafts: HashMap<Space, usize>,
    overdraft_bytes: usize,
    /// How much of the running checkpoint is done, from 0 to 1.
    done_share: Option<f64>,
    /// Why the last attempt at a checkpoint failed, and when.
    obstacle: Option<(StoreError, Instant)>,
    /// The last frame, or the end of the last checkpoint.
    last_busy: Instant,
    is_log_trimmed: bool,
    is_stopping: bool,
}

impl Load {
    fn has_room(&self) -> bool {
        let open_share = self.done_share.map_or(1.0, |done_share| (1.0 + done_share) / 2.0);
        ((self.fresh_bytes + self.unflushed_bytes) as f64) < CHECKPOINT_BYTES as f64 * open_share
    }

    /// A space whose own backlog would fill the memtable may not. Or its huge writes could pile up in one group,
    /// beyond the 4 GiB that the log can count.
    fn may_overdraw(&self, space: Space, backlog_bytes: usize) -> bool {
        backlog_bytes < CHECKPOINT_BYTES
            && self.overdraft_bytes < OVERDRAFT_BYTES
            && self.overdrafts.get(&space).is_none_or(|bytes| *bytes < SPACE_OVERDRAFT_BYTES)
    }

    /// The next chore and when it is due, if nothing happens meanwhile.
    fn next_chore(&self, now: Instant) -> Option<(Chore, Instant)> {
        let is_busy = self.running_turns > 0 || self.unflushed_bytes > 0;
        let quiet_at = if is_busy { now } else { self.last_busy } + QUIET_TIME;
        match (&self.obstacle, self.fresh_since) {
            _ if self.is_stopping => Some((Chore::Stop, now)),
            (Some((StoreError::DiskFull, at)), _) => Some((Chore::Checkpoint, *at + FULL_DISK_PAUSE)),
            (Some(_), _) => None,
            _ if self.done_share.is_some() || self.fresh_bytes >= CHECKPOINT_BYTES => {
                Some((Chore::Checkpoint, now))
            }
            (_, Some(since)) => Some((Chore::Checkpoint, quiet_at.min(since + CHECKPOINT_AGE))),
            (_, None) => (!self.is_log_trimmed).then_some((Chore::TrimLog, quiet_at)),
        }
    }
}

impl Pacer {
    pub fn new(has_frozen: bool) -> Self {
        let load = Load {
            running_turns: 0,
            unflushed_bytes: 0,
            fresh_bytes: 0,
            fresh_since: None,
            overdrafts: HashMap::default(),
            overdraft_bytes: 0,
            done_share: has_frozen.then_some(0.0),
            obstacle: None,
            last_busy: Instant::now(),
            is_log_trimmed: false,
            is_stopping: false,
        };
        Self { load: Mutex::new(load), changed: Condvar::new() }
    }

    fn update(&self, change: impl FnOnce(&mut Load)) {
        change(&mut self.load.lock());
        self.changed.notify_all();
    }

    /// Waits until there is room for a turn, which must then be [charged](Self::charge). False, at once, if
    /// the lane is light and would have to wait. `backlog_bytes` is the weight of its changes that are not yet durable.
    pub fn admit(&self, lane: &mut Lane<'_>, backlog_bytes: usize) -> StoreResult<bool> {
        let mut load = self.load.lock();
        while lane.is_heavy() && !load.has_room() {
            if let Some((obstacle, _)) = &load.obstacle {
                return Err(obstacle.clone());
            }
            self.changed.wait(&mut load);
            lane.restart_clock();
        }
        let is_admitted = load.has_room() || load.may_overdraw(lane.space(), backlog_bytes);
        load.running_turns += usize::from(is_admitted);
        Ok(is_admitted)
    }

    /// Counts what an admitted turn has written.
    pub fn charge(&self, lane: &Lane<'_>, weight_bytes: usize) {
        let mut load = self.load.lock();
        if !lane.is_heavy() && !load.has_room() {
            // One huge write should not use up what is kept for other spaces.
            let drawn_bytes = weight_bytes.min(SPACE_OVERDRAFT_BYTES);
            *load.overdrafts.entry(lane.space()).or_default() += drawn_bytes;
            load.overdraft_bytes += drawn_bytes;
        }
        load.running_turns -= 1;
        load.unflushed_bytes += weight_bytes;
    }

    /// Takes back the charge for changes that will never be logged.
    pub fn refund(&self, weight_bytes: usize) {
        if weight_bytes > 0 {
            self.update(|load| load.unflushed_bytes -= weight_bytes);
        }
    }

    /// Counts a frame, which made changes of this weight durable. The caller holds the log.
    pub fn note_frame(&self, weight_bytes: usize) {
        let (now, mut load) = (Instant::now(), self.load.lock());
        let fills_memtable =
            (load.fresh_bytes + 1..=load.fresh_bytes + weight_bytes).contains(&CHECKPOINT_BYTES);
        if load.fresh_since.is_none() || fills_memtable {
            self.changed.notify_all();
        }
        load.unflushed_bytes -= weight_bytes;
        load.fresh_bytes += weight_bytes;
        load.fresh_since.get_or_insert(now);
        (load.last_busy, load.is_log_trimmed) = (now, false);
    }

    /// False if no frame was logged since the last checkpoint began. The caller holds the log.
    pub fn begin_checkpoint(&self) -> bool {
        let mut load = self.load.lock();
        let has_frames = load.fresh_since.take().is_some();
        if has_frames {
            (load.fresh_bytes, load.overdraft_bytes, load.done_share) = (0, 0, Some(0.0));
            load.overdrafts = HashMap::default();
            self.changed.notify_all();
        }
        has_frames
    }

    pub fn note_progress(&self, done_share: f64) {
        self.update(|load| load.done_share = Some(done_share));
    }

    pub fn end_checkpoint(&self, outcome: &StoreResult<()>) {
        self.update(|load| match outcome {
            Ok(()) => (load.done_share, load.obstacle, load.last_busy) = (None, None, Instant::now()),
            Err(error) => {
                let earlier = load.obstacle.replace((error.clone(), Instant::now()));
                if earlier.is_none() && matches!(error, StoreError::DiskFull) {
                    tracing::warn!("the disk is full; writes go on once there is space");
                }
            }
        });
    }

    /// False if the tree lacks a frame. The caller holds the log.
    pub fn begin_trim(&self) -> bool {
        let mut load = self.load.lock();
        load.is_log_trimmed = load.fresh_since.is_none() && load.done_share.is_none();
        load.is_log_trimmed
    }

    /// `None` if no chore is due by the deadline.
    pub fn wait_for_chore(&self, deadline: Instant) -> Option<Chore> {
        let mut load = self.load.lock();
        loop {
            let now = Instant::now();
            match load.next_chore(now) {
                _ if now >= deadline => return None,
                Some((chore, due)) if due <= now => return Some(chore),
                next => {
                    self.changed.wait_until(&mut load, next.map_or(deadline, |(_, due)| due.min(deadline)))
                }
            };
        }
    }

    pub fn stop(&self) {
        self.update(|load| load.is_stopping = true);
    }
}
