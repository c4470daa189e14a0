//! `telha ingest` and the commands around it, as a person uses them.

use std::fs;

use serde_json::json;

use crate::cli::assert_says;
use crate::formats::{json_lines, rows};
use crate::harness::{Output, Server};

const STAFF: &str = "id,name,boss,hired\n1,Ana,2,2021-05-01\n2,Bö,,2019-01-31\n";
const INGEST_STAFF: &str = "ingest staff.csv --key id --valid-from hired --link REPORTS_TO=staff:boss";

fn write(server: &Server, name: &str, content: impl AsRef<[u8]>) {
    fs::write(server.path(name), content).unwrap();
}

fn run(server: &Server, words: &str) -> Output {
    server.cli(&Vec::from_iter(words.split(' ')))
}

#[test]
fn ingest_says_what_each_version_changed() {
    let server = Server::start();
    write(&server, "staff.csv", STAFF);
    assert_eq!(
        run(&server, INGEST_STAFF).success(),
        "staff.csv, version 1: 3 added, 0 changed, 0 withdrawn\n"
    );
    assert_eq!(run(&server, INGEST_STAFF).success(), "staff.csv: unchanged since version 1\n");
    assert_eq!(json_lines(&server, &["get", "staff/1"])[0]["validTime"]["start"], "2021-05-01T00:00:00Z");

    write(
        &server,
        "staff.csv",
        "id,name,boss,hired\n1,Ana,,2021-05-01\n2,Bö,,2019-01-31\n3,Cy,,2022-02-02\n",
    );
    let second = run(&server, INGEST_STAFF).success();
    assert_eq!(second, "staff.csv, version 2: 1 added, 1 changed, 1 withdrawn, 1 unchanged\n");
    let diff = run(&server, "sources diff staff.csv");
    assert_says(&diff.stdout, &["\"Cy\"", "- boss: 2", "- REPORTS_TO"]);
    assert_says(&diff.stderr, &["1 added, 1 removed, 1 modified"]);
    assert_says(&run(&server, "sources diff staff.csv --version 1").stderr, &["3 added"]);

    // The same rows, as another spreadsheet saves them.
    write(
        &server,
        "staff.csv",
        "id;name;boss;hired\r\n3;Cy;;02.02.2022\r\n1;Ana;;01.05.2021\r\n2;Bö;;31.01.2019\r\n",
    );
    assert_says(&run(&server, INGEST_STAFF).success(), &["version 3: 0 added, 0 changed, 0 withdrawn"]);
    assert_eq!(run(&server, "sources diff staff.csv").success(), "");
}

