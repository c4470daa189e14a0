//! A job that the server is running itself. Its handler writes through [`Running`], which checks the lease in every
//! transaction. The handler's result then decides whether the job succeeds, is tried again or fails.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use telha_contracts::Reason;

use super::job::{Completion, Job};
use super::queue::Queue;
use super::writer::{Claim, JobWriter};
use crate::error::{Error, Result, Signal};
use crate::graph::State;
use crate::graph::codec::{pack, unpack};
use crate::graph::walker::{Budget, Walker};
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

    /// Fails the job for good, in one transaction with what `body` writes.
    pub fn fail_with<F>(&self, error: &Error, body: F) -> Result<()>
    where
        F: Fn(&mut Transaction<'_>) -> Result<()> + Send + 'static,
    {
        let (writer, claim, reason) = (self.writer(), self.claim(), describe(error));
        let code = error.reason().slug();
        let write = self.queue.store.write(self.space(), move |transaction| {
            let mut job = writer.verify(transaction, &claim)?;
            body(transaction)?;
            job.failure_code = code.into();
            writer.fail(transaction, &mut job, &reason, true)
        });
        write.wait()
    }

    pub fn walker(&self) -> Walker<'_> {
        Walker { store: &*self.queue.store, space: self.space(), interrupt: &self.interrupt }
    }

    /// Repeats a step, each time as a [`write`](Self::write), until it returns true. Gives the place that it left.
    pub fn walk<P, F>(&self, start: P, step: F) -> Result<P>
    where
        P: Clone + Send + 'static,
        F: Fn(&mut Transaction<'_>, &mut Job, &mut P, &mut Budget) -> Result<bool> + Send + Sync + 'static,
    {
        let (writer, claim) = (self.writer(), self.claim());
        self.walker().write(start, move |transaction, place, budget| {
            let mut job = writer.verify(transaction, &claim)?;
            let is_last = step(transaction, &mut job, place, budget)?;
            writer.extend(transaction, &mut job).map(|_| is_last)
        })
    }

    /// A [`walk`](Self::walk) that saves its place as the job's progress, and starts from the one that an earlier
    /// run saved. After a crash the last step may be taken again, from the place that it left.
    pub fn resume<P, F>(&self, start: P, step: F) -> Result<P>
    where
        P: Clone + Send + Serialize + DeserializeOwned + 'static,
        F: Fn(&mut Transaction<'_>, &mut Job, &mut P, &mut Budget) -> Result<bool> + Send + Sync + 'static,
    {
        let start = if self.job.progress.is_empty() { start } else { unpack(&self.job.progress)? };
        self.walk(start, move |transaction, job, place, budget| {
            let is_last = step(transaction, job, place, budget)?;
            job.progress = pack(place)?;
            Ok(is_last)
        })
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
                Err(error) if error.is(Signal::MustWait) => {
                    return writer.release(transaction, job, PAUSE_AFTER_OUTAGE_MICROS);
                }
                Err(error) => error,
            };
            job.needs_confirmation = error.reason() == Reason::ConfirmationRequired;
            match error.reason() {
                Reason::StoreUnavailable
                | Reason::ShuttingDown
                | Reason::LeaseConflict
                | Reason::ClockWrong
                | Reason::DiskFull => writer.release(transaction, job, PAUSE_AFTER_OUTAGE_MICROS),
                Reason::Internal => {
                    writer.fail(transaction, job, "an internal error; the server's log has the cause", false)
                }
                Reason::CapabilityUnavailable
                | Reason::Overloaded
                | Reason::DeadlineExceeded
                | Reason::VersionConflict
                | Reason::SequenceConflict => writer.fail(transaction, job, &describe(error), false),
                reason => {
                    job.failure_code = reason.slug().into();
                    writer.fail(transaction, job, &describe(error), true)
                }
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
