//! Calls made frame by frame, for what a generated client would never send.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use telha::Error;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::{Channel, Endpoint};

pub const DEADLINE: (&str, &str) = ("grpc-timeout", "30S");

pub async fn connect(address: &str) -> Channel {
    Endpoint::from_shared(address.to_owned()).unwrap().connect().await.unwrap()
}

/// A message behind gRPC's five-byte prefix.
pub fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

/// `None` if the server began an answer, or else the status that it sent in place of one.
pub async fn call(channel: &Channel, path: &str, headers: &[(&str, &str)], body: Bytes) -> Option<Status> {
    call_slowly(channel, path, headers, stream::iter([body])).await
}

pub async fn call_slowly(
    channel: &Channel,
    path: &str,
    headers: &[(&str, &str)],
    body: impl Stream<Item = Bytes> + Send + 'static,
) -> Option<Status> {
    let mut request =
        http::Request::post(path).header("content-type", "application/grpc").header("te", "trailers");
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let body = Body::new(StreamBody::new(body.map(|bytes| Ok::<_, Infallible>(Frame::data(bytes)))));
    let mut channel = channel.clone();
    std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    Status::from_header_map(channel.call(request.body(body).unwrap()).await.unwrap().headers())
}

/// Checks what every error must carry.
#[track_caller]
pub fn refusal(status: Option<Status>) -> Error {
    let status = status.expect("the call should have been refused");
    let error = Error::from(status.clone());
    assert_eq!(status.code(), error.reason().code(), "{status:?}");
    assert_eq!(status.metadata().get("telha-reason").unwrap(), error.reason().slug());
    assert!(!status.metadata().get("x-telha-request-id").unwrap().is_empty());
    error
}
