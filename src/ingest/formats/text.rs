//! Plain text: one `Document`, and a `Passage` for each paragraph.
//!
//! A passage is known by its words, so a new version of the text changes only the passages that were
//! edited. A long paragraph is cut at a line end, a sentence or a space.

use std::sync::Arc;

use smallvec::smallvec;

use super::ledger::Occurrences;
use super::not_text;
use super::options::{Options, TimeSource};
use super::output::Output;
use super::rows::unkeyed_id;
use super::source::{Decoded, Source};
use crate::error::{Error, Result, quoted};
use crate::graph::Id;
use crate::ingest::submission::{Edge, End, Times};
use crate::json::{Properties, PropertiesBuilder, write_string};
use crate::text::{Window, first_line};
use crate::time::{SourceTime, ValidTime};

const PASSAGE_BYTES: usize = 2_000;
/// Room for a passage however its lines end and are padded.
const LOOKAHEAD_BYTES: usize = 16 * PASSAGE_BYTES;
const LINK: &str = "HAS_PASSAGE";

pub fn read(
    source: &Source<'_>,
    decoded: &Decoded<'_>,
    options: &Options,
    output: &mut Output<'_>,
) -> Result<()> {
    let mut count = 0;
    each_passage(&mut decoded.window()?, &mut Output::new(&mut |_| Ok(())), |text, _, _| {
        count += 1;
        not_text::check(text.as_bytes())
    })?;
    if count == 0 {
        return Err(Error::input("the file holds no text"));
    }
    let mut occurrences = Occurrences::new(count, source.scratch_directory);
    if matches!(occurrences, Occurrences::Rehearsed(_)) {
        each_passage(&mut decoded.window()?, &mut Output::new(&mut |_| Ok(())), |text, _, _| {
            unkeyed_id(&mut occurrences, [source.connector, source.name], &[text.as_bytes()]).map(drop)
        })?;
        occurrences.settle()?;
    }

    let [start, end, source_time] = options.times.map(|time| match time {
        TimeSource::Constant(micros) => Some(micros),
        _ => None,
    });
    let times = Times::new(start.map(ValidTime), end.map(ValidTime), source_time.map(SourceTime))?;
    let label = options.label.as_deref().unwrap_or("Document");
    // A connector's name has no slash, so no source's name can spell another's key.
    let document = Id::named(&match source.connector {
        "" => format!("{label}/{}", source.name),
        connector => format!("{label}:{connector}/{}", source.name),
    });
    let document_properties = properties("name", source.name, &options.constants)?;
    let link = Arc::<str>::from(LINK);
    each_passage(&mut decoded.window()?, output, |text, span, output| {
        let id = unkeyed_id(&mut occurrences, [source.connector, source.name], &[text.as_bytes()])?;
        let properties = properties("text", text, &options.constants)?;
        let node = output.node(id, "Passage", properties, times, span);
        output.edge(Edge {
            is_superseded: false,
            id: Some(Id::of_link(LINK, document, id)),
            relationship_type: link.clone(),
            from: End::Id(document),
            to: End::Node(node),
            properties: Properties::default(),
            times,
            spans: smallvec![span],
        });
        Ok(())
    })?;
    let span = output.span(0, output.text_bytes(), 1);
    output.node(document, label, document_properties, times, span);
    Ok(())
}

fn properties(name: &str, text: &str, constants: &Properties) -> Result<Properties> {
    let mut builder = PropertiesBuilder::with_capacity(text.len() + constants.json().0.len() + 16);
    let mut constants = constants.json().named_members().peekable();
    while let Some((earlier, value)) = constants.next_if(|(other, _)| **other < *name) {
        builder.member(&earlier).extend_from_slice(value.0);
    }
    if constants.peek().is_some_and(|(other, _)| other == name) {
        return Err(Error::input(format!(
            "--set names {}, which a text's records have already",
            quoted(name)
        )));
    }
    write_string(builder.member(name), text);
    constants.for_each(|(later, value)| builder.member(&later).extend_from_slice(value.0));
    builder.finish()
}

/// Copies the whole text to `output`, and gives `visit` each passage with the index of its span.
fn each_passage(
    window: &mut Window<'_>,
    output: &mut Output<'_>,
    mut visit: impl FnMut(&str, u32, &mut Output<'_>) -> Result<()>,
) -> Result<()> {
    let mut passage = String::new();
    loop {
        window.fill(LOOKAHEAD_BYTES)?;
        let (rest, line) = (window.rest(), window.line());
        let spaces = rest.len() - rest.trim_start().len();
        if rest.is_empty() {
            return Ok(());
        } else if spaces > 0 {
            output.text(window.take(spaces))?;
        } else {
            let length = first_passage(&rest[..rest.floor_char_boundary(LOOKAHEAD_BYTES)], &mut passage);
            let span = output.row(window.take(length), length, line)?;
            visit(&passage, span, output)?;
        }
    }
}

/// Puts the first passage of `text` into `passage`, with plain line ends, and gives its length in `text`.
fn first_passage(text: &str, passage: &mut String) -> usize {
    passage.clear();
    let (mut at, mut length) = (0, 0);
    loop {
        let (line_length, whole) = first_line(&text[at..]);
        let line = text[at..at + line_length].trim_end();
        if at == 0 && line.len() > PASSAGE_BYTES {
            let most = &line[..line.floor_char_boundary(PASSAGE_BYTES)];
            let sentence =
                [". ", "? ", "! ", "。"].iter().filter_map(|end| Some(most.rfind(end)? + end.len())).max();
            let cut = sentence.filter(|cut| *cut > PASSAGE_BYTES / 2).or(most.rfind(char::is_whitespace));
            passage.push_str(most[..cut.unwrap_or(most.len())].trim_end());
            return passage.len();
        }
        if line.is_empty() || passage.len() + line.len() > PASSAGE_BYTES {
            passage.pop();
            return length;
        }
        passage.push_str(line);
        passage.push('\n');
        (length, at) = (at + line.len(), at + whole);
    }
}
