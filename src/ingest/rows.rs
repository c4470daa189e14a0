//! Checking a submission against the text so far, and turning its rows into drafts with final ids.

use telha_contracts::Reason;

use super::blob::{Blob, Bytes, Chunk, Pager};
use super::chain::Chain;
use super::clarification::Question;
use super::identity::Namer;
use super::letters::{Letter, Row};
use super::publication::{Batch, Move, Target};
use super::submission::{Ambiguity, End, Submission, Times};
use crate::error::{Error, Result};
use crate::graph::codec::{damaged, pack_by_position, unpack};
use crate::graph::{Draft, Id, Provenance, Validity};
use crate::limits;
use crate::store::Snapshot;
use crate::time::{Span, ValidTime};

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
pub fn draft(target: Target, submission: &Submission, namer: &mut Namer) -> Result<(Batch, Vec<Letter>)> {
    // A span is sent once but stored with every row that names it.
    let mut provenance_bytes = 0;
    let source_id = target.source_id();
    let mut provenance = |indexes: &[u32]| {
        let spans = indexes.iter().map(|index| {
            let span = &submission.spans[*index as usize];
            let locator_json = span.locator.to_json();
            provenance_bytes += size_of::<Provenance>() + locator_json.len();
            Provenance {
                source_id,
                source_version: target.version,
                start: span.start,
                end: span.end,
                locator_json,
            }
        });
        let spans: Vec<Provenance> = spans.collect();
        Error::check_limit(
            "the size in bytes of all rows' spans",
            provenance_bytes,
            limits::WORKER_REQUEST_BYTES,
        )?;
        Ok::<_, Error>(spans)
    };
    let refuse = |error: Error, list: &str, index: usize| {
        error.input_of(Reason::SubmissionInvalid).under(index).under(list)
    };

    let mut batch = Batch::default();
    for (index, node) in submission.nodes.iter().enumerate() {
        let draft =
            Draft::record(namer.node(node)?, &node.labels, &node.properties, &provenance(&node.spans)?);
        batch.nodes.push(dated(draft.map_err(|error| refuse(error, "nodes", index))?, node.times));
    }
    for (index, edge) in submission.edges.iter().enumerate() {
        let [from, to] = [edge.from, edge.to].map(|end| match end {
            End::Node(node) => batch.nodes[node as usize].id,
            End::Id(id) => id,
        });
        let (id, spans) = (namer.edge(edge, from, to)?, provenance(&edge.spans)?);
        let draft = Draft::relationship(id, &edge.relationship_type, [from, to], &edge.properties, &spans);
        batch.edges.push(dated(draft.map_err(|error| refuse(error, "edges", index))?, edge.times));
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

fn dated(draft: Draft, times: Times) -> Draft {
    draft.during(Validity { start: times.start, end: times.end }, times.source)
}

/// A node of a question, as it is stored: its id, its guess, and its span under each option.
type Choices = (Id, Option<ValidTime>, Option<ValidTime>, Vec<(ValidTime, ValidTime)>);

pub fn decode_move(record: &[u8], option: u32) -> Result<Move> {
    let (id, start, end, spans): Choices = unpack(record)?;
    let chosen = spans.get(option as usize).ok_or_else(|| damaged("an option has no span"))?;
    Ok(Move { id, guessed: Validity { start, end }, chosen: Span { start: chosen.0, end: chosen.1 } })
}

/// Adds the ambiguities to the chain's questions, each to the one that has its key.
pub fn spool_questions(
    chain: &mut Chain,
    ambiguities: &[Ambiguity],
    nodes: &[Draft],
    chunks: &mut Vec<Chunk>,
) -> Result<()> {
    if ambiguities.is_empty() {
        return Ok(());
    }
    let (questions, blob) = chain.questions.get_or_insert_with(|| (Vec::new(), Blob::generate()));
    for (index, ambiguity) in ambiguities.iter().enumerate() {
        let options: Vec<String> = ambiguity.options.iter().map(|option| option.label.clone()).collect();
        let earlier =
            questions.iter().position(|question| question.key.is_some() && question.key == ambiguity.key);
        let number = earlier.unwrap_or(questions.len());
        if earlier.is_none() {
            Error::check_limit("the number of questions", number + 1, limits::QUESTIONS_PER_VERSION)?;
            let (key, text, ranking) =
                (ambiguity.key.clone(), ambiguity.question.clone(), ambiguity.ranking.clone());
            questions.push(Question { key, text, options, ranking, node_count: 0, page_count: 0 });
        } else if questions[number].options != options {
            let error = invalid("an earlier ambiguity with this key has other options");
            return Err(error.under("options").under(index).under("ambiguities"));
        }
        let question = &mut questions[number];
        let mut pager = Pager::new(blob.stream(number as u32), question.page_count);
        for (position, node) in ambiguity.nodes.iter().enumerate() {
            let Draft { id, validity, .. } = &nodes[*node as usize];
            let spans = ambiguity.options.iter().map(|option| option.valid_times[position]);
            let choices: Choices =
                (*id, validity.start, validity.end, spans.map(|span| (span.start, span.end)).collect());
            pager.push(&pack_by_position(&choices)?);
        }
        question.node_count += ambiguity.nodes.len() as u64;
        question.page_count = pager.finish(chunks);
    }
    Error::check_limit(
        "the size in bytes of all questions",
        pack_by_position(questions)?.len(),
        limits::QUESTIONS_BYTES,
    )
}
