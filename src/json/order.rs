//! The one order of JSON values, as bytes that sort the same way.
//!
//! Index keys, sorting and grouping all use these bytes, so they cannot disagree. No sort key is a
//! prefix of another: keys can be joined for several fields, and inverted for a descending one.
//!
//! Numbers go by their exact value, and times by their [UTC spelling](super::instant). The keys of an object are names,
//! and never times.

use std::cmp::Ordering;

use super::instant::{may_be_time, settled_start, utc_spelling};
use super::number::parse_power;
use super::{Json, Kind, pair_members};

/// Rises with any change to the sort keys. Cursors hold such keys, and those of another format are refused.
pub const SORT_KEY_FORMAT: u8 = 2;

const END: u8 = 0;

/// How many of a number's digits its head holds. They take 60 bits.
const HEAD_DIGITS: usize = 18;
const HEAD_BYTES: usize = 9;
/// Added to the place of the decimal point, which then fits in 10 bits.
const POINT_BIAS: i64 = 512;
const HEAD_SCALES: [u64; HEAD_DIGITS + 1] = {
    let (mut scales, mut count) = ([1; HEAD_DIGITS + 1], HEAD_DIGITS);
    while count > 0 {
        scales[count - 1] = 10 * scales[count];
        count -= 1;
    }
    scales
};

/// The first byte of a sort key. These numbers are on disk.
pub fn rank(kind: Kind) -> u8 {
    match kind {
        Kind::Null => 0x10,
        Kind::Number => 0x20,
        Kind::String => 0x30,
        Kind::Object => 0x40,
        Kind::Array => 0x50,
        Kind::Boolean => 0x60,
    }
}

pub fn write_sort_key(out: &mut Vec<u8>, value: Json<'_>) {
    let kind = value.kind();
    out.push(rank(kind));
    match kind {
        Kind::Null => {}
        Kind::Boolean => out.push(u8::from(value.as_bool() == Some(true))),
        Kind::Number => Place::of(value.0).write(out),
        Kind::String => with_ordered_text(&value.as_utf8().unwrap_or_default(), |text| write_text(out, text)),
        Kind::Array => {
            value.elements().for_each(|element| write_sort_key(out, element));
            out.push(END);
        }
        Kind::Object => {
            for (key, member) in value.members() {
                out.push(rank(Kind::String));
                write_text(out, &key.as_utf8().unwrap_or_default());
                write_sort_key(out, member);
            }
            out.push(END);
        }
    }
}

/// UTF-8 never uses 0xFF, so adding one frees zero to end the string.
#[inline]
fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    out.extend(text.iter().map(|byte| byte.wrapping_add(1)));
    out.push(END);
}

/// Lends the text that a string sorts as.
#[inline]
fn with_ordered_text<T>(text: &[u8], read: impl FnOnce(&[u8]) -> T) -> T {
    let utc = if may_be_time(text) { utc_spelling(text) } else { None };
    read(utc.as_ref().map_or(text, |utc| utc))
}

#[inline]
fn compare_text(left: &[u8], right: &[u8]) -> Ordering {
    match (settled_start(left), settled_start(right)) {
        // Most times are in UTC already, and differ by a second or more.
        (Some(left), Some(right)) if left != right => left.cmp(right),
        _ => with_ordered_text(left, |left| with_ordered_text(right, |right| left.cmp(right))),
    }
}

/// Where a number lies among all numbers. It is read from the text, since a sum can have any number of digits.
struct Place<'a> {
    /// The place of the decimal point, the first digits, and whether there is a tail; negated for a negative number.
    head: i128,
    /// The text of the other digits, up to the last that is not zero. It may hold the point.
    tail: &'a [u8],
}

impl<'a> Place<'a> {
    #[inline]
    fn of(text: &'a [u8]) -> Self {
        // Most numbers are short whole ones.
        if text.len() <= HEAD_DIGITS && text.iter().all(u8::is_ascii_digit) {
            let digits = text.iter().fold(0, |digits, digit| digits * 10 + u64::from(digit - b'0'));
            return Self::new(digits, text.len(), text.len() as i64, &[]);
        }
        let (mut digits, mut count, mut point, mut is_fraction, mut tail) = (0, 0, 0, false, 0..0);
        for (at, byte) in text.iter().enumerate() {
            match byte {
                b'0' if count == 0 => point -= i64::from(is_fraction),
                b'0'..=b'9' => {
                    point += i64::from(!is_fraction);
                    if count < HEAD_DIGITS {
                        (digits, count) = (digits * 10 + u64::from(byte - b'0'), count + 1);
                        tail = at + 1..at + 1;
                    } else if *byte != b'0' {
                        tail.end = at + 1;
                    }
                }
                b'.' => is_fraction = true,
                b'e' => {
                    point += parse_power(&text[at + 1..]).unwrap_or(0);
                    break;
                }
                _ => {}
            }
        }
        let place = Self::new(digits, count, point, &text[tail]);
        if text.starts_with(b"-") { Self { head: -place.head, ..place } } else { place }
    }

