//! Reads of the graph.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use telha_contracts::v1::*;
use telha_contracts::{Audience, Reason};

use super::Engine;
use crate::auth::TenantScope;
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::query::search::Ranker;
use crate::query::{self, Context};
use crate::search::QueryRanker;
use crate::store::Space;

const READERS: &[Audience] = &[Audience::App, Audience::Mcp];

/// A brief read ends before anyone could interrupt it.
static UNINTERRUPTED: LazyLock<Interrupt> = LazyLock::new(Interrupt::default);

impl Engine {
    pub async fn query(&self, scope: &TenantScope, request: QueryRequest) -> Result<QueryResponse> {
        self.find(scope, request.query_json, query::query).await
    }

    pub async fn snapshot(&self, scope: &TenantScope, request: SnapshotRequest) -> Result<SnapshotResponse> {
        Ok(SnapshotResponse { result: Some(self.find(scope, request.query_json, query::snapshot).await?) })
    }

    pub async fn compare(&self, scope: &TenantScope, request: CompareRequest) -> Result<CompareResponse> {
        scope.require(READERS)?;
        let (space, text) = (self.readable_space(scope).await?, request.compare_json);
        let compare =
            self.read(space, query::is_quick_to_read(&text), move |context| query::compare(context, &text));
        Ok(CompareResponse { delta_json: compare.await? })
    }

    pub async fn get_history(
        &self,
        scope: &TenantScope,
        request: GetHistoryRequest,
    ) -> Result<GetHistoryResponse> {
        scope.require(READERS)?;
        self.read(self.readable_space(scope).await?, true, move |context| query::history(context, &request))
            .await
    }

    pub async fn describe_labels(
        &self,
        scope: &TenantScope,
        request: DescribeLabelsRequest,
    ) -> Result<DescribeLabelsResponse> {
        scope.require(&[Audience::App, Audience::Admin, Audience::Mcp])?;
        self.read(self.readable_space(scope).await?, false, move |context| query::describe(context, &request))
            .await
    }

    /// A query that searches by the meaning of a text is run twice: once to check it, and once with the
    /// text's vector.
    async fn find(
        &self,
        scope: &TenantScope,
        mut text: Vec<u8>,
        answer: fn(&Context<'_>, &[u8], &dyn Ranker) -> Result<QueryResponse>,
    ) -> Result<QueryResponse> {
        scope.require(READERS)?;
        let (space, mut embedded) = (self.readable_space(scope).await?, None::<Vec<f32>>);
        loop {
            let search = self.search.clone();
            let run = self.read(space, query::is_quick_to_read(&text), move |context| {
                let ranker = QueryRanker::new(&search, embedded.as_deref());
                let outcome = answer(context, &text, &ranker);
                match ranker.to_embed.take() {
                    Some(to_embed) => Ok(ControlFlow::Continue((text.clone(), to_embed))),
                    None => outcome.map(ControlFlow::Break),
                }
            });
            match run.await? {
                ControlFlow::Break(response) => return Ok(response),
                ControlFlow::Continue((same_text, to_embed)) => {
                    (text, embedded) =
                        (same_text, Some(self.search.require_embedder()?.embed_query(to_embed).await?));
                }
            }
        }
    }

    /// Most reads are brief, and cheapest on the thread that received them. So one that `may_be_brief`
    /// is tried there, with a small allowance of work, and starts again on the pool if that runs out.
    pub(super) async fn read<T, F>(&self, space: Space, may_be_brief: bool, read: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&Context<'_>) -> Result<T> + Send + 'static,
    {
        if may_be_brief && self.store.is_local() {
            let snapshot = self.store.snapshot(space)?;
            match read(
                &Context::new(space, &*snapshot, &self.settings.query, &UNINTERRUPTED, &self.clock)
                    .with_held_cursors(&self.cursors)
                    .if_brief(),
            ) {
                Err(error) if error.reason() == Reason::Overloaded => {}
                outcome => return outcome,
            }
        }
        let (settings, clock, store) = (self.settings.query.clone(), self.clock.clone(), self.store.clone());
        let cursors = self.cursors.clone();
        self.read_large(space, move |snapshot, interrupt| {
            let context = Context::new(space, snapshot, &settings, interrupt, &clock);
            read(&context.with_held_cursors(&cursors).with_spare_cores(&*store))
        })
        .await
    }
}
