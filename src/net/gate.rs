//! Admission: the one place where a call is let in, on every surface, before its request is read.
//!
//! In order: the token must be good; its audience must be one that the contract allows; the server must have room;
//! and the tenant must be within its quota of calls.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use telha_contracts::{Audience, Method, Reason, headers};

use super::exchange::Exchange;
use crate::auth::{self, Authenticator, Caller};
use crate::error::{Error, Result, quoted};
use crate::runtime::InFlight;
use crate::tenants::Tenants;

const TOKEN: HeaderName = HeaderName::from_static(headers::TOKEN);
const MCP_AUDIENCES: &[Audience] = &[Audience::Mcp, Audience::Read];

/// What a call asks to be let in to.
#[derive(Clone, Copy)]
pub enum Entrance {
    Method(&'static Method),
    /// One message may make several calls, each of which the engine checks.
    Mcp,
}

pub struct Gate {
    tenants: Arc<Tenants>,
    pub authenticator: Arc<Authenticator>,
    header: HeaderName,
    scheme: String,
}

impl Gate {
    pub fn new(authenticator: Arc<Authenticator>, tenants: Arc<Tenants>) -> Result<Self> {
        let settings = &tenants.runtime.settings.grpc;
        let (header, scheme) = (&settings.credential_header, &settings.credential_scheme);
        let header = header.parse().ok().filter(|header| header != TOKEN).ok_or_else(|| {
            Error::input(format!("grpc.credential_header: {} cannot carry a credential", quoted(header)))
        })?;
        if scheme.is_empty() || !scheme.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::input(format!("grpc.credential_scheme: {} is not one word", quoted(scheme))));
        }
        Ok(Self { authenticator, header, scheme: scheme.clone(), tenants })
    }

    pub async fn admit(
        &self,
        entrance: Entrance,
        headers: &HeaderMap,
        exchange: &mut Exchange,
        in_flight: &mut InFlight<'_>,
    ) -> Result<Caller> {
        let token = self.token(headers).ok_or_else(|| self.missing())?;
        let caller = self.tenants.access.identify(&self.authenticator, token).await?;
        let (of_service, of_method): (&[_], &[_]) = match entrance {
            Entrance::Method(method) => (method.service_audiences, method.audiences),
            Entrance::Mcp => (MCP_AUDIENCES, MCP_AUDIENCES),
        };
        if !of_service.contains(&caller.audience()) {
            return Err(auth::refusal(Reason::AudienceWrong, caller.audience(), of_method));
        }
        // The engine checks this again. Here it spares reading the request.
        caller.require(of_method)?;
        exchange.identify(&caller);
        in_flight.admit(&caller)?;
        // Workers answer to leases, and a client must always be able to ask what it is talking to.
        let is_info =
            matches!(entrance, Entrance::Method(method) if method.path.starts_with("/telha.v1.InfoService/"));
        if !is_info
            && matches!(caller.audience(), Audience::App | Audience::Read | Audience::Mcp | Audience::Admin)
        {
            self.tenants.count_call(caller.scope()?).await?;
        }
        Ok(caller)
    }

    /// Completes when the key behind a caller who was admitted no longer holds, with the error that ends its streams.
    pub fn revoked(&self, caller: &Caller) -> impl Future<Output = Error> + Send + use<> {
        let (authenticator, access) = (self.authenticator.clone(), self.tenants.access.clone());
        let caller = caller.clone();
        async move {
            tokio::select! {
                error = authenticator.revoked(&caller) => error,
                error = access.withdrawn(&caller) => error,
            }
        }
    }

    fn token<'a>(&self, headers: &'a HeaderMap) -> Option<&'a [u8]> {
        if let Some(token) = headers.get(TOKEN) {
            return Some(token.as_bytes());
        }
        let (scheme, rest) = headers.get(&self.header)?.as_bytes().split_at_checked(self.scheme.len())?;
        rest.strip_prefix(b" ")
            .filter(|_| scheme.eq_ignore_ascii_case(self.scheme.as_bytes()))
            .map(<[u8]>::trim_ascii)
    }

    #[cold]
    fn missing(&self) -> Error {
        Error::new(Reason::TokenMissing, "the call carries no token").guidance(format!(
            "Send `{}: TOKEN` or `{}: {} TOKEN`. `telha token` prints one.",
            headers::TOKEN,
            self.header,
            self.scheme
        ))
    }
}
