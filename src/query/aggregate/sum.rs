//! Exact sums of decimals. Nothing is rounded, so the order of the rows cannot change them.

use std::collections::BTreeMap;

use num_bigint::BigInt;

use crate::error::{Error, Result};
use crate::json::{Number, scaled, write_decimal};

/// With its place in the map.
const WIDE_PART_BYTES: usize = 96;
/// An average is worked out to this many more places than its sum, far past those that decide its double.
const AVERAGE_PLACES: u32 = 80;

#[derive(Clone, Debug, Default)]
pub struct Sum {
    count: u64,
    has_decimals: bool,
    /// `coefficient` × 10 ^ `exponent` is the whole sum, for as long as 128 bits hold it.
    coefficient: i128,
    exponent: i32,
    /// The sums of the coefficients that did not fit there, by exponent.
    wide: BTreeMap<i32, BigInt>,
}

impl Sum {
    /// Gives the bytes of memory that this added.
    #[inline]
    pub fn add(&mut self, number: Number) -> usize {
        self.count += 1;
        self.has_decimals |= matches!(number, Number::Decimal { .. });
        self.add_parts(number.parts())
    }

    pub fn join(&mut self, other: Self) {
        self.count += other.count;
        self.has_decimals |= other.has_decimals;
        self.add_parts((other.coefficient, other.exponent));
        other.wide.into_iter().for_each(|(exponent, part)| *self.wide.entry(exponent).or_default() += part);
    }

    #[inline]
    fn add_parts(&mut self, (coefficient, exponent): (i128, i32)) -> usize {
        let aligned = match exponent - self.exponent {
            0 => Some((self.coefficient, coefficient)),
            places @ 1.. => Some(self.coefficient).zip(scaled(coefficient, places)),
            places => scaled(self.coefficient, -places).zip(Some(coefficient)),
        };
        if let Some(sum) = aligned.and_then(|(left, right)| left.checked_add(right)) {
            (self.coefficient, self.exponent) = (sum, self.exponent.min(exponent));
            return 0;
        }
        let bytes = self.bytes();
        *self.wide.entry(exponent).or_default() += coefficient;
        self.bytes() - bytes
    }

    pub fn bytes(&self) -> usize {
        self.wide.len() * WIDE_PART_BYTES
    }

    /// Appends the sum with all its digits, which can be more than a stored number may have.
    pub fn write_total(&self, out: &mut Vec<u8>) -> Result<()> {
        match self.narrow() {
            Some(total) => total.write(out),
            None if !self.has_decimals => out.extend_from_slice(self.total().0.to_string().as_bytes()),
            None => {
                let (coefficient, exponent) = self.total();
                if nearest_double(&coefficient, exponent).is_infinite() {
                    return Err(Error::input("a sum lies beyond the range of a double").under("aggregate"));
                }
                write_decimal(out, &coefficient.to_string(), exponent);
            }
        }
        Ok(())
    }

    /// The double nearest to the exact average. `None` of no numbers.
    pub fn average(&self) -> Option<f64> {
        let quick = || self.narrow()?.quick_quotient(self.count);
        let slow = || {
            let (coefficient, exponent) = self.total();
            let quotient = coefficient * BigInt::from(10).pow(AVERAGE_PLACES) / self.count;
            nearest_double(&quotient, exponent - AVERAGE_PLACES as i32)
        };
        (self.count > 0).then(|| quick().unwrap_or_else(slow))
    }

    fn narrow(&self) -> Option<Number> {
        let Self { coefficient, exponent, .. } = *self;
        let number = if self.has_decimals {
            Number::Decimal { coefficient, exponent }
        } else {
            Number::Integer(coefficient)
        };
        self.wide.is_empty().then_some(number)
    }

    fn total(&self) -> (BigInt, i32) {
        let least = self.wide.keys().copied().fold(self.exponent, i32::min);
        let aligned = |exponent: i32, part: &BigInt| part * BigInt::from(10).pow(exponent.abs_diff(least));
        let wide = self.wide.iter().map(|(exponent, part)| aligned(*exponent, part));
        (wide.sum::<BigInt>() + aligned(self.exponent, &self.coefficient.into()), least)
    }
}

fn nearest_double(coefficient: &BigInt, exponent: i32) -> f64 {
    format!("{coefficient}e{exponent}").parse().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(numbers: &[&str]) -> Sum {
        let mut sum = Sum::default();
        numbers.iter().for_each(|number| _ = sum.add(Number::parse(number.as_bytes()).unwrap()));
        sum
    }

    fn total(sum: &Sum) -> Result<String> {
        let mut out = Vec::new();
        sum.write_total(&mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn a_sum_is_exact_in_any_order_and_in_any_parts() {
        let nines = "9".repeat(38);
        let mut random = fastrand::Rng::with_seed(1);
        for (mut numbers, expected) in [
            (vec!["0.1", "0.2"], "0.3"),
            (vec!["0.5", "-0.5"], "0.0"),
            (vec!["1", "2.5", "0.5"], "4.0"),
            (vec!["9007199254740992", "1"], "9007199254740993"),
            (vec!["1e100", "1", "-1e100", "1e-100", "0.1", "0.2", "-1e-100"], "1.3"),
            (vec!["1e30", "1e-10"], "1000000000000000000000000000000.0000000001"),
            (vec![&nines, &nines, &nines], "299999999999999999999999999999999999997"),
            (vec!["1.7e308", "1.7e308", "-1.7e308"], "1.7e+308"),
        ] {
            for _ in 0..20 {
                random.shuffle(&mut numbers);
                let (first, second) = numbers.split_at(random.usize(..numbers.len()));
                let mut joined = sum(first);
                joined.join(sum(second));
                assert_eq!(total(&joined).unwrap(), expected);
            }
        }
    }

    #[test]
    fn an_average_is_rounded_once() {
        assert_eq!(sum(&["0.1", "0.1", "0.1"]).average(), Some(0.1));
        assert_eq!(sum(&["0.30000000000000004"; 7]).average(), Some(0.30000000000000004));
        assert_eq!(sum(&["1.7976931348623157e308"; 3]).average(), Some(f64::MAX));
        assert_eq!(sum(&["1", "0", "0"]).average(), Some(1.0 / 3.0));
        assert_eq!(sum(&[]).average(), None);
    }

    #[test]
    fn refuses_to_overflow() {
        assert!(total(&sum(&["1.7e308", "1.7e308"])).is_err());
    }
}
