//! The edits that bring a record's properties into shape.
//!
//! A step that finds nothing to do does nothing, and none ever loses a value unasked.

use serde::Deserialize;
use serde_json::{Map, Number, Value};
use telha_contracts::Reason;

use crate::error::{Error, Result, quoted};
use crate::json::{Bytes, Properties, canonicalize};
use crate::limits;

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

/// Dotted, through objects only.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Path {
    parents: Vec<String>,
    name: String,
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut parents: Vec<String> = text.split('.').map(str::to_owned).collect();
        if parents.iter().any(String::is_empty) || parents.len() > limits::JSON_DEPTH {
            return Err(format!("the path {} has an empty step, or too many", quoted(&text)));
        }
        Ok(Self { name: parents.pop().unwrap_or_default(), parents })
    }
}

impl Path {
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
                let Some(value) = from.parent(root).and_then(|parent| parent.remove(&from.name)) else {
                    return Ok(());
                };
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
                Some(path.place(root)?).filter(|place| place.is_null()).into_iter().for_each(|place| {
                    place.clone_from(value);
                });
            }
            Self::Remove { path } => {
                path.parent(root).and_then(|parent| parent.remove(&path.name));
                path.unlist(bytes_names);
            }
            Self::Convert { path, to } => {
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
                // The strict parser refuses an integer that a double would round.
                let json = canonicalize(text.as_bytes(), "a number", limits::NAME_BYTES).ok()?;
                self.convert(&serde_json::from_slice::<Number>(&json).ok()?.into())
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

fn whole(number: &Number) -> Option<Value> {
    const EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match number.as_f64().filter(|_| number.is_f64()) {
        Some(float) => (float.fract() == 0.0 && float.abs() <= EXACT_BELOW).then(|| (float as i64).into()),
        None => Some(number.clone().into()),
    }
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
