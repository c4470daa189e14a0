//! Reads the JSON of a request strictly: a key that is unknown or repeated is an error, and every error points at
//! its place. Queries, REST bodies, ingest options and workers' submissions are all read through [`Fields`].
//!
//! Values stay as text until asked for. So a member can be handed whole to another parser, and a list that is too
//! long is refused before it is built.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use smallvec::SmallVec;
use telha_contracts::v1::NamedVector;

use super::view::{Json, Kind};
use crate::error::{Error, Result, quoted};
use crate::{limits, time};

/// A name that is less like the given one than this, on a scale up to one, is not suggested.
const LEAST_LIKENESS: f64 = 0.4;

/// A value as its sender wrote it.
pub type Raw<'a> = &'a RawValue;

type Members<'a, V> = SmallVec<[(Cow<'a, str>, V); 8]>;

/// The text of one valid JSON value: [`Raw`], or canonical [`Json`]. Only objects and lists are split differently.
pub trait Value<'a>: Copy {
    fn bytes(self) -> &'a [u8];

    /// An object's members, up to `most` of them.
    fn first_members(self, most: usize) -> Result<Members<'a, Self>>;

    /// A list's elements, up to `most` of them, and how many it has in all.
    fn first_elements(self, most: usize) -> Result<(Vec<Self>, usize)>;
}

impl<'a> Value<'a> for Json<'a> {
    fn bytes(self) -> &'a [u8] {
        self.0
    }

    fn first_members(self, most: usize) -> Result<Members<'a, Self>> {
        Ok(self.named_members().take(most).collect())
    }

    fn first_elements(self, most: usize) -> Result<(Vec<Self>, usize)> {
        let mut elements = self.elements();
        let first = Vec::from_iter(elements.by_ref().take(most));
        let count = first.len() + elements.count();
        Ok((first, count))
    }
}

impl<'a> Value<'a> for Raw<'a> {
    fn bytes(self) -> &'a [u8] {
        self.get().as_bytes()
    }

    fn first_members(self, most: usize) -> Result<Members<'a, Self>> {
        self.deserialize_map(FirstMembers(most)).map_err(|_| expected("keys of valid Unicode"))
    }

    fn first_elements(self, most: usize) -> Result<(Vec<Self>, usize)> {
        self.deserialize_seq(FirstElements(most)).map_err(|_| expected("a list"))
    }
}

pub fn whole<'a>(bytes: &'a [u8], what: &str) -> Result<Raw<'a>> {
    serde_json::from_slice(bytes).map_err(|error| Error::input(format!("{what} is not valid JSON: {error}")))
}

/// An object whose keys have been checked. A member that is null counts as absent.
pub struct Fields<'a, V = Raw<'a>>(Members<'a, V>);

impl<'a, V: Value<'a>> Fields<'a, V> {
    /// Refuses a key that is repeated or is not among `known`.
    pub fn of(object: V, known: &[&str]) -> Result<Self> {
        // One member more than there are names is sure to hold a fault.
        let members = expect(object, Kind::Object)?.first_members(known.len() + 1)?;
        for (position, (key, _)) in members.iter().enumerate() {
            if !known.contains(&&**key) {
                return Err(unknown("key", key, known).under(key));
            }
            if members[..position].iter().any(|(earlier, _)| earlier == key) {
                return Err(Error::input(format!("the key {} is repeated", quoted(key))).under(key));
            }
        }
        Ok(Self(members))
    }

    fn get(&self, key: &str) -> Option<V> {
        let member = self.0.iter().find(|(name, _)| name == key);
        member.map(|(_, value)| *value).filter(|value| value.bytes() != Json::NULL.0)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(V) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(|value| read(value).map_err(|error| error.under(key))).transpose()
    }

    pub fn required<T>(&self, key: &str, read: impl FnOnce(V) -> Result<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| Error::input(format!("{key:?} is missing")).under(key))
    }

    /// An absent list is an empty one.
    pub fn list<T>(&self, key: &str, most: usize, read: impl FnMut(V) -> Result<T>) -> Result<Vec<T>> {
        self.optional(key, |value| bounded_list(value, key, most, read)).map(Option::unwrap_or_default)
    }

    /// Refuses the first of `keys` that is present.
    pub fn forbid(&self, keys: &[&str], why: &str) -> Result<()> {
        match keys.iter().find(|key| self.has(key)) {
            Some(key) => Err(Error::input(format!("{key} {why}")).under(key)),
            None => Ok(()),
        }
    }
}

/// For a key, an operator or the like that is none of `valid`.
pub fn unknown(what: &str, name: &str, valid: &[&str]) -> Error {
    // Comparing costs the product of the lengths, and a long name is no misspelling.
    let given = name.chars().take(40).collect::<String>().to_lowercase();
    let rate = |candidate: &&str| {
        (strsim::normalized_damerau_levenshtein(&given, &candidate.to_lowercase()), quoted(candidate))
    };
    let alike = valid.iter().rev().map(rate).filter(|(likeness, _)| *likeness >= LEAST_LIKENESS);
    let nearest = alike.max_by(|left, right| left.0.total_cmp(&right.0));
    let nearest = nearest.map(|(_, nearest)| format!("; did you mean {nearest}?")).unwrap_or_default();
    Error::input(format!("the {what} {} is unknown{nearest}", quoted(name)))
        .guidance(format!("The {what}s here are {}.", valid.join(", ")))
}

