//! Decimals, times and names with dots mean the same through every surface, with an index or without.

use serde_json::{Value, json};
use telha::contracts::Audience;

use crate::harness::{Output, Server};
use crate::web::{self, Web};

const LONG_NUMBERS: &str = r#"{"a":1234567890123456.78,"b":[99999999999999999999999999999999999999,-0.12345678901234567890123456789012345678],"c":18446744073709551616}"#;

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A server with the file's rows under the label `T`.
fn loaded(csv: &str) -> Server {
    let server = Server::start();
    std::fs::write(server.path("t.csv"), csv).unwrap();
    server.cli(&["ingest", "t.csv", "--label", "T", "--key", "id"]).success();
    server
}

fn put(server: &Server, rows: &[&str]) {
    let line = |(id, row)| format!("{{\"id\":\"T/{id}\",\"labels\":[\"T\"],\"properties\":{row}}}\n");
    server
        .cli_with_input(&["put"], String::from_iter(rows.iter().enumerate().map(line)).as_bytes())
        .success();
}

fn ask(server: &Server, mut query: Value) -> Output {
    query["find"] = "T".into();
    server.cli(&["query", "--json", "--explain", &query.to_string()])
}

/// One property of each row, as JSON.
fn column(server: &Server, name: &str, query: Value) -> Vec<String> {
    ask(server, query).success().lines().map(|line| parsed(line)["properties"][name].to_string()).collect()
}

fn total(server: &Server, path: &str) -> Output {
    ask(server, json!({"aggregate": {"metrics": {"total": {"$sum": path}}}}))
}

fn with_and_without_an_index(server: &Server, path: &str, check: impl Fn()) {
    check();
    server.cli(&["schema", "index", "create", "T", path]).success();
    assert!(ask(server, json!({"where": {path: 0}})).stderr.contains("Plan: index"));
    check();
}

#[test]
fn names_with_dots_are_found() {
    let server = loaded("id,Ext. Ref,Amt.\n17,alpha,5\n18,beta,7\n");
    with_and_without_an_index(&server, "Ext. Ref", || {
        assert_eq!(column(&server, "Amt.", json!({"where": {"Ext. Ref": "alpha"}})), ["5"]);
    });
    assert_eq!(total(&server, "Amt.").success(), "{\"total\":12}\n");
    let largest =
        json!({"orderBy": [{"field": "Amt.", "direction": "desc"}], "select": ["Amt."], "limit": 1});
    assert_eq!(parsed(&ask(&server, largest).success())["properties"], json!({"Amt.": 7}));
}

