//! The store as the rest of the engine sees it: a space is read or written only if, in that very snapshot or
//! transaction, it names the owner that this server knows it by.

use std::cell::Cell;
use std::sync::Arc;

use tokio::sync::broadcast;

use super::owner::Stamp;
use super::spaces::{EMPTY_SPACE, Spaces};
use crate::store::{
    Entries, Entry, Scan, Snapshot, Space, Store, StoreError, StoreResult, Transaction, Value, Write,
};

impl Spaces {
    pub fn guarded_store(&self) -> Arc<dyn Store> {
        Arc::new(Guard { store: self.unguarded_store(), spaces: self.clone() })
    }

    #[inline]
    fn check(&self, snapshot: &dyn Snapshot, stamp: Stamp) -> StoreResult<()> {
        if Stamp::read(snapshot)? == Some(stamp) { Ok(()) } else { Err(self.surprise()) }
    }
}

struct Guard {
    store: Arc<dyn Store>,
    spaces: Spaces,
}

impl Store for Guard {
    fn snapshot(&self, space: Space) -> StoreResult<Box<dyn Snapshot + '_>> {
        if space == Space::SERVER || space == EMPTY_SPACE {
            return self.store.snapshot(space);
        }
        let Some(stamp) = self.spaces.stamp_of(space)? else { return self.store.snapshot(EMPTY_SPACE) };
        let snapshot = self.store.snapshot(space)?;
        if self.store.is_local() {
            return self.spaces.check(&*snapshot, stamp).map(|()| snapshot);
        }
        Ok(Box::new(CheckedLate { snapshot, spaces: &self.spaces, unchecked: Cell::new(Some(stamp)) }))
    }

    fn submit(&self, space: Space, write: Box<dyn Write>) {
        if space == Space::SERVER {
            return self.store.submit(space, write);
        }
        let Some(stamp) = self.spaces.known_stamp(space) else {
            return write.finish(Err(StoreError::Unavailable("the space has no known owner".into())));
        };
        let spaces = self.spaces.clone();
        self.store.submit(space, Box::new(CheckedWrite { write, spaces, stamp, check: Ok(()) }));
    }

    fn health(&self) -> StoreResult<()> {
        if self.spaces.is_outdated() { Err(StoreError::Replaced) } else { self.store.health() }
    }

    fn is_local(&self) -> bool {
        self.store.is_local()
    }

    fn notify(&self, space: Space) {
        self.store.notify(space);
    }

    fn subscribe(&self) -> broadcast::Receiver<Space> {
        self.store.subscribe()
    }

    fn lineage(&self) -> u64 {
        self.store.lineage()
    }

    fn damaged_spaces(&self) -> Vec<(Space, String)> {
        self.store.damaged_spaces()
    }

    fn size_bytes(&self) -> StoreResult<u64> {
        self.store.size_bytes()
    }

    fn close(&self) -> StoreResult<()> {
        self.store.close()
    }
}

/// Checks after the write has run, since a remote store has by then fetched the owner with its other keys.
/// If the check fails, the write's changes and its result are both dropped.
struct CheckedWrite {
    write: Box<dyn Write>,
    spaces: Spaces,
    stamp: Stamp,
    check: StoreResult<()>,
}

impl Write for CheckedWrite {
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool {
        let wants_commit = self.write.run(transaction);
        self.check = self.spaces.check(transaction.base(), self.stamp);
        wants_commit && self.check.is_ok()
    }

    fn expected_bytes(&self) -> usize {
        self.write.expected_bytes()
    }

    fn finish(self: Box<Self>, outcome: StoreResult<()>) {
        self.write.finish(outcome.and(self.check));
    }
}

/// A remote snapshot. Its owner comes with its first lookup, so it is checked after that, before the result is given out.
struct CheckedLate<'a> {
    snapshot: Box<dyn Snapshot + 'a>,
    spaces: &'a Spaces,
    unchecked: Cell<Option<Stamp>>,
}

impl CheckedLate<'_> {
    fn checked<T>(&self, read: T) -> StoreResult<T> {
        if let Some(stamp) = self.unchecked.get() {
            self.spaces.check(&*self.snapshot, stamp)?;
            self.unchecked.set(None);
        }
        Ok(read)
    }
}

impl Snapshot for CheckedLate<'_> {
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        self.checked(self.snapshot.get_many(keys)?)
    }

    fn scan(&self, scan: Scan) -> Entries<'_> {
        self.checked(self.snapshot.scan(scan)).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }

    fn scan_many(&self, scans: Vec<Scan>) -> StoreResult<Vec<Vec<Entry<'_>>>> {
        self.checked(self.snapshot.scan_many(scans)?)
    }

    fn check_afresh(&self) -> StoreResult<()> {
        self.snapshot.check_afresh()
    }
}
