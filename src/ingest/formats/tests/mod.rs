mod csv;
mod json;
mod rows;
mod tables;
mod text;
mod types;

use std::io::Read;

use serde_json::{Value, json};

use super::*;
use crate::graph::Id;
use crate::ingest::submission::{Ambiguity, Edge, End, Locator, Node, Times};

/// A whole chain, joined.
#[derive(Default)]
struct Chain {
    submissions: u32,
    text: String,
    nodes: Vec<Node>,
    /// The line and the text of each node.
    places: Vec<(u64, String)>,
    edges: Vec<Edge>,
    /// Line, reason and ids.
    set_aside: Vec<(u64, String, Vec<Id>)>,
    ambiguities: Vec<Ambiguity>,
    notes: String,
    inferred_json: Vec<u8>,
}

impl Chain {
    fn rows(&self) -> Value {
        self.nodes
            .iter()
            .map(|node| serde_json::from_slice::<Value>(node.properties.json().0).unwrap())
            .collect()
    }

    fn column(&self, name: &str) -> Value {
        self.rows().as_array().unwrap().iter().map(|row| row[name].clone()).collect()
    }

    fn ids(&self) -> Vec<Id> {
        self.nodes.iter().map(|node| node.id.unwrap()).collect()
    }

    fn records(&self) -> (Value, Vec<Id>, Vec<Times>) {
        (self.rows(), self.ids(), self.nodes.iter().map(|node| node.times).collect())
    }

    fn reasons(&self) -> Vec<String> {
        self.set_aside.iter().map(|(line, reason, _)| format!("{line}: {reason}")).collect()
    }

    fn append(&mut self, mut submission: Submission) {
        assert_eq!(submission.seq, self.submissions);
        self.submissions += 1;
        self.text.push_str(&submission.text);
        let place = |span: u32| {
            let span = &submission.spans[span as usize];
            let line = match &span.locator {
                Locator::Line(line) => *line,
                Locator::Json(json) => {
                    serde_json::from_slice::<Value>(json).unwrap()["row"].as_u64().unwrap()
                }
                _ => panic!("no line"),
            };
            (line, self.text[span.start as usize..span.end as usize].to_owned())
        };
        self.places.extend(submission.nodes.iter().map(|node| place(node.spans[0])));
        self.set_aside.extend(
            submission.set_aside.iter().map(|row| (place(row.span).0, row.reason.clone(), row.ids.clone())),
        );
        for end in submission.edges.iter_mut().flat_map(|edge| [&mut edge.from, &mut edge.to]) {
            if let End::Node(node) = *end {
                *end = End::Id(submission.nodes[node as usize].id.unwrap());
            }
        }
        self.notes = submission.stats.get("notes").map(Value::to_string).unwrap_or_default();
        self.inferred_json = submission.inferred_json;
        self.nodes.append(&mut submission.nodes);
        self.edges.append(&mut submission.edges);
        self.ambiguities.append(&mut submission.ambiguities);
    }
}

fn try_read(format: Format, bytes: &[u8], options: &Value) -> Result<Chain> {
    try_read_from("", format, bytes, options)
}

/// Reads a file as the release after `last`.
fn try_read_after(last: &Chain, format: Format, bytes: &[u8], options: &Value) -> Result<Chain> {
    let options = Options::parse(format, options.to_string().as_bytes())?;
    read_chain("", bytes, options.following(None, &last.inferred_json)?)
}

fn try_read_from(connector: &str, format: Format, bytes: &[u8], options: &Value) -> Result<Chain> {
    read_chain(connector, bytes, Options::parse(format, options.to_string().as_bytes())?)
}

fn read_chain(connector: &str, bytes: &[u8], options: Options) -> Result<Chain> {
    let open = || Ok(Box::new(bytes) as Box<dyn Read>);
    let source =
        Source { name: "data/staff.csv", connector, open: &open, scratch_directory: &std::env::temp_dir() };
    let (mut chain, mut is_open) = (Chain::default(), true);
    read(&source, &options, &mut |submission| {
        assert!(std::mem::replace(&mut is_open, submission.partial));
        chain.append(submission);
        Ok(())
    })?;
    assert!(!is_open);
    Ok(chain)
}

#[track_caller]
fn csv(text: &str, options: Value) -> Chain {
    try_read(Format::Csv, text.as_bytes(), &options).unwrap()
}

#[track_caller]
fn assert_refused(format: Format, text: impl AsRef<[u8]>, options: Value, expected: &[&str]) {
    let said = said(try_read(format, text.as_ref(), &options));
    assert!(expected.iter().all(|part| said.contains(part)), "{said}");
}

/// A refusal, with its guidance.
#[track_caller]
fn said(outcome: Result<Chain>) -> String {
    let error = outcome.map(|chain| chain.rows()).unwrap_err();
    format!("{error} {}", error.details().guidance.as_deref().unwrap_or_default())
}

/// A span as `2020-01-01..2021-01-01`.
fn days(times: Times) -> String {
    let day = |time: Option<crate::time::ValidTime>| time.map(|time| time.to_string()[..10].to_owned());
    format!("{}..{}", day(times.start).unwrap_or_default(), day(times.end).unwrap_or_default())
}
