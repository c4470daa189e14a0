//! Indexes, and the jobs that build and clear them.

use std::sync::Arc;

use telha_contracts::Reason;
use telha_contracts::v1::*;

use crate::clock::Clock;
use crate::error::{Error, Result, quoted};
use crate::graph::codec::{pack, unpack};
use crate::graph::walker::Budget;
use crate::graph::{Kind, Label, Reader};
use crate::jobs::{Completion, NewJob, RunnerBuilder, Running, enqueue_offline};
use crate::paging::Page;
use crate::query::index::{self, Definition, build};
use crate::search::{self, Embedder, Search};
use crate::store::{Space, Transaction};
use crate::tenants::{Call, Unary};

const BUILD: &str = "build-index";
pub const CLEAR_INDEX: &str = "clear-index";
const JOBS_PER_TENANT: usize = 1;

pub fn register_index_work(runner: &mut RunnerBuilder) {
    runner.handle(BUILD, JOBS_PER_TENANT, build_index);
    runner.handle(CLEAR_INDEX, JOBS_PER_TENANT, clear_index);
}

impl Unary for CreateIndexRequest {
    type Feature = Arc<Search>;

    async fn serve(self, search: &Arc<Search>, call: Call<'_>) -> Result<CreateIndexResponse> {
        let Self { label, kind, fields, name, language, unique } = self;
        let kind = index_kind(search, kind, &language)?;
        if unique && !kind.is_value() {
            return Err(Error::input("only a value index can be unique"));
        }
        let name = build::check(&label, &name, &fields, &kind)?;
        if !kind.is_text() && search::built_in_index(&label).is_some_and(|built_in| built_in.name == name) {
            let message = format!("{} is the name of {label}'s text index", quoted(&name));
            return Err(Error::new(Reason::AlreadyExists, message).guidance("Give this one another name."));
        }
        let tenant = call.tenant_to_write().await?;
        let (space, label_name) = (tenant.space(), label.clone());
        let create = tenant.enqueue(move |transaction, jobs| {
            let definition = build::create(transaction, &label_name, &name, &fields, &kind, unique)?;
            if kind.is_embedding() {
                return Ok((Some(Embedder::ensure_job(transaction, jobs, space)?), definition));
            }
            // Asking again queues a build again, which mends one that failed or was cancelled.
            let job = NewJob::new(BUILD, pack(&(&label_name, definition.id))?);
            Ok(((!definition.is_ready()).then(|| jobs.enqueue(transaction, job)).transpose()?, definition))
        });
        let (job_id, created) = create.await?;
        let all = ListIndexesRequest { label: label.clone(), ..Default::default() }.serve(&(), call).await?;
        // Its job may have failed and dropped it already.
        let index = all.indexes.into_iter().find(|index| index.name == created.name);
        let index = index.or_else(|| Some(listed(&label, created, 0)));
        Ok(CreateIndexResponse { index, job_id: job_id.map(|id| id.to_string()).unwrap_or_default() })
    }
}

fn index_kind(search: &Search, kind: i32, language: &str) -> Result<index::IndexKind> {
    match IndexKind::try_from(kind).map_err(|_| Error::input(format!("there is no index kind {kind}")))? {
        IndexKind::Text => Ok(index::IndexKind::Text { language: search::check_language(language)? }),
        _ if !language.is_empty() => Err(Error::input("only a text index has a language")),
        IndexKind::Embedding => {
            Ok(index::IndexKind::Embedding { model: search.require_embedder()?.model().to_owned() })
        }
        IndexKind::Value | IndexKind::Unspecified => Ok(index::IndexKind::Value),
    }
}

impl Unary for DropIndexRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<DropIndexResponse> {
        let tenant = call.tenant().await?;
        if tenant.is_new() {
            // It has no index, so this fails with the right message.
            let request = self.clone();
            tenant.rehearse(move |transaction| remove_definition(transaction, &request)).await?;
        }
        let remove = tenant.enqueue(move |transaction, jobs| {
            let definition = remove_definition(transaction, &self)?;
            search::forget_index(transaction, &definition)?;
            jobs.enqueue(transaction, NewJob::new(CLEAR_INDEX, pack(&definition.id)?))
        });
        remove.await.map(|_| DropIndexResponse {})
    }
}

