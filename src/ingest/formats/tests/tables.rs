//! Sheets and Parquet, from the text that they become.

use std::io::Seek;

use calamine::Dimensions;

use super::*;
use crate::ingest::formats::child::{SheetTask, Sink, Summary};
use crate::ingest::formats::sheet::{self, SheetWriter};

fn read_stored(format: Format, text: &str, last: &Chain) -> Result<Chain> {
    let mut options = Options::parse(format, b"")?.following(None, &last.inferred_json)?;
    options.encoding = Some(encoding_rs::UTF_8);
    read_chain("", text.as_bytes(), options)
}

/// From lines of cells between bars, where `'` makes digits text. A merge is its first and last row and column.
fn read_sheet(lines: &str, merges: &[[u32; 4]]) -> (Chain, Option<String>) {
    let mut file = tempfile::tempfile().unwrap();
    let mut sink = Sink::new(file.try_clone().unwrap());
    sink.summary = Some(Summary::default());
    let task = SheetTask { name: None, has_header: true, header_row: None, has_decimal_comma: None };
    let merges =
        merges.iter().map(|&[top, left, bottom, right]| Dimensions::new((top, left), (bottom, right)));
    let mut writer = SheetWriter::new(&task, merges.collect(), &mut sink);
    for (row, line) in (0..).zip(lines.lines()) {
        for (column, cell) in (0..).zip(line.split('|')).filter(|(_, cell)| !cell.is_empty()) {
            let value =
                cell.parse().map_or(sheet::Value::Text(cell.trim_start_matches('\'')), sheet::Value::Number);
            writer.cell((row, column), value).unwrap();
        }
    }
    writer.finish().unwrap();
    drop(sink);
    file.rewind().unwrap();
    let written = std::io::read_to_string(file).unwrap();
    let (summary, text) = written.split_once('\n').unwrap();
    let chain = read_stored(Format::Excel, text, &Chain::default()).unwrap();
    (chain, serde_json::from_str::<Summary>(summary).unwrap().note)
}

#[test]
fn a_first_row_is_not_absorbed_into_a_merged_heading() {
    for lines in [
        "team|name||age\nHR|Ana|Silva|n/a\nIT|Rui|Sa|30",
        "team|name||age\nHR|Ana|Silva\nIT|Rui|Sa|30",
        "team|name\nHR|Ana|Silva\nIT|Rui|Sa",
    ] {
        let (chain, note) = read_sheet(lines, &[[0, 1, 0, 2]]);
        let names = json!([chain.column("name"), chain.column("name_2")]);
        assert_eq!((names, note), (json!([["Ana", "Rui"], ["Silva", "Sa"]]), None), "{lines}");
    }
    let (chain, note) = read_sheet("Person|Pay\nid|net|tax\n1|5|6", &[[0, 1, 0, 2]]);
    assert_eq!(chain.rows(), json!([{"Person id": 1, "Pay net": 5, "Pay tax": 6}]));
    assert!(note.unwrap().contains("if row 2 is data, give --header-line 1"));
    let (titled, _) = read_sheet("Report||Printed today\n\nid|name|v\n1|a|2\n2|b|3", &[[0, 0, 0, 1]]);
    assert_eq!(titled.column("v"), json!([2, 3]));
}

#[test]
fn a_total_may_count_a_merged_number_once() {
    let lines = "order|item|shipping\n1|a|10\n|b\n2|c|10\nTotal||20";
    let (chain, _) = read_sheet(lines, &[[1, 0, 2, 0], [1, 2, 2, 2]]);
    assert_eq!([chain.column("order"), chain.column("shipping")], [json!([1, 1, 2]), json!([10, 10, 10])]);
}

#[test]
fn text_in_a_sheet_keeps_its_last_zero() {
    let (chain, _) = read_sheet("v|n|t\n'3.10|3.10|'1.5\n'4.20|1234567890123456|'20\n'5.11|5|'3", &[]);
    assert_eq!(chain.column("v"), json!(["3.10", "4.20", "5.11"]));
    assert_eq!(chain.column("n"), json!([3.1, 1_234_567_890_123_456_u64, 5]));
    assert_eq!(chain.column("t"), json!([1.5, 20, 3]));
    assert!(chain.notes.contains("--types v=number"), "{}", chain.notes);
}

#[test]
fn a_list_in_parquet_does_not_fit_a_column_of_numbers() {
    let first = csv("id,v\n1,5\n", json!({}));
    let read = |cell: &str| {
        read_stored(Format::Parquet, &format!("\"id\"\t\"v\"\n\"number\"\t\n1\t{cell}\n"), &first)
    };
    let said = said(read("[1]"));
    assert!(said.contains("\"v\" held numbers") && said.contains("row 1"), "{said}");
    assert_eq!(read("").unwrap().rows(), json!([{"id": 1}]));
}

#[test]
fn a_repeated_name_in_parquet_gets_a_suffix() {
    let text = "\"n\"\t\"n\"\n\"number\"\t\"number\"\n1\t2\n";
    let chain = read_stored(Format::Parquet, text, &Chain::default()).unwrap();
    assert_eq!(chain.rows(), json!([{"n": 1, "n_2": 2}]));
    assert!(chain.notes.contains("n_2"), "{}", chain.notes);
}
