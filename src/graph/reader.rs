//! Fetches heads, versions and bodies from a snapshot.
//!
//! On a remote store each fetch is a round trip, so nearly every method takes many keys at once. Other files add the read
//! rule, histories and scans to the same [`Reader`].

use std::cell::{Cell, RefCell};
use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::codec::{Decoder, Key, damaged};
use super::{Head, Id, Kind, Label, Slot, StageId, State, Version, keys};
use crate::error::Result;
use crate::store::{Entry, Scan, Snapshot, Value};
use crate::time::TxTime;

pub struct Reader<'s> {
    pub snapshot: &'s dyn Snapshot,
    stages: RefCell<HashMap<StageId, TxTime>>,
    /// Neighbouring records usually come from one stage.
    last_stage: Cell<Option<(StageId, TxTime)>>,
}

/// What a call needs before anything else, so it is fetched in one round trip.
pub struct Opening {
    pub state: State,
    pub labels: Vec<Option<Label>>,
    pub slots: Vec<Option<Slot>>,
    /// Those of the ids that were erased, and have not been created since.
    pub erased: Vec<Id>,
}

impl<'s> Reader<'s> {
    pub fn new(snapshot: &'s dyn Snapshot) -> Self {
        Self { snapshot, stages: RefCell::default(), last_stage: Cell::new(None) }
    }

    pub fn open<'n>(
        &self,
        labels: impl IntoIterator<Item = (Kind, &'n str)>,
        ids: impl IntoIterator<Item = Id>,
    ) -> Result<Opening> {
        let mut wanted: SmallVec<[Key; 4]> = smallvec::smallvec![keys::state()];
        wanted.extend(labels.into_iter().map(|(kind, name)| keys::label(kind, name)));
        let first_id = wanted.len();
        wanted.extend(ids.into_iter().map(keys::id));
        let values = self.get_many(&wanted)?;
        let erased =
            wanted.iter().zip(&values).skip(first_id).filter(|(_, value)| value.as_deref() == Some(&[]));
        Ok(Opening {
            erased: erased
                .map(|(key, _)| Decoder::key(key).array().map(Id::from_bytes))
                .collect::<Result<_>>()?,
            state: State::decode(values[0].as_deref())?,
            labels: values[1..first_id]
                .iter()
                .map(|value| value.as_deref().map(Label::decode).transpose())
                .collect::<Result<_>>()?,
            slots: values[first_id..].iter().map(decode_slot).collect::<Result<_>>()?,
        })
    }

    pub fn slots(&self, ids: impl IntoIterator<Item = Id>) -> Result<Vec<Option<Slot>>> {
        let wanted: Vec<_> = ids.into_iter().map(keys::id).collect();
        self.get_many(&wanted)?.iter().map(decode_slot).collect()
    }

