//! Queues, completes, fails and cancels jobs. Each change is made inside the caller's transaction, so it commits
//! together with the data that it concerns.

use std::sync::Arc;

use parking_lot::Mutex;
use telha_contracts::Reason;

use super::job::{Completion, Due, Job, JobId, JobStatus, NewJob, lane_key};
use super::queue::{News, Queue};
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, pack_by_position};
use crate::graph::{self, Attribution, tag};
use crate::limits;
use crate::store::{Snapshot, Space, Transaction};

const LONGEST_BACKOFF_MICROS: i64 = 3_600_000_000;

/// Says that a lease is one's own.
#[derive(Clone, Debug)]
pub struct Claim {
    pub job: JobId,
    pub worker: Arc<str>,
    /// Without one, the worker's name alone is checked.
    pub generation: Option<u64>,
}

impl Claim {
    /// Whether `job` is leased to this claimant at `now_micros`.
    pub fn holds(&self, job: &Job, now_micros: i64) -> bool {
        // A server's own lease lasts until another takes it: its holder is known to be alive.
        let live = matches!(job.state, JobStatus::Leased { deadline_micros, in_core } if in_core || now_micros < deadline_micros);
        live && self.matches(&job.worker, job.generation)
    }

    pub fn matches(&self, worker: &str, generation: u64) -> bool {
        *self.worker == *worker && self.generation.is_none_or(|claimed| claimed == generation)
    }

    pub fn conflict(&self) -> Error {
        Error::new(Reason::LeaseConflict, format!("job {} is not leased to this caller", self.job))
            .guidance("The lease expired, or the job ended. Drop this attempt and poll again.")
    }
}

/// Changes the jobs of one space. Move it into the write that uses it: when it is dropped, which is
/// after that write has committed, waiting workers are woken.
pub struct JobWriter {
    queue: Arc<Queue>,
    space: Space,
    news: Mutex<News>,
}

impl Drop for JobWriter {
    fn drop(&mut self) {
        self.queue.hear(self.space, std::mem::take(self.news.get_mut()));
    }
}

impl Queue {
    /// For changing unfinished jobs, and for queueing more in the write that finishes one.
    pub fn writer(self: &Arc<Self>, space: Space) -> JobWriter {
        JobWriter { queue: self.clone(), space, news: Mutex::default() }
    }

    /// For queueing in a space that may have no unfinished job. It first makes sure of the hint, in
    /// the server's space, by which the job is found if this server dies right after the commit.
    pub async fn announce(self: &Arc<Self>, space: Space) -> Result<JobWriter> {
        if let Some(pending) = self.renew_hint(space) {
            let until_micros = pending.await?;
            self.hints.lock().insert(space, until_micros);
        }
        Ok(self.writer(space))
    }

    /// [`announce`](Self::announce), for threads outside the async runtime.
    pub fn announce_blocking(self: &Arc<Self>, space: Space) -> Result<JobWriter> {
        if let Some(pending) = self.renew_hint(space) {
            let until_micros = pending.wait()?;
            self.hints.lock().insert(space, until_micros);
        }
        Ok(self.writer(space))
    }
}

impl JobWriter {
    pub fn space(&self) -> Space {
        self.space
    }

    pub fn now_micros(&self) -> i64 {
        self.queue.clock.now_micros()
    }

    /// Refuses a call that would queue work which depends on "now", while that is in doubt.
    pub fn check_clock(&self, snapshot: &dyn Snapshot) -> Result<()> {
        graph::State::peek(snapshot)?.check_clock(self.now_micros())
    }

    pub fn enqueue(&self, transaction: &mut Transaction<'_>, new: NewJob) -> Result<JobId> {
        let now = self.now_micros();
        let not_before = (new.delay_micros > 0).then(|| now.saturating_add(new.delay_micros));
        let mut job = numbered(transaction, self.space, new, now)?;
        job.created_apart_micros = self.created_apart_micros(job.id);
        self.line_up(transaction, &mut job, not_before)?;
        Ok(job.id)
    }

    /// Says who asked for a job, and why. Whatever it stages is published so. A job that an earlier call queued
    /// keeps that one's.
    pub fn attribute(
        &self,
        transaction: &mut Transaction<'_>,
        id: JobId,
        attribution: &Attribution,
    ) -> Result<()> {
        let job =
            Job::find(transaction, id)?.filter(|job| !job.state.is_finished() && job.attribution.is_empty());
        job.map_or(Ok(()), |job| self.save(transaction, &Job { attribution: attribution.clone(), ..job }))
    }

    /// The job, if `claim` holds its lease.
    pub fn verify(&self, snapshot: &dyn Snapshot, claim: &Claim) -> Result<Job> {
        let job = Job::get(snapshot, claim.job)?;
        if claim.holds(&job, self.now_micros()) { Ok(job) } else { Err(claim.conflict()) }
    }

