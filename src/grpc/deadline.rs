//! How long a call may take.

use std::time::Duration;

use http::HeaderMap;
use telha_contracts::Reason;

use crate::error::{Error, Result};
use crate::net::deadline_exceeded;

/// When a unary call will be cut off. It is in the request's extensions, for a handler that would
/// rather answer early than not at all.
#[derive(Clone, Copy)]
pub struct Deadline(pub tokio::time::Instant);

/// The deadline that the caller sent, if any.
pub fn requested(headers: &HeaderMap) -> Result<Option<Duration>> {
    let Some(value) = headers.get("grpc-timeout") else { return Ok(None) };
    match parse(value.as_bytes()) {
        Some(Duration::ZERO) => Err(deadline_exceeded(Duration::ZERO)),
        Some(timeout) => Ok(Some(timeout)),
        None => Err(Error::input("the grpc-timeout header is not up to eight digits and a unit")),
    }
}

fn parse(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last().filter(|(_, digits)| (1..=8).contains(&digits.len()))?;
    let count =
        digits.iter().try_fold(0, |count, digit| Some(count * 10 + char::from(*digit).to_digit(10)?))?;
    let unit = match unit {
        b'H' => Duration::from_hours(1),
        b'M' => Duration::from_mins(1),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count)
}

#[cold]
pub fn required() -> Error {
    Error::new(Reason::DeadlineRequired, "this call needs a deadline: set a timeout in the client").guidance(
        "Give the call a timeout: `-max-time 10` in grpcurl, `timeout=10` in Python, `deadline` in Node.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_follow_the_grpc_grammar() {
        for (text, nanos) in
            [("2H", 7_200e9), ("2M", 120e9), ("30S", 30e9), ("5m", 5e6), ("5u", 5e3), ("5n", 5.0)]
        {
            assert_eq!(parse(text.as_bytes()), Some(Duration::from_nanos(nanos as u64)), "{text}");
        }
        assert_eq!(parse(b"99999999H"), Some(Duration::from_hours(99_999_999)));
        for text in ["", "S", "5", "5s", "-5S", "+5S", "1.5S", "123456789n", "5é"] {
            assert_eq!(parse(text.as_bytes()), None, "{text}");
        }
    }
}
