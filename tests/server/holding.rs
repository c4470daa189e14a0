//! How many bytes and connections clients can make the server hold. The bounds in time are tested in `src/server`.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use prost::Message;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use telha::client::{Client, Options};
use telha::contracts::v1::{GetServerInfoRequest, QueryRequest};
use telha::contracts::{Audience, Rpc};
use telha::limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use crate::harness::{Server, binary};
use crate::searching::until;
use crate::web::{self, Web};
use crate::wire::framed;

const LONG: Duration = Duration::from_secs(30);
const RECORD_BYTES: usize = 1_000_000;
/// How many replies with one record fit in a tenant's share.
const SHARE: usize = limits::UNREAD_BYTES_PER_TENANT / RECORD_BYTES;
/// And in what a tenant may hold while it is reading.
const BURST: usize = limits::UNREAD_BYTES / 4 * 3 / RECORD_BYTES;
const READ: &str = "GET /v1/records/Large/1";

async fn with_large_record(server: &Server, tenant_id: &str) -> Web {
    let web = Web::new(server, tenant_id, Audience::App);
    let record =
        json!({"id": "Large/1", "labels": ["Large"], "properties": {"text": "x".repeat(RECORD_BYTES)}});
    web.send("POST /v1/records", json!({"records": [record]})).await.success();
    web
}

/// With a small buffer, so that what the test does not read stays with the server.
async fn connect(url: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 * 1024).unwrap();
    let address = url.split('/').nth(2).unwrap().parse().unwrap();
    timeout(LONG, socket.connect(address)).await.expect("the server accepts no more").unwrap()
}

async fn status(stream: &mut TcpStream) -> u16 {
    let mut line = [0; 12];
    timeout(LONG, stream.read_exact(&mut line)).await.expect("no answer came").unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

/// Reads no more of the reply than its status.
async fn leave_unread(server: &Server, web: &Web, line: &str, body: &str) -> (u16, TcpStream) {
    let mut stream = connect(server.http_url()).await;
    let head = web.with("content-length", &body.len().to_string()).with("connection", "close").head(line);
    stream.write_all((head + body).as_bytes()).await.unwrap();
    (status(&mut stream).await, stream)
}

async fn is_whole(mut stream: TcpStream) -> bool {
    let mut rest = Vec::new();
    stream.read_to_end(&mut rest).await.is_ok() && rest.len() > RECORD_BYTES
}

fn start_with_descriptors(limit: usize) -> Server {
    let own = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: own.maximum.or(Some(10_240)), ..own });
    let mut server = Server::stopped();
    server.set("TELHA_HTTP_ADDR", "127.0.0.1:0");
    server.set("TELHA_METRICS_ADDR", "127.0.0.1:0");
    let script = format!(r#"ulimit -n {limit} && exec "$0" serve"#);
    server.restart_as(server.command("sh").args(["-c", &script]).arg(binary()));
    server
}

#[tokio::test]
async fn unread_replies_stop_at_a_tenants_share_and_cost_nobody_else() {
    let server = web::start(&[]);
    let (web, other) = (with_large_record(&server, "acme").await, with_large_record(&server, "other").await);
    let mut unread = Vec::new();
    for _ in 0..SHARE {
        unread.push(leave_unread(&server, &web, READ, "").await);
    }
    assert!(unread.iter().all(|(status, _)| *status == 200));
    // It takes the server a moment to see that they are not being read.
    until("a refusal", async || web.send(READ, "").await.status != 200).await;
    assert_eq!(web.send(READ, "").await.refusal(), (503, "overloaded"));

    other.send(READ, "").await.success();
    web.send("GET /v1/labels", "").await.success();
    let patched = web.send("PATCH /v1/records/Large/1", json!({"properties": {"n": 1}})).await.success();
    assert_eq!(patched["record"]["properties"]["text"].as_str().unwrap().len(), RECORD_BYTES);
    assert!(is_whole(unread.remove(0).1).await && is_whole(unread.remove(0).1).await);
    web.send(READ, "").await.success();
}

