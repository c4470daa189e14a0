//! Applies one batch of rows, and of withdrawals, inside one transaction.
//!
//! Each id's rows are given the release's dates and go to its [`Claim`], which works out what to write. A row that the
//! graph refuses becomes a dead letter, and the id then keeps what it had. The counts of all steps are added up in a
//! [`Tally`].

use std::borrow::Cow;

use roaring::RoaringTreemap;
use smallvec::SmallVec;
use telha_contracts::Reason;

use super::before::{Before, Spoken};
use super::claim::{Claim, Revision, Saying};
use super::grouping::too_long_a_history;
use super::start_record::StartRecords;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::stack::Statement;
use crate::graph::stage::Stage;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{
    Addition, Commit, Draft, Handle, Head, Hooks, Id, Marks, Origin, Reader, Slot, StageId, Validity,
    Version, labels_of,
};
use crate::ingest::finish::{Change, Outcome};
use crate::ingest::letters::Letter;
use crate::ingest::moves::Move;
use crate::ingest::release::{Intent, Kind, Terms};
use crate::store::Snapshot;
use crate::time::{Span, ValidTime};

const HELD: &str = "another row with this key was set aside, so the record keeps what it had";
const START_HELD: &str =
    "the record that it starts from was set aside, and keeps the relationships that it had";
/// Reading a version's times costs this many times less than reading an entry.
const TIMES_PER_ENTRY: usize = 4;
/// Likewise for a link to pass one of its record's statements, which are in memory.
const STATEMENTS_PER_ENTRY: usize = 32;

/// The counts and slots of one step, or the sum of several.
#[derive(Default)]
pub struct Tally {
    pub outcome: Outcome,
    pub spoken: Spoken,
    /// Of one step. They are stored as they come, and not added up.
    pub moves: Vec<Move>,
}

impl Tally {
    pub fn absorb(&mut self, other: Self) {
        self.outcome.absorb(other.outcome);
        self.spoken.absorb(other.spoken);
    }
}

/// The ids that a publication has no row for, beside those that it has.
pub struct Unsaid {
    pub slots: RoaringTreemap,
    said: RoaringTreemap,
    held: RoaringTreemap,
}

impl Unsaid {
    pub fn after(before: &Before, tally: &Tally) -> Self {
        let spoken = &tally.spoken;
        Self { slots: before.unsaid(spoken), said: spoken.said.clone(), held: &spoken.held | &before.kept }
    }
}

pub struct Step<'b, 'a> {
    before: &'b Before,
    pub commit: Commit<'a>,
    pub tally: Tally,
    /// For the work on stored histories, which the size of the rows does not foretell.
    pub budget: Budget,
    /// The rows that a staged step leaves for another, since that budget is spent. None is of a new record.
    pub deferred: Vec<Draft>,
    start_records: StartRecords,
}

