//! Workbooks and Parquet, which are turned into text and then read as that.
//!
//! The text is what a version keeps: provenance counts its bytes, erasure blanks its rows, and a comparison of two
//! versions reads it again. A sheet becomes CSV, and Parquet the table that [`typed`] describes.

use std::io::Read;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::child::{self, Conversion, SheetTask, Summary, Task};
use super::numbers::Mark;
use super::options::{Format, Options};
use super::output::Output;
use super::source::{Decoded, Open, Source};
use super::{csv, parquet, typed, workbook};
use crate::error::{Details, Error, Result, quoted};
use crate::ingest::submission::{Locator, Submission};
use crate::json::write_string;

/// What the child process runs.
pub fn convert_standard_input(task: &str) -> ! {
    child::serve(task, |task, file, sink| match task {
        Task::Sheet(task) => workbook::convert(&file, &task, sink),
        Task::Parquet => parquet::convert(file, sink),
    })
}

pub fn read(
    source: &Source<'_>,
    options: &Options,
    submit: &mut dyn FnMut(Submission) -> Result<()>,
) -> Result<()> {
    // These formats take no encoding, so one is set only for a version's stored text.
    if options.encoding.is_some() {
        return read_text(source, source.open, &Summary::default(), options, submit);
    }
    let task = match options.format {
        Format::Excel => Task::Sheet(SheetTask {
            name: options.sheet.clone(),
            has_header: options.columns.is_none() || options.header_line.is_some(),
            header_row: options.header_line,
            has_decimal_comma: options.decimal.map(|mark| mark == Mark::Comma),
        }),
        _ => Task::Parquet,
    };
    let conversion = Conversion::start(source, &task)?;
    let open = || Ok(Box::new(conversion.text()) as Box<dyn Read>);
    read_text(source, &open, &conversion.summary, options, submit)
}

fn read_text(
    source: &Source<'_>,
    open: Open<'_>,
    Summary { sheet, rows, note }: &Summary,
    options: &Options,
    submit: &mut dyn FnMut(Submission) -> Result<()>,
) -> Result<()> {
    let mut ending = Vec::new();
    if let Some(sheet) = sheet {
        ending.extend(b",\"sheet\":");
        write_string(&mut ending, sheet);
    }
    ending.push(b'}');
    let mut submit = |mut batch: Submission| {
        for span in &mut batch.spans {
            if let Locator::Line(row) = span.locator {
                span.locator = row_locator(row, &ending);
            }
        }
        for note in batch.stats.get_mut("notes").and_then(|notes| notes.as_array_mut()).into_iter().flatten()
        {
            *note = in_rows(note.as_str().unwrap_or_default()).into();
        }
        submit(batch)
    };
    let mut output = Output::new(&mut submit);
    note.iter().for_each(|note| output.note(note.clone()));
    let decoded = Decoded { open, encoding: None, counts_rows: options.format == Format::Excel };
    let read = match options.format {
        Format::Excel => csv::read(source, &decoded, options, &mut output),
        _ => typed::read(source, &decoded, options, *rows, &mut output),
    };
    read.and_then(|()| output.finish()).map_err(|error| {
        let error = Error::from(Details { message: in_rows(&error.to_string()), ..error.details().clone() });
        sheet.iter().fold(error, |error, sheet| error.within(format_args!("sheet {}", quoted(sheet))))
    })
}

fn row_locator(row: u64, ending: &[u8]) -> Locator {
    const OPENING: &[u8] = b"{\"row\":";
    let digits = row.checked_ilog10().unwrap_or(0) as usize + 1;
    let mut json = Vec::with_capacity(OPENING.len() + digits + ending.len());
    json.extend_from_slice(OPENING);
    crate::json::Number::Integer(row.into()).write(&mut json);
    json.extend_from_slice(ending);
    Locator::Json(json.into())
}

/// The readers of text speak of line 7, which here is row 7. What they quote from the file is left alone.
fn in_rows(message: &str) -> String {
    static PLACE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|\bline ([0-9])"#).ok());
    let reword = |found: &Captures<'_>| {
        found.get(1).map_or(found[0].to_owned(), |digit| format!("row {}", digit.as_str()))
    };
    PLACE.as_ref().map_or(message.into(), |place| place.replace_all(message, reword)).into_owned()
}
