//! The edits that bring a record's properties into shape.
//!
//! A step that finds nothing to do does nothing, and none ever loses a value unasked.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Map, Value};
use telha_contracts::Reason;

use crate::error::{Error, Result, quoted};
use crate::json::{Bytes, Json, Number, Properties, canonicalize};
use crate::limits;
use crate::query::split_path;

type Object = Map<String, Value>;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum Step {
    Rename { from: Path, to: Path },
    SetDefault { path: Path, value: Value },
    Remove { path: Path },
    Convert { path: Path, to: Type },
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    String,
    Number,
    Integer,
    Boolean,
}

/// Dotted as in a query, through objects only.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Path {
    parents: Vec<String>,
    name: String,
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names = split_path(&text);
        if text.is_empty() || names.len() > limits::JSON_DEPTH {
            return Err(format!("the path {} has no steps, or too many", quoted(&text)));
        }
        Ok(Self::of(names))
    }
}

/// The names by which these steps lead to a value, the shortest first.
fn find(object: &Object, steps: &[String]) -> Option<Vec<String>> {
    (1..=steps.len()).find_map(|taken| {
        let (name, rest) = (steps[..taken].join("."), &steps[taken..]);
        let member = object.get(&name)?;
        let inner = if rest.is_empty() { Vec::new() } else { find(member.as_object()?, rest)? };
        Some([vec![name], inner].concat())
    })
}

impl Path {
    fn of(mut names: Vec<String>) -> Self {
        Self { name: names.pop().unwrap_or_default(), parents: names }
    }

    /// With the names that it finds in `root`. If it finds none its dots mean nesting, unless that would make a
    /// member with no name, as `Amt.` would.
    fn within(&self, root: &Object) -> Cow<'_, Self> {
        if self.parents.is_empty() {
            return Cow::Borrowed(self);
        }
        let steps = Vec::from_iter(self.parents.iter().chain([&self.name]).cloned());
        let as_one_name = || steps.iter().any(String::is_empty).then(|| vec![steps.join(".")]);
        find(root, &steps)
            .or_else(as_one_name)
            .map_or(Cow::Borrowed(self), |names| Cow::Owned(Self::of(names)))
    }

    fn parent<'a>(&self, root: &'a mut Object) -> Option<&'a mut Object> {
        self.parents.iter().try_fold(root, |object, name| object.get_mut(name)?.as_object_mut())
    }

    /// Makes the objects on the way. The value there is null if there was none.
    fn place<'a>(&self, root: &'a mut Object) -> Result<&'a mut Value> {
        let parent = self.parents.iter().try_fold(root, |object, name| {
            let value = object.entry(name).or_insert(Value::Null);
            if value.is_null() {
                *value = Object::new().into();
            }
            value.as_object_mut().ok_or_else(|| self.fault("lies inside something that is not an object"))
        });
        Ok(parent?.entry(&self.name).or_insert(Value::Null))
    }

    fn fault(&self, why: &str) -> Error {
        let names = || self.parents.iter().chain([&self.name]);
        let message = format!("{} {why}", quoted(&Vec::from_iter(names().map(String::as_str)).join(".")));
        names().rev().fold(Error::new(Reason::PolicyViolation, message), Error::under)
    }

    /// Takes the name off the list of those that hold bytes, and says whether it was on it.
    fn unlist(&self, bytes_names: &mut Vec<String>) -> bool {
        self.parents.is_empty() && bytes_names.extract_if(.., |name| *name == self.name).count() > 0
    }
}

#[derive(Debug, Default)]
pub struct Steps(Vec<Step>);

