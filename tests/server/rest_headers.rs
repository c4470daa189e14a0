//! Headers that change what a REST request means: each is honoured or refused. Most requests are real curl's.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use serde_json::{Value, json};
use telha::contracts::Audience;
use telha::limits;

use crate::harness::{Output, Server, eventually};
use crate::web::{self, Reply, Web};

const ANA: &str = "/v1/records/Person/ana";
const UPLOAD: &str = "/v1/sources?sourceName=a&format=text";
const GZIP: &str = "-HContent-Encoding: gzip";
const STDIN: &str = "--data-binary=@-";
const VERSIONS: [&str; 2] = ["--http1.1", "--http2-prior-knowledge"];

async fn start() -> (Server, Web) {
    let server = web::start(&[("TELHA_METRICS_ADDR", "127.0.0.1:0")]);
    let web = Web::new(&server, "default", Audience::App);
    let ana = json!({"id": "Person/ana", "labels": ["Person"], "properties": {"pay": 1}});
    web.send("POST /v1/records", json!({"records": [ana]})).await.success();
    (server, web)
}

fn curl_as(audience: Audience, server: &Server, url: &str, flags: &[&str], input: &[u8]) -> String {
    let mut command = server.command("curl");
    command.args(["-sS", "-H", &format!("x-telha-token: {}", server.token("default", audience)), url]);
    for flag in flags {
        command.args(flag.splitn(if flag.starts_with("--") { 2 } else { 1 }, '='));
    }
    Output::of(&mut command, input).success()
}

fn curl(server: &Server, path: &str, flags: &[&str], input: &[u8]) -> Value {
    let printed = curl_as(Audience::App, server, &format!("{}{path}", server.http_url()), flags, input);
    serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{printed}"))
}

