//! One call's request and reply, counted while they wait for the client.
//!
//! Every surface reads a request through an [`Inflow`] and sends its reply through an [`Outflow`]. A small call
//! costs a few atomic additions on its own connection. Only a request that keeps the server waiting, a stream, or a
//! reply too large for its connection's allowance is entered in a [ledger](super::ledger).

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::Version;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use telha_contracts::Reason;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tonic::codegen::StdError;

use super::ledger::{Cut, Fate, Hold, Holder};
use super::room::Peer;
use crate::auth::Caller;
use crate::error::{Error, Result};
use crate::limits;

const LINGER: Duration = Duration::from_secs(2);
/// A client that has taken nothing of a reply for this many sweeps is not reading.
const SWEEPS_TO_STALL: u32 = 3;

/// A call in progress, from its headers to the end of its reply.
pub struct Exchange {
    peer: Arc<Peer>,
    caller: Option<Caller>,
    /// After this the client has no use for the reply.
    pub expires_at: Option<Instant>,
    /// The reply is many messages, which the client may stop taking for a while.
    pub is_stream: bool,
}

impl Exchange {
    pub fn begin(peer: Arc<Peer>) -> Self {
        peer.calls.fetch_add(1, Relaxed);
        peer.has_called.store(true, Relaxed);
        Self { peer, caller: None, expires_at: None, is_stream: false }
    }

    pub fn identify(&mut self, caller: &Caller) {
        self.peer.recognize(caller);
        self.caller = Some(caller.clone());
    }

    /// For a call that needs no token, and that may stay open.
    pub fn admit_anonymous(&self) -> Result<()> {
        let most = limits::CALLS_PER_STRANGER;
        if self.peer.is_stranger() && self.peer.calls.load(Relaxed) > most {
            let message = format!("a connection that has shown no token may have {most} calls at once");
            return Err(Error::new(Reason::Overloaded, message));
        }
        Ok(())
    }

    /// Fails if too many of the caller's replies are unread. Only a call that has changed nothing may ask.
    #[inline]
    pub fn check_room_for_reply(&self, bytes: usize) -> Result<()> {
        if self.is_within_allowance(bytes) {
            return Ok(());
        }
        let (room, holder) = (&self.peer.room, Holder::of(self.caller.as_ref()));
        room.replies.check_room_for_burst(&holder, bytes, SWEEPS_TO_STALL * room.patience.sweep)
    }

    pub fn receive(&self, frames: Incoming, version: Version, wait: Wait) -> Inflow {
        let (peer, caller) = (self.peer.clone(), self.caller.clone());
        Inflow { frames: Some(frames), version, wait, peer, caller, hold: None, timer: None }
    }

    pub fn send<B>(self, frames: B) -> Outflow<B> {
        Outflow { frames, exchange: self, unread: None }
    }

    fn is_within_allowance(&self, bytes: usize) -> bool {
        !self.is_stream && self.peer.unread_bytes.load(Relaxed) + bytes <= limits::UNREAD_BYTES_PER_CONNECTION
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.peer.calls.fetch_sub(1, Relaxed);
    }
}

/// How long the server waits for a request's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// The call's deadline ends the wait.
    Deadline,
    /// All of it must come within `upload_idle`.
    Once,
    /// It may take any time, but not be silent for `upload_idle`.
    ForEachPiece,
}

