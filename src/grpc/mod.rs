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

use std::convert::Infallible;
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
use crate::net::connections::Connections;
use crate::net::gate::Gate;
use crate::net::listen::Listeners;
use call::Surface;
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

pub(crate) struct Server {
    engine: Arc<Engine>,
    health: HealthReporter,
    connections: Connections<Surface>,
}

impl Server {
    pub async fn new(engine: Arc<Engine>, authenticator: Arc<Authenticator>) -> Result<Self> {
        let routes = contract_routes(&Handlers { engine: engine.clone() });
        Self::with_routes(engine, authenticator, routes).await
    }

    async fn with_routes(
        engine: Arc<Engine>,
        authenticator: Arc<Authenticator>,
        routes: Routes,
    ) -> Result<Self> {
        let settings = &engine.settings;
        let health = HealthReporter::new();
        standard::report_health(&health, &engine).await;
        let surface = Surface {
            engine: engine.clone(),
            routes: standard::add_reflection(standard::add_health(routes, &health))?,
            gate: Gate::new(authenticator, &settings.grpc)?,
            max_deadline: settings.grpc.max_deadline,
            is_stopping: tokio::sync::watch::Sender::new(false),
        };
        Ok(Self { connections: Connections::new(surface)?, engine, health })
    }

    pub async fn accept(&self, listeners: &Listeners) -> Infallible {
        tokio::select! {
            never = standard::follow_health(&self.health, &self.engine) => never,
            never = self.connections.accept_unix(&listeners.unix, &listeners.room) => never,
            never = self.connections.accept_tcp(listeners.grpc.as_ref(), &listeners.room) => never,
        }
    }

    pub async fn drain(self) {
        self.connections.drain().await;
    }
}
