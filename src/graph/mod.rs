//! Records and relationships as lists of immutable versions.

pub mod codec;
mod id;
pub mod numbered;
pub mod tag;

pub use id::Id;
