//! Keeps the later pages of a sort, an aggregate or a walk from each reading all the rows again.
//!
//! A walk saves the records that it reached. A sort that is still being read on its third page lists the rows of many
//! pages in one pass, and [saves](super::held) the list for those that follow.

use std::sync::Arc;

use super::context::Context;
use super::held::{List, Rest};
use super::moment::Moment;
use super::page::Start;
use super::plan::Plan;
use super::request::Query;
use super::scan::Scanner;
use crate::error::Result;

/// A list covers this many pages, and each later one this many times the one before. So the work stays in
/// proportion to what is read, whether that is three pages or all of them.
const GROWTH: usize = 32;
/// A page that examines no more than this, as one does that an index puts in order, needs no list.
const THRIFTY_ROWS_PER_ITEM: usize = 3;

impl Query<'_> {
    /// Whether a page may have to look at the candidates of all the others.
    pub fn may_start_afresh(&self) -> bool {
        self.reach.is_some() || self.aggregate.is_some() || !self.order.is_empty()
    }
}

/// `afresh` gives the plan of a first page.
pub fn plan(
    context: &Context<'_>,
    query: &Query<'_>,
    moment: Moment,
    start: &Start,
    rest: Option<Rest>,
    afresh: impl FnOnce() -> Result<Plan>,
) -> Result<(Plan, Option<Rest>)> {
    // The item after the page gives the next cursor.
    let wanted = query.paging.limit + 1;
    let items = match &rest {
        Some(Rest::Candidates(slots)) => return Ok((Plan::Reached(slots.clone()), rest)),
        Some(Rest::Listed(list, first)) => match listed(context, list, *first, wanted)? {
            Some(plan) => return Ok((plan, rest)),
            None => wanted.max(list.len()),
        },
        _ => wanted,
    };
    let plan = afresh()?;
    if query.aggregate.is_none() && query.order.is_empty() {
        let rest =
            if let Plan::Reached(slots) = &plan { Some(Rest::Candidates(slots.clone())) } else { None };
        return Ok((plan, rest));
    }
    if matches!(rest, None | Some(Rest::Unlistable)) {
        return Ok((plan, rest.or(Some(Rest::Unlisted))));
    }
    let scanner = Scanner { context, plan: &plan, criteria: &query.criteria, ends: query.ends, moment };
    let list = match &query.aggregate {
        Some(aggregate) => aggregate.list(&scanner, &query.order, items * GROWTH, start.floor.clone())?,
        None => scanner.list(&query.order, start.clone(), items * GROWTH)?,
    };
    Ok(match listed(context, &list, 0, wanted)? {
        Some(plan) => (plan, Some(Rest::Listed(Arc::new(list), 0))),
        None => (plan, Some(Rest::Unlistable)),
    })
}

/// What to hold after a page of `items` rows or groups.
pub fn after_page(context: &Context<'_>, rest: Rest, items: usize) -> Option<Rest> {
    match rest {
        Rest::Listed(list, first) => Some(Rest::Listed(list, first + items)),
        Rest::Unlisted if context.scanned() <= (items * THRIFTY_ROWS_PER_ITEM) as u64 => None,
        rest => Some(rest),
    }
}

fn listed(context: &Context<'_>, list: &List, first: usize, count: usize) -> Result<Option<Plan>> {
    let Some(slots) = list.slots(first, count) else { return Ok(None) };
    context.spend(slots.len() as u64 / 8)?;
    let mut slots = slots.to_vec();
    slots.sort_unstable();
    slots.dedup();
    Ok(Some(Plan::Ids(slots)))
}
