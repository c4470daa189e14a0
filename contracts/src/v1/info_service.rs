use prost::Message;

use super::Timestamp;
use crate::{Proto, service};

/// Tells a client what it is talking to.
#[service]
pub trait InfoService {
    /// Gives the server's versions. Call it first: if `protocol_major` is not yours, stop, and tell the user
    /// which side to update.
    #[rpc(audiences(App, Read, Mcp, Admin, Worker, Clarify, Connector, Operator))]
    #[rpc(retry = Read, irregular_names)]
    async fn get_server_info(request: GetServerInfoRequest) -> ServerInfo;

    /// Lists what this server can do.
    #[rpc(audiences(App, Read, Mcp, Admin, Worker, Clarify, Connector, Operator), retry = Read)]
    async fn get_capabilities(request: GetCapabilitiesRequest) -> GetCapabilitiesResponse;

    /// Says how to present a token.
    #[rpc(public, retry = Read)]
    async fn get_auth_scheme(request: GetAuthSchemeRequest) -> GetAuthSchemeResponse;
}

/// Asks for the server's versions.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetServerInfoRequest {}

/// A running server.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ServerInfo {
    /// The release, such as `0.1.0`.
    #[prost(string, tag = 1)]
    pub daemon_version: String,
    /// The version in the package name.
    #[prost(uint32, tag = 2)]
    pub protocol_major: u32,
    /// Rises with each release that adds to the contract.
    #[prost(uint32, tag = 3)]
    pub protocol_minor: u32,
    /// When the process started.
    #[prost(message, tag = 4)]
    pub started_at: Option<Timestamp>,
    /// The settings file in use. Empty if there is none, and for every audience but `operator`.
    #[prost(string, tag = 5)]
    pub config_path: String,
}

/// Asks what the server can do.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetCapabilitiesRequest {}

/// What the server can do.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetCapabilitiesResponse {
    /// Only those that are available.
    #[prost(message, repeated, tag = 1)]
    pub capabilities: Vec<Capability>,
}

/// Something that a server can do.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Capability {
    /// Stable. Programs decide by this.
    #[prost(string, tag = 1)]
    pub id: String,
    /// For people. The wording may change.
    #[prost(string, tag = 2)]
    pub name: String,
}

/// Asks how to present a token.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetAuthSchemeRequest {}

/// A token is accepted as `<header>: <scheme> <token>`, and always as `x-telha-token: <token>`.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetAuthSchemeResponse {
    /// `authorization`, unless the server is set otherwise.
    #[prost(string, tag = 1)]
    pub header: String,
    /// `Bearer`, unless the server is set otherwise. Case is ignored.
    #[prost(string, tag = 2)]
    pub scheme: String,
}
