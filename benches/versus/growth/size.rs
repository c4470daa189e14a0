//! Many records, and long histories.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use telha::client::Client;
use telha::contracts::v1::{BatchWriteRequest, RecordInput, UpdateRecordRequest};

use super::{load_of, slowdown};
use crate::data::{self, BEGINNING_MICROS, Data, FOREVER};
use crate::load::{self, History, interval, record_input};
use crate::measure::{Load, Operation, Until};
use crate::race::Workload;
use crate::report::{Figure, bound};
use crate::server::Server;
use crate::workloads::{At, BulkLoad, Filter, GroupBy, PointRead, Update};
use crate::{Bench, CALLERS, Result, Store, TENANT, process};

/// The data and its indexes as loaded. PostgreSQL's log is not counted.
pub async fn disk(bench: &Bench) -> Result<Vec<Figure>> {
    let peer = bench.peer().ok_or("this needs the peer")?;
    let size = "SELECT pg_total_relation_size('records') + pg_total_relation_size('links'),
                (SELECT coalesce(sum(pg_database_size(oid)), 0)::bigint FROM pg_database WHERE datname ~ '^telha')";
    let sizes = peer.session(&[size]).await?.run(0, &[]).await?;
    let megabytes = |column| sizes[0].get::<_, i64>(column) as f64 / 1e6;
    let ours = match bench.arguments.store {
        Store::Lmdb => process::directory_megabytes(&bench.server.data_directory())?,
        Store::Postgres => megabytes(1),
    };
    Ok(vec![bound("Size on disk, against PostgreSQL's tables and indexes", ours, megabytes(0), " MB")])
}

/// The seeded data against a tenth of it.
pub async fn scale(bench: &Bench) -> Result<Vec<Figure>> {
    let data = Data { records: bench.history.data.records / 10, ..bench.history.data };
    let small = bench.empty_server().await?;
    let history = load::into_telha(&small.connect(TENANT).await?, data).await?;
    process::settle(&bench.pids(&small)?).await;
    let figure = |what: &str, slowdown, limit| {
        bound(format!("Time of {what} with ten times the records"), slowdown, limit, "×")
    };
    Ok(vec![
        figure("`point_read`", scaled::<PointRead>(bench, &small, &history).await?, 1.5),
        figure("`filter`", scaled::<Filter>(bench, &small, &history).await?, 1.5),
        figure("`group_by`", scaled::<GroupBy>(bench, &small, &history).await?, 12.0),
        figure("loading all", bench.history.load_time.div_duration_f64(history.load_time), 12.0),
    ])
}

async fn scaled<W: Workload>(bench: &Bench, small: &Server, history: &History) -> Result<f64> {
    let small = load_of(W::prepare(bench).await?, small, TENANT, history).await?;
    let large = load_of(W::prepare(bench).await?, &bench.server, TENANT, &bench.history).await?;
    slowdown(bench, &small, &large).await
}

/// From the start of the process to the answer to a first read. The crash comes in a bulk load.
pub async fn start_up(bench: &Bench) -> Result<Vec<Figure>> {
    let server = &bench.server;
    let restart = async |signal| {
        server.stop(signal)?;
        let started = Instant::now();
        server.start_again()?;
        PointRead.telha(&server.connect(TENANT).await?, &(At::default(), data::id(0))).await?;
        Result::Ok(started.elapsed().as_secs_f64())
    };
    let clean_seconds = restart(Signal::TERM).await?;
    load::declare_indexes(&server.connect("crashing").await?).await?;
    let loading = load_of(BulkLoad, server, "crashing", &bench.history).await?;
    loading.run(Until::Elapsed(Duration::from_secs(2))).await?;
    let crash_seconds = restart(Signal::KILL).await?;
    process::settle(&bench.pids(server)?).await;
    Ok(vec![
        bound("Serving after a clean stop", clean_seconds, 1.0, " s"),
        bound("Serving after a crash", crash_seconds, 5.0, " s"),
    ])
}

pub const VERSIONS: i64 = 100_000;
const VERSIONS_PER_COMMIT: i64 = 100;
const VERSION_MICROS: i64 = 3_600_000_000;

