//! Takes a JSON object apart strictly, one named member at a time, so that every fault has a pointer.
//!
//! Values stay as text until asked for: a member can be handed whole to another parser, and a list that
//! is too long is refused before it is built.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use telha_contracts::v1::NamedVector;

use crate::error::{Error, Result, quoted};
use crate::{limits, time};

pub type Raw<'a> = &'a RawValue;

pub fn whole<'a>(bytes: &'a [u8], what: &str) -> Result<Raw<'a>> {
    serde_json::from_slice(bytes).map_err(|error| Error::input(format!("{what} is not valid JSON: {error}")))
}

pub struct Fields<'a>(Vec<(String, Raw<'a>)>);

impl<'a> Fields<'a> {
    /// Refuses a key that is repeated or is not among `known`.
    pub fn of(object: Raw<'a>, known: &[&str]) -> Result<Self> {
        // One member more than there are names is sure to hold a fault.
        let members =
            object.deserialize_map(FirstMembers(known.len() + 1)).map_err(|_| expected("an object"))?;
        for (position, (key, _)) in members.iter().enumerate() {
            if !known.contains(&key.as_str()) {
                let error = Error::input(format!("the key {} is unknown", quoted(key)));
                return Err(error.guidance(format!("The keys here are {}.", known.join(", "))).under(key));
            }
            if members[..position].iter().any(|(earlier, _)| earlier == key) {
                return Err(Error::input(format!("the key {} is repeated", quoted(key))).under(key));
            }
        }
        Ok(Self(members))
    }

    /// A member that is null counts as absent.
    pub fn optional<T>(&self, key: &str, read: impl FnOnce(Raw<'a>) -> Result<T>) -> Result<Option<T>> {
        let member = self.0.iter().find(|(name, value)| name == key && value.get() != "null");
        member.map(|(_, value)| read(value).map_err(|error| error.under(key))).transpose()
    }

    pub fn has(&self, key: &str) -> bool {
        matches!(self.optional(key, |_| Ok(())), Ok(Some(())))
    }

    pub fn required<T>(&self, key: &str, read: impl FnOnce(Raw<'a>) -> Result<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| Error::input(format!("{key:?} is missing")).under(key))
    }

    /// An absent list is an empty one.
    pub fn list<T>(
        &self,
        key: &str,
        max: usize,
        mut read: impl FnMut(Raw<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let elements = self.optional(key, |list| {
            let (elements, count) =
                list.deserialize_seq(FirstElements(max)).map_err(|_| expected("a list"))?;
            Error::check_limit(&format!("the number of {key}"), count, max)?;
            let numbered = elements.into_iter().enumerate();
            numbered.map(|(index, element)| read(element).map_err(|error| error.under(index))).collect()
        });
        elements.map(Option::unwrap_or_default)
    }
}

pub fn expected(what: &str) -> Error {
    Error::input(format!("expected {what}"))
}

pub fn text(value: Raw<'_>) -> Result<String> {
    serde_json::from_str(value.get()).map_err(|_| expected("a string of valid Unicode"))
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
    let members = object.deserialize_map(FirstMembers(limits::VECTORS_PER_RECORD + 1));
    let vector = |(name, list): (String, Raw<'_>)| {
        let number = |value: Raw<'_>| value.get().parse().ok();
        let values = match list.deserialize_seq(FirstElements(limits::VECTOR_DIMENSIONS)) {
            Ok((_, count)) if count > limits::VECTOR_DIMENSIONS => {
                Err(Error::limit("the number of dimensions", count, limits::VECTOR_DIMENSIONS))
            }
            read => (read.ok().and_then(|(values, _)| values.into_iter().map(number).collect()))
                .ok_or_else(|| expected("a list of numbers")),
        };
        Ok(NamedVector { values: values.map_err(|error| error.under(&name))?, name })
    };
    members.map_err(|_| expected("an object of names and their numbers"))?.into_iter().map(vector).collect()
}

pub fn micros(value: Raw<'_>) -> Result<i64> {
    let is_scalar = !value.get().starts_with(['[', '{']);
    let scalar = is_scalar.then(|| serde_json::from_str(value.get()).ok()).flatten();
    time::parse_json(&scalar.unwrap_or(Value::Null))
}

pub fn flag(value: Raw<'_>) -> Result<bool> {
    value.get().parse().map_err(|_| expected("true or false"))
}

pub fn count<T: std::str::FromStr>(value: Raw<'_>) -> Result<T> {
    value.get().parse().map_err(|_| expected("a whole number, not negative and not too large"))
}

struct FirstMembers(usize);

impl<'de> Visitor<'de> for FirstMembers {
    type Value = Vec<(String, Raw<'de>)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = entries.next_entry()? {
            if members.len() < self.0 {
                members.push(member);
            }
        }
        Ok(members)
    }
}

/// Gives the first elements, and how many there are in all.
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
