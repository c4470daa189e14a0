//! Dates as people write them: `2024-01-31`, `31/01/2024`, `Jan 31, 2024 2:05 PM`.
//!
//! One cell cannot always tell the day from the month, so every reading takes a [`DateStyle`]; which
//! style a column has is decided from all of its cells.

use std::io::Write;

use jiff::SignedDuration;
use jiff::civil::{self, Date, DateTime, Time};
use serde::{Deserialize, Serialize};

use super::numbers::{self, Mark, split_digits};
use crate::error::{Error, Result, quoted};
use crate::time::{EARLIEST_MICROS, LATEST_MICROS};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    #[serde(rename = "dmy")]
    DayMonthYear,
    #[serde(rename = "mdy")]
    MonthDayYear,
    #[serde(rename = "ymd")]
    YearMonthDay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateStyle {
    /// An order that the file shows. A year needs its century, and `1.2.2024` is never month first.
    Found(Order),
    /// An order that the user gave. A year of two digits lies in 1969 to 2068.
    Stated(Order),
    Year,
    /// Days since the end of 1899, as spreadsheets count them.
    Serial,
    UnixSeconds,
    UnixMilliseconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Day,
    /// A time of day with no offset.
    Local,
    Utc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    civil: DateTime,
    pub precision: Precision,
}

impl Moment {
    /// A date is its midnight, and a time with no offset is taken as UTC.
    pub fn micros(self) -> i64 {
        let since = self.civil.duration_since(EPOCH);
        since.as_secs() * 1_000_000 + i64::from(since.subsec_nanos().div_euclid(1000))
    }

    /// Appends the ISO 8601 spelling.
    pub fn write(self, out: &mut Vec<u8>) {
        let digit = |value: i16, unit: i16| b'0' + (value / unit % 10) as u8;
        let (year, month, day) = (self.civil.year(), self.civil.month().into(), self.civil.day().into());
        out.extend([1000, 100, 10, 1].map(|unit| digit(year, unit)));
        out.extend([b'-', digit(month, 10), digit(month, 1), b'-', digit(day, 10), digit(day, 1)]);
        if self.precision != Precision::Day {
            let zone = if self.precision == Precision::Utc { "Z" } else { "" };
            // A `Vec` always accepts bytes.
            let _ = write!(out, "T{}{zone}", self.civil.time());
        }
    }

    fn day(date: Date) -> Self {
        Self { civil: date.into(), precision: Precision::Day }
    }

    fn since_epoch(micros: i64, precision: Precision) -> Option<Self> {
        let micros = Some(micros).filter(|micros| (EARLIEST_MICROS..=LATEST_MICROS).contains(micros))?;
        Some(Self { civil: EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()?, precision })
    }
}

impl DateStyle {
    #[inline]
    pub fn read(self, text: &str) -> Option<Moment> {
        // Most cells that are asked about are a plain day, or a word.
        match (self, text.len()) {
            (Self::Found(_) | Self::Stated(_), 10) if let Some((day, _)) = read_iso_day(text) => {
                Some(Moment::day(day))
            }
            _ if starts_with_other_word(text) => None,
            _ => self.read_any(text),
        }
    }

    fn read_any(self, text: &str) -> Option<Moment> {
        let count = || {
            let reading = numbers::read(text, Mark::Point).or_else(|| numbers::read(text, Mark::Comma))?;
            Some(reading.value.to_f64())
        };
        match self {
            Self::Found(order) => read_spelled(text, order, false).or_else(|| read_digits(text)),
            Self::Stated(order) => read_spelled(text, order, true).or_else(|| read_digits(text)),
            Self::Year => Date::new(text.parse().ok().filter(|year| *year > 0)?, 1, 1).ok().map(Moment::day),
            Self::Serial => {
                // Spreadsheets disagree on the days before March 1900.
                let days = count().filter(|days| *days >= 61.0)? - 25_569.0;
                let precision = if days.fract() == 0.0 { Precision::Day } else { Precision::Local };
                Moment::since_epoch(((days * 86_400.0).round() * 1e6) as i64, precision)
            }
            Self::UnixSeconds => Moment::since_epoch((count()? * 1e6).round() as i64, Precision::Utc),
            Self::UnixMilliseconds => Moment::since_epoch((count()? * 1e3).round() as i64, Precision::Utc),
        }
    }
}

/// How long a row holds, by the calendar: `1y`, `3mo`, `2w`, `1d`, `12h`.
#[derive(Clone, Copy, Debug)]
pub struct Period(jiff::Span);

