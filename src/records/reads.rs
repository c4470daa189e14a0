//! The calls that read records and relationships, and the choice of thread for each.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use telha_contracts::v1::*;

use super::Records;
use crate::error::{Result, Signal};
use crate::interrupt::Interrupt;
use crate::query::search::{Outcome, Ranker};
use crate::query::{self, Context};
use crate::search::QueryRanker;
use crate::tenants::{Call, TenantHandle, Tenants, Unary};

type Answer = fn(&Context<'_>, &[u8], &dyn Ranker) -> Result<Outcome<QueryResponse>>;

/// A read on the caller's thread ends before anyone could interrupt it.
static UNINTERRUPTED: LazyLock<Interrupt> = LazyLock::new(Interrupt::default);

impl Unary for QueryRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<QueryResponse> {
        records.find(call, self.query_json, query::query).await
    }
}

impl Unary for SnapshotRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<SnapshotResponse> {
        Ok(SnapshotResponse { result: Some(records.find(call, self.query_json, query::snapshot).await?) })
    }
}

impl Unary for CompareRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<CompareResponse> {
        let (tenant, text) = (call.tenant().await?, self.compare_json);
        let compare = records
            .read(&tenant, query::is_quick_to_read(&text), move |context| query::compare(context, &text));
        Ok(CompareResponse { delta_json: compare.await? })
    }
}

impl Unary for GetHistoryRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<GetHistoryResponse> {
        let may_be_small = !self.with_changes;
        records.read(&call.tenant().await?, may_be_small, move |context| query::history(context, &self)).await
    }
}

impl Unary for ListCommitsRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<ListCommitsResponse> {
        records.read(&call.tenant().await?, false, move |context| query::commits(context, &self)).await
    }
}

impl Unary for DescribeLabelsRequest {
    type Feature = Records;

    async fn serve(self, records: &Records, call: Call<'_>) -> Result<DescribeLabelsResponse> {
        records.read(&call.tenant().await?, false, move |context| query::describe(context, &self)).await
    }
}

impl Records {
    /// A query that searches by the meaning of a text is run twice: once to check it, and once with the
    /// text's vector.
    async fn find(&self, call: Call<'_>, mut text: Vec<u8>, answer: Answer) -> Result<QueryResponse> {
        let (tenant, mut embedded) = (call.tenant().await?, None::<Vec<f32>>);
        loop {
            let search = self.search.clone();
            let run = self.read(&tenant, query::is_quick_to_read(&text), move |context| {
                Ok(match answer(context, &text, &QueryRanker::new(&search, embedded.as_deref()))? {
                    Outcome::Done(page) => ControlFlow::Break(page),
                    Outcome::NeedsEmbedding(to_embed) => ControlFlow::Continue((text.clone(), to_embed)),
                })
            });
            match run.await? {
                ControlFlow::Break(page) => return Ok(QueryResponse { trace_id: call.trace_id(), ..page }),
                ControlFlow::Continue((same_text, to_embed)) => {
                    (text, embedded) =
                        (same_text, Some(self.search.require_embedder()?.embed_query(to_embed).await?));
                }
            }
        }
    }

    /// Most reads are small, and cheapest on the thread that received them. So one that `may_be_small`
    /// is tried there, with an allowance of work, and starts again on the pool if that runs out.
    pub(super) async fn read<T, F>(&self, tenant: &TenantHandle, may_be_small: bool, read: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&Context<'_>) -> Result<T> + Send + 'static,
    {
        let (space, Tenants { store, runtime, .. }) = (tenant.space(), &**tenant.tenants());
        if may_be_small && store.is_local() {
            let snapshot = store.snapshot(space)?;
            let context =
                Context::new(space, &*snapshot, &runtime.settings.query, &UNINTERRUPTED, &runtime.clock);
            match read(&context.with_held_cursors(&self.cursors).inline()) {
                Err(error) if error.is(Signal::NeedsPool) => {}
                outcome => return outcome,
            }
        }
        let (runtime, store, cursors) = (runtime.clone(), store.clone(), self.cursors.clone());
        let large = tenant.read_large(move |snapshot, interrupt| {
            let context = Context::new(space, snapshot, &runtime.settings.query, interrupt, &runtime.clock);
            read(&context.with_held_cursors(&cursors).with_spare_cores(&*store))
        });
        large.await
    }
}
