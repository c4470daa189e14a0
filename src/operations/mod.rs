//! What an operator does to the server and its tenants.
//!
//! Most of it is calls to a running server: status and metrics, settings, backups, quotas, access keys, and deleting or
//! repairing a tenant. The rest works on a store directly: [`upgrade`], [`Restore`], [`verify`] and salvage ([`mend`]).

mod access;
mod backup;
mod clock_repair;
mod configuration;
mod events;
mod info;
mod metrics;
mod problems;
mod quotas;
mod removals;
mod restore;
mod salvage;
mod status;
mod tenant_deletion;
mod traffic;
pub mod upgrade;
mod verify;

pub use clock_repair::register_clock_repair;
pub use configuration::{Configuration, LiveSettings};
pub use metrics::metrics;
pub use problems::ProblemFinder;
pub use removals::unfinished_removals;
pub use restore::{Restore, RestoreOptions, Restored, abandon_restore};
pub use salvage::{Salvaged, mend};
pub use tenant_deletion::register_tenant_deletion;
pub use traffic::Traffic;
pub use verify::{Report, verify};
