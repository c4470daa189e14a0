//! Counting calls, and refusing them when too many are in progress.
//!
//! Every surface takes an [`InFlight`] for each request. That costs two looks at a monotonic clock and a few atomic
//! additions. Nothing is kept by tenant unless an operator is watching, or the server is crowded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use telha_contracts::token::Tenant;
use telha_contracts::{Audience, Reason};
use tokio::sync::broadcast;

use crate::auth::Caller;
use crate::error::{Error, Result};

/// The upper bounds of the latency histogram's buckets. One more holds the rest.
pub(crate) const BUCKETS_MICROS: [u64; 14] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000,
    30_000_000,
];
/// How many calls a monitor may fall behind.
pub(crate) const SAMPLES_KEPT: usize = 2_048;
/// Stands for every path that is not in the contract, so that no caller can add a label.
const OTHER: &str = "other";
const MCP: &str = "/mcp";

pub struct Load {
    meters: HashMap<&'static str, Meter>,
    pub(crate) in_flight: AtomicUsize,
    pub(crate) most_in_flight: AtomicUsize,
    /// Each tenant's calls in progress, among those that came while the server was crowded.
    crowd: Mutex<std::collections::HashMap<Tenant, usize>>,
    /// How many streams want to hear of each call.
    pub(crate) observers: Arc<AtomicUsize>,
    pub(crate) samples: broadcast::Sender<Sample>,
    /// What has ended since traffic was last published. `None` while nobody watches it.
    pub(crate) tally: Mutex<Option<std::collections::HashMap<Tenant, Tally>>>,
}

#[derive(Default)]
struct Meter {
    buckets: [AtomicU64; BUCKETS_MICROS.len() + 1],
    total_micros: AtomicU64,
    failures: Mutex<BTreeMap<&'static str, u64>>,
}

/// The calls of one method that have ended.
#[derive(Debug)]
pub struct MethodCounts {
    pub path: &'static str,
    /// By the slug of their reason.
    pub failures: BTreeMap<&'static str, u64>,
    pub buckets: [u64; BUCKETS_MICROS.len() + 1],
    pub total_micros: u64,
}

impl MethodCounts {
    pub fn ended(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn failed(&self) -> u64 {
        self.failures.values().sum()
    }
}

#[derive(Clone)]
pub(crate) struct Sample {
    pub method: &'static str,
    pub caller: Option<Caller>,
    pub failure: Option<Reason>,
    pub ended: Instant,
    pub elapsed_micros: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub calls: u64,
    pub errors: u64,
    pub total_micros: u64,
    pub slowest_micros: u64,
}

/// A call in progress. It is counted when dropped: as cancelled, unless it was finished.
pub struct InFlight<'a> {
    load: &'a Load,
    method: &'static str,
    started: Instant,
    /// How many others were in progress when it came.
    others: usize,
    caller: Option<Caller>,
    is_in_crowd: bool,
    failure: Option<Reason>,
}

impl Load {
    pub(crate) fn new(most_in_flight: usize) -> Self {
        let paths = telha_contracts::methods().map(|method| method.path).chain([MCP, OTHER]);
        Self {
            meters: paths.map(|path| (path, Meter::default())).collect(),
            in_flight: AtomicUsize::new(0),
            most_in_flight: AtomicUsize::new(most_in_flight),
            crowd: Mutex::default(),
            observers: Arc::default(),
            samples: broadcast::Sender::new(SAMPLES_KEPT),
            tally: Mutex::default(),
        }
    }

    #[inline]
    pub fn begin(&self, method: &'static str) -> InFlight<'_> {
        InFlight {
            load: self,
            method,
            started: Instant::now(),
            others: self.in_flight.fetch_add(1, Relaxed),
            caller: None,
            is_in_crowd: false,
            failure: Some(Reason::Cancelled),
        }
    }

    /// For each method that has been called, in the order of their paths.
    pub fn counts(&self) -> Vec<MethodCounts> {
        let read = |(path, meter): (&&'static str, &Meter)| MethodCounts {
            path,
            // Read first, so that the failures are among the calls counted.
            failures: meter.failures.lock().clone(),
            buckets: meter.buckets.each_ref().map(|count| count.load(Relaxed)),
            total_micros: meter.total_micros.load(Relaxed),
        };
        let mut counts = Vec::from_iter(self.meters.iter().map(read).filter(|counts| counts.ended() > 0));
        counts.sort_unstable_by_key(|counts| counts.path);
        counts
    }

    #[cold]
    fn observe(&self, sample: Sample) {
        if let (Some(tally), Some(tenant)) = (&mut *self.tally.lock(), tenant_of(sample.caller.as_ref())) {
            if !tally.contains_key(tenant) {
                tally.insert(tenant.clone(), Tally::default());
            }
            if let Some(tally) = tally.get_mut(tenant) {
                tally.calls += 1;
                tally.errors += u64::from(sample.failure.is_some());
                tally.total_micros += sample.elapsed_micros;
                tally.slowest_micros = tally.slowest_micros.max(sample.elapsed_micros);
            }
        }
        // It fails only when nobody monitors.
        let _ = self.samples.send(sample);
    }
}

pub(crate) fn tenant_of(caller: Option<&Caller>) -> Option<&Tenant> {
    caller.and_then(Caller::tenant)
}

impl InFlight<'_> {
    /// Notes who is calling, and sheds the call if there is no room for it.
    #[inline]
    pub fn admit(&mut self, caller: &Caller) -> Result<()> {
        let most = self.load.most_in_flight.load(Relaxed);
        if self.others >= most.div_ceil(2) {
            return self.admit_to_crowd(caller, most);
        }
        if self.load.observers.load(Relaxed) > 0 {
            self.caller = Some(caller.clone());
        }
        Ok(())
    }

