//! Every call that the server has, as the contract, the OpenAPI document and the list of tools name
//! them, so that a new one is tried without being added here.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use telha::clock::Clock;
use telha::contracts::token::{Identity, Key, Tenant};
use telha::contracts::{Audience, Method};
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::Channel;

use super::protobuf;
use super::values::{Values, WORKER};
use crate::harness::Server;
use crate::web::{Web, tool_call};
use crate::wire;
use crate::working::PATIENCE;

/// A stream with no end is read until it has been silent for this long.
const SILENCE: Duration = Duration::from_millis(25);
/// Traffic is published at intervals.
const FIRST_TRAFFIC: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub struct Call {
    pub name: String,
    pub audiences: Vec<Audience>,
    way: Way,
}

#[derive(Clone)]
enum Way {
    Grpc(&'static Method),
    /// A verb and a path, and the operation.
    Rest(String, Value),
    Tool(Value),
}

#[derive(Default)]
pub struct Answer {
    pub request: String,
    /// As they came, and as JSON.
    pub messages: Vec<(Vec<u8>, Value)>,
    /// Headers and trailers, and the error in them.
    pub metadata: Vec<u8>,
    pub refusal: Option<String>,
}

pub struct Surfaces {
    pub calls: Vec<Call>,
    channel: Channel,
    web: Web,
    key: Key,
}

impl Call {
    /// Those of its message, its body or its arguments.
    pub fn keys(&self) -> Vec<String> {
        let schema = match &self.way {
            Way::Grpc(method) => {
                return protobuf::fields((method.request)()).iter().map(protobuf::key).collect();
            }
            Way::Rest(_, operation) => &operation["requestBody"]["content"]["application/json"]["schema"],
            Way::Tool(tool) => &tool["inputSchema"],
        };
        schema["properties"].as_object().into_iter().flat_map(|members| members.keys().cloned()).collect()
    }
}

impl Surfaces {
    pub async fn of(server: &Server) -> Self {
        let mut calls = Vec::new();
        for method in telha::contracts::methods() {
            let audiences = if method.is_public() { &Audience::ALL[..] } else { method.audiences };
            calls.push(Call {
                name: method.name.into(),
                audiences: audiences.into(),
                way: Way::Grpc(method),
            });
        }
        let web = Web::anonymous(server);
        for (path, verbs) in
            web.send("GET /v1/openapi.json", "").await.success()["paths"].as_object().unwrap()
        {
            for (verb, operation) in verbs.as_object().unwrap() {
                let name = format!("REST {}", operation["operationId"].as_str().unwrap());
                let description = operation["description"].as_str().unwrap();
                let mirrored = telha::contracts::methods()
                    .find(|method| description.starts_with(&format!("The gRPC method {}.", method.name)));
                let audiences = mirrored.unwrap().audiences.to_vec();
                calls.push(Call {
                    name,
                    audiences,
                    way: Way::Rest(format!("{} {path}", verb.to_uppercase()), operation.clone()),
                });
            }
        }
        let listed = Web::new(server, "nobody", Audience::Mcp).mcp("tools/list", "{}").await.success();
        for tool in listed["result"]["tools"].as_array().unwrap() {
            let name = format!("MCP {}", tool["name"].as_str().unwrap());
            let reader = (tool["name"] != "write").then_some(Audience::Read);
            let audiences = Vec::from_iter([Audience::Mcp].into_iter().chain(reader));
            calls.push(Call { name, audiences, way: Way::Tool(tool.clone()) });
        }
        Self { calls, channel: wire::connect(&server.addresses()[1]).await, web, key: server.key() }
    }

    pub async fn make(&self, call: &Call, values: &mut Values<'_>) -> Answer {
        let [tenant_id, organization_id] = values.own().tenant;
        let identity =
            Identity::fitting(values.audience, &Tenant::new(tenant_id, organization_id).unwrap(), WORKER);
        let token = identity.unwrap().sign(&self.key, Clock::system().now_seconds());
        let (web, request) = (self.web.with("x-telha-token", &token), values.request(&call.keys()));
        let (shown, reply) = match &call.way {
            Way::Grpc(method) => return self.grpc(method, &token, &request).await,
            Way::Rest(line, operation) => {
                let (line, web, body) = rest(line, operation, web, &request, values);
                (format!("{line} {body}"), web.send(&line, body).await)
            }
            Way::Tool(tool) => (
                request.to_string(),
                web.mcp("tools/call", tool_call(tool["name"].as_str().unwrap(), request)).await,
            ),
        };
        let of_tool = reply.json["result"]["content"][0]["text"]
            .as_str()
            .map(|text| serde_json::from_str(text).unwrap());
        let json: Value = of_tool.unwrap_or_else(|| reply.json.clone());
        let reason = if reply.status == 200 { &json["error"]["reason"] } else { &json["reason"] };
        assert!(reason.is_string() || reply.status == 200 && json["error"].is_null(), "{shown}: {reply:?}");
        Answer {
            request: shown,
            refusal: reason.as_str().map(String::from),
            messages: vec![(reply.json.to_string().into(), json)],
            metadata: flattened(&reply.headers),
        }
    }