pub fn expected(what: &str) -> Error {
    Error::input(format!("expected {what}"))
}

/// Passes a value of this kind.
pub fn expect<'a, V: Value<'a>>(value: V, kind: Kind) -> Result<V> {
    match Json(value.bytes()).kind() {
        found if found == kind => Ok(value),
        found => Err(expected(&format!("a JSON {}, found {}", kind.name(), found.name()))),
    }
}

/// For a list that the size of its request is limit enough for.
pub fn list<'a, V: Value<'a>, T>(value: V, read: impl FnMut(V) -> Result<T>) -> Result<Vec<T>> {
    bounded_list(value, "elements", usize::MAX, read)
}

/// `what` names the elements in a refusal.
pub fn bounded_list<'a, V: Value<'a>, T>(
    value: V,
    what: &str,
    most: usize,
    mut read: impl FnMut(V) -> Result<T>,
) -> Result<Vec<T>> {
    let (elements, count) = expect(value, Kind::Array)?.first_elements(most)?;
    if count > most {
        return Err(Error::limit(&format!("the number of {what}"), count, most));
    }
    let numbered = elements.into_iter().enumerate();
    numbered.map(|(index, element)| read(element).map_err(|error| error.under(index))).collect()
}

/// A string, which is copied only if it has escapes.
pub fn string<'a>(value: impl Value<'a>) -> Result<Cow<'a, str>> {
    Json(expect(value, Kind::String)?.bytes()).as_str().ok_or_else(|| expected("a string of valid Unicode"))
}

pub fn text<'a>(value: impl Value<'a>) -> Result<String> {
    string(value).map(Cow::into_owned)
}

/// The meaning of a string that must be one of a few words.
pub fn choice<'a, T: Copy>(value: impl Value<'a>, choices: &[(impl AsRef<str>, T)]) -> Result<T> {
    let (given, names) = (string(value)?, choices.iter().map(|(name, _)| name.as_ref()));
    let position = names.clone().position(|name| name == given);
    position
        .map(|position| choices[position].1)
        .ok_or_else(|| unknown("value", &given, &Vec::from_iter(names)))
}

/// A label, a relationship's type, or the like.
pub fn name(value: Raw<'_>) -> Result<String> {
    let name = text(value)?;
    if name.is_empty() {
        return Err(Error::input("a name cannot be empty"));
    }
    Error::check_limit("the length in bytes of a name", name.len(), limits::NAME_BYTES)?;
    Ok(name)
}

/// An object of names and their numbers.
pub fn vectors(object: Raw<'_>) -> Result<Vec<NamedVector>> {
    let members = object.first_members(limits::VECTORS_PER_RECORD + 1);
    let vector = |(name, list): (Cow<'_, str>, Raw<'_>)| {
        let number = |value: Raw<'_>| value.get().parse().ok();
        let values = match list.first_elements(limits::VECTOR_DIMENSIONS) {
            Ok((_, count)) if count > limits::VECTOR_DIMENSIONS => {
                Err(Error::limit("the number of dimensions", count, limits::VECTOR_DIMENSIONS))
            }
            read => (read.ok().and_then(|(values, _)| values.into_iter().map(number).collect()))
                .ok_or_else(|| expected("a list of numbers")),
        };
        Ok(NamedVector { values: values.map_err(|error| error.under(&name))?, name: name.into_owned() })
    };
    members.map_err(|_| expected("an object of names and their numbers"))?.into_iter().map(vector).collect()
}

/// A time, as text or in microseconds.
pub fn micros<'a>(value: impl Value<'a>) -> Result<i64> {
    match Json(value.bytes()).as_str() {
        Some(text) => time::parse_text(&text),
        None => time::parse_json(&serde_json::from_slice::<serde_json::Number>(value.bytes()).ok().into()),
    }
}

pub fn flag<'a>(value: impl Value<'a>) -> Result<bool> {
    Json(value.bytes()).as_bool().ok_or_else(|| expected("true or false"))
}

pub fn count<T: std::str::FromStr>(value: Raw<'_>) -> Result<T> {
    value.get().parse().map_err(|_| expected("a whole number, not negative and not too large"))
}

/// Borrowed from the text, unless it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct MemberKey<'a>(#[serde(borrow)] Cow<'a, str>);

struct FirstMembers(usize);

impl<'de> Visitor<'de> for FirstMembers {
    type Value = Members<'de, Raw<'de>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut members = Members::new();
        while let Some((MemberKey(key), value)) = entries.next_entry()? {
            if members.len() < self.0 {
                members.push((key, value));
            }
        }
        Ok(members)
    }
}

struct FirstElements(usize);

impl<'de> Visitor<'de> for FirstElements {
    type Value = (Vec<Raw<'de>>, usize);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut elements = Vec::new();
        while elements.len() < self.0 {
            let Some(element) = list.next_element()? else {
                let count = elements.len();
                return Ok((elements, count));
            };
            elements.push(element);
        }
        let mut count = elements.len();
        while list.next_element::<IgnoredAny>()?.is_some() {
            count += 1;
        }
        Ok((elements, count))
    }
}
