//! Records and relationships as lists of immutable versions.
//!
//! An id leads to a [`Slot`], and a slot to a [`Head`], which holds the latest versions. A [`Reader`]
//! applies the read rule to heads; a [`Commit`] is the only thing that writes them.

pub mod account;
pub mod adjacency;
mod archive;
mod attribution;
mod audit;
mod body;
mod canvas;
pub mod clock_repair;
pub mod codec;
mod commit;
mod draft;
mod feed;
pub mod format_1;
mod gaps;
mod head;
mod history;
mod id;
mod idempotency;
mod keys;
mod log;
mod members;
pub mod mend;
pub mod numbered;
mod reader;
pub mod revert;
mod slot;
pub mod stack;
pub mod stage;
mod state;
pub mod tag;
mod timeline;
mod updated;
pub mod vectors;
mod version;
mod visible;
pub mod walker;
mod write;

pub use attribution::{Attribution, erase_reasons, erase_reasons_naming};
pub use audit::{Audit, Auditor, Findings};
pub use body::{Body, Provenance};
pub use canvas::Canvas;
pub use commit::rules::passed_policies;
pub use commit::{
    Addition, Commit, Deletion, Entity, Erased, Eraser, Expectation, Handle, Hook, Hooks, Labels, Listing,
    Removed, Trial, Update, VERSION_OVERHEAD_BYTES, Written, not_found,
};
pub use draft::{Draft, Validity, distinct_labels};
pub use feed::{COMMIT_SIGNAL, Logged};
pub use gaps::Gaps;
pub use head::{End, Ends, Head};
pub use history::Position;
pub use id::Id;
pub use idempotency::{Idempotency, Outcome};
pub use members::Members;
pub use reader::{Opening, Reader};
pub use slot::{Kind, LabelId, Slot};
pub use stage::StageId;
pub use state::{Account, Label, PolicyStamp, Quota, RevisedSources, State, Usage, clock_wrong, take_serial};
pub use updated::{Part, Stop, Stops, Updated};
pub use version::{Coordinate, Known, Marks, Origin, Piece, Version};
pub use visible::Row;
pub use write::{Creation, Writes, labels_of};
