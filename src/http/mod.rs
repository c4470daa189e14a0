//! The HTTP surface: REST under `/v1`, and MCP at `/mcp`.
//!
//! `routes` is one table that ties each method and path to a call of the contract. `call` takes a request
//! through the same gate and deadline as gRPC's, and `openapi` describes the table.

mod body;
mod call;
mod metrics;
mod openapi;
mod problem;
mod request;
mod routes;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::limits;
use crate::net::connections::{Protocol, serve_gracefully, stopping};
pub(crate) use call::Surface;
pub(crate) use metrics::Metrics;

impl Protocol for Surface {
    const THREAD_NAME: &str = "telha-http";

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<()> {
        let handle = Arc::new(self.clone());
        let calls = Arc::downgrade(&handle);
        let service = hyper::service::service_fn(move |request| {
            let surface = handle.clone();
            async move { Ok::<_, Infallible>(surface.answer(request).await) }
        });
        // The library waits for a first byte with no time limit. Later reads pass this small buffer by.
        let mut stream = BufReader::with_capacity(1, stream);
        tokio::select! {
            first = timeout(limits::HTTP_IDLE, stream.fill_buf()) => first?.map(drop)?,
            () = stopping(&self.is_stopping) => return Ok(()),
        }
        let protocol = protocol();
        let connection = protocol.serve_connection(TokioIo::new(stream), service);
        let max_deadline = self.engine.settings.grpc.max_deadline;
        serve_gracefully(connection, |open| open.graceful_shutdown(), &self.is_stopping, calls, max_deadline)
            .await
    }

    fn is_stopping(&self) -> &watch::Sender<bool> {
        &self.is_stopping
    }
}

fn protocol() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(limits::HTTP_IDLE);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(limits::CALLS_PER_CONNECTION)
        .max_pending_accept_reset_streams(limits::CALLS_PER_CONNECTION as usize)
        .keep_alive_interval(limits::PING_INTERVAL)
        .keep_alive_timeout(limits::PING_TIMEOUT);
    builder
}
