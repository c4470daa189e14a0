//! Runs a plan: fetches candidates in batches, and hands the rows that match to a collector.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::context::{BATCH_ROWS, Context};
use super::criteria::Criteria;
use super::index::Hull;
use super::moment::{Moment, When};
use super::plan::Plan;
use crate::error::Result;
use crate::graph::adjacency::{self, Link};
use crate::graph::codec::Decoder;
use crate::graph::{Head, Id, Kind, LabelId, Row, Slot};
use crate::store::Value;
use crate::time::{Span, ValidTime};

/// A row of a scan, or the candidate that it would come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    slot: Slot,
    /// The index entry's key, if an index is read.
    #[serde(with = "serde_bytes")]
    pub entry: Vec<u8>,
    /// Which of the candidate's spans, when each is a row.
    span_start: Option<ValidTime>,
}

impl Place {
    pub fn of(row: &Row<'_>, entry: &[u8]) -> Self {
        Self { slot: row.head.slot, entry: entry.to_vec(), span_start: Some(row.span.start) }
    }

    /// The start of the index entries from `entry` on, or of all candidates if no index is read.
    pub fn before(entry: Vec<u8>) -> Self {
        Self { slot: Slot(0), entry, span_start: None }
    }
}

pub trait Collector<'s> {
    /// How many more rows it expects to need, before the index entry `next`. Zero ends the scan.
    fn wanted(&self, next: &[u8]) -> usize;

    /// Takes a row with its index entry. False ends the scan.
    fn collect(&mut self, row: Row<'s>, entry: &Value<'s>) -> Result<bool>;
}

pub enum Ending {
    Exhausted,
    /// By the collector, at a row.
    Stopped,
    /// The collector wanted no more, and there are more candidates.
    Satisfied(Place),
    BudgetSpent(Place),
}

pub struct Scanner<'a, 's> {
    pub context: &'a Context<'s>,
    pub plan: &'a Plan,
    pub criteria: &'a Criteria,
    /// The `from` and `to` that a relationship must have.
    pub ends: [Option<Id>; 2],
    pub moment: Moment,
}

impl<'s> Scanner<'_, 's> {
    pub fn scan(
        &self,
        from: Option<&Place>,
        budget: u64,
        collector: &mut dyn Collector<'s>,
    ) -> Result<Ending> {
        let mut batch = Batch {
            scanner: self,
            collector,
            from,
            budget,
            size: 0,
            room: 0,
            slots: Vec::new(),
            entries: Vec::new(),
            heads: Vec::new(),
            ending: None,
        };
        let reader = &self.context.reader;
        let first = from.map_or(Slot(0), |place| place.slot);
        match self.plan {
            Plan::Ids(slots) => batch.offer_slots(slots.iter().copied().filter(|slot| *slot >= first))?,
            Plan::Reached(slots) => {
                let mut slots = slots.iter();
                slots.advance_to(first.0);
                batch.offer_slots(slots.map(Slot))?;
            }
            Plan::Adjacent { record, direction, types } => {
                let ranges =
                    adjacency::type_ranges(types.as_deref()).into_iter().filter(|range| range.end > first);
                let scans = ranges
                    .map(|range| adjacency::scan(*record, *direction, range.start.max(first)..range.end));
                reader.each_entry(scans, |_, entry| batch.offer_slot(Link::decode(&entry)?.relationship))?;
            }
            Plan::Labels(labels) => batch.offer_members(labels.as_deref(), first..Slot(u64::MAX))?,
            Plan::Part(labels, slots) => {
                batch.offer_members(Some(labels), first.max(slots.start)..slots.end)?
            }
            Plan::Index(index) => {
                reader.each_entry(index.scans(from.map(|place| &place.entry[..])), |_, (key, value)| {
                    let slot = Slot(Decoder::last_word(&key).u64()?);
                    let admitted = batch.admit(slot, &key)?;
                    if admitted && let Some(window) = Hull::decode(&value)?.within(self.moment) {
                        batch.slots.push(slot);
                        batch.entries.push((key, window));
                    }
                    Ok(admitted)
                })?
            }
        }
        if batch.ending.is_none() {
            batch.flush()?;
        }
        Ok(batch.ending.unwrap_or(Ending::Exhausted))
    }

    /// Gives every matching row to `each`, however many there are.
    pub fn scan_all(&self, each: &mut dyn FnMut(&Row<'s>) -> Result<()>) -> Result<()> {
        struct Everything<'a, 's>(&'a mut dyn FnMut(&Row<'s>) -> Result<()>);
        impl<'s> Collector<'s> for Everything<'_, 's> {
            fn wanted(&self, _: &[u8]) -> usize {
                usize::MAX
            }

            fn collect(&mut self, row: Row<'s>, _: &Value<'s>) -> Result<bool> {
                self.0(&row).map(|()| true)
            }
        }
        self.scan(None, u64::MAX, &mut Everything(each)).map(drop)
    }

    #[inline]
    fn accept(&self, row: &Row<'s>, entry: &[u8]) -> Result<bool> {
        let body = row.body()?;
        let has_ends = self.criteria.kind == Kind::Record
            || row
                .head
                .ends()
                .into_iter()
                .flatten()
                .zip(self.ends)
                .all(|(end, id)| id.is_none_or(|id| id == end.id));
        Ok(has_ends
            && self.context.accepts(self.criteria, body)?
            && self.plan.index().is_none_or(|index| index.is_designated(entry, body)))
    }
}

