//! Gives each column its type, from its tally, the other columns, and the source's earlier releases.
//!
//! `1.234` and `01/02/2024` each have two readings. One cell that allows only one of them settles its whole column;
//! failing that, its earlier releases and the other columns do, if they agree; failing that, the user must.
//!
//! A cell that a type would not give back makes a new column text. If the column has a type from an earlier release,
//! such a cell fails the load.

use super::columns::{ColumnType, Seen, Tally};
use super::dates::{DateStyle, Order};
use super::inferred::{Inferred, ValueType};
use super::numbers::{MARKS, Mark};
use super::options::{Declared, Format, Options};
use super::output::Output;
use crate::error::{Error, Result, quoted};

const ORDERS: [Order; 2] = [Order::DayMonthYear, Order::MonthDayYear];
/// With these a refusal fits in a job's reason of failure.
const MISFITS_SHOWN: usize = 2;
const MISFIT_NAMES_BYTES: usize = 300;

pub struct Judge<'a> {
    options: &'a Options,
    is_comma_separated: bool,
    /// The file's conventions, where it has just one.
    pub mark: Option<Mark>,
    pub order: Option<Order>,
    /// The marks that some column has beyond doubt.
    witnessed: [bool; 2],
    pub inferred: Inferred,
    notes: Vec<String>,
    /// The columns that no longer fit their types, each with the reason.
    misfits: Vec<(String, String)>,
    /// The first of them whose cells are all numbers.
    numeric_misfit: Option<String>,
    /// How many markers are read as empty, and the first.
    markers: Option<(u64, String)>,
}

/// How to read a column of times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeStyle {
    Known(DateStyle),
    /// Day first or month first: someone will be asked.
    Asked,
}

/// Whether a column's cells are of some type.
enum Fit {
    As(ColumnType),
    /// Names a cell that is not, and says why.
    Not(String),
}

impl Fit {
    fn not(cell: &Seen, why: &str) -> Self {
        Self::Not(format!("{} {why}", cell.show()))
    }
}

fn sole<T: Copy>(shown: [bool; 2], choices: [T; 2]) -> Option<T> {
    (shown[0] != shown[1]).then(|| choices[usize::from(shown[1])])
}

/// The flag that gives columns a type, ready for a shell.
fn types_flag<'a>(names: impl IntoIterator<Item = &'a str>, value_type: ValueType) -> String {
    let pair = |name: &str| format!("{}={}", name.replace(char::is_whitespace, " "), value_type.name());
    let pairs = Vec::from_iter(names.into_iter().map(pair)).join(",");
    let is_plain = pairs.chars().all(|letter| letter.is_alphanumeric() || "=,_-.".contains(letter));
    if is_plain { format!("--types {pairs}") } else { format!("--types '{}'", pairs.replace('\'', r"'\''")) }
}

impl<'a> Judge<'a> {
    pub fn new(options: &'a Options, tallies: &[Tally], is_comma_separated: bool) -> Self {
        let either = |all: [bool; 2], one: [bool; 2]| [all[0] || one[0], all[1] || one[1]];
        let is_witness =
            |tally: &&Tally| tally.is_numeric() && !(is_comma_separated && tally.may_hold_lists());
        let marks = tallies.iter().filter(is_witness).map(|tally| tally.numbers.shown());
        let witnessed = marks.fold([false; 2], either);
        let marks = either(witnessed, [is_comma_separated, false]);
        let dated = tallies.iter().filter(|tally| tally.dates.all.count * 2 > tally.filled);
        let orders = dated.map(|tally| tally.dates.shown()).fold([false; 2], either);
        Self {
            options,
            is_comma_separated,
            mark: options.decimal.or(sole(marks, MARKS)),
            order: sole(orders, ORDERS),
            witnessed,
            inferred: Inferred::default(),
            notes: Vec::new(),
            misfits: Vec::new(),
            numeric_misfit: None,
            markers: None,
        }
    }

