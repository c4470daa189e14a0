//! A table whose values already have types, as the text that a Parquet file becomes.
//!
//! The first line names the columns, the second gives their types, and each later one is a row. Cells are JSON,
//! separated by tabs, and a null is an empty cell. Nothing is inferred: a column is read further only if it holds the
//! rows' times, or if `--types` or the source's earlier releases give it another type.

use std::borrow::Cow;
use std::cell::Cell;

use super::columns::{ColumnType, Tally};
use super::inferred::ValueType;
use super::judge::Judge;
use super::layout::rename_repeats;
use super::markers::is_marker;
use super::members::{Member, Origin, members};
use super::options::{Declared, Options};
use super::output::Output;
use super::rows::{self, Dating, Mapper, NamedCells, Row};
use super::source::{Decoded, Source};
use super::survey::{declared_types, find_column};
use crate::error::{Error, Result, quoted};
use crate::json::{Json, Kind, Properties, PropertiesBuilder, canonicalize};
use crate::limits;
use crate::text::Window;

const HEAD_LINES: usize = 2;

#[derive(Default)]
struct Column {
    name: String,
    is_time: bool,
    declared: Option<Declared>,
    /// As the file has it. Lists and objects have none.
    own_type: Option<ValueType>,
    /// It is to be read as some type other than its own.
    is_converted: bool,
    column_type: Option<ColumnType>,
    has_values: Cell<bool>,
}

struct Table<'a, 'd> {
    decoded: &'a Decoded<'d>,
    options: &'a Options,
    columns: Vec<Column>,
    /// The position of each column that the options name.
    named: Vec<usize>,
    note: Option<String>,
}

/// Knowing the number of `rows` can spare a pass.
pub fn read(
    source: &Source<'_>,
    decoded: &Decoded<'_>,
    options: &Options,
    rows: Option<u64>,
    output: &mut Output<'_>,
) -> Result<()> {
    let mut table = Table::open(decoded, options)?;
    let (rows, tallies) = table.survey(rows)?;
    let mut judge = Judge::new(options, &tallies, true);
    let dating = Dating::new(options, &mut judge, rows, |named| {
        (&tallies[table.named[named]], table.columns[table.named[named]].declared)
    })?;
    for (column, tally) in table.columns.iter_mut().zip(&tallies) {
        if column.is_converted && !column.is_time {
            column.column_type = Some(judge.column(&column.name, tally, column.declared)?);
        }
    }
    table.note.iter().for_each(|note| output.note(note.clone()));
    judge.finish(output)?;
    let columns = table.columns.iter().enumerate().filter(|(_, column)| !column.is_time);
    let members = members(options, columns.map(|(at, column)| (at, column.name.as_str())))?;
    rows::submit(source, options, &dating, output, |mapper, output| table.pass(&members, mapper, output))?;
    for column in table.columns.iter().filter(|column| !column.is_converted && column.has_values.get()) {
        output.inferred.types.extend(column.own_type.map(|own_type| (column.name.clone(), own_type)));
    }
    Ok(())
}

impl<'a, 'd> Table<'a, 'd> {
    fn open(decoded: &'a Decoded<'d>, options: &'a Options) -> Result<Self> {
        let mut window = decoded.window()?;
        let header = next_line(&mut window)?.ok_or_else(|| Error::input("the file is empty"))?;
        let mut names: Vec<_> =
            cells(header).map(|cell| text_of(cell).unwrap_or_default().into_owned()).collect();
        for (at, name) in names.iter().enumerate() {
            let what = format!("column {}: the name's length in bytes", at + 1);
            Error::check_limit(&what, name.len(), limits::COLUMN_NAME_BYTES)?;
        }
        let note = rename_repeats(&mut names);
        let mut columns =
            Vec::from_iter(names.iter().map(|name| Column { name: name.clone(), ..Column::default() }));
        for (column, cell) in columns.iter_mut().zip(cells(next_line(&mut window)?.unwrap_or_default())) {
            column.own_type = serde_json::from_str(cell).ok();
            let earlier = options.earlier.types.get(&column.name).copied();
            column.is_converted = earlier.is_some() && column.own_type != earlier;
        }
        let mut named = Vec::new();
        for wanted in &options.named {
            let column = find_column(&names, &wanted.name, wanted.flag)?;
            columns[column].is_time |= wanted.is_time;
            named.push(column);
        }
        for (column, declared) in columns.iter_mut().zip(declared_types(options, &names)?) {
            (column.declared, column.is_converted) = (declared, column.is_converted || declared.is_some());
        }
        Ok(Self { decoded, options, columns, named, note })
    }

