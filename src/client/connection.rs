//! A channel that puts a fresh token on every call, and a deadline on every unary one.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderName, HeaderValue, Request, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use telha_contracts::token::{Identity, Key, Tenant};
use telha_contracts::{Audience, Reason, headers};
use tokio::net::UnixStream;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service};
use tonic::transport::Channel;

use super::options::{Options, root_cause, socket_path};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::net::unix::QuietSocket;

const TOKEN: HeaderName = HeaderName::from_static(headers::TOKEN);
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
/// Well inside the allowance for skew, so a token holds whatever the server's `grpc.token_ttl`.
const RENEWAL_SECONDS: u64 = 10;

/// A transport for the contract's generated clients. A header that a request already has is kept.
#[derive(Clone, Debug)]
pub struct Connection {
    channel: Channel,
    signer: Arc<Signer>,
    timeout: HeaderValue,
}

impl Connection {
    pub(super) async fn open(options: &Options) -> Result<Self> {
        let tenant = Tenant::new(&options.tenant_id, &options.organization_id)?;
        let address = options.find_address()?;
        let endpoint = options.endpoint(&address)?;
        let channel = match socket_path(&address) {
            Some(path) => endpoint.connect_with_connector(SocketFile(path.into())).await,
            None => endpoint.connect().await,
        };
        let channel = channel.map_err(|error| {
            Error::new(
                Reason::StoreUnavailable,
                format!("cannot connect to {address}: {}", root_cause(&error)),
            )
            .guidance(if address.starts_with("https:") {
                "Check the address. If the server's certificate is your own, set TELHA_CA_FILE."
            } else {
                "Start a server with `telha serve`, or set TELHA_ADDRESS to where one listens."
            })
        })?;
        let signer = Signer::new(options.find_key()?, options.audience, tenant, &options.worker_id)?
            .with_subject(options.subject.as_deref())?;
        Ok(Self { channel, signer: Arc::new(signer), timeout: timeout_header(options.deadline) })
    }

    pub(super) fn signing_for(&self, audience: Option<Audience>, tenant: Option<Tenant>) -> Result<Self> {
        let current = &self.signer;
        let audience = audience.unwrap_or(current.identity.audience());
        let tenant = tenant.unwrap_or_else(|| current.tenant.clone());
        let signer = Signer::new(current.key.clone(), audience, tenant, &current.worker_id)?
            .with_subject(current.identity.subject())?;
        Ok(Self { signer: Arc::new(signer), ..self.clone() })
    }
}

impl Service<Request<Body>> for Connection {
    type Response = <Channel as Service<Request<Body>>>::Response;
    type Error = tonic::transport::Error;
    type Future = <Channel as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if telha_contracts::method(request.uri().path()).is_some_and(|method| method.is_unary()) {
            request.headers_mut().entry(TIMEOUT).or_insert_with(|| self.timeout.clone());
        }
        request.headers_mut().entry(TOKEN).or_insert_with(|| self.signer.token());
        self.channel.call(request)
    }
}

/// Connects to a Unix socket.
struct SocketFile(PathBuf);

impl Service<Uri> for SocketFile {
    type Response = TokioIo<QuietSocket>;
    type Error = io::Error;
    type Future = BoxFuture<Self::Response, io::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let connecting = UnixStream::connect(self.0.clone());
        Box::pin(async { QuietSocket::new(connecting.await?.into_std()?).map(TokioIo::new) })
    }
}

/// The header has room for eight digits.
fn timeout_header(deadline: Duration) -> HeaderValue {
    let millis = deadline.as_micros().div_ceil(1_000).min(99_999_999);
    HeaderValue::try_from(format!("{millis}m")).expect("digits are ASCII")
}

struct Signer {
    key: Key,
    identity: Identity,
    /// Kept even if `identity` has no room for them, since another audience may.
    tenant: Tenant,
    worker_id: String,
    clock: Clock,
    /// The token in use, and the second it was issued.
    current: Mutex<Option<(HeaderValue, u64)>>,
}

impl Signer {
    fn new(key: Key, audience: Audience, tenant: Tenant, worker_id: &str) -> Result<Self> {
        let identity = Identity::fitting(audience, &tenant, worker_id)?;
        let worker_id = worker_id.to_owned();
        Ok(Self { key, identity, tenant, worker_id, clock: Clock::system(), current: Mutex::default() })
    }

    fn with_subject(self, subject: Option<&str>) -> Result<Self> {
        Ok(Self { identity: self.identity.with_subject(subject)?, ..self })
    }

    fn token(&self) -> HeaderValue {
        let now_seconds = self.clock.now_seconds();
        let mut current = self.current.lock();
        current.take_if(|(_, issued_at_seconds)| now_seconds.abs_diff(*issued_at_seconds) >= RENEWAL_SECONDS);
        let sign =
            || HeaderValue::try_from(self.identity.sign(&self.key, now_seconds)).expect("base64 is ASCII");
        current.get_or_insert_with(|| (sign(), now_seconds)).0.clone()
    }
}

/// Leaves out the token.
impl std::fmt::Debug for Signer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.identity.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::Authenticator;

    #[test]
    fn tokens_stay_valid_as_the_clock_moves_either_way() {
        let key = Key::new([3; 32]);
        let signer = Signer::new(key.clone(), Audience::App, Tenant::new("t", "o").unwrap(), "w").unwrap();
        let server = Authenticator::new(vec![key], Duration::from_secs(1), signer.clock.clone());
        for shift_seconds in [0, 9, 9, 9, 9, 3_600, -7_200] {
            signer.clock.shift(shift_seconds * 1_000_000);
            server.verify(signer.token().as_bytes()).unwrap();
        }
    }
}
