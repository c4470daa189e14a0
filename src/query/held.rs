//! A cache that lets a later page of a long answer skip the sort or the walk that found its rows.
//!
//! For each open cursor it holds only the slots that are still to come. A page reads their rows like any others, so
//! the cache can change its speed and never its answer. A cursor works without it: after a restart, or on another server.

use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use sha2::{Digest, Sha256};

use crate::cache::WeightedCache;
use crate::error::Result;
use crate::graph::{Reader, Slot, State};
use crate::store::Space;
use crate::time::TxTime;

const MOST_CURSORS: usize = 1_024;
/// One tenant may have this part of the cursors, and of the memory.
const TENANT_SHARE: usize = 4;

/// What is known of the rows that follow a page.
#[derive(Clone)]
pub enum Rest {
    /// All candidates, for an answer that comes in the order of its slots.
    Candidates(Arc<RoaringTreemap>),
    /// A sorted answer that has been read up to this item of the list.
    Listed(Arc<List>, usize),
    /// A sorted answer that is long enough for the next page to list it.
    Unlisted,
    /// One whose pages are too large to list.
    Unlistable,
}

/// The slots that make each row or group of a sorted answer, in order.
pub struct List {
    slots: Vec<Slot>,
    ends: Vec<u32>,
    /// Otherwise the answer goes on after it.
    is_whole: bool,
}

impl List {
    /// What an item takes besides its key, while a list is being made.
    pub const SORTING_BYTES: usize = 64;

    pub fn new(is_whole: bool) -> Self {
        Self { slots: Vec::new(), ends: Vec::new(), is_whole }
    }

    pub fn push(&mut self, item: impl IntoIterator<Item = Slot>) {
        self.slots.extend(item);
        self.ends.push(self.slots.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The slots of `count` items from `first` on, unless the list stops short of them.
    pub fn slots(&self, first: usize, count: usize) -> Option<&[Slot]> {
        let offset =
            |item: usize| item.min(self.len()).checked_sub(1).map_or(0, |last| self.ends[last] as usize);
        (self.is_whole || first + count <= self.len())
            .then(|| &self.slots[offset(first)..offset(first + count)])
    }
}

impl Rest {
    fn size_bytes(&self) -> usize {
        match self {
            Self::Candidates(slots) => slots.serialized_size(),
            Self::Listed(list, _) => size_of_val(&list.slots[..]) + size_of_val(&list.ends[..]),
            Self::Unlisted | Self::Unlistable => 0,
        }
    }
}

/// Each tenant has a cache of its own within the whole, so that it cannot crowd out the others.
pub struct HeldCursors(Mutex<WeightedCache<Space, WeightedCache<CursorDigest, Held>>>);

/// A cursor is sealed to its request, so its digest stands for that too.
type CursorDigest = [u8; 32];

#[derive(Clone)]
struct Held {
    /// The tenant's last commit when `rest` was last known to be right.
    last_tx: TxTime,
    repair_count: usize,
    rest: Rest,
}

impl HeldCursors {
    pub fn new(most_bytes: usize) -> Self {
        Self(Mutex::new(WeightedCache::new(most_bytes)))
    }

    fn get(&self, space: Space, cursor: CursorDigest) -> Option<Held> {
        self.0.lock().get(space)?.get(cursor).cloned()
    }

    fn replace(&self, space: Space, old: CursorDigest, new: Option<(CursorDigest, Held)>) {
        let mut tenants = self.0.lock();
        let most_bytes = tenants.capacity();
        let mut own = tenants.remove(space).unwrap_or_else(|| WeightedCache::new(most_bytes / TENANT_SHARE));
        own.remove(old);
        if let Some((cursor, held)) = new {
            // A least weight bounds their number too.
            let weight = held.rest.size_bytes().max(most_bytes / MOST_CURSORS).max(1);
            own.put(cursor, held, weight);
        }
        if let weight @ 1.. = own.weight() {
            tenants.put(space, own, weight);
        }
    }
}

/// Takes what the page before saved for a cursor, and saves what the page after will need.
pub struct Continuation<'a, 's> {
    held: &'s HeldCursors,
    reader: &'a Reader<'s>,
    space: Space,
    cursor: CursorDigest,
    last_tx: TxTime,
    repair_count: usize,
}

impl<'a, 's> Continuation<'a, 's> {
    pub fn new(
        held: &'s HeldCursors,
        reader: &'a Reader<'s>,
        space: Space,
        cursor: &str,
        state: &State,
    ) -> Self {
        let (last_tx, repair_count) = (state.last_tx, state.account.repair_count());
        Self { held, reader, space, cursor: Sha256::digest(cursor).into(), last_tx, repair_count }
    }

    /// What the page before saved. Only an erasure can change the answer at a cursor's times.
    pub fn rest(&self) -> Result<Option<Rest>> {
        let found =
            self.held.get(self.space, self.cursor).filter(|held| held.repair_count == self.repair_count);
        let Some(held) = found.filter(|held| held.last_tx <= self.last_tx) else { return Ok(None) };
        let is_outdated = held.last_tx < self.last_tx && self.reader.has_erased_after(held.last_tx)?;
        Ok((!is_outdated).then_some(held.rest))
    }

    /// `next` is the following page's cursor, and what to save for it.
    pub fn end(self, next: Option<(&str, Rest)>) {
        let Self { last_tx, repair_count, .. } = self;
        let next =
            next.map(|(cursor, rest)| (Sha256::digest(cursor).into(), Held { last_tx, repair_count, rest }));
        self.held.replace(self.space, self.cursor, next);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor(number: usize) -> CursorDigest {
        Sha256::digest(number.to_le_bytes()).into()
    }

    /// Opens some cursors that are never read again.
    fn abandon(held: &HeldCursors, space: u32, count: usize) {
        for number in 1..=count {
            let saved = Held { last_tx: TxTime(0), repair_count: 0, rest: Rest::Unlisted };
            held.replace(Space(space), cursor(0), Some((cursor(number), saved)));
        }
    }

    #[test]
    fn a_tenant_keeps_to_its_share_and_all_keep_to_the_bound() {
        let held = HeldCursors::new(1 << 20);
        let count = || held.0.lock().values().map(|own| own.values().count()).sum::<usize>();
        abandon(&held, 1, 1);
        abandon(&held, 2, 2_000);
        assert_eq!(count(), 1 + MOST_CURSORS / TENANT_SHARE);
        assert!(held.get(Space(1), cursor(1)).is_some() && held.get(Space(2), cursor(2_000)).is_some());
        (3..30).for_each(|space| abandon(&held, space, 100));
        assert!(count() <= MOST_CURSORS && held.get(Space(29), cursor(1)).is_some());
    }
}
