//! Status, events, traffic, settings, metrics and logs.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};
use telha::client::{Client, Options};
use telha::contracts::token::Key;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason, Rpc, call};
use tonic::Streaming;
use tonic::transport::Endpoint;

use crate::churn::{put, record};
use crate::formats::json_lines;
use crate::harness::{Server, eventually};
use crate::working::{App, next, reason};

async fn operator(server: &Server) -> Client {
    server.client_for("default", Audience::Operator).await
}

async fn look(client: &Client, query: &str) -> bool {
    client.call(QueryRequest { query_json: query.to_owned().into() }).await.is_ok()
}

#[tokio::test]
async fn status_and_tenants_tell_what_there_is() {
    let server = Server::start();
    for (tenant, count) in [("a", 1), ("gone", 1), ("b", 3)] {
        let records = (0..count).map(|n| record(&format!("Pet/{n}"), "Pet", json!({})));
        put(&server.client_for(tenant, Audience::App).await, records.collect()).await;
    }
    server.cli(&["tenants", "delete", "--tenant", "gone", "--confirm"]).success();
    App::of(&server, "a").await.ingest("notes", "waits for a worker").await;

    let status = &json_lines(&server, &["status"])[0];
    assert_eq!([&status["tenantCount"], &status["jobsReady"], &status["callsInFlight"]], [3, 1, 1]);
    assert!(status["storeBytes"].as_u64().unwrap() > 0 && status["problem"] == "", "{status}");
    let tenants = json_lines(&server, &["tenants"]);
    let usage = tenants.iter().map(|tenant| json!([tenant["tenantId"], tenant["usage"]["records"]]));
    assert_eq!(Vec::from_iter(usage), [json!(["a", 1]), json!(["b", 3])]);
    let operator = operator(&server).await;
    let cursor = operator.call(ListTenantsRequest { limit: 1, cursor: None }).await.unwrap().next_cursor;
    let rest = operator.call(ListTenantsRequest { limit: 1, cursor }).await.unwrap();
    assert_eq!((rest.tenants[0].tenant_id.as_str(), rest.next_cursor), ("b", None));
    assert_eq!(reason(server.client().await.call(GetStatusRequest {}).await), Reason::AudienceWrong);
}

#[tokio::test]
async fn events_outlive_a_restart_and_a_watch_misses_none() {
    let mut server = Server::start();
    let mut watch = operator(&server).await.watch(WatchEventsRequest::default());
    let mut kinds = async |count| {
        let mut kinds = Vec::new();
        while kinds.len() < count {
            kinds.extend(watch.next_message().await.unwrap().event.map(|event| event.kind));
        }
        kinds
    };
    server.cli(&["tenants", "quota", "--tenant", "a", "--max-records", "5"]).success();
    assert_eq!(kinds(2).await, ["server_started", "quota_set"]);
    server.stop().await;
    server.restart();
    server.cli(&["config", "reload"]).success();
    assert_eq!(kinds(3).await, ["server_stopped", "server_started", "settings_reloaded"]);

    let listed = |flags: &[&str]| {
        Vec::from_iter(
            json_lines(&server, &[&["events"], flags].concat()).iter().map(|event| event["kind"].clone()),
        )
    };
    assert_eq!(listed(&["--limit", "2"]), ["server_started", "settings_reloaded"]);
    assert_eq!(listed(&["--tenant", "a"]), ["quota_set"]);
    let unknown = WatchEventsRequest { after_position: 12_345 };
    assert_eq!(reason(operator(&server).await.stream(unknown).await), Reason::HistoryLost);
}

/// A stream whose window is so small that the server soon has nowhere to send.
async fn narrow<R: Rpc>(server: &Server, request: R) -> Streaming<R::Response> {
    let endpoint =
        Endpoint::from_shared(server.addresses()[0].clone()).unwrap().initial_stream_window_size(16);
    let mut request = tonic::Request::new(request);
    request
        .metadata_mut()
        .insert("x-telha-token", server.token("default", Audience::Operator).parse().unwrap());
    let mut grpc = tonic::client::Grpc::new(endpoint.connect().await.unwrap());
    call::server_streaming(&mut grpc, request).await.unwrap().into_inner()
}

