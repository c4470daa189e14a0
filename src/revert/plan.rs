//! Which ids and sources a revert concerns.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use telha_contracts::Reason;

use crate::clock::Clock;
use crate::error::{Error, Result, quoted};
use crate::graph::stage::CatchUp;
use crate::graph::walker::Walker;
use crate::graph::{Head, Kind, Known, Label, LabelId, Reader, Slot, State, Version};
use crate::ingest::reverting::{self, Remedy, Removal};
use crate::ingest::source::Source;
use crate::store::Snapshot;
use crate::time::TxTime;

const COMMITS_AT_ONCE: usize = 2_500;
const SLOTS_AT_ONCE: usize = 250_000;

/// What a caller has asked for. It is the payload of the job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub tx: TxTime,
    /// The commit at `tx` is to be undone, and not all after it.
    pub is_single: bool,
    pub labels: Vec<String>,
}

impl Order {
    /// The times of the commits to undo.
    pub fn undone(&self) -> RangeInclusive<TxTime> {
        if self.is_single { self.tx..=self.tx } else { TxTime(self.tx.0 + 1)..=TxTime::MAX }
    }
}

pub struct Plan {
    pub order: Order,
    /// At least the ids that change, of those that were written by `seen`.
    pub slots: RoaringTreemap,
    pub seen: TxTime,
    /// False if it was given up before all of the log was read.
    pub is_whole: bool,
    pub catch_up: CatchUp,
    /// By number, those that have published within the undone commits. For one commit, each has the remedy that
    /// `slots` and `removal` were chosen for.
    pub sources: BTreeMap<u64, Option<Remedy>>,
    pub removal: Option<Removal>,
    /// The labels and types of the order.
    labels: Vec<LabelId>,
}

impl Plan {
    /// `goes_on` is asked after each part of the log.
    pub fn read(walker: Walker<'_>, clock: &Clock, order: Order, goes_on: impl Fn() -> bool) -> Result<Self> {
        let snapshot = walker.store.snapshot(walker.space)?;
        let state = State::read(&*snapshot)?;
        state.check_clock(clock.now_micros())?;
        state.account.check_not_lost(order.tx)?;
        state.check_not_vacated(order.tx, clock.now_micros())?;
        let labels = find_labels(&*snapshot, &order.labels)?;
        let slots = if order.is_single { slots_of(&*snapshot, order.tx)? } else { RoaringTreemap::new() };
        drop(snapshot);

        let sources = reverting::published_within(walker, &order.undone())?;
        let mut plan = Self {
            slots,
            seen: order.tx,
            is_whole: true,
            catch_up: CatchUp::since(&state),
            sources: sources.into_iter().map(|source| (source, None)).collect(),
            removal: None,
            labels,
            order,
        };
        if plan.order.is_single {
            plan.choose_remedies(walker)?;
            return Ok(plan);
        }
        walker.read((), |snapshot, (), _| {
            let (seen, slots, is_all) = written_after(snapshot, plan.seen)?;
            plan.slots |= slots;
            (plan.seen, plan.is_whole) = (seen, is_all);
            Ok(is_all || !goes_on())
        })?;
        Ok(plan)
    }

