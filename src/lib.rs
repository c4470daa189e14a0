//! A multi-tenant store of records and relationships that knows when each fact was true, when it
//! was known, and which bytes of which file it came from.

pub mod auth;
pub mod backup;
mod cache;
pub mod cli;
pub mod client;
pub mod clock;
mod cores;
pub mod engine;
mod erasure;
pub mod error;
pub mod graph;
pub mod grpc;
pub mod http;
pub mod ingest;
pub mod interrupt;
pub mod jobs;
pub mod json;
pub mod limits;
pub mod mcp;
mod net;
pub mod operations;
mod paging;
mod priority;
pub mod query;
pub mod records;
mod revert;
pub mod runtime;
pub mod schema;
pub mod search;
pub mod server;
pub mod settings;
pub mod store;
pub mod tenants;
mod text;
pub mod time;
mod transcode;

pub use error::{Error, Result};
pub use telha_contracts as contracts;
