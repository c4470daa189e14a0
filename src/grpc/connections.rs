//! HTTP/2 connections, each kept on one thread.
//!
//! A small call is read, answered and written by tasks that wake each other in turn. On a
//! work-stealing runtime those wake-ups cross threads and cost more than the answer. So there is a
//! single-threaded runtime per core, and a new connection goes to the one that has the fewest.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::call::{Patience, Surface};
use crate::limits;

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// At shutdown, how long a peer has to take its last answers.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Connections {
    surface: Arc<Surface>,
    threads: Vec<Thread>,
}

struct Thread {
    runtime: Handle,
    connections: JoinSet<()>,
    /// The thread runs until this is dropped.
    _alive: oneshot::Sender<()>,
}

impl Connections {
    pub fn new(surface: Arc<Surface>) -> io::Result<Self> {
        let start = |_| {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            let (_alive, dropped) = oneshot::channel();
            let thread = Thread { runtime: runtime.handle().clone(), connections: JoinSet::new(), _alive };
            std::thread::Builder::new().name("telha-grpc".into()).spawn(move || runtime.block_on(dropped))?;
            Ok(thread)
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self { surface, threads: (0..cores).map(start).collect::<io::Result<_>>()? })
    }

    pub fn add_unix(&mut self, stream: UnixStream) -> io::Result<()> {
        let (stream, surface) = (stream.into_std()?, self.surface.clone());
        self.spawn(async move { serve(UnixStream::from_std(stream)?, surface).await });
        Ok(())
    }

    pub fn add_tcp(&mut self, stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<()> {
        // Otherwise an answer sent in two writes waits 40 ms for the peer's delayed acknowledgement.
        stream.set_nodelay(true)?;
        let (stream, surface) = (stream.into_std()?, self.surface.clone());
        self.spawn(async move {
            let stream = TcpStream::from_std(stream)?;
            let Some(tls) = tls else { return serve(stream, surface).await };
            let secured = tokio::select! {
                secured = timeout(TLS_HANDSHAKE_TIMEOUT, tls.accept(stream)) => secured??,
                () = surface.stopping() => return Ok(()),
            };
            serve(secured, surface).await
        });
        Ok(())
    }

    /// Ends every stream, lets the other calls finish, and waits for the connections to close.
    pub async fn drain(self) {
        self.surface.is_stopping.send_replace(true);
        for mut thread in self.threads {
            while thread.connections.join_next().await.is_some() {}
        }
    }

    fn spawn(&mut self, connection: impl Future<Output = io::Result<()>> + Send + 'static) {
        for thread in &mut self.threads {
            while thread.connections.try_join_next().is_some() {}
        }
        let logged = async {
            if let Err(error) = connection.await {
                tracing::debug!("a connection failed: {error}");
            }
        };
        if let Some(thread) = self.threads.iter_mut().min_by_key(|thread| thread.connections.len()) {
            thread.connections.spawn_on(logged, &thread.runtime);
        }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send, surface: Arc<Surface>) -> io::Result<()> {
    // Each unanswered call holds this handle, so its count tells when the connection is quiet.
    let handle = Arc::new(surface.clone());
    let holders = Arc::downgrade(&handle);
    let service = hyper::service::service_fn(move |request| {
        let surface = handle.clone();
        async move { Ok::<_, Infallible>(surface.answer(request).await) }
    });
    let mut connection =
        std::pin::pin!(protocol(surface.patience).serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        closed = &mut connection => return closed.map_err(io::Error::other),
        () = surface.stopping() => connection.as_mut().graceful_shutdown(),
    }

    // A peer that has stopped reading would otherwise keep the server alive.
    let quiet = async {
        while holders.strong_count() > 1 {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let cutoff = async {
        let _ = timeout(surface.max_deadline, quiet).await;
        sleep(FAREWELL).await;
    };
    tokio::select! {
        closed = connection => closed.map_err(io::Error::other),
        () = cutoff => Ok(()),
    }
}

fn protocol(patience: Patience) -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .initial_stream_window_size(limits::STREAM_WINDOW_BYTES)
        .initial_connection_window_size(limits::CONNECTION_WINDOW_BYTES)
        .max_frame_size(limits::FRAME_BYTES)
        .max_concurrent_streams(limits::CALLS_PER_CONNECTION)
        // By default 20 calls cancelled at once, as by one deadline, would cost the whole connection.
        .max_pending_accept_reset_streams(limits::CALLS_PER_CONNECTION as usize)
        .keep_alive_interval(patience.ping_interval)
        .keep_alive_timeout(patience.ping_timeout);
    builder
}
