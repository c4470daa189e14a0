//! How the server is doing, who uses it, and a report for someone who is to help with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Map, Value, json};
use telha_contracts::v1::*;
use tokio::time::timeout;

use super::problems::Report;
use super::{ids_of, operator};
use crate::auth::Caller;
use crate::engine::paging::{Page, parse_cursor};
use crate::engine::upgrade::FORMAT_VERSION;
use crate::engine::{Engine, events};
use crate::error::{Error, Result};
use crate::graph::tag;
use crate::store::{Scan, Space};
use crate::time::{format_micros, to_wire};

/// Status is wanted most when the store is stuck, so it does not wait long for it.
const STORE_PATIENCE: Duration = Duration::from_secs(5);
const EVENTS_IN_DIAGNOSTICS: usize = 200;

impl Engine {
    pub async fn get_status(self: &Arc<Self>, caller: &Caller) -> Result<GetStatusResponse> {
        operator(caller)?;
        Ok(self.status().await)
    }

    pub(super) async fn status(self: &Arc<Self>) -> GetStatusResponse {
        let (store, queue) = (self.store.clone(), self.queue.clone());
        let measure = self.pool.run(Space::SERVER, move |interrupt| {
            let count = |count, entry: Result<_, _>| entry.map(|_| count + 1);
            let tenant_count =
                store.snapshot(Space::SERVER)?.scan(Scan::prefix([tag::TENANT_NAME])).try_fold(0, count)?;
            Ok((tenant_count, store.size_bytes()?, queue.depth(interrupt)?))
        });
        let (measured, report) =
            tokio::join!(timeout(STORE_PATIENCE, measure), timeout(STORE_PATIENCE, self.tenant_problems()));
        let report =
            report.ok().and_then(Result::ok).unwrap_or(Report { checked: Some(0), ..Report::default() });
        let measured = measured.unwrap_or_else(|_| Err(Error::internal("the store does not answer")));
        let problem = self.store.health().err().map(Error::from).or_else(|| measured.clone().err());
        let (tenant_count, store_bytes, [jobs_ready, jobs_leased]) = measured.unwrap_or_default();
        let meters = || self.calls.meters.values();
        GetStatusResponse {
            daemon_version: env!("CARGO_PKG_VERSION").into(),
            start_time: to_wire(self.started_at_micros).0,
            back_end: if self.store.is_local() { "lmdb" } else { "postgres" }.into(),
            problem: problem.map(|problem| problem.to_string()).unwrap_or_default(),
            store_bytes,
            tenant_count,
            calls_answered: meters().flat_map(|meter| &meter.buckets).map(|count| count.load(Relaxed)).sum(),
            calls_failed: meters().map(|meter| meter.failures.lock().values().sum::<u64>()).sum(),
            calls_in_flight: self.calls.in_flight.load(Relaxed) as u64,
            calls_waiting: self.pool.waiting() as u64,
            open_watches: self.watches.open_count(),
            jobs_ready,
            jobs_leased,
            tenant_problems: report.problems,
            tenants_damaged: report.damaged,
            tenants_ahead: report.ahead,
            tenants_unchecked: report.checked.map_or(0, |checked| tenant_count.saturating_sub(checked)),
        }
    }

    pub async fn list_tenants(
        self: &Arc<Self>,
        caller: &Caller,
        request: ListTenantsRequest,
    ) -> Result<ListTenantsResponse> {
        operator(caller)?;
        let after = parse_cursor(request.cursor.as_deref(), str::parse)?.map_or(Space::SERVER, Space);
        let (mut page, engine) = (Page::new(request.limit)?, self.clone());
        let listing = self.pool.run(Space::SERVER, move |interrupt| {
            let (mut after, count) = (after, page.limit + 1);
            let damaged = engine.store.damaged_spaces();
            'listing: loop {
                let tenants = engine.tenants.list(after, count)?;
                for (space, tenant) in &tenants {
                    interrupt.check()?;
                    let state = engine.problems.look_at(*space)?;
                    let (tenant_id, organization_id) = ids_of(Some(tenant));
                    let is_damaged = state.is_none() || damaged.iter().any(|(damaged, _)| damaged == space);
                    let mut summary =
                        TenantSummary { tenant_id, organization_id, is_damaged, ..Default::default() };
                    if let Some(state) = &state {
                        summary.last_tx_time = to_wire(state.last_tx.0).0;
                        (summary.quota, summary.usage) = engine.quota_and_usage(&state.account);
                    }
                    let is_deleted = state.is_some_and(|state| state.is_deleted());
                    if !page.offer((!is_deleted).then_some(summary), || space.0.to_string()) {
                        break 'listing;
                    }
                    after = *space;
                }
                if tenants.len() < count {
                    break;
                }
            }
            Ok(ListTenantsResponse { tenants: page.items, next_cursor: page.next_cursor })
        });
        listing.await
    }

    /// Built from an explicit list, so that nothing gets in by being added somewhere else. Free text is left
    /// out, since the cause of a problem and the detail of an event can name a host or a tenant.
    pub async fn export_diagnostics(self: &Arc<Self>, caller: &Caller) -> Result<ExportDiagnosticsResponse> {
        operator(caller)?;
        let status = self.status().await;
        let read = self.read_large(Space::SERVER, |snapshot, _| {
            events::newest(snapshot, EVENTS_IN_DIAGNOSTICS, |_| true)
        });
        let events = if status.problem.is_empty() { read.await? } else { Vec::new() };
        let event =
            |event: &Event| json!({"time": format_micros(event.time.cast_signed()), "kind": event.kind});
        let mut calls = Map::new();
        for (method, meter) in &self.calls.meters {
            let count: u64 = meter.buckets.iter().map(|count| count.load(Relaxed)).sum();
            if let Some(mean_micros) = meter.total_micros.load(Relaxed).checked_div(count) {
                let failures = Value::from_iter(meter.failures.lock().clone());
                calls.insert(
                    (*method).into(),
                    json!({"count": count, "meanMicros": mean_micros, "failures": failures}),
                );
            }
        }
        let report = json!({
            "version": status.daemon_version,
            "storeFormat": FORMAT_VERSION,
            "platform": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            "cores": std::thread::available_parallelism().map_or(0, usize::from),
            "openFilesLimit": rustix::process::getrlimit(rustix::process::Resource::Nofile).current,
            "startTime": format_micros(self.started_at_micros),
            "reportTime": format_micros(self.clock.now_micros()),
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
            "settings": self.settings.without_secrets()?,
            "events": Vec::from_iter(events.iter().map(event)),
        });
        Ok(ExportDiagnosticsResponse { report_json: report.to_string().into_bytes() })
    }
}
