//! Finding a tenant, and reading, writing and queueing jobs for it.
//!
//! A [`TenantHandle`] hides where the work runs. A small read stays on the caller's thread if the store is local, a
//! large one takes the tenant's turn on the pool, and a write joins the tenant's lane in the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use telha_contracts::Reason;
use telha_contracts::token::Tenant;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::access::Access;
use super::events::Events;
use super::problems::Problems;
use super::quota::{DefaultQuota, RecentCallers};
use super::spaces::{EMPTY_SPACE, Spaces};
use crate::auth::TenantScope;
use crate::error::{Error, Result};
use crate::graph::stage::Staging;
use crate::graph::{Account, Hooks, State};
use crate::interrupt::Interrupt;
use crate::jobs::{self, Job, JobId, JobWriter, Queue};
use crate::runtime::Runtime;
use crate::store::{Pending, Snapshot, Space, Store, StoreError, Transaction};

/// How often a job is looked at in case another server has finished it.
const JOB_LOOK_PERIOD: Duration = Duration::from_millis(100);

pub struct Tenants {
    pub runtime: Arc<Runtime>,
    pub spaces: Spaces,
    /// It checks the owner of every space.
    pub store: Arc<dyn Store>,
    pub queue: Arc<Queue>,
    /// What joins every commit to the graph.
    pub hooks: Hooks,
    pub access: Arc<Access>,
    pub events: Events,
    pub problems: Problems,
    pub default_quota: DefaultQuota,
    pub(crate) recent: RecentCallers,
    staging: Staging,
    /// For each key that is being watched, the channel that wakes its watchers.
    pub(super) watched: Mutex<HashMap<(Space, u8), watch::Sender<()>>>,
}

impl Tenants {
    pub fn new(
        runtime: Arc<Runtime>,
        spaces: Spaces,
        store: Arc<dyn Store>,
        queue: Arc<Queue>,
        hooks: Hooks,
        default_quota: DefaultQuota,
    ) -> Arc<Self> {
        Arc::new(Self {
            access: Access::new(store.clone(), runtime.clone()),
            events: Events::new(store.clone(), runtime.clock.clone(), spaces.clone()),
            problems: Problems::new(store.clone(), runtime.clock.clone()),
            recent: RecentCallers::default(),
            staging: jobs::staging(store.clone(), runtime.clock.clone(), hooks.clone()),
            watched: Mutex::default(),
            runtime,
            spaces,
            store,
            queue,
            hooks,
            default_quota,
        })
    }

    pub fn staging(&self) -> Staging {
        self.staging.clone()
    }

    /// A tenant that has never written gets [`EMPTY_SPACE`].
    pub async fn of(self: &Arc<Self>, scope: &TenantScope) -> Result<TenantHandle> {
        self.named(scope.tenant()).await
    }

    /// Like [`of`](Self::of), for an operator, who names tenants in requests.
    pub(crate) async fn named(self: &Arc<Self>, tenant: &Tenant) -> Result<TenantHandle> {
        if let Some(space) = self.spaces.known_space(tenant) {
            return Ok(self.at(space));
        }
        let tenant = tenant.clone();
        let space = Box::pin(self.look_up(move |spaces| spaces.find(&tenant))).await?;
        Ok(self.at(space.unwrap_or(EMPTY_SPACE)))
    }

    pub(crate) async fn existing(self: &Arc<Self>, tenant: &Tenant) -> Result<TenantHandle> {
        let found = Some(self.named(tenant).await?).filter(|found| !found.is_new());
        found.ok_or_else(|| Error::new(Reason::NotFound, format!("there is no tenant {tenant}")))
    }

    /// Gives the tenant a space, unless it has one.
    pub(crate) async fn register(self: &Arc<Self>, tenant: &Tenant) -> Result<TenantHandle> {
        let found = self.named(tenant).await?;
        if !found.is_new() {
            return Ok(found);
        }
        Box::pin(self.spaces.register(tenant)).await?;
        let registered = Some(self.named(tenant).await?).filter(|found| !found.is_new());
        registered.ok_or_else(|| StoreError::Replaced.into())
    }

    /// For a space that a client named, as in a job's id. `None` if it has no tenant.
    pub(crate) async fn in_space(self: &Arc<Self>, space: Space) -> Result<Option<TenantHandle>> {
        let has_tenant = self.spaces.known_stamp(space).is_some()
            || self.look_up(move |spaces| Ok(spaces.stamp_of(space)?.is_some())).await?;
        Ok(has_tenant.then(|| self.at(space)))
    }

    /// The server's own space, which is read and written like a tenant's.
    pub(crate) fn server(self: &Arc<Self>) -> TenantHandle {
        self.at(Space::SERVER)
    }

    pub(crate) fn at(self: &Arc<Self>, space: Space) -> TenantHandle {
        TenantHandle { space, tenants: self.clone() }
    }