    pub fn column(&mut self, name: &str, tally: &Tally, declared: Option<Declared>) -> Result<ColumnType> {
        let column_type = match (declared, self.options.earlier.types.get(name)) {
            (Some(Declared::Text), _) => ColumnType::Text,
            (Some(Declared::Boolean), _) => ColumnType::Boolean,
            (Some(Declared::Number), _) => ColumnType::Number(self.decimal_mark(name, tally)?),
            (Some(Declared::Date), _) => ColumnType::Date(self.date_style(name, tally)?),
            (Some(Declared::Counted(style)), _) => ColumnType::Date(style),
            (None, Some(kept)) => self.keep(name, tally, *kept)?,
            // Markers alone do not show what a column is for.
            (None, None) if tally.filled == tally.number_markers.count => return Ok(ColumnType::Text),
            (None, None) => self.infer(name, tally)?,
        };
        let value_type = column_type.value_type();
        self.inferred.types.insert(name.to_owned(), value_type);
        match column_type {
            ColumnType::Number(mark) if tally.numbers.is_needed() => {
                self.inferred.marks.insert(name.to_owned(), mark);
            }
            ColumnType::Date(style) => self.remember_order(name, tally, style),
            _ => {}
        }
        if value_type != ValueType::Text {
            self.count_markers(name, &tally.markers);
        }
        if value_type == ValueType::Number {
            self.count_markers(name, &tally.number_markers);
            if tally.amounts.count > 0 && tally.other_amounts.count == 0 {
                self.inferred.currencies.insert(name.to_owned(), tally.currency.clone());
            }
        }
        Ok(column_type)
    }

    pub fn time_column(
        &mut self,
        name: &str,
        tally: &Tally,
        declared: Option<Declared>,
        may_ask: bool,
    ) -> Result<TimeStyle> {
        self.count_markers(name, &tally.markers);
        if let Some(Declared::Counted(style)) = declared {
            return Ok(TimeStyle::Known(style));
        }
        if tally.others.count > tally.dates.all.count {
            let column = name.escape_debug();
            let guidance = match tally.others.is_like_a_year() {
                true => format!("If these are years, add --types {column}=year."),
                false => format!(
                    "If it means no date, give it to --null. For years of two digits, set --date-order dmy, mdy or ymd. \
                     For numbers, set --types {column}=year, excel-date, unix-seconds or unix-millis."
                ),
            };
            return Err(tally.others.fault(name, "is not a date").guidance(guidance));
        }
        if tally.local_times > 0 {
            self.notes
                .push(format!("column {} has times with no offset; they were taken as UTC", quoted(name)));
        }
        match self.date_style(name, tally) {
            Err(_) if may_ask && tally.dates.shown() == [false; 2] => Ok(TimeStyle::Asked),
            style => style.inspect(|style| self.remember_order(name, tally, *style)).map(TimeStyle::Known),
        }
    }

    fn remember_order(&mut self, name: &str, tally: &Tally, style: DateStyle) {
        let order = match style {
            DateStyle::Found(order) if tally.dates.is_needed() => Some(order),
            _ => self.options.earlier.orders.get(name).copied(),
        };
        self.inferred.orders.extend(order.map(|order| (name.to_owned(), order)));
    }

    /// Fails if any column has lost its type, and otherwise hands on the notes and the types.
    pub fn finish(mut self, output: &mut Output<'_>) -> Result<()> {
        if !self.misfits.is_empty() {
            let shown = &self.misfits[..self.misfits.len().min(MISFITS_SHOWN)];
            let mut reasons = Vec::from_iter(shown.iter().map(|(_, reason)| reason.clone()));
            let more = self.misfits.len() - shown.len();
            reasons.extend((more > 0).then(|| format!("so it is with {more} more")));
            let mut bytes = 0;
            let names = self.misfits.iter().map(|(name, _)| &**name).take_while(|name| {
                let has_room = bytes < MISFIT_NAMES_BYTES;
                bytes += name.len() + "=text,".len();
                has_room
            });
            let flag = types_flag(names, ValueType::Text);
            let otherwise = match &self.numeric_misfit {
                Some(name) => format!(
                    "If they are numbers all the same, give {}",
                    types_flag([&**name], ValueType::Number)
                ),
                None => "If such a cell means no value, give it to --null".to_owned(),
            };
            return Err(Error::input(reasons.join("; "))
                .guidance(format!("To change the type on purpose, add {flag}. {otherwise}.")));
        }
        let markers = self.markers.map(|(count, first)| match count {
            1 => format!("{first} was read as empty"),
            _ => format!("{count} cells were read as empty, such as {first}"),
        });
        markers.into_iter().chain(self.notes).for_each(|note| output.note(note));
        self.inferred.inherit(&self.options.earlier);
        output.inferred = self.inferred;
        Ok(())
    }

    fn count_markers(&mut self, name: &str, markers: &Seen) {
        if markers.count > 0 {
            let first = || (0, format!("{} in column {}", markers.show(), quoted(name)));
            self.markers.get_or_insert_with(first).0 += markers.count;
        }
    }

