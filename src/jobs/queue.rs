//! The state that one server keeps of the queue, which the other files here work on.
//!
//! Jobs lie in their tenants' spaces. So that a server need not look through every tenant, a *hint* in the server's
//! own space marks each that may have unfinished jobs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::agenda::Agenda;
use super::job::{Due, JobId};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, Key, put_i64};
use crate::graph::tag;
use crate::settings::JobSettings;
use crate::store::{Pending, Snapshot, Space, Store, Transaction};

/// A hint stays at least this long, so that a busy space writes it rarely.
const HINT_LIFE_MICROS: i64 = 600_000_000;
/// How soon a dead server's work is taken over.
const IN_CORE_LEASE: Duration = Duration::from_secs(10);
/// No token can carry a worker id that starts so.
const RUNNER_PREFIX: &str = "server/";

/// Whether a lease's holder is a server itself.
pub fn is_runner(worker: &str) -> bool {
    worker.starts_with(RUNNER_PREFIX)
}

/// What the housekeeping thread has yet to do.
#[derive(Default)]
pub(super) struct Chores {
    pub surveys: BTreeSet<Space>,
    /// No lease of the space runs out earlier.
    pub expiries: HashMap<Space, i64>,
}

/// What the agenda must hear of once a write has ended.
#[derive(Default)]
pub(super) struct News {
    pub ready: Vec<(Arc<str>, Due)>,
    /// Leases that ended, with their generations.
    pub released: Vec<(JobId, u64)>,
    pub internal_job_ended: bool,
}

pub struct Queue {
    pub(super) store: Arc<dyn Store>,
    pub(super) clock: Clock,
    pub(super) settings: JobSettings,
    /// What this server's runner leases as.
    pub(super) runner_name: Arc<str>,
    pub(super) agenda: Mutex<Agenda>,
    pub(super) chores: Mutex<Chores>,
    pub(super) chores_added: Condvar,
    /// When each hint that this server wrote runs out.
    pub(super) hints: Mutex<HashMap<Space, i64>>,
    /// The internal kinds that wait while their tenant's "now" is in doubt, as all workers' jobs do.
    pub(super) kinds_needing_now: Mutex<Vec<&'static str>>,
    internal_job_ended: Notify,
    closed: AtomicBool,
    housekeeper: Mutex<Option<JoinHandle<()>>>,
}

impl Queue {
    /// Runs until [`close`](Self::close).
    pub fn start(store: Arc<dyn Store>, clock: Clock, settings: JobSettings) -> Result<Arc<Self>> {
        let queue = Arc::new(Self {
            store,
            clock,
            settings,
            runner_name: format!("{RUNNER_PREFIX}{}", uuid::Uuid::now_v7()).into(),
            agenda: Mutex::default(),
            chores: Mutex::default(),
            chores_added: Condvar::new(),
            hints: Mutex::default(),
            kinds_needing_now: Mutex::default(),
            internal_job_ended: Notify::new(),
            closed: AtomicBool::new(false),
            housekeeper: Mutex::default(),
        });
        let housekeeper = queue.clone();
        let thread = std::thread::Builder::new().name("jobs".into()).spawn(move || housekeeper.keep_house());
        *queue.housekeeper.lock() = Some(thread.map_err(Error::internal)?);
        Ok(queue)
    }

    /// Ends every subscription. Leases stand, and jobs can still be written.
    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.agenda.lock().remove_takers();
        self.chores_added.notify_all();
        let housekeeper = self.housekeeper.lock().take();
        if housekeeper.is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the job queue's thread panicked");
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    /// Half a hint's life is margin, for a slow commit and for other servers' clocks.
    pub(super) fn renew_hint(&self, space: Space) -> Option<Pending<i64, Error>> {
        let now = self.clock.now_micros();
        if self.hints.lock().get(&space).is_some_and(|until| now < until - HINT_LIFE_MICROS / 2) {
            return None;
        }
        Some(self.store.write(Space::SERVER, move |transaction| {
            let until_micros = read_hint(transaction, space)?.unwrap_or(i64::MIN).max(now + HINT_LIFE_MICROS);
            leave_hint(transaction, space, until_micros);
            Ok(until_micros)
        }))
    }

    /// Wakes when an internal job ends on this server. Ask before reading the job.
    pub fn internal_job_ended(&self) -> Notified<'_> {
        self.internal_job_ended.notified()
    }

    pub(super) fn lease_micros(&self, in_core: bool) -> i64 {
        let lease = if in_core { IN_CORE_LEASE } else { self.settings.lease };
        i64::try_from(lease.as_micros()).unwrap_or(i64::MAX).min(i64::MAX / 2)
    }

    /// Hears of a job from inside the write that makes it ready. A local store runs the leasing write
    /// right behind that one, so the two share a flush. If it finds nothing, no harm is done.
    pub(super) fn anticipate(self: &Arc<Self>, space: Space, kind: &Arc<str>, due: Due) {
        if self.store.is_local() && !due.delayed {
            self.agenda.lock().note_from(space, kind.clone(), due.micros, None);
            self.dispatch(Some(space));
        }
    }

    /// The write may have failed, so news only ever leads to another look.
    pub(super) fn hear(self: &Arc<Self>, space: Space, news: News) {
        if news.internal_job_ended {
            self.internal_job_ended.notify_waiters();
        }
        if news.ready.is_empty() && news.released.is_empty() {
            return;
        }
        let now = self.clock.now_micros();
        if news.ready.iter().any(|(_, due)| !due.has_come(now)) {
            self.chores_added.notify_one();
        }
        let mut agenda = self.agenda.lock();
        news.released.into_iter().for_each(|(job, generation)| agenda.release(job, generation));
        news.ready.into_iter().for_each(|(kind, due)| agenda.note(space, kind, due, now));
        drop(agenda);
        self.dispatch(Some(space));
        if !self.store.is_local() {
            self.store.notify(space);
        }
    }
}

fn hint_key(space: Space) -> Key {
    Key::new(tag::JOB_HINT).u32(space.0)
}

pub(super) fn read_hint(snapshot: &dyn Snapshot, space: Space) -> Result<Option<i64>> {
    snapshot.get(&hint_key(space))?.map(|value| Decoder(&value).i64()).transpose()
}

pub fn remove_hint(transaction: &mut Transaction<'_>, space: Space) {
    transaction.delete(&hint_key(space));
}

/// In the server's space: makes every server look for unfinished jobs in `space`, at least until that time.
pub fn leave_hint(transaction: &mut Transaction<'_>, space: Space, until_micros: i64) {
    let mut value = Vec::new();
    put_i64(&mut value, until_micros);
    transaction.put(&hint_key(space), &value);
}
