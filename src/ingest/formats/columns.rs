//! A column's type, and the tally of its cells from which the [judge](super::judge) decides it.

use super::dates::{self, DateStyle, Order, Precision};
use super::inferred::ValueType;
use super::markers::{is_marker, is_number_marker};
use super::numbers::{self, MARKS, Mark};
use super::splitter::trim;
use crate::error::{Error, quoted};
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
            Self::Number(mark) => numbers::read_amount(trim(text), mark)?.write(out),
            Self::Date(style) => {
                let moment = style.read(trim(text))?;
                out.push(b'"');
                moment.write(out);
                out.push(b'"');
            }
        }
        Some(())
    }

    /// Whether a column of this type takes the cell as empty.
    pub fn is_marker(self, text: &str) -> bool {
        match self {
            Self::Text => false,
            Self::Number(_) => is_marker(text) || is_number_marker(text),
            Self::Boolean | Self::Date(_) => is_marker(text),
        }
    }

    pub fn value_type(self) -> ValueType {
        match self {
            Self::Text => ValueType::Text,
            Self::Boolean => ValueType::Boolean,
            Self::Number(_) => ValueType::Number,
            Self::Date(_) => ValueType::Date,
        }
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
    tally.numbers.all.count + tally.dates.all.count > 0
}

/// How many cells of some kind there are, and the first of them.
#[derive(Clone, Default)]
pub struct Seen {
    pub count: u64,
    line: u64,
    text: String,
}

impl Seen {
    #[inline]
    pub fn add(&mut self, text: &str, line: u64) {
        if self.count == 0 {
            (self.line, self.text) = (line, text.chars().take(100).collect());
        }
        self.count += 1;
    }

    pub fn is_like_a_year(&self) -> bool {
        self.is_digits() && self.text.len() == 4
    }

    pub fn is_digits(&self) -> bool {
        self.count > 0 && self.text.chars().all(char::is_numeric)
    }

    pub fn show(&self) -> String {
        format!("{} on line {}", quoted(&self.text), self.line)
    }

    pub fn fault(&self, column: &str, what: &str) -> Error {
        Error::input(format!("line {}, column {}: {} {what}", self.line, quoted(column), quoted(&self.text)))
    }
}

/// The cells that read under at least one of two conventions: point or comma, day or month first.
#[derive(Clone, Default)]
pub struct Vote {
    pub all: Seen,
    pub only: [Seen; 2],
    /// Those that read under both, differently.
    pub undecided: Seen,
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
        self.all.add(text, line);
        true
    }

    pub fn shown(&self) -> [bool; 2] {
        [self.only[0].count > 0, self.only[1].count > 0]
    }

    /// Whether the convention matters to any cell.
    pub fn is_needed(&self) -> bool {
        self.only[0].count + self.only[1].count + self.undecided.count > 0
    }
}

/// The lengths of a column's fractions as they are written.
#[derive(Clone, Copy, Default)]
struct Fractions {
    /// A bit for each length.
    lengths: u64,
    /// The longest that ends in a zero.
    longest_padded: usize,
}

#[derive(Clone, Default)]
pub struct Tally {
    /// The cells that are neither empty nor [`markers`](Self::markers).
    pub filled: u64,
    pub markers: Seen,
    pub number_markers: Seen,
    booleans: Seen,
    pub numbers: Vote,
    /// The sum of the numbers, whether any has a fraction, and how those are written, under each mark.
    sums: [f64; 2],
    has_fraction: [bool; 2],
    fractions: [Fractions; 2],
    /// The part of the sums that comes from copies of a sheet's merged cells.
    copies: [f64; 2],
    /// The count, the sums and the copies above the last row of totals.
    above_group: Option<(u64, [f64; 2], [f64; 2])>,
    /// The first number such as `3.10`, which a sheet can hold only as text.
    pub padded: Option<Seen>,
    codes: u64,
    /// The numbers that are only digits and commas, such as `2,2`.
    pub lists: Seen,
    /// Some number has a comma and could be no list, such as `-2,5` or `1,234.5`.
    has_comma_of_number: bool,
    pub has_ungrouped_thousands: bool,
    /// The first currency sign, the numbers that have it, and those that have another.
    pub currency: String,
    pub amounts: Seen,
    pub other_amounts: Seen,
    /// Two cells such as `3.1` and `3.10`.
    pub versions: Option<(Seen, String)>,
    pub dates: Vote,
    pub local_times: u64,
    pub others: Seen,
}

