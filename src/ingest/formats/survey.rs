//! The first pass over a CSV: which of its rows are data, and what each column holds.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use roaring::RoaringTreemap;

use super::columns::{Seen, Tally, is_typed};
use super::inferred::ValueType;
use super::layout::{Layout, is_repeat_of, named_width};
use super::markers::is_marker;
use super::numbers::Mark;
use super::options::{Declared, Format, Options, folded_name, is_same_name};
use super::quotes::StrayQuotes;
use super::splitter::{self, Row, trim};
use crate::error::{Error, Result, quoted};
use crate::text::Window;

const TIME_FLAGS: [&str; 4] = ["--as-of", "--valid-from", "--valid-to", "--source-time"];
/// Over all columns, how many fractions are remembered to compare the later ones with. They take some 35 MB.
const FRACTIONS_REMEMBERED: usize = 1_500_000;
const TOTAL_WORDS: [&str; 9] =
    ["total", "totals", "subtotal", "sum", "summe", "gesamt", "totale", "totaal", "soma"];

/// A table's columns, and the parts that the options give them.
pub struct Columns<'a> {
    pub options: &'a Options,
    pub layout: Layout,
    /// The position of each column that the options name.
    pub named: Vec<usize>,
    pub declared: Vec<Option<Declared>>,
    pub is_time: Vec<bool>,
    named_width: usize,
}

/// What a line of the file is to the table.
pub enum Standing {
    Data,
    /// Blank, or the header again.
    Nothing,
    Ragged,
}

impl<'a> Columns<'a> {
    pub fn new(options: &'a Options, layout: Layout) -> Result<Self> {
        let width = layout.names.len();
        let (mut named, mut is_time) = (Vec::new(), vec![false; width]);
        for wanted in &options.named {
            let column = find_column(&layout.names, &wanted.name, wanted.flag)?;
            is_time[column] |= wanted.is_time;
            named.push(column);
        }
        let declared = declared_types(options, &layout.names)?;
        Ok(Self { options, named, declared, is_time, named_width: named_width(&layout.names), layout })
    }

    /// A cell's text; empty if `--null` names it.
    #[inline(always)]
    pub fn value<'r>(&self, row: &Row<'r>, column: usize) -> Cow<'r, str> {
        let text = row.cell(column);
        if self.options.nulls.iter().any(|null| *null == trim(&text)) { Cow::Borrowed("") } else { text }
    }

    pub fn standing(&self, row: &Row<'_>) -> Standing {
        let header = &self.layout.header;
        // In a table of one column, a cell may well equal the column's name.
        let is_header = || {
            header.len() > 1
                && (0..header.len()).all(|column| is_repeat_of(&header[column], trim(&row.cell(column))))
        };
        let is_short = row.cells.len() < self.named_width && !self.options.allows_short_rows;
        if row.is_blank_from(0) || is_header() {
            Standing::Nothing
        } else if is_short || !row.is_blank_from(self.named_width) {
            Standing::Ragged
        } else {
            Standing::Data
        }
    }

    pub fn ragged(&self, row: &Row<'_>) -> Error {
        let (cells, columns) = (row.cells.len(), self.named_width);
        let noun = if cells == 1 { "cell" } else { "cells" };
        let remedy = if cells < columns { "; --short-rows takes the rest as empty" } else { "" };
        Error::input(format!("the row has {cells} {noun}, but {columns} columns are named{remedy}"))
    }
}

/// The type that `--types` gives each column. A source remembers its types, so one may outlast its column.
pub fn declared_types(options: &Options, names: &[String]) -> Result<Vec<Option<Declared>>> {
    let mut gone = HashSet::from_iter(options.earlier.types.keys().map(|name| folded_name(name)));
    for name in names {
        gone.remove(&folded_name(name));
    }
    let mut declared = vec![None; names.len()];
    for (name, column_type) in options.types.iter().filter(|(name, _)| !gone.contains(&folded_name(name))) {
        declared[find_column(names, name, "--types")?] = Some(*column_type);
    }
    Ok(declared)
}

