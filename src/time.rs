//! The three kinds of time, spans of valid time, and their forms in JSON and on the wire.

use std::fmt;

use jiff::{civil, tz::Offset};
use serde_json::Value;
use telha_contracts::v1::Interval;

use crate::error::{Error, Result, quoted};

/// 0001-01-01T00:00:00Z
pub const EARLIEST_MICROS: i64 = -62_135_596_800_000_000;
/// 9999-12-31T23:59:59.999999Z
pub const LATEST_MICROS: i64 = 253_402_300_799_999_999;
/// A smaller integer is surely a year, seconds or milliseconds.
const SMALLEST_PLAUSIBLE_MICROS: u64 = 10_000_000_000_000;
pub const DAY_MICROS: i64 = 86_400_000_000;
const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const FORMS: &str =
    "Write a time as RFC 3339 (2024-03-01T12:00:00Z), a date (2024-03-01), or whole microseconds since 1970.";

macro_rules! time_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub i64);

        impl $name {
            /// Before every time.
            pub const MIN: Self = Self(i64::MIN);
            /// After every time.
            pub const MAX: Self = Self(i64::MAX);
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&format_micros(self.0))
            }
        }
    };
}

time_type!(
    /// When a fact is true in the world, in microseconds since 1970.
    ValidTime
);
time_type!(
    /// When Telha committed a fact, in microseconds since 1970.
    TxTime
);
time_type!(
    /// When a fact's source recorded it, in microseconds since 1970.
    SourceTime
);

impl SourceTime {
    /// A date far ahead is a slip, and would lie above all that is written until then. A day allows for time zones.
    pub fn check_not_ahead(self, now_micros: i64) -> Result<()> {
        if self.0 <= now_micros.saturating_add(DAY_MICROS) {
            return Ok(());
        }
        Err(Error::input(format!("the source time {self} is more than a day ahead"))
            .guidance("A source time says when something became known. When it holds is its valid time."))
    }
}

/// The half-open span `[start, end)`. An open end is [`ValidTime::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub start: ValidTime,
    pub end: ValidTime,
}

impl Span {
    pub const ALL: Self = Self { start: ValidTime::MIN, end: ValidTime::MAX };

    pub fn new(start: ValidTime, end: ValidTime) -> Result<Self> {
        if start >= end {
            return Err(Error::input(format!(
                "a span must start before it ends, but runs from {start} to {end}"
            )));
        }
        Ok(Self { start, end })
    }

    pub fn starting(start: ValidTime) -> Self {
        Self { start, end: ValidTime::MAX }
    }

    /// The one microsecond at `time`.
    pub fn instant(time: ValidTime) -> Self {
        Self { start: time, end: ValidTime(time.0.saturating_add(1)) }
    }

    pub fn contains(self, time: ValidTime) -> bool {
        self.start <= time && time < self.end
    }

    pub fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn intersect(self, other: Self) -> Option<Self> {
        let both = Self { start: self.start.max(other.start), end: self.end.min(other.end) };
        (both.start < both.end).then_some(both)
    }

    /// The least span that covers both.
    #[must_use]
    pub fn around(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.intersect(other).is_some()
    }

    pub fn from_wire(interval: &Interval) -> Result<Self> {
        let end = optional_from_wire(interval.end, interval.end_before_epoch)?;
        Self::new(
            ValidTime(from_wire(interval.start, interval.start_before_epoch)?),
            end.map_or(ValidTime::MAX, ValidTime),
        )
    }

    pub fn to_wire(self) -> Interval {
        let (start, start_before_epoch) = to_wire(self.start.0);
        let (end, end_before_epoch) = self.closed_end().map(|end| to_wire(end.0)).unzip();
        Interval {
            start,
            end,
            start_before_epoch,
            end_before_epoch: end_before_epoch.unwrap_or(0),
            start_at_commit: false,
        }
    }

    /// The end, unless the span is open.
    pub fn closed_end(self) -> Option<ValidTime> {
        (self.end != ValidTime::MAX).then_some(self.end)
    }
}

/// RFC 3339 in UTC, with a fraction only where there is one.
pub fn format_micros(micros: i64) -> String {
    let mut text = Vec::new();
    write_micros(&mut text, micros);
    String::from_utf8(text).unwrap_or_default()
}

/// Appends [`format_micros`]. A page can hold thousands of times, so the digits are laid out by hand.
pub fn write_micros(out: &mut Vec<u8>, micros: i64) {
    // Civil arithmetic, since `Timestamp` stops a day short of the end of 9999.
    let date = EPOCH.date().checked_add(jiff::SignedDuration::from_hours(24 * micros.div_euclid(DAY_MICROS)));
    let Some(date) = date.ok().filter(|date| date.year() >= 0) else {
        return out.extend_from_slice(micros.to_string().as_bytes());
    };
    let of_day = micros.rem_euclid(DAY_MICROS);
    let (seconds, fraction) = ((of_day / 1_000_000) as u32, (of_day % 1_000_000) as u32);
    let (year, month, day) = (date.year() as u32, date.month() as u32, date.day() as u32);
    let mut text = *b"0000-00-00T00:00:00.000000";
    for (at, pair) in [
        (0, year / 100),
        (2, year % 100),
        (5, month),
        (8, day),
        (11, seconds / 3600),
        (14, seconds / 60 % 60),
        (17, seconds % 60),
        (20, fraction / 10_000),
        (22, fraction / 100 % 100),
        (24, fraction % 100),
    ] {
        text[at] += (pair / 10) as u8;
        text[at + 1] += (pair % 10) as u8;
    }
    let unused = if fraction == 0 {
        ".000000".len()
    } else {
        text.iter().rev().take_while(|digit| **digit == b'0').count()
    };
    out.extend_from_slice(&text[..text.len() - unused]);
    out.push(b'Z');
}

