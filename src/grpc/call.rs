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
use http::{Request, Response};
use hyper::body::Incoming;
use telha_contracts::Reason;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::Status;
use tonic::body::Body;
use tracing::Instrument;

use super::routes::{Route, Routes, Shape};
use super::streams::{ResponseBody, Upload};
use super::{deadline, status};
use crate::auth::Caller;
use crate::engine::Engine;
use crate::engine::calls::Call;
use crate::error::{Error, Result};
use crate::limits;
use crate::net::connections::stopping;
use crate::net::deadline_exceeded;
use crate::net::gate::Gate;
use crate::net::trace::Trace;

/// All that is served, the same on every socket.
pub struct Surface {
    pub engine: Arc<Engine>,
    pub routes: Routes,
    pub gate: Gate,
    pub max_deadline: Duration,
    pub patience: Patience,
    /// Turns true at shutdown.
    pub is_stopping: watch::Sender<bool>,
}

/// How long a peer may be silent.
#[derive(Clone, Copy)]
pub struct Patience {
    pub upload_idle: Duration,
    pub ping_interval: Duration,
    pub ping_timeout: Duration,
}

impl Patience {
    pub const STANDARD: Self = Self {
        upload_idle: limits::UPLOAD_IDLE,
        ping_interval: limits::PING_INTERVAL,
        ping_timeout: limits::PING_TIMEOUT,
    };
}

impl Surface {
    pub async fn answer(&self, request: Request<Incoming>) -> Response<ResponseBody> {
        let route = self.routes.find(request.uri().path());
        let trace = Trace::new(&request, route.map_or("unknown", |route| route.path));
        let mut call = self.engine.calls.begin(route.map_or("unknown", |route| route.path));
        let outcome = AssertUnwindSafe(self.dispatch(route, request, &trace, &mut call))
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
        call: &mut Call<'_>,
    ) -> Result<Response<ResponseBody>> {
        let route = route.ok_or_else(unknown_method)?;
        if let Some(rule) = route.rule {
            let caller = self.gate.admit(rule, request.headers())?;
            call.admit(&caller)?;
            self.engine.admit_call(rule, &caller).await?;
            request.extensions_mut().insert(caller);
        }
        trace.attach(request.extensions_mut());
        let requested = deadline::requested(request.headers())?;
        if route.shape != Shape::Unary {
            return Box::pin(self.run_stream(route, request, requested, trace)).await;
        }
        if requested.is_none() && route.rule.is_some() {
            return Err(deadline::required());
        }
        let allowed = requested.map_or(self.max_deadline, |requested| requested.min(self.max_deadline));
        let expires_at = Instant::now() + allowed;
        request.extensions_mut().insert(deadline::Deadline(expires_at));
        // Expiry drops the handler's future, which interrupts its work on the pool.
        let answer = timeout_at(expires_at, (route.handler)(request.map(Body::new))).await;
        let Ok(response) = answer.map_err(|_| deadline_exceeded(allowed))?;
        Ok(response.map(ResponseBody::unary))
    }

    async fn run_stream(
        &self,
        route: &Route,
        request: Request<Incoming>,
        allowed: Option<Duration>,
        trace: &Trace,
    ) -> Result<Response<ResponseBody>> {
        let mut ending = self.ending(route, request.extensions().get().cloned(), allowed);
        let request = request.map(|body| match route.shape {
            Shape::Upload => Body::new(Upload::new(body, self.patience.upload_idle)),
            _ => Body::new(body),
        });
        let Ok(response) = tokio::select! {
            biased;
            error = &mut ending => return Err(error),
            answer = (route.handler)(request) => answer,
        };
        Ok(response.map(|body| match route.shape {
            Shape::Stream => ResponseBody::stream(body, ending, trace.clone()),
            _ => ResponseBody::unary(body),
        }))
    }

    /// Completes when a stream must end: at shutdown, at its deadline, or when its key is removed.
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
        let revoked = async move {
            let Some(caller) = caller else { return pending().await };
            tokio::select! {
                error = authenticator.revoked(&caller) => error,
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

#[cold]
fn unknown_method() -> Error {
    Error::new(Reason::Unimplemented, "this server has no such method")
        .guidance("GetServerInfo gives the server's version; the method may need a newer one.")
}
