//! Reading for a call, and cutting a listing into pages.

use telha_contracts::Reason;

use super::Engine;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::limits;
use crate::store::{Snapshot, Space};

/// How many entries one page may look at, so that a filter that matches little stays quick.
const LOOKS_PER_PAGE: usize = 50_000;

impl Engine {
    /// For a few keys: on a local store it costs no change of thread.
    pub(super) async fn read_small<T, F>(&self, space: Space, read: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&dyn Snapshot) -> Result<T> + Send + 'static,
    {
        if self.store.is_local() {
            return read(&*self.store.snapshot(space)?);
        }
        self.read_large(space, |snapshot, _| read(snapshot)).await
    }

    pub(super) async fn read_large<T, F>(&self, space: Space, read: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&dyn Snapshot, &Interrupt) -> Result<T> + Send + 'static,
    {
        let store = self.store.clone();
        self.pool.run(space, move |interrupt| read(&*store.snapshot(space)?, interrupt)).await
    }
}

pub(super) fn parse_cursor<T, E>(
    cursor: Option<&str>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let refuse = |_| Error::new(Reason::CursorInvalid, "the cursor is not from this listing");
    cursor.filter(|cursor| !cursor.is_empty()).map(parse).transpose().map_err(refuse)
}

pub(super) struct Page<T> {
    pub items: Vec<T>,
    pub next_cursor: Option<String>,
    pub limit: usize,
    size_bytes: usize,
    looks: usize,
    /// The cursor after the entry that filled the page. It counts only if another entry follows.
    end: Option<String>,
}

impl<T: prost::Message> Page<T> {
    pub fn new(limit: u32) -> Result<Self> {
        Error::check_limit("limit", limit as usize, limits::PAGE_ROWS)?;
        let limit = if limit == 0 { limits::DEFAULT_PAGE_ROWS } else { limit as usize };
        Ok(Self { items: Vec::new(), next_cursor: None, limit, size_bytes: 0, looks: 0, end: None })
    }

    /// Takes the next entry, as `None` if it is filtered out. Says whether to go on.
    pub fn offer(&mut self, item: Option<T>, cursor_after: impl FnOnce() -> String) -> bool {
        if self.end.is_some() {
            self.next_cursor = self.end.take();
            return false;
        }
        self.looks += 1;
        self.size_bytes += item.as_ref().map_or(0, T::encoded_len);
        self.items.extend(item);
        if self.items.len() >= self.limit
            || self.size_bytes >= limits::PAGE_BYTES
            || self.looks >= LOOKS_PER_PAGE
        {
            self.end = Some(cursor_after());
        }
        true
    }
}
