//! How a call is served and sent, for each of the three shapes of method.
//!
//! A handler's future is awaited in place, so serving a call boxes one future: the one that tower asks for.

use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::codegen::tokio_stream::Stream;
use tonic::codegen::{Bytes, StdError, http};
use tonic::server::{ClientStreamingService, ServerStreamingService, UnaryService};
use tonic::{Request, Response, Status, Streaming, client, server};

use crate::codec::{ClientCodec, ServerCodec};
use crate::{Reason, Rpc};

/// What the handler of a server-streaming method returns.
pub type ResponseStream<T> = tonic::codegen::BoxStream<T>;

/// Implements every service whose requests `T` can all serve. So a server needs only one generic function for each
/// shape of method, and does not compile while any method is left out.
pub struct Dispatched<T>(pub T);

pub trait ServesUnary<R: Rpc> {
    fn serve(
        &self,
        request: Request<R>,
    ) -> impl Future<Output = Result<Response<R::Response>, Status>> + Send;
}

pub trait ServesServerStreaming<R: Rpc> {
    fn serve(
        &self,
        request: Request<R>,
    ) -> impl Future<Output = Result<Response<ResponseStream<R::Response>>, Status>> + Send;
}

pub trait ServesClientStreaming<R: Rpc> {
    fn serve(
        &self,
        request: Request<Streaming<R>>,
    ) -> impl Future<Output = Result<Response<R::Response>, Status>> + Send;
}

/// Whatever carries a client's calls, such as a `tonic::transport::Channel`.
pub trait Transport:
    GrpcService<
        Body,
        ResponseBody: tonic::codegen::Body<Data = Bytes, Error: Into<StdError> + Send> + Send + 'static,
    >
{
}

impl<T> Transport for T where
    T: GrpcService<
            Body,
            ResponseBody: tonic::codegen::Body<Data = Bytes, Error: Into<StdError> + Send> + Send + 'static,
        >
{
}

pub async fn unary<R: Rpc>(
    grpc: &mut client::Grpc<impl Transport>,
    request: Request<R>,
) -> Result<Response<R::Response>, Status> {
    let path = ready::<R>(grpc).await?;
    grpc.unary(request, path, ClientCodec::default()).await
}

pub async fn server_streaming<R: Rpc>(
    grpc: &mut client::Grpc<impl Transport>,
    request: Request<R>,
) -> Result<Response<Streaming<R::Response>>, Status> {
    let path = ready::<R>(grpc).await?;
    grpc.server_streaming(request, path, ClientCodec::default()).await
}

pub async fn client_streaming<R: Rpc>(
    grpc: &mut client::Grpc<impl Transport>,
    request: Request<impl Stream<Item = R> + Send + 'static>,
) -> Result<Response<R::Response>, Status> {
    let path = ready::<R>(grpc).await?;
    grpc.client_streaming(request, path, ClientCodec::default()).await
}

async fn ready<R: Rpc>(grpc: &mut client::Grpc<impl Transport>) -> Result<PathAndQuery, Status> {
    grpc.ready().await.map_err(|error| Status::unavailable(error.into().to_string()))?;
    Ok(PathAndQuery::from_static(R::METHOD.path))
}

#[doc(hidden)]
pub async fn serve_unary<R: Rpc, F: Future<Output = Result<Response<R::Response>, Status>>>(
    request: http::Request<Body>,
    limit_bytes: Option<usize>,
    handler: impl FnMut(Request<R>) -> F,
) -> http::Response<Body> {
    serving::<R>(limit_bytes).unary(Handler(handler), request).await
}

#[doc(hidden)]
pub async fn serve_server_streaming<R: Rpc, F>(
    request: http::Request<Body>,
    limit_bytes: Option<usize>,
    handler: impl FnMut(Request<R>) -> F,
) -> http::Response<Body>
where
    F: Future<Output = Result<Response<ResponseStream<R::Response>>, Status>>,
{
    serving::<R>(limit_bytes).server_streaming(Handler(handler), request).await
}

#[doc(hidden)]
pub async fn serve_client_streaming<R: Rpc, F: Future<Output = Result<Response<R::Response>, Status>>>(
    request: http::Request<Body>,
    limit_bytes: Option<usize>,
    handler: impl FnMut(Request<Streaming<R>>) -> F,
) -> http::Response<Body> {
    serving::<R>(limit_bytes).client_streaming(Handler(handler), request).await
}

#[doc(hidden)]
pub fn unknown_method() -> http::Response<Body> {
    Reason::Unimplemented.status("this server has no such method").into_http()
}

fn serving<R: Rpc>(limit_bytes: Option<usize>) -> server::Grpc<ServerCodec<R>> {
    server::Grpc::new(ServerCodec::default()).apply_max_message_size_config(limit_bytes, None)
}

struct Handler<H>(H);

impl<R: Rpc, H: FnMut(Request<R>) -> F, F> UnaryService<R> for Handler<H>
where
    F: Future<Output = Result<Response<R::Response>, Status>>,
{
    type Response = R::Response;
    type Future = F;

    fn call(&mut self, request: Request<R>) -> F {
        self.0(request)
    }
}

impl<R: Rpc, H: FnMut(Request<R>) -> F, F> ServerStreamingService<R> for Handler<H>
where
    F: Future<Output = Result<Response<ResponseStream<R::Response>>, Status>>,
{
    type Response = R::Response;
    type ResponseStream = ResponseStream<R::Response>;
    type Future = F;

    fn call(&mut self, request: Request<R>) -> F {
        self.0(request)
    }
}

impl<R: Rpc, H: FnMut(Request<Streaming<R>>) -> F, F> ClientStreamingService<R> for Handler<H>
where
    F: Future<Output = Result<Response<R::Response>, Status>>,
{
    type Response = R::Response;
    type Future = F;

    fn call(&mut self, request: Request<Streaming<R>>) -> F {
        self.0(request)
    }
}
