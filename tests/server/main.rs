//! Tests of the real binary, through real clients. Some need the tools that `tests/run` installs.

mod harness;
mod wire;

mod auth;

mod transport;
