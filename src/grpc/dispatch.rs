//! Serves every service of the contract from the engine.
//!
//! The contract implements its services for whatever can serve each of their requests. So there is one function
//! here for each shape of method, and none for any particular method.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use http::Extensions;
use telha_contracts::call::{Dispatched, ServesClientStreaming, ServesServerStreaming, ServesUnary};
use telha_contracts::{ResponseStream, v1};
use tonic::{Request, Response, Status, Streaming};

use super::deadline::Deadline;
use super::routes::Routes;
use crate::engine::{Engine, Part};
use crate::limits::{REQUEST_BYTES, SMALL_REQUEST_BYTES, WORKER_REQUEST_BYTES};
use crate::net::trace::TraceId;
use crate::tenants::{ClientStream, Envelope, ServerStream, Unary};

pub fn contract_routes(engine: &Arc<Engine>) -> Routes {
    let all = || Dispatched(Dispatcher(engine.clone()));
    Routes::default()
        .service(
            &v1::APP_LAYER_SERVICE,
            v1::AppLayerServiceServer::new(all()).max_decoding_message_size(REQUEST_BYTES),
        )
        .service(
            &v1::SCHEMA_SERVICE,
            v1::SchemaServiceServer::new(all()).max_decoding_message_size(REQUEST_BYTES),
        )
        .service(
            &v1::ADMIN_SERVICE,
            v1::AdminServiceServer::new(all()).max_decoding_message_size(REQUEST_BYTES),
        )
        .service(
            &v1::INFO_SERVICE,
            v1::InfoServiceServer::new(all()).max_decoding_message_size(SMALL_REQUEST_BYTES),
        )
        .service(
            &v1::WORKER_SERVICE,
            v1::WorkerServiceServer::new(all()).max_decoding_message_size(WORKER_REQUEST_BYTES),
        )
}

struct Dispatcher(Arc<Engine>);

/// What `call` has put in the request's extensions.
fn envelope(extensions: &Extensions) -> Envelope<'_> {
    Envelope {
        caller: extensions.get(),
        deadline: extensions.get().map(|Deadline(deadline)| *deadline),
        trace_id: TraceId::of(extensions),
    }
}

impl<R: Unary<Feature: Part>> ServesUnary<R> for Dispatcher {
    async fn serve(&self, request: Request<R>) -> Result<Response<R::Response>, Status> {
        let (_, extensions, request) = request.into_parts();
        Ok(Response::new(self.0.call(envelope(&extensions), request).await?))
    }
}

impl<R: ServerStream<Feature: Part>> ServesServerStreaming<R> for Dispatcher {
    async fn serve(&self, request: Request<R>) -> Result<Response<ResponseStream<R::Response>>, Status> {
        let (_, extensions, request) = request.into_parts();
        Ok(Response::new(self.0.stream(envelope(&extensions), request).await?.err_into().boxed()))
    }
}

impl<R: ClientStream<Feature: Part>> ServesClientStreaming<R> for Dispatcher {
    async fn serve(&self, request: Request<Streaming<R>>) -> Result<Response<R::Response>, Status> {
        let (_, extensions, requests) = request.into_parts();
        Ok(Response::new(self.0.upload(envelope(&extensions), requests.err_into().boxed()).await?))
    }
}
