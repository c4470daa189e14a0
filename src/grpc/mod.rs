//! The gRPC surface: one set of services on a Unix socket and, if it is set, on TCP.
//!
//! `net` binds the sockets, `http2` speaks HTTP/2 on them, and `call` takes each call
//! through the gate and the deadline to `dispatch`, which hands its request to the engine.

mod call;
mod deadline;
mod dispatch;
mod http2;
mod routes;
mod standard;
mod status;
mod streams;
mod time_slices;

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;

use tonic_health::server::HealthReporter;

use crate::auth::Authenticator;
use crate::engine::Engine;
use crate::error::Result;
use crate::net::connections::Connections;
use crate::net::gate::Gate;
use crate::net::listen::Listeners;
use call::Surface;
use dispatch::contract_routes;
use routes::Routes;

pub(crate) struct Server {
    engine: Arc<Engine>,
    health: HealthReporter,
    connections: Connections<Surface>,
}

impl Server {
    pub async fn new(engine: Arc<Engine>, authenticator: Arc<Authenticator>) -> Result<Self> {
        let routes = contract_routes(&engine);
        Self::with_routes(engine, authenticator, routes).await
    }

    async fn with_routes(
        engine: Arc<Engine>,
        authenticator: Arc<Authenticator>,
        routes: Routes,
    ) -> Result<Self> {
        let settings = &engine.runtime.settings;
        let health = HealthReporter::new();
        standard::report_health(&health, &engine).await;
        let surface = Surface {
            engine: engine.clone(),
            routes: standard::add_reflection(standard::add_health(routes, &health))?,
            gate: Gate::new(authenticator, engine.tenants.clone())?,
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