impl Period {
    pub fn parse(text: &str) -> Result<Self> {
        let (lower, refuse) = (text.trim().to_ascii_lowercase(), |why| {
            Error::input(format!("{} {why}", quoted(text)))
                .guidance("Write it as 1y, 3mo, 2w, 1d, 12h or 15min.")
        });
        if lower.strip_suffix('m').is_some_and(|count| count.trim().parse::<u32>().is_ok()) {
            return Err(refuse("could be months or minutes"));
        }
        let period = lower.parse().map(Self).ok();
        period
            .filter(|period| period.end(0).is_some_and(|end| end > 0))
            .ok_or_else(|| refuse("is not a period"))
    }

    /// `None` if that is after the year 9999. Whole months from the last day of one end on the last day of another, so
    /// that a series dated at each month's end has no gaps.
    pub fn end(self, start_micros: i64) -> Option<i64> {
        let start = Moment::since_epoch(start_micros, Precision::Utc)?.civil;
        let mut civil = start.checked_add(self.0).ok()?;
        let months = jiff::Span::new().years(self.0.get_years()).months(self.0.get_months());
        if start == start.last_of_month() && self.0 == months.fieldwise() {
            civil = civil.last_of_month();
        }
        Some(Moment { civil, precision: Precision::Utc }.micros())
    }
}

/// PostgreSQL's word for an end that never comes, or with a minus sign for a start that always was. Gives that sign.
pub fn infinity(text: &str) -> Option<i8> {
    let (sign, word) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |word| (-1, word));
    word.eq_ignore_ascii_case("infinity").then_some(sign)
}

/// Whether a date spelled like this reads the same in every order.
pub fn starts_with_year(text: &str) -> bool {
    split_digits(text).0.len() >= 4
}

/// Whether it starts with letters that begin no month or weekday.
#[inline]
fn starts_with_other_word(text: &str) -> bool {
    const fn folded(word: &[u8]) -> u32 {
        u32::from_le_bytes([word[0] | 0x20, word[1] | 0x20, word[2] | 0x20, 0])
    }
    const NAMES: [u32; MONTHS.len() + WEEKDAYS.len()] = {
        let (mut names, mut at) = ([0; _], 0);
        while at < names.len() {
            names[at] =
                folded(if at < MONTHS.len() { MONTHS[at] } else { WEEKDAYS[at - MONTHS.len()] }.as_bytes());
            at += 1;
        }
        names
    };
    matches!(text.as_bytes(), word @ [b'A'..=b'Z' | b'a'..=b'z', _, _, ..] if !NAMES.contains(&folded(word)))
}

/// `20240131`, or microseconds as everywhere else in Telha.
fn read_digits(text: &str) -> Option<Moment> {
    let value: i64 = text.parse().ok()?;
    if text.len() == 8 {
        let year = Some((value / 10_000) as i16).filter(|year| is_plausible(*year))?;
        return Date::new(year, (value / 100 % 100) as i8, (value % 100) as i8).ok().map(Moment::day);
    }
    let micros = crate::time::parse_json(&value.into()).ok().filter(|micros| *micros != 0)?;
    Moment::since_epoch(micros, Precision::Utc)
}

/// Keeps part numbers such as `4711-3-2` from being dates. 9999 often stands for "no end".
fn is_plausible(year: i16) -> bool {
    (1600..=2400).contains(&year) || year == 9999
}

#[derive(Clone, Copy)]
enum Part {
    Digits { value: i16, length: usize },
    Month(i16),
}

fn read_spelled(text: &str, order: Order, is_stated: bool) -> Option<Moment> {
    read_iso_day(text).or_else(|| read_day(text, order, is_stated)).and_then(|(date, rest)| {
        if rest.is_empty() { Some(Moment::day(date)) } else { read_time_of_day(date, rest) }
    })
}

/// A short cut for the commonest spelling.
#[inline]
fn read_iso_day(text: &str) -> Option<(Date, &str)> {
    let (day @ [_, _, _, _, b'-', _, _, b'-', _, _], _) = text.as_bytes().split_first_chunk()? else {
        return None;
    };
    let add = |value: i16, digit: &u8| digit.is_ascii_digit().then(|| value * 10 + i16::from(digit - b'0'));
    let [year, month, day] = [&day[..4], &day[5..7], &day[8..]].map(|digits| digits.iter().try_fold(0, add));
    Some((Date::new(year.filter(|year| *year > 0)?, month? as i8, day? as i8).ok()?, &text[10..]))
}

