//! An id's statements as they would be without one commit.
//!
//! First the commit's changes to the layers are taken back: its statements go, and those that it replaced return. A
//! restatement counts as the statement that it repeats, so a backfill or a migration since then changes nothing here,
//! unless a direct write is to return that the migration did not see.
//!
//! A later write holds the whole record, and so carries the commit's values on. Each is therefore *rebased*: its edit
//! is its difference from what lay beneath it, and that is [merged](super::merge) onto what lies beneath it now.

use std::num::NonZeroU64;

use super::merge::{Merged, merge};
use super::past::{Layers, Past, is_same_statement};
use crate::error::Result;
use crate::graph::stack::{self, Claims, Rewrite, Statement};
use crate::graph::{Body, Canvas, Gaps, Origin, Version};
use crate::time::{Span, TxTime};

/// Another commit has changed what the reverted one did.
#[derive(Clone, Debug)]
pub struct Conflict {
    pub tx: TxTime,
    /// Empty if the id was there for one of the two commits and not for the other, or if the other is a migration.
    pub properties: Vec<String>,
}

/// Statements, bottom first.
#[derive(Default)]
struct Pile {
    statements: Vec<Statement<'static>>,
    tops: Canvas<usize>,
}

impl Pile {
    fn push(&mut self, statement: Statement<'static>) {
        self.tops.paint(statement.span(), self.statements.len());
        self.statements.push(statement);
    }

    /// The positions of what `version` would be written over, leaving out whatever arrived after it.
    fn beneath(&self, version: &Version) -> Vec<(Span, usize)> {
        let mut found = Vec::new();
        for (span, top) in self.tops.within(version.span) {
            let mut gaps = Gaps::new(span);
            for (position, statement) in self.statements[..=top].iter().enumerate().rev() {
                if statement.version.first_tx() <= version.first_tx() {
                    gaps.take(statement.span(), |span| found.push((span, position)));
                }
                if gaps.is_empty() {
                    break;
                }
            }
        }
        found
    }
}

/// An id's stack at some time.
struct Stack {
    statements: Vec<Statement<'static>>,
    positions: Layers<usize>,
    /// What lies beneath each statement.
    beneath: Vec<Vec<(Span, usize)>>,
}

impl Stack {
    fn of(history: &[Version]) -> Self {
        let (mut pile, mut beneath) = (Pile::default(), Vec::new());
        for statement in stack::standing(history) {
            beneath.push(pile.beneath(&statement.version));
            pile.push(statement);
        }
        let positions = Layers::positions(pile.statements.iter().map(|one| &one.version));
        Self { statements: pile.statements, positions, beneath }
    }

    /// What lies beneath a version's layer, within its span.
    fn ground(&self, version: &Version) -> Canvas<Version> {
        let mut ground = Canvas::default();
        for (part, position) in self.positions.within(version) {
            for &(span, beneath) in &self.beneath[position] {
                span.intersect(part)
                    .into_iter()
                    .for_each(|span| ground.paint(span, self.statements[beneath].version));
            }
        }
        ground
    }
}

/// What one layer held over some span, before the commit and after it.
#[derive(Clone, Copy)]
struct Change {
    before: Option<Statement<'static>>,
    after: Option<Statement<'static>>,
}

/// How a statement of the new stack came to be there.
#[derive(Clone, Copy)]
enum Arrival {
    /// It is in the stack now.
    Kept,
    /// The commit had taken it out.
    Returned,
    /// It has since taken the place of what the commit put in its layer.
    Successor { before: Option<Version>, after: Option<Version> },
}

struct Rebase<'p, 'c, 'a> {
    past: &'p mut Past<'c, 'a>,
    tx: TxTime,
    before: Stack,
    now: Stack,
    /// The valid times at which anything differs.
    changed: Canvas<()>,
    /// The source that has its later releases worked out again already.
    settled_source: Option<NonZeroU64>,
}

