//! Applies a finished source version to the graph.

use std::sync::Arc;

use telha_contracts::Reason;

use super::Ingestion;
use super::publication::{Batch, Finish, Moving, Publication, Target};
use crate::error::{Error, Result};

fn unimplemented() -> Error {
    Error::new(Reason::Unimplemented, "this build cannot publish a source")
}

/// Publishes in one transaction. `false`, with nothing written, if the version before is too large.
pub async fn publish_small(_: &Ingestion, _: Target, _: Arc<Batch>, _: Finish) -> Result<bool> {
    Err(unimplemented())
}

/// After a crash this is called again from the start.
pub fn publish(_: Publication<'_>) -> Result<()> {
    Err(unimplemented())
}

pub fn move_spans(_: Moving<'_>) -> Result<()> {
    Err(unimplemented())
}
