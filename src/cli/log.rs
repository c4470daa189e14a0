//! `telha log`

use telha_contracts::Audience;
use telha_contracts::v1::{CommitSummary, ListCommitsRequest};

use super::output::{Table, counted, note, print_json_text, shortened, tx_time};
use super::{Flags, times};
use crate::error::{Error, Result};
use crate::graph::Id;
use crate::transcode::Shape;

const COMMITS_PER_CALL: u64 = 1_000;
const COMMITS_IN_A_TABLE: u64 = 50;
const LABEL_CHARACTERS: usize = 40;

/// List commits, newest first: who made each, and why
#[derive(clap::Args)]
pub struct Log {
    /// Short for --id if it is a UUID or Label/key, and otherwise for --label
    #[arg(value_name = "ID_OR_LABEL", conflicts_with_all = ["id", "label"])]
    subject: Option<String>,
    /// Only those that wrote this record or relationship
    #[arg(long)]
    id: Option<String>,
    /// Only those that wrote something with this label or type
    #[arg(long)]
    label: Option<String>,
    /// Only those of this actor
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only those at or after this time: a date, RFC 3339 or microseconds
    #[arg(long, value_name = "TIME", value_parser = times::parse)]
    since: Option<i64>,
    /// Only those at or before this time
    #[arg(long, value_name = "TIME", value_parser = times::parse)]
    until: Option<i64>,
    /// The most to list [default: 50, or all with --json]
    #[arg(long, short = 'n', value_name = "COMMITS", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl Log {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let mut wanted = self.limit.unwrap_or(if flags.json { u64::MAX } else { COMMITS_IN_A_TABLE });
        let (id, label) = match self.subject {
            Some(id) if Id::parse(&id).is_ok() => (Some(id), None),
            Some(label) => (None, Some(label)),
            None => (self.id, self.label),
        };
        // On the wire it would stand for no filter, and an unset variable would list everything.
        if [&id, &label, &self.actor].into_iter().flatten().any(String::is_empty) {
            return Err(Error::input("an id, a label or an actor cannot be empty"));
        }
        let mut pages = flags.connect(Audience::App).await?.pages(ListCommitsRequest {
            id: id.unwrap_or_default(),
            label: label.unwrap_or_default(),
            actor: self.actor.unwrap_or_default(),
            since_tx_time: times::optional_to_wire(self.since).0,
            until_tx_time: times::optional_to_wire(self.until).0,
            limit: wanted.min(COMMITS_PER_CALL) as u32,
            cursor: None,
        });
        let (shape, mut listed, mut has_more) = (Shape::of::<CommitSummary>(), Vec::new(), false);
        while wanted > 0
            && let Some(mut page) = pages.next_page().await?
        {
            has_more = page.next_cursor.is_some() || page.commits.len() as u64 > wanted;
            page.commits.truncate(wanted.min(COMMITS_PER_CALL) as usize);
            wanted -= page.commits.len() as u64;
            if flags.json {
                let mut lines = Vec::new();
                for commit in &page.commits {
                    lines.extend(shape.json(commit)?);
                    lines.push(b'\n');
                }
                print_json_text(&lines)?;
            } else {
                listed.append(&mut page.commits);
            }
        }
        if flags.json { Ok(()) } else { print_table(listed, has_more) }
    }
}

fn print_table(commits: Vec<CommitSummary>, has_more: bool) -> Result<()> {
    if commits.is_empty() {
        note("No commits.");
        return Ok(());
    }
    let mut table = Table::new(["committed", "actor", "credential", "wrote", "reason"]);
    for commit in commits {
        let wrote = extent(&commit);
        table.add([tx_time(commit.tx_time), commit.actor, commit.credential, wrote, commit.reason]);
    }
    table.print()?;
    if has_more {
        note("There may be more: raise --limit, or give --until.");
    }
    Ok(())
}

/// `2 records, 1 relationship (KNOWS, Person)`
fn extent(commit: &CommitSummary) -> String {
    let counts = [(commit.record_count, "record"), (commit.relationship_count, "relationship")];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let counts = Vec::from_iter(counts.map(|(count, noun)| counted(count as usize, noun))).join(", ");
    match shortened(commit.labels.join(", "), LABEL_CHARACTERS) {
        _ if counts.is_empty() => "nothing".into(),
        _ if commit.erasure => format!("erased {counts}"),
        labels if labels.is_empty() => counts,
        labels => format!("{counts} ({labels})"),
    }
}
