//! The shared back end: one PostgreSQL table, used by any number of servers.
//!
//! The database keeps bytes and nothing else, so the engine above is the same as on LMDB. What a
//! call costs here is its round trips: a [`session`] batches them, and the [`writer`] commits in groups.

mod address;
mod connection;
mod identity;
mod monitor;
mod pool;
mod session;
mod sql;
mod writer;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::broadcast;

use self::address::Address;
use self::monitor::Monitor;
use self::pool::Pool;
use self::session::{Purpose, Session};
use super::lanes::Lanes;
use super::{Snapshot, Space, Store, StoreError, StoreResult, Write};

pub struct PostgresStore {
    shared: Arc<Shared>,
    lanes: Lanes,
    monitor: Mutex<Option<JoinHandle<()>>>,
    _runtime: Reactor,
}

struct Shared {
    pool: Pool,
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

        let shared = Arc::new(Shared { pool, monitor: Monitor::new() });
        let (for_lanes, for_monitor) = (shared.clone(), shared.clone());
        let lanes = Lanes::start(writer::THREADS, move |lane| writer::commit_group(&for_lanes.pool, lane))?;
        let monitor = thread::Builder::new().name("monitor".into());
        let monitor = monitor.spawn(move || for_monitor.monitor.run(&for_monitor.pool, listening))?;
        Ok(Self { shared, lanes, monitor: Mutex::new(Some(monitor)), _runtime: runtime })
    }
}

impl Store for PostgresStore {
    fn snapshot(&self, space: Space) -> StoreResult<Box<dyn Snapshot + '_>> {
        Ok(Box::new(Session::new(&self.shared.pool, space, Purpose::Read)))
    }

    fn submit(&self, space: Space, write: Box<dyn Write>) {
        self.lanes.submit(space, write);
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
        let written = self.lanes.close();
        self.shared.monitor.stop();
        let monitored = self.monitor.lock().take().map_or(Ok(()), JoinHandle::join);
        self.shared.pool.drop_idle();
        written.and(monitored.map_err(|_| StoreError::Panicked))
    }
}

impl Drop for PostgresStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "the store did not stop cleanly");
        }
    }
}
