//! A column's type from one release to the next, and files that used to be misread, through the real server.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::formats::{json_lines, rows};
use crate::harness::{Output, Server, test_data};

fn load(server: &Server, file: &str, text: &str, flags: &[&str]) -> Output {
    fs::write(server.path(file), text).unwrap();
    server.cli(&[&["ingest", file], flags].concat())
}

fn column(server: &Server, label: &str, name: &str) -> Value {
    rows(server, label).iter().map(|row| row[name].clone()).collect()
}

#[track_caller]
fn assert_refused(output: Output, parts: &[&str]) {
    assert!(output.code == 2 && parts.iter().all(|part| output.stderr.contains(part)), "{output:?}");
}

#[test]
fn a_marker_changes_only_its_own_row() {
    let server = Server::start();
    load(&server, "v.csv", "id,v\nA,10\nB,20\nC,30\n", &["--key", "id"]).success();
    let report = load(&server, "v.csv", "id,v\nA,10\nB,20\nC,..\n", &[]).success();
    assert!(report.contains("1 changed") && report.contains("2 unchanged"), "{report}");
    let sum = json!({"find": "v", "aggregate": {"metrics": {"sum": {"$sum": "v"}}}});
    assert_eq!(json_lines(&server, &["query", &sum.to_string()]), [json!({"sum": 30})]);
}

#[test]
fn ordinary_files_load_with_what_they_say() {
    let server = Server::start();
    let lists = "id,currencies,minor_units\nA,EUR,2\nB,\"INR,BTN\",\"2,2\"\nC,JPY,0\n";
    let envelope = r#"{"count":2,"results":[{"id":1,"name":"Ana"},{"id":2,"name":"Rui"}]}"#;
    let nan = "{\"id\":1,\"x\":1.5}\n{\"id\":2,\"x\":NaN}\n{\"id\":3,\"x\":2}\n";
    let headings = "id,note,note\n1,fragile,urgent\n2,heavy,later\n";
    for (file, text, name, expected) in [
        ("lists.csv", lists, "minor_units", json!(["2", "2,2", "0"])),
        ("versions.csv", "id,python\nA,3.9\nB,3.10\nC,3.1\n", "python", json!(["3.9", "3.10", "3.1"])),
        ("envelope.json", envelope, "name", json!(["Ana", "Rui"])),
        ("line.jsonl", envelope, "count", json!([2])),
        ("nan.jsonl", nan, "x", json!([1.5, null, 2])),
        ("headings.csv", headings, "note_2", json!(["urgent", "later"])),
    ] {
        load(&server, file, text, &[]).success();
        assert_eq!(column(&server, file.split('.').next().unwrap(), name), expected, "{file}");
    }
    assert_eq!(column(&server, "headings", "note"), json!(["fragile", "heavy"]));

    let stray = "id,item,qty\n1,\"Big pipe,4\n2,Valve,5\n3,Hose 6\",7\n4,Tap,8\n";
    assert_refused(load(&server, "stray.csv", stray, &[]), &["line 2", "--multiline"]);
    assert!(rows(&server, "stray").is_empty());
    assert!(load(&server, "stray.csv", stray, &["--multiline"]).success().contains("2 added"));

    let unknown = load(&server, "photo.heic", "\0\0\0\u{18}ftypheic\0\0\0\0", &[]);
    assert!(unknown.code == 2 && !unknown.stderr.contains("text"), "{unknown:?}");
    assert_refused(server.cli(&["ingest", "photo.heic", "--format", "text"]), &["binary"]);
}

#[test]
fn a_broken_line_leaves_its_record_as_it_was() {
    let server = Server::start();
    let line = |id: u8, n: &str| format!("{{\"user\":{{\"id\":{id}}},\"n\":{n}\n");
    load(&server, "a.jsonl", &[line(1, "1}"), line(2, "1}")].concat(), &["--key", "user.id"]).success();
    assert_refused(
        load(&server, "a.jsonl", &[line(1, ""), line(2, "2}")].concat(), &[]),
        &["line 1", "1 row"],
    );
    let n = |id: &str| json_lines(&server, &["get", id])[0]["properties"]["n"].clone();
    assert_eq!([n("a/1"), n("a/2")], [1, 2]);
}

