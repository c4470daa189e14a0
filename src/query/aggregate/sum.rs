//! Sums with no rounding until the end, so that the order of the rows cannot change them.

use crate::error::{Error, Result};
use crate::json::Number;

#[derive(Clone, Debug, Default)]
pub struct Sum {
    count: u64,
    integers: i128,
    /// Doubles that share no bits, smallest first, whose exact sum is that of the doubles added.
    partials: Vec<f64>,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, number: Number) {
        self.count += 1;
        match number {
            Number::Integer(value) => self.integers += value,
            Number::Double(value) => self.add_double(value),
        }
    }

    pub fn join(&mut self, other: Self) {
        self.count += other.count;
        self.integers += other.integers;
        other.partials.into_iter().for_each(|partial| self.add_double(partial));
    }

    /// Shewchuk's expansion: each addition keeps its rounding error as a partial.
    fn add_double(&mut self, mut value: f64) {
        self.partials.retain_mut(|partial| {
            (value, *partial) = two_sum(value, *partial);
            *partial != 0.0 && value.is_finite()
        });
        self.partials.push(value);
    }

    pub fn total(self) -> Result<Number> {
        if self.partials.is_empty() {
            Ok(Number::Integer(self.integers))
        } else {
            self.rounded().map(Number::Double)
        }
    }

    pub fn average(self) -> Result<Option<f64>> {
        let count = self.count as f64;
        (self.count > 0).then(|| Ok(self.rounded()? / count)).transpose()
    }

    fn rounded(mut self) -> Result<f64> {
        while self.integers != 0 {
            let part = self.integers as f64;
            self.integers -= part as i128;
            self.add_double(part);
        }
        let (mut total, mut error) = (0.0, 0.0);
        while error == 0.0
            && let Some(partial) = self.partials.pop()
        {
            (total, error) = two_sum(total, partial);
        }
        // An error of exactly half a unit was rounded to even, but smaller partials may tip it over.
        let tipped = total + 2.0 * error;
        if self.partials.last().is_some_and(|rest| rest.signum() == error.signum())
            && tipped - total == 2.0 * error
        {
            total = tipped;
        }
        if total.is_finite() {
            Ok(total)
        } else {
            Err(Error::input("a sum lies beyond the range of a double").under("aggregate"))
        }
    }
}

/// The rounded sum, and what the rounding lost.
fn two_sum(left: f64, right: f64) -> (f64, f64) {
    let sum = left + right;
    let right_kept = sum - left;
    (sum, (left - (sum - right_kept)) + (right - right_kept))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn total(numbers: &[Number]) -> Result<Number> {
        let mut sum = Sum::default();
        numbers.iter().for_each(|number| sum.add(*number));
        sum.total()
    }

    #[test]
    fn the_order_does_not_matter() {
        let mut numbers = [1e100, 1.0, -1e100, 1e-100, 0.1, 0.2].map(Number::Double).to_vec();
        numbers.push(Number::Integer(2));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            random.shuffle(&mut numbers);
            assert_eq!(total(&numbers).unwrap(), Number::Double(3.3));
        }
    }

    #[test]
    fn rounds_once() {
        let numbers = [2f64.powi(53), 1.0, 1e-20].map(Number::Double);
        assert_eq!(total(&numbers).unwrap(), Number::Integer((1 << 53) + 2));
        assert_eq!(total(&[1 << 53, 1].map(Number::Integer)).unwrap(), Number::Integer((1 << 53) + 1));
    }

    #[test]
    fn refuses_to_overflow() {
        assert!(total(&[f64::MAX, f64::MAX, 1.0].map(Number::Double)).is_err());
    }
}