    /// For a column that is new to its source.
    fn infer(&mut self, name: &str, tally: &Tally) -> Result<ColumnType> {
        let Some(likely) = tally.likely_type() else { return Ok(ColumnType::Text) };
        let why = match self.fit(name, tally, likely) {
            Ok(Fit::As(column_type)) => {
                if tally.amounts.count > 0 {
                    let (name, sign) = (quoted(name), &tally.currency);
                    self.notes
                        .push(format!("column {name} is in {sign}, and was read as numbers with no sign"));
                }
                return Ok(column_type);
            }
            // Digits with a zero in front are text by design, and need no remark.
            Ok(Fit::Not(_)) if tally.others.is_digits() => return Ok(ColumnType::Text),
            Ok(Fit::Not(why)) => why,
            // Only valid times can be asked about.
            Err(_)
                if self.options.clarify && tally.dates.undecided.count > 0 && likely == ValueType::Date =>
            {
                format!("{} could be day first or month first", tally.dates.undecided.show())
            }
            Err(error) => return Err(error),
        };
        let (flag, name) = (types_flag([name], likely), quoted(name));
        self.notes.push(format!("column {name} was kept as text, since {why}; see --null and {flag}"));
        Ok(ColumnType::Text)
    }

    /// For a column that had a type in an earlier release.
    fn keep(&mut self, name: &str, tally: &Tally, kept: ValueType) -> Result<ColumnType> {
        if kept == ValueType::Text {
            let fits = |likely: &ValueType| matches!(self.fit(name, tally, *likely), Ok(Fit::As(_)));
            if let Some(likely) = tally.likely_type().filter(fits) {
                let (flag, name) = (types_flag([name], likely), quoted(name));
                self.notes
                    .push(format!("column {name} stays text, as in earlier loads; {flag} changes that"));
            }
            return Ok(ColumnType::Text);
        }
        Ok(match self.fit(name, tally, kept)? {
            Fit::As(column_type) => column_type,
            Fit::Not(why) => {
                let reason =
                    format!("column {} held {} in earlier loads, but {why}", quoted(name), kept.plural());
                self.misfits.push((name.to_owned(), reason));
                if tally.versions.is_some() {
                    self.numeric_misfit.get_or_insert_with(|| name.to_owned());
                }
                ColumnType::Text
            }
        })
    }

    fn fit(&self, name: &str, tally: &Tally, wanted: ValueType) -> Result<Fit> {
        Ok(match (wanted, tally.first_that_is_not(wanted)) {
            (ValueType::Text, _) => Fit::As(ColumnType::Text),
            (ValueType::Boolean, Some(cell)) => Fit::not(cell, "is not true or false"),
            (ValueType::Number, Some(cell)) => Fit::not(cell, "is not a number"),
            (ValueType::Date, Some(cell)) => Fit::not(cell, "is not a date"),
            (ValueType::Boolean, None) => Fit::As(ColumnType::Boolean),
            (ValueType::Number, None) => self.fit_numbers(name, tally)?,
            (ValueType::Date, None) => Fit::As(ColumnType::Date(self.date_style(name, tally)?)),
        })
    }

    /// Each cell reads as a number. Whether they all do in the same way, and lose nothing by it.
    fn fit_numbers(&self, name: &str, tally: &Tally) -> Result<Fit> {
        let (vote, shown) = (&tally.numbers, tally.numbers.shown());
        let stray_mark = match self.options.decimal {
            Some(mark) => Some(1 - mark as usize).filter(|other| shown[*other]),
            None => (shown == [true; 2]).then(|| usize::from(vote.only[1].count < vote.only[0].count)),
        };
        if let Some(side) = stray_mark {
            return Ok(Fit::not(&vote.only[side], "has the other decimal mark"));
        }
        if let Some(misfit) = self.currency_misfit(name, tally) {
            return Ok(misfit);
        }
        if let Some((cell, other)) = &tally.versions {
            return Ok(Fit::not(cell, &format!("and {} differ as versions or codes do", quoted(other))));
        }
        let mark = self.decimal_mark(name, tally)?;
        let (lists, are_few) = (&tally.lists, tally.lists.count * 2 <= vote.all.count);
        let earlier = &self.options.earlier;
        let held_numbers = earlier.types.get(name) == Some(&ValueType::Number);
        let is_new_comma = self.options.decimal.is_none() && earlier.marks.get(name) != Some(&Mark::Comma);
        let has_sudden_commas = held_numbers && tally.has_only_lists() && vote.only[1].count > 0;
        let may_be_list =
            self.is_comma_separated && is_new_comma && (has_sudden_commas || tally.may_hold_lists());
        let may_be_code = self.options.format == Format::Excel && !held_numbers;
        Ok(match mark {
            Mark::Point if let Some(cell) = tally.padded.as_ref().filter(|_| may_be_code) => {
                Fit::not(cell, "is stored as text, and as a number would lose its last zero")
            }
            Mark::Comma if may_be_list && are_few => Fit::not(lists, "could be a list of numbers"),
            Mark::Comma if may_be_list && (has_sudden_commas || !self.witnessed[Mark::Comma as usize]) => {
                let flag = types_flag([name], ValueType::Text);
                return Err(lists
                    .fault(name, "could have a decimal comma, or be a list of numbers")
                    .guidance(format!("Set --decimal comma, or keep the column as it is with {flag}.")));
            }
            Mark::Point if are_few && tally.has_only_lists() && tally.has_ungrouped_thousands => {
                Fit::not(lists, "could be a list, since other thousands have no separator")
            }
            Mark::Comma if vote.all.count > 0 && !tally.is_numeric() && vote.only[1].count > 0 => {
                Fit::not(&vote.only[1], "looks like an address")
            }
            _ => Fit::As(ColumnType::Number(mark)),
        })
    }

