//! Strings that are times.
//!
//! A time is kept as it was written, and compares as its UTC spelling with nine decimals. That is a string like any
//! other, so the order of strings stays total, and a date still bounds the times of its day.

use jiff::civil::Date;

use super::number::split_digits;

const MINUTES_PER_DAY: i32 = 24 * 60;
const EPOCH: [u8; 30] = *b"1970-01-01T00:00:00.000000000Z";

/// Rules out nearly every other string at a glance.
#[inline]
pub fn may_be_time(text: &[u8]) -> bool {
    text.len() >= 20 && text[4] == b'-' && text[13] == b':'
}

/// The date and the time to the second, if the text is sure to start with them as it sorts, be it a time or not.
#[inline]
pub fn settled_start(text: &[u8]) -> Option<&[u8; 19]> {
    text.first_chunk().filter(|start: &&[u8; 19]| start[10] == b'T' && text.ends_with(b"Z"))
}

/// `None` unless the text is an RFC 3339 time with an offset, in a year of UTC that has four digits.
pub fn utc_spelling(text: &[u8]) -> Option<[u8; EPOCH.len()]> {
    let (civil, rest) = text.split_first_chunk::<19>()?;
    if [4, 7, 13, 16].iter().any(|at| civil[*at] != EPOCH[*at]) || !matches!(civil[10], b'T' | b't' | b' ') {
        return None;
    }
    let field = |at: usize, most| two_digits(civil[at], civil[at + 1], most);
    let year = field(0, 99)? * 100 + field(2, 99)?;
    let date = Date::new(year as i16, field(5, 12)? as i8, field(8, 31)? as i8).ok()?;
    let minutes = field(11, 23)? * 60 + field(14, 59)?;
    // No offset changes the seconds, so a leap second keeps its place.
    field(17, 60)?;
    let (fraction, zone) = match rest.strip_prefix(b".").map(split_digits) {
        Some(([], _)) => return None,
        split => split.unwrap_or((&[], rest)),
    };
    let offset = match *zone {
        [b'Z' | b'z'] => 0,
        [sign @ (b'+' | b'-'), a, b, b':', c, d] => {
            (two_digits(a, b, 23)? * 60 + two_digits(c, d, 59)?) * if sign == b'+' { 1 } else { -1 }
        }
        _ => return None,
    };

    let (mut utc, decimals) = (EPOCH, fraction.len().min(9));
    utc[..19].copy_from_slice(civil);
    utc[10] = b'T';
    utc[20..20 + decimals].copy_from_slice(&fraction[..decimals]);
    if offset != 0 {
        let date = match minutes - offset {
            ..0 => date.yesterday().ok().filter(|date| date.year() >= 0)?,
            MINUTES_PER_DAY.. => date.tomorrow().ok()?,
            _ => date,
        };
        let (year, minutes) = (i32::from(date.year()), (minutes - offset).rem_euclid(MINUTES_PER_DAY));
        let pairs =
            [year / 100, year % 100, date.month().into(), date.day().into(), minutes / 60, minutes % 60];
        for (at, pair) in [0, 2, 5, 8, 11, 14].into_iter().zip(pairs) {
            [utc[at], utc[at + 1]] = [pair / 10, pair % 10].map(|digit| b'0' + digit as u8);
        }
    }
    Some(utc)
}

#[inline]
fn two_digits(tens: u8, ones: u8, most: i32) -> Option<i32> {
    let [tens, ones] = [tens, ones].map(|digit| i32::from(digit.wrapping_sub(b'0')));
    Some(tens * 10 + ones).filter(|value| ones <= 9 && *value <= most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_spelled_in_utc() {
        for (text, utc) in [
            ("2024-03-05T08:15:00Z", "2024-03-05T08:15:00.000000000Z"),
            ("2024-03-05t08:15:00.5z", "2024-03-05T08:15:00.500000000Z"),
            ("2024-03-01 00:15:00+05:45", "2024-02-29T18:30:00.000000000Z"),
            ("1999-12-31T23:00:00.1234567891-01:00", "2000-01-01T00:00:00.123456789Z"),
            ("2017-01-01T00:59:60+01:00", "2016-12-31T23:59:60.000000000Z"),
        ] {
            assert!(may_be_time(text.as_bytes()));
            assert_eq!(utc_spelling(text.as_bytes()).unwrap(), utc.as_bytes(), "{text}");
        }
    }

    #[test]
    fn anything_else_is_text() {
        for text in [
            "2024-03-05T08:15:00",
            "2024-03-05T08:15:00.123",
            "2024-03-05T08:15+01:00",
            "2024-03-05T08:15:00.Z",
            "2024-03-05T08:15:00+0100",
            "2024-03-05T08:15:00Z and more",
            "2023-02-29T08:15:00Z",
            "2024-03-05T24:00:00Z",
            "2024-03-05T08:15:00+24:00",
            "2O24-03-05T08:15:00Z",
            "0000-01-01T00:00:00+01:00",
            "9999-12-31T23:59:59-01:00",
        ] {
            assert_eq!(utc_spelling(text.as_bytes()), None, "{text}");
        }
    }
}
