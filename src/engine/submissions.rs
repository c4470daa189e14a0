//! Taking a worker's result.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use telha_contracts::v1::{IngestionResult, SubmitResponse};
use telha_contracts::{Audience, Reason};
use tokio::time::Instant;

use super::Engine;
use super::uploads::INLINE_BYTES;
use crate::auth::Caller;
use crate::error::{Error, Result};
use crate::ingest::accept::{Prepared, Receipt};
use crate::ingest::submission::Submission;
use crate::interrupt::Interrupt;
use crate::jobs::{Claim, Job};

/// A submission and the digest of the bytes that it came as.
type Parsed = Arc<(Submission, [u8; 32])>;

fn parse(json: &[u8]) -> Result<Parsed> {
    Ok(Arc::new((Submission::parse(json)?, Sha256::digest(json).into())))
}

impl Engine {
    /// After a final submission, the reply waits for its publication until `reply_by`.
    pub async fn submit_ingestion_result(
        &self,
        caller: &Caller,
        result: IngestionResult,
        reply_by: Instant,
    ) -> Result<SubmitResponse> {
        let claim = self.claim(caller, &result.job_id, result.lease_generation).await?;
        let job = self.fenced_job(caller, &claim).await?;
        let receipt = match caller.audience() {
            Audience::Clarify => {
                let error = Error::new(Reason::SubmissionInvalid, "a clarification takes no submission");
                return Err(
                    error.guidance("Report an answer, or that there was none, with SubmitClarification.")
                );
            }
            _ if !result.success => self.report_failure(claim, result).await.map(|()| Receipt::default())?,
            Audience::Connector => {
                self.complete_window(claim, result.result_json).await.map(|()| Receipt::default())?
            }
            _ => {
                let id = job.id;
                let receipt = self.accept(caller, job, claim, result.result_json).await?;
                if receipt.is_publishing {
                    // It is accepted even if the store now fails to answer.
                    let _ = self.wait_for_job(id, reply_by).await;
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

    async fn report_failure(&self, claim: Claim, result: IngestionResult) -> Result<()> {
        let jobs = self.queue.writer(claim.job.space);
        let IngestionResult { failure_reason, permanent, .. } = result;
        let write = self.store.write(claim.job.space, move |transaction| {
            let mut job = jobs.verify(transaction, &claim)?;
            let reason =
                if failure_reason.is_empty() { "the worker gave no reason" } else { &failure_reason };
            jobs.fail(transaction, &mut job, reason, permanent)
        });
        write.await
    }

    async fn accept(&self, caller: &Caller, job: Job, claim: Claim, json: Vec<u8>) -> Result<Receipt> {
        let is_short = json.len() <= INLINE_BYTES;
        let parsed =
            if is_short { parse(&json)? } else { self.pool.run(job.id.space, move |_| parse(&json)).await? };
        // A later submission may have to read what the earlier ones left.
        let is_quick = is_short && parsed.0.seq == 0 && self.store.is_local();
        let prepared = self.prepare(job, claim.clone(), parsed.clone(), is_quick).await?;
        let conflict = match self.ingestion.commit(prepared).await {
            Err(error) if matches!(error.reason(), Reason::LeaseConflict | Reason::SequenceConflict) => error,
            outcome => return outcome,
        };
        // A worker that timed out can race its own first try, and is then owed the reply to that.
        let again = self.prepare(self.fenced_job(caller, &claim).await?, claim, parsed, is_quick).await;
        again.ok().and_then(Prepared::into_replay).ok_or(conflict)
    }

    async fn prepare(&self, job: Job, claim: Claim, parsed: Parsed, is_quick: bool) -> Result<Prepared> {
        let (space, ingestion) = (job.id.space, self.ingestion.clone());
        let prepare =
            move |interrupt: &Interrupt| ingestion.prepare(&job, claim, &parsed.0, Some(parsed.1), interrupt);
        if is_quick { prepare(&Interrupt::default()) } else { self.pool.run(space, prepare).await }
    }
}
