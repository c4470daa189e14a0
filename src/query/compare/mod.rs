//! Compare: the difference between a query's results at two moments.
//!
//! It does not run the query twice. `candidates` finds the ids that can have changed, each of those is read at both
//! moments, and `delta` writes out the ones that differ.

mod candidates;
pub(super) mod delta;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use self::delta::{Delta, Difference};
use super::context::{BATCH_ROWS, Context};
use super::criteria::Criteria;
use super::cursor::Paging;
use super::filter::Patterns;
use super::held::{Continuation, Rest};
use super::moment::{Moment, Pinned, TIME_KEYS, Times, When};
use super::render::Read;
use super::syntax::Object;
use crate::error::Result;
use crate::graph::{Head, Row, Slot, State};
use crate::json::{Json, have_equal_members};
use crate::time::{Span, ValidTime};

/// What writing out one difference costs, in rows scanned.
const ROWS_PER_DIFFERENCE: u64 = 8;
const LEAST_CANDIDATES_PER_THREAD: usize = 200;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cursor {
    sides: [Pinned; 2],
    slot: Slot,
    /// Where in valid time the slot's differences go on.
    from: ValidTime,
}

struct Comparer<'a, 's> {
    context: &'a Context<'s>,
    criteria: &'a Criteria,
    sides: [Moment; 2],
}

/// Gives `delta_json`.
pub fn compare(context: &Context<'_>, text: &[u8]) -> Result<Vec<u8>> {
    super::with_request(text, |json| answer(context, json))
}

fn answer(context: &Context<'_>, json: Json<'_>) -> Result<Vec<u8>> {
    let object = Object::of(
        json,
        &["baseline", "comparison", "find", "where", "of", "duringValidTime", "limit", "cursor"],
    )?;
    let during = object.optional("duringValidTime", Times::read_window)?;
    let side = |key| object.required(key, |json| Times::read(&Object::of(json, TIME_KEYS)?, during));
    let times = [side("baseline")?, side("comparison")?];
    let (criteria, paging) =
        (Criteria::read(&object, &mut Patterns::default())?, Paging::read(json, &object)?);
    let cursor: Option<Cursor> = paging.resume(context.space)?;

    let state = State::read(context.reader.snapshot)?;
    let resolve = |side: usize| times[side].resolve(context, &state, cursor.map(|cursor| cursor.sides[side]));
    let sides = [resolve(0)?, resolve(1)?];
    let comparer = Comparer { context, criteria: &criteria, sides };
    let start = cursor.map_or((Slot(0), ValidTime::MIN), |cursor| (cursor.slot, cursor.from));
    let continuation = context.continuation(paging.given_cursor(), &state);
    let candidates = match continuation.as_ref().map(Continuation::rest).transpose()?.flatten() {
        Some(Rest::Candidates(held)) => held,
        _ => Arc::new(candidates::find(context, criteria.kind, sides, start.0)?),
    };
    let Page { delta, next, partial } = comparer.page(&candidates, paging.limit, start)?;
    let next = next.map(|(slot, from)| {
        paging.cursor(context.space, &Cursor { sides: sides.map(Moment::pin), slot, from })
    });
    let next = next.transpose()?;
    if let Some(continuation) = continuation {
        continuation.end(next.as_deref().zip(Some(Rest::Candidates(candidates))));
    }
    delta.finish(context, sides, partial, next)
}

type Start = (Slot, ValidTime);

struct Page {
    delta: Delta,
    next: Option<Start>,
    /// The scan budget ended it.
    partial: bool,
}