/// The statements, bottom first. `removal` has the versions that take the commit back, if it loaded a release.
pub fn without(
    past: &mut Past<'_, '_>,
    tx: TxTime,
    removal: Option<(NonZeroU64, &[Version])>,
) -> Result<Result<Vec<Version>, Conflict>> {
    let (before, now) = (Stack::of(past.until(TxTime(tx.0 - 1))), Stack::of(&past.history));
    let settled_source = removal.map(|(source, _)| source);
    let mut rebase = Rebase { past, tx, before, now, changed: Canvas::default(), settled_source };
    let stack = match removal {
        Some((_, versions)) => {
            versions.iter().for_each(|version| rebase.changed.paint(version.span, ()));
            let stack = stack::standing(versions.iter().rev().chain(&rebase.past.history));
            Ok(stack.into_iter().map(|statement| (statement, Arrival::Kept)).collect())
        }
        None => rebase.take_back()?,
    };
    match stack {
        Ok(stack) => rebase.lay(stack),
        Err(conflict) => Ok(Err(conflict)),
    }
}

impl Rebase<'_, '_, '_> {
    /// What the commit did to each layer, and the statements that it took out with nothing in their place.
    fn changes(&self) -> Result<(Layers<Change>, Vec<Statement<'static>>)> {
        let (after, mut changes) = (stack::standing(self.past.until(self.tx)), Layers::new());
        for new in &after {
            for (span, position) in self.before.positions.within(&new.version) {
                let old = self.before.statements[position];
                // A withdrawal's body is a copy, which is made again in any case.
                let is_same = is_same_statement(&old.version, &new.version)
                    && (old.rank == new.rank || !old.version.is_correction())
                    && (old.is_withdrawal() || self.past.are_alike(&old.version, &new.version)?);
                if !is_same {
                    changes.paint(&new.over(span).version, Change { before: Some(old), after: Some(*new) });
                }
            }
            for span in self.before.positions.gaps(&new.version) {
                changes.paint(&new.over(span).version, Change { before: None, after: Some(*new) });
            }
        }
        let (in_after, mut taken_out) = (Layers::positions(after.iter().map(|one| &one.version)), Vec::new());
        for old in &self.before.statements {
            for part in in_after.gaps(&old.version).into_iter().map(|span| old.over(span)) {
                changes.paint(&part.version, Change { before: Some(part), after: None });
                taken_out.push(part);
            }
        }
        Ok((changes, taken_out))
    }

    /// The present stack, with the commit's changes to its layers undone.
    fn take_back(&mut self) -> Result<Result<Vec<(Statement<'static>, Arrival)>, Conflict>> {
        let ((changes, taken_out), mut stack) = (self.changes()?, Vec::new());
        for now in self.now.statements.clone() {
            for (span, change) in changes.within(&now.version) {
                let now = now.over(span);
                let is = |one: &Statement<'_>| is_same_statement(&one.version, &now.version);
                match (change.before, change.after) {
                    (Some(before), Some(after)) if is(&after) => match self.put_back(before, after, now)? {
                        Ok(restored) => stack.push((restored, Arrival::Kept)),
                        Err(conflict) => return Ok(Err(conflict)),
                    },
                    (None, Some(after)) if is(&after) => {}
                    (Some(before), _) if is(&before) => stack.push((now, Arrival::Kept)),
                    (before, after) => {
                        let [before, after] = [before, after].map(|one| one.map(|one| one.version));
                        stack.push((now, Arrival::Successor { before, after }));
                    }
                }
                self.changed.paint(span, ());
            }
            for span in changes.gaps(&now.version) {
                // An answer to a question adds to its release later.
                match now.version.first_tx() == self.tx {
                    true => self.changed.paint(span, ()),
                    false => stack.push((now.over(span), Arrival::Kept)),
                }
            }
        }
        // No migration restates what was taken back, so its new shape cannot be had.
        let returns_as_written = |old: &Statement<'static>| {
            old.version.origin == Origin::Direct
                && !old.version.deleted
                && !self.now.positions.gaps(&old.version).is_empty()
        };
        if taken_out.iter().any(returns_as_written)
            && let Some(tx) = self.later_migration()?
        {
            return Ok(Err(Conflict { tx, properties: Vec::new() }));
        }
        for old in taken_out {
            for span in self.now.positions.gaps(&old.version) {
                self.changed.paint(span, ());
                stack.push((self.returned(old.over(span)), Arrival::Returned));
            }
        }
        // A correction has the rank of the statement that lies on it.
        stack.sort_by_key(|(one, _)| {
            (one.rank, if one.version.is_correction() { one.version.first_tx() } else { TxTime::MAX })
        });
        Ok(Ok(stack))
    }

    /// The last commit since that gave one of the id's statements a new shape, and has not been undone.
    fn later_migration(&self) -> Result<Option<TxTime>> {
        let history = &self.past.history;
        for (position, copy) in history.iter().enumerate().take_while(|(_, one)| one.tx > self.tx) {
            let is_copy = copy.marks.is_restatement && !copy.marks.is_restored && !copy.marks.is_echo;
            if !is_copy || matches!(copy.origin, Origin::Withdrawal(_)) {
                continue;
            }
            let is_same = |one: &&Version| {
                is_same_statement(one, copy) && !one.marks.is_echo && one.span.overlaps(copy.span)
            };
            let Some(repeated) = history[position + 1..].iter().find(is_same) else { continue };
            if self.past.are_alike(repeated, copy)? {
                continue;
            }
            let then = self.past.until(self.tx).iter().find(is_same).unwrap_or(repeated);
            if !self.past.are_alike(then, history.iter().find(is_same).unwrap_or(copy))? {
                return Ok(Some(copy.tx));
            }
        }
        Ok(None)
    }

    /// The commit that keeps a version from being laid over what is now beneath it.
    fn blocker(&self, version: &Version, arrival: Arrival) -> TxTime {
        let mut later = self.past.history.iter().take_while(|one| one.tx > self.tx);
        match (arrival, later.find(|one| one.span.overlaps(version.span))) {
            (Arrival::Returned, Some(newest)) => newest.tx,
            _ => version.first_tx(),
        }
    }

    /// What takes the place of `now`, which is `after` or a restatement of it.
    fn put_back(
        &mut self,
        before: Statement<'static>,
        after: Statement<'static>,
        now: Statement<'static>,
    ) -> Result<Result<Statement<'static>, Conflict>> {
        if !is_same_statement(&before.version, &after.version) {
            let before = before.over(now.span());
            let is_reshaped = !self.past.are_alike(&after.version, &now.version)?;
            return Ok(Ok(if is_reshaped { self.last_shape(before) } else { before }));
        }
        let rank = if now.rank <= after.rank { now.rank.min(before.rank) } else { now.rank };
        let merged = self.merge([Some(before.version), Some(after.version)], now.version, true)?;
        Ok(match merged {
            Ok(number) => Ok(Statement { version: Version { number, ..now.version }, rank, ..now }),
            Err(properties) => Err(Conflict { tx: now.version.tx, properties }),
        })
    }

    fn returned(&self, old: Statement<'static>) -> Statement<'static> {
        if old.version.origin != Origin::Direct {
            return self.last_shape(old);
        }
        let overrides = |other: &&Statement<'_>| {
            old.version.is_correction()
                && other.version.first_tx() > self.tx
                && other.version.recorded_at() >= old.version.recorded_at()
                && other.span().overlaps(old.span())
        };
        let above = self.now.statements.iter().filter(overrides);
        Statement { rank: above.fold(old.rank, |rank, other| rank.min(other.rank)), ..old }
    }

    /// A migration restates the versions that no longer count too.
    fn last_shape(&self, old: Statement<'static>) -> Statement<'static> {
        let mut later = self.past.history.iter().take_while(|version| version.tx > self.tx);
        let copy = later.find(|one| is_same_statement(one, &old.version) && one.span.covers(old.span()));
        Statement { version: copy.map_or(old.version, |copy| Version { span: old.span(), ..*copy }), ..old }
    }

    /// Piles the statements up, and gives each the body that it has on what is then beneath it.
    fn lay(&mut self, stack: Vec<(Statement<'static>, Arrival)>) -> Result<Result<Vec<Version>, Conflict>> {
        let (mut pile, mut claims) = (Pile::default(), Claims::default());
        for (statement, arrival) in stack {
            let version = &statement.version;
            let is_edit = match arrival {
                Arrival::Returned => version.origin == Origin::Direct,
                Arrival::Successor { .. } => true,
                Arrival::Kept => version.first_tx() > self.tx,
            };
            let is_settled = self.settled_source.is_some() && version.origin.source() == self.settled_source;
            if !self.changed.touches(version.span) {
                pile.push(statement);
            } else if statement.is_withdrawal() {
                let (mut rewrite, height) = (Rewrite::default(), pile.statements.len());
                pile.statements.push(statement);
                rewrite.withdraw(statement, claims.rise(&pile.statements), &pile.statements[..height]);
                pile.statements.pop();
                rewrite.versions.into_iter().for_each(|part| pile.push(part));
            } else if !is_edit || is_settled || version.deleted {
                pile.push(statement);
            } else {
                match self.rebase(&pile, version, arrival)? {
                    Ok(parts) => {
                        parts.into_iter().for_each(|version| pile.push(Statement { version, ..statement }))
                    }
                    Err(properties) => {
                        return Ok(Err(Conflict { tx: self.blocker(version, arrival), properties }));
                    }
                }
            }
        }
        Ok(Ok(pile.statements.into_iter().map(|statement| statement.version).collect()))
    }

    /// The parts of a version once its edit is laid over `pile`, or the properties that are in conflict.
    fn rebase(
        &mut self,
        pile: &Pile,
        version: &Version,
        arrival: Arrival,
    ) -> Result<Result<Vec<Version>, Vec<String>>> {
        let mut old = if let Arrival::Returned = arrival { &self.before } else { &self.now }.ground(version);
        let mut new = Canvas::default();
        for (span, position) in pile.beneath(version) {
            new.paint(span, pile.statements[position].version);
        }
        if let Arrival::Successor { before, after } = arrival {
            before.into_iter().for_each(|before| new.paint(version.span, before));
            after.into_iter().for_each(|after| old.paint(version.span, after));
        }
        let mut parts = Vec::<Version>::new();
        for (span, old) in filled(&old, version.span) {
            for (span, new) in filled(&new, span) {
                // A source's row is what its file says, and so cannot be edited.
                let number = match self.merge([new, old], *version, version.origin == Origin::Direct)? {
                    Ok(number) => number,
                    Err(properties) => return Ok(Err(properties)),
                };
                let part = Version { span, number, ..*version };
                match parts.last_mut() {
                    Some(last) if self.past.are_alike(last, &part)? => last.span.end = span.end,
                    _ => parts.push(part),
                }
            }
        }
        Ok(Ok(parts))
    }

    /// The number of the body that `edited` has if it is made from `new` and not from `old`, or the properties that are
    /// in conflict.
    fn merge(
        &mut self,
        grounds: [Option<Version>; 2],
        edited: Version,
        may_change: bool,
    ) -> Result<Result<u64, Vec<String>>> {
        let [new, old] = grounds.map(|ground| ground.filter(|ground| !ground.deleted));
        let (new, old) = match (new, old) {
            _ if edited.deleted => return Ok(Ok(edited.number)),
            (None, None) => return Ok(Ok(edited.number)),
            (None, Some(_)) => return Ok(Err(Vec::new())),
            (Some(new), Some(old)) if self.past.are_alike(&new, &old)? => return Ok(Ok(edited.number)),
            (Some(new), Some(old)) if may_change && self.past.are_alike(&old, &edited)? => {
                return Ok(Ok(new.number));
            }
            (Some(new), old) => (new, old),
        };
        let (new, body) = (self.past.body(new.number)?, self.past.body(edited.number)?);
        let (new, body) = (Body::decode(&new)?, Body::decode(&body)?);
        let Some(old) = old else {
            return Ok(if body.says_the_same(&new) { Ok(edited.number) } else { Err(Vec::new()) });
        };
        Ok(match merge(new, Body::decode(&self.past.body(old.number)?)?, body)? {
            Merged::Unchanged => Ok(edited.number),
            Merged::Changed { body, .. } if may_change => Ok(self.past.made.add(body)?),
            Merged::Changed { properties, .. } | Merged::Conflict { properties } => Err(properties),
        })
    }
}

/// All of a span in parts, earliest first, each with its value if it has one.
fn filled<T: Copy>(canvas: &Canvas<T>, whole: Span) -> Vec<(Span, Option<T>)> {
    let mut parts = Canvas::default();
    parts.paint(whole, None);
    canvas.within(whole).for_each(|(span, value)| parts.paint(span, Some(value)));
    parts.within(whole).collect()
}
