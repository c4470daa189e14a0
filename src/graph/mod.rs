//! Records and relationships as lists of immutable versions.

pub mod codec;
pub mod tag;
