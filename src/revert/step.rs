//! One transaction's share of a revert, and the end of the last.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use telha_contracts::Reason;
use telha_contracts::v1::RevertConflict;

use super::plan::Plan;
use crate::clock::Clock;
use crate::error::{Error, Result, Signal, quoted};
use crate::graph::revert::{Conflict, Reversal, Undo};
use crate::graph::stage::Stage;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{Body, Commit, Handle, Head, Hooks, Kind, Reader, Slot, State};
use crate::ingest::reverting::{Remedy, RemovalNotes, Reverted, StartRecords};
use crate::ingest::source::Source;
use crate::jobs::{Completion, Job, JobWriter};
use crate::limits;
use crate::store::{Snapshot, Space, Transaction};

/// Reading a version's times costs this many times less than reading an entry.
const TIMES_PER_ENTRY: usize = 4;
const CONFLICTS_IN_AN_ERROR: usize = 5;

/// What the steps so far have found.
#[derive(Clone, Default)]
pub struct Tally {
    pub changed: RoaringTreemap,
    /// The first few.
    pub conflicts: Vec<RevertConflict>,
    pub conflict_count: u64,
    /// By source, how many of its ids change.
    changes: BTreeMap<u64, u64>,
    /// The sources that have written since to ids that the order's labels take in, and to ids that they leave out.
    inside: BTreeSet<u64>,
    outside: BTreeSet<u64>,
    removal: RemovalNotes,
}

/// A job's `stats_json`.
#[derive(Default, Serialize, Deserialize)]
pub struct Stats {
    pub records: u64,
    pub relationships: u64,
    /// The ids of the first few.
    pub sources: Vec<String>,
}

impl Tally {
    fn conflict(&mut self, conflict: RevertConflict) {
        self.conflict_count += 1;
        self.conflicts.extend((self.conflicts.len() < limits::EXAMPLES_PER_REPORT).then_some(conflict));
    }

    pub fn check_no_conflict(&self) -> Result<()> {
        if self.conflicts.is_empty() {
            return Ok(());
        }
        let listed =
            Vec::from_iter(self.conflicts.iter().take(CONFLICTS_IN_AN_ERROR).map(|one| &*one.message));
        let more = if self.conflicts.len() > listed.len() { "; and more" } else { "" };
        Err(Error::new(Reason::StateConflict, format!("nothing was reverted: {}{more}", listed.join("; ")))
            .guidance("Revert the later commits first. A revert that is not confirmed lists the conflicts."))
    }

    /// The sources that the revert changes, once all ids have been gone through. The others' conflicts are noted.
    pub fn remedies(
        &mut self,
        snapshot: &dyn Snapshot,
        space: Space,
        plan: &Plan,
    ) -> Result<Vec<(Source, Remedy)>> {
        let mut numbers = self.inside.clone();
        numbers.extend(plan.sources.keys().filter(|_| plan.order.labels.is_empty()));
        let mut remedies = Vec::new();
        for number in numbers {
            let source = Source::get(snapshot, number)?;
            let remedy = Remedy::find(snapshot, space, &source, &plan.order.undone())?;
            if plan.sources.get(&number).and_then(Option::as_ref).is_some_and(|chosen| *chosen != remedy) {
                return Err(Signal::MustWait.into());
            }
            let why = match remedy {
                Remedy::Nothing => continue,
                Remedy::Refuse(why) => why,
                _ if self.outside.contains(&number) => {
                    "has also loaded other labels since, and its releases are undone whole".into()
                }
                remedy => {
                    remedies.push((source, remedy));
                    continue;
                }
            };
            // By its id, since a failed job's words would outlast the erasure of its name.
            let message = format!("the source {} {why}", source.id);
            self.conflict(RevertConflict { id: source.id.text(), message, ..Default::default() });
        }
        Ok(remedies)
    }

    pub fn stats(&self, remedies: &[(Source, Remedy)]) -> Stats {
        let records = self.changed.rank(Kind::Record.slots().end.0 - 1);
        let sources = remedies.iter().take(limits::EXAMPLES_PER_REPORT).map(|(source, _)| source.id.text());
        Stats { records, relationships: self.changed.len() - records, sources: sources.collect() }
    }
}

pub struct Step<'p, 'a> {
    plan: &'p Plan,
    hooks: &'p Hooks,
    stage: Option<&'p Stage>,
    has_policies: bool,
    pub commit: Commit<'a>,
    start_records: StartRecords,
    pub tally: &'p mut Tally,
}