impl Tally {
    #[inline]
    pub fn observe(&mut self, text: &str, line: u64, order: Option<Order>) {
        if let Some(plain) = numbers::read_plain(text) {
            self.sums = self.sums.map(|sum| sum + plain as f64);
            self.has_ungrouped_thousands |= plain >= 1_000;
            self.numbers.all.add(text, line);
        } else if is_boolean(text) {
            self.booleans.add(text, line);
        } else if !(numbers::may_be_number(text) && self.observe_number(text, line)) {
            if may_be_date(text) {
                return self.observe_date(text, line, order);
            } else if is_marker(text) {
                return self.markers.add(text, line);
            }
            if is_number_marker(text) { &mut self.number_markers } else { &mut self.others }.add(text, line);
        }
        self.filled += 1;
    }

    fn observe_number(&mut self, text: &str, line: u64) -> bool {
        if self.observe_digits(text, text, line) {
            return true;
        }
        let Some((digits, sign)) = numbers::undressed(text) else { return false };
        let is_number = self.observe_digits(&digits, text, line);
        if let (true, Some(sign)) = (is_number, sign) {
            if self.amounts.count == 0 {
                self.currency.clone_from(&sign);
            }
            if sign == self.currency { &mut self.amounts } else { &mut self.other_amounts }.add(text, line);
        }
        is_number
    }

