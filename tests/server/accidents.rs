//! What keeps a reload from going wrong: remembered options, the guards and the dry run. Also the flags that date a
//! file, and `sources diff`.

use std::fs;

use serde_json::{Value, json};

use crate::cli::assert_says;
use crate::formats::{json_lines, rows};
use crate::harness::{Output, Server};

fn run(server: &Server, words: &str) -> Output {
    server.cli(&Vec::from_iter(words.split(' ')))
}

/// `words` start with the name that the file is saved under.
fn load(server: &Server, words: &str, content: impl AsRef<[u8]>) -> Output {
    fs::write(server.path(words.split(' ').next().unwrap()), content).unwrap();
    run(server, &format!("ingest {words}"))
}

fn get(server: &Server, words: &str) -> Value {
    serde_json::from_str(&run(server, &format!("get {words} --json")).success()).unwrap()
}

fn numbered(ids: std::ops::Range<usize>) -> String {
    ids.fold("id,pay\n".to_owned(), |text, id| text + &format!("{id},100\n"))
}

#[track_caller]
fn assert_fails(output: &Output, code: i32, words: &[&str]) {
    assert_eq!(output.code, code, "{output:?}");
    assert_says(&output.stderr, words);
}

#[test]
fn a_load_without_flags_is_read_as_the_last_was() {
    let server = Server::start();
    let flags = "--format csv --label P --key id --valid-from hired --link BOSS=P:boss --set org=hr --null -";
    load(&server, &format!("./staff.txt {flags}"), "id,boss,pay,hired\n1,-,5,2020-01-01\n2,1,4,2021-01-01\n")
        .success();
    let edited = "id,boss,pay,hired\n1,-,6,2020-01-01\n2,1,4,2021-01-01\n";
    let again = load(&server, "staff.txt", edited);
    assert_says(&again.stderr, &["--key id", "--link BOSS=P:boss", "--set org=hr", "--fresh"]);
    assert_eq!(again.success(), "staff.txt, version 2: 0 added, 1 changed, 0 withdrawn, 2 unchanged\n");
    assert_eq!(get(&server, "P/1 --at 2020-06-01")["properties"], json!({"id": 1, "pay": 6, "org": "hr"}));
    assert_says(&run(&server, "ingest ./staff.txt").success(), &["unchanged since version 2"]);
    assert_says(&run(&server, "sources show ././staff.txt").stderr, &["staff.txt, with the id"]);

    run(&server, "ingest staff.txt --fresh --format csv").success();
    assert_eq!((rows(&server, "P").len(), rows(&server, "staff").len()), (0, 2));
}

