//! Finds a table in a file: what separates its cells, and which line names its columns.
//!
//! Each delimiter is tried on the first rows; the right one cuts them all into as many cells as the
//! header has. Lines above the header are passed over only when they plainly are no part of the table.

use std::collections::{HashMap, HashSet};

use telha_contracts::Reason;

use super::columns::{is_boolean, is_typed};
use super::markers::is_marker;
use super::numbers::Mark;
use super::numbers::read_amount;
use super::options::Options;
use super::quotes;
use super::splitter::{self, NO_DELIMITER, Row};
use crate::error::{Error, Result, quoted};
use crate::json::Number;
use crate::limits;
use crate::text::{Lines, Window, first_line};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_BYTES: usize = 1 << 20;
const SAMPLE_ROWS: usize = 200;
const NAMES_SHOWN: usize = 4;
const NAME_THE_HEADER: &str =
    "Give the line of the column names with --header-line, or the names with --columns if the file has none.";

pub struct Layout {
    pub delimiter: u8,
    /// A column that was left blank, such as after a last delimiter, has an empty name.
    pub names: Vec<String>,
    /// The names as the file spells them, by which a repeated header is known.
    pub header: Vec<String>,
    /// The length of what comes before the rows.
    pub head_bytes: usize,
    pub note: Option<String>,
}

/// A row that is not blank.
struct Sample {
    cells: Vec<String>,
    line: u64,
    /// Where the next row starts.
    end: usize,
    follows_blank: bool,
    has_stray_quote: bool,
    /// A space follows a delimiter, as in a sentence.
    is_spaced: bool,
}

impl Sample {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn fits(&self, names: &[String]) -> bool {
        self.cells.len() >= named_width(names) && self.cells.iter().skip(names.len()).all(String::is_empty)
    }
}

/// The number of columns up to the last that has a name.
pub fn named_width(names: &[String]) -> usize {
    names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
}

/// The first rows as one delimiter cuts them.
struct Trial {
    delimiter: u8,
    rows: Vec<Sample>,
    /// The fault that ended the sample early.
    fault: Option<Error>,
    header: usize,
}

impl Layout {
    pub fn find(window: &mut Window<'_>, options: &Options) -> Result<Self> {
        window.fill(SAMPLE_BYTES)?;
        let head = window.rest();
        let hint = separator_hint(head);
        let skipped_lines = options.header_line.map_or(u64::from(hint.is_some()), |line| line - 1);
        let (mut start, mut lines) = (0, window.lines);
        while lines.current() <= skipped_lines && start < head.len() {
            let end = start + first_line(&head[start..]).1;
            lines.pass(&head.as_bytes()[std::mem::replace(&mut start, end)..end]);
        }
        let try_with = |delimiter| Trial::new(head, start, lines, window.has_ended(), delimiter, options);
        let trial = match options.delimiter.or(hint) {
            Some(delimiter) => try_with(delimiter),
            None => best(DELIMITERS.map(try_with), options)?.unwrap_or_else(|| try_with(NO_DELIMITER)),
        };
        let delimiter = trial.delimiter;
        let Some(header) = trial.rows.get(trial.header) else {
            let message = match options.header_line {
                _ if !window.has_ended() => "no row ends within the file's first megabyte".to_owned(),
                Some(line) => format!("the file has nothing from line {line} on"),
                None => "the file is empty".to_owned(),
            };
            return Err(trial.fault.unwrap_or_else(|| Error::input(message)));
        };
        if !options.is_multiline {
            quotes::check_header(&header.cells, header.line, delimiter)?;
        }
        if let Some(names) = options.columns.clone() {
            let (header, head_bytes) = match options.header_line {
                Some(_) => (header.cells.clone(), header.end),
                None => (names.clone(), start),
            };
            return Ok(Self { delimiter, names, header, head_bytes, note: None });
        }
        if options.header_line.is_none() {
            trial.check_header()?;
        }
        let below = &trial.rows[trial.header + 1..];
        let (names, renamed) = column_names(header, below)?;
        // A flag that names a column vouches for the header, or fails by itself.
        let is_vouched_for =
            options.header_line.is_some() || !options.named.is_empty() || !options.types.is_empty();
        let doubt = if is_vouched_for { None } else { check_text_header(header, below)? };
        let title = (trial.header > 0).then(|| {
            format!("the columns are named on line {}; what is above it was passed over", header.line)
        });
        Ok(Self {
            delimiter,
            names,
            header: header.cells.clone(),
            head_bytes: header.end,
            note: [title, renamed, doubt]
                .into_iter()
                .flatten()
                .reduce(|one, other| format!("{one}; {other}")),
        })
    }
}

