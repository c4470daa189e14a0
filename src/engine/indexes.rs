//! Value indexes, and the jobs that build and clear them.

use telha_contracts::Audience;
use telha_contracts::v1::*;

use super::Engine;
use crate::auth::TenantScope;
use crate::error::{Error, Result};
use crate::graph::codec::{pack, unpack};
use crate::jobs::{Completion, NewJob, RunnerBuilder, Running};
use crate::query::index::{Definition, build};

const BUILD: &str = "build-index";
const CLEAR: &str = "clear-index";
const JOBS_PER_TENANT: usize = 1;

impl Engine {
    pub(super) fn register_index_work(runner: &mut RunnerBuilder) {
        runner.handle(BUILD, JOBS_PER_TENANT, build_index);
        runner.handle(CLEAR, JOBS_PER_TENANT, clear_index);
    }

    pub async fn create_index(
        &self,
        scope: &TenantScope,
        request: CreateIndexRequest,
    ) -> Result<CreateIndexResponse> {
        scope.require(&[Audience::Admin])?;
        let CreateIndexRequest { label, kind, fields, name } = request;
        IndexKind::try_from(kind).map_err(|_| Error::input(format!("there is no index kind {kind}")))?;
        let name = build::check(&label, &name, &fields)?;
        let space = self.writable_space(scope).await?;
        let (jobs, label_name) = (self.queue.announce(space).await?, label.clone());
        let create = self.store.write(space, move |transaction| -> Result<_> {
            let definition = build::create(transaction, &label_name, &name, &fields)?;
            // Asking again queues a build again, which mends one that failed or was cancelled.
            let job = NewJob::new(BUILD, pack(&(&label_name, definition.id))?);
            Ok((definition.building.map(|_| jobs.enqueue(transaction, job)).transpose()?, definition))
        });
        let (job_id, Definition { name, .. }) = create.await?;
        let index = self
            .list_indexes(scope, ListIndexesRequest { label })
            .await?
            .indexes
            .into_iter()
            .find(|index| index.name == name);
        Ok(CreateIndexResponse { index, job_id: job_id.map(|id| id.to_string()).unwrap_or_default() })
    }

    pub async fn drop_index(
        &self,
        scope: &TenantScope,
        request: DropIndexRequest,
    ) -> Result<DropIndexResponse> {
        scope.require(&[Audience::Admin])?;
        let space = self.writable_space(scope).await?;
        let jobs = self.queue.announce(space).await?;
        let remove = self.store.write(space, move |transaction| {
            let id = build::remove(transaction, &request.label, &request.name)?;
            jobs.enqueue(transaction, NewJob::new(CLEAR, pack(&id)?))
        });
        remove.await.map(|_| DropIndexResponse {})
    }

    pub async fn list_indexes(
        &self,
        scope: &TenantScope,
        request: ListIndexesRequest,
    ) -> Result<ListIndexesResponse> {
        scope.require(&[Audience::App, Audience::Admin])?;
        let list = self.read(self.readable_space(scope).await?, false, move |context| {
            let mut indexes = Vec::new();
            for (label_name, label) in build::labels(&context.reader, &request.label)? {
                for definition in Definition::all_of(&label)? {
                    indexes.push(Index {
                        label: label_name.clone(),
                        kind: IndexKind::Value.into(),
                        ready: definition.building.is_none(),
                        pending: build::pending(&context.reader, &label, &definition, context.interrupt)?,
                        fields: definition.fields,
                        name: definition.name,
                    });
                }
            }
            Ok(ListIndexesResponse { indexes })
        });
        list.await
    }
}

/// The definition holds the progress, so a build goes on from where any earlier one stopped.
fn build_index(running: &Running) -> Result<Completion> {
    loop {
        let (label, id): (String, u64) = unpack(&running.job.payload)?;
        if running.write(move |transaction, _| build::step(transaction, &label, id))? {
            return Ok(Completion::default());
        }
        running.interrupt.check()?;
    }
}

fn clear_index(running: &Running) -> Result<Completion> {
    let (id, mut next): (u64, _) = (unpack(&running.job.payload)?, Some(Vec::new()));
    while let Some(after) = next {
        running.interrupt.check()?;
        next = running.write(move |transaction, _| build::clear_step(transaction, id, &after))?;
    }
    Ok(Completion::default())
}
