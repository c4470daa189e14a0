//! Real files, loaded by `telha ingest` into the real server.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::harness::{Server, test_data};

/// Runs `telha` with `--json`, and gives its lines.
#[track_caller]
pub fn json_lines(server: &Server, arguments: &[&str]) -> Vec<Value> {
    let lines = server.cli(&[arguments, &["--json"]].concat()).success();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The properties of a label's records, in the order of their source.
#[track_caller]
pub fn rows(server: &Server, label: &str) -> Vec<Value> {
    let mut records = json_lines(server, &["query", &json!({"find": label}).to_string()]);
    records.sort_by_key(|record| record["provenance"][0]["start"].as_u64().unwrap());
    records.iter().map(|record| record["properties"].clone()).collect()
}

#[test]
fn the_csv_spectrum_gives_its_expected_rows() {
    let Some(spectrum) = test_data("csv-spectrum") else { return };
    let (server, mut checked) = (Server::start(), 0);
    for file in fs::read_dir(spectrum.join("csvs")).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = file.file_stem().unwrap().to_str().unwrap();
        // Its expected file names another phone number than it holds.
        if stem == "location_coordinates" {
            continue;
        }
        server.cli(&["ingest", file.to_str().unwrap()]).success();
        let expected = fs::read(spectrum.join(format!("json/{stem}.json"))).unwrap();
        let expected: Vec<BTreeMap<String, String>> = serde_json::from_slice(&expected).unwrap();
        let number = |text: &str| serde_json::from_str::<u64>(text).ok();
        let is_numeric =
            |name: &str| expected.iter().all(|row| row[name].is_empty() || number(&row[name]).is_some());
        let typed = |row: &BTreeMap<String, String>| -> Value {
            let filled = row.iter().filter(|(_, text)| !text.is_empty());
            filled
                .map(|(name, text)| (name, if is_numeric(name) { json!(number(text)) } else { json!(text) }))
                .collect()
        };
        assert_eq!(rows(&server, stem), Vec::from_iter(expected.iter().map(typed)), "{stem}");
        checked += 1;
    }
    assert_eq!(checked, 11);
}

/// Gives each number one spelling, so that `1E2` equals `100.0`.
fn by_value(value: Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64().unwrap() + 0.0),
        Value::Array(items) => items.into_iter().map(by_value).collect(),
        Value::Object(members) => members.into_iter().map(|(name, value)| (name, by_value(value))).collect(),
        other => other,
    }
}

