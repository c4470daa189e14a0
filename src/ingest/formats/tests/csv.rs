use super::*;

const CLEAN: &str = "id,name,pay,hired,active\n\
    1,\"Conceição, Ana\",1234.5,2021-05-21,true\n\
    2,Jörg Müller,61000,2020-02-03,false\n";

fn refused(text: &str, options: Value, expected: &[&str]) {
    assert_refused(Format::Csv, text, options, expected);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let european = "id;name;pay;hired;active\n\
        1;Conceição, Ana;1.234,50;21.05.2021;TRUE\n\
        2;Jörg Müller;61.000;03.02.2020;FALSE\n";
    let american = "id, name, pay, hired, active\n\
        1.0, \"Conceição, Ana\" , \"1,234.50\", 5/21/2021, True\n\
        2.0, Jörg Müller , \"61,000\", 2/3/2020, False";
    let texts = [
        european.to_owned(),
        american.to_owned(),
        european.replace(';', "\t"),
        european.replace(';', "|"),
        format!("sep=;\r\n{european}"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n\n  \n,,,,\n"),
        CLEAN.replace("true", "true,").replace("2020-02-03", "3 Feb 2020"),
        format!("Staff report\n{CLEAN}"),
        format!("Staff, as of May; final,,,,\n,,,,\n{CLEAN}"),
        format!("Exported,2024-01-01,by Ana\nRows,2\n\n{CLEAN}"),
        format!("# From: HR, payroll, and others\n{CLEAN}"),
        format!("Person,,Contract,,\n{CLEAN}"),
        format!("{CLEAN}Total,,62234.5,,\n"),
        format!("{CLEAN}id,name,pay,hired,active\n"),
        format!("\u{feff}{CLEAN}\u{feff}id,name,pay,hired,active\n"),
        format!("\u{feff}{CLEAN}\u{feff}\"id\",name,pay,hired,active\n"),
    ];
    let mut files: Vec<Vec<u8>> = texts.map(String::into_bytes).into();
    files.push(encoding_rs::WINDOWS_1252.encode(CLEAN).0.into());
    files.push(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.push(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_be_bytes).collect());

    let expected = json!([
        {"id": 1, "name": "Conceição, Ana", "pay": 1234.5, "hired": "2021-05-21", "active": true},
        {"id": 2, "name": "Jörg Müller", "pay": 61000, "hired": "2020-02-03", "active": false},
    ]);
    assert_eq!(csv(CLEAN, json!({})).rows(), expected);
    for options in [json!({}), json!({"key": " ID", "validFrom": "Hired"}), json!({"validFrom": "hired"})] {
        let clean = csv(CLEAN, options.clone()).records();
        for file in &files {
            let shown = String::from_utf8_lossy(file);
            let chain =
                try_read(Format::Csv, file, &options).unwrap_or_else(|error| panic!("{shown}: {error}"));
            assert_eq!((chain.records(), chain.reasons()), (clean.clone(), vec![]), "{shown}");
        }
    }
}

#[test]
fn a_column_has_one_type_judged_over_the_whole_file() {
    let text = format!("n,zip,late\n{}2,007,soon\n", "1,12,5\n".repeat(50_000));
    let chain = csv(&text, json!({}));
    assert_eq!(chain.rows()[0], json!({"n": 1, "zip": "12", "late": "5"}));
    assert!(chain.notes.contains("line 50002") && !chain.notes.contains("zip"), "{}", chain.notes);

    let text = "a,b,phone,host\n1,,912 345 678,192.168.100.200\nn/a,\"\",934 567 890,172.217.168.142\n";
    let chain = csv(text, json!({"null": "n/a"}));
    assert_eq!(chain.rows()[0], json!({"a": 1, "phone": "912 345 678", "host": "192.168.100.200"}));
    assert_eq!(chain.rows()[1].as_object().unwrap().len(), 2);
}

#[test]
fn a_declared_type_sets_aside_what_does_not_fit() {
    let types = json!({"types": {"A": "text", "b": "number", "c": "boolean", "d": "excel-date"}});
    let chain = csv("a,b,c,d\n1.50,2,yes,45323\n2,x,no,45324\n", types);
    assert_eq!(chain.rows(), json!([{"a": "1.50", "b": 2, "c": true, "d": "2024-02-01"}]));
    assert_eq!(chain.reasons(), [r#"3: column "b": "x" is not a number"#]);
}

#[test]
fn a_doubtful_number_is_settled_by_the_file_or_the_user() {
    refused("a;b\nx;1.234\n", json!({}), &["line 2", "\"b\"", "1.234", "--decimal"]);
    refused("a\tb\nx\t1,234\n", json!({}), &["line 2", "--decimal"]);
    refused("a,b\n\"0,5\",1.234\n", json!({}), &["line 2", "--decimal"]);
    assert_eq!(csv("a;b\nx;1.234\n", json!({"decimal": "comma"})).column("b"), json!([1234]));
    assert_eq!(csv("a;b\n0,5;1.234\n", json!({})).column("b"), json!([1234]));
    assert_eq!(csv("a;b\n0.5;1.234\n", json!({})).column("b"), json!([1.234]));
    assert_eq!(csv("a,b\nx,1.234\n", json!({})).column("b"), json!([1.234]));
    assert_eq!(csv("a;b\nx;1.5\ny;2,5\n", json!({})).column("b"), json!(["1.5", "2,5"]));
}

#[test]
fn a_doubtful_date_is_settled_by_the_file_or_the_user() {
    let text = "a,b\nx,05/05/2024\ny,01/02/2024\n";
    refused(text, json!({}), &["line 3", "\"b\"", "--date-order"]);
    refused(text, json!({"validFrom": "b"}), &["line 3", "\"b\"", "--date-order"]);
    refused("a,b\nx,13/01/2024\ny,01/13/2024\n", json!({}), &["line 3", "line 2", "--date-order"]);
    refused("a,b\nx,45323\n", json!({"validFrom": "b"}), &["line 2", "45323", "excel-date"]);
    refused("a,b\nx,1/2/24\n", json!({"validFrom": "b"}), &["line 2", "--date-order"]);
    assert_eq!(csv(text, json!({"dateOrder": "mdy"})).column("b")[1], "2024-01-02");
    assert_eq!(csv("a,b\n31/01/2024,01/02/2024\n", json!({})).column("b")[0], "2024-02-01");
}

#[test]
fn a_doubtful_layout_is_refused() {
    refused("1,Ana\n2,Bo\n", json!({}), &["line 1, column 1", "--columns"]);
    refused("Ana,2020-01-01\nBo,2021-01-01\n", json!({}), &["line 1, column 2", "--columns"]);
    refused("a;b,c\nx;y,z\n", json!({}), &["line 1", "--delimiter"]);
    refused("name\nSmith, John\nDoe, Jane\n", json!({}), &["line 1", "line 2", "--header-line"]);
    refused("price\n12,5\n13,5\n", json!({}), &["line 2", "--header-line"]);
    refused("By,Ana\nRows,1\n\nid,name\n1,Bo\n", json!({}), &["line 1", "line 4", "--header-line"]);
    refused("Our staff\n\nname\nAna\n", json!({}), &["line 1", "line 3", "--header-line"]);
    refused("Staff, in March\nid,name\n1,Bo\n", json!({}), &["line 1", "line 2", "--header-line"]);
    refused("a,b,c\n1,2\n", json!({}), &["line 2", "--short-rows"]);
    refused("a,,c\n1,2,3\n", json!({}), &["line 2, column 2", "no name"]);
    refused("a,b\nx,y,z\n", json!({}), &["line 2", "3 cells", "--delimiter"]);
    refused("a,b\n1,2\n", json!({"key": "c"}), &["--key", "\"c\"", "\"a\", \"b\""]);
    refused("Ab,aB\n1,2\n", json!({"key": "ab"}), &["more than one"]);
    refused("a\u{3}\u{4}", json!({}), &["control characters"]);
    refused("\n \n", json!({}), &["empty"]);
}

#[test]
fn a_first_row_of_text_is_not_lost_as_a_header() {
    for (text, column) in [
        ("Ana,Lisbon\nBo,Porto\nCy,Lisbon\n", 2),
        ("Ana,ana@a.pt\nBo,bo@b.se\n", 2),
        ("https://a.pt\nhttps://b.se/x\n", 1),
        ("E-01,Ana\nE-02,Bo\n", 1),
        ("007,Ana\n012,Bo\n", 1),
        ("Ana,true\nBo,false\n", 2),
        ("f860c5c4-deb2-5ffb-b9e7-51b2c0f886bf\n00000001-0000-8001-8006-641312c1d96d\n", 1),
        ("name,,\nAna,x,y\nBo,x,y\n", 2),
    ] {
        refused(text, json!({}), &[&format!("column {column}"), "looks like a value", "--columns"]);
    }
    let text = "Ana,Lisbon\nBo,Porto\n";
    for (text, line, names) in [
        (text, 1, r#"(\"Ana\", \"Lisbon\")"#),
        ("ana,lisbon\nBo,Porto\n", 1, r#"(\"ana\", \"lisbon\")"#),
        ("Ana,Lisbon\n", 1, r#"(\"Ana\", \"Lisbon\")"#),
        ("Our staff\n\nAna,Lisbon\nBo,Porto\n", 3, r#"(\"Ana\", \"Lisbon\")"#),
    ] {
        let notes = csv(text, json!({})).notes;
        assert!(notes.contains(&format!("line {line} was taken to name the columns {names}")), "{notes}");
    }
    assert_eq!(csv(text, json!({"columns": ["name", "city"]})).column("name"), json!(["Ana", "Bo"]));
    for (text, options) in [
        ("Kind,Count\nKind,1\n", json!({})),
        ("Name,Kind\nAna,Kind\n", json!({"key": "name"})),
        ("Name,Kind\nAna,Kind\n", json!({"headerLine": 1})),
    ] {
        let chain = csv(text, options);
        assert_eq!((chain.nodes.len(), chain.notes.as_str()), (1, ""), "{text}");
    }
}

#[test]
fn a_repeated_header_is_known_by_the_spelling_in_the_file() {
    assert_eq!(csv(",n\n0,5\n,n\n1,6\n", json!({})).column("n"), json!([5, 6]));
    let renamed = csv("a,b\nx,5\na,b\ny,6\n", json!({"headerLine": 1, "columns": ["name", "n"]}));
    assert_eq!(renamed.column("n"), json!([5, 6]));
}

#[test]
fn the_totals_of_groups_are_passed_over_like_that_of_the_whole() {
    let text = "town,n\nA,100\nB,200\nNorth Total,300\nC,50\nD,70\nSubtotal,120\nE,9\nTotal,9\n\
        Total,4\nGrand Total,433\n";
    let chain = csv(text, json!({}));
    assert_eq!(chain.column("n"), json!([100, 200, 50, 70, 9, 4]));
    assert!(chain.notes.contains("4 lines") && chain.notes.contains("line 4"), "{}", chain.notes);
}

#[test]
fn a_legacy_encoding_is_found_where_the_file_shows_it() {
    let western =
        ["Søren", "20°C", "O’Brien", "€5 each", "São Paulo"].map(|cell| (encoding_rs::WINDOWS_1252, cell));
    let others = [
        (encoding_rs::WINDOWS_1251, "Иван Петров живёт в Москве"),
        (encoding_rs::SHIFT_JIS, "山田さんは東京に住んでいます"),
    ];
    for (encoding, cell) in western.into_iter().chain(others) {
        let text = format!("id,name\n1,{cell}\n");
        let chain = try_read(Format::Csv, &encoding.encode(&text).0, &json!({})).unwrap();
        assert_eq!(chain.column("name"), json!([cell]));
        assert!(chain.notes.contains(&format!("read as {}", encoding.name())), "{}", chain.notes);
    }
    let late = format!("id,name\n{}2,São Paulo\n", format!("1,{}\n", "a".repeat(1_000)).repeat(600));
    let chain = try_read(Format::Csv, &encoding_rs::WINDOWS_1252.encode(&late).0, &json!({})).unwrap();
    assert_eq!(chain.column("name")[600], "São Paulo");
}

#[test]
fn a_legacy_encoding_that_is_in_doubt_must_be_named() {
    let western = ["£5 each", "naïve", "5 µg"].map(|cell| (encoding_rs::WINDOWS_1252, cell));
    for (encoding, cell) in western.into_iter().chain([(encoding_rs::WINDOWS_1250, "Łódź")]) {
        for rows in [1, 200] {
            let file =
                encoding.encode(&format!("id,name\n{}", format!("1,{cell}\n").repeat(rows))).0.to_vec();
            assert_refused(Format::Csv, &file, json!({}), &["line 2", "not valid UTF-8", "--encoding"]);
            let chain = try_read(Format::Csv, &file, &json!({"encoding": encoding.name()})).unwrap();
            assert_eq!(chain.column("name")[0], cell);
        }
    }
    let marked_as_utf8 = b"\xef\xbb\xbfid,name\n1,Jos\xe9\n";
    assert_refused(Format::Csv, marked_as_utf8, json!({}), &["line 2", "not valid UTF-8"]);
}

#[test]
fn an_unusual_layout_is_read_or_can_be_named() {
    assert_eq!(csv("price\n12,5\n", json!({"headerLine": 1})).rows(), json!([{"price": 12.5}]));
    assert_eq!(csv("note\nhi\na;b\nnote\n", json!({})).column("note"), json!(["hi", "a;b", "note"]));
    assert_eq!(
        csv("1;Ana, B\n", json!({"columns": ["n", "name"], "delimiter": ";"})).rows()[0]["name"],
        "Ana, B"
    );
    assert_eq!(
        csv("x\na,a\n1,2\n", json!({"columns": ["a", "b"], "headerLine": 2})).rows(),
        json!([{"a": 1, "b": 2}])
    );
    assert_eq!(csv("land,2020\nPT,10.3\n", json!({})).rows(), json!([{"land": "PT", "2020": 10.3}]));
    assert_eq!(csv(",a\n0,x\n", json!({})).rows(), json!([{"index": 0, "a": "x"}]));
    assert_eq!(csv("a;\"b, c\"\nx;\"1,5\"\n", json!({})).rows(), json!([{"a": "x", "b, c": 1.5}]));
    assert_eq!(
        csv("a\tb\n\"Big\" Bob\t5\" nail\n", json!({})).rows(),
        json!([{"a": "\"Big\" Bob", "b": "5\" nail"}])
    );
    assert_eq!(csv("firm,n\nShell,1\nBP,2\nTotal,7\n", json!({})).nodes.len(), 3);
    assert_eq!(csv("a,b,c\n1,2\n", json!({"shortRows": true})).rows(), json!([{"a": 1, "b": 2}]));
    assert_eq!(csv("a,b\n", json!({})).rows(), json!([]));
}

#[test]
fn rows_that_are_no_data_are_set_aside_and_spoil_no_type() {
    let chain = csv("name,mass\n,kg\na,1\nb,2\nc\nd,4,x\ne,5\n", json!({}));
    assert_eq!(chain.column("mass"), json!([1, 2, 5]));
    assert_eq!(chain.set_aside.iter().map(|row| row.0).collect::<Vec<_>>(), [2, 5, 6]);
}

#[test]
fn a_stray_quote_swallows_no_rows() {
    refused("a,b\n1,\"x\n2,y\n", json!({}), &["line 2", "column 2", "none closes"]);
    refused("a,b\n1,\"x\n2,y\n3,\"z\"\n", json!({}), &["line 2", "column 2", "none closes"]);
    refused("a,b\n1,\"say \\\"hi\\\"\"\n", json!({}), &["line 2", "backslash"]);
    for (text, place, last) in [
        ("id,item,qty\n1,\"Big pipe,4\n2,Valve,5\n3,Hose 6\",7\n4,Tap,8\n", "line 2, column 2", "line 4"),
        ("id;item;qty\r\n0;Tap;1\r\n1;\"Big pipe;4\r\n2;Hose 6\";7\r\n", "line 3, column 2", "line 4"),
        ("id\titem\n1\t\"Big pipe\n\n2\tValve, brass\n3\tHose 6\"\n", "line 2, column 2", "line 5"),
        ("id, item, qty\n1, \"Big pipe, 4\n2, Valve, 5\n3, Hose 6\", 7\n", "line 2, column 2", "line 4"),
        ("name,city\nAna,\"Lisbon\nBo,Porto\nCy,Faro\"\n", "line 2, column 2", "line 4"),
        // It closes in another column, so the row is too short as well.
        ("id,item,size\n1,\"Big,4\n2,Valve,5\n3,Hose,6\"\n4,Tap,8\n5,Cap,9\n", "line 2, column 2", "line 4"),
        ("id,item\n0,\"two\nlines\"\n1,\"Big\n2,Valve\n3,Hose 6\"\n", "line 4, column 2", "line 6"),
        // A column of mixed cells, or a comma too many.
        ("id,name,q\n1,Pipe,\"about 4\n2,Nut,5\n3,Hose,6\"\n4,x,1\n", "line 2, column 3", "line 4"),
        ("id,name,q\n1,Pipe,\"about 4\n2,Hose,6\"\n4,x,1\n", "line 2, column 3", "line 3"),
        ("id,name,code\n1,\"Big pipe,44\n2,Nut,A5\n3,Hose 6\",B7\n4,x,C1\n", "line 2, column 2", "line 4"),
        ("id,name,q\n1,\"Big pipe, long,4\n2,Nut,5\n3,Hose 6\",7\n4,x,1\n", "line 2, column 2", "line 4"),
        ("id,\"item,qty\n1,Valve,5\n2,Hose 6\",7\n3,Tap,8\n", "line 1, column 2", "line 3"),
    ] {
        refused(text, json!({}), &[place, last, "--multiline"]);
    }
    let meant = csv("id,rows\n1,\"a\n2,b\n3,c\"\n", json!({"multiline": true}));
    assert_eq!(meant.column("rows"), json!(["a\n2,b\n3,c"]));
}

#[test]
fn text_of_several_lines_is_not_taken_for_rows() {
    for (text, rows) in [
        ("id,address,n\n1,\"Main St, 4\nLisbon, PT\",7\n", 1),
        ("id,address,n\n1,\"Main St,4\nLisbon,PT\",7\n", 1),
        ("id,address,n\n1,\"Ana Silva\nMain St,4,B\nLisbon,PT\",7\n", 1),
        ("id,address,n\n1,\"Main St, 4\n12, Block B, 3\nLisbon, PT\",7\n", 1),
        ("name,note\nAna,\"Hello\nworld, again\"\n", 1),
        ("id,note\n1,\"Steps\n1, wash\n2, dry\"\n", 1),
        ("name,note\nAna,\"one\ntwo,three\"\nBo,\"one\ntwo\"\n", 2),
        ("id,\"Sales,\nnet\",\"Cost\n(EUR)\"\n1,2,3\n", 1),
        ("note\n\"one\ntwo\nthree\"\n", 1),
    ] {
        assert_eq!(csv(text, json!({})).nodes.len(), rows, "{text}");
    }
}

#[test]
fn a_repeated_heading_gets_a_suffix() {
    let chain = csv("id,note,note\n1,fragile,urgent\n", json!({"key": "note_2"}));
    assert_eq!(chain.rows(), json!([{"id": 1, "note": "fragile", "note_2": "urgent"}]));
    assert!(chain.notes.contains("note_2"), "{}", chain.notes);
    let taken = csv("a,a,a_2,a,a_2\n1,2,3,4,5\na,a,a_2,a,a_2\n", json!({}));
    assert_eq!(taken.rows(), json!([{"a": 1, "a_3": 2, "a_2": 3, "a_4": 4, "a_2_2": 5}]));
}

#[test]
fn damaged_text_is_refused_by_line() {
    assert_refused(Format::Csv, b"\xef\xbb\xbfa,b\n1,2\n3,\xff\n", json!({}), &["line 3", "--encoding"]);
    let named = try_read(Format::Csv, b"a\n\xe8\n", &json!({"encoding": "windows-1250"})).unwrap();
    assert_eq!(named.column("a"), json!(["č"]));
}

#[test]
fn whatever_a_csv_writer_writes_comes_back_with_its_bytes_and_line() {
    let mut random = fastrand::Rng::with_seed(3);
    let pieces =
        ["a", "é", "😀", ",", ";", "\"", "\n", "\r\n", "\r", " ", "\0", "long enough to cross windows"];
    let mut cell =
        || (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    let rows: Vec<_> = (0..20_000).map(|_| [(); 2].map(|()| format!("x{}x", cell()))).collect();
    let mut writer =
        ::csv::WriterBuilder::new().terminator(::csv::Terminator::CRLF).from_writer(b"a,b\r\n".to_vec());
    rows.iter().for_each(|row| writer.write_record(row).unwrap());
    let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();

    let chain = csv(&text, json!({}));
    assert!(chain.submissions > 2 && chain.text == text);
    assert!(chain.rows() == rows.iter().map(|[a, b]| json!({"a": a, "b": b})).collect::<Value>());
    let (mut line, mut rebuilt) = (2, "a,b\r\n".to_owned());
    for (start, bytes) in &chain.places {
        assert_eq!(*start, line);
        line += bytes.replace("\r\n", "\n").matches(['\r', '\n']).count() as u64 + 1;
        rebuilt.extend([bytes, "\r\n"]);
    }
    assert!(rebuilt == text);
}

#[test]
fn no_jumble_of_bytes_panics_a_reader_or_loses_text() {
    let mut random = fastrand::Rng::with_seed(4);
    let pieces = [
        "a", "b", "é", ",", ",", ";", "\t", "\"", "\n", "\n", "\r", " ", "1", "1.234", "1/2/2024", "-", "(",
        ")", "[", "]", "{\"a\":", "}", "sep=", "#", "\\", "\u{a0}", "Total", "May", "T1:00",
    ];
    let options =
        [json!({}), json!({"key": "a", "validFrom": "b", "clarify": true}), json!({"columns": ["a", "b"]})];
    for _ in 0..2_000 {
        let text: String = (0..random.usize(..25)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let text = if random.bool() { format!("a,b\n{text}") } else { text };
        for format in [Format::Csv, Format::Json, Format::Text] {
            match try_read(format, text.as_bytes(), &options[random.usize(..3)]) {
                Ok(chain) => assert_eq!(chain.text, text),
                Err(error) => assert_eq!(error.reason(), telha_contracts::Reason::InputInvalid, "{text:?}"),
            }
        }
    }
}
