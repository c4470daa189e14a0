//! Answers Query and Snapshot: reads the request, fixes its times, chooses a plan, runs it, and fills one page.

use serde::{Deserialize, Serialize};
use telha_contracts::v1::{ExecStats, QueryResponse};

use super::aggregate::Omissions;
use super::context::Context;
use super::expand::Expander;
use super::held::Rest;
use super::moment::{Pinned, Times};
use super::page::{Page, Start};
use super::plan::{Choice, Plan};
use super::render::{self, Read, Room, listed_bytes};
use super::request::Query;
use super::resume;
use super::scan::Scanner;
use super::search::{Outcome, Ranker, Ranking};
use crate::error::{Error, Result};
use crate::graph::Kind;
use crate::json::Json;

/// How many records' walks advance together.
const ROOTS_AT_ONCE: usize = 128;

#[derive(Serialize, Deserialize)]
struct Cursor(Pinned, Choice, Start, Omissions);

pub fn query(context: &Context<'_>, text: &[u8], ranker: &dyn Ranker) -> Result<Outcome<QueryResponse>> {
    super::with_request(text, |json| answer(context, &Query::read(json)?, ranker))
}

pub fn snapshot(context: &Context<'_>, text: &[u8], ranker: &dyn Ranker) -> Result<Outcome<QueryResponse>> {
    super::with_request(text, |json: Json<'_>| match Query::read(json)? {
        query if query.times == Times::default() => {
            Err(Error::input("a snapshot needs a time")
                .guidance("Give atValidTime, atTxTime or atSourceTime."))
        }
        query => answer(context, &query, ranker),
    })
}

fn answer(context: &Context<'_>, query: &Query<'_>, ranker: &dyn Ranker) -> Result<Outcome<QueryResponse>> {
    let (pinned, earlier, start, mut omissions) = match query.paging.resume(context.space)? {
        Some(Cursor(pinned, choice, start, omissions)) => (Some(pinned), Some(choice), start, omissions),
        None => (None, None, Start::default(), Omissions::new()),
    };
    let opening = match &query.ids {
        Some(ids) => context.reader.open([], ids.iter().copied())?,
        None => {
            context.reader.open(query.criteria.label_names(), query.ends.into_iter().flatten().take(1))?
        }
    };
    let moment = query.times.resolve(context, &opening.state, pinned)?;
    let given_cursor = query.paging.given_cursor().filter(|_| query.may_start_afresh());
    let continuation = context.continuation(given_cursor, &opening.state);
    let afresh = || Plan::choose(context, query, opening, moment, earlier);
    let (plan, rest) = match &continuation {
        Some(continuation) => resume::plan(context, query, moment, &start, continuation.rest()?, afresh)?,
        None => (afresh()?, None),
    };
    let scanner = Scanner { context, plan: &plan, criteria: &query.criteria, ends: query.ends, moment };

    let mut response = QueryResponse { coordinate_json: moment.to_json(), ..Default::default() };
    let mut description = None;
    let (next, partial) = match (&query.aggregate, &query.search) {
        (Some(aggregate), _) => {
            let (json, floor, omitted) =
                aggregate.page(&scanner, &query.order, query.paging.limit, start.floor)?;
            // Only the first page is sure to read every row.
            if earlier.is_none() {
                aggregate.check_omissions(&omitted)?;
                omissions = omitted;
            }
            (response.aggregates_json, response.left_out) = (json, aggregate.report(&omissions));
            (floor.map(|floor| Start { place: None, floor: Some(floor) }), false)
        }
        (None, Some(search)) => {
            let Ranking { hits, plan } = match ranker.rank(&scanner, search, query.paging.limit)? {
                Outcome::Done(ranking) => ranking,
                Outcome::NeedsEmbedding(text) => return Ok(Outcome::NeedsEmbedding(text)),
            };
            let (page, mut scores) = scanner.ranked_page(&hits, start)?;
            let ending = fill(&scanner, query, page, &mut response)?;
            scores.truncate(response.records.len());
            (response.primary_scores, description) = (scores, Some(plan));
            ending
        }
        (None, None) => fill(&scanner, query, scanner.page(query, start)?, &mut response)?,
    };
    let choice = earlier.unwrap_or_else(|| plan.choice());
    let cursor = |start| query.paging.cursor(context.space, &Cursor(moment.pin(), choice, start, omissions));
    response.next_cursor = next.map(cursor).transpose()?;
    if let Some((continuation, rest)) = continuation.zip(rest) {
        if matches!(rest, Rest::Listed(..)) {
            description = Some("listed by an earlier pass".into());
        }
        let groups =
            query.aggregate.as_ref().map_or(0, |_| Json(&response.aggregates_json).elements().count());
        let items = groups + response.records.len() + response.relationships.len();
        continuation.end(response.next_cursor.as_deref().zip(resume::after_page(context, rest, items)));
    }
    response.stats = Some(ExecStats {
        scanned: context.scanned(),
        elapsed_micros: context.elapsed_micros(),
        partial,
        plan: description.unwrap_or_else(|| plan.describe(query)),
    });
    Ok(Outcome::Done(response))
}

/// Puts in as much of the page as fits. Gives the next page's start, and whether the budget ran out.
fn fill<'s>(
    scanner: &Scanner<'_, 's>,
    query: &Query<'_>,
    page: Page<'s>,
    response: &mut QueryResponse,
) -> Result<(Option<Start>, bool)> {
    let (context, selection) = (scanner.context, query.selection.as_ref());
    let cut_at =
        |position: usize, partial| Ok((Some(scanner.start_at(query, &page.rows[position])?), partial));
    let (mut room, read) = (Room::page(), Read(context, scanner.moment));
    read.prefetch(page.rows.iter().map(|(_, row)| row))?;
    if query.criteria.kind == Kind::Record {
        response.records.reserve(page.rows.len());
    }
    if query.expansions.is_empty() && !query.with_vectors {
        for (position, (_, row)) in page.rows.iter().enumerate() {
            if !render::push(
                row,
                selection,
                Some(read),
                &mut room,
                &mut response.records,
                &mut response.relationships,
            )? {
                return cut_at(position, false);
            }
        }
        return Ok((page.next, page.partial));
    }

    let expander = Expander::new(context, &query.expansions, scanner.moment)?;
    let budget_end = context.scanned().saturating_add(context.settings.scan_budget);
    while let done = response.records.len()
        && done < page.rows.len()
    {
        if done > 0 && context.scanned() >= budget_end {
            return cut_at(done, true);
        }
        let rows = page.rows[done..].iter().take(ROOTS_AT_ONCE).map(|(_, row)| row);
        let mut records =
            rows.clone().map(|row| render::record(row, selection, Some(read))).collect::<Result<Vec<_>>>()?;
        if query.with_vectors {
            render::attach_vectors(&context.reader, rows.clone(), &mut records)?;
            context.spend_bytes(records.iter().map(listed_bytes).sum())?;
        }
        let roots: Vec<_> = rows.zip(records.iter().map(listed_bytes)).collect();
        let related = expander.expand(&roots)?;
        let is_page_full = related.len() < roots.len();
        for ((record, (_, record_bytes)), (groups, related_bytes)) in
            records.into_iter().zip(&roots).zip(related)
        {
            if !room.take(record_bytes + related_bytes) {
                return cut_at(response.records.len(), false);
            }
            response.records.push(record);
            response.related.extend(groups);
        }
        if is_page_full {
            return cut_at(response.records.len(), false);
        }
    }
    Ok((page.next, page.partial))
}
