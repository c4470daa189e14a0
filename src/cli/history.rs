//! `telha history`: a row for each version, with a bar over the valid time that it covers.
//!
//! The bars are not to scale. Each stretch between two neighbouring bounds gets the same width, so that
//! a correction of one day is as easy to see as a decade.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;
use telha_contracts::Audience;
use telha_contracts::v1::GetHistoryRequest;

use super::Flags;
use super::output::{Table, escaped, note, print_json_lines, print_line, shortened};
use super::version::{Version, span_cells};
use crate::error::Result;
use crate::json::forms;
use crate::limits;
use crate::time::{Span, ValidTime};

const BAR_COLUMNS: usize = 24;
const CHANGE_CHARACTERS: usize = 80;
const IN_FORCE: char = '█';
const DELETION_IN_FORCE: char = '×';
const OVERRIDDEN: char = '░';
const OUTSIDE: char = '·';

/// Draw every version of a record or relationship as a timeline
#[derive(clap::Args)]
pub struct History {
    /// A UUID, or Label/key
    id: String,
    /// Start with the version that was written last
    #[arg(long)]
    newest_first: bool,
    /// With --json, list what each version changed, as the table does
    #[arg(long)]
    changes: bool,
}

impl History {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let client = flags.connect(Audience::App).await?;
        // A timeline is drawn from the oldest version on, whichever way it is shown.
        let mut pages = client.pages(GetHistoryRequest {
            id: self.id,
            limit: limits::PAGE_ROWS as u32,
            cursor: None,
            newest_first: self.newest_first && flags.json,
            with_changes: self.changes && flags.json,
        });
        let mut versions = Vec::new();
        while let Some(page) = pages.next_page().await? {
            let records = page.versions.iter().map(forms::record);
            let relationships = page.relationship_versions.iter().map(forms::relationship);
            if flags.json {
                print_json_lines(records)?;
                print_json_lines(relationships)?;
            } else {
                for version in records.map(Version::of).chain(relationships.map(Version::of)) {
                    versions.push(version?);
                }
            }
        }
        if let Some(latest) = versions.iter().rfind(|version| !version.deleted) {
            print_line(escaped(&latest.title()))?;
            timeline(&versions, self.newest_first).print()?;
            note(format_args!(
                "{IN_FORCE} in force  {DELETION_IN_FORCE} deleted  {OVERRIDDEN} overridden later  (not to scale)"
            ));
        }
        Ok(())
    }
}

/// Which version is the answer from each time on. Versions are laid over one another in the order written.
struct Answers(BTreeMap<ValidTime, Option<usize>>);

impl Answers {
    fn at(&self, time: ValidTime) -> Option<usize> {
        self.0.range(..=time).next_back().and_then(|(_, answer)| *answer)
    }

    fn lay(&mut self, span: Span, version: usize) {
        let after = self.at(span.end);
        self.0.extract_if(span.start..span.end, |_, _| true).for_each(drop);
        self.0.extend([(span.start, Some(version)), (span.end, after)]);
    }
}

fn timeline(versions: &[Version], newest_first: bool) -> Table {
    let bounds: BTreeSet<_> =
        versions.iter().flat_map(|version| [version.valid_time.start, version.valid_time.end]).collect();
    let bounds = Vec::from_iter(bounds);
    let columns = |span: Span| -> Range<usize> {
        let column = |time| bounds.partition_point(|bound| *bound < time) * BAR_COLUMNS / (bounds.len() - 1);
        column(span.start)..column(span.end).max(column(span.start) + 1)
    };

    let mut answers = Answers(BTreeMap::new());
    let (mut bars, mut changes) = (Vec::new(), Vec::new());
    let live_at_start = |answers: &Answers, of: &Version| {
        answers.at(of.valid_time.start).map(|position| &versions[position]).filter(|shown| !shown.deleted)
    };
    for commit in versions.chunk_by(|left, right| left.tx_time == right.tx_time) {
        let mut replaced = Vec::new();
        for version in commit {
            replaced.push(live_at_start(&answers, version));
            answers.lay(version.valid_time, bars.len());
            let mut bar = [OUTSIDE; BAR_COLUMNS];
            bar[columns(version.valid_time)].fill(OVERRIDDEN);
            bars.push(bar);
        }
        // A revert stores a deletion, and covers it with what shows again.
        let outcomes = Vec::from_iter(commit.iter().zip(&replaced).map(|(version, replaced)| {
            live_at_start(&answers, version).map(|shown| change(*replaced, shown))
        }));
        let is_revert = commit.iter().zip(&outcomes).any(|(version, outcome)| {
            version.deleted && outcome.as_ref().is_some_and(|outcome| !outcome.is_empty())
        });
        for ((version, replaced), outcome) in commit.iter().zip(replaced).zip(outcomes) {
            changes.push(match outcome.filter(|_| is_revert) {
                Some(outcome) if !version.deleted => outcome,
                Some(outcome) if outcome.is_empty() => "taken back".to_owned(),
                Some(outcome) => format!("taken back; {outcome}"),
                None => change(replaced, version),
            });
        }
    }
    for ((&start, answer), &end) in answers.0.iter().zip(answers.0.keys().skip(1)) {
        if let Some(position) = *answer {
            let mark = if versions[position].deleted { DELETION_IN_FORCE } else { IN_FORCE };
            bars[position][columns(Span { start, end })].fill(mark);
        }
    }

    let mut table = Table::new(["committed", "valid from", "until", "timeline", "change", "actor", "reason"]);
    let mut rows = Vec::from_iter(versions.iter().zip(bars).zip(changes));
    if newest_first {
        rows.reverse();
    }
    for ((version, bar), change) in rows {
        let (actor, reason) = (version.actor.clone(), shortened(version.reason.clone(), CHANGE_CHARACTERS));
        let [from, until] = span_cells(version.valid_time);
        table.add([version.tx_time.clone(), from, until, String::from_iter(bar), change, actor, reason]);
    }
    table
}

/// How a version differs from the one that held at its start until it was written.
fn change(replaced: Option<&Version>, version: &Version) -> String {
    if version.deleted {
        return "deleted".into();
    }
    let mut parts = Vec::new();
    if let Some(replaced) = replaced.filter(|replaced| replaced.kind() != version.kind()) {
        parts.push(format!("labels: {} → {}", replaced.kind(), version.kind()));
    }
    let names: BTreeSet<&String> =
        replaced.into_iter().chain([version]).flat_map(|side| side.properties.keys()).collect();
    for name in names {
        let before: Option<&Value> = replaced.and_then(|replaced| replaced.properties.get(name));
        match (before, version.properties.get(name)) {
            (Some(before), Some(after)) if before != after => {
                parts.push(format!("{name}: {before} → {after}"))
            }
            (None, Some(after)) => parts.push(format!("{name}: {after}")),
            (Some(_), None) => parts.push(format!("{name} removed")),
            _ => {}
        }
    }
    shortened(parts.join(", "), CHANGE_CHARACTERS)
}
