//! Ingestion: turning uploaded files into records.
//!
//! A file takes these steps:
//!
//! 1. `memory` completes its options from the last load's. [`upload`] stores its bytes as the next version of a
//!    [`source`], and queues a job.
//! 2. A worker leases the job, parses the file and sends its rows as a *chain* of [`submission`]s. The built-in
//!    [`formats`] do the same from inside the server.
//! 3. [`accept`] checks each submission and appends it to a [`spool`], where no reader looks.
//! 4. After the last, `apply` compares the rows with what the source said before and writes the difference. All of it
//!    becomes visible in one commit, which is called *publishing* the version, unless the `guards` refuse it.
//!
//! A row that cannot be stored becomes a dead letter ([`letters`]), and one with an ambiguous date raises a
//! [`clarification`].

pub mod accept;
mod apply;
pub mod assignment;
pub mod blob;
mod builtin;
mod calls;
pub mod chain;
pub mod clarification;
mod finish;
pub mod footprint;
pub mod formats;
mod guards;
mod identity;
pub mod letters;
mod memory;
mod mend;
pub mod moves;
mod publication;
mod refusal;
pub mod release;
mod renumber;
mod repeats;
pub mod reverting;
mod rows;
pub mod scratch;
mod scratch_file;
pub mod sharing;
pub mod source;
mod spellings;
pub mod spool;
pub mod submission;
pub mod traces;
pub mod upload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::graph::Hooks;
use crate::graph::stage::Staging;
use crate::graph::walker::Walker;
use crate::jobs::{self, Queue, Reach, RunnerBuilder};
use crate::store::Store;
pub use builtin::register_builtin_worker;
pub use calls::job_message;
use identity::OccurrenceCache;
pub use mend::mend_sources;
pub use renumber::RENUMBERINGS;
use source::kind;

/// A tenant has one staged commit at a time.
const PUBLICATIONS_PER_TENANT: usize = 1;

pub struct Ingestion {
    store: Arc<dyn Store>,
    clock: Clock,
    queue: Arc<Queue>,
    hooks: Hooks,
    occurrences: OccurrenceCache,
    scratch_directory: PathBuf,
}

impl Ingestion {
    pub fn new(
        store: Arc<dyn Store>,
        clock: Clock,
        queue: Arc<Queue>,
        hooks: Hooks,
        scratch_directory: PathBuf,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            clock,
            queue,
            hooks,
            occurrences: OccurrenceCache::default(),
            scratch_directory,
        })
    }

    fn staging(&self) -> Staging {
        jobs::staging(self.store.clone(), self.clock.clone(), self.hooks.clone())
    }

    /// Registers the jobs that the server runs itself, and its upkeep.
    pub fn register(self: &Arc<Self>, runner: &mut RunnerBuilder) {
        runner.wait_for_clock(&kind::PUBLICATIONS);
        for kind in [kind::PUBLISH, kind::WITHDRAW] {
            let ingestion = self.clone();
            runner.handle(kind, PUBLICATIONS_PER_TENANT, move |running| ingestion.publish(running));
        }
        let ingestion = self.clone();
        runner
            .handle(kind::MOVE_SPANS, PUBLICATIONS_PER_TENANT, move |running| ingestion.move_spans(running));
        for (seconds, reach) in [(5, Reach::BusyTenants), (3600, Reach::EveryTenant)] {
            let ingestion = self.clone();
            runner.upkeep("collect scratch", Duration::from_secs(seconds), reach, move |space, interrupt| {
                ingestion.occurrences.forget_idle();
                let walker = Walker { store: &*ingestion.store, space, interrupt };
                ingestion.staging().undo_abandoned(walker)?;
                scratch::collect(walker, &ingestion.clock)
            });
        }
    }
}
