use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use telha_contracts::Reason;
use tempfile::TempDir;

use super::*;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::settings::JobSettings;
use crate::store::{LmdbStore, Space, Store, Transaction};

const A: Space = Space(1);
const B: Space = Space(2);
const SECOND_MICROS: i64 = 1_000_000;
const PATIENCE: Duration = Duration::from_secs(20);

struct Fixture {
    store: Arc<dyn Store>,
    clock: Clock,
    queue: Arc<Queue>,
    _directory: TempDir,
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.queue.close();
        self.store.close().unwrap();
    }
}

fn start_queue(store: &Arc<dyn Store>, clock: &Clock) -> Arc<Queue> {
    let minute = Duration::from_secs(60);
    let settings = JobSettings { lease: minute, max_attempts: 3, retry_backoff: minute };
    Queue::start(store.clone(), clock.clone(), settings).unwrap()
}

fn claim(job: &Job) -> Claim {
    Claim { job: job.id, worker: job.worker.as_str().into(), generation: Some(job.generation) }
}

fn next(subscription: &mut Subscription) -> Job {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, subscription.next()).await }).unwrap().unwrap()
}

impl Fixture {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let store: Arc<dyn Store> = Arc::new(LmdbStore::open(directory.path()).unwrap());
        let clock = Clock::system();
        Self { queue: start_queue(&store, &clock), store, clock, _directory: directory }
    }

    /// Forgets all that is in memory.
    fn restart(&mut self) {
        self.queue.close();
        self.queue = start_queue(&self.store, &self.clock);
    }

    fn add(&self, space: Space, job: NewJob) -> JobId {
        let writer = self.queue.announce_blocking(space).unwrap();
        self.store.write(space, move |transaction| writer.enqueue(transaction, job.clone())).wait().unwrap()
    }

    fn add_kind(&self, space: Space, kind: &str) -> JobId {
        self.add(space, NewJob::new(kind, Vec::new()))
    }

    fn subscribe(&self, prefix: &str, space: Option<Space>, slots: usize) -> Subscription {
        let kinds = vec![KindFilter::StartingWith(prefix.into())];
        self.queue.subscribe(Demand { worker: "w".into(), kinds, space, slots, slots_per_space: slots })
    }

    fn change(&self, id: JobId, change: fn(&JobWriter, &mut Transaction<'_>, &mut Job) -> Result<()>) {
        let writer = self.queue.writer(id.space);
        let write = self.store.write(id.space, move |transaction| {
            let mut job = Job::get(transaction, id)?;
            change(&writer, transaction, &mut job)
        });
        write.wait().unwrap();
    }

    fn complete(&self, leased: &Job) -> Result<()> {
        let (writer, claim) = (self.queue.writer(leased.id.space), claim(leased));
        let write = self.store.write(leased.id.space, move |transaction| {
            let mut job = writer.verify(transaction, &claim)?;
            writer.complete(transaction, &mut job, Completion::default())
        });
        write.wait()
    }

    fn job(&self, id: JobId) -> Option<Job> {
        Job::find(&*self.store.snapshot(id.space).unwrap(), id).unwrap()
    }

    fn wait_for(&self, id: JobId, condition: impl Fn(&Job) -> bool) -> Job {
        let found = (0..PATIENCE.as_millis() / 5).find_map(|_| {
            std::thread::sleep(Duration::from_millis(5));
            self.job(id).filter(&condition)
        });
        found.unwrap_or_else(|| panic!("still {:?}", self.job(id)))
    }
}

#[test]
fn an_id_names_its_space_and_is_not_found_from_another() {
    let id = JobId { space: Space(7), number: 1_800_000_000_000_000 };
    assert_eq!(uuid::Uuid::parse_str(&id.to_string()).unwrap().get_version_num(), 8);
    assert_eq!(JobId::parse_within(&id.to_string(), Space(7)).unwrap(), id);
    assert_eq!(JobId::parse_within(&id.to_string(), A).unwrap_err().reason(), Reason::NotFound);
    assert_eq!(JobId::parse(&uuid::Uuid::now_v7().to_string()).unwrap_err().reason(), Reason::NotFound);
    assert_eq!(JobId::parse("seven").unwrap_err().reason(), Reason::InputInvalid);
}

#[test]
fn tenants_take_turns_however_many_kinds_they_queue() {
    let fixture = Fixture::new();
    for kind in ["sync:1", "sync:2", "sync:3", "sync:1"] {
        fixture.add_kind(A, kind);
    }
    fixture.add_kind(B, "sync:1");
    fixture.add_kind(B, "sync:1");
    fixture.add_kind(B, "y:1");
    let mut subscription = fixture.subscribe("sync:", None, 1);
    let spaces = [(); 6].map(|()| {
        let job = next(&mut subscription);
        fixture.complete(&job).unwrap();
        job.id.space
    });
    assert_eq!(spaces, [A, B, A, B, A, A]);
}

