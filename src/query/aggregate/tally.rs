//! What `$sum` and `$avg` met that was no number, so that no total is short in silence.

use serde::{Deserialize, Serialize};
use telha_contracts::v1::LeftOut;

use crate::error::{Error, Result, quoted};
use crate::json::Kind;

/// Nulls count as no value at all.
const OTHER_KINDS: [Kind; 4] = [Kind::String, Kind::Object, Kind::Array, Kind::Boolean];

/// The values that one metric met, in one group or in all.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub has_numbers: bool,
    others: u64,
    /// A bit for the kind of each of the others.
    kinds: u8,
}

impl Tally {
    pub fn leave_out(&mut self, kind: Kind) {
        self.others += 1;
        self.kinds |= 1 << kind as u8;
    }

    pub fn join(&mut self, other: Self) {
        self.has_numbers |= other.has_numbers;
        self.others += other.others;
        self.kinds |= other.kinds;
    }

    pub fn is_complete(self) -> bool {
        self.others == 0
    }

    fn types(self) -> Vec<String> {
        let kinds = OTHER_KINDS.into_iter().filter(|kind| self.kinds & 1 << *kind as u8 != 0);
        kinds.map(|kind| kind.name().to_owned()).collect()
    }

    pub fn report(self, metric: &str) -> LeftOut {
        LeftOut { metric: metric.to_owned(), count: self.others, types: self.types() }
    }

    /// For the tally of all groups. Refuses a metric that met values but no number.
    pub fn check(self, metric: &str) -> Result<()> {
        if self.has_numbers || self.is_complete() {
            return Ok(());
        }
        let values = if self.others == 1 { "value" } else { "values" };
        let (name, count, types) = (quoted(metric), self.others, self.types().join(" or "));
        let refusal = Error::input(format!("{name} met no number, only {count} {values} of type {types}"));
        let guidance = match self.kinds & 1 << Kind::String as u8 {
            0 => "$sum and $avg take a path that leads to one number in each row.",
            _ => {
                "If those are numbers written as text, load their file with --types, or convert them in a migration."
            }
        };
        Err(refusal.guidance(guidance).under(metric).under("metrics").under("aggregate"))
    }
}
