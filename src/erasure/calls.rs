//! The calls. Without `confirm`, each only says what would go.

use telha_contracts::v1::*;
use telha_contracts::{Audience, Reason};

use super::{record, source};
use crate::error::{Error, Result, quoted};
use crate::graph::{Id, Reader, State, erase_reasons};
use crate::ingest::source::Source;
use crate::jobs::JobStatus;
use crate::tenants::{Call, Unary, events};
use crate::time::{self, TxTime};

impl Unary for EraseRecordRequest {
    type Feature = ();

    /// The reply waits for the job, for as long as the deadline allows.
    async fn serve(self, _: &(), call: Call<'_>) -> Result<EraseRecordResponse> {
        let (id, tenant, name) = (Id::parse(&self.id)?, call.tenant().await?, quoted(&self.id));
        let (space, attribution) = (tenant.space(), call.attribution(&self.actor, "")?);
        let doomed = tenant
            .read_large(move |snapshot, interrupt| record::describe(snapshot, space, id, &name, interrupt))
            .await?;
        if !self.confirm {
            return Err(Error::unconfirmed(format!("this would erase {doomed}, for good")));
        }
        let (clock, hooks) = (call.runtime().clock.clone(), call.tenants.hooks.clone());
        let erase = tenant.enqueue(move |transaction, jobs| {
            record::begin(transaction, jobs, &clock, &hooks, id, &attribution)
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
        let (tenant, Self { source_id, confirm, actor }) = (call.tenant().await?, self);
        let attribution = call.attribution(&actor, "")?;
        let source = tenant.read_small(move |snapshot| Source::with_id(snapshot, &source_id)).await?;
        if !confirm {
            let name = quoted(&source.name.name);
            return Err(Error::unconfirmed(format!(
                "this would erase every version of the source {name}, and all that it wrote, for good"
            )));
        }
        let erase = tenant.enqueue(move |transaction, jobs| {
            let job = source::begin(transaction, jobs, source.number)?;
            jobs.attribute(transaction, job, &attribution).map(|()| job)
        });
        Ok(EraseSourceResponse { job_id: erase.await?.to_string() })
    }
}

impl Unary for EraseReasonRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<EraseReasonResponse> {
        let (tenant, tx) = (call.tenant().await?, TxTime(time::from_wire(self.tx_time, 0)?));
        let found = tenant.read_small(move |snapshot| Reader::new(snapshot).attributions([tx])).await?;
        let when = time::format_micros(tx.0);
        if found.iter().all(|attribution| attribution.reason.is_empty()) {
            return Err(Error::new(Reason::NotFound, format!("no commit at {when} has a reason"))
                .guidance("`telha log` gives each commit's exact time."));
        }
        if !self.confirm {
            return Err(Error::unconfirmed(format!("this would erase the reason given at {when}, for good")));
        }
        let event =
            events::detailed("reason_erased", Some(call.scope()?.tenant()), Audience::Admin.as_str(), "");
        // First, so that no crash leaves an erasure unrecorded.
        call.tenants.events.record(event).await?;
        let erase = tenant.write(move |transaction| {
            State::read(transaction)?;
            erase_reasons(transaction, [tx])
        });
        erase.await.map(|()| EraseReasonResponse {})
    }
}
