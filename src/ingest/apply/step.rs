//! One transaction's share of a publication.

use std::num::NonZeroU64;

use roaring::RoaringTreemap;
use telha_contracts::Reason;

use super::claim::{Claim, Statement};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::codec::{Key, damaged};
use crate::graph::{Addition, Commit, Draft, Handle, Id, Origin, Reader, Slot, StageId, labels_of, tag};
use crate::ingest::letters::Letter;
use crate::ingest::publication::Outcome;
use crate::store::{Snapshot, Transaction};
use crate::time::Span;

/// Past this many staged versions, an id's head is tidied after publishing.
const LONG_HISTORY_ROWS: usize = 32;

/// What a publication knows before it writes.
pub struct Before {
    source: NonZeroU64,
    /// The slots that the source's live version speaks of.
    pub said: RoaringTreemap,
    /// Those of them that have a row set aside, and so stay as they are.
    pub kept: RoaringTreemap,
}

/// What steps came to.
#[derive(Default)]
pub struct Tally {
    pub outcome: Outcome,
    pub said: RoaringTreemap,
    pub long_histories: Vec<Slot>,
}

impl Before {
    pub fn read(snapshot: &dyn Snapshot, source: u64) -> Result<Self> {
        let source = NonZeroU64::new(source).ok_or_else(|| damaged("a source has no number"))?;
        let said =
            snapshot.get(&ledger_key(source))?.map(|stored| RoaringTreemap::deserialize_from(&*stored));
        Ok(Self {
            source,
            said: said.transpose().map_err(damaged)?.unwrap_or_default(),
            kept: RoaringTreemap::new(),
        })
    }

    pub fn keep(&mut self, snapshot: &dyn Snapshot, ids: &[Id]) -> Result<()> {
        let slots = Reader::new(snapshot).slots(ids.iter().copied())?;
        self.kept
            .extend(slots.into_iter().flatten().map(|slot| slot.0).filter(|slot| self.said.contains(*slot)));
        Ok(())
    }

    /// The slots that the source spoke of, and speaks of no more.
    pub fn unsaid(&self, tally: &Tally) -> RoaringTreemap {
        &self.said - &self.kept - &tally.said
    }

    /// Stores what the new version speaks of, for the next one to read.
    pub fn succeed(&self, transaction: &mut Transaction<'_>, said: &RoaringTreemap) -> Result<()> {
        let (mut said, mut stored) = (said | &self.kept, Vec::new());
        if said != self.said {
            said.optimize();
            said.serialize_into(&mut stored).map_err(Error::internal)?;
            transaction.put(&ledger_key(self.source), &stored);
        }
        Ok(())
    }
}

fn ledger_key(source: NonZeroU64) -> Key {
    Key::new(tag::SOURCE_SLOTS).u64(source.get())
}

impl Tally {
    pub fn absorb(&mut self, other: Self) {
        let (total, part) = (&mut self.outcome, other.outcome);
        total.added += part.added;
        total.changed += part.changed;
        total.unchanged += part.unchanged;
        total.withdrawn += part.withdrawn;
        total.set_aside.extend(part.set_aside);
        self.said |= other.said;
        self.long_histories.extend(other.long_histories);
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
        rows.chunk_by(|left, right| (left.id, left.kind()) == (right.id, right.kind()))
            .try_for_each(|rows| step.state(rows))?;
        Ok(step)
    }

    fn state(&mut self, rows: &[&'a Draft]) -> Result<()> {
        let mut statements = smallvec::SmallVec::<[Statement<'a>; 1]>::new();
        let mut placed = None;
        for row in rows {
            match row
                .validity
                .at_commit(self.commit.tx())
                .and_then(|span| Ok((span, self.commit.place(row)?)))
            {
                Ok((span, handle)) => {
                    statements.push((row, span));
                    placed = Some(handle);
                }
                Err(error)
                    if matches!(
                        error.reason(),
                        Reason::InputInvalid | Reason::NotFound | Reason::AlreadyExists
                    ) =>
                {
                    self.tally.outcome.set_aside.push(Letter::of(row, error.to_string())?);
                }
                Err(error) => return Err(error),
            }
        }
        let Some(handle) = placed.or_else(|| self.commit.find(rows[0].id)) else { return Ok(()) };
        let slot = self.commit.entity(handle).slot;
        let was_said = self.before.said.contains(slot.0);
        if was_said || placed.is_some() {
            self.tally.said.insert(slot.0);
        }
        if placed.is_none()
            || was_said && (statements.len() < rows.len() || self.before.kept.contains(slot.0))
        {
            return Ok(());
        }
        if statements.len() > LONG_HISTORY_ROWS {
            self.tally.long_histories.push(slot);
        }

        statements.sort_by_key(|(row, _)| (row.source_time.is_none(), row.source_time));
        let outcome = &mut self.tally.outcome;
        *match Claim::read(&mut self.commit, handle, self.before.source)?.replace(&statements)? {
            _ if !was_said => &mut outcome.added,
            true => &mut outcome.changed,
            false => &mut outcome.unchanged,
        } += 1;
        Ok(())
    }

    pub fn withdraw(&mut self, slots: &[Slot]) -> Result<()> {
        for handle in self.commit.load_slots(slots)? {
            Claim::read(&mut self.commit, handle, self.before.source)?.replace(&[])?;
            self.tally.outcome.withdrawn += 1;
        }
        Ok(())
    }

    /// Stages again ids that others wrote meanwhile. What the source says is the same, but what its
    /// withdrawals uncover may not be.
    pub fn redo(&mut self, slots: &[Slot]) -> Result<()> {
        self.commit.load_slots(slots)?.into_iter().try_for_each(|handle| self.redo_one(handle))
    }

    fn redo_one(&mut self, handle: Handle) -> Result<()> {
        for staged in self.commit.unstage(handle)? {
            let version = staged.version;
            let start = if version.starts_at_commit() { self.commit.now() } else { version.span.start };
            let Ok(span) = Span::new(start, version.span.end) else { continue };
            match version.origin {
                Origin::Withdrawal(source) => {
                    Claim::read(&mut self.commit, handle, source)?.withdraw(span)?
                }
                origin => self.commit.append(
                    handle,
                    Addition {
                        span,
                        source_time: version.source_time,
                        deleted: false,
                        origin,
                        body: staged.body,
                    },
                )?,
            }
        }
        Ok(())
    }
}
