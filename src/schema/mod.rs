//! Rules on what a tenant may store, and bringing stored records in line with them.
//!
//! A [`Policy`] and a quota join every commit as hooks. A [`Migration`] applies [`Steps`] to a label's
//! records as one staged commit; a [`Plan`] that is only surveyed is a dry run, or a compliance check.

mod cache;
mod compile;
mod mend;
mod migration;
mod plan;
mod policy;
mod quota;
mod steps;

pub use compile::Validator;
pub use mend::mend_policies;
pub use migration::{Migration, take_failures};
pub use plan::{Plan, Tally};
pub use policy::{Policies, Policy};
pub use quota::{DefaultQuota, RateLimit};
pub use steps::Steps;
