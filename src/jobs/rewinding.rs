//! Keeps the queue moving when the wall clock is set back.
//!
//! Leases and pauses end at a time of that clock, so they would last as much longer, and hold up their lanes. One that
//! seems to begin in the future is therefore made to begin now.

use std::sync::Arc;

use super::housekeeping::{JOBS_PER_WRITE, unless_unreadable};
use super::job::{Job, JobId, JobStatus, ReadyEntry, leases, ready_lines, ready_prefix};
use super::queue::Queue;
use super::writer::JobWriter;
use crate::error::{Error, Result};
use crate::graph::clock_repair::Plan;
use crate::store::{Scan, Snapshot, Space, Transaction};

/// Servers' clocks may differ by this much, so a shorter step is waited out.
const LEAST_STEP_MICROS: i64 = 30_000_000;

impl Queue {
    /// `latest_micros` is the latest time that the clock has shown since its last step back.
    pub(super) fn watch_clock(self: &Arc<Self>, latest_micros: &mut i64) -> Result<()> {
        let now = self.clock.now_micros();
        if now < *latest_micros - LEAST_STEP_MICROS {
            for space in self.busy_spaces()? {
                self.rewind(space).or_else(|error| unless_unreadable(space, error))?;
            }
            *latest_micros = now;
        }
        *latest_micros = now.max(*latest_micros);
        Ok(())
    }

    pub(super) fn rewind(self: &Arc<Self>, space: Space) -> Result<()> {
        let horizon = self.clock.now_micros() + LEAST_STEP_MICROS;
        let waiting = waiting_past(&*self.store.snapshot(space)?, space, horizon)?;
        let mut count = 0;
        for ids in waiting.chunks(JOBS_PER_WRITE).map(<[_]>::to_vec) {
            let writer = self.writer(space);
            let write = self.store.write(space, move |transaction| {
                let mut count = 0;
                for mut job in Job::find_many(transaction, &ids)?.into_iter().flatten() {
                    let state = rewound(&job, writer.now_micros());
                    if state != job.state {
                        writer.file(transaction, &mut job, state)?;
                        count += 1;
                    }
                }
                Ok::<u64, Error>(count)
            });
            count += write.wait()?;
        }
        if count > 0 {
            tracing::warn!(
                space = space.0,
                jobs = count,
                "the clock has gone back; leases and pauses begin again"
            );
            self.request_survey(space);
        }
        Ok(())
    }
}

impl JobWriter {
    /// The time to keep beside the number of a job that is being created, if the number does not tell it.
    pub fn created_apart_micros(&self, id: JobId) -> Option<i64> {
        Some(self.now_micros()).filter(|now| id.created_micros(None) > now + LEAST_STEP_MICROS)
    }

    /// A job's share of a repair of the clock. Its number stays, since clients hold it.
    pub fn bring_back(&self, transaction: &mut Transaction<'_>, mut job: Job, plan: &Plan) -> Result<()> {
        let (now, tx_time) = (self.now_micros(), job.tx_time.map(|tx| plan.moved(tx)));
        if job.created_micros().max(job.filed_micros) <= now && tx_time == job.tx_time {
            return Ok(());
        }
        if job.created_micros() > now {
            job.created_apart_micros = Some(plan.present.0);
        }
        (job.tx_time, job.finished_micros) = (tx_time, job.finished_micros.map(|time| time.min(now)));
        let state = match rewound(&job, now) {
            JobStatus::Ready { due_micros, delayed: false } => {
                JobStatus::Ready { due_micros: due_micros.min(now), delayed: false }
            }
            state => state,
        };
        self.file(transaction, &mut job, state)
    }
}

/// A job's state with a lease or pause that begins now, if it seemed to begin in the future.
fn rewound(job: &Job, now_micros: i64) -> JobStatus {
    let (step, mut state) = (job.filed_micros - now_micros, job.state);
    if let JobStatus::Leased { deadline_micros: end, .. }
    | JobStatus::Ready { due_micros: end, .. }
    | JobStatus::Blocked { not_before_micros: Some(end) } = &mut state
        && step > LEAST_STEP_MICROS
    {
        *end -= step;
    }
    state
}

/// The jobs whose lease or pause ends after `micros`.
fn waiting_past(snapshot: &dyn Snapshot, space: Space, micros: i64) -> Result<Vec<JobId>> {
    let leases = leases(snapshot, space, usize::MAX)?.into_iter();
    let mut ids: Vec<_> = leases.filter(|(deadline, _)| *deadline > micros).map(|(_, id)| id).collect();
    for (kind, _) in ready_lines(snapshot)? {
        for entry in snapshot.scan(Scan::prefix(ready_prefix(&kind)).after(&ready_prefix(&kind).i64(micros)))
        {
            let (key, value) = entry?;
            let ReadyEntry { due, number, .. } = ReadyEntry::decode(&key, &value)?;
            ids.extend(due.delayed.then_some(JobId { space, number }));
        }
    }
    Ok(ids)
}
