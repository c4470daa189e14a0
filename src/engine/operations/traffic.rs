//! The lossy streams. All their readers share one ring each, which is overwritten whether or not it has been
//! read. So a reader that stalls costs nothing, and learns afterwards how much it missed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::{Stream, stream};
use telha_contracts::v1::*;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::time::sleep;

use super::{chosen_tenant, ids_of, operator};
use crate::auth::Caller;
use crate::engine::Engine;
use crate::engine::calls::{SAMPLES_KEPT, Sample, tenant_of};
use crate::engine::watching::OpenWatch;
use crate::error::Result;
use crate::limits;

const MONITOR_PERIOD: Duration = Duration::from_millis(100);

/// While one lives, calls report how they ended.
struct Observer {
    observers: Arc<AtomicUsize>,
    _open: OpenWatch,
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.observers.fetch_sub(1, Relaxed);
    }
}

impl Engine {
    fn observer(&self) -> Observer {
        self.calls.observers.fetch_add(1, Relaxed);
        Observer { observers: self.calls.observers.clone(), _open: self.watches.open() }
    }

    pub fn watch_traffic(
        self: &Arc<Self>,
        caller: &Caller,
    ) -> Result<impl Stream<Item = Result<WatchTrafficResponse>> + use<>> {
        operator(caller)?;
        let mut tally = self.calls.tally.lock();
        let intervals = self.traffic.subscribe();
        if tally.is_none() {
            *tally = Some(Default::default());
            tokio::spawn(publish_traffic(Arc::downgrade(self)));
        }
        Ok(stream::unfold((intervals, self.observer()), |(mut intervals, observer)| async move {
            let mut dropped = 0;
            loop {
                match intervals.recv().await {
                    Ok(update) => {
                        return Some((Ok(WatchTrafficResponse { dropped, ..update }), (intervals, observer)));
                    }
                    Err(RecvError::Lagged(missed)) => dropped += missed,
                    Err(RecvError::Closed) => return None,
                }
            }
        }))
    }

    pub fn monitor_calls(
        &self,
        caller: &Caller,
        request: MonitorCallsRequest,
    ) -> Result<impl Stream<Item = Result<MonitorCallsResponse>> + use<>> {
        operator(caller)?;
        let only = chosen_tenant(&request.tenant_id, &request.organization_id)?;
        let state = (self.calls.samples.subscribe(), only, self.clock.clone(), self.observer());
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
        Ok(futures_util::StreamExt::chain(stream::iter([Ok(MonitorCallsResponse::default())]), batches))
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
async fn publish_traffic(engine: Weak<Engine>) {
    let mut since = Instant::now();
    loop {
        sleep(limits::TRAFFIC_INTERVAL).await;
        let Some(engine) = engine.upgrade() else { return };
        let mut tally = engine.calls.tally.lock();
        if engine.traffic.receiver_count() == 0 {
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
        let _ = engine.traffic.send(WatchTrafficResponse { tenants, interval_micros, dropped: 0 });
    }
}
