//! The queue's part of `telha salvage`: builds a damaged tenant's job indexes again from the job records. Only the
//! order within a lane cannot be known from those.

use super::job::{Job, JobId, JobStatus, lane_jobs, lane_key};
use super::writer::store;
use crate::error::Result;
use crate::graph::codec::{Decoder, unpack};
use crate::graph::mend::{Loss, Mending, last_number};
use crate::graph::tag;
use crate::store::Transaction;

impl Job {
    /// For use before [`mend_jobs`], which clears away its old place.
    pub fn force_state(
        &mut self,
        transaction: &mut Transaction<'_>,
        state: JobStatus,
        now_micros: i64,
    ) -> Result<()> {
        (self.state, self.filed_micros) = (state, now_micros);
        self.finished_micros = state.is_finished().then_some(now_micros);
        store(transaction, self)
    }
}

/// For use before [`mend_jobs`].
pub fn cancel_unfinished(mending: &Mending<'_>, kind: &str) -> Result<()> {
    mending.each([tag::JOB], |transaction, _, stored| match unpack::<Job>(stored)? {
        mut job if job.kind == kind && !job.state.is_finished() => {
            job.force_state(transaction, JobStatus::Cancelled, mending.clock.now_micros())
        }
        _ => Ok(()),
    })
}

pub fn mend_jobs(mending: &Mending<'_>) -> Result<()> {
    let (space, now_micros) = (mending.space, mending.clock.now_micros());
    let lose = |id: JobId| {
        mending.lose(Loss::new("job", "it is lost, and had not succeeded: ask for it again").of(id))
    };
    if mending.has_gap([tag::JOB]) {
        let detail =
            "the records of some jobs may be lost: ask again for any erasure that you did not see end";
        mending.lose(Loss::new("job", detail))?;
    }
    for tag in [tag::JOB_READY, tag::JOB_LEASED, tag::JOB_FAILED] {
        mending.retain([tag], |snapshot, key| {
            let id = JobId { space, number: Decoder::last_word(key).u64()? };
            if mending.lacks(snapshot, &id.key())? { lose(id).map(|()| false) } else { Ok(false) }
        })?;
    }
    mending.each([tag::JOB_LANE], |transaction, key, _| {
        let (lane, mut waiting) = (String::from_utf8_lossy(&key[1..]), Vec::new());
        for (position, id) in lane_jobs(transaction.base(), space, &lane)?.into_iter().enumerate() {
            match Job::find(transaction.base(), id)? {
                Some(job) => waiting.extend((!job.state.is_finished()).then_some(id)),
                // The first was ready or leased, and has been reported.
                None if position > 0 => lose(id)?,
                None => {}
            }
        }
        write_lane(transaction, &lane, &waiting);
        Ok(())
    })?;
    mending.each([tag::JOB], |transaction, _, job| {
        let job: Job = unpack(job)?;
        if job.index_key().is_some() {
            store(transaction, &job)?;
        }
        let Some(lane) = job.lane.as_ref().filter(|_| !job.state.is_finished()) else { return Ok(()) };
        let mut waiting = lane_jobs(transaction, space, lane)?;
        if !waiting.contains(&job.id) {
            waiting.insert(
                if matches!(job.state, JobStatus::Blocked { .. }) { waiting.len() } else { 0 },
                job.id,
            );
            write_lane(transaction, lane, &waiting);
        }
        Ok(())
    })?;
    mending.each([tag::JOB_LANE], |transaction, _, numbers| {
        let mut first = Job::get(transaction.base(), JobId { space, number: Decoder(numbers).u64()? })?;
        let JobStatus::Blocked { not_before_micros } = first.state else { return Ok(()) };
        let (due_micros, delayed) = (not_before_micros.unwrap_or(now_micros), not_before_micros.is_some());
        first.force_state(transaction, JobStatus::Ready { due_micros, delayed }, now_micros)
    })?;
    mending.edit(|transaction| {
        if mending.lacks(transaction, &[tag::JOB_LAST_NUMBER])? {
            let last = last_number(transaction, tag::JOB)?.max(now_micros.cast_unsigned());
            transaction.put(&[tag::JOB_LAST_NUMBER], &last.to_be_bytes());
        }
        Ok(())
    })
}

fn write_lane(transaction: &mut Transaction<'_>, lane: &str, waiting: &[JobId]) {
    let numbers: Vec<_> = waiting.iter().flat_map(|id| id.number.to_be_bytes()).collect();
    if waiting.is_empty() {
        transaction.delete(&lane_key(lane))
    } else {
        transaction.put(&lane_key(lane), &numbers)
    }
}
