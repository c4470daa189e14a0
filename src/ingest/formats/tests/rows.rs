use super::*;

#[test]
fn a_key_names_the_record() {
    let chain =
        csv("a,b\nx/y,5%\nx,y/5%\n,1\nx/y,5%\n", json!({"key": ["a", "b"], "properties": {"owner": "ana"}}));
    assert_eq!(chain.ids(), ["staff/x%2Fy/5%25", "staff/x/y%2F5%25"].map(Id::named));
    assert_eq!(chain.rows()[0], json!({"a": "x/y", "b": "5%", "owner": "ana"}));
    assert_eq!(chain.places[1], (3, "x,y/5%".to_owned()));
    let reasons = chain.reasons();
    assert!(
        reasons[0].starts_with("4: the key column") && reasons[1].starts_with("5: an earlier row"),
        "{reasons:?}"
    );
    assert_eq!(
        csv("a\n1.1\n1.10\n", json!({"key": "a", "label": "S"})).ids(),
        ["S/1.1", "S/1.10"].map(Id::named)
    );
}

#[test]
fn dated_rows_are_versions_and_a_bad_date_keeps_its_ids() {
    let text = "id,boss,from,to\n1,,2020-01-01,2021-01-01\n1,,2021-01-01,\n2,1,soon,\n3,,2021-01-01,2020-01-01\n4,,,\n4,,,\n";
    let options = json!({"key": "id", "validFrom": "from", "validTo": "to", "links": ["BOSS=staff:boss"]});
    let chain = csv(text, options);
    assert_eq!(chain.rows(), json!([{"id": 1}, {"id": 1}, {"id": 4}]));
    let spans: Vec<_> = chain.nodes.iter().map(|node| days(node.times)).collect();
    assert_eq!(spans, ["2020-01-01..2021-01-01", "2021-01-01..", ".."]);
    let [one, two, three] = ["staff/1", "staff/2", "staff/3"].map(Id::named);
    let kept: Vec<_> = chain.set_aside.into_iter().map(|(line, _, ids)| (line, ids)).collect();
    assert_eq!(kept, [(4, vec![Id::of_link("BOSS", two, one), two]), (5, vec![three]), (7, vec![])]);
}

#[test]
fn a_constant_date_does_not_make_a_repeat_a_version() {
    let chain = csv("id\n1\n1\n", json!({"key": "id", "validFrom": "1969-12-31"}));
    assert_eq!((days(chain.nodes[0].times), chain.set_aside.len()), ("1969-12-31..".to_owned(), 1));
    assert_refused(Format::Csv, "id\n1\n", json!({"validFrom": "01/02/2024"}), &["--date-order"]);
}

#[test]
fn unkeyed_rows_keep_their_ids_when_others_change() {
    let before = csv("a,b,c\nx,1.50,1 May 2020\nx,1.50,1 May 2020\ny,2,2 May 2020\n", json!({})).ids();
    assert_ne!(before[0], before[1]);
    let edited = "c,b,a,new\nsoon,n/a,z,\n2 May 2020,2,y,\n1 May 2020,1.50,x,\n1 May 2020,1.50,x,\n";
    let after = csv(edited, json!({"properties": {"owner": "bo"}})).ids();
    assert_eq!(after[1..], [before[2], before[0], before[1]]);
}

#[test]
fn a_link_ends_when_a_later_version_of_its_row_begins() {
    let text = "id,team,from,to\n1,a,2020-01-01,\n1,b,2022-01-01,2023-01-01\n1,,2024-01-01,\n";
    let chain =
        csv(text, json!({"key": "id", "validFrom": "from", "validTo": "to", "links": ["IN=Team:team"]}));
    let links: Vec<_> = chain.edges.iter().map(|edge| (edge.to, days(edge.times))).collect();
    let expected =
        [("a", "2020-01-01..2022-01-01"), ("a", "2023-01-01..2024-01-01"), ("b", "2022-01-01..2023-01-01")];
    assert_eq!(
        links,
        expected.map(|(team, span)| (End::Id(Id::named(&format!("Team/{team}"))), span.to_owned()))
    );
}

#[test]
fn rows_can_be_relationships() {
    let relationship = json!({"type": "ROUTE", "from": "Airport:src", "to": "Airport:dst"});
    let chain = csv("src,dst\n1,2\n1,2\n\\N,2\n", json!({"relationship": relationship, "null": "\\N"}));
    let ends = ["Airport/1", "Airport/2"].map(|name| End::Id(Id::named(name)));
    assert!(chain.nodes.is_empty() && chain.edges.iter().all(|edge| [edge.from, edge.to] == ends));
    assert_ne!(chain.edges[0].id, chain.edges[1].id);
    assert_eq!(chain.reasons(), [r#"4: the from column "src" is empty"#]);
}

#[test]
fn a_doubtful_column_of_times_can_be_one_question() {
    let options = json!({"validFrom": "day", "clarify": true, "ask": ["ana"]});
    let chain = csv("n,day\n1,05/05/2024\n2,01/02/2024\n", options);
    assert_eq!(days(chain.nodes[1].times), "2024-02-01..");
    let [question] = &chain.ambiguities[..] else { panic!("not one question") };
    assert_eq!((&question.nodes[..], &question.ranking[..]), (&[1][..], &["ana".to_owned()][..]));
    let starts: Vec<_> =
        question.options.iter().map(|choice| choice.valid_times[0].start.to_string()).collect();
    assert_eq!(starts, ["2024-02-01T00:00:00Z", "2024-01-02T00:00:00Z"]);
}

#[test]
fn links_are_asked_about_only_where_an_answer_can_move_them() {
    let options = json!({"key": "n", "validFrom": "day", "clarify": true, "links": ["IN=Team:team"]});
    let text = "n,day,team\n1,01/02/2024,a\n";
    let chain = csv(text, options.clone());
    assert_eq!((chain.ambiguities.len(), chain.edges[0].times), (1, chain.nodes[0].times));
    assert_refused(Format::Csv, format!("{text}1,03/04/2024,b\n"), options, &["\"1\"", "--date-order"]);
}

#[test]
fn a_wrong_option_is_pointed_at() {
    for (format, options, pointer) in [
        (Format::Csv, json!({"keys": "id"}), "/keys"),
        (Format::Csv, json!({"links": ["Team:team"]}), "/links/0"),
        (Format::Csv, json!({"types": {"a": "money"}}), "/types/a"),
        (Format::Csv, json!({"relationship": {"type": "T", "from": "A:a"}}), "/relationship/to"),
        (Format::Json, json!({"delimiter": ";"}), "/delimiter"),
        (Format::Text, json!({"validFrom": "hired"}), "/validFrom"),
    ] {
        let error = Options::parse(format, options.to_string().as_bytes()).unwrap_err();
        assert_eq!(error.details().pointer.as_deref(), Some(pointer));
    }
}

#[test]
fn sources_of_one_name_from_two_connectors_share_no_unkeyed_row() {
    for (format, text) in [(Format::Csv, "n\n1\n"), (Format::Json, r#"{"n":1}"#), (Format::Text, "Hello.")] {
        let first_id =
            |connector| try_read_from(connector, format, text.as_bytes(), &json!({})).unwrap().ids()[0];
        assert_eq!(first_id("north"), first_id("north"));
        assert_ne!(first_id("north"), first_id("south"));
        assert_ne!(first_id("north"), first_id(""));
    }
}
