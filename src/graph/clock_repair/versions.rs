//! Gives the versions of moved commits their new times, and writes again all that repeats those.
//!
//! A version does not say which of its bounds were left to default. But a default is always the time of a
//! commit: the version's own, or an earlier one's from which a patch or a withdrawal took its span.

use foldhash::HashSet;

use super::Plan;
use crate::error::Result;
use crate::graph::head::Archived;
use crate::graph::log::Journal;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{
    Head, Hooks, Id, Known, Origin, Position, Reader, Slot, State, Version, Written, adjacency, archive, keys,
};
use crate::store::{Scan, Transaction};
use crate::time::{DAY_MICROS, Span, TxTime, ValidTime};

/// Moves some of the plan's ids from `from` on, and gives the last of them. `None` if none was left. Those whose
/// writes may now mean something else are added to `doubtful`.
pub(super) fn move_some(
    transaction: &mut Transaction<'_>,
    hooks: &Hooks,
    state: &mut State,
    plan: &Plan,
    from: Slot,
    doubtful: &mut Vec<Id>,
    budget: &mut Budget,
) -> Result<Option<Slot>> {
    let (reader, mut slots) = (Reader::new(transaction.base()), plan.slots.iter());
    slots.advance_to(from.0);
    let (mut graph, mut journal) = (Transaction::new(reader.snapshot), Journal::default());
    let mut taken = Vec::new();
    // An id moves whole, since its archive is ordered by time. Nobody waits for the step, as the graph is closed.
    walker::ids(
        walker::heads(&reader, slots.map(Slot)),
        &mut Place::start_of(from),
        budget,
        |head, _, budget| {
            taken.push(head.slot);
            budget.spend_versions(head.count as usize, 0);
            if move_id(&mut graph, &mut journal, &reader, state, plan, &head)? {
                doubtful.push(head.id());
            }
            Ok(None)
        },
    )?;
    journal.write_boundaries(&mut graph, state.take_serial());
    transaction.absorb(&graph);

    let moved = Reader::new(&graph);
    let heads = moved.heads(&taken)?;
    hooks.iter().try_for_each(|hook| hook.retime(transaction, &moved, &heads))?;
    Ok(taken.pop())
}

/// True if a write may now mean something else.
fn move_id(
    transaction: &mut Transaction<'_>,
    journal: &mut Journal,
    reader: &Reader<'_>,
    state: &State,
    plan: &Plan,
    head: &Head<'_>,
) -> Result<bool> {
    let archive = Archived { last_tx: plan.moved(head.archive.last_tx), ..head.archive };
    let first = if head.archive.last_tx > plan.present { 0 } else { archive.count };
    let old = reader.history(head, Position { number: first, ..Position::FIRST }, TxTime::MAX, usize::MAX)?;
    let new = moved_versions(plan, &old);
    // The old boundary entries stay, as they do after an erasure. They only propose candidates.
    for (_, version) in
        old.iter().zip(&new).filter(|(old, new)| (old.span, old.marks) != (new.span, new.marks))
    {
        journal.note(head.slot, &Written::new(*version, Vec::new().into(), None));
    }

    let (archived, in_tail) = new.split_at(new.partition_point(|version| version.number < archive.count));
    if !archived.is_empty() {
        reader.each_entry(
            [keys::archives(head.slot), keys::segments(head.slot)].map(Scan::prefix),
            |_, entry| {
                transaction.delete(&entry.0);
                Ok(true)
            },
        )?;
        archive::append(transaction, reader, head.slot, archived)?;
    }
    let (mut tail, mut value) = (Vec::new(), Vec::new());
    for version in in_tail.iter().rev() {
        version.encode(&mut tail, state.open_stage.filter(|_| !version.is_published()));
    }
    Head::encode(&mut value, head.id(), head.ends(), head.count, archive, &tail, head.last_body());
    transaction.put(&keys::head(head.slot.kind(), head.slot), &value);
    head.ends()
        .into_iter()
        .for_each(|ends| adjacency::write(transaction, head.slot, ends, head.count, &tail));

    is_doubtful(reader, plan, head, &old, &new)
}

