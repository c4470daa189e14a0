//! Runs the server's background work: jobs that it leases itself, periodic upkeep, and loops that never end.
//!
//! Each kind of job has its own slots and each job its own thread. One tenant may fill only a few of a kind's slots,
//! so a long job holds up neither other kinds nor other tenants.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use telha_contracts::Reason;

use super::agenda::{Demand, KindFilter};
use super::job::{Completion, Job, JobId};
use super::queue::Queue;
use super::running::Running;
use super::writer::Claim;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::priority::{self, Priority};
use crate::store::Space;

const SLOTS_PER_KIND: usize = 16;
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);
const CONCLUDING_PAUSE: Duration = Duration::from_millis(250);
/// How long a loop rests when it finds nothing to do.
const REST: Duration = Duration::from_millis(100);
const REVIEW_PERIOD: Duration = Duration::from_secs(3600);

type Handler = Box<dyn Fn(&Running) -> Result<Completion> + Send + Sync>;
type SpaceTask = Box<dyn Fn(Space, &Interrupt) -> Result<()> + Send>;
type Step = Box<dyn Fn(&Interrupt) -> bool + Send>;
type SpaceList = Box<dyn Fn() -> Result<Vec<Space>> + Send>;

/// The spaces that a piece of upkeep visits.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    EveryTenant,
    /// Those that have unfinished jobs, or lately had.
    BusyTenants,
    /// Once, with the server's space.
    Server,
}

struct Upkeep {
    name: &'static str,
    period: Duration,
    reach: Reach,
    task: SpaceTask,
}

pub struct RunnerBuilder {
    queue: Arc<Queue>,
    handlers: Vec<(Demand, Handler)>,
    upkeep: Vec<Upkeep>,
    loops: Vec<(&'static str, Step)>,
}

impl RunnerBuilder {
    pub fn new(queue: &Arc<Queue>) -> Self {
        let mut builder =
            Self { queue: queue.clone(), handlers: Vec::new(), upkeep: Vec::new(), loops: Vec::new() };
        let queue = queue.clone();
        builder.upkeep("review jobs", REVIEW_PERIOD, Reach::EveryTenant, move |space, _| queue.review(space));
        builder
    }

    /// Runs `handler` for each job of `kind`, at most `per_tenant` of a tenant's at once.
    ///
    /// `Ok` completes the job, unless the handler did so in a write of its own. An error that a
    /// second try could cure is retried; any other, such as bad input or a quota, fails the job.
    /// After a crash the handler runs again, perhaps on another server.
    pub fn handle<F>(&mut self, kind: &str, per_tenant: usize, handler: F)
    where
        F: Fn(&Running) -> Result<Completion> + Send + Sync + 'static,
    {
        let demand = Demand {
            worker: self.queue.runner_name.clone(),
            kinds: vec![KindFilter::Exactly(kind.to_owned())],
            space: None,
            slots: SLOTS_PER_KIND,
            slots_per_space: per_tenant,
        };
        self.handlers.push((demand, Box::new(handler)));
    }

