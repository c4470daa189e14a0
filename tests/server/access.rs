//! The audience `read`, access keys, and replacing a tenant's derived key.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use futures_util::{StreamExt, future, stream};
use serde_json::{Value, json};
use telha::client::{Client, Options};
use telha::clock::Clock;
use telha::contracts::Audience::{self, Admin, App, Mcp, Operator, Read};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::tag;
use telha::store::{Gap, LmdbStore, Scan, Space, Store, StoreError};
use telha::{Error, Result, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tonic::Streaming;

use crate::backups::{assert_refused, back_up};
use crate::governing::{Tenant, bytes, input};
use crate::harness::{Output, Server, binary, identity};
use crate::salvage::{all_of, knock_out};
use crate::web::{self, Web, rpc, tool_call, tool_outcome};
use crate::working::{PATIENCE, next, parsed, reason};

const INVALID: Result<(), Reason> = Err(Reason::TokenInvalid);

fn request(name: &str, audience: Audience) -> CreateAccessKeyRequest {
    CreateAccessKeyRequest { name: name.into(), audience: audience.to_string(), expire_time: None }
}

/// Gives the secret.
pub async fn create(admin: &Client, name: &str, audience: Audience) -> String {
    admin.call(request(name, audience)).await.unwrap().secret
}

async fn revoke(admin: &Client, name: &str) {
    admin.call(RevokeAccessKeyRequest { name: name.into() }).await.unwrap();
}

async fn replace(admin: &Client, audience: Audience, generation: u32) -> Result<Vec<String>> {
    let request = SetKeyGenerationRequest { audience: audience.to_string(), generation };
    Ok(admin.call(request).await?.revoked_access_keys)
}

async fn names(admin: &Client) -> Vec<String> {
    admin.call(ListAccessKeysRequest {}).await.unwrap().keys.into_iter().map(|key| key.name).collect()
}

async fn holding(server: &Server, secret: &str) -> Result<Client> {
    Client::connect(Options { key: None, access_key: Some(secret.parse().unwrap()), ..server.options() })
        .await
}

/// A client that signs with the tenant's own key.
async fn signing(server: &Server, tenant_id: &str, audience: Audience, generation: u32) -> Result<Client> {
    let key = Some(server.key().for_generation(&identity(tenant_id, audience), generation));
    Client::connect(Options { key, tenant_id: tenant_id.into(), audience, ..server.options() }).await
}

fn verdict(connected: Result<Client>) -> Result<(), Reason> {
    connected.map(drop).map_err(|error| error.reason())
}

/// Those of the tenant's first few keys for `app` that sign.
async fn live_generations(server: &Server, tenant_id: &str) -> Vec<u32> {
    let mut live = Vec::new();
    for generation in 0..4 {
        match verdict(signing(server, tenant_id, App, generation).await) {
            Ok(()) => live.push(generation),
            refused => assert_eq!(refused, INVALID),
        }
    }
    live
}

async fn properties(client: &Client) -> Result<Value> {
    let records = client.call(QueryRequest { query_json: bytes(json!({})) }).await?.records;
    Ok(records.iter().map(|record| parsed(&record.properties_json)).collect())
}

async fn watching(client: &Client) -> Streaming<WatchChangesResponse> {
    let mut changes = client.stream(WatchChangesRequest::default()).await.unwrap();
    next(&mut changes).await;
    changes
}

async fn ending<T>(mut stream: Streaming<T>) -> Reason {
    let end = async {
        loop {
            match stream.message().await {
                Ok(message) => assert!(message.is_some(), "the stream ended with no error"),
                Err(status) => return Error::from(status).reason(),
            }
        }
    };
    timeout(PATIENCE, end).await.expect("the stream goes on")
}

/// The changes of access, as `kind tenant actor: detail`.
async fn events(server: &Server) -> Vec<String> {
    let operator = server.client_for("default", Operator).await;
    let events = operator.call(ListEventsRequest::default()).await.unwrap().events;
    let of_access = events.into_iter().filter(|event| event.kind.contains("_key_"));
    of_access
        .map(|event| format!("{} {} {}: {}", event.kind, event.tenant_id, event.actor, event.detail))
        .collect()
}

fn run(server: &Server, line: &str) -> Output {
    server.cli(&Vec::from_iter(line.split(' ')))
}

/// Runs `telha` where there is no root key to fall back on.
fn run_holding(server: &Server, secret: &str, arguments: &[&str], input: &str) -> Output {
    let mut command = server.command(binary());
    command.env("TELHA_ACCESS_KEY", secret).env("TELHA_KEY_FILE", "absent").args(arguments);
    Output::of(&mut command, input.as_bytes())
}

#[tokio::test]
async fn read_sees_its_own_tenant_on_every_surface_and_changes_nothing() {
    let server = web::start(&[("TELHA_MCP_ALLOW_WRITES", "true")]);
    let acme = Tenant::of(&server, "acme").await;
    acme.create("Person/ana", json!({"of": "acme"})).await.unwrap();
    Tenant::of(&server, "other").await.create("Person/ana", json!({"of": "other"})).await.unwrap();
    let (secret, write) =
        (create(&acme.admin, "bi", Read).await, json!({"records": [{"labels": ["Person"]}]}));

    for client in [server.client_for("acme", Read).await, holding(&server, &secret).await.unwrap()] {
        assert_eq!(properties(&client).await.unwrap(), json!([{"of": "acme"}]));
        let mut changes = client.stream(WatchChangesRequest::default()).await.unwrap();
        assert_eq!(next(&mut changes).await.records.len(), 1);
        let request =
            CreateRecordsRequest { records: vec![input("Person/rui", json!({}))], ..Default::default() };
        assert_eq!(reason(client.write(request).await), Reason::ScopeViolation);
    }
    let by_key = Web::anonymous(&server).with("authorization", &format!("Bearer {secret}"));
    for web in [Web::new(&server, "acme", Read), by_key] {
        assert_eq!(web.send("GET /v1/records/Person/ana", "").await.success()["properties"]["of"], "acme");
        assert_eq!(
            web.send("POST /v1/query", "{}").await.success()["records"][0]["properties"]["of"],
            "acme"
        );
        for line in
            ["POST /v1/batch", "DELETE /v1/records/Person/ana", "POST /v1/sources", "GET /v1/access-keys"]
        {
            assert_eq!(web.send(line, "").await.refusal(), (403, "scope_violation"), "{line}");
        }
        let tools = web.mcp("tools/list", "{}").await.success()["result"]["tools"].take();
        let offered =
            Vec::from_iter(tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()));
        assert!(offered.contains(&"query") && !offered.contains(&"write"), "{offered:?}");
        assert_eq!(web.tool("query", "{}").await.unwrap()["records"][0]["properties"]["of"], "acme");
        assert_eq!(web.tool("write", &write).await.unwrap_err()["reason"], "scope_violation");
    }

    fs::write(server.path("read.key"), run(&server, "key --audience read --tenant acme").success()).unwrap();
    fs::write(server.path("bi.key"), format!("{secret}\r\n")).unwrap();
    for flags in ["--key-file read.key --tenant acme", "--access-key-file bi.key"] {
        for command in
            ["get Person/ana", "query {}", "history Person/ana", "log", "watch --no-follow", "schema labels"]
        {
            assert!(
                run(&server, &format!("{command} --json {flags}")).success().contains("Person"),
                "{command}"
            );
        }
        for command in ["jobs", "sources", "schema index list", "schema usage"] {
            run(&server, &format!("{command} {flags}")).success();
        }
        assert_refused(run(&server, &format!("delete Person/ana {flags}")), 3, "scope_violation");
    }
    assert_eq!(acme.app.0.call(ListCommitsRequest::default()).await.unwrap().commits.len(), 1);
}

