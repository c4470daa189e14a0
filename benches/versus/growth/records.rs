//! What a system of record adds to a write: who and why, and a unique index.

use telha::client::Client;
use telha::contracts::Audience;
use telha::contracts::v1::{CreateIndexRequest, CreateRecordsRequest};

use super::slowdown;
use crate::data::{Data, LABEL};
use crate::load::{self, record_input};
use crate::measure::{Load, Operation};
use crate::race::Workload;
use crate::report::{Figure, bound};
use crate::server::Server;
use crate::workloads::BulkLoad;
use crate::{Bench, CALLERS, Result, cores};

/// The calls of `create` or `bulk_load`, with no email twice.
struct Creations {
    clients: Vec<Client>,
    data: Data,
    records_per_call: u64,
    /// All but the records.
    request: CreateRecordsRequest,
}

impl Operation for Creations {
    async fn perform(&self, caller: usize, number: u64) -> Result<()> {
        let numbers = number * self.records_per_call..(number + 1) * self.records_per_call;
        let records = numbers.map(|record| record_input(self.data, record)).collect();
        let request = CreateRecordsRequest { records, ..self.request.clone() };
        Ok(self.clients[caller % self.clients.len()].call(request).await.map(drop)?)
    }
}

impl Creations {
    async fn new(bench: &Bench, server: &Server, tenant: &str, callers: usize) -> Result<Self> {
        let clients = server.connect_many(tenant, cores().min(callers)).await?;
        Ok(Self { clients, data: bench.history.data, records_per_call: 1, request: Default::default() })
    }
}

/// `create` into two tenants of one server in turn. The calls of one have an actor and a reason.
pub async fn who_and_why(bench: &Bench) -> Result<Vec<Figure>> {
    let (server, mut loads) = (bench.empty_server().await?, Vec::new());
    for (tenant, actor, reason) in
        [("silent", "", ""), ("telling", "ana.silva", "New hire, as in the signed contract HR-20417")]
    {
        let request =
            CreateRecordsRequest { actor: actor.into(), reason: reason.into(), ..Default::default() };
        let creations = Creations { request, ..Creations::new(bench, &server, tenant, CALLERS).await? };
        load::declare_indexes(&creations.clients[0]).await?;
        loads.push(Load::new(creations, CALLERS));
    }
    let ratio = slowdown(bench, &loads[0], &loads[1]).await?;
    Ok(vec![bound("Time of `create` with an actor and a reason over that with neither", ratio, 1.03, "×")])
}

/// Writes into two tenants of one server in turn. The only index of each is on `email`, and one's is unique.
pub async fn unique_index(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (name, callers, records_per_call) in
        [("create", CALLERS, 1), ("bulk_load", BulkLoad::CALLERS, BulkLoad::UNITS as u64)]
    {
        let (server, mut loads) = (bench.empty_server().await?, Vec::new());
        for (tenant, unique) in [("plain", false), ("unique", true)] {
            let creations =
                Creations { records_per_call, ..Creations::new(bench, &server, tenant, callers).await? };
            let (label, fields) = (LABEL.into(), vec!["email".into()]);
            let index = CreateIndexRequest { label, fields, unique, ..Default::default() };
            creations.clients[0].with_audience(Audience::Admin)?.call(index).await?;
            loads.push(Load::new(creations, callers));
        }
        let ratio = slowdown(bench, &loads[0], &loads[1]).await?;
        figures.push(bound(
            format!("Time of `{name}` with a unique index over that with a plain one"),
            ratio,
            1.5,
            "×",
        ));
    }
    Ok(figures)
}
