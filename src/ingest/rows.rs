//! Turns the rows of a submission into drafts for the graph.
//!
//! Each row gets its final id and its provenance, which is a span of the source's text. Those spans are checked
//! against the text so far, and the worker's doubts about dates are gathered into questions.

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};
use telha_contracts::Reason;

use super::blob::Bytes;
use super::clarification::Question;
use super::identity::Namer;
use super::letters::{Letter, Row};
use super::source::Target;
use super::spool::put_doubt;
use super::submission::{End, Submission, Times};
use crate::error::{Error, Result};
use crate::graph::codec::pack_by_position;
use crate::graph::{Draft, Id, Kind, Provenance, Validity};
use crate::limits;
use crate::store::Snapshot;

/// Rows in the order submitted. An id may come more than once.
#[derive(Debug, Default)]
pub struct Batch {
    pub nodes: Vec<Draft>,
    pub edges: Vec<Draft>,
    /// The ids of the rows that the worker set aside. They keep what they had.
    pub kept: Vec<Id>,
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(Reason::SubmissionInvalid, message)
}

/// Refuses a span that lies past the text or inside a character. `earlier` is the text before this
/// submission's.
pub fn check_spans(snapshot: &dyn Snapshot, earlier: Bytes, submission: &Submission) -> Result<()> {
    let length = earlier.length + submission.text.len() as u64;
    Error::check_limit("the length in bytes of the text", length as usize, limits::SOURCE_TEXT_BYTES)?;
    let refuse = |index: usize, bound: &str, message: String| {
        Err(invalid(message).under(bound).under(index).under("spans"))
    };
    let split = |offset| format!("byte {offset} lies inside a character");
    let mut in_earlier_text = Vec::new();
    for (index, span) in submission.spans.iter().enumerate() {
        if span.end > length {
            return refuse(
                index,
                "end",
                format!("the span ends at byte {}, but the text so far has {length}", span.end),
            );
        }
        for (bound, offset) in [("start", span.start), ("end", span.end)] {
            match offset.checked_sub(earlier.length) {
                Some(own) if !submission.text.is_char_boundary(own as usize) => {
                    return refuse(index, bound, split(offset));
                }
                Some(_) => {}
                None => in_earlier_text.push((offset, index, bound)),
            }
        }
    }
    // In order, so that each stored chunk is read once.
    in_earlier_text.sort_unstable();
    let mut window = earlier.window();
    for (offset, index, bound) in in_earlier_text {
        if !window.is_boundary(snapshot, offset)? {
            return refuse(index, bound, split(offset));
        }
    }
    Ok(())
}

/// Also returns the rows that the worker set aside.
pub fn draft(
    target: Target,
    source_id: Id,
    submission: &Submission,
    namer: &mut Namer,
) -> Result<(Batch, Vec<Letter>)> {
    let (mut batch, letters) = outline(submission, namer)?;
    fill(&mut batch, target, source_id, submission, |_, _| true)?;
    Ok((batch, letters))
}

/// Like [`draft`], but leaves the bodies empty, since a row that is stored already needs none.
pub fn outline(submission: &Submission, namer: &mut Namer) -> Result<(Batch, Vec<Letter>)> {
    // A span is sent once but stored with every row that names it.
    let mut provenance_bytes = 0;
    let mut check = |indexes: &[u32]| {
        let locators = indexes.iter().map(|index| submission.spans[*index as usize].locator.json_bytes());
        let locators_bytes = locators.sum();
        provenance_bytes += indexes.len() * size_of::<Provenance>() + locators_bytes;
        Error::check_limit(
            "the size in bytes of its locators",
            locators_bytes,
            limits::LOCATORS_PER_RECORD_BYTES,
        )?;
        Error::check_limit(
            "the size in bytes of all rows' spans",
            provenance_bytes,
            limits::WORKER_REQUEST_BYTES,
        )
    };
    let bodiless = |id, ends, Times { start, end, source }| Draft {
        id,
        ends,
        validity: Validity { start, end },
        source_time: source,
        is_superseded: false,
        body: Vec::new(),
    };

    let (nodes, edges) =
        (Vec::with_capacity(submission.nodes.len()), Vec::with_capacity(submission.edges.len()));
    let mut batch = Batch { nodes, edges, kept: Vec::new() };
    for (index, node) in submission.nodes.iter().enumerate() {
        batch.nodes.push(bodiless(namer.node(node, submission.labels_of(node))?, None, node.times));
        check(&node.spans).map_err(|error| refuse_row(error, "nodes", index))?;
    }
    for (index, edge) in submission.edges.iter().enumerate() {
        let [from, to] = [edge.from, edge.to].map(|end| match end {
            End::Node(node) => batch.nodes[node as usize].id,
            End::Id(id) => id,
        });
        let draft = bodiless(namer.edge(edge, from, to)?, Some([from, to]), edge.times);
        batch.edges.push(Draft { is_superseded: edge.is_superseded, ..draft });
        check(&edge.spans).map_err(|error| refuse_row(error, "edges", index))?;
    }
    let letters = submission.set_aside.iter().map(|row| {
        batch.kept.extend(&row.ids);
        let span = &submission.spans[row.span as usize];
        let place = Row::Span { start: span.start, end: span.end, locator_json: span.locator.to_json() };
        Letter { reason: row.reason.clone(), ids: row.ids.clone(), row: place }
    });
    let letters = letters.collect();
    Ok((batch, letters))
}

