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
use super::subject::Subject;
use crate::error::{Error, Result, quoted};
use crate::graph::codec::Decoder;
use crate::graph::{Kind, Label, tag};
use crate::interrupt::Interrupt;
use crate::jobs::{Job, JobId, JobWriter, NewJob, Queue, Reach, RunnerBuilder, State};
use crate::query::index::{Definition, IndexKind};
use crate::settings::EmbeddingSettings;
use crate::store::{Snapshot, Space, Store, Transaction};

const JOB_KIND: &str = "embed";
/// The number of the tenant's latest job.
const JOB_KEY: &[u8] = &[tag::EMBED_JOB];
/// Jobs such as ingestion write records too, so their tenants are looked at this often.
const BUSY_PERIOD: Duration = Duration::from_millis(500);
/// This look finds what a crash left, and tries a failed job again.
const EVERY_TENANT_PERIOD: Duration = Duration::from_secs(120);
const QUERIES_AT_ONCE: usize = 64;
const WAIT_STEP: Duration = Duration::from_millis(50);

type Embedded = Result<Vec<Option<Vec<f32>>>>;

pub struct Embedder {
    endpoint: Endpoint,
    store: Arc<dyn Store>,
    queue: Arc<Queue>,
    /// The tenants that may have texts waiting.
    written: Mutex<HashSet<Space>>,
    query_turns: Arc<Semaphore>,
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
        let (store, queue, query_turns) =
            (store.clone(), queue.clone(), Arc::new(Semaphore::new(QUERIES_AT_ONCE)));
        let new =
            |endpoint| Arc::new(Self { endpoint, store, queue, written: Mutex::default(), query_turns });
        Ok(Endpoint::new(settings)?.map(new))
    }

    pub fn register(self: &Arc<Self>, runner: &mut RunnerBuilder) {
        let embedder = self.clone();
        runner.handle(JOB_KIND, 1, move |running| job::run(&embedder, running));
        for (period, reach) in [(BUSY_PERIOD, Reach::BusyTenants), (EVERY_TENANT_PERIOD, Reach::EveryTenant)]
        {
            let (embedder, retries) = (self.clone(), matches!(reach, Reach::EveryTenant));
            runner
                .upkeep("start embedding", period, reach, move |space, _| embedder.start_job(space, retries));
        }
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

    pub fn note_write(&self, space: Space) {
        self.written.lock().insert(space);
    }

    pub(super) fn start_jobs(&self) {
        let written = std::mem::take(&mut *self.written.lock());
        for space in written {
            if let Err(error) = self.start_job(space, false) {
                tracing::warn!(space = space.0, %error, "cannot start embedding");
            }
        }
    }

    /// A job that is just ending may miss a text. Its tenant counts as busy, so it is looked at again.
    fn start_job(&self, space: Space, retries: bool) -> Result<()> {
        let snapshot = self.store.snapshot(space)?;
        let is_held_up = |job: Job| !job.state.is_finished() || job.state == State::Failed && !retries;
        // Creating an embedding index queues a job, so a tenant that never had one has no such index.
        if snapshot.get(JOB_KEY)?.is_none()
            || unfinished_indexes(&*snapshot)?.is_empty()
            || latest_job(&*snapshot, space)?.is_some_and(is_held_up)
        {
            return Ok(());
        }
        drop(snapshot);
        let jobs = self.queue.announce_blocking(space)?;
        self.store
            .write(space, move |transaction| Self::ensure_job(transaction, &jobs, space))
            .wait()
            .map(drop)
    }

    /// The tenant's unfinished job, which may be a new one or a failed one tried again.
    pub fn ensure_job(transaction: &mut Transaction<'_>, jobs: &JobWriter, space: Space) -> Result<JobId> {
        match latest_job(transaction, space)? {
            Some(job) if !job.state.is_finished() => Ok(job.id),
            Some(mut job) if job.state == State::Failed => jobs.retry(transaction, &mut job).map(|()| job.id),
            _ => {
                let id = jobs.enqueue(transaction, NewJob::new(JOB_KIND, Vec::new()))?;
                transaction.put(JOB_KEY, &id.number.to_be_bytes());
                Ok(id)
            }
        }
    }

    pub async fn embed_query(self: &Arc<Self>, text: String) -> Result<Vec<f32>> {
        let turn = self.query_turns.clone().acquire_owned().await.map_err(Error::internal)?;
        let (reply, outcome) = oneshot::channel();
        self.embed_apart(vec![text], Patience::QUERY, Interrupt::default(), move |embedded| {
            drop((turn, reply.send(embedded)))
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

fn latest_job(snapshot: &dyn Snapshot, space: Space) -> Result<Option<Job>> {
    let Some(stored) = snapshot.get(JOB_KEY)? else { return Ok(None) };
    Job::find(snapshot, JobId { space, number: Decoder(&stored).u64()? })
}

/// The embedding indexes that have entries, or older records still to look at.
fn unfinished_indexes(snapshot: &dyn Snapshot) -> Result<Vec<Subject>> {
    let labels = Label::list(snapshot, Kind::Record).collect::<Result<Vec<_>>>()?;
    let mut unfinished = Vec::new();
    for subject in Subject::indexes(&labels, |definition| definition.kind.is_embedding())? {
        if let Some(index) = subject.definition()
            && (index.building.is_some()
                || snapshot.scan(index.entries().limit(1)).next().transpose()?.is_some())
        {
            unfinished.push(subject);
        }
    }
    Ok(unfinished)
}
