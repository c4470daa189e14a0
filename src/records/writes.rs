//! The calls that write records and relationships. Each is one commit, made by [`write`].

use std::sync::Arc;

use telha_contracts::v1::*;
use telha_contracts::{Reason, Rpc};

use super::inputs::Inputs;
use super::{Records, stops};
use crate::error::Result;
use crate::graph::{
    Coordinate, Creation, Id, Idempotency, Known, Outcome, Update, Writes, not_found, passed_policies,
};
use crate::query;
use crate::store::Transaction;
use crate::tenants::{Call, TenantHandle, Unary};
use crate::time::{SourceTime, TxTime, ValidTime, to_wire};

/// Checking a smaller request costs less than changing threads for it.
const CHECKED_IN_PLACE_BYTES: usize = 16 << 10;
/// Under an idempotency key, a commit whose outcome is unknown can simply be made again.
const KEYED_ATTEMPTS: usize = 3;

impl Unary for CreateRecordsRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<CreateRecordsResponse> {
        let (.., outcome) = write(records, call, self, |request| {
            (Inputs { records: &request.records, ..Inputs::default() }, &request.idempotency_key)
        })
        .await?;
        Ok(CreateRecordsResponse {
            ids: texts(&outcome.record_ids),
            tx_time: to_wire(outcome.tx.0).0,
            relationship_ids: texts(&outcome.relationship_ids),
        })
    }
}

impl Unary for UpdateRecordRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<UpdateRecordResponse> {
        let (tenant, writes, outcome) = write(records, call, self, |request| {
            let updates = std::slice::from_ref(request);
            (Inputs { updates, is_single: true, ..Inputs::default() }, &request.idempotency_key)
        })
        .await?;
        // Read back, since the outcome that a retry gets holds no content.
        let (id, at) = update_shows(&writes, &outcome, 0);
        let record = records.read(&tenant, true, move |context| query::record_at(context, id, at)).await?;
        let record = Some(record.ok_or_else(|| not_found(id))?);
        Ok(UpdateRecordResponse { record, stops: stops::name(&writes, &outcome) })
    }
}

impl Unary for DeleteRecordRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<DeleteRecordResponse> {
        let (.., outcome) = write(records, call, self, |request| {
            let deletes = std::slice::from_ref(request);
            (Inputs { deletes, is_single: true, ..Inputs::default() }, &request.idempotency_key)
        })
        .await?;
        Ok(DeleteRecordResponse { tx_time: to_wire(outcome.tx.0).0 })
    }
}

impl Unary for BatchWriteRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<BatchWriteResponse> {
        let return_written = self.return_written;
        let (tenant, writes, outcome) = write(records, call, self, |request| {
            let Self { records, updates, relationships, deletes, expect, idempotency_key, .. } = request;
            (Inputs { records, updates, relationships, deletes, expect, is_single: false }, idempotency_key)
        })
        .await?;
        let mut written = None;
        if return_written {
            let lists = [
                creations_show(&writes.records, &outcome.record_ids, outcome.tx)?,
                Vec::from_iter((0..writes.updates.len()).map(|index| update_shows(&writes, &outcome, index))),
                creations_show(&writes.relationships, &outcome.relationship_ids, outcome.tx)?,
            ];
            written = Some(
                Box::pin(records.read(&tenant, true, move |context| query::written(context, &lists))).await?,
            );
        }
        Ok(BatchWriteResponse {
            record_ids: texts(&outcome.record_ids),
            relationship_ids: texts(&outcome.relationship_ids),
            tx_time: to_wire(outcome.tx.0).0,
            stops: stops::name(&writes, &outcome),
            written,
        })
    }
}

/// A request that says who makes it, and why.
trait Attributed {
    fn actor_and_reason(&self) -> (&str, &str);
}

macro_rules! attributed {
    ($($request:ty),+) => {$(
        impl Attributed for $request {
            fn actor_and_reason(&self) -> (&str, &str) {
                (&self.actor, &self.reason)
            }
        }
    )+};
}

attributed!(CreateRecordsRequest, UpdateRecordRequest, DeleteRecordRequest, BatchWriteRequest);