    #[inline]
    fn new(digits: u64, count: usize, point: i64, tail: &'a [u8]) -> Self {
        let point = if digits == 0 { 0 } else { (point + POINT_BIAS).clamp(1, 2 * POINT_BIAS - 1) };
        let digits = (digits * HEAD_SCALES[count]) << 1 | u64::from(!tail.is_empty());
        Self { head: i128::from(point) << 61 | i128::from(digits), tail }
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        let unsigned = self.head + (1 << (8 * HEAD_BYTES - 1));
        out.extend_from_slice(&unsigned.to_be_bytes()[size_of::<i128>() - HEAD_BYTES..]);
        if !self.tail.is_empty() {
            let digits = self.tail.iter().copied().filter(u8::is_ascii_digit).chain([END]);
            out.extend(digits.map(|byte| if self.head < 0 { !byte } else { byte }));
        }
    }
}

/// Stops at the first that differs.
pub fn have_equal_members<'a>(
    left: impl Iterator<Item = (Json<'a>, Json<'a>)>,
    right: impl Iterator<Item = (Json<'a>, Json<'a>)>,
) -> bool {
    pair_members(left, right)
        .all(|(_, values)| matches!(values, [Some(left), Some(right)] if left.equals(right)))
}

impl Json<'_> {
    pub fn sort_key(self) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.0.len() + 10);
        write_sort_key(&mut key, self);
        key
    }

    /// The order of the sort keys, without building them for scalars.
    #[inline]
    pub fn compare(self, other: Json<'_>) -> Ordering {
        match (self.kind(), other.kind()) {
            (Kind::Number, Kind::Number) => match (Place::of(self.0), Place::of(other.0)) {
                (left, right) if left.head != right.head || left.tail.is_empty() => {
                    left.head.cmp(&right.head)
                }
                _ => self.sort_key().cmp(&other.sort_key()),
            },
            (Kind::String, Kind::String) => {
                compare_text(&self.as_utf8().unwrap_or_default(), &other.as_utf8().unwrap_or_default())
            }
            (left, right) if left != right => left.cmp(&right),
            _ => self.sort_key().cmp(&other.sort_key()),
        }
    }

    /// False if no other canonical text has this value. Numbers and times have several, and so has what holds them.
    #[inline]
    pub fn may_have_other_spellings(self) -> bool {
        self.0.strip_prefix(b"\"").is_none_or(may_be_time)
    }

    /// Equal by value.
    #[inline]
    pub fn equals(self, other: Json<'_>) -> bool {
        self.0 == other.0
            || match (self.kind(), other.kind()) {
                _ if !other.may_have_other_spellings() => false,
                (Kind::Object, Kind::Object) => have_equal_members(self.members(), other.members()),
                _ => self.compare(other).is_eq(),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_sort_by_kind_and_then_by_value() {
        let ascending: &[&[&str]] = &[
            &["null"],
            &["-1e+300"],
            &["-12345678901234567890.5"],
            &["-12345678901234567890.25"],
            &["-9223372036854776000", "-9.223372036854776e+18"],
            &["-9223372036854775808"],
            &["-9223372036854775807"],
            &["-1.5"],
            &["-1.000000000000000001"],
            &["-1", "-1.0"],
            &["-5e-324"],
            &["0", "0.0", "-0.0"],
            &["1e-7"],
            &["0.001"],
            &["0.1"],
            &["0.10000000000000001"],
            &["1", "1.0"],
            &["1.0000000000000000000000000000000000001"],
            &["1.000000000000000001"],
            &["1.0000000000000000011"],
            &["10", "10.0"],
            &["9007199254740992", "9007199254740992.0"],
            &["9007199254740993"],
            &["100000000000000000", "1e+17"],
            &["100000000000000000.5"],
            &["18446744073709551615", "18446744073709551615.0"],
            &["18446744073709552000", "1.8446744073709552e+19"],
            &["1.7976931348623157e+308", "1.7976931348623157e308"],
            &[r#""""#],
            &[r#""\u0000""#],
            &[r#""\n""#],
            &[r#""2024-03-05""#],
            &[r#""2024-03-05T08:15:00""#],
            &[
                r#""2024-03-05T08:15:00Z""#,
                r#""2024-03-05T09:15:00.0+01:00""#,
                r#""2024-03-04 23:15:00-09:00""#,
            ],
            &[r#""2024-03-05T08:15:00.5Z""#],
            &[r#""2024-03-05T08:15:01Z""#],
            &[r#""2024-03-06""#],
            &[r#""a""#],
            &[r#""ab""#],
            &["\"\u{FFFF}\""],
            &["\"\u{10000}\""],
            &["{}"],
            &[r#"{"2024-03-05T08:15:00.0Z":1}"#],
            &[r#"{"2024-03-05T08:15:00Z":1}"#],
            &[r#"{"a":1}"#, r#"{"a":1.0}"#],
            &["[]"],
            &["[1]"],
            &["[1,null]"],
            &["false"],
            &["true"],
        ];
        let ranked = || {
            ascending.iter().enumerate().flat_map(|(rank, equal)| equal.iter().map(move |text| (rank, text)))
        };
        for (left_rank, left) in ranked() {
            for (right_rank, right) in ranked() {
                let (a, b) = (Json(left.as_bytes()), Json(right.as_bytes()));
                let expected = left_rank.cmp(&right_rank);
                assert_eq!(a.compare(b), expected, "{left} against {right}");
                assert_eq!(a.sort_key().cmp(&b.sort_key()), expected, "keys of {left} and {right}");
                assert_eq!(a.equals(b), expected.is_eq());
            }
        }
    }
}
