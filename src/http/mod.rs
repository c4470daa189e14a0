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

use crate::auth::Authenticator;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::limits;
use crate::net::connections::{Connections, Protocol, rest_after, serve_gracefully, stopping};
use crate::net::listen::TcpEndpoint;
use call::Surface;
use metrics::Metrics;

/// A server whose socket is bound. Clients can connect, and are answered once it runs.
pub struct Server<P = Surface> {
    connections: Connections<P>,
    tcp: TcpEndpoint,
}

impl Server {
    /// Binds `http.addr`, if it is set.
    pub async fn bind(engine: Arc<Engine>, authenticator: Arc<Authenticator>) -> Result<Option<Self>> {
        let (address, tls) = (engine.settings.http.addr.as_deref(), &engine.settings.tls);
        let Some(tcp) = TcpEndpoint::bind("http.addr", address, tls, &["h2", "http/1.1"]).await? else {
            return Ok(None);
        };
        let surface = Arc::new(Surface::new(engine, authenticator)?);
        Ok(Some(Self { connections: Connections::new(surface).map_err(Error::internal)?, tcp }))
    }
}

impl Server<Metrics> {
    /// Binds `metrics.addr`, if it is set.
    pub async fn bind_metrics(engine: Arc<Engine>) -> Result<Option<Self>> {
        let (address, tls) = (engine.settings.metrics.addr.as_deref(), &engine.settings.tls);
        let Some(tcp) = TcpEndpoint::bind("metrics.addr", address, tls, &["http/1.1"]).await? else {
            return Ok(None);
        };
        let connections = Connections::new(Arc::new(Metrics::new(engine))).map_err(Error::internal)?;
        Ok(Some(Self { connections, tcp }))
    }
}

impl<P: Protocol> Server<P> {
    pub fn url(&self) -> String {
        self.tcp.url()
    }

    /// Serves until `shutdown` completes, then stops listening and lets the calls in progress finish.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { mut connections, tcp } = self;
        let accept_forever = async {
            loop {
                let accepted = tcp.listener.accept().await;
                if let Err(error) =
                    accepted.and_then(|(stream, _)| connections.add_tcp(stream, tcp.tls.clone()))
                {
                    rest_after(error).await;
                }
            }
        };
        tokio::select! {
            () = shutdown => {}
            () = accept_forever => {}
        }
        drop(tcp);
        connections.drain().await;
    }
}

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