/// Checks the request, commits it in the tenant's lane, and returns once that is durable. `parts` gives a request's
/// writes and its idempotency key.
async fn write<R: Rpc + Attributed>(
    records: &Records,
    call: Call<'_>,
    request: R,
    parts: fn(&R) -> (Inputs<'_>, &String),
) -> Result<(TenantHandle, Arc<Writes>, Outcome)> {
    let request_bytes = request.encoded_len();
    let (actor, reason) = request.actor_and_reason();
    let attribution = call.attribution(actor, reason)?;
    let check = move || -> Result<_> {
        let (inputs, key) = parts(&request);
        let mut writes = inputs.check()?;
        writes.attribution = attribution;
        writes.idempotency = Idempotency::new(key, R::METHOD.name, &request);
        Ok((writes, request))
    };
    let (writes, request) = if request_bytes <= CHECKED_IN_PLACE_BYTES {
        check()?
    } else {
        let tenant = call.tenant().await?;
        let (space, store) = (tenant.space(), call.tenants.store.clone());
        let hooks =
            call.tenants.recent.has_policies(call.scope()?.tenant()).then(|| call.tenants.hooks.clone());
        let check = move |_: &_| {
            let (mut writes, request) = check()?;
            if let Some(hooks) = hooks {
                let bodies = writes.records.iter().map(|creation| &creation.draft.body[..]);
                writes.passed = passed_policies(&*store.snapshot(space)?, &hooks, bodies).unwrap_or_default();
            }
            Ok((writes, request))
        };
        tenant.run(check).await?
    };
    let writes = Arc::new(writes);
    let commit = || {
        let (writes, clock, hooks) =
            (writes.clone(), call.runtime().clock.clone(), call.tenants.hooks.clone());
        move |transaction: &mut Transaction<'_>| writes.commit(transaction, &clock, &hooks)
    };
    let name_ids = |error| parts(&request).0.name_ids(error);
    let mut tenant = call.tenant().await?;
    if tenant.is_new() {
        Box::pin(tenant.rehearse(commit())).await.map_err(name_ids)?;
        tenant = Box::pin(call.tenant_to_write()).await?;
    }

    let mut attempts_left = if writes.idempotency.is_some() { KEYED_ATTEMPTS } else { 1 };
    loop {
        attempts_left -= 1;
        let committed = match tenant.write_sized(request_bytes, commit()).await.transpose() {
            Some(committed) => committed,
            None => Box::pin(call.tenants.staging().commit(tenant.space(), &writes)).await,
        };
        match committed {
            Err(error) if error.reason() == Reason::StoreUnavailable && attempts_left > 0 => {}
            Err(error) => return Err(name_ids(error)),
            Ok(outcome) => {
                records.search.embedder().inspect(|embedder| embedder.note_write(tenant.space()));
                return Ok((tenant, writes, outcome));
            }
        }
    }
}

/// Where to read an update back.
fn update_shows(writes: &Writes, outcome: &Outcome, index: usize) -> (Id, Coordinate) {
    let Update { id, source_time, .. } = writes.updates[index].0;
    let known = Known { tx: outcome.tx, source: source_time.unwrap_or(SourceTime::MAX) };
    (id, Coordinate { valid: outcome.updated.shows_at(index, outcome.tx), known })
}

/// `ids` are the outcome's, since a retry has made up others.
fn creations_show(creations: &[Creation], ids: &[Id], tx: TxTime) -> Result<Vec<(Id, Coordinate)>> {
    let shows = |(Creation { draft, .. }, id): (&Creation, &Id)| {
        let span = draft.validity.at_commit(tx)?;
        let valid = Some(ValidTime(tx.0)).filter(|now| span.contains(*now)).unwrap_or(span.start);
        Ok((
            *id,
            Coordinate { valid, known: Known { tx, source: draft.source_time.unwrap_or(SourceTime::MAX) } },
        ))
    };
    creations.iter().zip(ids).map(shows).collect()
}

fn texts(ids: &[Id]) -> Vec<String> {
    ids.iter().map(|id| id.text()).collect()
}
