//! Infers each column's type from all of its cells.
//!
//! `1.234` and `01/02/2024` each have two readings. One cell that allows only one of them settles its whole column;
//! failing that, the other columns do, if they agree; failing that, the user must.

use super::dates::{self, DateStyle, Order, Precision};
use super::numbers::{self, Mark};
use super::options::{Declared, Options};
use super::splitter::trim;
use crate::error::{Error, Result, quoted};
use crate::json::{Number, write_string};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    Boolean,
    Number(Mark),
    Date(DateStyle),
}

impl ColumnType {
    /// Appends a cell's value as JSON, unless it is not of this type.
    #[inline]
    pub fn write(self, text: &str, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Text => write_string(out, text),
            Self::Boolean => {
                out.extend_from_slice(if read_boolean(trim(text))? { b"true" } else { b"false" })
            }
            Self::Number(_) if numbers::read_plain(text).is_some() => out.extend_from_slice(text.as_bytes()),
            Self::Number(mark) => numbers::read(trim(text), mark)?.value.write(out),
            Self::Date(style) => {
                let moment = style.read(trim(text))?;
                out.push(b'"');
                moment.write(out);
                out.push(b'"');
            }
        }
        Some(())
    }

    pub fn misfit(self, column: &str, text: &str) -> Error {
        let wanted = match self {
            Self::Text => "text",
            Self::Boolean => "true or false",
            Self::Number(_) => "a number",
            Self::Date(_) => "a date",
        };
        Error::input(format!("column {}: {} is not {wanted}", quoted(column), quoted(text)))
    }
}

/// Only `true` and `false`, the longest of the words, make a column boolean unasked.
#[inline]
pub fn is_boolean(text: &str) -> bool {
    text.len() > 3 && read_boolean(text).is_some()
}

#[inline]
fn read_boolean(text: &str) -> Option<bool> {
    let mut lower = [0; 5];
    let lower = lower.get_mut(..text.len())?;
    lower.iter_mut().zip(text.bytes()).for_each(|(lower, letter)| *lower = letter.to_ascii_lowercase());
    match &*lower {
        b"true" | b"t" | b"yes" | b"y" | b"1" => Some(true),
        b"false" | b"f" | b"no" | b"n" | b"0" => Some(false),
        _ => None,
    }
}

/// Rules out most text before any date is parsed.
pub fn may_be_date(text: &str) -> bool {
    matches!(text.as_bytes(), [_, _, _, _, _, .., b'0'..=b'9' | b'Z' | b'z' | b'M' | b'm' | b'C' | b'T'])
        && !text.bytes().skip(1).all(|byte| byte.is_ascii_digit())
}

/// Whether this one cell reads as a number or a date.
pub fn is_typed(text: &str) -> bool {
    let mut tally = Tally::default();
    tally.observe(text, 0, None);
    tally.numbers.count + tally.dates.count > 0
}

/// How many cells of some kind there are, and the first of them.
#[derive(Clone, Default)]
struct Seen {
    count: u64,
    line: u64,
    text: String,
}

impl Seen {
    #[inline]
    fn add(&mut self, text: &str, line: u64) {
        if self.count == 0 {
            (self.line, self.text) = (line, text.chars().take(100).collect());
        }
        self.count += 1;
    }

    fn show(&self) -> String {
        format!("{} on line {}", quoted(&self.text), self.line)
    }

    fn fault(&self, column: &str, what: &str) -> Error {
        Error::input(format!("line {}, column {}: {} {what}", self.line, quoted(column), quoted(&self.text)))
    }
}

/// The cells that read under at least one of two conventions: point or comma, day or month first.
#[derive(Clone, Default)]
struct Vote {
    count: u64,
    only: [Seen; 2],
    /// Those that read under both, differently.
    undecided: Seen,
}

impl Vote {
    #[inline]
    fn add<T: PartialEq>(&mut self, readings: &[Option<T>; 2], text: &str, line: u64) -> bool {
        match readings {
            [None, None] => return false,
            [Some(_), None] => self.only[0].add(text, line),
            [None, Some(_)] => self.only[1].add(text, line),
            [first, second] if first != second => self.undecided.add(text, line),
            _ => {}
        }
        self.count += 1;
        true
    }

    fn shown(&self) -> [bool; 2] {
        [self.only[0].count > 0, self.only[1].count > 0]
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub filled: u64,
    booleans: u64,
    numbers: Vote,
    /// The sum of the numbers, and whether any has a fraction, under each mark.
    sums: [f64; 2],
    has_fraction: [bool; 2],
    /// The count and the sums of the numbers above the last row of totals.
    above_group: Option<(u64, [f64; 2])>,
    codes: u64,
    dates: Vote,
    local_times: u64,
    others: Seen,
}

impl Tally {
    #[inline]
    pub fn observe(&mut self, text: &str, line: u64, order: Option<Order>) {
        if let Some(plain) = numbers::read_plain(text) {
            self.sums = self.sums.map(|sum| sum + plain as f64);
            self.numbers.count += 1;
        } else if is_boolean(text) {
            self.booleans += 1;
        } else if !(numbers::may_be_number(text) && self.observe_number(text, line)) {
            if may_be_date(text) {
                return self.observe_date(text, line, order);
            }
            self.others.add(text, line);
        }
        self.filled += 1;
    }

