//! The transport's gate: a good token, of an audience that the contract's table allows.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use telha_contracts::{Method, Reason, headers};

use crate::auth::{self, Authenticator, Caller};
use crate::error::{Error, Result, quoted};
use crate::settings::GrpcSettings;

const TOKEN: HeaderName = HeaderName::from_static(headers::TOKEN);

pub struct Gate {
    pub authenticator: Arc<Authenticator>,
    header: HeaderName,
    scheme: String,
}

impl Gate {
    pub fn new(authenticator: Arc<Authenticator>, settings: &GrpcSettings) -> Result<Self> {
        let (header, scheme) = (&settings.credential_header, &settings.credential_scheme);
        let header = header.parse().ok().filter(|header| header != TOKEN).ok_or_else(|| {
            Error::input(format!("grpc.credential_header: {} cannot carry a credential", quoted(header)))
        })?;
        if scheme.is_empty() || !scheme.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::input(format!("grpc.credential_scheme: {} is not one word", quoted(scheme))));
        }
        Ok(Self { authenticator, header, scheme: scheme.clone() })
    }

    pub fn admit(&self, method: &Method, headers: &HeaderMap) -> Result<Caller> {
        let caller = self.identify(headers)?;
        if !method.service_audiences.contains(&caller.audience()) {
            return Err(auth::refusal(Reason::AudienceWrong, caller.audience(), method.audiences));
        }
        // The engine checks this again for every surface. Here it spares reading the request.
        caller.require(method.audiences)?;
        Ok(caller)
    }

    /// Who the token speaks for, whatever its audience.
    pub fn identify(&self, headers: &HeaderMap) -> Result<Caller> {
        self.authenticator.verify(self.token(headers).ok_or_else(|| self.missing())?)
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
