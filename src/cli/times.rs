//! Times as flags, spelled as they are in JSON.

use serde_json::Value;
use telha_contracts::v1::Interval;

use super::input::Object;
use super::output::{from_server, plain};
use crate::error::Result;
use crate::time::{self, Span, ValidTime};

/// The span of valid time that a write covers.
#[derive(Clone, Copy, clap::Args)]
pub struct SpanFlags {
    /// When it starts to be true: a date, RFC 3339 or microseconds [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse, allow_negative_numbers = true)]
    valid_from: Option<i64>,
    /// When it stops being true [default: never]
    #[arg(long, value_name = "TIME", value_parser = parse, allow_negative_numbers = true)]
    valid_until: Option<i64>,
}

/// The times at which a read looks.
#[derive(clap::Args)]
pub struct CoordinateFlags {
    /// What was true then: a date, RFC 3339 or microseconds [default: --at-tx-time, else now]
    #[arg(long, visible_alias = "at", value_name = "TIME", value_parser = parse, allow_negative_numbers = true)]
    at_valid_time: Option<i64>,
    /// As Telha knew it then [default: the last commit]
    #[arg(long, value_name = "TIME", value_parser = parse)]
    at_tx_time: Option<i64>,
    /// Only what its source had recorded by then
    #[arg(long, value_name = "TIME", value_parser = parse, allow_negative_numbers = true)]
    at_source_time: Option<i64>,
}

impl SpanFlags {
    /// None leaves it to the server, which starts the span at the commit.
    pub fn interval(self) -> Result<Option<Interval>> {
        match (self.valid_from, self.valid_until) {
            (None, None) => return Ok(None),
            (Some(start), Some(end)) => Span::new(ValidTime(start), ValidTime(end)).map(drop)?,
            _ => {}
        }
        Ok(Some(time::interval(self.valid_from, self.valid_until)))
    }
}

impl CoordinateFlags {
    pub fn apply(&self, query: &mut Object) {
        set(query, "atValidTime", self.at_valid_time);
        set(query, "atTxTime", self.at_tx_time);
        set(query, "atSourceTime", self.at_source_time);
    }
}

pub fn set(object: &mut Object, key: &str, micros: Option<i64>) {
    if let Some(micros) = micros {
        object.insert(key.into(), time::format_micros(micros).into());
    }
}

pub fn parse(text: &str) -> Result<i64, String> {
    time::parse_json(&text.parse::<i64>().map_or_else(|_| Value::from(text), Value::from))
        .map_err(|error| format!("{error}. {}", error.details().guidance.as_deref().unwrap_or_default()))
}

/// An optional field and its `before_epoch` companion.
pub fn optional_to_wire(micros: Option<i64>) -> (Option<u64>, u64) {
    let wire = micros.map(time::to_wire);
    (wire.map(|(since, _)| since), wire.map_or(0, |(_, before)| before))
}

/// A reply's `coordinate_json`, as the flags that repeat the read.
pub fn as_flags(coordinate_json: &[u8]) -> Result<String> {
    let coordinate: Object = from_server(coordinate_json)?;
    let keys = [("atValidTime", "valid"), ("atTxTime", "tx"), ("atSourceTime", "source")];
    let flag = |(key, kind)| Some(format!("--at-{kind}-time {}", plain(coordinate.get(key)?)));
    Ok(keys.into_iter().filter_map(flag).collect::<Vec<_>>().join(" "))
}