    /// Extends a verified lease, and stores the job's `progress` with it. Returns the new deadline.
    pub fn extend(&self, transaction: &mut Transaction<'_>, job: &mut Job) -> Result<i64> {
        let in_core = matches!(job.state, JobStatus::Leased { in_core: true, .. });
        let deadline_micros = self.now_micros() + self.queue.lease_micros(in_core);
        self.file(transaction, job, JobStatus::Leased { deadline_micros, in_core })?;
        Ok(deadline_micros)
    }

    pub fn complete(&self, transaction: &mut Transaction<'_>, job: &mut Job, done: Completion) -> Result<()> {
        job.stats_json = done.stats_json;
        job.tx_time = done.tx_time;
        job.failure_reason.clear();
        self.finish(transaction, job, JobStatus::Succeeded)
    }

    /// Counts an attempt, and retries after a pause unless it was `permanent` or the last.
    pub fn fail(
        &self,
        transaction: &mut Transaction<'_>,
        job: &mut Job,
        reason: &str,
        permanent: bool,
    ) -> Result<()> {
        let settings = &self.queue.settings;
        job.failure_reason = reason[..reason.floor_char_boundary(limits::FAILURE_REASON_BYTES)].to_owned();
        job.attempts += 1;
        // They showed the progress of this attempt.
        job.stats_json.clear();
        if permanent || job.attempts >= job.max_attempts.unwrap_or(settings.max_attempts) {
            return self.finish(transaction, job, JobStatus::Failed);
        }
        let first_micros = i64::try_from(settings.retry_backoff.as_micros()).unwrap_or(i64::MAX);
        let doubled = first_micros.saturating_mul(1 << (job.attempts - 1).min(32));
        let not_before = self.now_micros() + doubled.min(LONGEST_BACKOFF_MICROS);
        self.file(transaction, job, self.ready(Some(not_before)))
    }

    /// Ends a lease without counting an attempt.
    pub fn release(&self, transaction: &mut Transaction<'_>, job: &mut Job, delay_micros: i64) -> Result<()> {
        let state = match delay_micros {
            0 => JobStatus::Ready { due_micros: job.created_micros(), delayed: false },
            _ => self.ready(Some(self.now_micros() + delay_micros)),
        };
        self.file(transaction, job, state)
    }

    /// Ends a worker's lease and leaves the rest of the job, with its `progress`, to an internal kind.
    pub fn hand_over(&self, transaction: &mut Transaction<'_>, job: &mut Job, kind: &str) -> Result<()> {
        job.handed_to = Some(kind.to_owned());
        self.file(transaction, job, self.ready(None))
    }

    pub fn cancel(&self, transaction: &mut Transaction<'_>, job: &mut Job) -> Result<()> {
        match job.state {
            JobStatus::Cancelled => Ok(()),
            JobStatus::Succeeded | JobStatus::Failed => Err(state_conflict(job, "has already ended")),
            _ if job.handed_to.is_some() => Err(state_conflict(job, "is already being published")),
            _ => self.finish(transaction, job, JobStatus::Cancelled),
        }
    }

    /// Queues a failed or cancelled job again, with all its attempts before it.
    pub fn retry(&self, transaction: &mut Transaction<'_>, job: &mut Job) -> Result<()> {
        if !matches!(job.state, JobStatus::Failed | JobStatus::Cancelled) {
            return Err(state_conflict(job, "has neither failed nor been cancelled"));
        }
        job.attempts = 0;
        job.handed_to = None;
        job.needs_confirmation = false;
        job.failure_code.clear();
        job.finished_micros = None;
        job.failure_reason.clear();
        self.line_up(transaction, job, None)
    }

    /// Forgets a job in any state. Its holder can then write nothing. Its lane is left to the caller.
    pub fn discard(&self, transaction: &mut Transaction<'_>, job: &Job) {
        if matches!(job.state, JobStatus::Leased { .. }) {
            self.news.lock().released.push((job.id, job.generation));
        }
        if let Some(key) = job.index_key() {
            transaction.delete(&key);
        }
        transaction.delete(&job.id.key());
    }

    /// For a lane all of whose jobs are being discarded.
    pub fn close_lane(&self, transaction: &mut Transaction<'_>, lane: &str) {
        transaction.delete(&lane_key(lane));
    }

    /// Stores a job whose state has not changed.
    pub fn save(&self, transaction: &mut Transaction<'_>, job: &Job) -> Result<()> {
        transaction.put(&job.id.key(), &pack_by_position(job)?);
        Ok(())
    }

    fn ready(&self, not_before_micros: Option<i64>) -> JobStatus {
        let due_micros = not_before_micros.unwrap_or_else(|| self.now_micros());
        JobStatus::Ready { due_micros, delayed: not_before_micros.is_some() }
    }

