//! The local back end: LMDB behind a write-ahead log.
//!
//! An LMDB commit rewrites scattered pages and flushes twice, which is too slow to wait for. So a
//! write is [`durable`] once the [`writer`] has put it in the [`log`]; readers find it in memory, laid
//! over the [`tree`]; and a [`checkpoint`] later moves many writes into the tree at once, in key order.
//!
//! Nothing read from the disk is taken on trust. Each [`block`] has a checksum and says which keys it
//! covers, and LMDB's own pages pass a [`survey`] before LMDB gets them.

mod apply;
mod block;
mod checked;
mod checkpoint;
mod directory;
mod durable;
mod folder;
mod keys;
mod last_words;
mod layout_1;
mod log;
mod mark;
mod pacer;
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

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use self::checkpoint::Checkpointer;
use self::durable::{Durable, Memtable};
use self::log::Log;
use self::pacer::Pacer;
use self::writer::Writer;
use super::lanes::{Lanes, Threads};
use super::{NOTICE_BACKLOG, Snapshot, Space, Store, StoreError, StoreResult, Write, submit_function};

pub struct LmdbStore {
    path: PathBuf,
    lanes: Lanes,
    writer: Arc<Writer>,
    checkpointer: Arc<Checkpointer>,
    /// The log's and the checkpoints'. Empty once closed.
    threads: Mutex<Vec<JoinHandle<()>>>,
    notices: broadcast::Sender<Space>,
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

    fn start(path: &Path) -> StoreResult<Self> {
        let folder = folder::lock(path)?;
        let tree = rewrite::open_tree(path)?;
        let (mark, mut replayed) = (tree.mark(), Memtable::default());
        let log = Log::recover(path, mark, |space, run| {
            Arc::make_mut(replayed.entry(space).or_default()).push(run);
        })?;
        let frozen_through = Some(log.last_sequence()).filter(|last| *last > mark.applied_sequence);
        let pacer = Pacer::new(frozen_through.is_some());
        let writer = Arc::new(Writer::new(Durable::new(tree, replayed, folder), pacer, log));
        let checkpointer = Arc::new(Checkpointer::new(writer.clone(), frozen_through));

        // More than the cores, so that a few long writes leave threads for the rest.
        let count = crate::cores::count() + 2;
        let (for_lanes, for_log, for_checkpoints) = (writer.clone(), writer.clone(), checkpointer.clone());
        let lanes = Lanes::start(Threads { light: count, heavy: count }, move |lane| for_lanes.serve(lane))?;
        let notices = broadcast::Sender::new(NOTICE_BACKLOG);
        let store =
            Self { path: path.into(), lanes, writer, checkpointer, threads: Mutex::default(), notices };
        let named = |name: &str| thread::Builder::new().name(name.into());
        store.threads.lock().push(named("log").spawn(move || for_log.run_log_thread())?);
        store.threads.lock().push(named("checkpoint").spawn(move || for_checkpoints.run())?);
        Ok(store)
    }

    /// The bytes that the store in `directory` takes, or `None` if there is none.
    pub fn size_bytes(directory: &Path) -> Option<u64> {
        let names = [pages::FILE_NAME].into_iter().chain(log::FILE_NAMES);
        names.map(|name| Some(fs::metadata(directory.join(name)).ok()?.len())).sum()
    }

    /// Leaves in the directory what is stored, and nothing that once was. It needs room for a second copy
    /// of the data, and changes nothing if any of that is damaged. `progress` gets the share that is done.
    pub fn compact(directory: &Path, progress: impl FnMut(f64)) -> StoreResult<()> {
        // Closing moves all of the log into the tree.
        Self::open(directory)?.close()?;
        rewrite::compact(directory, progress)
    }
}

impl Store for LmdbStore {
    fn snapshot(&self, space: Space) -> StoreResult<Box<dyn Snapshot + '_>> {
        Ok(Box::new(self.writer.durable.view(space)?))
    }

    fn submit(&self, space: Space, write: Box<dyn Write>) {
        self.lanes.submit(space, write);
    }

    fn discard(&self, space: Space) -> StoreResult<()> {
        // An empty write is answered when those queued before it are durable.
        submit_function(self, space, 0, |_| StoreResult::Ok(())).wait()?;
        self.checkpointer.discard(space)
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
        self.writer.durable.health()
    }

    fn damaged_spaces(&self) -> Vec<(Space, String)> {
        self.writer.durable.tree.damaged_spaces()
    }

    fn size_bytes(&self) -> StoreResult<u64> {
        Self::size_bytes(&self.path).ok_or_else(|| StoreError::Unavailable("the data file is gone".into()))
    }

    fn close(&self) -> StoreResult<()> {
        let mut threads = self.threads.lock();
        if threads.is_empty() {
            return Ok(());
        }
        let served = self.lanes.close();
        self.writer.stop();
        self.writer.pacer.stop();
        let panics = threads.drain(..).filter_map(|thread| thread.join().err()).count();
        served.and(if panics == 0 { self.checkpointer.finish() } else { Err(StoreError::Panicked) })
    }
}

impl Drop for LmdbStore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "the store stopped with writes still in its log");
        }
    }
}
