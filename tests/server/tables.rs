//! Workbooks, Parquet and compressed files, loaded into the real server. `tests/fixtures/tables/make.py` wrote the fixtures.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, ListArray, RecordBatch, StringArray, types::Int32Type};
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};
use telha::limits;

use crate::cli::assert_says;
use crate::formats::{json_lines, rows};
use crate::harness::{Output, Server, test_data};
use crate::mutator::Mutator;
use crate::workbooks::{xlsx, zipped};

const STAFF_FILES: [&str; 9] = [
    "staff.xlsx",
    "staff-1904.xlsx",
    "staff.xls",
    "staff.ods",
    "staff-pandas.parquet",
    "staff-polars.parquet",
    "staff-duckdb.parquet",
    "staff-gzip.parquet",
    "staff-lz4.parquet",
];

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tables").join(name)).unwrap()
}

/// Saves `content` under the first of `words`, and runs `telha ingest` with them.
fn ingest(server: &Server, words: &str, content: impl AsRef<[u8]>) -> Output {
    let words = Vec::from_iter(["ingest"].into_iter().chain(words.split(' ')));
    fs::write(server.path(words[1]), content).unwrap();
    server.cli(&words)
}

#[track_caller]
fn assert_refused(output: Output, parts: &[&str]) {
    assert_eq!(output.code, 2, "{output:?}");
    assert_says(&output.stderr, parts);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// A sheet's XML, from lines of cells between bars. `merges` are such as `A1:B2`.
fn sheet(lines: &str, merges: &[&str]) -> String {
    let cell = |text: &str| match text.parse::<f64>() {
        _ if text.is_empty() => "<c/>".to_owned(),
        _ if text.starts_with('<') => text.to_owned(),
        Ok(_) => format!("<c><v>{text}</v></c>"),
        Err(_) => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    };
    let rows = String::from_iter(
        lines.lines().map(|line| format!("<row>{}</row>", String::from_iter(line.split('|').map(cell)))),
    );
    let merges = String::from_iter(merges.iter().map(|cells| format!(r#"<mergeCell ref="{cells}"/>"#)));
    format!(
        "<sheetData>{rows}</sheetData>{}",
        if merges.is_empty() { merges } else { format!("<mergeCells>{merges}</mergeCells>") }
    )
}

fn book(lines: &str, merges: &[&str]) -> Vec<u8> {
    xlsx(&[("Sheet1", &sheet(lines, merges))], "")
}

fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn texts(cells: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(cells))
}

fn locator(server: &Server, id: &str) -> Value {
    json_lines(server, &["get", id])[0]["provenance"][0]["locator"].clone()
}

#[test]
fn the_same_table_gives_the_same_records_in_every_format() {
    let server = Server::start();
    let expected = [
        json!({"id": 1, "name": "Ana", "code": "007", "pay": 1.234, "active": true, "hired": "2021-05-01", "seen": "2024-03-05T08:15:30"}),
        json!({"id": 2, "name": "Bö \"B\", Jr.", "code": "012", "pay": 2500, "active": false, "hired": "2019-01-31", "seen": "2024-03-06T00:00:00"}),
        json!({"id": 3, "name": "Cy\nthe third", "pay": -0.1, "active": true, "hired": "1900-03-01"}),
    ];
    let csv = fixture("staff.csv");
    let mut files = Vec::from(STAFF_FILES.map(|name| (name, fixture(name))));
    let (first, second) = csv.split_at(50);
    files.extend([
        ("staff.csv.gz", [gzip(first), gzip(second)].concat()),
        ("staff.CSV.ZST", [zstd(first), zstd(second)].concat()),
        ("staff.xlsx.zst", zstd(&fixture("staff.xlsx"))),
        ("staff.parquet.gz", gzip(&fixture("staff-polars.parquet"))),
        ("misnamed.xls", fixture("staff.xlsx")),
    ]);
    for (number, flags) in
        ["", " --key id", " --key id --valid-from hired --link SELF=staff2:id"].into_iter().enumerate()
    {
        let source = format!("--name staff{number} --label staff{number}{flags}");
        ingest(&server, &format!("staff.csv {source}"), &csv).success();
        for (name, content) in &files {
            let said = ingest(&server, &format!("{name} {source}"), content).success();
            assert!(
                said.contains("0 added, 0 changed, 0 withdrawn") || said.contains("unchanged since"),
                "{name}: {said}"
            );
        }
    }
    assert_eq!(rows(&server, "staff0"), expected);
}

#[test]
fn a_record_names_its_sheet_and_row() {
    let server = Server::start();
    ingest(&server, "a.xlsx --key Shop", fixture("report.xlsx")).success();
    assert_eq!(locator(&server, "a/b"), json!({"sheet": "Sales", "row": 6}));
    assert_says(&server.cli(&["sources", "of", "a/c"]).success(), &["row 7, sheet Sales", "South,c,30,2.5"]);
    ingest(&server, "b.parquet --key id", fixture("staff-gzip.parquet")).success();
    assert_eq!(locator(&server, "b/3"), json!({"row": 3}));
}

#[test]
fn a_report_loses_its_title_and_totals_and_keeps_what_is_merged() {
    let server = Server::start();
    let expected = [
        json!({"Region": "North", "Shop": "a", "2024 Q1": 10, "2024 Q2": 1.5, "Opens": "09:30:00"}),
        json!({"Region": "North", "Shop": "b", "2024 Q1": 20}),
        json!({"Region": "South", "Shop": "c", "2024 Q1": 30, "2024 Q2": 2.5}),
    ];
    let loaded = ingest(&server, "report.xlsx", fixture("report.xlsx"));
    assert_says(&loaded.stderr, &["named on row 4", "row 8 sums"]);
    assert_eq!(rows(&server, "report"), expected);
    for row in [3, 4] {
        ingest(&server, &format!("at{row}.xlsx --header-line {row}"), fixture("report.xlsx")).success();
        assert_eq!(rows(&server, &format!("at{row}")), expected);
    }
    ingest(&server, "merged.ods", fixture("merged.ods")).success();
    assert_eq!(rows(&server, "merged")[1], json!({"Region": "North", "Shop": "b", "n": 2}));
}

#[test]
fn merged_cells_are_told_apart_as_titles_groups_and_headings() {
    let server = Server::start();
    let cases: [(&str, &[&str], Value); 5] = [
        ("Staff\nid|first|last\n1|Ana|Sá", &["A1:B1"], json!({"id": 1, "first": "Ana", "last": "Sá"})),
        ("|Pay\nid|2023|2024\n1|5|6", &["B1:C1"], json!({"id": 1, "Pay 2023": 5, "Pay 2024": 6})),
        (
            "Name||Pay\nfirst|last|net|tax\nAna|Sá|5|6",
            &["A1:B1", "C1:D1"],
            json!({"Name first": "Ana", "Name last": "Sá", "Pay net": 5, "Pay tax": 6}),
        ),
        ("id|Name||age\n1|Ana||30", &["B1:C1", "B2:C2"], json!({"id": 1, "Name": "Ana", "age": 30})),
        (
            "id|All\n|Pay||n\n|net|tax\n1|5|6|7",
            &["A1:A3", "B1:D1", "B2:C2", "D2:D3"],
            json!({"id": 1, "All Pay net": 5, "All Pay tax": 6, "All n": 7}),
        ),
    ];
    for (number, (lines, merges, expected)) in cases.into_iter().enumerate() {
        ingest(&server, &format!("case{number}.xlsx"), book(lines, merges)).success();
        assert_eq!(rows(&server, &format!("case{number}")), [expected], "{lines}");
    }
}

#[test]
fn a_footnote_is_set_aside_and_leaves_its_column_numbers() {
    let server = Server::start();
    let lines = format!(
        "|id|n\n{}stray|300|1\n\n|Source: a survey",
        String::from_iter((1..300).map(|id| format!("|{id}|1\n")))
    );
    assert_refused(ingest(&server, "a.xlsx --dry-run", book(&lines, &[])), &["row 301: ", "row 303: "]);
    assert_refused(
        ingest(&server, "a.xlsx --key id", book(&lines, &[])),
        &["set 2 rows aside", "row 303, sheet Sheet1"],
    );
    assert_eq!(json_lines(&server, &["get", "a/299"])[0]["properties"], json!({"id": 299, "n": 1}));
}

#[test]
fn a_sheets_numbers_do_not_depend_on_how_its_text_writes_numbers() {
    let server = Server::start();
    let content = book("a|b\n1.234|2,5\n5|1.234", &[]);
    assert_refused(ingest(&server, "mixed.xlsx", &content), &["row 3, column 2", "--decimal"]);
    ingest(&server, "apart.xlsx", book("a|b\n1.5|2,5\n5|1.234,5", &[])).success();
    assert_eq!(rows(&server, "apart"), [json!({"a": 1.5, "b": 2.5}), json!({"a": 5, "b": 1234.5})]);
    ingest(&server, "point.xlsx --decimal point", &content).success();
    assert_eq!(rows(&server, "point"), [json!({"a": 1.234, "b": "2,5"}), json!({"a": 5, "b": "1.234"})]);
    ingest(&server, "comma.xlsx --decimal comma", &content).success();
    assert_eq!(rows(&server, "comma"), [json!({"a": 1.234, "b": 2.5}), json!({"a": 5, "b": 1.234})]);
}

#[test]
fn a_sheet_is_chosen_by_name_or_number_and_does_not_replace_another_unasked() {
    let server = Server::start();
    let content = xlsx(
        &[("Staff", &sheet("id\n1", &[])), ("Blank", &sheet("", &[])), ("Teams", &sheet("id\n2", &[]))],
        "",
    );
    assert_refused(
        ingest(&server, "a.xlsx", &content),
        &["2 sheets have data: \"Staff\", \"Teams\"", "--sheet"],
    );
    assert_refused(ingest(&server, "a.xlsx --sheet Stuff", &content), &["\"Staff\", \"Blank\", \"Teams\""]);
    assert_refused(ingest(&server, "a.xlsx --sheet Blank", &content), &["empty"]);
    assert_refused(ingest(&server, "a.csv --sheet 1", "id\n1\n"), &["does not apply to the format csv"]);
    ingest(&server, "a.xlsx --sheet staff", &content).success();
    assert_says(&ingest(&server, "a.xlsx", &content).success(), &["unchanged"]);
    let other = ingest(&server, "a.xlsx --sheet Teams", &content);
    assert!(other.code == 5 && other.stderr.contains("--name"), "{other:?}");
    ingest(&server, "a.xlsx --sheet 3 --name teams --label teams", &content).success();
    assert_eq!([rows(&server, "a"), rows(&server, "teams")], [[json!({"id": 1})], [json!({"id": 2})]]);
    ingest(&server, "a.xlsx --sheet Teams --confirm", &content).success();
    assert_eq!(rows(&server, "a"), [json!({"id": 2})]);
}

#[test]
fn parquet_keeps_its_types() {
    let server = Server::start();
    ingest(&server, "kinds.parquet", fixture("kinds.parquet")).success();
    let printed = server.cli(&["query", r#"{"find": "kinds"}"#, "--json"]).success();
    assert_says(&printed, &[r#""amount":1234567890123456789012345678901234.5678"#]);
    let mut found = rows(&server, "kinds");
    found[0].as_object_mut().unwrap().remove("amount");
    let first = json!({
        "wide": "1".repeat(40), "single": 0.1, "unsigned": u64::MAX, "instant": "2024-03-05T08:15:00.123456789Z",
        "clock": "09:30:00.5", "took": "36:00:00", "kind": "12", "bytes": "/wA=",
        "uuid": "00010203-0405-0607-0809-0a0b0c0d0e0f", "list": [[1, null], []],
        "struct": {"a": {"day": "2024-01-31"}, "z": "a\tb"}, "map": {"1": "a", "2": "b"},
    });
    let second = json!({"amount": -0.05, "wide": 7, "unsigned": 0, "kind": "", "struct": {"a": null, "z": null}, "map": {}});
    assert_eq!(found, [first, second]);

    ingest(&server, "spark.parquet", fixture("spark.parquet")).success();
    assert_eq!(
        rows(&server, "spark"),
        [json!({"until": "9999-12-31T00:00:00Z", "all": ["9999-12-31T00:00:00Z"]})]
    );
}

#[test]
fn flags_read_parquets_text_further() {
    let server = Server::start();
    let content = parquet(vec![
        ("id", texts(&["1", "2", "3"])),
        ("pay", texts(&["1.234,5", "-", "much"])),
        ("day", texts(&["31/01/2024", "01/02/2024", ""])),
    ]);
    let loaded = ingest(
        &server,
        "a.parquet --key id --types pay=number --null - --valid-from day --set n=1",
        &content,
    );
    assert_refused(loaded, &["row 3: column \"pay\": \"much\" is not a number"]);
    assert_eq!(rows(&server, "a"), [json!({"id": "1", "pay": 1234.5, "n": 1}), json!({"id": "2", "n": 1})]);
    assert_eq!(json_lines(&server, &["get", "a/2"])[0]["validTime"]["start"], "2024-02-01T00:00:00Z");
    assert_refused(
        ingest(&server, "b.parquet --valid-from pay", &content),
        &["row 1, column \"pay\"", "not a date"],
    );
    assert_refused(
        ingest(&server, "b.parquet --key list", fixture("kinds.parquet")),
        &["more than one value"],
    );
}

#[test]
fn parquet_is_held_to_the_types_of_earlier_releases() {
    let server = Server::start();
    let numbers = Arc::new(Int32Array::from(vec![10, 20]));
    ingest(&server, "a.parquet --key id", parquet(vec![("id", texts(&["a", "b"])), ("n", numbers)]))
        .success();
    let with = |cell: &str| parquet(vec![("id", texts(&["a", "b"])), ("n", texts(&["10", cell]))]);
    assert_says(&ingest(&server, "a.parquet", with("n/a")).success(), &["1 changed", "1 unchanged"]);
    assert_says(&server.cli(&["sources", "diff", "a.parquet"]).stderr, &["1 modified"]);
    assert_refused(ingest(&server, "a.parquet", with("many")), &["\"many\" on row 2", "--types n=text"]);
    ingest(&server, "a.parquet --types n=text", with("many")).success();
    assert_eq!(rows(&server, "a")[0], json!({"id": "a", "n": "10"}));
}

#[test]
fn releases_are_previewed_compared_and_erased() {
    let server = Server::start();
    let workbook =
        |names: [&str; 3]| book(&format!("id|name\na|{}\nb|{}\nc|{}", names[0], names[1], names[2]), &[]);
    let columns = |names: [&str; 3]| parquet(vec![("id", texts(&["a", "b", "c"])), ("name", texts(&names))]);
    let packed = |names: [&str; 3]| {
        gzip(format!("id,name\na,{}\nb,{}\nc,{}\n", names[0], names[1], names[2]).as_bytes())
    };
    type Writer<'a> = &'a dyn Fn([&str; 3]) -> Vec<u8>;
    let writers: [(&str, Writer<'_>); 3] =
        [("x.xlsx", &workbook), ("y.parquet", &columns), ("z.csv.gz", &packed)];
    for (name, write) in writers {
        ingest(&server, &format!("{name} --key id"), write(["Ana", "Secret", "Cy"])).success();
        let next = write(["Ana", "Secret", "Di"]);
        assert_says(
            &ingest(&server, &format!("{name} --dry-run"), &next).success(),
            &["1 changed", "\"Cy\"", "\"Di\""],
        );
        assert_says(
            &ingest(&server, name, &next).success(),
            &["0 added, 1 changed, 0 withdrawn, 2 unchanged"],
        );

        server.cli(&["erase", &format!("{}/b", &name[..1]), "--confirm"]).success();
        let text = server.cli(&["sources", "text", name]).success();
        assert!(text.contains("Ana") && !text.contains("Secret"), "{text}");
        assert_ne!(server.cli(&["sources", "content", name]).code, 0);
        let diff = server.cli(&["sources", "diff", name]);
        assert_says(&diff.stderr, &["0 added, 0 removed, 1 modified"]);
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let server = Server::start();
    let half = |name: &str| fixture(name)[..fixture(name).len() / 2].to_vec();
    let cut = |packed: Vec<u8>| packed[..packed.len() - 1].to_vec();
    let cases = [
        ("a.xlsx", half("staff.xlsx"), "damaged"),
        ("a.xls", half("staff.xls"), "damaged"),
        ("a.ods", half("staff.ods"), "damaged"),
        ("a.parquet", half("staff-pandas.parquet"), "damaged"),
        ("a.xls", fixture("staff.csv"), "--format csv"),
        ("a.parquet", fixture("staff.csv"), "not Parquet"),
        ("a.xlsx", Vec::new(), "empty"),
        (
            "a.xlsx",
            book("a|b\n1|<c><f>A2*2</f><v/></c>", &[]),
            "row 2, column 2: the formula was never calculated",
        ),
        ("a.xlsx", book("a|b\n1|01/02/2024", &[]), "sheet \"Sheet1\": row 2, column \"b\""),
        ("a.parquet", fixture("staff-brotli.parquet"), "Brotli"),
        ("a.parquet", fixture("interval.parquet"), "column \"notice\""),
        ("a.parquet", fixture("period.parquet"), "column \"month\""),
        ("a.csv.gz", cut(gzip(b"n\n1\n")), "cannot be unpacked"),
        ("a.csv.zst", cut(zstd(b"n\n1\n")), "cannot be unpacked"),
        ("a.csv.zst", [zstd(b"n\n1\n"), b"more".to_vec()].concat(), "cannot be unpacked"),
    ];
    for (name, content, why) in cases {
        assert_refused(ingest(&server, name, content), &[why]);
    }
    assert!(rows(&server, "a").is_empty());
}

#[test]
fn damage_never_gives_an_internal_error() {
    let (server, mut mutator) = (Server::start(), Mutator::new(1));
    for round in 0..crate::long::rounds(27, 2_000) {
        let name = STAFF_FILES[round % STAFF_FILES.len()];
        let output = ingest(&server, &format!("{name} --dry-run"), mutator.bytes(&[fixture(name)]));
        assert!([0, 2].contains(&output.code), "round {round}: {output:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_small_file_that_stands_for_a_huge_one_is_refused_with_memory_capped() {
    let mut server = Server::stopped();
    let mut capped = server.command("sh");
    server.restart_as(
        capped.args(["-c", r#"ulimit -d 1500000; exec "$0" serve"#]).arg(crate::harness::binary()),
    );

    // As a grid, the two corners of a sheet take 512 GiB.
    let corners = r#"<sheetData><row><c r="A1" t="str"><v>n</v></c></row><row><c r="A2"><v>1</v></c></row>
        <row><c r="XFD1048576"><v>2</v></c></row></sheetData>"#;
    assert_refused(
        ingest(&server, "corners.xlsx", xlsx(&[("S", corners)], "")),
        &["row 1048576", "set 1 row aside"],
    );

    let repeated = r#"<table:table table:name="S"><table:table-row table:number-rows-repeated="5000">
        <table:table-cell table:number-columns-repeated="16000" office:value="1"/></table:table-row></table:table>"#;
    let kind = "application/vnd.oasis.opendocument.spreadsheet";
    let content = zipped(&[("mimetype", kind), ("META-INF/manifest.xml", ""), ("content.xml", repeated)]);
    assert_refused(ingest(&server, "repeated.ods", content), &["the memory in bytes", "limit"]);

    let mut claims = book("n\n1", &[]);
    let entry = claims.windows(4).position(|four| four == b"PK\x01\x02").unwrap();
    claims[entry + 24..entry + 28].copy_from_slice(&4_000_000_000u32.to_le_bytes());
    assert_refused(ingest(&server, "claims.xlsx", claims), &["the unpacked size in bytes of the workbook"]);

    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![
        Some(i32::MIN);
        limits::ROW_BYTES / 10
    ])]);
    assert_refused(
        ingest(&server, "long.parquet", parquet(vec![("n", Arc::new(list))])),
        &["row 1, column \"n\"", "limit"],
    );

    let endless = zstd(&vec![b'a'; 1 << 20]).repeat(8 * (limits::SOURCE_BYTES >> 20));
    assert_refused(
        ingest(&server, "endless.csv.zst --dry-run", endless),
        &["the unpacked size in bytes of the source"],
    );
    ingest(&server, "staff.xlsx", fixture("staff.xlsx")).success();
}

#[test]
fn a_real_table_is_the_same_as_a_workbook_and_compressed() {
    let Some(releases) = test_data("gdp-releases") else { return };
    let (server, csv) = (Server::start(), fs::read(releases.join("2024-10-21.csv")).unwrap());
    ingest(&server, "gdp.csv --name gdp", &csv).success();
    let lines = csv::ReaderBuilder::new().has_headers(false).from_reader(&csv[..]).into_records();
    let lines =
        Vec::from_iter(lines.map(|row| Vec::from_iter(&row.unwrap()).join("|").replace('&', "&amp;")));
    assert_says(
        &ingest(&server, "gdp.csv.zst --name gdp", zstd(&csv)).success(),
        &["unchanged since version 1"],
    );
    let said = ingest(&server, "gdp.xlsx --name gdp", book(&lines.join("\n"), &[])).success();
    assert_says(&said, &["0 added, 0 changed, 0 withdrawn"]);
}
