//! Commits too large for one storage transaction.
//!
//! Such a commit is *staged*: it is written in many short steps, unseen, and one last step makes all of it visible.
//! A staged version is appended to its id like any other, but carries the stage's number in place of a transaction
//! time. Until that number is given a time, it reads as lying after every time, so no read finds it.
//!
//! A tenant has at most one open stage. Its life is:
//!
//! 1. **Open.** It records its [`StageOwner`]: a job, or a call that deletes a record with many relationships.
//! 2. **Staging.** Each step is a [`Commit`](super::Commit). It leaves a *chunk*, which lists the ids that it wrote.
//!    Other writers go on meanwhile. One that meets staged versions slips its own beneath them.
//! 3. **Catching up.** What was staged may have been worked out from versions that are no longer the last. So the
//!    owner reads the commit log from where it began, and looks again at what others wrote ([`CatchUp`]).
//! 4. **Published**, by the step that reaches the end of the log. That step judges its [`suspects`], and fails if one
//!    breaks an invariant. The chunks stay, as part of the log. Long histories are then moved from their heads to the archive.
//!
//! A stage is *outdated* when a policy is set or the clock repaired, and can then never be published. A stage that
//! is outdated, or whose owner has failed or is gone, is *undone*: its chunks are taken back, newest first.
//!
//! `stored` has the keys, `protocol` the steps above, and `catch_up` the third. `deletion` is the one user inside
//! the graph. The others are migrations and the publishing of large files.

mod catch_up;
mod deletion;
mod protocol;
pub(super) mod stored;
pub mod suspects;

pub use catch_up::{CatchUp, Overtaken};
pub use protocol::{Stage, StageOwner, Staging, outdate};
pub(super) use protocol::{discard_entries, is_owned_by_job};
pub use stored::StageId;
