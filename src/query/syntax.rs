//! Reads the parts of a request's JSON, with errors that point at the fault.

use serde_json::Value;

use crate::error::{Error, Result, quoted};
use crate::graph::{Id, Label};
use crate::json::{Json, Kind};
use crate::time;

/// An object whose keys have been checked. A null member counts as absent.
pub struct Object<'a> {
    members: smallvec::SmallVec<[(&'static str, Json<'a>); 8]>,
}

impl<'a> Object<'a> {
    pub fn read(json: Json<'a>, keys: &[&'static str]) -> Result<Self> {
        expect(json, Kind::Object)?;
        let mut members = smallvec::SmallVec::new();
        for (name, value) in json.named_members() {
            let key = keys
                .iter()
                .find(|key| **key == name)
                .ok_or_else(|| unknown("key", &name, keys).under(&name))?;
            if value != Json::NULL {
                members.push((*key, value));
            }
        }
        Ok(Self { members })
    }

    pub fn has(&self, key: &str) -> bool {
        self.members.iter().any(|(name, _)| *name == key)
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(Json<'a>) -> Result<T>) -> Result<Option<T>> {
        let value = self.members.iter().find(|(name, _)| *name == key);
        value.map(|(_, value)| read(*value).map_err(|error| error.under(key))).transpose()
    }

    pub fn required<T>(&self, key: &str, read: impl FnOnce(Json<'a>) -> Result<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| Error::input(format!("{key} is missing")).under(key))
    }

    /// Refuses the first of `keys` that is present.
    pub fn forbid(&self, keys: &[&str], why: &str) -> Result<()> {
        match keys.iter().find(|key| self.has(key)) {
            Some(key) => Err(Error::input(format!("{key} {why}")).under(key)),
            None => Ok(()),
        }
    }
}

pub fn unknown(what: &str, name: &str, valid: &[&str]) -> Error {
    // Comparing costs the product of the lengths, and a long name is no misspelling.
    let given = name.chars().take(40).collect::<String>().to_lowercase();
    let likeness =
        |candidate: &str| strsim::normalized_damerau_levenshtein(&given, &candidate.to_lowercase());
    let nearest = valid.iter().rev().max_by(|left, right| likeness(left).total_cmp(&likeness(right)));
    let nearest = nearest.map(|nearest| format!("; did you mean {}?", quoted(nearest))).unwrap_or_default();
    Error::input(format!("unknown {what} {}{nearest}", quoted(name)))
        .guidance(format!("Valid here: {}.", valid.join(", ")))
}

pub fn expect(json: Json<'_>, kind: Kind) -> Result<Json<'_>> {
    if json.kind() != kind {
        return Err(Error::input(format!("expected a JSON {}, found {}", kind.name(), json.kind().name())));
    }
    Ok(json)
}

pub fn list<'a, T>(json: Json<'a>, mut read: impl FnMut(Json<'a>) -> Result<T>) -> Result<Vec<T>> {
    let elements = expect(json, Kind::Array)?.elements().enumerate();
    elements.map(|(index, element)| read(element).map_err(|error| error.under(index))).collect()
}

/// A list, or its one element alone.
pub fn one_or_more<'a, T>(json: Json<'a>, mut read: impl FnMut(Json<'a>) -> Result<T>) -> Result<Vec<T>> {
    if json.kind() == Kind::Array { list(json, read) } else { Ok(vec![read(json)?]) }
}

/// Like [`one_or_more`], with a limit.
pub fn few<'a, T>(
    json: Json<'a>,
    what: &str,
    most: usize,
    read: impl FnMut(Json<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    match json.elements().count() {
        count if count > most => Err(Error::limit(&format!("the number of {what}"), count, most)),
        _ => one_or_more(json, read),
    }
}

pub fn text(json: Json<'_>) -> Result<std::borrow::Cow<'_, str>> {
    Ok(expect(json, Kind::String)?.as_str().unwrap_or_default())
}

pub fn boolean(json: Json<'_>) -> Result<bool> {
    Ok(expect(json, Kind::Boolean)?.as_bool() == Some(true))
}

pub fn choice<T: Copy>(json: Json<'_>, choices: &[(&str, T)]) -> Result<T> {
    let given = text(json)?;
    let chosen = choices.iter().find(|(name, _)| *name == given).map(|(_, value)| *value);
    chosen.ok_or_else(|| unknown("value", &given, &choices.iter().map(|(name, _)| *name).collect::<Vec<_>>()))
}

/// A whole number from `least` to `most`.
pub fn count(json: Json<'_>, what: &str, least: usize, most: usize) -> Result<usize> {
    let whole = expect(json, Kind::Number)?.as_number().and_then(|number| number.as_whole());
    match whole.filter(|whole| *whole >= least as i128) {
        Some(whole) if whole > most as i128 => Err(Error::limit(what, whole, most)),
        Some(whole) => Ok(whole as usize),
        None => Err(Error::input(format!("{what} must be a whole number of at least {least}"))),
    }
}

pub fn micros(json: Json<'_>) -> Result<i64> {
    match json.as_str() {
        Some(text) => time::parse_text(&text),
        None => time::parse_json(&serde_json::from_slice(json.0).map_or(Value::Null, Value::Number)),
    }
}

pub fn id(json: Json<'_>) -> Result<Id> {
    Id::parse(&text(json)?)
}

/// Labels or relationship types, sorted and distinct.
pub fn names(json: Json<'_>) -> Result<Vec<String>> {
    let mut names = one_or_more(json, |name| {
        let name = text(name)?;
        Label::check_name("label or type", &name).map(|()| name.into_owned())
    })?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}
