//! Applies one batch of rows, and of withdrawals, inside one transaction.
//!
//! Each id's rows go to its [`Claim`], which works out what to write. A row that the graph refuses becomes a dead
//! letter, and the id then keeps what it had. The counts of all steps are added up in a [`Tally`].

use std::num::NonZeroU64;

use roaring::RoaringTreemap;
use telha_contracts::Reason;

use super::claim::{Claim, Statement};
use super::grouping::too_long_a_history;
use crate::clock::Clock;
use crate::error::Result;
use crate::graph::codec::damaged;
use crate::graph::stage::Stage;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{
    Addition, Commit, Draft, Handle, Head, Hooks, Id, Origin, Reader, Slot, StageId, Version, labels_of,
};
use crate::ingest::finish::Outcome;
use crate::ingest::footprint::Footprint;
use crate::ingest::letters::Letter;
use crate::store::{Snapshot, Transaction};
use crate::time::{Span, ValidTime};

/// What the source said before this publication.
pub struct Before {
    source: NonZeroU64,
    pub footprint: Footprint,
    /// The slots of the footprint that have a row set aside now, and so stay as they are.
    kept: RoaringTreemap,
    is_answer: bool,
}

/// The counts and slots of one step, or the sum of several.
#[derive(Default)]
pub struct Tally {
    pub outcome: Outcome,
    pub said: RoaringTreemap,
    /// Those of `said` that stay as they were, since a row of theirs was refused.
    held: RoaringTreemap,
}

impl Before {
    pub fn read(snapshot: &dyn Snapshot, source: u64) -> Result<Self> {
        let source = NonZeroU64::new(source).ok_or_else(|| damaged("a source has no number"))?;
        let footprint = Footprint::read(snapshot, source.get())?;
        Ok(Self { source, footprint, kept: RoaringTreemap::new(), is_answer: false })
    }

    /// An answer's rows are those of the live version itself. They change only ids that it wrote, and withdraw none.
    pub fn expect_answer(&mut self) {
        self.is_answer = true;
    }

    pub fn keep(&mut self, snapshot: &dyn Snapshot, ids: &[Id]) -> Result<()> {
        let slots = Reader::new(snapshot).slots(ids.iter().copied())?;
        self.kept.extend(
            slots.into_iter().flatten().map(|slot| slot.0).filter(|slot| self.footprint.said.contains(*slot)),
        );
        Ok(())
    }

    /// The slots that the source spoke of, and speaks of no more.
    pub fn unsaid(&self, tally: &Tally) -> RoaringTreemap {
        if self.is_answer { RoaringTreemap::new() } else { &self.footprint.said - &self.kept - &tally.said }
    }

    /// Stores what the new version speaks of, for the next one to read.
    pub fn succeed(&self, transaction: &mut Transaction<'_>, tally: &Tally) -> Result<()> {
        let next = Footprint { said: &tally.said | &self.kept, held: &tally.held | &self.kept };
        if self.is_answer { Ok(()) } else { next.save(transaction, self.source.get(), &self.footprint) }
    }
}

impl Tally {
    pub fn absorb(&mut self, other: Self) {
        let (total, part) = (&mut self.outcome, other.outcome);
        total.added += part.added;
        total.changed += part.changed;
        total.unchanged += part.unchanged;
        total.withdrawn += part.withdrawn;
        total.set_aside.extend(part.set_aside);
        total.rejected.absorb(&part.rejected);
        self.said |= other.said;
        self.held |= other.held;
    }
}

pub struct Step<'b, 'a> {
    before: &'b Before,
    pub commit: Commit<'a>,
    pub tally: Tally,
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
        let mut step = Self {
            before,
            commit: Commit::begin(snapshot, clock, stage, labels.iter().copied(), ids)?,
            tally: Tally::default(),
        };
        step.commit.check_clock()?;
        rows.chunk_by(|left, right| (left.id, left.kind()) == (right.id, right.kind()))
            .try_for_each(|rows| step.state(hooks, rows))?;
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

    /// A row's span, and the entity that it writes to.
    fn place(&mut self, hooks: &Hooks, row: &Draft) -> Result<(Span, Handle)> {
        // First, so that no other fault has such a row quoted in its letter.
        row.ends.into_iter().flatten().chain([row.id]).try_for_each(|id| self.commit.check_not_erased(id))?;
        let span = self.commit.span(row.validity)?;
        if row.ends.is_none() {
            self.commit.admit(hooks, &row.body, &[])?;
        }
        Ok((span, self.commit.place(row)?))
    }

    fn set_aside(&mut self, row: &Draft, letter: Letter) {
        self.tally.outcome.rejected.note(&letter, row.ends);
        self.tally.outcome.set_aside.push(letter);
    }

