//! What a client may learn about the server itself.

use std::sync::Arc;

use telha_contracts::v1::*;
use telha_contracts::{Audience, PROTOCOL_MAJOR, PROTOCOL_MINOR};

use crate::error::Result;
use crate::runtime::Runtime;
use crate::search::Search;
use crate::tenants::{Call, Unary};

/// Ids are stable; names are for people.
const CAPABILITIES: &[(&str, &str)] = &[
    ("records", "Bitemporal records and relationships"),
    ("query", "Queries at any valid and transaction time"),
    ("compare", "Comparison of two coordinates"),
    ("value_indexes", "Indexes on property values"),
    ("text_search", "Search by words"),
    ("vector_search", "Search by vectors"),
    ("change_feed", "A resumable stream of commits"),
    ("commit_log", "Who made each commit, and why"),
    ("backup", "Backups of a running server"),
    ("ingestion", "Sources, leased jobs and dead letters"),
    ("clarifications", "Questions about ambiguous dates"),
    ("connectors", "Connectors that keep sources in sync"),
    ("policies", "Schema policies, compliance checks and migrations"),
    ("quotas", "Quotas on records, bytes and calls"),
    ("erasure", "Erasure of records, sources and tenants"),
];
const EMBEDDING_CAPABILITY: (&str, &str) = ("embeddings", "Embedding indexes, and search by meaning");
const HTTP_CAPABILITIES: &[(&str, &str)] = &[("rest", "REST"), ("mcp", "Tools for agents, by MCP over HTTP")];

impl Unary for GetServerInfoRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ServerInfo> {
        let Runtime { settings, started_at_micros, .. } = call.runtime();
        let is_operator = call.caller()?.audience() == Audience::Operator;
        let config_path = settings.config_path.as_ref().filter(|_| is_operator);
        Ok(ServerInfo {
            daemon_version: env!("CARGO_PKG_VERSION").into(),
            protocol_major: PROTOCOL_MAJOR,
            protocol_minor: PROTOCOL_MINOR,
            started_at: Some(Timestamp {
                seconds: started_at_micros.div_euclid(1_000_000),
                nanos: started_at_micros.rem_euclid(1_000_000) as i32 * 1_000,
            }),
            config_path: config_path.map(|path| path.display().to_string()).unwrap_or_default(),
        })
    }
}

impl Unary for GetCapabilitiesRequest {
    type Feature = Arc<Search>;

    async fn serve(self, search: &Arc<Search>, call: Call<'_>) -> Result<GetCapabilitiesResponse> {
        let over_http = call.runtime().settings.http.addr.iter().flat_map(|_| HTTP_CAPABILITIES);
        let capabilities = CAPABILITIES
            .iter()
            .chain(over_http)
            .chain(search.embedder().map(|_| &EMBEDDING_CAPABILITY))
            .map(|&(id, name)| Capability { id: id.into(), name: name.into() });
        Ok(GetCapabilitiesResponse { capabilities: capabilities.collect() })
    }
}

impl Unary for GetAuthSchemeRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<GetAuthSchemeResponse> {
        let grpc = &call.runtime().settings.grpc;
        Ok(GetAuthSchemeResponse {
            header: grpc.credential_header.to_ascii_lowercase(),
            scheme: grpc.credential_scheme.clone(),
        })
    }
}
