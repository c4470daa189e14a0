//! Which tenants need an operator: the damaged ones, those whose last commit is ahead of the clock, and
//! those in the middle of a restore.
//!
//! Only a tenant's own state says when it last committed, and there may be very many tenants. So one *pass*
//! reads them all, lists those with a problem, and keeps the latest time among the rest. Commits keep the latest
//! time that they took from the clock. Until the clock shows less than those, no other tenant can be ahead, and
//! no pass is needed. Only a shared store is gone through again now and then, for what other servers wrote.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use telha_contracts::v1::TenantProblem;

use crate::error::{Result, shortened};
use crate::graph::clock_wrong;
use crate::limits;
use crate::store::{Space, StoreError};
use crate::tenants::Tenants;
use crate::tenants::registry::ids_of;

const TENANTS_AT_ONCE: usize = 256;
/// How long status waits for a pass. A longer one goes on without it.
const PASS_PATIENCE: Duration = Duration::from_secs(2);
/// On a shared store, the rest between two passes is at least this long, and so many times as long as a pass.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const REST_PER_PASS: u32 = 50;

pub struct ProblemFinder {
    pub(super) tenants: Arc<Tenants>,
    /// Held during a pass. On a shared store, when the next one is due.
    next_pass: tokio::sync::Mutex<Option<Instant>>,
    read_in_pass: AtomicU64,
}

/// What status shows.
#[derive(Default)]
pub struct ProblemReport {
    /// The worst first.
    pub problems: Vec<TenantProblem>,
    pub damaged: u64,
    pub ahead: u64,
    /// How many tenants have been read, if a pass is still under way.
    pub checked: Option<u64>,
}

impl ProblemFinder {
    pub fn new(tenants: Arc<Tenants>) -> Arc<Self> {
        Arc::new(Self { tenants, next_pass: Default::default(), read_in_pass: AtomicU64::new(0) })
    }

    pub async fn report(self: &Arc<Self>) -> Result<ProblemReport> {
        let pass = tokio::time::timeout(PASS_PATIENCE, tokio::spawn(self.clone().pass_if_due())).await;
        let checked = (!matches!(pass, Ok(Ok(Ok(()))))).then(|| self.read_in_pass.load(Relaxed));
        let tenants = self.tenants.clone();
        let report = self.tenants.runtime.pool.run(Space::SERVER, move |_| {
            let Tenants { problems, spaces, store, runtime, .. } = &*tenants;
            // Those that will be shown are read afresh, since another server may have cured them.
            let (now_micros, most) = (runtime.clock.now_micros(), limits::TENANT_PROBLEMS_LISTED);
            let ahead = problems.ahead(now_micros).into_iter().map(|(space, _)| space);
            let shown = problems.damaged().into_keys().chain(ahead).take(most);
            shown
                .filter(|space| *space != Space::SERVER)
                .try_for_each(|space| problems.look_at(space).map(drop))?;

            let (damaged, ahead) = (problems.damaged(), problems.ahead(now_micros));
            let mut report = ProblemReport {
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
            let restoring = spaces.restoring().unwrap_or_default().into_iter();
            let restoring = restoring.map(|space| (space, StoreError::Restoring.into(), !store.is_local()));
            for (space, error, is_warning) in damaged.chain(restoring).chain(ahead).take(most) {
                // The names lie in the server's own space, which may be the damaged one.
                let (tenant_id, organization_id) = ids_of(spaces.name_of(space).ok().flatten().as_ref());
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
        let Self { tenants, next_pass, read_in_pass } = &*self;
        let (clock, latest_unlisted_micros) =
            (&tenants.runtime.clock, &tenants.problems.latest_unlisted_micros);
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
            let finder = self.clone();
            let turn = tenants.runtime.pool.run(Space::SERVER, move |_| {
                let some = finder.tenants.spaces.list(after, TENANTS_AT_ONCE)?;
                some.iter().try_for_each(|(space, _)| finder.tenants.problems.look_at(*space).map(drop))?;
                finder.read_in_pass.fetch_add(some.len() as u64, Relaxed);
                Ok(some.get(TENANTS_AT_ONCE - 1).map(|(space, _)| *space))
            });
            next = turn.await.inspect_err(|_| latest_unlisted_micros.store(i64::MAX, Relaxed))?;
        }
        let rest = SHORTEST_REST.max(started.elapsed() * REST_PER_PASS);
        *next_pass = (!tenants.store.is_local()).then(|| Instant::now() + rest);
        Ok(())
    }
}
