//! What a handler inside the server is given, and what its outcome means for the job.

use std::sync::Arc;

use telha_contracts::Reason;

use super::job::{Completion, Job};
use super::queue::Queue;
use super::writer::{Claim, JobWriter};
use crate::error::{Error, Result};
use crate::graph::State;
use crate::interrupt::Interrupt;
use crate::store::{Space, Transaction};

const PAUSE_AFTER_OUTAGE_MICROS: i64 = 1_000_000;

/// A job in the hands of its handler.
pub struct Running {
    /// As it was leased: `progress` is the last checkpoint of an earlier run.
    pub job: Job,
    /// Raised when the server stops or the lease is lost.
    pub interrupt: Interrupt,
    pub(super) claim: Claim,
    pub(super) queue: Arc<Queue>,
}

impl Running {
    pub fn space(&self) -> Space {
        self.job.id.space
    }

    /// With [`writer`](Self::writer), lets the handler verify its lease in a write of its own.
    pub fn claim(&self) -> Claim {
        self.claim.clone()
    }

    pub fn writer(&self) -> JobWriter {
        self.queue.writer(self.space())
    }

    /// Commits `body` only if the lease still holds, with whatever it puts in the job's `progress`.
    pub fn write<T, F>(&self, mut body: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnMut(&mut Transaction<'_>, &mut Job) -> Result<T> + Send + 'static,
    {
        self.interrupt.check()?;
        let (writer, claim) = (self.writer(), self.claim());
        let write = self.queue.store.write(self.space(), move |transaction| {
            let mut job = writer.verify(transaction, &claim)?;
            let value = body(transaction, &mut job)?;
            writer.extend(transaction, &mut job)?;
            Ok(value)
        });
        write.wait()
    }

    /// Records how the handler ended, unless it has already ended the lease itself.
    pub(super) fn conclude(&self, outcome: Result<Completion>) -> Result<()> {
        let interrupted = self.interrupt.is_raised();
        let (writer, claim) = (self.writer(), self.claim());
        let write = self.queue.store.write(self.space(), move |transaction| {
            let mut held =
                Job::find(transaction, claim.job)?.filter(|job| claim.holds(job, writer.now_micros()));
            let Some(job) = &mut held else { return Ok(()) };
            let error = match &outcome {
                Ok(done @ Completion { tx_time: Some(tx), .. }) => {
                    // A repair of the clock may have moved the commit since the handler learnt of it, or be about to.
                    let state = State::peek(transaction)?;
                    if state.is_being_repaired() {
                        return writer.release(transaction, job, PAUSE_AFTER_OUTAGE_MICROS);
                    }
                    let done = Completion { tx_time: Some(state.last_tx.min(*tx)), ..done.clone() };
                    return writer.complete(transaction, job, done);
                }
                Ok(done) => return writer.complete(transaction, job, done.clone()),
                Err(_) if interrupted => return writer.release(transaction, job, 0),
                Err(error) => error,
            };
            match error.reason() {
                Reason::StoreUnavailable
                | Reason::ShuttingDown
                | Reason::Overloaded
                | Reason::LeaseConflict
                | Reason::ClockWrong
                | Reason::DiskFull => writer.release(transaction, job, PAUSE_AFTER_OUTAGE_MICROS),
                Reason::Internal => {
                    writer.fail(transaction, job, "an internal error; the server's log has the cause", false)
                }
                Reason::CapabilityUnavailable
                | Reason::DeadlineExceeded
                | Reason::VersionConflict
                | Reason::SequenceConflict => writer.fail(transaction, job, &describe(error), false),
                _ => writer.fail(transaction, job, &describe(error), true),
            }
        });
        write.wait()
    }
}

/// All that the job's reader can use of an error.
fn describe(error: &Error) -> String {
    let details = error.details();
    let at = details
        .pointer
        .as_ref()
        .filter(|pointer| !pointer.is_empty())
        .map(|pointer| format!(" (at {pointer})"));
    let guidance = details.guidance.as_ref().map(|guidance| format!(". {guidance}"));
    format!("{error}{}{}", at.unwrap_or_default(), guidance.unwrap_or_default())
}
