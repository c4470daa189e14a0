//! The HTTP surface: REST under `/v1`, and MCP at `/mcp`.
//!
//! `routes` is one table that ties each method and path to a call of the contract. `call` takes a request
//! through the same gate and deadline as gRPC's, and `openapi` describes the table.

mod body;
mod call;
mod conditions;
mod media;
mod metrics;
mod openapi;
mod problem;
mod request;
mod routes;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use crate::net::connections::{Protocol, http_builder, serve_gracefully};
use crate::net::exchange::Exchange;
use crate::net::room::Peer;
pub(crate) use call::Surface;
pub(crate) use metrics::Metrics;

impl Protocol for Surface {
    const THREAD_NAME: &str = "telha-http";

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Arc<Peer>,
    ) -> io::Result<()> {
        let handle = Arc::new(self.clone());
        let calls = Arc::downgrade(&handle);
        let protocol = http_builder(peer.room.patience);
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            let (surface, mut exchange) = (handle.clone(), Exchange::begin(peer.clone()));
            async move {
                let method = request.method().clone();
                let response = surface.answer(request, &mut exchange).await;
                Ok::<_, Infallible>(body::send(response, &method, exchange))
            }
        });
        let connection = protocol.serve_connection(TokioIo::new(stream), service);
        let max_deadline = self.engine.runtime.settings.grpc.max_deadline;
        serve_gracefully(connection, |open| open.graceful_shutdown(), &self.is_stopping, calls, max_deadline)
            .await
    }

    fn is_stopping(&self) -> &watch::Sender<bool> {
        &self.is_stopping
    }
}
