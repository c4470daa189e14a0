//! A store that behaves as a remote one may and counts what that would cost, or that steps jobs by hand.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

use parking_lot::Mutex;
use telha::store::{
    Entries, Entry, LmdbStore, OWNER_KEY, Scan, Snapshot, Space, Store, StoreError, StoreResult, Transaction,
    Value, Write,
};
use tokio::sync::{Notify, broadcast};

/// The chance of each fault, for each write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The write runs, is thrown away, and runs again.
    pub conflict: f64,
    /// The write ends as `OutcomeUnknown`. Half of those are committed.
    pub unknown: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Calls on a snapshot or a transaction's base, and commits.
    pub round_trips: u64,
    /// Keys asked for, and entries taken from scans.
    pub rows: u64,
}

#[derive(Default)]
struct Counters {
    round_trips: AtomicU64,
    rows: AtomicU64,
    gate: Mutex<Option<Arc<Gate>>>,
}

/// Holds the first scan that gives a certain number of entries, until it is released.
pub struct Gate {
    entries: u64,
    reached: Notify,
    released: Barrier,
    /// What the scan that was held has given so far.
    given: AtomicU64,
}

impl Gate {
    pub async fn reached(&self) {
        self.reached.notified().await;
    }

    /// Gives how many entries the scan had given when it was dropped.
    pub async fn release(self: Arc<Self>) -> u64 {
        self.released.wait();
        while Arc::strong_count(&self) > 1 {
            tokio::task::yield_now().await;
        }
        self.given.load(Relaxed)
    }
}

impl Counters {
    fn add(&self, round_trips: u64, rows: usize) {
        self.round_trips.fetch_add(round_trips, Relaxed);
        self.rows.fetch_add(rows as u64, Relaxed);
    }
}

pub type Held = Vec<(Space, Box<dyn Write>)>;

pub struct ProbeStore {
    pub inner: Arc<dyn Store>,
    /// While there is a list, the writes of background jobs wait in it.
    pub held: Mutex<Option<Held>>,
    is_stepped: bool,
    counters: Arc<Counters>,
    chance: Mutex<(fastrand::Rng, Faults)>,
}

impl ProbeStore {
    /// Starts without faults.
    pub fn new(inner: Arc<dyn Store>, seed: u64) -> Arc<Self> {
        let chance = Mutex::new((fastrand::Rng::with_seed(seed), Faults::default()));
        Arc::new(Self { inner, held: Mutex::default(), is_stepped: false, counters: Arc::default(), chance })
    }

    /// It is local, and outlives its engine, so that the test can go on with another.
    pub fn stepped(inner: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self { is_stepped: true, ..Arc::into_inner(Self::new(inner, 0)).unwrap() })
    }

    pub fn set_faults(&self, faults: Faults) {
        self.chance.lock().1 = faults;
    }

    pub fn hold_a_scan_at(&self, entries: u64) -> Arc<Gate> {
        let gate =
            Gate { entries, reached: Notify::new(), released: Barrier::new(2), given: AtomicU64::new(0) };
        self.counters.gate.lock().insert(Arc::new(gate)).clone()
    }

    /// What was counted since the last call.
    pub fn take_counts(&self) -> Counts {
        let Counters { round_trips, rows, .. } = &*self.counters;
        Counts { round_trips: round_trips.swap(0, Relaxed), rows: rows.swap(0, Relaxed) }
    }
}

impl Store for ProbeStore {
    fn snapshot(&self, space: Space) -> StoreResult<Box<dyn Snapshot + '_>> {
        Ok(Box::new(Counted { inner: self.inner.snapshot(space)?, counters: &self.counters }))
    }

    fn submit(&self, space: Space, inner: Box<dyn Write>) {
        if matches!(std::thread::current().name(), Some("job" | "deletion"))
            && let Some(held) = &mut *self.held.lock()
        {
            return held.push((space, inner));
        }
        let (random, faults) = &mut *self.chance.lock();
        let conflict = random.f64() < faults.conflict;
        let unknown = random.f64() < faults.unknown;
        let lost = unknown && random.bool();
        let counters = self.counters.clone();
        self.inner.submit(space, Box::new(ProbedWrite { inner, counters, conflict, unknown, lost }));
    }

    fn size_bytes(&self) -> StoreResult<u64> {
        Store::size_bytes(&*self.inner)
    }

    fn is_local(&self) -> bool {
        self.is_stepped
    }

    fn notify(&self, space: Space) {
        self.inner.notify(space);
    }

    fn subscribe(&self) -> broadcast::Receiver<Space> {
        self.inner.subscribe()
    }

    fn health(&self) -> StoreResult<()> {
        self.inner.health()
    }

    fn close(&self) -> StoreResult<()> {
        if self.is_stepped { Ok(()) } else { self.inner.close() }
    }
}

