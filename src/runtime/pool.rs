//! The threads that run blocking work, shared fairly between tenants.
//!
//! Each space has a lane of waiting tasks, and lanes take turns. Turns alone would let one tenant
//! fill every thread with long scans, so half of the threads are held back for tenants that have
//! nothing running. All run at a lowered priority: small reads, which stay on the async runtime,
//! get a core as soon as they need one.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex, MutexGuard};
use telha_contracts::Reason;
use tokio::sync::oneshot;

use crate::cores;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::limits;
use crate::priority::{self, Priority};
use crate::store::{FairQueue, Space, Store};

pub struct Pool {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    schedule: Mutex<Schedule>,
    work_arrived: Condvar,
    /// With this many tasks running, only a space that has none running may start one.
    open_threads: usize,
}

#[derive(Default)]
struct Schedule {
    lanes: FairQueue<VecDeque<Task>>,
    waiting: usize,
    /// What each thread is running.
    running: Vec<Option<(Space, Interrupt)>>,
    closed: bool,
}

struct Task {
    interrupt: Interrupt,
    run: Box<dyn FnOnce(&Interrupt) + Send>,
}

struct RaiseOnDrop(Interrupt);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}

impl Pool {
    /// Work on a remote store mostly waits for round trips, so it gets more threads.
    pub fn for_store(store: &dyn Store) -> Result<Self> {
        let cores = cores::count();
        Self::new(if store.is_local() { cores + 2 } else { cores + 14 })
    }

    fn new(open_threads: usize) -> Result<Self> {
        let thread_count = 2 * open_threads;
        let schedule = Mutex::new(Schedule { running: vec![None; thread_count], ..Schedule::default() });
        let shared = Arc::new(Shared { schedule, work_arrived: Condvar::new(), open_threads });
        let pool = Self { shared, threads: Mutex::default() };
        for slot in 0..thread_count {
            let shared = pool.shared.clone();
            let thread = thread::Builder::new().name("telha-pool".into()).spawn(move || shared.serve(slot));
            pool.threads.lock().push(thread.map_err(Error::internal)?);
        }
        Ok(pool)
    }

    /// Runs `work` in the turn of `space`. Dropping the future raises the work's [`Interrupt`].
    pub async fn run<T, F>(&self, space: Space, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Interrupt) -> Result<T> + Send + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        let span = tracing::Span::current();
        let run = Box::new(move |interrupt: &Interrupt| {
            let result = span.in_scope(|| catch_unwind(AssertUnwindSafe(|| work(interrupt))));
            let _ = reply.send(result.unwrap_or_else(|panic| Err(Error::panicked(&*panic))));
        });
        let guard = RaiseOnDrop(Interrupt::default());
        self.shared.schedule.lock().enqueue(space, Task { interrupt: guard.0.clone(), run })?;
        self.shared.work_arrived.notify_one();
        match outcome.await {
            // While the caller still waits, only closing the pool interrupts or discards its task.
            Ok(Err(_)) if guard.0.is_raised() => Err(Error::shutting_down()),
            Ok(result) => result,
            Err(_) => Err(Error::shutting_down()),
        }
    }

    /// How many tasks wait for a thread.
    pub fn waiting(&self) -> usize {
        self.shared.schedule.lock().waiting
    }

    /// Refuses new work, discards what waits, interrupts what runs, and waits for the threads.
    pub fn close(&self) {
        self.shared.stop();
        for thread in std::mem::take(&mut *self.threads.lock()) {
            let _ = thread.join();
        }
    }
}

impl Drop for Pool {
    /// Does not wait, since the last owner may be a task on one of these threads.
    fn drop(&mut self) {
        self.shared.stop();
    }
}

impl Shared {
    fn serve(&self, slot: usize) {
        priority::lower(Priority::Bulk);
        let mut schedule = self.schedule.lock();
        while !schedule.closed {
            let Some((space, task)) = schedule.next_task(self.open_threads) else {
                self.work_arrived.wait(&mut schedule);
                continue;
            };
            schedule.running[slot] = Some((space, task.interrupt.clone()));
            if schedule.waiting > 0 {
                // The task that this thread just finished may have held back more than one.
                self.work_arrived.notify_one();
            }
            MutexGuard::unlocked(&mut schedule, move || {
                if !task.interrupt.is_raised() {
                    (task.run)(&task.interrupt);
                }
            });
            schedule.running[slot] = None;
        }
    }

    fn stop(&self) {
        let mut schedule = self.schedule.lock();
        schedule.closed = true;
        schedule.running.iter().flatten().for_each(|(_, interrupt)| interrupt.raise());
        let discarded = std::mem::take(&mut schedule.lanes);
        // What a task owns may use the pool as it is dropped.
        drop(schedule);
        drop(discarded);
        self.work_arrived.notify_all();
    }
}

