//! Every surface of one engine, served together.
//!
//! [`Listeners`] are bound once and outlive any [`Server`]. When the engine is replaced, a new server accepts on
//! the same sockets while the old one drains. Clients that connect in between wait in the sockets' backlogs.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures_util::future::OptionFuture;

use crate::auth::Authenticator;
use crate::engine::Engine;
use crate::error::Result;
use crate::net::connections::Connections;
pub use crate::net::listen::Listeners;
use crate::{grpc, http};

pub struct Server {
    grpc: grpc::Server,
    http: Option<Connections<http::Surface>>,
    metrics: Option<Connections<http::Metrics>>,
}

impl Server {
    pub async fn new(
        listeners: &Listeners,
        engine: Arc<Engine>,
        authenticator: Arc<Authenticator>,
    ) -> Result<Self> {
        let http = |_| Connections::new(http::Surface::new(engine.clone(), authenticator.clone())?);
        let metrics = |_| Connections::new(http::Metrics::new(engine.clone()));
        Ok(Self {
            http: listeners.http.as_ref().map(http).transpose()?,
            metrics: listeners.metrics.as_ref().map(metrics).transpose()?,
            grpc: grpc::Server::new(engine, authenticator).await?,
        })
    }

    /// Takes new connections until `stop` completes, and gives its output. Those that are open go on being served.
    pub async fn accept<T>(&self, listeners: &Listeners, stop: impl Future<Output = T>) -> T {
        let http = self.http.as_ref().map(|http| http.accept_tcp(listeners.http.as_ref(), &listeners.room));
        let metrics = self
            .metrics
            .as_ref()
            .map(|metrics| metrics.accept_tcp(listeners.metrics.as_ref(), &listeners.room));
        tokio::select! {
            stopped = stop => stopped,
            never = self.grpc.accept(listeners) => match never {},
            Some(never) = OptionFuture::from(http) => match never {},
            Some(never) = OptionFuture::from(metrics) => match never {},
        }
    }

    /// Ends streams, and returns when the calls in progress have been answered and the connections have closed.
    pub async fn drain(self) {
        tokio::join!(
            self.grpc.drain(),
            OptionFuture::from(self.http.map(Connections::drain)),
            OptionFuture::from(self.metrics.map(Connections::drain)),
        );
    }
}
