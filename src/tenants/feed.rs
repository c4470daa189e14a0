//! Following a log in the store, as a stream that loses nothing and costs writers nothing.
//!
//! A watcher holds only a position. It reads what follows that from the store, a little at a time, so a slow
//! one holds no backlog and can always resume. Writers do not wake it: for each log that is watched, one task
//! polls the key that every change rewrites, and wakes that log's watchers.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::stream::BoxStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::handle::{TenantHandle, Tenants};
use crate::auth::TenantScope;
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::limits;
use crate::store::{Snapshot, Space};

/// The pause between looks at a key doubles from the first of these to the second while nothing happens.
const LOCAL_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(40)];
const REMOTE_PAUSES: [Duration; 2] = [Duration::from_millis(15), Duration::from_millis(240)];
/// A quiet stream speaks a little early, so that it is never late.
const QUIET_MARGIN: Duration = Duration::from_secs(2);

/// A log in the store, and a position in it.
pub trait Feed: Send + 'static {
    type Message: Send + 'static;

    /// The whole of a key that changes whenever the log grows.
    const SIGNAL: u8;

    /// Takes the next few messages, and says whether they are all that there is.
    fn read(&mut self, snapshot: &dyn Snapshot, interrupt: &Interrupt) -> Result<(Vec<Self::Message>, bool)>;

    /// The message that tells only the position.
    fn quiet(&self) -> Self::Message;
}

impl Tenants {
    /// Follows a log of the tenant's, or with no scope one of the server's. A position that cannot be resumed
    /// from fails here, before the stream opens.
    pub(crate) async fn follow<F: Feed>(
        self: &Arc<Self>,
        scope: Option<&TenantScope>,
        feed: F,
    ) -> Result<BoxStream<'static, Result<F::Message>>> {
        let mut tenant = match scope {
            Some(scope) => self.of(scope).await?,
            None => self.server(),
        };
        let mut changes = self.watch_key(tenant.space(), F::SIGNAL);
        let (mut feed, (mut messages, mut is_caught_up)) = read_feed(&tenant, feed).await?;
        let (tenants, scope) = (self.clone(), scope.cloned());
        Ok(self.runtime.streams.produce(move |outlet| async move {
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
                if let Some(scope) = scope.as_ref().filter(|_| tenant.is_new()) {
                    sleep(tenants.pauses()[1]).await;
                    tenant = tenants.of(scope).await?;
                    changes = tenants.watch_key(tenant.space(), F::SIGNAL);
                } else if is_caught_up {
                    let _ =
                        timeout(speak_by.saturating_duration_since(Instant::now()), changes.changed()).await;
                }
                changes.mark_unchanged();
                (feed, (messages, is_caught_up)) = read_feed(&tenant, feed).await?;
            }
        }))
    }

    fn pauses(&self) -> [Duration; 2] {
        if self.store.is_local() { LOCAL_PAUSES } else { REMOTE_PAUSES }
    }

    /// The receiver is woken soon after each change to the key.
    fn watch_key(self: &Arc<Self>, space: Space, key: u8) -> watch::Receiver<()> {
        let mut watched = self.watched.lock();
        let watchers = watched.entry((space, key)).or_insert_with(|| {
            let watchers = watch::Sender::new(());
            tokio::spawn(poll_key(Arc::downgrade(self), space, key, watchers.clone()));
            watchers
        });
        watchers.subscribe()
    }
}

async fn read_feed<F: Feed>(tenant: &TenantHandle, mut feed: F) -> Result<(F, (Vec<F::Message>, bool))> {
    tenant
        .read_large(move |snapshot, interrupt| feed.read(snapshot, interrupt).map(|read| (feed, read)))
        .await
}

/// Runs for as long as anyone watches. A failed read wakes the watchers too, so that they meet the failure.
async fn poll_key(tenants: Weak<Tenants>, space: Space, key: u8, watchers: watch::Sender<()>) {
    let (mut last_seen, mut pause) = (None, Duration::ZERO);
    while let Some(tenants) = tenants.upgrade() {
        {
            let mut watched = tenants.watched.lock();
            if watchers.is_closed() {
                watched.remove(&(space, key));
                return;
            }
        }
        let seen =
            tenants.at(space).read_small(move |snapshot| Ok(snapshot.get(&[key])?.map(Vec::from))).await.ok();
        let [shortest, longest] = tenants.pauses();
        pause = (pause * 2).clamp(shortest, longest);
        if seen.is_none() || seen != last_seen {
            watchers.send_replace(());
            (last_seen, pause) = (seen, shortest);
        }
        drop(tenants);
        sleep(pause).await;
    }
}