/// A first line of `sep=;`, which spreadsheets obey.
fn separator_hint(head: &str) -> Option<u8> {
    let line = head[..first_line(head).0].trim_matches('"');
    match line.split_at_checked(4) {
        Some((start, rest))
            if start.eq_ignore_ascii_case("sep=") && !rest.contains(char::is_alphanumeric) =>
        {
            rest.bytes().next().filter(u8::is_ascii)
        }
        _ => None,
    }
}

/// The delimiter that explains the rows best, or none if they have one column.
fn best(trials: [Trial; 4], options: &Options) -> Result<Option<Trial>> {
    let too_wide = trials
        .iter()
        .find_map(|trial| trial.fault.clone().filter(|fault| fault.reason() == Reason::LimitExceeded));
    let mut scored: Vec<_> =
        trials.into_iter().filter_map(|trial| Some((trial.score(options)?, trial))).collect();
    scored.sort_by_key(|(score, _)| *score);
    if let [.., (second_score, second), (score, first)] = &scored[..]
        && score == second_score
    {
        let (line, one, other) =
            (first.rows[first.header].line, second.delimiter as char, first.delimiter as char);
        let message = format!("line {line}: the cells could be separated by {one:?} or by {other:?}");
        return Err(Error::input(message).guidance("Set --delimiter."));
    }
    match (scored.pop(), too_wide) {
        (None, Some(fault)) => {
            Err(fault.guidance("If the file has one column, set a --delimiter that it lacks."))
        }
        (best, _) => Ok(best.map(|(_, trial)| trial)),
    }
}

impl Trial {
    fn new(
        head: &str,
        mut at: usize,
        mut lines: Lines,
        has_ended: bool,
        delimiter: u8,
        options: &Options,
    ) -> Self {
        let (mut rows, mut fault, mut cells) = (Vec::new(), None, Vec::new());
        let mut follows_blank = false;
        while at < head.len() && rows.len() < SAMPLE_ROWS {
            let line = lines.current();
            let split = splitter::split(&head[at..], has_ended, delimiter, &mut cells);
            let Ok(Some((length, whole))) = split else {
                fault = split.err().map(|error| error.within(format_args!("line {line}")));
                break;
            };
            let row = Row { text: &head[at..at + whole], length, line, cells: &cells };
            at += whole;
            lines.pass(row.text.as_bytes());
            let is_blank = row.is_blank_from(0);
            if !is_blank {
                let cells = (0..cells.len()).map(|column| row.cell(column).trim().to_owned()).collect();
                let has_stray_quote = row.has_stray_quote();
                let is_spaced = row.text.as_bytes().array_windows().any(|pair| *pair == [delimiter, b' ']);
                rows.push(Sample { cells, line, end: at, follows_blank, has_stray_quote, is_spaced });
            }
            follows_blank = is_blank;
        }
        let is_told = options.columns.is_some() || options.header_line.is_some();
        let header = if is_told { 0 } else { find_header(&rows) };
        Self { delimiter, rows, fault, header }
    }

    /// How many rows from the header on fit it, and how many do not.
    fn fit(&self, names: &[String]) -> (usize, usize) {
        let table = &self.rows[self.header..];
        let fitting = table.iter().filter(|row| row.fits(names)).count();
        (fitting, table.len() - fitting)
    }

    /// Higher is better; nothing if the delimiter makes no table of the rows.
    fn score(&self, options: &Options) -> Option<(isize, isize, bool)> {
        let header = self.rows.get(self.header)?;
        let table = &self.rows[self.header..];
        let cut = table.iter().filter(|row| row.cells.len() > 1).count();
        let is_table = match &options.columns {
            Some(names) => names.len() > 1 && cut > 0,
            None if self.header == 0 => header.cells.len() > 1,
            None => cut * 2 > table.len() && (cut > 1 || header.follows_blank || self.header == 1),
        };
        let (fitting, others) = self.fit(options.columns.as_ref().unwrap_or(&header.cells));
        let stray_quotes =
            table.iter().filter(|row| row.has_stray_quote).count() + usize::from(self.fault.is_some());
        is_table.then_some((
            fitting as isize - others as isize,
            -(stray_quotes as isize),
            self.delimiter == b'\t',
        ))
    }

