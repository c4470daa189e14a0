//! Sources, and their way from bytes to records.

mod fields;

pub mod submission;
