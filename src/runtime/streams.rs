//! Streams of replies that are produced by a task of their own, and the count of those that are open.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use telha_contracts::Reason;
use tokio::sync::mpsc::{self, error::SendTimeoutError};

use crate::error::{Error, Result};
use crate::limits;

#[derive(Default)]
pub struct Streams {
    open: Arc<AtomicU64>,
}

/// Counts as an open stream until it is dropped.
pub struct OpenStream(Arc<AtomicU64>);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Streams {
    pub fn open_count(&self) -> u64 {
        self.open.load(Relaxed)
    }

    pub fn open(&self) -> OpenStream {
        self.open.fetch_add(1, Relaxed);
        OpenStream(self.open.clone())
    }

    /// The stream of what `produce` sends, ending as it ends. It runs as a task of its own, since a stream that
    /// only ran when polled could not notice a client that has stopped reading.
    pub fn produce<T, F>(&self, produce: impl FnOnce(Outlet<T>) -> F) -> BoxStream<'static, Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        // Room for one message, and for the error that may follow it.
        let (sender, mut receiver) = mpsc::channel(2);
        let (last_word, open) = (sender.clone().try_reserve_owned(), self.open());
        let work = AssertUnwindSafe(produce(Outlet(sender.clone()))).catch_unwind();
        tokio::spawn(async move {
            let _open = open;
            let outcome = tokio::select! {
                outcome = work => outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic))),
                () = sender.closed() => Ok(()),
            };
            if let (Err(error), Ok(last_word)) = (outcome, last_word) {
                last_word.send(Err(error));
            }
        });
        stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }
}

/// The sending end of a lossless stream.
pub struct Outlet<T>(mpsc::Sender<Result<T>>);

impl<T> Outlet<T> {
    pub async fn send(&self, message: T) -> Result<()> {
        self.0.send_timeout(Ok(message), limits::WATCH_STALL).await.map_err(|error| match error {
            SendTimeoutError::Closed(_) => Error::new(Reason::Cancelled, "the client has gone"),
            SendTimeoutError::Timeout(_) => {
                let message = format!("the client took nothing for {:?}", limits::WATCH_STALL);
                Error::new(Reason::ConsumerTooSlow, message)
                    .guidance("Resume a watch from its last position. Start a backup again.")
            }
        })
    }
}
