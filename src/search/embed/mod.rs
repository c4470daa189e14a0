//! Embedding indexes: vectors that the server makes from text, by calling an endpoint.
//!
//! A commit leaves an index entry for each new text. A tenant with entries gets one `embed` job, which
//! stores each vector under a digest of its text, so a vector can never stand for text that has changed.

mod endpoint;
mod job;
pub(super) mod log;
mod mend;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use telha_contracts::Reason;
use tokio::sync::{Semaphore, oneshot};

pub use job::clear_embeddings;
pub use mend::mend_search;

use self::endpoint::{Endpoint, Patience};
use crate::error::{Error, Result, quoted};
use crate::interrupt::Interrupt;
use crate::jobs::Queue;
use crate::query::index::{Definition, IndexKind};
use crate::settings::EmbeddingSettings;
use crate::store::{Space, Store};

const QUERIES_AT_ONCE: usize = 64;
const WAIT_STEP: Duration = Duration::from_millis(50);

type Embedded = Result<Vec<Option<Vec<f32>>>>;

pub struct Embedder {
    endpoint: Endpoint,
    store: Arc<dyn Store>,
    queue: Arc<Queue>,
    /// The tenants that may have texts waiting.
    written: Mutex<HashSet<Space>>,
    query_permits: Arc<Semaphore>,
}

pub fn no_endpoint() -> Error {
    Error::new(Reason::CapabilityUnavailable, "this server has no embedding endpoint").guidance(
        "Set embedding.url and embedding.model on the server, or write vectors and search with vector.near.",
    )
}

impl Embedder {
    pub(super) fn new(
        store: &Arc<dyn Store>,
        queue: &Arc<Queue>,
        settings: &EmbeddingSettings,
    ) -> Result<Option<Arc<Self>>> {
        let (store, queue, query_permits) =
            (store.clone(), queue.clone(), Arc::new(Semaphore::new(QUERIES_AT_ONCE)));
        let new =
            |endpoint| Arc::new(Self { endpoint, store, queue, written: Mutex::default(), query_permits });
        Ok(Endpoint::new(settings)?.map(new))
    }

    pub fn model(&self) -> &str {
        &self.endpoint.model
    }

    /// Vectors of different models cannot be compared.
    pub fn check_model(&self, index: &Definition) -> Result<()> {
        match &index.kind {
            IndexKind::Embedding { model } if model != self.model() => {
                let (name, model, own) = (quoted(&index.name), quoted(model), quoted(self.model()));
                Err(Error::new(
                    Reason::StateConflict,
                    format!("the index {name} is of the model {model}, and the server's is {own}"),
                )
                .guidance("Drop the index and create it again, or set embedding.model back."))
            }
            _ => Ok(()),
        }
    }

    pub async fn embed_query(self: &Arc<Self>, text: String) -> Result<Vec<f32>> {
        let permit = self.query_permits.clone().acquire_owned().await.map_err(Error::internal)?;
        let (reply, outcome) = oneshot::channel();
        self.embed_apart(vec![text], Patience::QUERY, Interrupt::default(), move |embedded| {
            drop((permit, reply.send(embedded)))
        })?;
        let vector = outcome.await.map_err(Error::internal)??.pop().flatten();
        vector.ok_or_else(|| {
            Error::new(Reason::QueryInvalid, "the embedding endpoint refused the text")
                .under("text")
                .under("vector")
        })
    }

    fn embed_for_job(self: &Arc<Self>, texts: Vec<String>, interrupt: &Interrupt) -> Embedded {
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let (reply, outcome) = mpsc::channel();
        self.embed_apart(texts, Patience::JOB, interrupt.clone(), move |embedded| {
            drop(reply.send(embedded))
        })?;
        loop {
            match outcome.recv_timeout(WAIT_STEP) {
                Err(mpsc::RecvTimeoutError::Timeout) => interrupt.check()?,
                received => return received.map_err(Error::internal)?,
            }
        }
    }

    /// On a thread that nobody joins, so that a slow endpoint holds up neither the pool nor a shutdown.
    fn embed_apart(
        self: &Arc<Self>,
        texts: Vec<String>,
        patience: Patience,
        interrupt: Interrupt,
        reply: impl FnOnce(Embedded) + Send + 'static,
    ) -> Result<()> {
        let embedder = self.clone();
        let call = move || reply(embedder.endpoint.embed(&texts, patience, &interrupt));
        thread::Builder::new().name("embed".into()).spawn(call).map(drop).map_err(Error::internal)
    }
}
