//! Cursors: where the next page begins, and at which times.
//!
//! A cursor holds all its state, so it works after a restart and on any server. A digest ties it to
//! its tenant and request. That is no secret, and need not be: a forged cursor can only choose a place
//! in the caller's own data.

use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use telha_contracts::Reason;

use super::syntax::{self, Object};
use crate::error::{Error, Result};
use crate::json::{Json, fields};
use crate::limits;
use crate::store::Space;

const SEAL_BYTES: usize = 12;

/// `limit` and `cursor`, and the request that they belong to.
pub struct Paging<'a> {
    pub limit: usize,
    cursor: Option<Cow<'a, str>>,
    request: Json<'a>,
}

impl<'a> Paging<'a> {
    pub fn read(request: Json<'a>, object: &Object<'a>) -> Result<Self> {
        let limit =
            object.optional("limit", |json| syntax::count(json, "the limit", 1, limits::PAGE_ROWS))?;
        Ok(Self {
            limit: limit.unwrap_or(limits::DEFAULT_PAGE_ROWS),
            cursor: object.optional("cursor", fields::string)?,
            request,
        })
    }

    pub fn given_cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }

    pub fn resume<T: DeserializeOwned>(&self, space: Space) -> Result<Option<T>> {
        let open = |cursor| open(self.subject(space), cursor).map_err(|error| error.under("cursor"));
        self.cursor.as_deref().map(open).transpose()
    }

    pub fn cursor(&self, space: Space, state: &impl Serialize) -> Result<String> {
        seal(self.subject(space), state)
    }

    /// The page size may change from page to page.
    fn subject(&self, space: Space) -> Sha256 {
        let counts = |(key, value): &(Json<'_>, Json<'_>)| {
            !matches!(key.0, b"\"cursor\"" | b"\"limit\"") && *value != Json::NULL
        };
        self.request
            .members()
            .filter(counts)
            .fold(subject(space), |digest, (key, value)| digest.chain_update(key.0).chain_update(value.0))
    }
}

/// The start of what a cursor is tied to; the caller adds its request.
pub fn subject(space: Space) -> Sha256 {
    Sha256::new_with_prefix(space.0.to_be_bytes())
}

pub fn seal(subject: Sha256, state: &impl Serialize) -> Result<String> {
    let mut bytes = rmp_serde::to_vec(state).map_err(Error::internal)?;
    let digest = subject.chain_update(&bytes).finalize();
    bytes.extend_from_slice(&digest[..SEAL_BYTES]);
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

pub fn open<T: DeserializeOwned>(subject: Sha256, cursor: &str) -> Result<T> {
    let bytes = URL_SAFE_NO_PAD.decode(cursor).unwrap_or_default();
    bytes
        .split_last_chunk::<SEAL_BYTES>()
        .filter(|(state, seal)| subject.chain_update(state).finalize().starts_with(*seal))
        .and_then(|(state, _)| rmp_serde::from_slice(state).ok())
        .ok_or_else(|| {
            Error::new(Reason::CursorInvalid, "the cursor does not belong to this request").guidance(
                "Send the cursor unchanged, with the request that returned it. Only the limit may differ.",
            )
        })
}

/// For a cursor that was good, but leads nowhere now.
pub fn lapsed(why: &str) -> Error {
    Error::new(Reason::CursorInvalid, format!("the cursor has lapsed: {why}"))
        .guidance("Start again without it. A query can keep its coordinate.")
        .under("cursor")
}
