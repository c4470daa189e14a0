//! Turning a space with holes back into a consistent one.
//!
//! A damaged store is first copied, without the entries that cannot be read. That leaves *gaps*: ranges of keys in
//! which entries may be missing. Each layer then mends its own part of the copy through a [`Mending`]. What is
//! derived from other entries is made again. What is not is reported as a [`Loss`], and whatever pointed to it is
//! put right.

mod history;
mod ids;
mod names;
mod times;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use ids::{Outcome, mend_graph};

use super::codec::Decoder;
use super::walker::{self, Budget};
use super::{Head, Kind, Reader, Slot, keys};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::store::{Gap, Scan, Snapshot, Space, Store, Transaction};

/// Something that is gone, or may be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loss {
    /// `record`, `source`, `policy` and so on.
    pub kind: String,
    /// Empty if the loss has no id, or that is lost too.
    pub id: String,
    /// A label, a relationship's type or a source's name. Empty if there is none.
    pub name: String,
    /// How much of it is gone, and what can be done.
    pub detail: String,
}

impl Loss {
    pub fn new(kind: &str, detail: impl Into<String>) -> Self {
        Self { kind: kind.into(), detail: detail.into(), ..Self::default() }
    }

    #[must_use]
    pub fn of(self, id: impl ToString) -> Self {
        Self { id: id.to_string(), ..self }
    }

    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }
}

/// Ranges of keys, ascending and apart.
#[derive(Clone, Default)]
pub struct LostRanges(Vec<Range<Vec<u8>>>);

impl LostRanges {
    pub fn by_space(mut gaps: Vec<Gap>) -> BTreeMap<Space, Self> {
        gaps.sort_unstable_by(|left, right| left.start.cmp(&right.start));
        let mut spaces = BTreeMap::<Space, Self>::new();
        for Gap { space, start, end } in gaps {
            let Self(ranges) = spaces.entry(space).or_default();
            match ranges.last_mut().filter(|last| start <= last.end) {
                Some(last) if end > last.end => last.end = end,
                Some(_) => {}
                None => ranges.push(start..end),
            }
        }
        spaces
    }

    pub fn cover_every_key(&self) -> bool {
        self.0.first().is_some_and(|gap| *gap.start <= [0][..] && *gap.end >= [u8::MAX][..])
    }

    fn overlap(&self, scan: &Scan) -> bool {
        self.first_after(&scan.start).is_some_and(|gap| gap.start < scan.end)
    }

    fn first_after(&self, key: &[u8]) -> Option<&Range<Vec<u8>>> {
        self.0.get(self.0.partition_point(|gap| *gap.end <= *key))
    }
}

/// One space of a store that nobody else is using.
pub struct Mending<'a> {
    store: &'a dyn Store,
    pub space: Space,
    pub clock: &'a Clock,
    gaps: LostRanges,
    /// See [`Holes`](crate::store::Holes).
    near_damage: LostRanges,
    report: RefCell<&'a mut dyn FnMut(Loss) -> Result<()>>,
    loss_count: Cell<u64>,
}

impl<'a> Mending<'a> {
    pub fn new(
        store: &'a dyn Store,
        space: Space,
        clock: &'a Clock,
        (gaps, near_damage): (LostRanges, LostRanges),
        report: &'a mut dyn FnMut(Loss) -> Result<()>,
    ) -> Self {
        Self {
            store,
            space,
            clock,
            gaps,
            near_damage,
            report: RefCell::new(report),
            loss_count: Cell::new(0),
        }
    }

    pub fn lose(&self, loss: Loss) -> Result<()> {
        self.loss_count.update(|count| count + 1);
        (self.report.borrow_mut())(loss)
    }

    pub fn loss_count(&self) -> u64 {
        self.loss_count.get()
    }

    /// Whether entries that start with `prefix` may be missing.
    pub fn has_gap(&self, prefix: impl AsRef<[u8]>) -> bool {
        self.has_gap_within(&Scan::prefix(prefix))
    }

    pub fn has_gap_within(&self, scan: &Scan) -> bool {
        self.gaps.overlap(scan)
    }

