//! How a feature serves a method of the contract.
//!
//! It implements [`Unary`], [`ServerStream`] or [`ClientStream`] for the method's request, and that is all. The
//! contract generates the dispatch to it, so a method with no implementation does not compile. No implementation
//! checks who may call it: it needs a [`Call`], and the engine makes one only for a caller whom the contract names.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use telha_contracts::{Audience, Method, Reason, Retry, Rpc};
use tokio::time::Instant;

use super::handle::{TenantHandle, Tenants};
use crate::auth::{Caller, TenantScope};
use crate::error::{Error, Result};
use crate::graph::Attribution;
use crate::runtime::Runtime;

pub type Requests<'a, R> = BoxStream<'a, Result<R>>;
pub type Replies<T> = BoxStream<'static, Result<T>>;

/// One request, one reply.
pub trait Unary: Rpc {
    /// The part of the engine that holds the feature's state, or `()` if it needs none.
    type Feature;

    fn serve(
        self,
        feature: &Self::Feature,
        call: Call<'_>,
    ) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// One request, many replies.
pub trait ServerStream: Rpc {
    type Feature;

    fn serve(
        self,
        feature: &Self::Feature,
        call: Call<'_>,
    ) -> impl Future<Output = Result<Replies<Self::Response>>> + Send;
}

/// Many requests, one reply.
pub trait ClientStream: Rpc {
    type Feature;

    fn serve(
        requests: Requests<'_, Self>,
        feature: &Self::Feature,
        call: Call<'_>,
    ) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// What a surface knows of a call, apart from its request.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    /// `None` if the call carried no token.
    pub caller: Option<&'a Caller>,
    /// When the surface will cut the call off.
    pub deadline: Option<Instant>,
    /// The id under which the call is logged, if it is.
    pub trace_id: Option<&'a str>,
}

impl<'a> From<&'a Caller> for Envelope<'a> {
    fn from(caller: &'a Caller) -> Self {
        Self { caller: Some(caller), deadline: None, trace_id: None }
    }
}

/// A call whose caller may use its method.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub tenants: &'a Arc<Tenants>,
    envelope: Envelope<'a>,
}

impl<'a> Call<'a> {
    /// Checks the caller's audience against the contract. `net::gate` has done so for gRPC and REST, but cannot know
    /// which calls an MCP message will make.
    pub fn authorize(tenants: &'a Arc<Tenants>, method: &Method, envelope: Envelope<'a>) -> Result<Self> {
        let call = Self { tenants, envelope };
        if !method.is_public() {
            let caller = call.caller()?;
            let is_open_to_agents = method.is_for_agents
                && (method.retry == Retry::Read || call.runtime().settings.mcp.allow_writes);
            if !(caller.audience() == Audience::Mcp && is_open_to_agents) {
                caller.require(method.audiences)?;
            }
        }
        Ok(call)
    }

    pub fn runtime(self) -> &'a Runtime {
        &self.tenants.runtime
    }

    pub fn caller(self) -> Result<&'a Caller> {
        self.envelope.caller.ok_or_else(|| Error::new(Reason::TokenMissing, "the call carries no token"))
    }

    pub fn scope(self) -> Result<&'a TenantScope> {
        self.caller()?.scope()
    }

    /// The calling service, as an event names it.
    pub fn actor(self) -> Result<String> {
        let caller = self.caller()?;
        Ok(format!("{}:{}", caller.audience(), caller.service()?.worker_id()))
    }

    /// Who makes this call's commit, and why, given the `actor` and `reason` of its request.
    pub fn attribution(self, actor: &str, reason: &str) -> Result<Attribution> {
        self.caller()?.attribution(actor, reason)
    }

    pub fn trace_id(self) -> Option<String> {
        self.envelope.trace_id.map(String::from)
    }

    /// Until when the call may wait for something optional, and still answer before its deadline.
    pub fn reply_by(self) -> Instant {
        let now = Instant::now();
        let left = self.envelope.deadline.map(|deadline| deadline.saturating_duration_since(now));
        now + left.unwrap_or(self.runtime().settings.grpc.max_deadline) / 5 * 4
    }

    /// The caller's tenant. One that has never written reads as empty, and cannot be written.
    pub async fn tenant(self) -> Result<TenantHandle> {
        self.tenants.of(self.scope()?).await
    }

    /// The caller's tenant, which is registered if this is its first write.
    pub async fn tenant_to_write(self) -> Result<TenantHandle> {
        self.tenants.register(self.scope()?.tenant()).await
    }
}
