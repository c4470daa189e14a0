//! How the server is doing, who uses it, and a report for someone who is to help with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Map, json};
use telha_contracts::v1::*;
use tokio::time::timeout;

use super::problems::{ProblemFinder, ProblemReport};
use super::upgrade::FORMAT_VERSION;
use crate::cores;
use crate::error::{Error, Result};
use crate::paging::Page;
use crate::runtime::Runtime;
use crate::runtime::load::MethodCounts;
use crate::store::Space;
use crate::tenants::registry::{self, ids_of};
use crate::tenants::{Call, Tenants, Unary, events};
use crate::time::{format_micros, to_wire};

/// Status is wanted most when the store is stuck, so it does not wait long for it.
const STORE_PATIENCE: Duration = Duration::from_secs(5);
const EVENTS_IN_DIAGNOSTICS: usize = 200;

impl Unary for GetStatusRequest {
    type Feature = Arc<ProblemFinder>;

    async fn serve(self, finder: &Arc<ProblemFinder>, _: Call<'_>) -> Result<GetStatusResponse> {
        Ok(status(finder).await)
    }
}

pub(super) async fn status(finder: &Arc<ProblemFinder>) -> GetStatusResponse {
    let Tenants { runtime, store, queue, .. } = &*finder.tenants;
    let (measured_store, queue) = (store.clone(), queue.clone());
    let measure = runtime.pool.run(Space::SERVER, move |interrupt| {
        let tenant_count = registry::count(&*measured_store.snapshot(Space::SERVER)?)?;
        Ok((tenant_count, measured_store.size_bytes()?, queue.depth(interrupt)?))
    });
    let (measured, report) =
        tokio::join!(timeout(STORE_PATIENCE, measure), timeout(STORE_PATIENCE, finder.report()));
    let report = report
        .ok()
        .and_then(Result::ok)
        .unwrap_or(ProblemReport { checked: Some(0), ..ProblemReport::default() });
    let measured = measured.unwrap_or_else(|_| Err(Error::internal("the store does not answer")));
    let problem = store.health().err().map(Error::from).or_else(|| measured.clone().err());
    let (tenant_count, store_bytes, [jobs_ready, jobs_leased]) = measured.unwrap_or_default();
    let counts = runtime.load.counts();
    GetStatusResponse {
        daemon_version: env!("CARGO_PKG_VERSION").into(),
        start_time: to_wire(runtime.started_at_micros).0,
        back_end: if store.is_local() { "lmdb" } else { "postgres" }.into(),
        problem: problem.map(|problem| problem.to_string()).unwrap_or_default(),
        store_bytes,
        tenant_count,
        calls_answered: counts.iter().map(MethodCounts::ended).sum(),
        calls_failed: counts.iter().map(MethodCounts::failed).sum(),
        calls_in_flight: runtime.load.in_flight.load(Relaxed) as u64,
        calls_waiting: runtime.pool.waiting() as u64,
        open_watches: runtime.streams.open_count(),
        jobs_ready,
        jobs_leased,
        tenant_problems: report.problems,
        tenants_damaged: report.damaged,
        tenants_ahead: report.ahead,
        tenants_unchecked: report.checked.map_or(0, |checked| tenant_count.saturating_sub(checked)),
    }
}

impl Unary for ListTenantsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListTenantsResponse> {
        let (mut page, after) = Page::begin::<Self>(Space::SERVER, self.limit, self.cursor.as_deref())?;
        let tenants = call.tenants.clone();
        let listing = call.runtime().pool.run(Space::SERVER, move |interrupt| {
            let (mut after, count) = (after.unwrap_or(Space::SERVER), page.limit + 1);
            let damaged = tenants.store.damaged_spaces();
            'listing: loop {
                let listed = tenants.spaces.list(after, count)?;
                for (space, tenant) in &listed {
                    interrupt.check()?;
                    let state = tenants.problems.look_at(*space)?;
                    let (tenant_id, organization_id) = ids_of(Some(tenant));
                    let is_damaged = state.is_none() || damaged.iter().any(|(damaged, _)| damaged == space);
                    let mut summary =
                        TenantSummary { tenant_id, organization_id, is_damaged, ..Default::default() };
                    if let Some(state) = &state {
                        summary.last_tx_time = to_wire(state.last_tx.0).0;
                        (summary.quota, summary.usage) = tenants.default_quota.describe(&state.account);
                    }
                    let is_deleted = state.is_some_and(|state| state.is_deleted());
                    if !page.offer((!is_deleted).then_some(summary), *space)? {
                        break 'listing;
                    }
                    after = *space;
                }
                if listed.len() < count {
                    break;
                }
            }
            Ok(ListTenantsResponse { tenants: page.items, next_cursor: page.next_cursor })
        });
        listing.await
    }
}

impl Unary for ExportDiagnosticsRequest {
    type Feature = Arc<ProblemFinder>;

    /// Built from an explicit list, so that nothing gets in by being added somewhere else. Free text is left
    /// out, since the cause of a problem and the detail of an event can name a host or a tenant.
    async fn serve(self, finder: &Arc<ProblemFinder>, call: Call<'_>) -> Result<ExportDiagnosticsResponse> {
        let (status, server) = (status(finder).await, call.tenants.server());
        let Runtime { load, clock, settings, started_at_micros, .. } = call.runtime();
        let read = server.read_large(|snapshot, _| events::newest(snapshot, EVENTS_IN_DIAGNOSTICS, |_| true));
        let events = if status.problem.is_empty() { read.await? } else { Vec::new() };
        let event =
            |event: &Event| json!({"time": format_micros(event.time.cast_signed()), "kind": event.kind});
        let calls = Map::from_iter(load.counts().into_iter().map(|counts| {
            let (count, failures) = (counts.ended(), counts.failures);
            (
                counts.path.into(),
                json!({"count": count, "meanMicros": counts.total_micros / count, "failures": failures}),
            )
        }));
        let report = json!({
            "version": status.daemon_version,
            "storeFormat": FORMAT_VERSION,
            "platform": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            "cores": cores::count(),
            "openFilesLimit": rustix::process::getrlimit(rustix::process::Resource::Nofile).current,
            "startTime": format_micros(*started_at_micros),
            "reportTime": format_micros(clock.now_micros()),
            "store": {
                "backEnd": status.back_end,
                "healthy": status.problem.is_empty(),
                "bytes": status.store_bytes,
                "tenants": status.tenant_count,
                "tenantsDamaged": status.tenants_damaged,
                "tenantsAhead": status.tenants_ahead,
            },
            "load": {
                "callsInFlight": status.calls_in_flight,
                "callsWaiting": status.calls_waiting,
                "openWatches": status.open_watches,
                "jobsReady": status.jobs_ready,
                "jobsLeased": status.jobs_leased,
            },
            "calls": calls,
            "settings": settings.without_secrets()?,
            "events": Vec::from_iter(events.iter().map(event)),
        });
        Ok(ExportDiagnosticsResponse { report_json: report.to_string().into_bytes() })
    }
}