/// Candidates that wait to be read together.
struct Batch<'a, 's> {
    scanner: &'a Scanner<'a, 's>,
    collector: &'a mut dyn Collector<'s>,
    /// Until the first batch is read.
    from: Option<&'a Place>,
    budget: u64,
    size: usize,
    room: usize,
    slots: Vec<Slot>,
    /// If an index is read: the entry of each of `slots`, and the valid times that may show its values.
    entries: Vec<(Value<'s>, Span)>,
    heads: Vec<Head<'s>>,
    ending: Option<Ending>,
}

impl<'s> Batch<'_, 's> {
    fn offer_members(&mut self, labels: Option<&[LabelId]>, slots: Range<Slot>) -> Result<()> {
        let Scanner { context, criteria, .. } = *self.scanner;
        let mut members = context.reader.members(criteria.kind, labels, slots);
        while let Some(head) = members.next_head()?
            && self.admit(head.slot, &[])?
        {
            self.heads.push(head);
        }
        Ok(())
    }

    fn offer_slots(&mut self, mut slots: impl Iterator<Item = Slot>) -> Result<()> {
        while let Some(slot) = slots.next()
            && self.offer_slot(slot)?
        {}
        Ok(())
    }

    fn offer_slot(&mut self, slot: Slot) -> Result<bool> {
        let admitted = self.admit(slot, &[])?;
        self.slots.extend(admitted.then_some(slot));
        Ok(admitted)
    }

    /// Makes room for one more candidate, unless the scan ends before it.
    #[inline]
    fn admit(&mut self, slot: Slot, entry: &[u8]) -> Result<bool> {
        if self.room == 0 && !self.start_next(slot, entry)? {
            return Ok(false);
        }
        self.room -= 1;
        Ok(true)
    }

    fn start_next(&mut self, slot: Slot, entry: &[u8]) -> Result<bool> {
        let is_first = self.size == 0;
        if !is_first {
            self.flush()?;
        }
        let place = || Place { slot, entry: entry.to_vec(), span_start: None };
        let wanted = self.collector.wanted(entry);
        if self.ending.is_none() && !is_first && (wanted == 0 || self.budget == 0) {
            self.ending =
                Some(if wanted == 0 { Ending::Satisfied(place()) } else { Ending::BudgetSpent(place()) });
        }
        // A candidate that is taken up in the middle of its spans is read alone.
        let resumes = |from: &&Place| {
            from.slot == slot && from.entry == entry && matches!(self.scanner.moment.when, When::During(_))
        };
        self.from = self.from.filter(resumes);
        // Batches grow, so that a filter that passes few rows costs few round trips.
        let size = if self.from.is_some() { 1 } else { wanted.saturating_add(1).max(self.size * 2) };
        self.size = size.min(BATCH_ROWS).min(self.budget.max(1).try_into().unwrap_or(usize::MAX));
        self.room = self.size;
        Ok(self.ending.is_none())
    }

    fn flush(&mut self) -> Result<()> {
        let Scanner { context, mut moment, .. } = *self.scanner;
        let examined = self.size - self.room;
        self.budget = self.budget.saturating_sub(examined as u64);
        context.scan(examined)?;

        let room_for_as_many = Vec::with_capacity(self.heads.len());
        let mut heads = std::mem::replace(&mut self.heads, room_for_as_many);
        if !self.slots.is_empty() {
            heads = context.reader.heads(&self.slots)?;
            let (mut slots, mut found) = (self.slots.drain(..), heads.iter().peekable());
            self.entries.retain(|_| {
                slots.next().is_some_and(|slot| found.next_if(|head| head.slot == slot).is_some())
            });
        }
        if let (Some(start), When::During(window)) =
            (self.from.take().and_then(|place| place.span_start), moment.when)
        {
            moment.when = When::During(window.intersect(Span::starting(start)).unwrap_or(window));
        }
        let no_entry = Cow::Borrowed(&[][..]);
        // A record has an entry for each value that it ever had, so none may go through all of its spans.
        let bounds = |index: usize| self.entries.get(index).map_or(Span::ALL, |(_, window)| *window);
        let goes_on = context.resolve_within(heads, moment, &bounds, &mut |index, row| {
            let entry = self.entries.get(index).map_or(&no_entry, |(entry, _)| entry);
            Ok(!self.scanner.accept(&row, entry)? || self.collector.collect(row, entry)?)
        })?;
        self.entries.clear();
        self.ending = (!goes_on).then_some(Ending::Stopped);
        Ok(())
    }
}