#[test]
fn a_taker_gets_no_more_than_its_slots_and_only_its_space() {
    let fixture = Fixture::new();
    let other = fixture.add_kind(A, "sync:1");
    let ids = [(); 3].map(|()| fixture.add_kind(B, "sync:1"));
    let mut subscription = fixture.subscribe("sync:", Some(B), 2);
    let first = next(&mut subscription);
    assert_eq!([first.id, next(&mut subscription).id], ids[..2]);
    assert_eq!(fixture.job(ids[2]).unwrap().generation, 0);
    fixture.complete(&first).unwrap();
    assert_eq!(next(&mut subscription).id, ids[2]);
    assert_eq!(fixture.job(other).unwrap().generation, 0);
}

#[test]
fn an_expired_lease_counts_an_attempt_backs_off_and_fences_its_holder() {
    let fixture = Fixture::new();
    let id = fixture.add_kind(A, "sync:1");
    let mut subscription = fixture.subscribe("sync:", None, 1);
    let mut earlier = Vec::new();
    for (attempts, backoff_seconds) in [(1, 60), (2, 120)] {
        earlier.push(next(&mut subscription));
        fixture.clock.shift(61 * SECOND_MICROS);
        let JobStatus::Ready { due_micros, .. } = fixture.wait_for(id, |job| job.attempts == attempts).state
        else {
            panic!("it should wait");
        };
        let pause_seconds = (due_micros - fixture.clock.now_micros()) / SECOND_MICROS;
        assert!((backoff_seconds - 25..=backoff_seconds).contains(&pause_seconds), "{pause_seconds}");
        fixture.clock.shift(backoff_seconds * SECOND_MICROS);
    }
    assert_eq!(next(&mut subscription).generation, 3);
    for stale in &earlier {
        assert_eq!(fixture.complete(stale).unwrap_err().reason(), Reason::LeaseConflict);
    }
    fixture.clock.shift(61 * SECOND_MICROS);
    assert_eq!(
        fixture.wait_for(id, |job| job.state == JobStatus::Failed).failure_reason,
        "the lease of w expired"
    );
}

#[test]
fn a_lane_runs_in_order_past_a_cancelled_job_and_a_retry_joins_its_end() {
    let fixture = Fixture::new();
    let ids = [(); 3]
        .map(|()| fixture.add(A, NewJob { lane: Some("l".into()), ..NewJob::new("sync:1", Vec::new()) }));
    let mut subscription = fixture.subscribe("sync:", None, 5);
    fixture.change(ids[1], JobWriter::cancel);
    fixture.change(ids[1], JobWriter::retry);
    for expected in [ids[0], ids[2], ids[1]] {
        let job = next(&mut subscription);
        assert_eq!(job.id, expected);
        assert_eq!(
            ids.iter().filter(|id| fixture.job(**id).unwrap().lease_deadline_micros().is_some()).count(),
            1
        );
        fixture.complete(&job).unwrap();
    }
    assert_eq!(lane_jobs(&*fixture.store.snapshot(A).unwrap(), A, "l").unwrap(), []);
}

#[test]
fn jobs_delays_and_leases_outlive_a_restart_and_a_clock_set_back() {
    let mut fixture = Fixture::new();
    fixture.add_kind(A, "sync:1");
    let leased = next(&mut fixture.subscribe("sync:", None, 1));
    let delayed =
        fixture.add(A, NewJob { delay_micros: 3600 * SECOND_MICROS, ..NewJob::new("sync:1", Vec::new()) });
    let ready = fixture.add_kind(A, "sync:1");
    fixture.clock.shift(-3600 * SECOND_MICROS);
    fixture.restart();
    let mut subscription = fixture.subscribe("sync:", None, 5);
    let job = next(&mut subscription);
    assert_eq!(job.id, ready);
    fixture.complete(&job).unwrap();
    fixture.complete(&leased).unwrap();
    assert_eq!(fixture.job(delayed).unwrap().generation, 0);
    fixture.clock.shift(7200 * SECOND_MICROS);
    assert_eq!(next(&mut subscription).id, delayed);
}

#[test]
fn a_lease_that_never_reached_its_worker_costs_no_attempt() {
    let fixture = Fixture::new();
    let id = fixture.add_kind(A, "sync:1");
    let subscription = fixture.subscribe("sync:", None, 1);
    fixture.wait_for(id, |job| job.generation == 1);
    drop(subscription);
    let job = next(&mut fixture.subscribe("sync:", None, 1));
    assert_eq!((job.id, job.attempts, job.generation), (id, 0, 2));
}

