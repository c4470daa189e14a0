//! The calls that erase a record or a source, and the jobs that finish them.

use std::sync::Arc;

use telha_contracts::v1::{EraseRecordRequest, EraseRecordResponse, EraseSourceRequest, EraseSourceResponse};
use telha_contracts::{Audience, Reason};

use crate::error::{Error, Result, quoted};
use crate::graph::adjacency::{self, Direction};
use crate::graph::codec::{pack, unpack};
use crate::graph::{Eraser, Id, Kind, Reader};
use crate::ingest::Ingestion;
use crate::ingest::scrub::has_letter;
use crate::ingest::source::{Source, kind};
use crate::interrupt::Interrupt;
use crate::jobs::{Completion, JobStatus, NewJob, RunnerBuilder};
use crate::store::Snapshot;
use crate::tenants::{Call, Tenants, Unary};
use crate::time::TxTime;

const JOBS_PER_TENANT: usize = 1;

pub fn register(runner: &mut RunnerBuilder, tenants: &Arc<Tenants>, ingestion: &Arc<Ingestion>) {
    let parts = || (tenants.clone(), ingestion.clone());
    let (tenants, ingestion) = parts();
    runner.handle(kind::ERASE_RECORD, JOBS_PER_TENANT, move |running| {
        let (id, tx, writers): (Id, TxTime, _) = unpack(&running.job.payload)?;
        tenants.events.record_job(running, "record_erased", Audience::Admin.as_str(), "")?;
        Ok(Completion { tx_time: Some(tx), ..ingestion.erase_record(running, id, writers)? })
    });
    let (tenants, ingestion) = parts();
    runner.handle(kind::ERASE_SOURCE, JOBS_PER_TENANT, move |running| {
        tenants.events.record_job(running, "source_erased", Audience::Admin.as_str(), "")?;
        ingestion.erase_source(running)
    });
}

impl Unary for EraseRecordRequest {
    type Feature = ();

    /// The reply waits for the job, for as long as the deadline allows.
    async fn serve(self, _: &(), call: Call<'_>) -> Result<EraseRecordResponse> {
        let (id, tenant, name) = (Id::parse(&self.id)?, call.tenant().await?, quoted(&self.id));
        let doomed =
            tenant.read_large(move |snapshot, interrupt| describe(snapshot, id, &name, interrupt)).await?;
        if !self.confirm {
            return Err(Error::unconfirmed(format!("this would erase {doomed}, for good")));
        }
        let (clock, hooks) = (call.runtime().clock.clone(), call.tenants.hooks.clone());
        let erase = tenant.enqueue(move |transaction, jobs| {
            let mut eraser = Eraser::begin(transaction.base(), &clock)?;
            let was_stored = eraser.erase(transaction, id)?;
            let erasure = eraser.finish(transaction, &hooks)?;
            let writers = (was_stored && erasure.is_swept).then_some(erasure.sources);
            let job = NewJob::new(kind::ERASE_RECORD, pack(&(id, erasure.tx, writers))?);
            Ok((erasure.tx, jobs.enqueue(transaction, job)?))
        });
        let (tx, job_id) = erase.await?;
        tenant.notify();
        // The erasure stands even if the store now fails to answer.
        let job = tenant.wait_for_job(job_id, call.reply_by()).await.ok().flatten();
        Ok(EraseRecordResponse {
            job_id: job_id.to_string(),
            tx_time: tx.0.cast_unsigned(),
            complete: job.is_some_and(|job| job.state == JobStatus::Succeeded),
        })
    }
}

impl Unary for EraseSourceRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<EraseSourceResponse> {
        let (tenant, Self { source_id, confirm }) = (call.tenant().await?, self);
        let source = tenant.read_small(move |snapshot| Source::with_id(snapshot, &source_id)).await?;
        if !confirm {
            let name = quoted(&source.name.name);
            return Err(Error::unconfirmed(format!(
                "this would erase every version of the source {name}, and all that it wrote, for good"
            )));
        }
        let erase = tenant.enqueue(move |transaction, jobs| {
            Source::get(transaction, source.number)?.begin_erasure(transaction, jobs)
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
