//! Connections, each kept on one thread.
//!
//! A small call is read, answered and written by tasks that wake each other in turn. On a
//! work-stealing runtime those wake-ups cross threads and cost more than the answer. So there is a
//! single-threaded runtime per core, and a new connection goes to the one that has the fewest.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::{self, Handle};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Patience;
use super::listen::{TcpEndpoint, UnixEndpoint};
use super::room::{Peer, Room, Seat};
use super::unix::QuietSocket;
use crate::error::{Error, Result};
use crate::{cores, limits};

/// Left alone, the kernel takes megabytes of a reply, and asks for more so seldom that a slow reader seems stalled.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 128 * 1024;
/// At shutdown, how long a peer has to take its last answers.
const FAREWELL: Duration = Duration::from_secs(2);

/// What is spoken on a connection.
pub trait Protocol: Send + Sync + 'static {
    const THREAD_NAME: &str;

    fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Arc<Peer>,
    ) -> impl Future<Output = io::Result<()>> + Send;

    /// Turns true at shutdown.
    fn is_stopping(&self) -> &watch::Sender<bool>;
}

/// Completes at shutdown.
pub fn stopping(is_stopping: &watch::Sender<bool>) -> impl Future<Output = ()> + use<> {
    let mut is_stopping = is_stopping.subscribe();
    async move { drop(is_stopping.wait_for(|is_stopping| *is_stopping).await) }
}

pub struct Connections<P> {
    surface: Arc<P>,
    threads: Mutex<Vec<Thread>>,
}

struct Thread {
    runtime: Handle,
    connections: JoinSet<()>,
    /// The thread runs until this is dropped.
    _alive: oneshot::Sender<()>,
}

impl<P: Protocol> Connections<P> {
    pub fn new(surface: P) -> Result<Self> {
        let start = |_| {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            let (_alive, dropped) = oneshot::channel();
            let thread = Thread { runtime: runtime.handle().clone(), connections: JoinSet::new(), _alive };
            std::thread::Builder::new()
                .name(P::THREAD_NAME.into())
                .spawn(move || runtime.block_on(dropped))?;
            Ok(thread)
        };
        let cores = cores::count();
        let threads = (0..cores).map(start).collect::<io::Result<_>>().map_err(Error::internal)?;
        Ok(Self { surface: Arc::new(surface), threads: Mutex::new(threads) })
    }

    pub async fn accept_unix(&self, unix: &UnixEndpoint, room: &Arc<Room>) -> Infallible {
        loop {
            let added = match unix.listener.accept().await {
                // While a write waits, it has a second descriptor.
                Ok((stream, _)) => self.add_unix(stream, room.admit(2).await),
                Err(error) => Err(error),
            };
            rest_if_failed(added).await;
        }
    }

    pub async fn accept_tcp(&self, tcp: Option<&TcpEndpoint>, room: &Arc<Room>) -> Infallible {
        let Some(TcpEndpoint { listener, tls, .. }) = tcp else { return pending().await };
        loop {
            let added = match listener.accept().await {
                Ok((stream, _)) => self.add_tcp(stream, tls.clone(), room.admit(1).await),
                Err(error) => Err(error),
            };
            rest_if_failed(added).await;
        }
    }

    fn add_unix(&self, stream: UnixStream, seat: Seat) -> io::Result<()> {
        let (stream, surface, peer) = (stream.into_std()?, self.surface.clone(), seat.0.clone());
        self.spawn(seat, async move { surface.serve(QuietSocket::new(stream)?, peer).await });
        Ok(())
    }

    pub fn add_tcp(&self, stream: TcpStream, tls: Option<TlsAcceptor>, seat: Seat) -> io::Result<()> {
        // Otherwise an answer sent in two writes waits 40 ms for the peer's delayed acknowledgement.
        stream.set_nodelay(true)?;
        // Some sandboxes lack the option.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES);
        let (stream, surface, peer) = (stream.into_std()?, self.surface.clone(), seat.0.clone());
        self.spawn(seat, async move {
            let stream = TcpStream::from_std(stream)?;
            let Some(tls) = tls else { return surface.serve(stream, peer).await };
            let secured = tokio::select! {
                secured = tls.accept(stream) => secured?,
                () = stopping(surface.is_stopping()) => return Ok(()),
            };
            surface.serve(secured, peer).await
        });
        Ok(())
    }

    /// Ends every stream, lets the other calls finish, and waits for the connections to close.
    pub async fn drain(self) {
        self.surface.is_stopping().send_replace(true);
        for mut thread in self.threads.into_inner() {
            while thread.connections.join_next().await.is_some() {}
        }
    }

    fn spawn(&self, seat: Seat, connection: impl Future<Output = io::Result<()>> + Send + 'static) {
        let mut threads = self.threads.lock();
        for thread in threads.iter_mut() {
            while thread.connections.try_join_next().is_some() {}
        }
        let peer = seat.0.clone();
        let logged = async {
            let _seat = seat;
            if let Err(error) = connection.await {
                tracing::debug!("a connection failed: {error}");
            }
        };
        if let Some(thread) = threads.iter_mut().min_by_key(|thread| thread.connections.len()) {
            peer.set_task(thread.connections.spawn_on(logged, &thread.runtime), thread.runtime.clone());
        }
    }
}

/// Serves `connection` until it ends. At shutdown it is asked to `close`, and given until its [`cutoff`].
pub async fn serve_gracefully<C, E, T>(
    connection: C,
    close: impl FnOnce(Pin<&mut C>),
    is_stopping: &watch::Sender<bool>,
    calls: Weak<T>,
    max_deadline: Duration,
) -> io::Result<()>
where
    C: Future<Output = Result<(), E>>,
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        closed = &mut connection => return closed.map_err(io::Error::other),
        () = stopping(is_stopping) => close(connection.as_mut()),
    }
    tokio::select! {
        closed = connection => closed.map_err(io::Error::other),
        () = cutoff(calls, max_deadline) => Ok(()),
    }
}

/// The limits on a connection that gRPC, REST and MCP share.
pub fn http_builder(patience: Patience) -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(limits::HTTP_IDLE);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(limits::CALLS_PER_CONNECTION)
        // By default 20 calls cancelled at once, as by one deadline, would cost the whole connection.
        .max_pending_accept_reset_streams(limits::CALLS_PER_CONNECTION as usize)
        .keep_alive_interval(patience.ping_interval)
        .keep_alive_timeout(patience.ping_timeout);
    builder
}

/// Completes when a connection that has been asked to close has had long enough: a peer that has stopped
/// reading would otherwise keep the server alive. `calls` is held by the connection, and by each of its
/// unanswered calls.
async fn cutoff<T>(calls: Weak<T>, max_deadline: Duration) {
    let quiet = async {
        while calls.strong_count() > 1 {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let _ = timeout(max_deadline, quiet).await;
    sleep(FAREWELL).await;
}

/// Most often there are no file descriptors left, and trying again at once would spin.
async fn rest_if_failed(added: io::Result<()>) {
    if let Err(error) = added {
        tracing::warn!("cannot accept a connection: {error}");
        sleep(Duration::from_millis(100)).await;
    }
}
