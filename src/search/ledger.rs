//! The documents of a search index, with the times at which each can be seen.
//!
//! An index covers all history, so its unit is not a record but a *holding*: a run of one record's versions with the
//! same text or vector. Postings and points refer to holdings by number. A holding's times are outer bounds, which let
//! a search pass over what was replaced, or came later, without asking the store.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::graph::vectors::Digest;
use crate::graph::{Coordinate, Slot, Version};
use crate::time::{SourceTime, TxTime, ValidTime};

/// A holding's place in the ledger.
pub type Number = u32;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    holdings: Vec<Holding>,
    bounds: Vec<Bounds>,
    /// The length of each holding that has no end, else zero: all that a search of the present reads.
    open_lengths: Vec<u32>,
    open: Totals,
    trails: HashMap<Slot, Trail>,
    /// From these times on, the holdings that show are the open ones.
    last_bound: ValidTime,
    last_tx: TxTime,
}

#[derive(Serialize, Deserialize)]
pub struct Holding {
    pub slot: Slot,
    #[serde(with = "serde_bytes")]
    pub digest: Digest,
    /// The record's holding before this one.
    earlier: Option<Number>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Bounds {
    since: TxTime,
    start: ValidTime,
    end: ValidTime,
    end_known_since: TxTime,
    /// In words, or 1 for a vector. Zero once its record is erased.
    length: u32,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Trail {
    next_version: u64,
    newest: Option<Number>,
    /// The one that has no end. A second would cover it.
    open: Option<Number>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub count: u64,
    pub length: u64,
}

impl Totals {
    pub fn add(&mut self, length: u32) {
        self.count += u64::from(length > 0);
        self.length += u64::from(length);
    }
}

impl Ledger {
    pub fn count(&self) -> usize {
        self.holdings.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.holdings.capacity() * (size_of::<Holding>() + size_of::<Bounds>() + size_of::<u32>())
            + self.trails.capacity() * size_of::<(Slot, Trail)>()
    }

    pub fn holding(&self, number: Number) -> &Holding {
        &self.holdings[number as usize]
    }

    /// Zero once its record is erased.
    pub fn length(&self, number: Number) -> u32 {
        self.bounds[number as usize].length
    }

    pub fn is_erased(&self, number: Number) -> bool {
        self.length(number) == 0
    }

    /// The first of the record's versions that has not been followed.
    pub fn next_version(&self, slot: Slot) -> u64 {
        self.trails.get(&slot).map_or(0, |trail| trail.next_version)
    }

    /// Takes in a record's next version, and gives its holding. `add` is told of a new one, and gives
    /// its length.
    pub fn follow(
        &mut self,
        slot: Slot,
        version: &Version,
        digest: Option<Digest>,
        add: impl FnOnce(Number) -> u32,
    ) -> Option<Number> {
        let mut trail = self.trails.get(&slot).copied().or(digest.map(|_| Trail::default()))?;
        let span = version.span;
        let recent = [trail.open, trail.newest].into_iter().flatten();
        let same = recent.clone().find(|number| Some(self.holding(*number).digest) == digest);
        for number in recent.filter(|number| Some(*number) != same) {
            self.change(number, |bounds| {
                if span.start < bounds.end && bounds.end <= span.end {
                    (bounds.end, bounds.end_known_since) = (span.start, version.tx);
                }
            });
        }
        let held = digest.map(|digest| {
            let number = same.unwrap_or_else(|| {
                let number = self.holdings.len() as Number;
                self.holdings.push(Holding { slot, digest, earlier: trail.newest.replace(number) });
                let (start, end, length) = (ValidTime::MAX, ValidTime::MIN, add(number).max(1));
                self.bounds.push(Bounds {
                    since: version.tx,
                    start,
                    end,
                    end_known_since: TxTime::MIN,
                    length,
                });
                self.open_lengths.push(0);
                number
            });
            self.change(number, |bounds| {
                (bounds.start, bounds.end) = (bounds.start.min(span.start), bounds.end.max(span.end));
            });
            number
        });
        if span.closed_end().is_none() {
            trail.open = held;
        }
        self.trails.insert(slot, Trail { next_version: version.number + 1, ..trail });
        self.last_bound = self.last_bound.max(span.closed_end().unwrap_or(span.start));
        self.last_tx = self.last_tx.max(version.tx);
        held
    }

    /// True if the record had any holding.
    pub fn erase(&mut self, slot: Slot) -> bool {
        let Some(Trail { newest: mut next, .. }) = self.trails.remove(&slot) else { return false };
        while let Some(number) = next {
            self.change(number, |bounds| *bounds = Bounds::default());
            self.holdings[number as usize].digest = Digest::default();
            next = self.holding(number).earlier;
        }
        true
    }

    fn change(&mut self, number: Number, change: impl FnOnce(&mut Bounds)) {
        let bounds = &mut self.bounds[number as usize];
        change(bounds);
        let length = if bounds.end == ValidTime::MAX { bounds.length } else { 0 };
        let before = std::mem::replace(&mut self.open_lengths[number as usize], length);
        self.open.add(length);
        self.open.count -= u64::from(before > 0);
        self.open.length -= u64::from(before);
    }

    pub fn at(&self, at: Coordinate) -> View<'_> {
        let is_present =
            at.valid >= self.last_bound && at.known.tx >= self.last_tx && at.known.source == SourceTime::MAX;
        View { ledger: self, at, is_present }
    }
}

/// The holdings that a coordinate may show.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub ledger: &'a Ledger,
    at: Coordinate,
    is_present: bool,
}

impl View<'_> {
    /// Zero for a holding that cannot show.
    #[inline]
    pub fn length(&self, number: Number) -> u32 {
        if self.is_present {
            return self.ledger.open_lengths[number as usize];
        }
        let (bounds, Coordinate { valid, known }) = (&self.ledger.bounds[number as usize], self.at);
        // A source time can hide the version that ended it.
        let has_ended =
            (valid >= bounds.end) & (known.tx >= bounds.end_known_since) & (known.source == SourceTime::MAX);
        bounds.length * u32::from((known.tx >= bounds.since) & (valid >= bounds.start) & !has_ended)
    }

    /// The length of every holding, and their totals, if those that may show are sure to.
    pub fn exactly(&self) -> Option<(&[u32], Totals)> {
        self.is_present.then_some((&self.ledger.open_lengths[..], self.ledger.open))
    }
}
