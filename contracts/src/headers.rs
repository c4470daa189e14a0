//! The names of Telha's request headers and error trailers.

/// Carries the signed token.
pub const TOKEN: &str = "x-telha-token";
/// Optional on a request. Every error carries the caller's, or one that the server made.
pub const REQUEST_ID: &str = "x-telha-request-id";
/// On every error: the slug of its [`Reason`](crate::Reason). Programs switch on this.
pub const REASON: &str = "telha-reason";
/// On an error inside JSON: the JSON pointer to the fault.
pub const POINTER: &str = "telha-pointer";
/// On an error that the user can do something about: what, in UTF-8.
pub const GUIDANCE: &str = "telha-guidance-bin";
/// On a quota refusal: `records`, `bytes` or `rate`.
pub const QUOTA_DIMENSION: &str = "telha-quota-dimension";
/// On a quota refusal: how much is in use.
pub const QUOTA_CURRENT: &str = "telha-quota-current";
/// On a quota refusal: how much is allowed.
pub const QUOTA_LIMIT: &str = "telha-quota-limit";
