//! The ids of records and relationships.

use std::fmt;

use sha1::{Digest, Sha1};
use uuid::Uuid;

use crate::error::{Error, Result, quoted};

/// Records and relationships share one set of ids within a tenant.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Id(pub Uuid);

impl Id {
    /// An odd number, by which multiplying spreads low bits over the high ones.
    pub const MIXER: u64 = 0x9E37_79B9_7F4A_7C15;

    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }

    /// Reads a UUID, or `Label/key`: any text with a slash inside.
    pub fn parse(text: &str) -> Result<Self> {
        let inside = text.as_bytes().get(1..text.len().saturating_sub(1)).unwrap_or_default();
        if inside.contains(&b'/') {
            return Ok(Self::named(text));
        }
        Uuid::try_parse(text).ok().filter(|uuid| !uuid.is_nil()).map(Self).ok_or_else(|| {
            Error::input(format!("{} is not an id", quoted(text)))
                .guidance("An id is a UUID other than nil, or Label/key, such as Airport/FRA.")
        })
    }

    /// The id that `Label/key` stands for.
    pub fn named(name: &str) -> Self {
        Self::derived(&[b"telha:", name.as_bytes()])
    }

    /// The id of a relationship that is known by its type and ends alone.
    pub fn of_link(relationship_type: &str, from: Self, to: Self) -> Self {
        Self::derived(&[b"telha-link:", from.as_bytes(), to.as_bytes(), relationship_type.as_bytes()])
    }

    /// The version 5 UUID of the joined parts. Each use starts with a prefix of its own.
    pub fn derived(parts: &[&[u8]]) -> Self {
        // `Uuid::new_v5` does not use the processor's SHA instructions.
        let mut hasher = Sha1::new_with_prefix(Uuid::NAMESPACE_URL);
        parts.iter().for_each(|part| hasher.update(part));
        let digest: [u8; 20] = hasher.finalize().into();
        Self(uuid::Builder::from_sha1_bytes(std::array::from_fn(|index| digest[index])).into_uuid())
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }

    /// Both halves in one number. It is stored, so it must never change.
    pub fn folded(self) -> u64 {
        let (high, low) = self.0.as_u64_pair();
        high.wrapping_mul(Self::MIXER).rotate_left(32) ^ low
    }

    /// The same as `to_string`, without the formatting machinery: every returned row needs it.
    pub fn text(self) -> String {
        self.0.hyphenated().encode_lower(&mut [0; uuid::fmt::Hyphenated::LENGTH]).to_owned()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_id_is_the_version_5_uuid_of_its_parts() {
        for name in (0..200).map(|length| "é/".repeat(length)) {
            let expected = Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("telha:{name}").as_bytes());
            assert_eq!(Id::named(&name), Id(expected));
        }
    }

    #[test]
    fn a_name_needs_a_slash_inside() {
        assert_eq!(Id::parse("Airport/FRA").unwrap().text(), "4b0571e2-ac67-5280-883d-8a30478eed48");
        for text in ["", "/", "Airport/", "/FRA", "FRA", "00000000-0000-0000-0000-000000000000"] {
            assert!(Id::parse(text).is_err(), "{text}");
        }
    }
}
