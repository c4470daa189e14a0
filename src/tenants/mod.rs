//! Tenants, and the only way in which a feature reaches one.
//!
//! Each tenant's data is one *space* of the store. The [`registry`] gives a tenant its space with its first write,
//! the space names its [`owner`], and [`Spaces`] checks that in every snapshot and write.
//!
//! A feature serves a method of the contract by implementing one of the traits in [`call`] for its request. It is
//! given a [`Call`], and from that gets a [`TenantHandle`], which reads, writes and queues jobs for one tenant.

mod access;
pub mod call;
pub mod events;
mod feed;
mod guard;
mod handle;
pub mod owner;
mod problems;
mod quota;
pub mod registry;
mod spaces;

pub use call::{Call, ClientStream, Envelope, Replies, Requests, ServerStream, Unary};
pub use feed::Feed;
pub use handle::{TenantHandle, Tenants};
pub use problems::Problems;
pub use quota::{DefaultQuota, quota_message};
pub use spaces::{EMPTY_SPACE, Spaces};
