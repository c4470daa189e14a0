//! What is particular to REST: paths, parameters, headers, problems, and the life of a connection.

use serde_json::{Value, json};
use telha::contracts::Audience;
use telha::limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Output, Server};
use crate::web::{self, Web};

const ANA: &str = r#"{"records": [{"id": "Person/ana", "labels": ["Person"], "properties": {"name": "Ana", "pay": 6000},
    "validTime": {"start": "2020-01-01"}}]}"#;

fn start() -> (Server, Web) {
    let server = web::start(&[]);
    let web = Web::new(&server, "default", Audience::App);
    (server, web)
}

/// Sends a request's head, and returns once its handler is waiting for the body.
async fn begin(web: &Web, line: &str, body_bytes: usize) -> TcpStream {
    let head = web.with("content-length", &body_bytes.to_string()).with("expect", "100-continue").head(line);
    let mut stream = web.connect().await;
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut interim = [0; 25];
    stream.read_exact(&mut interim).await.unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    stream
}

async fn rest_of(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn a_record_lives_through_every_verb() {
    let (_server, web) = start();
    let created = web.send("POST /v1/records", format!("\u{feff}{ANA}")).await.success();
    let raise = json!({"properties": {"pay": 6500}, "validTime": {"start": "2022-01-01"}, "expectedTxTime": created["txTime"]});
    let patched = web.send("PATCH /v1/records/Person/ana", &raise).await.success();
    assert_eq!(patched["record"]["properties"], json!({"name": "Ana", "pay": 6500}));
    assert_eq!(web.send("GET /v1/records/Person%2Fana", "").await.success(), patched["record"]);
    assert_eq!(web.send("PATCH /v1/records/Person/ana", &raise).await.refusal(), (409, "version_conflict"));

    web.send("PUT /v1/records/Person/ana", json!({"properties": {"pay": 7000}})).await.success();
    web.send("DELETE /v1/records/Person/ana?validTime.start=2024-01-01T01:00:00%2B01:00", "").await.success();
    let known_then = format!("atTxTime={}", created["txTime"].as_str().unwrap());
    for (times, properties) in [
        ("atValidTime=1609459200000000", json!({"name": "Ana", "pay": 6000})),
        ("atValidTime=2023-12-31T23:59:59.999999Z", json!({"pay": 7000})),
        ("atValidTime=2024-01-01", Value::Null),
        (&known_then, json!({"name": "Ana", "pay": 6000})),
    ] {
        assert_eq!(
            web.send(&format!("GET /v1/records/Person/ana?{times}"), "").await.json["properties"],
            properties
        );
    }
    assert_eq!(web.send("GET /v1/records/Person/ana", "").await.refusal(), (404, "not_found"));
    let traced = web.with("x-telha-request-id", "mine");
    let snapshot = traced.send("POST /v1/snapshot", json!({"atValidTime": "2021-01-01"})).await.success();
    assert_eq!(snapshot["traceId"], "mine");
    assert_eq!(snapshot["records"][0]["id"], created["ids"][0]);

    let first = web.send("GET /v1/records/Person/ana/history?limit=3", "").await.success();
    let next = format!(
        "GET /v1/records/Person/ana/history?limit=3&cursor={}",
        first["nextCursor"].as_str().unwrap()
    );
    assert_eq!(web.send(&next, "").await.success()["versions"][0]["deleted"], true);
}

#[tokio::test]
async fn an_idempotency_key_makes_a_repeat_harmless() {
    let (_server, web) = start();
    web.send("POST /v1/records", ANA).await.success();
    let keyed = web.with("idempotency-key", "one");
    let link = json!({"type": "KNOWS", "fromId": "Person/ana", "toId": "Person/ana", "validTime": {"end": "2999-01-01"}});
    let links = json!({"relationships": [link]});
    let written = keyed.send("POST /v1/relationships", &links).await.success();
    assert_eq!(keyed.send("POST /v1/relationships", &links).await.success(), written);
    assert_eq!(
        keyed.send("DELETE /v1/records/Person/ana", "").await.refusal(),
        (400, "idempotency_mismatch")
    );

    let found = web.send("POST /v1/query", json!({"of": "relationships"})).await.success();
    let spans =
        Vec::from_iter(found["relationships"].as_array().unwrap().iter().map(|link| &link["validTime"]));
    assert_eq!(spans, [&json!({"start": written["txTime"], "end": "2999-01-01T00:00:00Z"})]);
}

#[tokio::test]
async fn a_slip_is_refused_and_changes_nothing() {
    let (_server, web) = start();
    web.send("POST /v1/records", ANA).await.success();
    for (line, body, pointer) in [
        ("POST /v1/records", r#"{"records": [{"labels": ["A"]}, {"label": "A"}]}"#, Some("/records/1/label")),
        (
            "POST /v1/records",
            r#"{"records": [{"labels": ["A"], "sourceTime": 2024}]}"#,
            Some("/records/0/sourceTime"),
        ),
        ("POST /v1/records", "{", Some("")),
        ("PUT /v1/records/Person/ana", "{}", Some("/properties")),
        ("PUT /v1/records/Person/ana", r#"{"id": "Person/rui", "properties": {}}"#, Some("/id")),
        ("PATCH /v1/records/Person/ana", r#"{"pay": 1}"#, Some("/pay")),
        ("PATCH /v1/records/Person/ana?validTime.start=2030-01-01", r#"{"properties": {"pay": 1}}"#, None),
        ("DELETE /v1/records/Person/ana", r#"{"validTime": {"start": "2030-01-01"}}"#, None),
        ("DELETE /v1/records/Person/ana?validFrom=2030-01-01", "", None),
        ("DELETE /v1/records/Person/ana?validTime.start=", "", None),
        ("GET /v1/records/Person/ana?atTxTime=2030-01-01&atTxTime=2020-01-01", "", None),
        ("GET /v1/records/Person/%FF", "", None),
        ("GET /v1/jobs?state=done", "", None),
    ] {
        let reply = web.send(line, body).await;
        assert_eq!(
            (reply.refusal(), reply.json["pointer"].as_str()),
            ((400, "input_invalid"), pointer),
            "{line} {body}"
        );
    }
    let everything = web.send("POST /v1/query", json!({"duringValidTime": {}})).await.success();
    assert_eq!(everything["records"].as_array().unwrap().len(), 1);

    assert_eq!(web.send("GET /v1/record", "").await.refusal(), (404, "unimplemented"));
    let wrong_verb =
        web.with("x-telha-request-id", "mine").send("DELETE /v1/records/Person/ana/history", "").await;
    assert_eq!(
        (wrong_verb.refusal(), &wrong_verb.json["requestId"]),
        ((405, "unimplemented"), &json!("mine"))
    );
    assert_eq!(wrong_verb.headers["allow"], "GET, HEAD");
}

#[tokio::test]
async fn every_call_is_behind_the_gate() {
    let (server, web) = start();
    let anonymous = Web::anonymous(&server);
    let document = anonymous.send("GET /v1/openapi.json", "").await.success();
    let mut calls = 0;
    for (path, verbs) in document["paths"].as_object().unwrap() {
        for verb in verbs.as_object().unwrap().keys() {
            let line = format!("{} {}", verb.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(anonymous.send(&line, "").await.refusal(), (401, "token_missing"), "{line}");
            assert_eq!(
                anonymous.with("x-telha-token", "x").send(&line, "").await.refusal(),
                (401, "token_invalid")
            );
            for audience in [Audience::Mcp, Audience::Worker, Audience::Connector, Audience::Operator] {
                assert_eq!(
                    Web::new(&server, "default", audience).send(&line, "").await.refusal(),
                    (401, "audience_wrong")
                );
            }
            calls += 1;
        }
    }
    assert!(calls >= 20);
    web.send("POST /v1/records", ANA).await.success();
    let other = Web::new(&server, "other", Audience::App);
    assert_eq!(other.send("GET /v1/records/Person/ana", "").await.refusal(), (404, "not_found"));
}

#[tokio::test]
async fn requests_past_a_limit_are_refused() {
    let (_server, web) = start();
    for (line, bytes, reason) in [
        ("POST /v1/batch", limits::REQUEST_BYTES + 1, "message_too_large"),
        ("POST /v1/sources?sourceName=a&format=csv", limits::SOURCE_BYTES + 1, "limit_exceeded"),
    ] {
        let mut stream = web.connect().await;
        stream.write_all(web.with("content-length", &bytes.to_string()).head(line).as_bytes()).await.unwrap();
        assert!(rest_of(stream).await.contains(reason), "{line}");
    }
    let many = json!({"records": vec![json!({"labels": ["A"]}); limits::WRITES_PER_CALL + 1]});
    assert_eq!(web.send("POST /v1/records", many).await.refusal(), (400, "limit_exceeded"));
}

#[tokio::test]
async fn a_call_has_the_ceiling_for_its_deadline_unless_it_asks_for_less() {
    let server = web::start(&[("TELHA_GRPC_MAX_DEADLINE", "300ms")]);
    let web = Web::new(&server, "default", Audience::App);
    for (web, allowed) in [
        (web.with("x-telha-timeout", "100ms"), "100ms"),
        (web.with("x-telha-timeout", "1h"), "300ms"),
        (web, "300ms"),
    ] {
        let reply = rest_of(begin(&web, "POST /v1/query", 2).await).await;
        assert!(reply.starts_with("HTTP/1.1 504") && reply.contains(&format!("within {allowed}")), "{reply}");
    }
}

#[tokio::test]
async fn an_upload_that_breaks_off_stores_nothing() {
    let (_server, web) = start();
    let mut stream = begin(&web, "POST /v1/sources?sourceName=half&format=text", 100).await;
    stream.write_all(b"only this").await.and(stream.shutdown().await).unwrap();
    assert!(!rest_of(stream).await.contains("jobId"));

    web.send("POST /v1/sources?sourceName=a+whole&format=text", "all of it").await.success();
    let sources = web.send("GET /v1/sources", "").await.success();
    assert_eq!(
        Vec::from_iter(sources["sources"].as_array().unwrap().iter().map(|source| &source["name"])),
        ["a whole"]
    );
}

#[tokio::test]
async fn shutdown_answers_calls_and_ends_uploads_and_idle_connections() {
    let (mut server, web) = start();
    let idle = web.connect().await;
    let mut call = begin(&web, "POST /v1/records", ANA.len()).await;
    let upload = begin(&web, "POST /v1/sources?sourceName=a&format=text", 100).await;
    server.signal(rustix::process::Signal::TERM);
    assert!(rest_of(upload).await.contains("shutting_down"));
    call.write_all(ANA.as_bytes()).await.unwrap();
    assert!(rest_of(call).await.starts_with("HTTP/1.1 200"));
    assert_eq!(rest_of(idle).await, "");
    assert!(server.stop().await.success());
}

#[tokio::test]
async fn curl_reaches_it_under_tls_in_both_versions_of_http() {
    let mut server = Server::stopped();
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(server.path("cert.pem"), certified.cert.pem()).unwrap();
    std::fs::write(server.path("key.pem"), certified.signing_key.serialize_pem()).unwrap();
    for (name, value) in
        [("TELHA_HTTP_ADDR", "127.0.0.1:0"), ("TELHA_TLS_CERT", "cert.pem"), ("TELHA_TLS_KEY", "key.pem")]
    {
        server.set(name, value);
    }
    server.restart();
    let token = format!("x-telha-token: {}", server.token("default", Audience::App));
    let url = format!("{}/v1/sources?sourceName=a&format=text", server.http_url());
    for (flag, ending) in [("--http1.1", "200 1.1"), ("--http2", "200 2")] {
        let flags = [
            "-sS",
            flag,
            "--cacert",
            "cert.pem",
            "-H",
            &token,
            "-d",
            flag,
            "-w",
            "%{http_code} %{http_version}",
            &url,
        ];
        let printed = Output::of(server.command("curl").args(flags), b"").success();
        assert!(printed.contains("jobId") && printed.ends_with(ending), "{printed}");
    }
}

#[tokio::test]
async fn a_release_from_before_1970_is_listed_with_its_date() {
    let server = web::start(&[]);
    let web = Web::new(&server, "default", Audience::App);
    let upload = "POST /v1/sources?sourceName=a&format=text&options=%7B%22asOf%22:%221960-01-01%22%7D";
    web.send(upload, "A census.").await.success();
    let listed = web.send("GET /v1/sources?name=a", "").await.success();
    assert_eq!(listed["sources"][0]["versions"][0]["releaseTime"], "1960-01-01T00:00:00Z");
}