impl Steps {
    /// Empty text stands for no steps.
    pub fn parse(json: &[u8]) -> Result<Self> {
        if json.is_empty() {
            return Ok(Self::default());
        }
        let guidance = r#"Steps look like [{"rename":{"from":"a","to":"b"}}, {"setDefault":{"path":"a","value":0}}, {"remove":{"path":"a"}}, {"convert":{"path":"a","to":"integer"}}]."#;
        let steps: Vec<Value> =
            serde_json::from_slice(&canonicalize(json, "the steps", limits::SCHEMA_BYTES)?)
                .map_err(|_| Error::input("the steps must be a JSON array").at_root().guidance(guidance))?;
        Error::check_limit("the number of steps", steps.len(), limits::STEPS_PER_MIGRATION)?;
        let steps = steps.into_iter().enumerate().map(|(index, step)| {
            Step::deserialize(step)
                .map_err(|error| Error::input(error.to_string()).under(index).guidance(guidance))
        });
        steps.collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if the steps leave the properties as they are.
    pub fn apply(&self, properties: &Properties) -> Result<Option<Properties>> {
        if self.is_empty() {
            return Ok(None);
        }
        let mut root: Object = serde_json::from_slice(properties.json().0).map_err(Error::internal)?;
        let mut bytes_names = properties.bytes_names().to_vec();
        self.0.iter().try_for_each(|step| step.apply(&mut root, &mut bytes_names))?;
        let json = Properties::parse(&serde_json::to_vec(&root).map_err(Error::internal)?, Bytes::Plain)?;
        bytes_names.sort_unstable();
        bytes_names.dedup();
        Ok(Some(Properties::from_canonical(json.json().0.to_vec(), bytes_names))
            .filter(|new| new != properties))
    }
}

impl Step {
    fn apply(&self, root: &mut Object, bytes_names: &mut Vec<String>) -> Result<()> {
        match self {
            Self::Rename { from, to } => {
                let from = from.within(root);
                let Some(value) = from.parent(root).and_then(|parent| parent.remove(&from.name)) else {
                    return Ok(());
                };
                let to = to.within(root);
                match to.place(root)? {
                    place if place.is_null() => *place = value,
                    place if *place == value || value.is_null() => {}
                    _ => return Err(to.fault("has a value already, which renaming would lose")),
                }
                if from.unlist(bytes_names) && to.parents.is_empty() {
                    bytes_names.push(to.name.clone());
                }
            }
            Self::SetDefault { path, value } => {
                let path = path.within(root);
                Some(path.place(root)?).filter(|place| place.is_null()).into_iter().for_each(|place| {
                    place.clone_from(value);
                });
            }
            Self::Remove { path } => {
                let path = path.within(root);
                path.parent(root).and_then(|parent| parent.remove(&path.name));
                path.unlist(bytes_names);
            }
            Self::Convert { path, to } => {
                let path = path.within(root);
                let value = path.parent(root).and_then(|parent| parent.get_mut(&path.name));
                if let Some(value) = value.filter(|value| !value.is_null()) {
                    let name = format!("{to:?}").to_lowercase();
                    *value = to
                        .convert(value)
                        .ok_or_else(|| path.fault(&format!("cannot be converted to {name}")))?;
                    path.unlist(bytes_names);
                }
            }
        }
        Ok(())
    }
}

impl Type {
    /// `None` where something would be lost or guessed.
    fn convert(self, value: &Value) -> Option<Value> {
        match (self, value) {
            (Self::String, Value::String(_)) | (Self::Boolean, Value::Bool(_)) => Some(value.clone()),
            (Self::String, Value::Number(_) | Value::Bool(_)) => Some(value.to_string().into()),
            (Self::Number, Value::Number(_)) => Some(value.clone()),
            (Self::Integer, Value::Number(number)) => whole(number),
            (Self::Number | Self::Integer, Value::String(text)) => {
                // The strict parser refuses a number that could not be kept exact.
                let json = canonicalize(text.as_bytes(), "a number", limits::NAME_BYTES).ok()?;
                self.convert(&serde_json::from_slice::<serde_json::Number>(&json).ok()?.into())
            }
            (Self::Number | Self::Integer, Value::Bool(flag)) => Some(u8::from(*flag).into()),
            (Self::Boolean, Value::Number(number)) => {
                Self::Boolean.convert(&whole(number)?.to_string().into())
            }
            (Self::Boolean, Value::String(text)) => match text.trim().to_lowercase().as_str() {
                "true" | "yes" | "1" => Some(true.into()),
                "false" | "no" | "0" => Some(false.into()),
                _ => None,
            },
            _ => None,
        }
    }
}

fn whole(number: &serde_json::Number) -> Option<Value> {
    let whole = Json(number.as_str().as_bytes()).as_number().and_then(Number::as_whole)?;
    serde_json::Number::from_i128(whole).map(Value::Number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(step: &str, properties: &str) -> String {
        let properties = Properties::parse(properties.as_bytes(), Bytes::Tagged).unwrap();
        match Steps::parse(format!("[{step}]").as_bytes()).unwrap().apply(&properties) {
            Ok(Some(new)) => {
                format!("{}{}", String::from_utf8_lossy(new.json().0), new.bytes_names().join(","))
            }
            Ok(None) => "same".into(),
            Err(error) => format!("fault at {}", error.details().pointer.as_deref().unwrap()),
        }
    }

    #[test]
    fn a_step_changes_only_what_it_names_and_loses_nothing() {
        let rename = r#"{"rename":{"from":"a","to":"b.c"}}"#;
        let default = r#"{"setDefault":{"path":"a","value":[1]}}"#;
        let cases = [
            (rename, r#"{"a":1,"z":18446744073709551615}"#, r#"{"b":{"c":1},"z":18446744073709551615}"#),
            (rename, r#"{"z":1.5777777777770001}"#, "same"),
            (rename, r#"{"a":1,"b":{"c":2}}"#, "fault at /b/c"),
            (rename, r#"{"a":1,"b":7}"#, "fault at /b/c"),
            (r#"{"rename":{"from":"a","to":"b"}}"#, r#"{"a":{"$bytes":"AQ=="}}"#, r#"{"b":"AQ=="}b"#),
            (r#"{"rename":{"from":"a","to":"a.b"}}"#, r#"{"a":1}"#, r#"{"a":{"b":1}}"#),
            (rename, r#"{"a":1234567890123456.78,"b.c":null}"#, r#"{"b.c":1234567890123456.78}"#),
            (
                r#"{"rename":{"from":"a.b","to":"Amt."}}"#,
                r#"{"a.b":{"$bytes":"AQ=="}}"#,
                r#"{"Amt.":"AQ=="}Amt."#,
            ),
            (r#"{"rename":{"from":"a\\.b","to":"a.b"}}"#, r#"{"a.b":1}"#, r#"{"a":{"b":1}}"#),
            (r#"{"remove":{"path":"a.b"}}"#, r#"{"a":{"b":1},"a.b":2}"#, r#"{"a":{},"a.b":2}"#),
            (r#"{"setDefault":{"path":"a.b","value":0}}"#, r#"{"a":1,"a.b":2}"#, "same"),
            (
                r#"{"setDefault":{"path":"a","value":1.000000000000000001}}"#,
                "{}",
                r#"{"a":1.000000000000000001}"#,
            ),
            (default, r#"{"a":null}"#, r#"{"a":[1]}"#),
            (default, r#"{"a":0}"#, "same"),
            (r#"{"remove":{"path":"a.b"}}"#, r#"{"a":{"b":1,"c":2}}"#, r#"{"a":{"c":2}}"#),
            (r#"{"remove":{"path":"a"}}"#, r#"{"a":{"$bytes":"AQ=="}}"#, "{}"),
        ];
        cases.iter().for_each(|(step, before, after)| assert_eq!(applied(step, before), *after, "{before}"));
    }

    #[test]
    fn a_conversion_is_exact_or_refused() {
        let cases = [
            ("integer", r#"" 42""#, Some("42")),
            ("integer", r#""9007199254740993""#, Some("9007199254740993")),
            ("integer", r#""99999999999999999999999""#, Some("99999999999999999999999")),
            ("integer", r#""007""#, None),
            ("integer", "2.5", None),
            ("integer", "1.000000000000000001", None),
            ("integer", "1e20", Some("100000000000000000000")),
            ("number", r#""1234567890123456.78""#, Some("1234567890123456.78")),
            ("number", r#""0.123456789012345678901234567890123456789""#, None),
            ("string", "1234567890123456.78", Some(r#""1234567890123456.78""#)),
            ("number", r#""2.5""#, Some("2.5")),
            ("number", r#""1,5""#, None),
            ("string", "12", Some(r#""12""#)),
            ("string", "[1]", None),
            ("boolean", r#""Yes""#, Some("true")),
            ("boolean", "0", Some("false")),
            ("boolean", "2", None),
        ];
        for (to, before, after) in cases {
            let step = format!(r#"{{"convert":{{"path":"a","to":"{to}"}}}}"#);
            let after = after.map_or("fault at /a".into(), |after| format!(r#"{{"a":{after}}}"#));
            assert_eq!(applied(&step, &format!(r#"{{"a":{before}}}"#)), after, "{before}");
        }
    }
}
