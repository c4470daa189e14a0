//! Erasing records and sources for good.

mod calls;

pub use calls::register;
