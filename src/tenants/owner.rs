//! The entry by which a space names its tenant.
//!
//! A space's number proves nothing: a restore or a failover can give it to somebody else. So the space itself
//! says whose it is, and that is what every snapshot and write is checked against.

use serde::{Deserialize, Serialize};
use telha_contracts::token::Tenant;

use crate::error::Result;
use crate::graph::codec::pack;
use crate::graph::tag;
use crate::store::{OWNER_KEY, Snapshot, StoreError, StoreResult, Transaction};

const _: () = assert!(OWNER_KEY.len() == 1 && OWNER_KEY[0] == tag::OWNER);

/// A random number for one tenant's stay in one space. A restore draws a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp([u8; 8]);

impl Stamp {
    pub fn draw() -> StoreResult<Self> {
        let number = getrandom::u64().map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(Self(number.to_be_bytes()))
    }

    /// The stamp of the snapshot's space, if it has an owner.
    #[inline]
    pub fn read(snapshot: &dyn Snapshot) -> StoreResult<Option<Self>> {
        Ok(snapshot.get(OWNER_KEY)?.and_then(|stored| stored.first_chunk().copied()).map(Self))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owner {
    /// Stored in front of the rest, so that checking it decodes nothing.
    #[serde(skip)]
    pub stamp: Stamp,
    /// As `tenant/organization`.
    pub tenant: String,
    /// The store's [lineage](crate::store::Store::lineage) when the space was last opened.
    pub lineage: u64,
    pub upgrade: UpgradeProgress,
    /// The [first stamp](super::registry::RestoreMark::first) of the mark under which it was last overwritten.
    pub restored_under: Option<Stamp>,
}

impl Owner {
    /// For a space that is written in today's format.
    pub fn new(tenant: &Tenant, lineage: u64) -> StoreResult<Self> {
        Ok(Self {
            stamp: Stamp::draw()?,
            tenant: tenant.to_string(),
            lineage,
            upgrade: UpgradeProgress::COMPLETE,
            restored_under: None,
        })
    }

    pub fn read(snapshot: &dyn Snapshot) -> StoreResult<Option<Self>> {
        let Some(stored) = snapshot.get(OWNER_KEY)? else { return Ok(None) };
        let decode = |(stamp, rest): (&[u8; 8], _)| {
            Some(Self { stamp: Stamp(*stamp), ..rmp_serde::from_slice(rest).ok()? })
        };
        let unreadable = || StoreError::Damaged("the owner of a space cannot be read".into());
        stored.split_first_chunk().and_then(decode).ok_or_else(unreadable).map(Some)
    }

    pub fn write(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        transaction.put(OWNER_KEY, &[&self.stamp.0[..], &pack(self)?].concat());
        Ok(())
    }

    pub fn is(&self, tenant: &Tenant) -> bool {
        self.tenant == tenant.to_string()
    }
}

/// How many steps `operations/upgrade.rs` lists.
pub const UPGRADE_STEP_COUNT: usize = 9;

/// How far a space has come through the steps of the upgrade.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradeProgress {
    pub steps_done: u32,
    /// Where the next step goes on.
    #[serde(with = "serde_bytes")]
    pub after: Vec<u8>,
}

impl UpgradeProgress {
    pub const COMPLETE: Self = Self { steps_done: UPGRADE_STEP_COUNT as u32, after: Vec::new() };
}
