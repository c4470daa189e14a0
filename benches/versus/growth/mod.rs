//! How Telha holds up as data, history, tenants and load grow. Each figure has a bound, not a peer.

mod crowds;
mod files;
mod neighbors;
mod operations;
mod policy;
mod records;
mod rest;
mod size;
mod tables;

use std::sync::Arc;

use telha::client::Client;

pub use crowds::{flood, tenants};
pub use files::{ingest, large_csv, reload};
pub use neighbors::busy_neighbor;
pub use operations::{backup, stalled_watchers};
pub use policy::policy;
pub use records::{unique_index, who_and_why};
pub use rest::rest_point_read;
pub use size::{disk, scale, start_up, versions};
pub use tables::{excel, parquet};

use crate::load::History;
use crate::measure::{Load, Operation, ROUNDS, Round, median};
use crate::race::{Side, Workload};
use crate::server::Server;
use crate::{Bench, Result, cores};

/// A workload on Telha, with its usual callers.
async fn load_of<W: Workload>(
    workload: W,
    server: &Server,
    tenant: &str,
    history: &History,
) -> Result<Load<Side<W, Client>>> {
    let clients = server.connect_many(tenant, cores().min(W::CALLERS)).await?;
    Ok(Load::new(Side::new(&Arc::new(workload), history, clients), W::CALLERS))
}

/// How many times as long an operation of `second` takes as one of `first`, over rounds taken in turn.
async fn slowdown(bench: &Bench, first: &Load<impl Operation>, second: &Load<impl Operation>) -> Result<f64> {
    let mut rounds = <[Vec<Round>; 2]>::default();
    for _ in 0..ROUNDS {
        rounds[0].push(first.run(bench.short_round()).await?);
        rounds[1].push(second.run(bench.short_round()).await?);
    }
    Ok(median(&rounds[0]).per_second / median(&rounds[1]).per_second)
}
