//! `telha compare`: what differs between two coordinates, as a diff.

use std::collections::BTreeMap;

use console::{Color, style};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use telha_contracts::Audience;
use telha_contracts::v1::CompareRequest;

use super::input::{self, Object};
use super::output::{escaped, from_server, note, print_json, print_json_lines, print_lines, shortened};
use super::query::rows_wanted;
use super::version::{Version, span_text};
use super::{Flags, times};
use crate::client::Client;
use crate::error::Result;
use crate::time::Span;

const KINDS: [&str; 3] = ["added", "removed", "modified"];
const SUMMARY_CHARACTERS: usize = 100;

/// Show what was added, removed and changed between two times
///
/// The later side is now, unless a flag or the JSON sets it.
///
/// Example: telha compare '{"find": "Person"}' --from-valid-time 2023-01-01 --to-valid-time 2024-01-01
#[derive(clap::Args)]
pub struct Compare {
    /// What to compare: find, where, of, duringValidTime, limit, baseline, comparison
    /// [default: everything if a time is given, else standard input]
    #[arg(value_name = "JSON")]
    comparison: Option<String>,
    /// The baseline: what was true then
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_negative_numbers = true)]
    from_valid_time: Option<i64>,
    /// The baseline: what Telha said then
    #[arg(long, visible_alias = "since", value_name = "TIME", value_parser = times::parse)]
    from_tx_time: Option<i64>,
    /// The baseline: what the sources had published by then
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_negative_numbers = true)]
    from_source_time: Option<i64>,
    /// The other side: what was true then
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_negative_numbers = true)]
    to_valid_time: Option<i64>,
    /// The other side: what Telha said then
    #[arg(long, value_name = "TIME", value_parser = times::parse)]
    to_tx_time: Option<i64>,
    /// The other side: what the sources had published by then
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_negative_numbers = true)]
    to_source_time: Option<i64>,
}

#[derive(Deserialize)]
struct Delta {
    added: Vec<Box<RawValue>>,
    removed: Vec<Box<RawValue>>,
    modified: Vec<Box<RawValue>>,
    #[serde(rename = "nextCursor")]
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct Modified {
    after: Version,
    changes: Vec<Change>,
}

#[derive(Deserialize)]
struct Change {
    path: String,
    #[serde(default, deserialize_with = "present")]
    before: Option<Value>,
    #[serde(default, deserialize_with = "present")]
    after: Option<Value>,
}

/// Tells a null from an absent member.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Compare {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let comparison = self.question()?;
        let client = flags.connect(Audience::App).await?;
        let ([added, removed, modified], has_more) = print_differences(&client, comparison, flags).await?;
        if !flags.json {
            let cut = if has_more { ", stopping at the limit" } else { "" };
            note(format_args!("{added} added, {removed} removed, {modified} modified{cut}."));
        }
        Ok(())
    }

    fn question(&self) -> Result<Object> {
        let sides = [
            ("baseline", self.from_valid_time, self.from_tx_time, self.from_source_time),
            ("comparison", self.to_valid_time, self.to_tx_time, self.to_source_time),
        ];
        let has_time = sides.iter().any(|(_, valid, tx, source)| valid.or(*tx).or(*source).is_some());
        let mut question =
            input::object(self.comparison.as_deref().or(has_time.then_some("{}")), "the comparison")?;
        for (name, valid, tx, source) in sides {
            // With no baseline the server's refusal is more use than a diff of now with now.
            let is_implied = has_time || name == "comparison";
            if is_implied && let Value::Object(side) = question.entry(name).or_insert(json!({})) {
                times::set(side, "atValidTime", valid);
                times::set(side, "atTxTime", tx);
                times::set(side, "atSourceTime", source);
            }
        }
        Ok(question)
    }
}

/// Gives how many were added, removed and modified, and whether the limit cut the list short.
pub async fn print_differences(
    client: &Client,
    mut comparison: Object,
    flags: &Flags,
) -> Result<([usize; 3], bool)> {
    let mut room = rows_wanted(&mut comparison);
    let shows_spans = comparison.contains_key("duringValidTime");
    let mut pages = client.pages(CompareRequest { compare_json: input::encoded(comparison) });

    let (mut counts, mut has_more) = ([0; 3], false);
    while room > 0
        && let Some(page) = pages.next_page().await?
    {
        let Delta { added, removed, modified, next_cursor } = from_server(&page.delta_json)?;
        has_more = next_cursor.is_some() || added.len() + removed.len() + modified.len() > room;
        for ((kind, mut entries), count) in KINDS.into_iter().zip([added, removed, modified]).zip(&mut counts)
        {
            entries.truncate(room);
            room -= entries.len();
            *count += entries.len();
            if flags.json {
                print_json_lines(entries.iter().map(|entry| BTreeMap::from([(kind, entry)])))?;
            } else {
                let mut lines = Vec::new();
                for entry in &entries {
                    describe(kind, entry.get().as_bytes(), shows_spans, &mut lines)?;
                }
                print_lines(&lines)?;
            }
        }
    }
    Ok((counts, has_more))
}

/// Prints differences between files, each an object with one of [`KINDS`]. Gives how many there were of each.
pub fn print_entries(entries: impl Iterator<Item = Result<Value>>, flags: &Flags) -> Result<[usize; 3]> {
    let mut counts = [0; 3];
    for entry in entries {
        let (entry, mut lines) = (entry?, Vec::new());
        for (kind, count) in KINDS.into_iter().zip(&mut counts).filter(|(kind, _)| entry.get(kind).is_some())
        {
            *count += 1;
            describe(kind, entry[kind].to_string().as_bytes(), true, &mut lines)?;
        }
        if flags.json { print_json(entry) } else { print_lines(&lines) }?;
    }
    Ok(counts)
}

fn describe(kind: &str, entry: &[u8], shows_spans: bool, lines: &mut Vec<String>) -> Result<()> {
    let title = |version: &Version| {
        let has_span = shows_spans && version.valid_time != Span::ALL;
        let span = if has_span { format!(", {}", span_text(version.valid_time)) } else { String::new() };
        // An id alone would not tell a person which record this is.
        let summary = shortened(json!(version.properties).to_string(), SUMMARY_CHARACTERS);
        format!("{}{span}  {summary}", version.title())
    };
    let mut line = |color, text: String| lines.push(style(escaped(&text)).fg(color).to_string());
    if kind != "modified" {
        let version: Version = from_server(entry)?;
        let (color, sign) = if kind == "added" { (Color::Green, '+') } else { (Color::Red, '-') };
        line(color, format!("{sign} {}", title(&version)));
        return Ok(());
    }
    let Modified { after, changes } = from_server(entry)?;
    line(Color::Yellow, format!("~ {}", title(&after)));
    for Change { path, before, after } in changes {
        before.into_iter().for_each(|value| line(Color::Red, format!("    - {path}: {value}")));
        after.into_iter().for_each(|value| line(Color::Green, format!("    + {path}: {value}")));
    }
    Ok(())
}