impl Unary for ListIndexesRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListIndexesResponse> {
        if !self.label.is_empty() {
            Label::check_name("label", &self.label)?;
        }
        let tenant = call.tenant().await?;
        let (mut page, after): (_, Option<(String, u64)>) =
            Page::begin::<Self>(tenant.space(), self.limit, self.cursor.as_deref())?;
        let list = tenant.read_large(move |snapshot, interrupt| {
            let reader = Reader::new(snapshot);
            let first = after.as_ref().map_or("", |(label, _)| label).max(&self.label);
            'labels: for label in Label::list_from(snapshot, Kind::Record, first) {
                let (name, label) = interrupt.check().and(label)?;
                if !self.label.is_empty() && name != self.label {
                    break;
                }
                let mut definitions = search::definitions(&name, &label)?;
                definitions
                    .retain(|one| after.as_ref().is_none_or(|(last, id)| (&name, one.id) > (last, *id)));
                definitions.sort_unstable_by_key(|definition| definition.id);
                for definition in definitions {
                    let pending = build::pending(&reader, &label, &definition, interrupt)?;
                    let place = (name.clone(), definition.id);
                    if !page.offer(Some(listed(&name, definition, pending)), place)? {
                        break 'labels;
                    }
                }
            }
            Ok(ListIndexesResponse { indexes: page.items, next_cursor: page.next_cursor })
        });
        list.await
    }
}

fn listed(label: &str, definition: Definition, pending: u64) -> Index {
    let ready = definition.is_ready() && pending == 0;
    let Definition { name, fields, kind, is_unique: unique, .. } = definition;
    let (kind, language) = match kind {
        index::IndexKind::Value => (IndexKind::Value, String::new()),
        index::IndexKind::Text { language } => (IndexKind::Text, language),
        index::IndexKind::Embedding { .. } => (IndexKind::Embedding, String::new()),
    };
    Index { label: label.to_owned(), kind: kind.into(), fields, name, ready, pending, language, unique }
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

/// A step of the upgrade: has the indexes that an earlier format made built again, once the tenant is served.
pub fn rebuild_indexes(
    transaction: &mut Transaction<'_>,
    space: Space,
    from: &mut Vec<u8>,
    budget: &mut Budget,
) -> Result<bool> {
    index::upgrade::restart_builds(transaction, from, budget, |transaction, label, definition| {
        if !definition.kind.is_value() {
            // A search builds a text index, and the embedder looks for its own.
            return search::forget_index(transaction, definition);
        }
        let job = NewJob::new(BUILD, pack(&(label, definition.id))?);
        enqueue_offline(transaction, space, job, Clock::default().now_micros())
    })
}

/// The definition holds the progress, so a build goes on from where any earlier one stopped.
fn build_index(running: &Running) -> Result<Completion> {
    let (label, id): (String, u64) = unpack(&running.job.payload)?;
    let same = label.clone();
    running.walk((), move |transaction, _, (), budget| build::step(transaction, &same, id, budget))?;
    match check_index(running, label.clone(), id) {
        Err(error) if matches!(error.reason(), Reason::UniqueViolation | Reason::LimitExceeded) => {
            let jobs = running.writer();
            running.fail_with(&error, move |transaction| {
                if build::give_up(transaction, &label, id)? {
                    jobs.enqueue(transaction, NewJob::new(CLEAR_INDEX, pack(&id)?))?;
                }
                Ok(())
            })?;
            Err(error)
        }
        checked => checked.map(|()| Completion::default()),
    }
}

fn check_index(running: &Running, label: String, id: u64) -> Result<()> {
    let checked = running.walk(build::Check::default(), move |transaction, _, check, budget| {
        let is_over = check.step(transaction, &label, id, budget)?;
        if is_over && let Some(failure) = check.failure(transaction.base(), id)? {
            return Err(failure);
        }
        Ok(is_over)
    });
    checked.map(drop)
}

fn clear_index(running: &Running) -> Result<Completion> {
    let id: u64 = unpack(&running.job.payload)?;
    running.resume(Vec::new(), move |transaction, _, after, budget| {
        build::clear_step(transaction, id, after, budget)
    })?;
    running.walk((), move |transaction, _, (), budget| search::clear_embeddings(transaction, id, budget))?;
    Ok(Completion::default())
}
