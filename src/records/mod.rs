//! The calls that write and read records and relationships.
//!
//! A write is checked and encoded here ([`inputs`]), with no store, and then handed to `graph` inside one
//! transaction ([`writes`]). A read is given a snapshot and a thread here, and answered by `query` ([`reads`]).

mod changes;
mod inputs;
mod reads;
mod stops;
mod writes;

use std::sync::Arc;

use crate::query::HeldCursors;
use crate::search::Search;
use crate::settings::QuerySettings;

pub struct Records {
    search: Arc<Search>,
    cursors: Arc<HeldCursors>,
}

impl Records {
    pub fn new(search: Arc<Search>, settings: &QuerySettings) -> Self {
        Self { search, cursors: Arc::new(HeldCursors::new(settings.memory_bytes)) }
    }
}
