//! What is particular to MCP. `tests/http` drives it with the official client.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};
use telha::contracts::Audience;
use telha::limits::MCP_RESULT_BYTES;

use crate::harness::Server;
use crate::web::{self, Web, rpc, tool_call, tool_outcome};

const PET: &str = r#"{"records": [{"id": "Pet/rex", "labels": ["Pet"]}]}"#;

fn offers_write(listing: &Value) -> bool {
    listing["result"]["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == "write")
}

#[tokio::test]
async fn it_takes_only_mcp_tokens_and_listed_origins() {
    let server = web::start(&[("TELHA_MCP_ALLOWED_ORIGINS", "https://app.example:443")]);
    assert_eq!(Web::anonymous(&server).mcp("tools/list", "{}").await.refusal(), (401, "token_missing"));
    let app = Web::new(&server, "default", Audience::App);
    assert_eq!(app.mcp("tools/list", "{}").await.refusal(), (401, "audience_wrong"));

    let agent = Web::new(&server, "default", Audience::Mcp);
    for (origin, status) in [("https://app.example", 200), ("https://other.example", 403), ("null", 403)] {
        assert_eq!(agent.with("origin", origin).mcp("tools/list", "{}").await.status, status, "{origin}");
    }
    app.send("POST /v1/records", PET).await.success();
    let history = json!({"id": "Pet/rex"});
    assert!(agent.tool("history", &history).await.is_ok());
    let stranger = Web::new(&server, "other", Audience::Mcp);
    assert_eq!(stranger.tool("history", &history).await.unwrap_err()["reason"], "not_found");
}

#[tokio::test]
async fn by_default_nothing_is_written_and_no_page_may_call() {
    let server = web::start(&[]);
    let agent = Web::new(&server, "default", Audience::Mcp);
    assert!(!offers_write(&agent.mcp("tools/list", "{}").await.success()));
    assert_eq!(agent.tool("write", PET).await.unwrap_err()["reason"], "scope_violation");
    assert_eq!(agent.tool("query", "{}").await.unwrap()["records"], json!([]));
    assert_eq!(agent.with("origin", "http://localhost").mcp("tools/list", "{}").await.status, 403);
}

#[tokio::test]
async fn results_fit_a_context_and_lose_no_row() {
    let server = web::start(&[]);
    let record =
        |label, n, bytes| json!({"labels": [label], "properties": {"n": n, "text": "x".repeat(bytes)}});
    let records =
        Vec::from_iter((0..40).map(|n| record("Page", n, 3_000)).chain([record("Book", 0, 500_000)]));
    Web::new(&server, "default", Audience::App)
        .send("POST /v1/records", json!({"records": records}))
        .await
        .success();
    let agent = Web::new(&server, "default", Audience::Mcp);

    let mut query = json!({"find": "Page", "orderBy": [{"field": "n"}], "limit": 1000});
    let mut seen = Vec::new();
    loop {
        let page = agent.tool("query", &query).await.unwrap();
        assert!(page.to_string().len() <= MCP_RESULT_BYTES && page["cut"].is_null());
        seen.extend(
            page["records"]
                .as_array()
                .unwrap()
                .iter()
                .map(|record| record["properties"]["n"].as_u64().unwrap()),
        );
        if page["nextCursor"].is_null() {
            break;
        }
        assert!(page["note"].as_str().unwrap().contains("so that the result fits"));
        query["cursor"] = page["nextCursor"].clone();
    }
    assert_eq!(seen, Vec::from_iter(0..40));

    let book = agent.tool("query", json!({"find": "Book"})).await.unwrap();
    assert!(book.to_string().len() <= MCP_RESULT_BYTES && book["cut"].is_string());
    assert!(book["records"][0]["properties"]["text"].as_str().unwrap().ends_with("more bytes"));
}

#[test]
fn the_command_needs_only_a_default_server_and_ends_with_its_input() {
    let server = Server::start();
    for (flags, may_write) in [(&["mcp"][..], false), (&["mcp", "--tenant", "acme", "--allow-writes"], true)]
    {
        let mut command = server.command(env!("CARGO_BIN_EXE_telha"));
        let mut process = command.args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) =
            (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()).lines());
        let mut id = 0;
        let mut ask = |method: &str, params: String| -> Value {
            id += 1;
            writeln!(input, "{}", rpc(id, method, params)).unwrap();
            serde_json::from_str(&output.next().unwrap().unwrap()).unwrap()
        };
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        assert_eq!(ask("initialize", hello.to_string())["result"]["serverInfo"]["name"], "telha");
        assert_eq!(offers_write(&ask("tools/list", "{}".into())), may_write);
        assert_eq!(tool_outcome(&ask("tools/call", tool_call("write", PET))).is_ok(), may_write);
        let repeated = tool_outcome(&ask("tools/call", tool_call("query", r#"{"find": "A", "find": "B"}"#)));
        assert_eq!(repeated.unwrap_err()["reason"], "query_invalid");
        drop(input);
        assert!(process.wait().unwrap().success());
    }
    assert_eq!(server.cli(&["get", "Pet/rex"]).code, 4);
    server.cli(&["get", "Pet/rex", "--tenant", "acme"]).success();
}
