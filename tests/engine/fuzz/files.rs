use std::io::Read;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use regex::Regex;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::ingest::formats::{self, Format, Options, Source};
use telha::json::canonicalize;
use telha::time;

use super::Tally;
use crate::long::rounds;
use crate::mutator::Mutator;

/// What a reader made of a file.
#[derive(Default)]
struct Reading {
    text: String,
    /// Each row's bytes, with its properties unless it was set aside.
    rows: Vec<(std::ops::Range<usize>, Option<Value>)>,
}

fn read(format: Format, bytes: &[u8], options: &Value) -> telha::Result<Reading> {
    let open = || Ok(Box::new(bytes) as Box<dyn Read>);
    let source =
        Source { name: "file", connector: "", open: &open, scratch_directory: &std::env::temp_dir() };
    let mut reading = Reading::default();
    let outcome = formats::read(
        &source,
        &Options::parse(format, options.to_string().as_bytes()).unwrap(),
        &mut |part| {
            let place =
                |span: u32| part.spans[span as usize].start as usize..part.spans[span as usize].end as usize;
            let parsed = |json: &[u8]| Some(serde_json::from_slice(json).unwrap());
            reading.rows.extend(
                part.nodes.iter().map(|node| (place(node.spans[0]), parsed(node.properties.json().0))),
            );
            reading.rows.extend(part.set_aside.iter().map(|row| (place(row.span), None)));
            reading.text += &part.text;
            Ok(())
        },
    );
    if let Err(error) = &outcome {
        assert!(matches!(error.reason(), Reason::InputInvalid | Reason::LimitExceeded), "{error}: {bytes:?}");
    }
    reading.rows.sort_by_key(|(place, _)| place.start);
    outcome.map(|()| reading)
}

const TABLES: [&str; 3] = [
    "x,y,z\n\"p,q\",\"say \"\"hi\"\"\",é\r\n\"two\nlines\",,w\n",
    "x, y ,z\r\"\",\"\"\"\",\"\r\n\"\n\nk,l,m",
    "1,\"2,5\",3 May 2024\n4,5.5,01/02/2024\n6,(7),2024-01-31 10:00\n",
];

#[test]
fn cells_are_those_of_the_csv_crate_and_no_row_goes_missing() {
    let cell = r#"(?:"(?:[^"]|"")*"|[^",\r\n]*)"#;
    let strict = Regex::new(&format!(r"\A{cell}(?:[,\r\n]{cell})*\z")).unwrap();
    let names = ["first", "second", "third"];
    let types = Value::from_iter(names.map(|name| (name, "text")));
    let options = json!({
        "columns": names, "types": types, "delimiter": ",", "shortRows": true, "multiline": true, "encoding": "utf-8"
    });
    let (mut mutator, mut tally) = (Mutator::new(5), Tally::default());
    for _ in 0..rounds(1_500, 50_000) {
        let text = format!("a,b,c\n{}", mutator.text(&TABLES));
        let outcome = tally.count(read(Format::Csv, text.as_bytes(), &options));
        if let Ok(reading) = &outcome {
            let mut left = text.clone().into_bytes();
            reading.rows.iter().for_each(|(place, _)| left[place.clone()].fill(b' '));
            let is_blank = String::from_utf8(left)
                .unwrap()
                .chars()
                .all(|left| left.is_whitespace() || ",\"".contains(left));
            assert!(reading.text == text && is_blank, "{text:?}");
        }
        if !strict.is_match(&text) {
            continue;
        }
        let mut theirs =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
        let rows = theirs
            .records()
            .map(|row| Vec::from_iter(row.unwrap().iter().map(|cell| cell.trim().to_owned())));
        let rows = rows.filter(|row| row.iter().any(|cell| !cell.is_empty())).map(|mut row| {
            let fits = row.iter().skip(3).all(String::is_empty);
            row.resize(3, String::new());
            fits.then_some(row)
        });
        let rows = Vec::from_iter(rows);
        let trimmed =
            |row: Value| names.map(|name| row[name].as_str().unwrap_or_default().trim().to_owned()).into();
        match outcome {
            Ok(reading) => assert_eq!(
                Vec::from_iter(reading.rows.into_iter().map(|(_, row)| row.map(trimmed))),
                rows,
                "{text:?}"
            ),
            // A file with too many rows of the wrong width is refused whole, and so is a binary one.
            Err(error) => {
                let has_controls = text.chars().any(|one| one.is_control() && !one.is_whitespace());
                let is_binary = has_controls && error.to_string().contains("binary");
                assert!(rows.contains(&None) || is_binary, "{error}: {text:?}");
            }
        }
    }
    tally.assert_mixed();
}