/// Gives an outline's rows their bodies, where `is_wanted` says so of a row's kind and position.
pub fn fill(
    batch: &mut Batch,
    target: Target,
    source_id: Id,
    submission: &Submission,
    is_wanted: impl Fn(Kind, usize) -> bool,
) -> Result<()> {
    let provenance = |indexes: &[u32]| -> SmallVec<[_; 1]> {
        let cite = |index: &u32| submission.spans[*index as usize].provenance(source_id, target.version);
        if indexes.is_empty() {
            smallvec![Provenance::unplaced(source_id)]
        } else {
            indexes.iter().map(cite).collect()
        }
    };
    for (index, (row, node)) in batch.nodes.iter_mut().zip(&submission.nodes).enumerate() {
        if is_wanted(Kind::Record, index) {
            let whole =
                Draft::record(row.id, submission.labels_of(node), &node.properties, &provenance(&node.spans));
            row.body =
                whole.map_err(|error| refuse_row(error, "nodes", index))?.with_vectors(&node.vectors).body;
        }
    }
    for (index, (row, edge)) in batch.edges.iter_mut().zip(&submission.edges).enumerate() {
        if let Some(ends) = row.ends.filter(|_| is_wanted(Kind::Relationship, index)) {
            let spans = provenance(&edge.spans);
            let whole = Draft::relationship(row.id, &edge.relationship_type, ends, &edge.properties, &spans);
            row.body = whole.map_err(|error| refuse_row(error, "edges", index))?.body;
        }
    }
    Ok(())
}

fn refuse_row(error: Error, list: &str, index: usize) -> Error {
    error.input_of(Reason::SubmissionInvalid).under(index).under(list)
}

/// What is in doubt about a submission's rows, as the spool keeps it: by position, for those that have any.
#[derive(Default)]
pub struct Doubts {
    pub nodes: HashMap<usize, Vec<u8>>,
    pub edges: HashMap<usize, Vec<u8>>,
}

/// Adds the ambiguities to the chain's questions, each to the one that has its key.
pub fn ask(questions: &mut Vec<Question>, submission: &Submission) -> Result<Doubts> {
    let mut doubts = Doubts::default();
    if submission.ambiguities.is_empty() {
        return Ok(doubts);
    }
    for (index, ambiguity) in submission.ambiguities.iter().enumerate() {
        let options: Vec<String> = ambiguity.options.iter().map(|option| option.label.clone()).collect();
        let earlier =
            questions.iter().position(|question| question.key.is_some() && question.key == ambiguity.key);
        let number = earlier.unwrap_or(questions.len());
        if earlier.is_none() {
            Error::check_limit("the number of questions", number + 1, limits::QUESTIONS_PER_VERSION)?;
            let (key, text, ranking) =
                (ambiguity.key.clone(), ambiguity.question.clone(), ambiguity.ranking.clone());
            questions.push(Question { key, text, options, ranking, node_count: 0 });
        } else if questions[number].options != options {
            let error = invalid("an earlier ambiguity with this key has other options");
            return Err(error.under("options").under(index).under("ambiguities"));
        }
        questions[number].node_count += ambiguity.nodes.len() as u64;
        for (position, node) in ambiguity.nodes.iter().enumerate() {
            let mut doubt = Vec::new();
            put_doubt(
                &mut doubt,
                number,
                ambiguity.options.iter().map(|option| option.valid_times[position]),
            );
            if doubts.nodes.insert(*node as usize, doubt).is_some() {
                let error =
                    invalid(format!("node {node} is asked about twice, and the answers could disagree"));
                return Err(error.under(position).under("nodes").under(index).under("ambiguities"));
            }
        }
    }
    // An edge that holds for just as long as one of its nodes does so whatever the answer.
    for (index, edge) in submission.edges.iter().enumerate().filter(|(_, edge)| edge.times.start.is_some()) {
        let doubt = [edge.from, edge.to].into_iter().find_map(|end| match end {
            End::Node(node) if submission.nodes[node as usize].times.span() == edge.times.span() => {
                doubts.nodes.get(&(node as usize))
            }
            _ => None,
        });
        doubts.edges.extend(doubt.map(|doubt| (index, doubt.clone())));
    }
    Error::check_limit(
        "the size in bytes of all questions",
        pack_by_position(questions)?.len(),
        limits::QUESTIONS_BYTES,
    )?;
    Ok(doubts)
}
