//! Writes a sheet's cells as CSV, from which the CSV reader then finds titles, headings, totals and types.
//!
//! Each row of the sheet is one row of the text. Numbers keep all their digits and dates are ISO 8601, however the
//! sheet shows them. What CSV cannot say is settled here: a cell that is merged over several rows belongs to each, and
//! a heading that is merged over several columns becomes part of their names.

use std::collections::BTreeMap;
use std::fmt::Write;

use calamine::Dimensions;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};

use super::child::{SheetTask, Sink, damaged};
use super::markers::is_marker;
use super::numbers::{Mark, read_amount};
use crate::error::{Error, Result, quoted};
use crate::limits;

/// These rows are held back to find the table's edges and headings. The CSV reader looks at fewer.
const HEAD_ROWS: usize = 256;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Text(&'a str),
    Number(f64),
    Flag(bool),
    Moment(DateTime),
    /// A time of day, or a duration.
    Clock(SignedDuration),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Empty,
    Text,
    /// A number that could be a year, and so a heading.
    Year,
    Day,
    DayAndTime,
    Other,
}

#[derive(Clone, Default)]
struct Cell {
    text: String,
    kind: Kind,
    /// How many columns to its right it is merged with.
    reach: usize,
    /// It is a copy of the cell above, with which it is merged.
    is_carried: bool,
}

impl Cell {
    fn is_filled(&self) -> bool {
        self.kind != Kind::Empty
    }

    fn is_own(&self) -> bool {
        self.is_filled() && !self.is_carried
    }
}

#[derive(Clone, Default)]
struct Row {
    /// From 0.
    number: u32,
    cells: Vec<Cell>,
}

impl Row {
    fn cell(&mut self, column: usize) -> &mut Cell {
        if self.cells.len() <= column {
            self.cells.resize_with(column + 1, Cell::default);
        }
        &mut self.cells[column]
    }

    fn filled(&self) -> impl DoubleEndedIterator<Item = (usize, &Cell)> {
        self.cells.iter().enumerate().filter(|(_, cell)| cell.is_filled())
    }

    fn has_own(&self, column: usize) -> bool {
        self.cells.get(column).is_some_and(Cell::is_own)
    }

    /// Keeps the cells' buffers.
    fn clear(&mut self) {
        let used = self.filled().next_back().map_or(0, |(last, _)| last + 1);
        self.cells.truncate(used);
        for cell in &mut self.cells {
            cell.text.clear();
            (cell.kind, cell.reach, cell.is_carried) = (Kind::Empty, 0, false);
        }
    }
}

pub struct SheetWriter<'a> {
    task: &'a SheetTask,
    /// Those that have not begun, the first one last.
    merges: Vec<Dimensions>,
    /// For each column that a merge runs down, its last row and its cell.
    carried: BTreeMap<usize, (u32, Cell)>,
    /// For each column, a number and a text that would both read with a decimal comma.
    marks: BTreeMap<usize, [Option<String>; 2]>,
    row: Row,
    /// Until it is written.
    head: Option<Vec<Row>>,
    printer: Printer<'a>,
}

impl<'a> SheetWriter<'a> {
    pub fn new(task: &'a SheetTask, mut merges: Vec<Dimensions>, sink: &'a mut Sink) -> Self {
        merges.sort_unstable_by_key(|merge| std::cmp::Reverse(merge.start));
        let (margin, width, has_times, next_row, part, line) = Default::default();
        let printer = Printer { sink, margin, width, has_times, next_row, part, line };
        Self {
            task,
            merges,
            carried: BTreeMap::new(),
            marks: BTreeMap::new(),
            row: Row::default(),
            head: Some(Vec::new()),
            printer,
        }
    }

