//! Checking a store.

use std::sync::Arc;

use telha_contracts::Reason;
use telha_contracts::token::Tenant;

use crate::auth::grants;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::{Audit, Findings, State};
use crate::ingest::footprint::FootprintAuditor;
use crate::ingest::traces::leads;
use crate::ingest::{sharing, source};
use crate::interrupt::Interrupt;
use crate::jobs;
use crate::operations::upgrade::{has_format, upgrade_store};
use crate::query::index::IndexAuditor;
use crate::store::{Snapshot, Space, Store, every_entry};
use crate::tenants::{Spaces, registry};

pub struct Report {
    pub tenants: Vec<(Tenant, Findings)>,
    /// What is wrong with the server's own entries.
    pub server_fault: Option<String>,
}

/// Audits every tenant, or `only` one, each from one snapshot. `progress` is told the tenant in hand and the
/// share that is done. Blocks.
pub fn verify(
    store: Arc<dyn Store>,
    clock: &Clock,
    only: Option<&Tenant>,
    progress: &mut dyn FnMut(&Tenant, f64),
) -> Result<Report> {
    // Upgrading it would make an empty store, and find that sound.
    if !has_format(&*store.snapshot(Space::SERVER)?)? {
        return Err(Error::new(Reason::NotFound, "there is no store here")
            .guidance("Give the server's own settings."));
    }
    upgrade_store(&*store)?;
    let store = Spaces::new(store, clock.clone()).guarded_store();
    let mut tenants =
        registry::list(&*store.snapshot(Space::SERVER)?, Space::SERVER).collect::<Result<Vec<_>, _>>()?;
    tenants.retain(|(_, tenant)| only.is_none_or(|only| only == tenant));
    if let (Some(only), true) = (only, tenants.is_empty()) {
        return Err(Error::new(Reason::NotFound, format!("there is no tenant {only}")));
    }
    // A state that cannot be read is a fault that the audit reports.
    let size_of = |space| Some(State::peek(&*store.snapshot(space).ok()?).ok()?.next_slot);
    let sizes = Vec::from_iter(tenants.iter().map(|(space, _)| size_of(*space).unwrap_or(0)));
    let total = sizes.iter().fold(1, |total: u64, size| total.saturating_add(*size));

    let (mut report, mut done) = (Vec::new(), 0.0);
    for ((space, tenant), size) in tenants.into_iter().zip(sizes) {
        let mut show = |seen: u64| progress(&tenant, (done + seen as f64) / total as f64);
        let findings = match audit(&*store, space, &tenant, &mut show) {
            Err(error) if error.is_unreadable_tenant() => {
                Findings { fault_count: 1, faults: vec![error.to_string()], ..Findings::default() }
            }
            findings => findings?,
        };
        report.push((tenant, findings));
        done += size as f64;
    }
    let server = store.snapshot(Space::SERVER)?;
    let server_fault = match read_all(&*server).and_then(|()| grants::audit(&*server)) {
        Err(error) if error.is_unreadable_tenant() => Some(error.to_string()),
        read => read.map(|()| None)?,
    };
    Ok(Report { tenants: report, server_fault })
}

/// So that the store checks every checksum, also where the audit has nothing to compare.
fn read_all(snapshot: &dyn Snapshot) -> Result<()> {
    Ok(every_entry(snapshot)?.try_for_each(|entry| entry.map(drop))?)
}

/// The guard of `store` has checked the space's owner before anything is read.
fn audit(
    store: &dyn Store,
    space: Space,
    tenant: &Tenant,
    progress: &mut dyn FnMut(u64),
) -> Result<Findings> {
    let is_registered = registry::space_of(&*store.snapshot(Space::SERVER)?, tenant)? == Some(space);
    let snapshot = &*store.snapshot(space)?;
    read_all(snapshot)?;
    let mut audit = Audit::new(snapshot);
    if !is_registered {
        audit.fault("the tenant's name does not lead to its data");
    }
    let graph = IndexAuditor::new(&mut audit).and_then(|mut indexes| {
        audit.graph(&mut [&mut indexes, &mut FootprintAuditor::default()], &Interrupt::default(), progress)
    });
    audit.survive("the graph", graph)?;
    let sources = source::stored_bytes(snapshot).map(|bytes| audit.stored_bytes += bytes);
    let sources = sources.and_then(|()| sharing::audit(&mut audit));
    let sources = sources.and_then(|()| leads::audit(&mut audit));
    audit.survive("the sources", sources)?;
    if !State::peek(snapshot).is_ok_and(|state| state.is_being_deleted()) {
        jobs::audit(&mut audit, space)?;
    }
    audit.finish()
}
