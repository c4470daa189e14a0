//! The aggregate functions, such as `$sum` and `$min`. Each gives the same answer in whatever order its rows come,
//! so a scan can be split among threads or passes.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use foldhash::HashSet;
use sha2::{Digest, Sha256};

use super::sum::Sum;
use super::tally::Tally;
use crate::error::{Error, Result};
use crate::json::{Json, Kind, Number, fields};
use crate::query::path::{Path, Subject};

const FUNCTIONS: &[&str] = &["$count", "$sum", "$avg", "$min", "$max", "$countDistinct"];
/// With the hash table's slack.
const DISTINCT_VALUE_BYTES: usize = 32;

pub struct Metric {
    empty: Accumulator,
    path: Path,
}

#[derive(Clone)]
pub enum Accumulator {
    Count(u64),
    Sum(Sum, Tally),
    Average(Sum, Tally),
    /// The value so far that lies furthest on this side.
    Extreme(Ordering, Option<Vec<u8>>),
    Distinct {
        earlier_passes: usize,
        digests: HashSet<u128>,
    },
}

impl Metric {
    pub fn read(json: Json<'_>) -> Result<Self> {
        let mut members = fields::expect(json, Kind::Object)?.named_members();
        let (Some((function, operand)), None) = (members.next(), members.next()) else {
            return Err(Error::input(r#"a metric is one function, such as {"$avg": "age"}"#));
        };
        let read = || {
            let empty = match &*function {
                "$count" if operand.0 == b"{}" => {
                    return Ok(Self { empty: Accumulator::Count(0), path: Path::default() });
                }
                "$count" => return Err(Error::input("$count takes {}")),
                "$sum" => Accumulator::Sum(Sum::default(), Tally::default()),
                "$avg" => Accumulator::Average(Sum::default(), Tally::default()),
                "$min" => Accumulator::Extreme(Ordering::Less, None),
                "$max" => Accumulator::Extreme(Ordering::Greater, None),
                "$countDistinct" => Accumulator::Distinct { earlier_passes: 0, digests: HashSet::default() },
                _ => return Err(fields::unknown("function", &function, FUNCTIONS)),
            };
            if operand.0.starts_with(b"\"$") {
                return Err(Error::input("a metric names its field without a dollar sign")
                    .guidance(r"If the name itself starts with one, write \\$."));
            }
            Ok(Self { empty, path: Path::read(operand)? })
        };
        read().map_err(|error| error.under(&function))
    }

    pub fn start(&self) -> Accumulator {
        self.empty.clone()
    }
}

impl Accumulator {
    /// Takes in a row, and gives the bytes that this added. Distinct values count only within `share`,
    /// and all else only in the pass whose share starts at zero.
    #[inline]
    pub fn add(&mut self, metric: &Metric, row: Subject<'_>, share: &RangeInclusive<u64>) -> usize {
        if *share.start() > 0 && !matches!(self, Self::Distinct { .. }) {
            return 0;
        }
        if let Self::Count(count) = self {
            *count += 1;
            return 0;
        }
        let value = metric.path.value(row);
        match (self, Json(&value)) {
            (Self::Count(_), _) | (_, Json::NULL) => {}
            (Self::Sum(sum, tally) | Self::Average(sum, tally), value) => match value.as_number() {
                Some(number) => {
                    tally.has_numbers = true;
                    return sum.add(number);
                }
                None => tally.leave_out(value.kind()),
            },
            (Self::Extreme(side, extreme), value) => return offer(*side, extreme, value),
            (Self::Distinct { digests, .. }, value) => {
                let digest = u128::from_le_bytes(
                    Sha256::digest(value.sort_key()).first_chunk().copied().unwrap_or_default(),
                );
                if share.contains(&(digest as u64)) && digests.insert(digest) {
                    return DISTINCT_VALUE_BYTES;
                }
            }
        }
        0
    }

    /// Takes in the same metric of other rows, from the first pass.
    pub fn join(&mut self, other: Self) {
        match (self, other) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (
                Self::Sum(sum, tally) | Self::Average(sum, tally),
                Self::Sum(more, met) | Self::Average(more, met),
            ) => {
                sum.join(more);
                tally.join(met);
            }
            (Self::Extreme(side, extreme), Self::Extreme(_, Some(value))) => {
                _ = offer(*side, extreme, Json(&value))
            }
            (Self::Distinct { digests, .. }, Self::Distinct { digests: more, .. }) => digests.extend(more),
            _ => {}
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Sum(sum, _) | Self::Average(sum, _) => sum.bytes(),
                Self::Extreme(_, Some(value)) => value.len(),
                Self::Distinct { digests, .. } => digests.len() * DISTINCT_VALUE_BYTES,
                _ => 0,
            }
    }

    /// Whether a narrower share would free memory worth another pass.
    pub fn can_shrink(&self) -> bool {
        matches!(self, Self::Distinct { digests, .. } if digests.len() > 8)
    }

    pub fn keep(&mut self, share: &RangeInclusive<u64>) {
        if let Self::Distinct { digests, .. } = self {
            digests.retain(|digest| share.contains(&(*digest as u64)));
        }
    }

    pub fn end_pass(&mut self) {
        if let Self::Distinct { earlier_passes, digests } = self {
            *earlier_passes += std::mem::take(digests).len();
        }
    }

    pub fn tally(&self) -> Tally {
        if let Self::Sum(_, tally) | Self::Average(_, tally) = self { *tally } else { Tally::default() }
    }

    /// The metric as canonical JSON.
    pub fn finish(self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        match self {
            Self::Extreme(_, extreme) => out = extreme.unwrap_or(Json::NULL.0.to_vec()),
            Self::Count(count) => Number::Integer(count.into()).write(&mut out),
            Self::Distinct { earlier_passes, digests } => {
                Number::Integer((earlier_passes + digests.len()) as i128).write(&mut out)
            }
            Self::Sum(sum, _) => sum.write_total(&mut out)?,
            Self::Average(sum, _) => match sum.average().and_then(Number::from_f64) {
                Some(average) => average.write(&mut out),
                None => out.extend_from_slice(Json::NULL.0),
            },
        }
        Ok(out)
    }
}

/// Keeps `value` if it lies further on that side, and gives the bytes that this added.
#[inline]
fn offer(side: Ordering, extreme: &mut Option<Vec<u8>>, value: Json<'_>) -> usize {
    match (extreme.as_ref().map(|extreme| value.compare(Json(extreme))), extreme) {
        (Some(Ordering::Equal), Some(extreme)) => prefer_spelling(extreme, value.0),
        (Some(order), _) if order != side => {}
        (_, extreme) => {
            return value
                .0
                .len()
                .saturating_sub(extreme.replace(value.0.to_vec()).map_or(0, |old| old.len()));
        }
    }
    0
}

/// Of two spellings of one value, such as 1 and 1.0 or a time in two zones, always keeps the same.
#[inline]
pub fn prefer_spelling(kept: &mut Vec<u8>, other: &[u8]) {
    if Json(other).may_have_other_spellings() && (other.len(), other) < (kept.len(), kept) {
        *kept = other.to_vec();
    }
}
