//! Bulk work in short steps that can be taken up again.
//!
//! A write holds up every other write of its tenant, and a snapshot holds old pages or a connection. So a job
//! that goes through much data does it in *steps*. Each step starts at a *place*, works until its [`Budget`] is
//! spent, and moves the place on. Among entries the place is the last key that was handled. Among ids it is a
//! [`Place`], which can lie inside one id's history, so no history is too long for a step.
//!
//! A [`Walker`] repeats a step until it is done or interrupted. A job uses `Running::walk`, which also checks its
//! lease, or `Running::resume`, which also saves the place in each step's transaction, to go on after a crash.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Head, Kind, Label, LabelId, Position, Reader, Slot, State, Version};
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::store::{Entry, Scan, Snapshot, Space, Store, Transaction, Value};
use crate::time::TxTime;

/// A version has a body, a place in its head, and entries in the log and in indexes.
const ENTRIES_PER_VERSION: usize = 4;
const MOST_READ_AT_ONCE: usize = 256;

/// The work that a step may still do. It is checked before each piece of work, so a step always gets somewhere.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    entries: usize,
    bytes: usize,
}

impl Budget {
    /// Some tens of milliseconds of work.
    pub const STEP: Self = Self { entries: 10_000, bytes: 4 << 20 };
    pub const UNLIMITED: Self = Self::STEP.times(usize::MAX);

    #[must_use]
    pub const fn times(self, factor: usize) -> Self {
        Self { entries: self.entries.saturating_mul(factor), bytes: self.bytes.saturating_mul(factor) }
    }

    pub fn is_spent(&self) -> bool {
        self.entries == 0 || self.bytes == 0
    }

    pub fn spend(&mut self, entries: usize, bytes: usize) {
        (self.entries, self.bytes) = (self.entries.saturating_sub(entries), self.bytes.saturating_sub(bytes));
    }

    pub fn spend_versions(&mut self, versions: usize, bytes: usize) {
        self.spend(versions.saturating_mul(ENTRIES_PER_VERSION), bytes);
    }

    pub fn versions_left(&self) -> usize {
        if self.is_spent() { 0 } else { self.entries.div_ceil(ENTRIES_PER_VERSION) }
    }
}

/// The least that a step should do of a history whose times it has to read whole. It may be more than the budget,
/// but with steps of a fixed size the work would grow with the square of the history's length.
pub fn share_of_history(version_count: usize) -> usize {
    version_count / 6
}

/// The next version to look at. The default lies before all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub slot: Slot,
    /// The version's number.
    pub version: u64,
}

impl Place {
    pub fn start_of(slot: Slot) -> Self {
        Self { slot, version: 0 }
    }

    /// The first version of `slot` that is not behind this place.
    pub fn first_version_of(self, slot: Slot) -> u64 {
        if slot == self.slot { self.version } else { 0 }
    }
}

/// Repeats steps in one space. A step returns true when it was the last, and the place that it left is returned.
#[derive(Clone, Copy)]
pub struct Walker<'a> {
    pub store: &'a dyn Store,
    pub space: Space,
    pub interrupt: &'a Interrupt,
}

impl Walker<'_> {
    pub fn state(self) -> Result<State> {
        State::read(&*self.store.snapshot(self.space)?)
    }

    /// For steps that take their own snapshots or make their own writes.
    pub fn repeat<P>(self, mut place: P, mut step: impl FnMut(&mut P) -> Result<bool>) -> Result<P> {
        loop {
            self.interrupt.check()?;
            if step(&mut place)? {
                return Ok(place);
            }
        }
    }

    /// Each step gets a snapshot of its own.
    pub fn read<P>(
        self,
        start: P,
        mut step: impl FnMut(&dyn Snapshot, &mut P, &mut Budget) -> Result<bool>,
    ) -> Result<P> {
        self.repeat(start, |place| step(&*self.store.snapshot(self.space)?, place, &mut { Budget::STEP }))
    }

    /// Each step is one transaction. The store may run it again, so it works on a copy of the place.
    pub fn write<P, F>(self, start: P, step: F) -> Result<P>
    where
        P: Clone + Send + 'static,
        F: Fn(&mut Transaction<'_>, &mut P, &mut Budget) -> Result<bool> + Send + Sync + 'static,
    {
        let step = Arc::new(step);
        self.repeat(start, |place| {
            let (step, from) = (step.clone(), place.clone());
            let write = self.store.write(self.space, move |transaction| {
                let mut place = from.clone();
                step(transaction, &mut place, &mut { Budget::STEP }).map(|is_last| (place, is_last))
            });
            let (reached, is_last) = write.wait()?;
            *place = reached;
            Ok(is_last)
        })
    }
}

