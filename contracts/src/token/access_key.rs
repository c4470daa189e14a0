//! Access keys: random secrets that are sent in place of a signed token.

use std::fmt;
use std::str::FromStr;

use super::TokenError;
use crate::Audience;

/// `telha_` and 64 hexadecimal digits. `Debug` hides it.
#[derive(Clone)]
pub struct AccessKey(String);

impl AccessKey {
    /// No signed token starts with it, since a payload starts as a map does.
    pub const PREFIX: &str = "telha_";
    /// Those that one can be made for.
    pub const AUDIENCES: [Audience; 3] = [Audience::Read, Audience::App, Audience::Mcp];

    pub fn new(random: [u8; 32]) -> Self {
        Self(format!("{}{}", Self::PREFIX, hex::encode(random)))
    }

    pub fn secret(&self) -> &str {
        &self.0
    }
}

impl FromStr for AccessKey {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        let digits = text.trim().strip_prefix(Self::PREFIX).ok_or(TokenError::AccessKey)?;
        hex::FromHex::from_hex(digits).map(Self::new).map_err(|_| TokenError::AccessKey)
    }
}

impl fmt::Debug for AccessKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("AccessKey(…)")
    }
}
