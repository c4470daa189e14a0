//! Which space each tenant has, and the check that it still does.
//!
//! The [`registry`] gives a tenant a space with its first write, never with a read or a refusal. The space names
//! its [`Owner`]. A server looks each tenant up once, and from then on the guarded store holds every snapshot and
//! write to the owner that it found. That a name is absent is never remembered: another server on the same store
//! may register it at any time.
//!
//! What is remembered is never corrected. If it turns out wrong, the database has been changed underneath, and
//! search indexes, cursors and jobs in progress are in doubt too. So the whole engine is then *outdated*, and
//! the server opens a new one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::RwLock;
use telha_contracts::token::Tenant;

use super::owner::{Owner, Stamp, UpgradeProgress};
use super::registry::{self, RestoreMark};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::{State, account};
use crate::store::{Snapshot, Space, Store, StoreError, StoreResult, every_entry};
use crate::time::TxTime;

/// What every unregistered tenant reads. Nothing is ever written to it.
pub const EMPTY_SPACE: Space = Space(u32::MAX);

/// Clones share what they remember. The methods that are not `async` block on a remote store.
#[derive(Clone)]
pub struct Spaces(Arc<Shared>);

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

impl Spaces {
    pub fn new(store: Arc<dyn Store>, clock: Clock) -> Self {
        Self(Arc::new(Shared { store, clock, known: RwLock::default(), is_outdated: AtomicBool::new(false) }))
    }

    /// Two writes, since they are in two spaces. Until the second, the tenant still counts as unregistered.
    pub(super) async fn register(&self, tenant: &Tenant) -> Result<()> {
        let (store, name) = (&self.0.store, tenant.clone());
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
        owning.await
    }

    pub(super) fn unguarded_store(&self) -> Arc<dyn Store> {
        self.0.store.clone()
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.0.is_outdated.load(Relaxed)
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

    pub(super) fn known_space(&self, tenant: &Tenant) -> Option<Space> {
        self.0.known.read().spaces.get(tenant).copied()
    }

    #[inline]
    pub(super) fn known_stamp(&self, space: Space) -> Option<Stamp> {
        self.0.known.read().owners.get(&space).map(|(_, stamp)| *stamp)
    }

    /// `None` if the space has no tenant.
    #[inline]
    pub(super) fn stamp_of(&self, space: Space) -> StoreResult<Option<Stamp>> {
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
            Some(owner) if owner.is(tenant) && owner.upgrade == UpgradeProgress::COMPLETE => Ok(Some(owner)),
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
    pub(super) fn surprise(&self) -> StoreError {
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