    /// `digits` is the cell's `text` in ASCII, and with no currency sign.
    fn observe_digits(&mut self, digits: &str, text: &str, line: u64) -> bool {
        let readings = MARKS.map(|mark| numbers::read(digits, mark));
        if !self.numbers.add(&readings.map(|reading| reading.map(|reading| reading.value)), text, line) {
            return false;
        }
        for (side, reading) in readings.iter().enumerate() {
            let Some(reading) = reading else { continue };
            self.sums[side] += numbers::approximate(reading.value);
            self.has_fraction[side] |= !matches!(reading.value, Number::Integer(_));
            let fractions = &mut self.fractions[side];
            fractions.lengths |= 1 << reading.fraction_digits.min(63);
            if digits.ends_with('0') {
                fractions.longest_padded = fractions.longest_padded.max(reading.fraction_digits);
            }
        }
        // A sheet's whole numbers of 16 digits are written with `.0`.
        if self.padded.is_none()
            && text.len() < 18
            && text.ends_with('0')
            && readings[Mark::Point as usize].is_some_and(|reading| reading.fraction_digits > 0)
            && text.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit())
        {
            self.padded.get_or_insert_default().add(text, line);
        }
        let is_as_written = digits.len() == text.len();
        self.codes +=
            u64::from(is_as_written && readings.iter().flatten().any(|reading| reading.looks_like_code));
        if !self.has_comma_of_number && digits.bytes().any(|byte| byte == b',') {
            match text.bytes().all(|byte| byte == b',' || byte.is_ascii_digit()) {
                true => self.lists.add(text, line),
                false => self.has_comma_of_number = true,
            }
        }
        true
    }

    /// For a cell that ought to be a date.
    pub fn observe_date(&mut self, text: &str, line: u64, order: Option<Order>) {
        let first = order.map_or(DateStyle::Found(Order::DayMonthYear), DateStyle::Stated).read(text);
        let is_settled = order.is_some() || dates::starts_with_year(text);
        let second = if is_settled { first } else { DateStyle::Found(Order::MonthDayYear).read(text) };
        self.local_times +=
            u64::from(first.or(second).is_some_and(|moment| moment.precision == Precision::Local));
        if !self.dates.add(&[first, second], text, line) && dates::infinity(text).is_none() {
            if is_marker(text) {
                return self.markers.add(text, line);
            }
            self.others.add(text, line);
        }
        self.filled += 1;
    }

    pub fn is_numeric(&self) -> bool {
        self.numbers.all.count + self.number_markers.count == self.filled
            && self.codes < self.numbers.all.count
    }

    /// The type of most of the cells, unless that is text.
    pub fn likely_type(&self) -> Option<ValueType> {
        let numbers = if self.codes < self.numbers.all.count { self.numbers.all.count } else { 0 };
        let counts = [
            (ValueType::Boolean, self.booleans.count),
            (ValueType::Number, numbers + self.number_markers.count * numbers.min(1)),
            (ValueType::Date, self.dates.all.count),
        ];
        counts.into_iter().find(|(_, count)| count * 2 > self.filled).map(|(likely, _)| likely)
    }

    pub fn first_that_is_not(&self, wanted: ValueType) -> Option<&Seen> {
        let kinds = [
            (ValueType::Text, &self.others),
            (ValueType::Boolean, &self.booleans),
            (ValueType::Number, &self.numbers.all),
            (ValueType::Number, &self.number_markers),
            (ValueType::Date, &self.dates.all),
        ];
        let others = kinds.into_iter().filter(|(kind, seen)| *kind != wanted && seen.count > 0);
        others.map(|(_, seen)| seen).min_by_key(|seen| seen.line)
    }

    /// Whether it has numbers with commas, and each could as well be a list.
    pub fn has_only_lists(&self) -> bool {
        self.lists.count > 0 && !self.has_comma_of_number
    }

    /// Whether its decimal commas could be those of lists: among single numbers, as in `2` and `2,2`, or before
    /// fractions of several lengths, as in `1,2` and `3,10`.
    pub fn may_hold_lists(&self) -> bool {
        let is_uneven = self.lists.count < self.numbers.all.count
            || self.fractions[Mark::Comma as usize].lengths.count_ones() > 1;
        self.has_only_lists() && self.numbers.only[1].count > 0 && is_uneven
    }

    pub fn has_decimal_points(&self) -> bool {
        self.fractions[Mark::Point as usize].lengths > 1
    }

    /// The mark of a column of numbers in which some fraction ends in a zero while another is shorter. Programs write
    /// all of a column's fractions equally long, or all as short as they can be, so few columns are like this.
    pub fn unevenly_padded(&self) -> Option<Mark> {
        let mark = if self.numbers.only[1].count > 0 { Mark::Comma } else { Mark::Point };
        let Fractions { lengths, longest_padded } = self.fractions[mark as usize];
        let is_uneven = ((lengths & !1).trailing_zeros() as usize) < longest_padded;
        (is_uneven && self.is_numeric() && self.amounts.count == 0).then_some(mark)
    }

    pub fn has_markers(&self) -> bool {
        self.markers.count + self.number_markers.count > 0
    }

    pub fn has_fraction(&self, mark: Mark) -> bool {
        self.has_fraction[mark as usize]
    }

    /// Whether `text` is, but for rounding, the sum of the two or more numbers seen so far, or of those
    /// since the last row of totals. A merged cell may count once, or once for each of its rows.
    pub fn sums_to(&self, text: &str) -> bool {
        let matches = |sums_above: [f64; 2], copies_above: [f64; 2]| {
            MARKS.into_iter().any(|mark| {
                let side = mark as usize;
                let (sum, copies) =
                    (self.sums[side] - sums_above[side], self.copies[side] - copies_above[side]);
                numbers::read_amount(text, mark).is_some_and(|total| {
                    [sum, sum - copies].iter().any(|sum| (total.to_f64() - sum).abs() < sum.abs() * 1e-4)
                })
            })
        };
        (self.numbers.all.count > 1 && matches([0.0; 2], [0.0; 2]))
            || self
                .above_group
                .is_some_and(|(count, sums, copies)| self.numbers.all.count > count && matches(sums, copies))
    }

    /// For a cell that is observed as well.
    pub fn observe_copy(&mut self, text: &str) {
        for (copies, mark) in self.copies.iter_mut().zip(MARKS) {
            *copies += numbers::read(text, mark).map_or(0.0, |reading| numbers::approximate(reading.value));
        }
    }

    pub fn end_group(&mut self) {
        self.above_group = Some((self.numbers.all.count, self.sums, self.copies));
    }
}
