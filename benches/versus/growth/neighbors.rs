//! How long a quiet tenant's writes take while its neighbours write all they can.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use telha::client::Client;
use telha::contracts::Audience;
use telha::contracts::v1::*;
use tokio::runtime;
use tokio::sync::oneshot;

use super::size::{VERSIONS, write_long_history};
use crate::data::{self, Data, LABEL, LINK_TYPE};
use crate::load::{self, record_input};
use crate::measure::{Load, Until};
use crate::race::Side;
use crate::report::{Figure, bound};
use crate::server::Server;
use crate::workloads::BulkLoad;
use crate::{Bench, Result, TENANT, cores, process};

const BULK_WRITERS: usize = 32;
const HUB_RELATIONSHIPS: u64 = 300_000;
const SPOKES_PER_CALL: usize = 5_000;
const QUIET_WRITE_PERIOD: Duration = Duration::from_millis(4);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// Each neighbour gets a server of its own.
pub async fn busy_neighbor(bench: &Bench) -> Result<Vec<Figure>> {
    Ok(vec![
        beside_bulk_writers(bench, false).await?,
        beside_bulk_writers(bench, true).await?,
        beside_a_hub(bench).await?,
        beside_a_migration(bench).await?,
    ])
}

async fn beside_bulk_writers(bench: &Bench, is_each_a_tenant: bool) -> Result<Figure> {
    let server = bench.empty_server().await?;
    let mut clients = Vec::new();
    for number in 0..if is_each_a_tenant { BULK_WRITERS } else { cores() } {
        let client = server.connect(&format!("bulk-{}", if is_each_a_tenant { number } else { 0 })).await?;
        if is_each_a_tenant || number == 0 {
            load::declare_indexes(&client).await?;
        }
        clients.push(client);
    }
    let writers = Load::new(Side::new(&Arc::new(BulkLoad), &bench.history, clients), BULK_WRITERS);
    // Long enough for several checkpoints.
    let length = Until::Elapsed(Duration::from_secs(if bench.arguments.quick { 3 } else { 10 }));
    let tenants = if is_each_a_tenant { "as many tenants" } else { "one tenant" };
    let writing = async { writers.run(length).await.map(drop) };
    quiet_writes_beside(bench, &server, format!("{BULK_WRITERS} bulk writers of {tenants}"), writing).await
}

async fn beside_a_hub(bench: &Bench) -> Result<Figure> {
    let (server, data) = (bench.empty_server().await?, bench.history.data);
    let client = server.connect(TENANT).await?;
    let id = |record| data::id(record).to_string();
    let add = async |records: Range<u64>| {
        let spoke = |record| RelationshipStandalone {
            r#type: LINK_TYPE.into(),
            from_id: id(0),
            to_id: id(record),
            ..Default::default()
        };
        let relationships = records.clone().filter(|record| *record > 0).map(spoke).collect();
        let records =
            records.map(|record| RecordInput { id: Some(id(record)), ..record_input(data, record) });
        client
            .call(BatchWriteRequest { records: records.collect(), relationships, ..Default::default() })
            .await
    };
    add(0..1).await?;
    for first in (1..=HUB_RELATIONSHIPS).step_by(SPOKES_PER_CALL) {
        add(first..first + SPOKES_PER_CALL as u64).await?;
    }
    let deleting = async {
        client.call(DeleteRecordRequest { id: id(0), ..Default::default() }).await?;
        Ok(())
    };
    let what = format!("the deletion of a hub with {HUB_RELATIONSHIPS} relationships");
    quiet_writes_beside(bench, &server, what, deleting).await
}

async fn beside_a_migration(bench: &Bench) -> Result<Figure> {
    let server = bench.empty_server().await?;
    let client = server.connect(TENANT).await?;
    write_long_history(&client, bench.history.data).await?;
    let admin = client.with_audience(Audience::Admin)?;
    admin
        .call(SetPolicyRequest { label: LABEL.into(), json_schema: b"{}".into(), ..Default::default() })
        .await?;
    let migrating = async {
        let request = MigrateSchemaRequest {
            label: LABEL.into(),
            json_schema: br#"{"required":["town"]}"#.into(),
            steps_json: br#"[{"rename":{"from":"city","to":"town"}}]"#.into(),
            ..Default::default()
        };
        let request = GetSchemaJobRequest { job_id: admin.call(request).await?.job_id };
        loop {
            tokio::time::sleep(POLL_PERIOD).await;
            let job = admin.call(request.clone()).await?.job.ok_or("the job is gone")?;
            match job.state() {
                JobState::Queued | JobState::Leased => {}
                _ if serde_json::from_slice::<serde_json::Value>(&job.stats_json)?["changed"] == 1 => {
                    return Ok(());
                }
                _ => return Err(format!("the record was not migrated: {}", job.failure_reason).into()),
            }
        }
    };
    quiet_writes_beside(bench, &server, format!("a migration of {VERSIONS} spans"), migrating).await
}

/// The quiet tenant has a thread of its own, so that it does not wait behind the neighbour's requests here.
async fn quiet_writes_beside(
    bench: &Bench,
    server: &Server,
    what: String,
    neighbor: impl Future<Output = Result<()>>,
) -> Result<Figure> {
    let (options, data) = (server.options("quiet"), bench.history.data);
    Client::connect(options.clone()).await?.call(one_record(data, 0)).await?;
    process::settle(&bench.pids(server)?).await;
    let (stop, stopped) = oneshot::channel();
    let quiet = tokio::task::spawn_blocking(move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(async { write_at_a_fixed_rate(Client::connect(options).await?, data, stopped).await })
    });
    let started = Instant::now();
    neighbor.await?;
    let seconds = started.elapsed().as_secs_f64();
    drop::<oneshot::Sender<()>>(stop);

    let mut latencies = quiet.await??;
    latencies.sort_unstable();
    let last = latencies.len().checked_sub(1).ok_or("the quiet tenant did not write")?;
    let millis = |share: f64| latencies[(last as f64 * share).ceil() as usize].as_secs_f64() * 1e3;
    let what = format!(
        "p99 of a quiet tenant's writes beside {what} ({seconds:.1} s; median {:.1} ms, longest {:.0} ms)",
        millis(0.5),
        millis(1.0)
    );
    Ok(bound(what, millis(0.99), 50.0, " ms"))
}

/// A write is sent whether or not the last was answered, and timed from when it was due. A caller that
/// waited for each answer would count a stall of any length as one slow write.
async fn write_at_a_fixed_rate(
    client: Client,
    data: Data,
    mut stopped: oneshot::Receiver<()>,
) -> Result<Vec<Duration>> {
    let (mut ticks, mut writes) = (tokio::time::interval(QUIET_WRITE_PERIOD), Vec::new());
    loop {
        let due = tokio::select! {
            due = ticks.tick() => due,
            _ = &mut stopped => return try_join_all(writes).await?.into_iter().collect(),
        };
        let (client, request) = (client.clone(), one_record(data, writes.len() as u64));
        writes.push(tokio::spawn(async move {
            client.call(request).await?;
            Ok(due.elapsed())
        }));
    }
}

fn one_record(data: Data, record: u64) -> CreateRecordsRequest {
    CreateRecordsRequest { records: vec![record_input(data, record)], ..Default::default() }
}
