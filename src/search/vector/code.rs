//! Cosine similarity, and scalar quantization. A *code* is a vector scaled and rounded to a byte for each dimension.
//! The index compares codes; margins say how far that can be from the exact cosine, which gives the final score.

use crate::graph::vectors;

/// Rounding moves each value evenly within a half either way, which is this much on average.
const ROUNDING_DEVIATION: f32 = 0.29;
const SAFE_DEVIATIONS: f32 = 4.0;
const LANES: usize = 8;

pub fn encode(values: impl Iterator<Item = f32> + Clone) -> Vec<i8> {
    let largest = values.clone().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    values.map(|value| (value / largest * 127.0 + 0.5f32.copysign(value)) as i8).collect()
}

pub fn length(code: &[i8]) -> f32 {
    (code.iter().map(|value| i32::from(*value).pow(2)).sum::<i32>() as f32).sqrt()
}

/// How far the cosine of two codes of these lengths may be from that of their vectors, if rounding is random.
pub fn likely_margin([left, right]: [f32; 2]) -> f32 {
    SAFE_DEVIATIONS * ROUNDING_DEVIATION * (left.powi(-2) + right.powi(-2)).sqrt()
}

/// The same, however the values were rounded.
pub fn sure_margin(lengths: [f32; 2], dimensions: usize) -> f32 {
    let moved = 0.5 * (dimensions as f32).sqrt();
    lengths.iter().map(|length| moved / (length - moved / 2.0)).sum()
}

/// A vector of length one, in doubles, so that no square of a finite value overflows or vanishes.
pub struct Direction(Vec<f64>);

impl Direction {
    pub fn of(values: &[f32]) -> Self {
        let length = values.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt();
        Self(values.iter().map(|value| f64::from(*value) / length).collect())
    }

    pub fn dimensions(&self) -> usize {
        self.0.len()
    }

    pub fn cosine(&self, stored: &[u8]) -> f64 {
        // Separate sums let the compiler use SIMD.
        let (mut products, mut squares) = ([0.0; LANES], [0.0; LANES]);
        let mut add = |own: &[f64], stored: &[u8]| {
            for (lane, (own, value)) in own.iter().zip(vectors::decode(stored).map(f64::from)).enumerate() {
                products[lane] += own * value;
                squares[lane] += value * value;
            }
        };
        let (own, own_rest) = self.0.as_chunks::<LANES>();
        let (stored, stored_rest) = stored.as_chunks::<{ LANES * size_of::<f32>() }>();
        own.iter().zip(stored).for_each(|(own, stored)| add(own, stored));
        add(own_rest, stored_rest);
        (products.iter().sum::<f64>() / squares.iter().sum::<f64>().sqrt()).clamp(-1.0, 1.0)
    }
}