/// Reads RFC 3339, or a date as midnight UTC.
pub fn parse_text(text: &str) -> Result<i64> {
    let refuse = |why: &str| Error::input(format!("{} {why}", quoted(text))).guidance(FORMS);
    let pieces = jiff::fmt::temporal::Pieces::parse(text)
        .ok()
        .filter(|_| text.as_bytes().get(4) == Some(&b'-'))
        .ok_or_else(|| refuse("is not a time"))?;
    // ISO 8601 would read a slip such as `T21-02:41:32.5` as nine o'clock, with an odd offset.
    let after_sign = text.rsplit(['+', '-']).next().filter(|_| !text.contains(['Z', 'z', '[']));
    let is_odd = text.as_bytes().get(13) != Some(&b':')
        || after_sign.is_some_and(|offset| offset.contains(['.', ',']));
    let offset = match (pieces.time(), pieces.to_numeric_offset()) {
        (None, _) => Offset::UTC,
        (Some(_), Some(_)) if is_odd => return Err(refuse("is not a time")),
        (Some(_), Some(offset)) => offset,
        (Some(_), None) => return Err(refuse("has no time zone offset")),
    };
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let nanos = civil.duration_since(EPOCH).as_nanos() - offset.duration_since(Offset::UTC).as_nanos();
    in_range(nanos.div_euclid(1000))
}

/// Reads a time from JSON: RFC 3339, a date, or whole microseconds.
pub fn parse_json(value: &Value) -> Result<i64> {
    match value {
        Value::String(text) => parse_text(text),
        Value::Number(number) => match number.as_i128() {
            Some(micros) if micros != 0 && micros.unsigned_abs() < SMALLEST_PLAUSIBLE_MICROS.into() => {
                Err(Error::input(format!(
                    "{micros} looks like a year, seconds or milliseconds, not microseconds"
                ))
                .guidance(FORMS))
            }
            Some(micros) => in_range(micros),
            None => {
                Err(Error::input(format!("{number} is not a whole number of microseconds")).guidance(FORMS))
            }
        },
        _ => Err(Error::input("a time must be a string or a number").guidance(FORMS)),
    }
}

/// Reads the wire's pair of unsigned fields: a time since 1970, or a distance before it.
pub fn from_wire(since_epoch: u64, before_epoch: u64) -> Result<i64> {
    if since_epoch != 0 && before_epoch != 0 {
        return Err(Error::input("a time and its before_epoch field are both set"));
    }
    in_range(i128::from(since_epoch) - i128::from(before_epoch))
}

/// Like [`from_wire`], for a time that may be absent.
pub fn optional_from_wire(since_epoch: Option<u64>, before_epoch: u64) -> Result<Option<i64>> {
    (since_epoch.is_some() || before_epoch != 0)
        .then(|| from_wire(since_epoch.unwrap_or(0), before_epoch))
        .transpose()
}

/// A span as a writer gives it: with no start it begins at the commit, and with no end it is open.
pub fn interval(start_micros: Option<i64>, end_micros: Option<i64>) -> Interval {
    let (start, end) = (ValidTime(start_micros.unwrap_or(0)), end_micros.map_or(ValidTime::MAX, ValidTime));
    Interval { start_at_commit: start_micros.is_none(), ..Span { start, end }.to_wire() }
}

/// The inverse of [`from_wire`].
pub fn to_wire(micros: i64) -> (u64, u64) {
    if micros < 0 { (0, micros.unsigned_abs()) } else { (micros.unsigned_abs(), 0) }
}

fn in_range(micros: i128) -> Result<i64> {
    i64::try_from(micros).ok().filter(|micros| (EARLIEST_MICROS..=LATEST_MICROS).contains(micros)).ok_or_else(
        || Error::input(format!("{micros} microseconds lies outside the years 1 to 9999")).guidance(FORMS),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_in_the_time_of_day_is_not_taken_for_an_offset() {
        for text in ["2024-03-01T21-02:41", "2024-03-01T21-02:41:32.5", "2024-03-01T21:00-02:41:32.5"] {
            assert!(parse_text(text).is_err(), "{text}");
        }
        for text in ["1970-01-01T00:00:01.5Z", "1970-01-01 01:00:01.5+01", "1969-12-31T23:23:16.5-00:36:45"] {
            assert_eq!(parse_text(text).unwrap(), 1_500_000, "{text}");
        }
    }

    #[test]
    fn times_are_written_as_a_calendar_library_writes_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let rounded = (0..5_000)
            .map(|n| random.i64(EARLIEST_MICROS..LATEST_MICROS) / 10i64.pow(n % 8) * 10i64.pow(n % 8));
        for micros in rounded.chain([EARLIEST_MICROS, LATEST_MICROS, -1, 0, 1]) {
            assert_eq!(
                format_micros(micros),
                format!("{}Z", EPOCH + jiff::SignedDuration::from_micros(micros))
            );
        }
    }
}
