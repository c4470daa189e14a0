//! Checking a store, or a backup file.

use std::io::{BufReader, Read};
use std::sync::Arc;

use telha_contracts::Reason;
use telha_contracts::token::Tenant;

use super::refuse_half_restored;
use crate::backup::{Header, Item, Reader, Section};
use crate::engine::claim_format;
use crate::engine::tenants::Tenants;
use crate::error::{Error, Result};
use crate::graph::{Audit, Findings, State, tag};
use crate::ingest::source;
use crate::interrupt::Interrupt;
use crate::jobs;
use crate::query::index::IndexAuditor;
use crate::store::{Snapshot, Space, Store};

/// Audits every tenant, or `only` one, each from one snapshot. `progress` is told the tenant in hand and the
/// share that is done. Blocks.
pub fn verify(
    store: Arc<dyn Store>,
    only: Option<&Tenant>,
    progress: &mut dyn FnMut(&Tenant, f64),
) -> Result<Vec<(Tenant, Findings)>> {
    // Claiming it would make an empty store, and find that sound.
    if store.snapshot(Space::SERVER)?.get(&[tag::FORMAT_VERSION])?.is_none() {
        return Err(Error::new(Reason::NotFound, "there is no store here")
            .guidance("Give the server's own settings."));
    }
    claim_format(&*store)?;
    refuse_half_restored(&*store)?;
    let registry = Tenants::new(store.clone());
    let mut tenants = registry.list(Space::SERVER, usize::MAX)?;
    tenants.retain(|(_, tenant)| only.is_none_or(|only| only == tenant));
    if let (Some(only), true) = (only, tenants.is_empty()) {
        return Err(Error::new(Reason::NotFound, format!("there is no tenant {only}")));
    }
    let mut sizes = Vec::new();
    for (space, _) in &tenants {
        // A state that cannot be read is a fault that the audit reports.
        sizes.push(State::peek(&*store.snapshot(*space)?).map_or(0, |state| state.next_slot));
    }
    let total = sizes.iter().fold(1, |total: u64, size| total.saturating_add(*size));

    let (mut report, mut done) = (Vec::new(), 0.0);
    for ((space, tenant), size) in tenants.into_iter().zip(sizes) {
        let is_registered = Tenants::new(store.clone()).find(&tenant)? == Some(space);
        let mut show = |seen: u64| progress(&tenant, (done + seen as f64) / total as f64);
        let findings = audit(&*store.snapshot(space)?, is_registered, &mut show)?;
        report.push((tenant, findings));
        done += size as f64;
    }
    Ok(report)
}

fn audit(snapshot: &dyn Snapshot, is_registered: bool, progress: &mut dyn FnMut(u64)) -> Result<Findings> {
    let mut audit = Audit::new(snapshot);
    if !is_registered {
        audit.fault("the tenant's name does not lead to its data");
    }
    let graph = IndexAuditor::new(&mut audit)
        .and_then(|mut indexes| audit.graph(&mut [&mut indexes], &Interrupt::default(), progress));
    audit.survive("the graph", graph)?;
    let sources = source::stored_bytes(snapshot).map(|bytes| audit.stored_bytes += bytes);
    audit.survive("the sources", sources)?;
    if !State::peek(snapshot).is_ok_and(|state| state.is_being_deleted()) {
        jobs::audit(&mut audit)?;
    }
    audit.finish()
}

/// Reads a backup to its end, and gives what it holds. `progress` is told how many bytes have been read.
pub fn check_backup(file: impl Read, progress: &mut dyn FnMut(u64)) -> Result<(Header, Vec<Section>)> {
    let (mut reader, header) = Reader::open(BufReader::new(file))?;
    let mut sections = Vec::new();
    while let Some(item) = reader.next_item()? {
        match item {
            Item::Section(section) => sections.push(section),
            Item::Entries(batch) => batch.entries().try_for_each(|entry| entry.map(drop))?,
        }
        progress(reader.offset);
    }
    Ok((header, sections))
}
