use super::*;

fn read_text(text: &str) -> Chain {
    try_read(Format::Text, text.as_bytes(), &json!({"properties": {"owner": "ana"}})).unwrap()
}

#[test]
fn paragraphs_become_passages_of_one_document() {
    let text = "Title\n\nOne é\0\ntwo.\n\n\nTitle";
    let chain = read_text(text);
    assert_eq!(chain.column("text"), json!(["Title", "One é\0\ntwo.", "Title", null]));
    assert_eq!(chain.rows()[3], json!({"name": "data/staff.csv", "owner": "ana"}));
    assert_eq!((&chain.places[1], &chain.places[3].1[..]), (&(3, "One é\0\ntwo.".to_owned()), text));
    let (ids, document) = (chain.ids(), End::Id(Id::named("Document/data/staff.csv")));
    let links: Vec<_> = chain.edges.iter().map(|edge| (edge.from, edge.to)).collect();
    assert_eq!(links, ids[..3].iter().map(|id| (document, End::Id(*id))).collect::<Vec<_>>());
    assert_ne!(ids[0], ids[2]);
    assert_eq!(read_text(&text.replace('\n', " \r\n")).records(), chain.records());
    assert_eq!(read_text(&format!("New\n\n{text}")).ids()[1..], ids);
    assert_refused(Format::Text, " \n", json!({}), &["no text"]);
}

#[test]
fn a_long_paragraph_is_cut_without_losing_a_letter() {
    for unit in ["A sentence é. ", "word ", "漢", "a line\n"] {
        let text = unit.repeat(30_000);
        let passages = read_text(&text).column("text");
        let passages: Vec<_> = passages.as_array().unwrap().iter().filter_map(Value::as_str).collect();
        assert!(passages.iter().all(|passage| passage.len() <= 2_000 && passage.ends_with(unit.trim())));
        assert!(passages.concat().replace([' ', '\n'], "") == text.replace([' ', '\n'], ""));
    }
}

#[test]
fn binary_content_is_never_loaded_as_text() {
    let mut random = fastrand::Rng::with_seed(5);
    let noise = Vec::from_iter((0..4_000).map(|_| random.u8(..)));
    let utf16 = Vec::from_iter("a,b\n1,2\n".encode_utf16().flat_map(u16::to_le_bytes));
    let archive = [&b"notes.txt"[..], &[0; 500], b"Hello"].concat();
    for bytes in [&noise[..], &utf16, &archive, b"%PDF-1.4\n1 0 obj\n", b"PK\x03\x04", b"\x89PNG\r\n\x1a\n"] {
        for format in [Format::Csv, Format::Json, Format::Text] {
            for options in [json!({}), json!({"encoding": "windows-1252"})] {
                assert_refused(format, bytes, options, &["binary"]);
            }
        }
    }
    let late = ["A line.\n\n".repeat(10_000).as_bytes(), &noise].concat();
    assert_refused(Format::Text, late, json!({"encoding": "windows-1252"}), &["binary"]);

    assert!(try_read(Format::Csv, &utf16, &json!({"encoding": "utf-16le"})).is_ok());
    assert_eq!(csv("a\u{1}b\n1\u{1}2\n", json!({"delimiter": "\u{1}"})).rows(), json!([{"a": 1, "b": 2}]));
    assert_eq!(read_text("\u{1b}[1mBold\u{1b}[0m\u{c}\u{7}\u{1a}").nodes.len(), 2);
}

#[test]
fn one_name_is_another_document_for_each_connector() {
    let document = |connector| try_read_from(connector, Format::Text, b"Hi", &json!({})).unwrap().ids()[1];
    let keys = ["Document/data/staff.csv", "Document:a/data/staff.csv", "Document:b/data/staff.csv"];
    assert_eq!(["", "a", "b"].map(document), keys.map(Id::named));
}
