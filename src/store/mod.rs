//! An ordered key-value store that knows only bytes.
//!
//! Keys are ordered inside a [`Space`]. Reads see a [`Snapshot`]; a write is a function over a
//! [`Transaction`] that commits atomically within one space. The shape suits a remote back end as
//! well as a local one: reads come in batches, a write may run again after a conflict, and a commit
//! can end as unknown. On either back end, writes wait for their turn in [`lanes`].

mod change;
mod fair_queue;
mod lanes;
mod layer;
mod lmdb;
mod postgres;
mod run;
mod transaction;

use std::borrow::Cow;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::{broadcast, oneshot};

pub use fair_queue::FairQueue;
pub use lmdb::LmdbStore;
pub use postgres::PostgresStore;
pub use transaction::Transaction;

/// How far a subscriber may fall behind before it is told that it lagged.
const NOTICE_BACKLOG: usize = 1024;

/// The key under which the layer above keeps a space's owner. Every snapshot and write reads it, so a remote back end
/// fetches it along with other keys.
pub const OWNER_KEY: &[u8] = &[0x09];

/// A set of keys that commits as one. Each tenant has a space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Space(pub u32);

impl Space {
    /// Holds what belongs to no tenant.
    pub const SERVER: Self = Self(0);
}

/// The keys of a space in `[start, end)`, of which some may be missing. It can span several first bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub space: Space,
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

/// What salvage could not copy from a damaged store.
#[derive(Clone, Debug, Default)]
pub struct Holes {
    /// In order. If a commit is lost, any key may lack its last change, and every space is one whole gap.
    pub gaps: Vec<Gap>,
    /// The damaged blocks, and the keys that were written around the time of a lost commit.
    pub near_damage: Vec<Gap>,
    /// The log's last frame is torn. A crash leaves it so and loses nothing, but damage looks the same.
    pub may_lack_last_commits: bool,
}

impl From<Vec<Gap>> for Holes {
    fn from(gaps: Vec<Gap>) -> Self {
        Self { near_damage: gaps.clone(), gaps, may_lack_last_commits: false }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk is full")]
    DiskFull,
    #[error("the store is closed")]
    Closed,
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the store did not say whether the write was committed")]
    OutcomeUnknown,
    #[error("a key of {0} bytes is empty or too long")]
    KeyLength(usize),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    /// What this process remembers may no longer be true. The store has to be opened afresh.
    #[error("the database was restarted, replaced or restored, and the server is opening it afresh")]
    Replaced,
    #[error("the tenant is being restored, or its restore was cut off")]
    Restoring,
    #[error("a write panicked")]
    Panicked,
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

pub type StoreResult<T> = Result<T, StoreError>;

/// Borrowed from the snapshot where the back end can, so local reads copy nothing.
pub type Value<'a> = Cow<'a, [u8]>;
pub type Entry<'a> = (Value<'a>, Value<'a>);
pub type Entries<'a> = Box<dyn Iterator<Item = StoreResult<Entry<'a>>> + 'a>;

/// Up to `limit` entries of `[start, end)`. It never goes past the keys that share the first byte of `start`.
#[derive(Clone, Debug)]
pub struct Scan {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    pub reverse: bool,
    pub limit: usize,
}

impl Scan {
    pub fn range(start: impl AsRef<[u8]>, end: impl AsRef<[u8]>) -> Self {
        Self { start: start.as_ref().to_vec(), end: end.as_ref().to_vec(), reverse: false, limit: usize::MAX }
    }

    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        let start = prefix.as_ref().to_vec();
        Self { end: prefix_end(&start), start, reverse: false, limit: usize::MAX }
    }

    /// Leaves out `key` and all that this scan would give before it.
    #[must_use]
    pub fn after(mut self, key: &[u8]) -> Self {
        if self.reverse {
            self.end = self.end.min(key.to_vec());
        } else {
            self.start = self.start.max([key, &[0]].concat());
        }
        self
    }

    #[must_use]
    pub fn reversed(self) -> Self {
        Self { reverse: true, ..self }
    }

    #[must_use]
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// The same scan, with an `end` that is not before `start` nor past the keys of its first byte.
    fn confined(mut self) -> Self {
        match self.start.first() {
            Some(&first) if self.end > self.start => {
                if self.end[0] > first {
                    self.end.clear();
                    self.end.push(first + 1);
                }
            }
            _ => self.end.clone_from(&self.start),
        }
        self
    }

    fn is_empty(&self) -> bool {
        self.limit == 0 || self.start >= self.end
    }
}

/// The first key after all that start with `prefix`, whose first byte must be below `0xFF`.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let kept = prefix.iter().rposition(|byte| *byte != 0xFF).map_or(0, |last| last + 1);
    let mut end = prefix[..kept].to_vec();
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

/// One space at one moment. On a remote back end each call is a round trip.
pub trait Snapshot {
    /// The value of each key, in the order asked.
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>>;

