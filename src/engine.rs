//! Wires the parts of a server together, and leads each call to the feature that serves it.
//!
//! It has no logic of its own. Every surface makes its calls through [`Engine::call`], [`Engine::stream`] or
//! [`Engine::upload`], which check the caller against the contract and run the one function for that request.

use std::sync::Arc;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::{Hook, Hooks};
use crate::ingest::{self, Ingestion};
use crate::jobs::{Queue, Runner, RunnerBuilder};
use crate::operations::{self, LiveSettings, ProblemFinder, Traffic, upgrade};
use crate::query::index::IndexHook;
use crate::records::Records;
use crate::runtime::Runtime;
use crate::schema::{self, Policies};
use crate::search::{Search, SearchHook};
use crate::settings::Settings;
use crate::store::{Space, Store, StoreError};
use crate::tenants::{
    Call, ClientStream, DefaultQuota, Envelope, Replies, Requests, ServerStream, Spaces, Tenants, Unary,
};

pub struct Engine {
    pub runtime: Arc<Runtime>,
    pub tenants: Arc<Tenants>,
    features: Features,
    runner: Runner,
}

/// The state of one feature, which its calls are given.
pub trait Part {
    fn of(engine: &Engine) -> &Self;
}

impl Part for () {
    fn of(_: &Engine) -> &Self {
        &()
    }
}

macro_rules! features {
    ($($field:ident: $part:ty,)+) => {
        struct Features {
            $($field: $part,)+
        }

        $(impl Part for $part {
            fn of(engine: &Engine) -> &Self {
                &engine.features.$field
            }
        })+
    };
}

features! {
    records: Records,
    search: Arc<Search>,
    policies: Policies,
    ingestion: Arc<Ingestion>,
    problems: Arc<ProblemFinder>,
    live_settings: Arc<LiveSettings>,
    traffic: Traffic,
}

impl Engine {
    /// Blocks, for as long as an upgrade takes, and may be called inside an async runtime or outside one.
    pub fn open(store: Arc<dyn Store>, clock: Clock, settings: Settings) -> Result<Arc<Self>> {
        // Waiting for a write is not allowed on a runtime's thread.
        std::thread::scope(|threads| threads.spawn(|| upgrade::upgrade_store(&*store)).join())
            .map_err(|_| Error::internal("checking the store's format panicked"))??;
        let spaces = Spaces::new(store, clock.clone());
        let store = spaces.guarded_store();
        let runtime = Arc::new(Runtime::start(&*store, clock.clone(), settings)?);
        let queue = Queue::start(store.clone(), clock.clone(), runtime.settings.jobs.clone())?;
        let search = Search::new(&store, &queue, &runtime.settings).inspect_err(|_| queue.close())?;
        let (search, policies, quota) = (Arc::new(search), Policies::default(), DefaultQuota::default());
        quota.set(&runtime.settings.quota);
        let hooks: Hooks = Arc::new([
            Box::new(IndexHook) as Box<dyn Hook>,
            Box::new(SearchHook),
            Box::new(policies.clone()),
            Box::new(quota.clone()),
        ]);
        let ingestion =
            Ingestion::new(store.clone(), clock, queue.clone(), hooks.clone(), runtime.scratch_directory());
        let tenants = Tenants::new(runtime.clone(), spaces, store, queue, hooks, quota);
        let features = Features {
            records: Records::new(search.clone(), &runtime.settings.query),
            search,
            policies,
            ingestion,
            problems: ProblemFinder::new(tenants.clone()),
            live_settings: LiveSettings::new(tenants.clone()),
            traffic: Traffic::default(),
        };
        let runner = start_background_work(&tenants, &features).inspect_err(|_| tenants.queue.close())?;
        Ok(Arc::new(Self { runtime, tenants, features, runner }))
    }

    pub async fn call<'a, R>(&'a self, envelope: impl Into<Envelope<'a>>, request: R) -> Result<R::Response>
    where
        R: Unary<Feature: Part>,
    {
        let call = Call::authorize(&self.tenants, R::METHOD, envelope.into())?;
        request.serve(self.part(), call).await
    }

    pub async fn stream<'a, R>(
        &'a self,
        envelope: impl Into<Envelope<'a>>,
        request: R,
    ) -> Result<Replies<R::Response>>
    where
        R: ServerStream<Feature: Part>,
    {
        let call = Call::authorize(&self.tenants, R::METHOD, envelope.into())?;
        request.serve(self.part(), call).await
    }

    pub async fn upload<'a, R>(
        &'a self,
        envelope: impl Into<Envelope<'a>>,
        requests: Requests<'_, R>,
    ) -> Result<R::Response>
    where
        R: ClientStream<Feature: Part>,
    {
        let call = Call::authorize(&self.tenants, R::METHOD, envelope.into())?;
        R::serve(requests, self.part(), call).await
    }

    pub fn part<P: Part>(&self) -> &P {
        P::of(self)
    }

    /// Whether the database has been changed under this engine, so that the server must open another.
    pub fn is_outdated(&self) -> bool {
        matches!(self.tenants.store.health(), Err(StoreError::Replaced))
    }

    /// Stops the work in progress and closes the store. Blocks until both are done.
    pub fn close(&self) -> Result<()> {
        self.runner.stop();
        self.runtime.pool.close();
        Ok(self.tenants.store.close()?)
    }
}

fn start_background_work(tenants: &Arc<Tenants>, features: &Features) -> Result<Runner> {
    let Features { search, policies, ingestion, .. } = features;
    let mut builder = RunnerBuilder::new(&tenants.queue);
    let runner = &mut builder;
    search.register(runner);
    ingestion.register(runner);
    ingest::register_builtin_worker(runner, ingestion, &tenants.runtime)?;
    schema::register_index_work(runner);
    schema::register_migration_work(runner, tenants, policies);
    crate::erasure::register(runner, tenants);
    crate::revert::register(runner, tenants);
    operations::register_tenant_deletion(runner, tenants);
    operations::register_clock_repair(runner, tenants);
    let spaces = tenants.spaces.clone();
    builder.start(move || {
        Ok(spaces.list(Space::SERVER, usize::MAX)?.into_iter().map(|(space, _)| space).collect())
    })
}
