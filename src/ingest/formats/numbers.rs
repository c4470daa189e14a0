//! Numbers as people write them: `1,234.5`, `1.234,5`, `1 234,5`, `(12)`, `$5`, `１２`.
//!
//! Digits that a number would not give back are no number: `007`, `+351210000000`, or more than 38 of them.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::json::Number;

/// What stands between the whole part and the fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Point,
    Comma,
}

pub const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// A whole number is an integer however it was spelled.
    pub value: Number,
    /// It could as well be a phone number, an IP address or a footnote.
    pub looks_like_code: bool,
    /// As written, with any zeros at the end. 0 if there is an exponent.
    pub fraction_digits: usize,
}

const LONGEST_BYTES: usize = 96;
const PHONE_DIGITS: usize = 7;
/// The currency signs that are written with letters.
const SPELLED_CURRENCIES: [&str; 7] = ["zł", "Kč", "kr.", "kr", "円", "元", "원"];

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
    match text.as_bytes() {
        [b'A'..=b'Z', b'$', ..] | [b'A'..=b'Z', _, b'$', ..] | [b'k', b'r', ..] => true,
        [b'A'..=b'Z' | b'a'..=b'z', ..] | [_, _, _, _, b'-', _, _, b'-', ..] => false,
        // The blocks of other alphabets that have no currency sign in them.
        [0xc3..=0xd5 | 0xd7..=0xdf | 0xe3..=0xee, ..] => false,
        _ => true,
    }
}

#[inline]
pub fn read(text: &str, mark: Mark) -> Option<Reading> {
    match (read_plain_fraction(text), mark) {
        (Some(reading), Mark::Point) => Some(reading),
        // Only before three digits could the point separate thousands.
        (Some(reading), Mark::Comma) if reading.fraction_digits != 3 || text.starts_with('0') => None,
        _ => read_any(text, mark),
    }
}

/// A short cut for `12.5` and `-0.25`.
#[inline]
fn read_plain_fraction(text: &str) -> Option<Reading> {
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, rest) = split_digits(unsigned);
    let fraction = rest.strip_prefix('.').filter(|fraction| !fraction.is_empty() && unsigned.len() < 19)?;
    let add = |value: u64, byte: u8| byte.is_ascii_digit().then(|| value * 10 + u64::from(byte - b'0'));
    let whole = read_plain(whole)?;
    let coefficient = sign * i128::from(fraction.bytes().try_fold(whole, add)?);
    let value = match fraction.bytes().all(|digit| digit == b'0') {
        true => Number::Integer(sign * i128::from(whole)),
        false => Number::Decimal { coefficient, exponent: -(fraction.len() as i32) },
    };
    Some(Reading { value, looks_like_code: false, fraction_digits: fraction.len() })
}

fn read_any(text: &str, mark: Mark) -> Option<Reading> {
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
    // `12E3` is as likely a part number; spreadsheets write `1.2E+04`.
    if exponent.starts_with('E') && fraction.is_empty() && !exponent.contains(['+', '-']) {
        return None;
    }
    if !exponent.is_empty() && !exponent.starts_with(['e', 'E']) {
        return None;
    }
    if whole_digits == 0 {
        digits.push(b'0');
    }
    if fraction.bytes().any(|digit| digit != b'0') {
        digits.push(b'.');
        digits.extend_from_slice(fraction.as_bytes());
    }
    digits.extend_from_slice(exponent.as_bytes());
    let value = Number::parse(&digits).ok()?;
    let (value, fraction_digits) =
        if exponent.is_empty() { (value, fraction.len()) } else { (simplest(value), 0) };
    let is_address =
        (separator == '.' && separators == 3) || (separator == ' ' && whole_digits >= PHONE_DIGITS);
    Some(Reading {
        value,
        looks_like_code: is_bare && (is_address || sign == Sign::Accounting),
        fraction_digits,
    })
}

/// As [`read`], for a cell that may also have a currency sign or full-width digits.
#[inline]
pub fn read_amount(text: &str, mark: Mark) -> Option<Number> {
    read(text, mark).or_else(|| read(&undressed(text)?.0, mark)).map(|reading| reading.value)
}

/// `-$5` as `-5` and `$`, and `１２` as `12`. Nothing if there is neither a currency sign nor a full-width digit.
pub fn undressed(text: &str) -> Option<(String, Option<String>)> {
    let is_wide_digit = |bytes: &[u8; 3]| matches!(bytes, [0xef, 0xbc, 0x90..=0x99]);
    let is_wide = text.len() <= 3 * LONGEST_BYTES
        && text.starts_with(|first| matches!(first, '\u{ff01}'..='\u{ffe6}' | '¥' | '$' | '-' | '\u{2212}'))
        && text.as_bytes().array_windows().any(is_wide_digit);
    if !is_wide {
        return without_currency(text).map(|(digits, sign)| (digits, Some(sign)));
    }
    let narrow = String::from_iter(text.chars().map(narrowed));
    Some(without_currency(&narrow).map_or((narrow, None), |(digits, sign)| (digits, Some(sign))))
}

