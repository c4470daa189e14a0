//! Which paths are served, under which rules, and by whom.
//!
//! Routes are made from the contract's table, never from what a handler happens to answer. So a
//! method without a rule cannot be reached.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response};
use telha_contracts::{Method, Service};
use tonic::body::Body;
use tonic::codegen::BoxFuture;

type Answer = BoxFuture<Response<Body>, Infallible>;

pub struct Route {
    pub path: &'static str,
    /// Who may call it. `None` needs neither a token nor a deadline.
    pub rule: Option<&'static Method>,
    pub shape: Shape,
    pub handler: Arc<dyn Fn(Request<Body>) -> Answer + Send + Sync>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Unary,
    /// The client streams, and the server answers once.
    Upload,
    /// The server streams.
    Stream,
}

/// A generated server, which is always ready.
pub trait Handler:
    tonic::codegen::Service<Request<Body>, Future = Answer> + Clone + Send + Sync + 'static
{
}

impl<T> Handler for T where
    T: tonic::codegen::Service<Request<Body>, Future = Answer> + Clone + Send + Sync + 'static
{
}

#[derive(Default)]
pub struct Routes(foldhash::HashMap<&'static str, Route>);

impl Routes {
    /// Serves every method of a service of the contract.
    #[must_use]
    pub fn service(self, service: &Service, handler: impl Handler) -> Self {
        service.methods.iter().fold(self, |routes, method| {
            let shape = match (method.client_streaming, method.server_streaming) {
                (_, true) => Shape::Stream,
                (true, false) => Shape::Upload,
                (false, false) => Shape::Unary,
            };
            routes.route(method.path, (!method.is_public()).then_some(*method), shape, handler.clone())
        })
    }

    /// Serves a method of a standard gRPC service to anyone.
    #[must_use]
    pub fn public(self, path: &'static str, shape: Shape, handler: impl Handler) -> Self {
        self.route(path, None, shape, handler)
    }

    pub fn find(&self, path: &str) -> Option<&Route> {
        self.0.get(path)
    }

    fn route(
        mut self,
        path: &'static str,
        rule: Option<&'static Method>,
        shape: Shape,
        handler: impl Handler,
    ) -> Self {
        let handler = Arc::new(move |request| handler.clone().call(request));
        self.0.insert(path, Route { path, rule, shape, handler });
        self
    }
}