impl<'p, 'a> Step<'p, 'a> {
    pub fn begin(
        snapshot: &'a dyn Snapshot,
        (clock, hooks): (&Clock, &'p Hooks),
        stage: Option<&'p Stage>,
        plan: &'p Plan,
        tally: &'p mut Tally,
    ) -> Result<Self> {
        let commit = Commit::begin(snapshot, clock, stage.map(|stage| stage.id), [], [])?;
        commit.check_clock()?;
        Ok(Self {
            plan,
            hooks,
            stage,
            has_policies: State::read(snapshot)?.account.has_policies,
            commit,
            start_records: StartRecords::default(),
            tally,
        })
    }

    /// Goes through some of these ids, as a step of [`walker::ids`].
    pub fn walk(&mut self, slots: &RoaringTreemap, place: &mut Place, budget: &mut Budget) -> Result<bool> {
        let (reader, mut later) = (Reader::new(self.commit.reader.snapshot), slots.iter());
        later.advance_to(place.slot.0);
        let heads = walker::heads(&reader, later.map(Slot));
        walker::ids(heads, place, budget, |head, done, budget| self.visit(head, done, budget))
    }

    /// Appends an id's versions, of which `done` are staged already. Each step plans the id afresh. If somebody has
    /// written it between two, the stage's catching up starts it again.
    pub fn visit(&mut self, head: Head<'a>, done: u64, budget: &mut Budget) -> Result<Option<u64>> {
        let (slot, order, handle) = (head.slot, &self.plan.order, self.commit.load(head.clone())?);
        if done == 0 && self.stage.is_some() && !self.commit.unstage_some(handle, budget)? {
            return Ok(Some(0));
        }
        budget.spend(head.count as usize / TIMES_PER_ENTRY, 0);
        let was_changed = self.tally.changed.remove(slot.0);
        if !order.is_single && !self.select(&head)? {
            return Ok(None);
        }
        let removed;
        let undo = match &self.plan.removal {
            Some(removal) => {
                removed = removal.plan(
                    &mut self.commit,
                    handle,
                    &mut self.start_records,
                    &mut self.tally.removal,
                )?;
                if removed.is_empty() {
                    return Ok(None);
                }
                Undo::Release(order.tx, removal.source(), &removed)
            }
            None if order.is_single => Undo::Commit(order.tx),
            None => Undo::After(order.tx),
        };
        let reversal = match Reversal::plan(&self.commit, handle, undo)? {
            Ok(reversal) if reversal.is_empty() => return Ok(None),
            Ok(reversal) => reversal,
            Err(conflict) => return self.note_conflict(handle, conflict).map(|()| None),
        };
        if done == 0 && self.has_policies && slot.kind() == Kind::Record {
            reversal.admit(&mut self.commit, handle, self.hooks).map_err(|error| match error.reason() {
                Reason::PolicyViolation => error
                    .within(format_args!("{} as it was", head.id()))
                    .guidance("A revert changes no policy. Set one that allows the earlier values first."),
                _ => error,
            })?;
        }
        self.tally.changed.insert(slot.0);
        for source in BTreeSet::from_iter(reversal.sources().filter(|_| !was_changed)) {
            *self.tally.changes.entry(source).or_default() += 1;
        }
        Ok(reversal.append(&mut self.commit, handle, done as usize, budget)?.map(|next| next as u64))
    }

    /// Whether the order's labels take in an id. Notes which sources have written it since.
    fn select(&mut self, head: &Head<'_>) -> Result<bool> {
        let is_selected = self.plan.selects(&self.commit.reader, head)?;
        let versions = self.plan.undone_versions(&self.commit.reader, head)?.into_iter();
        let news = versions.filter(|version| !version.marks.is_restatement || version.marks.is_restored);
        let sources = if is_selected { &mut self.tally.inside } else { &mut self.tally.outside };
        sources.extend(news.filter_map(|version| version.origin.source()).map(u64::from));
        Ok(is_selected)
    }

    fn note_conflict(&mut self, handle: Handle, Conflict { tx, properties }: Conflict) -> Result<()> {
        let (id, first) = (self.commit.entity(handle).id, self.commit.body(handle, 0)?);
        let label = quoted(Body::decode(&first)?.label_names().next().unwrap_or_default());
        let message = match Vec::from_iter(properties.iter().map(|path| quoted(path))).join(", ") {
            none if none.is_empty() => format!("the {label} {id} was also written at {tx}"),
            paths => format!("{paths} of the {label} {id} was also written at {tx}"),
        };
        let properties =
            properties.iter().map(|path| path[..path.floor_char_boundary(limits::PATH_BYTES)].to_owned());
        let (properties, tx_time) = (properties.collect(), Some(tx.0.cast_unsigned()));
        self.tally.conflict(RevertConflict { id: id.text(), properties, tx_time, message });
        Ok(())
    }

    /// Writes a step that is not the last, or one that is only rehearsed.
    pub fn write(self, transaction: &mut Transaction<'_>) -> Result<()> {
        match self.stage {
            Some(stage) => stage.write(transaction, self.commit, false).map(drop),
            None => self.commit.finish(transaction, self.hooks).map(drop),
        }
    }

    /// Makes the revert's commit, takes the sources back with it, and completes the job.
    pub fn publish(
        self,
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        mut job: Job,
        remedies: Vec<(Source, Remedy)>,
    ) -> Result<()> {
        let Self { plan, hooks, stage, mut commit, tally, .. } = self;
        commit.attribute(&job.attribution);
        commit.is_listed_if_idle = true;
        let tx = commit.tx();
        match stage {
            Some(stage) => stage.write(transaction, commit, true).map(drop)?,
            None => commit.finish(transaction, hooks).map(drop)?,
        }
        let stats_json = serde_json::to_vec(&tally.stats(&remedies)).map_err(Error::internal)?;
        let removal = plan.removal.as_ref().map(|removal| (removal, &tally.removal));
        let reverted = Reverted { jobs, job: job.id, tx, removal };
        for (source, remedy) in remedies {
            let changes = tally.changes.get(&source.number).copied().unwrap_or(0);
            reverted.publish(transaction, source, &remedy, changes)?;
        }
        jobs.complete(transaction, &mut job, Completion { stats_json, tx_time: Some(tx) })
    }
}
