//! `where`: conditions on properties, tested on the stored bytes.

mod parse;

use std::cmp::Ordering;

pub use parse::Patterns;

use super::path::{Path, Subject};
use crate::interrupt::Interrupt;
use crate::json::{Json, Kind};

const OPERAND_BYTES_PER_PASS: usize = 64;
/// Keeps the estimate for nested filters from overflowing. No inline read affords this many.
const MOST_PASSES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    /// Holds if the test does for any value that the path reaches.
    Field(Path, Test),
}

impl Default for Filter {
    fn default() -> Self {
        Self::All(Vec::new())
    }
}

#[derive(Clone, Debug)]
pub enum Test {
    /// Canonical values, in order.
    OneOf(Vec<Vec<u8>>),
    Compares(Comparison),
    Matches(regex::bytes::Regex),
    Exists,
    HasSize(usize),
    /// Some element of an array passes the filter, as a value.
    HasElement(Box<Filter>),
    /// Some object in an array passes the filter.
    HasObject(Box<Filter>),
}

/// Only values of the operand's own kind compare with it.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub operand: Vec<u8>,
    /// On which side of the operand a value must lie.
    pub side: Ordering,
    pub or_equal: bool,
}

impl Filter {
    /// The answer means nothing once `interrupt` is raised: one row can take long under a vast filter.
    #[inline]
    pub fn matches(&self, subject: Subject<'_>, interrupt: &Interrupt) -> bool {
        match self {
            Self::All(filters) => filters.iter().all(|filter| filter.matches(subject, interrupt)),
            Self::Any(filters) => filters.iter().any(|filter| filter.matches(subject, interrupt)),
            Self::Not(filter) => !filter.matches(subject, interrupt),
            Self::Field(..) if interrupt.is_raised() => false,
            Self::Field(path, test) => {
                // An element under `$elemMatch` has the empty path, and is not looked into.
                let looks_inside = !path.steps().is_empty();
                path.any(subject, &mut |value| test.holds(value, looks_inside, interrupt))
            }
        }
    }

    /// At worst, testing a row costs about as much as reading it this many times.
    pub fn passes(&self) -> usize {
        match self {
            Self::All(filters) | Self::Any(filters) => filters.iter().map(Self::passes).sum(),
            Self::Not(filter) => filter.passes(),
            Self::Field(path, test) => test.passes() << path.numbers(),
        }
    }

    /// Gives the tests that every match must pass.
    pub fn each_required<'f>(&'f self, each: &mut impl FnMut(&'f Path, &'f Test)) {
        match self {
            Self::All(filters) => filters.iter().for_each(|filter| filter.each_required(each)),
            Self::Field(path, test) => each(path, test),
            Self::Any(_) | Self::Not(_) => {}
        }
    }

    pub fn accepts_everything(&self) -> bool {
        matches!(self, Self::All(filters) if filters.is_empty())
    }
}

impl Test {
    fn passes(&self) -> usize {
        // An operand is gone through again for each element of an array.
        let of_operand = |operand: &Vec<u8>| 1 + operand.len() / OPERAND_BYTES_PER_PASS;
        match self {
            Self::OneOf(operands) => operands.iter().map(of_operand).max().unwrap_or(1),
            Self::Compares(comparison) => of_operand(&comparison.operand),
            Self::HasElement(filter) | Self::HasObject(filter) => filter.passes().clamp(1, MOST_PASSES),
            Self::Matches(_) | Self::Exists | Self::HasSize(_) => 1,
        }
    }

    #[inline]
    fn holds(&self, found: Option<Json<'_>>, looks_inside: bool, interrupt: &Interrupt) -> bool {
        let value = found.unwrap_or(Json::NULL);
        let passes = |filter: &Filter, element| filter.matches(Subject::Value(element), interrupt);
        match self {
            Self::Exists => found.is_some(),
            Self::HasSize(size) => value.kind() == Kind::Array && value.elements().count() == *size,
            Self::HasElement(filter) => value.elements().any(|element| passes(filter, element)),
            Self::HasObject(filter) => {
                value.elements().any(|element| element.kind() == Kind::Object && passes(filter, element))
            }
            _ => {
                let holds = |value| !interrupt.is_raised() && self.holds_for_value(value);
                holds(value) || looks_inside && value.elements().any(holds)
            }
        }
    }

    #[inline]
    fn holds_for_value(&self, value: Json<'_>) -> bool {
        match self {
            Self::OneOf(operands) => match &operands[..] {
                [only] => value.equals(Json(only)),
                _ => operands.binary_search_by(|operand| Json(operand).compare(value)).is_ok(),
            },
            Self::Compares(Comparison { operand, side, or_equal })
                if value.kind() == Json(operand).kind() =>
            {
                let order = value.compare(Json(operand));
                order == *side || *or_equal && order.is_eq()
            }
            Self::Matches(pattern) => value.as_utf8().is_some_and(|text| pattern.is_match(&text)),
            _ => false,
        }
    }
}