    fn survey(&self, rows: Option<u64>) -> Result<(u64, Vec<Tally>)> {
        let mut tallies = vec![Tally::default(); self.columns.len()];
        let is_tallied = |column: &Column| column.is_time || column.is_converted;
        let width = self.columns.iter().rposition(is_tallied).map_or(0, |last| last + 1);
        if let (Some(rows), 0) = (rows, width) {
            return Ok((rows, tallies));
        }
        let (mut window, mut rows) = (self.decoded.window()?, 0);
        for _ in 0..HEAD_LINES {
            next_line(&mut window)?;
        }
        while let Some(line) = next_line(&mut window)? {
            rows += 1;
            for ((column, tally), cell) in self.columns[..width].iter().zip(&mut tallies).zip(cells(line)) {
                // A list is no number, date or boolean. Under a declared type it spoils only its own row.
                let is_kept = column.declared.is_none() && !column.is_time;
                match is_tallied(column)
                    .then(|| text_of(self.unmarked(cell)).or_else(|| is_kept.then_some(cell.into())))
                    .flatten()
                    .as_deref()
                    .map(str::trim)
                {
                    None | Some("") => {}
                    Some(text) if column.is_time || column.declared == Some(Declared::Date) => {
                        tally.observe_date(text, rows, self.options.date_order)
                    }
                    // A real number says nothing of how the strings write theirs.
                    Some(_) if column.own_type == Some(ValueType::Number) && column.declared.is_some() => {}
                    Some(text) => tally.observe(text, rows, self.options.date_order),
                }
            }
        }
        Ok((rows, tallies))
    }

    fn pass(&self, members: &[Member<'_>], mapper: &mut Mapper<'_>, output: &mut Output<'_>) -> Result<()> {
        let mut window = self.decoded.window()?;
        for _ in 0..HEAD_LINES {
            output.text(next_line(&mut window)?.unwrap_or_default())?;
        }
        let (mut number, mut content, mut capacity) = (0, Vec::new(), 0);
        while let Some(line) = next_line(&mut window)? {
            number += 1;
            // All nulls, or erased.
            if line.trim_ascii_start().is_empty() {
                output.text(line)?;
                continue;
            }
            let row: smallvec::SmallVec<[&str; 32]> = cells(line).map(|cell| self.unmarked(cell)).collect();
            if row.len() != self.columns.len() {
                return Err(Error::input(format!("row {number}: it does not have a cell for each column")));
            }
            content.clear();
            let mut properties = self.properties(members, &row, capacity, &mut content);
            capacity = properties.as_ref().map_or(capacity, |properties| properties.json().0.len() + 32);
            let mut named = NamedCells::new();
            for &column in &self.named {
                named.push(self.named_cell(column, row[column]).unwrap_or_else(|| {
                    let name = quoted(&self.columns[column].name);
                    properties = Err(Error::input(format!("the column {name} holds more than one value")));
                    Cow::Borrowed("")
                }));
            }
            let span = output.row(line, line.trim_end_matches('\n').len(), number)?;
            mapper.add(Row { span, named, properties, content: &content }, output)?;
        }
        Ok(())
    }

    fn properties(
        &self,
        members: &[Member<'_>],
        row: &[&str],
        capacity: usize,
        content: &mut Vec<u8>,
    ) -> Result<Properties> {
        let mut builder = PropertiesBuilder::with_capacity(capacity);
        for member @ Member { name, .. } in members {
            match member.value {
                Origin::Constant(json) => member.begin(&mut builder).extend_from_slice(json.0),
                Origin::Column(column) if self.columns[column].is_empty(row[column]) => {}
                Origin::Column(column) => {
                    self.columns[column].has_values.set(true);
                    let json = member.begin(&mut builder);
                    let start = json.len();
                    self.columns[column].write(row[column], json)?;
                    if self.options.key.is_empty() {
                        [name.as_bytes(), &[0], &json[start..], &[0]]
                            .iter()
                            .for_each(|part| content.extend_from_slice(part));
                    }
                }
            }
        }
        builder.finish()
    }

    /// As a key spells it; nothing for a list or an object.
    fn named_cell<'r>(&self, column: usize, cell: &'r str) -> Option<Cow<'r, str>> {
        let (column, mut json) = (&self.columns[column], Vec::new());
        if column.is_empty(cell) {
            return Some("".into());
        } else if column.column_type.is_some() && column.write(cell, &mut json).is_ok() {
            return Some(text_of(str::from_utf8(&json).ok()?)?.trim().to_owned().into());
        }
        Some(match text_of(cell)? {
            Cow::Borrowed(text) => text.trim().into(),
            Cow::Owned(text) => text.trim().to_owned().into(),
        })
    }

