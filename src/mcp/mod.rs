//! The Model Context Protocol: a few tools with which an agent reads a tenant's records.
//!
//! The same [`Tools`] answer on both transports. At `/mcp` they call the engine; in `telha mcp` they call a
//! server over gRPC. Neither keeps a session, so every HTTP request stands on its own token.

mod arguments;
mod catalog;
mod fit;
mod stdio;
mod tools;

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::request::Parts;
use http_body_util::Full;
use http_body_util::combinators::BoxBody;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use telha_contracts::{Audience, Reason};

pub use stdio::serve_standard_streams;

use crate::auth::Caller;
use crate::client::Client;
use crate::engine::Engine;
use crate::error::{Error, Result, quoted};
use crate::limits;
use crate::net::deadline_exceeded;
use crate::net::trace::Trace;
use crate::transcode::error_json;
use catalog::Name;
use tools::Backend;

/// What the HTTP surface has established about a request.
#[derive(Clone)]
pub(crate) struct Session {
    pub caller: Caller,
    pub allowed: Duration,
    pub trace: Trace,
}

/// Streamable HTTP.
pub(crate) struct Endpoint(StreamableHttpService<Tools, NeverSessionManager>);

impl Endpoint {
    pub fn new(engine: &Arc<Engine>) -> Self {
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            // The surface has applied the limit, and quoting the arguments can double their size.
            .with_max_request_body_bytes(3 * limits::REQUEST_BYTES)
            // The server may go by any name. A page that rebinds one has no token, and sends its origin.
            .disable_allowed_hosts()
            .with_allowed_origins(engine.runtime.settings.mcp.allowed_origins.clone())
            .enforce_origin_validation();
        let tools = Tools {
            home: Home::Server(engine.clone()),
            allow_writes: engine.runtime.settings.mcp.allow_writes,
        };
        Self(StreamableHttpService::new(move || Ok(tools.clone()), Arc::default(), config))
    }

    pub async fn answer(
        &self,
        mut request: http::Request<Bytes>,
        session: Session,
    ) -> http::Response<BoxBody<Bytes, Infallible>> {
        request.extensions_mut().insert(session);
        self.0.handle(request.map(|message| Full::new(arguments::preserved(message)))).await
    }
}

#[derive(Clone)]
struct Tools {
    home: Home,
    allow_writes: bool,
}

#[derive(Clone)]
enum Home {
    Server(Arc<Engine>),
    /// With the actor of all that it commits, if that is fixed.
    Command(Client, Option<String>),
}

impl Tools {
    /// Fails with what the caller may see of the error.
    async fn run(&self, name: Name, arguments: &[u8], session: Option<&Session>) -> Result<Value> {
        if name == Name::Write && !self.allow_writes {
            return Err(Error::new(Reason::ScopeViolation, "writing is switched off")
                .guidance("Start `telha mcp` with --allow-writes, or set mcp.allow_writes."));
        }
        let engine = match &self.home {
            Home::Command(client, actor) => {
                return Backend::Client(client, actor.as_deref()).run(name, arguments).await;
            }
            Home::Server(engine) => engine,
        };
        let Session { caller, allowed, trace } =
            session.ok_or_else(|| Error::internal("a call has no session"))?;
        let work = AssertUnwindSafe(Backend::Engine(engine, caller).run(name, arguments)).catch_unwind();
        let outcome = match tokio::time::timeout(*allowed, work).await {
            Ok(outcome) => outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic))),
            Err(_) => Err(deadline_exceeded(*allowed)),
        };
        outcome.map_err(|error| trace.report(error).1)
    }
}

/// Only a request over HTTP has one.
fn session_of(context: &RequestContext<RoleServer>) -> Option<&Session> {
    context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get())
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("telha", env!("CARGO_PKG_VERSION")))
            .with_instructions(catalog::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let only_reads =
            session_of(&context).is_some_and(|session| session.caller.audience() == Audience::Read);
        let may_write = self.allow_writes && !only_reads;
        let offered = Name::ALL.into_iter().filter(|name| *name != Name::Write || may_write);
        Ok(ListToolsResult::with_all_items(offered.map(Name::tool).collect()))
    }

    /// A refusal is a result, not a fault of the protocol, so that the model reads it and tries again.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let name = Name::ALL.into_iter().find(|name| name.as_str() == request.name);
        let name = name.ok_or_else(|| {
            ErrorData::invalid_params(format!("there is no tool {}", quoted(&request.name)), None)
        })?;
        let arguments = arguments::text(request.arguments.unwrap_or_default());
        let session = session_of(&context);
        let outcome = context.ct.run_until_cancelled(self.run(name, arguments.as_bytes(), session)).await;
        let content = |json: Value| vec![ContentBlock::text(json.to_string())];
        let result =
            match outcome.unwrap_or_else(|| Err(Error::new(Reason::Cancelled, "the call was cancelled"))) {
                Ok(answer) => CallToolResult::success(content(fit::within_budget(answer))),
                Err(error) => CallToolResult::error(content(json!({"error": error_json(&error, "message")}))),
            };
        Ok(result.into())
    }
}