    fn line_up(
        &self,
        transaction: &mut Transaction<'_>,
        job: &mut Job,
        not_before_micros: Option<i64>,
    ) -> Result<()> {
        let mut state = self.ready(not_before_micros);
        if let Some(lane) = &job.lane {
            let key = lane_key(lane);
            let mut numbers = transaction.get(&key)?.unwrap_or_default().into_owned();
            let waiting = numbers.len() / size_of::<u64>();
            Error::check_limit("the number of unfinished jobs in line", waiting + 1, limits::JOBS_PER_LANE)?;
            if waiting > 0 {
                state = JobStatus::Blocked { not_before_micros };
            }
            numbers.extend(job.id.number.to_be_bytes());
            transaction.put(&key, &numbers);
        }
        self.file(transaction, job, state)
    }

    fn finish(&self, transaction: &mut Transaction<'_>, job: &mut Job, state: JobStatus) -> Result<()> {
        job.finished_micros = Some(self.now_micros());
        // An upload may be retried, and erasure finds its job through its file. It would find no other, nor a
        // cancelled one by an id in its reason.
        let is_out_of_reach = state == JobStatus::Cancelled && job.attribution.names_any();
        if state == JobStatus::Succeeded || job.trade().is_none() || is_out_of_reach {
            job.attribution.reason.clear();
        }
        self.news.lock().internal_job_ended |= job.is_internal();
        self.file(transaction, job, state)?;
        let Some(lane) = &job.lane else { return Ok(()) };
        let key = lane_key(lane);
        let mut numbers = transaction.get(&key)?.unwrap_or_default().as_chunks().0.to_vec();
        numbers.retain(|number| *number != job.id.number.to_be_bytes());
        let Some(first) = numbers.first() else {
            transaction.delete(&key);
            return Ok(());
        };
        transaction.put(&key, numbers.as_flattened());
        let mut next =
            Job::get(transaction, JobId { space: self.space, number: u64::from_be_bytes(*first) })?;
        match next.state {
            JobStatus::Blocked { not_before_micros } => {
                self.file(transaction, &mut next, self.ready(not_before_micros))
            }
            _ => Ok(()),
        }
    }

    /// Stores `job` in its new state, and moves its index entry to match.
    pub(super) fn file(
        &self,
        transaction: &mut Transaction<'_>,
        job: &mut Job,
        state: JobStatus,
    ) -> Result<()> {
        if let Some(key) = job.index_key() {
            transaction.delete(&key);
        }
        if matches!(job.state, JobStatus::Leased { .. }) && !matches!(state, JobStatus::Leased { .. }) {
            self.news.lock().released.push((job.id, job.generation));
        }
        (job.state, job.filed_micros) = (state, self.now_micros());
        if let JobStatus::Ready { due_micros, delayed } = state {
            let (kind, due) = (Arc::<str>::from(job.queued_as()), Due { micros: due_micros, delayed });
            self.queue.anticipate(self.space, &kind, due);
            self.news.lock().ready.push((kind, due));
        }
        store(transaction, job)
    }
}

/// Queues a job with no lane or delay in a space that is not being served. A server's review of the space finds it.
pub fn enqueue_offline(transaction: &mut Transaction<'_>, space: Space, new: NewJob, now: i64) -> Result<()> {
    let job = numbered(transaction, space, new, now)?;
    store(transaction, &Job { state: JobStatus::Ready { due_micros: now, delayed: false }, ..job })
}

/// Gives a new job the space's next number.
fn numbered(transaction: &mut Transaction<'_>, space: Space, new: NewJob, now: i64) -> Result<Job> {
    let last = transaction.get(&[tag::JOB_LAST_NUMBER])?.map_or(Ok(0), |bytes| Decoder(&bytes).u64())?;
    let id = JobId { space, number: (last + 1).max(now.cast_unsigned()) };
    transaction.put(&[tag::JOB_LAST_NUMBER], &id.number.to_be_bytes());
    Ok(Job {
        id,
        kind: new.kind,
        handed_to: None,
        lane: new.lane,
        state: JobStatus::Blocked { not_before_micros: None },
        attempts: 0,
        max_attempts: new.max_attempts,
        generation: 0,
        worker: String::new(),
        payload: new.payload,
        progress: Vec::new(),
        failure_reason: String::new(),
        stats_json: Vec::new(),
        tx_time: None,
        finished_micros: None,
        filed_micros: now,
        created_apart_micros: None,
        needs_confirmation: false,
        attribution: Attribution::default(),
        failure_code: String::new(),
    })
}

/// Writes a job's record, and the entry that its state files it under.
pub(super) fn store(transaction: &mut Transaction<'_>, job: &Job) -> Result<()> {
    if let Some(key) = job.index_key() {
        transaction
            .put(&key, if matches!(job.state, JobStatus::Ready { delayed: true, .. }) { &[1] } else { &[] });
    }
    transaction.put(&job.id.key(), &pack_by_position(job)?);
    Ok(())
}

fn state_conflict(job: &Job, why: &str) -> Error {
    Error::new(Reason::StateConflict, format!("job {} {why}", job.id))
}