    /// Refuses a header that may well be a row.
    fn check_header(&self) -> Result<()> {
        let (above, header, below) =
            (&self.rows[..self.header], &self.rows[self.header], &self.rows[self.header + 1..]);
        // Wide tables do name their columns by year or by day, but then the cells below are of another kind.
        let is_period = |cell: &str| match read_amount(cell, Mark::Point).and_then(Number::as_whole) {
            Some(year) if cell.chars().all(char::is_numeric) => (1800..=2200).contains(&year),
            _ => cell.split(['-', '/', '.', ' ']).count() > 2 && cell.len() >= 8 && is_typed(cell),
        };
        let is_value = |(column, cell): &(usize, &String)| {
            let mut cells_below =
                below.iter().filter_map(|row| row.cells.get(*column)).filter(|cell| !cell.is_empty());
            is_typed(cell) && (!is_period(cell) || cells_below.all(|cell| is_period(cell)))
        };
        if let Some((column, cell)) = header.cells.iter().enumerate().find(is_value) {
            return Err(not_a_name(header.line, column, cell));
        }
        // One column of `Surname, Name` looks just like a title above two columns.
        let may_be_one_column = above.last().is_some_and(|title| {
            let is_bare = title.cells.len() == 1 && !header.follows_blank && !title.cells[0].starts_with('#');
            is_bare
                && (above.len() > 2 || title.cells[0].split_whitespace().count() == 1)
                && !below.iter().flat_map(|row| &row.cells).any(|cell| is_typed(cell))
        });
        let (fitting, others) = self.fit(&header.cells);
        let rivals = match above.first() {
            Some(first) if may_be_one_column || others * 2 > fitting => Some((first, header)),
            _ => later_header(header, below).map(|later| (header, later)),
        };
        rivals.map_or(Ok(()), |(first, second)| {
            let message =
                format!("line {}: the columns could be named here or on line {}", first.line, second.line);
            Err(Error::input(message).guidance(NAME_THE_HEADER))
        })
    }
}

fn not_a_name(line: u64, column: usize, cell: &str) -> Error {
    let (column, cell) = (column + 1, quoted(cell));
    Error::input(format!("line {line}, column {column}: {cell} looks like a value, not a column's name"))
        .guidance(NAME_THE_HEADER)
}

/// Where files were joined end to end, a later header has its file's byte-order mark in front.
pub fn is_repeat_of(name: &str, cell: &str) -> bool {
    cell.strip_prefix('\u{feff}').map_or(cell, |cell| cell.trim().trim_matches('"')) == name
}

/// A table of text has no types to set its header apart. Refuses one that is like the rows below it,
/// and otherwise gives a note that says what was taken for names.
fn check_text_header(header: &Sample, below: &[Sample]) -> Result<Option<String>> {
    let is_repeat =
        |row: &Sample| header.cells.iter().zip(&row.cells).all(|(name, cell)| is_repeat_of(name, cell));
    let columns = header.cells.iter().enumerate().filter_map(|(column, name)| {
        let cells = below.iter().filter(|row| !is_repeat(row)).filter_map(|row| row.cells.get(column));
        let cells: Vec<&String> = cells.filter(|cell| !cell.is_empty()).collect();
        (!name.is_empty() && !cells.is_empty()).then_some((column, name, cells))
    });
    let columns: Vec<_> = columns.collect();
    let are_typed = |cells: &[&String]| {
        cells.iter().all(|cell| is_typed(cell) || is_marker(cell)) && cells.iter().any(|cell| is_typed(cell))
    };
    if columns.iter().any(|(.., cells)| are_typed(cells)) {
        return Ok(None);
    }
    for (column, name, cells) in &columns {
        if cells.contains(name) || cells.iter().all(|cell| are_alike_values(name, cell)) {
            return Err(not_a_name(header.line, *column, name));
        }
    }
    let mut shown = Vec::from_iter(header.cells.iter().take(NAMES_SHOWN).map(|name| quoted(name)));
    shown.extend((header.cells.len() > NAMES_SHOWN).then(|| "…".into()));
    Ok(Some(format!(
        "line {} was taken to name the columns ({}); if it is a row, name them with --columns",
        header.line,
        shown.join(", ")
    )))
}

/// Two flags, addresses or UUIDs, or two codes that differ only in their digits.
fn are_alike_values(one: &str, other: &str) -> bool {
    let kinds: [fn(&str) -> bool; 4] = [
        is_boolean,
        |text| text.contains("://"),
        |text| text.split_once('@').is_some_and(|(_, host)| host.contains('.')),
        |text| uuid::Uuid::try_parse(text).is_ok(),
    ];
    let pattern = |text: &str| text.replace(|letter: char| letter.is_ascii_digit(), "0");
    kinds.iter().any(|is_kind| is_kind(one) && is_kind(other)) || pattern(one) == pattern(other)
}

