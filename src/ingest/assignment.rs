//! The interface between the job queue and a parser that runs inside the server.
//!
//! Such a parser holds a lease and makes submissions just as an outside worker does, but passes them as Rust values
//! and not as JSON.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::{Builder, Runtime};

use super::Ingestion;
use super::blob::Reader;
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

    pub fn submit(&self, mut submission: Submission) -> Result<()> {
        self.interrupt().check()?;
        let snapshot = self.ingestion.store.snapshot(self.running.space())?;
        let job = Job::get(&*snapshot, self.running.job.id)?;
        spellings::use_stored(&*snapshot, &mut submission)?;
        drop(snapshot);
        let prepared =
            self.ingestion.prepare(&job, self.running.claim(), &submission, None, self.interrupt())?;
        self.runtime.block_on(self.ingestion.commit(prepared))?;
        self.has_ended.store(!submission.partial, Ordering::Relaxed);
        Ok(())
    }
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
