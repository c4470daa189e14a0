//! What no method of the contract does on demand: panic, hang, or fail in mid-stream. A mock service
//! does these behind the real transport.

use futures_util::{StreamExt, stream};
use prost::Message;
use std::time::Duration;
use telha_contracts::token::Key;
use telha_contracts::{Proto, Reason, ResponseStream, service};
use tokio::sync::{mpsc, oneshot};
use tonic::{Request, Response, Status, Streaming};

use super::deadline::Deadline;
use super::*;
use crate::client::{Client, Options};
use crate::clock::Clock;
use crate::error::Error;
use crate::net::Patience;
use crate::net::room::Room;
use crate::settings::Settings;
use crate::store::{LmdbStore, Space};

type Reply<T> = Result<Response<T>, Status>;

/// Misbehaves as asked.
#[service]
pub trait MockService {
    /// Unary.
    #[rpc(audiences(App), retry = Read)]
    async fn act(request: ActRequest) -> ActResponse;

    /// Sends one message, then acts.
    #[rpc(audiences(App), retry = Read)]
    async fn follow(request: FollowRequest) -> Stream<ActResponse>;

    /// Reads to the end.
    #[rpc(audiences(App), retry = Never)]
    async fn take(request: Stream<TakeRequest>) -> ActResponse;
}

/// What to do.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ActRequest {
    /// See `Mock::perform`.
    #[prost(string, tag = 1)]
    pub action: String,
}

/// What to do after the first message.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct FollowRequest {
    /// See `Mock::perform`.
    #[prost(string, tag = 1)]
    pub action: String,
}

/// A part of an upload.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct TakeRequest {}

/// Nothing.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ActResponse {}

#[derive(Clone)]
struct Mock {
    engine: Arc<Engine>,
    events: mpsc::UnboundedSender<&'static str>,
}

impl Mock {
    async fn perform(self, action: String) -> Result<ActResponse, Status> {
        match &*action {
            "panic" => panic!("a secret"),
            "fail" => Err(Error::internal("a secret").under("a secret").guidance("a secret").into()),
            "scan" => {
                let scan = self.engine.runtime.pool.run(Space(1), move |interrupt| {
                    let _ = self.events.send("started");
                    while !interrupt.is_raised() {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    let _ = self.events.send("interrupted");
                    Ok(ActResponse {})
                });
                Ok(scan.await?)
            }
            _ => Ok(ActResponse {}),
        }
    }
}

impl MockService for Mock {
    async fn act(&self, request: Request<ActRequest>) -> Reply<ActResponse> {
        let Deadline(expires_at) = request.extensions().get().unwrap();
        assert!(*expires_at <= tokio::time::Instant::now() + self.engine.runtime.settings.grpc.max_deadline);
        self.clone().perform(request.into_inner().action).await.map(Response::new)
    }

    async fn follow(&self, request: Request<FollowRequest>) -> Reply<ResponseStream<ActResponse>> {
        let mock = self.clone();
        let then = async move {
            // Lets the first message leave on its own.
            tokio::task::yield_now().await;
            mock.perform(request.into_inner().action).await
        };
        Ok(Response::new(stream::iter([Ok(ActResponse {})]).chain(stream::once(then)).boxed()))
    }

    async fn take(&self, request: Request<Streaming<TakeRequest>>) -> Reply<ActResponse> {
        // On a task of its own, which outlives a cancelled call.
        let (mut parts, events) = (request.into_inner(), self.events.clone());
        let reading = tokio::spawn(async move {
            let outcome = loop {
                match parts.message().await {
                    Ok(Some(_)) => drop(events.send("part")),
                    end => break end,
                }
            };
            let _ = events.send(if outcome.is_ok() { "whole" } else { "broken" });
            outcome
        });
        reading.await.unwrap().map(|_| Response::new(ActResponse {}))
    }
}

struct Fixture {
    engine: Arc<Engine>,
    client: Client,
    authenticator: Arc<Authenticator>,
    events: mpsc::UnboundedReceiver<&'static str>,
    stop: Option<oneshot::Sender<()>>,
    _directory: tempfile::TempDir,
}

impl Fixture {
    async fn start() -> Self {
        Self::with_patience(Patience::STANDARD).await
    }

