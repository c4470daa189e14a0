//! Cuts delimited text into rows and cells, in place.
//!
//! The grammar is RFC 4180 with any line end, and with padding allowed around a cell. Common parsers
//! run on past a quote that is never closed, swallowing rows without a word; here that is a fault.

use std::borrow::Cow;
use std::sync::mpsc;

use crate::error::{Error, Result};
use crate::limits;
use crate::text::Window;

/// For a table of one column. No UTF-8 text holds this byte.
pub const NO_DELIMITER: u8 = 0xff;

#[derive(Clone, Copy)]
pub struct Cell {
    start: u32,
    end: u32,
    quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    None,
    Quoted,
    /// Quoted, with doubled quotes inside.
    Escaped,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The row as it stands in the source, with its line end.
    pub text: &'a str,
    /// The length of `text` without the line end.
    pub length: usize,
    pub line: u64,
    pub cells: &'a [Cell],
}

impl<'a> Row<'a> {
    /// A cell's text: empty if it is missing or blank, and with padding only if that was inside quotes.
    #[inline(always)]
    pub fn cell(&self, column: usize) -> Cow<'a, str> {
        let Some(cell) = self.cells.get(column) else { return Cow::Borrowed("") };
        let text = &self.text[cell.start as usize..cell.end as usize];
        match cell.quoting {
            Quoting::Escaped => Cow::Owned(unescaped(text)),
            Quoting::Quoted if !trim(text).is_empty() => Cow::Borrowed(text),
            _ => Cow::Borrowed(trim(text)),
        }
    }

    pub fn is_quoted(&self, column: usize) -> bool {
        self.cells.get(column).is_some_and(|cell| cell.quoting == Quoting::Quoted)
    }

    pub fn is_blank_from(&self, column: usize) -> bool {
        (column..self.cells.len()).all(|column| self.cell(column).is_empty())
    }

    /// Such a quote is a sign that the row was cut at the wrong delimiter.
    pub fn has_stray_quote(&self) -> bool {
        (0..self.cells.len())
            .any(|column| self.cells[column].quoting == Quoting::None && self.cell(column).contains('"'))
    }
}

#[cold]
fn unescaped(text: &str) -> String {
    text.replace("\"\"", "\"")
}

/// `str::trim`, at the cost of two comparisons where there is nothing to trim.
#[inline]
pub fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [] | [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => trim_any(text),
    }
}

/// Kept apart, so that [`trim`] is small enough to inline.
#[inline(never)]
fn trim_any(text: &str) -> &str {
    text.trim()
}

/// The next row of the source, if there is one.
pub fn next_row<'a>(
    window: &'a mut Window<'_>,
    delimiter: u8,
    cells: &'a mut Vec<Cell>,
) -> Result<Option<Row<'a>>> {
    let line = window.line();
    loop {
        let (rest, has_ended) = (window.rest(), window.has_ended());
        if has_ended && rest.is_empty() {
            return Ok(None);
        }
        match split(rest, has_ended, delimiter, cells)
            .map_err(|error| error.within(format_args!("line {line}")))?
        {
            Some((length, whole)) => return Ok(Some(Row { text: window.take(whole), length, line, cells })),
            None => window.extend()?,
        }
    }
}

/// Gives `each` the rest of the rows, in order. In a large source it runs on a thread of its own, while the next rows
/// are read and cut.
pub fn each_row(
    window: &mut Window<'_>,
    delimiter: u8,
    mut each: impl FnMut(Row<'_>) -> Result<()> + Send,
) -> Result<()> {
    let (first, mut goes_on) = Rows::read(window, delimiter);
    if !matches!(goes_on, Ok(true)) {
        return first.iter().try_for_each(each).and(goes_on.map(drop));
    }
    let (sender, batches) = mpsc::sync_channel(2);
    std::thread::scope(|threads| {
        let all = std::iter::once(first).chain(batches);
        let taker =
            threads.spawn(move || all.into_iter().try_for_each(|rows| rows.iter().try_for_each(&mut each)));
        while matches!(goes_on, Ok(true)) {
            let rows;
            (rows, goes_on) = Rows::read(window, delimiter);
            if sender.send(rows).is_err() {
                break;
            }
        }
        drop(sender);
        // A fault that the taker found lies on an earlier line.
        taker.join().map_err(|_| Error::internal("looking at a row panicked"))?.and(goes_on.map(drop))
    })
}

/// Rows that have been cut, apart from their window.
#[derive(Default)]
struct Rows {
    text: String,
    cells: Vec<Cell>,
    /// For each row: the length of its text, that without its line end, its number of cells, and its line.
    shapes: Vec<(usize, usize, usize, u64)>,
}

impl Rows {
    /// Also gives whether more may follow, or the fault that ended them.
    fn read(window: &mut Window<'_>, delimiter: u8) -> (Self, Result<bool>) {
        const TEXT_BYTES: usize = 128 * 1024;
        let (mut rows, mut cells) = (Self::default(), Vec::new());
        rows.text.reserve(2 * TEXT_BYTES);
        rows.cells.reserve(TEXT_BYTES / 4);
        while rows.text.len() < TEXT_BYTES {
            let row = match next_row(window, delimiter, &mut cells) {
                Ok(Some(row)) => row,
                ended => return (rows, ended.map(|_| false)),
            };
            rows.text.push_str(row.text);
            rows.cells.extend_from_slice(row.cells);
            rows.shapes.push((row.text.len(), row.length, row.cells.len(), row.line));
        }
        (rows, Ok(true))
    }

    fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        let (mut later_text, mut later_cells) = (&self.text[..], &self.cells[..]);
        self.shapes.iter().map(move |&(text_bytes, length, cell_count, line)| {
            let (text, cells);
            (text, later_text) = later_text.split_at(text_bytes);
            (cells, later_cells) = later_cells.split_at(cell_count);
            Row { text, length, line, cells }
        })
    }
}

