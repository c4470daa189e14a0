//! Tells a cell of several lines from a stray quote that has swallowed rows.
//!
//! `1,"Big pipe,4` and a later `3,Hose 6",7` are valid CSV together: one row, with all that lies between the quotes in one
//! cell. What gives it away is that its lines, read as if the quotes were letters, are rows of the table.

use std::borrow::Cow;

use super::columns::is_typed;
use super::markers::is_marker;
use super::splitter::{NO_DELIMITER, Row};
use crate::error::{Error, Result};

/// What a column's cells of several lines have looked like.
#[derive(Clone, Default)]
struct Column {
    prose: u64,
    suspects: u64,
    first_suspect: Option<Error>,
}

pub struct StrayQuotes {
    delimiter: u8,
    /// The fewest and the most cells that a row may have.
    widths: [usize; 2],
    columns: Vec<Column>,
}

impl StrayQuotes {
    pub fn new(delimiter: u8, widths: [usize; 2]) -> Self {
        Self { delimiter, widths, columns: vec![Column::default(); widths[1]] }
    }

    /// Fails at once if the row leaves no doubt.
    #[inline]
    pub fn check(&mut self, row: &Row<'_>) -> Result<()> {
        let spans_lines = memchr::memchr2(b'\n', b'\r', &row.text.as_bytes()[..row.length]).is_some();
        if spans_lines && self.delimiter != NO_DELIMITER { self.check_cells(row) } else { Ok(()) }
    }

    /// A doubtful cell is let pass only where its column has more that plainly are text of several lines.
    pub fn finish(self) -> Result<()> {
        let mut suspect = self.columns.into_iter().filter(|column| column.suspects > column.prose);
        suspect.find_map(|column| column.first_suspect).map_or(Ok(()), Err)
    }

    fn check_cells(&mut self, row: &Row<'_>) -> Result<()> {
        let cells = Vec::from_iter((0..row.cells.len()).map(|column| row.cell(column)));
        let spans_lines = |cell: &Cow<'_, str>| cell.contains(['\n', '\r']);
        let mut line = row.line;
        for (column, cell) in
            cells.iter().enumerate().take(self.columns.len()).filter(|(_, cell)| spans_lines(cell))
        {
            let last_line = line + line_ends(cell);
            let fault = || swallowed(line, column, last_line);
            // The cells that share a line with this one's start, and with its end.
            let before = cells[..column].iter().rposition(spans_lines).unwrap_or(0);
            let after = cells[column + 1..]
                .iter()
                .position(spans_lines)
                .map_or(cells.len(), |next| column + 2 + next);
            match self.likeness(row, &cells[before..column], cell, &cells[column + 1..after]) {
                Likeness::Prose => self.columns[column].prose += 1,
                Likeness::Doubtful => {
                    self.columns[column].suspects += 1;
                    self.columns[column].first_suspect.get_or_insert_with(fault);
                }
                Likeness::Rows => return Err(fault()),
            }
            line = last_line;
        }
        Ok(())
    }

    fn likeness(
        &self,
        row: &Row<'_>,
        before: &[Cow<'_, str>],
        cell: &str,
        after: &[Cow<'_, str>],
    ) -> Likeness {
        let delimiter = char::from(self.delimiter);
        let spaced = |text: &str| memchr::memmem::find_iter(text.as_bytes(), &[self.delimiter, b' ']).count();
        let spaced_inside = spaced(cell);
        let has_sentences =
            spaced_inside * 2 > cell.matches(delimiter).count() && spaced(row.text) == spaced_inside;

        let (mut first, mut rest) =
            (None::<Vec<Option<bool>>>, cell.split(['\n', '\r']).enumerate().peekable());
        let (mut lines, mut fitting, mut alike, mut unlike) = (0, 0, 0, 0);
        // The columns that have a number or a date in every line that fits.
        let (mut steady, mut has_whole_row) = (Vec::new(), false);
        while let Some((index, text)) = rest.next() {
            let (before, after) =
                (if index == 0 { before } else { &[] }, if rest.peek().is_none() { after } else { &[] });
            if text.trim().is_empty() && before.is_empty() && after.is_empty() {
                continue;
            }
            lines += 1;
            let count = before.len() + text.matches(delimiter).count() + 1 + after.len();
            if !(self.widths[0]..=self.widths[1]).contains(&count) {
                continue;
            }
            fitting += 1;
            has_whole_row |= index > 0 && rest.peek().is_some();
            let cells = before.iter().map(|cell| &**cell).chain(text.split(delimiter));
            let typed = cells.chain(after.iter().map(|cell| &**cell)).map(str::trim);
            let typed = typed.map(|cell| (!cell.is_empty() && !is_marker(cell)).then(|| is_typed(cell)));
            let Some(first) = &first else {
                steady.extend(typed.clone().map(|typed| typed == Some(true)));
                first = Some(typed.collect());
                continue;
            };
            for (pair, is_steady) in first.iter().zip(typed).zip(&mut steady) {
                *is_steady &= pair.1 == Some(true);
                alike += usize::from(pair == (&Some(true), Some(true)));
                unlike += usize::from(matches!(pair, (Some(one), Some(other)) if *one != other));
            }
        }
        let (most_fit, has_ids) = (fitting * 4 >= lines * 3, steady.first() == Some(&true));
        let are_alike = most_fit && unlike < alike.max(1);
        // One column of mixed cells, or one line with a delimiter too many, does not make prose of rows.
        let holds_a_row = has_whole_row && steady.contains(&true) && (most_fit || fitting + 1 == lines);
        match fitting {
            _ if has_sentences || fitting < 2 => Likeness::Prose,
            3.. if (are_alike && alike > 0) || (holds_a_row && has_ids) => Likeness::Rows,
            _ if are_alike || holds_a_row || (most_fit && has_ids) => Likeness::Doubtful,
            _ => Likeness::Prose,
        }
    }
}

/// Refuses a name that holds a whole line with a cell for each column.
pub fn check_header(names: &[String], line: u64, delimiter: u8) -> Result<()> {
    let is_row = |text: &str| text.bytes().filter(|byte| *byte == delimiter).count() + 1 == names.len();
    let has_row = |name: &String| name.lines().skip(1).any(is_row);
    match names.iter().position(has_row).filter(|_| names.len() > 1) {
        Some(column) => Err(swallowed(line, column, line + line_ends(&names[column]))),
        None => Ok(()),
    }
}

enum Likeness {
    Prose,
    /// Its lines have as many cells as a row, which could be chance.
    Doubtful,
    /// It holds a whole row, with numbers or dates where the others have them.
    Rows,
}

fn line_ends(text: &str) -> u64 {
    (text.matches(['\n', '\r']).count() - text.matches("\r\n").count()) as u64
}

fn swallowed(line: u64, column: usize, last_line: u64) -> Error {
    let column = column + 1;
    Error::input(format!(
        "line {line}, column {column}: a quote opens the cell, and swallows the rows up to a quote on line {last_line}"
    ))
    .guidance("Quote such a cell whole, and write the quote inside it twice. If those lines are one cell, add --multiline.")
}