    /// Empty if `--null` names it.
    #[inline]
    fn unmarked<'r>(&self, cell: &'r str) -> &'r str {
        let is_null = |text: Cow<'_, str>| self.options.nulls.iter().any(|null| null == text.trim());
        if !self.options.nulls.is_empty() && text_of(cell).is_some_and(is_null) { "" } else { cell }
    }
}

impl Column {
    #[inline]
    fn is_empty(&self, cell: &str) -> bool {
        let is_missing = |text: Cow<'_, str>| match self.column_type {
            Some(ColumnType::Text) => false,
            Some(column_type) => text.trim().is_empty() || column_type.is_marker(text.trim()),
            None => is_marker(text.trim()),
        };
        cell.is_empty() || ((self.is_converted || self.is_time) && text_of(cell).is_some_and(is_missing))
    }

    #[inline]
    fn write(&self, cell: &str, json: &mut Vec<u8>) -> Result<()> {
        match (self.column_type, Json(cell.as_bytes()).kind()) {
            (None, Kind::Array | Kind::Object) => {
                let what = format!("column {}", quoted(&self.name));
                json.extend(canonicalize(cell.as_bytes(), &what, limits::PROPERTIES_BYTES)?);
            }
            (None, _) | (Some(ColumnType::Number(_)), Kind::Number) => {
                json.extend_from_slice(cell.as_bytes())
            }
            (Some(column_type), _) => {
                let text = text_of(cell).unwrap_or(cell.into());
                column_type.write(&text, json).ok_or_else(|| column_type.misfit(&self.name, &text))?;
            }
        }
        Ok(())
    }
}

/// With its line end.
fn next_line<'w>(window: &'w mut Window<'_>) -> Result<Option<&'w str>> {
    loop {
        match memchr::memchr(b'\n', window.rest().as_bytes()) {
            Some(end) => return Ok(Some(window.take(end + 1))),
            None if window.has_ended() => return Ok(None),
            None => window.extend()?,
        }
    }
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    memchr::memchr2_iter(b'\t', b'\n', line.as_bytes())
        .map(move |end| &line[std::mem::replace(&mut start, end + 1)..end])
}

/// A value as a CSV cell would hold it; nothing for a list or an object.
fn text_of(cell: &str) -> Option<Cow<'_, str>> {
    match cell.as_bytes() {
        [b'[' | b'{', ..] => None,
        [b'"', .., b'"'] => Json(cell.as_bytes()).as_str(),
        _ => Some(cell.into()),
    }
}
