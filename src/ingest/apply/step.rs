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
use super::claim::{Claim, Saying};
use super::grouping::too_long_a_history;
use crate::clock::Clock;
use crate::error::Result;
use crate::graph::stack::{Rewrite, Statement};
use crate::graph::stage::Stage;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{
    Addition, Commit, Draft, Handle, Head, Hooks, Marks, Origin, Reader, Slot, StageId, Validity, Version,
    labels_of,
};
use crate::ingest::finish::{Change, Outcome};
use crate::ingest::letters::Letter;
use crate::ingest::moves::Move;
use crate::ingest::release::{Intent, Kind, Terms};
use crate::store::Snapshot;
use crate::time::{Span, ValidTime};

const HELD: &str = "another row with this key was set aside, so the record keeps what it had";
/// Reading a version's times costs this many times less than reading an entry.
const TIMES_PER_ENTRY: usize = 4;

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
        self.spoken.said |= other.spoken.said;
        self.spoken.held |= other.spoken.held;
        self.spoken.revised |= other.spoken.revised;
    }
}

/// The ids that a publication has no row for, beside those that it has.
pub struct Unsaid {
    pub slots: RoaringTreemap,
    said: RoaringTreemap,
}

impl Unsaid {
    pub fn after(before: &Before, tally: &Tally) -> Self {
        Self { slots: before.unsaid(&tally.spoken), said: tally.spoken.said.clone() }
    }
}

pub struct Step<'b, 'a> {
    before: &'b Before,
    pub commit: Commit<'a>,
    pub tally: Tally,
    /// For the work on stored histories, which the size of the rows does not foretell.
    pub budget: Budget,
    /// The rows that a staged step leaves for another, since that budget is spent. Their ids exist already.
    pub deferred: Vec<Draft>,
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
        let labels = labels_of(rows.iter().copied())?;
        let ids = rows.iter().flat_map(|row| row.ends.into_iter().flatten().chain([row.id]));
        let commit = Commit::begin(snapshot, clock, stage, labels.iter().copied(), ids)?;
        commit.check_clock()?;
        let mut step =
            Self { before, commit, tally: Tally::default(), budget: Budget::STEP, deferred: Vec::new() };
        for rows in rows.chunk_by(|left, right| (left.id, left.kind()) == (right.id, right.kind())) {
            if stage.is_some() && step.budget.is_spent() && step.commit.find(rows[0].id).is_some() {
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

    fn set_aside(&mut self, row: &Draft, letter: Letter) {
        self.tally.outcome.rejected.note(&letter, row.ends);
        self.tally.outcome.set_aside.push(letter);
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
        let Some(handle) = placed.or_else(|| self.commit.find(rows[0].id)) else { return Ok(()) };
        let slot = self.commit.entity(handle).slot;
        if self.before.holds(slot, has_refused) {
            self.tally.spoken.held.insert(slot.0);
            return usable
                .iter()
                .try_for_each(|(_, row)| Letter::of(row, HELD).map(|one| self.set_aside(row, one)));
        }
        if usable.is_empty() {
            return Ok(());
        }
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
        let changed_at = self.change_of_start(handle)?;
        if self.commit.entity(handle).head.is_none()
            && self.before.is_newest()
            && changed_at != Some(self.commit.now())
        {
            for &(statement, row) in &*usable {
                let Version { span, source_time, deleted, origin, marks, .. } = statement.version;
                let body = Cow::Borrowed(&row.body[..]);
                self.commit.append(handle, Addition { span, source_time, deleted, origin, marks, body })?;
            }
            self.tally.outcome.count(Change::Added);
            return Ok(());
        }
        let statements = SmallVec::<[_; 1]>::from_iter(usable.iter().map(|(statement, _)| *statement));
        let claim = Claim::read(&self.commit, handle, self.before)?;
        if let Terms { kind: Kind::History, date: None, corrects: false, .. } = self.before.placing.terms
            && self.before.placing.intent == Intent::Load
        {
            claim.check_first_start(&statements, usable[0].1)?;
        }
        let (change, rewrite) = claim.revise(Saying::Rows(&statements, changed_at), &mut self.tally.moves)?;
        self.commit.append_planned(handle, &rewrite.versions)?;
        self.count(handle, change, &rewrite);
        let entity = self.commit.entity(handle);
        let beyond_rows = entity.added.iter().skip(usable.len());
        beyond_rows.for_each(|added| self.budget.spend_versions(1, added.body.len()));
        self.budget.spend(entity.head.as_ref().map_or(0, |head| head.count as usize) / TIMES_PER_ENTRY, 0);
        Ok(())
    }

    fn count(&mut self, handle: Handle, change: Option<Change>, rewrite: &Rewrite<'_>) {
        let entity = self.commit.entity(handle);
        change.into_iter().for_each(|change| self.tally.outcome.count(change));
        self.tally.outcome.overridden += u64::from(rewrite.has_overridden);
        let placing = &self.before.placing;
        if !rewrite.versions.is_empty() && (placing.replaced.is_some() || !placing.is_newest()) {
            self.tally.spoken.revised.insert(entity.slot.0);
        }
    }

    /// For a relationship in an extract: when this publication changes the record that it starts from, if it does.
    fn change_of_start(&mut self, handle: Handle) -> Result<Option<ValidTime>> {
        let is_extract = self.before.placing.terms.kind == Kind::Extract;
        let Some([from, _]) = self.commit.entity(handle).ends.filter(|_| is_extract) else { return Ok(None) };
        let record = match self.commit.find(from.id) {
            Some(record) => Some(record),
            None => self.commit.load_slots(&[from.slot])?.pop(),
        };
        let versions = record.map(|record| self.commit.unpublished(record)).transpose()?.unwrap_or_default();
        let own = versions.iter().filter(|one| one.origin == Origin::Source(self.before.source));
        let rows = own.filter(|one| !one.marks.is_restatement && !one.marks.is_echo);
        Ok(rows.map(|row| if row.starts_at_commit() { self.commit.now() } else { row.span.start }).min())
    }

    /// Goes through some of the ids that have no row, as a step of [`walker::ids`].
    pub fn withdraw(&mut self, unsaid: &Unsaid, place: &mut Place, budget: &mut Budget) -> Result<bool> {
        let (reader, mut later) = (Reader::new(self.commit.reader.snapshot), unsaid.slots.iter());
        later.advance_to(place.slot.0);
        walker::ids(walker::heads(&reader, later.map(Slot)), place, budget, |head, progress, budget| {
            budget.spend(head.count as usize, 0);
            let is_spoken_of = match self.before.placing.intent {
                Intent::Removal => false,
                _ if !self.before.placing.terms.is_partial => true,
                _ => head.ends().is_some_and(|[from, _]| unsaid.said.contains(from.slot.0)),
            };
            let handle = self.commit.load(head)?;
            let saying =
                if is_spoken_of { Saying::Rows(&[], self.change_of_start(handle)?) } else { Saying::Nothing };
            let (change, rewrite) =
                Claim::read(&self.commit, handle, self.before)?.revise(saying, &mut Vec::new())?;
            let next = self.append_some(handle, &rewrite.versions, progress, budget)?;
            if next.is_none() {
                self.count(handle, change, &rewrite);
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
        let rewrite = Claim::read(&self.commit, handle, self.before)?.plan(edits.collect());
        self.commit.append_planned(handle, &rewrite.versions)
    }
}
