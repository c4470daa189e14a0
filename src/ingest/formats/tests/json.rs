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
        ("{}\n{\"a\":\nnan}", "line 3"),
        ("{\n\"a\": NaN,\n\"b\": [\n{\"c\": 1}\n}", "line 5"),
        ("{\"rows\": [\n{\"a\": 1},\n{\"a\": 2},\n", "line 4"),
        ("{\"a\": 1,}", "line 1"),
        ("[{\"a\": 1NaN}]", "line 1"),
        ("// rows\n[]", "line 1"),
        ("// rows\n{\"results\": [{}]}", "line 1"),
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

#[test]
fn rows_are_found_under_the_one_key_that_has_a_list_of_objects() {
    let rows = r#"[{"id": 1, "tags": [{"a": 1}]},
{"id": 2}]"#;
    let plain = read_json(rows, json!({"key": "id"}));
    for (envelope, path) in [
        (r#"{"count": 2, "results": ROWS}"#, "results"),
        (
            r#"{"errors": [], "data": {"ids": [1, 2], "page.items": ROWS}, "next": NaN}"#,
            r"data.page\\\\.items",
        ),
    ] {
        let text = envelope.replace("ROWS", rows);
        let chain = read_json(&text, json!({"key": "id"}));
        assert_eq!((chain.records(), &chain.places, &chain.text), (plain.records(), &plain.places, &text));
        assert!(chain.notes.contains(path), "{}", chain.notes);
        assert_eq!(read_json(&text, json!({"rows": "."})).nodes.len(), 1);
    }
    assert_eq!(read_json(r#"{"count": 0, "results": []}"#, json!({})).rows(), json!([]));
    for (record, options) in [
        (r#"{"id": 1, "tags": [], "sizes": [1, 2]}"#, json!({})),
        (r#"{"order": 1, "items": [{"sku": 1}, {"sku": 2}]}"#, json!({"key": "order"})),
    ] {
        assert_eq!(read_json(record, options).rows()[0], serde_json::from_str::<Value>(record).unwrap());
    }
    let one_line = Options::parse(Format::Json, b"").unwrap().following(Some("jsonl"), b"").unwrap();
    assert_eq!(read_chain("", br#"{"items": [{}, {}]}"#, one_line).unwrap().nodes.len(), 1);
}

#[test]
fn a_path_says_which_list_has_the_rows() {
    let text = r#"{"users": [{"id": 1}], "data": {"teams": [{"id": 2}, {"id": 3}]}}"#;
    assert_refused(Format::Json, text, json!({}), &["--rows", r#""users", "data.teams""#]);
    assert_refused(Format::Json, text, json!({"rows": "teams"}), &["\"teams\"", "\"data.teams\""]);
    for path in ["data.teams", ".data.teams[]", "$.data.teams[*]"] {
        assert_eq!(read_json(text, json!({"rows": path})).column("id"), json!([2, 3]));
    }
    for (text, path) in [
        ("{\"r\": [{\"id\": 1}]}\n{\"r\": null}\n{\"r\": [{\"id\": 2}]}", "r"),
        (r#"[{"r": [{"id": 1}]}, {}, {"r": [{"id": 2}]}]"#, "r"),
        ("{\"r\": {\"id\": 1}}\n{\"r\": {\"id\": 2}}", "r"),
        (r#"[{"page": 1}, [{"id": 1}, {"id": 2}]]"#, "1"),
    ] {
        assert_eq!(read_json(text, json!({"rows": path})).column("id"), json!([1, 2]), "{text}");
    }
    assert_refused(Format::Json, "{\"r\": []}\n{\"error\": 1}", json!({"rows": "r"}), &["line 2"]);
    assert_refused(Format::Csv, "a\n1\n", json!({"rows": "r"}), &["does not apply"]);
}

#[test]
fn the_next_release_has_its_rows_where_the_last_one_did() {
    let after = |first: &str, next: &str| {
        try_read_after(&read_json(first, json!({})), Format::Json, next.as_bytes(), &json!({}))
    };
    let users = r#"{"users": [{"id": 1}]}"#;
    assert_eq!(after(users, r#"{"users": [], "warnings": [{}]}"#).unwrap().nodes.len(), 0);
    assert_eq!(after(users, r#"[{"id": 1}, {"id": 2}]"#).unwrap().nodes.len(), 2);
    assert!(said(after(users, r#"{"errors": [{"code": 429}]}"#)).contains("under \"users\""));
    assert!(said(after(r#"{"id": 1, "tags": []}"#, r#"{"id": 1, "tags": [{}]}"#)).contains("--rows ."));
}

#[test]
fn an_envelope_may_be_larger_than_a_row() {
    let list = format!("[{}{{}}]", format!("{{\"a\": \"{}\"}},", "x".repeat(100_000)).repeat(90));
    let text = format!(r#"{{"other": {{"all": {list}}}, "rows": {list}}}"#);
    let chain = read_json(&text, json!({"rows": "rows"}));
    assert!(chain.nodes.len() == 91 && chain.text == text);
    assert_refused(Format::Json, &text, json!({}), &[r#""other.all", "rows""#]);
    assert_refused(Format::Json, "{\"a\":".repeat(100_000), json!({}), &["nesting"]);
}

#[test]
fn flags_name_nested_fields() {
    let text = r#"[{"user": {"ID": 7, "a.b": {"team": "x"}}, "meta": {"at": "2024-01-31", "by": 1}, "p.q": 1, "p": {"q": 2}}]"#;
    let options =
        json!({"key": ["user.id", "p.q"], "validFrom": "meta.at", "links": [r"IN=Team:user.a\.b.team"]});
    let chain = read_json(text, options);
    assert_eq!(
        (chain.ids(), chain.edges[0].to),
        (vec![Id::named("staff/7/1")], End::Id(Id::named("Team/x")))
    );
    assert_eq!(
        (days(chain.nodes[0].times), chain.column("meta")),
        ("2024-01-31..".into(), json!([{"by": 1}]))
    );
    assert_refused(Format::Json, text, json!({"key": "user.name"}), &["--key", "\"user.ID\""]);
}

#[test]
fn what_python_writes_for_no_number_is_null() {
    let row = r#"{"a": NaN, "b": [Infinity,-Infinity], "NaN": "NaN \" NaN", "c": -1}"#;
    let expected = json!([{"a": null, "b": [null, null], "NaN": "NaN \" NaN", "c": -1}]);
    // Moves each word over the places where the text is cut for a first try, and the window's edge.
    for shift in (180..260).chain(256 * 1024 - 80..256 * 1024) {
        let row = row.replacen(' ', &" ".repeat(shift), 1);
        let chain = read_json(&format!("[{row}]"), json!({}));
        assert_eq!((chain.rows(), &chain.places[0].1), (expected.clone(), &row));
    }
}

#[test]
fn a_broken_line_is_set_aside_alone() {
    for broken in [
        r#"{"id": 2, "a": "cut"#,
        r#"{"id": 2, "a":"#,
        r#"{"id": 2, "a": NaN, "b": ["#,
        r#"{"id": 2, "a": {"b": 1},}"#,
        r#"{"id": 2} and more"#,
        r#"{"id": 2, 'a': 1}"#,
    ] {
        let sound = [r#"{"id": 1}"#, r#"{"id": 3}"#];
        for (place, line_end) in [(0, "\n"), (1, "\r\n"), (2, "\n")] {
            let mut lines = sound.to_vec();
            lines.insert(place, broken);
            let chain = read_json(&lines.join(line_end), json!({"key": "id"}));
            assert_eq!((chain.column("id"), chain.text.as_str()), (json!([1, 3]), &*lines.join(line_end)));
            let [(line, reason, spared)] = &chain.set_aside[..] else { panic!("{:?}", chain.set_aside) };
            assert_eq!((*line, &spared[..]), (place as u64 + 1, &[Id::named("staff/2")][..]), "{broken}");
            assert!(reason.contains("not valid JSON"), "{reason}");
        }
    }
    let chain =
        read_json("2024-01-31 started\n{\"a\": 1}{\"a\": 2}\n{}\n{}\n\"a\": {\"b\": 1}}\n{}\n", json!({}));
    assert_eq!((chain.nodes.len(), chain.set_aside.len()), (5, 2));
}

#[test]
fn a_broken_line_is_known_by_a_key_after_its_fault() {
    for (broken, key, is_known) in [
        (r#"{"n":"SECRET,"id":1}"#, "id", true),
        (r#"{"n":'a', "ID" : "1", "m":"cut"#, "id", true),
        (r#"{"n":"a,"boss":{"id":2},"id":1}"#, "id", true),
        (r#"{"n":"a,"user":{"id":1}}"#, "user.id", true),
        (r#"{"user":{"n":"a,"id":1},"id":2}"#, "user.id", true),
        (r#"{"n":"a,"boss":{"id":2}}"#, "id", false),
        (r#"{"boss":{"id":2,"n":"cut"#, "id", false),
    ] {
        let chain =
            read_json(&format!("{{\"id\":3,\"user\":{{\"id\":3}}}}\n{broken}\n"), json!({"key": key}));
        assert_eq!(chain.set_aside[0].2, Vec::from_iter(is_known.then(|| Id::named("staff/1"))), "{broken}");
    }
}

#[test]
fn one_whole_line_is_enough_in_a_file_named_as_lines() {
    let options = Options::parse(Format::Json, b"").unwrap().following(Some("jsonl"), b"").unwrap();
    let chain = read_chain("", b"{\"id\":1,\"x\":1}\n{\"id\":2,\"x\":\n{\"id\":3,\"x", options).unwrap();
    assert_eq!((chain.column("id"), chain.set_aside.len()), (json!([1]), 2));
}

#[test]
fn an_object_that_may_or_may_not_be_a_reply_is_refused() {
    let (person, order) =
        (r#"{"name":"Ana","age":3,"items":[]}"#, r#"{"id":7,"total":5,"lines":[{"id":1},{"id":2}]}"#);
    for (text, options, path) in [
        (r#"{"errors":[{"msg":"rate limit"}],"results":[]}"#, json!({}), "\"results\""),
        (r#"{"errors":[{"msg":"rate limit"}],"data":null}"#, json!({}), "\"errors\""),
        (person, json!({}), "\"items\""),
        (order, json!({"key": "id"}), "\"lines\""),
    ] {
        assert_refused(Format::Json, text, options, &[path, "--rows ."]);
    }
    assert_eq!(read_json(person, json!({"key": "name"})).column("age"), json!([3]));
    assert_eq!(read_json(order, json!({"key": "id", "rows": "."})).column("id"), json!([7]));
    assert_eq!(read_json(order, json!({"key": "id", "rows": "lines"})).column("id"), json!([1, 2]));
    assert_eq!(read_json(r#"{"data":{"items":[],"nextPage":null}}"#, json!({})).rows(), json!([]));
}