#[test]
fn a_review_rebuilds_hints_and_forgets_old_jobs_but_not_failed_ones() {
    let fixture = Fixture::new();
    let [done, failed] = [(); 2].map(|()| fixture.add_kind(A, "sync:1"));
    fixture.change(done, |writer, transaction, job| writer.complete(transaction, job, Completion::default()));
    fixture.change(failed, |writer, transaction, job| writer.fail(transaction, job, "no", true));
    let writer = fixture.queue.writer(B);
    let unannounced = fixture
        .store
        .write(B, move |transaction| writer.enqueue(transaction, NewJob::new("sync:1", Vec::new())));
    let waiting = unannounced.wait().unwrap();

    let review_after = |days: i64| {
        fixture.clock.shift(days * 86_400 * SECOND_MICROS);
        [A, B].into_iter().try_for_each(|space| fixture.queue.review(space)).unwrap();
        [done, failed, waiting].map(|id| fixture.job(id).is_some())
    };
    assert_eq!(review_after(6), [true; 3]);
    assert_eq!(review_after(2), [false, true, true]);
    assert_eq!(fixture.queue.busy_spaces().unwrap(), [B]);
}

#[test]
fn the_runner_resumes_from_a_checkpoint_after_a_stop() {
    let mut fixture = Fixture::new();
    let id = fixture.add_kind(A, "count");
    let start = |fixture: &Fixture| {
        let mut builder = RunnerBuilder::new(&fixture.queue);
        builder.handle("count", 1, |running| {
            if running.job.progress == b"half" {
                return Ok(Completion { stats_json: b"{}".to_vec(), tx_time: None });
            }
            running.write(|_, job| Ok(std::mem::replace(&mut job.progress, b"half".to_vec())))?;
            loop {
                running.interrupt.check()?;
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        builder.start(|| Ok(vec![A])).unwrap()
    };
    let runner = start(&fixture);
    fixture.wait_for(id, |job| !job.progress.is_empty());
    runner.stop();
    fixture.restart();
    let runner = start(&fixture);
    let job = fixture.wait_for(id, |job| job.state == JobStatus::Succeeded);
    assert_eq!((job.attempts, job.stats_json.as_slice()), (0, &b"{}"[..]));
    runner.stop();
}

#[test]
fn a_job_that_finds_the_stage_taken_waits_without_using_an_attempt() {
    let fixture = Fixture::new();
    let id = fixture.add_kind(A, "stage");
    let staging = staging(fixture.store.clone(), fixture.clock.clone(), Arc::new([]));
    let mut builder = RunnerBuilder::new(&fixture.queue);
    builder.handle("stage", 1, move |running| {
        if running.job.generation > 1 {
            return Ok(Completion::default());
        }
        running.with_stage(&staging, |_| running.with_stage(&staging, |_| unreachable!()))
    });
    let _runner = builder.start(|| Ok(vec![A])).unwrap();
    let job = fixture.wait_for(id, |job| job.state.is_finished());
    assert_eq!((job.state, job.generation, job.attempts), (JobStatus::Succeeded, 2, 0));
}

#[test]
fn a_crashed_runners_job_is_ready_again_at_once() {
    let mut fixture = Fixture::new();
    let id = fixture.add_kind(A, "count");
    fixture.change(id, |writer, transaction, job| {
        job.worker = "server/gone".into();
        writer.file(transaction, job, JobStatus::Leased { deadline_micros: i64::MAX, in_core: true })
    });
    fixture.restart();
    assert_eq!(fixture.wait_for(id, |job| matches!(job.state, JobStatus::Ready { .. })).attempts, 0);
}

#[test]
fn one_tenants_long_jobs_hold_up_no_other_tenant_or_kind() {
    let fixture = Fixture::new();
    let (started, starts) = channel();
    let mut builder = RunnerBuilder::new(&fixture.queue);
    builder.handle("long", 1, move |running| {
        started.send(running.space()).unwrap();
        while running.space() == A {
            running.interrupt.check()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Completion::default())
    });
    builder.handle("bad", 1, |_| Err(Error::input("no such column").guidance("Name another.")));
    builder.handle("panics", 1, |_| panic!("on purpose"));
    let runner = builder.start(|| Ok(vec![A, B])).unwrap();
    for _ in 0..40 {
        fixture.add_kind(A, "long");
    }
    assert_eq!(starts.recv_timeout(PATIENCE).unwrap(), A);
    fixture.wait_for(fixture.add_kind(B, "long"), |job| job.state == JobStatus::Succeeded);
    let bad = fixture.wait_for(fixture.add_kind(A, "bad"), |job| job.state == JobStatus::Failed);
    assert_eq!((bad.attempts, bad.failure_reason.as_str()), (1, "no such column. Name another."));
    let panicked = fixture.wait_for(fixture.add_kind(A, "panics"), |job| job.attempts == 1);
    assert!(matches!(panicked.state, JobStatus::Ready { delayed: true, .. }));
    assert_eq!(starts.try_iter().collect::<Vec<_>>(), [B]);
    runner.stop();
}
