//! The path of one call, from its headers to its trailers.
//!
//! Each concern has a module; [`Surface::answer`] and [`Surface::dispatch`] put them in order. They
//! are steps of one future rather than boxed layers, so a call that succeeds at once allocates
//! almost nothing here and never arms a timer.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use telha_contracts::{Reason, Retry};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::Status;
use tonic::body::Body;
use tracing::Instrument;

use super::routes::{Route, Routes, Shape};
use super::streams::{RequestBody, ResponseBody};
use super::{deadline, status};
use crate::auth::Caller;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::limits;
use crate::net::connections::stopping;
use crate::net::deadline_exceeded;
use crate::net::exchange::{Exchange, Wait};
use crate::net::gate::{Entrance, Gate};
use crate::net::trace::Trace;
use crate::runtime::InFlight;

/// All that is served, the same on every socket.
pub struct Surface {
    pub engine: Arc<Engine>,
    pub routes: Routes,
    pub gate: Gate,
    pub max_deadline: Duration,
    /// Turns true at shutdown.
    pub is_stopping: watch::Sender<bool>,
}

impl Surface {
    pub async fn answer(
        &self,
        request: Request<Incoming>,
        exchange: &mut Exchange,
    ) -> Response<ResponseBody> {
        let route = self.routes.find(request.uri().path());
        let trace = Trace::new(&request, route.map_or("unknown", |route| route.path));
        let mut call = self.engine.runtime.load.begin(route.map_or("unknown", |route| route.path));
        let outcome = AssertUnwindSafe(self.dispatch(route, request, &trace, &mut call, exchange))
            .catch_unwind()
            .instrument(trace.span.clone())
            .await
            .unwrap_or_else(|panic| Err(Error::panicked(&*panic)));
        let mut response = outcome.unwrap_or_else(|error| Status::from(error).into_http());
        call.finish(status::finish(response.headers_mut(), &trace));
        response
    }

    async fn dispatch(
        &self,
        route: Option<&Route>,
        mut request: Request<Incoming>,
        trace: &Trace,
        call: &mut InFlight<'_>,
        exchange: &mut Exchange,
    ) -> Result<Response<ResponseBody>> {
        let route = route.ok_or_else(unknown_method)?;
        if let Some(rule) = route.rule {
            let caller = self.gate.admit(Entrance::Method(rule), request.headers(), exchange, call).await?;
            request.extensions_mut().insert(caller);
        } else {
            exchange.admit_anonymous()?;
        }
        trace.attach(request.extensions_mut());
        let requested = deadline::requested(request.headers())?;
        let now = Instant::now();
        exchange.expires_at = requested.map(|requested| now + requested);
        let (head, frames) = request.into_parts();
        let mut request = Request::from_parts(head, request_body(route, frames, exchange)?);
        let is_read = route.rule.is_some_and(|rule| rule.retry == Retry::Read);
        if route.shape != Shape::Unary {
            exchange.is_stream = route.shape == Shape::Stream;
            if is_read {
                exchange.check_room_for_reply(limits::PAGE_BYTES)?;
            }
            return Box::pin(self.run_stream(route, request, requested, trace)).await;
        }
        if requested.is_none() && route.rule.is_some() {
            return Err(deadline::required());
        }
        let allowed = requested.map_or(self.max_deadline, |requested| requested.min(self.max_deadline));
        let expires_at = now + allowed;
        request.extensions_mut().insert(deadline::Deadline(expires_at));
        // Expiry drops the handler's future, which interrupts its work on the pool.
        let answer = timeout_at(expires_at, (route.handler)(request)).await;
        let Ok(response) = answer.map_err(|_| deadline_exceeded(allowed))?;
        // The message is encoded only now, so this is the first that is known of its size.
        let (head, mut frames) = response.into_parts();
        let first = frames.frame().await.transpose()?;
        if let Some(message) = first.as_ref().and_then(|frame| frame.data_ref()).filter(|_| is_read) {
            exchange.check_room_for_reply(message.len())?;
        }
        Ok(Response::from_parts(head, ResponseBody::unary(first, frames)))
    }

    async fn run_stream(
        &self,
        route: &Route,
        request: Request<Body>,
        allowed: Option<Duration>,
        trace: &Trace,
    ) -> Result<Response<ResponseBody>> {
        let mut ending = self.ending(route, request.extensions().get().cloned(), allowed);
        let Ok(response) = tokio::select! {
            biased;
            error = &mut ending => return Err(error),
            answer = (route.handler)(request) => answer,
        };
        Ok(response.map(|body| match route.shape {
            Shape::Stream => ResponseBody::stream(body, ending, trace.clone()),
            _ => ResponseBody::unary(None, body),
        }))
    }

    /// Completes when a stream must end: at shutdown, at its deadline, or when its key no longer holds.
    /// A watch on a tenant's data also ends when its token expires.
    fn ending(
        &self,
        route: &Route,
        caller: Option<Caller>,
        allowed: Option<Duration>,
    ) -> BoxFuture<'static, Error> {
        let (stopping, authenticator) = (stopping(&self.is_stopping), self.gate.authenticator.clone());
        let started = Instant::now();
        let expired = async move {
            let Some(allowed) = allowed else { return pending().await };
            sleep_until(started + allowed).await;
            deadline_exceeded(allowed)
        };
        let is_watch = route.path.starts_with("/telha.v1.AppLayerService/Watch");
        let admitted = caller.map(|caller| (self.gate.revoked(&caller), caller));
        let revoked = async move {
            let Some((revoked, caller)) = admitted else { return pending().await };
            tokio::select! {
                error = revoked => error,
                error = authenticator.expired(&caller), if is_watch => error,
            }
        };
        Box::pin(async move {
            tokio::select! {
                () = stopping => Error::shutting_down(),
                error = expired => error,
                error = revoked => error,
            }
        })
    }
}

fn request_body(route: &Route, frames: Incoming, exchange: &Exchange) -> Result<Body> {
    let wait = match route.shape {
        Shape::Unary => Wait::Deadline,
        Shape::Stream if route.rule.is_some() => Wait::Once,
        // Reflection is a conversation.
        Shape::Stream | Shape::Upload => Wait::ForEachPiece,
    };
    let mut inflow = exchange.receive(frames, Version::HTTP_2, wait);
    if route.rule.is_none() && route.shape == Shape::Stream {
        // While its replies go unread its requests do too, and fill the stream's window.
        inflow.hold(limits::STREAM_WINDOW_BYTES as usize)?;
    }
    Ok(Body::new(RequestBody::new(inflow, route.shape == Shape::Upload)))
}

#[cold]
fn unknown_method() -> Error {
    Error::new(Reason::Unimplemented, "this server has no such method")
        .guidance("GetServerInfo gives the server's version; the method may need a newer one.")
}