/// Takes the name as it is spelled, or else the one name that is much the same.
pub fn find_column(names: &[String], wanted: &str, flag: &str) -> Result<usize> {
    let mut alike =
        (0..names.len()).filter(|column| !names[*column].is_empty() && is_same_name(&names[*column], wanted));
    let problem = match (
        names.iter().position(|name| !name.is_empty() && name == wanted),
        alike.next(),
        alike.next(),
    ) {
        (Some(column), ..) | (None, Some(column), None) => return Ok(column),
        (None, None, _)
            if wanted.starts_with(|first: char| first.is_ascii_digit()) && TIME_FLAGS.contains(&flag) =>
        {
            "is neither a column nor a whole date, such as 2024-01-31"
        }
        (None, None, _) => "is no column",
        (None, Some(_), Some(_)) => "could be more than one column",
    };
    let mut nearest: Vec<_> = names.iter().filter(|name| !name.is_empty()).collect();
    let more = if nearest.len() > 12 { ", …" } else { "" };
    if !more.is_empty() {
        nearest.sort_by_cached_key(|name| {
            strsim::levenshtein(&quoted(name).to_lowercase(), &quoted(wanted).to_lowercase())
        });
    }
    let listed: Vec<_> = nearest.iter().take(12).map(|name| quoted(name)).collect();
    Err(Error::input(format!("{flag} names {}, which {problem}", quoted(wanted)))
        .guidance(format!("The columns are {}{more}.", listed.join(", "))))
}

pub struct Survey {
    pub tallies: Vec<Tally>,
    pub rows: u64,
    /// The lines of the rows that only sum rows above them.
    pub totals_lines: RoaringTreemap,
    /// The line of a row of units under the header.
    pub units_line: Option<u64>,
}

impl Survey {
    pub fn take(window: &mut Window<'_>, columns: &Columns<'_>) -> Result<Self> {
        let (names, options) = (&columns.layout.names, columns.options);
        let tallies = vec![Tally::default(); names.len()];
        let mut survey = Self { tallies, rows: 0, totals_lines: RoaringTreemap::new(), units_line: None };
        let (mut ragged_rows, mut first_ragged, mut first_row) = (0, None, None);
        let fewest_cells = if options.allows_short_rows { 2 } else { columns.named_width.max(2) };
        let mut quotes = StrayQuotes::new(columns.layout.delimiter, [fewest_cells, names.len()]);
        window.take(columns.layout.head_bytes);
        splitter::each_row(window, columns.layout.delimiter, |row| {
            if !options.is_multiline {
                quotes.check(&row)?;
            }
            match columns.standing(&row) {
                Standing::Data => {}
                Standing::Nothing => return Ok(()),
                Standing::Ragged => {
                    ragged_rows += 1;
                    first_ragged.get_or_insert_with(|| {
                        columns.ragged(&row).within(format_args!("line {}", row.line))
                    });
                    return Ok(());
                }
            }
            survey.rows += 1;
            if survey.is_totals(&row) {
                survey.totals_lines.insert(row.line);
                survey.tallies.iter_mut().for_each(Tally::end_group);
                return Ok(());
            }
            let values = (0..columns.named_width).map(|column| columns.value(&row, column));
            if survey.rows == 1 && !values.clone().any(|value| is_typed(trim(&value))) {
                first_row = Some((row.line, values.map(Cow::into_owned).collect::<Vec<_>>()));
            } else if !options.key.iter().any(|named| columns.value(&row, columns.named[*named]).is_empty()) {
                survey.observe(columns, row.line, values)?;
                if options.format == Format::Excel {
                    survey.observe_copies(&row);
                }
            }
            Ok(())
        })?;
        quotes.finish()?;
        if let Some(fault) = first_ragged.filter(|_| ragged_rows > survey.rows) {
            return Err(
                fault.guidance("Most rows are like this. Check --delimiter, --header-line and --columns.")
            );
        }
        match first_row {
            Some((line, values)) if survey.is_units(columns, &values) => survey.units_line = Some(line),
            Some((line, values)) => survey.observe(columns, line, values.into_iter().map(Cow::Owned))?,
            None => {}
        }
        Ok(survey)
    }

