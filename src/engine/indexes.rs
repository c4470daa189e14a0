//! Indexes, and the jobs that build and clear them.

use std::sync::Arc;

use telha_contracts::v1::*;
use telha_contracts::{Audience, Reason};

use super::Engine;
use super::paging::{Page, parse_cursor};
use crate::auth::TenantScope;
use crate::error::{Error, Result, quoted};
use crate::graph::codec::{pack, unpack};
use crate::graph::{Kind, Label};
use crate::jobs::{Completion, NewJob, RunnerBuilder, Running};
use crate::query::index::{self, Definition, build};
use crate::search::{self, Embedder};
use crate::store::Transaction;

const BUILD: &str = "build-index";
pub(super) const CLEAR: &str = "clear-index";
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
        let CreateIndexRequest { label, kind, fields, name, language } = request;
        let kind = self.index_kind(kind, &language)?;
        let name = build::check(&label, &name, &fields, &kind)?;
        if !kind.is_text() && search::built_in_index(&label).is_some_and(|built_in| built_in.name == name) {
            return Err(Error::new(
                Reason::AlreadyExists,
                format!("{} is the name of {label}'s text index", quoted(&name)),
            )
            .guidance("Give this one another name."));
        }
        let space = self.writable_space(scope).await?;
        let (jobs, label_name) = (self.queue.announce(space).await?, label.clone());
        let create = self.store.write(space, move |transaction| -> Result<_> {
            let definition = build::create(transaction, &label_name, &name, &fields, &kind)?;
            if kind.is_embedding() {
                return Ok((Some(Embedder::ensure_job(transaction, &jobs, space)?), definition));
            }
            // Asking again queues a build again, which mends one that failed or was cancelled.
            let job = NewJob::new(BUILD, pack(&(&label_name, definition.id))?);
            Ok((definition.building.map(|_| jobs.enqueue(transaction, job)).transpose()?, definition))
        });
        let (job_id, Definition { name, .. }) = create.await?;
        let index = self
            .list_indexes(scope, ListIndexesRequest { label, ..Default::default() })
            .await?
            .indexes
            .into_iter()
            .find(|index| index.name == name);
        Ok(CreateIndexResponse { index, job_id: job_id.map(|id| id.to_string()).unwrap_or_default() })
    }

    fn index_kind(&self, kind: i32, language: &str) -> Result<index::IndexKind> {
        match IndexKind::try_from(kind).map_err(|_| Error::input(format!("there is no index kind {kind}")))? {
            IndexKind::Text => Ok(index::IndexKind::Text { language: search::check_language(language)? }),
            _ if !language.is_empty() => Err(Error::input("only a text index has a language")),
            IndexKind::Embedding => {
                Ok(index::IndexKind::Embedding { model: self.search.require_embedder()?.model().to_owned() })
            }
            IndexKind::Value | IndexKind::Unspecified => Ok(index::IndexKind::Value),
        }
    }

    pub async fn drop_index(
        &self,
        scope: &TenantScope,
        request: DropIndexRequest,
    ) -> Result<DropIndexResponse> {
        scope.require(&[Audience::Admin])?;
        let request = Arc::new(request);
        let rehearsed = request.clone();
        let space =
            self.space_to_write(scope, move |transaction| remove_definition(transaction, &rehearsed)).await?;
        let jobs = self.queue.announce(space).await?;
        let remove = self.store.write(space, move |transaction| {
            let definition = remove_definition(transaction, &request)?;
            search::forget_index(transaction, &definition)?;
            jobs.enqueue(transaction, NewJob::new(CLEAR, pack(&definition.id)?))
        });
        remove.await.map(|_| DropIndexResponse {})
    }

    pub async fn list_indexes(
        &self,
        scope: &TenantScope,
        request: ListIndexesRequest,
    ) -> Result<ListIndexesResponse> {
        scope.require(&[Audience::App, Audience::Admin])?;
        let parse = |cursor: &str| {
            cursor
                .split_once(':')
                .and_then(|(id, label)| Some((label.to_owned(), id.parse().ok()?)))
                .ok_or(())
        };
        let after: Option<(String, u64)> = parse_cursor(request.cursor.as_deref(), parse)?;
        if !request.label.is_empty() {
            Label::check_name("label", &request.label)?;
        }
        let list = self.read(self.readable_space(scope).await?, false, move |context| {
            let mut page = Page::new(request.limit)?;
            let first = after.as_ref().map_or("", |(label, _)| label).max(&request.label);
            'labels: for label in Label::list_from(context.reader.snapshot, Kind::Record, first) {
                let (name, label) = context.spend(1).and(label)?;
                if !request.label.is_empty() && name != request.label {
                    break;
                }
                let mut definitions = search::definitions(&name, &label)?;
                definitions
                    .retain(|one| after.as_ref().is_none_or(|(last, id)| (&name, one.id) > (last, *id)));
                definitions.sort_unstable_by_key(|definition| definition.id);
                for definition in definitions {
                    let pending = build::pending(&context.reader, &label, &definition, context.interrupt)?;
                    let cursor = format!("{}:{name}", definition.id);
                    if !page.offer(Some(listed(&name, definition, pending)), || cursor) {
                        break 'labels;
                    }
                }
            }
            Ok(ListIndexesResponse { indexes: page.items, next_cursor: page.next_cursor })
        });
        list.await
    }
}

fn listed(label: &str, Definition { name, fields, kind, building, .. }: Definition, pending: u64) -> Index {
    let (kind, language) = match kind {
        index::IndexKind::Value => (IndexKind::Value, String::new()),
        index::IndexKind::Text { language } => (IndexKind::Text, language),
        index::IndexKind::Embedding { .. } => (IndexKind::Embedding, String::new()),
    };
    let ready = building.is_none() && pending == 0;
    Index { label: label.to_owned(), kind: kind.into(), fields, name, ready, pending, language }
}

fn remove_definition(
    transaction: &mut Transaction<'_>,
    DropIndexRequest { label, name }: &DropIndexRequest,
) -> Result<Definition> {
    let is_built_in = search::built_in_index(label).is_some_and(|built_in| built_in.name == *name);
    build::remove(transaction, label, name).map_err(|error| match error.reason() {
        Reason::NotFound if is_built_in => Error::new(Reason::StateConflict, "that index is built in")
            .guidance(
                "It costs nothing until it is searched. Creating a text index on the label replaces it.",
            ),
        _ => error,
    })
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
    while !running.write(move |transaction, _| search::clear_embeddings(transaction, id))? {}
    Ok(Completion::default())
}