    fn state(&mut self, hooks: &Hooks, rows: &[&'a Draft]) -> Result<()> {
        let mut statements = smallvec::SmallVec::<[Statement<'a>; 1]>::new();
        let mut placed = None;
        for row in rows {
            match self.place(hooks, row) {
                Ok((span, handle)) => {
                    statements.push((row, span));
                    placed = Some(handle);
                }
                Err(error)
                    if matches!(
                        error.reason(),
                        Reason::InputInvalid
                            | Reason::NotFound
                            | Reason::AlreadyExists
                            | Reason::PolicyViolation
                    ) =>
                {
                    self.set_aside(row, Letter::of(row, error.to_string())?);
                }
                Err(error) if error.reason() == Reason::Erased => {
                    self.set_aside(row, Letter::for_erased(row)?)
                }
                Err(error) => return Err(error),
            }
        }
        let Some(handle) = placed.or_else(|| self.commit.find(rows[0].id)) else { return Ok(()) };
        let slot = self.commit.entity(handle).slot;
        let was_said = self.before.footprint.said.contains(slot.0);
        if was_said || placed.is_some() {
            self.tally.said.insert(slot.0);
        }
        let stays = match self.before.is_answer {
            true => !was_said || self.before.footprint.held.contains(slot.0),
            false => was_said && (statements.len() < rows.len() || self.before.kept.contains(slot.0)),
        };
        if stays {
            self.tally.held.insert(slot.0);
        }
        if stays || placed.is_none() {
            return Ok(());
        }

        statements.sort_by_key(|(row, _)| (row.source_time.is_none(), row.source_time));
        let outcome = &mut self.tally.outcome;
        let has_changed = Claim::read(&mut self.commit, handle, self.before.source)?.replace(&statements);
        *match has_changed.map_err(|error| match error.reason() {
            Reason::LimitExceeded => too_long_a_history(rows[0], error),
            _ => error,
        })? {
            _ if !was_said => &mut outcome.added,
            true => &mut outcome.changed,
            false => &mut outcome.unchanged,
        } += 1;
        Ok(())
    }

    /// Withdraws some of `slots`, as a step of [`walker::ids`]. Inside an id, the place is a valid time.
    pub fn withdraw(
        &mut self,
        slots: &RoaringTreemap,
        place: &mut Place,
        budget: &mut Budget,
    ) -> Result<bool> {
        let (reader, mut later) = (Reader::new(self.commit.reader.snapshot), slots.iter());
        later.advance_to(place.slot.0);
        walker::ids(walker::heads(&reader, later.map(Slot)), place, budget, |head, passed, budget| {
            let version_count = head.count as usize;
            let (handle, from) = (self.commit.load(head)?, ValidTime(i64::MIN.wrapping_add_unsigned(passed)));
            let next =
                Claim::read(&mut self.commit, handle, self.before.source)?.withdraw_all(from, budget)?;
            self.tally.outcome.withdrawn += u64::from(next.is_none());
            budget.spend(version_count, 0);
            Ok(next.map(|next| next.0.abs_diff(i64::MIN)))
        })
    }

    /// Stages again an id that others wrote meanwhile. The source's news is the same, but what it may
    /// repeat and what its withdrawals uncover may not be.
    pub fn redo(&mut self, head: Head<'a>, budget: &mut Budget) -> Result<()> {
        let handle = self.commit.load(head)?;
        let (source, now) = (self.before.source, self.commit.now());
        let staged = self.commit.unstage(handle)?;
        if staged.is_empty() {
            return Ok(());
        }
        staged.iter().for_each(|staged| budget.spend_versions(2, 2 * staged.body.len()));
        let staged = staged.into_iter().filter_map(|staged| {
            let start = if staged.version.starts_at_commit() { now } else { staged.version.span.start };
            Span::new(start, staged.version.span.end).ok().map(|span| (span, staged))
        });
        let (withdrawn, stated): (Vec<_>, Vec<_>) =
            staged.partition(|(_, staged)| staged.version.origin == Origin::Withdrawal(source));
        let rows = stated.iter().map(|(span, staged)| (*span, &*staged.body));
        let parts: Vec<Vec<Span>> = if stated.iter().all(|(_, staged)| staged.version.source_time.is_none()) {
            let parts = Claim::read(&mut self.commit, handle, source)?.narrow(rows)?;
            parts.iter().map(|parts| parts.spans().collect()).collect()
        } else {
            rows.map(|(span, _)| vec![span]).collect()
        };
        for ((_, staged), parts) in stated.iter().zip(parts) {
            let Version { source_time, origin, marks, .. } = staged.version;
            for span in parts {
                self.commit.append(
                    handle,
                    Addition { span, source_time, deleted: false, origin, marks, body: staged.body.clone() },
                )?;
            }
        }
        let mut claim = Claim::read(&mut self.commit, handle, source)?;
        withdrawn.into_iter().try_for_each(|(span, _)| claim.withdraw(span))
    }
}