#[test]
fn a_record_shows_the_bytes_that_it_came_from() {
    let server = Server::start();
    let saved: Vec<_> = format!("\u{feff}{STAFF}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    write(&server, "staff.csv", &saved);
    run(&server, INGEST_STAFF).success();
    let shown = run(&server, "sources of staff/2").success();
    assert_eq!(shown, "staff.csv, version 1, line 3, bytes 38 to 55\n  2,Bö,,2019-01-31\n");
    assert_eq!(run(&server, "sources text staff.csv").success(), STAFF);
    assert_eq!(run(&server, "sources text staff.csv --start 40 --end 43").success(), "Bö");
    let mut content = server.command(env!("CARGO_BIN_EXE_telha"));
    assert_eq!(content.args(["sources", "content", "staff.csv"]).output().unwrap().stdout, saved);
    assert_says(&run(&server, "sources").success(), &["staff.csv", "live"]);
    assert_eq!(run(&server, "sources show other.csv").code, 4);
}

#[test]
fn deleting_a_source_needs_confirmation_and_withdraws_its_records() {
    let server = Server::start();
    write(&server, "staff.csv", STAFF);
    run(&server, INGEST_STAFF).success();
    let unconfirmed = run(&server, "sources delete staff.csv");
    assert!(unconfirmed.code == 5 && unconfirmed.stderr.contains("--confirm"), "{unconfirmed:?}");
    assert_eq!(rows(&server, "staff").len(), 2);
    assert_says(&run(&server, "sources delete staff.csv --confirm").success(), &["3 withdrawn"]);
    assert!(rows(&server, "staff").is_empty());
    assert_eq!(json_lines(&server, &["sources", "show", "staff.csv"])[0]["deleted"], true);
}

#[test]
fn rows_that_were_set_aside_fail_the_command_and_can_be_read() {
    let server = Server::start();
    write(&server, "staff.csv", STAFF);
    run(&server, INGEST_STAFF).success();
    write(
        &server,
        "staff.csv",
        STAFF.replace("2021-05-01", "soon") + ",\u{1b}[2J,,2020-01-01\n3,Cy,,2020-01-01\n",
    );
    let loaded = run(&server, INGEST_STAFF);
    assert_eq!(loaded.code, 2);
    assert_says(&loaded.stdout, &["1 added, 0 changed, 0 withdrawn", "2 set aside"]);
    assert_says(
        &loaded.stderr,
        &["line 2: column \"hired\": \"soon\" is not a date", "line 4", "dead-letters"],
    );
    assert_eq!(json_lines(&server, &["get", "staff/1"])[0]["properties"]["name"], "Ana");

    let listed = run(&server, "schema dead-letters --source staff.csv").success();
    assert_says(&listed, &["staff.csv, line 2", "1,Ana,2,soon", "\\u{1b}[2J"]);
    assert_eq!(run(&server, "schema dead-letters clear").code, 5);
    run(&server, "schema dead-letters clear --confirm").success();
    assert_eq!(run(&server, "schema dead-letters count").success(), "0\n");
}

#[test]
fn one_bad_file_does_not_stop_the_others() {
    let server = Server::start();
    write(&server, "a.csv", "n,day\n1,01/02/2024\n");
    write(&server, "b.JSONL", "{\"n\": 2}\n");
    write(&server, "slides.pptx", "PK");
    let loaded = run(&server, "ingest a.csv missing.csv slides.pptx b.JSONL");
    assert_eq!(loaded.code, 2);
    assert_says(
        &loaded.stderr,
        &["a.csv: line 2, column \"day\"", "--date-order", "missing.csv", "--format", "3 of 4"],
    );
    assert_eq!(rows(&server, "b"), [json!({"n": 2})]);

    let failed = json_lines(&server, &["jobs", "--state", "failed"]);
    let id = failed[0]["id"].as_str().unwrap();
    assert_says(&run(&server, &format!("jobs show {id}")).success(), &["failed", "--date-order"]);
    run(&server, &format!("jobs retry {id}")).success();
    assert_eq!(run(&server, &format!("jobs wait {id}")).code, 2);
    run(&server, "ingest a.csv --date-order mdy").success();
    assert_eq!(rows(&server, "a"), [json!({"n": 1, "day": "2024-01-02"})]);
}

#[test]
fn a_wrong_option_is_refused_before_anything_is_stored() {
    let server = Server::start();
    write(&server, "staff.csv", STAFF);
    assert_says(&run(&server, "ingest staff.csv --link boss").stderr, &["TYPE=Label:COLUMN"]);
    assert_eq!(run(&server, "ingest staff.csv staff.csv --name one").code, 2);
    assert!(json_lines(&server, &["sources"]).is_empty());
}

#[test]
fn a_source_can_be_named_apart_from_its_file() {
    let server = Server::start();
    write(&server, "staff.csv", STAFF);
    run(&server, "ingest staff.csv --name hr/export --set owner=007 --set rank=2 --set version=1.10")
        .success();
    let first = &rows(&server, "staff")[0];
    assert_eq!(
        [&first["owner"], &first["rank"], &first["version"]],
        [&json!("007"), &json!(2), &json!("1.10")]
    );
    server.cli_with_input(&["ingest", "-", "--name", "piped.tsv"], b"a\tb\n1\t2\n").success();
    assert_eq!(rows(&server, "piped"), [json!({"a": 1, "b": 2})]);
}

#[test]
fn an_answer_moves_the_guessed_dates() {
    let server = Server::start();
    write(&server, "staff.csv", "id,hired\n1,01/02/2024\n2,03/03/2024\n");
    let loaded = run(&server, "ingest staff.csv --key id --valid-from hired --clarify");
    assert_says(&loaded.stderr, &["telha clarifications"]);
    let exit_code_on = |day: &str| run(&server, &format!("get staff/1 --at {day}")).code;
    let around_both_readings = || ["2024-01-01", "2024-01-02", "2024-01-31", "2024-02-01"].map(exit_code_on);
    assert_eq!(around_both_readings(), [4, 4, 4, 0]);

    assert_says(&run(&server, "clarifications").success(), &["1 record", "01/02/2024", "2) month first"]);
    let questions = json_lines(&server, &["clarifications"]);
    let id = questions[0]["id"].as_str().unwrap();
    assert_eq!(run(&server, &format!("clarifications answer {id} 3")).code, 2);
    server.cli(&["clarifications", "answer", id, "month first"]).success();
    assert_eq!(around_both_readings(), [4, 0, 0, 0]);
    assert!(json_lines(&server, &["clarifications"]).is_empty());
}

#[test]
fn a_connector_has_one_chain_until_it_is_cancelled() {
    let server = Server::start();
    let started = &json_lines(&server, &["connector", "run", "folder"])[0];
    let id = started["jobId"].as_str().unwrap();
    assert_says(&run(&server, "connector run folder").success(), &["running already", id]);
    assert_says(&run(&server, &format!("jobs cancel {id}")).success(), &["cancelled"]);
    assert_eq!(json_lines(&server, &["connector", "run", "folder"])[0]["alreadyRunning"], false);
}

#[test]
fn a_link_that_lacks_its_end_is_named_by_its_type() {
    let server = Server::start();
    write(&server, "staff.csv", "id,boss,mentor\n1,,\n2,1,9\n");
    let loaded = run(&server, "ingest staff.csv --key id --link BOSS=staff:boss --link MENTOR=staff:mentor");
    assert_says(&loaded.stdout, &["1 set aside"]);
    assert_says(&loaded.stderr, &["line 3: the to end of the \"MENTOR\" relationship"]);
}
