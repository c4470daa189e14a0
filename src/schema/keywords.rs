//! The keywords of JSON Schema that compare values. They replace the validator's own, which see numbers as doubles, so
//! that a policy and a filter agree on what is equal and what is greater.

use std::cmp::Ordering;

use foldhash::HashSet;
use jsonschema::json::{JsonText, Node};
use jsonschema::{JsonType, JsonTypeSet, Keyword, ValidationError};
use num_bigint::BigInt;
use serde_json::{Map, Value};

use crate::json::{Json, Number, scaled};

/// An `enum` with more values than this is not spelled out in a refusal.
const MOST_VALUES_NAMED: usize = 3;

pub const KEYWORDS: [&str; 9] = [
    "type",
    "const",
    "enum",
    "uniqueItems",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
];

type Instance<'a> = <JsonText as jsonschema::json::Json>::Node<'a>;

pub struct Rule {
    test: Test,
    /// What is wrong with a value that fails, to follow its name.
    fault: String,
}

enum Test {
    Nothing,
    Type {
        types: JsonTypeSet,
        is_draft_4: bool,
    },
    /// Most lists are of strings, and most values are found among those without a sort key.
    OneOf {
        strings: HashSet<String>,
        sort_keys: HashSet<Vec<u8>>,
    },
    Unique,
    Bound {
        limit: String,
        wrong_side: Ordering,
        is_exclusive: bool,
    },
    MultipleOf(Number),
}

impl Rule {
    /// `schema` holds the keyword, and has been checked against its metaschema.
    pub fn new(keyword: &str, operand: &Value, schema: &Map<String, Value>, is_draft_4: bool) -> Self {
        let listed = operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice);
        let (test, fault) = match (keyword, operand) {
            ("type", _) => {
                let names = listed.iter().filter_map(|name| name.as_str()?.parse().ok());
                let types = names.fold(JsonTypeSet::empty(), JsonTypeSet::insert);
                let noun = if listed.len() == 1 { "type" } else { "types" };
                (Test::Type { types, is_draft_4 }, format!("is not of {noun} {}", joined(listed, ", ")))
            }
            ("const", _) if !is_draft_4 => {
                (one_of(std::slice::from_ref(operand)), format!("is not {operand}"))
            }
            ("enum", _) => {
                let (named, others) = listed.split_at(listed.len().min(MOST_VALUES_NAMED));
                let more =
                    if others.is_empty() { String::new() } else { format!(", or {} more", others.len()) };
                (one_of(listed), format!("is not one of {}{more}", joined(named, ", ")))
            }
            ("uniqueItems", Value::Bool(true)) => (Test::Unique, "has non-unique elements".into()),
            ("multipleOf", Value::Number(divisor)) => {
                let test = Number::parse(divisor.as_str().as_bytes()).map_or(Test::Nothing, Test::MultipleOf);
                (test, format!("is not a multiple of {divisor}"))
            }
            ("minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum", Value::Number(limit)) => {
                let (wrong_side, words, bound, flag) = match keyword.ends_with("inimum") {
                    true => (Ordering::Less, "less than", "minimum", "exclusiveMinimum"),
                    false => (Ordering::Greater, "greater than", "maximum", "exclusiveMaximum"),
                };
                // Draft 4 makes a bound exclusive with a flag beside it.
                let is_exclusive = keyword == flag || schema.get(flag) == Some(&Value::Bool(true));
                let or_equal = if is_exclusive { " or equal to" } else { "" };
                let fault = format!("is {words}{or_equal} the {bound} of {limit}");
                (Test::Bound { limit: limit.to_string(), wrong_side, is_exclusive }, fault)
            }
            _ => (Test::Nothing, String::new()),
        };
        Self { test, fault }
    }
}