/// A request's body, which fails if the client falls silent, breaks off, or has too much unfinished.
pub struct Inflow {
    frames: Option<Incoming>,
    version: Version,
    wait: Wait,
    peer: Arc<Peer>,
    caller: Option<Caller>,
    /// With its size.
    hold: Option<(Hold, usize)>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Inflow {
    /// The least that is still to come, which is all of it if the client has said.
    pub fn announced_bytes(&self) -> usize {
        self.frames.as_ref().map_or(0, |frames| frames.size_hint().lower()).try_into().unwrap_or(usize::MAX)
    }

    pub fn is_over(&self) -> bool {
        self.frames.as_ref().is_none_or(Body::is_end_stream)
    }

    /// Lets a refused client stop sending by itself. If its stream is reset first, curl never shows the refusal.
    pub fn discard_rest(&mut self) {
        if self.version == Version::HTTP_2
            && let Some(mut frames) = self.frames.take_if(|frames| !frames.is_end_stream())
            && let Ok(thread) = Handle::try_current()
        {
            thread.spawn(timeout(LINGER, async move { while let Some(Ok(_)) = frames.frame().await {} }));
        }
    }

    /// `kept_bytes` is how much of the earlier pieces is still in memory.
    pub fn poll_piece(
        &mut self,
        context: &mut Context<'_>,
        kept_bytes: usize,
    ) -> Poll<Result<Option<Bytes>>> {
        let Some(frames) = &mut self.frames else { return Poll::Ready(Ok(None)) };
        let piece = match Pin::new(frames).poll_frame(context) {
            Poll::Ready(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            // hyper takes some resets of an HTTP/2 stream for a good end.
            Poll::Ready(None) if self.version != Version::HTTP_2 || self.is_over() => Ok(None),
            Poll::Ready(_) => Err(Error::new(Reason::Cancelled, "the request's body broke off")),
            Poll::Pending => Err(ready!(self.poll_giving_up(context, kept_bytes))),
        };
        if self.wait == Wait::ForEachPiece {
            self.timer = None;
        }
        if !matches!(piece, Ok(Some(_))) {
            self.hold = None;
        }
        Poll::Ready(piece)
    }

    /// Counts at least this many bytes against the caller, until the request has all come.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        let (ledger, holder) = (&self.peer.room.requests, || Holder::of(self.caller.as_ref()));
        let (hold, claimed_bytes) =
            self.hold.get_or_insert_with(|| (ledger.open(holder(), self.peer.clone(), None), 0));
        if bytes > *claimed_bytes {
            ledger.check_room(&holder(), bytes - *claimed_bytes)?;
            hold.resize(bytes);
            *claimed_bytes = bytes;
        }
        Ok(())
    }

    fn poll_giving_up(&mut self, context: &mut Context<'_>, kept_bytes: usize) -> Poll<Error> {
        if kept_bytes > 0
            && let Err(error) = self.hold(kept_bytes)
        {
            return Poll::Ready(error);
        }
        if self.hold.as_ref().is_some_and(|(hold, _)| hold.fate.poll(context).is_ready()) {
            return Poll::Ready(self.peer.room.requests.full());
        }
        let limit = self.peer.room.patience.upload_idle;
        let fault = match self.wait {
            Wait::Deadline => return Poll::Pending,
            Wait::Once => "did not finish its request in",
            Wait::ForEachPiece => "sent nothing for",
        };
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(context));
        Poll::Ready(Error::new(Reason::DeadlineExceeded, format!("the client {fault} {limit:?}")))
    }
}

/// A reply's body. After a large piece, or any piece of a stream, it waits until that has been sent. So a stream
/// holds one piece at a time, and the call is still there to be reset if the ledger cuts the piece off.
pub struct Outflow<B> {
    frames: B,
    exchange: Exchange,
    unread: Option<Arc<Fate>>,
}

impl<B> Outflow<B> {
    fn count(&mut self, bytes: Bytes) -> Piece {
        let (exchange, size) = (&self.exchange, bytes.len());
        let peer = exchange.peer.clone();
        if exchange.is_within_allowance(size) {
            peer.unread_bytes.fetch_add(size, Relaxed);
            return Piece { bytes, peer, count: Count::Allowance(size) };
        }
        let hold =
            peer.room.replies.open(Holder::of(exchange.caller.as_ref()), peer.clone(), exchange.expires_at);
        hold.resize(size);
        if exchange.is_stream || size > limits::UNREAD_BYTES_PER_CONNECTION {
            self.unread = Some(hold.fate.clone());
        }
        Piece { bytes, peer, count: Count::Ledger(hold) }
    }
}

impl<B: Body<Data = Bytes, Error: Into<StdError>> + Unpin> Body for Outflow<B> {
    type Data = Piece;
    type Error = StdError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, StdError>>> {
        if let Some(unread) = &self.unread {
            if let Err(Cut) = ready!(unread.poll(context)) {
                // gRPC clients read the first as UNAVAILABLE, and resume. It would be untrue of a write.
                let reset =
                    if self.exchange.is_stream { h2::Reason::REFUSED_STREAM } else { h2::Reason::CANCEL };
                return Poll::Ready(Some(Err(h2::Error::from(reset).into())));
            }
            self.unread = None;
        }
        let frame = ready!(Pin::new(&mut self.frames).poll_frame(context));
        Poll::Ready(frame.map(|frame| Ok(frame.map_err(Into::into)?.map_data(|bytes| self.count(bytes)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unread.is_none() && self.frames.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.frames.size_hint()
    }
}

/// Bytes of a reply, counted until the connection has written them or thrown them away.
pub struct Piece {
    bytes: Bytes,
    peer: Arc<Peer>,
    count: Count,
}

enum Count {
    Allowance(usize),
    Ledger(Hold),
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.peer.has_read.store(true, Relaxed);
        if let Count::Ledger(hold) = &self.count {
            hold.note_progress();
        }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if let Count::Allowance(size) = self.count {
            self.peer.unread_bytes.fetch_sub(size, Relaxed);
        }
    }
}