#[tokio::test]
async fn read_tokens_and_access_keys_count_against_the_quota_of_calls() {
    let server = Server::start();
    let acme = Tenant::of(&server, "acme").await;
    let holder = holding(&server, &create(&acme.admin, "bi", Read).await).await.unwrap();
    acme.set_quota([None, None, Some(0)]).await;
    assert_eq!(reason(properties(&holder).await), Reason::QuotaExceeded);
}

#[tokio::test]
async fn the_command_line_makes_lists_uses_and_revokes_a_key_whose_secret_is_kept_nowhere() {
    let mut server = Server::start_with(&[("TELHA_LOG_LEVEL", "debug")]);
    let made = run(&server, "access create loader --audience app --expires 90d --actor ana --tenant acme");
    let secret = made.stdout.strip_suffix('\n').unwrap().to_owned();
    assert!(made.code == 0 && secret.len() == 70 && !made.stderr.contains(&secret), "{made:?}");

    let listed = parsed(run(&server, "access list --json --tenant acme").success().as_bytes());
    let [created, expires] =
        ["createTime", "expireTime"].map(|key| telha::time::parse_json(&listed[key]).unwrap());
    assert_eq!((expires - created + 3_600_000_000) / 86_400_000_000, 90);
    let facts = ["name", "audience", "createdBy", "createdWith"].map(|key| listed[key].clone());
    assert_eq!(facts, ["loader", "app", "ana", "admin:root-key"]);
    assert!(run(&server, "access list --tenant acme").success().contains("loader"));
    assert_eq!(run(&server, "access list --json").success(), "");

    let record = r#"{"id": "Person/ana", "labels": ["Person"]}"#;
    run_holding(&server, &secret, &["put", "--actor", "rui"], record).success();
    let request =
        CreateRecordsRequest { records: vec![input("Person/eva", json!({}))], ..Default::default() };
    let holder = holding(&server, &secret).await.unwrap();
    holder.write(request).await.unwrap();
    let commits = holder.call(ListCommitsRequest::default()).await.unwrap().commits;
    let who = Vec::from_iter(commits.iter().map(|commit| format!("{} {}", commit.actor, commit.credential)));
    assert_eq!(who, ["loader app:access-key:loader", "rui app:access-key:loader"]);
    assert!(!format!("{holder:?}").contains(&secret[6..]));
    assert_eq!(reason(holder.with_audience(Admin)), Reason::InputInvalid);

    for (key, arguments, code) in [
        (&*secret, &["get", "Person/ana", "--tenant", "other"][..], 2),
        (&secret[..69], &["get", "Person/ana"], 2),
        ("", &["get", "Person/ana"], 2),
        (&*secret, &["access", "create", "more", "--audience", "app"], 3),
        (&*secret, &["access", "list"], 3),
        (&*secret, &["status"], 3),
    ] {
        let refused = run_holding(&server, key, arguments, "");
        assert!(refused.code == code && !refused.stderr.contains(&secret[6..60]), "{refused:?}");
    }
    let misplaced = run(&server, &format!("access revoke {secret}"));
    assert!(misplaced.code == 2 && !misplaced.stderr.contains(&secret[6..30]), "{misplaced:?}");

    server.restart();
    run_holding(&server, &secret, &["get", "Person/ana"], "").success();
    let backup = back_up(&server, "backup", &[]);
    assert_refused(run(&server, "access revoke loader"), 4, "not_found");
    run(&server, "access revoke loader --tenant acme --actor eva").success();
    assert_refused(run_holding(&server, &secret, &["get", "Person/ana"], ""), 3, "token_invalid");
    let story =
        ["access_key_created acme admin:ana: loader, for app", "access_key_revoked acme admin:eva: loader"];
    assert_eq!(events(&server).await, story);

    // The name is free again, and the old secret stays dead.
    run(&server, "access create loader --audience app --tenant acme").success();
    assert_eq!(verdict(holding(&server, &secret).await), INVALID);
    server.kill();
    server.offline(&["verify"]).success();
    assert!(server.log().contains("access_key_revoked"));
    let stored = fs::read_dir(server.data_dir()).unwrap().map(|entry| entry.unwrap().path());
    for path in stored.chain([server.path("log"), backup.into()]).filter(|path| path.is_file()) {
        let content = fs::read(&path).unwrap();
        for form in [&secret.as_bytes()[6..30], &hex::decode(&secret[6..30]).unwrap()] {
            assert!(memchr::memmem::find(&content, form).is_none(), "{path:?}");
        }
    }
}

