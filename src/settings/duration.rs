//! Durations as people write them: `"30s"`, `"250ms"`, `"1h 30m"`. For `#[serde(with = "duration")]`.

use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, Serializer, de};

/// Far beyond any use, and short enough to add to any instant.
const LONGEST: Duration = Duration::from_hours(24 * 365);

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    text.trim()
        .parse::<SignedDuration>()
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or("expected a duration above zero and within a year, such as \"250ms\", \"30s\" or \"2h\"")
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    // A bare number has no unit, so it gets the same advice as any other wrong text.
    parse(&String::deserialize(deserializer).unwrap_or_default()).map_err(de::Error::custom)
}

pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    let signed = SignedDuration::try_from(*duration).map_err(serde::ser::Error::custom)?;
    serializer.collect_str(&format_args!("{signed:#}"))
}
