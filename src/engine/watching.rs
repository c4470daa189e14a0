//! Streams that lose nothing, and cost a writer nothing.
//!
//! A watcher owns only a position. It reads what follows that from the store, a little at a time, so a slow
//! one holds no backlog and can always resume. No writer tells it anything: for each thing watched, one task
//! looks at the key that every change rewrites, and wakes that thing's watchers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use telha_contracts::Reason;
use tokio::sync::mpsc::{self, error::SendTimeoutError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Engine;
use super::tenants::EMPTY_SPACE;
use crate::auth::TenantScope;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::limits;
use crate::store::{Snapshot, Space};

/// The pause between looks at a key doubles from the first of these to the second while nothing happens.
const LOCAL_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(40)];
const REMOTE_PAUSES: [Duration; 2] = [Duration::from_millis(15), Duration::from_millis(240)];
/// A quiet stream speaks a little early, so that it is never late.
const QUIET_MARGIN: Duration = Duration::from_secs(2);

/// A log in the store, and a position in it.
pub(super) trait Feed: Send + 'static {
    type Message: Send + 'static;

    /// The whole of a key that changes whenever the log grows.
    const SIGNAL: u8;

    /// Takes the next few messages, and says whether they are all that there is.
    fn read(&mut self, snapshot: &dyn Snapshot, interrupt: &Interrupt) -> Result<(Vec<Self::Message>, bool)>;

    /// The message that tells only the position.
    fn quiet(&self) -> Self::Message;
}

#[derive(Default)]
pub(super) struct Watches {
    open: Arc<AtomicU64>,
    bells: Mutex<HashMap<(Space, u8), watch::Sender<()>>>,
}

/// Counts as an open watch until it is dropped.
pub(super) struct OpenWatch(Arc<AtomicU64>);

impl Drop for OpenWatch {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Watches {
    pub fn open_count(&self) -> u64 {
        self.open.load(Ordering::Relaxed)
    }

    pub fn open(&self) -> OpenWatch {
        self.open.fetch_add(1, Ordering::Relaxed);
        OpenWatch(self.open.clone())
    }
}

/// The sending end of a lossless stream.
pub(super) struct Outlet<T>(mpsc::Sender<Result<T>>);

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

impl Engine {
    /// The stream of what `produce` sends, ending as it ends. It runs as a task of its own, since only
    /// something that runs unasked can notice a reader that never asks.
    pub(super) fn produce<T, F, P>(&self, produce: P) -> impl Stream<Item = Result<T>> + use<T, F, P>
    where
        T: Send + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
        P: FnOnce(Outlet<T>) -> F,
    {
        // Room for one message, and for the error that may follow it.
        let (sender, mut receiver) = mpsc::channel(2);
        let (last_word, open) = (sender.clone().try_reserve_owned(), self.watches.open());
        let work = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(produce(Outlet(
            sender.clone(),
        ))));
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
        stream::poll_fn(move |context| receiver.poll_recv(context))
    }

    /// Follows a log of the tenant's, or with no scope one of the server's. A position that cannot be resumed
    /// from fails here, before the stream opens.
    pub(super) async fn follow<F: Feed>(
        self: &Arc<Self>,
        scope: Option<TenantScope>,
        feed: F,
    ) -> Result<impl Stream<Item = Result<F::Message>> + use<F>> {
        let mut space = self.watched_space(scope.as_ref()).await?;
        let mut bell = self.bell(space, F::SIGNAL);
        let (mut feed, (mut messages, mut is_caught_up)) = self.read_feed(space, feed).await?;
        let engine = self.clone();
        Ok(self.produce(move |outlet| async move {
            let period = limits::WATCH_QUIET - QUIET_MARGIN;
            let mut speak_by = Instant::now() + period;
            loop {
                if messages.is_empty() && Instant::now() >= speak_by {
                    messages.push(feed.quiet());
                }
                for message in messages {
                    outlet.send(message).await?;
                    speak_by = Instant::now() + period;
                }
                if space == EMPTY_SPACE {
                    sleep(engine.pauses()[1]).await;
                    space = engine.watched_space(scope.as_ref()).await?;
                    bell = engine.bell(space, F::SIGNAL);
                } else if is_caught_up {
                    let _ = timeout(speak_by.saturating_duration_since(Instant::now()), bell.changed()).await;
                }
                bell.mark_unchanged();
                (feed, (messages, is_caught_up)) = engine.read_feed(space, feed).await?;
            }
        }))
    }

    async fn watched_space(&self, scope: Option<&TenantScope>) -> Result<Space> {
        match scope {
            Some(scope) => self.readable_space(scope).await,
            None => Ok(Space::SERVER),
        }
    }

    async fn read_feed<F: Feed>(&self, space: Space, mut feed: F) -> Result<(F, (Vec<F::Message>, bool))> {
        self.read_large(space, move |snapshot, interrupt| {
            feed.read(snapshot, interrupt).map(|read| (feed, read))
        })
        .await
    }

    fn pauses(&self) -> [Duration; 2] {
        if self.store.is_local() { LOCAL_PAUSES } else { REMOTE_PAUSES }
    }

    /// Rings soon after each change to the key.
    fn bell(self: &Arc<Self>, space: Space, signal: u8) -> watch::Receiver<()> {
        let mut bells = self.watches.bells.lock();
        let ringer = bells.entry((space, signal)).or_insert_with(|| {
            let ringer = watch::Sender::new(());
            tokio::spawn(look_out(Arc::downgrade(self), space, signal, ringer.clone()));
            ringer
        });
        ringer.subscribe()
    }
}

/// Runs for as long as anyone listens. A failed look rings too, so that the watchers meet the failure.
async fn look_out(engine: Weak<Engine>, space: Space, signal: u8, ringer: watch::Sender<()>) {
    let (mut last_seen, mut pause) = (None, Duration::ZERO);
    while let Some(engine) = engine.upgrade() {
        {
            let mut bells = engine.watches.bells.lock();
            if ringer.is_closed() {
                bells.remove(&(space, signal));
                return;
            }
        }
        let look = engine.read_small(space, move |snapshot| Ok(snapshot.get(&[signal])?.map(Vec::from)));
        let (seen, [shortest, longest]) = (look.await.ok(), engine.pauses());
        pause = (pause * 2).clamp(shortest, longest);
        if seen.is_none() || seen != last_seen {
            ringer.send_replace(());
            (last_seen, pause) = (seen, shortest);
        }
        drop(engine);
        sleep(pause).await;
    }
}