    /// Looks for cells such as `3.1` and `3.10`, which as numbers would be one. Only a file that could have them is read
    /// again, through `open`.
    pub fn find_versions<'w>(
        &mut self,
        columns: &Columns<'_>,
        open: impl FnOnce() -> Result<Window<'w>>,
    ) -> Result<()> {
        let is_open = |column: &usize| {
            let kept = columns.options.earlier.types.get(&columns.layout.names[*column]);
            columns.declared[*column].is_none() && kept.is_none_or(|kept| *kept == ValueType::Number)
        };
        let with_mark = |column: usize| Some((column, self.tallies[column].unevenly_padded()?));
        let mut suspects = Vec::from_iter((0..self.tallies.len()).filter(is_open).filter_map(with_mark));
        if suspects.is_empty() {
            return Ok(());
        }
        let (mut window, mut cells, mut spellings) = (open()?, Vec::new(), Spellings::default());
        window.fill(columns.layout.head_bytes)?;
        window.take(columns.layout.head_bytes);
        while !suspects.is_empty()
            && let Some(row) = splitter::next_row(&mut window, columns.layout.delimiter, &mut cells)?
        {
            if !matches!(columns.standing(&row), Standing::Data) || self.totals_lines.contains(row.line) {
                continue;
            }
            suspects.retain(|&(column, mark)| {
                let text = columns.value(&row, column);
                let Some(other) = spellings.add(column, trim(&text), mark) else { return true };
                let mut cell = Seen::default();
                cell.add(trim(&text), row.line);
                self.tallies[column].versions = Some((cell, other));
                false
            });
        }
        Ok(())
    }

    fn observe<'r>(
        &mut self,
        columns: &Columns<'_>,
        line: u64,
        values: impl Iterator<Item = Cow<'r, str>>,
    ) -> Result<()> {
        for (column, value) in values.enumerate().filter(|(_, value)| !value.is_empty()) {
            let (tally, text, order) = (&mut self.tallies[column], trim(&value), columns.options.date_order);
            if columns.layout.names[column].is_empty() {
                let message = format!(
                    "line {line}, column {}: {} is in a column with no name",
                    column + 1,
                    quoted(text)
                );
                return Err(Error::input(message).guidance(
                    "Give the line of the column names with --header-line, and to replace them, add --columns.",
                ));
            } else if columns.is_time[column] || columns.declared[column] == Some(Declared::Date) {
                tally.observe_date(text, line, order);
            } else {
                tally.observe(text, line, order);
            }
        }
        Ok(())
    }

    /// A [sheet](super::sheet) quotes the copies of a number that is merged downwards.
    fn observe_copies(&mut self, row: &Row<'_>) {
        for (column, tally) in
            self.tallies.iter_mut().enumerate().filter(|(column, _)| row.is_quoted(*column))
        {
            tally.observe_copy(&row.cell(column));
        }
    }

    /// The word alone would not do: Total is also a company.
    fn is_totals(&self, row: &Row<'_>) -> bool {
        let first = (0..row.cells.len())
            .map(|column| row.cell(column))
            .find(|cell| !cell.is_empty())
            .unwrap_or_default();
        let label = first.strip_suffix(':').unwrap_or(&first);
        // Spreadsheets write `North Total` under a group, and `Grand Total` under all.
        let ending = label.as_bytes().last_chunk::<6>();
        let is_named = TOTAL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(label))
            || ending.is_some_and(|ending| ending.eq_ignore_ascii_case(b" total"));
        is_named
            && self.tallies.iter().enumerate().any(|(column, tally)| tally.sums_to(trim(&row.cell(column))))
    }

    /// Whether a first row has words above columns of numbers, and nothing else.
    fn is_units(&self, columns: &Columns<'_>, values: &[String]) -> bool {
        let is_numeric = |column: usize| {
            let tally = &self.tallies[column];
            tally.filled > 1 && tally.is_numeric() && columns.declared[column].is_none()
        };
        let filled =
            || (0..values.len()).filter(|column| !values[*column].is_empty() && !is_marker(&values[*column]));
        let is_bracketed =
            |column: usize| matches!(values[column].as_bytes(), [b'(', .., b')'] | [b'[', .., b']']);
        let is_unit = |column: usize| {
            is_numeric(column) && !values[column].contains(|letter: char| letter.is_ascii_digit())
        };
        filled().any(is_numeric)
            && (filled().all(is_bracketed) || (filled().all(is_unit) && values.iter().any(String::is_empty)))
    }
}

/// How many digits each fraction was first written with, by a digest of its column and its value.
#[derive(Default)]
struct Spellings(HashMap<u64, usize>);

impl Spellings {
    /// Gives an earlier cell that this one is the same number as, or that it counts on from: `3.9`, `3.10`.
    fn add(&mut self, column: usize, text: &str, mark: Mark) -> Option<String> {
        let mark = if mark == Mark::Point { '.' } else { ',' };
        let (whole, fraction) = text.rsplit_once(mark)?;
        if whole.ends_with(mark) || fraction.is_empty() || !fraction.bytes().all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        let digest =
            |fraction: &str| FixedState::default().hash_one((column, whole, fraction.trim_end_matches('0')));
        let neighbour = [("9", "10"), ("10", "9")].into_iter().find(|(own, _)| *own == fraction);
        if let Some((_, other)) =
            neighbour.filter(|(_, other)| self.0.get(&digest(other)) == Some(&other.len()))
        {
            return Some(format!("{whole}{mark}{other}"));
        }
        match self.0.get(&digest(fraction)) {
            Some(&digits) if digits != fraction.len() => {
                return Some(format!("{whole}{mark}{:0<digits$}", fraction.trim_end_matches('0')));
            }
            None if self.0.len() < FRACTIONS_REMEMBERED => {
                self.0.insert(digest(fraction), fraction.len());
            }
            _ => {}
        }
        None
    }
}