    /// Leaves the jobs of these kinds in line while their tenant is far ahead of the clock.
    pub fn wait_for_clock(&mut self, kinds: &[&'static str]) {
        self.queue.kinds_needing_now.lock().extend(kinds);
    }

    /// Runs `task` for each space in reach: at the start, then every `period`. Every server does, so
    /// it must be safe to run twice at once.
    pub fn upkeep<F>(&mut self, name: &'static str, period: Duration, reach: Reach, task: F)
    where
        F: Fn(Space, &Interrupt) -> Result<()> + Send + 'static,
    {
        self.upkeep.push(Upkeep { name, period, reach, task: Box::new(task) });
    }

    /// Runs `step` again and again on a thread of its own. It says whether it has more to do at once.
    pub fn repeat(&mut self, name: &'static str, step: impl Fn(&Interrupt) -> bool + Send + 'static) {
        self.loops.push((name, Box::new(step)));
    }

    /// `tenant_spaces` lists the space of every tenant.
    pub fn start(self, tenant_spaces: impl Fn() -> Result<Vec<Space>> + Send + 'static) -> Result<Runner> {
        let shared = Arc::new(Shared {
            queue: self.queue,
            running: Mutex::default(),
            stopping: Condvar::new(),
            stop: Interrupt::default(),
        });
        let runner = Runner { shared, threads: Mutex::default() };
        for (demand, handler) in self.handlers {
            runner.spawn("runner", move |shared| shared.serve(demand, &handler))?;
        }
        for (name, step) in self.loops {
            runner.spawn(name, move |shared| shared.repeat(&step))?;
        }
        runner.spawn("leases", Shared::renew_leases)?;
        let (upkeep, tenant_spaces): (_, SpaceList) = (self.upkeep, Box::new(tenant_spaces));
        runner.spawn("upkeep", move |shared| shared.keep_up(&upkeep, &tenant_spaces))?;
        Ok(runner)
    }
}

pub struct Runner {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Runner {
    /// Closes the queue, interrupts the handlers and waits for them. Their jobs go back in line.
    pub fn stop(&self) {
        self.shared.queue.close();
        let running = self.shared.running.lock();
        self.shared.stop.raise();
        running.values().for_each(Interrupt::raise);
        drop(running);
        self.shared.stopping.notify_all();
        for thread in std::mem::take(&mut *self.threads.lock()) {
            if thread.join().is_err() {
                tracing::error!("a background thread panicked");
            }
        }
    }

    fn spawn(&self, name: &str, work: impl FnOnce(&Shared) + Send + 'static) -> Result<()> {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&shared));
        self.threads.lock().push(thread.map_err(Error::internal)?);
        Ok(())
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Shared {
    queue: Arc<Queue>,
    /// By job and generation. `stop` is raised under this lock, so no job misses it.
    running: Mutex<HashMap<(JobId, u64), Interrupt>>,
    stopping: Condvar,
    stop: Interrupt,
}

impl Shared {
    /// Sleeps, and says whether to go on.
    fn pause_until(&self, time: Instant) -> bool {
        self.stopping.wait_while_until(&mut self.running.lock(), |_| !self.stop.is_raised(), time);
        !self.stop.is_raised()
    }

    fn repeat(&self, step: &Step) {
        priority::lower(Priority::Background);
        while !self.stop.is_raised() {
            if !step(&self.stop) {
                self.pause_until(Instant::now() + REST);
            }
        }
    }

    fn serve(&self, demand: Demand, handler: &Handler) {
        priority::lower(Priority::Background);
        let mut subscription = self.queue.subscribe_as(demand, true);
        thread::scope(|scope| {
            while let Some(job) = subscription.next_blocking() {
                let thread = thread::Builder::new().name("job".into());
                if let Err(error) = thread.spawn_scoped(scope, move || self.run(job, handler)) {
                    tracing::error!(%error, "could not start a job; its lease will expire");
                }
            }
        });
    }

    fn run(&self, job: Job, handler: &Handler) {
        let lease = (job.id, job.generation);
        let interrupt = Interrupt::default();
        let mut all = self.running.lock();
        if self.stop.is_raised() {
            drop(all);
            return self.queue.give_back(job.id, job.generation);
        }
        all.insert(lease, interrupt.clone());
        drop(all);

        let running = Running { job, interrupt, claim: self.claim(lease), queue: self.queue.clone() };
        let outcome = catch_unwind(AssertUnwindSafe(|| handler(&running)));
        let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("its handler panicked")));
        if let Some(error) = outcome.as_ref().err().filter(|error| error.reason() == Reason::Internal) {
            tracing::error!(job = %running.job.id, kind = running.job.queued_as(), %error, "a job failed");
        }
        // Were the lease left to expire, an outage would cost the job its work and one of its attempts.
        while let Err(error) = running.conclude(outcome.clone()) {
            let may_pass = matches!(error.reason(), Reason::DiskFull | Reason::StoreUnavailable);
            if !may_pass
                || running.interrupt.is_raised()
                || !self.pause_until(Instant::now() + CONCLUDING_PAUSE)
            {
                tracing::warn!(job = %lease.0, %error, "could not record the end of a job; it will run again");
                break;
            }
        }
        self.running.lock().remove(&lease);
    }

    fn claim(&self, (job, generation): (JobId, u64)) -> Claim {
        Claim { job, worker: self.queue.runner_name.clone(), generation: Some(generation) }
    }

    fn renew_leases(&self) {
        while self.pause_until(Instant::now() + RENEWAL_PERIOD) {
            let running = self.running.lock().clone();
            let renewals = running.into_iter().map(|(lease, interrupt)| {
                let (writer, claim) = (self.queue.writer(lease.0.space), self.claim(lease));
                let write = self.queue.store.write(lease.0.space, move |transaction| {
                    let mut job = writer.verify(transaction, &claim)?;
                    writer.extend(transaction, &mut job)
                });
                (write, interrupt)
            });
            for (write, interrupt) in renewals.collect::<Vec<_>>() {
                if write
                    .wait()
                    .is_err_and(|error| matches!(error.reason(), Reason::LeaseConflict | Reason::NotFound))
                {
                    interrupt.raise();
                }
            }
        }
    }

    fn keep_up(&self, upkeep: &[Upkeep], tenant_spaces: &SpaceList) {
        let mut schedule: Vec<_> = upkeep.iter().map(|upkeep| (Instant::now(), upkeep)).collect();
        while let Some((due, upkeep)) = schedule.iter_mut().min_by_key(|(due, _)| *due) {
            if !self.pause_until(*due) {
                return;
            }
            let started = Instant::now();
            let spaces = match upkeep.reach {
                Reach::EveryTenant => tenant_spaces(),
                Reach::BusyTenants => self.queue.busy_spaces(),
                Reach::Server => Ok(vec![Space::SERVER]),
            };
            let report = |error: Error| tracing::warn!(task = upkeep.name, %error, "upkeep failed");
            for space in spaces.map_err(report).unwrap_or_default() {
                let outcome = catch_unwind(AssertUnwindSafe(|| (upkeep.task)(space, &self.stop)));
                if self.stop.is_raised() {
                    return;
                }
                outcome.unwrap_or_else(|_| Err(Error::internal("it panicked"))).unwrap_or_else(report);
            }
            // With very many tenants a pass is slow, and must still leave the store mostly idle.
            *due = Instant::now() + upkeep.period.max(4 * started.elapsed());
        }
    }
}
