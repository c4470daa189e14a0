//! The calls that manage a tenant's indexes and policies, and the jobs that they start.

pub(super) mod indexes;
pub(super) mod migrations;
mod policies;
