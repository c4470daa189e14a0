//! Signing keys, and the narrower keys derived from a root key.

use std::fmt;
use std::str::FromStr;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::{Identity, TAG_BYTES, TokenError};
use crate::Audience;

/// A secret of 32 bytes. `Debug` hides it; as text it is hexadecimal.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Key([u8; 32]);

impl Key {
    pub const fn new(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    pub fn to_hex(&self) -> String {
        hex::encode(self.0)
    }

    /// From a root key, the key that signs for one audience only.
    #[must_use]
    pub fn for_audience(&self, audience: Audience) -> Self {
        self.derive(&format!("telha.v1/{}", audience.as_str()))
    }

    /// From a root key, the narrowest key that signs for `identity`: its tenant's (or connector's)
    /// key, or its audience's if it names no tenant. It is of generation 0.
    #[must_use]
    pub fn for_identity(&self, identity: &Identity) -> Self {
        self.for_generation(identity, 0)
    }

    /// The same, for a tenant whose key has been replaced. No id holds a `#`, so no two purposes are alike.
    #[must_use]
    pub fn for_generation(&self, identity: &Identity, generation: u32) -> Self {
        let audience_key = self.for_audience(identity.audience());
        let suffix = if generation == 0 { String::new() } else { format!("#{generation}") };
        match (identity.tenant(), identity.worker_id()) {
            (Some(tenant), Some(worker_id)) => audience_key.derive(&format!("{tenant}/{worker_id}{suffix}")),
            (Some(tenant), None) => audience_key.derive(&format!("{tenant}{suffix}")),
            (None, _) => audience_key,
        }
    }

    /// A purpose is ASCII and a payload starts with a byte above 0x7F, so no tag is ever a key.
    fn derive(&self, purpose: &str) -> Self {
        Self(self.tag(purpose.as_bytes()))
    }

    pub(super) fn tag(&self, message: &[u8]) -> [u8; TAG_BYTES] {
        self.mac(message).finalize().into_bytes().into()
    }

    /// Compares in constant time.
    pub(super) fn verifies(&self, message: &[u8], tag: &[u8; TAG_BYTES]) -> bool {
        self.mac(message).verify_slice(tag).is_ok()
    }

    fn mac(&self, message: &[u8]) -> Hmac<Sha256> {
        Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length").chain_update(message)
    }
}

impl FromStr for Key {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(|_| TokenError::Key)
    }
}

impl TryFrom<String> for Key {
    type Error = TokenError;

    fn try_from(text: String) -> Result<Self, TokenError> {
        text.parse()
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_hex()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Key(…)")
    }
}