fn first_version(data: Data, id: uuid::Uuid) -> RecordInput {
    RecordInput {
        id: Some(id.to_string()),
        valid_time: interval(BEGINNING_MICROS, FOREVER),
        ..record_input(data, 0)
    }
}

/// Gives the first record a version for each of 100,000 hours, and returns the times of those commits.
pub async fn write_long_history(client: &Client, data: Data) -> Result<Vec<i64>> {
    let long = data::id(0);
    client.call(BatchWriteRequest { records: vec![first_version(data, long)], ..Default::default() }).await?;
    let mut commits = Vec::new();
    for commit in 0..VERSIONS / VERSIONS_PER_COMMIT {
        let version = |hour: i64| UpdateRecordRequest {
            id: long.to_string(),
            properties_json: data.properties(hour as u64, 0),
            valid_time: interval(BEGINNING_MICROS + hour * VERSION_MICROS, FOREVER),
            ..Default::default()
        };
        let updates = (0..VERSIONS_PER_COMMIT).map(|n| version(commit * VERSIONS_PER_COMMIT + n)).collect();
        commits.push(client.call(BatchWriteRequest { updates, ..Default::default() }).await?.tx_time as i64);
    }
    Ok(commits)
}

/// A record with a version for each of 100,000 hours, against the seeded ones with a single version.
pub async fn versions(bench: &Bench) -> Result<Vec<Figure>> {
    let (server, data) = (bench.empty_server().await?, bench.history.data);
    let client = server.connect(TENANT).await?;
    load::declare_indexes(&client).await?;
    let (long, short) = (data::id(0), data::id(1));
    let ids = (1..=FRESH_RECORDS).map(data::id).collect::<Vec<_>>();
    for ids in ids.chunks(5_000) {
        let records = ids.iter().map(|id| first_version(data, *id)).collect();
        client.call(BatchWriteRequest { records, ..Default::default() }).await?;
    }
    let commits = write_long_history(&client, data).await?;
    process::settle(&bench.pids(&server)?).await;

    let reads = |id, commits: &[i64]| {
        Load::new(Reads { client: client.clone(), id, commits: commits.into() }, CALLERS)
    };
    let writes = |is_long| Load::new(Writes { client: client.clone(), is_long }, CALLERS);
    let figure = |what: &str, slowdown| {
        bound(format!("Time of {what} with 100,000 versions, not one"), slowdown, 3.0, "×")
    };
    Ok(vec![
        figure("a read of any date", slowdown(bench, &reads(short, &[]), &reads(long, &[])).await?),
        figure(
            "a read of any commit",
            slowdown(bench, &reads(short, &commits), &reads(long, &commits)).await?,
        ),
        figure("a write", slowdown(bench, &writes(false), &writes(true)).await?),
    ])
}

/// Enough that few get a second write.
const FRESH_RECORDS: u64 = 100_000;

struct Reads {
    client: Client,
    id: uuid::Uuid,
    /// If there are any, each read repeats what the present was at one of them.
    commits: Vec<i64>,
}

impl Operation for Reads {
    async fn perform(&self, _: usize, number: u64) -> Result<()> {
        let mut random = data::random(data::QUESTIONS, number);
        let tx_micros = random.choice(&self.commits).copied();
        let valid_micros = tx_micros.unwrap_or(BEGINNING_MICROS + random.i64(0..VERSIONS * VERSION_MICROS));
        let at = At { valid_micros: Some(valid_micros), tx_micros };
        let found = PointRead.telha(&self.client, &(at, self.id)).await?.records.len();
        if found == 1 { Ok(()) } else { Err("the record was not found".into()) }
    }
}

struct Writes {
    client: Client,
    is_long: bool,
}

impl Operation for Writes {
    async fn perform(&self, _: usize, number: u64) -> Result<()> {
        let id = data::id(if self.is_long { 0 } else { 1 + number % FRESH_RECORDS });
        Update.telha(&self.client, &(id, format!(r#"{{"salary":{number}}}"#))).await
    }
}
