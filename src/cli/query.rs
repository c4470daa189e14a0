//! `telha query`. To the server `limit` is the size of a page; to a person it is how many rows they
//! want. So the command follows cursors until it has that many, or to the end when there is no limit.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};
use telha_contracts::Audience;
use telha_contracts::v1::{LeftOut, QueryRequest, QueryResponse, RelatedGroup};

use super::Flags;
use super::hits::Hits;
use super::input::{self, Object};
use super::output::{counted, from_server, moment, note, print_json_lines, print_json_text};
use super::rows::Rows;
use super::times::{self, CoordinateFlags};
use super::version::{Version, span_text};
use crate::client::Client;
use crate::error::{Error, Result, quoted};
use crate::json::forms::{self, Form};
use crate::limits;

const DEFAULT_HITS: usize = 10;

/// Ask a question in JSON, now or at another time
///
/// Prints every match, or as many as the query's "limit".
///
/// Example: telha query '{"find": "Person", "where": {"age": {"$gte": 30}}}' --at 2024-03-01
///
/// Example: telha query --text "notice period"
#[derive(clap::Args)]
pub struct Query {
    /// The query [default: standard input, unless --text or --meaning is given]
    #[arg(value_name = "JSON")]
    query: Option<String>,
    /// Search for these words, and print the best hits with where they came from
    #[arg(long, value_name = "WORDS")]
    text: Option<String>,
    /// The same by meaning, with an embedding index. With --text, the two rankings are fused
    #[arg(long, value_name = "TEXT")]
    meaning: Option<String>,
    #[command(flatten)]
    coordinate: CoordinateFlags,
    /// Also say how the rows were found, and how many were examined
    #[arg(long)]
    explain: bool,
}

impl Query {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let mut hits = (self.text.is_some() || self.meaning.is_some()).then(Hits::default);
        let mut query = input::object(self.query.as_deref().or(hits.as_ref().map(|_| "{}")), "the query")?;
        for (key, member, text) in [("text", "query", self.text), ("vector", "text", self.meaning)] {
            let Some(text) = text else { continue };
            query.entry("limit").or_insert(DEFAULT_HITS.into());
            if let Value::Object(search) = query.entry(key).or_insert(json!({})) {
                search.insert(member.into(), text.into());
            }
        }
        self.coordinate.apply(&mut query);
        let wanted = rows_wanted(&mut query);
        let client = flags.connect(Audience::App).await?;
        let mut pages = client.pages(QueryRequest { query_json: input::encoded(query.clone()) });

        let (mut rows, mut count, mut scanned) = (Rows::for_query(&query), 0, 0);
        let (mut last, mut has_more) = (QueryResponse::default(), false);
        while count < wanted
            && let Some(mut page) = pages.next_page().await?
        {
            let mut groups: Vec<Object> = if page.aggregates_json.is_empty() {
                Vec::new()
            } else {
                from_server(&page.aggregates_json)?
            };
            let (found, room) =
                (page.records.len() + page.relationships.len() + groups.len(), wanted - count);
            page.records.truncate(room);
            page.relationships.truncate(room);
            groups.truncate(room);
            if flags.json {
                print_page_as_json(&page, &groups)?;
            } else if let Some(hits) = &mut hits {
                hits.print(&client, &page).await?;
            } else {
                add_page(&mut rows, &page, groups)?;
            }
            count += found.min(room);
            has_more = found > room || page.next_cursor.is_some();
            scanned += page.stats.as_ref().map_or(0, |stats| stats.scanned);
            last = page;
        }
        rows.flush()?;
        for LeftOut { metric, count, types } in &last.left_out {
            let (values, types) = (counted(*count as usize, "value"), types.join(" or "));
            note(format_args!("{} left out {values} of type {types}.", quoted(metric)));
        }
        if !flags.json {
            let cut = if has_more { ", stopping at the limit" } else { "" };
            note(format_args!(
                "{}{cut}. Read {}",
                counted(count, "row"),
                times::as_flags(&last.coordinate_json)?
            ));
            if count == 0
                && let Some(hint) = at_other_times(&client, query).await
            {
                note(hint);
            }
        }
        if self.explain {
            note(format_args!("Plan: {}. Examined {scanned}.", last.stats.unwrap_or_default().plan));
        }
        Ok(())
    }
}

