//! JSON numbers, which are exact decimals.
//!
//! A double that a program sends arrives as its shortest decimal, and is that decimal from then on.

use std::ops::RangeInclusive;

use crate::error::Error;
use crate::limits::NUMBER_DIGITS;

/// Where the decimal point may lie, counted from the first digit, in a number that a double surely reaches.
const SAFE_POINTS: RangeInclusive<i32> = -322..=308;
/// A whole double is written with an exponent once it has more digits than this.
const PLAIN_DOUBLE_DIGITS: i32 = 16;
const MOST_DOUBLE_DIGITS: i32 = 17;

const POWERS_OF_TEN: [i128; NUMBER_DIGITS + 1] = {
    let (mut powers, mut at) = ([1; NUMBER_DIGITS + 1], 1);
    while at <= NUMBER_DIGITS {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

/// The two kinds differ only in how they are written: 1 equals 1.0.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// Written with no fraction or exponent.
    Integer(i128),
    /// `coefficient` × 10 ^ `exponent`.
    Decimal { coefficient: i128, exponent: i32 },
}

/// Why a text cannot be kept as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberFault {
    Malformed,
    TooManyDigits(usize),
    OutOfRange,
}

impl From<NumberFault> for Error {
    fn from(fault: NumberFault) -> Self {
        match fault {
            NumberFault::Malformed => Self::input("expected a number"),
            NumberFault::TooManyDigits(count) => Self::input(format!(
                "the number has {count} digits, and only {NUMBER_DIGITS} can be kept exactly"
            ))
            .guidance("Round it, or send it as a string."),
            NumberFault::OutOfRange => Self::input("the number lies beyond the range of a double")
                .guidance("Numbers other than 0 run from about 5e-324 to 1.8e308. Send it as a string."),
        }
    }
}

