//! Reading changes as if they were already in the snapshot beneath them.
//!
//! A transaction over its base, a group of writes over the database, and the log over the tree are
//! all this one idea: the upper layer wins, and its deletes hide what is below.

use std::cmp::Ordering;
use std::iter::Peekable;
use std::sync::Arc;

use super::change::{Change, compare_keys};
use super::run::{Run, Runs};
use super::{Entries, Entry, Scan, Snapshot, StoreResult, Value};

pub trait Layer {
    /// `None` if the layer says nothing about the key.
    fn find(&self, key: &[u8]) -> Option<Option<&[u8]>>;

    /// The changes within the scan's bounds, in its direction, whatever its limit.
    fn range<'a>(&'a self, scan: &Scan) -> impl Iterator<Item = Change<'a>> + use<'a, Self>;
}

impl Layer for Runs {
    #[inline]
    fn find(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        Runs::find(self, key)
    }

    fn range<'a>(&'a self, scan: &Scan) -> impl Iterator<Item = Change<'a>> + use<'a> {
        Runs::range(self, scan)
    }
}

pub fn get<'a>(layer: &'a impl Layer, base: &'a dyn Snapshot, key: &[u8]) -> StoreResult<Option<Value<'a>>> {
    layer.find(key).map_or_else(|| base.get(key), |value| Ok(value.map(Value::Borrowed)))
}

pub fn get_many<'a>(
    layer: &'a impl Layer,
    base: &'a dyn Snapshot,
    keys: &[&[u8]],
) -> StoreResult<Vec<Option<Value<'a>>>> {
    let changed: Vec<_> = keys.iter().map(|key| layer.find(key)).collect();
    let unchanged = keys.iter().zip(&changed).filter_map(|(key, change)| change.is_none().then_some(*key));
    let mut stored = base.get_many(&unchanged.collect::<Vec<_>>())?.into_iter();
    let pick = |change: Option<Option<&'a [u8]>>| match change {
        Some(value) => value.map(Value::Borrowed),
        None => stored.next().flatten(),
    };
    Ok(changed.into_iter().map(pick).collect())
}

pub fn scan<'a>(layer: &'a impl Layer, base: &'a dyn Snapshot, scan: Scan) -> Entries<'a> {
    let scan = scan.confined();
    let mut changes = layer.range(&scan).peekable();
    if changes.peek().is_none() {
        return base.scan(scan);
    }
    let Scan { reverse, limit, .. } = scan;
    Box::new(Overlaid { changes, stored: base.scan(scan.limit(usize::MAX)).peekable(), reverse }.take(limit))
}

/// Keeps the base's one round trip, by asking it for enough entries to make up for deletes.
pub fn scan_many<'a>(
    layer: &'a impl Layer,
    base: &'a dyn Snapshot,
    scans: Vec<Scan>,
) -> StoreResult<Vec<Vec<Entry<'a>>>> {
    let scans: Vec<_> = scans.into_iter().map(Scan::confined).collect();
    let widen = |scan: &Scan| {
        let mut puts = 0;
        let reached = layer.range(scan).take_while(|(_, value)| {
            puts += usize::from(value.is_some());
            puts <= scan.limit
        });
        scan.clone().limit(scan.limit.saturating_add(reached.filter(|(_, value)| value.is_none()).count()))
    };
    let stored = base.scan_many(scans.iter().map(widen).collect())?;
    let overlay = |(scan, stored): (&Scan, Vec<Entry<'a>>)| {
        let (changes, stored) = (layer.range(scan).peekable(), stored.into_iter().map(Ok).peekable());
        Overlaid { changes, stored, reverse: scan.reverse }.take(scan.limit).collect()
    };
    scans.iter().zip(stored).map(overlay).collect()
}

struct Overlaid<C: Iterator, S: Iterator> {
    changes: Peekable<C>,
    stored: Peekable<S>,
    reverse: bool,
}

impl<'a, C, S> Iterator for Overlaid<C, S>
where
    C: Iterator<Item = Change<'a>>,
    S: Iterator<Item = StoreResult<Entry<'a>>>,
{
    type Item = StoreResult<Entry<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some((changed, _)) = self.changes.peek() else { return self.stored.next() };
            let order = match self.stored.peek() {
                Some(Ok((stored, _))) if self.reverse => compare_keys(changed, stored),
                Some(Ok((stored, _))) => compare_keys(stored, changed),
                Some(Err(_)) => Ordering::Less,
                None => Ordering::Greater,
            };
            match order {
                Ordering::Less => return self.stored.next(),
                Ordering::Equal => drop(self.stored.next()),
                Ordering::Greater => {}
            }
            if let (key, Some(value)) = self.changes.next()? {
                return Some(Ok((key.into(), value.into())));
            }
        }
    }
}

/// A snapshot with runs over it. Without any, it costs nothing.
pub struct Layered<B> {
    pub runs: Option<Arc<Runs>>,
    pub base: B,
}

impl<B> Layered<B> {
    /// Others who hold the same runs do not see the new one.
    pub fn push(&mut self, run: Run) {
        Arc::make_mut(self.runs.get_or_insert_default()).push(run);
    }

    /// The same snapshot with newer runs over it.
    pub fn under(mut self, newer: &Runs) -> Self {
        if !newer.is_empty() {
            Arc::make_mut(self.runs.get_or_insert_default()).append(newer);
        }
        self
    }
}

impl<B: Snapshot> Snapshot for Layered<B> {
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        match self.runs.as_deref() {
            Some(runs) => get_many(runs, &self.base, keys),
            None => self.base.get_many(keys),
        }
    }

    fn scan(&self, range: Scan) -> Entries<'_> {
        match self.runs.as_deref() {
            Some(runs) => scan(runs, &self.base, range),
            None => self.base.scan(range),
        }
    }

    fn scan_many(&self, scans: Vec<Scan>) -> StoreResult<Vec<Vec<Entry<'_>>>> {
        match self.runs.as_deref() {
            Some(runs) => scan_many(runs, &self.base, scans),
            None => self.base.scan_many(scans),
        }
    }

    fn get(&self, key: &[u8]) -> StoreResult<Option<Value<'_>>> {
        match self.runs.as_deref() {
            Some(runs) => get(runs, &self.base, key),
            None => self.base.get(key),
        }
    }

    fn check_afresh(&self) -> StoreResult<()> {
        self.base.check_afresh()
    }
}