/// The text that an upload comes to have.
fn uploaded(server: &Server, flags: &[&str], input: &[u8]) -> impl Future<Output = Value> {
    let added = curl(server, UPLOAD, flags, input);
    let source_id = added["sourceId"].as_str().unwrap_or_else(|| panic!("{added}"));
    let path = format!("/v1/sources/{source_id}/text?sourceVersion={}", added["sourceVersion"]);
    eventually("the text", move || curl(server, &path, &[], b"").get("text").cloned())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tag_of(reply: &Reply) -> String {
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.headers["etag"].to_str().unwrap().into()
}

async fn get(web: &Web) -> Reply {
    web.send(&format!("GET {ANA}"), "").await
}

async fn pay(web: &Web, amount: usize) -> Reply {
    web.send(&format!("PATCH {ANA}"), json!({"properties": {"pay": amount}})).await
}

#[tokio::test]
async fn gzip_is_unpacked_in_uploads_json_and_mcp() {
    let (server, _) = start().await;
    for version in VERSIONS {
        let text = format!("Olá, {version}. ").repeat(8_000);
        let (first, second) = text.as_bytes().split_at(100_001);
        assert_eq!(
            uploaded(&server, &[version, GZIP, STDIN], &[gzip(first), gzip(second)].concat()).await,
            text
        );
        let found = curl(&server, "/v1/query", &[version, GZIP, STDIN], &gzip(br#"{"find": "Person"}"#));
        assert_eq!(found["records"][0]["properties"]["pay"], 1, "{found}");
    }
    let in_transfer =
        ["-HTransfer-Encoding: gzip, chunked", r#"--url-query=options={"confirm": true}"#, STDIN];
    assert_eq!(uploaded(&server, &in_transfer, &gzip(b"In transfer.")).await, "In transfer.");

    let call = web::rpc(1, "tools/call", web::tool_call("query", json!({"find": "Person"})));
    let flags =
        ["-HContent-Type: application/json", "-HAccept: application/json, text/event-stream", GZIP, STDIN];
    let answer = curl_as(
        Audience::Mcp,
        &server,
        &format!("{}/mcp", server.http_url()),
        &flags,
        &gzip(call.as_bytes()),
    );
    assert_eq!(web::tool_outcome(&answer.parse().unwrap()).unwrap()["records"][0]["properties"]["pay"], 1);

    let large = gzip(&vec![b' '; 1 << 20]).repeat((limits::REQUEST_BYTES >> 20) + 1);
    assert_eq!(curl(&server, "/v1/batch", &[GZIP, STDIN], &large)["reason"], "message_too_large");
}

#[tokio::test]
async fn a_body_that_would_be_misread_is_refused_and_stores_nothing() {
    let (server, web) = start().await;
    assert_eq!(uploaded(&server, &[STDIN], b"a = b%20c").await, "a = b%20c");
    let content = br#"{"records": [{"labels": ["Person"], "properties": {"name": "\u00e9"}}]}"#;
    let packed = gzip(content);
    let mut flipped = packed.clone();
    flipped[packed.len() - 6] ^= 1;
    let (unsupported, invalid) = ("media_unsupported", "input_invalid");
    let cases: [(&[&str], &[u8], &str); 16] = [
        (&[GZIP, STDIN], &packed[..packed.len() - 1], invalid),
        (&[GZIP, STDIN], &packed[..packed.len() / 2], invalid),
        (&[GZIP, STDIN], &flipped, invalid),
        (&[GZIP, STDIN], &[&packed[..], b"more"].concat(), invalid),
        (&[GZIP, STDIN], content, invalid),
        (&[GZIP, STDIN], b"", invalid),
        (&["-HContent-Encoding: gzip, gzip", STDIN], &gzip(&packed), unsupported),
        (&["-HContent-Encoding: br", STDIN], content, unsupported),
        (&[GZIP, "-HContent-Encoding: zstd", STDIN], &packed, unsupported),
        (&["-HContent-Transfer-Encoding: base64", STDIN], b"e30K", unsupported),
        (&["-HContent-Range: bytes 0-9/100", STDIN], content, unsupported),
        (&["-HContent-Type: text/plain; charset=klingon", STDIN], content, unsupported),
        (&["--form=file=@-"], content, unsupported),
        (&["--data-urlencode=file@-"], content, unsupported),
        (&["--data-urlencode=hello world"], content, unsupported),
        (&["--data=name=Ana&pay=1"], b"", unsupported),
    ];
    for (flags, input, reason) in cases {
        for (path, version) in [UPLOAD, "/v1/records"].into_iter().zip(VERSIONS) {
            let problem = curl(&server, path, &[flags, &[version]].concat(), input);
            assert_eq!(problem["reason"], reason, "{path} {flags:?}: {problem}");
        }
    }
    assert_eq!(curl(&server, "/v1/records", &[STDIN], &packed)["reason"], unsupported);
    assert_eq!(curl(&server, UPLOAD, &[STDIN], &gzip(b"a = b%20c"))["unchanged"], true);
    let problem = curl(&server, UPLOAD, &["--form=file=@-"], content);
    assert!(problem["status"] == 415 && problem["guidance"].as_str().unwrap().contains("--data-binary"));
    let people = web.send("POST /v1/query", json!({"find": "Person"})).await.success();
    assert_eq!(people["records"].as_array().unwrap().len(), 1);
    assert_eq!(curl(&server, UPLOAD, &[STDIN], b"a = b%20c")["unchanged"], true);
}

#[tokio::test]
async fn a_declared_charset_is_never_taken_for_another() {
    let (server, _) = start().await;
    let czech = ["-HContent-Type: text/plain; Charset=\"windows-1250\"", STDIN];
    assert_eq!(uploaded(&server, &czech, b"\xE8aj").await, "čaj");
    assert_eq!(
        uploaded(&server, &["-HContent-Type: text/plain; charset=UTF-8", STDIN], "čaj!".as_bytes()).await,
        "čaj!"
    );
    let differing = [&czech[..], &[r#"--url-query=options={"encoding": "latin1"}"#]].concat();
    assert_eq!(curl(&server, UPLOAD, &differing, b"\xE8aj")["status"], 415);
    assert_eq!(curl(&server, "/v1/sources?sourceName=b&format=html", &czech, b"\xE8aj")["status"], 415);

    assert_eq!(
        curl(&server, "/v1/query", &czech, br#"{"find": "Person"}"#)["records"][0]["labels"][0],
        "Person"
    );
    assert_eq!(curl(&server, "/v1/query", &czech, r#"{"find": "é"}"#.as_bytes())["status"], 415);
}

#[tokio::test]
async fn if_match_writes_only_over_the_version_that_it_names() {
    let (_server, web) = start().await;
    let matching = |tags: &str| web.with("if-match", tags);
    let first = tag_of(&get(&web).await);
    let racer = matching(&first);
    let racers = join_all((0..8).map(|amount| pay(&racer, amount))).await;
    let winners = Vec::from_iter(racers.iter().filter(|reply| reply.status != 412));
    assert_eq!(winners.len(), 1);
    let current = tag_of(winners[0]);

    for tags in [&first, &format!("W/{current}"), r#""2999-01-01T00:00:00Z""#, r#""a,b", """#] {
        assert_eq!(pay(&matching(tags), 99).await.refusal(), (412, "version_conflict"), "{tags}");
        assert_eq!(matching(tags).send(&format!("PUT {ANA}"), json!({"properties": {}})).await.status, 412);
        assert_eq!(matching(tags).send(&format!("DELETE {ANA}"), "").await.status, 412);
        assert_eq!(get(&matching(tags)).await.status, 412);
    }
    assert_eq!(pay(&matching(current.trim_matches('"')), 99).await.refusal(), (400, "input_invalid"));
    let two_guards = json!({"properties": {}, "expectedTxTime": "2999-01-01"});
    assert_eq!(matching(&current).send(&format!("PUT {ANA}"), two_guards).await.status, 400);
    assert_eq!(tag_of(&get(&web).await), current);

    let keyed = matching(&format!("{first}, {current}, \"2999-01-01\"")).with("idempotency-key", "one");
    let written = pay(&keyed, 10).await.success();
    assert_eq!(
        pay(&keyed, 10).await.success(),
        written,
        "the repeat of a write that was made is not refused"
    );
    pay(&matching(&written["record"]["lastTxTime"].to_string()), 11).await.success();

    let any = matching("*");
    assert!(join_all((0..8).map(|amount| pay(&any, amount))).await.iter().all(|reply| reply.status == 200));
    assert_eq!(any.send("DELETE /v1/records/Person/rui", "").await.refusal(), (404, "not_found"));
    let deleted = tag_of(&any.send(&format!("DELETE {ANA}"), "").await);
    let revival = json!({"properties": {}, "revive": true, "validTime": {"start": "2020-01-01"}});
    assert_eq!(any.send(&format!("PUT {ANA}"), &revival).await.status, 412);
    matching(&deleted).send(&format!("PUT {ANA}"), &revival).await.success();

    let link = json!({"relationships": [{"type": "KNOWS", "fromId": "Person/ana", "toId": "Person/ana"}]});
    let linked = web.send("POST /v1/relationships", link).await.success();
    let unlink = format!("DELETE /v1/records/{}", linked["relationshipIds"][0].as_str().unwrap());
    assert_eq!([any.send(&unlink, "").await.status, any.send(&unlink, "").await.status], [200, 412]);
}

#[tokio::test]
async fn not_modified_is_never_said_of_an_answer_that_time_has_changed() {
    let (_server, web) = start().await;
    let soon = telha::clock::Clock::system().now_seconds() + 3;
    let raise = json!({"properties": {"pay": 2}, "validTime": {"start": soon * 1_000_000}});
    web.send(&format!("PATCH {ANA}"), raise).await.success();
    let before = get(&web).await;
    assert_eq!(before.json["properties"]["pay"], 1);
    let knowing = web.with("if-none-match", &format!("\"other\", W/{}", tag_of(&before)));
    let same = get(&knowing).await;
    assert_eq!((same.status, &same.headers["etag"]), (304, &before.headers["etag"]));

    eventually("the raise", || (telha::clock::Clock::system().now_seconds() >= soon).then_some(())).await;
    let after = get(&knowing).await.success();
    assert_eq!((&after["properties"]["pay"], &after["lastTxTime"]), (&json!(2), &before.json["lastTxTime"]));
}

#[tokio::test]
async fn a_precondition_that_cannot_be_honoured_is_refused() {
    let (server, web) = start().await;
    let (tag, date) = (tag_of(&get(&web).await), "Wed, 01 Jan 2020 00:00:00 GMT");
    let records = r#"{"records": [{"id": "Person/ana", "labels": ["Person"]}]}"#;
    for (name, value, line, body) in [
        ("if-match", &*tag, "POST /v1/records", records),
        ("if-none-match", "*", "POST /v1/batch", records),
        ("if-match", "*", "GET /v1/records/Person/ana/history", ""),
        ("if-none-match", "*", "POST /v1/sources?sourceName=a&format=text", "text"),
        ("if-none-match", "*", "PUT /v1/records/Person/ana", r#"{"properties": {}}"#),
        ("if-unmodified-since", date, "DELETE /v1/records/Person/ana", ""),
    ] {
        let reply = web.with(name, value).send(line, body).await;
        assert!(
            reply.status == 400 && reply.json["detail"].as_str().unwrap().contains(name),
            "{line}: {reply:?}"
        );
    }
    let agent = Web::new(&server, "default", Audience::Mcp).with("if-match", &tag);
    assert_eq!(agent.mcp("tools/list", "{}").await.refusal(), (400, "input_invalid"));
    assert_eq!(tag_of(&get(&web.with("if-modified-since", date)).await), tag);
}

#[tokio::test]
async fn head_gives_the_headers_of_get() {
    let (server, _) = start().await;
    let metrics = server.metrics_url.clone().unwrap();
    let paths =
        [ANA, "/v1/records/Person/rui", "/v1/records/Person/ana/history", "/v1/jobs", "/v1/openapi.json"];
    let urls = paths.map(|path| format!("{}{path}", server.http_url()));
    let rest = urls.iter().flat_map(|url| VERSIONS.map(|version| (url.clone(), version)));
    for (url, version) in rest.chain([(metrics.replace("/metrics", "/healthz"), VERSIONS[0])]) {
        let [get, head] = ["--request=GET", "--head"].map(|verb| {
            let flags = [verb, version, "-Hx-telha-request-id: 1", "--dump-header=-", "--output=/dev/null"];
            let printed = curl_as(Audience::App, &server, &url, &flags, b"");
            let mut lines =
                Vec::from_iter(printed.lines().filter(|line| !line.starts_with("date:")).map(String::from));
            lines.sort();
            lines
        });
        assert_eq!(get, head, "{url} {version}");
    }
    assert!(curl_as(Audience::App, &server, &metrics, &["--head"], b"").starts_with("HTTP/1.1 200"));
}
