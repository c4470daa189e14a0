//! Undoing one commit, or all since a time, as a new commit.
//!
//! A [`plan`] finds the ids and the sources that are concerned. A [`step`] gives some of those ids to
//! [`graph::revert`](crate::graph::revert), which works out their new versions, and the last step also takes the
//! sources back. A revert that fits one step is committed by its call. A larger one is a [`job`], which stages it. A
//! [`preview`] takes the same steps on snapshots.

mod calls;
mod job;
mod plan;
mod preview;
mod step;

pub use job::register;
