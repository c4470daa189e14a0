//! Telha's contract: messages, services, error reasons and the token format.
//!
//! The Rust declarations in [`v1`] are the only source. The server, the client, the authorization
//! table, reflection and the `.proto` files all come from them, so none can drift from another.
//!
//! ```
//! use telha_contracts::{Proto, service};
//!
//! /// A greeting.
//! #[derive(Clone, PartialEq, prost::Message, Proto)]
//! #[reserved(2, "volume")]
//! pub struct Hello {
//!     /// Who is greeted.
//!     #[prost(string, tag = 1)]
//!     pub name: String,
//! }
//!
//! /// Greets.
//! #[service]
//! pub trait HelloService {
//!     /// Answers one greeting with many.
//!     #[rpc(audiences(App, Admin), retry = Read, irregular_names)]
//!     async fn echo(request: Hello) -> Stream<Hello>;
//! }
//!
//! assert_eq!(HELLO_SERVICE.methods[0].path, "/telha.v1.HelloService/Echo");
//! ```
//!
//! A field without a number does not compile:
//!
//! ```compile_fail
//! /// A greeting.
//! #[derive(Clone, PartialEq, prost::Message, telha_contracts::Proto)]
//! pub struct Hello {
//!     /// Who is greeted.
//!     #[prost(string)]
//!     pub name: String,
//! }
//! ```
//!
//! Nor does anything without a doc comment:
//!
//! ```compile_fail
//! /// A greeting.
//! #[derive(Clone, PartialEq, prost::Message, telha_contracts::Proto)]
//! pub struct Hello {
//!     #[prost(string, tag = 1)]
//!     pub name: String,
//! }
//! ```
//!
//! Nor a method that does not say who may call it:
//!
//! ```compile_fail
//! # /// A greeting.
//! # #[derive(Clone, PartialEq, prost::Message, telha_contracts::Proto)]
//! # pub struct Hello {}
//! /// Greets.
//! #[telha_contracts::service]
//! pub trait HelloService {
//!     /// Answers a greeting.
//!     #[rpc(retry = Read)]
//!     async fn echo(request: Hello) -> Hello;
//! }
//! ```

// Lets the macros name this crate the same way inside it and out.
extern crate self as telha_contracts;

#[cfg(doctest)]
#[doc = include_str!("../../CONTRIBUTING.md")]
struct Contributing;

mod audience;
pub mod call;
mod codec;
pub mod describe;
pub mod export;
pub mod headers;
mod method;
mod reason;
pub mod token;
pub mod v1;

pub use audience::{Audience, UnknownAudience};
pub use call::ResponseStream;
pub use codec::MAX_LIST_ENTRIES;
pub use method::{Method, Retry, Rpc, Service, method, methods};
pub use reason::Reason;
pub use telha_contracts_derive::{Proto, service};

/// The version in the package name. Peers that differ here cannot talk.
pub const PROTOCOL_MAJOR: u32 = 1;
/// Rises with each release that adds to the contract.
pub const PROTOCOL_MINOR: u32 = 1;
