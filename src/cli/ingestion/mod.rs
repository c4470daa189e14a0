//! The commands that load files and look after what came of them.

mod clarifications;
mod connector;
mod dead_letters;
mod diff;
mod ingest;
mod jobs;
pub mod lookup;
mod provenance;
mod reading;
mod sources;

pub use clarifications::Clarifications;
pub use connector::ConnectorCommand;
pub use dead_letters::DeadLetters;
pub use ingest::Ingest;
pub use jobs::Jobs;
pub use sources::Sources;
