//! The table of methods, which is also the authorization table.
//!
//! A call passes two gates. The transport admits a token whose audience belongs to the service, and
//! answers UNAUTHENTICATED otherwise. The operation itself then requires one of its own audiences, and
//! answers PERMISSION_DENIED otherwise.

use crate::Audience;
use crate::describe::{Declaration, Proto};
use crate::v1::SERVICES;

#[derive(Debug)]
pub struct Service {
    pub name: &'static str,
    /// With the package: `telha.v1.InfoService`.
    pub full_name: &'static str,
    pub doc: &'static str,
    pub methods: &'static [&'static Method],
}

#[derive(Debug)]
pub struct Method {
    pub name: &'static str,
    /// The HTTP/2 path: `/telha.v1.InfoService/GetServerInfo`.
    pub path: &'static str,
    pub doc: &'static str,
    /// Who has authority to call it. Empty when it is public.
    pub audiences: &'static [Audience],
    /// Who passes the transport gate: the audiences of all the service's methods.
    pub service_audiences: &'static [Audience],
    /// The MCP tools may make it for a token of the audience `mcp`. If it writes, the server must allow that too.
    pub is_for_agents: bool,
    pub retry: Retry,
    pub client_streaming: bool,
    pub server_streaming: bool,
    /// Its messages are knowingly not named `<Method>Request` and `<Method>Response`.
    pub irregular_names: bool,
    pub request: fn() -> &'static Declaration,
    pub response: fn() -> &'static Declaration,
}

/// Whether a call whose outcome is unknown may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// It changes nothing.
    Read,
    /// Sending it twice leaves what sending it once does.
    Idempotent,
    /// Only when the request carries an idempotency key.
    WithKey,
    /// A repeat may take effect twice.
    Never,
}

/// Ties a request message to its method, so that one generic function can make any call.
pub trait Rpc: Proto + prost::Message + Default + 'static {
    type Response: prost::Message + Default + 'static;
    const METHOD: &'static Method;
}

impl Method {
    /// Needs neither a token nor a deadline.
    pub fn is_public(&self) -> bool {
        self.audiences.is_empty()
    }

    pub fn is_unary(&self) -> bool {
        !self.client_streaming && !self.server_streaming
    }
}

/// Every method of every service.
pub fn methods() -> impl Iterator<Item = &'static Method> {
    SERVICES.iter().flat_map(|service| service.methods).copied()
}

/// The method served at an HTTP/2 path.
pub fn method(path: &str) -> Option<&'static Method> {
    methods().find(|method| method.path == path)
}