impl Schedule {
    fn enqueue(&mut self, space: Space, task: Task) -> Result<()> {
        if self.closed {
            return Err(Error::shutting_down());
        }
        let lane = self.lanes.join(space);
        // An empty lane always has room, so that others' floods cannot shut a tenant out.
        let is_full = |lane: &VecDeque<Task>, waiting| {
            lane.len() >= limits::WAITING_CALLS_PER_TENANT
                || (waiting >= limits::WAITING_CALLS && !lane.is_empty())
        };
        if is_full(lane, self.waiting) {
            let before = lane.len();
            lane.retain(|task| !task.interrupt.is_raised());
            self.waiting -= before - lane.len();
        }
        if is_full(lane, self.waiting) {
            let message = format!("the server is busy: {} of this tenant's calls are waiting", lane.len());
            return Err(
                Error::new(Reason::Overloaded, message).guidance("Retry later, with fewer calls at once.")
            );
        }
        lane.push_back(task);
        self.waiting += 1;
        Ok(())
    }

    fn next_task(&mut self, open_threads: usize) -> Option<(Space, Task)> {
        let running = || self.running.iter().flatten();
        let is_open = running().count() < open_threads;
        let (space, mut lane) =
            self.lanes.take(|space, _| is_open || running().all(|(busy, _)| *busy != space))?;
        let task = lane.pop_front()?;
        if !lane.is_empty() {
            *self.lanes.join(space) = lane;
        }
        self.waiting -= 1;
        Some((space, task))
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    type Call<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

    /// Queues `work` and leaves the call waiting.
    fn queue(
        pool: &Pool,
        space: u32,
        work: impl FnOnce(&Interrupt) -> Result<()> + Send + 'static,
    ) -> Call<'_> {
        let mut call = Box::pin(pool.run(Space(space), work).map(Some).fuse());
        let early = call.as_mut().now_or_never().flatten();
        Box::pin(async move { if let Some(result) = early { result } else { call.await.unwrap() } })
    }

    fn until_interrupted(interrupt: &Interrupt) -> Result<()> {
        loop {
            interrupt.check()?;
            thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    /// Returns once endless work of `space` holds a thread.
    fn occupy(pool: &Pool, space: u32) -> Call<'_> {
        let (started, has_started) = mpsc::channel();
        let call = queue(pool, space, move |interrupt| {
            started.send(()).unwrap();
            until_interrupted(interrupt)
        });
        has_started.recv().unwrap();
        call
    }

    #[tokio::test]
    async fn a_flood_fills_its_own_queue_and_leaves_room_for_others() {
        let pool = Pool::new(1).unwrap();
        let _running = occupy(&pool, 1);
        let mut flood: Vec<_> =
            (0..limits::WAITING_CALLS_PER_TENANT).map(|_| queue(&pool, 1, until_interrupted)).collect();
        assert_eq!(pool.run(Space(1), |_| Ok(())).await.unwrap_err().reason(), Reason::Overloaded);
        assert_eq!(pool.run(Space(2), |_| Ok(7)).await.unwrap(), 7);

        flood.pop();
        let after_one_left = pool.run(Space(1), |_| Ok(())).now_or_never();
        assert!(after_one_left.is_none(), "an abandoned call gives up its place");
    }

    #[tokio::test]
    async fn spaces_take_turns() {
        let pool = Pool::new(1).unwrap();
        let (_first, second) = (occupy(&pool, 8), occupy(&pool, 9));
        let (note, order) = mpsc::channel();
        let calls = [1, 1, 1, 2, 2, 3].map(|space| {
            let note = note.clone();
            queue(&pool, space, move |_| note.send(space).map_err(Error::internal))
        });
        // Its work never ends unless dropping the call interrupts it.
        drop(second);
        for call in calls {
            call.await.unwrap();
        }
        assert_eq!(order.try_iter().collect::<Vec<_>>(), [1, 2, 3, 1, 2, 1]);
    }

    #[tokio::test]
    async fn a_panic_is_internal_and_costs_no_thread() {
        let pool = Pool::new(1).unwrap();
        for _ in 0..3 {
            let error = pool.run(Space(1), |_| -> Result<()> { panic!("on purpose") }).await.unwrap_err();
            assert_eq!(error.reason(), Reason::Internal);
            assert!(error.to_string().contains("on purpose"));
        }
    }

    #[tokio::test]
    async fn closing_ends_running_waiting_and_later_work() {
        let pool = Pool::new(1).unwrap();
        let (running, waiting) = (occupy(&pool, 1), queue(&pool, 1, until_interrupted));
        pool.close();
        for call in [running, waiting, queue(&pool, 2, |_| Ok(()))] {
            assert_eq!(call.await.unwrap_err().reason(), Reason::ShuttingDown);
        }
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn work_runs_below_the_priority_of_its_caller() {
        let niceness = || rustix::process::getpriority_process(None).map_err(Error::internal);
        let before = niceness().unwrap();
        let inside = Pool::new(1).unwrap().run(Space(1), move |_| niceness()).await.unwrap();
        assert_eq!((niceness().unwrap(), inside), (before, (before + 10).min(19)));
    }
}
