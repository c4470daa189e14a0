//! The registry that gives each tenant a [`Space`].
//!
//! A tenant is registered by its first write, never by a read or a refusal. Its name then keeps that
//! space for ever, so what has been looked up once is cached. That a name is absent is never cached:
//! another server on the same store may register it at any time.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use telha_contracts::Reason;
use telha_contracts::token::Tenant;

use super::Engine;
use crate::auth::TenantScope;
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, Key, damaged};
use crate::graph::tag;
use crate::store::{Scan, Snapshot, Space, Store, Transaction};

/// What every unregistered tenant reads. Nothing is ever written to it.
pub const EMPTY_SPACE: Space = Space(u32::MAX);

/// Clones share the cache. The methods that are not `async` block on a remote store.
#[derive(Clone)]
pub struct Tenants {
    store: Arc<dyn Store>,
    known: Arc<RwLock<Known>>,
}

#[derive(Default)]
struct Known {
    spaces: HashMap<Tenant, Space>,
    names: HashMap<Space, Tenant>,
}

impl Engine {
    /// The tenant's space, or [`EMPTY_SPACE`] if it has never written.
    pub async fn readable_space(&self, scope: &TenantScope) -> Result<Space> {
        if let Some(space) = self.tenants.cached(scope.tenant()) {
            return Ok(space);
        }
        let found = if self.store.is_local() {
            self.tenants.find(scope.tenant())?
        } else {
            let (tenants, tenant) = (self.tenants.clone(), scope.tenant().clone());
            self.pool.run(Space::SERVER, move |_| tenants.find(&tenant)).await?
        };
        Ok(found.unwrap_or(EMPTY_SPACE))
    }

    /// The tenant's space, registering the tenant if this is its first write.
    pub async fn writable_space(&self, scope: &TenantScope) -> Result<Space> {
        match self.readable_space(scope).await? {
            EMPTY_SPACE => self.tenants.register(scope.tenant()).await,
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
        self.tenants.register(scope.tenant()).await
    }
}

impl Tenants {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, known: Arc::default() }
    }

    pub fn find(&self, tenant: &Tenant) -> Result<Option<Space>> {
        if let Some(space) = self.cached(tenant) {
            return Ok(Some(space));
        }
        let space = read_space(&*self.store.snapshot(Space::SERVER)?, &space_key(tenant))?;
        Ok(space.inspect(|space| self.remember(tenant, *space)))
    }

    pub fn name_of(&self, space: Space) -> Result<Option<Tenant>> {
        if let Some(tenant) = self.known.read().names.get(&space) {
            return Ok(Some(tenant.clone()));
        }
        let snapshot = self.store.snapshot(Space::SERVER)?;
        let tenant = snapshot.get(&name_key(space))?.map(|name| decode_name(&name)).transpose()?;
        Ok(tenant.inspect(|tenant| self.remember(tenant, space)))
    }

    /// Up to `limit` tenants in the order they were registered. Start after [`Space::SERVER`].
    pub fn list(&self, after: Space, limit: usize) -> Result<Vec<(Space, Tenant)>> {
        let snapshot = self.store.snapshot(Space::SERVER)?;
        let entries = snapshot.scan(Scan::prefix([tag::TENANT_NAME]).after(&name_key(after)).limit(limit));
        let decode = |(key, name): crate::store::Entry<'_>| {
            Ok((Space(Decoder::key(&key).u32()?), decode_name(&name)?))
        };
        entries.map(|entry| decode(entry?)).collect()
    }

    pub(super) async fn register(&self, tenant: &Tenant) -> Result<Space> {
        let (key, name) = (space_key(tenant), tenant.clone());
        let registration = self.store.write(Space::SERVER, move |transaction| -> Result<Space> {
            if let Some(space) = read_space(transaction, &key)? {
                return Ok(space);
            }
            let space = read_space(transaction, &[tag::NEXT_SPACE])?.unwrap_or(Space(Space::SERVER.0 + 1));
            if space == EMPTY_SPACE {
                return Err(Error::limit("the number of tenants", space.0, space.0 - 1));
            }
            enter(transaction, &name, space)?;
            Ok(space)
        });
        registration.await.inspect(|space| self.remember(tenant, *space))
    }

    fn cached(&self, tenant: &Tenant) -> Option<Space> {
        self.known.read().spaces.get(tenant).copied()
    }

    fn remember(&self, tenant: &Tenant, space: Space) {
        let mut known = self.known.write();
        known.spaces.insert(tenant.clone(), space);
        known.names.insert(space, tenant.clone());
    }
}

/// Gives a tenant a space, which no later tenant will get.
pub(super) fn enter(transaction: &mut Transaction<'_>, tenant: &Tenant, space: Space) -> Result<()> {
    let next =
        read_space(transaction, &[tag::NEXT_SPACE])?.map_or(0, |next| next.0).max(space.0.saturating_add(1));
    transaction.put(&[tag::NEXT_SPACE], &next.to_be_bytes());
    transaction.put(&space_key(tenant), &space.0.to_be_bytes());
    transaction.put(&name_key(space), tenant.to_string().as_bytes());
    Ok(())
}

/// The ids of a tenant's jobs and sources hold the number of its space, so it can be restored into no other.
pub(super) fn check_place(snapshot: &dyn Snapshot, tenant: &Tenant, space: Space) -> Result<()> {
    let holder = snapshot.get(&name_key(space))?.map(|name| decode_name(&name)).transpose()?;
    let fault = match (holder, read_space(snapshot, &space_key(tenant))?) {
        (Some(holder), _) if holder != *tenant => format!("here {holder} has the place that {tenant} had"),
        (None, Some(_)) => format!("here {tenant} has another place than it had"),
        _ => return Ok(()),
    };
    Err(Error::new(Reason::AlreadyExists, fault)
        .guidance("Restore into an empty store, or into the one that the backup was taken from."))
}

fn space_key(tenant: &Tenant) -> Key {
    Key::new(tag::TENANT).bytes(tenant.to_string().as_bytes())
}

fn name_key(space: Space) -> Key {
    Key::new(tag::TENANT_NAME).u32(space.0)
}

fn read_space(snapshot: &dyn Snapshot, key: &[u8]) -> Result<Option<Space>> {
    snapshot.get(key)?.map(|value| Decoder(&value).u32().map(Space)).transpose()
}

fn decode_name(name: &[u8]) -> Result<Tenant> {
    let ids = std::str::from_utf8(name).ok().and_then(|name| name.split_once('/'));
    let (tenant_id, organization_id) = ids.ok_or_else(|| damaged("a tenant's name"))?;
    Tenant::new(tenant_id, organization_id).map_err(damaged)
}