impl Number {
    /// Reads JSON's spelling, and also `007`, `.5` and `5.`. It never rounds.
    #[inline]
    pub fn parse(text: &[u8]) -> Result<Self, NumberFault> {
        let (sign, unsigned) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
        // Most numbers fit in 64 bits, and have no exponent.
        if unsigned.is_empty() || unsigned.len() > 19 {
            return Self::parse_any(sign, unsigned);
        }
        let (mut digits, mut point) = (0u64, None);
        for (at, byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
                b'.' if point.is_none() && at > 0 => point = Some(at as i32 + 1),
                _ => return Self::parse_any(sign, unsigned),
            }
        }
        let coefficient = sign * i128::from(digits);
        Ok(match point {
            None => Self::Integer(coefficient),
            Some(point) => Self::Decimal { coefficient, exponent: point - unsigned.len() as i32 },
        })
    }

    fn parse_any(sign: i128, text: &[u8]) -> Result<Self, NumberFault> {
        let (whole, rest) = split_digits(text);
        let is_integer = rest.is_empty();
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let power = match rest {
            _ if whole.is_empty() && fraction.is_empty() => None,
            [] => Some(0),
            [b'e' | b'E', power @ ..] => parse_power(power),
            _ => None,
        };
        let power = power.ok_or(NumberFault::Malformed)?;

        let digits = || whole.iter().chain(fraction);
        let (all, is_zero) = (whole.len() + fraction.len(), |digit: &&u8| **digit == b'0');
        let leading = digits().take_while(is_zero).count();
        let trailing = if is_integer { 0 } else { digits().rev().take_while(is_zero).count() };
        let count = all.saturating_sub(leading + trailing);
        if count > NUMBER_DIGITS {
            return Err(NumberFault::TooManyDigits(count));
        }
        let significant = digits().skip(leading).take(count);
        let coefficient = sign * significant.fold(0, |value, digit| value * 10 + i128::from(digit - b'0'));
        if is_integer {
            return Ok(Self::Integer(coefficient));
        }
        let exponent = if count == 0 { 0 } else { power + trailing as i64 - fraction.len() as i64 };
        let exponent = i16::try_from(exponent).map_err(|_| NumberFault::OutOfRange)?.into();
        let number = Self::Decimal { coefficient, exponent };
        // Every client can then turn it into a double, if only roughly.
        let is_in_range = SAFE_POINTS.contains(&(exponent + count as i32))
            || (f64::from_bits(1)..=f64::MAX).contains(&number.to_f64().abs());
        if is_in_range { Ok(number) } else { Err(NumberFault::OutOfRange) }
    }

    /// The shortest decimal that reads back as this double. `None` for NaN and the infinities.
    pub fn from_f64(double: f64) -> Option<Self> {
        Self::parse(zmij::Buffer::new().format(double).as_bytes()).ok()
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        let (coefficient, exponent) = self.parts();
        self.quick_quotient(1).unwrap_or_else(|| format!("{coefficient}e{exponent}").parse().unwrap_or(0.0))
    }

    /// The double nearest to this over `divisor`, if one division of exact doubles gives it.
    pub fn quick_quotient(self, divisor: u64) -> Option<f64> {
        let (coefficient, exponent) = self.parts();
        let exact =
            |whole: i128| (whole.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then_some(whole as i64 as f64);
        Some(exact(coefficient)? / exact(scaled(divisor.into(), -exponent)?)?)
    }

    /// The coefficient and the exponent.
    #[inline]
    pub fn parts(self) -> (i128, i32) {
        match self {
            Self::Integer(value) => (value, 0),
            Self::Decimal { coefficient, exponent } => (coefficient, exponent),
        }
    }

    /// The same, with no zero at the end of the coefficient.
    fn reduced(self) -> (i128, i32) {
        let (mut coefficient, mut exponent) = self.parts();
        while coefficient != 0 && coefficient % 10 == 0 {
            (coefficient, exponent) = (coefficient / 10, exponent + 1);
        }
        (coefficient, if coefficient == 0 { 0 } else { exponent })
    }

    /// The value, if it has no fraction and could be written as an integer.
    pub fn as_whole(self) -> Option<i128> {
        if let Self::Integer(value) = self {
            return Some(value);
        }
        let (coefficient, exponent) = self.reduced();
        scaled(coefficient, exponent).filter(|whole| whole.abs() < POWERS_OF_TEN[NUMBER_DIGITS])
    }

    /// The exact sum, unless it has far too many digits to keep.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        if let (Self::Integer(left), Self::Integer(right)) = (self, other) {
            return left.checked_add(right).map(Self::Integer);
        }
        let parts = [self, other].map(Self::reduced).into_iter().filter(|(coefficient, _)| *coefficient != 0);
        let exponent = parts.clone().map(|(_, exponent)| exponent).min().unwrap_or(0);
        let mut aligned = parts.map(|(coefficient, own)| scaled(coefficient, own - exponent));
        let coefficient = aligned.try_fold(0i128, |sum, part| sum.checked_add(part?))?;
        Some(Self::Decimal { coefficient, exponent })
    }

    /// Appends the canonical text.
    pub fn write(self, out: &mut Vec<u8>) {
        let (mut buffer, (coefficient, exponent)) = (itoa::Buffer::new(), self.parts());
        let text = match i64::try_from(coefficient) {
            Ok(short) => buffer.format(short),
            Err(_) => buffer.format(coefficient),
        };
        match self {
            Self::Integer(_) => out.extend_from_slice(text.as_bytes()),
            Self::Decimal { .. } => write_decimal(out, text, exponent),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts() || self.reduced() == other.reduced()
    }
}

impl Eq for Number {}

/// `value` × 10 ^ `places`, unless that overflows or `places` is negative.
#[inline]
pub fn scaled(value: i128, places: i32) -> Option<i128> {
    value.checked_mul(*POWERS_OF_TEN.get(usize::try_from(places).ok()?)?)
}

