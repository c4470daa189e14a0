//! The Rust client.
//!
//! A request's type names its method, so a few generic functions make every call. They sign and
//! renew tokens, give unary calls a deadline, retry what is safe to retry, and return the server's
//! error as an [`Error`] with its reason, pointer and guidance.
//!
//! ```no_run
//! use telha::client::{Client, Options};
//! use telha::contracts::v1::{CreateRecordsRequest, QueryRequest, RecordInput};
//!
//! # async fn example() -> telha::Result<()> {
//! let client = Client::connect(Options::default()).await?;
//! let record = RecordInput {
//!     labels: vec!["Person".into()],
//!     properties_json: r#"{"name": "Ada"}"#.into(),
//!     ..Default::default()
//! };
//! client.write(CreateRecordsRequest { records: vec![record], ..Default::default() }).await?;
//!
//! let mut pages = client.pages(QueryRequest { query_json: r#"{"find": "Person"}"#.into() });
//! while let Some(page) = pages.next_page().await? {
//!     println!("{} records", page.records.len());
//! }
//! # Ok(())
//! # }
//! ```

mod connection;
mod options;
mod requests;
mod watch;

use std::cmp::Ordering;
use std::time::Duration;

use futures_util::Stream;
use telha_contracts::token::Tenant;
use telha_contracts::v1::{GetServerInfoRequest, ServerInfo};
use telha_contracts::{Audience, PROTOCOL_MAJOR, Reason, Retry, Rpc, call};
use tonic::client::Grpc;
use tonic::{Request, Streaming};

pub use connection::Connection;
pub use options::Options;
pub use requests::{Keyed, Paged, Pages};
pub use watch::{Resumable, Watch};

use crate::error::{Error, Result};
use crate::limits;

/// The pauses between attempts at a call that found the server unavailable.
const RETRY_PAUSES_MILLIS: [u64; 4] = [50, 150, 400, 1_000];

/// Clones are cheap and share one connection, which is made again if it breaks.
#[derive(Clone, Debug)]
pub struct Client {
    connection: Connection,
}

impl Client {
    /// Connects, and checks that the server speaks this version of the protocol.
    pub async fn connect(options: Options) -> Result<Self> {
        let client = Self { connection: Connection::open(&options).await? };
        match client.call(GetServerInfoRequest {}).await {
            Ok(server) => check_version(&server).map(|()| client),
            Err(error) if error.reason() == Reason::Unimplemented => Err(Error::new(
                Reason::Unimplemented,
                format!("the server does not speak version {PROTOCOL_MAJOR} of Telha's protocol"),
            )
            .guidance("Check the address. If the server is a newer Telha, update this client.")),
            Err(error) => Err(error),
        }
    }

    /// The same connection and key, signing for another audience.
    pub fn with_audience(&self, audience: Audience) -> Result<Self> {
        Ok(Self { connection: self.connection.signing_for(Some(audience), None)? })
    }

    /// The same connection and key, signing for another tenant.
    pub fn with_tenant(&self, tenant: Tenant) -> Result<Self> {
        Ok(Self { connection: self.connection.signing_for(None, Some(tenant))? })
    }

    /// The transport for any generated client: `AppLayerServiceClient::new(client.connection())`.
    pub fn connection(&self) -> Connection {
        self.connection.clone()
    }

    /// Makes a unary call, again if the server is unavailable and a repeat can do no harm.
    pub async fn call<R: Rpc + Clone>(&self, request: R) -> Result<R::Response> {
        match R::METHOD.retry {
            Retry::Read | Retry::Idempotent => self.call_with_retries(request).await,
            Retry::WithKey | Retry::Never => self.call_once(request).await,
        }
    }

    /// Makes a write exactly once: it gets an idempotency key if it has none, and is retried under it.
    pub async fn write<R: Keyed>(&self, mut request: R) -> Result<R::Response> {
        if request.idempotency_key().is_empty() {
            *request.idempotency_key() = uuid::Uuid::now_v7().to_string();
        }
        self.call_with_retries(request).await
    }

    /// Every page of an answer, by following cursors.
    pub fn pages<R: Paged>(&self, request: R) -> Pages<R> {
        Pages::new(self.clone(), request)
    }

    /// Opens a server's stream. It has no deadline, and its errors convert into [`Error`] with `?`.
    pub async fn stream<R: Rpc>(&self, request: R) -> Result<Streaming<R::Response>> {
        Ok(call::server_streaming(&mut self.grpc(), Request::new(request)).await?.into_inner())
    }

    /// Sends a stream of requests, with no deadline.
    pub async fn upload<R: Rpc>(
        &self,
        requests: impl Stream<Item = R> + Send + 'static,
    ) -> Result<R::Response> {
        Ok(call::client_streaming(&mut self.grpc(), Request::new(requests)).await?.into_inner())
    }

    async fn call_with_retries<R: Rpc + Clone>(&self, request: R) -> Result<R::Response> {
        for pause_millis in RETRY_PAUSES_MILLIS {
            match self.call_once(request.clone()).await {
                Err(error) if is_passing(&error) => {
                    tokio::time::sleep(Duration::from_millis(pause_millis)).await
                }
                outcome => return outcome,
            }
        }
        self.call_once(request).await
    }

    async fn call_once<R: Rpc>(&self, request: R) -> Result<R::Response> {
        Ok(call::unary(&mut self.grpc(), Request::new(request)).await?.into_inner())
    }

    fn grpc(&self) -> Grpc<Connection> {
        Grpc::new(self.connection()).max_decoding_message_size(limits::WORKER_REQUEST_BYTES)
    }
}

fn is_passing(error: &Error) -> bool {
    matches!(error.reason(), Reason::Overloaded | Reason::ShuttingDown | Reason::StoreUnavailable)
}

fn check_version(server: &ServerInfo) -> Result<()> {
    let older = match server.protocol_major.cmp(&PROTOCOL_MAJOR) {
        Ordering::Equal => return Ok(()),
        Ordering::Less => "the server",
        Ordering::Greater => "this client",
    };
    let message = format!(
        "the server ({}) speaks version {} of the protocol, and this client ({}) version {PROTOCOL_MAJOR}",
        server.daemon_version,
        server.protocol_major,
        env!("CARGO_PKG_VERSION"),
    );
    Err(Error::new(Reason::Unimplemented, message).guidance(format!("Update {older}.")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_mismatch_says_which_side_to_update() {
        let advice = |protocol_major| {
            let server = ServerInfo { protocol_major, protocol_minor: 99, ..Default::default() };
            check_version(&server).err().and_then(|error| error.details().guidance.clone())
        };
        assert_eq!(advice(PROTOCOL_MAJOR), None);
        assert_eq!(advice(PROTOCOL_MAJOR - 1).as_deref(), Some("Update the server."));
        assert_eq!(advice(PROTOCOL_MAJOR + 1).as_deref(), Some("Update this client."));
    }
}
