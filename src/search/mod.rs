//! Ranking by words and by vectors, at any coordinate.
//!
//! A search index lives in memory, and follows its tenant's commit log: a query first has it take in
//! what it has not read, so every write is searchable at once, on any server. It covers all history,
//! and only proposes candidates. The read rule and the filter decide, as they do for any query.
//!
//! Large indexes are saved in the tenant's own space, so backups and deletion need not know of them.

mod cache;
mod embed;
mod erasures;
mod keeper;
mod ledger;
mod loaded;
mod question;
mod ranker;
mod saved;
mod subject;
mod text;
mod vector;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

pub use embed::{Embedder, clear_embeddings, mend_search};
pub use ranker::QueryRanker;
pub use saved::forget_index;
pub use subject::{built_in_index, definitions};
pub use text::check_language;

use self::cache::Cache;
use crate::error::{Error, Result};
use crate::graph::{Erased, Hook, Kind, vectors};
use crate::interrupt::Interrupt;
use crate::jobs::Queue;
use crate::priority;
use crate::settings::Settings;
use crate::store::{Store, Transaction};

/// How long a background thread rests when it finds nothing to do.
const REST: Duration = Duration::from_millis(100);

pub struct Search {
    cache: Arc<Cache>,
    embedder: Option<Arc<Embedder>>,
    stop: Interrupt,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Search {
    pub fn start(store: &Arc<dyn Store>, queue: &Arc<Queue>, settings: &Settings) -> Result<Self> {
        let search = Self {
            cache: Arc::new(Cache::new(settings.search.memory_bytes)),
            embedder: Embedder::new(store, queue, &settings.embedding)?,
            stop: Interrupt::default(),
            threads: Mutex::default(),
        };
        let (store, cache) = (store.clone(), search.cache.clone());
        search.repeat(move |stop| keeper::visit_all(&*store, &cache, stop))?;
        if let Some(embedder) = search.embedder.clone() {
            search.repeat(move |_| {
                embedder.start_jobs();
                false
            })?;
        }
        Ok(search)
    }

    /// `work` says whether it has more to do at once.
    fn repeat(&self, work: impl Fn(&Interrupt) -> bool + Send + 'static) -> Result<()> {
        let stop = self.stop.clone();
        let thread = thread::Builder::new().name("search".into()).spawn(move || {
            priority::lower();
            while !stop.is_raised() {
                if !work(&stop) {
                    thread::park_timeout(REST);
                }
            }
        });
        self.threads.lock().push(thread.map_err(Error::internal)?);
        Ok(())
    }

    pub fn stop(&self) {
        self.stop.raise();
        for thread in std::mem::take(&mut *self.threads.lock()) {
            thread.thread().unpark();
            if thread.join().is_err() {
                tracing::error!("a background thread of search panicked");
            }
        }
    }

    /// `None` with no embedding endpoint set.
    pub fn embedder(&self) -> Option<&Arc<Embedder>> {
        self.embedder.as_ref()
    }

    pub fn require_embedder(&self) -> Result<&Arc<Embedder>> {
        self.embedder().ok_or_else(embed::no_endpoint)
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Search follows the commit log, so only erasure concerns it inside a transaction.
pub struct SearchHook;

impl Hook for SearchHook {
    fn erase(&self, transaction: &mut Transaction<'_>, erased: &[Erased<'_>]) -> Result<()> {
        let mut slots: Vec<_> =
            erased.iter().map(|erased| erased.slot).filter(|slot| slot.kind() == Kind::Record).collect();
        slots.sort_unstable();
        slots.dedup();
        if slots.is_empty() {
            return Ok(());
        }
        let surviving = erased.iter().flat_map(|Erased { slot, survivors, .. }| {
            survivors.iter().map(|survivor| Ok((*slot, survivor.content()?)))
        });
        vectors::erase(transaction, &slots, &surviving.collect::<Result<Vec<_>>>()?)?;
        erasures::note(transaction, &slots)?;
        saved::forget_all(transaction)
    }
}