    /// Lazy, so a caller may stop early; a remote back end fetches ahead in growing batches.
    fn scan(&self, scan: Scan) -> Entries<'_>;

    /// Several scans in one round trip. Each should have a limit.
    fn scan_many(&self, scans: Vec<Scan>) -> StoreResult<Vec<Vec<Entry<'_>>>> {
        scans.into_iter().map(|scan| self.scan(scan).collect()).collect()
    }

    fn get(&self, key: &[u8]) -> StoreResult<Option<Value<'_>>> {
        Ok(self.get_many(&[key])?.pop().flatten())
    }

    /// Makes the rest of this snapshot's reads check what they get from the disk, however lately it was
    /// checked before. A snapshot that wraps another must pass this on.
    fn check_afresh(&self) -> StoreResult<()> {
        Ok(())
    }
}

/// All of a space, in order, and [checked afresh](Snapshot::check_afresh).
pub fn every_entry(snapshot: &dyn Snapshot) -> StoreResult<impl Iterator<Item = StoreResult<Entry<'_>>>> {
    snapshot.check_afresh()?;
    let firsts = snapshot.scan_many((0..u8::MAX).map(|tag| Scan::prefix([tag]).limit(1)).collect())?;
    Ok(firsts.into_iter().flatten().flat_map(|(key, _)| snapshot.scan(Scan::prefix(&key[..1]))))
}

/// A write as a back end sees it. Callers use [`write`](dyn Store::write).
pub trait Write: Send {
    /// Runs once per attempt. `false` discards what the attempt wrote.
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool;

    /// Called once, when the last attempt and all that it read are durable, or cannot be.
    fn finish(self: Box<Self>, outcome: StoreResult<()>);

    /// About how much it will write, if that is known beforehand. It only affects scheduling.
    fn expected_bytes(&self) -> usize {
        0
    }
}

/// Finishes a write on one of the store's threads, which has to outlive a panic in it.
fn finish(write: Box<dyn Write>, outcome: StoreResult<()>) {
    let _ = catch_unwind(AssertUnwindSafe(|| write.finish(outcome)));
}

pub trait Store: Send + Sync {
    /// Sees every write acknowledged before this call, and none that is not yet durable. On a
    /// remote back end it holds a connection, so do not wait for anything else while keeping it.
    fn snapshot(&self, space: Space) -> StoreResult<Box<dyn Snapshot + '_>>;

    /// Queues a write without blocking. The writes of one space run one at a time, in the order queued.
    /// Those of different spaces have no order.
    fn submit(&self, space: Space, write: Box<dyn Write>);

    /// Deletes all of a space, even if it is damaged, and returns once that is durable. It blocks. If it is
    /// cut off, a part of the space may be left. Nothing else should write to the space meanwhile.
    fn discard(&self, space: Space) -> StoreResult<()> {
        while submit_function(self, space, 0, |transaction| transaction.delete_some(&[])).wait()? {}
        Ok(())
    }

    /// Whether a small read is quick enough to run on the async runtime.
    fn is_local(&self) -> bool;

