use super::*;

fn read_json(text: &str, options: Value) -> Chain {
    try_read(Format::Json, text.as_bytes(), &options).unwrap()
}

#[test]
fn an_array_and_lines_give_the_same_records() {
    let rows =
        [r#"{"id": 1, "Day": "21/05/2021", "x": null}"#, r#"{"day": "03/02/2020", "id": 2.0, "x": ["007"]}"#];
    let options = json!({"key": "id", "validFrom": "day", "properties": {"owner": "ana"}});
    let array = read_json(&format!("[\r\n{},\r\n{}]", rows[0], rows[1]), options.clone());
    assert_eq!(
        array.rows(),
        json!([{"id": 1, "owner": "ana", "x": null}, {"id": 2.0, "owner": "ana", "x": ["007"]}])
    );
    assert_eq!(array.ids(), ["staff/1", "staff/2"].map(Id::named));
    assert_eq!(days(array.nodes[1].times), "2020-02-03..");
    assert_eq!(array.places, [(2, rows[0].to_owned()), (3, rows[1].to_owned())]);
    assert_eq!(read_json(&rows.join("\n\n"), options).records(), array.records());
    assert_eq!(
        read_json("{\n\"a\": {\"$bytes\": \"AQ==\"}}", json!({})).rows(),
        json!([{"a": {"$bytes": "AQ=="}}])
    );
}

#[test]
fn an_unusable_row_is_set_aside() {
    let chain = read_json("[7,\n{\"id\":1,\"a\":1,\"a\":2},\n{\"id\":[2]},\n{}]", json!({"key": "id"}));
    let reasons = chain.reasons();
    let expected = ["not an object", "\"a\" is repeated", "more than one value", "is empty"];
    assert!(
        reasons.len() == 4 && reasons.iter().zip(expected).all(|(reason, part)| reason.contains(part)),
        "{reasons:?}"
    );
    assert_eq!(chain.set_aside[1].2, [Id::named("staff/1")]);
}

#[test]
fn broken_json_is_refused_by_line() {
    for (text, expected) in [
        ("[{},\n{},\n]", "line 3"),
        ("[{}\n{}]", "line 2"),
        ("[{},\n{}", "line 2"),
        ("{}\n{\"a\":\nNaN}", "line 3"),
        ("// rows\n[]", "line 1"),
        (" ", "empty"),
    ] {
        assert_refused(Format::Json, text, json!({}), &[expected]);
    }
    assert_refused(Format::Json, r#"{"until": 1}"#, json!({"validTo": "end"}), &["--valid-to", "\"until\""]);
}

#[test]
fn a_value_may_straddle_the_window_anywhere() {
    let row = r#"{"a":-1.5e+3,"é":true}"#;
    for shift in 0..=row.len() + 8 {
        let chain = read_json(&format!("[{}{row},-1.5e+3]", " ".repeat(256 * 1024 - 1 - shift)), json!({}));
        assert_eq!((chain.rows(), chain.set_aside.len()), (json!([{"a": -1500.0, "é": true}]), 1));
    }
}
