//! Package `telha.v1`: a file for each service, and one for each area of messages.
//!
//! Doc comments here are the specification, and are copied into the `.proto` files.

mod app_layer_service;
mod indexes;
mod info_service;
mod queries;
mod schema_service;
mod versions;
mod writes;

pub use app_layer_service::*;
pub use indexes::*;
pub use info_service::*;
pub use prost_types::Timestamp;
pub use queries::*;
pub use schema_service::*;
pub use versions::*;
pub use writes::*;

/// The roots from which the export and the authorization table are found.
pub static SERVICES: &[&crate::Service] = &[&APP_LAYER_SERVICE, &SCHEMA_SERVICE, &INFO_SERVICE];