    /// Hints to the subscribers on every server that `space` has something new. It does not block.
    /// Call it after the write is acknowledged.
    fn notify(&self, space: Space);

    /// Hints can be lost. On a lag, or on [`Space::SERVER`], any space may have something new.
    fn subscribe(&self) -> broadcast::Receiver<Space>;

    /// Why the store cannot serve, as last seen. It does not block.
    fn health(&self) -> StoreResult<()>;

    /// Differs from what it was at an earlier opening if commits may have been lost since, as in a failover.
    fn lineage(&self) -> u64 {
        0
    }

    /// The spaces in which this process has met damage, each with its first cause. It does not block.
    fn damaged_spaces(&self) -> Vec<(Space, String)> {
        Vec::new()
    }

    /// What the store takes on disk.
    fn size_bytes(&self) -> StoreResult<u64>;

    /// Finishes the queued writes and refuses later ones.
    fn close(&self) -> StoreResult<()>;
}

impl dyn Store + '_ {
    /// Commits what `body` writes, unless it returns an error. `body` may run more than once, on
    /// another thread, so it must have no effect outside its transaction.
    pub fn write<T, E, F>(&self, space: Space, body: F) -> Pending<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
        F: FnMut(&mut Transaction<'_>) -> Result<T, E> + Send + 'static,
    {
        submit_function(self, space, 0, body)
    }

    /// Like [`write`](Self::write), for one whose size is [known](Write::expected_bytes).
    pub fn write_sized<T, E, F>(&self, space: Space, expected_bytes: usize, body: F) -> Pending<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
        F: FnMut(&mut Transaction<'_>) -> Result<T, E> + Send + 'static,
    {
        submit_function(self, space, expected_bytes, body)
    }
}

fn submit_function<T, E, F>(
    store: &(impl Store + ?Sized),
    space: Space,
    expected_bytes: usize,
    body: F,
) -> Pending<T, E>
where
    T: Send + 'static,
    E: From<StoreError> + Send + 'static,
    F: FnMut(&mut Transaction<'_>) -> Result<T, E> + Send + 'static,
{
    let (reply, receiver) = oneshot::channel();
    store.submit(space, Box::new(FunctionWrite { body, expected_bytes, result: None, reply }));
    Pending(receiver)
}

struct FunctionWrite<T, E, F> {
    body: F,
    expected_bytes: usize,
    result: Option<Result<T, E>>,
    reply: oneshot::Sender<Result<T, E>>,
}

impl<T, E, F> Write for FunctionWrite<T, E, F>
where
    T: Send,
    E: From<StoreError> + Send,
    F: FnMut(&mut Transaction<'_>) -> Result<T, E> + Send,
{
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool {
        // A caller that has given up should not add to a backlog.
        self.result = (!self.reply.is_closed()).then(|| (self.body)(transaction));
        matches!(self.result, Some(Ok(_)))
    }

    fn expected_bytes(&self) -> usize {
        self.expected_bytes
    }

    fn finish(self: Box<Self>, outcome: StoreResult<()>) {
        let result = outcome.and(self.result.ok_or(StoreError::Panicked));
        let _ = self.reply.send(result.unwrap_or_else(|error| Err(error.into())));
    }
}

/// The outcome of a queued write. Dropping it cancels the write if that has not yet run.
#[must_use]
pub struct Pending<T, E>(oneshot::Receiver<Result<T, E>>);

impl<T, E: From<StoreError>> Pending<T, E> {
    /// For threads outside the async runtime.
    pub fn wait(self) -> Result<T, E> {
        self.0.blocking_recv().unwrap_or_else(|_| Err(StoreError::OutcomeUnknown.into()))
    }
}

impl<T, E: From<StoreError>> Future for Pending<T, E> {
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let reply = Pin::new(&mut self.0).poll(context);
        reply.map(|reply| reply.unwrap_or_else(|_| Err(StoreError::OutcomeUnknown.into())))
    }
}