/// The entries of a scan that follow the key `after`, which moves on past them. An empty key lies before all.
/// They are the last unless the budget is then spent.
pub fn entries<'s>(
    snapshot: &'s dyn Snapshot,
    scan: Scan,
    after: &mut Vec<u8>,
    budget: &mut Budget,
) -> Result<Vec<Entry<'s>>> {
    let scan = if after.is_empty() { scan } else { scan.after(after) };
    let (mut found, mut entries) = (snapshot.scan(scan.limit(budget.entries)), Vec::new());
    while !budget.is_spent()
        && let Some(entry) = found.next().transpose()?
    {
        budget.spend(1, entry.1.len());
        entries.push(entry);
    }
    entries.last().into_iter().for_each(|(key, _)| *after = key.to_vec());
    Ok(entries)
}

/// Deletes the next [`entries`] of a scan. True once none is left.
pub fn delete(
    transaction: &mut Transaction<'_>,
    scan: Scan,
    after: &mut Vec<u8>,
    budget: &mut Budget,
) -> Result<bool> {
    entries(transaction.base(), scan, after, budget)?.iter().for_each(|(key, _)| transaction.delete(key));
    Ok(!budget.is_spent())
}

/// The heads of these slots, fetched in batches as they are needed. A slot with no head is skipped.
pub fn heads<'s>(
    reader: &Reader<'s>,
    slots: impl IntoIterator<Item = Slot>,
) -> impl Iterator<Item = Result<Head<'s>>> {
    let (mut slots, mut batch, mut at_once) = (slots.into_iter().peekable(), Vec::new().into_iter(), 1);
    std::iter::from_fn(move || {
        while batch.len() == 0 && slots.peek().is_some() {
            match reader.heads(&Vec::from_iter(slots.by_ref().take(at_once))) {
                Ok(heads) => batch = heads.into_iter(),
                Err(error) => return Some(Err(error)),
            }
            at_once = next_batch(at_once, batch.as_slice().iter().map(Head::size_bytes));
        }
        batch.next().map(Ok)
    })
}

/// The bodies of these version numbers, fetched in batches as they are needed.
pub fn bodies<'h, 's: 'h>(
    reader: &Reader<'s>,
    wanted: impl IntoIterator<Item = (&'h Head<'s>, u64)>,
) -> impl Iterator<Item = Result<Value<'s>>> {
    let (mut wanted, mut batch, mut at_once) = (wanted.into_iter(), Vec::new().into_iter(), 16);
    std::iter::from_fn(move || {
        if batch.len() == 0 {
            match reader.bodies(Vec::from_iter(wanted.by_ref().take(at_once)).iter().copied()) {
                Ok(bodies) => batch = bodies.into_iter(),
                Err(error) => return Some(Err(error)),
            }
            at_once = next_batch(at_once, batch.as_slice().iter().map(|body| body.len()));
        }
        batch.next().map(Ok)
    })
}

/// Batches grow while their values are small, so few round trips are made and little is fetched in vain.
fn next_batch(last: usize, sizes_bytes: impl Iterator<Item = usize>) -> usize {
    let largest_bytes = sizes_bytes.max().unwrap_or_default().max(1);
    (Budget::STEP.bytes / largest_bytes).clamp(1, MOST_READ_AT_ONCE.min(16 * last))
}

