//! Errors on the wire: a status, and trailers that carry the reason, the pointer and the guidance.

use std::error::Error as _;

use http::HeaderMap;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use telha_contracts::Reason;
use telha_contracts::headers::{GUIDANCE, POINTER, REASON, REQUEST_ID};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status, TimeoutExpired};

use crate::error::{Breach, Details, Error, shortened};
use crate::limits::ERROR_TEXT_BYTES;
use crate::net::trace::Trace;

/// A header holds only printable ASCII, and a JSON member may be called anything.
const ESCAPED_IN_POINTER: &AsciiSet = &CONTROLS.add(b'%');

/// An internal error's cause is still in this status. [`finish`] takes it out.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let Details { reason, message, pointer, guidance, quota, .. } = error.details();
        let mut status = reason.status(shortened(message));
        if let Some(pointer) = pointer.as_deref().and_then(|pointer| encode_pointer(pointer).parse().ok()) {
            status.metadata_mut().insert(POINTER, pointer);
        }
        for (name, value) in quota.iter().flat_map(Breach::trailers) {
            value.parse().into_iter().for_each(|value| _ = status.metadata_mut().insert(name, value));
        }
        if let Some(guidance) = guidance {
            status
                .metadata_mut()
                .insert_bin(GUIDANCE, MetadataValue::from_bytes(shortened(guidance).as_bytes()));
        }
        status
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let trailers = status.metadata();
        let slug = trailers.get(REASON).and_then(|slug| slug.to_str().ok());
        let Some(reason) = slug.and_then(Reason::from_slug) else { return without_reason(&status) };
        let pointer =
            trailers.get(POINTER).map(|pointer| percent_decode(pointer.as_bytes()).decode_utf8_lossy());
        let guidance = trailers.get_bin(GUIDANCE).and_then(|guidance| guidance.to_bytes().ok());
        Self::from(Details {
            signal: None,
            reason,
            message: status.message().to_owned(),
            pointer: pointer.map(String::from),
            guidance: guidance.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            quota: Breach::from_trailers(|name| trailers.get(name)?.to_str().ok()),
        })
    }
}

/// For a status that gRPC itself made, or whose reason is newer than this code.
fn without_reason(status: &Status) -> Error {
    let causes = || std::iter::successors(status.source(), |cause| (*cause).source());
    // tonic's own timer reports an expired deadline as CANCELLED.
    if status.message() == TimeoutExpired(()).to_string() {
        return Error::new(Reason::DeadlineExceeded, "the call did not finish within its deadline");
    }
    if let Some(cause) = causes().last() {
        return Error::new(Reason::StoreUnavailable, format!("the connection failed: {cause}"));
    }
    let reason = match status.code() {
        Code::OutOfRange => Reason::MessageTooLarge,
        Code::InvalidArgument => Reason::InputInvalid,
        Code::Unauthenticated => Reason::TokenInvalid,
        Code::FailedPrecondition => Reason::StateConflict,
        Code::Unavailable => Reason::StoreUnavailable,
        code => Reason::ALL.iter().copied().find(|reason| reason.code() == code).unwrap_or(Reason::Internal),
    };
    Error::new(reason, status.message().trim_start_matches("Error, "))
}

/// The trailers that end a call with `error`, before [`finish`].
pub fn trailers(error: Error) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    // Only a message that is not a header value fails, and messages are percent-encoded.
    let _ = Status::from(error).add_header(&mut trailers);
    trailers
}

/// The last step of every call. Whoever made the error, it leaves with a reason and a request id,
/// and if it is internal, with nothing else. Gives that reason.
#[inline]
pub fn finish(trailers: &mut HeaderMap, trace: &Trace) -> Option<Reason> {
    match trailers.get(Status::GRPC_STATUS) {
        Some(code) if code != "0" => finish_error(trailers, trace),
        _ => {
            tracing::debug!(parent: &trace.span, "answered");
            None
        }
    }
}

#[cold]
fn finish_error(headers: &mut HeaderMap, trace: &Trace) -> Option<Reason> {
    let status = Status::from_header_map(headers)?;
    // Telha's own errors have a reason. tonic says INTERNAL when a request's framing is broken.
    let is_malformed = status.code() == Code::Internal && !headers.contains_key(REASON);
    let error = if is_malformed { Error::input(status.message()) } else { Error::from(status) };
    let (id, error) = trace.report(error);
    let reason = error.reason();
    if reason == Reason::Internal {
        headers.remove(POINTER);
        headers.remove(GUIDANCE);
    }
    headers.extend(trailers(error));
    headers.insert(REQUEST_ID, id);
    Some(reason)
}

/// A pointer that is too long becomes that of the nearest ancestor that fits.
fn encode_pointer(pointer: &str) -> String {
    let mut encoded = utf8_percent_encode(pointer, ESCAPED_IN_POINTER).to_string();
    if encoded.len() > ERROR_TEXT_BYTES {
        encoded.truncate(encoded[..=ERROR_TEXT_BYTES].rfind('/').unwrap_or(0));
    }
    // HTTP/2 allows no space at the end of a value.
    encoded.strip_suffix(' ').map(|rest| format!("{rest}%20")).unwrap_or(encoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn over_the_wire(error: Error) -> (Error, usize) {
        let trailers = trailers(error);
        let bytes = trailers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum();
        (Status::from_header_map(&trailers).unwrap().into(), bytes)
    }

    #[test]
    fn an_error_arrives_as_it_left() {
        for &reason in Reason::ALL {
            let sent =
                Error::new(reason, "naïve\n100%").under("a/b é%41\r\n ").under("first name").guidance("é\n");
            assert_eq!(format!("{:?}", over_the_wire(sent.clone()).0), format!("{sent:?}"));
        }
        assert_eq!(over_the_wire(Error::input("").at_root()).0.details().pointer.as_deref(), Some(""));
    }

    #[test]
    fn a_huge_error_fits_in_trailers() {
        let huge = "é".repeat(100_000);
        let (error, bytes) = over_the_wire(Error::input(&huge).under(&huge).under("where").guidance(&huge));
        assert!(bytes < 6_000, "{bytes}");
        assert_eq!(error.details().pointer.as_deref(), Some("/where"));
    }
}
