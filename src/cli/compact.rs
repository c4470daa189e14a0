//! `telha compact`

use std::path::Path;
use std::sync::Arc;

use indicatif::HumanBytes;
use serde_json::json;
use telha_contracts::Reason;

use super::Flags;
use super::output::{ShareBar, note, print_json, print_line};
use crate::error::{Error, Result};
use crate::operations::unfinished_removals;
use crate::store::{LmdbStore, StoreError};

/// Rewrite the data directory, leaving no trace of what was erased and giving back its space
///
/// The server must be stopped, and the disk must have room for a second copy of the data.
#[derive(clap::Args)]
pub struct Compact;

impl Compact {
    pub fn run(self, flags: &Flags) -> Result<()> {
        let settings = flags.settings()?;
        if settings.store.postgres_url.is_some() {
            return Err(Error::input("this store is on PostgreSQL, whose files Telha cannot rewrite")
                .guidance(
                    "Run VACUUM FULL there. Its write-ahead log and backups keep old data until they expire.",
                ));
        }
        let directory = settings.data_dir()?;
        let size = |directory: &Path| {
            let missing = || Error::input(format!("there is no store in {}", directory.display()));
            LmdbStore::size_bytes(directory).ok_or_else(missing)
        };
        let before = size(&directory)?;
        let store = LmdbStore::open(&directory).map_err(|error| match error {
            StoreError::Unavailable(_) => Error::from(error).guidance("Stop the server first."),
            other => other.into(),
        })?;
        let unfinished = unfinished_removals(Arc::new(store))?;
        let bar = ShareBar::new("compacting");
        LmdbStore::compact(&directory, |share| bar.set(share)).map_err(|error| match error {
            StoreError::Damaged(_) => Error::from(error)
                .guidance("Nothing was changed. `telha verify` names the tenant: restore it from a backup, or run `telha salvage`."),
            other => other.into(),
        })?;
        drop(bar);
        let after = size(&directory)?;
        if flags.json {
            print_json(json!({"bytesBefore": before, "bytesAfter": after}))?;
        } else {
            print_line(format_args!("Compacted {} to {}.", HumanBytes(before), HumanBytes(after)))?;
        }
        unfinished.iter().for_each(|job| note(format_args!("Unfinished: {job}")));
        if unfinished.is_empty() {
            return Ok(());
        }
        Err(Error::new(Reason::StateConflict, "some erased data is still stored")
            .guidance("Start the server, let those jobs end, and compact again."))
    }
}
