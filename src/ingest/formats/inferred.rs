//! What a load found out about its file, and holds the source's next load to.
//!
//! Were each release judged alone, one odd cell would turn a column of numbers into text, and so change every row.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::dates::Order;
use super::numbers::Mark;
use crate::error::{Error, Result};
use crate::limits;

/// The names of columns that have gone are remembered until all names together take this much.
const NAMES_BYTES: usize = 1 << 20;

/// What a column's values are, however a file spells them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    Text,
    Boolean,
    Number,
    Date,
}

impl ValueType {
    /// As `--types` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Boolean => "boolean",
            Self::Number => "number",
            Self::Date => "date",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Boolean => "booleans",
            Self::Number => "numbers",
            Self::Date => "dates",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inferred {
    /// By column. One that has had no value yet has no type.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, ValueType>,
    /// The sign of each column of amounts.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub currencies: BTreeMap<String, String>,
    /// The decimal mark of each column of numbers, and the order of each column of dates, that has needed one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub marks: BTreeMap<String, Mark>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub orders: BTreeMap<String, Order>,
    /// Where a JSON file of objects has its rows, as `--rows` would say it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<String>,
}

impl Inferred {
    /// Empty text stands for nothing inferred.
    pub fn parse(json: &[u8]) -> Result<Self> {
        if json.is_empty() {
            Ok(Self::default())
        } else {
            serde_json::from_slice(json).map_err(Error::internal)
        }
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        if *self == Self::default() {
            Ok(Vec::new())
        } else {
            serde_json::to_vec(self).map_err(Error::internal)
        }
    }

    /// Adds the columns that this file lacks or leaves empty, since they may come back.
    pub fn inherit(&mut self, earlier: &Self) {
        let mut names_bytes: usize = self.types.keys().map(String::len).sum();
        for (name, value_type) in &earlier.types {
            if !self.types.contains_key(name)
                && self.types.len() < limits::COLUMNS
                && names_bytes < NAMES_BYTES
            {
                names_bytes += name.len();
                self.types.insert(name.clone(), *value_type);
            }
        }
        let is = |wanted: ValueType| {
            let types = &self.types;
            move |name: &str| types.get(name) == Some(&wanted)
        };
        carry_over(&earlier.currencies, &mut self.currencies, is(ValueType::Number));
        carry_over(&earlier.marks, &mut self.marks, is(ValueType::Number));
        carry_over(&earlier.orders, &mut self.orders, is(ValueType::Date));
    }
}

fn carry_over<T: Clone>(
    earlier: &BTreeMap<String, T>,
    own: &mut BTreeMap<String, T>,
    applies: impl Fn(&str) -> bool,
) {
    for (name, value) in earlier.iter().filter(|(name, _)| applies(name)) {
        own.entry(name.clone()).or_insert_with(|| value.clone());
    }
}
