//! `/metrics` and `/healthz`, on an address of their own. They tell nothing of any tenant, and need no token.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, watch};

use super::body::{Response, reply};
use crate::engine::Engine;
use crate::limits;
use crate::net::connections::{Protocol, stopping};

const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Metrics {
    engine: Arc<Engine>,
    /// Scrapes take turns, so that however many come they hold one thread of the pool.
    turn: Mutex<()>,
    is_stopping: watch::Sender<bool>,
}

impl Metrics {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, turn: Mutex::new(()), is_stopping: watch::Sender::new(false) }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (status, text) = match (request.method(), request.uri().path()) {
            (&Method::GET, "/metrics") => {
                let _turn = self.turn.lock().await;
                return reply(EXPOSITION, self.engine.metrics().await);
            }
            (&Method::GET, "/healthz") if self.engine.store.health().is_ok() => (StatusCode::OK, "ok\n"),
            (&Method::GET, "/healthz") => (StatusCode::SERVICE_UNAVAILABLE, "the store is failing\n"),
            _ => (StatusCode::NOT_FOUND, "GET /metrics or /healthz\n"),
        };
        let mut response = reply("text/plain", text);
        *response.status_mut() = status;
        response
    }
}

impl Protocol for Metrics {
    const THREAD_NAME: &str = "telha-metrics";

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<()> {
        let stopped = stopping(&self.is_stopping);
        let service = hyper::service::service_fn(move |request| {
            let metrics = self.clone();
            async move { Ok::<_, Infallible>(metrics.answer(request).await) }
        });
        let mut protocol = http1::Builder::new();
        protocol.timer(TokioTimer::new()).header_read_timeout(limits::HTTP_IDLE);
        tokio::select! {
            closed = protocol.serve_connection(TokioIo::new(stream), service) => closed.map_err(io::Error::other),
            () = stopped => Ok(()),
        }
    }

    fn is_stopping(&self) -> &watch::Sender<bool> {
        &self.is_stopping
    }
}