    /// No tenant gets more than a quarter of the second half of the room, so one flood shuts nobody else out.
    /// An operator is always let in, to see what is going on.
    #[cold]
    fn admit_to_crowd(&mut self, caller: &Caller, most: usize) -> Result<()> {
        self.caller = Some(caller.clone());
        let mut has_room = self.others < most || caller.audience() == Audience::Operator;
        if let Some(tenant) = caller.tenant().filter(|_| has_room) {
            let mut crowd = self.load.crowd.lock();
            let own = crowd.entry(tenant.clone()).or_default();
            has_room = *own < most.div_ceil(8);
            *own += usize::from(has_room);
            self.is_in_crowd = has_room;
        }
        if has_room {
            return Ok(());
        }
        Err(Error::new(Reason::Overloaded, "the server is busy, and did not begin the call")
            .guidance("Retry later, with fewer calls at once."))
    }

    #[inline]
    pub fn finish(mut self, failure: Option<Reason>) {
        self.failure = failure;
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let (load, ended) = (self.load, Instant::now());
        let elapsed_micros = (ended - self.started).as_micros() as u64;
        load.in_flight.fetch_sub(1, Relaxed);
        let found = load.meters.get_key_value(self.method).or_else(|| load.meters.get_key_value(OTHER));
        let Some((&method, meter)) = found else { return };
        meter.buckets[BUCKETS_MICROS.iter().take_while(|bound| elapsed_micros > **bound).count()]
            .fetch_add(1, Relaxed);
        meter.total_micros.fetch_add(elapsed_micros, Relaxed);
        if let Some(reason) = self.failure {
            *meter.failures.lock().entry(reason.slug()).or_default() += 1;
        }
        if let Some(tenant) = tenant_of(self.caller.as_ref()).filter(|_| self.is_in_crowd) {
            let mut crowd = load.crowd.lock();
            match crowd.get_mut(tenant) {
                Some(own) if *own > 1 => *own -= 1,
                _ => drop(crowd.remove(tenant)),
            }
        }
        if load.observers.load(Relaxed) > 0 {
            load.observe(Sample {
                method,
                caller: self.caller.take(),
                failure: self.failure,
                ended,
                elapsed_micros,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use telha_contracts::token::{Identity, Key};

    use super::*;
    use crate::auth::Authenticator;
    use crate::clock::Clock;

    fn caller(tenant_id: &str, audience: Audience) -> Caller {
        let (key, clock) = (Key::new([1; 32]), Clock::system());
        let identity = Identity::fitting(audience, &Tenant::new(tenant_id, "org").unwrap(), "w").unwrap();
        let token = identity.sign(&key, clock.now_seconds());
        Authenticator::new(vec![key], Duration::from_secs(60), clock).verify(token.as_bytes()).unwrap()
    }

    #[test]
    fn a_flood_is_shed_before_it_shuts_others_out() {
        let load = Load::new(16);
        let flood = |tenant_id, audience| -> Vec<InFlight<'_>> {
            let caller = caller(tenant_id, audience);
            let attempt =
                |_| Some(load.begin(MCP)).and_then(|mut call| call.admit(&caller).ok().map(|()| call));
            (0..40).filter_map(attempt).collect()
        };
        let admitted = ["a", "b", "c", "d", "e"].map(|tenant_id| flood(tenant_id, Audience::App));
        assert_eq!(admitted.each_ref().map(Vec::len), [10, 2, 2, 2, 0]);
        assert_eq!(flood("a", Audience::Operator).len(), 40);
        drop(admitted);
        assert_eq!((load.in_flight.load(Relaxed), load.crowd.lock().len()), (0, 0));
        assert_eq!(flood("e", Audience::App).len(), 10);
    }
}