/// A row that would make as good a header, as when a title or the details of an export happen to be as
/// wide as the table.
fn later_header<'a>(header: &Sample, below: &'a [Sample]) -> Option<&'a Sample> {
    let is_sentence = header.is_spaced && !below.first()?.is_spaced;
    let at = if is_sentence { 0 } else { below.iter().position(|row| row.follows_blank)? };
    let (rival, rows) = (&below[at], &below[at + 1..]);
    let is_set_apart = !rows.first()?.follows_blank && rival.cells != header.cells;
    let heads_values =
        |column: usize| rows.iter().all(|row| row.cells.get(column).is_some_and(|cell| is_typed(cell)));
    let is_all_names = rival.filled() >= header.filled() && !rival.cells.iter().any(|cell| is_typed(cell));
    let is_under_title = at == 0 && header.cells.len() == 1;
    (is_set_apart && is_all_names && (is_under_title || (0..rival.cells.len()).any(heads_values)))
        .then_some(rival)
}

/// The first row that is not a title, a comment or a detail of the export.
fn find_header(rows: &[Sample]) -> usize {
    let widths = || rows.iter().map(|row| row.cells.len()).filter(|width| *width > 1);
    let Some(width) = widths().max_by_key(|width| widths().filter(|other| other == width).count()) else {
        return 0;
    };
    let full_rows = || rows.iter().filter(|row| row.cells.len() == width);
    let used = (0..width).filter(|column| full_rows().any(|row| !row.cells[*column].is_empty())).count();
    // Data frames leave the column of their index unnamed.
    let named = |row: &Sample| row.filled() + usize::from(row.cells[0].is_empty());
    let is_whole = |row: &Sample| row.cells.len() == width && named(row) >= used;
    let first_whole = rows.iter().position(is_whole).unwrap_or(0);
    let is_above_table = |(index, row): (usize, &Sample)| {
        let is_set_apart =
            index < first_whole && rows[first_whole].follows_blank && rows.len() > first_whole + 1;
        let is_comment = row.cells[0].starts_with('#') && (row.cells.len() != width || named(row) < used);
        row.cells.len() == 1 || named(row) * 2 <= used || is_comment || (is_set_apart && named(row) < used)
    };
    rows.iter().enumerate().position(|row| !is_above_table(row)).unwrap_or(0)
}

/// Also gives a note, if a name had to be changed.
fn column_names(header: &Sample, below: &[Sample]) -> Result<(Vec<String>, Option<String>)> {
    let mut names = header.cells.clone();
    if names[0].is_empty() && below.iter().any(|row| !row.cells[0].is_empty()) {
        "index".clone_into(&mut names[0]);
    }
    for (column, name) in names.iter().enumerate() {
        let place = format!("line {}, column {}", header.line, column + 1);
        if name.contains(|letter: char| letter.is_control() && !letter.is_whitespace()) {
            return Err(Error::input(format!("{place}: the name {} holds control characters", quoted(name)))
                .guidance(
                    "For a spreadsheet, give --format excel. If this is text, name its encoding with --encoding.",
                ));
        }
        Error::check_limit(
            &format!("{place}: the name's length in bytes"),
            name.len(),
            limits::COLUMN_NAME_BYTES,
        )?;
    }
    let note = rename_repeats(&mut names);
    Ok((names, note))
}

/// A second `note` becomes `note_2`, or the next such name that no other column has.
pub fn rename_repeats(names: &mut [String]) -> Option<String> {
    let spelled: HashSet<String> = names.iter().cloned().collect();
    let (mut last_suffixes, mut note) = (HashMap::new(), None);
    for name in names.iter_mut().filter(|name| !name.is_empty()) {
        let Some(suffix) = last_suffixes.get_mut(name) else {
            last_suffixes.insert(name.clone(), 1);
            continue;
        };
        let renamed = loop {
            *suffix += 1;
            let candidate = format!("{name}_{suffix}");
            if !spelled.contains(&candidate) {
                break candidate;
            }
        };
        note.get_or_insert_with(|| {
            format!(
                "a name that is repeated gets a suffix: the second {} is {}",
                quoted(name),
                quoted(&renamed)
            )
        });
        *name = renamed;
    }
    note
}