#[test]
fn files_of_other_names_and_formats_keep_the_sources_label() {
    let server = Server::start();
    load(&server, "first.csv --name people --key id --delimiter ;", "id;pay\n1;5\n").success();
    load(&server, "second.json --name people", r#"{"id": 1, "pay": 6}"#).success();
    assert_eq!(rows(&server, "first"), [json!({"id": 1, "pay": 6})]);
}

#[test]
fn a_load_that_failed_or_was_removed_is_not_remembered() {
    let server = Server::start();
    load(&server, "a.csv --key id", "id,pay\n1,5\n").success();
    assert_fails(&run(&server, "ingest a.csv --key nothing"), 2, &["no column"]);
    load(&server, "a.csv --label Wrong", "id,pay\n1,6\n").success();
    assert_fails(&run(&server, "sources delete a.csv --version 3"), 5, &["version 3", "--confirm"]);
    run(&server, "sources delete a.csv --version 3 --confirm").success();
    assert_eq!(get(&server, "a/1")["properties"]["pay"], 5);
    assert_says(&run(&server, "sources").success(), &["live"]);
    assert_fails(&run(&server, "sources diff a.csv --to 4"), 2, &["has no file"]);
    load(&server, "a.csv", "id,pay\n1,7\n").success();
    assert_eq!(get(&server, "a/1")["properties"]["pay"], 7);
    assert_says(
        &run(&server, "sources show a.csv").success(),
        &["live", "removes 3", "removed by 4", "earlier"],
    );
}

#[test]
fn a_date_is_never_taken_over_and_must_then_be_given() {
    let server = Server::start();
    load(&server, "a.csv --key id --as-of 31.1.2020", numbered(0..2)).success();
    for flags in ["", " --fresh", " --valid-from 2021-01-01"] {
        assert_fails(&run(&server, &format!("ingest a.csv{flags}")), 2, &["2020-01-31", "--as-of now"]);
    }
    assert_fails(&run(&server, "ingest a.csv --as-of 01/02/2021"), 2, &["--date-order"]);
    assert_fails(&run(&server, "ingest a.csv --as-of 2021"), 2, &["neither a column nor"]);
    assert_says(&run(&server, "ingest a.csv --as-of 2021-01-01").success(), &["0 changed", "2 unchanged"]);
    assert_says(&run(&server, "ingest a.csv --as-of 2021-01-01").success(), &["unchanged since"]);
    let replacing = load(&server, "a.csv --as-of 2021-01-01", numbered(0..3));
    assert_says(&replacing.stderr, &["replaces version 3"]);
    assert_says(&load(&server, "a.csv --as-of 2019-01-01", numbered(0..1)).stderr, &["backfill"]);
    run(&server, "ingest a.csv --as-of NOW").success();
    assert_says(
        &run(&server, "sources show a.csv").success(),
        &["2019-01-01", "replaced by 4", "2020-01-31"],
    );
}

#[test]
fn the_report_counts_the_corrections_that_a_release_overrode() {
    let server = Server::start();
    load(&server, "a.csv --key id", numbered(0..2)).success();
    ["a/0", "a/1"].into_iter().for_each(|id| drop(server.cli(&["patch", id, r#"{"pay": 1}"#]).success()));
    let report = load(&server, "a.csv", "id,pay\n0,100\n1,200\n");
    assert_says(&report.stderr, &["overrides 1 correction"]);
    assert_eq!(["a/0", "a/1"].map(|id| get(&server, id)["properties"]["pay"].clone()), [1, 200]);
}

#[test]
fn the_flag_that_a_refusal_names_takes_the_place_of_the_remembered_one() {
    let server = Server::start();
    load(&server, "o.csv --key id --valid-from at", "id,status,at\n1,open,2024-01-10\n").success();
    let second = load(&server, "o.csv", "id,status,at\n1,shipped,2024-02-10\n");
    assert_fails(&second, 2, &["--as-of", "--corrects"]);
    run(&server, "ingest o.csv --as-of at").success();
    let status_on = |day| get(&server, &format!("o/1 --at {day}"))["properties"]["status"].clone();
    assert_eq!(["2024-01-15", "2024-02-15"].map(status_on), ["open", "shipped"]);
}

#[test]
fn losing_over_half_and_over_ten_rows_needs_confirming() {
    let server = Server::start();
    for (name, before, after, is_refused) in [
        ("half", 0..22, 0..11, false),
        ("ten", 0..11, 0..1, false),
        ("renewed", 0..30, 30..60, false),
        ("small", 0..21, 0..10, true),
        ("staged", 0..3_000, 0..1_400, true),
    ] {
        let counts = [before.len(), after.len()];
        load(&server, &format!("{name}.csv --key id"), numbered(before)).success();
        let loaded = load(&server, &format!("{name}.csv"), numbered(after));
        if is_refused {
            assert_fails(&loaded, 5, &[&format!("of the {} rows", counts[0]), "--confirm"]);
            assert_eq!(rows(&server, name).len(), counts[0]);
            run(&server, &format!("ingest {name}.csv --confirm")).success();
        } else {
            loaded.success();
        }
        assert_eq!(rows(&server, name).len(), counts[1]);
    }
    // Confirming one load does not confirm the next, and a partial file loses nothing.
    assert_eq!(load(&server, "staged.csv", numbered(0..5)).code, 5);
    run(&server, "ingest staged.csv --partial").success();
    assert_eq!(load(&server, "staged.csv", numbered(0..4)).code, 5);
    assert_eq!(rows(&server, "staged").len(), 1_400);
}

#[test]
fn a_history_that_loses_rows_but_no_key_needs_confirming() {
    let server = Server::start();
    let history = |years| {
        (2000..years).fold("id,n,from\n".to_owned(), |text, year| text + &format!("1,{year},{year}-01-01\n"))
    };
    load(&server, "h.csv --key id --valid-from from", history(2024)).success();
    assert_fails(&load(&server, "h.csv", history(2003)), 5, &["21 of the 24 rows"]);
}

#[test]
fn a_file_that_stops_in_mid_line_may_withdraw_nothing_unconfirmed() {
    let server = Server::start();
    let utf16 =
        |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    load(&server, "a.csv --key id", utf16(&numbered(0..4))).success();
    assert_fails(&load(&server, "a.csv", utf16("id,pay\n0,100\n1,100\n2,1")), 5, &["cut off", "jobs retry"]);
    assert_eq!(get(&server, "a/2")["properties"]["pay"], 100);

    let refused = &json_lines(&server, &["jobs", "--state", "failed"])[0];
    let id = refused["id"].as_str().unwrap();
    run(&server, &format!("jobs retry {id}")).success();
    assert_eq!(run(&server, &format!("jobs wait {id}")).code, 5);
    run(&server, &format!("jobs retry {id} --confirm")).success();
    assert_says(&run(&server, &format!("jobs wait {id}")).success(), &["1 withdrawn"]);
    // This source's files end that way now.
    load(&server, "a.csv", "id,pay\n0,100").success();

    load(&server, "b.csv --key id", numbered(0..1)).success();
    load(&server, "b.csv", "id,pay\n0,200\n1,100").success();
}

#[test]
fn an_older_extract_needs_confirming() {
    let server = Server::start();
    load(&server, "o.csv --key id --as-of at", "id,status,at\n1,shipped,2024-02-10\n").success();
    assert_fails(&load(&server, "o.csv", "id,status,at\n1,open,2024-01-10\n"), 5, &["older", "2024-02-10"]);
    assert_eq!(get(&server, "o/1")["properties"]["status"], "shipped");
    run(&server, "ingest o.csv --confirm").success();
    assert_eq!(get(&server, "o/1")["properties"]["status"], "open");
}

#[test]
fn a_dry_run_gives_the_counts_of_the_load_and_leaves_no_trace() {
    let server = Server::start();
    let file = |ids: std::ops::Range<usize>, pay| {
        let row =
            |id: usize| format!("{id},{},{}\n", if id % 100 == 7 { pay } else { 1 }, (id + 1).min(2_499));
        "id,pay,boss\n".to_owned() + &String::from_iter(ids.map(row))
    };
    let traces = || {
        ["tenants", "sources --json", "jobs --json"]
            .map(|words| run(&server, words).success().lines().count())
    };
    let counts = |printed: &str| printed.lines().next().unwrap().split_once(": ").unwrap().1.to_owned();
    // A new tenant, a newer release, a backfill, and one with the date of another.
    for (flags, content) in [
        ("--as-of 2021-01-01 --key id --link BOSS=a:boss", file(0..2_500, 1)),
        ("--as-of 2023-01-01", file(100..2_600, 2) + "9999,1,404040\n,1,1\n"),
        ("--as-of 2022-01-01", file(50..2_500, 3)),
        ("--as-of 2022-01-01", file(60..2_500, 4)),
    ] {
        let before = (
            traces(),
            run(&server, "sources --json").success(),
            run(&server, "watch --no-follow").stdout.len(),
        );
        let dry = load(&server, &format!("a.csv {flags} --dry-run"), content);
        assert_eq!(
            (
                traces(),
                run(&server, "sources --json").success(),
                run(&server, "watch --no-follow").stdout.len()
            ),
            before
        );
        assert_says(&dry.stderr, &["only the first", "Nothing was written"]);
        let real = run(&server, &format!("ingest a.csv {flags}"));
        assert_eq!((counts(&dry.stdout), dry.code), (counts(&real.stdout), real.code), "{flags}");
    }
    let dry = load(&server, "a.csv --as-of now --dry-run", "id,pay,boss\n107,9,\n");
    assert_says(&dry.stdout, &["- pay: 2", "+ pay: 9"]);
    assert_fails(&dry, 5, &["has lost", "--confirm"]);
    run(&server, "ingest a.csv --as-of now --dry-run --confirm").success();
    assert_fails(&load(&server, "a.pdf --dry-run", "%PDF"), 2, &["dry run", "worker"]);
}

#[test]
fn two_versions_of_a_table_are_compared_as_files() {
    let server = Server::start();
    let flags = "--key id --valid-from year --valid-for 1y --types year=year";
    load(
        &server,
        &format!("g.csv {flags} --as-of 2023-01-01"),
        "id,year,v\nA,2021,2\nA,2020,1.0\nA,2022,3\n",
    )
    .success();
    load(&server, "g.csv --as-of 2022-01-01", "id;year;v\nA;2020;1\nA;2021;9\nB;2021;5\n").success();
    server.cli(&["patch", "g/A", r#"{"v": 0}"#, "--valid-from", "2020-01-01"]).success();

    let diff = run(&server, "sources diff g.csv --from 2 --to 1");
    assert_says(
        &diff.stdout,
        &["from 2021-01-01 until 2022-01-01", "- v: 9", "+ v: 2", r#"{"id":"A","v":3}"#, r#""B""#],
    );
    assert_says(&diff.stderr, &["From version 2 to 1: 1 added, 1 removed, 1 modified"]);
    assert_eq!(run(&server, "sources diff g.csv --to 1").success(), diff.stdout);
    let entries = json_lines(&server, &["sources", "diff", "g.csv", "--from", "2"]);
    assert_eq!(entries[0]["modified"]["changes"], json!([{"path": "v", "before": 9, "after": 2}]));
    assert_fails(&run(&server, "sources diff g.csv --from 7"), 4, &["no published version 7"]);

    let revised = run(
        &server,
        "compare --from-source-time 2022-06-01 --to-source-time 2023-06-01 --from-valid-time 2021-06-01 --to-valid-time 2021-06-01",
    );
    assert_says(&revised.stdout, &["- v: 9", "+ v: 2"]);
}

#[test]
fn two_versions_of_a_document_are_compared_as_text() {
    let server = Server::start();
    load(&server, "lease.md", "# Lease\n\nRent is 800.\n\nNo pets.\n").success();
    load(&server, "lease.md", "# Lease\r\n\r\nRent is 900.\r\n\r\nNo pets.\r\n").success();
    let expected = "--- lease.md, version 1\n+++ lease.md, version 2\n@@ -1,5 +1,5 @@\n # Lease\n \n-Rent is 800.\n+Rent is 900.\n \n No pets.\n";
    assert_eq!(run(&server, "sources diff lease.md").success(), expected);
    assert_eq!(
        json_lines(&server, &["sources", "diff", "lease.md", "--from", "1", "--to", "2"])[0]["diff"],
        expected
    );
}

#[test]
fn a_period_or_infinity_ends_a_row() {
    let server = Server::start();
    let span = |words: &str| {
        let span = &get(&server, words)["validTime"];
        [&span["start"], &span["end"]].map(|time| time.as_str().map_or("", |time| &time[..10]).to_owned())
    };
    load(&server, "q.csv --key id --valid-from day --valid-for 3mo", "id,day\n1,2023-09-30\n2,2023-01-15\n")
        .success();
    assert_eq!(span("q/1 --at 2023-10-01"), ["2023-09-30", "2023-12-31"]);
    assert_eq!(span("q/2 --at 2023-02-01"), ["2023-01-15", "2023-04-15"]);
    load(&server, "d.txt --as-of 2020-01-01 --valid-for 2y", "A permit.\n").success();
    assert_eq!(span("Document/d.txt --at 2021-01-01"), ["2020-01-01", "2022-01-01"]);
    for (flags, why) in
        [("3m --as-of 2020-01-01", "months or minutes"), ("0d", "not a period"), ("1y", "needs a start")]
    {
        assert_fails(&load(&server, &format!("e.txt --valid-for {flags}"), "x"), 2, &[why]);
    }

    let history = "id,tier,from,to\n1,gold,2024-01-01,Infinity\n1,void,2024-01-01,2024-01-01\n2,old,-infinity,infinity\n";
    load(&server, "t.csv --key id --valid-from from --valid-to to", history).success();
    assert_eq!(
        (span("t/1"), &get(&server, "t/1")["properties"]["tier"]),
        (["2024-01-01".into(), String::new()], &json!("gold"))
    );
    assert_eq!(span("t/2"), ["0001-01-01", ""]);
}

#[test]
fn a_history_listed_newest_first_has_the_links_of_one_listed_oldest_first() {
    let server = Server::start();
    load(&server, "Team.csv --key id --valid-from 2000-01-01", "id\nred\nblue\n").success();
    let rows = ["1,red,2020-01-01\n", "1,blue,2022-01-01\n"];
    for (name, rows) in [("up", rows.concat()), ("down", [rows[1], rows[0]].concat())] {
        load(
            &server,
            &format!("{name}.csv --key id --valid-from from --link IN=Team:team"),
            format!("id,team,from\n{rows}"),
        )
        .success();
        let query = json!({"find": name, "expand": [{"type": "IN"}]}).to_string();
        for (day, team, other) in [("2021-01-01", "red", "blue"), ("2023-01-01", "blue", "red")] {
            let found = server.cli(&["query", &query, "--at", day, "--json"]).success();
            assert!(found.matches(team).count() == 2 && !found.contains(other), "{name} on {day}: {found}");
        }
    }
}

#[test]
fn a_partial_load_leaves_the_guards_armed() {
    let server = Server::start();
    load(&server, "orders.csv --key id --as-of at", "id,state,at\n1,shipped,2024-02-10\n").success();
    load(&server, "orders.csv --partial", "id,state,at\n").success();
    assert_fails(
        &load(&server, "orders.csv", "id,state,at\n1,open,2024-01-10\n"),
        5,
        &["older than version 1"],
    );

    load(&server, "a.csv --key id", numbered(0..3)).success();
    load(&server, "a.csv --partial", "id,pay\n1,5").success();
    assert_fails(&load(&server, "a.csv", "id,pay\n0,100\n1,"), 5, &["cut off", "version 1"]);
}

#[test]
fn a_history_is_not_wiped_by_a_row_that_returns_to_its_first_value() {
    let server = Server::start();
    load(&server, "a.csv --key id --valid-from at", "id,state,at\n1,open,2020-01-01\n1,closed,2021-01-01\n")
        .success();
    assert_fails(&load(&server, "a.csv", "id,state,at\n1,open,2022-01-01\n"), 2, &["--as-of", "--corrects"]);
    assert_eq!(get(&server, "a/1 --at 2021-06-01")["properties"]["state"], "closed");
    load(&server, "a.csv --as-of now", "id,state,at\n1,shut,2022-01-01\n").success();
}

#[test]
fn a_backfill_takes_neither_the_live_releases_options_nor_its_dead_letters() {
    let server = Server::start();
    let letters = || run(&server, "schema dead-letters --json").success().lines().count();
    load(&server, "a.csv --key id --as-of 2022-01-01", "id,v\n1,x\n2,y,z\n3,y\n");
    assert_eq!(letters(), 1);
    load(&server, "a.csv --as-of 2020-01-01 --null x", "id,v\n1,x\n").success();
    load(&server, "a.csv --as-of 2021-01-01", "id,v\n1,x\n").success();
    assert_eq!((letters(), &get(&server, "a/1 --at 2021-06-01")["properties"]["v"]), (1, &Value::Null));
    load(&server, "a.csv --as-of 2023-01-01", "id,v\n1,x\n3,y\n").success();
    assert_eq!((letters(), &get(&server, "a/1")["properties"]["v"]), (0, &json!("x")));
}