    /// The heads of these slots, in order. A slot that erasure or an abandoned stage left empty is skipped.
    pub fn heads(&self, slots: &[Slot]) -> Result<Vec<Head<'s>>> {
        let wanted: SmallVec<[Key; 2]> = slots.iter().map(|slot| keys::head(slot.kind(), *slot)).collect();
        let mut heads = Vec::with_capacity(slots.len());
        for (slot, value) in slots.iter().zip(self.get_many(&wanted)?) {
            if let Some(value) = value {
                heads.push(Head::decode(*slot, value)?);
            }
        }
        Ok(heads)
    }

    /// The heads within each range of slots, in order. A range must lie within one kind.
    pub fn heads_within(&self, ranges: &[Range<Slot>]) -> Result<Vec<Head<'s>>> {
        let scan = |Range { start, end }: &Range<Slot>| {
            Scan::range(keys::head(start.kind(), *start), keys::head(start.kind(), *end))
        };
        let found = self.snapshot.scan_many(ranges.iter().map(scan).collect())?;
        let mut heads = Vec::with_capacity(found.iter().map(Vec::len).sum());
        for (key, value) in found.into_iter().flatten() {
            heads.push(Head::decode(Slot(Decoder::key(&key).u64()?), value)?);
        }
        Ok(heads)
    }

    pub fn head_of(&self, id: Id) -> Result<Option<Head<'s>>> {
        let slots: Vec<_> = self.slots([id])?.into_iter().flatten().collect();
        Ok(self.heads(&slots)?.pop())
    }

    pub fn get_many(&self, wanted: &[Key]) -> Result<Vec<Option<Value<'s>>>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let wanted: SmallVec<[&[u8]; 8]> = wanted.iter().map(|key| &key[..]).collect();
        Ok(self.snapshot.get_many(&wanted)?)
    }

    /// Gives the entries of each scan in turn, with the scan's index, for as long as `each` returns
    /// true. Scans share round trips, and memory stays bounded however long any of them is.
    pub fn each_entry(
        &self,
        scans: impl IntoIterator<Item = Scan>,
        mut each: impl FnMut(usize, Entry<'s>) -> Result<bool>,
    ) -> Result<()> {
        const SCANS_AT_ONCE: usize = 256;
        const FIRST_ENTRIES: usize = 128;
        let mut scans = scans.into_iter().enumerate();
        while let Some(first) = scans.next() {
            let mut batch = vec![first];
            batch.extend(scans.by_ref().take(SCANS_AT_ONCE - 1));
            let beginnings = match batch.len() {
                1 => vec![None],
                _ => {
                    let limited = batch.iter().map(|(_, scan)| scan.clone().limit(FIRST_ENTRIES));
                    self.snapshot.scan_many(limited.collect())?.into_iter().map(Some).collect()
                }
            };
            for ((index, scan), beginning) in batch.into_iter().zip(beginnings) {
                let rest = match &beginning {
                    Some(entries) => entries.get(FIRST_ENTRIES - 1).map(|(key, _)| scan.after(key)),
                    None => Some(scan),
                };
                let rest = rest.into_iter().flat_map(|rest| self.snapshot.scan(rest));
                for entry in beginning.into_iter().flatten().map(Ok).chain(rest) {
                    if !each(index, entry?)? {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// The encoded bodies of these version numbers, in order.
    pub fn bodies<'h>(
        &self,
        wanted: impl IntoIterator<Item = (&'h Head<'s>, u64)> + Clone,
    ) -> Result<Vec<Value<'s>>>
    where
        's: 'h,
    {
        let is_last = |(head, number): &(&Head<'_>, u64)| number + 1 == head.count;
        let earlier = wanted.clone().into_iter().filter(|wanted| !is_last(wanted));
        let earlier: Vec<_> = earlier.map(|(head, number)| keys::body(head.slot, number)).collect();
        let mut earlier = self.get_many(&earlier)?.into_iter();
        let body = |wanted: (&Head<'s>, u64)| match is_last(&wanted) {
            true => Ok(wanted.0.detach_last_body()),
            false => earlier.next().flatten().ok_or_else(|| damaged("a version has no body")),
        };
        wanted.into_iter().map(body).collect()
    }

    /// The versions that a head holds, newest first.
    #[inline]
    pub(super) fn tail<'a>(&'a self, head: &'a Head<'_>) -> impl Iterator<Item = Result<Version>> + 'a {
        self.versions(head.tail(), head.count)
    }

    /// Decodes versions that lie newest first, the newest being number `count - 1`.
    #[inline]
    pub(super) fn versions<'a>(
        &'a self,
        bytes: &'a [u8],
        mut count: u64,
    ) -> impl Iterator<Item = Result<Version>> + 'a {
        let mut decoder = Decoder(bytes);
        std::iter::from_fn(move || {
            if decoder.is_empty() {
                return None;
            }
            count = count.checked_sub(1)?;
            Some(Version::decode(&mut decoder, count, |stage| self.published_at(stage)))
        })
    }

    #[inline]
    pub(super) fn published_at(&self, stage: StageId) -> Result<TxTime> {
        match self.last_stage.get() {
            Some((last, tx)) if last == stage => Ok(tx),
            _ => self.look_up_stage(stage),
        }
    }

    fn look_up_stage(&self, stage: StageId) -> Result<TxTime> {
        let known = self.stages.borrow().get(&stage).copied();
        let tx = known.map_or_else(|| stage.time(self.snapshot), Ok)?;
        self.stages.borrow_mut().insert(stage, tx);
        self.last_stage.set(Some((stage, tx)));
        Ok(tx)
    }
}

fn decode_slot(value: &Option<Value<'_>>) -> Result<Option<Slot>> {
    // An erased id has an entry with no slot in it.
    value
        .as_deref()
        .filter(|value| !value.is_empty())
        .map(|value| Slot::decode(&mut Decoder(value)))
        .transpose()
}
