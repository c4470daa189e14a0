//! Sockets, TLS, deadlines, limits, the standard services, and starting and stopping.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use telha::client::{Client, Options};
use telha::contracts::v1::{GetCapabilitiesRequest, GetServerInfoRequest, QueryRequest, SERVICES};
use telha::contracts::{Audience, Reason, Rpc, methods};
use telha::limits;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::{Output, Server};
use crate::wire::{self, DEADLINE, framed, refusal};

const TOKEN: &str = "x-telha-token";
const REQUEST_ID: &str = "x-telha-request-id";
const INFO: &str = GetServerInfoRequest::METHOD.path;

fn socket(server: &Server) -> PathBuf {
    server.addresses()[0].strip_prefix("unix://").unwrap().into()
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn both_transports_give_the_same_answers_to_many_calls_at_once() {
    let server = Server::start();
    let expected = server.client().await.call(GetServerInfoRequest {}).await.unwrap();
    assert_eq!((&*expected.daemon_version, expected.protocol_major), (env!("CARGO_PKG_VERSION"), 1));
    for address in server.addresses() {
        let client =
            Client::connect(Options { address: Some(address.clone()), ..server.options() }).await.unwrap();
        let answers = future::try_join_all((0..500).map(|_| client.call(GetServerInfoRequest {}))).await;
        assert!(answers.unwrap().iter().all(|answer| *answer == expected));
        let capabilities = client.call(GetCapabilitiesRequest {}).await.unwrap().capabilities;
        assert!(capabilities.iter().any(|capability| capability.id == "records"));
    }
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file_whose_path_only_an_operator_sees() {
    let mut server = Server::stopped();
    fs::write(server.path("telha.toml"), "[grpc]\nuds_path = 'file.sock'\n").unwrap();
    let start = |server: &mut Server, flags: &[&str]| {
        let mut command = server.command(env!("CARGO_BIN_EXE_telha"));
        server.restart_as(command.args(["serve", "--config", "telha.toml"]).args(flags));
        socket(server).file_name().unwrap().to_owned()
    };
    assert_eq!(start(&mut server, &[]), "file.sock");
    server.set("TELHA_GRPC_UDS_PATH", "variable.sock");
    assert_eq!(start(&mut server, &[]), "variable.sock");
    assert_eq!(start(&mut server, &["--uds-path", "flag.sock"]), "flag.sock");

    let client = server.client().await;
    for audience in Audience::ALL {
        let info = client.with_audience(audience).unwrap().call(GetServerInfoRequest {}).await.unwrap();
        assert_eq!(info.config_path.ends_with("/telha.toml"), audience == Audience::Operator);
    }
}

#[test]
fn the_socket_is_private_whatever_the_umask() {
    let group = rustix::process::getegid().as_raw();
    for (umask, group_setting, modes) in
        [("000", String::new(), (0o700, 0o600)), ("077", group.to_string(), (0o750, 0o660))]
    {
        let mut server = Server::stopped();
        server.set("TELHA_GRPC_UDS_GROUP", &group_setting);
        let mut shell = server.command("sh");
        server.restart_as(shell.args([
            "-c",
            &format!("umask {umask}; exec \"$0\" serve"),
            env!("CARGO_BIN_EXE_telha"),
        ]));
        let socket = socket(&server);
        assert!(socket.starts_with(server.path("")) && socket.ends_with("telha/daemon.sock"));
        assert_eq!((mode(socket.parent().unwrap()), mode(&socket)), modes);
        assert_eq!(fs::metadata(&socket).unwrap().gid(), group);
    }
}

#[tokio::test]
async fn a_stale_socket_is_replaced_and_anything_else_is_left_alone() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let client = server.client().await;
    server.kill();
    assert!(socket(&server).exists());
    server.restart();
    client.call(GetServerInfoRequest {}).await.expect("the client connects again by itself");

    fs::write(server.path("notes"), "mine").unwrap();
    let _foreign = std::os::unix::net::UnixListener::bind(server.path("foreign.sock")).unwrap();
    for (flags, complaint) in [
        (&[][..], "another server is listening"),
        (&["--uds-path", "foreign.sock"], "another server is listening"),
        (&["--uds-path", "notes"], "is not a socket"),
    ] {
        let second = server.cli(&[&["serve", "--data-dir", "second"], flags].concat());
        assert!(second.code == 2 && second.stderr.contains(complaint), "{second:?}");
    }
    assert_ne!(server.cli(&["serve", "--uds-path", "second.sock"]).code, 0, "the data directory is taken");
    assert_eq!(fs::read_to_string(server.path("notes")).unwrap(), "mine");
    server.client().await;
}

#[test]
fn a_bad_setting_stops_the_start_and_is_named() {
    for (name, value, complaint) in [
        ("TELHA_GRPC_MAX_DEADLINE", "30", "TELHA_GRPC_MAX_DEADLINE"),
        ("TELHA_GRPC_TOKEN_KEY", "abcd", "64 hexadecimal digits"),
        ("TELHA_GRPC_TOKEN_KEY_FILE", "absent", "cannot read absent"),
        ("TELHA_GRPC_CREDENTIAL_HEADER", "a b", "grpc.credential_header"),
        ("TELHA_GRPC_UDS_GROUP", "no-such-group", "no-such-group"),
        ("TELHA_GRPC_TCP_ADDR", "7400", "a host and a free port"),
        ("TELHA_TLS_CERT", "cert.pem", "set together"),
    ] {
        let mut server = Server::stopped();
        server.set(name, value);
        let output = server.cli(&["serve"]);
        assert!(output.code == 2 && output.stderr.contains(complaint), "{output:?}");
    }
}

#[tokio::test]
async fn tcp_can_be_served_under_tls() {
    let mut server = Server::stopped();
    for name in ["server", "stranger"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(server.path(&format!("{name}.pem")), made.cert.pem()).unwrap();
        fs::write(server.path(&format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
    }
    server.set("TELHA_TLS_CERT", "server.pem");
    server.set("TELHA_TLS_KEY", "stranger.key");
    assert!(server.cli(&["serve"]).stderr.contains("cannot be used together"));
    server.set("TELHA_TLS_KEY", "server.key");
    server.restart();

    let secure = &server.addresses()[1];
    let connect = |address: String, trusted: &str| {
        Client::connect(Options {
            address: Some(address),
            ca_file: Some(server.path(trusted)),
            ..server.options()
        })
    };
    let untrusted = connect(secure.clone(), "stranger.pem").await.unwrap_err();
    assert!(untrusted.to_string().contains("certificate"), "{untrusted}");
    let plain = connect(secure.replace("https:", "http:"), "server.pem").await.unwrap_err();
    assert_eq!(plain.reason(), Reason::StoreUnavailable, "{plain}");
    connect(secure.clone(), "server.pem").await.unwrap();
}

#[tokio::test]
async fn every_unary_call_needs_a_deadline_and_no_stream_does() {
    let server = Server::start();
    let channel = wire::connect(&server.addresses()[0]).await;
    for method in methods().filter(|method| !method.is_public()) {
        let token = server.token("acme", method.audiences[0]);
        let error = refusal(wire::call(&channel, method.path, &[(TOKEN, &token)], framed(&[0xFF])).await);
        let expected = if method.is_unary() { Reason::DeadlineRequired } else { Reason::InputInvalid };
        assert_eq!(error.reason(), expected, "{}", method.path);
        assert!(!method.is_unary() || error.details().guidance.is_some());
    }
}

#[tokio::test]
async fn a_long_deadline_is_cut_to_the_ceiling() {
    let server = Server::start_with(&[("TELHA_GRPC_MAX_DEADLINE", "100ms")]);
    let (channel, token) = (wire::connect(&server.addresses()[1]).await, server.token("acme", Audience::App));
    let headers = [(TOKEN, &*token), ("grpc-timeout", "99999999H")];
    let error = refusal(wire::call_slowly(&channel, INFO, &headers, stream::pending()).await);
    assert_eq!(error.reason(), Reason::DeadlineExceeded);
    assert!(error.to_string().contains("100ms"), "{error}");
}

#[tokio::test]
async fn what_grpc_itself_refuses_still_has_a_reason() {
    let server = Server::start();
    let (channel, token) = (wire::connect(&server.addresses()[0]).await, server.token("acme", Audience::App));
    let two_messages = Bytes::from_static(&[0; 10]);
    for (path, header, body, expected) in [
        ("/telha.v2.InfoService/GetServerInfo", DEADLINE, framed(&[]), Reason::Unimplemented),
        ("/telha.v1.InfoService/Nothing", DEADLINE, framed(&[]), Reason::Unimplemented),
        (INFO, ("grpc-timeout", "soon"), framed(&[]), Reason::InputInvalid),
        (INFO, DEADLINE, Bytes::new(), Reason::InputInvalid),
        (INFO, DEADLINE, framed(&[1, 2, 3]).slice(..6), Reason::InputInvalid),
        (INFO, DEADLINE, two_messages, Reason::InputInvalid),
        ("/grpc.health.v1.Health/Check", DEADLINE, framed(b"\x0A\x01x"), Reason::NotFound),
        ("/grpc.health.v1.Health/Check", ("grpc-encoding", "gzip"), framed(&[]), Reason::Unimplemented),
    ] {
        let error = refusal(wire::call(&channel, path, &[(TOKEN, &token), header], body.clone()).await);
        assert_eq!(error.reason(), expected, "{path} {header:?} {body:?}: {error}");
    }
}

#[tokio::test]
async fn a_request_may_fill_the_limit_and_not_pass_it() {
    let server = Server::start();
    for address in server.addresses() {
        let client =
            Client::connect(Options { address: Some(address.clone()), ..server.options() }).await.unwrap();
        // The field's tag and length take five bytes.
        let send = |bytes: usize| client.call(QueryRequest { query_json: vec![b' '; bytes - 5] });
        let over = send(limits::REQUEST_BYTES + 1).await.unwrap_err();
        assert_eq!(over.reason(), Reason::MessageTooLarge, "{over}");
        assert!(over.to_string().contains("16777217") && over.to_string().contains("16777216"), "{over}");
        let full = send(limits::REQUEST_BYTES).await.unwrap_err();
        assert_eq!(full.reason(), Reason::LimitExceeded, "the engine itself refuses so long a query: {full}");
    }
}

#[tokio::test]
async fn a_request_id_reaches_the_log_and_comes_back_on_an_error() {
    let server = Server::start_with(&[("TELHA_LOG_LEVEL", "debug")]);
    let (channel, token) = (wire::connect(&server.addresses()[0]).await, server.token("acme", Audience::App));
    let returned_id = async |headers: &[(&str, &str)]| {
        let status = wire::call(&channel, INFO, headers, framed(&[])).await.unwrap();
        status.metadata().get(REQUEST_ID).unwrap().to_str().unwrap().to_owned()
    };
    assert_eq!(returned_id(&[(REQUEST_ID, "order-17")]).await, "order-17");
    let made = returned_id(&[]).await;
    assert_ne!(made, returned_id(&[]).await);
    assert_eq!(returned_id(&[(REQUEST_ID, &"x".repeat(5_000))]).await.len(), made.len());
    let headers = [(TOKEN, &*token), DEADLINE, (REQUEST_ID, "order-18")];
    assert!(wire::call(&channel, INFO, &headers, framed(&[])).await.is_none());

    let log = server.log();
    for (id, outcome) in [("order-17", "token_missing"), (&made, "token_missing"), ("order-18", "answered")] {
        assert!(
            log.lines().any(|line| line.contains(id) && line.contains(INFO) && line.contains(outcome)),
            "{id}"
        );
    }
    assert!(!log.contains(&token));
}

#[tokio::test]
async fn health_and_both_reflections_need_no_token() {
    let server = Server::start();
    for address in server.addresses() {
        let mut health = HealthClient::new(wire::connect(address).await);
        for service in SERVICES.iter().map(|service| service.full_name).chain([""]) {
            let answer = health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
            assert_eq!(answer.get_ref().status(), ServingStatus::Serving);
        }
        let list = ["-plaintext", address.trim_start_matches("http://"), "list"];
        let listed = Output::of(server.command("grpcurl").args(list), b"").success();
        for service in SERVICES.iter().map(|service| service.full_name).chain(["grpc.health.v1.Health"]) {
            assert_eq!(listed.lines().filter(|line| *line == service).count(), 1, "{listed}");
        }
        let old_reflection = "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
        let ask = ["-d", r#"{"list_services": ""}"#, list[0], list[1], old_reflection];
        assert!(
            Output::of(server.command("grpcurl").args(ask), b"").success().contains("telha.v1.InfoService")
        );
    }
}

#[tokio::test]
async fn sigterm_ends_streams_answers_calls_in_progress_and_exits_0() {
    let mut server = Server::start();
    let (channel, token) = (wire::connect(&server.addresses()[0]).await, server.token("acme", Audience::App));
    // A peer that connects and never speaks must not hold the server up.
    let _silent = std::os::unix::net::UnixStream::connect(socket(&server)).unwrap();
    let (finish_request, finished) = tokio::sync::oneshot::channel();
    let body = stream::once(finished).map(|_| framed(&[]));
    let headers = [(TOKEN, &*token), DEADLINE];
    let mut in_progress = std::pin::pin!(wire::call_slowly(&channel, INFO, &headers, body));
    let mut health = HealthClient::new(channel.clone());
    // One connection keeps its calls in order, so once this has an answer, the server has both.
    let mut watch = tokio::select! {
        biased;
        early = &mut in_progress => panic!("{early:?}"),
        watch = health.watch(HealthCheckRequest::default()) => watch.unwrap().into_inner(),
    };

    let socket = socket(&server);
    let client_side = async {
        let ending = loop {
            if let Some(status) = watch.next().await.unwrap().err() {
                break status;
            }
        };
        assert_eq!(refusal(Some(ending)).reason(), Reason::ShuttingDown);
        assert!(!socket.exists());
        finish_request.send(()).unwrap();
        assert!(in_progress.await.is_none());
    };
    assert_eq!(tokio::join!(server.stop(), client_side).0.code(), Some(0));

    let error = Client::connect(server.options()).await.unwrap_err();
    assert_eq!(error.reason().exit_code(), 7);
    assert!(error.details().guidance.as_ref().unwrap().contains("telha serve"));
}
