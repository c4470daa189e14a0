//! JSON numbers, compared by value.

use std::cmp::Ordering;

/// 1 equals 1.0, and 2⁵³ is less than 2⁵³ + 1.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Double(f64),
}

impl Number {
    #[inline]
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        // Most numbers are short whole ones.
        if text.len() < 19 && text.iter().all(u8::is_ascii_digit) {
            let value = text.iter().fold(0u64, |value, digit| value * 10 + u64::from(digit - b'0'));
            return Some(Self::Integer(value.into()));
        }
        let text = std::str::from_utf8(text).ok()?;
        if text.bytes().any(|byte| matches!(byte, b'.' | b'e')) {
            text.parse().ok().map(Self::Double)
        } else {
            text.parse().ok().map(Self::Integer)
        }
    }

    /// The value, if it has no fraction.
    pub fn as_whole(self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(value),
            Self::Double(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    /// The largest double that is not above this number, and how far below it that is.
    #[inline]
    pub(super) fn floor_and_excess(self) -> (f64, u16) {
        match self {
            // Adding zero makes -0.0 into 0.0.
            Self::Double(value) => (value + 0.0, 0),
            Self::Integer(value) if value.unsigned_abs() < 1 << 53 => (value as i64 as f64, 0),
            Self::Integer(value) => {
                let nearest = value as f64;
                let floor = if nearest as i128 > value { nearest.next_down() } else { nearest };
                (floor, (value - floor as i128) as u16)
            }
        }
    }
}

impl Ord for Number {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Self::Integer(left), Self::Integer(right)) = (self, other) {
            return left.cmp(right);
        }
        let (left, right) = (self.floor_and_excess(), other.floor_and_excess());
        left.0.total_cmp(&right.0).then(left.1.cmp(&right.1))
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}