/// Appends the canonical text of a decimal whose coefficient, of any length, is given as text.
///
/// A decimal that a double could stand for is laid out as `serde_json` writes that double. Stored text has always been,
/// and a write is known to change nothing by its bytes.
pub fn write_decimal(out: &mut Vec<u8>, coefficient: &str, exponent: i32) {
    let unsigned = coefficient.trim_start_matches('-');
    let (digits, point) = (unsigned.trim_end_matches('0').as_bytes(), unsigned.len() as i32 + exponent);
    let Some((first, others)) = digits.split_first() else { return out.extend_from_slice(b"0.0") };
    out.extend_from_slice(&coefficient.as_bytes()[..coefficient.len() - unsigned.len()]);
    let count = digits.len() as i32;
    let most_plain =
        if count > MOST_DOUBLE_DIGITS { count.max(NUMBER_DIGITS as i32) } else { PLAIN_DOUBLE_DIGITS };
    let zeros = |count: i32| std::iter::repeat_n(b'0', count as usize);
    if (1..count).contains(&point) {
        let (whole, fraction) = digits.split_at(point as usize);
        [whole, b".", fraction].iter().for_each(|part| out.extend_from_slice(part));
    } else if (1..=most_plain).contains(&point) {
        out.extend(digits.iter().copied().chain(zeros(point - count)).chain(*b".0"));
    } else if (-4..=0).contains(&point) {
        out.extend(b"0.".iter().copied().chain(zeros(-point)).chain(digits.iter().copied()));
    } else {
        out.push(*first);
        out.extend(others.first().map(|_| b'.'));
        out.extend_from_slice(others);
        out.extend_from_slice(if point > 0 { b"e+" } else { b"e" });
        out.extend_from_slice(itoa::Buffer::new().format(point - 1).as_bytes());
    }
}

pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// What follows the `e`. A power that no number could have is lowered to another such.
pub(super) fn parse_power(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let add = |power: i64, byte: &u8| {
        byte.is_ascii_digit().then(|| (power * 10 + i64::from(byte - b'0')).min(1 << 48))
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty()).map(|power| sign * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str) -> Result<String, NumberFault> {
        let mut out = Vec::new();
        Number::parse(text.as_bytes())?.write(&mut out);
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn every_digit_is_kept() {
        for (text, canonical) in [
            ("1.000000000000000001", "1.000000000000000001"),
            ("-1234567890123456.780", "-1234567890123456.78"),
            ("99999999999999999999999999999999999999", "99999999999999999999999999999999999999"),
            ("0.12345678901234567890123456789012345678", "0.12345678901234567890123456789012345678"),
            ("18446744073709551616.00", "18446744073709551616.0"),
            ("1.234567890123456789E60", "1.234567890123456789e+60"),
            ("0.0000001234567890123456789", "1.234567890123456789e-7"),
            ("1.5000000000000000000000000000000000000000000000", "1.5"),
            ("12e2", "1200.0"),
            ("0e999999999999999999999", "0.0"),
            ("007", "7"),
            (".5", "0.5"),
        ] {
            assert_eq!(rewritten(text).as_deref(), Ok(canonical));
        }
    }

    #[test]
    fn what_cannot_be_kept_is_refused() {
        for text in [format!("1{}", "0".repeat(38)), format!("0.{}", "3".repeat(39))] {
            assert_eq!(rewritten(&text), Err(NumberFault::TooManyDigits(39)));
        }
        for text in ["1.8e308", "-1e309", "2e-324", "1e99999999999999999999", "1e-40000"] {
            assert_eq!(rewritten(text), Err(NumberFault::OutOfRange), "{text}");
        }
        for text in ["", "-", ".", "e5", "1e", "1e+", "1.2.3", "1x", "NaN", "--1"] {
            assert_eq!(rewritten(text), Err(NumberFault::Malformed), "{text}");
        }
    }

    #[test]
    fn a_double_keeps_its_value_and_the_spelling_that_it_is_stored_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let drawn = (0..20_000).flat_map(|_| {
            let near_one = f64::from(random.i32(-999..999)) * 10f64.powi(random.i32(-10..20));
            [f64::from_bits(random.u64(..)), near_one, near_one * random.f64()]
        });
        for double in drawn.chain([f64::MAX, f64::MIN, 5e-324]).filter(|double| double.abs() > 0.0) {
            let Some(number) = Number::from_f64(double) else {
                assert!(double.is_infinite());
                continue;
            };
            assert_eq!(number.to_f64(), double);
            let stored = serde_json::to_string(&double).unwrap();
            assert_eq!(rewritten(&stored), Ok(stored));
        }
    }
}
