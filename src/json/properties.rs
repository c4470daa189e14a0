//! The properties of a record or relationship: a canonical JSON object.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};

use super::{Json, Kind, canonicalize, pair_members, write_string};
use crate::error::{Error, Result};
use crate::limits;

/// Whether a top-level `{"$bytes": "<base64>"}` stands for bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bytes {
    /// It does, as in a direct write.
    Tagged,
    /// It is an object like any other.
    Plain,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    json: Vec<u8>,
    /// The top-level properties whose string is the base64 of bytes, in order.
    bytes_names: Vec<String>,
}

impl Default for Properties {
    fn default() -> Self {
        Self::from_canonical(b"{}".to_vec(), Vec::new())
    }
}

impl Properties {
    /// Empty text stands for `{}`.
    pub fn parse(text: &[u8], bytes: Bytes) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let json = canonicalize(text, "the properties", limits::PROPERTIES_BYTES)?;
        let kind = Json(&json).kind();
        if kind != Kind::Object {
            return Err(
                Error::input(format!("the properties must be a JSON object, not {}", kind.name())).at_root()
            );
        }
        if bytes == Bytes::Tagged && json.contains(&b'$') {
            return untag_bytes(Json(&json));
        }
        Ok(Self::from_canonical(json, Vec::new()))
    }

    /// For text that has been through [`parse`](Self::parse) before.
    pub fn from_canonical(json: Vec<u8>, bytes_names: Vec<String>) -> Self {
        Self { json, bytes_names }
    }

    pub fn json(&self) -> Json<'_> {
        Json(&self.json)
    }

    pub fn bytes_names(&self) -> &[String] {
        &self.bytes_names
    }

    /// Applies a JSON merge patch (RFC 7396).
    pub fn patched(&self, patch: &Self) -> Result<Self> {
        let mut json = Vec::with_capacity(self.json.len() + patch.json.len());
        merge(&mut json, self.json(), patch.json());
        let mut bytes_names = self.bytes_names.clone();
        if !bytes_names.is_empty() {
            let replaced: Vec<_> = patch.json().named_members().map(|(name, _)| name).collect();
            bytes_names.retain(|name| replaced.binary_search(&name.as_str().into()).is_err());
        }
        bytes_names.extend_from_slice(&patch.bytes_names);
        bytes_names.sort_unstable();
        within_limit(Self { json, bytes_names })
    }
}

/// The name of a property that holds bytes is stored and sent twice, and counts twice.
fn within_limit(properties: Properties) -> Result<Properties> {
    let mut names = Vec::new();
    properties.bytes_names.iter().for_each(|name| write_string(&mut names, name));
    let size_bytes = properties.json.len() + names.len();
    Error::check_limit("the size in bytes of the properties", size_bytes, limits::PROPERTIES_BYTES)?;
    Ok(properties)
}

fn untag_bytes(object: Json<'_>) -> Result<Properties> {
    let mut builder = PropertiesBuilder::default();
    let mut bytes_names = Vec::new();
    for (name, value) in object.named_members() {
        let mut members = value.members();
        let (Some((Json(b"\"$bytes\""), encoded)), None) = (members.next(), members.next()) else {
            builder.member(&name).extend_from_slice(value.0);
            continue;
        };
        let decoded = encoded.as_utf8().and_then(|text| STANDARD_PAD_INDIFFERENT.decode(text).ok());
        let decoded = decoded.ok_or_else(|| {
            Error::input("$bytes must hold a string of standard base64").under("$bytes").under(&name)
        })?;
        write_string(builder.member(&name), &STANDARD.encode(decoded));
        bytes_names.push(name.into_owned());
    }
    within_limit(Properties { bytes_names, ..builder.finish()? })
}

fn merge(out: &mut Vec<u8>, target: Json<'_>, patch: Json<'_>) {
    if patch.kind() != Kind::Object {
        return out.extend_from_slice(patch.0);
    }
    out.push(b'{');
    for (key, [value, change]) in pair_members(target.members(), patch.members()) {
        if change == Some(Json::NULL) {
            continue;
        }
        let value = value.unwrap_or(Json::NULL);
        out.extend_from_slice(key.0);
        out.push(b':');
        match change {
            Some(change) => merge(out, value, change),
            None => out.extend_from_slice(value.0),
        }
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

/// Builds properties from members that the caller adds in key order, each once, in canonical form.
#[derive(Default)]
pub struct PropertiesBuilder(Vec<u8>);

impl PropertiesBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// Starts a member. Append its value to the buffer, with [`write_string`] or
    /// [`Number::write`](super::Number::write) for a scalar.
    pub fn member(&mut self, name: &str) -> &mut Vec<u8> {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        write_string(&mut self.0, name);
        self.0.push(b':');
        &mut self.0
    }

    /// Like [`member`](Self::member), with a name that is a canonical JSON string already.
    #[inline]
    pub fn spelled_member(&mut self, key: Json<'_>) -> &mut Vec<u8> {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        self.0.extend_from_slice(key.0);
        self.0.push(b':');
        &mut self.0
    }

    pub fn finish(mut self) -> Result<Properties> {
        self.0.extend_from_slice(if self.0.is_empty() { b"{}" } else { b"}" });
        within_limit(Properties::from_canonical(self.0, Vec::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tagged(text: &str) -> Properties {
        Properties::parse(text.as_bytes(), Bytes::Tagged).unwrap()
    }

    #[test]
    fn a_merge_patch_sets_removes_and_descends() {
        let patched = tagged(r#"{"a":{"b":1,"c":2},"d":3,"e":[1],"n":null}"#)
            .patched(&tagged(r#"{"a":{"b":null,"x":{"y":null}},"d":null,"e":{"f":1},"g":[null]}"#));
        assert_eq!(patched.unwrap(), tagged(r#"{"a":{"c":2,"x":{}},"e":{"f":1},"g":[null],"n":null}"#));
    }

    #[test]
    fn only_top_level_tags_of_a_direct_write_are_bytes() {
        let text = r#"{"a":{"$bytes":"AQ"},"b":[{"$bytes":"AQ=="}]}"#;
        let properties = tagged(text);
        assert_eq!(properties.json().0, br#"{"a":"AQ==","b":[{"$bytes":"AQ=="}]}"#);
        assert_eq!(properties.bytes_names(), ["a"]);
        assert_eq!(Properties::parse(text.as_bytes(), Bytes::Plain).unwrap().json().0, text.as_bytes());
        assert!(properties.patched(&tagged(r#"{"a":"text"}"#)).unwrap().bytes_names().is_empty());
        assert_eq!(properties.patched(&tagged(r#"{"c":1}"#)).unwrap().bytes_names(), ["a"]);
    }
}
