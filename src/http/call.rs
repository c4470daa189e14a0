//! The path of one request: its route, the gate, the deadline, then its handler.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body::Body as _;
use http_body_util::Either;
use hyper::body::Incoming;
use telha_contracts::{Reason, Retry};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::body::{Body, Response, reply};
use super::media::JSON;
use super::problem::{problem, problem_with_status};
use super::request::{RestCall, Route, TIMEOUT_HEADER};
use super::{conditions, openapi, routes};
use crate::auth::Authenticator;
use crate::engine::Engine;
use crate::error::{Error, Result, quoted};
use crate::net::connections::stopping;
use crate::net::deadline_exceeded;
use crate::net::exchange::Exchange;
use crate::net::gate::{Entrance, Gate};
use crate::net::trace::{Trace, TraceId};
use crate::runtime::InFlight;
use crate::settings::duration;
use crate::tenants::Envelope;
use crate::{limits, mcp};

const OPENAPI_PATH: &str = "/v1/openapi.json";
const MCP_PATH: &str = "/mcp";

pub struct Surface {
    pub engine: Arc<Engine>,
    pub is_stopping: watch::Sender<bool>,
    gate: Gate,
    mcp: mcp::Endpoint,
    openapi: Bytes,
}

impl Surface {
    pub fn new(engine: Arc<Engine>, authenticator: Arc<Authenticator>) -> Result<Self> {
        Ok(Self {
            gate: Gate::new(authenticator, engine.tenants.clone())?,
            mcp: mcp::Endpoint::new(&engine),
            openapi: openapi::document().to_string().into(),
            is_stopping: watch::Sender::new(false),
            engine,
        })
    }

    pub async fn answer(&self, request: Request<Incoming>, exchange: &mut Exchange) -> Response {
        let path = request.uri().path();
        let verb = if request.method() == Method::HEAD { Method::GET } else { request.method().clone() };
        let route = routes::at(path).find(|route| route.verb == verb);
        let name =
            route.map_or(if path == MCP_PATH { MCP_PATH } else { "unknown" }, |route| route.method.path);
        let trace = Trace::new(&request, name);
        let mut call = self.engine.runtime.load.begin(name);
        let (mut parts, frames) = request.into_parts();
        trace.attach(&mut parts.extensions);
        let response = async {
            match (route, parts.uri.path()) {
                (Some(route), _) => self.rest(route, &parts, frames, &mut call, exchange).await,
                (None, MCP_PATH) => Box::pin(self.mcp(&parts, frames, &trace, &mut call, exchange)).await,
                (None, OPENAPI_PATH) if verb == Method::GET => {
                    conditions::refuse_unheeded(&parts, false)?;
                    exchange.check_room_for_reply(self.openapi.len())?;
                    Ok(reply(JSON, self.openapi.clone()))
                }
                (None, path) => Ok(unrouted(path, &trace)),
            }
        };
        let outcome = AssertUnwindSafe(response).catch_unwind().instrument(trace.span.clone()).await;
        let outcome = outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic)));
        call.finish(outcome.as_ref().err().map(Error::reason));
        match outcome {
            Ok(response) => {
                tracing::debug!(parent: &trace.span, "answered");
                response
            }
            Err(error) if conditions::has_failed(&parts.headers, &error) => {
                problem_with_status(StatusCode::PRECONDITION_FAILED, error, &trace)
            }
            Err(error) => problem(error, &trace),
        }
    }

    async fn rest(
        &self,
        route: &'static Route,
        parts: &Parts,
        frames: Incoming,
        call: &mut InFlight<'_>,
        exchange: &mut Exchange,
    ) -> Result<Response> {
        let caller = self.gate.admit(Entrance::Method(route.method), &parts.headers, exchange, call).await?;
        let requested = requested_time(&parts.headers)?;
        let body = Body::new(frames, parts, route.method.client_streaming, exchange)?;
        conditions::refuse_unheeded(parts, route.is_tagged())?;
        let deadline = Some(Instant::now() + self.allowed(requested));
        let envelope = Envelope { caller: Some(&caller), deadline, trace_id: TraceId::of(&parts.extensions) };
        let answer = (route.handler)(RestCall { engine: &self.engine, envelope, route, parts }, body);
        if !route.method.client_streaming {
            let response = within(self.allowed(requested), answer).await?;
            if route.method.retry == Retry::Read {
                exchange.check_room_for_reply(response.body().size_hint().lower() as usize)?;
            }
            return Ok(response);
        }
        // An upload takes as long as it must, so it needs other reasons to end.
        tokio::select! {
            biased;
            () = stopping(&self.is_stopping) => Err(Error::shutting_down()),
            error = self.gate.revoked(&caller) => Err(error),
            outcome = within(requested.unwrap_or(Duration::MAX), answer) => outcome,
        }
    }

    async fn mcp(
        &self,
        parts: &Parts,
        frames: Incoming,
        trace: &Trace,
        call: &mut InFlight<'_>,
        exchange: &mut Exchange,
    ) -> Result<Response> {
        let caller = self.gate.admit(Entrance::Mcp, &parts.headers, exchange, call).await?;
        // A tool may write, so afterwards is too late to refuse.
        exchange.check_room_for_reply(limits::MCP_RESULT_BYTES)?;
        let allowed = self.allowed(requested_time(&parts.headers)?);
        let body = Body::new(frames, parts, false, exchange)?;
        conditions::refuse_unheeded(parts, false)?;
        let request = Request::from_parts(parts.clone(), within(allowed, body.whole()).await?);
        let session = mcp::Session { caller, allowed, trace: trace.clone() };
        Ok(self.mcp.answer(request, session).await.map(Either::Right))
    }

    fn allowed(&self, requested: Option<Duration>) -> Duration {
        requested.unwrap_or(Duration::MAX).min(self.engine.runtime.settings.grpc.max_deadline)
    }
}

/// Expiry drops the future, which interrupts its work on the pool.
async fn within<T>(allowed: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(allowed, work).await.unwrap_or_else(|_| Err(deadline_exceeded(allowed)))
}

fn requested_time(headers: &HeaderMap) -> Result<Option<Duration>> {
    let parse = |value: &HeaderValue| duration::parse(value.to_str().unwrap_or_default());
    let requested = headers.get(TIMEOUT_HEADER).map(parse).transpose();
    requested.map_err(|problem| Error::input(problem).within(TIMEOUT_HEADER))
}

/// The reason tells this from a record that is missing, and the status is what HTTP's tools expect.
#[cold]
fn unrouted(path: &str, trace: &Trace) -> Response {
    let mut verbs = Vec::from_iter(routes::at(path).map(|route| route.verb.as_str()));
    verbs.extend((path == OPENAPI_PATH).then_some("GET"));
    let verbs = verbs.join(", ").replace("GET", "GET, HEAD");
    let (status, message) = match verbs.as_str() {
        "" => (StatusCode::NOT_FOUND, format!("nothing is served at {}", quoted(path))),
        verbs => (StatusCode::METHOD_NOT_ALLOWED, format!("{} takes only {verbs}", quoted(path))),
    };
    let error =
        Error::new(Reason::Unimplemented, message).guidance(format!("GET {OPENAPI_PATH} lists the calls."));
    let mut response = problem_with_status(status, error, trace);
    if let (StatusCode::METHOD_NOT_ALLOWED, Ok(verbs)) = (status, verbs.parse()) {
        response.headers_mut().insert(ALLOW, verbs);
    }
    response
}
