//! The msgpack map inside a token.
//!
//! A derived `Deserialize` would also take an array, numbered keys, nil and binary strings. A token
//! has one reading only, so the map is read entry by entry.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use super::{Identity, Tenant, TokenError};
use crate::Audience;

const VERSION: u64 = 1;

#[derive(serde::Serialize)]
struct Payload<'a> {
    v: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    oid: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wid: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sub: Option<&'a str>,
    iat: u64,
    aud: &'a str,
}

pub(super) fn encode(identity: &Identity, issued_at_seconds: u64) -> Vec<u8> {
    let payload = Payload {
        v: VERSION,
        tid: identity.tenant().map(Tenant::tenant_id),
        oid: identity.tenant().map(Tenant::organization_id),
        wid: identity.worker_id(),
        sub: identity.subject(),
        iat: issued_at_seconds,
        aud: identity.audience().as_str(),
    };
    rmp_serde::to_vec_named(&payload).expect("strings and integers always encode")
}

pub(super) fn decode(mut bytes: &[u8]) -> Result<(Identity, u64), TokenError> {
    let entries = rmp_serde::Deserializer::new(&mut bytes).deserialize_any(Entries::default());
    let Entries { mut texts, mut numbers } = entries.ok().filter(|_| bytes.is_empty()).ok_or(
        TokenError::Malformed("its payload is not one msgpack map of distinct keys to strings and integers"),
    )?;
    if numbers.remove("v") != Some(VERSION) {
        return Err(TokenError::Malformed("`v` is not 1"));
    }
    let issued_at_seconds = numbers.remove("iat").ok_or(TokenError::Malformed("`iat` is not an integer"))?;
    let audience: Audience = texts
        .remove("aud")
        .and_then(|name| name.parse().ok())
        .ok_or(TokenError::Malformed("`aud` is not an audience"))?;
    let tenant = match (texts.remove("tid"), texts.remove("oid")) {
        (Some(tenant_id), Some(organization_id)) => Some(Tenant::new(&tenant_id, &organization_id)?),
        (None, None) => None,
        _ => return Err(TokenError::Shape(audience)),
    };
    let identity = Identity::new(audience, tenant, texts.remove("wid").as_deref())?;
    let identity = identity.with_subject(texts.remove("sub").as_deref())?;
    if !texts.is_empty() || !numbers.is_empty() {
        return Err(TokenError::Malformed("its payload has an extra key"));
    }
    Ok((identity, issued_at_seconds))
}

#[derive(Default)]
struct Entries {
    texts: BTreeMap<String, String>,
    numbers: BTreeMap<String, u64>,
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            let repeated = match entry {
                (Scalar::Text(key), Scalar::Text(text)) => self.texts.insert(key, text).is_some(),
                (Scalar::Text(key), Scalar::Number(number)) => self.numbers.insert(key, number).is_some(),
                (Scalar::Number(_), _) => return Err(de::Error::custom("a key is not a string")),
            };
            if repeated {
                return Err(de::Error::custom("a key is repeated"));
            }
        }
        Ok(self)
    }
}

enum Scalar {
    Text(String),
    Number(u64),
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or an integer that is not negative")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Scalar, E> {
        Ok(Scalar::Text(text.to_owned()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Scalar, E> {
        Ok(Scalar::Number(number))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Scalar, E> {
        number.try_into().map(Scalar::Number).map_err(E::custom)
    }
}
