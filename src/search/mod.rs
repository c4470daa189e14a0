//! Ranking by words and by vectors, at any coordinate.
//!
//! A search index lives in memory, and follows its tenant's commit log: a query first has it take in
//! what it has not read, so every write is searchable at once, on any server. It covers all history,
//! and only proposes candidates. The read rule and the filter decide, as they do for any query.
//!
//! Large indexes are saved in the tenant's own space, so backups and deletion need not know of them.

mod cache;
mod embed;
mod erase_hook;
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

pub use embed::{Embedder, clear_embeddings, mend_search};
pub use erase_hook::SearchHook;
pub use ranker::QueryRanker;
pub use saved::forget_index;
pub use subject::{built_in_index, definitions};
pub use text::check_language;

use self::cache::Cache;
use crate::error::Result;
use crate::jobs::{Queue, RunnerBuilder};
use crate::settings::Settings;
use crate::store::Store;

pub struct Search {
    store: Arc<dyn Store>,
    cache: Arc<Cache>,
    embedder: Option<Arc<Embedder>>,
}

impl Search {
    pub fn new(store: &Arc<dyn Store>, queue: &Arc<Queue>, settings: &Settings) -> Result<Self> {
        Ok(Self {
            store: store.clone(),
            cache: Arc::new(Cache::new(settings.search.memory_bytes)),
            embedder: Embedder::new(store, queue, &settings.embedding)?,
        })
    }

    pub fn register(&self, runner: &mut RunnerBuilder) {
        let (store, cache) = (self.store.clone(), self.cache.clone());
        runner.repeat("search", move |stop| keeper::visit_all(&*store, &cache, stop));
        if let Some(embedder) = &self.embedder {
            embedder.register(runner);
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