    fn observe_number(&mut self, text: &str, line: u64) -> bool {
        let readings = [Mark::Point, Mark::Comma].map(|mark| numbers::read(text, mark));
        for (side, reading) in readings.iter().enumerate() {
            let Some(reading) = reading else { continue };
            self.sums[side] += numbers::approximate(reading.value);
            self.has_fraction[side] |= matches!(reading.value, Number::Decimal { .. });
        }
        self.codes += u64::from(readings.iter().flatten().any(|reading| reading.looks_like_code));
        self.numbers.add(&readings.map(|reading| reading.map(|reading| reading.value)), text, line)
    }

    /// For a cell that ought to be a date.
    pub fn observe_date(&mut self, text: &str, line: u64, order: Option<Order>) {
        let first = order.map_or(DateStyle::Found(Order::DayMonthYear), DateStyle::Stated).read(text);
        let is_settled = order.is_some() || dates::starts_with_year(text);
        let second = if is_settled { first } else { DateStyle::Found(Order::MonthDayYear).read(text) };
        self.local_times +=
            u64::from(first.or(second).is_some_and(|moment| moment.precision == Precision::Local));
        if !self.dates.add(&[first, second], text, line) && dates::infinity(text).is_none() {
            self.others.add(text, line);
        }
        self.filled += 1;
    }

    pub fn is_numeric(&self) -> bool {
        self.numbers.count == self.filled && self.codes < self.filled
    }

    pub fn has_fraction(&self, mark: Mark) -> bool {
        self.has_fraction[mark as usize]
    }

    /// Whether `text` is, but for rounding, the sum of the two or more numbers seen so far, or of those
    /// since the last row of totals.
    pub fn sums_to(&self, text: &str) -> bool {
        let matches = |above: [f64; 2]| {
            MARKS.into_iter().any(|mark| {
                let (sum, total) =
                    (self.sums[mark as usize] - above[mark as usize], numbers::read(text, mark));
                total.is_some_and(|total| (numbers::approximate(total.value) - sum).abs() < sum.abs() * 1e-4)
            })
        };
        (self.numbers.count > 1 && matches([0.0; 2]))
            || self.above_group.is_some_and(|(count, sums)| self.numbers.count > count && matches(sums))
    }

    pub fn end_group(&mut self) {
        self.above_group = Some((self.numbers.count, self.sums));
    }
}

/// Gives columns their types, knowing what the whole file shows.
pub struct Judge<'a> {
    options: &'a Options,
    /// The file's conventions, where it has just one.
    pub mark: Option<Mark>,
    pub order: Option<Order>,
    pub notes: Vec<String>,
}

/// How to read a column of times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeStyle {
    Known(DateStyle),
    /// Day first or month first: someone will be asked.
    Asked,
}

fn sole<T: Copy>(shown: [bool; 2], choices: [T; 2]) -> Option<T> {
    (shown[0] != shown[1]).then(|| choices[usize::from(shown[1])])
}

const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];
const ORDERS: [Order; 2] = [Order::DayMonthYear, Order::MonthDayYear];

impl<'a> Judge<'a> {
    /// `implies_point` is for a file whose cells are separated by commas.
    pub fn new(options: &'a Options, tallies: &[Tally], implies_point: bool) -> Self {
        let either = |all: [bool; 2], one: [bool; 2]| [all[0] || one[0], all[1] || one[1]];
        let marks = tallies.iter().filter(|tally| tally.is_numeric()).map(|tally| tally.numbers.shown());
        let dated = tallies.iter().filter(|tally| tally.dates.count * 2 > tally.filled);
        let orders = dated.map(|tally| tally.dates.shown()).fold([false; 2], either);
        Self {
            options,
            mark: options.decimal.or(sole(marks.fold([implies_point, false], either), MARKS)),
            order: sole(orders, ORDERS),
            notes: Vec::new(),
        }
    }

