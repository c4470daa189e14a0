//! `telha watch`

use serde::Serialize;
use serde_json::Value;
use telha_contracts::Audience;
use telha_contracts::v1::{WatchChangesRequest, WatchChangesResponse};

use super::output::{escaped, print_json, print_lines, shortened, tx_time};
use super::version::{Version, span_text};
use super::{Flags, times};
use crate::error::Result;
use crate::json::forms::{self, Form};

const PROPERTY_CHARACTERS: usize = 120;

/// Print every change, from the first on, and go on as more are committed
///
/// It resumes by itself if the server restarts. With --json each line is a commit, or a part of one, with the
/// position to resume from.
#[derive(clap::Args)]
pub struct Watch {
    /// Only these labels and relationship types
    labels: Vec<String>,
    /// Start after this transaction time: a date, RFC 3339 or microseconds
    #[arg(long, value_name = "TIME", value_parser = times::parse, group = "start")]
    after: Option<i64>,
    /// Start after the line that had this position
    #[arg(long, value_name = "POSITION", group = "start")]
    after_position: Option<String>,
    /// Stop once there is nothing more to print
    #[arg(long)]
    no_follow: bool,
}

impl Watch {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let Self { labels, after, after_position, no_follow } = self;
        let after_tx_time = after.map(|micros| micros.max(0).cast_unsigned());
        let request = WatchChangesRequest { after_tx_time, after_position, labels };
        let mut changes = flags.connect(Audience::App).await?.watch(request);
        loop {
            let change = changes.next_message().await?;
            if flags.json { print_for_programs(&change) } else { print_for_people(&change) }?;
            if no_follow && change.caught_up {
                return Ok(());
            }
        }
    }
}

fn print_for_programs(change: &WatchChangesResponse) -> Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Line<'a> {
        tx_time: String,
        position: &'a str,
        actor: &'a str,
        reason: &'a str,
        credential: &'a str,
        records: Vec<Form<'a>>,
        relationships: Vec<Form<'a>>,
        erased_ids: &'a [String],
        more: bool,
        caught_up: bool,
    }
    print_json(Line {
        tx_time: tx_time(change.tx_time),
        position: &change.position,
        actor: &change.actor,
        reason: &change.reason,
        credential: &change.credential,
        records: change.records.iter().map(forms::record).collect(),
        relationships: change.relationships.iter().map(forms::relationship).collect(),
        erased_ids: &change.erased_ids,
        more: change.more,
        caught_up: change.caught_up,
    })
}

fn print_for_people(change: &WatchChangesResponse) -> Result<()> {
    let time = tx_time(change.tx_time);
    let by = match (change.actor.as_str(), shortened(change.reason.clone(), PROPERTY_CHARACTERS)) {
        ("", reason) if reason.is_empty() => reason,
        ("", reason) => format!("  ({reason})"),
        (actor, reason) if reason.is_empty() => format!("  (by {actor})"),
        (actor, reason) => format!("  (by {actor}: {reason})"),
    };
    let mut lines =
        Vec::from_iter(change.erased_ids.iter().map(|id| escaped(&format!("{time}  erased  {id}{by}"))));
    let records = change.records.iter().map(forms::record);
    for version in records.chain(change.relationships.iter().map(forms::relationship)).map(Version::of) {
        let version = version?;
        let what = format!("{}, {}", version.title(), span_text(version.valid_time));
        lines.push(escaped(&match version.deleted {
            true => format!("{time}  deleted {what}{by}"),
            false => format!(
                "{time}  wrote   {what}: {}{by}",
                shortened(Value::Object(version.properties).to_string(), PROPERTY_CHARACTERS)
            ),
        }));
    }
    print_lines(&lines)
}
