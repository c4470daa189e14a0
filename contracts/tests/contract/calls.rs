//! A small service of every shape, with its generated client joined straight to its generated server.

use prost::Message;
use telha_contracts::export::{ProtoFile, compile, services_text};
use telha_contracts::{Proto, ResponseStream, Rpc, headers, service};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::codegen::tokio_stream::{self, StreamExt};
use tonic::{Code, Request, Response, Status, Streaming};

/// Lists within a list.
#[derive(Clone, PartialEq, Message, Proto)]
#[reserved(3, "old")]
pub struct CountRequest {
    /// Numbers.
    #[prost(message, repeated, tag = 1)]
    pub numbers: Vec<Number>,
    /// Text.
    #[prost(string, tag = 2)]
    pub note: String,
}

/// A number.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Number {
    /// Its value.
    #[prost(uint32, tag = 1)]
    pub value: u32,
    /// Its names.
    #[prost(string, repeated, tag = 2)]
    pub names: Vec<String>,
}

/// How far to go.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RangeRequest {
    /// The first number left out.
    #[prost(uint32, tag = 1)]
    pub end: u32,
}

/// Counts.
#[service]
pub trait CountingService {
    /// One in, one out.
    #[rpc(audiences(App), retry = Read)]
    async fn count(request: CountRequest) -> Number;
    /// One in, many out.
    #[rpc(audiences(Admin), retry = Idempotent)]
    async fn range(request: RangeRequest) -> Stream<Number>;
    /// Many in, one out.
    #[rpc(public, retry = Never)]
    async fn add_up(request: Stream<Number>) -> Number;
}

struct Counter;

fn number(value: u32) -> Number {
    Number { value, names: Vec::new() }
}

impl CountingService for Counter {
    async fn count(&self, request: Request<CountRequest>) -> Result<Response<Number>, Status> {
        Ok(Response::new(number(request.get_ref().numbers.len() as u32)))
    }

    async fn range(
        &self,
        request: Request<RangeRequest>,
    ) -> Result<Response<ResponseStream<Number>>, Status> {
        Ok(Response::new(Box::pin(tokio_stream::iter((0..request.get_ref().end).map(number).map(Ok)))))
    }

    async fn add_up(&self, request: Request<Streaming<Number>>) -> Result<Response<Number>, Status> {
        let numbers: Vec<Number> = request.into_inner().collect::<Result<_, _>>().await?;
        Ok(Response::new(number(numbers.iter().map(|number| number.value).sum())))
    }
}

fn client() -> CountingServiceClient<CountingServiceServer<Counter>> {
    CountingServiceClient::new(CountingServiceServer::new(Counter))
}

#[track_caller]
fn assert_refused(status: &Status, code: Code, reason: &str) {
    assert_eq!(status.code(), code, "{status:?}");
    assert_eq!(status.metadata().get(headers::REASON).unwrap(), reason);
}

#[tokio::test]
async fn every_shape_of_call_works() {
    let request = CountRequest { numbers: vec![number(7); 3], ..Default::default() };
    assert_eq!(client().count(request).await.unwrap().into_inner(), number(3));
    let range = client().range(RangeRequest { end: 2 }).await.unwrap().into_inner();
    assert_eq!(range.collect::<Result<Vec<_>, _>>().await.unwrap(), [number(0), number(1)]);
    let sum = client().add_up(tokio_stream::iter([number(2), number(3)])).await.unwrap();
    assert_eq!(sum.into_inner(), number(5));
}

#[tokio::test]
async fn a_malformed_request_and_an_unknown_method_get_their_reasons() {
    let send = async |path| {
        let mut grpc = tonic::client::Grpc::new(CountingServiceServer::new(Counter));
        // Field 1 is a number here, where the method expects a message.
        let (request, codec) = (Request::new(number(1)), tonic_prost::ProstCodec::<_, Number>::default());
        grpc.unary(request, PathAndQuery::from_static(path), codec).await.unwrap_err()
    };
    assert_refused(&send(CountRequest::METHOD.path).await, Code::InvalidArgument, "input_invalid");
    assert_refused(&send("/telha.v1.CountingService/Other").await, Code::Unimplemented, "unimplemented");
}

#[tokio::test]
async fn a_flood_of_empty_entries_is_refused_before_it_is_decoded() {
    let nested = Number { value: 0, names: vec![String::new(); 500_000] };
    let status =
        client().count(CountRequest { numbers: vec![nested], note: String::new() }).await.unwrap_err();
    assert_refused(&status, Code::InvalidArgument, "limit_exceeded");
    assert_eq!(status.message(), "the request's lists hold 500001 entries; the limit is 500000");

    let large = CountRequest { numbers: vec![number(1)], note: "x".repeat(2 << 20) };
    assert_eq!(client().count(large).await.unwrap().into_inner(), number(1));
}

#[test]
fn streams_and_reservations_are_exported() {
    let text = services_text(&[&COUNTING_SERVICE]);
    for expected in [
        "rpc Range(RangeRequest) returns (stream Number) {\n    option idempotency_level = IDEMPOTENT;",
        "rpc AddUp(stream Number) returns (Number);",
        "message CountRequest {\n  reserved 3;\n  reserved \"old\";\n  // Numbers.\n  repeated Number numbers = 1;",
    ] {
        assert!(text.contains(expected), "no {expected:?} in:\n{text}");
    }
    compile(vec![ProtoFile { path: "counting.proto".into(), text }]).unwrap();
}