    pub fn column(&mut self, name: &str, tally: &Tally, declared: Option<Declared>) -> Result<ColumnType> {
        let is_all = |count: u64| count > 0 && count == tally.filled;
        let shown = tally.numbers.shown();
        let stray_mark = match self.options.decimal {
            Some(mark) => Some(1 - mark as usize).filter(|other| shown[*other]),
            None => (shown == [true; 2])
                .then(|| usize::from(tally.numbers.only[1].count < tally.numbers.only[0].count)),
        };
        Ok(match declared {
            Some(Declared::Text) => ColumnType::Text,
            Some(Declared::Boolean) => ColumnType::Boolean,
            Some(Declared::Number) => ColumnType::Number(self.decimal_mark(name, tally)?),
            Some(Declared::Date) => ColumnType::Date(self.date_style(name, tally)?),
            Some(Declared::Counted(style)) => ColumnType::Date(style),
            None if is_all(tally.booleans) => ColumnType::Boolean,
            None if tally.is_numeric() => match stray_mark {
                None => ColumnType::Number(self.decimal_mark(name, tally)?),
                Some(side) => {
                    self.text_because(name, &tally.numbers.only[side], "has the other decimal mark")
                }
            },
            None if is_all(tally.dates.count) => match self.date_style(name, tally) {
                Ok(style) => ColumnType::Date(style),
                // Only valid times can be asked about.
                Err(_) if self.options.clarify && tally.dates.undecided.count > 0 => {
                    self.text_because(name, &tally.dates.undecided, "could be day first or month first")
                }
                Err(error) => return Err(error),
            },
            // Digits with a zero in front are text by design, and need no remark.
            None if tally.others.text.bytes().all(|byte| byte.is_ascii_digit()) => ColumnType::Text,
            None if numbers::without_currency(&tally.others.text).is_some_and(|amount| is_typed(&amount)) => {
                self.text_because(name, &tally.others, "has a currency sign, which a number would lose")
            }
            None if tally.numbers.count * 2 > tally.filled => {
                self.text_because(name, &tally.others, "is not a number")
            }
            None if tally.dates.count * 2 > tally.filled => {
                self.text_because(name, &tally.others, "is not a date")
            }
            None => ColumnType::Text,
        })
    }

    pub fn time_column(
        &mut self,
        name: &str,
        tally: &Tally,
        declared: Option<Declared>,
        may_ask: bool,
    ) -> Result<TimeStyle> {
        if let Some(Declared::Counted(style)) = declared {
            return Ok(TimeStyle::Known(style));
        }
        if tally.others.count > tally.dates.count {
            return Err(tally.others.fault(name, "is not a date").guidance(format!(
                "If it means no date, give it to --null. For years of two digits, set --date-order dmy, mdy or ymd. For numbers, set --types {}=year, \
                 excel-date, unix-seconds or unix-millis.",
                name.escape_debug()
            )));
        }
        if tally.local_times > 0 {
            self.notes
                .push(format!("column {} has times with no offset; they were taken as UTC", quoted(name)));
        }
        match self.date_style(name, tally) {
            Err(_) if may_ask && tally.dates.shown() == [false; 2] => Ok(TimeStyle::Asked),
            style => style.map(TimeStyle::Known),
        }
    }

    fn text_because(&mut self, name: &str, cell: &Seen, why: &str) -> ColumnType {
        let (name, cell) = (quoted(name), cell.show());
        self.notes
            .push(format!("column {name} was kept as text, since {cell} {why}; see --null and --types"));
        ColumnType::Text
    }

    fn decimal_mark(&self, name: &str, tally: &Tally) -> Result<Mark> {
        let vote = &tally.numbers;
        let guidance =
            "Set --decimal point or --decimal comma, or keep the column as it is with --types COLUMN=text.";
        match self.options.decimal.or(sole(vote.shown(), MARKS)) {
            Some(mark) => Ok(mark),
            None if vote.shown() == [true; 2] => {
                let what = format!("has a decimal comma, but {} a point", vote.only[0].show());
                Err(vote.only[1].fault(name, &what).guidance(guidance))
            }
            None if vote.undecided.count == 0 => Ok(Mark::Point),
            None => self.mark.ok_or_else(|| {
                vote.undecided
                    .fault(name, "could have a decimal mark or a thousands separator")
                    .guidance(guidance)
            }),
        }
    }

    fn date_style(&self, name: &str, tally: &Tally) -> Result<DateStyle> {
        let vote = &tally.dates;
        let guidance = "Set --date-order dmy or --date-order mdy.";
        match (self.options.date_order, sole(vote.shown(), ORDERS)) {
            (Some(order), _) => Ok(DateStyle::Stated(order)),
            (None, Some(order)) => Ok(DateStyle::Found(order)),
            _ if vote.shown() == [true; 2] => {
                let what = format!("has the month first, but {} the day", vote.only[0].show());
                Err(vote.only[1].fault(name, &what).guidance(guidance))
            }
            _ if vote.undecided.count == 0 => Ok(DateStyle::Found(Order::DayMonthYear)),
            _ => self.order.map(DateStyle::Found).ok_or_else(|| {
                vote.undecided.fault(name, "could be day first or month first").guidance(guidance)
            }),
        }
    }
}