    pub fn cell(&mut self, (row, column): (u32, u32), value: Value<'_>) -> Result<()> {
        if row < self.row.number {
            return Err(damaged("its rows are out of order"));
        } else if row > self.row.number {
            self.end_row()?;
            self.row.number = row;
        }
        Error::check_limit("the number of columns", column as usize + 1, limits::COLUMNS)?;
        let cell = self.row.cell(column as usize);
        cell.text.clear();
        cell.kind = spell(value, &mut cell.text);
        match (self.task.has_decimal_comma, value) {
            (Some(true), Value::Number(_)) => cell.text = cell.text.replace('.', ","),
            (None, Value::Number(_) | Value::Text(_)) => return self.check_marks(column as usize),
            _ => {}
        }
        Ok(())
    }

    /// Beside text with a decimal comma, the CSV reader would take the number 1.234 for over a thousand.
    fn check_marks(&mut self, column: usize) -> Result<()> {
        let Cell { text, kind, .. } = &self.row.cells[column];
        let is_text = *kind == Kind::Text;
        let may_matter = match is_text {
            true => {
                text.len() < 64 && text.bytes().any(|byte| byte.is_ascii_digit()) && text.contains([',', '.'])
            }
            false => matches!(text.as_bytes(), [.., b'.', _, _, _]),
        };
        let reads_with = |mark| read_amount(text.trim(), mark).is_some();
        if !may_matter || !reads_with(Mark::Comma) || (is_text && reads_with(Mark::Point)) {
            return Ok(());
        }
        let seen = self.marks.entry(column).or_default();
        seen[usize::from(is_text)].get_or_insert_with(|| text.clone());
        let [Some(number), Some(text)] = seen else { return Ok(()) };
        let (row, column, text) = (self.row.number + 1, column + 1, quoted(text));
        Err(Error::input(format!("row {row}, column {column}: the column has both the number {number} and the text {text}"))
            .guidance("Set --decimal comma to read such text as numbers, or --decimal point to keep the column as text."))
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_row()?;
        if self.head.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::input("it is empty"));
        }
        self.print_head()
    }

    fn end_row(&mut self) -> Result<()> {
        if self.row.filled().next().is_none() {
            return Ok(());
        }
        self.apply_merges();
        match &mut self.head {
            Some(head) => head.push(self.row.clone()),
            None => self.printer.print(&self.row)?,
        }
        self.row.clear();
        if self.head.as_ref().is_some_and(|head| head.len() == HEAD_ROWS) {
            self.print_head()?;
        }
        Ok(())
    }

    fn apply_merges(&mut self) {
        let row = &mut self.row;
        self.carried.retain(|column, (last_row, cell)| {
            if *last_row >= row.number && !row.has_own(*column) {
                row.cell(*column).clone_from(cell);
            }
            *last_row > row.number
        });
        while let Some(Dimensions { start, end }) = self.merges.pop_if(|merge| merge.start.0 <= row.number) {
            let column = start.1 as usize;
            if start.0 == row.number && row.has_own(column) {
                let cell = row.cell(column);
                cell.reach = (end.1 as usize).min(limits::COLUMNS - 1).saturating_sub(column);
                if end.0 > start.0 {
                    self.carried.insert(column, (end.0, Cell { is_carried: true, ..cell.clone() }));
                }
            }
        }
    }

    fn print_head(&mut self) -> Result<()> {
        let Some(mut head) = self.head.take() else { return Ok(()) };
        let columns = || head.iter().flat_map(Row::filled).map(|(column, _)| column);
        let (margin, width) = (columns().min().unwrap_or(0), columns().max().map_or(0, |last| last + 1));
        if self.task.has_header
            && let Some(note) = settle_headings(&mut head, margin, width, self.task.header_row)
            && let Some(summary) = &mut self.printer.sink.summary
        {
            summary.note = Some(note);
        }
        (self.printer.margin, self.printer.width) = (margin, width);
        head.iter().for_each(|row| self.printer.note_times(row));
        head.iter().try_for_each(|row| self.printer.print(row))
    }
}

