//! Telha's contract: messages, services, error reasons and the token format.
//!
//! The Rust declarations in [`v1`] are the only source. The server, the client, the authorization
//! table, reflection and the `.proto` files all come from them, so none can drift from another.

// Lets the macros name this crate the same way inside it and out.
extern crate self as telha_contracts;

mod audience;
pub mod call;
pub mod describe;
pub mod export;
pub mod headers;
mod method;
mod reason;
pub mod v1;

pub use audience::{Audience, UnknownAudience};
pub use call::ResponseStream;
pub use method::{Method, Retry, Rpc, Service, method, methods};
pub use reason::Reason;
pub use telha_contracts_derive::{Proto, service};

/// The version in the package name. Peers that differ here cannot talk.
pub const PROTOCOL_MAJOR: u32 = 1;
/// Rises with each release that adds to the contract.
pub const PROTOCOL_MINOR: u32 = 0;