#[tokio::test]
async fn traffic_and_calls_are_reported_by_tenant_and_a_stalled_reader_is_told_what_it_missed() {
    let server = Server::start();
    let (operator, a) = (operator(&server).await, server.client_for("a", Audience::App).await);
    let b = server.client_for("b", Audience::App).await;
    let only_b = MonitorCallsRequest { tenant_id: "b".into(), organization_id: "default".into() };
    let mut traffic = operator.stream(WatchTrafficRequest {}).await.unwrap();
    let mut calls = operator.stream(only_b).await.unwrap();
    let mut stalled_traffic = narrow(&server, WatchTrafficRequest {}).await;
    let mut stalled_calls = narrow(&server, MonitorCallsRequest::default()).await;

    assert!(look(&a, "{}").await && look(&b, "{}").await && !look(&b, r#"{"secret": 1}"#).await);
    let mut seen = Vec::new();
    while seen.len() < 2 {
        seen.extend(next(&mut calls).await.calls.into_iter().map(|call| (call.method, call.status)));
    }
    assert_eq!(
        seen,
        ["ok", "query_invalid"].map(|status| (QueryRequest::METHOD.path.to_owned(), status.to_owned()))
    );
    let (mut counts, mut intervals) = ([0; 3], 0);
    while counts != [1, 2, 1] {
        let update = next(&mut traffic).await;
        assert!(update.interval_micros >= 250_000 && update.dropped == 0 && intervals < 100, "{counts:?}");
        for tenant in update.tenants {
            counts[usize::from(tenant.tenant_id == "b")] += tenant.calls;
            counts[2] += tenant.errors;
        }
        intervals += 1;
    }

    for _ in 0..30 {
        futures_util::future::join_all((0..200).map(|_| a.call(GetCapabilitiesRequest {}))).await;
        next(&mut traffic).await;
    }
    let (mut missed_intervals, mut missed_calls) = (0, 0);
    for _ in 0..8 {
        missed_intervals += next(&mut stalled_traffic).await.dropped;
        if missed_calls == 0 {
            missed_calls += next(&mut stalled_calls).await.dropped;
        }
    }
    assert!(missed_intervals > 0 && missed_calls > 0, "{missed_intervals}, {missed_calls}");
    assert!(server.cli(&["top", "-n", "1"]).success().contains("calls/s in all"));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_rotate_with_no_failed_call_and_a_bad_file_changes_nothing() {
    let mut server = Server::stopped();
    let [old, new] = [1, 2].map(|byte| Key::new([byte; 32]));
    let settings = |keys: &[&Key], rest: &str| {
        format!("[grpc]\ntoken_key = {:?}\n{rest}", Vec::from_iter(keys.iter().map(|key| key.to_hex())))
    };
    let path = server.path("telha.toml");
    fs::write(&path, settings(&[&old], "")).unwrap();
    fs::create_dir_all(server.data_dir()).unwrap();
    fs::write(server.data_dir().join("token.key"), old.to_hex()).unwrap();
    // An empty variable is unset, and keeps the harness from giving a key of its own.
    server.set("TELHA_GRPC_TOKEN_KEY", "");
    server.restart_as(server.command(env!("CARGO_BIN_EXE_telha")).args(["serve", "--config", "telha.toml"]));
    let connect = async |key: &Key, audience| {
        Client::connect(Options { key: Some(key.clone()), audience, ..server.options() }).await
    };
    let import = async |key: &Key, toml: String| {
        let operator = connect(key, Audience::Operator).await?;
        operator.call(ImportConfigurationRequest { toml }).await.map(|response| response.change.unwrap())
    };
    let (signer, mut current) = tokio::sync::watch::channel(connect(&old, Audience::App).await.unwrap());
    let (answered, mut answers) = tokio::sync::watch::channel(0);
    let caller = tokio::spawn(async move {
        while current.has_changed().is_ok() {
            let client = current.borrow_and_update().clone();
            assert!(look(&client, "{}").await);
            answered.send_modify(|count| *count += 1);
        }
    });

    let before = fs::read(&path).unwrap();
    for (toml, expected) in [
        (settings(&[&old], "tcp_adr = 'x'"), Reason::InputInvalid),
        ("[grpc]\ntoken_key_file = 'missing'".into(), Reason::InputInvalid),
        (settings(&[&new], ""), Reason::StateConflict),
    ] {
        assert_eq!(reason(import(&old, toml).await), expected);
        assert_eq!(fs::read(&path).unwrap(), before);
    }
    fs::write(&path, "[grpc").unwrap();
    server.signal(Signal::HUP);
    eventually("the refusal", || server.log().contains("could not reload").then_some(())).await;

    let change = import(&old, settings(&[&new, &old], "max_deadline = '9s'")).await.unwrap();
    assert_eq!(
        (change.applied, change.needs_restart),
        (vec!["grpc.token_key".into()], vec!["grpc.max_deadline".into()])
    );
    signer.send_replace(connect(&new, Audience::App).await.unwrap());
    let switched_at = *answers.borrow() + 2;
    answers.wait_for(|count| *count > switched_at).await.unwrap();
    assert_eq!(import(&new, settings(&[&new], "")).await.unwrap().root_key_count, 1);
    assert_eq!(reason(connect(&old, Audience::App).await), Reason::TokenInvalid);

    // An export holds no secret, and can be edited and imported again.
    let operator = connect(&new, Audience::Operator).await.unwrap();
    let export = operator.call(ExportConfigurationRequest {}).await.unwrap().toml;
    assert!(!export.contains(&new.to_hex()) && !export.contains("postgres:"), "{export}");
    let change = import(&new, export.replace(r#"level = "info""#, r#"level = "debug""#)).await.unwrap();
    assert_eq!((change.applied, change.needs_restart), (vec!["log.level".into()], vec![]));
    eventually("calls in the log", || server.log().contains("answered").then_some(())).await;
    assert!(
        fs::read_to_string(&path).unwrap().contains(&new.to_hex()) && !server.log().contains(&new.to_hex())
    );
    drop(signer);
    caller.await.unwrap();
}

#[tokio::test]
async fn metrics_diagnostics_and_json_logs_count_calls_and_name_no_tenant() {
    let variables =
        [("TELHA_METRICS_ADDR", "127.0.0.1:0"), ("TELHA_LOG_FORMAT", "json"), ("TELHA_LOG_LEVEL", "debug")];
    let server = Server::start_with(&variables);
    let client = server.client_for("marker", Audience::App).await;
    put(&client, vec![record("Marker/marker", "Marker", json!({"marker": "marker"}))]).await;
    assert!(
        look(&client, "{}").await && look(&client, "{}").await && !look(&client, r#"{"marker": 1}"#).await
    );
    server.cli(&["backup", "file", "--tenant", "marker"]).success();
    let channel = crate::wire::connect(&server.addresses()[0]).await;
    crate::wire::call(&channel, "/marker.Service/Marker", &[], crate::wire::framed(&[])).await;

    let get = |path: &str| {
        let address = server.metrics_url.as_deref().unwrap().split('/').nth(2).unwrap();
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut reply))
            .unwrap();
        reply
    };
    let (metrics, diagnostics) = (get("/metrics"), server.cli(&["diagnostics"]).success());
    for line in [
        r#"telha_calls_total{method="AppLayerService/Query",status="ok"} 2"#,
        r#"telha_calls_total{method="AppLayerService/Query",status="query_invalid"} 1"#,
        r#"telha_calls_total{method="other",status="unimplemented"} 1"#,
        r#"telha_call_seconds_bucket{le="+Inf",method="AppLayerService/Query"} 3"#,
        "telha_tenants 1",
        "telha_jobs_ready 0",
        "telha_store_healthy 1",
    ] {
        assert!(metrics.lines().any(|own| own == line), "no {line} in {metrics}");
    }
    assert!(get("/healthz").starts_with("HTTP/1.0 200") && get("/").starts_with("HTTP/1.0 404"));
    assert!(
        diagnostics.contains("backup_finished") && diagnostics.contains("query_invalid"),
        "{diagnostics}"
    );
    for text in [metrics, diagnostics] {
        assert!(!text.to_lowercase().contains("marker") && !text.contains(&server.key().to_hex()), "{text}");
    }

    let log = Vec::from_iter(server.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let refusal = log.iter().find(|line| line["reason"] == "query_invalid").unwrap();
    assert_eq!([&refusal["level"], &refusal["method"]], ["debug", QueryRequest::METHOD.path]);
    assert!(refusal["request_id"].is_string() && refusal["time"].is_string());
}

#[tokio::test]
async fn a_crowded_server_sheds_the_flood_and_serves_the_rest() {
    let server = Server::start_with(&[("TELHA_GRPC_MAX_CALLS_IN_FLIGHT", "8")]);
    let (flooder, other) = (server.client().await, server.client_for("other", Audience::App).await);
    let operator = operator(&server).await;
    let endless = |client: Client| {
        tokio::spawn(async move { client.upload(futures_util::stream::pending::<IngestRequest>()).await })
    };
    let uploads = Vec::from_iter((0..12).map(|_| endless(flooder.clone())));
    eventually("the flood to be shed", || {
        (uploads.iter().filter(|upload| upload.is_finished()).count() >= 7).then_some(())
    })
    .await;
    assert!(look(&other, "{}").await);
    assert!(operator.call(GetStatusRequest {}).await.unwrap().calls_in_flight <= 6);
    for upload in uploads.into_iter().filter(|upload| upload.is_finished()) {
        assert_eq!(reason(upload.await.unwrap()), Reason::Overloaded);
    }
}