struct ProbedWrite {
    inner: Box<dyn Write>,
    counters: Arc<Counters>,
    conflict: bool,
    unknown: bool,
    lost: bool,
}

impl Write for ProbedWrite {
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool {
        let base = Counted { inner: transaction.base(), counters: &self.counters };
        if self.conflict {
            self.inner.run(&mut Transaction::new(&base));
        }
        let mut attempt = Transaction::new(&base);
        let commit = self.inner.run(&mut attempt);
        self.counters.add(1, 0);
        transaction.absorb(&attempt);
        commit && !self.lost
    }

    fn finish(self: Box<Self>, outcome: StoreResult<()>) {
        self.inner.finish(if self.unknown { Err(StoreError::OutcomeUnknown) } else { outcome });
    }
}

struct Counted<'a, S> {
    inner: S,
    counters: &'a Counters,
}

impl<S: Deref<Target: Snapshot>> Snapshot for Counted<'_, S> {
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        // A remote store fetches the owner along with other keys.
        if keys != [OWNER_KEY] {
            self.counters.add(u64::from(!keys.is_empty()), keys.len());
        }
        self.inner.get_many(keys)
    }

    fn scan(&self, scan: Scan) -> Entries<'_> {
        self.counters.add(1, 0);
        let (mut given, mut held) = (0, None::<Arc<Gate>>);
        Box::new(self.inner.scan(scan).inspect(move |_| {
            self.counters.add(0, 1);
            given += 1;
            let reached = self.counters.gate.lock().take_if(|gate| gate.entries == given);
            if let Some(gate) = reached {
                gate.reached.notify_one();
                gate.released.wait();
                held = Some(gate);
            }
            held.as_ref().inspect(|gate| gate.given.store(given, Relaxed));
        }))
    }

    fn scan_many(&self, scans: Vec<Scan>) -> StoreResult<Vec<Vec<Entry<'_>>>> {
        let found = self.inner.scan_many(scans)?;
        self.counters.add(u64::from(!found.is_empty()), found.iter().map(Vec::len).sum());
        Ok(found)
    }

    fn check_afresh(&self) -> StoreResult<()> {
        self.inner.check_afresh()
    }
}

#[test]
fn the_probe_counts_calls_and_rows_and_injects_each_fault() {
    let directory = tempfile::tempdir().unwrap();
    let probe = ProbeStore::new(Arc::new(LmdbStore::open(directory.path()).unwrap()), 7);
    let store: &dyn Store = &*probe;
    let runs = Arc::new(AtomicU64::new(0));

    probe.set_faults(Faults { conflict: 1.0, unknown: 1.0 });
    for key in 0..40 {
        let runs = runs.clone();
        let write = store.write(Space(1), move |transaction| {
            transaction.put(&[1, key], b"");
            StoreResult::Ok(runs.fetch_add(1, Relaxed))
        });
        assert!(matches!(write.wait(), Err(StoreError::OutcomeUnknown)));
    }
    assert_eq!(runs.load(Relaxed), 80);
    assert_eq!(probe.take_counts(), Counts { round_trips: 40, rows: 0 });

    let snapshot = store.snapshot(Space(1)).unwrap();
    let committed = snapshot.scan(Scan::prefix([1])).count() as u64;
    assert!((1..40).contains(&committed));
    snapshot.get_many(&[b"a", b"b"]).unwrap();
    assert_eq!(probe.take_counts(), Counts { round_trips: 2, rows: committed + 2 });
}