/// The date that `text` starts with, and what follows it.
fn read_day(text: &str, order: Order, is_stated: bool) -> Option<(Date, &str)> {
    let mut rest = text;
    if take_name(&mut rest, &WEEKDAYS).is_some() {
        take_separator(&mut rest)?;
    }
    let first = take_part(&mut rest)?;
    let separator = take_separator(&mut rest)?;
    let second = take_part(&mut rest)?;
    let second_separator = take_separator(&mut rest)?;
    let third = take_part(&mut rest)?;

    use Part::{Digits, Month};
    let is_year_first = matches!(first, Digits { length: 4, .. })
        || (order == Order::YearMonthDay && matches!(third, Digits { length: ..=2, .. }));
    let (year, month, day) = match (first, second, third) {
        (Month(month), day, year) => (year, month, day),
        (year, Month(month), day) if is_year_first => (year, month, day),
        (day, Month(month), year) => (year, month, day),
        _ if separator != second_separator || !matches!(separator, "-" | "/" | "." | ". ") => return None,
        (year, Digits { value, length: ..=2 }, day) if is_year_first => (year, value, day),
        (day, Digits { value, length: ..=2 }, year) if order == Order::DayMonthYear => (year, value, day),
        (Digits { value, length: ..=2 }, day, year)
            if order == Order::MonthDayYear && (is_stated || !separator.starts_with('.')) =>
        {
            (year, value, day)
        }
        _ => return None,
    };
    let is_padded = text.len() - rest.len() >= if matches!(year, Digits { length: 4, .. }) { 10 } else { 8 };
    let year = match year {
        Digits { value, length: 4 } if is_plausible(value) || (is_padded && value > 0) => value,
        // Unpadded and dotted, it is more likely a version.
        Digits { value, length: 2 } if is_stated && (is_padded || separator != ".") => {
            value + if value < 69 { 2000 } else { 1900 }
        }
        _ => return None,
    };
    let Digits { value: day, length: ..=2 } = day else { return None };
    Some((Date::new(year, month as i8, day as i8).ok()?, rest))
}

fn take_part(rest: &mut &str) -> Option<Part> {
    let (digits, after) = split_digits(rest);
    if digits.is_empty() {
        return take_name(rest, &MONTHS).map(|index| Part::Month(index as i16 + 1));
    }
    *rest = match after.as_bytes() {
        [b's', b't', ..] | [b'n' | b'r', b'd', ..] | [b't', b'h', ..] => &after[2..],
        _ => after,
    };
    Some(Part::Digits { value: digits.parse().ok()?, length: digits.len() })
}

/// Takes one of the English `names`, or three or more of its first letters.
#[inline]
fn take_name(rest: &mut &str, names: &[&str]) -> Option<usize> {
    let start = rest.as_bytes().first_chunk::<3>().filter(|start| start[0].is_ascii_alphabetic())?;
    let start = start.map(|letter| letter.to_ascii_lowercase());
    let index = names.iter().position(|name| name.as_bytes().first_chunk() == Some(&start))?;
    let (word, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_alphabetic).count());
    names[index].get(..word.len()).filter(|name| name.eq_ignore_ascii_case(word))?;
    *rest = after;
    Some(index)
}

fn take_separator<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let length = rest.bytes().take_while(|byte| matches!(byte, b'-' | b'/' | b'.' | b',' | b' ')).count();
    let separator;
    (separator, *rest) = rest.split_at(length);
    (1..=2).contains(&length).then_some(separator)
}

fn read_time_of_day(date: Date, text: &str) -> Option<Moment> {
    let text = text.strip_prefix(['T', 't', ' ', ','])?.trim_start();
    let two_digits = |text| Some(split_digits(text)).filter(|(digits, _)| digits.len() == 2);
    let (hour, rest) = split_digits(text);
    let (minute, rest) = two_digits(rest.strip_prefix(':')?)?;
    let (second, rest) = rest.strip_prefix(':').map_or(Some(("0", rest)), two_digits)?;
    let (fraction, rest) = rest.strip_prefix(['.', ',']).map_or(("0", rest), split_digits);
    let nanoseconds = 10i32.pow(9u32.checked_sub(fraction.len() as u32)?) * fraction.parse::<i32>().ok()?;

    let (mut hour, mut rest): (i8, _) = (hour.parse().ok()?, rest.trim_start());
    for (half, start) in [("am", 0), ("pm", 12)] {
        if rest.get(..2).is_some_and(|word| word.eq_ignore_ascii_case(half)) && (1..=12).contains(&hour) {
            (hour, rest) = (hour % 12 + start, rest[2..].trim_start());
            break;
        }
    }
    let local =
        date.to_datetime(Time::new(hour, minute.parse().ok()?, second.parse().ok()?, nanoseconds).ok()?);
    if rest.is_empty() {
        return Some(Moment { civil: local, precision: Precision::Local });
    }
    let civil = local.checked_sub(SignedDuration::from_mins(read_offset_minutes(rest)?)).ok()?;
    (civil.year() > 0).then_some(Moment { civil, precision: Precision::Utc })
}

