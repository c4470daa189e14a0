use std::cmp::Ordering;

use regex::bytes::{Captures, Regex};
use serde_json::{Value, json};
use telha::json::{Bytes, Json, Kind, Properties, canonicalize};

use super::Tally;
use crate::decimal::Decimal;
use crate::long::rounds;
use crate::mutator::Mutator;

const SAMPLES: [&str; 5] = [
    r#"{"b": [1, -2.5e3, {"z": null, "\u0061": true}], "\n": "\u00e9\/\\", "A": {}, "": [], "a\"": "]}"}"#,
    r#"{"n": 18446744073709551615, "m": -9223372036854775808, "x": 1e30, "y": 18446744073709551616.0, "s": "\"9"}"#,
    r#"{"a": {"b": {"c": [[], [[1]], "😀\ud83d\ude00"]}, "c": 0.1}, "b": {"a": false}, "c": -0}"#,
    r#"[0, 0.0, 9007199254740993, 9007199254740992.0, "", "a", "a\u0000", {"a": 1}, {"a": 1, "b": 2}, [1], null]"#,
    r#"{"a":1,"b":2,"c":{"a":null,"b":"é"},"d":5e-324,"e":-0.00001234567890123456789012345678901234567}"#,
];

/// Reads canonical text through the view that filters use.
fn rebuilt(json: Json<'_>) -> Value {
    match json.kind() {
        Kind::Object => {
            json.named_members().map(|(name, value)| (name.into_owned(), rebuilt(value))).collect()
        }
        Kind::Array => json.elements().map(rebuilt).collect(),
        Kind::String => json.as_str().unwrap().into(),
        _ => serde_json::from_slice(json.0).unwrap(),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn cannot_be_kept(number: &[u8]) -> bool {
    let text = str::from_utf8(number).unwrap();
    let mantissa = text.split(['e', 'E']).next().unwrap().replace(['-', '.'], "");
    let digits = if text.contains(['.', 'e', 'E']) { mantissa.trim_matches('0') } else { &mantissa };
    let double: f64 = text.parse().unwrap();
    digits.len() > 38 || double.is_infinite() || double == 0.0 && !mantissa.trim_matches('0').is_empty()
}

#[test]
fn canonical_text_is_what_serde_json_reads_and_writes() {
    let strings = Regex::new(r#""(?:[^"\\]|\\.)*""#).unwrap();
    let numbers = Regex::new("-?[0-9][-+.eE0-9]*").unwrap();
    let scalars = Regex::new(&format!("{strings}|({numbers})")).unwrap();
    let (mut mutator, mut tally) = (Mutator::new(3), Tally::default());
    for _ in 0..rounds(10_000, 400_000) {
        let text = mutator.bytes(&SAMPLES);
        let (ours, shown) =
            (tally.count(canonicalize(&text, "it", usize::MAX)), String::from_utf8_lossy(&text));
        let Ok(value) = serde_json::from_slice::<Value>(&text) else {
            assert!(ours.is_err(), "{shown}");
            continue;
        };
        // What serde_json lets through by losing something.
        let (theirs, bare) = (value.to_string().into_bytes(), strings.replace_all(&text, &b" "[..]));
        let colons = |bare: &[u8]| bare.iter().filter(|byte| **byte == b':').count();
        let repeats_a_key = colons(&bare) > colons(&strings.replace_all(&theirs, &b" "[..]));
        let loses_digits = numbers.find_iter(&bare).any(|number| cannot_be_kept(number.as_bytes()));
        assert_eq!(ours.is_err(), repeats_a_key || loses_digits || depth(&value) > 64, "{shown}");
        let Ok(ours) = ours else { continue };
        // Numbers may be spelled anew, and nothing else may.
        let exact = |text: &[u8]| {
            let value = |found: &Captures<'_>| match found.get(1) {
                Some(number) => {
                    format!("{:?}", Decimal::of(str::from_utf8(number.as_bytes()).unwrap())).into()
                }
                None => found[0].to_vec(),
            };
            scalars.replace_all(text, value).into_owned()
        };
        assert!(exact(&ours) == exact(&theirs), "{shown}");
        assert!(rebuilt(Json(&ours)).to_string().as_bytes() == ours, "{shown}");
        assert!(canonicalize(&ours, "it", ours.len()).unwrap() == ours, "{shown}");
    }
    tally.assert_mixed();
}

/// RFC 7396.
fn merged(target: &Value, patch: &Value) -> Value {
    let Value::Object(changes) = patch else { return patch.clone() };
    let mut members = target.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        let old = members.remove(key).unwrap_or_default();
        members.extend((!change.is_null()).then(|| (key.clone(), merged(&old, change))));
    }
    members.into()
}

#[test]
fn patches_and_order_agree_with_plain_definitions() {
    let samples = SAMPLES.map(|text| serde_json::from_str::<Value>(text).unwrap());
    let mut mutator = Mutator::new(4);
    for _ in 0..rounds(3_000, 100_000) {
        let values = [(); 2].map(|()| json!({"p": mutator.json(&samples)}));
        let [left, right] = values
            .each_ref()
            .map(|value| Properties::parse(value.to_string().as_bytes(), Bytes::Plain).unwrap());
        assert_eq!(
            rebuilt(left.patched(&right).unwrap().json()),
            merged(&rebuilt(left.json()), &rebuilt(right.json())),
            "{values:?}"
        );

        let (left, right) = (left.json(), right.json());
        let order = left.sort_key().cmp(&right.sort_key());
        assert_eq!(
            (left.compare(right), left.equals(right)),
            (order, order == Ordering::Equal),
            "{values:?}"
        );
        assert!(values[0] != values[1] || order == Ordering::Equal, "{values:?}");
    }
}
