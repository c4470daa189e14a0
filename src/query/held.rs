//! What the server holds between the pages of a long answer, so that each need not start afresh.
//!
//! It is only the slots that are still to come. A page reads their rows like any others, so this can change
//! its speed and never its answer. A cursor works without it: after a restart, or on another server.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::graph::{Reader, Slot, State};
use crate::store::Space;
use crate::time::TxTime;

const MOST_CURSORS: usize = 1_024;
/// One tenant may have this part of the cursors, and of the memory.
const TENANT_SHARE: usize = 4;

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

/// Of all tenants, the least recently used first.
#[derive(Default)]
pub struct HeldCursors(Mutex<VecDeque<Held>>);

#[derive(Clone)]
struct Held {
    key: Key,
    /// The tenant's last commit when `rest` was last known to be right.
    last_tx: TxTime,
    repair_count: usize,
    rest: Rest,
    bytes: usize,
}

/// A cursor is sealed to its request, so it stands for that too.
type Key = (Space, [u8; 32]);

/// Takes what the page before saved for a cursor, and saves what the page after will need.
pub struct Continuation<'a, 's> {
    held: &'s HeldCursors,
    reader: &'a Reader<'s>,
    most_bytes: usize,
    key: Key,
    last_tx: TxTime,
    repair_count: usize,
}

impl<'a, 's> Continuation<'a, 's> {
    pub fn new(
        held: &'s HeldCursors,
        reader: &'a Reader<'s>,
        most_bytes: usize,
        (space, cursor): (Space, &str),
        state: &State,
    ) -> Self {
        let (last_tx, repair_count) = (state.last_tx, state.account.repair_count());
        Self { held, reader, most_bytes, key: key(space, cursor), last_tx, repair_count }
    }

    /// What the page before left. Only an erasure can change the answer at a cursor's times.
    pub fn rest(&self) -> Result<Option<Rest>> {
        let found = self.held.0.lock().iter().rfind(|held| held.key == self.key).cloned();
        let found = found.filter(|held| held.repair_count == self.repair_count);
        let Some(held) = found.filter(|held| held.last_tx <= self.last_tx) else { return Ok(None) };
        let is_outdated = held.last_tx < self.last_tx && self.reader.has_erased_after(held.last_tx)?;
        Ok((!is_outdated).then_some(held.rest))
    }

    /// `next` is the following page's cursor, and what to hold for it.
    pub fn end(self, next: Option<(&str, Rest)>) {
        let (space, most_bytes, last_tx) = (self.key.0, self.most_bytes, self.last_tx);
        let next = next.map(|(cursor, rest)| Held {
            key: key(space, cursor),
            last_tx,
            repair_count: self.repair_count,
            bytes: rest.size_bytes(),
            rest,
        });
        let mut all = self.held.0.lock();
        all.retain(|held| held.key != self.key);
        all.extend(next);
        keep_newest(
            &mut all,
            |held| held.key.0 == space,
            MOST_CURSORS / TENANT_SHARE,
            most_bytes / TENANT_SHARE,
        );
        keep_newest(&mut all, |_| true, MOST_CURSORS, most_bytes);
    }
}

fn key(space: Space, cursor: &str) -> Key {
    (space, Sha256::digest(cursor).into())
}

fn keep_newest(all: &mut VecDeque<Held>, counts: impl Fn(&Held) -> bool, most: usize, most_bytes: usize) {
    let counted = all.iter().filter(|held| counts(held));
    let (mut count, mut bytes) = counted.fold((0, 0), |(count, bytes), held| (count + 1, bytes + held.bytes));
    all.retain(|held| {
        let leaves = counts(held) && (count > most || bytes > most_bytes);
        if leaves {
            (count, bytes) = (count - 1, bytes - held.bytes);
        }
        !leaves
    });
}