#[test]
fn every_acceptable_json_text_comes_back_as_a_property() {
    let Some(directory) = test_data("json-accept") else { return };
    let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let texts: BTreeMap<_, _> = files
        .filter(|file| file.extension().is_some_and(|extension| extension == "json"))
        .map(|file| {
            (file.file_stem().unwrap().to_str().unwrap().to_owned(), fs::read_to_string(file).unwrap())
        })
        .collect();
    let server = Server::start();
    let lines: Vec<_> =
        texts.iter().map(|(name, text)| format!(r#"{{"name": "{name}", "value": {text}}}"#)).collect();
    fs::write(server.path("texts.json"), format!("[{}]", lines.join(",\n"))).unwrap();
    assert_eq!(server.cli(&["ingest", "texts.json", "--key", "name"]).code, 2);

    let kept = texts.iter().filter(|(name, _)| !name.contains("duplicated_key"));
    let expected =
        kept.map(|(name, text)| json!({"name": name, "value": serde_json::from_str::<Value>(text).unwrap()}));
    assert_eq!(by_value(rows(&server, "texts").into()), by_value(expected.collect()));
    let letters = json_lines(&server, &["schema", "dead-letters"]);
    assert_eq!((texts.len(), letters.len()), (95, 2));
    assert!(
        letters
            .iter()
            .all(|letter| letter["reason"].as_str().unwrap().contains(r#"the key "a" is repeated"#))
    );
}

#[test]
fn openflights_loads_with_its_dangling_routes_set_aside() {
    let Some(directory) = test_data("openflights") else { return };
    let server = Server::start();
    let ingest = |file: &str, flags: &str| {
        let path = directory.join(file);
        let arguments = ["ingest", path.to_str().unwrap(), "--null", "\\N"];
        server.cli(&Vec::from_iter(arguments.into_iter().chain(flags.split(' '))))
    };
    let columns = "id,name,city,country,iata,icao,lat,lon,alt,utc_offset,dst,tz,type,source";
    let airports = ingest("airports.dat", &format!("--label Airport --key id --columns {columns}"));
    assert!(airports.success().contains(": 7698 added"));
    let columns = "airline,airline_id,src,src_id,dst,dst_id,codeshare,stops,equipment";
    let routes = ingest(
        "routes.dat",
        &format!("--type ROUTE --from Airport:src_id --to Airport:dst_id --columns {columns}"),
    );
    assert!(
        routes.code == 2
            && routes.stdout.contains(": 66771 added")
            && routes.stdout.contains("892 set aside"),
        "{routes:?}"
    );
    assert_eq!(server.cli(&["schema", "dead-letters", "count"]).success(), "892\n");

    let goleniow = &json_lines(&server, &["get", "Airport/676"])[0]["properties"];
    assert_eq!(goleniow["name"], "Szczecin-Goleniów \"Solidarność\" Airport");
    assert_eq!((&goleniow["lat"], &goleniow["alt"]), (&json!(53.584701538100006), &json!(154)));
    let count = |question: Value| json_lines(&server, &["query", &question.to_string()]).len();
    assert_eq!(count(json!({"find": "Airport", "where": {"country": "Iceland"}})), 22);
    assert_eq!(count(json!({"reachableFrom": {"ids": ["Airport/1"], "type": "ROUTE", "depth": 2}})), 4 + 28);
}

#[test]
fn a_late_fault_in_a_long_file_leaves_nothing_behind() {
    let server = Server::start();
    let body: String = (0..9_000).map(|id| format!("{id},{}\n", "x".repeat(120))).collect();
    fs::write(server.path("long.csv"), format!("id,text\n{body}9000,\"open\n")).unwrap();
    let broken = server.cli(&["ingest", "long.csv", "--key", "id"]);
    assert!(broken.code == 2 && broken.stderr.contains("line 9002"), "{broken:?}");
    assert!(rows(&server, "long").is_empty());

    fs::write(server.path("long.csv"), format!("id,text\n{body}9000,closed\n")).unwrap();
    assert!(server.cli(&["ingest", "long.csv", "--key", "id"]).success().contains(": 9001 added"));
    let passage = &json_lines(&server, &["sources", "of", "long/9000"])[0];
    assert_eq!((&passage["text"], &passage["locator"]), (&json!("9000,closed"), &json!({"line": 9002})));
}

#[test]
fn a_text_becomes_a_document_with_passages() {
    let server = Server::start();
    fs::write(server.path("notes.txt"), "First é.\r\n\r\nSecond.\r\n").unwrap();
    server.cli(&["ingest", "notes.txt", "--set", "owner=ana"]).success();
    assert_eq!(rows(&server, "Document"), [json!({"name": "notes.txt", "owner": "ana"})]);
    let walk = json!({"reachableFrom": {"ids": ["Document/notes.txt"], "type": "HAS_PASSAGE"}, "orderBy": [{"field": "text"}]});
    let passages = json_lines(&server, &["query", &walk.to_string()]);
    assert_eq!(
        Vec::from_iter(passages.iter().map(|passage| &passage["properties"]["text"])),
        ["First é.", "Second."]
    );
}

#[test]
fn a_format_that_is_not_built_in_waits_for_a_worker() {
    let server = Server::start_with(&[("TELHA_INGEST_BUILTIN_FORMATS", "json")]);
    fs::write(server.path("a.csv"), "a\n1\n").unwrap();
    fs::write(server.path("b.json"), "{}").unwrap();
    server.cli(&["ingest", "a.csv", "--no-wait", "--option", "dialect=mine"]).success();
    server.cli(&["ingest", "b.json"]).success();
    let queued = json_lines(&server, &["jobs", "--state", "queued"]);
    assert_eq!(Vec::from_iter(queued.iter().map(|job| &job["kind"])), ["ingest:csv"]);
}
