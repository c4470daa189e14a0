//! Decimals by their plainest definition, to hold the engine's against.

use std::cmp::Ordering;
use std::ops::Add;

use num_bigint::BigInt;

/// A coefficient with no zero at its end, and a power of ten.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decimal(BigInt, i64);

impl Decimal {
    pub fn of(text: &str) -> Self {
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
        // Only a zero is let in with a power too long to read.
        Self::new(
            mantissa.replace('.', "").parse().unwrap(),
            power.parse::<i32>().map_or(0, i64::from) - places,
        )
    }

    fn new(mut coefficient: BigInt, mut power: i64) -> Self {
        if coefficient == BigInt::ZERO {
            return Self::default();
        }
        while &coefficient % 10 == BigInt::ZERO {
            (coefficient, power) = (coefficient / 10, power + 1);
        }
        Self(coefficient, power)
    }

    pub fn to_json(&self) -> serde_json::Value {
        format!("{}e{}", self.0, self.1).parse().unwrap()
    }

    fn coefficient_at(&self, power: i64) -> BigInt {
        &self.0 * BigInt::from(10).pow((self.1 - power) as u32)
    }
}

impl Add for Decimal {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let power = self.1.min(other.1);
        Self::new(self.coefficient_at(power) + other.coefficient_at(power), power)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let power = self.1.min(other.1);
        self.coefficient_at(power).cmp(&other.coefficient_at(power))
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
