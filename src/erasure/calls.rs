//! The two calls. Without `confirm`, each only says what would go.

use telha_contracts::v1::{EraseRecordRequest, EraseRecordResponse, EraseSourceRequest, EraseSourceResponse};

use super::{record, source};
use crate::error::{Error, Result, quoted};
use crate::graph::Id;
use crate::ingest::source::Source;
use crate::jobs::JobStatus;
use crate::tenants::{Call, Unary};

impl Unary for EraseRecordRequest {
    type Feature = ();

    /// The reply waits for the job, for as long as the deadline allows.
    async fn serve(self, _: &(), call: Call<'_>) -> Result<EraseRecordResponse> {
        let (id, tenant, name) = (Id::parse(&self.id)?, call.tenant().await?, quoted(&self.id));
        let space = tenant.space();
        let doomed = tenant
            .read_large(move |snapshot, interrupt| record::describe(snapshot, space, id, &name, interrupt))
            .await?;
        if !self.confirm {
            return Err(Error::unconfirmed(format!("this would erase {doomed}, for good")));
        }
        let (clock, hooks) = (call.runtime().clock.clone(), call.tenants.hooks.clone());
        let erase =
            tenant.enqueue(move |transaction, jobs| record::begin(transaction, jobs, &clock, &hooks, id));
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
        let erase = tenant.enqueue(move |transaction, jobs| source::begin(transaction, jobs, source.number));
        Ok(EraseSourceResponse { job_id: erase.await?.to_string() })
    }
}
