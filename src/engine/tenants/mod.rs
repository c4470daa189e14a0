//! Which space each tenant has, and the check that it still does.
//!
//! The [`registry`] gives a tenant a space with its first write, never with a read or a refusal. The space names
//! its [`owner`]. A server looks each tenant up once, and from then on the [`guard`] holds every snapshot and
//! write to the owner that it found. That a name is absent is never remembered: another server on the same store
//! may register it at any time.
//!
//! What is remembered is never corrected. If it turns out wrong, the database has been changed underneath, and
//! search indexes, cursors and jobs in progress are in doubt too. So the whole engine is then *outdated*, and
//! the server opens a new one.

mod guard;
pub mod owner;
pub mod registry;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::RwLock;
use telha_contracts::token::Tenant;

use self::owner::{Owner, Stamp};
use self::registry::RestoreMark;
use super::Engine;
use super::upgrade::Progress;
use crate::auth::TenantScope;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::{State, account};
use crate::store::{Snapshot, Space, Store, StoreError, StoreResult, Transaction, every_entry};
use crate::time::TxTime;

/// What every unregistered tenant reads. Nothing is ever written to it.
pub const EMPTY_SPACE: Space = Space(u32::MAX);

/// Clones share what they remember. The methods that are not `async` block on a remote store.
#[derive(Clone)]
pub struct Tenants(Arc<Shared>);

struct Shared {
    /// With no guard.
    store: Arc<dyn Store>,
    clock: Clock,
    known: RwLock<Known>,
    is_outdated: AtomicBool,
}

#[derive(Default)]
struct Known {
    spaces: HashMap<Tenant, Space>,
    owners: HashMap<Space, (Tenant, Stamp)>,
}

impl Engine {
    /// The tenant's space, or [`EMPTY_SPACE`] if it has never written.
    pub async fn readable_space(&self, scope: &TenantScope) -> Result<Space> {
        match self.tenants.known_space(scope.tenant()) {
            Some(space) => Ok(space),
            None => Ok(Box::pin(self.space_of(scope.tenant())).await?.unwrap_or(EMPTY_SPACE)),
        }
    }

    pub(super) async fn space_of(&self, tenant: &Tenant) -> Result<Option<Space>> {
        let tenant = tenant.clone();
        self.look_up(move |tenants| tenants.find(&tenant)).await
    }

    /// For a space that a client named, as in a job's id. It can be written only if this says yes.
    pub(super) async fn has_tenant(&self, space: Space) -> Result<bool> {
        if self.tenants.known_stamp(space).is_some() {
            return Ok(true);
        }
        self.look_up(move |tenants| Ok(tenants.stamp_of(space)?.is_some())).await
    }

    async fn look_up<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Tenants) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.store.is_local() {
            return look(&self.tenants);
        }
        let tenants = self.tenants.clone();
        self.pool.run(Space::SERVER, move |_| look(&tenants)).await
    }

    /// The tenant's space, registering the tenant if this is its first write.
    pub async fn writable_space(&self, scope: &TenantScope) -> Result<Space> {
        match self.readable_space(scope).await? {
            EMPTY_SPACE => self.register(scope.tenant()).await,
            space => Ok(space),
        }
    }

    /// Like [`writable_space`](Self::writable_space), but a tenant is registered only if `rehearsal`, whose
    /// changes are thrown away, passes on an empty space.
    pub(super) async fn space_to_write<T>(
        &self,
        scope: &TenantScope,
        rehearsal: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<Space> {
        let space = self.readable_space(scope).await?;
        if space != EMPTY_SPACE {
            return Ok(space);
        }
        self.read_large(space, |snapshot, _| rehearsal(&mut Transaction::new(snapshot)).map(drop)).await?;
        self.register(scope.tenant()).await
    }

    /// Two writes, since they are in two spaces. Until the second, the tenant still counts as unregistered.
    pub(super) async fn register(&self, tenant: &Tenant) -> Result<Space> {
        let (store, name) = (&self.tenants.0.store, tenant.clone());
        let entering = store.write(Space::SERVER, move |server| {
            let space = registry::enter(server, &name, None)?;
            refuse_restoring(server, space)?;
            Ok::<_, Error>(space)
        });
        let (space, owner) = (entering.await?, Owner::new(tenant, store.lineage())?);
        let owning = store.write(space, move |transaction| match is_blank(transaction.base())? {
            true => owner.write(transaction),
            false => Ok(()),
        });
        owning.await?;
        self.space_of(tenant).await?.ok_or_else(|| StoreError::Replaced.into())
    }

    /// Whether the database has been changed under this engine, so that the server must open another.
    pub fn is_outdated(&self) -> bool {
        matches!(self.store.health(), Err(StoreError::Replaced))
    }
}

impl Tenants {
    pub fn new(store: Arc<dyn Store>, clock: Clock) -> Self {
        Self(Arc::new(Shared { store, clock, known: RwLock::default(), is_outdated: AtomicBool::new(false) }))
    }

    pub fn find(&self, tenant: &Tenant) -> Result<Option<Space>> {
        if let Some(space) = self.known_space(tenant) {
            return Ok(Some(space));
        }
        let Some(space) = registry::space_of(&*self.0.store.snapshot(Space::SERVER)?, tenant)? else {
            return Ok(None);
        };
        Ok(self.open(space, tenant)?.map(|_| space))
    }

