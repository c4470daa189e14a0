//! The local back end: LMDB behind a write-ahead log.
//!
//! An LMDB commit rewrites scattered pages and flushes twice, which is too slow to wait for. So a
//! write is durable once it is in the [`log`]; readers find it in memory, laid over the [`tree`];
//! and a [`checkpoint`] later moves many writes into the tree at once, in key order.
//!
//! Nothing read from the disk is taken on trust. Each [`block`] has a checksum and says which keys it
//! covers, and LMDB's own pages pass a [`survey`] before LMDB gets them.

mod apply;
mod block;
mod checked;
mod checkpoint;
mod directory;
mod keys;
mod last_words;
mod layout_1;
mod log;
mod mark;
mod pack;
mod pages;
mod remains;
mod rewrite;
mod salvage;
mod snapshot;
mod survey;
mod tree;
mod walk;
mod writer;

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::broadcast;

use self::checkpoint::Checkpoints;
use self::log::Log;
use self::snapshot::TreeSnapshot;
use self::tree::Tree;
use self::writer::{Request, Writer};
use super::layer::Layered;
use super::run::Runs;
use super::{NOTICE_BACKLOG, Snapshot, Space, Store, StoreError, StoreResult, Write};

pub struct LmdbStore {
    path: PathBuf,
    shared: Arc<Shared>,
    /// `None` once closed.
    queue: RwLock<Option<mpsc::Sender<Request>>>,
    threads: Mutex<Option<Threads>>,
    notices: broadcast::Sender<Space>,
}

struct Threads {
    writer: JoinHandle<StoreResult<()>>,
    checkpointer: JoinHandle<()>,
}

struct Shared {
    tree: Tree,
    unapplied: RwLock<Unapplied>,
    checkpoints: Checkpoints,
    /// Set for good when the disk can no longer be trusted with writes.
    failure: OnceLock<StoreError>,
    /// It comes last, so that the tree is closed before the lock is released.
    directory: LockedDirectory,
}

struct LockedDirectory(File);

impl Drop for LockedDirectory {
    /// Closing is not enough while a child process that is just starting shares the handle.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// The changes that are on disk in the log, but perhaps not in the tree.
#[derive(Default)]
struct Unapplied {
    /// Those that the running checkpoint is applying.
    frozen: HashMap<Space, Arc<Runs>>,
    fresh: HashMap<Space, Arc<Runs>>,
}

impl Unapplied {
    fn freeze(&mut self) {
        self.frozen = std::mem::take(&mut self.fresh);
    }
}

/// The fresh changes, over the frozen ones, over the tree.
type View<'a> = Layered<Layered<TreeSnapshot<'a>>>;

impl Shared {
    fn view(&self, space: Space) -> StoreResult<View<'_>> {
        // While this is held, the tree can gain nothing that the runs do not also have.
        let unapplied = self.unapplied.read();
        let base = Layered {
            runs: unapplied.frozen.get(&space).cloned(),
            base: TreeSnapshot::new(&self.tree, space)?,
        };
        Ok(Layered { runs: unapplied.fresh.get(&space).cloned(), base })
    }

    fn health(&self) -> StoreResult<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn fail(&self, cause: &StoreError) -> StoreError {
        tracing::error!(%cause, "writing to the disk failed; writes are refused until a restart");
        let failure = match cause {
            StoreError::Damaged(cause) => {
                StoreError::Damaged(format!("{cause}. Writes are refused until a restart"))
            }
            _ => {
                let cause =
                    if let StoreError::Unavailable(cause) = cause { cause } else { &cause.to_string() };
                StoreError::Unavailable(format!(
                    "writing to the disk failed ({cause}); see to that and restart the server"
                ))
            }
        };
        self.failure.get_or_init(|| failure).clone()
    }
}

impl LmdbStore {
    /// Opens the store in `directory`, or makes one there.
    pub fn open(directory: &Path) -> StoreResult<Self> {
        Self::start(directory).map_err(|error| match error {
            StoreError::Unavailable(cause) => {
                StoreError::Unavailable(format!("{}: {cause}", directory.display()))
            }
            StoreError::Damaged(cause) => StoreError::Damaged(format!("{}: {cause}", directory.display())),
            other => other,
        })
    }

