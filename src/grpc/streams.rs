//! The bodies of calls. A request's is measured as it arrives, and a streamed reply's is watched for its end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body, Frame};
use telha_contracts::Reason;
use tonic::Status;

use super::status;
use crate::error::{Error, Result};
use crate::ingest::blob::WRITE_BYTES;
use crate::limits;
use crate::net::exchange::Inflow;
use crate::net::trace::Trace;

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

/// A flag and a length come before each message.
const PREFIX_BYTES: usize = 5;

pub struct RequestBody {
    inflow: Inflow,
    received_bytes: usize,
    /// An upload is not kept whole.
    is_upload: bool,
    messages: Messages,
}

/// Follows the messages of a request, to know the largest.
#[derive(Default)]
struct Messages {
    prefix: [u8; PREFIX_BYTES],
    prefix_bytes: usize,
    bytes_to_come: usize,
    largest_bytes: usize,
}

impl RequestBody {
    pub fn new(inflow: Inflow, is_upload: bool) -> Self {
        Self { inflow, received_bytes: 0, is_upload, messages: Messages::default() }
    }

    fn count(&mut self, piece: Bytes) -> Result<Bytes> {
        self.received_bytes += piece.len();
        self.messages.follow(&piece);
        // tonic sets aside all that a message announces, as soon as it sees the prefix.
        if self.messages.bytes_to_come > limits::SMALL_REQUEST_BYTES {
            self.inflow.hold(self.messages.largest_bytes.min(limits::WORKER_REQUEST_BYTES))?;
        }
        Ok(piece)
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let body = self.get_mut();
        let most_kept = if body.is_upload { body.messages.largest_bytes + WRITE_BYTES } else { usize::MAX };
        let piece = ready!(body.inflow.poll_piece(context, most_kept.min(body.received_bytes))).transpose();
        Poll::Ready(
            piece.map(|piece| {
                piece.and_then(|piece| body.count(piece)).map(Frame::data).map_err(never_cancelled)
            }),
        )
    }
}

impl Messages {
    fn follow(&mut self, mut piece: &[u8]) {
        loop {
            let passed = self.bytes_to_come.min(piece.len());
            self.bytes_to_come -= passed;
            let Some((byte, rest)) = piece[passed..].split_first() else { return };
            piece = rest;
            self.prefix[self.prefix_bytes] = *byte;
            self.prefix_bytes = (self.prefix_bytes + 1) % PREFIX_BYTES;
            if let (0, [_, length @ ..]) = (self.prefix_bytes, self.prefix) {
                self.bytes_to_come = u32::from_be_bytes(length) as usize;
                self.largest_bytes = self.largest_bytes.max(self.bytes_to_come);
            }
        }
    }
}

/// tonic takes a CANCELLED request body for one that ended well, and a handler would then commit
/// half an upload. So the code here is another, and only the reason says what happened.
fn never_cancelled(error: Error) -> Status {
    let is_cancelled = error.reason() == Reason::Cancelled;
    let status = Status::from(error);
    match is_cancelled {
        true => Status::with_metadata(tonic::Code::Aborted, status.message(), status.metadata().clone()),
        false => status,
    }
}

#[derive(Default)]
pub struct ResponseBody {
    /// Already taken from `frames`.
    first: Option<Frame<Bytes>>,
    frames: tonic::body::Body,
    watch: Option<Box<Watch>>,
}

struct Watch {
    ending: BoxFuture<'static, Error>,
    trace: Trace,
}

impl ResponseBody {
    pub fn unary(first: Option<Frame<Bytes>>, frames: tonic::body::Body) -> Self {
        Self { first, frames, watch: None }
    }

    /// A body that stops with the error of `ending` as soon as that completes.
    pub fn stream(frames: tonic::body::Body, ending: BoxFuture<'static, Error>, trace: Trace) -> Self {
        Self { first: None, frames, watch: Some(Box::new(Watch { ending, trace })) }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let body = self.get_mut();
        if let Some(first) = body.first.take() {
            return Poll::Ready(Some(Ok(first)));
        }
        let frames = Pin::new(&mut body.frames);
        let Some(watch) = &mut body.watch else { return frames.poll_frame(context) };
        let polled = match watch.ending.as_mut().poll(context) {
            Poll::Ready(error) => Err(error),
            Poll::Pending => {
                catch_unwind(AssertUnwindSafe(|| watch.trace.span.in_scope(|| frames.poll_frame(context))))
                    .map_err(|panic| Error::panicked(&*panic))
            }
        };
        let mut trailers = match polled {
            Ok(Poll::Ready(Some(Ok(frame)))) => match frame.into_trailers() {
                Ok(trailers) => trailers,
                Err(data) => return Poll::Ready(Some(Ok(data))),
            },
            Ok(other) => return other,
            Err(error) => status::trailers(error),
        };
        status::finish(&mut trailers, &watch.trace);
        *body = Self::default();
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.frames.is_end_stream()
    }
}
