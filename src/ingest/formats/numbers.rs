//! Numbers as people write them: `1,234.5`, `1.234,5`, `1 234,5`, `(12)`.
//!
//! Digits that a number would not give back are no number: `007`, `+351210000000`, or a run too long
//! for 64 bits.

use smallvec::SmallVec;

use crate::json::Number;

/// What stands between the whole part and the fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// A whole number is an integer however it was spelled.
    pub value: Number,
    /// It could as well be a phone number, an IP address or a footnote.
    pub looks_like_code: bool,
}

const LONGEST_BYTES: usize = 64;
const PHONE_DIGITS: usize = 7;

/// The commonest spelling, which means the same under either mark.
#[inline]
pub fn read_plain(text: &str) -> Option<u64> {
    let is_short = matches!(text.as_bytes(), [b'0'] | [b'1'..=b'9', ..]) && text.len() < 20;
    let add = |value: u64, byte: u8| byte.is_ascii_digit().then(|| value * 10 + u64::from(byte - b'0'));
    if is_short { text.bytes().try_fold(0, add) } else { None }
}

/// Rules out words, and ISO dates, at a glance.
#[inline]
pub fn may_be_number(text: &str) -> bool {
    !matches!(text.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', ..] | [_, _, _, _, b'-', _, _, b'-', ..])
}

pub fn read(text: &str, mark: Mark) -> Option<Reading> {
    let (sign, unsigned) = split_sign(text);
    if unsigned.len() > LONGEST_BYTES || !matches!(unsigned.as_bytes(), [b'0'..=b'9' | b'.' | b',', ..]) {
        return None;
    }
    let mut digits = SmallVec::<[u8; LONGEST_BYTES + 1]>::new();
    if matches!(sign, Sign::Minus | Sign::Accounting) {
        digits.push(b'-');
    }
    let signed_length = digits.len();
    let (rest, separator, separators) = read_whole_part(unsigned, mark, &mut digits)?;
    let whole_digits = digits.len() - signed_length;
    let (fraction, exponent) = match rest.strip_prefix(if mark == Mark::Point { '.' } else { ',' }) {
        Some(rest) => Some(split_digits(rest)).filter(|(fraction, _)| !fraction.is_empty())?,
        None if whole_digits == 0 => return None,
        None => ("", rest),
    };
    let is_bare = fraction.is_empty() && exponent.is_empty();
    if sign == Sign::Plus && is_bare && whole_digits >= PHONE_DIGITS {
        return None;
    }
    let value = if exponent.is_empty() && whole_digits > 0 && fraction.bytes().all(|digit| digit == b'0') {
        let integer = std::str::from_utf8(&digits).ok()?.parse().ok()?;
        (i64::MIN.into()..=u64::MAX.into()).contains(&integer).then_some(Number::Integer(integer))?
    } else {
        // `12E3` is as likely a part number; spreadsheets write `1.2E+04`.
        if exponent.starts_with('E') && fraction.is_empty() && !exponent.contains(['+', '-']) {
            return None;
        }
        digits.push(b'.');
        digits.extend_from_slice(fraction.as_bytes());
        digits.extend_from_slice(exponent.as_bytes());
        simplest(Number::parse(&digits).ok()?)
    };
    let is_address =
        (separator == '.' && separators == 3) || (separator == ' ' && whole_digits >= PHONE_DIGITS);
    Some(Reading { value, looks_like_code: is_bare && (is_address || sign == Sign::Accounting) })
}

/// `-$5` as `-5`; nothing if there is no currency sign.
pub fn without_currency(text: &str) -> Option<String> {
    let (before, after) = text.split_once(['$', '€', '£', '¥', '₹', '₩', '₽', '₺'])?;
    Some([before.trim(), after.trim()].concat())
}

pub fn simplest(number: Number) -> Number {
    number.as_whole().filter(|whole| whole.abs() < 1 << f64::MANTISSA_DIGITS).map_or(number, Number::Integer)
}

pub fn approximate(number: Number) -> f64 {
    number.to_f64()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    None,
    Plus,
    Minus,
    /// Brackets around the number, or a minus behind it.
    Accounting,
}

fn split_sign(text: &str) -> (Sign, &str) {
    match text.as_bytes() {
        [b'-', ..] => (Sign::Minus, &text[1..]),
        [b'+', ..] => (Sign::Plus, &text[1..]),
        [b'(', .., b')'] => (Sign::Accounting, &text[1..text.len() - 1]),
        [.., b'-'] => (Sign::Accounting, &text[..text.len() - 1]),
        _ => text.strip_prefix('\u{2212}').map_or((Sign::None, text), |rest| (Sign::Minus, rest)),
    }
}

pub fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Copies the digits before the mark. Gives what follows, and the thousands separator with its count.
fn read_whole_part<'a>(
    text: &'a str,
    mark: Mark,
    digits: &mut impl Extend<u8>,
) -> Option<(&'a str, char, usize)> {
    let (first, mut rest) = split_digits(text);
    digits.extend(first.bytes());
    let separator = rest.chars().next().filter(|separator| match separator {
        ',' => mark == Mark::Point,
        '.' => mark == Mark::Comma,
        other => matches!(other, ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}' | '\'' | '\u{2019}'),
    });
    let Some(separator) = separator else {
        return (first.len() < 2 || !first.starts_with('0')).then_some((rest, '_', 0));
    };
    let (mut count, mut last_length) = (0, 0);
    while let Some(after) = rest.strip_prefix(separator) {
        let group;
        (group, rest) = split_digits(after);
        // India groups by twos above the thousands: 12,34,567.
        if group.len() != 3 && (group.len(), separator) != (2, ',') {
            return None;
        }
        digits.extend(group.bytes());
        (count, last_length) = (count + 1, group.len());
    }
    (last_length == 3 && (1..=3).contains(&first.len()) && !first.starts_with('0'))
        .then_some((rest, separator, count))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn both(text: &str) -> [String; 2] {
        [Mark::Point, Mark::Comma].map(|mark| {
            let mut json = Vec::new();
            read(text, mark).inspect(|reading| reading.value.write(&mut json));
            String::from_utf8(json).unwrap()
        })
    }

    #[test]
    fn reads_each_spelling_under_the_marks_that_allow_it() {
        for (text, point, comma) in [
            ("-12", "-12", "-12"),
            ("12.50", "12.5", ""),
            ("12,0", "", "12"),
            ("1.234", "1.234", "1234"),
            ("0,234", "", "0.234"),
            (".5", "0.5", ""),
            ("1,234,567.5", "1234567.5", ""),
            ("12,34,567", "1234567", ""),
            ("1.234,5", "", "1234.5"),
            ("1\u{a0}234,5", "", "1234.5"),
            ("1'234.5", "1234.5", ""),
            ("\u{2212}3", "-3", "-3"),
            ("(3.5)", "-3.5", ""),
            ("3-", "-3", "-3"),
            ("1.25E+02", "125", ""),
            ("1e-3", "0.001", "0.001"),
            ("18446744073709551615", "18446744073709551615", "18446744073709551615"),
            ("9007199254740993.0", "9007199254740993", ""),
            ("1.5777777777770001", "1.5777777777770001", ""),
        ] {
            assert_eq!(both(text), [point, comma], "{text}");
        }
    }

    #[test]
    fn leaves_alone_what_a_number_would_not_give_back() {
        let texts = [
            "007",
            "00.5",
            "+351210000000",
            "18446744073709551616",
            "12E3",
            "1e999",
            "1e-999",
            "5.",
            "1,2,3",
        ];
        for text in
            texts.into_iter().chain(["-", ".", "()", "NaN", "inf", "1e", "1.2.3", "1 2", "0x1f", "1.5x"])
        {
            assert_eq!(both(text), ["", ""], "{text}");
            assert_eq!(read_plain(text), None, "{text}");
        }
    }
}
