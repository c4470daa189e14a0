//! The list of tenants in the server's space: which space each has, and which are being restored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use telha_contracts::token::Tenant;

use super::owner::{Owner, Stamp};
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, Key, pack, unpack};
use crate::graph::mend::{Loss, Mending};
use crate::graph::tag;
use crate::store::{Scan, Snapshot, Space, Store, StoreError, StoreResult, Transaction};
use crate::time::TxTime;

/// The numbers above this stand for things that are not stored.
const LAST_SPACE: Space = Space(u32::MAX - 2);

fn space_key(tenant: &Tenant) -> Key {
    Key::new(tag::TENANT).bytes(tenant.to_string().as_bytes())
}

fn name_key(space: Space) -> Key {
    Key::new(tag::TENANT_NAME).u32(space.0)
}

fn unreadable() -> StoreError {
    StoreError::Damaged("the list of tenants cannot be read".into())
}

fn decode_space(stored: &[u8]) -> StoreResult<Space> {
    Decoder(stored).u32().map(Space).map_err(|_| unreadable())
}

pub fn decode_name(name: &[u8]) -> StoreResult<Tenant> {
    let ids = std::str::from_utf8(name).ok().and_then(|name| name.split_once('/'));
    ids.and_then(|(tenant_id, organization_id)| Tenant::new(tenant_id, organization_id).ok())
        .ok_or_else(unreadable)
}

pub fn space_of(server: &dyn Snapshot, tenant: &Tenant) -> StoreResult<Option<Space>> {
    server.get(&space_key(tenant))?.map(|stored| decode_space(&stored)).transpose()
}

pub fn name_of(server: &dyn Snapshot, space: Space) -> StoreResult<Option<Tenant>> {
    server.get(&name_key(space))?.map(|name| decode_name(&name)).transpose()
}

/// In the order of their spaces, from just above `after`.
pub fn list(server: &dyn Snapshot, after: Space) -> impl Iterator<Item = StoreResult<(Space, Tenant)>> {
    server.scan(Scan::prefix([tag::TENANT_NAME]).after(&name_key(after))).map(|entry| {
        let (key, name) = entry?;
        Ok((decode_space(&key[1..])?, decode_name(&name)?))
    })
}

pub fn count(server: &dyn Snapshot) -> StoreResult<u64> {
    server.scan(Scan::prefix([tag::TENANT_NAME])).try_fold(0, |count, entry| entry.map(|_| count + 1))
}

/// Every tenant that either side of a damaged list still names.
pub fn all_traces(server: &dyn Snapshot) -> StoreResult<BTreeMap<Space, Tenant>> {
    let by_name = server.scan(Scan::prefix([tag::TENANT])).map(|entry| {
        let (key, space) = entry?;
        Ok((decode_space(&space)?, decode_name(&key[1..])?))
    });
    list(server, Space::SERVER).chain(by_name).collect()
}

/// Its part of `telha salvage`: writes the list afresh, and reports a gap among the marks of restores.
pub fn mend(mending: &Mending<'_>, tenants: &BTreeMap<Space, Tenant>) -> Result<()> {
    if mending.has_gap([tag::RESTORING]) {
        let detail = "if a restore was cut off, its tenant may now pass for whole: run it again";
        mending.lose(Loss::new("restore", detail))?;
    }
    mending.clear([tag::TENANT, tag::TENANT_NAME])?;
    mending.edit(|server| {
        tenants.iter().try_for_each(|(space, tenant)| enter(server, tenant, Some(*space)).map(drop))
    })
}

