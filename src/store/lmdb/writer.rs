//! The one thread that writes: it runs whatever is queued as a group, flushes the log once, shows
//! the group to readers, and only then answers.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::checkpoint::is_lack_of_room;
use super::log::{AppendError, Log};
use super::{Shared, View, apply};
use crate::store::{Space, StoreError, StoreResult, Transaction, Write, finish};

/// Large, so that a page of a random index takes many changes each time it is rewritten. Twice
/// this is the most that memory holds, and that a restart replays.
const CHECKPOINT_BYTES: usize = 64 << 20;
const CHECKPOINT_AGE: Duration = Duration::from_secs(30);
/// After this long without a write, a checkpoint leaves readers only the tree to look at.
const QUIET_TIME: Duration = Duration::from_millis(200);
/// A group stops taking writes when it has run for as long as a flush takes, within these bounds.
const GROUP_TIME: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

type Queued = (Space, Box<dyn Write>);

pub enum Request {
    Write(Space, Box<dyn Write>),
    Discard(Space, Sender<StoreResult<()>>),
}

pub struct Writer {
    shared: Arc<Shared>,
    log: Log,
    queue: Receiver<Request>,
    /// Taken from the queue by a group that it cannot be part of.
    waiting: Option<Request>,
    /// The weight of the changes since the last checkpoint began.
    fresh_bytes: usize,
    fresh_since: Instant,
    flush_time: Duration,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, log: Log, queue: Receiver<Request>) -> Self {
        Self {
            shared,
            log,
            queue,
            waiting: None,
            fresh_bytes: 0,
            fresh_since: Instant::now(),
            flush_time: Duration::ZERO,
        }
    }

    /// Runs until the queue is closed and empty, and leaves everything in the tree.
    pub fn run(mut self) -> StoreResult<()> {
        let mut patience = QUIET_TIME;
        loop {
            match self.waiting.take().map_or_else(|| self.queue.recv_timeout(patience), Ok) {
                Ok(Request::Discard(space, reply)) => _ = reply.send(self.discard(space)),
                Ok(Request::Write(space, write)) => {
                    self.commit_group((space, write));
                    patience = QUIET_TIME;
                    if self.fresh_bytes >= CHECKPOINT_BYTES || self.fresh_since.elapsed() >= CHECKPOINT_AGE {
                        self.start_checkpoint();
                    }
                }
                Err(RecvTimeoutError::Timeout) => patience = self.tidy(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.empty_log()?;
        self.log.trim()
    }

    /// Waits until the tree holds every frame.
    fn empty_log(&mut self) -> StoreResult<()> {
        self.shared.checkpoints.finish()?;
        self.start_checkpoint();
        self.shared.checkpoints.finish()?;
        self.shared.health()
    }

    /// With the log empty, no replay can bring back a part of the space. Other writes wait meanwhile.
    fn discard(&mut self, space: Space) -> StoreResult<()> {
        self.empty_log()?;
        apply::discard(&self.shared.tree, space, self.log.last_sequence() + 1).map_err(|error| {
            match is_lack_of_room(&error, &self.shared.directory.0) {
                true => StoreError::DiskFull,
                false => self.shared.fail(&error),
            }
        })?;
        self.log.skip();
        self.log.trim()
    }

    /// Takes the next step towards rest, and says how long to wait before another.
    fn tidy(&mut self) -> Duration {
        if self.fresh_bytes > 0 || self.shared.checkpoints.is_running() {
            self.start_checkpoint();
            return QUIET_TIME;
        }
        if let Err(error) = self.log.trim() {
            tracing::warn!(%error, "the log could not be shortened");
        }
        Duration::MAX
    }

    fn start_checkpoint(&mut self) {
        if self.fresh_bytes == 0 || self.shared.checkpoints.is_running() {
            return;
        }
        self.shared.unapplied.write().freeze();
        self.log.switch();
        self.fresh_bytes = 0;
        self.shared.checkpoints.start(self.log.last_sequence());
    }

    /// Back-pressure. The second half of the room for fresh changes opens in step with the running
    /// checkpoint, so writers meet many short waits and not one long one.
    fn wait_for_room(&mut self) -> StoreResult<()> {
        self.shared.health()?;
        if self.fresh_bytes > CHECKPOINT_BYTES / 2 {
            self.shared
                .checkpoints
                .wait_for(2.0 * self.fresh_bytes as f64 / CHECKPOINT_BYTES as f64 - 1.0)?;
        }
        Ok(())
    }

    fn commit_group(&mut self, first: Queued) {
        if let Err(error) = self.wait_for_room() {
            return finish(first.1, Err(error));
        }
        let shared = Arc::clone(&self.shared);
        let mut views: HashMap<Space, View<'_>> = HashMap::default();
        let (mut writes, mut group_bytes) = (Vec::new(), 0);
        let started = Instant::now();
        let deadline = started + self.flush_time.clamp(GROUP_TIME.0, GROUP_TIME.1);
        let more = std::iter::from_fn(|| {
            match (Instant::now() < deadline).then(|| self.queue.try_recv().ok())?? {
                Request::Write(space, write) => Some((space, write)),
                other => {
                    self.waiting = Some(other);
                    None
                }
            }
        });
        for (space, mut write) in std::iter::once(first).chain(more) {
            let mut run_write = || {
                let view = match views.entry(space) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(shared.view(space)?),
                };
                if let Some(run) = Transaction::attempt(view, &mut *write)? {
                    self.log.add(space, &run);
                    group_bytes += run.weight_bytes();
                    view.push(run);
                }
                Ok(())
            };
            match run_write() {
                Ok(()) => writes.push(write),
                Err(error) => finish(write, Err(error)),
            }
        }
        let changed: Vec<_> =
            views.into_iter().filter_map(|(space, view)| Some((space, view.runs?))).collect();

        let outcome = self.flush();
        if outcome.is_ok() {
            let mut unapplied = shared.unapplied.write();
            let replaced: Vec<_> =
                changed.into_iter().map(|(space, runs)| unapplied.fresh.insert(space, runs)).collect();
            // Freeing large runs should not hold up readers.
            drop((unapplied, replaced));
            if self.fresh_bytes == 0 {
                self.fresh_since = started;
            }
            self.fresh_bytes += group_bytes;
        }
        writes.into_iter().for_each(|write| finish(write, outcome.clone()));
    }

    fn flush(&mut self) -> StoreResult<()> {
        let started = Instant::now();
        let appended = self.log.append();
        self.flush_time = started.elapsed();
        appended.map_err(|error| match error {
            AppendError::NotWritten(error) => error,
            AppendError::Broken(error) => {
                self.shared.fail(&error.into());
                StoreError::OutcomeUnknown
            }
        })
    }
}
