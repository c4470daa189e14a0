//! The formats that Telha reads by itself: `csv`, `json`, `text`, `excel` and `parquet`.
//!
//! A reader turns a source into a chain of submissions and never holds more than a few of its rows.
//! What can only be known from the whole file, such as a column's type, comes from reading it again: a
//! first pass surveys, the last one submits. A reader does not guess between two meanings. Where the
//! file does not settle a doubt it fails, naming the line and the option that would.

mod binary;
mod child;
mod columns;
mod compression;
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
mod members;
mod not_text;
mod numbers;
mod options;
mod output;
mod parquet;
mod quotes;
mod rows;
mod sheet;
mod source;
mod splitter;
mod survey;
#[cfg(test)]
mod tests;
mod text;
mod typed;
mod workbook;

pub use binary::convert_standard_input;
pub use child::CHILD_COMMAND;
pub use compression::{MAGIC_BYTES, Unpacker, unpacked_name};
pub use dates::Period;
pub use diff::{Edition, differences};
pub use ledger::scratch_failed;
pub use options::{Format, Options, constant_time, folded_name, format_of_extension, is_known_format};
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
    let read_text = match options.format {
        Format::Csv => csv::read,
        Format::Json => json::read,
        Format::Text => text::read,
        Format::Excel | Format::Parquet => return binary::read(source, options, submit),
    };
    let mut decoded = Decoded { open: source.open, encoding: options.encoding, counts_rows: false };
    let mut output = Output::new(submit);
    not_text::check_start(&decoded)?;
    if decoded.encoding.is_none()
        && let Some(guess) = legacy_encoding(source.open)?
    {
        output.note(format!("read as {}; if letters look wrong, set --encoding", guess.name()));
        decoded.encoding = Some(guess);
    }
    read_text(source, &decoded, options, &mut output)?;
    output.finish()
}
