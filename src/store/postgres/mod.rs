//! The shared back end: one PostgreSQL table, used by any number of servers.
//!
//! The database keeps bytes and nothing else, so the engine above is the same as on LMDB. What a
//! call costs here is its round trips: a [`session`] batches them, and [`writers`] group commits.

mod address;
mod connection;
mod identity;
mod monitor;
mod pool;
mod session;
mod sql;
mod writers;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::broadcast;

use self::address::Address;
use self::monitor::Monitor;
use self::pool::Pool;
use self::session::{Purpose, Session};
use super::{Snapshot, Space, Store, StoreError, StoreResult, Write};

pub struct PostgresStore {
    shared: Arc<Shared>,
    writers: Mutex<Vec<JoinHandle<()>>>,
    monitor: Mutex<Option<JoinHandle<()>>>,
    _runtime: Reactor,
}

struct Shared {
    pool: Pool,
    queue: writers::Queue,
    monitor: Monitor,
}

/// A runtime that may be dropped inside another.
struct Reactor(Option<Runtime>);

impl Drop for Reactor {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl PostgresStore {
    /// Connects, and makes the tables if they are not there. It blocks, on any thread.
    pub fn open(url: &str) -> StoreResult<Self> {
        Self::connect(url, sql::CREATE_TABLES)
    }

    /// Like [`open`](Self::open), after an earlier store was `Replaced`. The database must hold a store.
    pub fn reopen(url: &str) -> StoreResult<Self> {
        Self::connect(url, &[sql::REQUIRE_STORE, sql::CREATE_TABLES].join(";"))
    }

    fn connect(url: &str, set_up: &str) -> StoreResult<Self> {
        let address = Address::parse(url)?;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("postgres").enable_all().build()?;
        let (handle, runtime) = (runtime.handle().clone(), Reactor(Some(runtime)));
        let pool = Pool::open(address, handle, set_up).map_err(|failure| failure.error)?;
        let listening = Monitor::connect(&pool).map_err(|failure| failure.error)?;

        let shared = Arc::new(Shared { pool, queue: writers::Queue::default(), monitor: Monitor::new() });
        let store = Self { shared, writers: Mutex::default(), monitor: Mutex::default(), _runtime: runtime };
        let named = |name: &str| (thread::Builder::new().name(name.into()), store.shared.clone());
        for _ in 0..writers::THREADS {
            let (thread, shared) = named("writer");
            store.writers.lock().push(thread.spawn(move || shared.queue.serve(&shared.pool))?);
        }
        let (thread, shared) = named("monitor");
        *store.monitor.lock() = Some(thread.spawn(move || shared.monitor.run(&shared.pool, listening))?);
        Ok(store)
    }
}

impl Store for PostgresStore {
    fn snapshot(&self, space: Space) -> StoreResult<Box<dyn Snapshot + '_>> {
        Ok(Box::new(Session::new(&self.shared.pool, space, Purpose::Read)))
    }

    fn submit(&self, space: Space, write: Box<dyn Write>) {
        self.shared.queue.push(space, write);
    }

    fn is_local(&self) -> bool {
        false
    }

    fn notify(&self, space: Space) {
        self.shared.monitor.notify(space);
    }

    fn subscribe(&self) -> broadcast::Receiver<Space> {
        self.shared.monitor.notices.subscribe()
    }

    fn health(&self) -> StoreResult<()> {
        self.shared.pool.health()
    }

    fn lineage(&self) -> u64 {
        self.shared.pool.identity.lineage
    }

    fn size_bytes(&self) -> StoreResult<u64> {
        Session::new(&self.shared.pool, Space::SERVER, Purpose::Read).table_bytes()
    }

    fn close(&self) -> StoreResult<()> {
        self.shared.queue.close();
        let mut ended: Vec<_> = self.writers.lock().drain(..).map(JoinHandle::join).collect();
        self.shared.monitor.stop();
        ended.extend(self.monitor.lock().take().map(JoinHandle::join));
        self.shared.pool.drop_idle();
        ended.into_iter().try_for_each(|ended| ended.map_err(|_| StoreError::Panicked))
    }
}

impl Drop for PostgresStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "the store did not stop cleanly");
        }
    }
}
