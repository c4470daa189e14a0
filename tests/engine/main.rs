//! Tests that run the engine and its parts in this process.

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

mod decimal;
mod erasing;
mod extremes;
mod frame;
mod fuzz;
mod guarantees;
mod imports;
mod marks;
mod mingo;
mod model;
mod outages;
mod paging;
mod rig;
mod scratch;
mod shared_histories;
mod staging;

mod store_conformance;
mod store_crashes;
mod store_decay;
mod store_postgres;
mod store_probe;
mod store_recovery;
mod store_upgrade;
mod work;
