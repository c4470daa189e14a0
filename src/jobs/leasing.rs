//! Hands ready jobs to subscribers, each under a lease that is written to the store first.
//!
//! No thread does this. Whoever changes the agenda queues a write, and that write looks at the agenda again when it
//! runs, so one transaction leases for every stream that is free by then.

use std::sync::Arc;

use telha_contracts::Reason;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::agenda::{Demand, Slot, Taker, TakerId};
use super::job::{Due, Job, JobId, JobStatus, ReadyEntry, ready_prefix};
use super::kind::Trade;
use super::queue::Queue;
use crate::error::{Error, Result};
use crate::graph::codec::damaged;
use crate::store::{Scan, Snapshot, Space, Store, StoreResult, Transaction, Write, prefix_end};

/// Keeps the transaction short.
const LEASES_PER_WRITE: usize = 256;
const PAUSE_AFTER_FAILURE_MICROS: i64 = 500_000;

/// A supply of leased jobs. Those not yet taken from it when it is dropped go back to the queue.
pub struct Subscription {
    queue: Arc<Queue>,
    taker: TakerId,
    receiver: UnboundedReceiver<Job>,
}

impl Subscription {
    /// `None` once the queue is closed.
    pub async fn next(&mut self) -> Option<Job> {
        self.receiver.recv().await
    }

    pub(super) fn next_blocking(&mut self) -> Option<Job> {
        self.receiver.blocking_recv()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.queue.agenda.lock().remove_taker(self.taker);
        while let Ok(job) = self.receiver.try_recv() {
            self.queue.give_back(job.id, job.generation);
        }
    }
}

impl Queue {
    pub fn subscribe(self: &Arc<Self>, demand: Demand) -> Subscription {
        self.subscribe_as(demand, false)
    }

    pub(super) fn subscribe_as(self: &Arc<Self>, demand: Demand, in_core: bool) -> Subscription {
        let (sender, receiver) = unbounded_channel();
        let space = demand.space;
        let mut agenda = self.agenda.lock();
        let taker =
            agenda.add_taker(Taker { demand, in_core, sender, used: Default::default(), used_total: 0 });
        if self.is_closed() {
            agenda.remove_taker(taker);
        }
        drop(agenda);
        self.dispatch(space);
        Subscription { queue: self.clone(), taker, receiver }
    }

    /// Queues a leasing write for each line that a taker has room for.
    pub(super) fn dispatch(self: &Arc<Self>, changed: Option<Space>) {
        loop {
            let Some((space, kind, slot)) = self.agenda.lock().plan(changed) else { return };
            let queue = self.clone();
            let write =
                Leasing { queue, space, kind, slots: vec![slot], from_micros: None, leased: Ok(Vec::new()) };
            self.store.submit(space, Box::new(write));
        }
    }

    /// Undoes a lease that never reached its worker. Should this fail, the lease expires.
    pub fn give_back(self: &Arc<Self>, id: JobId, generation: u64) {
        let writer = self.writer(id.space);
        write_detached(&*self.store, id.space, move |transaction| match Job::find(transaction, id)? {
            Some(mut job) if job.generation == generation && job.lease_deadline_micros().is_some() => {
                writer.release(transaction, &mut job, 0)
            }
            _ => Ok(()),
        });
    }
}