#[tokio::test]
async fn unread_grpc_replies_count_against_the_same_share() {
    let server = web::start(&[]);
    let (web, token) = (with_large_record(&server, "acme").await, server.token("acme", Audience::App));
    let (mut channel, connection) =
        h2::client::handshake(connect(&server.addresses()[1]).await).await.unwrap();
    let connection = tokio::spawn(connection);
    let query = framed(&QueryRequest { query_json: b"{}".into() }.encode_to_vec());
    let calls = (0..BURST + 5).map(|_| {
        let request = http::Request::post(format!("http://a{}", QueryRequest::METHOD.path));
        let request = request.header("x-telha-token", &token).header("grpc-timeout", "1H");
        let (response, mut body) = channel.send_request(request.body(()).unwrap(), false).unwrap();
        body.send_data(query.clone(), true).unwrap();
        response
    });
    let unread = Vec::from_iter(join_all(calls).await.into_iter().map(Result::unwrap));
    let reasons = Vec::from_iter(unread.iter().filter_map(|reply| reply.headers().get("telha-reason")));
    assert!((SHARE..=BURST).contains(&(unread.len() - reasons.len())), "{}", reasons.len());
    assert!(reasons.iter().all(|reason| *reason == "overloaded"));
    assert_eq!(web.send(READ, "").await.refusal(), (503, "overloaded"));

    connection.abort();
    let freed = async {
        while web.send(READ, "").await.status != 200 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(LONG, freed).await.expect("the share is still taken");
}

#[tokio::test]
async fn replies_to_writes_are_never_refused_and_the_stalest_are_cut_off_at_the_total() {
    let server = web::start(&[]);
    let (web, other) = (with_large_record(&server, "acme").await, with_large_record(&server, "other").await);
    let (_, bystander) = leave_unread(&server, &other, READ, "").await;
    // A repeat gets the first reply again, and takes no time to write.
    let (keyed, mut unread) = (web.with("idempotency-key", "one"), Vec::new());
    for _ in 0..limits::UNREAD_BYTES / RECORD_BYTES + 5 {
        let (status, stream) =
            leave_unread(&server, &keyed, "PATCH /v1/records/Large/1", r#"{"properties": {"n": 1}}"#).await;
        assert_eq!(status, 200);
        unread.push(stream);
    }
    other.send(READ, "").await.success();
    assert!(is_whole(bystander).await);
    let whole = join_all(unread.into_iter().map(is_whole)).await;
    assert!(whole.iter().filter(|is_whole| **is_whole).count() * RECORD_BYTES <= limits::UNREAD_BYTES);
    assert!(whole[whole.len() - 1]);
}

#[tokio::test]
async fn unfinished_requests_stop_at_a_tenants_share() {
    let server = web::start(&[("TELHA_GRPC_MAX_DEADLINE", "10m")]);
    let (web, other) = (Web::new(&server, "acme", Audience::App), Web::new(&server, "other", Audience::App));
    let head = web.with("content-length", &limits::REQUEST_BYTES.to_string()).head("POST /v1/batch");
    let (most_of_it, mut streams) = (Bytes::from(vec![b' '; limits::REQUEST_BYTES - 1]), Vec::new());
    for _ in 0..=limits::UNFINISHED_BYTES_PER_TENANT / limits::REQUEST_BYTES {
        let mut stream = web.connect().await;
        stream.write_all(head.as_bytes()).await.unwrap();
        // The server may answer and close before it has all come.
        let _ = stream.write_all(&most_of_it).await;
        streams.push(stream);
    }
    assert_eq!(select_all(streams.iter_mut().map(|stream| Box::pin(status(stream)))).await.0, 503);
    with_large_record(&server, "other").await;
    other.send(READ, "").await.success();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_reads_may_have_more_than_its_share_under_way() {
    let server = web::start(&[]);
    with_large_record(&server, "acme").await;
    let options = Options { tenant_id: "acme".into(), deadline: LONG, ..server.options() };
    let client = Client::connect(options).await.unwrap();
    let reads = (0..2 * SHARE).map(|_| client.call(QueryRequest { query_json: b"{}".into() }));
    assert!(join_all(reads).await.iter().all(Result::is_ok));
    assert!(server.cli(&["status"]).success().contains(", 0 of them failed"));
}

#[tokio::test]
async fn a_request_counts_at_the_size_that_it_announces() {
    let server = web::start(&[]);
    let (mut channel, connection) =
        h2::client::handshake(connect(&server.addresses()[1]).await).await.unwrap();
    tokio::spawn(connection);
    let prefix = Bytes::from([&[0], &(limits::REQUEST_BYTES as u32).to_be_bytes()[..]].concat());
    let (token, mut bodies) = (server.token("acme", Audience::App), Vec::new());
    let calls = (0..=limits::UNFINISHED_BYTES_PER_TENANT / limits::REQUEST_BYTES).map(|_| {
        let request = http::Request::post(format!("http://a{}", QueryRequest::METHOD.path));
        let request = request.header("x-telha-token", &token).header("grpc-timeout", "1H");
        let (response, mut body) = channel.send_request(request.body(()).unwrap(), false).unwrap();
        body.send_data(prefix.clone(), false).unwrap();
        bodies.push(body);
        response
    });
    let (first, ..) = select_all(calls).await;
    assert_eq!(first.unwrap().headers()["telha-reason"], "overloaded");
}

#[tokio::test]
async fn silent_connections_shut_nobody_out_and_are_closed() {
    let server = start_with_descriptors(1_024);
    let (web, before) = (Web::new(&server, "default", Audience::App), server.client().await);
    let urls = [&server.addresses()[1], server.http_url(), server.metrics_url.as_ref().unwrap()];
    let mut silent = Vec::new();
    for url in urls.iter().cycle().take(1_100) {
        silent.push(connect(url).await);
    }
    server.cli(&["status", "--timeout", "8s"]).success();
    let over_tcp = Options { address: Some(urls[0].into()), ..server.options() };
    Client::connect(over_tcp).await.unwrap().call(GetServerInfoRequest {}).await.unwrap();
    before.call(GetServerInfoRequest {}).await.unwrap();
    web.send("POST /v1/sources?sourceName=a&format=text", "text").await.success();
    assert!(!server.log().contains("cannot accept"), "the descriptors ran out");

    for mut stream in silent {
        timeout(LONG, stream.read_to_end(&mut Vec::new())).await.expect("a silent connection was kept").ok();
    }
    before.call(GetServerInfoRequest {}).await.unwrap();
}

#[tokio::test]
async fn a_tenant_with_every_connection_loses_only_its_own() {
    let server = start_with_descriptors(256);
    let (web, other) = (Web::new(&server, "acme", Audience::App), Web::new(&server, "other", Audience::App));
    let ask = async |web: &Web, stream: &mut TcpStream| {
        stream.write_all(web.head("HEAD /v1/labels").as_bytes()).await.unwrap();
        assert_eq!(status(stream).await, 200);
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap());
        }
    };
    let (mut oldest, mut idle) = (other.connect().await, Vec::new());
    ask(&other, &mut oldest).await;
    for _ in 0..300 {
        let mut stream = web.connect().await;
        ask(&web, &mut stream).await;
        idle.push(stream);
    }
    ask(&other, &mut oldest).await;
    server.cli(&["status"]).success();
}
