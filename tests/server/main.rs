//! Tests of the real binary, through real clients. Some need the tools that `tests/run` installs.

mod harness;
#[path = "../support/long.rs"]
mod long;
#[path = "../support/machine.rs"]
mod machine;
#[path = "../support/mutator.rs"]
mod mutator;
#[path = "../support/postgres.rs"]
mod postgres;
#[path = "../support/regions.rs"]
mod regions;
mod wire;
#[path = "../support/workbooks.rs"]
mod workbooks;

mod access;
mod accidents;
mod attribution;
mod auth;
mod fuzz;
mod isolation;
mod limits;

mod clock_jumps;
mod clock_repair;
mod column_types;
mod faults;
mod linearizability;
mod several_servers;

mod holding;
mod transport;

mod cli;

mod manual;

mod listings;
mod patching;
mod queries;
mod values;

mod editions;
mod embeddings;
mod recall;
mod search_upkeep;
mod searching;
mod tables;
mod text_search;
mod vectors;

mod formats;
mod ingest_cli;
mod reingestion;
mod releases;
mod reverts;

mod bulk;
mod erasure;
mod governing;
mod invariants;
mod migrations;
mod policies;
mod quotas;
mod uniqueness;

mod chain_crashes;
mod chains;
mod clarifications;
mod shared_queue;
mod sources;
mod workers;
mod working;

mod mcp;
mod rest;
mod rest_headers;
mod surfaces;
mod web;

mod backups;
mod changes;
mod churn;
mod decay;
mod old_stores;
mod operating;
mod restoring;
mod rollbacks;
mod salvage;
