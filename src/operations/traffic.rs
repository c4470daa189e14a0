//! Live views of the calls that are being made: totals by tenant, and each call as it ends.
//!
//! These streams are lossy. All the readers of one share a ring, which is overwritten whether or not it has been
//! read. So a reader that stalls costs nothing, and learns afterwards how much it missed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use telha_contracts::v1::*;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::time::sleep;

use crate::error::Result;
use crate::limits;
use crate::runtime::load::{SAMPLES_KEPT, Sample, tenant_of};
use crate::runtime::{OpenStream, Runtime};
use crate::tenants::registry::{chosen_tenant, ids_of};
use crate::tenants::{Call, Replies, ServerStream};

const MONITOR_PERIOD: Duration = Duration::from_millis(100);

/// The ring of the latest intervals' totals.
#[derive(Clone)]
pub struct Traffic(broadcast::Sender<WatchTrafficResponse>);

impl Default for Traffic {
    fn default() -> Self {
        Self(broadcast::Sender::new(limits::TRAFFIC_INTERVALS_KEPT))
    }
}

/// While one lives, calls report how they ended.
struct Observer {
    observers: Arc<AtomicUsize>,
    _open: OpenStream,
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.observers.fetch_sub(1, Relaxed);
    }
}

impl Observer {
    fn new(Runtime { load, streams, .. }: &Runtime) -> Self {
        load.observers.fetch_add(1, Relaxed);
        Self { observers: load.observers.clone(), _open: streams.open() }
    }
}

impl ServerStream for WatchTrafficRequest {
    type Feature = Traffic;

    async fn serve(self, traffic: &Traffic, call: Call<'_>) -> Result<Replies<WatchTrafficResponse>> {
        let runtime = &call.tenants.runtime;
        let mut tally = runtime.load.tally.lock();
        let intervals = traffic.0.subscribe();
        if tally.is_none() {
            *tally = Some(Default::default());
            tokio::spawn(publish_traffic(Arc::downgrade(runtime), traffic.clone()));
        }
        let updates =
            stream::unfold((intervals, Observer::new(runtime)), |(mut intervals, observer)| async move {
                let mut dropped = 0;
                loop {
                    match intervals.recv().await {
                        Ok(update) => {
                            return Some((
                                Ok(WatchTrafficResponse { dropped, ..update }),
                                (intervals, observer),
                            ));
                        }
                        Err(RecvError::Lagged(missed)) => dropped += missed,
                        Err(RecvError::Closed) => return None,
                    }
                }
            });
        Ok(updates.boxed())
    }
}

impl ServerStream for MonitorCallsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<MonitorCallsResponse>> {
        let (runtime, only) = (call.runtime(), chosen_tenant(&self.tenant_id, &self.organization_id)?);
        let state = (runtime.load.samples.subscribe(), only, runtime.clock.clone(), Observer::new(runtime));
        // It never waits on the ring, since then every call would have to wake it.
        let batches = stream::unfold(state, |mut state| async move {
            let (samples, only, clock, _) = &mut state;
            let mut batch = MonitorCallsResponse::default();
            while batch.calls.is_empty() && batch.dropped == 0 {
                sleep(MONITOR_PERIOD).await;
                let now = (Instant::now(), clock.now_micros());
                for _ in 0..=SAMPLES_KEPT {
                    match samples.try_recv() {
                        Ok(sample)
                            if only.is_some() && tenant_of(sample.caller.as_ref()) != only.as_ref() => {}
                        Ok(sample) => batch.calls.push(summary(&sample, now)),
                        Err(TryRecvError::Lagged(missed)) => batch.dropped += missed,
                        Err(TryRecvError::Empty) => break,
                        Err(TryRecvError::Closed) => return None,
                    }
                }
            }
            Some((Ok(batch), state))
        });
        Ok(stream::iter([Ok(MonitorCallsResponse::default())]).chain(batches).boxed())
    }
}

fn summary(sample: &Sample, (now, now_micros): (Instant, i64)) -> CallSummary {
    let (tenant_id, organization_id) = ids_of(tenant_of(sample.caller.as_ref()));
    let age_micros = now.saturating_duration_since(sample.ended).as_micros() as u64;
    CallSummary {
        method: sample.method.into(),
        tenant_id,
        organization_id,
        status: sample.failure.map_or("ok", |reason| reason.slug()).into(),
        end_time: now_micros.cast_unsigned().saturating_sub(age_micros),
        elapsed_micros: sample.elapsed_micros,
    }
}

/// Runs for as long as anyone watches.
async fn publish_traffic(runtime: Weak<Runtime>, traffic: Traffic) {
    let mut since = Instant::now();
    loop {
        sleep(limits::TRAFFIC_INTERVAL).await;
        let Some(runtime) = runtime.upgrade() else { return };
        let mut tally = runtime.load.tally.lock();
        if traffic.0.receiver_count() == 0 {
            *tally = None;
            return;
        }
        let ended = tally.replace(Default::default());
        drop(tally);
        let mut tenants = Vec::from_iter(ended.into_iter().flatten().map(|(tenant, tally)| {
            let ((tenant_id, organization_id), calls, errors) =
                (ids_of(Some(&tenant)), tally.calls, tally.errors);
            let (total_micros, slowest_micros) = (tally.total_micros, tally.slowest_micros);
            TenantTraffic { tenant_id, organization_id, calls, errors, total_micros, slowest_micros }
        }));
        tenants.sort_unstable_by_key(|tenant| std::cmp::Reverse(tenant.calls));
        tenants.truncate(limits::PAGE_ROWS);
        let interval_micros = std::mem::replace(&mut since, Instant::now()).elapsed().as_micros() as u64;
        let _ = traffic.0.send(WatchTrafficResponse { tenants, interval_micros, dropped: 0 });
    }
}
