//! Tests that run the engine and its parts in this process.

mod store_conformance;
mod store_probe;
