//! The search indexes that are in memory, of all tenants, within `search.memory_bytes`.
//!
//! An index is loaded or built by the first query that needs it, and weighed again as it grows. One that would not fit
//! even alone is remembered as too large, and its searches scan.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::loaded::{Loaded, Progress, Stamp};
use super::saved;
use super::subject::Subject;
use crate::cache::WeightedCache;
use crate::error::{Result, Signal};
use crate::graph::vectors::Digest;
use crate::graph::{Reader, State};
use crate::query::{BATCH_ROWS, Context};
use crate::store::Space;

/// How often a query that waits for an index looks at its interrupt.
const WAIT_STEP: Duration = Duration::from_millis(20);
const IDLE_LIMIT: Duration = Duration::from_secs(1800);
const ENTRY_OVERHEAD_BYTES: usize = 1024;

pub struct Cache {
    most_bytes: usize,
    places: Mutex<WeightedCache<(Space, Digest), Place>>,
}

struct Place {
    /// `None` for an index that would not fit even alone.
    entry: Option<Arc<Entry>>,
    bytes: usize,
    used: Cell<Instant>,
}

/// An index. One that leaves the cache stays whole for the queries that still hold it.
pub struct Entry {
    pub space: Space,
    pub identity: Digest,
    pub subject: Arc<Subject>,
    pub loaded: RwLock<Loaded>,
    /// When the keeper should next follow the log, and may next save.
    pub due: Mutex<[Instant; 2]>,
}

impl Entry {
    pub fn read(&self, context: &Context<'_>) -> Result<RwLockReadGuard<'_, Loaded>> {
        wait(context, |time| self.loaded.try_read_for(time))
    }
}

fn wait<T>(context: &Context<'_>, lock: impl Fn(Duration) -> Option<T>) -> Result<T> {
    if context.is_inline() {
        return lock(Duration::ZERO).ok_or_else(|| Signal::NeedsPool.into());
    }
    loop {
        match lock(WAIT_STEP) {
            Some(guard) => return Ok(guard),
            None => context.interrupt.check()?,
        }
    }
}

impl Cache {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, places: Mutex::new(WeightedCache::new(most_bytes)) }
    }

    /// The subject's index, holding all that the context's snapshot does. `None` if it is too large.
    pub fn current(
        &self,
        context: &Context<'_>,
        subject: &Arc<Subject>,
        state: &State,
    ) -> Result<Option<Arc<Entry>>> {
        let (identity, stamp) = (subject.identity()?, Stamp::read(&context.reader, subject, state)?);
        while let Some(entry) = self.entry(context.space, identity, subject) {
            if !entry.subject.is_same_as(subject) {
                self.remove(&entry);
                continue;
            }
            if entry.read(context)?.is_at(stamp) {
                return Ok(Some(entry));
            }
            if context.is_inline() {
                return Err(Signal::NeedsPool.into());
            }
            let mut loaded = wait(context, |time| entry.loaded.try_write_for(time))?;
            let mut goes_on = || context.spend(BATCH_ROWS as u64).map(|()| true);
            if self.catch_up(&entry, &mut loaded, &context.reader, stamp, &mut goes_on)? == Progress::CaughtUp
            {
                drop(loaded);
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// An entry that turns out to be stale or too large leaves the cache.
    pub fn catch_up(
        &self,
        entry: &Arc<Entry>,
        loaded: &mut Loaded,
        reader: &Reader<'_>,
        stamp: Stamp,
        goes_on: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<Progress> {
        if loaded.is_at(stamp) {
            return Ok(Progress::CaughtUp);
        }
        let is_new = loaded.ledger.count() == 0 && !loaded.is_behind();
        if is_new && let Some(saved) = saved::load(reader.snapshot, entry.identity, self.most_bytes)? {
            *loaded = saved;
        }
        let mut step = |loaded: &Loaded| Ok(self.weigh(entry, loaded) && goes_on()?);
        let mut progress = loaded.catch_up(reader, &entry.subject, stamp, self.most_bytes, &mut step)?;
        if is_new && progress == Progress::Stale && loaded.saved.0 > 0 {
            *loaded = Loaded::default();
            progress = loaded.catch_up(reader, &entry.subject, stamp, self.most_bytes, &mut step)?;
        }
        if progress == Progress::Stale {
            self.remove(entry);
        }
        Ok(if self.weigh(entry, loaded) { progress } else { Progress::Stopped })
    }

    fn entry(&self, space: Space, identity: Digest, subject: &Arc<Subject>) -> Option<Arc<Entry>> {
        let (mut places, now) = (self.places.lock(), Instant::now());
        if let Some(place) = places.get((space, identity)) {
            // One that was too large grows idle meanwhile, and so is tried again some day.
            return place.entry.clone().inspect(|_| place.used.set(now));
        }
        let (subject, loaded, due) = (subject.clone(), RwLock::default(), Mutex::new([now; 2]));
        let entry = Some(Arc::new(Entry { space, identity, subject, loaded, due }));
        places.put((space, identity), Place { entry: entry.clone(), bytes: 0, used: now.into() }, 0);
        entry
    }

    /// Notes the entry's size and makes room for it. False if there is none to be made.
    pub fn weigh(&self, entry: &Arc<Entry>, loaded: &Loaded) -> bool {
        let (key, bytes) = ((entry.space, entry.identity), loaded.size_bytes() + ENTRY_OVERHEAD_BYTES);
        let (mut places, fits) = (self.places.lock(), bytes <= self.most_bytes);
        let changed = places.peek(key).filter(|place| place.holds(entry) && place.bytes != bytes);
        let Some(used) = changed.map(|place| place.used.clone()) else { return fits };
        if fits {
            places.put(key, Place { entry: Some(entry.clone()), bytes, used }, bytes);
        } else {
            tracing::warn!(
                space = entry.space.0,
                "an index does not fit in search.memory_bytes, so its searches scan"
            );
            places.put(key, Place { entry: None, bytes: 0, used }, 0);
        }
        fits
    }

    pub fn remove(&self, entry: &Arc<Entry>) {
        let (key, mut places) = ((entry.space, entry.identity), self.places.lock());
        if places.peek(key).is_some_and(|place| place.holds(entry)) {
            places.remove(key);
        }
    }

    /// Drops the entries that nobody searches, and gives the rest.
    pub fn in_use(&self) -> Vec<Arc<Entry>> {
        let (mut places, now) = (self.places.lock(), Instant::now());
        places.retain(|place| now.saturating_duration_since(place.used.get()) <= IDLE_LIMIT);
        places.values().filter_map(|place| place.entry.clone()).collect()
    }
}

impl Place {
    fn holds(&self, entry: &Arc<Entry>) -> bool {
        self.entry.as_ref().is_some_and(|held| Arc::ptr_eq(held, entry))
    }
}
