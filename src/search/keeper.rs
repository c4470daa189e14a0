//! The background upkeep of large search indexes. It follows the commit log, so that queries find little left to
//! read; links new vectors into the graph; and saves the index to the store. It works on each for a short time in rotation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLockWriteGuard;
use telha_contracts::Reason;

use super::cache::{Cache, Entry};
use super::loaded::{Loaded, Progress, Stamp};
use super::saved::Image;
use super::vector;
use crate::error::{Error, Result};
use crate::graph::{Reader, State};
use crate::interrupt::Interrupt;
use crate::store::Store;

/// A smaller index is built in milliseconds.
const LARGE_HOLDINGS: usize = 2_048;
const FOLLOW_PERIOD: Duration = Duration::from_secs(1);
const FOLLOW_TIME: Duration = Duration::from_millis(100);
/// An index is saved again when this share of it is new, so saving costs a constant factor of building.
const UNSAVED_SHARE: usize = 8;
/// Frequent erasures must not keep the keeper saving for more than this share of the time.
const SAVING_SHARE: u32 = 50;

/// True if some index has more to be done at once.
pub fn visit_all(store: &dyn Store, cache: &Cache, stop: &Interrupt) -> bool {
    let mut is_busy = false;
    for entry in cache.in_use().iter().take_while(|_| !stop.is_raised()) {
        let outcome = catch_unwind(AssertUnwindSafe(|| visit(store, cache, entry, stop)));
        match outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic))) {
            Ok(has_more) => is_busy |= has_more,
            Err(error) if matches!(error.reason(), Reason::Internal | Reason::DataDamaged) => {
                tracing::error!(space = entry.space.0, %error, "a search index is to be loaded afresh");
                cache.remove(entry);
            }
            // Such as an outage, or a tenant that is being deleted.
            Err(error) => {
                tracing::debug!(space = entry.space.0, %error, "a search index waits for its upkeep")
            }
        }
    }
    is_busy
}

fn visit(store: &dyn Store, cache: &Cache, entry: &Arc<Entry>, stop: &Interrupt) -> Result<bool> {
    let is_large = |loaded: &Loaded| loaded.ledger.count() >= LARGE_HOLDINGS || loaded.is_behind();
    if !entry.loaded.try_read().is_some_and(|loaded| is_large(&loaded)) {
        return Ok(false);
    }
    if vector::link(&entry.loaded, stop)? {
        return Ok(cache.weigh(entry, &entry.loaded.read()));
    }
    let (started, [follow_due, save_due]) = (Instant::now(), *entry.due.lock());
    if started < follow_due {
        return Ok(false);
    }
    entry.due.lock()[0] = started + FOLLOW_PERIOD;

    let snapshot = store.snapshot(entry.space)?;
    let reader = Reader::new(&*snapshot);
    if !entry.subject.is_still_defined(&*snapshot)? {
        cache.remove(entry);
        return Ok(false);
    }
    let stamp = Stamp::read(&reader, &entry.subject, &State::read(&*snapshot)?)?;
    let Some(mut loaded) = entry.loaded.try_write_for(FOLLOW_TIME) else { return Ok(false) };
    let mut goes_on = || stop.check().map(|()| started.elapsed() < FOLLOW_TIME);
    match cache.catch_up(entry, &mut loaded, &reader, stamp, &mut goes_on)? {
        Progress::CaughtUp => drop(snapshot),
        Progress::Stopped | Progress::Stale => {
            entry.due.lock()[0] = started;
            return Ok(true);
        }
    }

    let erasures = loaded.erasures;
    let (size, saved_size) = (loaded.size(), if loaded.saved.1 == erasures { loaded.saved.0 } else { 0 });
    let is_due = size >= LARGE_HOLDINGS && size > saved_size + size / UNSAVED_SHARE && started >= save_due;
    if !is_due || loaded.is_behind() || loaded.points.needs_linking() {
        return Ok(false);
    }
    if loaded.holds_erased {
        let Loaded { ledger, postings, timelines, points, .. } = &mut *loaded;
        postings.purge(ledger);
        timelines.purge(ledger);
        points.purge(ledger);
        loaded.holds_erased = false;
    }
    let image = Image::of(&RwLockWriteGuard::downgrade(loaded))?;
    let subject = entry.subject.clone();
    let written =
        image.write(store, entry.space, entry.identity, move |snapshot| subject.is_still_defined(snapshot));
    entry.due.lock()[1] = started + started.elapsed() * SAVING_SHARE;
    if written? {
        entry.loaded.write().saved = (size, erasures);
        tracing::info!(space = entry.space.0, size, "saved a search index");
    }
    Ok(false)
}