/// Gives a tenant that has no space the `wanted` one if that is free, and otherwise the next.
pub fn enter(server: &mut Transaction<'_>, tenant: &Tenant, wanted: Option<Space>) -> Result<Space> {
    const NEXT: &[u8] = &[tag::NEXT_SPACE];
    if let Some(space) = space_of(server, tenant)? {
        return Ok(space);
    }
    let next = server.get(NEXT)?.map_or(Ok(Space(Space::SERVER.0 + 1)), |stored| decode_space(&stored))?;
    let space = match wanted {
        Some(wanted) if wanted != Space::SERVER && name_of(server, wanted)?.is_none() => wanted,
        _ => next,
    };
    if space > LAST_SPACE {
        return Err(Error::limit("the number of tenants", space.0, LAST_SPACE.0));
    }
    server.put(NEXT, &next.0.max(space.0 + 1).to_be_bytes());
    server.put(&space_key(tenant), &space.0.to_be_bytes());
    server.put(&name_key(space), tenant.to_string().as_bytes());
    Ok(space)
}

/// Keeps everyone else out of a space, from the start of a restore into it until that ends or is abandoned.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RestoreMark {
    /// The stamp of the restore that was begun last. It gives the space the same.
    pub stamp: Stamp,
    /// The stamp of the restore that first set this mark. Whichever overwrites the space notes it in the owner.
    pub first: Stamp,
    /// No transaction time after this has been used, by the space or by the store that was backed up.
    pub used_until: TxTime,
}

impl RestoreMark {
    fn key(space: Space) -> Key {
        Key::new(tag::RESTORING).u32(space.0)
    }

    pub fn read(server: &dyn Snapshot, space: Space) -> StoreResult<Option<Self>> {
        server.get(&Self::key(space))?.map(|stored| unpack(&stored).map_err(|_| unreadable())).transpose()
    }

    /// Whether the space holds only what a restore has put there. If not, none has got as far as touching it.
    pub fn is_overwritten(&self, owner: Option<&Owner>) -> bool {
        owner.is_none_or(|owner| owner.restored_under == Some(self.first))
    }

    /// In order.
    pub fn spaces(server: &dyn Snapshot) -> StoreResult<Vec<Space>> {
        let marks = server.scan(Scan::prefix([tag::RESTORING]).after(&[tag::RESTORING]));
        marks.map(|entry| decode_space(&entry?.0[1..])).collect()
    }

    /// In order. The other marked spaces still hold their tenants' data, and are served again if the restore is
    /// abandoned. One whose owner cannot be read serves nobody as it is.
    pub fn overwritten_spaces(store: &dyn Store) -> Result<Vec<Space>> {
        let (marked, mut overwritten) = (Self::spaces(&*store.snapshot(Space::SERVER)?)?, Vec::new());
        for space in marked {
            let mark = Self::read(&*store.snapshot(Space::SERVER)?, space)?;
            let owner = match Owner::read(&*store.snapshot(space)?) {
                Err(StoreError::Damaged(_)) => None,
                read => read?,
            };
            overwritten.extend(mark.is_some_and(|mark| mark.is_overwritten(owner.as_ref())).then_some(space));
        }
        Ok(overwritten)
    }

    pub fn write(&self, server: &mut Transaction<'_>, space: Space) -> Result<()> {
        server.put(&Self::key(space), &pack(self)?);
        Ok(())
    }

    pub fn remove(server: &mut Transaction<'_>, space: Space) {
        server.delete(&Self::key(space));
    }
}

/// A tenant's two ids as messages carry them: empty for none.
pub fn ids_of(tenant: Option<&Tenant>) -> (String, String) {
    tenant.map(|tenant| (tenant.tenant_id().into(), tenant.organization_id().into())).unwrap_or_default()
}

/// The tenant that an operator's request narrows itself to, if any.
pub fn chosen_tenant(tenant_id: &str, organization_id: &str) -> Result<Option<Tenant>> {
    match (tenant_id.is_empty(), organization_id.is_empty()) {
        (true, true) => Ok(None),
        (false, false) => Ok(Some(Tenant::new(tenant_id, organization_id)?)),
        _ => Err(Error::input("give both tenant_id and organization_id, or neither")),
    }
}