    /// It does not open the space, so it can name a tenant that is damaged or being restored.
    pub fn name_of(&self, space: Space) -> Result<Option<Tenant>> {
        if let Some((tenant, _)) = self.0.known.read().owners.get(&space) {
            return Ok(Some(tenant.clone()));
        }
        Ok(registry::name_of(&*self.0.store.snapshot(Space::SERVER)?, space)?)
    }

    /// Up to `limit` tenants in the order of their spaces, but for those that are being restored. Start after
    /// [`Space::SERVER`].
    pub fn list(&self, after: Space, limit: usize) -> Result<Vec<(Space, Tenant)>> {
        let server = self.0.store.snapshot(Space::SERVER)?;
        let restoring = RestoreMark::spaces(&*server)?;
        let listed = registry::list(&*server, after)
            .filter(|entry| !entry.as_ref().is_ok_and(|(space, _)| restoring.binary_search(space).is_ok()));
        Ok(listed.take(limit).collect::<StoreResult<_>>()?)
    }

    /// The spaces that are being restored, or whose restore was cut off.
    pub fn restoring(&self) -> Result<Vec<Space>> {
        Ok(RestoreMark::spaces(&*self.0.store.snapshot(Space::SERVER)?)?)
    }

    fn known_space(&self, tenant: &Tenant) -> Option<Space> {
        self.0.known.read().spaces.get(tenant).copied()
    }

    #[inline]
    fn known_stamp(&self, space: Space) -> Option<Stamp> {
        self.0.known.read().owners.get(&space).map(|(_, stamp)| *stamp)
    }

    /// `None` if the space has no tenant.
    #[inline]
    fn stamp_of(&self, space: Space) -> StoreResult<Option<Stamp>> {
        if let Some(stamp) = self.known_stamp(space) {
            return Ok(Some(stamp));
        }
        let tenant = registry::name_of(&*self.0.store.snapshot(Space::SERVER)?, space)?;
        tenant.map_or(Ok(None), |tenant| self.open(space, &tenant))
    }

    /// Checks that the space which the registry gave is the tenant's and fit to serve, and remembers it.
    #[cold]
    fn open(&self, space: Space, tenant: &Tenant) -> StoreResult<Option<Stamp>> {
        let store = &*self.0.store;
        let snapshot = store.snapshot(space)?;
        let owner = Owner::read(&*snapshot).and_then(|owner| match owner {
            None if is_blank(&*snapshot)? => Ok(None),
            Some(owner) if owner.is(tenant) && owner.upgrade == Progress::COMPLETE => Ok(Some(owner)),
            Some(owner) if owner.is(tenant) => {
                Err(StoreError::Damaged("the tenant could not be upgraded".into()))
            }
            _ => Err(StoreError::Damaged("the tenant's space does not name it as its owner".into())),
        });
        drop(snapshot);
        // A restore sets its mark before it touches the space, so the mark is read second.
        refuse_restoring(&*store.snapshot(Space::SERVER)?, space)?;
        let Some(owner) = owner? else { return Ok(None) };
        if !store.is_local() && owner.lineage != store.lineage() {
            self.resume_after_rollback(space, owner.stamp)?;
        }

        let (mut known, found) = (self.0.known.write(), (tenant.clone(), owner.stamp));
        if known.spaces.get(tenant).is_some_and(|own| *own != space)
            || *known.owners.entry(space).or_insert_with(|| found.clone()) != found
        {
            return Err(self.surprise());
        }
        known.spaces.insert(tenant.clone(), space);
        Ok(Some(owner.stamp))
    }

    /// The database may have lost commits. Their times must be refused from now on, as after a restore.
    fn resume_after_rollback(&self, space: Space, stamp: Stamp) -> StoreResult<()> {
        let (lineage, now) = (self.0.store.lineage(), TxTime(self.0.clock.now_micros()));
        let write = self.0.store.write(space, move |transaction| -> Result<()> {
            let is_due = |owner: &Owner| owner.stamp == stamp && owner.lineage != lineage;
            let Some(owner) = Owner::read(transaction)?.filter(is_due) else { return Ok(()) };
            let state = State::peek(transaction)?;
            if state.last_tx != TxTime(0) && !state.is_deleted() {
                account::resume_after(transaction, now)?;
            }
            Owner { lineage, ..owner }.write(transaction)
        });
        write.wait().map_err(|error| StoreError::Unavailable(error.to_string()))
    }

    /// A space is not whose it was. Nobody else can write to a local store, so there it is damage.
    #[cold]
    fn surprise(&self) -> StoreError {
        if self.0.store.is_local() {
            return StoreError::Damaged("a space no longer names its owner".into());
        }
        self.0.is_outdated.store(true, Relaxed);
        StoreError::Replaced
    }
}

fn refuse_restoring(server: &dyn Snapshot, space: Space) -> StoreResult<()> {
    RestoreMark::read(server, space)?.map_or(Ok(()), |_| Err(StoreError::Restoring))
}

fn is_blank(snapshot: &dyn Snapshot) -> StoreResult<bool> {
    Ok(every_entry(snapshot)?.next().transpose()?.is_none())
}
