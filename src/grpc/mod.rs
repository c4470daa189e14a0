//! The gRPC surface: one set of services on a Unix socket and, if it is set, on TCP.
//!
//! `net` binds the sockets, `http2` speaks HTTP/2 on them, and `call` takes each call
//! through the gate and the deadline to a handler. A handler only hands its request to the engine.

mod call;
mod deadline;
mod http2;
mod routes;
mod standard;
mod status;
mod streams;
mod turns;

mod admin;
mod app;
mod info;
mod schema;
mod worker;

#[cfg(test)]
mod tests;

use std::future::pending;
use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use telha_contracts::{ResponseStream, v1};
use tokio::time::Instant;
use tonic::{Request, Response, Status};
use tonic_health::server::HealthReporter;

use crate::auth::{Authenticator, Caller};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::limits;
use crate::net::connections::{Connections, rest_after};
use crate::net::gate::Gate;
use crate::net::listen::{TcpEndpoint, UnixEndpoint};
use call::{Patience, Surface};
pub use deadline::Deadline;
use routes::Routes;

/// Implements every service of the contract.
#[derive(Clone)]
struct Handlers {
    engine: Arc<Engine>,
}

fn contract_routes(handlers: &Handlers) -> Routes {
    Routes::default()
        .service(
            &v1::APP_LAYER_SERVICE,
            v1::AppLayerServiceServer::new(handlers.clone()).max_decoding_message_size(limits::REQUEST_BYTES),
        )
        .service(
            &v1::SCHEMA_SERVICE,
            v1::SchemaServiceServer::new(handlers.clone()).max_decoding_message_size(limits::REQUEST_BYTES),
        )
        .service(
            &v1::ADMIN_SERVICE,
            v1::AdminServiceServer::new(handlers.clone()).max_decoding_message_size(limits::REQUEST_BYTES),
        )
        .service(
            &v1::INFO_SERVICE,
            v1::InfoServiceServer::new(handlers.clone())
                .max_decoding_message_size(limits::SMALL_REQUEST_BYTES),
        )
        .service(
            &v1::WORKER_SERVICE,
            v1::WorkerServiceServer::new(handlers.clone())
                .max_decoding_message_size(limits::WORKER_REQUEST_BYTES),
        )
}

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(result: Result<T>) -> Reply<T> {
    Ok(Response::new(result?))
}

fn reply_stream<T>(
    result: Result<impl Stream<Item = Result<T>> + Send + 'static>,
) -> Reply<ResponseStream<T>> {
    Ok(Response::new(Box::pin(result?.err_into())))
}

/// How long a handler may wait for something optional and still be heard.
fn reply_by<T>(request: &Request<T>) -> Result<Instant> {
    let Deadline(deadline) =
        request.extensions().get().ok_or_else(|| Error::internal("a call has no deadline"))?;
    Ok(*deadline - deadline.saturating_duration_since(Instant::now()) / 5)
}

/// Who the gate let in.
fn caller<T>(request: &Request<T>) -> Result<Caller> {
    request.extensions().get().cloned().ok_or_else(|| Error::internal("a public method asked for its caller"))
}

/// A server whose sockets are bound. Clients can connect, and are answered once it runs.
pub struct Server {
    engine: Arc<Engine>,
    health: HealthReporter,
    connections: Connections<Surface>,
    unix: UnixEndpoint,
    tcp: Option<TcpEndpoint>,
}

impl Server {
    pub async fn bind(engine: Arc<Engine>, authenticator: Arc<Authenticator>) -> Result<Self> {
        let routes = contract_routes(&Handlers { engine: engine.clone() });
        Self::bind_routes(engine, authenticator, routes, Patience::STANDARD).await
    }

    async fn bind_routes(
        engine: Arc<Engine>,
        authenticator: Arc<Authenticator>,
        routes: Routes,
        patience: Patience,
    ) -> Result<Self> {
        let settings = &engine.settings;
        let health = HealthReporter::new();
        standard::report_health(&health, &engine).await;
        let surface = Surface {
            engine: engine.clone(),
            routes: standard::add_reflection(standard::add_health(routes, &health))?,
            gate: Gate::new(authenticator, &settings.grpc)?,
            max_deadline: settings.grpc.max_deadline,
            patience,
            is_stopping: tokio::sync::watch::Sender::new(false),
        };
        let connections = Connections::new(Arc::new(surface)).map_err(Error::internal)?;
        // The socket file comes last, so whoever sees it can use either transport.
        let tcp =
            TcpEndpoint::bind("grpc.tcp_addr", settings.grpc.tcp_addr.as_deref(), &settings.tls, &["h2"])
                .await?;
        let unix = UnixEndpoint::bind(settings)?;
        Ok(Self { engine, health, connections, unix, tcp })
    }

    /// Where it listens, in the form that clients take.
    pub fn addresses(&self) -> Vec<String> {
        self.tcp
            .iter()
            .map(TcpEndpoint::url)
            .chain([format!("unix://{}", self.unix.path.display())])
            .collect()
    }

    /// Serves until `shutdown` completes. Then it stops listening, ends streams, and returns when
    /// the calls in progress have been answered.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { engine, health, mut connections, unix, tcp } = self;
        tokio::select! {
            () = shutdown => {}
            () = standard::follow_health(&health, &engine) => {}
            () = accept_forever(&mut connections, &unix, tcp.as_ref()) => {}
        }
        drop((unix, tcp));
        connections.drain().await;
    }
}

async fn accept_forever(
    connections: &mut Connections<Surface>,
    unix: &UnixEndpoint,
    tcp: Option<&TcpEndpoint>,
) {
    let accept_tcp = async || {
        let Some(tcp) = tcp else { return pending().await };
        tcp.listener.accept().await.map(|(stream, _)| (stream, tcp.tls.clone()))
    };
    loop {
        let added: io::Result<()> = tokio::select! {
            accepted = unix.listener.accept() => accepted.and_then(|(stream, _)| connections.add_unix(stream)),
            accepted = accept_tcp() => accepted.and_then(|(stream, tls)| connections.add_tcp(stream, tls)),
        };
        if let Err(error) = added {
            rest_after(error).await;
        }
    }
}
