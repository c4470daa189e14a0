//! Erasing records and sources for good.
//!
//! Everywhere else Telha only adds: a deletion is one more version, and the past stays readable. Erasure takes
//! data out of every transaction time, so it must reach each place that holds a copy or something derived:
//!
//! | Place | Reached through |
//! |---|---|
//! | Versions, relationships and labels' members | `graph::Eraser`, the only code that takes versions away |
//! | Commits' reasons | The eraser for those that wrote a version, [`scrub`] for loads, and mentions for the rest |
//! | Value indexes, vectors and saved search indexes | Each layer's `Hook::erase`, in the eraser's transaction |
//! | What servers hold in memory, and replicas | The eraser's commit, which lists the ids in the log |
//! | Sources' text and files, dead letters, questions, jobs | [`scrub`], guided by `ingest::traces` |
//!
//! A call does what fits in one transaction and queues a job for the rest. For a [`record`] that first
//! transaction already hides it from every query. For a [`source`] it frees the name. Every step of a job can be
//! taken twice, so one that is cut off starts again and passes quickly over what is gone.
//!
//! The cost follows what is erased, and not the size of the tenant. A record's versions name the sources that wrote
//! it, and a source's footprint names the records that it wrote.

mod calls;
mod record;
mod scrub;
mod source;
mod sweep;

use std::sync::Arc;

use telha_contracts::Audience;

use crate::error::Result;
use crate::ingest::scratch;
use crate::ingest::source::kind::SCRUB;
use crate::jobs::{Completion, Job, RunnerBuilder, Running};
use crate::tenants::Tenants;

/// Until the jobs of these kinds have succeeded, erased data may still be stored.
pub const JOB_KINDS: [&str; 3] = [record::KIND, source::KIND, SCRUB];

/// What a job removes, as bytes that are equal for every try at it, and whether it does all that an earlier try left.
pub fn work_of(job: &Job) -> Result<(Vec<u8>, bool)> {
    if job.kind != record::KIND {
        return Ok((job.payload.clone(), true));
    }
    record::target(&job.payload).map(|(id, is_thorough)| (id.as_bytes().to_vec(), is_thorough))
}

const JOBS_PER_TENANT: usize = 1;

pub fn register(runner: &mut RunnerBuilder, tenants: &Arc<Tenants>) {
    for kind in JOB_KINDS {
        let tenants = tenants.clone();
        runner.handle(kind, JOBS_PER_TENANT, move |running| run(&tenants, running));
    }
}

fn run(tenants: &Tenants, running: &Running) -> Result<Completion> {
    let Tenants { store, hooks, events, runtime, .. } = tenants;
    let announce = |event| events.record_job(running, event, Audience::Admin.as_str(), "");
    let completion = match running.job.kind.as_str() {
        record::KIND => {
            announce("record_erased")?;
            record::run(running, &runtime.clock, hooks)?
        }
        source::KIND => {
            announce("source_erased")?;
            source::run(running, &tenants.staging())?
        }
        _ => scrub::run(running)?,
    };
    // The files that it has dropped must be gone by the time that it is said to be done.
    scratch::collect(running.walker(), &runtime.clock)?;
    store.notify(running.space());
    Ok(completion)
}
