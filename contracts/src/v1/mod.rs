//! Package `telha.v1`: a file for each service, and one for each area of messages.
//!
//! Doc comments here are the specification, and are copied into the `.proto` files.

mod access;
mod admin_service;
mod app_layer_service;
mod changes;
mod clarifications;
mod commits;
mod dead_letters;
mod erasure;
mod events;
mod indexes;
mod info_service;
mod jobs;
mod maintenance;
mod policies;
mod queries;
mod reverts;
mod schema_service;
mod sources;
mod status;
mod tenants;
mod versions;
mod worker_service;
mod workers;
mod writes;

pub use access::*;
pub use admin_service::*;
pub use app_layer_service::*;
pub use changes::*;
pub use clarifications::*;
pub use commits::*;
pub use dead_letters::*;
pub use erasure::*;
pub use events::*;
pub use indexes::*;
pub use info_service::*;
pub use jobs::*;
pub use maintenance::*;
pub use policies::*;
pub use prost_types::Timestamp;
pub use queries::*;
pub use reverts::*;
pub use schema_service::*;
pub use sources::*;
pub use status::*;
pub use tenants::*;
pub use versions::*;
pub use worker_service::*;
pub use workers::*;
pub use writes::*;

/// The roots from which the export and the authorization table are found.
pub static SERVICES: &[&crate::Service] =
    &[&APP_LAYER_SERVICE, &WORKER_SERVICE, &SCHEMA_SERVICE, &ADMIN_SERVICE, &INFO_SERVICE];
