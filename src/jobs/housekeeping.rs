//! The queue's background thread. It makes delayed jobs ready, expires leases, and *surveys* the store for jobs that
//! the agenda has not heard of, such as those of another server or from before a restart. Old jobs are deleted here too.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::broadcast::error::TryRecvError;

use super::job::{Job, JobId, JobStatus, leases, ready_lines};
use super::queue::{Queue, is_runner, read_hint, remove_hint};
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, unpack};
use crate::graph::tag;
use crate::store::{Scan, Space};

const RETENTION_MICROS: i64 = 7 * 24 * 3_600_000_000;
pub(super) const JOBS_PER_WRITE: usize = 256;
const TICK: Duration = Duration::from_millis(100);
/// On a shared store, other servers' news is picked up once a tick.
const SHARED_STORE_TICK: Duration = Duration::from_millis(20);
/// On a shared store, how often every busy space is surveyed in case news of it was lost.
const ROUND: Duration = Duration::from_secs(5);
/// Rounds grow rarer as they grow longer, so that they never keep the database busy.
const ROUND_PER_SPACE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// Trying again a space that is damaged or being restored would not help, and must not keep the others waiting.
pub(super) fn unless_unreadable(space: Space, error: Error) -> Result<()> {
    if !error.is_unreadable_tenant() {
        return Err(error);
    }
    tracing::debug!(space = space.0, %error, "the jobs of a tenant that cannot be read are passed over");
    Ok(())
}

impl Queue {
    pub(super) fn request_survey(&self, space: Space) {
        self.chores.lock().surveys.insert(space);
    }

    pub(super) fn expect_expiry(&self, space: Space, deadline_micros: i64) {
        let mut chores = self.chores.lock();
        let earliest = chores.expiries.entry(space).or_insert(deadline_micros);
        *earliest = deadline_micros.min(*earliest);
    }

    /// The spaces that have unfinished jobs, or lately had.
    pub fn busy_spaces(&self) -> Result<Vec<Space>> {
        let snapshot = self.store.snapshot(Space::SERVER)?;
        snapshot
            .scan(Scan::prefix([tag::JOB_HINT]))
            .map(|entry| Ok(Space(Decoder::key(&entry?.0).u32()?)))
            .collect()
    }

    pub(super) fn keep_house(self: Arc<Self>) {
        let mut news = (!self.store.is_local()).then(|| self.store.subscribe());
        let tick = if news.is_some() { SHARED_STORE_TICK } else { TICK };
        let mut round = VecDeque::new();
        let mut next_round = Some(Instant::now());
        let mut latest_micros = self.clock.now_micros();
        while !self.is_closed() {
            while let Some(receiver) = &mut news {
                match receiver.try_recv() {
                    Ok(Space::SERVER) | Err(TryRecvError::Lagged(_)) => next_round = Some(Instant::now()),
                    Ok(space) => self.request_survey(space),
                    Err(TryRecvError::Empty | TryRecvError::Closed) => break,
                }
            }
            let mut result = Ok(());
            if round.is_empty() && next_round.is_some_and(|time| time <= Instant::now()) {
                result = self.busy_spaces().map(|spaces| {
                    let period = ROUND + ROUND_PER_SPACE * spaces.len() as u32;
                    next_round = news.is_some().then(|| Instant::now() + period);
                    round = spaces.into();
                });
            }
            // One space of the round at a time, so that fresh news never waits for it.
            if let Some(space) = round.pop_front() {
                let visit = self.visit(space).or_else(|error| unless_unreadable(space, error));
                result = visit.inspect_err(|_| round.push_back(space));
            }
            let pause = match self.watch_clock(&mut latest_micros).and(self.do_chores()).and(result) {
                Err(error) => {
                    tracing::warn!(%error, "could not look after the job queue");
                    PAUSE_AFTER_FAILURE
                }
                Ok(()) if !round.is_empty() => continue,
                Ok(()) => {
                    let next = self.agenda.lock().next_delay_end_micros().unwrap_or(i64::MAX);
                    tick.min(
                        Duration::from_micros(next.saturating_sub(self.clock.now_micros()).max(0) as u64),
                    )
                }
            };
            self.chores_added.wait_for(&mut self.chores.lock(), pause);
        }
    }

    fn visit(self: &Arc<Self>, space: Space) -> Result<()> {
        if self.store.is_local() {
            self.reclaim_from_earlier_run(space)?;
        }
        self.survey(space).map(drop)
    }

    fn do_chores(self: &Arc<Self>) -> Result<()> {
        let now = self.clock.now_micros();
        let undelayed = self.agenda.lock().end_delays(now);
        undelayed.into_iter().for_each(|space| self.dispatch(Some(space)));

        let mut chores = self.chores.lock();
        let mut spaces = std::mem::take(&mut chores.surveys);
        spaces.extend(chores.expiries.extract_if(|_, deadline| *deadline <= now).map(|(space, _)| space));
        drop(chores);
        while let Some(space) = spaces.first().copied() {
            if let Err(error) = self.survey(space).map(drop).or_else(|error| unless_unreadable(space, error))
            {
                // The next try starts with the others, so one space that fails stalls none.
                spaces.iter().skip(1).for_each(|space| self.request_survey(*space));
                self.expect_expiry(space, now + ROUND.as_micros() as i64);
                return Err(error);
            }
            spaces.pop_first();
        }
        Ok(())
    }