/// Not NFKC, which would also make `10³` into `103`.
fn narrowed(letter: char) -> char {
    match letter {
        '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(letter) - 0xfee0) as u8),
        '￡' => '£',
        '￥' => '¥',
        '￦' => '₩',
        _ => letter,
    }
}

/// The text less a currency sign at the start or the end of its digits, and that sign.
pub fn without_currency(text: &str) -> Option<(String, String)> {
    // Rules out most text in one pass.
    if text.bytes().all(|byte| byte.is_ascii() && byte != b'$' && byte != b'k') {
        return None;
    }
    let is_sign = |letter: char| {
        matches!(letter, '$' | '¢'..='¥' | '\u{20a0}'..='\u{20c0}') || "֏৳฿៛＄￡￥￦".contains(letter)
    };
    let is_around = |letter: char| matches!(letter, '-' | '+' | '\u{2212}' | '(' | ')' | ' ' | '\u{a0}');
    let from_core = text.trim_start_matches(is_around);
    let (start, core) = (text.len() - from_core.len(), from_core.trim_end_matches(is_around));
    // `R$` and `US$` are other currencies than `$`.
    let letters = core.bytes().take(2).take_while(u8::is_ascii_uppercase).count();
    let (at, length) = if letters > 0 && core[letters..].starts_with('$') {
        (0, letters + 1)
    } else if let Some(first) = core.chars().next().filter(|first| is_sign(*first)) {
        (0, first.len_utf8())
    } else if let Some(last) = core.chars().next_back().filter(|last| is_sign(*last)) {
        (core.len() - last.len_utf8(), last.len_utf8())
    } else {
        SPELLED_CURRENCIES.iter().find_map(|sign| match core.strip_suffix(sign) {
            Some(before) => Some((before.len(), sign.len())),
            None => (sign.starts_with("kr") && core.starts_with(sign)).then_some((0, sign.len())),
        })?
    };
    let (before, sign, after) = (&text[..start + at], &core[at..at + length], &text[start + at + length..]);
    Some(([before.trim(), after.trim()].concat(), sign.chars().map(narrowed).collect()))
}

/// Quicker than the nearest double, and near enough to tell a total.
#[inline]
pub fn approximate(number: Number) -> f64 {
    let (coefficient, exponent) = number.parts();
    i64::try_from(coefficient).map_or_else(|_| coefficient as f64, |short| short as f64)
        * 10f64.powi(exponent)
}

/// `1.25E+02` as the integer 125.
pub fn simplest(number: Number) -> Number {
    number.as_whole().filter(|whole| whole.abs() < 1 << f64::MANTISSA_DIGITS).map_or(number, Number::Integer)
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

    #[test]
    fn the_short_cut_for_fractions_reads_as_the_long_way_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let letters =
                (0..random.usize(1..21)).map(|_| char::from(random.choice(*b"0000123456789..-,").unwrap()));
            let text = String::from_iter(Vec::from_iter(letters));
            for mark in MARKS {
                assert_eq!(
                    format!("{:?}", read(&text, mark)),
                    format!("{:?}", read_any(&text, mark)),
                    "{text}"
                );
            }
        }
    }

    fn both(text: &str) -> [String; 2] {
        [Mark::Point, Mark::Comma].map(|mark| {
            let mut json = Vec::new();
            read_amount(text, mark).inspect(|number| number.write(&mut json));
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
            ("18,446,744,073,709,551,616", "18446744073709551616", ""),
            ("1.234.567.890.123.456,780", "", "1234567890123456.78"),
            ("1.0000000000000000000000000000000000001", "1.0000000000000000000000000000000000001", ""),
            ("-$1,234.50", "-1234.5", ""),
            ("$ (5.00)", "-5", ""),
            ("(R$ 5)", "-5", "-5"),
            ("-1.234,5\u{a0}€", "", "-1234.5"),
            ("12,50 zł", "", "12.5"),
            ("－１，２３４．５", "-1234.5", ""),
            ("￥１２０", "120", "120"),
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
            "100000000000000000000000000000000000000",
            "1.00000000000000000000000000000000000001",
            "1$50",
            "$5€",
            "$",
            "００７",
            "１０³",
            "5.5.",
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
