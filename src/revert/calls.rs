//! The call. Every revert that writes has a job, and one that fits a step is committed as its job is queued.

use std::sync::Arc;

use telha_contracts::v1::{RevertRequest, RevertResponse};
use telha_contracts::{Reason, Rpc};

use super::job::KIND;
use super::plan::{Order, Plan};
use super::preview::preview;
use super::step::{Stats, Step, Tally};
use crate::clock::Clock;
use crate::error::{Error, Result, Signal};
use crate::graph::codec::{damaged, pack};
use crate::graph::walker::{Budget, Place, Walker};
use crate::graph::{Attribution, Hooks, Id, Idempotency, Label, Outcome, Reader, State, Updated};
use crate::ingest::source::Source;
use crate::jobs::{Job, JobId, JobStatus, JobWriter, NewJob};
use crate::limits;
use crate::search::Search;
use crate::store::{Snapshot, Transaction};
use crate::tenants::{Call, Unary};
use crate::time::{self, TxTime};

impl Unary for RevertRequest {
    type Feature = Arc<Search>;

    /// The reply waits for the job, for as long as the deadline allows.
    async fn serve(self, search: &Arc<Search>, call: Call<'_>) -> Result<RevertResponse> {
        let (idempotency, confirm) =
            (Idempotency::new(&self.idempotency_key, Self::METHOD.name, &self), self.confirm);
        let attribution = call.attribution(&self.actor, &self.reason)?;
        let (order, tenant, until) = (order(self)?, call.tenant().await?, call.reply_by());
        let (tenants, space) = (call.tenants.clone(), tenant.space());
        if !confirm {
            let look = tenant.run(move |interrupt| {
                preview(&tenants, Walker { store: &*tenants.store, space, interrupt }, &order, until)
            });
            return look.await;
        }
        // A log that one read does not reach the end of is left to the job.
        let plan = tenant.run(move |interrupt| {
            Plan::read(
                Walker { store: &*tenants.store, space, interrupt },
                &tenants.runtime.clock,
                order,
                || false,
            )
        });
        let (plan, nothing) = (plan.await?, RevertResponse { complete: true, ..Default::default() });
        if plan.is_empty() {
            return Ok(nothing);
        }
        let (clock, hooks) = (call.runtime().clock.clone(), call.tenants.hooks.clone());
        let begun = tenant.enqueue(move |transaction, jobs| {
            begin(transaction, jobs, (&clock, &hooks), &plan, idempotency, &attribution)
        });
        let Some(id) = begun.await? else { return Ok(nothing) };
        tenant.notify();
        search.embedder().inspect(|embedder| embedder.note_write(space));
        let job = tenant.wait_for_job(id, until).await?.ok_or_else(|| id.not_found())?;
        tenant.read_small(move |snapshot| response(snapshot, job)).await
    }
}

fn order(request: RevertRequest) -> Result<Order> {
    let RevertRequest { tx_time, to_tx_time, labels, .. } = request;
    let tx = tx_time.xor(to_tx_time).ok_or_else(|| {
        Error::input("give either tx_time, to undo one commit, or to_tx_time, to undo all since")
    })?;
    if tx_time.is_some() && !labels.is_empty() {
        return Err(Error::input("labels go with to_tx_time, since one commit is undone whole"));
    }
    Error::check_limit("the number of labels", labels.len(), limits::LABELS_PER_REVERT)?;
    labels.iter().try_for_each(|label| Label::check_name("label", label))?;
    Ok(Order { tx: TxTime(time::from_wire(tx, 0)?), is_single: tx_time.is_some(), labels })
}

/// Queues the job, and carries it out too if it fits this transaction. `None` if there is nothing to undo.
fn begin(
    transaction: &mut Transaction<'_>,
    jobs: &JobWriter,
    (clock, hooks): (&Clock, &Hooks),
    plan: &Plan,
    idempotency: Option<Idempotency>,
    attribution: &Attribution,
) -> Result<Option<JobId>> {
    let (base, space) = (transaction.base(), jobs.space());
    let state = State::read(base)?;
    let now = state.next_tx(clock);
    let earlier = idempotency.map(|key| key.recall(&Reader::new(base), now)).transpose()?.flatten();
    // The outcome has the job's number in place of a record's id. A restore may change its space.
    if let Some(number) =
        earlier.and_then(|outcome| outcome.record_ids.first().map(|id| id.0.as_u64_pair().1))
    {
        return Ok(Some(JobId { space, number }));
    }

    let (mut tally, mut remedies) = (Tally::default(), None);
    let mut step = Step::begin(base, (clock, hooks), None, plan, &mut tally)?;
    // A migration takes what is slipped beneath its stage for new statements, so a revert waits for the stage.
    if state.open_stage.is_none()
        && let Some(slots) = plan.slots_by_now(base)?
        && step.walk(&slots, &mut Place::default(), &mut { Budget::STEP })?
    {
        remedies = match step.tally.remedies(base, space, plan) {
            Err(error) if error.is(Signal::MustWait) => None,
            found => Some(found?),
        };
    }
    step.tally.check_no_conflict()?;
    if remedies.as_ref().is_some_and(Vec::is_empty) && step.tally.changed.is_empty() {
        return Ok(None);
    }
    let id = jobs.enqueue(transaction, NewJob::new(KIND, pack(&plan.order)?))?;
    jobs.attribute(transaction, id, attribution)?;
    if let Some(remedies) = remedies {
        let job = Job::get(transaction, id)?;
        step.publish(transaction, jobs, job, remedies)?;
    }
    let record_ids = vec![Id(uuid::Uuid::from_u64_pair(0, id.number))];
    let outcome = Outcome { tx: now, record_ids, relationship_ids: Vec::new(), updated: Updated::default() };
    idempotency.map_or(Ok(()), |key| key.remember(transaction, &outcome))?;
    Ok(Some(id))
}

fn response(snapshot: &dyn Snapshot, job: Job) -> Result<RevertResponse> {
    let queued = RevertResponse { job_id: job.id.to_string(), ..Default::default() };
    if !job.state.is_finished() {
        return Ok(queued);
    }
    if job.state != JobStatus::Succeeded {
        return Err(Error::new(
            Reason::StateConflict,
            format!("the job {} failed: {}", job.id, job.failure_reason),
        ));
    }
    let Stats { records, relationships, sources } =
        serde_json::from_slice(&job.stats_json).map_err(damaged)?;
    let names = sources.iter().map(|id| Ok(Source::with_id(snapshot, id)?.name.name));
    Ok(RevertResponse {
        tx_time: job.tx_time.map(|tx| tx.0.cast_unsigned()),
        complete: true,
        records,
        relationships,
        sources: names.collect::<Result<_>>()?,
        ..queued
    })
}
