//! The table of REST calls. Each is a method of the contract, under that method's rules.

use std::sync::LazyLock;

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use http::Method as Verb;
use serde_json::{Value, json};
use telha_contracts::describe::Proto;
use telha_contracts::v1::*;
use telha_contracts::{Reason, Rpc};

use super::body::{Body, Response, reply};
use super::conditions::{self, tag, tagged};
use super::media::JSON;
use super::request::{Answer, Handler, Input, RestCall, Route};
use crate::engine::Part;
use crate::error::{Error, quoted};
use crate::json::forms;
use crate::tenants::Unary;
use crate::transcode::{Shape, schema};

const RECORD_PATH: &str = "/v1/records/{id}";

pub static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let update = |verb, name, summary| Route::of::<UpdateRecordRequest>(verb, RECORD_PATH, name, summary);
    vec![
        Route::of::<CreateRecordsRequest>(Verb::POST, "/v1/records", "createRecords", "Write new records")
            .in_body(|_| true),
        Route::of::<GetHistoryRequest>(
            Verb::GET,
            "/v1/records/{id}/history",
            "getHistory",
            "List an id's versions",
        ),
        Route::of::<GetHistoryRequest>(Verb::GET, RECORD_PATH, "getRecord", "Read one record")
            .at_coordinate::<QueryRequest>()
            .replying::<RecordVersion>(get_record),
        update(Verb::PUT, "replaceRecord", "Replace a record's properties")
            .in_body(|_| true)
            .replying::<UpdateRecordResponse>(|call, body| update_record(call, body, false)),
        update(Verb::PATCH, "patchRecord", "Change some of a record's properties")
            .in_body(|key| key != "patch" && key != "revive")
            .replying::<UpdateRecordResponse>(|call, body| update_record(call, body, true)),
        Route::of::<DeleteRecordRequest>(
            Verb::DELETE,
            RECORD_PATH,
            "deleteRecord",
            "End a record or a relationship",
        )
        .replying::<DeleteRecordResponse>(delete_record),
        Route::of::<BatchWriteRequest>(
            Verb::POST,
            "/v1/relationships",
            "createRelationships",
            "Write relationships",
        )
        .in_body(|key| ["relationships", "actor", "reason"].contains(&key)),
        Route::of::<BatchWriteRequest>(
            Verb::POST,
            "/v1/batch",
            "batchWrite",
            "Make writes of any kind in one commit",
        )
        .in_body(|_| true),
        Route::of::<RevertRequest>(Verb::POST, "/v1/revert", "revert", "Undo commits").in_body(|_| true),
        Route::of::<ListCommitsRequest>(
            Verb::GET,
            "/v1/commits",
            "listCommits",
            "List who wrote what, and why",
        ),
        Route::of::<QueryRequest>(Verb::POST, "/v1/query", "query", "Ask a question")
            .in_language(schema::query),
        Route::of::<SnapshotRequest>(Verb::POST, "/v1/snapshot", "snapshot", "Ask about a stated time")
            .in_language(schema::query)
            .replying::<QueryResponse>(snapshot),
        Route::of::<CompareRequest>(
            Verb::POST,
            "/v1/compare",
            "compare",
            "List what differs between two times",
        )
        .in_language(schema::comparison)
        .replying::<CompareResponse>(compare),
        Route::of::<DescribeLabelsRequest>(
            Verb::GET,
            "/v1/labels",
            "describeLabels",
            "List labels and their fields",
        )
        .at_coordinate::<DescribeLabelsRequest>()
        .replying::<DescribeLabelsResponse>(describe_labels),
        Route::new::<IngestRequest>(Verb::POST, "/v1/sources", "ingest", "Upload a source", ingest),
        Route::of::<ListSourcesRequest>(Verb::GET, "/v1/sources", "listSources", "List sources"),
        Route::of::<GetSourceTextRequest>(
            Verb::GET,
            "/v1/sources/{sourceId}/text",
            "getSourceText",
            "Read a source's text",
        ),
        Route::of::<DeleteSourceRequest>(
            Verb::DELETE,
            "/v1/sources/{sourceId}",
            "deleteSource",
            "Withdraw a source",
        ),
        Route::of::<ListJobsRequest>(Verb::GET, "/v1/jobs", "listJobs", "List jobs"),
        Route::of::<RetryJobRequest>(Verb::POST, "/v1/jobs/{jobId}/retry", "retryJob", "Queue a job again"),
        Route::of::<CancelJobRequest>(Verb::POST, "/v1/jobs/{jobId}/cancel", "cancelJob", "Stop a job"),
        Route::of::<GetJobRequest>(Verb::GET, "/v1/jobs/{jobId}", "getJob", "Read a job"),
        Route::of::<CreateAccessKeyRequest>(
            Verb::POST,
            "/v1/access-keys",
            "createAccessKey",
            "Make an access key",
        )
        .in_body(|_| true),
        Route::of::<ListAccessKeysRequest>(
            Verb::GET,
            "/v1/access-keys",
            "listAccessKeys",
            "List access keys",
        ),
        Route::of::<RevokeAccessKeyRequest>(
            Verb::DELETE,
            "/v1/access-keys/{name}",
            "revokeAccessKey",
            "Revoke an access key",
        ),
        Route::of::<ListKeyGenerationsRequest>(
            Verb::GET,
            "/v1/key-generations",
            "listKeyGenerations",
            "List the generations of the tenant's keys",
        ),
        Route::of::<SetKeyGenerationRequest>(
            Verb::PUT,
            "/v1/key-generations/{audience}",
            "setKeyGeneration",
            "Replace one of the tenant's keys",
        )
        .in_body(|_| true),
    ]
});

