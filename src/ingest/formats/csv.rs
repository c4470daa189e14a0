//! Delimited text: finds the table, surveys it, and makes a typed row of each line.

use std::borrow::Cow;

use super::columns::{ColumnType, Tally, is_boolean, may_be_date};
use super::dates::{DateStyle, Order};
use super::inferred::ValueType;
use super::judge::Judge;
use super::layout::Layout;
use super::members::{Member, Origin, members};
use super::numbers::{Mark, may_be_number, without_currency};
use super::options::Options;
use super::output::Output;
use super::rows::{self, Dating, Mapper};
use super::source::{Decoded, Source};
use super::splitter::{self, NO_DELIMITER, Row, trim};
use super::survey::{Columns, Standing, Survey};
use crate::error::{Error, Result};
use crate::json::{Properties, PropertiesBuilder};

pub fn read(
    source: &Source<'_>,
    decoded: &Decoded<'_>,
    options: &Options,
    output: &mut Output<'_>,
) -> Result<()> {
    let mut window = decoded.window()?;
    let columns = Columns::new(options, Layout::find(&mut window, options)?)?;
    let mut survey = Survey::take(&mut window, &columns)?;
    drop(window);
    survey.find_versions(&columns, || decoded.window())?;

    let names = &columns.layout.names;
    let mut judge =
        Judge::new(options, &survey.tallies, matches!(columns.layout.delimiter, b',' | NO_DELIMITER));
    let dating = Dating::new(options, &mut judge, survey.rows, |named| {
        (&survey.tallies[columns.named[named]], columns.declared[columns.named[named]])
    })?;
    let judge_column = |column: usize| match columns.is_time[column] {
        true => {
            judge
                .inferred
                .types
                .extend(columns.declared[column].map(|_| (names[column].clone(), ValueType::Date)));
            Ok(dating.column_type(options, |named| columns.named[named] == column))
        }
        false => judge.column(&names[column], &survey.tallies[column], columns.declared[column]),
    };
    let types: Vec<_> = (0..names.len()).map(judge_column).collect::<Result<_>>()?;

    let is_property = |(column, name): &(usize, &str)| !name.is_empty() && !columns.is_time[*column];
    let members = members(options, names.iter().map(String::as_str).enumerate().filter(is_property))?;

    let totals = survey.totals_lines.min().map(|line| match survey.totals_lines.len() {
        1 => format!("line {line} sums the rows above it and was passed over"),
        count => {
            format!("{count} lines sum the rows above them and were passed over; the first is line {line}")
        }
    });
    columns.layout.note.clone().into_iter().chain(totals).for_each(|note| output.note(note));
    let (mark, order) = (judge.mark.unwrap_or(Mark::Point), judge.order.unwrap_or(Order::DayMonthYear));
    let date_style = options.date_order.map_or(DateStyle::Found(order), DateStyle::Stated);
    judge.finish(output)?;
    let has_markers = survey.tallies.iter().map(Tally::has_markers).collect();
    let table = Table { columns: &columns, survey: &survey, types, has_markers, members, mark, date_style };
    rows::submit(source, options, &dating, output, |mapper, output| table.pass(decoded, mapper, output))
}

struct Table<'a> {
    columns: &'a Columns<'a>,
    survey: &'a Survey,
    types: Vec<ColumnType>,
    has_markers: Vec<bool>,
    members: Vec<Member<'a>>,
    /// The file's own conventions.
    mark: Mark,
    date_style: DateStyle,
}