/// Whether the wrong "now" may have decided what a write covers, in a way that moving it cannot undo.
fn is_doubtful(
    reader: &Reader<'_>,
    plan: &Plan,
    head: &Head<'_>,
    old: &[Version],
    new: &[Version],
) -> Result<bool> {
    let is_moved =
        |index: &usize| old[*index].is_published() && old[*index].tx > plan.present && !old[*index].deleted;
    let moved = || (0..old.len()).filter(is_moved);
    let starts_earlier = |index: &usize| new[*index].span.start < old[*index].span.start;
    // Its start came from an earlier commit's. The writer may have given a date in between, which was not kept.
    let has_lost_date = |index: usize| {
        old[index].span.start.0 != old[index].first_tx().0
            && (!continues(old, index)
                || new[index].span.start.0 != plan.moved(TxTime(old[index].span.start.0)).0)
    };
    if moved().filter(starts_earlier).any(has_lost_date) {
        return Ok(true);
    }
    // It passed a change that was planned for the time between, or took that change for the present.
    let present = ValidTime(plan.present.0);
    let took_future = |index: &usize| {
        let Version { span, tx, .. } = old[*index];
        span.start > present && span.contains(ValidTime(tx.0)) && !starts_earlier(index)
    };
    for index in [moved().find(starts_earlier), moved().find(took_future)].into_iter().flatten() {
        let passed = Span { start: present, end: Span::instant(old[index].span.start).end };
        let beneath = reader.timeline(head, passed, Known::at(TxTime(old[index].tx.0 - 1)))?;
        let is_planned =
            |bound: ValidTime| passed.start < bound && bound < passed.end && !plan.has_commit_at(bound);
        if beneath.iter().any(|piece| is_planned(piece.span.start) || is_planned(piece.span.end)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a version is the next piece of the same write as the one before it, as in a patch over several spans.
fn continues(versions: &[Version], index: usize) -> bool {
    let version = &versions[index];
    versions[..index]
        .last()
        .is_some_and(|before| is_same_write(before, version) && before.span.end == version.span.start)
}

/// A migration's one commit restates many writes.
fn is_same_write(left: &Version, right: &Version) -> bool {
    (left.tx, left.first_tx()) == (right.tx, right.first_tx())
}

/// One id's versions, oldest first, with their new times.
fn moved_versions(plan: &Plan, old: &[Version]) -> Vec<Version> {
    let (mut new, mut given, mut staged_nows) = (old.to_vec(), HashSet::default(), HashSet::default());
    for version in new.iter_mut().filter(|version| version.is_published() && version.tx > plan.present) {
        let Version { tx, span: Span { start, end }, .. } = *version;
        if may_end_at_staged_now(version) && !given.contains(&end) {
            staged_nows.insert(end);
        }
        let mut moved = |bound: ValidTime| {
            let time = TxTime(bound.0);
            if time <= tx && (plan.has_commit_at(bound) || staged_nows.contains(&bound)) {
                return ValidTime(plan.moved(time).0);
            }
            given.insert(bound);
            bound
        };
        version.marks.first_tx = version.marks.first_tx.map(|first| plan.moved(first));
        (version.tx, version.span) = (plan.moved(tx), Span { start: moved(start), end: moved(end) });
    }
    // No piece of a write starts before the date that its writer gave, which is the start of the first.
    let mut write_start = ValidTime::MIN;
    for (index, Version { span, .. }) in new.iter_mut().enumerate() {
        if continues(old, index) && old[index].span.start.0 != old[index].first_tx().0 {
            span.start = span.start.max(write_start);
        } else {
            write_start = span.start;
        }
    }
    cut_overtaken(old, &mut new);
    new
}

/// The one default that is no commit's time: a large file withdraws a row's past up to the moment at which that
/// row is staged, a little before the commit. A date from a file is told apart by being a whole second.
fn may_end_at_staged_now(Version { tx, span, origin, .. }: &Version) -> bool {
    matches!(origin, Origin::Withdrawal(_))
        && (tx.0 - DAY_MICROS..tx.0).contains(&span.end.0)
        && span.end.0 % 1_000_000 != 0
}

/// A patch writes one version for each span of a timeline. Suppose they are [2020, 2028) and
/// [2028, F), and F moves back to 2027. Whatever began at F now holds from 2027, and these two must not hide it.
/// So the first is cut to [2020, 2027), and the second to an empty span.
fn cut_overtaken(old: &[Version], new: &mut [Version]) {
    let mut overtaken = None::<(&Version, ValidTime)>;
    for (old, Version { span, .. }) in old.iter().zip(new).rev() {
        match overtaken {
            _ if span.end != old.span.end && span.end < span.start => overtaken = Some((old, span.end)),
            Some((later, end)) if is_same_write(later, old) && old.span.end <= later.span.start => {
                span.end = span.end.min(end);
            }
            _ => continue,
        }
        span.end = span.end.max(span.start);
    }
}
