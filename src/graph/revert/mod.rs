//! What undoing commits means for one id.
//!
//! No version is taken away. A revert works out the statements that the id *should* have, and appends what makes every
//! read, at every valid and source time, answer as if those were its history.
//!
//! | File | Works out |
//! |---|---|
//! | `past` | The statements that counted at some time, and their bodies |
//! | `rebase` | The statements without one commit, with the later edits laid over what is left |
//! | `merge` | One such edit, property by property |
//! | `difference` | The retractions and restatements that lead from one list of statements to another |

mod difference;
mod merge;
mod past;
mod rebase;

use std::num::NonZeroU64;

use self::difference::difference;
use self::past::{Past, counting};
pub use self::rebase::Conflict;
use super::walker::{self, Budget};
use super::{Addition, Body, Canvas, Commit, Handle, Hooks, Version, stack};
use crate::error::Result;
use crate::json::Properties;
use crate::time::{Span, TxTime};

const BODIES_AT_ONCE: usize = 16;
/// How many bytes of bodies a step may write for its share of a long history.
const LONG_STEP_BYTES: usize = 16 << 20;

/// What is to be undone.
#[derive(Clone, Copy)]
pub enum Undo<'r> {
    /// Every commit after this time.
    After(TxTime),
    Commit(TxTime),
    /// The commit that loaded a release of this source, given the versions that would remove the release.
    Release(TxTime, NonZeroU64, &'r [Version]),
}

/// The versions to append to one id, in order. Each has the number of the body that it takes.
pub struct Reversal {
    versions: Vec<Version>,
    made: past::MadeBodies,
    history_length: usize,
}

impl Reversal {
    pub fn plan(commit: &Commit<'_>, handle: Handle, undo: Undo<'_>) -> Result<Result<Self, Conflict>> {
        let mut past = Past::read(commit, handle)?;
        let mut current = counting(past.until(TxTime::MAX));
        let (tx, removal) = match undo {
            Undo::After(tx) => return Self::between(past, &current, tx).map(Ok),
            Undo::Commit(tx) => (tx, None),
            Undo::Release(tx, source, versions) => (tx, Some((source, versions))),
        };
        if removal.is_none() && difference(&past, &current, &counting(past.until(tx)))?.is_empty() {
            return Self::between(past, &current, TxTime(tx.0 - 1)).map(Ok);
        }
        let wanted = match rebase::without(&mut past, tx, removal)? {
            Ok(wanted) => counting(wanted.iter().rev()),
            Err(conflict) => return Ok(Err(conflict)),
        };
        // A stack has no echoes. One that is out of date is covered by what is written for the rows beneath it.
        current.retain(|version| !version.marks.is_echo);
        Ok(Ok(Self::new(difference(&past, &current, &wanted)?, past)))
    }

    fn between(past: Past<'_, '_>, current: &[Version], tx: TxTime) -> Result<Self> {
        Ok(Self::new(difference(&past, current, &counting(past.until(tx)))?, past))
    }

    fn new(versions: Vec<Version>, past: Past<'_, '_>) -> Self {
        Self { versions, history_length: past.history.len(), made: past.made }
    }

    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    /// The sources whose statements it takes back or repeats, with repeats.
    pub fn sources(&self) -> impl Iterator<Item = u64> {
        self.versions.iter().filter_map(|version| version.origin.source()).map(u64::from)
    }

    /// Refuses what would newly show from now on, if it breaks a policy. The past cannot be expected to know that.
    pub fn admit(&self, commit: &mut Commit<'_>, handle: Handle, hooks: &Hooks) -> Result<()> {
        let mut shown = Canvas::default();
        self.versions.iter().for_each(|version| shown.paint(version.span, *version));
        for (span, version) in shown.within(Span::starting(commit.now())).filter(|(_, one)| !one.deleted) {
            let body = match self.made.get(version.number) {
                Some(made) => made.to_vec().into(),
                None => commit.body(handle, version.number)?,
            };
            let old = commit.timeline(handle, span)?;
            let mut is_shown = stack::fill(span, old.iter().map(|piece| piece.span));
            for piece in old {
                is_shown =
                    is_shown && !piece.version.deleted && commit.body(handle, piece.version.number)? == body;
            }
            if !is_shown {
                commit.admit(hooks, &body, &[])?;
            }
        }
        Ok(())
    }

    /// Appends its versions from position `first` on, while the budget lasts. Gives the next, unless none is left.
    pub fn append(
        &self,
        commit: &mut Commit<'_>,
        handle: Handle,
        first: usize,
        budget: &mut Budget,
    ) -> Result<Option<usize>> {
        let (mut next, mut written_bytes) = (first, 0);
        for some in self.versions.get(first..).unwrap_or_default().chunks(BODIES_AT_ONCE) {
            let has_had_share = next - first > walker::share_of_history(self.history_length);
            if next > first && budget.is_spent() && (has_had_share || written_bytes >= LONG_STEP_BYTES) {
                return Ok(Some(next));
            }
            let numbers = some.iter().map(|one| one.number).filter(|number| self.made.get(*number).is_none());
            let mut stored = commit.bodies(handle, numbers)?.into_iter();
            for &Version { number, span, source_time, deleted, origin, marks, .. } in some {
                let mut body = match self.made.get(number) {
                    Some(made) => made.to_vec().into(),
                    None => stored.next().unwrap_or_default(),
                };
                budget.spend_versions(1, body.len());
                written_bytes += body.len();
                if deleted {
                    body = Body::encode(Body::decode(&body)?.labels(), &Properties::default(), &[]).into();
                }
                commit.push(handle, Addition { span, source_time, deleted, origin, marks, body })?;
            }
            next += some.len();
        }
        Ok(None)
    }
}