    /// Brings the agenda up to date with a space, and says whether it has unfinished jobs.
    fn survey(self: &Arc<Self>, space: Space) -> Result<bool> {
        let held = self.agenda.lock().held_in(space);
        let snapshot = self.store.snapshot(space)?;
        let now = self.clock.now_micros();

        let lines = ready_lines(&*snapshot)?;
        let leases = leases(&*snapshot, space, JOBS_PER_WRITE)?;
        let holders = Job::find_many(&*snapshot, &held.iter().map(|(id, _)| *id).collect::<Vec<_>>())?;
        drop(snapshot);

        let is_busy = !lines.is_empty() || !leases.is_empty();
        let mut agenda = self.agenda.lock();
        lines.into_iter().for_each(|(kind, due)| agenda.note(space, kind, due, now));
        for ((id, generation), job) in held.into_iter().zip(holders) {
            if !job.is_some_and(|job| job.generation == generation && job.lease_deadline_micros().is_some()) {
                agenda.release(id, generation);
            }
        }
        drop(agenda);
        self.dispatch(Some(space));

        let expired = leases.partition_point(|(deadline, _)| *deadline <= now);
        self.expire(space, leases[..expired].iter().map(|(_, id)| *id).collect(), move |job| {
            job.lease_deadline_micros().is_some_and(|deadline| deadline <= now)
        })?;
        // Looking again after an expiry finds the leases that were extended meanwhile, and any more.
        if let Some((deadline_micros, _)) = leases.first() {
            self.expect_expiry(space, *deadline_micros);
        }
        Ok(is_busy)
    }

    /// A local store has one server, so another runner's leases died with the run before this.
    fn reclaim_from_earlier_run(self: &Arc<Self>, space: Space) -> Result<()> {
        let leases = leases(&*self.store.snapshot(space)?, space, usize::MAX)?;
        leases.chunks(JOBS_PER_WRITE).try_for_each(|leases| {
            let runner = self.runner_name.clone();
            self.expire(space, leases.iter().map(|(_, id)| *id).collect(), move |job| {
                matches!(job.state, JobStatus::Leased { in_core: true, .. }) && job.worker != *runner
            })
        })
    }

    /// `is_lost` judges each job inside the transaction: it may have been completed since it was seen.
    fn expire(
        self: &Arc<Self>,
        space: Space,
        ids: Vec<JobId>,
        is_lost: impl Fn(&Job) -> bool + Send + 'static,
    ) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let writer = self.writer(space);
        let write = self.store.write(space, move |transaction| {
            for mut job in Job::find_many(transaction, &ids)?.into_iter().flatten().filter(&is_lost) {
                if job.is_internal() {
                    // Its server stopped, which is no fault of the job's.
                    writer.release(transaction, &mut job, 0)?;
                } else {
                    let reason = match is_runner(&job.worker) {
                        true => "the server stopped while it was at work on the job".to_owned(),
                        false => format!("the lease of {} expired", job.worker),
                    };
                    writer.fail(transaction, &mut job, &reason, false)?;
                }
            }
            Ok(())
        });
        write.wait()
    }

    /// Makes a space's hint agree with its jobs, and forgets those that finished long ago.
    pub(super) fn review(self: &Arc<Self>, space: Space) -> Result<()> {
        // Read before the survey: whoever queues a job after that has first changed it.
        let hint = read_hint(&*self.store.snapshot(Space::SERVER)?, space)?;
        let is_busy = self.survey(space)?;
        if is_busy {
            // The clock may have been put right while no server ran, or be wrong on another.
            self.rewind(space)?;
        }
        match (is_busy, hint) {
            (true, None) => {
                self.hints.lock().remove(&space);
                self.announce_blocking(space)?;
            }
            (false, Some(until_micros)) if until_micros < self.clock.now_micros() => {
                self.hints.lock().remove(&space);
                let write = self.store.write(Space::SERVER, move |transaction| {
                    if read_hint(transaction, space)? == hint {
                        remove_hint(transaction, space);
                    }
                    Ok::<_, Error>(())
                });
                write.wait()?;
            }
            _ => {}
        }
        self.forget_old_jobs(space)
    }

    fn forget_old_jobs(self: &Arc<Self>, space: Space) -> Result<()> {
        let now = self.clock.now_micros();
        let (cutoff, key) =
            (now - RETENTION_MICROS, |time: i64| JobId { space, number: time.max(0) as u64 }.key());
        // A job's number is its creation time, so younger ones are not even read, unless a clock was ahead.
        let scans = [Scan::range([tag::JOB], key(cutoff)), Scan::prefix([tag::JOB]).after(&key(now))];
        scans.into_iter().try_for_each(|scan| self.forget_among(space, scan.limit(JOBS_PER_WRITE), cutoff))
    }

    fn forget_among(self: &Arc<Self>, space: Space, mut scan: Scan, cutoff: i64) -> Result<()> {
        let is_old = move |job: &Job| {
            job.state != JobStatus::Failed && job.finished_micros.is_some_and(|time| time < cutoff)
        };
        while !self.is_closed() {
            let snapshot = self.store.snapshot(space)?;
            let jobs =
                snapshot.scan(scan.clone()).map(|entry| unpack(&entry?.1)).collect::<Result<Vec<Job>>>()?;
            drop(snapshot);
            let Some(last) = jobs.last() else { break };
            scan = scan.after(&last.id.key());
            let old: Vec<JobId> = jobs.iter().filter(|job| is_old(job)).map(|job| job.id).collect();
            let writer = self.writer(space);
            let write = self.store.write(space, move |transaction| {
                for job in Job::find_many(transaction, &old)?.into_iter().flatten().filter(is_old) {
                    writer.discard(transaction, &job);
                }
                Ok::<_, Error>(())
            });
            write.wait()?;
        }
        Ok(())
    }
}