    async fn grpc(&self, method: &Method, token: &str, request: &Value) -> Answer {
        let message = wire::framed(&protobuf::encode((method.request)(), request));
        let head = http::Request::post(method.path)
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        // These wait for a job while their deadline allows, and it may be in line behind a lease that nobody ends.
        let waits =
            ["Respond", "Erase", "Revert", "Submit"].iter().any(|start| method.name.starts_with(start));
        let deadline = if waits { "1S" } else { wire::DEADLINE.1 };
        let head = head.header("x-telha-token", token).header(wire::DEADLINE.0, deadline);
        let mut channel = self.channel.clone();
        std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
        let response =
            channel.call(head.body(Body::new(Full::<Bytes>::new(message))).unwrap()).await.unwrap();
        let (parts, mut body) = response.into_parts();

        let (mut headers, mut received) = (parts.headers, Vec::new());
        let is_endless = ["Watch", "Monitor", "Poll"].iter().any(|start| method.name.starts_with(start));
        let mut patience = if is_endless { SILENCE } else { PATIENCE };
        if ["WatchTraffic", "MonitorCalls"].contains(&method.name) && !headers.contains_key("grpc-status") {
            let other = Identity::fitting(Audience::App, &named_in(request), WORKER).unwrap();
            let other = other.sign(&self.key, Clock::system().now_seconds());
            self.web.with("x-telha-token", &other).send("GET /v1/jobs", "").await;
            patience = if method.name == "WatchTraffic" { FIRST_TRAFFIC } else { SILENCE };
        }
        while let Ok(Some(frame)) = tokio::time::timeout(patience, body.frame()).await {
            match frame.unwrap().into_data() {
                Ok(data) => received.extend(data),
                Err(trailers) => headers.extend(trailers.into_trailers().unwrap()),
            }
            patience = if is_endless { SILENCE } else { PATIENCE };
        }
        assert!(is_endless || headers.contains_key("grpc-status"), "{} did not end", method.name);

        let (mut answer, mut rest) =
            (Answer { request: request.to_string(), ..Answer::default() }, &received[..]);
        while let Some(([_, length @ ..], after)) = rest.split_first_chunk::<5>()
            && let Some((message, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            answer.messages.push((message.into(), protobuf::decode((method.response)(), message)));
            rest = after;
        }
        answer.refusal = headers.get("telha-reason").map(|reason| reason.to_str().unwrap().into());
        assert!(
            answer.refusal.is_some() || headers.get("grpc-status").is_none_or(|code| code == "0"),
            "{headers:?}"
        );
        answer.metadata = flattened(&headers);
        answer
    }
}

fn named_in(request: &Value) -> Tenant {
    let [tenant_id, organization_id] =
        ["tenantId", "organizationId"].map(|key| request[key].as_str().unwrap_or("nobody"));
    Tenant::new(tenant_id, organization_id).unwrap()
}

/// The request's line, its headers and its body.
fn rest(
    line: &str,
    operation: &Value,
    mut web: Web,
    request: &Value,
    values: &mut Values<'_>,
) -> (String, Web, String) {
    let mut line = format!("{line}?");
    for parameter in operation["parameters"].as_array().unwrap() {
        let name = parameter["name"].as_str().unwrap();
        let text = match values.of(if parameter["in"] == "header" { "idempotencyKey" } else { name }) {
            Value::Null => continue,
            Value::String(text) => text,
            other => other.to_string(),
        };
        let encoded = utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string();
        match parameter["in"].as_str().unwrap() {
            "path" => line = line.replace(&format!("{{{name}}}"), &encoded),
            "header" => web = web.with("idempotency-key", &text),
            _ => line += &format!("{name}={encoded}&"),
        }
    }
    let is_upload = operation["requestBody"]["content"]["application/octet-stream"] != json!(null);
    let body = if is_upload { values.of("content").as_str().unwrap().into() } else { request.to_string() };
    (line, web, body)
}

fn flattened(headers: &HeaderMap) -> Vec<u8> {
    let values = headers.values().map(|value| percent_encoding::percent_decode(value.as_bytes()));
    values.flat_map(|value| value.chain(*b" ")).collect()
}
