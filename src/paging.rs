//! Cursors, and cutting a listing into pages.
//!
//! A cursor says where the next page begins. It holds all its state, so it works after a restart and on any
//! server. A digest, its *seal*, ties it to its tenant and request. That is no secret, and need not be: a forged
//! cursor can only choose a place in the caller's own data.

use std::marker::PhantomData;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use telha_contracts::{Reason, Rpc};

use crate::error::{Error, Result};
use crate::limits;
use crate::store::Space;

const SEAL_BYTES: usize = 12;
/// How many entries one page may look at, so that a filter that matches little stays quick.
const LOOKS_PER_PAGE: usize = 50_000;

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

/// One page of a listing of `T`, in which `P` marks a place.
pub struct Page<T, P> {
    pub items: Vec<T>,
    pub next_cursor: Option<String>,
    pub limit: usize,
    subject: Sha256,
    size_bytes: usize,
    looks: usize,
    /// The cursor after the entry that filled the page. It counts only if another entry follows.
    end: Option<String>,
    place: PhantomData<P>,
}

impl<T: prost::Message, P: Serialize + DeserializeOwned> Page<T, P> {
    /// An empty page of the method `R`, and the place after which it begins, unless it is the first.
    pub fn begin<R: Rpc>(space: Space, limit: u32, cursor: Option<&str>) -> Result<(Self, Option<P>)> {
        Error::check_limit("limit", limit as usize, limits::PAGE_ROWS)?;
        let subject = subject(space).chain_update(R::METHOD.name);
        let after = cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| open(subject.clone(), cursor));
        let page = Self {
            items: Vec::new(),
            next_cursor: None,
            limit: if limit == 0 { limits::DEFAULT_PAGE_ROWS } else { limit as usize },
            subject,
            size_bytes: 0,
            looks: 0,
            end: None,
            place: PhantomData,
        };
        Ok((page, after.transpose()?))
    }

    /// Takes the entry at `place`, as `None` if it is filtered out. Says whether to go on.
    pub fn offer(&mut self, item: Option<T>, place: P) -> Result<bool> {
        if self.end.is_some() {
            self.next_cursor = self.end.take();
            return Ok(false);
        }
        self.looks += 1;
        self.size_bytes += item.as_ref().map_or(0, T::encoded_len);
        self.items.extend(item);
        if self.items.len() >= self.limit
            || self.size_bytes >= limits::PAGE_BYTES
            || self.looks >= LOOKS_PER_PAGE
        {
            self.end = Some(seal(self.subject.clone(), &place)?);
        }
        Ok(true)
    }
}