/// Cuts the first row of `text` into `cells`, and gives its length without and with its line end; or
/// nothing, if it takes more text to tell.
pub fn split(
    text: &str,
    has_ended: bool,
    delimiter: u8,
    cells: &mut Vec<Cell>,
) -> Result<Option<(usize, usize)>> {
    let bytes = text.as_bytes();
    let ends_cell = |byte: u8| byte == delimiter || byte == b'\n' || byte == b'\r';
    let skip_padding = |at: usize| {
        at + bytes[at..].iter().take_while(|byte| matches!(byte, b' ' | b'\t') && **byte != delimiter).count()
    };
    cells.clear();
    let mut at = 0;
    loop {
        let mut quoted = None;
        if matches!(bytes.get(at), Some(b' ' | b'\t')) {
            at = skip_padding(at);
        }
        if bytes.get(at) == Some(&b'"') {
            let Some((close, quoting)) = closing_quote(bytes, at + 1) else {
                let is_hopeless = has_ended || text.len() > limits::ROW_BYTES;
                return if is_hopeless { Err(unclosed(cells.len())) } else { Ok(None) };
            };
            let after = skip_padding(close + 1);
            if bytes.get(after).is_none_or(|byte| ends_cell(*byte)) {
                quoted = Some((Cell { start: at as u32 + 1, end: close as u32, quoting }, after));
            } else if bytes[close - 1] == b'\\' {
                let message = format!("column {}: a quote is escaped with a backslash", cells.len() + 1);
                return Err(Error::input(message).guidance("Inside a quoted cell, write a quote twice."));
            } else if bytes[at..close].iter().any(|byte| ends_cell(*byte)) {
                return Err(unclosed(cells.len()));
            }
        }
        // A cell such as `"Big" Bob` was never quoted, and keeps its quotes.
        let (cell, end) = quoted.unwrap_or_else(|| {
            let end = cell_end(bytes, at, delimiter);
            (Cell { start: at as u32, end: end as u32, quoting: Quoting::None }, end)
        });
        cells.push(cell);
        if cells.len() > limits::COLUMNS {
            return Err(Error::limit("the number of columns", cells.len(), limits::COLUMNS));
        }
        if bytes.get(end) != Some(&delimiter) {
            let whole =
                end + if bytes[end..].starts_with(b"\r\n") { 2 } else { usize::from(end < bytes.len()) };
            // At the window's edge a cell may go on, or a CR be followed by its LF.
            return Ok((has_ended || whole < bytes.len()).then_some((end, whole)));
        }
        at = end + 1;
    }
}

/// The first delimiter or line end from `at` on. Most cells end before a call to `memchr` would have paid, so this
/// looks at sixteen bytes at once in a number.
#[inline]
fn cell_end(bytes: &[u8], mut at: usize, delimiter: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Sets the top bit of the first byte that matches, and perhaps of later ones.
    let ends = |word: &[u8; 8]| {
        let others = [delimiter, b'\n', b'\r'].map(|end| u64::from_le_bytes(*word) ^ (ONES * u64::from(end)));
        others.iter().fold(0, |found, other| found | (other.wrapping_sub(ONES) & !other)) & (ONES << 7)
    };
    while let [low, high, ..] = bytes[at..].as_chunks().0 {
        match u128::from(ends(high)) << 64 | u128::from(ends(low)) {
            0 => at += 16,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
    memchr::memchr3(delimiter, b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |found| at + found)
}

fn closing_quote(bytes: &[u8], mut at: usize) -> Option<(usize, Quoting)> {
    let mut quoting = Quoting::Quoted;
    loop {
        at += memchr::memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some((at, quoting));
        }
        (at, quoting) = (at + 2, Quoting::Escaped);
    }
}

fn unclosed(cells_before: usize) -> Error {
    Error::input(format!("column {}: a quote opens the cell, but none closes it", cells_before + 1))
        .guidance("Close the quote. Inside a quoted cell, write a quote twice.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_ends_at_its_first_delimiter_or_line_end_wherever_that_lies() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let delimiter = random.choice([b',', b'\t', NO_DELIMITER]).unwrap();
            let bytes = Vec::from_iter((0..random.usize(..100)).map(|_| random.u8(..)));
            let at = random.usize(..=bytes.len());
            let length =
                bytes[at..].iter().take_while(|byte| ![delimiter, b'\n', b'\r'].contains(byte)).count();
            assert_eq!(cell_end(&bytes, at, delimiter), at + length, "{bytes:?}");
        }
    }

    #[test]
    fn rows_that_cross_to_another_thread_come_in_order_and_the_earliest_fault_wins() {
        let text =
            String::from_iter((1..=60_000).map(|line| format!("{line},\"a,{line}\"\r\n"))) + "0,\"open";
        for (refused_line, fault, rows) in
            [(59_999, "refused", 59_999), (20_000, "refused", 20_000), (0, "line 60001", 60_000)]
        {
            let (mut window, mut seen) = (Window::new(text.as_bytes(), limits::ROW_BYTES, ""), 0);
            let error = each_row(&mut window, b',', |row| {
                seen += 1;
                assert_eq!((row.line, &*row.cell(1)), (seen, &*format!("a,{seen}")));
                if row.line == refused_line { Err(Error::input("refused")) } else { Ok(()) }
            });
            assert!(error.unwrap_err().to_string().starts_with(fault));
            assert_eq!(seen, rows);
        }
    }
}