#[tokio::test]
async fn an_agent_with_an_access_key_commits_under_that_credential() {
    let server = web::start(&[("TELHA_MCP_ALLOW_WRITES", "true")]);
    let acme = Tenant::of(&server, "acme").await;
    let write = json!({"records": [{"labels": ["Note"]}], "actor": "somebody"});
    let agent = Web::anonymous(&server).with("x-telha-token", &create(&acme.admin, "remote", Mcp).await);
    agent.tool("write", &write).await.unwrap();
    assert_eq!(agent.send("POST /v1/query", "{}").await.refusal(), (401, "audience_wrong"));

    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let mut command = server.command(binary());
    command.env("TELHA_ACCESS_KEY", create(&acme.admin, "local", App).await).args(["mcp", "--actor", "ana"]);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut ask = |message: String| {
        writeln!(process.stdin.as_mut().unwrap(), "{message}").unwrap();
        parsed(said.next().unwrap().unwrap().as_bytes())
    };
    ask(rpc(1, "initialize", hello));
    tool_outcome(&ask(rpc(2, "tools/call", tool_call("write", &write)))).unwrap();
    assert!(process.wait().unwrap().success());

    let commits = acme.app.0.call(ListCommitsRequest::default()).await.unwrap().commits;
    let who = Vec::from_iter(commits.iter().map(|commit| format!("{} {}", commit.actor, commit.credential)));
    assert_eq!(who, ["ana app:access-key:local", "somebody mcp:access-key:remote"]);
}

