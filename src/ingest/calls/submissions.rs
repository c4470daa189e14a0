//! Taking a worker's result: a batch of what it parsed, the end of a connector's window, or a failure.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use telha_contracts::v1::{IngestionResult, SubmitResponse};
use telha_contracts::{Audience, Reason};

use super::connectors::complete_window;
use super::leases::{claim, claimed_job};
use super::uploads::INLINE_BYTES;
use crate::error::{Error, Result};
use crate::ingest::Ingestion;
use crate::ingest::accept::{Prepared, Receipt};
use crate::ingest::submission::Submission;
use crate::interrupt::Interrupt;
use crate::jobs::{Claim, Job};
use crate::tenants::{Call, TenantHandle, Unary};

/// A submission and the digest of the bytes that it came as.
type Parsed = Arc<(Submission, [u8; 32])>;

fn parse(json: &[u8]) -> Result<Parsed> {
    Ok(Arc::new((Submission::parse(json)?, Sha256::digest(json).into())))
}

impl Unary for IngestionResult {
    type Feature = Arc<Ingestion>;

    /// After a final submission, the reply waits for its publication, for as long as the deadline allows.
    async fn serve(self, ingestion: &Arc<Ingestion>, call: Call<'_>) -> Result<SubmitResponse> {
        let (tenant, claim) = claim(call, &self.job_id, self.lease_generation).await?;
        let job = claimed_job(call, &tenant, &claim).await?;
        let receipt = match call.caller()?.audience() {
            Audience::Clarify => {
                let error = Error::new(Reason::SubmissionInvalid, "a clarification takes no submission");
                return Err(
                    error.guidance("Report an answer, or that there was none, with SubmitClarification.")
                );
            }
            _ if !self.success => report_failure(&tenant, claim, self).await.map(|()| Receipt::default())?,
            Audience::Connector => {
                complete_window(&tenant, claim, self.result_json).await.map(|()| Receipt::default())?
            }
            _ => {
                let id = job.id;
                let receipt = accept(ingestion, call, &tenant, job, claim, self.result_json).await?;
                if receipt.is_publishing {
                    // It is accepted even if the store now fails to answer.
                    let _ = tenant.wait_for_job(id, call.reply_by()).await;
                }
                receipt
            }
        };
        Ok(SubmitResponse {
            accepted: true,
            node_ids: receipt.node_ids.into_iter().map(|id| id.text()).collect(),
            lease_deadline: receipt.lease_deadline_micros.map_or(0, i64::cast_unsigned),
        })
    }
}

async fn report_failure(tenant: &TenantHandle, claim: Claim, result: IngestionResult) -> Result<()> {
    let IngestionResult { failure_reason, permanent, .. } = result;
    let write = tenant.change_jobs(move |transaction, jobs| {
        let mut job = jobs.verify(transaction, &claim)?;
        let reason = if failure_reason.is_empty() { "the worker gave no reason" } else { &failure_reason };
        jobs.fail(transaction, &mut job, reason, permanent)
    });
    write.await
}

async fn accept(
    ingestion: &Arc<Ingestion>,
    call: Call<'_>,
    tenant: &TenantHandle,
    job: Job,
    claim: Claim,
    json: Vec<u8>,
) -> Result<Receipt> {
    let is_short = json.len() <= INLINE_BYTES;
    let parsed = if is_short { parse(&json)? } else { tenant.run(move |_| parse(&json)).await? };
    // A later submission may have to read what the earlier ones left.
    let is_quick = is_short && parsed.0.seq == 0 && call.tenants.store.is_local();
    let prepare = |job: Job| {
        let (ingestion, claim, parsed) = (ingestion.clone(), claim.clone(), parsed.clone());
        let prepare =
            move |interrupt: &Interrupt| ingestion.prepare(&job, claim, &parsed.0, Some(parsed.1), interrupt);
        async move { if is_quick { prepare(&Interrupt::default()) } else { tenant.run(prepare).await } }
    };
    let conflict = match ingestion.commit(prepare(job).await?).await {
        Err(error) if matches!(error.reason(), Reason::LeaseConflict | Reason::SequenceConflict) => error,
        outcome => return outcome,
    };
    // A worker that timed out can race its own first try, and is then owed the reply to that.
    let again = prepare(claimed_job(call, tenant, &claim).await?).await;
    again.ok().and_then(Prepared::into_replay).ok_or(conflict)
}
