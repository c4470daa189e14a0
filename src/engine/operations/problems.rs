//! Which tenants need an operator: the damaged ones, those whose last commit is ahead of the clock, and
//! those in the middle of a restore.
//!
//! Only a tenant's own state says when it last committed, and there may be very many tenants. So one *pass*
//! reads them all, lists those with a problem, and keeps the latest time among the rest. Commits keep the latest
//! time that they took from the clock. Until the clock shows less than those, no other tenant can be ahead, and
//! no pass is needed. Only a shared store is gone through again now and then, for what other servers wrote.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use telha_contracts::Reason;
use telha_contracts::v1::TenantProblem;

use super::ids_of;
use crate::clock::Clock;
use crate::engine::Engine;
use crate::error::{Error, Result, shortened};
use crate::graph::{State, clock_wrong};
use crate::limits;
use crate::store::{Space, Store, StoreError};

const TENANTS_PER_TURN: usize = 256;
/// How long status waits for a pass. A longer one goes on without it.
const PASS_PATIENCE: Duration = Duration::from_secs(2);
/// On a shared store, the rest between two passes is at least this long, and so many times as long as a pass.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const REST_PER_PASS: u32 = 50;

pub struct Problems {
    store: Arc<dyn Store>,
    clock: Clock,
    /// The state of each tenant that was ahead, or why it could not be read.
    listed: Mutex<BTreeMap<Space, Result<State>>>,
    /// No tenant that was read and not listed had committed later.
    latest_unlisted_micros: AtomicI64,
    /// Held during a pass. On a shared store, when the next one is due.
    next_pass: tokio::sync::Mutex<Option<Instant>>,
    read_in_pass: AtomicU64,
}

/// What status shows.
#[derive(Default)]
pub(super) struct Report {
    /// The worst first.
    pub problems: Vec<TenantProblem>,
    pub damaged: u64,
    pub ahead: u64,
    /// How many tenants have been read, if a pass is still under way.
    pub checked: Option<u64>,
}

impl Problems {
    pub fn new(store: Arc<dyn Store>, clock: Clock) -> Arc<Self> {
        let (listed, next_pass, read_in_pass) = Default::default();
        Arc::new(Self {
            store,
            clock,
            listed,
            latest_unlisted_micros: i64::MAX.into(),
            next_pass,
            read_in_pass,
        })
    }