    /// Like `has_gap`, but a lost commit casts doubt only on what was written around its time.
    pub fn is_near_damage(&self, prefix: impl AsRef<[u8]>) -> bool {
        self.near_damage.overlap(&Scan::prefix(prefix))
    }

    /// A store that may have lost whole commits says so with one gap over every key. The entries that are there may
    /// then be out of date, and disagree with each other.
    pub fn may_lack_commits(&self) -> bool {
        self.gaps.cover_every_key()
    }

    /// Whether there is no entry under `key`, though there may have been one.
    pub fn lacks(&self, snapshot: &dyn Snapshot, key: &[u8]) -> Result<bool> {
        Ok(self.is_in_gap(key) && snapshot.get(key)?.is_none())
    }

    fn is_in_gap(&self, key: &[u8]) -> bool {
        self.gaps.first_after(key).is_some_and(|gap| *gap.start <= *key)
    }

    /// Commits what `body` writes. With no other writer it runs once and on this thread, so it can borrow.
    pub fn edit<T>(&self, body: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let snapshot = self.store.snapshot(self.space)?;
        let mut draft = Transaction::new(&*snapshot);
        let value = body(&mut draft)?;
        let changes: Vec<_> =
            draft.changes().map(|(key, value)| (key.to_vec(), value.map(Vec::from))).collect();
        drop(draft);
        drop(snapshot);
        if !changes.is_empty() {
            let write = self.store.write(self.space, move |transaction| {
                for (key, value) in &changes {
                    match value {
                        Some(value) => transaction.put(key, value),
                        None => transaction.delete(key),
                    }
                }
                Ok::<_, Error>(())
            });
            write.wait()?;
        }
        Ok(value)
    }

    /// Gives the key and value of each entry, in as many transactions as keep memory bounded.
    pub fn each(
        &self,
        prefix: impl AsRef<[u8]>,
        mut each: impl FnMut(&mut Transaction<'_>, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (scan, mut after) = (Scan::prefix(prefix), Vec::new());
        let mut step = |transaction: &mut Transaction<'_>| {
            // What an entry leads to can be far larger than the entry, so what is written has a budget too.
            let [mut reading, mut writing] = [Budget::STEP; 2];
            for (key, value) in walker::entries(transaction.base(), scan.clone(), &mut after, &mut reading)? {
                let earlier_bytes = transaction.size_bytes();
                each(transaction, &key, &value)?;
                writing.spend(0, transaction.size_bytes() - earlier_bytes);
                if writing.is_spent() {
                    after = key.into_owned();
                    return Ok(false);
                }
            }
            Ok(!reading.is_spent())
        };
        while !self.edit(&mut step)? {}
        Ok(())
    }

    pub fn each_head(
        &self,
        kind: Kind,
        mut each: impl FnMut(&mut Transaction<'_>, &Reader<'_>, &Head<'_>) -> Result<()>,
    ) -> Result<()> {
        self.each(&keys::head(kind, Slot(0))[..1], |transaction, key, value| {
            let head = Head::decode(Slot(Decoder::key(key).u64()?), value.into())?;
            each(transaction, &Reader::new(transaction.base()), &head)
        })
    }

    /// Deletes the entries whose keys fail the test.
    pub fn retain(
        &self,
        prefix: impl AsRef<[u8]>,
        mut is_kept: impl FnMut(&dyn Snapshot, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        self.each(prefix, |transaction, key, _| {
            if !is_kept(transaction.base(), key)? {
                transaction.delete(key);
            }
            Ok(())
        })
    }

    /// Deletes all entries of these kinds.
    pub fn clear(&self, tags: impl IntoIterator<Item = u8>) -> Result<()> {
        tags.into_iter().try_for_each(|tag| self.retain([tag], |_, _| Ok(false)))
    }
}

/// The number in the last eight bytes of the last key of a kind, or zero.
pub fn last_number(snapshot: &dyn Snapshot, tag: u8) -> Result<u64> {
    let last = snapshot.scan(Scan::prefix([tag]).reversed().limit(1)).next().transpose()?;
    last.map_or(Ok(0), |(key, _)| Decoder::last_word(&key).u64())
}
