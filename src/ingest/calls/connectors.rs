//! Connectors: a chain of `sync:<name>` jobs, each of which may push and remove sources.
//!
//! The chain is a lane that holds one job at a time. Completing that job queues its successor in the
//! same commit, so a chain neither forks nor breaks.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use telha_contracts::token::canonical_id;
use telha_contracts::v1::{
    PushSourceRequest, PushSourceResponse, RemoveSourceRequest, RemoveSourceResponse, RunConnectorRequest,
    RunConnectorResponse,
};

use super::leases::{claim, held_job};
use super::unpacking::unpacked;
use super::uploads::{checked_content, empty_upload, later_content, load, upload};
use crate::error::{Error, Result};
use crate::ingest::Ingestion;
use crate::ingest::memory::{Asked, Load};
use crate::ingest::source::{Source, SourceName};
use crate::ingest::submission::SyncResult;
use crate::jobs::{Claim, Completion, Job, JobStatus, NewJob, Trade, lane_jobs};
use crate::json::canonicalize;
use crate::limits;
use crate::tenants::{Call, ClientStream, Requests, TenantHandle, Unary};

fn window(kind: &str, payload: Vec<u8>) -> NewJob {
    NewJob { lane: Some(kind.to_owned()), ..NewJob::new(kind, payload) }
}

impl Unary for RunConnectorRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<RunConnectorResponse> {
        let name =
            canonical_id(&self.name, "connector's name").map_err(|error| Error::input(error.to_string()))?;
        let kind = Trade::Sync.kind(&name);
        let check = move |_: &_| match self.payload_json.as_slice() {
            [] => Ok(b"{}".to_vec()),
            json => canonicalize(json, "the payload", limits::SYNC_PAYLOAD_BYTES),
        };
        let payload = call.tenant().await?.run(check).await?;
        let tenant = call.tenant_to_write().await?;
        let space = tenant.space();
        let write = tenant.enqueue(move |transaction, jobs| {
            let running = lane_jobs(transaction, space, &kind)?.first().copied();
            let job =
                running.map_or_else(|| jobs.enqueue(transaction, window(&kind, payload.clone())), Ok)?;
            Ok(RunConnectorResponse { job_id: job.to_string(), already_running: running.is_some() })
        });
        write.await
    }
}

/// Completes a `sync:` job and queues the next.
pub(super) async fn complete_window(tenant: &TenantHandle, claim: Claim, json: Vec<u8>) -> Result<()> {
    let parse = move |_: &_| Ok((SyncResult::parse(&json)?, Sha256::digest(&json).to_vec()));
    let (result, digest) = tenant.run(parse).await?;
    let stats_json = serde_json::to_vec(&result.stats).map_err(Error::internal)?;
    let write = tenant.change_jobs(move |transaction, jobs| {
        let mut job = Job::get(transaction, claim.job)?;
        if job.state == JobStatus::Succeeded
            && claim.matches(&job.worker, job.generation)
            && job.progress == digest
        {
            return Ok(());
        }
        if !claim.holds(&job, jobs.now_micros()) {
            return Err(claim.conflict());
        }
        // A week of finished windows would otherwise hold a copy each of the connector's state.
        (job.payload, job.progress) = (Vec::new(), digest.clone());
        jobs.complete(transaction, &mut job, Completion { stats_json: stats_json.clone(), tx_time: None })?;
        if let Some(payload) = &result.next_payload {
            let delay_micros = i64::from(result.delay_seconds) * 1_000_000;
            jobs.enqueue(transaction, NewJob { delay_micros, ..window(&job.kind, payload.clone()) })?;
        }
        Ok(())
    });
    write.await
}

impl ClientStream for PushSourceRequest {
    type Feature = Arc<Ingestion>;

    async fn serve(
        mut requests: Requests<'_, Self>,
        ingestion: &Arc<Ingestion>,
        call: Call<'_>,
    ) -> Result<PushSourceResponse> {
        let first = requests.try_next().await?.ok_or_else(empty_upload)?;
        let (tenant, claim) = claim(call, &first.job_id, first.lease_generation).await?;
        held_job(call, &tenant, &claim).await?;
        let name = SourceName::new(first.source_name, &claim.worker)?;
        let asked =
            Asked { name, file_name: String::new(), format: first.format, options_json: first.options_json };
        let Load { name, reading, is_dry_run, .. } = load(ingestion, call, &tenant, asked).await?;
        if is_dry_run {
            return Err(Error::input("a connector cannot make a dry run").under("dryRun"));
        }
        let rest = requests.map(|request| {
            let mut request = request?;
            later_content(std::mem::take(&mut request.content), &Self { lease_generation: None, ..request })
        });
        let pieces = checked_content(first.size_bytes, first.content, rest)?.boxed();
        let pieces = unpacked(&tenant, &reading.format, pieces).await?;
        let added =
            upload(ingestion, &tenant, name, reading, Some(claim), call.attribution("", "")?, pieces).await?;
        Ok(PushSourceResponse {
            job_id: added.job.to_string(),
            source_id: added.source_id.text(),
            unchanged: added.unchanged,
            source_version: added.id.version,
        })
    }
}

impl Unary for RemoveSourceRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<RemoveSourceResponse> {
        let (tenant, claim) = claim(call, &self.job_id, self.lease_generation).await?;
        held_job(call, &tenant, &claim).await?;
        let name = SourceName::new(self.source_name, &claim.worker)?;
        let attribution = call.attribution("", "")?;
        let write = tenant.change_jobs(move |transaction, jobs| {
            jobs.verify(transaction, &claim)?;
            let Some(mut source) = Source::named(transaction, &name)? else { return Ok(None) };
            let added = source.add_deletion(transaction, jobs)?;
            jobs.attribute(transaction, added.job, &attribution).map(|()| Some(added))
        });
        Ok(RemoveSourceResponse {
            job_id: write.await?.map(|added| added.job.to_string()).unwrap_or_default(),
        })
    }
}
