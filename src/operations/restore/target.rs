//! A space that a restore has taken for itself.
//!
//! Taking one has two steps. A mark in the server's space keeps anyone from opening it. A new stamp on its owner
//! then shuts out the servers that have it open, and any restore that began earlier.

use telha_contracts::Reason;
use telha_contracts::token::Tenant;

use crate::error::{Error, Result};
use crate::graph::{State, tag};
use crate::jobs;
use crate::store::{Pending, Scan, Snapshot, Space, Store, Transaction};
use crate::tenants::owner::{Owner, Stamp};
use crate::tenants::registry::{self, RestoreMark};
use crate::time::TxTime;

/// What a restore found of a tenant, before it changed anything.
#[derive(Clone)]
pub struct Survey {
    tenant: Tenant,
    stamp: Option<Stamp>,
    last_tx: TxTime,
    /// The space holds only what an earlier restore put there.
    pub is_overwritten: bool,
    replace: bool,
}

impl Survey {
    /// Refuses a tenant that has data, unless that is to be replaced or is what an earlier restore left.
    pub fn of(store: &dyn Store, tenant: Tenant, replace: bool) -> Result<Self> {
        let mut survey = Self { tenant, stamp: None, last_tx: TxTime(0), is_overwritten: false, replace };
        let server = store.snapshot(Space::SERVER)?;
        let Some(space) = registry::space_of(&*server, &survey.tenant)? else { return Ok(survey) };
        let mark = RestoreMark::read(&*server, space)?;
        drop(server);
        let snapshot = store.snapshot(space)?;
        let mut look = || -> Result<()> {
            survey.stamp = Stamp::read(&*snapshot)?;
            let owner = Owner::read(&*snapshot)?;
            survey.is_overwritten = mark.is_some_and(|mark| mark.is_overwritten(owner.as_ref()));
            survey.last_tx = State::peek(&*snapshot)?.last_tx;
            survey.refuse_data(&*snapshot)
        };
        match look() {
            Err(error) if error.reason() != Reason::DataDamaged => Err(error),
            Err(_) if !survey.may_overwrite() => Err(occupied(&survey.tenant)),
            _ => Ok(survey),
        }
    }

    fn may_overwrite(&self) -> bool {
        self.replace || self.is_overwritten
    }

    fn refuse_data(&self, snapshot: &dyn Snapshot) -> Result<()> {
        let signs = tag::SIGNS_OF_USE.map(|tag| Scan::prefix([tag]).limit(1));
        let is_free = self.may_overwrite() || snapshot.scan_many(signs.into())?.iter().all(Vec::is_empty);
        if is_free { Ok(()) } else { Err(occupied(&self.tenant)) }
    }

    /// In the server's space: registers the tenant, in `wanted` if it can, and marks it as being restored.
    pub fn mark(
        &self,
        server: &mut Transaction<'_>,
        wanted: Option<Space>,
        stamp: Stamp,
        used_until: TxTime,
    ) -> Result<Target> {
        let space = registry::enter(server, &self.tenant, wanted)?;
        let earlier =
            RestoreMark::read(server, space)?.unwrap_or(RestoreMark { stamp, first: stamp, used_until });
        let mark = RestoreMark {
            stamp,
            used_until: earlier.used_until.max(used_until).max(self.last_tx),
            ..earlier
        };
        mark.write(server, space)?;
        jobs::remove_hint(server, space);
        Ok(Target { space, mark, survey: self.clone() })
    }
}

fn occupied(tenant: &Tenant) -> Error {
    Error::new(Reason::AlreadyExists, format!("the tenant {tenant} has data here"))
        .guidance("Restore it beside that with --as NAME, or pass --replace to throw away what it has now.")
}

fn overtaken() -> Error {
    Error::new(Reason::StateConflict, "another restore, or a server, took the tenant over meanwhile")
}

#[derive(Clone)]
pub struct Target {
    pub space: Space,
    pub mark: RestoreMark,
    pub survey: Survey,
}

impl Target {
    pub fn tenant(&self) -> &Tenant {
        &self.survey.tenant
    }

    /// Gives the space an owner with the restore's stamp, and removes everything else.
    pub fn take(&mut self, store: &dyn Store) -> Result<()> {
        let RestoreMark { stamp, first, .. } = self.mark;
        let owner =
            Owner { stamp, restored_under: Some(first), ..Owner::new(self.tenant(), store.lineage())? };
        match self.fence_and_clear(store, owner.clone()) {
            Err(error) if error.reason() == Reason::DataDamaged && self.survey.may_overwrite() => {
                store.discard(self.space)?;
                self.survey.stamp = None;
                self.fence_and_clear(store, owner)
            }
            outcome => outcome,
        }
    }

    fn fence_and_clear(&mut self, store: &dyn Store, owner: Owner) -> Result<()> {
        let survey = self.survey.clone();
        // A running server may have written since the survey.
        let fence = store.write(self.space, move |transaction| -> Result<TxTime> {
            if Stamp::read(transaction)? != survey.stamp {
                return Err(overtaken());
            }
            survey.refuse_data(transaction)?;
            let last_tx = State::peek(transaction)?.last_tx;
            owner.write(transaction).map(|()| last_tx)
        });
        self.mark.used_until = self.mark.used_until.max(fence.wait()?);
        while self.write(store, |transaction| Ok(transaction.delete_some(&[tag::OWNER])?)).wait()? {}
        Ok(())
    }

    /// Leaves the space as it is, but for a new stamp. A restore that is still running can then never take it.
    pub fn spare(&self, store: &dyn Store) -> Result<()> {
        let (surveyed, stamp) = (self.survey.stamp, self.mark.stamp);
        let restamp = store.write(self.space, move |transaction| {
            let owner = Owner::read(transaction)?.filter(|owner| Some(owner.stamp) == surveyed);
            Owner { stamp, ..owner.ok_or_else(overtaken)? }.write(transaction)
        });
        // A space whose owner cannot be read serves nobody as it is.
        restamp
            .wait()
            .or_else(|error| if error.reason() == Reason::DataDamaged { Ok(()) } else { Err(error) })
    }

    /// Commits only while the space is still this restore's.
    pub fn write<T: Send + 'static>(
        &self,
        store: &dyn Store,
        mut body: impl FnMut(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Pending<T, Error> {
        let stamp = self.mark.stamp;
        store.write(self.space, move |transaction| {
            if Stamp::read(transaction)? == Some(stamp) { body(transaction) } else { Err(overtaken()) }
        })
    }

    /// In the server's space: lets servers open the tenant, and has them look for its unfinished jobs.
    pub fn release(&self, server: &mut Transaction<'_>, now_micros: i64) -> Result<()> {
        if RestoreMark::read(server, self.space)?.is_none_or(|mark| mark.stamp != self.mark.stamp) {
            return Err(overtaken());
        }
        RestoreMark::remove(server, self.space);
        jobs::leave_hint(server, self.space, now_micros);
        Ok(())
    }
}