#[test]
fn a_json_file_gives_the_values_that_serde_json_reads() {
    let samples = [
        r#"[{"a": 1, "b": [1.5, {"c": "]\"}"}]}, {"a": null, "é": "\u00e9"} , {}]"#,
        "{\"a\": 1}\n{\"a\": \"x\\\\\"}\r\n\n{\"b\": {\"c\": [2]}}",
    ];
    let (mut mutator, mut tally) = (Mutator::new(6), Tally::default());
    for _ in 0..rounds(2_000, 100_000) {
        let text = mutator.text(&samples);
        let Ok(reading) = tally.count(read(Format::Json, text.as_bytes(), &json!({"encoding": "utf-8"})))
        else {
            continue;
        };
        assert_eq!(reading.text, text);
        for (place, row) in
            reading.rows.iter().filter_map(|(place, row)| Some((place.clone(), row.as_ref()?)))
        {
            let canonical = canonicalize(text[place].as_bytes(), "the row", usize::MAX).unwrap();
            assert_eq!(serde_json::from_slice::<Value>(&canonical).unwrap(), *row, "{text:?}");
        }
        if let Ok(Value::Array(rows)) = serde_json::from_str(&text) {
            assert_eq!(reading.rows.len(), rows.len(), "{text:?}");
        }
    }
    tally.assert_mixed();
}

#[test]
fn a_file_read_with_no_options_keeps_its_text_or_is_refused_as_input() {
    let files = TABLES.map(|rows| format!("Report\n\nid,name,day\n{rows}Total,9,\n"));
    let (mut mutator, mut tally) = (Mutator::new(7), Tally::default());
    for _ in 0..rounds(1_000, 50_000) {
        let (bytes, format) =
            (mutator.bytes(&files), *mutator.pick(&[Format::Csv, Format::Csv, Format::Text]));
        let Ok(reading) = tally.count(read(format, &bytes, &json!({}))) else { continue };
        assert!(reading.rows.iter().all(|(place, _)| reading.text.get(place.clone()).is_some()), "{bytes:?}");
        assert!(
            bytes.contains(&0) || str::from_utf8(&bytes).ok().is_none_or(|text| text == reading.text),
            "{bytes:?}"
        );
    }
    tally.assert_mixed();
}

/// How people spell dates, and how the calendar library writes each in ISO 8601.
const SPELLINGS: [(&str, &str); 9] = [
    ("%Y-%m-%d", "%F"),
    ("%d/%m/%Y", "%F"),
    ("%-d.%-m.%Y", "%F"),
    ("%Y%m%d", "%F"),
    ("%b %-d, %Y", "%F"),
    ("%A, %-d %B %Y %H:%M", "%FT%H:%M:00"),
    ("%d-%b-%Y %-I:%M:%S %p", "%FT%T"),
    ("%FT%T%.f", "%FT%T%.f"),
    ("%FT%T+00:00", "%FT%TZ"),
];

/// What a date column makes of each cell.
fn dates(cells: &[String]) -> Vec<Option<String>> {
    let file = String::from_iter(cells.iter().map(|cell| format!("x,\"{}\"\n", cell.replace('"', "\"\""))));
    let options = json!({"columns": ["k", "d"], "types": {"d": "date"}, "dateOrder": "dmy", "delimiter": ",", "encoding": "utf-8"});
    let rows = read(Format::Csv, file.as_bytes(), &options).unwrap().rows;
    assert_eq!(rows.len(), cells.len());
    rows.into_iter().map(|(_, row)| Some(row?["d"].as_str()?.to_owned())).collect()
}

#[test]
fn dates_are_read_as_the_calendar_library_writes_and_reads_them() {
    let (mut mutator, mut tally) = (Mutator::new(8), Tally::default());
    for _ in 0..rounds(5, 500) {
        let spell = |(spelling, iso): (&str, &str)| {
            let micros = mutator.random.i64(-11_000_000_000_000_000..13_000_000_000_000_000);
            let time = Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(micros).unwrap());
            (time.strftime(spelling).to_string(), Some(time.strftime(iso).to_string()))
        };
        let (spelled, expected): (Vec<_>, Vec<_>) =
            SPELLINGS.into_iter().cycle().take(200).map(spell).unzip();
        assert_eq!(dates(&spelled), expected);

        let is_binary = |letter: char| letter.is_ascii_control() && !letter.is_whitespace();
        let damaged = Vec::from_iter((0..1_000).map(|_| mutator.text(&spelled).replace(is_binary, "")));
        for (text, date) in damaged.iter().zip(dates(&damaged)) {
            if let (Ok(micros), Ok(theirs)) = (time::parse_text(text), text.parse::<jiff::Timestamp>()) {
                assert_eq!(i128::from(micros), theirs.as_nanosecond().div_euclid(1_000), "{text:?}");
                assert_eq!(time::parse_text(&time::format_micros(micros)).unwrap(), micros);
            }
            let Ok(date) = tally.count(date.ok_or(())) else { continue };
            let ours: DateTime =
                date.trim_end_matches('Z').parse().unwrap_or_else(|_| panic!("{text:?} gave {date}"));
            let in_utc = text.parse().map(|time| Offset::UTC.to_datetime(time));
            match in_utc.or_else(|_| text.parse()) {
                Ok(theirs) => assert_eq!(ours, theirs, "{text:?}"),
                // With no offset to move it, nothing is made up.
                Err(_) if !date.ends_with('Z') => {
                    let parts = [format!("{:02}", ours.year() % 100), ours.day().to_string()];
                    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} gave {date}");
                }
                Err(_) => {}
            }
        }
    }
    tally.assert_mixed();
}