#[test]
fn the_path_of_the_rows_is_remembered() {
    let server = Server::start();
    let reply = |n: u8| format!(r#"{{"teams": [{{"id": 9}}], "users": [{{"id": 1, "n": {n}}}]}}"#);
    assert_refused(load(&server, "a.json", &reply(1), &["--key", "id"]), &["--rows", "\"teams\", \"users\""]);
    load(&server, "a.json", &reply(1), &["--key", "id", "--rows", "users"]).success();
    assert!(load(&server, "a.json", &reply(2), &[]).success().contains("1 changed"));
    let differences = json_lines(&server, &["sources", "diff", "a.json", "--from", "2"]);
    assert_eq!(differences[0]["modified"]["changes"], json!([{"path": "n", "before": 1, "after": 2}]));
}

#[test]
fn a_type_changes_only_on_purpose() {
    let server = Server::start();
    let load =
        |text: &str, flags: &[&str]| load(&server, "a.csv", &format!("id,\"n, net\",zip\n{text}"), flags);
    load("1,5,007\n2,6,12\n", &["--key", "id"]).success();

    // A dry run and a comparison read the file as the load does.
    assert!(load("1,5,8\n2,6,12\n", &["--dry-run"]).success().contains("1 changed"));
    assert!(load("1,5,8\n2,6,12\n", &[]).success().contains("1 changed"));
    assert_eq!(json_lines(&server, &["sources", "diff", "a.csv", "--from", "1"]).len(), 1);
    let source = &json_lines(&server, &["sources", "show", "a.csv"])[0];
    let types = json!({"types": {"id": "number", "n, net": "number", "zip": "text"}});
    assert!(source["versions"].as_array().unwrap().iter().all(|version| version["inferred"] == types));

    for flags in [&["--dry-run"][..], &[]] {
        assert_refused(load("1,5,8\n2,six,12\n", flags), &["\"six\" on line 3", "--types 'n, net=text'"]);
    }
    assert_eq!(column(&server, "a", "n, net"), json!([5, 6]));
    load("1,5,8\n2,six,12\n", &["--types", "n, net=text"]).success();
    assert_eq!(column(&server, "a", "n, net"), json!(["5", "six"]));

    // Removing a release takes its types with it.
    server.cli(&["sources", "delete", "a.csv", "--version", "4", "--confirm"]).success();
    load("1,5,8\n2,7,12\n", &[]).success();
    assert_eq!(rows(&server, "a")[1], json!({"id": 2, "n, net": 7, "zip": "12"}));
    load("1,5,8\n2,7,12\n", &["--fresh", "--key", "id"]).success();
    assert_eq!(column(&server, "a", "zip"), json!([8, 12]));

    // One column's type leaves that of another declared.
    load("1,45323,8\n2,45324,12\n", &["--types", "n, net=excel-date"]).success();
    load("1,45323,8\n2,45324,12\n", &["--types", "ZIP=text"]).success();
    assert_eq!(rows(&server, "a")[0], json!({"id": 1, "n, net": "2024-02-01", "zip": "8"}));
}

#[test]
fn releases_agree_in_any_order_when_their_types_do() {
    let releases =
        [("2020", "A,1,x\nB,n/a,7\n"), ("2021", "A,..,y\nB,2.5,NA\n"), ("2022", "A,$3,z\nB,$4,9\n")];
    let server = Server::start();
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]] {
        let label = format!("L{}{}", order[0], order[1]);
        for (year, text) in order.map(|release| releases[release]) {
            let flags = ["--key", "id", "--as-of", &format!("{year}-01-01")];
            load(&server, &format!("{label}.csv"), &format!("id,n,code\n{text}"), &flags).success();
        }
        let b = |year: &str| {
            json_lines(&server, &["get", &format!("{label}/B"), "--at", &format!("{year}-06-01")])[0]["properties"].clone()
        };
        let expected = json!([
            {"id": "B", "code": "7"}, {"id": "B", "n": 2.5, "code": "NA"}, {"id": "B", "n": 4, "code": "9"}
        ]);
        assert_eq!(json!(releases.map(|(year, _)| b(year))), expected, "{order:?}");
    }
}

/// Whether a stored value says what its cell does.
fn means(value: &Value, cell: &str) -> bool {
    match value {
        Value::Null => cell.trim().is_empty(),
        Value::String(text) => text.trim() == cell.trim(),
        Value::Bool(flag) => cell.eq_ignore_ascii_case(&flag.to_string()),
        number => [number.to_string(), format!("{number}.0")].iter().any(|spelled| spelled == cell),
    }
}

#[test]
fn the_country_codes_load_with_the_types_that_their_refusals_name() {
    const KEY: &str = "ISO3166-1-Alpha-3";
    let Some(directory) = test_data("country-codes") else { return };
    let dates = ["2015-04-29", "2016-09-29", "2017-10-19", "2020-10-15", "2024-10-09", "2026-05-15"];
    let server = Server::start();
    for (label, order, expected) in [
        ("Forward", [0, 1, 2, 3, 4, 5], ["ISO4217-currency_minor_unit=text", "Global Code=text"]),
        ("Backward", [5, 4, 3, 2, 1, 0], ["ISO3166-1-numeric=text,GAUL=text,Global Code=text,M49=text", ""]),
    ] {
        let mut named = Vec::new();
        for date in order.map(|release| dates[release]) {
            let path = directory.join(format!("{date}.csv"));
            let flags = [
                "ingest",
                path.to_str().unwrap(),
                "--name",
                label,
                "--label",
                label,
                "--key",
                KEY,
                "--as-of",
                date,
            ];
            let mut output = server.cli(&flags);
            if let Some((_, rest)) = output.stderr.split_once("add --types ") {
                named.push(rest.split_once(". If").unwrap().0.trim_matches('\'').to_owned());
                output = server.cli(&[&flags[..], &["--types", named.last().unwrap()]].concat());
            }
            // Some releases have rows with no key, or with another's.
            assert!(output.code == 0 || output.stderr.contains("loaded the rest"), "{output:?}");
        }
        assert_eq!(named, Vec::from_iter(expected.into_iter().filter(|types| !types.is_empty())));

        for date in dates {
            let query = json!({"find": label, "atValidTime": date}).to_string();
            let records = json_lines(&server, &["query", &query]);
            let by_key = |record: &Value| {
                (record["properties"][KEY].as_str().unwrap().to_owned(), record["properties"].clone())
            };
            let mut stored = BTreeMap::from_iter(records.iter().map(by_key));
            assert_eq!(stored.len(), 249, "{date}");
            let mut file = csv::Reader::from_path(directory.join(format!("{date}.csv"))).unwrap();
            for row in file.deserialize::<BTreeMap<String, String>>().map(Result::unwrap) {
                let Some(record) = stored.remove(&row[KEY]) else { continue };
                for (name, cell) in &row {
                    assert!(
                        means(&record[name], cell),
                        "{label} {date} {name}: {cell:?} became {}",
                        record[name]
                    );
                }
            }
            assert!(stored.is_empty());
        }
    }
}
