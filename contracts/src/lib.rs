//! Telha's contract: messages, services, error reasons and the token format.

mod reason;

pub use reason::Reason;
