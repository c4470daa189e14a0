//! Errors as `application/problem+json` (RFC 9457).

use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};
use telha_contracts::{Reason, headers};

use super::body::{Response, reply};
use crate::error::{Breach, Error};
use crate::net::trace::Trace;
use crate::transcode::{error_json, schema};
use http::HeaderName;

pub const PROBLEM: &str = "application/problem+json";

pub fn problem(error: Error, trace: &Trace) -> Response {
    let status =
        StatusCode::from_u16(error.reason().http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    problem_with_status(status, error, trace)
}

#[cold]
pub fn problem_with_status(status: StatusCode, error: Error, trace: &Trace) -> Response {
    let (request_id, error) = trace.report(error);
    let mut problem = error_json(&error, "detail");
    problem["title"] = status.canonical_reason().unwrap_or("Client Closed Request").into();
    problem["status"] = status.as_u16().into();
    problem["requestId"] = request_id.to_str().unwrap_or_default().into();

    let mut response = reply(PROBLEM, problem.to_string());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(headers::REQUEST_ID, request_id);
    headers.insert(headers::REASON, HeaderValue::from_static(error.reason().slug()));
    for (name, value) in error.details().quota.iter().flat_map(Breach::trailers) {
        headers.extend(HeaderValue::try_from(value).map(|value| (HeaderName::from_static(name), value)));
    }
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

pub fn problem_schema() -> Value {
    let reasons = Vec::from_iter(Reason::ALL.iter().map(|reason| reason.slug()));
    json!({
        "type": "object",
        "required": ["title", "status", "detail", "reason", "requestId"],
        "properties": {
            "title": schema::text("The name of the HTTP status."),
            "status": {"type": "integer"},
            "detail": schema::text("What went wrong, for people. The wording may change."),
            "reason": {"type": "string", "enum": reasons, "description": "Programs decide by this."},
            "pointer": schema::text("A JSON pointer to the fault: in the body, or in the properties that `detail` names."),
            "guidance": schema::text("What you can do about it."),
            "requestId": schema::text("Finds the call in the server's log."),
        },
    })
}
