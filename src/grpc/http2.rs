//! HTTP/2, as gRPC needs it.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::call::Surface;
use super::time_slices::TimeSlices;
use crate::limits;
use crate::net::Patience;
use crate::net::connections::{Protocol, http_builder, serve_gracefully};
use crate::net::exchange::Exchange;
use crate::net::room::Peer;

impl Protocol for Surface {
    const THREAD_NAME: &str = "telha-grpc";

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Arc<Peer>,
    ) -> io::Result<()> {
        let handle = Arc::new((self.clone(), TimeSlices::new()));
        let protocol = protocol(peer.room.patience);
        let calls = Arc::downgrade(&handle);
        let service = hyper::service::service_fn(move |request| {
            let (handle, mut exchange) = (handle.clone(), Exchange::begin(peer.clone()));
            async move {
                let (surface, slices) = &*handle;
                // The connection holds one count, and each of its calls another.
                if Arc::strong_count(&handle) > 2 {
                    slices.wait().await;
                }
                let response = surface.answer(request, &mut exchange).await;
                Ok::<_, Infallible>(response.map(|body| exchange.send(body)))
            }
        });
        let connection = protocol.serve_connection(TokioIo::new(stream), service);
        serve_gracefully(
            connection,
            |open| open.graceful_shutdown(),
            &self.is_stopping,
            calls,
            self.max_deadline,
        )
        .await
    }

    fn is_stopping(&self) -> &watch::Sender<bool> {
        &self.is_stopping
    }
}

fn protocol(patience: Patience) -> auto::Builder<TokioExecutor> {
    let mut builder = http_builder(patience).http2_only();
    builder
        .http2()
        .auto_date_header(false)
        .initial_stream_window_size(limits::STREAM_WINDOW_BYTES)
        .initial_connection_window_size(limits::CONNECTION_WINDOW_BYTES)
        .max_frame_size(limits::FRAME_BYTES);
    builder
}
