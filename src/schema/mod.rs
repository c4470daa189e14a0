//! Rules on what a tenant may store, and bringing stored records in line with them.
//!
//! A [`Policy`] joins every commit as a hook. A [`Migration`] applies [`Steps`] to a label's
//! records as one staged commit; a [`Plan`] that is only surveyed is a dry run, or a compliance check.

mod cache;
mod calls;
mod compile;
mod keywords;
mod mend;
mod migration;
mod plan;
mod policy;
mod spelling;
mod steps;

pub use calls::indexes::{CLEAR_INDEX, rebuild_indexes, register_index_work};
pub use calls::migrations::{LANE_PREFIX, register_migration_work};
pub use compile::Validator;
pub use mend::mend_policies;
pub use migration::{Migration, take_failures};
pub use plan::{Plan, Tally};
pub use policy::{Policies, Policy};
pub use steps::Steps;