    async fn look_up<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Spaces) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.store.is_local() {
            return look(&self.spaces);
        }
        let spaces = self.spaces.clone();
        self.runtime.pool.run(Space::SERVER, move |_| look(&spaces)).await
    }

    /// Refuses a call that would take the tenant over its quota of calls a second.
    pub async fn count_call(self: &Arc<Self>, scope: &TenantScope) -> Result<()> {
        let now = std::time::Instant::now();
        if self.recent.is_due(scope.tenant(), now) {
            // If the store is away, the call itself will say so.
            if let Ok(account) = Box::pin(async { self.of(scope).await?.account().await }).await {
                self.recent.remember(scope.tenant(), &account);
            }
        }
        self.recent.admit(scope.tenant(), &self.default_quota, now)
    }
}

#[derive(Clone)]
pub struct TenantHandle {
    space: Space,
    tenants: Arc<Tenants>,
}

impl TenantHandle {
    pub fn space(&self) -> Space {
        self.space
    }

    /// Whether the tenant has never written, and so has no space of its own yet.
    pub fn is_new(&self) -> bool {
        self.space == EMPTY_SPACE
    }

    pub fn tenants(&self) -> &Arc<Tenants> {
        &self.tenants
    }

    /// Runs blocking work on the pool, in this tenant's turn.
    pub async fn run<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Interrupt) -> Result<T> + Send + 'static,
    {
        self.tenants.runtime.pool.run(self.space, work).await
    }

    /// For a few keys: on a local store it costs no change of thread.
    pub async fn read_small<T, F>(&self, read: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&dyn Snapshot) -> Result<T> + Send + 'static,
    {
        if self.tenants.store.is_local() {
            return read(&*self.tenants.store.snapshot(self.space)?);
        }
        self.read_large(|snapshot, _| read(snapshot)).await
    }

    pub async fn read_large<T, F>(&self, read: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&dyn Snapshot, &Interrupt) -> Result<T> + Send + 'static,
    {
        let (store, space) = (self.tenants.store.clone(), self.space);
        self.run(move |interrupt| read(&*store.snapshot(space)?, interrupt)).await
    }

    /// Commits what `body` writes, unless it fails. It may run more than once.
    pub fn write<T, F>(&self, body: F) -> Pending<T, Error>
    where
        T: Send + 'static,
        F: FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    {
        self.tenants.store.write(self.space, body)
    }

    /// A write of about this size. A large one then never takes a thread that is kept for small ones.
    pub fn write_sized<T, F>(&self, expected_bytes: usize, body: F) -> Pending<T, Error>
    where
        T: Send + 'static,
        F: FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    {
        self.tenants.store.write_sized(self.space, expected_bytes, body)
    }

    /// Runs a write and throws its changes away. A new tenant is registered only for a write that passes this.
    pub async fn rehearse<T>(
        &self,
        body: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<()> {
        self.read_large(|snapshot, _| body(&mut Transaction::new(snapshot)).map(drop)).await
    }

    /// A write that may queue jobs.
    pub async fn enqueue<T, F>(&self, mut body: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnMut(&mut Transaction<'_>, &JobWriter) -> Result<T> + Send + 'static,
    {
        let jobs = self.tenants.queue.announce(self.space).await?;
        self.write(move |transaction| body(transaction, &jobs)).await
    }

    /// A write that changes an unfinished job, and may queue more as it finishes that one. Other servers already
    /// know to look for jobs here, which spares what [`enqueue`](Self::enqueue) does to tell them.
    pub fn change_jobs<T, F>(&self, mut body: F) -> Pending<T, Error>
    where
        T: Send + 'static,
        F: FnMut(&mut Transaction<'_>, &JobWriter) -> Result<T> + Send + 'static,
    {
        let jobs = self.tenants.queue.writer(self.space);
        self.write(move |transaction| body(transaction, &jobs))
    }

    /// Tells every server to look for new jobs of this tenant at once.
    pub fn notify(&self) {
        self.tenants.store.notify(self.space);
    }

    /// One of the server's own jobs once it has ended, or as it stands at `until`.
    pub async fn wait_for_job(&self, id: JobId, until: Instant) -> Result<Option<Job>> {
        loop {
            let ended = self.tenants.queue.internal_job_ended();
            let job = self.read_small(move |snapshot| Job::find(snapshot, id)).await?;
            if job.as_ref().is_none_or(|job| job.state.is_finished()) || Instant::now() >= until {
                return Ok(job);
            }
            let _ = timeout_at(until.min(Instant::now() + JOB_LOOK_PERIOD), ended).await;
        }
    }

    /// The tenant's usage and its own quota.
    pub async fn account(&self) -> Result<Account> {
        let state = self.read_small(State::peek).await?;
        // So status hears at once of a tenant in use that another server has put ahead of the clock.
        self.tenants.problems.note(self.space, &state);
        Ok(state.account)
    }
}