    async fn with_patience(patience: Patience) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = Settings::default();
        settings.grpc.uds_path = Some(directory.path().join("socket"));
        let store = Arc::new(LmdbStore::open(&directory.path().join("data")).unwrap());
        let engine = Engine::open(store, Clock::system(), settings).unwrap();
        let key = Key::new([5; 32]);
        let authenticator = Arc::new(Authenticator::new(vec![key.clone()], LONG, Clock::system()));
        let (sender, events) = mpsc::unbounded_channel();
        let mock = MockServiceServer::new(Mock { engine: engine.clone(), events: sender });
        let routes = contract_routes(&engine).service(&MOCK_SERVICE, mock);
        let listeners = Listeners::bind_with(&engine.runtime.settings, patience).await.unwrap();
        let server = Server::with_routes(engine.clone(), authenticator.clone(), routes).await.unwrap();
        let options = Options { address: Some(listeners.unix.url()), key: Some(key), ..Options::default() };
        let (stop, stopped) = oneshot::channel();
        tokio::spawn(async move {
            tokio::select! {
                _ = stopped => {}
                never = server.accept(&listeners) => match never {},
            }
            server.drain().await;
        });
        let client = Client::connect(options).await.unwrap();
        Self { engine, client, authenticator, events, stop: Some(stop), _directory: directory }
    }

    fn mock(&self) -> MockServiceClient<crate::client::Connection> {
        MockServiceClient::new(self.client.connection())
    }

    /// A stream whose first message has arrived.
    async fn follow(&self, action: &str, deadline: Duration) -> Streaming<ActResponse> {
        let request = within(deadline, FollowRequest { action: action.into() });
        let mut stream = self.mock().follow(request).await.unwrap().into_inner();
        stream.message().await.unwrap().unwrap();
        stream
    }

    async fn expect(&mut self, events: &[&str]) {
        for event in events {
            assert_eq!(tokio::time::timeout(LONG, self.events.recv()).await.unwrap().unwrap(), *event);
        }
    }
}

const LONG: Duration = Duration::from_secs(30);
/// Long enough for a call to start on a busy machine.
const SHORT: Duration = Duration::from_secs(1);

fn within<T>(deadline: Duration, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(deadline);
    request.metadata_mut().insert("x-telha-request-id", "call-1".parse().unwrap());
    request
}

fn act(action: &str, deadline: Duration) -> Request<ActRequest> {
    within(deadline, ActRequest { action: action.into() })
}

fn reason(status: Status) -> Reason {
    Error::from(status).reason()
}

#[tokio::test]
async fn an_internal_error_or_a_panic_tells_only_the_request_id() {
    let fixture = Fixture::start().await;
    for action in ["fail", "panic"] {
        let unary = fixture.mock().act(act(action, LONG)).await.unwrap_err();
        let streamed = fixture.follow(action, LONG).await.message().await.unwrap_err();
        for status in [unary, streamed] {
            assert_eq!(status.code(), tonic::Code::Internal);
            assert_eq!(status.metadata().get("x-telha-request-id").unwrap(), "call-1");
            let details = format!("{:?}", Error::from(status));
            assert!(details.contains("call-1") && !details.contains("secret"), "{details}");
        }
    }
    fixture.mock().act(act("nothing", LONG)).await.unwrap();
}

#[tokio::test]
async fn a_deadline_or_a_caller_who_leaves_stops_blocking_work() {
    let mut fixture = Fixture::start().await;
    assert_eq!(reason(fixture.mock().act(act("scan", SHORT)).await.unwrap_err()), Reason::DeadlineExceeded);
    fixture.expect(&["started", "interrupted"]).await;

    let mut mock = fixture.mock();
    let call = tokio::spawn(async move { mock.act(act("scan", 2 * LONG)).await });
    fixture.expect(&["started"]).await;
    call.abort();
    fixture.expect(&["interrupted"]).await;

    let stream = fixture.follow("scan", 2 * LONG).await;
    fixture.expect(&["started"]).await;
    drop(stream);
    fixture.expect(&["interrupted"]).await;
}