    /// Numbers keep no sign, so they must all be in one currency.
    fn currency_misfit(&self, name: &str, tally: &Tally) -> Option<Fit> {
        let amounts = &tally.amounts;
        match self.options.earlier.currencies.get(name) {
            _ if amounts.count == 0 => None,
            _ if tally.other_amounts.count > 0 => Some(Fit::not(
                &tally.other_amounts,
                &format!("is in another currency than {}", amounts.show()),
            )),
            Some(kept) if *kept != tally.currency => {
                Some(Fit::not(amounts, &format!("is in another currency than their {kept}")))
            }
            None if amounts.count < tally.numbers.all.count => {
                Some(Fit::not(amounts, "has a currency sign that other cells lack"))
            }
            _ => None,
        }
    }

    fn decimal_mark(&self, name: &str, tally: &Tally) -> Result<Mark> {
        let vote = &tally.numbers;
        let guidance = || {
            let flag = types_flag([name], ValueType::Text);
            format!("Set --decimal point or --decimal comma, or keep the column as it is with {flag}.")
        };
        match self.options.decimal.or(sole(vote.shown(), MARKS)) {
            Some(mark) => Ok(mark),
            None if vote.shown() == [true; 2] => {
                let what = format!("has a decimal comma, but {} a point", vote.only[0].show());
                Err(vote.only[1].fault(name, &what).guidance(guidance()))
            }
            None if vote.undecided.count == 0 => Ok(Mark::Point),
            None => self.likely_mark(name, tally).ok_or_else(|| {
                vote.undecided
                    .fault(name, "could have a decimal mark or a thousands separator")
                    .guidance(guidance())
            }),
        }
    }

    /// For a column whose own cells do not tell. It keeps its earlier mark, unless the file speaks against that.
    fn likely_mark(&self, name: &str, tally: &Tally) -> Option<Mark> {
        let Some(&kept) = self.options.earlier.marks.get(name) else { return self.mark };
        let is_outvoted = sole(self.witnessed, MARKS).is_some_and(|mark| mark != kept);
        let has_points = kept == Mark::Comma && self.is_comma_separated && tally.has_decimal_points();
        (!is_outvoted && !has_points).then_some(kept)
    }

    fn date_style(&self, name: &str, tally: &Tally) -> Result<DateStyle> {
        let vote = &tally.dates;
        let guidance = "Set --date-order dmy or --date-order mdy.";
        let likely = match (self.options.earlier.orders.get(name).copied(), self.order) {
            (Some(kept), Some(order)) if kept != order => None,
            (kept, order) => kept.or(order),
        };
        match (self.options.date_order, sole(vote.shown(), ORDERS)) {
            (Some(order), _) => Ok(DateStyle::Stated(order)),
            (None, Some(order)) => Ok(DateStyle::Found(order)),
            _ if vote.shown() == [true; 2] => {
                let what = format!("has the month first, but {} the day", vote.only[0].show());
                Err(vote.only[1].fault(name, &what).guidance(guidance))
            }
            _ if vote.undecided.count == 0 => Ok(DateStyle::Found(Order::DayMonthYear)),
            _ => likely.map(DateStyle::Found).ok_or_else(|| {
                vote.undecided.fault(name, "could be day first or month first").guidance(guidance)
            }),
        }
    }
}