fn spell(value: Value<'_>, text: &mut String) -> Kind {
    // A `String` always accepts text.
    let (kind, _) = match value {
        Value::Text(own) => (Kind::Text, text.write_str(own)),
        Value::Flag(flag) => (Kind::Other, text.write_str(if flag { "TRUE" } else { "FALSE" })),
        Value::Number(number) if number.abs() < 1e15 && number == (number as i64) as f64 => {
            let kind = if (1800.0..=2200.0).contains(&number) { Kind::Year } else { Kind::Other };
            (kind, write!(text, "{}", number as i64))
        }
        // The same shortest decimal as a double from any other source.
        Value::Number(number) => (Kind::Other, text.write_str(zmij::Buffer::new().format(number))),
        Value::Moment(moment) if moment.time() == Time::MIN => (Kind::Day, write!(text, "{}", moment.date())),
        Value::Moment(moment) => (Kind::DayAndTime, write!(text, "{moment}")),
        Value::Clock(elapsed) => (Kind::Other, text.write_str(&clock(elapsed))),
    };
    kind
}

/// `09:30:00`, or for a day and a half `36:00:00`.
pub fn clock(elapsed: SignedDuration) -> String {
    let (sign, elapsed) = (if elapsed.is_negative() { "-" } else { "" }, elapsed.unsigned_abs());
    let (seconds, nanoseconds) = (elapsed.as_secs(), elapsed.subsec_nanos());
    let text =
        format!("{sign}{:02}:{:02}:{:02}.{nanoseconds:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Joins headings that take several rows into the lowest: `2024` over `Q1` and `Q2` gives `2024 Q1` and `2024 Q2`.
/// Gives a note if it does.
fn settle_headings(head: &mut [Row], margin: usize, width: usize, header_row: Option<u64>) -> Option<String> {
    let (mut first_joined, mut note) = (None, None);
    for at in 1..head.len() {
        let (above, below) = head.split_at_mut(at);
        let upper = &mut above[at - 1];
        let covered: usize = upper.filled().map(|(_, cell)| 1 + cell.reach).sum();
        let is_wide = upper.filled().count() > 1 && covered * 2 > width - margin;
        let is_named = header_row.map(|header_row| u64::from(upper.number) + 1 >= header_row);
        let is_merged_down = is_wide && below[0].cells.iter().any(|cell| cell.is_carried);
        let is_like_title = upper.cells.get(margin).is_some_and(|cell| cell.reach > 0)
            || below[0].number > upper.number + 1
            || upper.filled().count() * 2 <= width - margin;
        let may_be_title =
            is_like_title && upper.filled().any(|(_, cell)| cell.reach > 0) && is_all_text(&below[0]);
        if is_merged_down || (is_named != Some(true) && heads_headings(upper, below, margin)) {
            spread(upper, |column| below[0].has_own(column));
            for (column, cell) in upper.filled() {
                let lower = below[0].cell(column);
                match lower.is_own() {
                    true => lower.text = format!("{} {}", cell.text.trim(), lower.text.trim()),
                    false => lower.text.clone_from(&cell.text),
                }
                lower.kind = Kind::Text;
            }
            upper.cells.clear();
            let (first, last) = (*first_joined.get_or_insert(upper.number + 1), below[0].number + 1);
            let remedy = match is_merged_down {
                true => String::new(),
                false => format!("; if row {last} is data, give --header-line {}", upper.number + 1),
            };
            note = Some(format!("rows {first} to {last} were joined to name the columns{remedy}"));
        } else if is_named.unwrap_or(is_wide && !may_be_title) {
            spread(upper, |column| below.iter().any(|row| row.has_own(column)));
            break;
        }
    }
    note
}

fn is_all_text(row: &Row) -> bool {
    row.filled().all(|(_, cell)| cell.kind == Kind::Text)
}

/// Whether the row's merged cells group the headings of the next row, rather than being a title, or heading data.
fn heads_headings(upper: &Row, below: &[Row], margin: usize) -> bool {
    let lower = &below[0];
    let (groups, singles): (Vec<_>, Vec<_>) = upper.filled().partition(|(_, cell)| cell.reach > 0);
    let is_divided = |(first, cell): &(usize, &Cell)| {
        (*first..=first + cell.reach).filter(|column| lower.has_own(*column)).count() > 1
    };
    let is_title = matches!(groups[..], [(first, _)] if first == margin);
    let has_name = |column: usize| lower.has_own(column) && !is_marker(lower.cells[column].text.trim());
    // Words above a column of numbers show a second row of headings. A gap or `n/a` there shows nothing.
    let heads_values =
        |row: &Row| row.filled().any(|(column, cell)| cell.kind != Kind::Text && has_name(column));
    let are_names = match singles.iter().any(|(column, _)| lower.has_own(*column)) {
        true => is_all_text(lower) && below.get(1).is_some_and(heads_values),
        false => lower.filled().all(|(_, cell)| cell.kind != Kind::Other),
    };
    lower.number == upper.number + 1
        && !groups.is_empty()
        && groups.iter().all(is_divided)
        && !is_title
        && are_names
}

/// Copies each merged cell to those of its columns that are in use.
fn spread(row: &mut Row, is_used: impl Fn(usize) -> bool) {
    let merged = Vec::from_iter(
        row.filled().filter(|(_, cell)| cell.reach > 0).map(|(first, cell)| (first, cell.clone())),
    );
    for (first, cell) in merged {
        for column in (first + 1..=first + cell.reach).filter(|column| is_used(*column)) {
            if !row.cell(column).is_filled() {
                *row.cell(column) = Cell { reach: 0, ..cell.clone() };
            }
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Part {
    #[default]
    Title,
    Table,
    Remark,
}

struct Printer<'a> {
    sink: &'a mut Sink,
    /// The empty columns to the left of the table.
    margin: usize,
    width: usize,
    /// The columns in which midnight is a time like any other, and not a date.
    has_times: Vec<bool>,
    next_row: u32,
    /// What the last row was.
    part: Part,
    line: Vec<u8>,
}

impl Printer<'_> {
    fn note_times(&mut self, row: &Row) {
        self.has_times.resize(self.has_times.len().max(row.cells.len()), false);
        row.filled().for_each(|(column, cell)| self.has_times[column] |= cell.kind == Kind::DayAndTime);
    }

    fn print(&mut self, row: &Row) -> Result<()> {
        let (Some((first, cell)), Some((last, _))) = (row.filled().next(), row.filled().next_back()) else {
            return Ok(());
        };
        let follows_blank = row.number > self.next_row;
        (self.next_row..row.number).try_for_each(|_| self.sink.write(b"\n"))?;
        (self.next_row, self.width) = (row.number.saturating_add(1), self.width.max(last + 1));
        self.note_times(row);
        // A footnote or a banner is left short. It is then set aside, and does not make its column text.
        let is_set_apart = follows_blank || cell.reach > 0 || self.part == Part::Remark;
        self.part = match self.part {
            Part::Title if first == last => Part::Title,
            _ if last == self.margin && cell.kind == Kind::Text && is_set_apart => Part::Remark,
            _ => Part::Table,
        };
        let end = if self.part == Part::Remark { last + 1 } else { self.width };
        // A late cell in the margin goes last, where it makes its row too long and so is not lost unseen.
        let strays = first..self.margin;
        self.line.clear();
        for column in (self.margin..end).chain(strays) {
            if let Some(cell) = row.cells.get(column) {
                // Quotes tell the CSV reader that a total may leave this copy out.
                let is_copy = cell.is_carried && matches!(cell.kind, Kind::Year | Kind::Other);
                push_cell(&mut self.line, &cell.text, is_copy);
                if cell.kind == Kind::Day && self.has_times[column] {
                    self.line.extend_from_slice(b"T00:00:00");
                }
            }
            self.line.push(b',');
        }
        self.line.pop();
        self.line.push(b'\n');
        self.sink.write(&self.line)
    }
}

fn push_cell(line: &mut Vec<u8>, text: &str, is_quoted: bool) {
    if is_quoted || text.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        line.push(b'"');
        line.extend_from_slice(text.replace('"', "\"\"").as_bytes());
        line.push(b'"');
    } else {
        line.extend_from_slice(text.as_bytes());
    }
}
