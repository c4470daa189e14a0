//! The contract's messages as JSON, for REST and MCP.
//!
//! No message is mapped by hand. A [`Shape`] is worked out from the contract's own declaration, and that one
//! description reads requests, writes replies and gives their JSON Schema. So a new field appears on every
//! surface at once, and the OpenAPI document cannot drift from what is served.

mod read;
pub mod schema;
mod shape;
mod write;

pub use read::{Reader, literal};
pub use shape::{Kind, Member, Shape};

use serde_json::{Value, json};

use crate::error::{Details, Error, shortened};

/// An error's reason, its message under `message_key`, and whatever else it has.
pub fn error_json(error: &Error, message_key: &str) -> Value {
    let Details { reason, message, pointer, guidance, .. } = error.details();
    let mut json = json!({"reason": reason.slug(), message_key: shortened(message)});
    for (key, text) in [("pointer", pointer), ("guidance", guidance)] {
        if let Some(text) = text {
            json[key] = shortened(text).into();
        }
    }
    json
}
