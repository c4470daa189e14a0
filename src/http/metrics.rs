//! `/metrics` and `/healthz`, on an address of their own. They tell nothing of any tenant, and need no token.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, watch};

use super::body::{Response, reply, send};
use crate::engine::Engine;
use crate::net::connections::{Protocol, stopping};
use crate::net::exchange::Exchange;
use crate::net::room::Peer;
use crate::operations;

const EXPOSITION: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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

    async fn answer(&self, method: &Method, path: &str) -> Response {
        let (status, text) = match (matches!(*method, Method::GET | Method::HEAD), path) {
            (true, "/metrics") => {
                let _turn = self.turn.lock().await;
                match operations::metrics(self.engine.part()).await {
                    Ok(exposition) => return reply(EXPOSITION, exposition),
                    Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be written\n"),
                }
            }
            (true, "/healthz") if self.engine.tenants.store.health().is_ok() => (StatusCode::OK, "ok\n"),
            (true, "/healthz") => (StatusCode::SERVICE_UNAVAILABLE, "the store is failing\n"),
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
        peer: Arc<Peer>,
    ) -> io::Result<()> {
        let stopped = stopping(&self.is_stopping);
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let (metrics, exchange, (head, _)) =
                (self.clone(), Exchange::begin(peer.clone()), request.into_parts());
            async move {
                let response = metrics.answer(&head.method, head.uri.path()).await;
                Ok::<_, Infallible>(send(response, &head.method, exchange))
            }
        });
        let protocol = http1::Builder::new();
        tokio::select! {
            closed = protocol.serve_connection(TokioIo::new(stream), service) => closed.map_err(io::Error::other),
            () = stopped => Ok(()),
        }
    }

    fn is_stopping(&self) -> &watch::Sender<bool> {
        &self.is_stopping
    }
}