#[test]
fn a_backslash_settles_a_tie_and_the_paths_that_telha_gives_have_it() {
    let server = Server::start();
    put(&server, &[r#"{"a":{"b":1},"a.b":2,"c.d":3,"$ net":4}"#]);
    let selected = |path| parsed(&ask(&server, json!({"select": [path]})).success())["properties"].take();
    assert_eq!([selected("a.b"), selected(r"a\.b")], [json!({"a": {"b": 1}}), json!({"a.b": 2})]);
    assert_eq!(column(&server, "c.d", json!({"where": {"a.b": 1, r"a\.b": 2, r"\$ net": 4}})), ["3"]);

    let paths = |list: &Value| Vec::from_iter(list.as_array().unwrap().iter().map(|one| one["path"].clone()));
    let described = parsed(&server.cli(&["schema", "labels", "--json"]).success());
    assert_eq!(paths(&described["labels"][0]["fields"]), ["$ net", "a", "a.b", r"a\.b", "c.d"]);
    let before = parsed(&ask(&server, json!({})).success())["txTime"].take();
    server.cli(&["patch", "T/0", r#"{"a":{"b":0},"a.b":0,"c.d":0}"#]).success();
    let sides = json!({"baseline": {"atTxTime": before}, "comparison": {}}).to_string();
    let difference = parsed(&server.cli(&["compare", "--json", &sides]).success());
    assert_eq!(paths(&difference["modified"]["changes"]), ["a.b", r"a\.b", "c.d"]);
}

#[test]
fn long_decimals_keep_every_digit() {
    let server = loaded("id,amount\n1,1.000000000000000001\n2,1234567890123456.78\n");
    with_and_without_an_index(&server, "amount", || {
        let amounts = |filter: &str| {
            let query = json!({"where": {"amount": parsed(filter)}, "orderBy": [{"field": "amount"}]});
            column(&server, "amount", query)
        };
        assert_eq!(amounts(r#"{"$gt":1}"#), ["1.000000000000000001", "1234567890123456.78"]);
        assert_eq!(amounts(r#"{"$lt":1234567890123456.78}"#), ["1.000000000000000001"]);
        assert_eq!(amounts(r#"{"$in":[1,1234567890123456.8]}"#), [""; 0]);
    });
    assert_eq!(total(&server, "amount").success(), "{\"total\":1234567890123457.780000000000000001}\n");
}

#[test]
fn times_compare_as_instants_and_come_back_as_written() {
    let server = loaded("id,at\n1,2024-03-05T08:15:00Z\n2,2024-03-05T08:15:00.5Z\n3,2024-03-05T08:15:01Z\n");
    let ids =
        |filter: Value| column(&server, "id", json!({"where": {"at": filter}, "orderBy": [{"field": "at"}]}));
    with_and_without_an_index(&server, "at", || {
        assert_eq!(ids(json!({"$gte": "2024-03-05T09:00:00+01:00"})), ["1", "2", "3"]);
        assert_eq!(ids(json!({"$gte": "2024-03-05", "$lt": "2024-03-06"})), ["1", "2", "3"]);
        assert_eq!(ids(json!("2024-03-05T03:15:00.500-05:00")), ["2"]);
    });
    put(&server, &[r#"{"id":4,"at":"2024-03-05T09:15:00+01:00"}"#]);
    assert_eq!(column(&server, "at", json!({"where": {"id": 4}})), [r#""2024-03-05T09:15:00+01:00""#]);
    let first = json!({"aggregate": {"groupBy": ["at"], "metrics": {"rows": {"$count": {}}}}, "limit": 1});
    assert_eq!(parsed(&ask(&server, first).success()), json!({"at": "2024-03-05T08:15:00Z", "rows": 2}));
}

#[test]
fn a_sum_says_what_it_left_out_and_is_refused_if_that_is_all() {
    let server = Server::start();
    put(&server, &[r#"{"v":0.1,"w":"1"}"#, r#"{"v":0.2,"w":true}"#, r#"{"v":"n/a"}"#, r#"{"v":null}"#]);
    let short = total(&server, "v");
    assert!(short.stderr.contains(r#""total" left out 1 value of type string"#), "{short:?}");
    assert_eq!(short.success(), "{\"total\":0.3}\n");
    let refused = total(&server, "w");
    let said = format!("{}{}", refused.stdout, refused.stderr);
    assert!(refused.code == 2 && said.contains("only 2 values of type string or boolean"), "{refused:?}");
    assert_eq!(total(&server, "absent").success(), "{\"total\":0}\n");
}

#[tokio::test]
async fn no_surface_rounds_a_number() {
    let server = web::start(&[("TELHA_MCP_ALLOW_WRITES", "true")]);
    let [app, agent] = [Audience::App, Audience::Mcp].map(|audience| Web::new(&server, "default", audience));
    let records =
        |properties: &str| format!(r#"{{"records":[{{"labels":["T"],"properties":{properties}}}]}}"#);
    app.send("POST /v1/records", records(LONG_NUMBERS)).await.success();
    agent.tool("write", records(LONG_NUMBERS)).await.unwrap();
    put(&server, &["{}"]);
    server.cli(&["patch", "T/0", LONG_NUMBERS]).success();

    let query = format!(r#"{{"where":{LONG_NUMBERS}}}"#);
    for page in
        [app.send("POST /v1/query", &query).await.success(), agent.tool("query", &query).await.unwrap()]
    {
        let found = page["records"].as_array().unwrap().iter().map(|record| record["properties"].to_string());
        assert_eq!(Vec::from_iter(found), [LONG_NUMBERS; 3]);
    }
    assert_eq!(server.cli(&["query", "--json", &query]).success().matches(LONG_NUMBERS).count(), 3);
    for command in [&["get", "T/0"][..], &["history", "T/0"], &["query", &query]] {
        assert!(server.cli(command).success().contains("1234567890123456.78"), "{command:?}");
    }

    let too_long = format!(r#"{{"a":0.{}}}"#, "3".repeat(39));
    for refusal in [
        app.send("POST /v1/records", records(&too_long)).await.json.to_string(),
        agent.tool("write", records(&too_long)).await.unwrap_err().to_string(),
        server.cli(&["patch", "T/0", &too_long]).stderr,
    ] {
        assert!(refusal.contains("has 39 digits, and only 38"), "{refusal}");
    }
}
