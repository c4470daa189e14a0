//! Connectors: a chain of `sync:<name>` jobs, each of which may push and remove sources.
//!
//! The chain is a lane that holds one job at a time. Completing that job queues its successor in the
//! same commit, so a chain neither forks nor breaks.

use std::pin::pin;

use futures_util::{Stream, StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use telha_contracts::Audience;
use telha_contracts::token::canonical_id;
use telha_contracts::v1::{
    PushSourceRequest, PushSourceResponse, RemoveSourceRequest, RemoveSourceResponse, RunConnectorRequest,
    RunConnectorResponse,
};

use super::Engine;
use super::uploads::{checked_content, empty_upload, later_content};
use crate::auth::{Caller, TenantScope};
use crate::error::{Error, Result};
use crate::ingest::source::{Source, SourceName};
use crate::ingest::submission::SyncResult;
use crate::jobs::{Claim, Completion, Job, NewJob, State, lane_jobs};
use crate::json::canonicalize;
use crate::limits;

pub(super) const SYNC_PREFIX: &str = "sync:";

fn window(kind: &str, payload: Vec<u8>) -> NewJob {
    NewJob { lane: Some(kind.to_owned()), ..NewJob::new(kind, payload) }
}

impl Engine {
    pub async fn run_connector(
        &self,
        scope: &TenantScope,
        request: RunConnectorRequest,
    ) -> Result<RunConnectorResponse> {
        scope.require(&[Audience::App])?;
        let name = canonical_id(&request.name, "connector's name")
            .map_err(|error| Error::input(error.to_string()))?;
        let kind = [SYNC_PREFIX, &name].concat();
        let check = move |_: &_| match request.payload_json.as_slice() {
            [] => Ok(b"{}".to_vec()),
            json => canonicalize(json, "the payload", limits::SYNC_PAYLOAD_BYTES),
        };
        let payload = self.pool.run(self.readable_space(scope).await?, check).await?;
        let space = self.writable_space(scope).await?;
        let jobs = self.queue.announce(space).await?;
        let write = self.store.write(space, move |transaction| {
            let running = lane_jobs(transaction, space, &kind)?.first().copied();
            let job =
                running.map_or_else(|| jobs.enqueue(transaction, window(&kind, payload.clone())), Ok)?;
            Ok(RunConnectorResponse { job_id: job.to_string(), already_running: running.is_some() })
        });
        write.await
    }

    /// Completes a `sync:` job and queues the next.
    pub(super) async fn complete_window(&self, claim: Claim, json: Vec<u8>) -> Result<()> {
        let space = claim.job.space;
        let parse = move |_: &_| Ok((SyncResult::parse(&json)?, Sha256::digest(&json).to_vec()));
        let (result, digest) = self.pool.run(space, parse).await?;
        let stats_json = serde_json::to_vec(&result.stats).map_err(Error::internal)?;
        let jobs = self.queue.writer(space);
        let write = self.store.write(space, move |transaction| {
            let mut job = Job::get(transaction, claim.job)?;
            if job.state == State::Succeeded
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
            jobs.complete(
                transaction,
                &mut job,
                Completion { stats_json: stats_json.clone(), tx_time: None },
            )?;
            if let Some(payload) = &result.next_payload {
                let delay_micros = i64::from(result.delay_seconds) * 1_000_000;
                jobs.enqueue(transaction, NewJob { delay_micros, ..window(&job.kind, payload.clone()) })?;
            }
            Ok(())
        });
        write.await
    }

    pub async fn push_source(
        &self,
        caller: &Caller,
        requests: impl Stream<Item = Result<PushSourceRequest>>,
    ) -> Result<PushSourceResponse> {
        caller.require(&[Audience::Connector])?;
        let mut requests = pin!(requests);
        let first = requests.try_next().await?.ok_or_else(empty_upload)?;
        let claim = self.claim(caller, &first.job_id, first.lease_generation).await?;
        let space = self.held_job(caller, &claim).await?.id.space;
        let name = SourceName::new(first.source_name, &claim.worker)?;
        let reading = self.reading(&first.format, &first.options_json)?;
        let rest = requests.map(|request| {
            let mut request = request?;
            later_content(
                std::mem::take(&mut request.content),
                &PushSourceRequest { lease_generation: None, ..request },
            )
        });
        let pieces = checked_content(first.size_bytes, first.content, rest)?;
        let added = self.upload(space, name, reading, Some(claim), pieces).await?;
        Ok(PushSourceResponse {
            job_id: added.job.to_string(),
            source_id: added.source_id.text(),
            unchanged: added.unchanged,
            source_version: added.id.version,
        })
    }

    pub async fn remove_source(
        &self,
        caller: &Caller,
        request: RemoveSourceRequest,
    ) -> Result<RemoveSourceResponse> {
        caller.require(&[Audience::Connector])?;
        let claim = self.claim(caller, &request.job_id, request.lease_generation).await?;
        let space = self.held_job(caller, &claim).await?.id.space;
        let name = SourceName::new(request.source_name, &claim.worker)?;
        let jobs = self.queue.writer(space);
        let write = self.store.write(space, move |transaction| {
            jobs.verify(transaction, &claim)?;
            Source::named(transaction, &name)?
                .map(|mut source| source.add_deletion(transaction, &jobs))
                .transpose()
        });
        Ok(RemoveSourceResponse {
            job_id: write.await?.map(|added| added.job.to_string()).unwrap_or_default(),
        })
    }
}