    /// Gives the request back if the store is closed.
    fn enqueue(&self, request: Request) -> Result<(), Request> {
        match &*self.queue.read() {
            Some(queue) => queue.send(request).map_err(|unsent| unsent.0),
            None => Err(request),
        }
    }

    fn start(path: &Path) -> StoreResult<Self> {
        let directory = lock(path)?;
        let tree = rewrite::open_tree(path)?;
        let mark = tree.mark();
        let mut unapplied = Unapplied::default();
        let log = Log::recover(path, mark, |space, run| {
            Arc::make_mut(unapplied.frozen.entry(space).or_default()).push(run);
        })?;
        let checkpoints = Checkpoints::default();
        if log.last_sequence() > mark.applied_sequence {
            checkpoints.start(log.last_sequence());
        }

        let unapplied = RwLock::new(unapplied);
        let shared = Arc::new(Shared { tree, unapplied, checkpoints, failure: OnceLock::new(), directory });
        let (queue, queued) = mpsc::channel();
        let (writer, for_checkpoints) = (Writer::new(shared.clone(), log, queued), shared.clone());
        let named = |name: &str| thread::Builder::new().name(name.into());
        let threads = Threads {
            checkpointer: named("checkpoint").spawn(move || checkpoint::run(&for_checkpoints))?,
            writer: named("writer").spawn(|| writer.run())?,
        };
        let notices = broadcast::Sender::new(NOTICE_BACKLOG);
        Ok(Self {
            path: path.into(),
            shared,
            queue: RwLock::new(Some(queue)),
            threads: Mutex::new(Some(threads)),
            notices,
        })
    }
}

fn lock_existing(path: &Path) -> StoreResult<LockedDirectory> {
    let directory = File::open(path)?;
    directory.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::Unavailable("another process is using this directory".into()),
        TryLockError::Error(error) => error.into(),
    })?;
    Ok(LockedDirectory(directory))
}

/// Makes the directory, private to this user and this process.
fn lock(path: &Path) -> StoreResult<LockedDirectory> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let directory = lock_existing(path)?;
    if directory.0.metadata()?.permissions().mode() & 0o077 != 0 {
        directory.0.set_permissions(Permissions::from_mode(0o700))?;
    }
    Ok(directory)
}

impl Store for LmdbStore {
    fn snapshot(&self, space: Space) -> StoreResult<Box<dyn Snapshot + '_>> {
        Ok(Box::new(self.shared.view(space)?))
    }

    fn submit(&self, space: Space, write: Box<dyn Write>) {
        if let Err(Request::Write(_, write)) = self.enqueue(Request::Write(space, write)) {
            write.finish(Err(StoreError::Closed));
        }
    }

    fn discard(&self, space: Space) -> StoreResult<()> {
        let (reply, outcome) = mpsc::channel();
        self.enqueue(Request::Discard(space, reply)).map_err(|_| StoreError::Closed)?;
        outcome.recv().unwrap_or(Err(StoreError::OutcomeUnknown))
    }

    fn is_local(&self) -> bool {
        true
    }

    fn notify(&self, space: Space) {
        // It fails only when nobody listens.
        let _ = self.notices.send(space);
    }

    fn subscribe(&self) -> broadcast::Receiver<Space> {
        self.notices.subscribe()
    }

    fn health(&self) -> StoreResult<()> {
        self.shared.health()
    }

    fn damaged_spaces(&self) -> Vec<(Space, String)> {
        self.shared.tree.damaged_spaces()
    }

    fn size_bytes(&self) -> StoreResult<u64> {
        Self::size_bytes(&self.path).ok_or_else(|| StoreError::Unavailable("the data file is gone".into()))
    }

    fn close(&self) -> StoreResult<()> {
        self.queue.write().take();
        let mut threads = self.threads.lock();
        let Some(Threads { writer, checkpointer }) = threads.take() else { return Ok(()) };
        let written = writer.join();
        self.shared.checkpoints.stop();
        checkpointer.join().and(written).map_err(|_| StoreError::Panicked)?
    }
}

impl Drop for LmdbStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "the store stopped with writes still in its log");
        }
    }
}
