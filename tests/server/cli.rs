//! The data commands, as a person or a script uses them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::formats::json_lines;
use crate::harness::{Output, Server, test_data};

const ADA: &str = r#"{"id": "Person/ada", "labels": ["Person"], "properties": {"name": "Ada", "salary": 6000}, "validTime": {"start": "2020-01-01"}}"#;

fn put(server: &Server, flags: &[&str], input: impl AsRef<[u8]>) -> Output {
    server.cli_with_input(&[&["put"], flags].concat(), input.as_ref())
}

#[track_caller]
fn one(server: &Server, arguments: &[&str]) -> Value {
    let [line] = json_lines(server, arguments).try_into().unwrap();
    line
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

#[track_caller]
fn assert_fails(output: Output, code: i32, parts: &[&str]) {
    assert_eq!(output.code, code, "{output:?}");
    assert_says(&output.stderr, parts);
}

fn things(numbers: std::ops::Range<usize>) -> String {
    let thing =
        |n| json!({"id": format!("Thing/{n}"), "labels": ["Thing"], "properties": {"n": n, "odd": n % 2}});
    numbers.map(|n| format!("{}\n", thing(n))).collect()
}

fn numbers(server: &Server, query: &str) -> Vec<u64> {
    json_lines(server, &["query", query]).iter().map(|row| row["properties"]["n"].as_u64().unwrap()).collect()
}

const ALL_THINGS: &str = r#"{"find": "Thing", "orderBy": [{"field": "n"}]}"#;

#[test]
fn airports_keep_their_old_and_new_answers_through_a_crash() {
    let Some(path) = test_data("openflights/airports.dat") else { return };
    let mut server = Server::start();
    let mut text = String::new();
    for row in csv::ReaderBuilder::new().has_headers(false).from_path(path).unwrap().records() {
        let row = row.unwrap();
        let latitude: f64 = row[6].parse().unwrap();
        let properties = json!({"name": &row[1], "country": &row[3], "iata": &row[4], "latitude": latitude});
        text += &format!(
            "{}\n",
            json!({"id": format!("Airport/{}", &row[0]), "labels": ["Airport"], "properties": properties})
        );
    }
    fs::write(server.path("airports.jsonl"), text).unwrap();
    let loaded = one(&server, &["put", "airports.jsonl", "--valid-from", "1936-07-08"]);
    let loaded_at = loaded["txTime"].as_str().unwrap();
    let span = ["--valid-from", "1936-07-08", "--valid-until", "1945-01-01"];
    server.cli(&[&["patch", "Airport/340", r#"{"name": "Rhein-Main"}"#][..], &span].concat()).success();

    server.restart();

    let frankfurt = |times: &[&str]| one(&server, &[&["get", "Airport/340"], times].concat());
    let name = |times: &[&str]| frankfurt(times)["properties"]["name"].clone();
    assert_eq!(name(&["--at", "1940-01-01"]), "Rhein-Main");
    assert_eq!(name(&["--at", "1940-01-01", "--at-tx-time", loaded_at]), "Frankfurt am Main Airport");
    assert_eq!(name(&[]), "Frankfurt am Main Airport");
    assert_eq!(frankfurt(&[])["validTime"]["start"], "1945-01-01T00:00:00Z");
    assert_eq!(one(&server, &["get", "Airport/1"])["properties"]["latitude"], -6.081689834590001);
    assert_eq!(json_lines(&server, &["query", r#"{"find": "Airport"}"#]).len(), 7_698);
    assert_eq!(json_lines(&server, &["query", r#"{"where": {"country": "Iceland"}}"#]).len(), 22);
}

#[test]
fn put_reads_a_file_however_it_was_saved() {
    let server = Server::start();
    let entries =
        Vec::from_iter((0..2).map(|n| json!({"labels": ["Thing"], "properties": {"n": n, "city": "Évora"}})));
    let clean = format!("{}\n{}\n", entries[0], entries[1]);
    let forms = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("{:#}{:#}", entries[0], entries[1]).into_bytes(),
        format!("{:#}", json!(entries)).into_bytes(),
    ];
    for (number, form) in forms.iter().enumerate() {
        let tenant = format!("--tenant=t{number}");
        assert_says(&put(&server, &[&tenant], form).success(), &["Wrote 2 records;"]);
        let stored = json_lines(&server, &["query", ALL_THINGS, &tenant]);
        assert!(
            stored.iter().map(|row| &row["properties"]).eq(entries.iter().map(|entry| &entry["properties"]))
        );
    }
    let latin1 = b"{\"labels\": [\"Thing\"], \"properties\": {\"city\": \"\xc9vora\"}}";
    assert_fails(put(&server, &[], latin1), 2, &["line 1: the text is not valid UTF-8"]);
}

#[test]
fn put_names_the_bad_line_and_writes_none_of_its_batch() {
    let server = Server::start();
    for (bad, code, parts) in [
        (r#"{"labels": ["A"]"#, 2, &["not valid JSON"][..]),
        (r#"{"name": "Ada"}"#, 2, &["\"name\" is unknown", "telha ingest"]),
        (r#"{"labels": "A"}"#, 2, &["expected a JSON array, found string", "at: /labels"]),
        (r#"{"labels": ["A"], "type": "B"}"#, 2, &["both a record and a relationship"]),
        (r#"{"labels": ["A"], "id": "ada"}"#, 2, &["at: /id"]),
        (r#"{"labels": ["A"], "validTime": {"start": 2020}}"#, 2, &["at: /validTime/start"]),
        (r#"{"labels": ["A"], "validTime": {"end": "2020-01-01"}}"#, 2, &["must start before it ends"]),
        (r#"{"labels": ["A"], "properties": {"n": 1e-400}}"#, 2, &["at: /properties/n"]),
        (r#"{"labels": ["A"], "properties": {"n": 1, "n": 2}}"#, 2, &["at: /properties/n"]),
        (
            r#"{"labels": ["A"], "relationships": [{"type": "T", "targetId": "Thing/0", "properties": {"n": 1, "n": 2}}]}"#,
            2,
            &["at: /relationships/0/properties/n"],
        ),
        (r#"{"type": "T", "fromId": "Thing/0", "toId": "Thing/missing"}"#, 4, &[]),
    ] {
        let output = put(&server, &[], format!("{}\n{bad}\n{}", things(0..2), things(2..3)));
        assert_fails(output, code, &[&["error: line 4: ", "Nothing was written."], parts].concat());
    }
    assert!(json_lines(&server, &["query", "{}"]).is_empty());
    assert_fails(server.cli(&["put", "absent.jsonl"]), 2, &["cannot open absent.jsonl"]);
}

#[test]
fn put_says_what_it_wrote_before_it_stopped_and_can_go_on() {
    let server = Server::start();
    let stopped = put(&server, &["--batch=2", "--new"], things(0..5) + &things(0..1) + &things(5..9));
    let account = "Written: 4 records, up to and including line 4. Nothing after it was.";
    assert_fails(stopped, 5, &["line 6: ", "already_exists", account, "--skip 4"]);
    assert_eq!(numbers(&server, ALL_THINGS), [0, 1, 2, 3]);

    let resumed = put(&server, &["--batch=2", "--new", "--skip=4"], things(0..9)).success();
    assert_says(&resumed, &["Wrote 5 records in 3 commits"]);
    assert_eq!(numbers(&server, ALL_THINGS), Vec::from_iter(0..9));
}

#[test]
fn put_accounts_for_an_interruption_and_for_a_lost_server() {
    for is_interrupted in [true, false] {
        let mut server = Server::start();
        let mut command = server.command(env!("CARGO_BIN_EXE_telha"));
        command.args(["put", "--batch=2", "--json"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut input = process.stdin.take().unwrap();
        input.write_all(things(0..2).as_bytes()).unwrap();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let (code, account) = if is_interrupted {
            kill_process(Pid::from_child(&process), Signal::INT).unwrap();
            (1, "Nothing after it was.")
        } else {
            server.kill();
            input.write_all(things(2..4).as_bytes()).unwrap();
            (7, "The batch that ends at line 4 was written whole or not at all")
        };
        let output = process.wait_with_output().unwrap();
        assert_says(&String::from_utf8_lossy(&output.stderr), &["Written: 2 records", account, "--skip 2"]);
        assert_eq!(output.status.code(), Some(code));
    }
}

#[test]
fn put_splits_entries_too_large_for_one_call() {
    let server = Server::start();
    let entry = format!("{}\n", json!({"labels": ["Thing"], "properties": {"text": "x".repeat(1_000_000)}}));
    assert_says(&put(&server, &[], entry.repeat(17)).success(), &["17 records in 2 commits"]);
}

#[test]
fn what_get_prints_goes_back_in_unchanged() {
    let server = Server::start();
    let record = r#"{"id": "A/1", "labels": ["A", "B"], "sourceTime": "1950-01-01",
        "properties": {"big": 18446744073709551615, "f": 1.5777777777770001, "secret": {"$bytes": "AAEC"}},
        "validTime": {"start": "1969-12-31", "end": "9000-01-01"}}"#;
    let link = r#"{"id": "Link/1", "type": "SELF", "fromId": "A/1", "toId": "A/1", "properties": {"w": 1}}"#;
    put(&server, &[], format!("{record}{link}")).success();
    for id in ["A/1", "Link/1"] {
        let printed = server.cli(&["get", id, "--json"]).success();
        put(&server, &[], &printed).success();
        assert_eq!(json_lines(&server, &["history", id]).len(), 1, "{id} got a second version");

        put(&server, &["--tenant=copy"], &printed).success();
        let (original, mut copy) = (one(&server, &["get", id]), one(&server, &["get", id, "--tenant=copy"]));
        for key in ["txTime", "lastTxTime"] {
            copy[key] = original[key].clone();
        }
        assert_eq!(copy, original);
    }
    let stored = one(&server, &["get", "A/1"]);
    assert_eq!(stored["properties"], json!({"big": u64::MAX, "f": 1.5777777777770001, "secret": "AAEC"}));
    assert_eq!(stored["bytesProperties"], json!(["secret"]));
    assert_eq!(stored["sourceTime"], "1950-01-01T00:00:00Z");
}

#[test]
fn patch_and_delete_heed_the_expected_time_and_exit_by_reason() {
    let server = Server::start();
    put(&server, &[], ADA).success();
    let read = one(&server, &["get", "Person/ada"]);
    let guard = format!("--expected-tx-time={}", read["lastTxTime"].as_str().unwrap());
    let patched = one(&server, &["patch", "Person/ada", r#"{"salary": null, "desk": 4}"#, &guard]);
    assert_eq!(patched["properties"], json!({"name": "Ada", "desk": 4}));

    assert_fails(server.cli(&["patch", "Person/ada", "{}", &guard]), 5, &["version_conflict"]);
    assert_fails(server.cli(&["delete", "Person/ada", &guard]), 5, &["version_conflict"]);
    assert_fails(server.cli(&["patch", "Person/ada", r#"{"a": 1, "a": 2}"#]), 2, &["/a"]);
    assert_fails(server.cli(&["get", "Person/ada", "--at", "2021"]), 2, &["looks like a year"]);
    for command in ["get", "history", "delete"] {
        assert_fails(server.cli(&[command, "Person/bob"]), 4, &["not_found"]);
    }
    server.cli(&["delete", "Person/ada"]).success();
    assert_fails(server.cli(&["get", "Person/ada"]), 4, &["Try --at-valid-time 2020-01-01"]);
}

#[test]
fn query_follows_cursors_and_takes_limit_as_a_total() {
    let server = Server::start_with(&[("TELHA_QUERY_SCAN_BUDGET", "10")]);
    put(&server, &[], things(0..100)).success();
    let mut odd = numbers(&server, r#"{"where": {"odd": 1}}"#);
    odd.sort();
    assert_eq!(odd, Vec::from_iter((1..100).step_by(2)));
    assert_eq!(numbers(&server, r#"{"where": {"odd": 1}, "limit": 12.0}"#).len(), 12);
    assert_eq!(
        numbers(&server, r#"{"orderBy": [{"field": "n", "direction": "desc"}], "limit": 2}"#),
        [99, 98]
    );

    let groups = br#"{"aggregate": {"groupBy": ["odd"], "metrics": {"n": {"$count": {}}}}, "orderBy": [{"field": "odd"}]}"#;
    assert_eq!(server.cli_with_input(&["query"], groups).success(), "odd  n\n0    50\n1    50\n");
    assert_fails(server.cli(&["query", r#"{"wher": {}}"#]), 2, &["query_invalid", "at: /wher"]);
}

#[test]
fn query_gives_its_coordinate_and_hints_at_other_times() {
    let server = Server::start();
    put(&server, &[], ADA).success();
    let found = server.cli(&["query", r#"{"find": "Person", "select": ["salary"]}"#]);
    assert_says(&found.stdout, &["labels  salary  valid from\n", "Person  6000    2020-01-01\n"]);

    server.cli(&["delete", "Person/ada", "--valid-from", "2021-01-01"]).success();
    let (_, coordinate) = found.stderr.split_once("1 row. Read ").unwrap();
    let again = Vec::from_iter(["query", "{}"].into_iter().chain(coordinate.split_whitespace()));
    assert_eq!(json_lines(&server, &again).len(), 1);

    let remark = |arguments: &[&str]| server.cli(&[&["query"], arguments].concat()).stderr;
    assert_says(&remark(&["{}"]), &["0 rows", "from 2020-01-01 until 2021-01-01"]);
    assert_says(&remark(&["{}", "--at-tx-time", "2020-06-01"]), &["not yet known"]);
    assert!(!remark(&[r#"{"find": "Robot"}"#]).contains("There is a match"));
}

#[test]
fn query_shows_walks_under_their_starts() {
    let server = Server::start();
    let link =
        |from, to| json!({"type": "NEXT", "fromId": format!("Thing/{from}"), "toId": format!("Thing/{to}")});
    put(&server, &[], format!("{}{}{}", things(0..3), link(0, 1), link(1, 2))).success();
    let query = r#"{"ids": ["Thing/0"], "expand": [{"depth": 2, "edges": true}]}"#;
    let walk = &one(&server, &["query", query])["related"][0];
    assert_eq!((&walk["hops"], &walk["records"][1]["properties"]["n"]), (&json!([1, 2]), &json!(2)));
    assert_says(&server.cli(&["query", query]).success(), &["↳ 1 hop ", "↳ 2 hops ", "↳ via ", "NEXT"]);
}

#[test]
fn compare_prints_a_diff() {
    let server = Server::start();
    let loaded = put(&server, &["--json"], things(0..3)).success();
    let loaded: Value = serde_json::from_str(&loaded).unwrap();
    let since = format!("--since={}", loaded["txTime"].as_str().unwrap());
    server.cli(&["delete", "Thing/0"]).success();
    put(
        &server,
        &[],
        r#"{"id": "Thing/1", "labels": ["Thing"], "properties": {"n": 7, "odd": 1, "note": null}}"#,
    )
    .success();
    put(&server, &[], things(3..4)).success();

    let id = |n| telha::graph::Id::named(&format!("Thing/{n}"));
    let diff = server.cli(&["compare", &since]);
    let (added, removed, modified) = (id(3), id(0), id(1));
    assert_eq!(
        diff.stdout,
        format!(
            "+ Thing {added}  {{\"n\":3,\"odd\":1}}\n- Thing {removed}  {{\"n\":0,\"odd\":0}}\n\
             ~ Thing {modified}  {{\"n\":7,\"note\":null,\"odd\":1}}\n    - n: 1\n    + n: 7\n    + note: null\n"
        )
    );
    assert_eq!(diff.stderr, "1 added, 1 removed, 1 modified.\n");
    assert_eq!(json_lines(&server, &["compare", &since])[2]["modified"]["after"]["properties"]["n"], 7);
    assert_eq!(json_lines(&server, &["compare", r#"{"limit": 2}"#, &since]).len(), 2);

    let mut coloured = server.command(env!("CARGO_BIN_EXE_telha"));
    let coloured = Output::of(coloured.env("CLICOLOR_FORCE", "1").args(["compare", &since]), b"").success();
    assert_says(&coloured, &["\u{1b}[32m+ Thing", "\u{1b}[31m- Thing"]);
}

#[test]
fn schema_commands_describe_labels_and_manage_indexes() {
    let server = Server::start();
    put(&server, &[], things(0..50)).success();
    let label = &one(&server, &["schema", "labels"])["labels"][0];
    assert_eq!(
        (&label["name"], &label["count"], &label["fields"][0]["path"]),
        (&json!("Thing"), &json!(50), &json!("n"))
    );
    assert_eq!(one(&server, &["schema", "labels", "--at", "2000-01-01"])["relationshipTypes"], json!([]));

    let index = one(&server, &["schema", "index", "create", "Thing", "odd", "n", "--name", "parity"]);
    assert_eq!((&index["ready"], &index["fields"]), (&json!(true), &json!(["odd", "n"])));
    let explained = server.cli(&["query", r#"{"find": "Thing", "where": {"odd": 1, "n": 7}}"#, "--explain"]);
    assert_says(&explained.stderr, &["1 row.", "parity"]);

    fs::write(server.path("admin.key"), server.cli(&["key", "--audience", "admin"]).success()).unwrap();
    let listed = server.cli(&["schema", "index", "list", "--key-file", "admin.key"]).success();
    assert_says(&listed, &["Thing  parity  value  odd, n  ready"]);
    server.cli(&["schema", "index", "drop", "Thing", "parity"]).success();
    assert_fails(server.cli(&["schema", "index", "drop", "Thing", "parity"]), 4, &["not_found"]);
}

#[test]
fn stored_text_cannot_drive_the_terminal() {
    let server = Server::start();
    let text = "a\u{1b}[2J\u{9b}\r\u{202e}b";
    put(&server, &[], json!({"id": "A/1", "labels": [text], "properties": {text: text}}).to_string())
        .success();
    let commands: [&[&str]; 5] = [
        &["get", "A/1"],
        &["history", "A/1"],
        &["query", "{}"],
        &["compare", "--since=2000-01-01"],
        &["schema", "labels"],
    ];
    for (command, form) in commands.iter().flat_map(|command| [(command, &[][..]), (command, &["--json"])]) {
        let printed = server.cli(&[command, form].concat()).success();
        assert!(
            printed.contains("[2J") && !printed.contains(['\u{1b}', '\u{9b}', '\r', '\u{202e}']),
            "{printed:?}"
        );
    }
    assert_eq!(one(&server, &["get", "A/1"])["properties"][text], text);
}
