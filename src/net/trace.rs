//! The id that ties a call to its lines in the log.
//!
//! Making an id and a span is a real share of a small call's cost, and most calls log nothing. So
//! they are made up front only for a caller who sent an id, or when every call is logged. Any other
//! call gets its id when it fails.

use http::{Extensions, HeaderValue, Request};
use telha_contracts::Reason;
use telha_contracts::headers::REQUEST_ID;
use tracing::{Level, Span};

use crate::error::Error;
use crate::limits;

/// In a request's extensions, if the call is logged: the id under which it is.
#[derive(Clone)]
pub struct TraceId(String);

impl TraceId {
    pub fn of(extensions: &Extensions) -> Option<&str> {
        extensions.get().map(|Self(id)| id.as_str())
    }
}

#[derive(Clone)]
pub struct Trace {
    id: Option<HeaderValue>,
    method: &'static str,
    pub span: Span,
}

impl Trace {
    pub fn new<B>(request: &Request<B>, method: &'static str) -> Self {
        let id = request.headers().get(REQUEST_ID).filter(|id| is_fit_for_logs(id)).cloned();
        let lazy = Self { id, method, span: Span::none() };
        if lazy.id.is_some() || tracing::enabled!(Level::DEBUG) { lazy.identified().1 } else { lazy }
    }

    /// Lets the handler find the [`TraceId`].
    pub fn attach(&self, extensions: &mut Extensions) {
        if let Some(id) = self.id.as_ref().and_then(|id| id.to_str().ok()) {
            extensions.insert(TraceId(id.into()));
        }
    }

    /// Logs the error that ends a call. Gives the call's id, and the error as the caller may see it: if it is
    /// internal, with nothing but that id.
    #[cold]
    pub fn report(&self, error: Error) -> (HeaderValue, Error) {
        let (id, trace) = self.identified();
        if error.reason() != Reason::Internal {
            tracing::debug!(parent: &trace.span, reason = error.reason().slug(), "refused");
            return (id, error);
        }
        tracing::error!(parent: &trace.span, cause = ?error.to_string(), "failed");
        let masked =
            Error::internal(format_args!("internal error; request id {}", id.to_str().unwrap_or_default()));
        (id, masked)
    }

    /// The id, and a trace whose span carries it.
    fn identified(&self) -> (HeaderValue, Self) {
        let id = self.id.clone().unwrap_or_else(|| {
            HeaderValue::try_from(uuid::Uuid::now_v7().to_string()).expect("a UUID is ASCII")
        });
        let span = if self.span.is_none() {
            // At this level the span is kept whichever lines are.
            tracing::error_span!("call", method = self.method, request_id = id.to_str().unwrap_or_default())
        } else {
            self.span.clone()
        };
        (id.clone(), Self { id: Some(id), method: self.method, span })
    }
}

fn is_fit_for_logs(id: &HeaderValue) -> bool {
    (1..=limits::REQUEST_ID_BYTES).contains(&id.len())
        && id.as_bytes().iter().all(|byte| matches!(byte, b' '..=b'~'))
}
