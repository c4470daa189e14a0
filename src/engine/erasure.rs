//! Erasing records and sources.

use std::sync::Arc;

use telha_contracts::v1::{EraseRecordRequest, EraseRecordResponse, EraseSourceRequest, EraseSourceResponse};
use telha_contracts::{Audience, Reason};
use tokio::time::Instant;

use super::Engine;
use super::indexes::CLEAR as CLEAR_INDEX;
use super::tenant_deletion::DELETE_TENANT;
use super::tenants::Tenants;
use crate::auth::TenantScope;
use crate::clock::Clock;
use crate::error::{Error, Result, quoted};
use crate::graph::adjacency::{self, Direction};
use crate::graph::codec::{pack, unpack};
use crate::graph::{Eraser, Id, Kind, Reader};
use crate::ingest::scrub::has_letter;
use crate::ingest::source::{Source, kind};
use crate::interrupt::Interrupt;
use crate::jobs::{Completion, NewJob, RunnerBuilder, State, jobs_before};
use crate::store::{Snapshot, Space, Store};
use crate::time::TxTime;

const JOBS_PER_TENANT: usize = 1;

pub(super) fn unconfirmed(what_would_go: String) -> Error {
    Error::new(Reason::ConfirmationRequired, format!("this would {what_would_go}, for good"))
        .guidance("Set confirm to go ahead.")
}

impl Engine {
    pub(super) fn register_erasure_work(&self, runner: &mut RunnerBuilder) {
        let admin = || Audience::Admin.as_str().to_owned();
        let (events, ingestion) = (self.events.clone(), self.ingestion.clone());
        runner.handle(kind::ERASE_RECORD, JOBS_PER_TENANT, move |running| {
            let (id, tx, writers): (Id, TxTime, _) = unpack(&running.job.payload)?;
            events.record_job(running, "record_erased", admin())?;
            Ok(Completion { tx_time: Some(tx), ..ingestion.erase_record(running, id, writers)? })
        });
        let (events, ingestion) = (self.events.clone(), self.ingestion.clone());
        runner.handle(kind::ERASE_SOURCE, JOBS_PER_TENANT, move |running| {
            events.record_job(running, "source_erased", admin())?;
            ingestion.erase_source(running)
        });
    }

    /// The reply waits for the job until `reply_by`.
    pub async fn erase_record(
        &self,
        scope: &TenantScope,
        request: EraseRecordRequest,
        reply_by: Instant,
    ) -> Result<EraseRecordResponse> {
        scope.require(&[Audience::Admin])?;
        let (id, space) = (Id::parse(&request.id)?, self.readable_space(scope).await?);
        let name = quoted(&request.id);
        let doomed = self
            .read_large(space, move |snapshot, interrupt| describe(snapshot, id, &name, interrupt))
            .await?;
        if !request.confirm {
            return Err(unconfirmed(format!("erase {doomed}")));
        }
        let (jobs, clock, hooks) =
            (self.queue.announce(space).await?, self.clock.clone(), self.hooks.clone());
        let erase = self.store.write(space, move |transaction| -> Result<_> {
            let mut eraser = Eraser::begin(transaction.base(), &clock)?;
            let was_stored = eraser.erase(transaction, id)?;
            let erasure = eraser.finish(transaction, &hooks)?;
            let writers = (was_stored && erasure.is_swept).then_some(erasure.sources);
            let job = NewJob::new(kind::ERASE_RECORD, pack(&(id, erasure.tx, writers))?);
            Ok((erasure.tx, jobs.enqueue(transaction, job)?))
        });
        let (tx, job_id) = erase.await?;
        self.store.notify(space);
        // The erasure stands even if the store now fails to answer.
        let job = self.wait_for_job(job_id, reply_by).await.ok().flatten();
        Ok(EraseRecordResponse {
            job_id: job_id.to_string(),
            tx_time: tx.0.cast_unsigned(),
            complete: job.is_some_and(|job| job.state == State::Succeeded),
        })
    }

    pub async fn erase_source(
        &self,
        scope: &TenantScope,
        request: EraseSourceRequest,
    ) -> Result<EraseSourceResponse> {
        scope.require(&[Audience::Admin])?;
        let space = self.readable_space(scope).await?;
        let source =
            self.read_small(space, move |snapshot| Source::with_id(snapshot, &request.source_id)).await?;
        if !request.confirm {
            let name = quoted(&source.name.name);
            return Err(unconfirmed(format!(
                "erase every version of the source {name}, and all that it wrote"
            )));
        }
        let jobs = self.queue.announce(space).await?;
        let erase = self.store.write(space, move |transaction| {
            Source::get(transaction, source.number)?.begin_erasure(transaction, &jobs)
        });
        Ok(EraseSourceResponse { job_id: erase.await?.to_string() })
    }
}

/// What erasing `id` would remove.
fn describe(snapshot: &dyn Snapshot, id: Id, name: &str, interrupt: &Interrupt) -> Result<String> {
    let reader = Reader::new(snapshot);
    let Some(head) = reader.head_of(id)? else {
        let is_known = !reader.open([], [id])?.erased.is_empty() || has_letter(snapshot, id, interrupt)?;
        return is_known
            .then(|| format!("what sources and dead letters hold of {name}"))
            .ok_or_else(|| Error::new(Reason::NotFound, format!("nothing has the id {name}")));
    };
    let scans = [Direction::Out, Direction::In]
        .map(|side| adjacency::scan(head.slot, side, Kind::Relationship.slots()));
    let mut relationships = 0;
    reader.each_entry(scans, |_, _| {
        relationships += 1;
        interrupt.check().map(|()| true)
    })?;
    let (kind, versions) = (head.slot.kind().name(), head.count);
    Ok(format!(
        "the {kind} {name} (versions: {versions}, relationships: {relationships}) and its rows in sources"
    ))
}

/// Describes each job that has yet to finish removing something, in a store that no server has open.
pub fn unfinished_removals(store: Arc<dyn Store>) -> Result<Vec<String>> {
    let kinds = [kind::ERASE_RECORD, kind::ERASE_SOURCE, kind::SCRUB, DELETE_TENANT, CLEAR_INDEX];
    let mut unfinished = Vec::new();
    for (space, tenant) in Tenants::new(store.clone(), Clock::system()).list(Space::SERVER, usize::MAX)? {
        for job in jobs_before(&*store.snapshot(space)?, None) {
            let job = job?;
            if kinds.contains(&job.kind.as_str()) && job.state != State::Succeeded {
                unfinished.push(format!("{} job {} of {tenant}", job.kind, job.id));
            }
        }
    }
    Ok(unfinished)
}