/// Visits ids from `place` on, and moves it. `heads` must start there. True once all are done.
///
/// `visit` gets the number of the first version to look at, and gives that of the next if it stops inside the history.
pub fn ids<'s>(
    heads: impl IntoIterator<Item = Result<Head<'s>>>,
    place: &mut Place,
    budget: &mut Budget,
    mut visit: impl FnMut(Head<'s>, u64, &mut Budget) -> Result<Option<u64>>,
) -> Result<bool> {
    for head in heads {
        let head = head?;
        let (slot, size_bytes) = (head.slot, head.last_body().len());
        *place = Place { slot, version: place.first_version_of(slot) };
        if budget.is_spent() {
            return Ok(false);
        }
        if let Some(version) = visit(head, place.version, budget)? {
            place.version = version;
            return Ok(false);
        }
        budget.spend(1, size_bytes);
        *place = Place::start_of(slot.next());
    }
    Ok(true)
}

/// Visits every version of each id with its body, oldest first and staged ones too. Otherwise as [`ids`].
/// The reading is charged to the budget, and `visit` charges what it writes.
pub fn versions<'s>(
    reader: &Reader<'s>,
    heads: impl IntoIterator<Item = Result<Head<'s>>>,
    place: &mut Place,
    budget: &mut Budget,
    mut visit: impl FnMut(&Head<'s>, Version, Value<'s>, &mut Budget) -> Result<()>,
) -> Result<bool> {
    // The times of many ids are gathered first, so that their bodies can share round trips.
    let (mut histories, mut reached) = (Vec::new(), *place);
    let is_all = ids(heads, &mut reached, &mut budget.clone(), |head, number, room| {
        let from = Position { number, ..Position::FIRST };
        let versions = reader.history(&head, from, TxTime::MAX, room.entries)?;
        room.spend(versions.len(), 0);
        let next = versions.last().map(|last| last.number + 1).filter(|next| *next < head.count);
        histories.push((head, versions));
        Ok(next)
    })?;
    let all = || histories.iter().flat_map(|(head, versions)| versions.iter().map(move |one| (head, *one)));
    let mut bodies = bodies(reader, all().map(|(head, version)| (head, version.number)));
    for (head, version) in all() {
        if budget.is_spent() {
            *place = Place { slot: head.slot, version: version.number };
            return Ok(false);
        }
        let body = bodies.next().transpose()?.unwrap_or_default();
        budget.spend(1, body.len());
        visit(head, version, body, budget)?;
    }
    *place = reached;
    Ok(is_all)
}

/// A walk over the records that a label had when the walk began.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LabelWalk {
    /// With `version`, its [`Place`].
    next: Slot,
    #[serde(default)]
    version: u64,
    /// Records with this counter or a higher one came later.
    first_new_counter: u64,
}

impl LabelWalk {
    pub fn new(state: &State) -> Self {
        Self { next: Slot(0), version: 0, first_new_counter: state.next_slot }
    }

    pub fn place(self) -> Place {
        Place { slot: self.next, version: self.version }
    }

    pub fn move_to(&mut self, place: Place) {
        (self.next, self.version) = (place.slot, place.version);
    }

    /// The records that are still to come.
    pub fn heads<'s>(self, reader: &Reader<'s>, label: LabelId) -> impl Iterator<Item = Result<Head<'s>>> {
        let members_from =
            move |slot| reader.members(Kind::Record, Some(&[label]), slot..Kind::Record.slots().end);
        let mut members = members_from(self.next);
        std::iter::from_fn(move || {
            loop {
                match members.next_head().transpose()? {
                    Ok(head) if head.slot.counter() >= self.first_new_counter => {
                        members = members_from(head.slot.home().slots().end);
                    }
                    head => return Some(head),
                }
            }
        })
    }

    /// Takes a step of [`ids`].
    pub fn ids<'s>(
        &mut self,
        reader: &Reader<'s>,
        label: &str,
        budget: &mut Budget,
        visit: impl FnMut(Head<'s>, u64, &mut Budget) -> Result<Option<u64>>,
    ) -> Result<bool> {
        let Some(label) = Label::read(reader.snapshot, Kind::Record, label)? else { return Ok(true) };
        let mut place = self.place();
        ids(self.heads(reader, label.id), &mut place, budget, visit).inspect(|_| self.move_to(place))
    }
}
