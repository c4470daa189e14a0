//! Mending the copy of a damaged store, so that a server can use it.
//!
//! The server's own space comes first, since it says whose each space is. Then each tenant that has a gap is
//! mended layer by layer, from the graph upwards. The others are left as they were copied.

use std::collections::{BTreeMap, BTreeSet};

use telha_contracts::token::Tenant;

use crate::auth::grants;
use crate::clock::Clock;
use crate::error::Result;
use crate::graph::mend::{Loss, LostRanges, Mending, mend_graph};
use crate::graph::{Id, State, account, tag};
use crate::ingest::mend_sources;
use crate::jobs::{self, cancel_unfinished, jobs_before, mend_jobs};
use crate::operations::clock_repair::REPAIR_CLOCK;
use crate::operations::tenant_deletion::DELETE_TENANT;
use crate::operations::upgrade::{is_upgraded, upgrade_server_space, upgrade_store};
use crate::query::index::mend_indexes;
use crate::schema::{LANE_PREFIX, mend_policies};
use crate::search::mend_search;
use crate::store::{Holes, Space, Store};
use crate::tenants::events::{self, SERVER_ACTOR};
use crate::tenants::owner::{Owner, UpgradeProgress};
use crate::tenants::registry::{self, RestoreMark};

/// Is given each loss as it is found, with its tenant unless it is the server's own.
pub type LossSink<'a> = &'a mut dyn FnMut(Option<&Tenant>, Loss) -> Result<()>;

#[derive(Debug)]
pub struct Salvaged {
    pub tenant_count: usize,
    /// The tenants that had gaps, each with the number of its losses.
    pub mended: Vec<(Tenant, u64)>,
}

/// `spaces` are those that have any entry. `progress` is told the tenant in hand and the share of it that is
/// done. Blocks.
pub fn mend(
    store: &dyn Store,
    clock: &Clock,
    spaces: &[Space],
    holes: Holes,
    report: LossSink<'_>,
    progress: &mut dyn FnMut(&Tenant, f64),
) -> Result<Salvaged> {
    let (mut ranges, mut near_damage) =
        (LostRanges::by_space(holes.gaps), LostRanges::by_space(holes.near_damage));
    let server_gaps = ranges.remove(&Space::SERVER).unwrap_or_default();
    // With such a gap, the file may not even say which spaces it had.
    let everything = Some(server_gaps.clone()).filter(LostRanges::cover_every_key);
    let tenants = mend_server(store, clock, spaces, server_gaps, report)?;
    if let Some(everything) = &everything {
        for space in tenants.keys().filter(|space| !spaces.contains(space)) {
            ranges.insert(*space, everything.clone());
        }
    }
    if holes.may_lack_last_commits {
        let detail = "the log's end is unreadable. A crash in the middle of a write does that, and loses nothing. \
                      If there was none, the last writes of any tenant may be lost";
        report(None, Loss::new("commits", detail))?;
    }
    if everything.is_some() || ranges.keys().any(|space| !tenants.contains_key(space)) {
        report(
            None,
            Loss::new("tenant", "whole tenants may be lost, with their names: check the list of them"),
        )?;
    }
    upgrade_server_space(store)?;
    let restoring = RestoreMark::spaces(&*store.snapshot(Space::SERVER)?)?;
    let overwritten = RestoreMark::overwritten_spaces(store)?;
    for (space, tenant) in tenants.iter().filter(|(space, _)| restoring.contains(space)) {
        let detail = match overwritten.contains(space) {
            true => "it was cut off: run it again. Abandoning it leaves the tenant empty",
            false => "it was cut off before it changed anything: run it again, or abandon it",
        };
        report(Some(tenant), Loss::new("restore", detail))?;
    }
    // What a restore has written so far is thrown away in either case.
    ranges.retain(|space, _| tenants.contains_key(space) && !overwritten.contains(space));
    for space in ranges.keys() {
        mend_owner(store, *space, &tenants[space])?;
    }
    upgrade_store(store)?;

    let mut mended = Vec::new();
    for (space, gaps) in ranges {
        let tenant = &tenants[&space];
        let is_being_deleted = is_being_deleted(store, space)?;
        let mut report = |loss| if is_being_deleted { Ok(()) } else { report(Some(tenant), loss) };
        let near_damage = near_damage.remove(&space).unwrap_or_default();
        let mending = Mending::new(store, space, clock, (gaps, near_damage), &mut report);
        mend_tenant(&mending, is_being_deleted, &mut |share| progress(tenant, share))
            .map_err(|error| error.within(tenant))?;
        mended.push((tenant.clone(), if is_being_deleted { 0 } else { mending.loss_count() }));
    }

    let (now_micros, spaces) = (clock.now_micros(), Vec::from_iter(tenants.keys().copied()));
    let mut notices = Vec::from_iter(mended.iter().map(|(tenant, count)| {
        events::detailed("tenant_salvaged", Some(tenant), SERVER_ACTOR, &format!("losses: {count}"))
    }));
    notices.push(events::detailed(
        "store_salvaged",
        None,
        SERVER_ACTOR,
        &format!("tenants mended: {}", mended.len()),
    ));
    notices.iter_mut().for_each(|event| event.time = now_micros.cast_unsigned());
    let finish = store.write(Space::SERVER, move |server| {
        let served = spaces.iter().filter(|space| !restoring.contains(space));
        served.for_each(|space| jobs::leave_hint(server, *space, now_micros));
        notices.iter().try_for_each(|event| events::append(server, event))
    });
    finish.wait().map(|()| Salvaged { tenant_count: tenants.len(), mended })
}

