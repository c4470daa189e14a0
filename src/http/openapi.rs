//! The OpenAPI document, made from the table of routes and the contract's own comments.

use serde_json::{Map, Value, json};
use telha_contracts::v1::{ExecStats, RecordVersion, RelationshipVersion};
use telha_contracts::{Reason, headers};

use super::media::JSON;
use super::problem::{PROBLEM, problem_schema};
use super::request::{COORDINATE_KEYS, IDEMPOTENCY_HEADER, Input, Route, TIMEOUT_HEADER, parameter_names};
use super::routes::ROUTES;
use crate::transcode::schema::{self, list, prose};
use crate::transcode::{Kind, Member, Shape};

pub fn document() -> Value {
    let mut paths = json!({});
    for route in ROUTES.iter() {
        paths[route.path][route.verb.as_str().to_ascii_lowercase()] = operation(route);
    }
    let mut schemas = Map::from_iter([("Problem".into(), problem_schema())]);
    share_schemas(&mut paths, &mut schemas);
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Telha",
            "version": env!("CARGO_PKG_VERSION"),
            "description": format!(
                "Reads and writes the records of the tenant that the token names. A time is RFC 3339, a date, or \
                 whole microseconds since 1970. An id is a UUID, or `Label/key`. Any call may have the headers \
                 `{}`, and `{TIMEOUT_HEADER}` (such as `5s`) for a deadline below grpc.max_deadline. A body may \
                 have `Content-Encoding: gzip`. HEAD works wherever GET does.",
                headers::REQUEST_ID
            ),
        },
        "security": [{"bearer": []}, {"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "description": "`telha token` prints one. An access key goes here too."},
                "token": {"type": "apiKey", "in": "header", "name": headers::TOKEN},
            },
        },
    })
}

fn operation(route: &Route) -> Value {
    let reply = if route.output.name == "CompareResponse" { delta() } else { route.output.schema(false) };
    let mut responses =
        json!({"200": {"description": prose(route.output.doc), "content": {JSON: {"schema": reply}}}});
    for status in Reason::ALL.iter().map(|reason| reason.http_status()) {
        let reasons = Reason::ALL.iter().filter(|reason| reason.http_status() == status);
        responses[status.to_string()] = json!({
            "description": Vec::from_iter(reasons.map(|reason| reason.slug())).join(", "),
            "content": {PROBLEM: {"schema": reference("Problem")}},
        });
    }
    if route.is_tagged() {
        let tag = json!({"ETag": {"description": "Begins with the id's `lastTxTime`.", "schema": {"type": "string"}}});
        responses["200"]["headers"] = tag.clone();
        responses["412"] = json!({
            "description": "version_conflict, history_lost: `If-Match` does not hold, and nothing was written",
            "content": {PROBLEM: {"schema": reference("Problem")}},
        });
        if route.verb.is_safe() {
            responses["304"] =
                json!({"description": "The record is as `If-None-Match` has it.", "headers": tag});
        }
    }
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "description": format!("The gRPC method {}. {}", route.method.name, prose(route.method.doc)),
        "parameters": parameters(route),
        "responses": responses,
    });
    let content = match &route.input {
        Input::Object(shape) => json!({JSON: {"schema": shape.schema(true)}}),
        Input::Language { schema, .. } => json!({JSON: {"schema": schema()}}),
        Input::Upload(_) => {
            json!({"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}})
        }
        Input::Parameters(_) | Input::Coordinate(_) => return operation,
    };
    operation["requestBody"] = json!({"required": !route.method.client_streaming, "content": content});
    operation
}

fn parameters(route: &Route) -> Vec<Value> {
    let parameter = |place: &str, name: &str, schema: Value| json!({"in": place, "name": name, "required": place == "path", "description": schema["description"], "schema": schema});
    let mut all =
        Vec::from_iter(route.in_path.iter().map(|member| parameter("path", member.key, member.schema(true))));
    match &route.input {
        Input::Parameters(shape) | Input::Upload(shape) => {
            all.extend(shape.members.iter().flat_map(query_parameters))
        }
        Input::Coordinate(shape) => {
            let times = &schema::coordinate()["properties"];
            all.extend(COORDINATE_KEYS.map(|key| parameter("query", key, times[key].clone())));
            all.extend(shape.members.iter().flat_map(query_parameters));
        }
        Input::Object(_) | Input::Language { .. } => {}
    }
    all.extend(
        route
            .idempotency_key
            .iter()
            .map(|member| parameter("header", IDEMPOTENCY_HEADER, member.schema(true))),
    );
    if route.is_tagged() {
        let matching = "An `ETag`, or `lastTxTime` in double quotes: 412 if the id has been written since. `*`: 412 \
                        unless it is visible now.";
        all.push(parameter("header", "if-match", schema::text(matching)));
        if route.verb.is_safe() {
            all.push(parameter(
                "header",
                "if-none-match",
                schema::text("An `ETag`: 304 if the answer is the same."),
            ));
        }
    }
    all
}

fn query_parameters(member: &Member) -> impl Iterator<Item = Value> {
    parameter_names(member).into_iter().map(|name| {
        let mut parameter = json!({"in": "query", "name": name, "required": member.is_required, "description": prose(member.doc)});
        match member.kind {
            Kind::Json => parameter["content"] = json!({JSON: {"schema": member.schema(true)}}),
            Kind::Span => parameter["schema"] = schema::time(true),
            _ => parameter["schema"] = member.schema(true),
        }
        parameter
    })
}

/// A comparison's reply is JSON on every surface, so no message declares it.
fn delta() -> Value {
    let version = json!({"anyOf": [Shape::of::<RecordVersion>().schema(false), Shape::of::<RelationshipVersion>().schema(false)]});
    let change = json!({"type": "object", "properties": {"path": schema::text("Dotted, or `$labels`."), "before": {}, "after": {}}});
    let modified = json!({"id": {"type": "string"}, "before": version, "after": version, "changes": list(change), "validTime": schema::described(schema::span(false), "With `duringValidTime`: the span that differs."), "changesTruncated": {"type": "boolean"}});
    json!({"type": "object", "properties": {
        "added": list(version.clone()),
        "removed": list(version),
        "modified": list(json!({"type": "object", "properties": modified})),
        "stats": Shape::of::<ExecStats>().schema(false),
        "nextCursor": {"type": ["string", "null"], "description": "Present when there may be more."},
    }})
}

/// Moves each message's schema to the components, so that a generated client has one type for it. A route's
/// own request leaves out what its path and headers hold, and stays where it is.
fn share_schemas(value: &mut Value, shared: &mut Map<String, Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| share_schemas(item, shared)),
        Value::Object(members) => members.values_mut().for_each(|member| share_schemas(member, shared)),
        _ => {}
    }
    if let Some(title) = value["title"].as_str().filter(|title| !title.ends_with("Request")).map(String::from)
    {
        let mut link = reference(&title);
        link["description"] = value["description"].clone();
        shared.entry(title).or_insert(std::mem::replace(value, link));
    }
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}
