//! Ties a request to the engine's method for it, so that one generic function can make any call.

use telha_contracts::Rpc;
use telha_contracts::v1::*;

use crate::auth::TenantScope;
use crate::engine::Engine;
use crate::error::Result;

pub trait Served: Rpc + Clone {
    fn serve(
        self,
        engine: &Engine,
        scope: &TenantScope,
    ) -> impl Future<Output = Result<Self::Response>> + Send;
}

macro_rules! served {
    ($($request:ty => $method:ident,)+) => {$(
        impl Served for $request {
            async fn serve(self, engine: &Engine, scope: &TenantScope) -> Result<Self::Response> {
                engine.$method(scope, self).await
            }
        }
    )+};
}

served! {
    CreateRecordsRequest => create_records,
    UpdateRecordRequest => update_record,
    DeleteRecordRequest => delete_record,
    BatchWriteRequest => batch_write,
    GetHistoryRequest => get_history,
    QueryRequest => query,
    SnapshotRequest => snapshot,
    CompareRequest => compare,
    DescribeLabelsRequest => describe_labels,
    ListSourcesRequest => list_sources,
    GetSourceTextRequest => get_source_text,
    DeleteSourceRequest => delete_source,
    GetJobRequest => get_job,
    ListJobsRequest => list_jobs,
    RetryJobRequest => retry_job,
    CancelJobRequest => cancel_job,
}
