//! The threads that write. Each takes a space that has writes waiting, runs them as one database
//! transaction, and sends the space to the back of the line if it has more.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use super::connection::Failure;
use super::pool::Pool;
use super::session::{Purpose, Session};
use crate::store::layer::Layered;
use crate::store::{Space, StoreError, StoreResult, Transaction, Write, finish};

pub const THREADS: usize = 8;
const ATTEMPTS: usize = 4;
/// A group takes no more writes after this, so that other servers get the space's lock.
const GROUP_TIME: Duration = Duration::from_millis(25);
const GROUP_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Has a space from its first write until a thread has seen its last one through.
    writes: HashMap<Space, VecDeque<Box<dyn Write>>>,
    /// The spaces in `writes` that no thread is working on.
    line: VecDeque<Space>,
    closed: bool,
}

impl Queue {
    pub fn push(&self, space: Space, write: Box<dyn Write>) {
        let mut state = self.state.lock();
        if state.closed {
            drop(state);
            return write.finish(Err(StoreError::Closed));
        }
        if !state.writes.contains_key(&space) {
            state.line.push_back(space);
            self.changed.notify_one();
        }
        state.writes.entry(space).or_default().push_back(write);
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    /// A writer thread's life: until the queue is closed and nothing is left for it.
    pub fn serve(&self, pool: &Pool) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.line.is_empty() && !state.closed);
            let Some(space) = state.line.pop_front() else { return };
            drop(state);
            self.commit_group(pool, space);
            state = self.state.lock();
            if state.writes.get(&space).is_some_and(|writes| !writes.is_empty()) {
                state.line.push_back(space);
            } else {
                state.writes.remove(&space);
            }
        }
    }

    fn pop(&self, space: Space) -> Option<Box<dyn Write>> {
        self.state.lock().writes.get_mut(&space)?.pop_front()
    }

    fn commit_group(&self, pool: &Pool, space: Space) {
        let (mut group, mut attempts) = (Vec::new(), 0);
        let outcome = loop {
            attempts += 1;
            match self.attempt(pool, space, &mut group) {
                Err(failure) if failure.passing && attempts < ATTEMPTS => {}
                outcome => break outcome.map_err(|failure| failure.error),
            }
        };
        for (write, own_outcome) in group {
            finish(write, outcome.clone().and(own_outcome));
        }
    }

    /// Runs again the writes that are in `group`, then adds queued ones.
    fn attempt(&self, pool: &Pool, space: Space, group: &mut Group) -> Result<(), Failure> {
        let mut view = Layered { runs: None, base: Session::new(pool, space, Purpose::Write) };
        let (mut first_ended, mut bytes) = (None, 0);
        for index in 0.. {
            // Timed from the end of the first write, which has waited for the lock.
            let has_room =
                bytes < GROUP_BYTES && first_ended.is_none_or(|at: Instant| at.elapsed() < GROUP_TIME);
            if index == group.len() && has_room {
                group.extend(self.pop(space).map(|write| (write, Ok(()))));
            }
            let Some((write, own_outcome)) = group.get_mut(index) else { break };
            *own_outcome = Transaction::attempt(&view, &mut **write).map(|run| {
                if let Some(run) = run {
                    bytes += run.weight_bytes();
                    view.push(run);
                }
            });
            view.base.failure().map_or(Ok(()), Err)?;
            first_ended.get_or_insert_with(Instant::now);
        }
        view.runs.map_or(Ok(()), |runs| view.base.commit(&runs))
    }
}

/// Each write, and whether it failed by itself.
type Group = Vec<(Box<dyn Write>, StoreResult<()>)>;
