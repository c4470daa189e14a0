//! How long clients may keep the server waiting, with the limits shortened.

use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use prost::Message;
use telha_contracts::token::{Identity, Key, Tenant};
use telha_contracts::v1::{
    CreateRecordsRequest, GetServerInfoRequest, QueryRequest, RecordInput, WatchChangesRequest,
};
use telha_contracts::{Audience, Rpc};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UnixStream};
use tokio::time::{sleep, timeout};

use super::*;
use crate::clock::Clock;
use crate::net::Patience;
use crate::net::listen::TcpEndpoint;
use crate::settings::Settings;
use crate::store::LmdbStore;

const LONG: Duration = Duration::from_secs(30);
/// Long enough for a call to start on a busy machine.
const SHORT: Duration = Duration::from_secs(2);
const BRISK: Patience = Patience {
    upload_idle: SHORT,
    stranger_idle: SHORT,
    reply_stall: SHORT,
    sweep: Duration::from_millis(100),
    ..Patience::STANDARD
};
const RECORD_BYTES: usize = 1_000_000;
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A server with one large record, `Large/1`.
struct Fixture {
    listeners: Arc<Listeners>,
    token: String,
    _directory: tempfile::TempDir,
}

impl Fixture {
    async fn start(patience: Patience, has_tls: bool) -> Self {
        let (directory, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        let path = |name| directory.path().join(name);
        settings.grpc.uds_path = Some(path("socket"));
        for address in [&mut settings.grpc.tcp_addr, &mut settings.http.addr, &mut settings.metrics.addr] {
            *address = Some("127.0.0.1:0".into());
        }
        if has_tls {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
            std::fs::write(path("cert"), made.cert.pem()).unwrap();
            std::fs::write(path("key"), made.signing_key.serialize_pem()).unwrap();
            (settings.tls.cert, settings.tls.key) = (Some(path("cert")), Some(path("key")));
        }
        let listeners = Arc::new(Listeners::bind_with(&settings, patience).await.unwrap());
        let store = Arc::new(LmdbStore::open(&path("data")).unwrap());
        let engine = Engine::open(store, Clock::system(), settings).unwrap();
        let (key, tenant) = (Key::new([5; 32]), Tenant::new("acme", "eu").unwrap());
        let identity = Identity::new(Audience::App, Some(tenant), None).unwrap();
        let token = identity.sign(&key, Clock::system().now_seconds());
        let authenticator = Arc::new(Authenticator::new(vec![key], 10 * LONG, Clock::system()));

        let properties_json = format!(r#"{{"text": "{}"}}"#, "x".repeat(RECORD_BYTES)).into();
        let (id, labels) = (Some("Large/1".into()), vec!["Large".into()]);
        let records = vec![RecordInput { id, labels, properties_json, ..Default::default() }];
        let caller = authenticator.verify(token.as_bytes()).unwrap();
        let request = CreateRecordsRequest { records, ..Default::default() };
        engine.call(&caller, request).await.unwrap();

        let (server, bound) =
            (Server::new(&listeners, engine, authenticator).await.unwrap(), listeners.clone());
        tokio::spawn(async move { server.accept(&bound, std::future::pending::<()>()).await });
        Self { listeners, token, _directory: directory }
    }

    async fn ask_in_http1(&self) -> TcpStream {
        let mut stream = connect(&self.listeners.http).await;
        let line = "GET /v1/records/Large/1 HTTP/1.1";
        let head = format!("{line}\r\nconnection: close\r\nx-telha-token: {}\r\n\r\n", self.token);
        stream.write_all(head.as_bytes()).await.unwrap();
        stream
    }

    fn begin<R: Rpc>(
        &self,
        channel: &mut SendRequest<Bytes>,
        deadline: &str,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        let request = ::http::Request::post(format!("http://a{}", R::METHOD.path));
        let request = request.header("x-telha-token", &self.token).header("grpc-timeout", deadline);
        channel.send_request(request.body(()).unwrap(), false).unwrap()
    }

    /// The reply, unread.
    async fn call<R: Rpc>(&self, channel: &mut SendRequest<Bytes>, deadline: &str, request: R) -> RecvStream {
        let ((response, mut body), message) =
            (self.begin::<R>(channel, deadline), Message::encode_to_vec(&request));
        body.send_data([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into(), true)
            .unwrap();
        response.await.unwrap().into_body()
    }

    async fn expect_working(&self, channel: &mut SendRequest<Bytes>) {
        assert!(
            read(self.call(channel, "30S", GetServerInfoRequest {}).await, Duration::ZERO).await.unwrap() > 0
        );
    }
}

/// With a small buffer, so that what the test does not read stays with the server.
async fn connect(endpoint: &Option<TcpEndpoint>) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 * 1024).unwrap();
    socket.connect(endpoint.as_ref().unwrap().address).await.unwrap()
}

/// A call's window is 64 KiB, and the connection's is never full.
async fn http2(endpoint: &Option<TcpEndpoint>) -> SendRequest<Bytes> {
    let handshake = h2::client::Builder::new()
        .initial_connection_window_size(16 << 20)
        .handshake(connect(endpoint).await);
    let (channel, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    channel.ready().await.unwrap()
}

/// How many bytes the reply has.
async fn read(mut reply: RecvStream, pause_for_each_64_kib: Duration) -> Result<usize, h2::Error> {
    let mut bytes = 0;
    while let Some(piece) = timeout(LONG, reply.data()).await.unwrap().transpose()? {
        bytes += piece.len();
        sleep(pause_for_each_64_kib * piece.len() as u32 / 65_536).await;
        let _ = reply.flow_control().release_capacity(piece.len());
    }
    Ok(bytes)
}

/// Takes what comes without making room for more.
async fn reset_of(mut reply: RecvStream) -> Option<h2::Reason> {
    loop {
        if let Err(error) = timeout(LONG, reply.data()).await.expect("the reply was kept").unwrap() {
            return error.reason();
        }
    }
}

async fn bytes_until_closed(mut stream: impl AsyncRead + Unpin, pause: Duration) -> usize {
    let (mut buffer, mut bytes) = (vec![0; 64 * 1024], 0);
    while let Ok(count @ 1..) =
        timeout(LONG, stream.read(&mut buffer)).await.expect("the connection was kept")
    {
        bytes += count;
        sleep(pause * count as u32 / 65_536).await;
    }
    bytes
}

fn everything() -> QueryRequest {
    QueryRequest { query_json: b"{}".into() }
}

#[tokio::test]
async fn a_connection_that_shows_no_token_is_closed_on_every_listener() {
    let check = async |has_tls| {
        let fixture = Fixture::start(BRISK, has_tls).await;
        let Listeners { grpc, http, metrics, unix, .. } = &*fixture.listeners;
        let openings: &[&[u8]] = match has_tls {
            true => &[b"", b"\x16\x03\x01\x02\x00\x01"],
            false => {
                &[b"", &PREFACE[..8], PREFACE, b"GET /healthz HTTP/1.1\r\n", b"GET /healthz HTTP/1.1\r\n\r\n"]
            }
        };
        let mut streams = Vec::<Box<dyn AsyncRead + Unpin>>::new();
        for opening in openings {
            for endpoint in [grpc, http, metrics] {
                let mut stream = connect(endpoint).await;
                stream.write_all(opening).await.unwrap();
                streams.push(Box::new(stream));
            }
            let mut stream = UnixStream::connect(&unix.path).await.unwrap();
            stream.write_all(opening).await.unwrap();
            streams.push(Box::new(stream));
        }
        for stream in streams {
            bytes_until_closed(stream, Duration::ZERO).await;
        }
    };
    tokio::join!(check(false), check(true));
}

#[tokio::test]
async fn an_idle_channel_with_a_token_and_a_quiet_watch_stay_open() {
    let fixture = Fixture::start(BRISK, false).await;
    let (mut idle, mut watching) =
        (http2(&fixture.listeners.grpc).await, http2(&fixture.listeners.grpc).await);
    fixture.expect_working(&mut idle).await;
    let watch = fixture.call(&mut watching, "1H", WatchChangesRequest::default()).await;
    assert!(timeout(3 * SHORT, read(watch, Duration::ZERO)).await.is_err(), "the watch ended");
    fixture.expect_working(&mut idle).await;
}

#[tokio::test]
async fn an_unread_reply_is_cut_off_and_its_channel_goes_on() {
    let fixture = Fixture::start(BRISK, false).await;
    let (mut grpc, mut rest) = (http2(&fixture.listeners.grpc).await, http2(&fixture.listeners.http).await);
    let large = fixture.ask_in_http1().await;
    let get = ::http::Request::get("http://a/v1/records/Large/1").header("x-telha-token", &fixture.token);
    let record = rest.send_request(get.body(()).unwrap(), true).unwrap().0.await.unwrap().into_body();
    let page = fixture.call(&mut grpc, "1H", everything()).await;
    let from_the_start = WatchChangesRequest { after_tx_time: Some(0), ..Default::default() };
    let watch = fixture.call(&mut grpc, "1H", from_the_start).await;

    assert_eq!(reset_of(record).await, Some(h2::Reason::CANCEL));
    assert_eq!(reset_of(page).await, Some(h2::Reason::CANCEL));
    assert_eq!(reset_of(watch).await, Some(h2::Reason::REFUSED_STREAM));
    sleep(SHORT).await;
    fixture.expect_working(&mut grpc).await;
    assert!(bytes_until_closed(large, Duration::ZERO).await < RECORD_BYTES);
}

#[tokio::test]
async fn a_connection_that_takes_none_of_its_small_replies_is_closed() {
    let fixture = Fixture::start(BRISK, false).await;
    let no_window =
        h2::client::Builder::new().initial_window_size(0).handshake(connect(&fixture.listeners.grpc).await);
    let (mut channel, connection) = no_window.await.unwrap();
    let connection = tokio::spawn(connection);
    let _unread = fixture.call(&mut channel, "1H", GetServerInfoRequest {}).await;
    assert!(timeout(LONG, connection).await.is_ok(), "the connection was kept");
}

#[tokio::test]
async fn an_unread_reply_does_not_outlast_its_deadline() {
    let fixture = Fixture::start(Patience { reply_stall: 2 * LONG, ..BRISK }, false).await;
    let mut channel = http2(&fixture.listeners.grpc).await;
    assert_eq!(
        reset_of(fixture.call(&mut channel, "2S", everything()).await).await,
        Some(h2::Reason::CANCEL)
    );
}

#[tokio::test]
async fn a_slow_and_steady_reader_gets_all_of_its_replies() {
    let fixture = Fixture::start(BRISK, false).await;
    let mut channel = http2(&fixture.listeners.grpc).await;
    // The whole takes twice as long as a reply may stall, and the second reply waits for all of that.
    let pause = SHORT / 8;
    let first = fixture.call(&mut channel, "1H", everything()).await;
    let second = fixture.call(&mut channel, "1H", everything()).await;
    let in_turn =
        async { read(first, pause).await.unwrap().min(read(second, Duration::ZERO).await.unwrap()) };
    let plain = bytes_until_closed(fixture.ask_in_http1().await, pause);
    let (in_turn, plain) = tokio::join!(in_turn, plain);
    assert!(in_turn > RECORD_BYTES && plain > RECORD_BYTES, "{in_turn} {plain}");
}

#[tokio::test]
async fn a_stream_whose_request_trickles_in_is_refused() {
    let fixture = Fixture::start(BRISK, false).await;
    let mut channel = http2(&fixture.listeners.grpc).await;
    let (response, mut body) = fixture.begin::<WatchChangesRequest>(&mut channel, "1H");
    body.send_data(Bytes::from_static(&[0, 0, 1, 0, 0]), false).unwrap();
    tokio::spawn(async move {
        while body.send_data(Bytes::from_static(&[0]), false).is_ok() {
            sleep(SHORT / 10).await;
        }
    });
    let response = timeout(LONG, response).await.unwrap().unwrap();
    assert_eq!(response.headers()["telha-reason"], "deadline_exceeded");
}
