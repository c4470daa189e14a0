//! The commands that load files and look after what came of them.

mod clarifications;
mod connector;
mod dead_letters;
mod ingest;
mod jobs;
mod provenance;
mod reading;
mod sources;

pub use clarifications::Clarifications;
pub use connector::ConnectorCommand;
pub use dead_letters::DeadLetters;
pub use ingest::Ingest;
pub use jobs::Jobs;
pub use sources::{Sources, source_id, with_confirm_flag};

use serde_json::Value;

use super::output::plain;
use crate::client::Client;
use crate::error::Result;

/// JSON that the server may have left out, as null if so.
fn optional_json(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

/// Where a person would look: `line 7`, `page 2`.
pub fn place(locator_json: &[u8]) -> String {
    let locator = optional_json(locator_json);
    let parts =
        locator.as_object().into_iter().flatten().map(|(name, value)| format!("{name} {}", plain(value)));
    parts.collect::<Vec<_>>().join(", ")
}

pub async fn source_name(client: &Client, source_id: &str) -> Result<String> {
    Ok(sources::find(client, source_id).await?.name)
}
