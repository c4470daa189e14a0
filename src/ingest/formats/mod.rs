//! The formats that Telha reads by itself: `csv`, `json` and `text`.
//!
//! A reader turns a source into a chain of submissions and never holds more than a few of its rows.
//! What can only be known from the whole file, such as a column's type, comes from reading it again: a
//! first pass surveys, the last one submits. A reader does not guess between two meanings. Where the
//! file does not settle a doubt it fails, naming the line and the option that would.

mod columns;
mod csv;
mod dates;
mod diff;
mod envelope;
mod fields;
mod inferred;
mod json;
mod judge;
mod layout;
mod ledger;
mod markers;
mod not_text;
mod numbers;
mod options;
mod output;
mod quotes;
mod rows;
mod source;
mod splitter;
mod survey;
#[cfg(test)]
mod tests;
mod text;

pub use dates::Period;
pub use diff::{Edition, differences};
pub use ledger::scratch_failed;
pub use options::{Format, Options, constant_time, folded_name, format_of_extension};
pub use source::Source;

use super::submission::Submission;
use crate::error::Result;
use output::Output;
use source::{Decoded, legacy_encoding};

/// Hands `submit` the source's whole chain, in order. An input error means that the source cannot be
/// read with these options, however often it is tried.
pub fn read(
    source: &Source<'_>,
    options: &Options,
    submit: &mut dyn FnMut(Submission) -> Result<()>,
) -> Result<()> {
    let mut decoded = Decoded { open: source.open, encoding: options.encoding };
    let mut output = Output::new(submit);
    not_text::check_start(&decoded)?;
    if decoded.encoding.is_none()
        && let Some(guess) = legacy_encoding(source.open)?
    {
        output.note(format!("read as {}; if letters look wrong, set --encoding", guess.name()));
        decoded.encoding = Some(guess);
    }
    match options.format {
        Format::Csv => csv::read(source, &decoded, options, &mut output)?,
        Format::Json => json::read(source, &decoded, options, &mut output)?,
        Format::Text => text::read(source, &decoded, options, &mut output)?,
    }
    output.finish()
}
