//! The dates of an extract's rows that the graph does not show.
//!
//! Most rows hold from their date, which is then the start of their version. One that repeats its values under another
//! date gets no version, and one that holds from the load starts then. Each extract lists the dates of those. The next
//! one needs them to tell whether a row's date is later, and a removal to work the later extracts out again.

use std::collections::BTreeMap;

use foldhash::HashMap;
use roaring::RoaringTreemap;

use crate::error::Result;
use crate::graph::Slot;
use crate::graph::codec::{Decoder, Key, put_difference};
use crate::ingest::footprint;
use crate::ingest::release::{Intent, Kind, Placing};
use crate::store::{Scan, Snapshot, Transaction};
use crate::time::ValidTime;

/// A change to the list of one release.
#[derive(Clone, Copy)]
pub struct RowDate {
    /// `None` for the one that is being published.
    pub version: Option<u64>,
    pub slot: Slot,
    pub date: Option<ValidTime>,
}

/// By slot.
type List = BTreeMap<u64, ValidTime>;

/// The lists that one publication needs.
#[derive(Clone, Default)]
pub struct RowDates {
    /// The latest date of each slot, in the last full extract before the publication and the partial ones since.
    earlier: HashMap<u64, ValidTime>,
    /// Those of the release that is being removed and of the later ones, by version.
    affected: HashMap<u64, List>,
    /// The slots in any of those.
    affected_slots: RoaringTreemap,
}

fn prefix(source: u64) -> Key {
    footprint::release_notes(source).u8(1)
}

impl RowDates {
    pub fn read(snapshot: &dyn Snapshot, source: u64, placing: &Placing) -> Result<Self> {
        let mut dates = Self::default();
        if placing.terms.kind != Kind::Extract && !placing.has_later_extract() {
            return Ok(dates);
        }
        // Extracts are dated at their commits, so their versions are in order of date.
        let affected = placing.replaced.iter().chain(&placing.later);
        let first_affected =
            affected.filter(|one| one.terms.kind == Kind::Extract).map(|one| one.version).next();
        let mut end = u64::MAX;
        // One at a time, since a list may be long and most loads need only the last.
        while let Some(entry) =
            snapshot.scan(Scan::range(prefix(source), prefix(source).u64(end)).reversed().limit(1)).next()
        {
            let (key, stored) = entry?;
            let (is_partial, list) = decode(&stored)?;
            end = Decoder::last_word(&key).u64()?;
            if first_affected.is_some_and(|first| end >= first) {
                dates.affected_slots.extend(list.keys());
                dates.affected.insert(end, list);
                continue;
            }
            for (slot, date) in list {
                dates.earlier.entry(slot).and_modify(|known| *known = date.max(*known)).or_insert(date);
            }
            if !is_partial {
                break;
            }
        }
        Ok(dates)
    }

    pub fn earlier(&self, slot: Slot) -> Option<ValidTime> {
        self.earlier.get(&slot.0).copied()
    }

    /// As a later release lists it.
    pub fn of(&self, version: u64, slot: Slot) -> Option<ValidTime> {
        self.affected.get(&version)?.get(&slot.0).copied()
    }

    pub fn mention(&self, slot: Slot) -> bool {
        self.affected_slots.contains(slot.0) || self.earlier.contains_key(&slot.0)
    }

    /// For the transaction that publishes `version`. The `held` slots keep the dates that they had.
    pub fn save(
        &self,
        transaction: &mut Transaction<'_>,
        source: u64,
        (version, placing): (u64, &Placing),
        changes: &[RowDate],
        held: &RoaringTreemap,
    ) -> Result<()> {
        let mut lists = HashMap::<u64, List>::default();
        match (placing.intent, placing.replaced) {
            (Intent::Load, _) if placing.terms.kind == Kind::Extract => {
                let kept = held.iter().filter_map(|slot| Some((slot, self.earlier(Slot(slot))?)));
                lists.insert(version, kept.collect());
            }
            (Intent::Removal, Some(removed)) => replace(transaction, source, removed.version, &[], version)?,
            (Intent::Deletion, _) => {
                for entry in transaction.base().scan(Scan::prefix(prefix(source))) {
                    replace(transaction, source, Decoder::last_word(&entry?.0).u64()?, &[], version)?;
                }
            }
            _ => {}
        }
        for change in changes {
            let version = change.version.unwrap_or(version);
            let list = lists
                .entry(version)
                .or_insert_with(|| self.affected.get(&version).cloned().unwrap_or_default());
            match change.date {
                Some(date) => list.insert(change.slot.0, date),
                None => list.remove(&change.slot.0),
            };
        }
        for (listed, list) in lists {
            let later = placing.later.iter().find(|release| release.version == listed);
            let is_partial = later.map_or(placing.terms, |release| release.terms).is_partial;
            if !(is_partial && list.is_empty() && later.is_none()) {
                replace(transaction, source, listed, &encode(is_partial, &list), version)?;
            }
        }
        Ok(())
    }
}

/// Under this lie the lists that each version has replaced, for a revert to put back.
fn replaced_by(source: u64) -> Key {
    footprint::release_notes(source).u8(2)
}

/// Stores the list of the release `listed`, or with no bytes deletes it, for the version `by`.
fn replace(transaction: &mut Transaction<'_>, source: u64, listed: u64, new: &[u8], by: u64) -> Result<()> {
    let key = prefix(source).u64(listed);
    if listed != by {
        let old = transaction.base().get(&key)?.unwrap_or_default();
        transaction.put(&replaced_by(source).u64(by).u64(listed), &old);
    }
    if new.is_empty() {
        transaction.delete(&key)
    } else {
        transaction.put(&key, new)
    }
    Ok(())
}

/// Makes the lists what they were when `restored` was the source's last version.
pub fn restore(transaction: &mut Transaction<'_>, source: u64, restored: u64, by: u64) -> Result<()> {
    let (base, mut seen) = (transaction.base(), RoaringTreemap::new());
    let later =
        |prefix: Key| Scan { start: prefix.clone().u64(restored + 1).to_vec(), ..Scan::prefix(prefix) };
    for entry in base.scan(later(replaced_by(source))) {
        let (key, old) = entry?;
        let listed = Decoder::last_word(&key).u64()?;
        if listed <= restored && seen.insert(listed) {
            replace(transaction, source, listed, &old, by)?;
        }
    }
    base.scan(later(prefix(source)))
        .try_for_each(|entry| replace(transaction, source, Decoder::last_word(&entry?.0).u64()?, &[], by))
}

fn encode(is_partial: bool, list: &List) -> Vec<u8> {
    let (mut stored, mut last) = (vec![is_partial.into()], (0, 0));
    for (slot, date) in list.iter().map(|(slot, date)| (*slot, date.0.cast_unsigned())) {
        put_difference(&mut stored, slot, last.0);
        put_difference(&mut stored, date, last.1);
        last = (slot, date);
    }
    stored
}

fn decode(stored: &[u8]) -> Result<(bool, List)> {
    let (mut stored, mut last, mut list) = (Decoder(stored), (0, 0), Vec::new());
    let is_partial = stored.u8()? == 1;
    while !stored.is_empty() {
        last = (stored.difference(last.0)?, stored.difference(last.1)?);
        list.push((last.0, ValidTime(last.1.cast_signed())));
    }
    Ok((is_partial, List::from_iter(list)))
}
