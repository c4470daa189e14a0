//! Gives the versions of moved commits their new times, and writes again all that repeats those.
//!
//! A version does not say which of its bounds were left to default. But a default is always the time of a
//! commit: the version's own, or an earlier one's from which a patch or a withdrawal took its span.

use foldhash::HashSet;

use super::{BYTES_PER_STEP, Plan};
use crate::error::Result;
use crate::graph::head::Archived;
use crate::graph::log::Journal;
use crate::graph::{
    Head, Hooks, Id, Known, Origin, Position, Reader, Slot, State, Version, Written, adjacency, archive, keys,
};
use crate::store::{Scan, Transaction};
use crate::time::{DAY_MICROS, Span, TxTime, ValidTime};

const VERSIONS_PER_STEP: u64 = 2_000;
const HEADS_AT_ONCE: usize = 64;

/// Moves some of the plan's ids from `from` on, and gives the last of them. `None` if none was left. Those with a
/// write that moves back past a planned change are added to `doubtful`.
pub(super) fn move_some(
    transaction: &mut Transaction<'_>,
    hooks: &Hooks,
    state: &mut State,
    plan: &Plan,
    from: Slot,
    doubtful: &mut Vec<Id>,
) -> Result<Option<Slot>> {
    let (reader, mut slots) = (Reader::new(transaction.base()), plan.slots.iter());
    slots.advance_to(from.0);
    let (mut graph, mut journal) = (Transaction::new(reader.snapshot), Journal::default());
    let (mut taken, mut versions, mut bytes) = (Vec::new(), 0, 0);
    'step: while let some = Vec::from_iter(slots.by_ref().take(HEADS_AT_ONCE).map(Slot))
        && !some.is_empty()
    {
        let mut heads = reader.heads(&some)?.into_iter().peekable();
        for slot in some {
            taken.push(slot);
            // An erased id has no head, and counts as one version.
            let head = heads.next_if(|head| head.slot == slot);
            versions += head.as_ref().map_or(1, |head| head.count);
            if let Some(head) = head {
                bytes += head.size_bytes();
                if move_id(&mut graph, &mut journal, &reader, state, plan, &head)? {
                    doubtful.push(head.id());
                }
            }
            if versions >= VERSIONS_PER_STEP || bytes >= BYTES_PER_STEP {
                break 'step;
            }
        }
    }
    journal.write_boundaries(&mut graph, state.take_serial());
    transaction.absorb(&graph);

    let moved = Reader::new(&graph);
    let heads = moved.heads(&taken)?;
    hooks.iter().try_for_each(|hook| hook.retime(transaction, &moved, &heads))?;
    Ok(taken.pop())
}

/// True if a write moves back past a planned change.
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
    for (_, version) in old.iter().zip(&new).filter(|(old, new)| old.span != new.span) {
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

    let earlier_start =
        old.iter().zip(&new).find(|(old, new)| new.span.start < old.span.start && !old.deleted);
    let Some((old, new)) = earlier_start else { return Ok(false) };
    let passed = Span { start: new.span.start, end: Span::instant(old.span.start).end };
    let beneath = reader.timeline(head, passed, Known::at(TxTime(old.tx.0 - 1)))?;
    let is_planned =
        |bound: ValidTime| passed.start < bound && bound < passed.end && !plan.has_commit_at(bound);
    Ok(beneath.iter().any(|piece| is_planned(piece.span.start) || is_planned(piece.span.end)))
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
        (version.tx, version.span) = (plan.moved(tx), Span { start: moved(start), end: moved(end) });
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

/// A patch or a migration restates a timeline piece by piece. If a piece's end moves to before its start, what
/// began at that end now covers the piece, and the pieces before it as far back as the new end. They must not
/// hide it, so they are cut there, if need be to an empty span.
fn cut_overtaken(old: &[Version], new: &mut [Version]) {
    let mut overtaken = None::<(&Version, ValidTime)>;
    for (old, Version { span, .. }) in old.iter().zip(new).rev() {
        match overtaken {
            _ if span.end != old.span.end && span.end < span.start => overtaken = Some((old, span.end)),
            Some((later, end)) if later.tx == old.tx && old.span.end <= later.span.start => {
                span.end = span.end.min(end);
            }
            _ => continue,
        }
        span.end = span.end.max(span.start);
    }
}