/// How many rows to print. Sets `limit` to the size of page that gets them in the fewest calls.
pub fn rows_wanted(query: &mut Object) -> usize {
    // In a ranking `limit` is k, which is part of the question.
    let is_ranking = query.contains_key("vector") || query.contains_key("text");
    let whole =
        |limit: &Value| limit.as_f64().filter(|limit| limit.fract() == 0.0).map(|limit| limit as usize);
    match query.get("limit").map_or(Some(usize::MAX), whole) {
        Some(wanted @ 1..) if !is_ranking => {
            query.insert("limit".into(), wanted.min(limits::PAGE_ROWS).into());
            wanted
        }
        // The server judges whatever else it is.
        _ => usize::MAX,
    }
}

/// The walks of a page, by the record that they start from.
fn walks(page: &QueryResponse) -> HashMap<&str, Vec<&RelatedGroup>> {
    let mut by_start: HashMap<_, Vec<_>> = HashMap::new();
    page.related.iter().for_each(|group| by_start.entry(&*group.record_id).or_default().push(group));
    by_start
}

fn add_page(rows: &mut Rows, page: &QueryResponse, groups: Vec<Object>) -> Result<()> {
    let walks = walks(page);
    for (position, record) in page.records.iter().enumerate() {
        rows.add(Version::of(forms::record(record))?, "", page.primary_scores.get(position).copied());
        for walk in walks.get(&*record.id).into_iter().flatten() {
            for (reached, hops) in walk.records.iter().zip(&walk.hops) {
                rows.add(Version::of(forms::record(reached))?, &counted(*hops as usize, "hop"), None);
            }
            for relationship in &walk.relationships {
                rows.add(Version::of(forms::relationship(relationship))?, "via", None);
            }
            if walk.truncated {
                rows.add_cut();
            }
        }
    }
    for relationship in &page.relationships {
        rows.add(Version::of(forms::relationship(relationship))?, "", None);
    }
    groups.into_iter().for_each(|group| rows.add_group(group));
    rows.flush_if_full()
}

fn print_page_as_json(page: &QueryResponse, groups: &[Object]) -> Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Walk<'a> {
        expand_index: u32,
        records: Vec<Form<'a>>,
        hops: &'a [u32],
        relationships: Vec<Form<'a>>,
        truncated: bool,
    }
    let (walks, mut lines) = (walks(page), Vec::new());
    for (position, record) in page.records.iter().enumerate() {
        forms::record(record).write(&mut lines);
        // The record's own object takes two more members.
        lines.pop();
        if let Some(score) = page.primary_scores.get(position) {
            serde_json::to_writer(forms::after(&mut lines, r#","score":"#), score)
                .map_err(Error::internal)?;
        }
        if let Some(walks) = walks.get(&*record.id) {
            let related = Vec::from_iter(walks.iter().map(|walk| Walk {
                expand_index: walk.expand_index,
                records: walk.records.iter().map(forms::record).collect(),
                hops: &walk.hops,
                relationships: walk.relationships.iter().map(forms::relationship).collect(),
                truncated: walk.truncated,
            }));
            serde_json::to_writer(forms::after(&mut lines, r#","related":"#), &related)
                .map_err(Error::internal)?;
        }
        lines.extend(b"}\n");
    }
    print_json_text(&lines)?;
    print_json_lines(page.relationships.iter().map(forms::relationship))?;
    print_json_lines(groups)
}

/// For a query that found nothing: when it would find something. Each look is one page, so the scan
/// budget bounds it, and a look that the server refuses gives no hint.
pub async fn at_other_times(client: &Client, mut query: Object) -> Option<String> {
    for key in ["atValidTime", "expand", "orderBy", "aggregate", "cursor"] {
        query.remove(key);
    }
    query.extend([("duringValidTime".into(), json!({})), ("limit".into(), json!(1))]);
    if let Some(found) = first_match(client, query.clone()).await {
        let (span, start) = (span_text(found.valid_time), moment(found.valid_time.start.0));
        return Some(format!("There is a match at another time, {span}. Try --at-valid-time {start}"));
    }
    query.remove("atTxTime").or(query.get("atSourceTime").cloned())?;
    query.remove("atSourceTime");
    let found = first_match(client, query).await?;
    let span = span_text(found.valid_time);
    Some(format!("There is a match that was not yet known: committed {}, and valid {span}.", found.tx_time))
}

async fn first_match(client: &Client, query: Object) -> Option<Version> {
    let page = client.call(QueryRequest { query_json: input::encoded(query) }).await.ok()?;
    let record = page.records.first().map(forms::record).map(Version::of);
    record.or_else(|| page.relationships.first().map(forms::relationship).map(Version::of))?.ok()
}