    fn choose_remedies(&mut self, walker: Walker<'_>) -> Result<()> {
        for (&number, chosen) in &mut self.sources {
            walker.interrupt.check()?;
            let snapshot = &*walker.store.snapshot(walker.space)?;
            let remedy =
                Remedy::find(snapshot, walker.space, &Source::get(snapshot, number)?, &self.order.undone())?;
            match remedy {
                Remedy::Remove { version, .. } => {
                    self.slots |= self.removal.insert(Removal::read(snapshot, number, version)?).slots();
                }
                // What would come of its ids is of no interest then.
                Remedy::Refuse(_) => self.slots.clear(),
                Remedy::Nothing | Remedy::Restore(_) => {}
            }
            *chosen = Some(remedy);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.is_whole && self.slots.is_empty() && self.sources.is_empty()
    }

    /// Its slots, with those that have been written since it was made. `None` if it would take long to find them all.
    pub fn slots_by_now(&self, snapshot: &dyn Snapshot) -> Result<Option<RoaringTreemap>> {
        if self.order.is_single {
            return Ok(Some(self.slots.clone()));
        }
        let (_, slots, is_all) = written_after(snapshot, self.seen)?;
        Ok((self.is_whole && is_all).then(|| slots | &self.slots))
    }

    /// Whether a write to this slot, made while the revert is staged, can change what the revert does.
    pub fn follows(&self, slot: Slot) -> bool {
        !self.order.is_single || self.slots.contains(slot.0)
    }

    /// Whether the order's labels take in an id.
    pub fn selects(&self, reader: &Reader<'_>, head: &Head<'_>) -> Result<bool> {
        if self.labels.is_empty() || self.labels.contains(&head.slot.home()) {
            return Ok(true);
        }
        let Some([from, to]) = head.ends() else { return reader.has_had_label(head.slot, &self.labels) };
        if reader.has_had_label(from.slot, &self.labels)? {
            return Ok(true);
        }
        let own = self.undone_versions(reader, head)?;
        if !own.iter().any(|version| version.deleted) || !reader.has_had_label(to.slot, &self.labels)? {
            return Ok(false);
        }
        let Some(target) = reader.heads(&[to.slot])?.pop() else { return Ok(false) };
        let deletions = self.undone_versions(reader, &target)?.into_iter().filter(|version| version.deleted);
        let times = Vec::from_iter(deletions.map(|deletion| deletion.tx));
        Ok(own.iter().any(|version| version.deleted && times.contains(&version.tx)))
    }

    /// Those of an id's published versions that came after the order's time.
    pub fn undone_versions(&self, reader: &Reader<'_>, head: &Head<'_>) -> Result<Vec<Version>> {
        let mut versions = Vec::new();
        reader.each_version_until(head, Known::LATEST.tx, |version| {
            versions.extend((version.tx > self.order.tx).then_some(version));
            version.tx > self.order.tx
        })?;
        Ok(versions)
    }
}

fn find_labels(snapshot: &dyn Snapshot, names: &[String]) -> Result<Vec<LabelId>> {
    let mut labels = Vec::new();
    for name in names {
        let earlier_count = labels.len();
        for kind in [Kind::Record, Kind::Relationship] {
            labels.extend(Label::read(snapshot, kind, name)?.map(|label| label.id));
        }
        if labels.len() == earlier_count {
            let message = format!("nothing has ever had the label or type {}", quoted(name));
            return Err(Error::new(Reason::NotFound, message));
        }
    }
    Ok(labels)
}

fn slots_of(snapshot: &dyn Snapshot, tx: TxTime) -> Result<RoaringTreemap> {
    let (mut commits, _) = Reader::new(snapshot).commits_after(TxTime(tx.0 - 1), 1, usize::MAX)?;
    match commits.pop_front().filter(|commit| commit.tx == tx) {
        None => Err(Error::new(Reason::NotFound, format!("no commit has the transaction time {tx}"))
            .guidance("Give a commit's time to the microsecond, as its reply or the history has it.")),
        Some(commit) if !commit.erased.is_empty() => Err(Error::new(
            Reason::Erased,
            format!("the commit at {tx} is an erasure, which cannot be undone"),
        )),
        Some(commit) => Ok(commit.slots),
    }
}

/// A part of the log after `tx`: its last time, the slots that it wrote, and whether it reaches the end.
fn written_after(snapshot: &dyn Snapshot, tx: TxTime) -> Result<(TxTime, RoaringTreemap, bool)> {
    let (commits, is_all) = Reader::new(snapshot).commits_after(tx, COMMITS_AT_ONCE, SLOTS_AT_ONCE)?;
    let last = commits.back().map_or(tx, |last| last.tx);
    Ok((last, commits.into_iter().fold(RoaringTreemap::new(), |slots, commit| slots | commit.slots), is_all))
}
