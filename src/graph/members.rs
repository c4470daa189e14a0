//! Scans the heads of some labels, in slot order.
//!
//! A head lies under the first label it ever had. For its other labels a small member entry points to
//! it. Both cover all history, so the caller checks the labels of the version that it reads.

use std::ops::Range;

use super::codec::Decoder;
use super::{Head, Kind, LabelId, Reader, Slot, keys};
use crate::error::Result;
use crate::store::{Entries, Scan};

const MEMBERS_AT_ONCE: usize = 128;

pub struct Members<'r, 's> {
    reader: &'r Reader<'s>,
    kind: Kind,
    /// Ranges of heads still to scan, the next one last.
    homes: Vec<Range<Slot>>,
    home_entries: Option<Entries<'s>>,
    next_home: Option<Head<'s>>,
    labels: Vec<LabelId>,
    /// Where member entries are still to be looked for.
    unlisted: Range<Slot>,
    /// Heads found through member entries, the next one last.
    guests: Vec<Head<'s>>,
}

impl<'s> Reader<'s> {
    /// The heads within `slots` that have had one of `labels`, or all heads of the kind for `None`.
    pub fn members<'r>(
        &'r self,
        kind: Kind,
        labels: Option<&[LabelId]>,
        slots: Range<Slot>,
    ) -> Members<'r, 's> {
        let mut homes: Vec<_> =
            labels.map_or(vec![kind.slots()], |labels| labels.iter().map(|label| label.slots()).collect());
        homes.iter_mut().for_each(|home| *home = home.start.max(slots.start)..home.end.min(slots.end));
        homes.retain(|home| !home.is_empty());
        homes.sort_unstable_by_key(|home| std::cmp::Reverse(home.start));
        homes.dedup();
        // A relationship never changes its type, so it has no member entries.
        let labels = labels.filter(|_| kind == Kind::Record).unwrap_or_default().to_vec();
        let unlisted = if labels.is_empty() { slots.end..slots.end } else { slots };
        Members {
            reader: self,
            kind,
            homes,
            home_entries: None,
            next_home: None,
            labels,
            unlisted,
            guests: Vec::new(),
        }
    }

    /// The slots that have had the record label, though it was not their first.
    pub fn guests_of(&self, label: LabelId) -> Result<roaring::RoaringTreemap> {
        let scan = Scan::range(keys::member(label, Slot(0)), keys::member(label, Slot(u64::MAX)));
        self.snapshot.scan(scan).map(|entry| Decoder::last_word(&entry?.0).u64()).collect()
    }

    /// Those of `heads` that have had the record label.
    pub fn members_among<'h>(&self, label: LabelId, heads: &[Head<'h>]) -> Result<Vec<Head<'h>>> {
        let entries =
            self.get_many(&Vec::from_iter(heads.iter().map(|head| keys::member(label, head.slot))))?;
        let members =
            heads.iter().zip(entries).filter(|(head, entry)| head.slot.home() == label || entry.is_some());
        Ok(members.map(|(head, _)| head.clone()).collect())
    }

    /// Whether a record has had any of these labels.
    pub fn has_had_label(&self, record: Slot, labels: &[LabelId]) -> Result<bool> {
        let wanted = Vec::from_iter(labels.iter().map(|label| keys::member(*label, record)));
        Ok(labels.contains(&record.home()) || self.get_many(&wanted)?.iter().any(Option::is_some))
    }

    /// The first and last slot in use within `slots`.
    pub fn slots_in_use(&self, kind: Kind, slots: Range<Slot>) -> Result<Option<[Slot; 2]>> {
        let scan = Scan::range(keys::head(kind, slots.start), keys::head(kind, slots.end)).limit(1);
        let found = self.snapshot.scan_many(vec![scan.clone(), scan.reversed()])?;
        let slots = found.iter().flatten().map(|(key, _)| Decoder::key(key).u64().map(Slot));
        Ok(slots.collect::<Result<Vec<_>>>()?.try_into().ok())
    }
}

impl<'s> Members<'_, 's> {
    #[inline]
    pub fn next_head(&mut self) -> Result<Option<Head<'s>>> {
        while self.guests.is_empty() && !self.unlisted.is_empty() {
            self.list_guests()?;
        }
        let home = match self.next_home.take() {
            Some(home) => Some(home),
            None => self.scan_home()?,
        };
        match self.guests.last() {
            Some(guest) if home.as_ref().is_none_or(|home| guest.slot < home.slot) => {
                self.next_home = home;
                Ok(self.guests.pop())
            }
            _ => Ok(home),
        }
    }

    #[inline]
    fn scan_home(&mut self) -> Result<Option<Head<'s>>> {
        loop {
            if let Some(entry) = self.home_entries.as_mut().and_then(Iterator::next) {
                let (key, value) = entry?;
                return Head::decode(Slot(Decoder::key(&key).u64()?), value).map(Some);
            }
            let scan = |home: Range<Slot>| {
                Scan::range(keys::head(self.kind, home.start), keys::head(self.kind, home.end))
            };
            self.home_entries = self.homes.pop().map(|home| self.reader.snapshot.scan(scan(home)));
            if self.home_entries.is_none() {
                return Ok(None);
            }
        }
    }

    fn list_guests(&mut self) -> Result<()> {
        let Range { start, end } = self.unlisted;
        let scan = |label: &LabelId| {
            Scan::range(keys::member(*label, start), keys::member(*label, end)).limit(MEMBERS_AT_ONCE)
        };
        let mut slots = Vec::new();
        for (key, _) in
            self.reader.snapshot.scan_many(self.labels.iter().map(scan).collect())?.iter().flatten()
        {
            slots.push(Slot(Decoder::last_word(key).u64()?));
        }
        slots.sort_unstable();
        slots.dedup();
        slots.truncate(MEMBERS_AT_ONCE);
        self.unlisted.start = slots.get(MEMBERS_AT_ONCE - 1).map_or(end, |last| last.next());
        // Heads under a label that is scanned anyway are passed over with one seek, however many they are.
        let home = self.unlisted.start.home();
        if self.labels.contains(&home) {
            self.unlisted.start = home.slots().end;
        }
        slots.retain(|slot| !self.labels.contains(&slot.home()));
        self.guests = self.reader.heads(&slots)?;
        self.guests.reverse();
        Ok(())
    }
}
