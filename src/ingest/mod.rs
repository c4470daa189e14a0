//! Sources, and their way from bytes to records.
//!
//! An [`upload`] becomes a version of a [`source`], with a job. A worker parses it and hands in
//! [`submission`]s, which are checked and spooled ([`accept`]). After the last, the version is compared
//! with the one before and made visible in one commit ([`publication`]).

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
mod identity;
pub mod letters;
mod mend;
mod publication;
mod rows;
pub mod scratch;
pub mod source;
pub mod spool;
pub mod submission;
pub mod traces;
pub mod upload;

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::graph::Hooks;
use crate::graph::walker::Walker;
use crate::jobs::{Queue, Reach, RunnerBuilder, Staging};
use crate::store::Store;
pub use builtin::register_builtin_worker;
pub use calls::job_message;
use identity::OccurrenceCache;
pub use mend::mend_sources;
use source::kind;

/// A tenant has one staged commit at a time.
const PUBLICATIONS_PER_TENANT: usize = 1;

pub struct Ingestion {
    store: Arc<dyn Store>,
    clock: Clock,
    queue: Arc<Queue>,
    hooks: Hooks,
    occurrences: OccurrenceCache,
}

impl Ingestion {
    pub fn new(store: Arc<dyn Store>, clock: Clock, queue: Arc<Queue>, hooks: Hooks) -> Arc<Self> {
        Arc::new(Self { store, clock, queue, hooks, occurrences: OccurrenceCache::default() })
    }

    fn staging(&self) -> Staging {
        Staging { store: self.store.clone(), clock: self.clock.clone(), hooks: self.hooks.clone() }
    }

    /// Gives the runner the server's share of the work.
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
                ingestion.staging().undo_abandoned(space, interrupt)?;
                scratch::collect(Walker { store: &*ingestion.store, space, interrupt }, &ingestion.clock)
            });
        }
    }
}