impl Table<'_> {
    fn pass(&self, decoded: &Decoded<'_>, mapper: &mut Mapper<'_>, output: &mut Output<'_>) -> Result<()> {
        let (columns, layout) = (self.columns, &self.columns.layout);
        let mut window = decoded.window()?;
        window.fill(layout.head_bytes)?;
        output.text(window.take(layout.head_bytes))?;
        let (mut cells, mut content, mut capacity) = (Vec::new(), Vec::new(), 0);
        // A row of markers alone says no more than one of empty cells.
        let has_markers = self.has_markers.contains(&true);
        let is_blank = |row: &Row<'_>| {
            has_markers && (0..self.types.len()).all(|column| self.value(row, column).is_empty())
        };
        while let Some(row) = splitter::next_row(&mut window, layout.delimiter, &mut cells)? {
            content.clear();
            let properties = match columns.standing(&row) {
                Standing::Ragged => Err(columns.ragged(&row)),
                Standing::Data if Some(row.line) == self.survey.units_line => {
                    Err(Error::input("the row has only words above columns of numbers, like a row of units"))
                }
                Standing::Data if !self.survey.totals_lines.contains(row.line) && !is_blank(&row) => {
                    self.properties(&row, capacity, &mut content)
                }
                _ => {
                    output.text(row.text)?;
                    continue;
                }
            };
            capacity = properties.as_ref().map_or(capacity, |properties| properties.json().0.len() + 32);
            let named = (0..columns.named.len()).map(|named| self.named_cell(&row, named)).collect();
            let span = output.row(row.text, row.length, row.line)?;
            mapper.add(rows::Row { span, named, properties, content: &content }, output)?;
        }
        Ok(())
    }

    /// A cell's text; empty if it marks a missing number, date or boolean.
    #[inline(always)]
    fn value<'r>(&self, row: &Row<'r>, column: usize) -> Cow<'r, str> {
        let text = self.columns.value(row, column);
        if self.has_markers[column] && self.types[column].is_marker(trim(&text)) {
            Cow::Borrowed("")
        } else {
            text
        }
    }

    fn properties(&self, row: &Row<'_>, capacity: usize, content: &mut Vec<u8>) -> Result<Properties> {
        let mut builder = PropertiesBuilder::with_capacity(capacity);
        for member @ Member { name, .. } in &self.members {
            let column = match member.value {
                Origin::Column(column) => column,
                Origin::Constant(json) => {
                    member.begin(&mut builder).extend_from_slice(json.0);
                    continue;
                }
            };
            let (text, column_type) = (self.value(row, column), self.types[column]);
            if text.is_empty() {
                continue;
            }
            let json = member.begin(&mut builder);
            let start = json.len();
            column_type.write(&text, json).ok_or_else(|| column_type.misfit(name, &text))?;
            if self.columns.options.key.is_empty() {
                content.extend_from_slice(name.as_bytes());
                content.push(0);
                if column_type != ColumnType::Text || self.write_as_if_typed(trim(&text), content).is_none() {
                    content.extend_from_slice(&json[start..]);
                }
                content.push(0);
            }
        }
        builder.finish()
    }

    /// Rows keep their ids when a column is made text. Amounts do not, since `$5` is not `€5`.
    fn write_as_if_typed(&self, text: &str, content: &mut Vec<u8>) -> Option<()> {
        if is_boolean(text) {
            return ColumnType::Boolean.write(text, content);
        }
        let numbers = [self.mark, Mark::Point, Mark::Comma].map(ColumnType::Number);
        let dates = [self.date_style, DateStyle::Found(Order::MonthDayYear)].map(ColumnType::Date);
        let may_be_number = may_be_number(text) && without_currency(text).is_none();
        let numbers = numbers.iter().filter(|_| may_be_number);
        numbers
            .chain(dates.iter().filter(|_| may_be_date(text)))
            .find_map(|column_type| column_type.write(text, content))
    }

    /// Keys are spelled one way, so that `7.0` links to `7`; but `1.10` is not `1.1`.
    fn named_cell<'r>(&self, row: &Row<'r>, named: usize) -> Cow<'r, str> {
        let column = self.columns.named[named];
        let text = match self.value(row, column) {
            Cow::Borrowed(text) => Cow::Borrowed(trim(text)),
            Cow::Owned(text) => Cow::Owned(trim(&text).to_owned()),
        };
        let is_respelled = match self.types[column] {
            _ if self.columns.options.named[named].is_time => false,
            ColumnType::Text => false,
            ColumnType::Number(mark) => {
                !self.survey.tallies[column].has_fraction(mark)
                    && !text.bytes().all(|byte| byte.is_ascii_digit())
            }
            ColumnType::Boolean | ColumnType::Date(_) => true,
        };
        let mut json = Vec::new();
        if is_respelled && self.types[column].write(&text, &mut json).is_some() {
            return Cow::Owned(String::from_utf8_lossy(&json).trim_matches('"').to_owned());
        }
        text
    }
}
