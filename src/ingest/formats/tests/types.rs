use super::*;

/// A file with these cells in its column `v`.
fn with_cells(cells: &[&str]) -> String {
    let rows = cells.iter().enumerate().map(|(id, cell)| format!("{id},\"{cell}\"\n"));
    format!("id,v\n{}", String::from_iter(rows))
}

fn column(cells: &[&str]) -> Value {
    csv(&with_cells(cells), json!({})).column("v")
}

/// Reads each file as the release after the one before it, and the last with `options`.
fn after(earlier: &[&str], text: &str, options: Value) -> Result<Chain> {
    let read = |text: &str, options: &Value, last: &Chain| {
        try_read_after(last, Format::Csv, text.as_bytes(), options)
    };
    let last = earlier.iter().fold(Chain::default(), |last, text| read(text, &json!({}), &last).unwrap());
    read(text, &options, &last)
}

#[test]
fn a_marker_is_empty_among_numbers_dates_and_booleans_but_text_among_text() {
    for marker in
        ["n/a", "N/A", "NA", "NaN", "..", "#DIV/0!", "#N/A", "NULL", "None", "\\N", "-", "—", ":", " n.a. "]
    {
        assert_eq!(column(&["1.5", marker, "2"]), json!([1.5, null, 2]), "{marker}");
        assert_eq!(column(&[marker, marker, "2"]), json!([null, null, 2]), "{marker}");
        assert_eq!(column(&[marker, "31/01/2024"]), json!([null, "2024-01-31"]), "{marker}");
        assert_eq!(column(&["TRUE", marker]), json!([true, null]), "{marker}");
        assert_eq!(column(&["PT", marker, "7"]), json!(["PT", marker, "7"]));
        assert_eq!(column(&["007", marker]), json!(["007", marker]));
        assert_eq!(column(&[marker]), json!([marker]));
    }
    assert_eq!(column(&["1", "inf", "-Infinity", "-inf"]), json!([1, null, null, null]));
    assert_eq!(column(&["$5", " $ -   ", "- $"]), json!([5, null, null]));
    assert_eq!(column(&["2024-01-31", "infinity"]), json!(["2024-01-31", "infinity"]));
    let notes = csv("id,v\nA,10\nB,..\nC,NaN\n", json!({})).notes;
    assert_eq!(notes, r#"["2 cells were read as empty, such as \"..\" on line 3 in column \"v\""]"#);
}

#[test]
fn a_marker_is_empty_whatever_part_its_column_has() {
    let text = "id,boss,until,n\n1,n/a,NULL,?\n2,1,2024-01-31,5\n";
    let options =
        json!({"key": "id", "links": ["UNDER=staff:boss"], "validTo": "until", "types": {"n": "number"}});
    let chain = csv(text, options);
    assert_eq!((chain.rows(), chain.edges.len()), (json!([{"id": 1}, {"id": 2, "boss": 1, "n": 5}]), 1));
    assert_eq!(Vec::from_iter(chain.nodes.iter().map(|node| days(node.times))), ["..", "..2024-01-31"]);
    assert_eq!(csv(text, json!({"types": {"n": "text"}})).column("n"), json!(["?", "5"]));

    // Neither a row of units, nor another row than one with empty cells.
    let (marked, empty) = (csv("a,b,c\nNA,NA,\n1,2,x\n3,4,y\n", json!({})), csv("a,b\n1,\n3,4\n", json!({})));
    assert_eq!((marked.nodes.len(), marked.reasons()), (2, vec![]));
    assert_eq!(csv("a,b\n,-\n1,n/a\nNA,NA\n3,4\n", json!({})).records(), empty.records());
}

#[test]
fn cells_that_numbers_would_confuse_stay_text() {
    for cells in [
        &["3.9", "3.10", "3.1"][..],
        &["3.1", "4", "3.10"],
        &["3.8", "3.9", "3.10", "3.11"],
        &["2024.10", "n/a", "2024.1"],
        &["250.0", "250.00"],
        &["2", "2,2", "0"],
        &["2", "2,2"],
        &["1", "1242", "91,267"],
        &["$5", "€5"],
        &["$5", "US$5"],
        &["$5", "7"],
    ] {
        let chain = csv(&with_cells(cells), json!({}));
        assert_eq!(chain.column("v"), json!(cells));
        assert!(chain.notes.contains("--types v=number"), "{cells:?}: {}", chain.notes);
    }
    let late =
        format!("v\n{}3.1\n3.10\n", String::from_iter((4..30_000).map(|whole| format!("{whole}.5\n"))));
    assert_eq!(csv(&late, json!({})).column("v")[0], "4.5");
    assert_eq!(csv("a;v\nx;3,1\ny;3,10\n", json!({})).column("v"), json!(["3,1", "3,10"]));
    assert_eq!(csv("v\n3.1\n3.10\n", json!({"types": {"v": "number"}})).column("v"), json!([3.1, 3.1]));
}

#[test]
fn numbers_that_are_only_written_unevenly_are_numbers() {
    assert_eq!(column(&["1.5", "2.50", "3", "3.0", "4.125"]), json!([1.5, 2.5, 3, 3, 4.125]));
    assert_eq!(column(&["$2.5", "$2.50"]), json!([2.5, 2.5]));
    assert_eq!(column(&["500", "30", "1,200"]), json!([500, 30, 1200]));
    assert_eq!(column(&["5000", "30", "1,200.5"]), json!([5000, 30, 1200.5]));
    assert_eq!(column(&["2", "3", "-2,5"]), json!([2, 3, -2.5]));
    assert_eq!(csv("a;v\nx;2\ny;2,2\n", json!({})).column("v"), json!([2, 2.2]));
    // A list is no witness of the file's decimal mark.
    assert_eq!(csv("a,v\n2,1.234\n\"2,2\",5\n", json!({})).column("v"), json!([1.234, 5]));
}

#[test]
fn mostly_decimal_commas_in_a_file_of_commas_are_settled_by_the_file_or_the_user() {
    let text = with_cells(&["1,5", "2", "2,25"]);
    assert_refused(Format::Csv, &text, json!({}), &["\"v\"", "--decimal comma", "--types v=text"]);
    assert_eq!(csv(&text, json!({"decimal": "comma"})).column("v"), json!([1.5, 2, 2.25]));
    let witnessed = "p,v\n\"1,50\",\"1,5\"\n\"2,00\",2\n\"3,10\",\"2,25\"\n";
    assert_eq!(csv(witnessed, json!({})).column("v"), json!([1.5, 2, 2.25]));
}

#[test]
fn amounts_in_one_currency_and_full_width_digits_are_numbers() {
    assert_eq!(column(&["$1,234.50", "-$3", "($2)", "$ 0.5"]), json!([1234.5, -3, -2, 0.5]));
    assert_eq!(column(&["R$ 5", "R$6"]), json!([5, 6]));
    assert_eq!(column(&["￥１，２００", "¥30"]), json!([1200, 30]));
    assert_eq!(column(&["１２", "3", "－４．５"]), json!([12, 3, -4.5]));
    assert_eq!(column(&["００７", "１２"]), json!(["００７", "１２"]));
    let chain = csv("a;pay\nx;1.234,50 €\ny;-€3\nTotal;1.231,50 €\n", json!({}));
    assert_eq!(chain.column("pay"), json!([1234.5, -3]));
    assert!(chain.notes.contains("is in €"), "{}", chain.notes);
    assert_eq!(csv("v\n$5\n€6\n", json!({"types": {"v": "number"}})).column("v"), json!([5, 6]));
    assert_eq!(csv("id,v\n１２,x\n", json!({"key": "id"})).ids(), [Id::named("staff/12")]);
    assert_eq!(csv("land,２０２０\nPT,10.3\n", json!({})).column("２０２０"), json!([10.3]));
}

#[test]
fn every_digit_of_a_long_number_reaches_the_record() {
    let stored = |cell: &str| {
        String::from_utf8(csv(&format!("v\n{cell}\n"), json!({})).nodes[0].properties.json().0.into())
    };
    for cell in
        ["1.000000000000000001", "-1234567890123456.78", &"9".repeat(38), &format!("0.{}", "3".repeat(38))]
    {
        assert_eq!(stored(cell).unwrap(), format!(r#"{{"v":{cell}}}"#));
    }
    for cell in ["9".repeat(39), format!("0.{}", "3".repeat(39))] {
        assert_eq!(stored(&cell).unwrap(), format!(r#"{{"v":"{cell}"}}"#));
    }
}

#[test]
fn a_column_keeps_its_type_in_the_next_release() {
    for (first, next, expected) in [
        (&["007", "12"][..], &["12", "13"][..], json!(["12", "13"])),
        (&["PT"], &["NA", "5"], json!(["NA", "5"])),
        (&["3.1", "3.10"], &["3.10"], json!(["3.10"])),
        (&["5"], &["n/a"], json!([null])),
        (&["5"], &["(5)"], json!([-5])),
        (&["2024-01-31"], &["NULL"], json!([null])),
        (&["$5"], &["$6", "7"], json!([6, 7])),
        // These showed no type.
        (&[""], &["5"], json!([5])),
        (&["n/a"], &["5"], json!([5])),
    ] {
        let chain = after(&[&with_cells(first)], &with_cells(next), json!({})).unwrap();
        assert_eq!(chain.column("v"), expected, "{first:?} then {next:?}");
    }
    let back = after(&["id,v\n1,007\n", "id\n1\n", "id,v\n1,\n"], "id,v\n1,7\n", json!({})).unwrap();
    assert!(back.column("v") == json!(["7"]) && back.notes.contains("--types v=number"), "{}", back.notes);
}

#[test]
fn a_cell_that_does_not_fit_the_kept_type_fails_the_load() {
    for (first, next) in [
        (&["5"][..], &["6", "six"][..]),
        (&["5"], &["6", "007"]),
        (&["5"], &["6", "true"]),
        (&["5"], &["6", "2024-01-31"]),
        (&["5"], &["6", "2,2"]),
        (&["3.9"], &["3.1", "3.10"]),
        (&["$5"], &["", "€5"]),
        (&["5"], &["", "192.168.100.200"]),
        (&["true"], &["false", "1"]),
        (&["2024-01-31"], &["2024-02-01", "45323"]),
    ] {
        let (first, text) = (with_cells(first), with_cells(next));
        let said = said(after(&[&first], &text, json!({})));
        let parts = ["column \"v\"", "line 3", next[1], "--types v=text"];
        assert!(parts.iter().all(|part| said.contains(part)), "{said}");
        let changed = after(&[&first], &text, json!({"types": {"v": "text"}})).unwrap();
        assert_eq!(changed.column("v")[1], next[1]);
    }
    let both = said(after(&["a b,it's\n1,2\n"], "a b,it's\nx,y\n", json!({})));
    assert!(both.contains(r"--types 'a b=text,it'\''s=text'"), "{both}");
}

#[test]
fn a_declared_type_may_outlast_its_column() {
    assert!(after(&["id,v\n1,2\n"], "id\n1\n", json!({"types": {"V": "text"}})).is_ok());
    assert!(
        said(after(&["id,v\n1,2\n"], "id\n1\n", json!({"types": {"w": "text"}}))).contains("is no column")
    );
}

#[test]
fn a_column_keeps_its_decimal_mark_and_its_order_of_dates() {
    for (first, next, expected) in [
        (&["1,50", "2,25"][..], &["1,500", "2,250"][..], json!([1.5, 2.25])),
        (&["1,50", "2,25"], &["1,5", "2", "2,25"], json!([1.5, 2, 2.25])),
        (&["31/01/2024"], &["01/02/2024"], json!(["2024-02-01"])),
        (&["01/31/2024"], &["01/02/2024"], json!(["2024-01-02"])),
    ] {
        let chain = after(&[&with_cells(first), "id\n1\n"], &with_cells(next), json!({})).unwrap();
        assert_eq!(chain.column("v"), expected, "{first:?} then {next:?}");
    }
    let options = json!({"validFrom": "v"});
    let dated = ["01/31/2024", "2024-01-01", "01/02/2024"].iter().fold(Chain::default(), |last, day| {
        try_read_after(&last, Format::Csv, with_cells(&[day]).as_bytes(), &options).unwrap()
    });
    assert_eq!(days(dated.nodes[0].times), "2024-01-02..");

    // These files speak against what was kept.
    for (first, next, flag) in [
        ("a;v\nx;1,5\n", "a,v\nx,1.500\n", "--decimal"),
        ("a;v\n1,5;1,5\n", "a;v\n1.5;1.500\n", "--decimal"),
        ("a,v\n31/01/2024,31/01/2024\n", "a,v\n01/31/2024,01/02/2024\n", "--date-order"),
    ] {
        let said = said(after(&[first], next, json!({})));
        assert!(said.contains("\"v\"") && said.contains(flag), "{said}");
    }
}

#[test]
fn a_column_of_lists_alone_is_not_taken_for_decimals() {
    let parts = ["\"v\"", "list", "--decimal comma", "--types v=text"];
    assert_refused(Format::Csv, with_cells(&["1,2", "3,10", "4,7"]), json!({}), &parts);
    let said = said(after(&[&with_cells(&["1", "3"])], &with_cells(&["1,2", "4,7"]), json!({})));
    assert!(parts.iter().all(|part| said.contains(part)), "{said}");
}

#[test]
fn numbers_that_come_to_look_like_versions_can_stay_numbers() {
    let (first, next) = (with_cells(&["4.50", "3.25"]), with_cells(&["4.50", "3.25", "4.5"]));
    assert!(said(after(&[&first], &next, json!({}))).contains("--types v=number"));
    let declared = after(&[&first], &next, json!({"types": {"v": "number"}})).unwrap();
    assert_eq!(declared.column("v"), json!([4.5, 3.25, 4.5]));
}