impl<'a> Keyword<'a, JsonText> for Rule {
    fn validate(&self, instance: Instance<'a>) -> Result<(), ValidationError<'a>> {
        if self.is_valid(instance) { Ok(()) } else { Err(ValidationError::custom(&self.fault)) }
    }

    fn is_valid(&self, instance: Instance<'a>) -> bool {
        let number = || Number::parse(instance.as_number()?.as_str().as_bytes()).ok();
        match &self.test {
            Test::Nothing => true,
            Test::Type { types, is_draft_4 } => {
                let is_integer = |number| match number {
                    Number::Integer(_) => true,
                    Number::Decimal { .. } => !is_draft_4 && is_multiple(number, Number::Integer(1)),
                };
                types.contains(instance.json_type())
                    || types.contains(JsonType::Integer) && number().is_some_and(is_integer)
            }
            Test::OneOf { strings, sort_keys } => {
                instance.as_string().is_some_and(|text| strings.contains(&*text))
                    || sort_keys.contains(&sort_key(&instance.to_value()))
            }
            Test::Unique => {
                let (array, mut seen) =
                    (instance.as_array().map(|_| instance.to_value()), HashSet::default());
                let elements = array.as_deref().and_then(Value::as_array);
                elements.into_iter().flatten().all(|element| seen.insert(sort_key(element)))
            }
            Test::Bound { limit, wrong_side, is_exclusive } => instance.as_number().is_none_or(|number| {
                let order = Json(number.as_str().as_bytes()).compare(Json(limit.as_bytes()));
                order != *wrong_side && !(*is_exclusive && order.is_eq())
            }),
            Test::MultipleOf(divisor) => number().is_none_or(|number| is_multiple(number, *divisor)),
        }
    }
}

fn one_of(values: &[Value]) -> Test {
    let strings = values.iter().filter_map(Value::as_str).map(str::to_owned).collect();
    Test::OneOf { strings, sort_keys: values.iter().map(sort_key).collect() }
}

/// The value was read from canonical text, and so is written as that again.
fn sort_key(value: &Value) -> Vec<u8> {
    Json(value.to_string().as_bytes()).sort_key()
}

fn joined(values: &[Value], separator: &str) -> String {
    Vec::from_iter(values.iter().map(Value::to_string)).join(separator)
}

fn is_multiple(number: Number, divisor: Number) -> bool {
    let least = number.parts().1.min(divisor.parts().1);
    let aligned =
        [number, divisor].map(Number::parts).map(|(coefficient, exponent)| (coefficient, exponent - least));
    match aligned.map(|(coefficient, places)| scaled(coefficient, places)) {
        [_, Some(0)] => false,
        [Some(number), Some(divisor)] => number % divisor == 0,
        _ => {
            let [number, divisor] = aligned
                .map(|(coefficient, places)| coefficient * BigInt::from(10).pow(places.unsigned_abs()));
            divisor != BigInt::ZERO && number % divisor == BigInt::ZERO
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::json::{Bytes, Properties};
    use crate::schema::Policy;

    fn fault(schema: &str, value: &str) -> Option<String> {
        // As if it had been stored before keywords were checked against their draft.
        let policy = Policy { schema_json: schema.into(), ..Policy::new("A".into(), b"{}", None).unwrap() };
        let properties = Properties::parse(format!(r#"{{"a":{value}}}"#).as_bytes(), Bytes::Plain).unwrap();
        let refusal = policy.compile().unwrap().check(properties.json()).err()?;
        Some(refusal.details().message.split(" (").next().unwrap().to_owned())
    }

    #[test]
    fn a_policy_compares_as_a_filter_does() {
        for (keywords, good, bad, why) in [
            (r#""maximum":1"#, "1.0", "1.000000000000000001", "is greater than the maximum of 1"),
            (r#""minimum":0.1"#, r#""text""#, "0.099999999999999999999", "is less than the minimum of 0.1"),
            (
                r#""exclusiveMinimum":1234567890123456.78"#,
                "1234567890123456.79",
                "1234567890123456.78",
                "is less than or equal to the minimum of 1234567890123456.78",
            ),
            (
                r#""multipleOf":0.01"#,
                "1234567890123456.78",
                "1234567890123456.781",
                "is not a multiple of 0.01",
            ),
            (r#""multipleOf":3e-300"#, "6e300", "1e300", "is not a multiple of 3e-300"),
            (r#""type":"integer""#, "1e300", "1.000000000000000001", r#"is not of type "integer""#),
            (r#""type":["integer","null"]"#, "2.0", "true", r#"is not of types "integer", "null""#),
            (r#""type":"number""#, "99999999999999999999999", "[]", r#"is not of type "number""#),
            (r#""const":[1]"#, "[1.0]", "[1.000000000000000001]", "is not [1]"),
            (
                r#""enum":["2024-03-05T08:15:00Z",1,2,3]"#,
                r#""2024-03-05T09:15:00+01:00""#,
                r#""1""#,
                r#"is not one of "2024-03-05T08:15:00Z", 1, 2, or 1 more"#,
            ),
            (
                r#""uniqueItems":true"#,
                "[1,1.000000000000000001]",
                r#"[{"n":1},{"n":1.0}]"#,
                "has non-unique elements",
            ),
        ] {
            let schema = format!(r#"{{"properties":{{"a":{{{keywords}}}}}}}"#);
            assert_eq!(fault(&schema, good), None, "{keywords}");
            assert_eq!(fault(&schema, bad), Some(format!("/a {why}")));
        }
    }

    #[test]
    fn draft_4_keeps_its_meanings() {
        let schema = r#"{"$schema":"http://json-schema.org/draft-04/schema#",
            "properties":{"a":{"type":"integer","minimum":1,"exclusiveMinimum":true,"const":7}}}"#;
        assert_eq!(["2", "1", "2.0"].map(|value| fault(schema, value).is_none()), [true, false, false]);
    }
}
