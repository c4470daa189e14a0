//! The one facade over the store. Every surface calls it, and it checks authority for all of them.
//!
//! A file per area adds methods named after the calls of the contract. Each takes proof of who is
//! calling, turns the tenant into a [`Space`], and hands the layers below only that.

mod builtin;
pub mod calls;
mod changes;
mod clarifications;
mod clock_repair;
mod connectors;
mod dead_letters;
mod erasure;
mod events;
mod indexes;
mod inputs;
mod jobs;
mod migrations;
pub mod operations;
mod paging;
mod policies;
mod queries;
mod quotas;
mod records;
mod sources;
mod submissions;
mod tenant_deletion;
pub mod upgrade;
mod uploads;
mod watching;
mod workers;

mod info;

pub mod pool;

pub mod tenants;

use std::sync::{Arc, OnceLock};

use telha_contracts::v1::WatchTrafficResponse;
use tokio::sync::broadcast;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::{Hook, Hooks};
use crate::ingest::Ingestion;
use crate::jobs::{Queue, Runner};
use crate::limits;
use crate::query::HeldCursors;
use crate::query::index::IndexHook;
use crate::schema::{DefaultQuota, Policies};
use crate::search::{Search, SearchHook};
use crate::settings::Settings;
use crate::store::Store;
use calls::Calls;
pub use erasure::unfinished_removals;
use events::Events;
use operations::{Configuration, Problems};
use pool::Pool;
use quotas::Callers;
use tenants::Tenants;
use watching::Watches;

pub struct Engine {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) clock: Clock,
    pub(crate) settings: Settings,
    pub(crate) pool: Pool,
    pub(crate) tenants: Tenants,
    /// What joins every commit to the graph.
    pub(crate) hooks: Hooks,
    pub(crate) queue: Arc<Queue>,
    pub(crate) ingestion: Arc<Ingestion>,
    search: Arc<Search>,
    cursors: Arc<HeldCursors>,
    pub(crate) events: Events,
    pub(crate) default_quota: DefaultQuota,
    policies: Policies,
    callers: Callers,
    problems: Arc<Problems>,
    pub(crate) calls: Calls,
    watches: Watches,
    traffic: broadcast::Sender<WatchTrafficResponse>,
    configuration: OnceLock<Arc<Configuration>>,
    runner: OnceLock<Runner>,
    started_at_micros: i64,
}

impl Engine {
    /// Blocks, for as long as an upgrade takes, and may be called inside an async runtime or outside one.
    pub fn open(store: Arc<dyn Store>, clock: Clock, settings: Settings) -> Result<Arc<Self>> {
        // Waiting for a write is not allowed on a runtime's thread.
        std::thread::scope(|threads| threads.spawn(|| upgrade::upgrade_store(&*store)).join())
            .map_err(|_| Error::internal("checking the store's format panicked"))??;
        let tenants = Tenants::new(store, clock.clone());
        let store = tenants.guarded_store();
        let pool = Pool::for_store(&*store)?;
        let queue = Queue::start(store.clone(), clock.clone(), settings.jobs.clone())?;
        let search = Search::start(&store, &queue, &settings).inspect_err(|_| queue.close())?;
        let (policies, default_quota) = (Policies::default(), DefaultQuota::default());
        default_quota.set(&settings.quota);
        let hooks: Hooks = Arc::new([
            Box::new(IndexHook) as Box<dyn Hook>,
            Box::new(SearchHook),
            Box::new(policies.clone()),
            Box::new(default_quota.clone()),
        ]);
        let engine = Arc::new(Self {
            pool,
            ingestion: Ingestion::new(store.clone(), clock.clone(), queue.clone(), hooks.clone()),
            hooks,
            queue,
            search: Arc::new(search),
            cursors: Arc::default(),
            calls: Calls::new(settings.grpc.max_calls_in_flight),
            watches: Watches::default(),
            traffic: broadcast::Sender::new(limits::TRAFFIC_INTERVALS_KEPT),
            configuration: OnceLock::new(),
            runner: OnceLock::new(),
            events: Events { store: store.clone(), clock: clock.clone(), tenants: tenants.clone() },
            tenants,
            default_quota,
            policies,
            callers: Callers::default(),
            problems: Problems::new(store.clone(), clock.clone()),
            started_at_micros: clock.now_micros(),
            store,
            clock,
            settings,
        });
        let runner = engine.start_background_work().inspect_err(|_| engine.queue.close())?;
        engine.runner.get_or_init(|| runner);
        Ok(engine)
    }

    /// Stops the work in progress and closes the store. Blocks until both are done.
    pub fn close(&self) -> Result<()> {
        self.search.stop();
        self.runner.get().inspect(|runner| runner.stop());
        self.pool.close();
        Ok(self.store.close()?)
    }
}