#[tokio::test]
async fn rest_manages_access_and_bad_requests_are_refused() {
    let server = web::start(&[]);
    let (web, admin) = (Web::new(&server, "acme", Admin), server.client_for("acme", Admin).await);
    for body in [
        json!({"name": "bi"}),
        json!({"name": "bi", "audience": "admin"}),
        json!({"name": "bi", "audience": "connector"}),
        json!({"name": "bi", "audience": "operator"}),
        json!({"name": "bi", "audience": "read", "expireTime": "2020-01-01"}),
        json!({"name": "bi", "audience": "read", "expireTime": "1970-01-01"}),
        json!({"name": "bi", "audience": "read", "expireTime": "1960-01-01"}),
        json!({"name": "bi", "audience": "read", "expires": "2999-01-01"}),
        json!({"name": "", "audience": "read"}),
        json!({"name": "..", "audience": "read"}),
        json!({"name": "a\nb", "audience": "read"}),
        json!({"name": "n".repeat(65), "audience": "read"}),
    ] {
        assert_eq!(web.send("POST /v1/access-keys", &body).await.refusal(), (400, "input_invalid"), "{body}");
    }
    for (line, body) in
        [("PUT /v1/key-generations/app", "{}"), ("PUT /v1/key-generations/worker", r#"{"generation": 1}"#)]
    {
        assert_eq!(web.send(line, body).await.refusal(), (400, "input_invalid"), "{line}");
    }
    for expires in ["soon", "3mo", "90"] {
        assert_refused(
            run(&server, &format!("access create bi --audience read --expires {expires}")),
            2,
            "90d",
        );
    }
    assert_eq!(run(&server, "tenants --json").success(), "");

    let body = json!({"name": "bi", "audience": "read", "expireTime": "2999-01-01"});
    let made = web.send("POST /v1/access-keys", &body).await.success();
    assert_eq!(made["key"]["expireTime"], "2999-01-01T00:00:00Z");
    assert_eq!(web.send("POST /v1/access-keys", &body).await.refusal(), (409, "already_exists"));
    assert_eq!(web.send("GET /v1/access-keys", "").await.success(), json!({"keys": [made["key"]]}));
    let other = Web::new(&server, "other", Admin);
    assert_eq!(other.send("GET /v1/access-keys", "").await.success(), json!({"keys": []}));
    assert_eq!(other.send("DELETE /v1/access-keys/bi", "").await.refusal(), (404, "not_found"));
    web.send("DELETE /v1/access-keys/bi", "").await.success();
    assert_eq!(verdict(holding(&server, made["secret"].as_str().unwrap()).await), INVALID);
    web.send("PUT /v1/key-generations/app", r#"{"generation": 2}"#).await.success();
    let listed = web.send("GET /v1/key-generations", "").await.success();
    assert_eq!(listed["generations"][0], json!({"audience": "app", "generation": 2}));

    // Makers that race cannot pass the limit together.
    let makers = stream::iter(0..limits::ACCESS_KEYS_PER_TENANT + 5)
        .map(|number| admin.call(request(&format!("key{number}"), Read)));
    let outcomes: Vec<_> = makers.buffer_unordered(32).collect().await;
    let refusals = Vec::from_iter(outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.reason())));
    assert_eq!(refusals, [Reason::LimitExceeded; 5]);
}

#[tokio::test]
async fn revoking_a_key_ends_its_streams_and_uploads_and_no_others() {
    let server = web::start(&[]);
    let acme = Tenant::of(&server, "acme").await;
    let (secret, kept) = (create(&acme.admin, "gone", App).await, create(&acme.admin, "kept", App).await);
    let (holder, keeper) = (holding(&server, &secret).await.unwrap(), holding(&server, &kept).await.unwrap());
    let (changes, mut kept_changes) = (watching(&holder).await, watching(&keeper).await);
    let first = IngestRequest { source_name: "a".into(), format: "text".into(), ..Default::default() };
    let upload = holder.upload(stream::iter([first]).chain(stream::pending()));
    let web = Web::anonymous(&server).with("x-telha-token", &secret).with("expect", "100-continue");
    let (mut socket, mut reply) = (web.connect().await, vec![0; 12]);
    let head = web.with("content-length", "100").head("POST /v1/sources?sourceName=b&format=text");
    socket.write_all(head.as_bytes()).await.unwrap();
    socket.read_exact(&mut reply).await.unwrap();
    assert_eq!(reply, b"HTTP/1.1 100");

    let (uploaded, ()) = tokio::join!(timeout(PATIENCE, upload), revoke(&acme.admin, "gone"));
    assert_eq!(reason(properties(&holder).await), Reason::TokenInvalid);
    assert_eq!(
        (reason(uploaded.unwrap()), ending(changes).await),
        (Reason::TokenInvalid, Reason::TokenInvalid)
    );
    while !String::from_utf8_lossy(&reply).contains("token_invalid") {
        assert_ne!(timeout(PATIENCE, socket.read_buf(&mut reply)).await.unwrap().unwrap(), 0);
    }
    acme.create("Person/ana", json!({})).await.unwrap();
    while next(&mut kept_changes).await.records.is_empty() {}
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_key_outlives_any_token_and_ends_with_its_streams_when_it_expires() {
    let mut server = Server::stopped();
    server.skew_clock(0);
    server.restart();
    let expire_time = Some(Clock::system().now_micros().cast_unsigned() + 7_200_000_000);
    let admin = server.client_for("acme", Admin).await;
    let secret =
        admin.call(CreateAccessKeyRequest { expire_time, ..request("bi", Read) }).await.unwrap().secret;
    let holder = holding(&server, &secret).await.unwrap();
    let (changes, by_token) =
        (watching(&holder).await, watching(&server.client_for("acme", Read).await).await);

    server.skew_clock(3_600);
    assert_eq!(ending(by_token).await, Reason::TokenExpired);
    properties(&holder).await.unwrap();
    server.skew_clock(7_201);
    assert_eq!(
        (reason(properties(&holder).await), ending(changes).await),
        (Reason::TokenExpired, Reason::TokenExpired)
    );
}

#[tokio::test]
async fn a_tenants_key_is_replaced_for_one_audience_and_one_tenant() {
    let mut server = Server::start();
    let (admin, own_admin) =
        (server.client_for("acme", Admin).await, signing(&server, "acme", Admin, 0).await.unwrap());
    let (by_root, by_thief) = (create(&admin, "bi", Read).await, create(&own_admin, "backdoor", App).await);
    let leaked = signing(&server, "acme", App, 0).await.unwrap();
    let changes = watching(&leaked).await;
    assert_eq!(reason(replace(&own_admin, App, u32::MAX).await), Reason::ScopeViolation);

    let rotated = run(&server, "access rotate --audience app --tenant acme --actor ana");
    assert_eq!(
        (reason(properties(&leaked).await), ending(changes).await),
        (Reason::TokenInvalid, Reason::TokenInvalid)
    );
    assert_eq!(
        (live_generations(&server, "acme").await, live_generations(&server, "other").await),
        (vec![1], vec![0])
    );
    assert_eq!(verdict(signing(&server, "acme", Read, 0).await), Ok(()));
    assert_eq!(names(&own_admin).await, ["backdoor", "bi"]);
    let advice = rotated.stderr.trim().split_once("telha ").unwrap().1;
    fs::write(server.path("new.key"), run(&server, advice).success()).unwrap();
    run(&server, "query {} --tenant acme --key-file new.key").success();
    assert_refused(run(&server, "key --audience app --generation 1"), 2, "--tenant");

    assert_eq!(replace(&admin, App, 3).await.unwrap(), [""; 0]);
    assert_eq!(replace(&admin, App, 3).await.unwrap(), [""; 0]);
    assert_eq!(reason(replace(&admin, App, 2).await), Reason::StateConflict);
    assert_eq!(replace(&admin, Admin, 1).await.unwrap(), ["backdoor"]);
    assert_eq!(reason(own_admin.call(request("again", App)).await), Reason::TokenInvalid);

    server.restart();
    assert_eq!(live_generations(&server, "acme").await, [3]);
    assert_eq!(
        [verdict(holding(&server, &by_root).await), verdict(holding(&server, &by_thief).await)],
        [Ok(()), INVALID]
    );
    let listed = run(&server, "access generations --tenant acme --json").success();
    assert!(listed.contains(r#"{"audience":"app","generation":3}"#), "{listed}");
    assert_eq!(
        events(&server).await[2..],
        [
            "tenant_key_replaced acme admin:ana: app, by generation 1",
            "tenant_key_replaced acme admin: app, by generation 3",
            "tenant_key_replaced acme admin: admin, by generation 1",
            "access_key_revoked acme admin: backdoor",
        ]
    );
}

#[tokio::test]
async fn deleting_a_tenant_revokes_its_access_keys_and_keeps_its_generations() {
    let server = Server::start();
    let (acme, other) = (Tenant::of(&server, "acme").await, Tenant::of(&server, "other").await);
    let (secret, others) = (create(&acme.admin, "bi", Read).await, create(&other.admin, "bi", Read).await);
    replace(&acme.admin, App, 1).await.unwrap();
    assert_eq!(reason(acme.delete(false).await), Reason::ConfirmationRequired);
    assert_eq!(verdict(holding(&server, &secret).await), Ok(()));

    acme.delete(true).await.unwrap();
    acme.create("Secret/one", json!({"of": "the next owner"})).await.unwrap();
    assert_eq!(
        [verdict(holding(&server, &secret).await), verdict(holding(&server, &others).await)],
        [INVALID, Ok(())]
    );
    assert_eq!((names(&acme.admin).await, live_generations(&server, "acme").await), (vec![], vec![1]));
    assert_eq!(events(&server).await.last().unwrap(), "access_key_revoked acme operator:tester: bi");
}

#[tokio::test]
async fn no_key_that_is_made_while_its_tenant_is_deleted_opens_the_next_owners_data() {
    let server = Server::start();
    let acme = Tenant::of(&server, "acme").await;
    acme.create("Person/ana", json!({})).await.unwrap();
    // Each maker stops at its first refusal, which comes once the deletion has begun.
    let makers = future::join_all((0..8).map(async |maker| {
        let mut secrets = Vec::new();
        for number in 0..5 {
            let Ok(made) = acme.admin.call(request(&format!("key{maker}.{number}"), Read)).await else {
                break;
            };
            secrets.push((made.key.unwrap().create_time, made.secret));
        }
        secrets
    }));
    let (secrets, deleted) = tokio::join!(makers, acme.delete(true));
    deleted.unwrap();
    let operator = server.client_for("default", Operator).await;
    let events = operator.call(ListEventsRequest::default()).await.unwrap().events;
    let closed_by = events.iter().find(|event| event.kind == "tenant_deleted").unwrap().time;
    for (_, secret) in secrets.concat().iter().filter(|(created, _)| *created < closed_by) {
        assert_eq!(verdict(holding(&server, secret).await), INVALID);
    }
}

#[tokio::test]
async fn the_command_line_says_what_an_access_key_cannot_do_and_when_a_tenant_is_unknown() {
    let server = Server::start();
    let secret = create(&server.client_for("acme", Admin).await, "agent", Mcp).await;
    fs::write(server.path("agent.key"), secret).unwrap();
    for command in ["token", "key --audience app"] {
        assert_refused(run(&server, &format!("{command} --access-key-file agent.key")), 2, "cannot sign");
    }
    assert_refused(run(&server, "mcp --access-key-file agent.key"), 3, "over HTTP");
    for (tenant, is_unknown) in [("acme", false), ("acne", true)] {
        let rotated = run(&server, &format!("access rotate --audience app --tenant {tenant}"));
        assert_eq!((rotated.code, rotated.stderr.contains("has never written")), (0, is_unknown));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_and_backups_go_on_while_one_copy_of_the_grants_is_unreadable() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let secret = create(&server.client_for("acme", Admin).await, "bi", Read).await;
    server.kill();
    tokio::task::block_in_place(|| {
        let store: &dyn Store = &LmdbStore::open(&server.data_dir()).unwrap();
        let spoil = store.write(Space::SERVER, move |transaction| {
            let (key, _) =
                transaction.base().scan(Scan::prefix([tag::GRANTS_BY_REVISION])).next().unwrap()?;
            transaction.put(&key, &[0xc1]);
            Ok::<_, StoreError>(())
        });
        spoil.wait().unwrap();
    });
    server.restart();
    assert_eq!(verdict(holding(&server, &secret).await), Ok(()));
    back_up(&server, "backup", &[]);
}

#[tokio::test]
async fn a_restore_revives_no_key_and_no_generation_and_copies_none() {
    let mut server = Server::start();
    let acme = Tenant::of(&server, "acme").await;
    acme.create("Secret/one", json!({"n": 1})).await.unwrap();
    let (revoked, kept) = (create(&acme.admin, "revoked", App).await, create(&acme.admin, "kept", App).await);
    replace(&acme.admin, App, 1).await.unwrap();
    let files = [back_up(&server, "whole", &[]), back_up(&server, "one", &["--tenant", "acme"])];
    revoke(&acme.admin, "revoked").await;
    let later = create(&acme.admin, "later", App).await;
    replace(&acme.admin, App, 2).await.unwrap();
    let verdicts = async |server: &Server| {
        future::join_all([&revoked, &kept, &later].map(async |secret| verdict(holding(server, secret).await)))
            .await
    };

    for file in &files {
        server.kill();
        server.offline(&["restore", file, "--replace"]).success();
        server.offline(&["restore", file, "--replace", "--as", "copy"]).success();
        server.offline(&["verify"]).success();
        server.restart();
        assert_eq!(verdicts(&server).await, [INVALID, Ok(()), Ok(())]);
        assert_eq!(
            (live_generations(&server, "acme").await, live_generations(&server, "copy").await),
            (vec![2], vec![0])
        );
        let copy = Tenant::of(&server, "copy").await;
        copy.create("Secret/two", json!({"of": "copy"})).await.unwrap();
        assert_eq!(names(&copy.admin).await, [""; 0]);
        assert_eq!(properties(&holding(&server, &kept).await.unwrap()).await.unwrap(), json!([{"n": 1}]));

        // A new store cannot know what was revoked after the backup.
        let mut fresh = Server::stopped();
        fs::copy(server.data_dir().join("token.key"), fresh.provide_key()).unwrap();
        let restored = fresh.offline(&["restore", file]);
        assert!(restored.code == 0 && restored.stderr.contains("no access key"), "{restored:?}");
        assert!(restored.stderr.contains("app, by generation 1"), "{restored:?}");
        fresh.offline(&["verify"]).success();
        fresh.restart();
        assert_eq!(
            (verdicts(&fresh).await, live_generations(&fresh, "acme").await),
            (vec![INVALID; 3], vec![1])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_and_salvage_know_both_copies_and_a_lost_commit_revives_no_key() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let admin = server.client_for("acme", Admin).await;
    let (revoked, kept) = (create(&admin, "revoked", App).await, create(&admin, "kept", App).await);
    revoke(&admin, "revoked").await;
    replace(&admin, App, 1).await.unwrap();
    let state = async |server: &mut Server| {
        server.offline(&["verify"]).success();
        server.restart();
        assert_eq!(verdict(holding(server, &revoked).await), INVALID);
        let state = (verdict(holding(server, &kept).await), live_generations(server, "acme").await);
        server.kill();
        state
    };
    let lists_access = |losses: Vec<Value>| losses.iter().any(|loss| loss["kind"] == "access");

    server.kill();
    for lost in [tag::GRANTS, tag::GRANTS_BY_REVISION] {
        tokio::task::block_in_place(|| {
            let store: &dyn Store = &LmdbStore::open(&server.data_dir()).unwrap();
            let remove = store.write(Space::SERVER, move |transaction| {
                let (key, _) = transaction.base().scan(Scan::prefix([lost])).next().unwrap()?;
                transaction.delete(&key);
                Ok::<_, StoreError>(())
            });
            remove.wait().unwrap();
        });
        assert_refused(server.offline(&["verify"]), 1, "access keys");
        assert_eq!(knock_out(&server, all_of([lost])), [Value::Null; 0]);
        assert_eq!(state(&mut server).await, (Ok(()), vec![1]));
    }

    // Every entry is there, but any may be out of date.
    let losses = tokio::task::block_in_place(|| {
        let (store, mut losses): (&dyn Store, _) =
            (&LmdbStore::open(&server.data_dir()).unwrap(), Vec::new());
        let holes = vec![Gap { space: Space::SERVER, start: vec![0], end: vec![u8::MAX] }].into();
        let mut report = |_: Option<&telha::contracts::token::Tenant>, loss| {
            losses.push(json!(loss));
            Ok(())
        };
        let spaces = [Space::SERVER, Space(1)];
        telha::operations::mend(store, &Clock::system(), &spaces, holes, &mut report, &mut |_, _| {})
            .unwrap();
        losses
    });
    assert!(lists_access(losses));
    assert_eq!(state(&mut server).await, (INVALID, vec![1]));
    assert!(lists_access(knock_out(&server, all_of([tag::GRANTS, tag::GRANTS_BY_REVISION]))));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn servers_that_share_a_store_take_a_new_key_at_once_and_all_end_a_revoked_one() {
    let Some(schema) = crate::postgres::Schema::fresh() else { return };
    let servers = crate::several_servers::start_servers(&schema.url);
    let admin = servers[0].client_for("acme", Admin).await;
    let (mut clients, mut streams) = (Vec::new(), Vec::new());
    for server in &servers {
        clients.push(signing(server, "acme", App, 0).await.unwrap());
    }
    let secret = create(&admin, "bi", Read).await;
    for server in &servers {
        clients.push(holding(server, &secret).await.unwrap());
    }
    for client in &clients {
        streams.push(watching(client).await);
    }

    // Nothing else calls the other servers, so they must find out by themselves.
    revoke(&admin, "bi").await;
    replace(&admin, App, 1).await.unwrap();
    assert_eq!(future::join_all(streams.into_iter().map(ending)).await, [Reason::TokenInvalid; 6]);
    for client in &clients {
        assert_eq!(reason(properties(client).await), Reason::TokenInvalid);
    }
    replace(&admin, App, 2).await.unwrap();
    for server in &servers {
        assert_eq!(verdict(signing(server, "acme", App, 2).await), Ok(()));
    }
}

#[tokio::test]
async fn a_server_that_cannot_learn_of_revocations_serves_no_access_key_until_it_can() {
    let Some(cluster) = crate::postgres::Cluster::start() else { return };
    let mut server = Server::stopped_on_lmdb();
    server.provide_key();
    server.set("TELHA_STORE_POSTGRES_URL", &cluster.url);
    server.set("TELHA_GRPC_TOKEN_KEY_FILE", "data/token.key");
    server.restart();
    let secret = create(&server.client_for("acme", Admin).await, "bi", App).await;
    let holder = holding(&server, &secret).await.unwrap();

    cluster.crash();
    // This call reads nothing itself.
    crate::searching::until("the key to be doubted", async || {
        let refusal = holder.call(GetServerInfoRequest {}).await.err();
        refusal.inspect(|error| assert_eq!(error.reason(), Reason::StoreUnavailable)).is_some()
    })
    .await;
    server.client().await.call(GetServerInfoRequest {}).await.unwrap();
    cluster.restart();
    crate::searching::until("the key to hold again", async || properties(&holder).await.is_ok()).await;
}
