//! A durable job queue with leases.
//!
//! A job is a record in its tenant's space, so queueing or completing one commits together with
//! the data it concerns ([`JobWriter`]). A lease is a claim in that record: a worker, a deadline and
//! a generation that rises with every claim, so a holder that was given up on can change nothing.
//!
//! Each server also keeps an *agenda* in memory: which spaces have work of which kind, and who is
//! waiting for some. It only saves looking. It is fed by this server's commits and by surveys of the
//! store, and every lease is decided inside a transaction, so several servers can share one queue.

mod agenda;
mod census;
mod housekeeping;
mod job;
mod kind;
mod leasing;
mod mend;
mod queue;
mod rewinding;
mod runner;
mod running;
mod staging;
mod writer;

#[cfg(test)]
mod tests;

pub use agenda::{Demand, KindFilter};
pub use census::audit;
pub use job::{
    Completion, Job, JobId, JobStatus, NewJob, failed_jobs, jobs_before, lane_jobs, lanes,
    unfinished_and_failed,
};
pub use kind::Trade;
pub use leasing::{Subscription, write_detached};
pub use mend::{cancel_unfinished, mend_jobs};
pub use queue::{Queue, is_runner, leave_hint, remove_hint};
pub use runner::{Reach, Runner, RunnerBuilder};
pub use running::Running;
pub use staging::staging;
pub use writer::{Claim, JobWriter, enqueue_offline};
