//! Runs each space's writes in order, and different spaces' writes side by side. Both back ends use it.
//!
//! A space's queued writes are its *lane*. One thread at a time takes a lane, lets the back end run some of
//! its writes, and sends it to the back of the line if it has more.
//!
//! Taking turns is not enough, since a write cannot be interrupted and a few long ones would fill every
//! thread. So a lane that has just been large or slow counts as *heavy*. Heavy lanes have their own line and
//! their own threads, at a lowered priority, and a light lane waits for neither.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};

use super::fair_queue::FairQueue;
use super::layer::Layered;
use super::{Snapshot, Space, StoreError, StoreResult, Transaction, Write};
use crate::priority::{self, Priority};

/// One write of this size makes a lane heavy.
const HEAVY_WRITE_BYTES: usize = 64 << 10;
/// So do two such turns in a row. A single one may only have lost its core, or waited for the disk.
const SLOW_TURN: Duration = Duration::from_millis(50);
/// A heavy lane is light again after a light turn, or after this long without writes.
const HEAVY_MEMORY: Duration = Duration::from_secs(1);

type Writes = VecDeque<Box<dyn Write>>;

/// How many threads serve each class of lane. Heavy threads also take the light lanes that find none free.
pub struct Threads {
    pub light: usize,
    pub heavy: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Light,
    Heavy,
}

