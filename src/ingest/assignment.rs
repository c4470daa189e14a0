//! The interface between the job queue and a parser that runs inside the server.
//!
//! Such a parser holds a lease and makes submissions just as an outside worker does, but passes them as Rust values
//! and not as JSON.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use tokio::runtime::{Builder, Runtime};

use super::Ingestion;
use super::accept::Prepared;
use super::blob::Reader;
use super::chain::Chain;
use super::source::{File, Inference, Source, SourceName, Target, Version};
use super::spellings;
use super::submission::Submission;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::jobs::{Completion, Job, RunnerBuilder, Running, Trade};

/// So that a tenant's small file need not wait for its large one.
const FILES_PER_TENANT: usize = 2;

/// One leased `ingest:` job. The lease is kept alive meanwhile.
pub struct Assignment<'a> {
    pub name: SourceName,
    pub file: File,
    /// What the source's last release inferred, which this one is held to.
    pub inferred_json: Vec<u8>,
    ingestion: &'a Ingestion,
    running: &'a Running,
    /// Only to wait for commits.
    runtime: Runtime,
    has_ended: AtomicBool,
}

impl Assignment<'_> {
    /// Raised when the server stops or the job is cancelled.
    pub fn interrupt(&self) -> &Interrupt {
        &self.running.interrupt
    }

    /// The uploaded bytes, from the start.
    pub fn content(&self) -> impl Read + Send + use<> {
        Reader::new(self.ingestion.store.clone(), self.running.space(), self.file.content)
    }

    pub fn submit(&self, submission: Submission) -> Result<()> {
        self.commit(self.prepare(submission, None)?)
    }

    /// Prepares each submission while the one before is being stored.
    pub fn submit_all(&self, submissions: impl IntoIterator<Item = Submission>) -> Result<()> {
        // A send returns once all that was sent before has been committed.
        let (sender, ready) = mpsc::sync_channel(0);
        thread::scope(|threads| {
            let committer =
                threads.spawn(|| ready.into_iter().flatten().try_for_each(|one| self.commit(one)));
            let mut ahead = None::<Chain>;
            let sent = submissions.into_iter().try_for_each(|submission| {
                if ahead.as_ref().is_none_or(|chain| reads_back(&submission, chain)) {
                    sender.send(None).map_err(Error::internal)?;
                }
                let prepared = self.prepare(submission, ahead.as_ref())?;
                ahead = prepared.chain().cloned();
                sender.send(Some(prepared)).map_err(Error::internal)
            });
            drop(sender);
            committer.join().map_err(|_| Error::internal("committing a batch panicked"))?.and(sent)
        })
    }

    /// `ahead` is the chain as the commits that are under way will leave it.
    fn prepare(&self, mut submission: Submission, ahead: Option<&Chain>) -> Result<Prepared> {
        self.interrupt().check()?;
        let snapshot = self.ingestion.store.snapshot(self.running.space())?;
        let mut job = Job::get(&*snapshot, self.running.job.id)?;
        if let Some(chain) = ahead {
            job.progress = chain.encode()?;
        }
        spellings::use_stored(&*snapshot, &mut submission)?;
        drop(snapshot);
        self.ingestion.prepare(&job, self.running.claim(), &submission, None, self.interrupt())
    }

    fn commit(&self, prepared: Prepared) -> Result<()> {
        let receipt = self.runtime.block_on(self.ingestion.commit(prepared))?;
        self.has_ended.store(receipt.lease_deadline_micros.is_none(), Ordering::Relaxed);
        Ok(())
    }
}

/// Whether preparing it reads what the chain has stored so far.
fn reads_back(submission: &Submission, chain: &Chain) -> bool {
    submission.has_unnamed_rows() || submission.spans.iter().any(|span| span.start < chain.text.length)
}

impl Ingestion {
    /// Has `parse` read every source of `format`. An error of its input fails the job for good.
    pub fn read_in_core<F>(self: &Arc<Self>, runner: &mut RunnerBuilder, format: &str, parse: F)
    where
        F: Fn(&Assignment<'_>) -> Result<()> + Send + Sync + 'static,
    {
        let ingestion = self.clone();
        runner.handle(&Trade::Ingest.kind(format), FILES_PER_TENANT, move |running| {
            let target = Target::of(&running.job)?;
            let snapshot = ingestion.store.snapshot(target.space)?;
            let file = Version::get(&*snapshot, target.version_id())?.file()?.clone();
            let assignment = Assignment {
                name: Source::get(&*snapshot, target.source)?.name,
                inferred_json: Inference::json_before(&*snapshot, target.version_id(), &file.reading)?,
                file,
                ingestion: &ingestion,
                running,
                runtime: Builder::new_current_thread().build().map_err(Error::internal)?,
                has_ended: AtomicBool::new(false),
            };
            drop(snapshot);
            parse(&assignment)?;
            let unfinished = || Error::internal("the parser made no final submission");
            assignment.has_ended.into_inner().then(Completion::default).ok_or_else(unfinished)
        });
    }
}
