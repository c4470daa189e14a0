//! Backups: the bytes of each space, as one snapshot saw them.
//!
//! Whatever must be consistent lies in one space, and every back end stores the same bytes. So a plain copy
//! covers every feature, moves between back ends, and is restored like the state after a crash: unfinished
//! jobs and stages are taken up again.

mod reader;
mod writer;

use serde::{Deserialize, Serialize};

pub use reader::{Contents, Item, Reader, check_backup};
pub use writer::Writer;

use crate::auth::grants::Grants;
use crate::store::Space;

/// The file's first bytes. The digit is the version of its layout.
const MAGIC: &[u8; 16] = b"telha backup 1\r\n";
/// A frame of entries is closed at this size.
const BATCH_BYTES: usize = 1 << 20;
/// Far above a batch and the largest entry, so that only a damaged length meets it.
const MOST_FRAME_BYTES: usize = 256 << 20;

// The first byte of a frame.
const HEADER: u8 = 1;
const SECTION: u8 = 2;
const ENTRIES: u8 = 3;
const END: u8 = 4;
const LEFT_OUT: u8 = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// Of the store that the entries come from.
    pub format_version: u32,
    /// How many steps of the upgrade they have had.
    #[serde(default)]
    pub upgrade_steps: u32,
    pub taken_micros: i64,
    /// Those of its tenants. They are here since a backup of one tenant has nothing of the server's space.
    #[serde(default)]
    pub grants: Vec<Grants>,
}

/// Whose entries follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Section {
    pub space: Space,
    /// The tenant and its organization. `None` for the server's own space.
    pub tenant: Option<(String, String)>,
}
