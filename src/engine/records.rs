//! Direct writes of records and relationships.

use std::sync::Arc;

use telha_contracts::v1::*;
use telha_contracts::{Audience, Reason, Rpc};

use super::Engine;
use super::inputs::Inputs;
use super::tenants::EMPTY_SPACE;
use crate::auth::TenantScope;
use crate::error::Result;
use crate::graph::{Coordinate, Id, Idempotency, Known, Outcome, not_found};
use crate::query;
use crate::store::{Space, Transaction};
use crate::time::to_wire;

/// Checking a smaller request costs less than changing threads for it.
const CHECKED_IN_PLACE_BYTES: usize = 16 << 10;
/// Under an idempotency key, a commit whose outcome is unknown can simply be made again.
const KEYED_ATTEMPTS: usize = 3;

impl Engine {
    pub async fn create_records(
        &self,
        scope: &TenantScope,
        request: CreateRecordsRequest,
    ) -> Result<CreateRecordsResponse> {
        let (_, outcome) = self
            .write(scope, request, |request| {
                (Inputs { records: &request.records, ..Inputs::default() }, &request.idempotency_key)
            })
            .await?;
        Ok(CreateRecordsResponse {
            ids: texts(&outcome.record_ids),
            tx_time: to_wire(outcome.tx.0).0,
            relationship_ids: texts(&outcome.relationship_ids),
        })
    }

    pub async fn update_record(
        &self,
        scope: &TenantScope,
        request: UpdateRecordRequest,
    ) -> Result<UpdateRecordResponse> {
        let id = Id::parse(&request.id);
        let (space, outcome) = self
            .write(scope, request, |request| {
                (
                    Inputs { updates: std::slice::from_ref(request), is_single: true, ..Inputs::default() },
                    &request.idempotency_key,
                )
            })
            .await?;
        // Read back, since the outcome that a retry gets holds no content.
        let (id, at) = (id?, Coordinate { valid: outcome.updated_at, known: Known::at(outcome.tx) });
        let record = self.read(space, true, move |context| query::record_at(context, id, at)).await?;
        Ok(UpdateRecordResponse { record: Some(record.ok_or_else(|| not_found(id))?) })
    }

    pub async fn delete_record(
        &self,
        scope: &TenantScope,
        request: DeleteRecordRequest,
    ) -> Result<DeleteRecordResponse> {
        let (_, outcome) = self
            .write(scope, request, |request| {
                (
                    Inputs { deletes: std::slice::from_ref(request), is_single: true, ..Inputs::default() },
                    &request.idempotency_key,
                )
            })
            .await?;
        Ok(DeleteRecordResponse { tx_time: to_wire(outcome.tx.0).0 })
    }

    pub async fn batch_write(
        &self,
        scope: &TenantScope,
        request: BatchWriteRequest,
    ) -> Result<BatchWriteResponse> {
        let (_, outcome) = self
            .write(
                scope,
                request,
                |BatchWriteRequest { records, updates, relationships, deletes, idempotency_key }| {
                    (Inputs { records, updates, relationships, deletes, is_single: false }, idempotency_key)
                },
            )
            .await?;
        Ok(BatchWriteResponse {
            record_ids: texts(&outcome.record_ids),
            relationship_ids: texts(&outcome.relationship_ids),
            tx_time: to_wire(outcome.tx.0).0,
        })
    }

    /// `parts` gives a request's writes and its idempotency key.
    async fn write<R: Rpc>(
        &self,
        scope: &TenantScope,
        request: R,
        parts: fn(&R) -> (Inputs<'_>, &String),
    ) -> Result<(Space, Outcome)> {
        scope.require(if self.settings.mcp.allow_writes {
            &[Audience::App, Audience::Mcp]
        } else {
            &[Audience::App]
        })?;
        let is_small = request.encoded_len() <= CHECKED_IN_PLACE_BYTES;
        let check = move || -> Result<_> {
            let (inputs, key) = parts(&request);
            let mut writes = inputs.check()?;
            writes.idempotency = Idempotency::new(key, R::METHOD.name, &request);
            Ok((writes, request))
        };
        let (writes, request) = if is_small {
            check()?
        } else {
            let (space, store) = (self.readable_space(scope).await?, self.store.clone());
            let policies = self.callers.has_policies(scope.tenant()).then(|| self.policies.clone());
            let check = move |_: &_| {
                let (mut writes, request) = check()?;
                if let Some(policies) = policies {
                    writes.passed = policies.passed_by(&*store.snapshot(space)?, &writes)?;
                }
                Ok((writes, request))
            };
            self.pool.run(space, check).await?
        };
        let writes = Arc::new(writes);
        let commit = || {
            let (writes, clock, hooks) = (writes.clone(), self.clock.clone(), self.hooks.clone());
            move |transaction: &mut Transaction<'_>| writes.commit(transaction, &clock, &hooks)
        };
        let space = match self.readable_space(scope).await? {
            EMPTY_SPACE => Box::pin(self.space_to_write(scope, commit())).await,
            space => Ok(space),
        };
        let space = space.map_err(|error| parts(&request).0.name_ids(error))?;

        let mut attempts_left = if writes.idempotency.is_some() { KEYED_ATTEMPTS } else { 1 };
        loop {
            attempts_left -= 1;
            match self.store.write(space, commit()).await {
                Err(error) if error.reason() == Reason::StoreUnavailable && attempts_left > 0 => {}
                Err(error) => return Err(parts(&request).0.name_ids(error)),
                Ok(outcome) => {
                    self.search.embedder().inspect(|embedder| embedder.note_write(space));
                    return Ok((space, outcome));
                }
            }
        }
    }
}

fn texts(ids: &[Id]) -> Vec<String> {
    ids.iter().map(|id| id.text()).collect()
}