    /// Reads a tenant's state, and notes what that shows. `None` if it is damaged or being restored. Blocks on a remote store.
    pub fn look_at(&self, space: Space) -> Result<Option<State>> {
        match self.store.snapshot(space).map_err(Error::from).and_then(|snapshot| State::peek(&*snapshot)) {
            Ok(state) => {
                self.note(space, &state);
                Ok(Some(state))
            }
            Err(error) if error.reason() == Reason::DataDamaged => {
                self.listed.lock().insert(space, Err(error));
                Ok(None)
            }
            Err(error) if error.reason() == Reason::StateConflict => {
                self.listed.lock().remove(&space);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn note(&self, space: Space, state: &State) {
        if state.is_ahead_of(self.clock.now_micros()) || state.is_being_repaired() {
            self.listed.lock().insert(space, Ok(state.clone()));
        } else {
            self.latest_unlisted_micros.fetch_max(state.last_tx.0, Relaxed);
            self.listed.lock().remove(&space);
        }
    }

    /// The tenants that are ahead as last read, the furthest first.
    fn ahead(&self, now_micros: i64) -> Vec<(Space, State)> {
        let listed = self.listed.lock();
        let mut ahead: Vec<_> = (listed.iter())
            .filter_map(|(space, state)| Some((*space, state.clone().ok()?)))
            .filter(|(_, state)| state.is_ahead_of(now_micros) || state.is_being_repaired())
            .collect();
        ahead.sort_by_key(|(_, state)| std::cmp::Reverse((state.is_being_repaired(), state.last_tx)));
        ahead
    }

    fn damaged(&self) -> BTreeMap<Space, Error> {
        let met = self.store.damaged_spaces().into_iter();
        let mut damaged: BTreeMap<_, _> =
            met.map(|(space, cause)| (space, StoreError::Damaged(cause).into())).collect();
        let listed = self.listed.lock();
        damaged
            .extend(listed.iter().filter_map(|(space, state)| Some((*space, state.as_ref().err()?.clone()))));
        damaged
    }
}

impl Engine {
    pub(super) async fn tenant_problems(self: &Arc<Self>) -> Result<Report> {
        let pass = tokio::time::timeout(PASS_PATIENCE, tokio::spawn(self.clone().pass_if_due())).await;
        let checked = (!matches!(pass, Ok(Ok(Ok(()))))).then(|| self.problems.read_in_pass.load(Relaxed));
        let (problems, tenants) = (self.problems.clone(), self.tenants.clone());
        let report = self.pool.run(Space::SERVER, move |_| {
            // Those that will be shown are read afresh, since another server may have cured them.
            let (now_micros, most) = (problems.clock.now_micros(), limits::TENANT_PROBLEMS_LISTED);
            let ahead = problems.ahead(now_micros).into_iter().map(|(space, _)| space);
            let shown = problems.damaged().into_keys().chain(ahead).take(most);
            shown
                .filter(|space| *space != Space::SERVER)
                .try_for_each(|space| problems.look_at(space).map(drop))?;

            let (damaged, ahead) = (problems.damaged(), problems.ahead(now_micros));
            let mut report = Report {
                damaged: damaged.len() as u64,
                ahead: ahead.len() as u64,
                checked,
                problems: Vec::new(),
            };
            let damaged = damaged.into_iter().map(|(space, error)| (space, error, false));
            let ahead = ahead.into_iter().map(|(space, state)| match state.check_clock(now_micros) {
                Err(refusal) => (space, refusal, false),
                Ok(()) => (space, clock_wrong(state.last_tx, now_micros), true),
            });
            // Only a shared store can have a restore that is still running.
            let restoring = tenants.restoring().unwrap_or_default().into_iter();
            let restoring =
                restoring.map(|space| (space, StoreError::Restoring.into(), !problems.store.is_local()));
            for (space, error, is_warning) in damaged.chain(restoring).chain(ahead).take(most) {
                // The names lie in the server's own space, which may be the damaged one.
                let (tenant_id, organization_id) = ids_of(tenants.name_of(space).ok().flatten().as_ref());
                let guidance = error.details().guidance.iter().map(|guidance| format!(". {guidance}"));
                let message = shortened(&format!("{error}{}", String::from_iter(guidance)));
                let reason = error.reason().slug().into();
                report.problems.push(TenantProblem {
                    tenant_id,
                    organization_id,
                    reason,
                    message,
                    is_warning,
                });
            }
            Ok(report)
        });
        report.await
    }

    async fn pass_if_due(self: Arc<Self>) -> Result<()> {
        let Problems { clock, latest_unlisted_micros, next_pass, read_in_pass, .. } = &*self.problems;
        let mut next_pass = next_pass.lock().await;
        let (started, now_micros) = (Instant::now(), clock.now_micros());
        latest_unlisted_micros.fetch_max(clock.take_latest_commit_micros(), Relaxed);
        if latest_unlisted_micros.load(Relaxed) <= now_micros + limits::CLOCK_LEAD_WARNED_MICROS
            && next_pass.is_none_or(|due| started < due)
        {
            return Ok(());
        }
        // A commit that is still on its way to the store is no later than this.
        latest_unlisted_micros.store(now_micros, Relaxed);
        read_in_pass.store(0, Relaxed);
        let mut next = Some(Space::SERVER);
        while let Some(after) = next {
            let (problems, tenants) = (self.problems.clone(), self.tenants.clone());
            let turn = self.pool.run(Space::SERVER, move |_| {
                let some = tenants.list(after, TENANTS_PER_TURN)?;
                some.iter().try_for_each(|(space, _)| problems.look_at(*space).map(drop))?;
                problems.read_in_pass.fetch_add(some.len() as u64, Relaxed);
                Ok(some.get(TENANTS_PER_TURN - 1).map(|(space, _)| *space))
            });
            next = turn.await.inspect_err(|_| latest_unlisted_micros.store(i64::MAX, Relaxed))?;
        }
        let rest = SHORTEST_REST.max(started.elapsed() * REST_PER_PASS);
        *next_pass = (!self.store.is_local()).then(|| Instant::now() + rest);
        Ok(())
    }
}