/// Queues a write that nobody waits for, and whose failure something else makes good.
pub fn write_detached<F>(store: &dyn Store, space: Space, body: F)
where
    F: FnMut(&mut Transaction<'_>) -> Result<()> + Send + 'static,
{
    store.submit(space, Box::new(Detached(body)));
}

struct Detached<F>(F);

impl<F: FnMut(&mut Transaction<'_>) -> Result<()> + Send> Write for Detached<F> {
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool {
        self.0(transaction).is_ok()
    }

    fn finish(self: Box<Self>, _: StoreResult<()>) {}
}

struct Leasing {
    queue: Arc<Queue>,
    space: Space,
    kind: Arc<str>,
    slots: Vec<Slot>,
    /// Where the line started when this write first ran.
    from_micros: Option<i64>,
    leased: Result<Vec<Job>>,
}

impl Leasing {
    fn lease(&mut self, transaction: &mut Transaction<'_>) -> Result<Vec<Job>> {
        let (queue, space, kind) = (&self.queue, self.space, &self.kind);
        let now = queue.clock.now_micros();
        let mut agenda = queue.agenda.lock();
        let from_micros = *self.from_micros.get_or_insert_with(|| agenda.take_line(space, kind));
        let room = LEASES_PER_WRITE.min(self.slots.len() + agenda.room_for(space, kind));
        drop(agenda);

        let prefix = ready_prefix(kind);
        let scan = Scan::range(prefix.clone().i64(from_micros), prefix_end(&prefix)).limit(room + 1);
        let entries = transaction.scan(scan).map(|entry| {
            let (key, value) = entry?;
            ReadyEntry::decode(&key, &value).map(|entry| (JobId { space, number: entry.number }, entry.due))
        });
        let entries: Vec<(JobId, Due)> = entries.collect::<Result<_>>()?;
        let due = entries.iter().take(room).take_while(|(_, due)| due.has_come(now)).count();

        let mut agenda = queue.agenda.lock();
        let more = std::iter::from_fn(|| agenda.reserve_for(space, kind));
        self.slots.extend(more.take(due.saturating_sub(self.slots.len())));
        let count = due.min(self.slots.len());
        if let Some((_, next)) = entries.get(count) {
            agenda.note(space, kind.clone(), *next, now);
        }
        drop(agenda);

        let ids: Vec<JobId> = entries[..count].iter().map(|(id, _)| *id).collect();
        let writer = queue.writer(space);
        let jobs = match Trade::of(kind).is_some() || queue.kinds_needing_now.lock().contains(&&**kind) {
            true if !ids.is_empty() => Job::find_many_unless_clock_wrong(transaction, &ids, now)?,
            _ => Job::find_many(transaction, &ids)?,
        };
        let jobs = jobs.into_iter().zip(&self.slots).map(|(job, slot)| {
            let mut job = job.ok_or_else(|| damaged("a ready job has no record"))?;
            job.generation += 1;
            job.worker = slot.worker.to_string();
            if !job.is_internal() {
                job.progress.clear();
            }
            let deadline_micros = now + queue.lease_micros(slot.in_core);
            writer.file(
                transaction,
                &mut job,
                JobStatus::Leased { deadline_micros, in_core: slot.in_core },
            )?;
            Ok(job)
        });
        jobs.collect()
    }
}

impl Write for Leasing {
    fn run(&mut self, transaction: &mut Transaction<'_>) -> bool {
        self.leased = self.lease(transaction);
        self.leased.as_ref().is_ok_and(|jobs| !jobs.is_empty())
    }

    fn finish(self: Box<Self>, outcome: StoreResult<()>) {
        let Self { queue, space, kind, slots, from_micros, leased } = *self;
        let mut agenda = queue.agenda.lock();
        let jobs = outcome.map_err(Error::from).and(leased).unwrap_or_else(|error| {
            let from_micros = from_micros.unwrap_or_else(|| agenda.take_line(space, &kind));
            agenda.note_from(
                space,
                kind,
                from_micros,
                Some(queue.clock.now_micros() + PAUSE_AFTER_FAILURE_MICROS),
            );
            if error.reason() != Reason::ClockWrong {
                tracing::warn!(%error, "could not lease jobs");
                // The leases may have been committed all the same, and must then be seen to expire.
                queue.request_survey(space);
            }
            Vec::new()
        });
        let first_deadline = jobs.iter().filter_map(Job::lease_deadline_micros).min();
        let (mut jobs, mut undelivered) = (jobs.into_iter(), Vec::new());
        for slot in slots {
            match jobs.next() {
                Some(job) => undelivered.extend(agenda.deliver(slot.taker, job)),
                None => agenda.free(slot.taker, space),
            }
        }
        drop(agenda);
        if let Some(deadline_micros) = first_deadline {
            queue.expect_expiry(space, deadline_micros);
        }
        undelivered.iter().for_each(|job| queue.give_back(job.id, job.generation));
        queue.dispatch(Some(space));
    }
}