/// The routes of the first template in the table that fits. A key may hold slashes, as `Person/ada` does.
pub fn at(path: &str) -> impl Iterator<Item = &'static Route> {
    let template = ROUTES.iter().find(|route| route.capture(path).is_some()).map(|route| route.path);
    ROUTES.iter().filter(move |route| Some(route.path) == template)
}

impl Route {
    /// Whether it gives an `ETag`, and honours `If-Match`.
    pub fn is_tagged(&self) -> bool {
        self.path == RECORD_PATH
    }

    fn of<R: Unary<Feature: Part, Response: Proto>>(
        verb: Verb,
        path: &'static str,
        name: &'static str,
        summary: &'static str,
    ) -> Self {
        Self::new::<R>(verb, path, name, summary, |call, body| {
            async move {
                call.route.output.json(&call.serve(call.request::<R>(body).await?).await?).map(json_reply)
            }
            .boxed()
        })
    }

    /// Whatever the path and the header do not hold is in parameters.
    fn new<R: Rpc<Response: Proto>>(
        verb: Verb,
        path: &'static str,
        name: &'static str,
        summary: &'static str,
        handler: Handler,
    ) -> Self {
        let request = Shape::of::<R>();
        let pieces = path.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        let path_key = pieces.map(|(_, (key, _))| key);
        let rest = request.keeping(|key| Some(key) != path_key && key != "idempotencyKey");
        Self {
            verb,
            path,
            name,
            summary,
            method: R::METHOD,
            in_path: path_key.and_then(|key| request.member(key)).cloned(),
            idempotency_key: request.member("idempotencyKey").cloned(),
            input: if R::METHOD.client_streaming { Input::Upload(rest) } else { Input::Parameters(rest) },
            output: Shape::of::<R::Response>(),
            handler,
            around: pieces.map(|(before, (_, after))| (before, after)),
        }
    }

    fn in_body(self, is_taken: fn(&str) -> bool) -> Self {
        let Input::Parameters(rest) = &self.input else { return self };
        Self { input: Input::Object(rest.keeping(is_taken)), ..self }
    }

    fn in_language(self, schema: fn() -> Value) -> Self {
        let Input::Parameters(rest) = &self.input else { return self };
        Self { input: Input::Language { member: rest.members[0].clone(), schema }, ..self }
    }

    /// The handler makes the request's JSON.
    fn at_coordinate<R: Rpc>(self) -> Self {
        let shape = Shape::of::<R>();
        let input = Input::Coordinate(shape.keeping(|key| key != shape.members[0].key));
        Self { method: R::METHOD, input, ..self }
    }

    fn replying<M: Proto>(self, handler: Handler) -> Self {
        Self { output: Shape::of::<M>(), handler, ..self }
    }
}

fn json_reply(json: Vec<u8>) -> Response {
    reply(JSON, json)
}

fn get_record(call: RestCall<'_>, body: Body) -> Answer<'_> {
    Box::pin(async move {
        let (mut query, id) = (call.coordinate(body).await?.0, call.path_value()?);
        query.insert("ids".into(), json!([id]));
        let found = call
            .serve(QueryRequest { query_json: serde_json::to_vec(&query).map_err(Error::internal)? })
            .await?;
        let record = found.records.first().ok_or_else(|| {
            Error::new(Reason::NotFound, format!("no record {} is visible at that time", quoted(&id)))
                .guidance("Its /history shows whether it is at another.")
        })?;
        conditions::read(&call.parts.headers, record.last_tx_time, forms::record(record).to_json())
    })
}

fn update_record(call: RestCall<'_>, body: Body, patch: bool) -> Answer<'_> {
    Box::pin(async move {
        let request: UpdateRecordRequest = call.request(body).await?;
        let written =
            conditions::write(call, UpdateRecordRequest { patch: patch || request.patch, ..request }).await?;
        let record = written.record.as_ref().ok_or_else(|| Error::internal("an update gave no record"))?;
        let tag = tag(record.last_tx_time, Some(&forms::record(record).to_json()));
        tagged(json_reply(call.route.output.json(&written)?), tag)
    })
}

fn delete_record(call: RestCall<'_>, body: Body) -> Answer<'_> {
    Box::pin(async move {
        let deleted = conditions::write(call, call.request::<DeleteRecordRequest>(body).await?).await?;
        tagged(json_reply(call.route.output.json(&deleted)?), tag(deleted.tx_time, None))
    })
}

fn snapshot(call: RestCall<'_>, body: Body) -> Answer<'_> {
    Box::pin(async move {
        let reply = call.serve(call.request::<SnapshotRequest>(body).await?).await?;
        call.route.output.json(&reply.result.unwrap_or_default()).map(json_reply)
    })
}

fn compare(call: RestCall<'_>, body: Body) -> Answer<'_> {
    Box::pin(async move {
        Ok(json_reply(call.serve(call.request::<CompareRequest>(body).await?).await?.delta_json))
    })
}

fn describe_labels(call: RestCall<'_>, body: Body) -> Answer<'_> {
    Box::pin(async move {
        let (times, rest) = call.coordinate(body).await?;
        let request = DescribeLabelsRequest {
            coordinate_json: Value::from(times).to_string().into(),
            ..rest.finish()?
        };
        call.route.output.json(&call.serve(request).await?).map(json_reply)
    })
}

fn ingest(call: RestCall<'_>, body: Body) -> Answer<'_> {
    Box::pin(async move {
        let mut first: IngestRequest = call.head()?.finish()?;
        body.media.apply_charset(&first.format, &mut first.options_json)?;
        let pieces = body.pieces();
        let rest = pieces.map_ok(|content| IngestRequest { content, ..Default::default() });
        let added = call.engine.upload(call.envelope, stream::iter([Ok(first)]).chain(rest).boxed()).await?;
        call.route.output.json(&added).map(json_reply)
    })
}