impl<'b, 'a> Step<'b, 'a> {
    /// Begins a commit and writes `rows`, in which nodes come before edges and the rows of one id
    /// stand together, in the order of the file.
    pub fn begin(
        snapshot: &'a dyn Snapshot,
        clock: &Clock,
        hooks: &Hooks,
        stage: Option<StageId>,
        before: &'b Before,
        rows: &[&'a Draft],
    ) -> Result<Self> {
        let ids = rows.iter().flat_map(|row| row.ends.into_iter().flatten().chain([row.id]));
        Self::begin_loading(snapshot, clock, hooks, stage, before, rows, ids)
    }

    /// Any id of the rows that is not among `ids` must be new.
    pub fn begin_loading(
        snapshot: &'a dyn Snapshot,
        clock: &Clock,
        hooks: &Hooks,
        stage: Option<StageId>,
        before: &'b Before,
        rows: &[&'a Draft],
        ids: impl IntoIterator<Item = Id>,
    ) -> Result<Self> {
        let labels = labels_of(rows.iter().copied())?;
        let mut commit = Commit::begin(snapshot, clock, stage, labels.iter().copied(), ids)?;
        commit.takes_away = matches!(before.placing.intent, Intent::Removal | Intent::Deletion);
        commit.check_clock()?;
        commit.reserve(rows.len());
        let (tally, deferred, start_records) = Default::default();
        let mut step = Self { before, commit, tally, budget: Budget::STEP, deferred, start_records };
        for rows in rows.chunk_by(|left, right| (left.id, left.kind()) == (right.id, right.kind())) {
            let may_wait = || rows[0].ends.is_some() || step.commit.find(rows[0].id).is_some();
            if stage.is_some() && step.budget.is_spent() && may_wait() {
                step.deferred.extend(rows.iter().copied().cloned());
                continue;
            }
            step.state(hooks, rows)?;
        }
        Ok(step)
    }

    pub fn staged(
        snapshot: &'a dyn Snapshot,
        stage: &Stage,
        before: &'b Before,
        rows: &[&'a Draft],
    ) -> Result<Self> {
        Self::begin(snapshot, &stage.clock, &stage.hooks, Some(stage.id), before, rows)
    }

    /// A row with the release's dates where it has none, and the entity that it writes to. A row that ends as it
    /// starts says nothing.
    fn place(&mut self, hooks: &Hooks, row: &'a Draft) -> Result<Option<(Statement<'a>, Handle)>> {
        // First, so that no other fault has such a row quoted in its letter.
        row.ends.into_iter().flatten().chain([row.id]).try_for_each(|id| self.commit.check_not_erased(id))?;
        if self.starts_from_held(row) {
            return Err(Error::input(START_HELD));
        }
        let (terms, tx) = (&self.before.placing.terms, self.commit.tx());
        let stamp = self.before.stamp(tx);
        let start = row.validity.start.unwrap_or(match terms.kind {
            Kind::From(start) => start,
            _ => ValidTime(stamp.date().0),
        });
        let end = row.validity.end.or(terms.valid_to);
        if end == Some(start) {
            // Nothing is written, but the row's text stays in the source.
            self.commit.check_not_erased(row.id)?;
            self.tally.outcome.rejected.note_unwritten(row.id, row.ends);
            return Ok(None);
        }
        let span = self.commit.span(Validity { start: Some(start), end })?;
        row.source_time.map_or(Ok(()), |time| time.check_not_ahead(tx.0))?;
        // A release cannot have known anything later than its own date.
        let source_time = row.source_time.into_iter().chain(terms.date).min();
        if row.ends.is_none() {
            self.commit.admit(hooks, &row.body, &[])?;
        }
        // A start that a worker has copied from the options is not the row's own, which the next snapshot would correct.
        let own_start =
            row.validity.start.filter(|_| !(terms.has_outside_worker && terms.kind == Kind::From(start)));
        let marks = Marks { first_tx: stamp.first_tx, ..Marks::stated(own_start) };
        let origin = Origin::Source(self.before.source);
        let version = Version { number: 0, tx, span, source_time, deleted: false, origin, marks };
        Ok(Some((Statement::new(version, Some(&row.body)), self.commit.place(row)?)))
    }

    /// A record that keeps what it had keeps its relationships too.
    fn starts_from_held(&self, row: &Draft) -> bool {
        let (kept, held) = (&self.before.kept, &self.tally.spoken.held);
        let record = row
            .ends
            .filter(|_| !(kept.is_empty() && held.is_empty()))
            .and_then(|[from, _]| self.commit.find(from));
        let slot = record.map(|record| self.commit.entity(record).slot.0);
        self.before.placing.intent == Intent::Load
            && slot.is_some_and(|slot| kept.contains(slot) || held.contains(slot))
    }

    fn set_aside(&mut self, row: &Draft, letter: Letter) {
        self.tally.outcome.rejected.note(&letter, row.ends);
        // In a table, a link is part of its record's row, which has a letter already.
        if letter.reason != START_HELD || self.before.placing.terms.has_outside_worker {
            self.tally.outcome.set_aside.push(letter);
        }
    }

    fn state(&mut self, hooks: &Hooks, rows: &[&'a Draft]) -> Result<()> {
        let (mut usable, mut placed, mut has_refused) = (SmallVec::<[_; 1]>::new(), None, false);
        for &row in rows {
            let letter = match self.place(hooks, row) {
                Ok(None) => continue,
                Ok(Some((statement, handle))) => {
                    usable.push((statement, row));
                    placed = Some(handle);
                    continue;
                }
                Err(error) => match error.reason() {
                    Reason::InputInvalid
                    | Reason::NotFound
                    | Reason::AlreadyExists
                    | Reason::PolicyViolation => Letter::of(row, error.to_string())?,
                    Reason::Erased => Letter::for_erased(row)?,
                    _ => return Err(error),
                },
            };
            self.set_aside(row, letter);
            has_refused = true;
        }
        let handle = placed.or_else(|| self.commit.find(rows[0].id));
        let slot = handle.map(|handle| self.commit.entity(handle).slot);
        if let Some(slot) = slot.filter(|slot| self.before.holds(*slot, has_refused)) {
            self.tally.spoken.held.insert(slot.0);
            return usable
                .iter()
                .try_for_each(|(_, row)| Letter::of(row, HELD).map(|one| self.set_aside(row, one)));
        }
        let id = rows[0].id.into();
        let Some((handle, slot)) = placed.zip(slot) else {
            self.tally.spoken.strangers.extend(has_refused.then_some(id));
            return Ok(());
        };
        self.tally.spoken.met.extend(self.before.strangers.get(&id));
        self.tally.spoken.said.insert(slot.0);
        self.write(handle, &mut usable).map_err(|error| match error.reason() {
            Reason::LimitExceeded => too_long_a_history(rows[0], error),
            _ => error,
        })
    }

    fn write(&mut self, handle: Handle, usable: &mut [(Statement<'a>, &'a Draft)]) -> Result<()> {
        // The later date wins, and then the later start, so the order of a history's rows does not matter.
        usable.sort_by_key(|(one, _)| {
            (one.version.source_time.is_none(), one.version.recorded_at(), one.span().start)
        });
        let record = self.start_records.of(&mut self.commit, handle, self.before)?;
        if self.commit.entity(handle).head.is_none()
            && self.before.is_newest()
            && record.changed_at != Some(self.commit.now())
            && record.statements.len() < 2
            && usable.iter().all(|(_, row)| !row.is_superseded)
        {
            for &(statement, row) in &*usable {
                let Version { span, source_time, deleted, origin, marks, .. } = statement.version;
                let body = Cow::Borrowed(&row.body[..]);
                self.commit.append(handle, Addition { span, source_time, deleted, origin, marks, body })?;
            }
            self.tally.outcome.count(Change::Added);
            return Ok(());
        }
        let rows = |is_superseded: bool| {
            usable
                .iter()
                .filter(move |(_, row)| row.is_superseded == is_superseded)
                .map(|(statement, _)| *statement)
        };
        let statements = SmallVec::<[_; 1]>::from_iter(rows(false));
        self.budget.spend(record.statements.len() / STATEMENTS_PER_ENTRY, 0);
        let mut claim = Claim::read(&self.commit, handle, self.before, record)?;
        claim.superseded.extend(rows(true));
        if let Terms { kind: Kind::History, date: None, is_as_of_now: false, corrects: false, .. } =
            self.before.placing.terms
            && self.before.placing.intent == Intent::Load
        {
            claim.check_first_start(&statements, usable[0].1)?;
        }
        let revision = claim.revise(Saying::Rows(&statements), &mut self.tally.moves)?;
        self.commit.append_planned(handle, &revision.rewrite.versions)?;
        self.count(handle, revision);
        let entity = self.commit.entity(handle);
        let beyond_rows = entity.added.iter().skip(usable.len());
        beyond_rows.for_each(|added| self.budget.spend_versions(1, added.body.len()));
        self.budget.spend(entity.head.as_ref().map_or(0, |head| head.count as usize) / TIMES_PER_ENTRY, 0);
        Ok(())
    }

    fn count(&mut self, handle: Handle, Revision { change, rewrite, row_dates }: Revision<'_>) {
        let entity = self.commit.entity(handle);
        change.into_iter().for_each(|change| self.tally.outcome.count(change));
        self.tally.outcome.overridden.extend(rewrite.has_overridden.then_some(entity.slot.0));
        self.tally.spoken.row_dates.extend(row_dates);
        let placing = &self.before.placing;
        if !rewrite.versions.is_empty() && (placing.replaced.is_some() || !placing.is_newest()) {
            self.tally.spoken.revised.insert(entity.slot.0);
        }
    }

    /// Goes through some of the ids that have no row, as a step of [`walker::ids`].
    pub fn withdraw(&mut self, unsaid: &Unsaid, place: &mut Place, budget: &mut Budget) -> Result<bool> {
        let (reader, mut later) = (Reader::new(self.commit.reader.snapshot), unsaid.slots.iter());
        later.advance_to(place.slot.0);
        walker::ids(walker::heads(&reader, later.map(Slot)), place, budget, |head, progress, budget| {
            budget.spend(head.count as usize, 0);
            if head.ends().is_some_and(|[from, _]| unsaid.held.contains(from.slot.0)) {
                self.tally.spoken.held.insert(head.slot.0);
                return Ok(None);
            }
            let is_spoken_of = match self.before.placing.intent {
                Intent::Removal => false,
                _ if !self.before.placing.terms.is_partial => true,
                _ => head.ends().is_some_and(|[from, _]| unsaid.said.contains(from.slot.0)),
            };
            let handle = self.commit.load(head)?;
            let saying = if is_spoken_of { Saying::Rows(&[]) } else { Saying::Nothing };
            let record = self.start_records.of(&mut self.commit, handle, self.before)?;
            let revision =
                Claim::read(&self.commit, handle, self.before, record)?.revise(saying, &mut Vec::new())?;
            let next = self.append_some(handle, &revision.rewrite.versions, progress, budget)?;
            if next.is_none() {
                self.count(handle, revision);
                if is_spoken_of && self.before.placing.terms.is_partial {
                    self.tally.spoken.said.insert(self.commit.entity(handle).slot.0);
                }
            }
            Ok(next)
        })
    }

    /// Appends planned versions while the budget lasts. Each step plans the id afresh, so `progress` holds the plan's
    /// length beside how much of it is done. If the length has changed, the id is started again.
    fn append_some(
        &mut self,
        handle: Handle,
        planned: &[Statement<'_>],
        progress: u64,
        budget: &mut Budget,
    ) -> Result<Option<u64>> {
        const AT_ONCE: usize = 16;
        let mut done = progress as u32 as usize;
        if progress > 0 && progress >> 32 != planned.len() as u64 {
            done = self.commit.unstage(handle).map(|_| 0)?;
        }
        for some in planned[done..].chunks(AT_ONCE) {
            let earlier = self.commit.entity(handle).added.len();
            self.commit.append_planned(handle, some)?;
            let added = &self.commit.entity(handle).added[earlier..];
            added.iter().for_each(|added| budget.spend_versions(1, added.body.len()));
            done += some.len();
            if budget.is_spent() && done < planned.len() {
                return Ok(Some((planned.len() as u64) << 32 | done as u64));
            }
        }
        Ok(None)
    }

    /// Stages again an id that others wrote meanwhile. The source's edits are the same, but what must be restated
    /// above them and what its withdrawals uncover may not be.
    pub fn redo(&mut self, head: Head<'a>, budget: &mut Budget) -> Result<()> {
        let handle = self.commit.load(head)?;
        let (tx, staged) = (self.commit.tx(), self.commit.unstage(handle)?);
        if staged.is_empty() {
            return Ok(());
        }
        staged.iter().for_each(|staged| budget.spend_versions(2, 2 * staged.body.len()));
        let edits =
            staged.iter().filter(|staged| !staged.version.marks.is_restatement).filter_map(|staged| {
                let start = if staged.version.starts_at_commit() {
                    ValidTime(tx.0)
                } else {
                    staged.version.span.start
                };
                let span = Span::new(start, staged.version.span.end).ok()?;
                Some(Statement::new(Version { tx, span, ..staged.version }, Some(&staged.body)))
            });
        let rewrite =
            Claim::read(&self.commit, handle, self.before, Default::default())?.plan(edits.collect());
        self.tally
            .outcome
            .overridden
            .extend(rewrite.has_overridden.then_some(self.commit.entity(handle).slot.0));
        self.commit.append_planned(handle, &rewrite.versions)
    }
}
