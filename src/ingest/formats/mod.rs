//! The formats that Telha reads by itself: `csv`, `json` and `text`.
//!
//! A reader turns a source into a chain of submissions and never holds more than a few of its rows.
//! What can only be known from the whole file, such as a column's type, comes from reading it again: a
//! first pass surveys, the last one submits. A reader does not guess between two meanings. Where the
//! file does not settle a doubt it fails, naming the line and the option that would.

mod columns;
mod csv;
mod dates;
mod json;
mod layout;
mod ledger;
mod numbers;
mod options;
mod output;
mod rows;
mod splitter;
mod survey;
#[cfg(test)]
mod tests;
mod text;
mod window;

use std::io::Read;
use std::path::Path;

pub use options::Options;

use super::submission::Submission;
use crate::error::Result;
use output::Output;
use window::Decoded;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    Text,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Csv, Self::Json, Self::Text];

    pub fn name(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Text => "text",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name)
    }
}

/// Opens a source's bytes from their start, as often as asked.
pub type Open<'a> = &'a dyn Fn() -> Result<Box<dyn Read + 'a>>;

pub struct Source<'a> {
    pub name: &'a str,
    /// Empty if the app added it. Each connector has names of its own.
    pub connector: &'a str,
    pub open: Open<'a>,
    /// Where a file too large for memory has its rows counted.
    pub scratch_directory: &'a Path,
}

/// Hands `submit` the source's whole chain, in order. An input error means that the source cannot be
/// read with these options, however often it is tried.
pub fn read(
    source: &Source<'_>,
    options: &Options,
    submit: &mut dyn FnMut(Submission) -> Result<()>,
) -> Result<()> {
    let decoded = Decoded::new(source.open, options.encoding)?;
    let mut output = Output::new(submit);
    if decoded.is_guessed {
        output.note(format!("read as {}; if letters look wrong, set --encoding", decoded.encoding.name()));
    }
    match options.format {
        Format::Csv => csv::read(source, &decoded, options, &mut output)?,
        Format::Json => json::read(source, &decoded, options, &mut output)?,
        Format::Text => text::read(source, &decoded, options, &mut output)?,
    }
    output.finish()
}
