//! The `limit` and `cursor` of a request in the query language. The cursor is tied to the rest of the request.

use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use telha_contracts::Reason;

use super::syntax::{self, Object};
use crate::error::{Error, Result};
use crate::json::{Json, SORT_KEY_FORMAT, fields};
use crate::limits;
use crate::paging::{open, seal, subject};
use crate::store::Space;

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
            .fold(subject(space).chain_update([SORT_KEY_FORMAT]), |digest, (key, value)| {
                digest.chain_update(key.0).chain_update(value.0)
            })
    }
}

/// For a cursor that was good, but leads nowhere now.
pub fn lapsed(why: &str) -> Error {
    Error::new(Reason::CursorInvalid, format!("the cursor has lapsed: {why}"))
        .guidance("Start again without it. A query can keep its coordinate.")
        .under("cursor")
}