fn read_offset_minutes(text: &str) -> Option<i64> {
    let text = ["Z", "z", "UTC", "GMT"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
    if text.is_empty() {
        return Some(0);
    }
    let (hours, minutes) = match split_digits(text.strip_prefix(['+', '-'])?) {
        (digits, "") if digits.len() == 4 => digits.split_at(2),
        (hours, "") => (hours, "00"),
        (hours, rest) => (hours, rest.strip_prefix(':')?),
    };
    let (hours, minutes): (u8, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
    let size = (hours < 24 && minutes < 60).then_some(i64::from(hours) * 60 + i64::from(minutes))?;
    Some(if text.starts_with('-') { -size } else { size })
}

#[cfg(test)]
mod tests {
    use super::DateStyle::*;
    use super::Order::*;
    use super::*;

    fn iso(style: DateStyle, text: &str) -> String {
        let mut out = Vec::new();
        style.read(text).inspect(|moment| moment.write(&mut out));
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn some_spellings_need_no_order() {
        let days =
            ["2024-02-01", "2024/2/1", "2024.02.01", "1 Feb 2024", "01-FEB-2024", "February 1st, 2024"];
        let times = ["2024-02-01t15:04:00z", "2024-02-01 20:34:00.000+0530", "Thu, 01 Feb 2024 15:04:00 GMT"];
        for style in [Found(DayMonthYear), Found(MonthDayYear), Stated(YearMonthDay)] {
            days.iter()
                .chain(&["20240201"])
                .for_each(|text| assert_eq!(iso(style, text), "2024-02-01", "{text}"));
            times.iter().for_each(|text| assert_eq!(iso(style, text), "2024-02-01T15:04:00Z", "{text}"));
            assert_eq!(iso(style, "Feb 1, 2024 12:04 AM"), "2024-02-01T00:04:00");
            assert_eq!(iso(style, "0001-01-01"), "0001-01-01");
        }
    }

    #[test]
    fn the_style_decides_the_rest() {
        for (style, text, expected) in [
            (Found(DayMonthYear), "1/2/2024", "2024-02-01"),
            (Found(MonthDayYear), "1/2/2024 3:04:05 pm", "2024-01-02T15:04:05"),
            (Found(MonthDayYear), "13/2/2024", ""),
            (Found(MonthDayYear), "01.02.2024", ""),
            (Found(DayMonthYear), "01/02/24", ""),
            (Stated(DayMonthYear), "01/02/69", "1969-02-01"),
            (Stated(DayMonthYear), "1-Feb-24", "2024-02-01"),
            (Stated(YearMonthDay), "24/02/01", "2024-02-01"),
            (Stated(DayMonthYear), "1.2.10", ""),
            (Year, "1987", "1987-01-01"),
            (Serial, "45323", "2024-02-01"),
            (Serial, "45323.5", "2024-02-01T12:00:00"),
            (UnixSeconds, "1717200000", "2024-06-01T00:00:00Z"),
            (UnixMilliseconds, "-1500", "1969-12-31T23:59:58.5Z"),
        ] {
            assert_eq!(iso(style, text), expected, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_date() {
        let numbers = ["2024", "45323", "1717200000", "0", "4711-3-2", "1 2 2024", "1/2-2024", "2023-02-29"];
        let times =
            ["2024-02-01 25:00", "2024-02-01 10:00 EST", "2024-02-01 10:00:00.", "0001-01-01T00:00+01"];
        for text in numbers.into_iter().chain(times).chain(["May", "May May 2024", "é", "2024-02-01 1:00 é"])
        {
            assert_eq!(iso(Found(DayMonthYear), text), "", "{text}");
        }
    }
}