impl<'s> Comparer<'_, 's> {
    fn page(&self, candidates: &RoaringTreemap, limit: usize, start: Start) -> Result<Page> {
        let Self { context, criteria, sides } = *self;
        let passed = start.0.0.checked_sub(1).map_or(0, |slot| candidates.rank(slot));
        let count = (candidates.len() - passed) as usize;
        let remaining = || {
            let mut slots = candidates.iter();
            slots.advance_to(start.0.0);
            slots.map(Slot)
        };
        // A read that needs the pool should find that out before the work, not after.
        context.spend(count as u64 * ROWS_PER_DIFFERENCE)?;
        let may_fit = count <= limit && count as u64 <= context.settings.scan_budget;
        if !may_fit || matches!(sides[0].when, When::During(_)) {
            return self.fill(remaining(), limit, start);
        }

        // All of them are needed, so each thread can take a share.
        let next_share = AtomicUsize::new(0);
        let mut shares = context.spread(count / LEAST_CANDIDATES_PER_THREAD, |context, threads| {
            let size = count.div_ceil(threads);
            let slots = remaining().skip(size * next_share.fetch_add(1, Relaxed)).take(size);
            let mut slots = slots.peekable();
            Ok((slots.peek().copied(), Comparer { context, criteria, sides }.fill(slots, limit, start)?))
        })?;
        shares.sort_unstable_by_key(|(first, _)| first.unwrap_or(Slot(u64::MAX)));
        let (_, mut page) = shares.remove(0);
        for (first, share) in shares {
            if page.next.is_none() {
                let has_fitted = page.delta.append(share.delta);
                page.next = if has_fitted { share.next } else { first.map(|slot| (slot, ValidTime::MIN)) };
            }
        }
        Ok(page)
    }

    fn fill(&self, candidates: impl Iterator<Item = Slot>, limit: usize, start: Start) -> Result<Page> {
        let (mut delta, mut candidates) = (Delta::new(limit), candidates.peekable());
        let reads = self.sides.map(|side| Read(self.context, side));
        let mut budget = self.context.settings.scan_budget.max(1);
        // Batches grow, so that a small page reads little, and a filter that passes few costs few round trips.
        let mut size = (limit + 1).min(BATCH_ROWS);
        while let Some(next) = candidates.peek() {
            if budget == 0 {
                return Ok(Page { delta, next: Some((*next, ValidTime::MIN)), partial: true });
            }
            let slots: Vec<_> = candidates.by_ref().take(budget.min(size as u64) as usize).collect();
            size = (size * 2).min(BATCH_ROWS);
            budget -= slots.len() as u64;
            self.context.scan(slots.len())?;
            // Whole timelines are held in memory, so a long one goes alone.
            let heads = self.context.reader.heads(&slots)?;
            let is_short = |head: &Head<'_>| head.count < 64 || matches!(self.sides[0].when, When::At(_));
            for heads in heads.chunk_by(|left, right| is_short(left) && is_short(right)) {
                let [before, after] = [self.rows(heads, self.sides[0])?, self.rows(heads, self.sides[1])?];
                reads[0].prefetch(before.iter())?;
                reads[1].prefetch(after.iter())?;
                let (mut before, mut after) = (&before[..], &after[..]);
                for head in heads {
                    let from = if head.slot == start.0 { start.1 } else { ValidTime::MIN };
                    for difference in
                        self.differences(take_rows(&mut before, head), take_rows(&mut after, head), from)?
                    {
                        if !delta.add(&difference, reads)? {
                            let from = difference.span.map_or(ValidTime::MIN, |span| span.start);
                            return Ok(Page { delta, next: Some((head.slot, from)), partial: false });
                        }
                    }
                }
            }
        }
        Ok(Page { delta, next: None, partial: false })
    }

    fn rows(&self, heads: &[Head<'s>], side: Moment) -> Result<Vec<Row<'s>>> {
        let mut rows = Vec::with_capacity(heads.len());
        self.context.resolve(heads.to_vec(), side, &mut |_, row| {
            if self.context.accepts(self.criteria, row.body()?)? {
                rows.push(row);
            }
            Ok(true)
        })?;
        Ok(rows)
    }

    fn differences<'r>(
        &self,
        mut before: &'r [Row<'s>],
        mut after: &'r [Row<'s>],
        from: ValidTime,
    ) -> Result<Vec<Difference<'r, 's>>> {
        let When::During(window) = self.sides[0].when else {
            let difference = Difference { span: None, before: before.first(), after: after.first() };
            return Ok(if are_alike(difference.before, difference.after)? {
                Vec::new()
            } else {
                vec![difference]
            });
        };
        let mut differences = Vec::<Difference<'r, 's>>::new();
        let mut start = window.start.max(from);
        while start < window.end {
            let [(old, old_end), (new, new_end)] = [&mut before, &mut after].map(|rows| advance(rows, start));
            let end = old_end.min(new_end).min(window.end);
            if !are_alike(old, new)? {
                match differences.last_mut() {
                    Some(Difference { span: Some(span), before, after })
                        if span.end == start && are_alike(*before, old)? && are_alike(*after, new)? =>
                    {
                        span.end = end
                    }
                    _ => differences.push(Difference {
                        span: Some(Span { start, end }),
                        before: old,
                        after: new,
                    }),
                }
            }
            start = end;
        }
        Ok(differences)
    }
}

fn take_rows<'r, 's>(rows: &mut &'r [Row<'s>], head: &Head<'_>) -> &'r [Row<'s>] {
    let count = rows.iter().take_while(|row| row.head.slot == head.slot).count();
    rows.split_off(..count).unwrap_or_default()
}

/// The row at `time`, if any, and until when that stays so.
fn advance<'r, 's>(rows: &mut &'r [Row<'s>], time: ValidTime) -> (Option<&'r Row<'s>>, ValidTime) {
    *rows = &rows[rows.partition_point(|row| row.span.end <= time)..];
    match rows.first() {
        Some(row) if row.span.start <= time => (Some(row), row.span.end),
        Some(later) => (None, later.span.start),
        None => (None, ValidTime::MAX),
    }
}

fn are_alike(left: Option<&Row<'_>>, right: Option<&Row<'_>>) -> Result<bool> {
    let (Some(left), Some(right)) = (left, right) else { return Ok(left.is_none() && right.is_none()) };
    let (left, right) = (left.body()?, right.body()?);
    Ok(left.has_same_labels(&right)
        && have_equal_members(left.members_unlike(&right), right.members_unlike(&left)))
}