#[tokio::test]
async fn a_stream_ends_at_its_deadline_at_shutdown_and_with_its_key() {
    for expected in [Reason::DeadlineExceeded, Reason::ShuttingDown, Reason::TokenInvalid] {
        let mut fixture = Fixture::start().await;
        let mut stream =
            fixture.follow("scan", if expected == Reason::DeadlineExceeded { SHORT } else { LONG }).await;
        fixture.expect(&["started"]).await;
        match expected {
            Reason::ShuttingDown => drop(fixture.stop.take()),
            Reason::TokenInvalid => fixture.authenticator.replace_keys(vec![Key::new([6; 32])]),
            _ => {}
        }
        assert_eq!(reason(stream.message().await.unwrap_err()), expected);
        fixture.expect(&["interrupted"]).await;
    }
}

#[tokio::test]
async fn a_stream_ends_when_its_peer_dies() {
    let patience = Patience { ping_interval: SHORT / 10, ping_timeout: SHORT, ..Patience::STANDARD };
    let mut fixture = Fixture::with_patience(patience).await;
    let _stream = fixture.follow("scan", 2 * LONG).await;
    fixture.expect(&["started"]).await;
    // The client runs on this thread, so it answers no ping while the thread is blocked.
    let frozen_at = std::time::Instant::now();
    while fixture.events.try_recv() != Ok("interrupted") {
        assert!(frozen_at.elapsed() < LONG, "the stream outlived its peer");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[tokio::test]
async fn an_upload_that_stalls_or_breaks_off_is_never_taken_for_whole() {
    let unfinished = || stream::iter([TakeRequest {}]).chain(stream::pending());
    let mut fixture = Fixture::with_patience(Patience { upload_idle: SHORT, ..Patience::STANDARD }).await;
    assert_eq!(fixture.client.upload(unfinished()).await.unwrap_err().reason(), Reason::DeadlineExceeded);
    fixture.expect(&["part", "broken"]).await;

    let mut fixture = Fixture::start().await;
    fixture.client.upload(stream::iter([TakeRequest {}])).await.unwrap();
    fixture.expect(&["part", "whole"]).await;
    let client = fixture.client.clone();
    let upload = tokio::spawn(async move { client.upload(unfinished()).await });
    fixture.expect(&["part"]).await;
    upload.abort();
    fixture.expect(&["broken"]).await;
}

#[tokio::test]
async fn many_calls_cancelled_at_once_do_not_cost_the_connection() {
    let mut fixture = Fixture::start().await;
    let mut stream = fixture.follow("scan", LONG).await;
    let calls = (0..500).map(|_| {
        let mut mock = fixture.mock();
        async move { mock.act(act("nothing", Duration::from_micros(1))).await }
    });
    futures_util::future::join_all(calls).await;
    fixture.mock().act(act("nothing", LONG)).await.unwrap();
    drop(fixture.stop.take());
    assert_eq!(reason(stream.message().await.unwrap_err()), Reason::ShuttingDown);
}

#[tokio::test]
async fn tcp_answers_are_not_held_back_for_acknowledgements() {
    let fixture = Fixture::start().await;
    let surface = Surface {
        engine: fixture.engine.clone(),
        routes: Routes::default(),
        gate: Gate::new(fixture.authenticator.clone(), fixture.engine.tenants.clone()).unwrap(),
        max_deadline: LONG,
        is_stopping: tokio::sync::watch::Sender::new(false),
    };
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let _peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (accepted, _) = listener.accept().unwrap();
    accepted.set_nonblocking(true).unwrap();
    let served = tokio::net::TcpStream::from_std(accepted.try_clone().unwrap()).unwrap();
    let seat = Room::open(Patience::STANDARD).admit(1).await;
    Connections::new(surface).unwrap().add_tcp(served, None, seat).unwrap();
    assert!(accepted.nodelay().unwrap());
}