/// Each space is named twice in the registry and once by its owner, so any one of these restores the others.
fn mend_server(
    store: &dyn Store,
    clock: &Clock,
    spaces: &[Space],
    gaps: LostRanges,
    report: LossSink<'_>,
) -> Result<BTreeMap<Space, Tenant>> {
    let mut tenants = registry::all_traces(&*store.snapshot(Space::SERVER)?)?;
    let unlisted = spaces.iter().filter(|space| **space != Space::SERVER && !tenants.contains_key(space));
    for space in BTreeSet::from_iter(unlisted.copied()) {
        let tenant = match Owner::read(&*store.snapshot(space)?)? {
            Some(owner) => registry::decode_name(owner.tenant.as_bytes())?,
            None => {
                // No token names it by chance.
                let tenant = Tenant::new(&format!("salvaged-{}", Id::generate()), "default")?;
                report(Some(&tenant), Loss::new("tenant", "its name is lost, and this is its new one"))?;
                tenant
            }
        };
        tenants.insert(space, tenant);
    }
    let mut report = |loss| report(None, loss);
    let mending = Mending::new(store, Space::SERVER, clock, (gaps.clone(), gaps), &mut report);
    events::mend(&mending)?;
    grants::mend(&mending)?;
    registry::mend(&mending, &tenants)?;
    Ok(tenants)
}

fn mend_owner(store: &dyn Store, space: Space, tenant: &Tenant) -> Result<()> {
    let mut owner = Owner::new(tenant, store.lineage())?;
    if !is_upgraded(&*store.snapshot(Space::SERVER)?)? {
        owner.upgrade = UpgradeProgress::default();
    }
    let write = store.write(space, move |transaction| match Owner::read(transaction)? {
        Some(_) => Ok(()),
        None => owner.write(transaction),
    });
    write.wait()
}

/// The state and the deletion's job each tell it.
fn is_being_deleted(store: &dyn Store, space: Space) -> Result<bool> {
    let snapshot = store.snapshot(space)?;
    let mut is_being_deleted = State::peek(&*snapshot)?.is_being_deleted();
    for job in jobs_before(&*snapshot, None) {
        let job = job?;
        // Its progress is set by the step that opens the tenant again.
        is_being_deleted |= job.kind == DELETE_TENANT && !job.state.is_finished() && job.progress.is_empty();
    }
    Ok(is_being_deleted)
}

fn mend_tenant(mending: &Mending<'_>, is_being_deleted: bool, progress: &mut dyn FnMut(f64)) -> Result<()> {
    if is_being_deleted {
        mending.clear((0..u8::MAX).filter(|tag| !tag::OUTLIVE_DELETION.contains(tag)))?;
    }
    let graph = mend_graph(mending, progress)?;
    mend_indexes(mending)?;
    mend_search(mending)?;
    mend_sources(mending, &graph)?;
    // Mending has dropped its progress, so it would succeed with its work undone.
    cancel_unfinished(mending, REPAIR_CLOCK)?;
    mend_jobs(mending)?;
    mend_policies(mending, LANE_PREFIX)?;
    if is_being_deleted {
        mending.edit(|transaction| account::end_deletion(transaction, mending.clock))?;
    }
    Ok(())
}
