//! The bodies of calls. A unary call's pass straight through; a stream's are watched for its end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use telha_contracts::Reason;
use tokio::time::{Sleep, sleep};
use tonic::Status;

use super::status;
use crate::error::Error;
use crate::net::trace::Trace;
use crate::net::upload_idle;

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

/// A client's stream, which fails if the client falls silent or breaks off.
pub struct Upload {
    frames: Incoming,
    idle_limit: Duration,
    /// Runs only while the handler waits for the client.
    idle_timer: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub fn new(frames: Incoming, idle_limit: Duration) -> Self {
        Self { frames, idle_limit, idle_timer: None }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        if let Poll::Ready(frame) = Pin::new(&mut self.frames).poll_frame(context) {
            self.idle_timer = None;
            return Poll::Ready(match frame {
                Some(Ok(frame)) => Some(Ok(frame)),
                None if self.frames.is_end_stream() => None,
                None | Some(Err(_)) => Some(Err(broken_off())),
            });
        }
        let limit = self.idle_limit;
        let timer = self.idle_timer.get_or_insert_with(|| Box::pin(sleep(limit)));
        timer.as_mut().poll(context).map(|()| Some(Err(upload_idle(limit).into())))
    }
}

/// tonic takes a CANCELLED request body for one that ended well, and a handler would then commit
/// half an upload. So the code here is another, and only the reason says what happened.
fn broken_off() -> Status {
    let cancelled = Reason::Cancelled.status("the upload broke off");
    Status::with_metadata(tonic::Code::Aborted, cancelled.message(), cancelled.metadata().clone())
}

#[derive(Default)]
pub struct ResponseBody {
    frames: tonic::body::Body,
    watch: Option<Box<Watch>>,
}

struct Watch {
    ending: BoxFuture<'static, Error>,
    trace: Trace,
}

impl ResponseBody {
    pub fn unary(frames: tonic::body::Body) -> Self {
        Self { frames, watch: None }
    }

    /// A body that stops with the error of `ending` as soon as that completes.
    pub fn stream(frames: tonic::body::Body, ending: BoxFuture<'static, Error>, trace: Trace) -> Self {
        Self { frames, watch: Some(Box::new(Watch { ending, trace })) }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let body = self.get_mut();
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
        self.frames.is_end_stream()
    }
}