pub struct Lanes {
    schedule: Arc<Mutex<Schedule>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct Schedule {
    light: Line,
    heavy: Line,
    /// The lanes that threads have taken.
    running: HashMap<Space, Writes>,
    /// Of the empty lanes whose last turn was heavy.
    heavy_until: HashMap<Space, Instant>,
    /// The spaces whose last turn was slow.
    slow: HashSet<Space>,
    is_closed: bool,
}

#[derive(Default)]
struct Line {
    lanes: FairQueue<Writes>,
    /// The last to fall asleep is woken first, as its caches are warm.
    idle_threads: Vec<Thread>,
}

impl Lanes {
    /// `serve` is given each turn. It must take a write, or make the lane heavy.
    pub fn start(threads: Threads, serve: impl Fn(Lane<'_>) + Clone + Send + 'static) -> StoreResult<Self> {
        let lanes = Self { schedule: Arc::default(), threads: Mutex::default() };
        for (class, name, count) in
            [(Class::Light, "light-lanes", threads.light), (Class::Heavy, "heavy-lanes", threads.heavy)]
        {
            for _ in 0..count {
                let (schedule, serve) = (lanes.schedule.clone(), serve.clone());
                let thread = thread::Builder::new().name(name.into());
                lanes.threads.lock().push(thread.spawn(move || take_turns(&schedule, class, serve))?);
            }
        }
        Ok(lanes)
    }

    pub fn submit(&self, space: Space, write: Box<dyn Write>) {
        let mut guard = self.schedule.lock();
        let schedule = &mut *guard;
        if schedule.is_closed {
            drop(guard);
            return write.finish(Err(StoreError::Closed));
        }
        let lane = schedule.running.get_mut(&space);
        let lane = lane.or_else(|| schedule.light.lanes.get_mut(space));
        if let Some(lane) = lane.or_else(|| schedule.heavy.lanes.get_mut(space)) {
            return lane.push_back(write);
        }
        let is_heavy = schedule.heavy_until.remove(&space).is_some_and(|until| Instant::now() < until);
        let class = if is_heavy || is_large(&*write) { Class::Heavy } else { Class::Light };
        schedule.line(class).lanes.join(space).push_back(write);
        wake(guard, class);
    }

    /// Refuses later writes, and waits until the queued ones have had their turns.
    pub fn close(&self) -> StoreResult<()> {
        self.schedule.lock().is_closed = true;
        let mut threads = self.threads.lock();
        threads.iter().for_each(|thread| thread.thread().unpark());
        let panics = threads.drain(..).filter_map(|thread| thread.join().err()).count();
        if panics == 0 { Ok(()) } else { Err(StoreError::Panicked) }
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl Schedule {
    fn line(&mut self, class: Class) -> &mut Line {
        match class {
            Class::Light => &mut self.light,
            Class::Heavy => &mut self.heavy,
        }
    }

    fn next_lane(&mut self, thread_class: Class) -> Option<(Space, Class)> {
        // Once closed, threads end as they run out of work, so those that are left must take anything.
        let (other, helps_other) = match thread_class {
            Class::Light => (Class::Heavy, self.is_closed),
            Class::Heavy => (Class::Light, self.is_closed || self.light.idle_threads.is_empty()),
        };
        [Some(thread_class), helps_other.then_some(other)].into_iter().flatten().find_map(|class| {
            let (space, writes) = self.line(class).lanes.take(|_, _| true)?;
            self.running.insert(space, writes);
            Some((space, class))
        })
    }
}

fn is_large(write: &dyn Write) -> bool {
    write.expected_bytes() >= HEAVY_WRITE_BYTES
}

/// Wakes a thread for a lane that has just joined the line of `class`, if one is idle.
fn wake(mut schedule: MutexGuard<'_, Schedule>, class: Class) {
    let thread = schedule.line(class).idle_threads.pop().or_else(|| schedule.heavy.idle_threads.pop());
    drop(schedule);
    thread.inspect(Thread::unpark);
}

fn take_turns(schedule: &Mutex<Schedule>, thread_class: Class, serve: impl Fn(Lane<'_>)) {
    if thread_class == Class::Heavy {
        priority::lower(Priority::Bulk);
    }
    let (this_thread, mut guard) = (thread::current(), schedule.lock());
    loop {
        if let Some((space, class)) = guard.next_lane(thread_class) {
            MutexGuard::unlocked(&mut guard, || {
                let (started, next_class) = (Instant::now(), Class::Light);
                serve(Lane { schedule, space, class, next_class, thread_class, started });
            });
        } else if guard.is_closed {
            return;
        } else {
            guard.line(thread_class).idle_threads.push(this_thread.clone());
            MutexGuard::unlocked(&mut guard, thread::park);
            // It may have woken without being called.
            guard.line(thread_class).idle_threads.retain(|idle| idle.id() != this_thread.id());
        }
    }
}

/// One turn of a lane. No other write of its space runs until this is dropped.
pub struct Lane<'a> {
    schedule: &'a Mutex<Schedule>,
    space: Space,
    class: Class,
    next_class: Class,
    thread_class: Class,
    started: Instant,
}

impl Lane<'_> {
    pub fn space(&self) -> Space {
        self.space
    }

    /// A heavy turn may block: no light lane depends on its thread.
    pub fn is_heavy(&self) -> bool {
        self.class == Class::Heavy
    }

    pub fn make_heavy(&mut self) {
        self.next_class = Class::Heavy;
    }

    /// Keeps the time so far, which was spent waiting, from making the turn slow.
    pub fn restart_clock(&mut self) {
        self.started = Instant::now();
    }

    /// The next write, even if it came during this turn.
    pub fn pop(&self) -> Option<Box<dyn Write>> {
        self.schedule.lock().running.get_mut(&self.space)?.pop_front()
    }

    /// Runs `write` over `view` and lays its changes on top, for the next write to see. Gives their weight.
    pub fn attempt(
        &mut self,
        view: &mut Layered<impl Snapshot>,
        write: &mut dyn Write,
    ) -> StoreResult<usize> {
        let Some(run) = Transaction::attempt(view, write)? else { return Ok(0) };
        let weight_bytes = run.weight_bytes();
        if weight_bytes >= HEAVY_WRITE_BYTES {
            self.make_heavy();
        }
        view.push(run);
        Ok(weight_bytes)
    }

    /// Ends the turn. True if this thread has normal priority, and no lane is waiting for it.
    pub fn leave(self) -> bool {
        let (schedule, thread_class) = (self.schedule, self.thread_class);
        drop(self);
        thread_class == Class::Light && schedule.lock().light.lanes.is_empty()
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        let (now, mut schedule) = (Instant::now(), self.schedule.lock());
        let was_slow = schedule.slow.remove(&self.space);
        let is_slow = now - self.started >= SLOW_TURN;
        schedule.slow.extend(is_slow.then_some(self.space));
        let writes = schedule.running.remove(&self.space).unwrap_or_default();
        let is_heavy = is_slow && was_slow || writes.front().is_some_and(|next| is_large(&**next));
        let class = if is_heavy { Class::Heavy } else { self.next_class };
        if !writes.is_empty() {
            *schedule.line(class).lanes.join(self.space) = writes;
            // Otherwise this thread is about to look at that line itself.
            if class != self.thread_class {
                wake(schedule, class);
            }
        } else if class == Class::Heavy {
            schedule.heavy_until.insert(self.space, now + HEAVY_MEMORY);
        }
    }
}
