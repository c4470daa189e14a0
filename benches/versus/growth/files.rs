//! Ingesting large CSV files, from the first byte sent until the records are visible.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::stream;
use telha::client::Client;
use telha::contracts::v1::{GetJobRequest, IngestRequest, JobState};

use super::load_of;
use crate::data::{Data, LABEL, Shape};
use crate::measure::Until;
use crate::race::Workload;
use crate::report::{Figure, bound};
use crate::workloads::{BulkLoad, Create};
use crate::{Bench, Result, TENANT, load, process};

const ROWS_PER_MESSAGE: u64 = 2_000;
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// The same rows as a file and as `bulk_load`, each into an empty server with the two indexes.
pub async fn ingest(bench: &Bench) -> Result<Vec<Figure>> {
    let mut history = bench.history.clone();
    history.data.shape = Shape::Plain;
    let rows = history.data.records;

    let server = bench.empty_server().await?;
    load::declare_indexes(&server.connect(TENANT).await?).await?;
    let calls = Until::Done(rows / BulkLoad::UNITS as u64);
    let bulk = load_of(BulkLoad, &server, TENANT, &history).await?.run(calls).await?;
    let bulk_seconds = bulk.count / bulk.per_second;
    drop(server);

    let server = bench.empty_server().await?;
    let seconds = ingest_rows(&server.connect(TENANT).await?, history.data).await?.as_secs_f64();
    let what = format!(
        "Time of a CSV of {rows} rows ({seconds:.1} s) over that of `bulk_load` ({bulk_seconds:.1} s)"
    );
    Ok(vec![bound(what, seconds / bulk_seconds, 2.0, "×")])
}

/// Half a gigabyte, while a caller of the same tenant and one of another keep writing.
pub async fn large_csv(bench: &Bench) -> Result<Vec<Figure>> {
    const ROW_BYTES: u64 = 139;
    let megabytes = if bench.arguments.quick { 100 } else { 500 };
    let data = Data { shape: Shape::Plain, records: megabytes * 1_000_000 / ROW_BYTES };
    let server = bench.empty_server().await?;
    let client = server.connect(TENANT).await?;
    let same = load_of(Create::<1>, &server, TENANT, &bench.history).await?;
    let other = load_of(Create::<1>, &server, "bystander", &bench.history).await?;

    let is_running = Arc::new(AtomicBool::new(true));
    let flag = is_running.clone();
    let goes_on = move |_| flag.load(Ordering::Relaxed);
    let ingesting = async {
        let time = ingest_rows(&client, data).await;
        is_running.store(false, Ordering::Relaxed);
        time
    };
    let watching = async {
        let mut peak_megabytes = 0.0;
        while goes_on(0) {
            peak_megabytes = process::heap_megabytes(server.pid()).max(peak_megabytes);
            tokio::time::sleep(POLL_PERIOD).await;
        }
        Ok(peak_megabytes)
    };
    let (time, peak_megabytes, same, other) = tokio::try_join!(
        ingesting,
        watching,
        same.run_while(goes_on.clone()),
        other.run_while(goes_on.clone())
    )?;
    let what = format!("Peak heap while ingesting {megabytes} MB of CSV ({:.0} s)", time.as_secs_f64());
    Ok(vec![
        bound(what, peak_megabytes, 500.0, " MB"),
        bound("p99 of another tenant's writes meanwhile", other.p99_millis, 250.0, " ms"),
        bound("Longest write of the same tenant meanwhile", same.longest_millis, 2_000.0, " ms"),
    ])
}

async fn ingest_rows(client: &Client, data: Data) -> Result<Duration> {
    load::declare_indexes(client).await?;
    let first = IngestRequest {
        source_name: "people.csv".into(),
        format: "csv".into(),
        options_json: format!(r#"{{"label":"{LABEL}","key":["email"]}}"#).into(),
        content: Data::CSV_HEADER.into(),
        ..Default::default()
    };
    let rest = (0..data.records).step_by(ROWS_PER_MESSAGE as usize).map(move |start| {
        let mut content = Vec::new();
        (start..data.records.min(start + ROWS_PER_MESSAGE)).for_each(|row| data.write_csv(&mut content, row));
        IngestRequest { content, ..Default::default() }
    });

    let started = Instant::now();
    let job_id = client.upload(stream::iter(std::iter::once(first).chain(rest))).await?.job_id;
    let job = loop {
        tokio::time::sleep(POLL_PERIOD).await;
        let job =
            client.call(GetJobRequest { job_id: job_id.clone() }).await?.job.ok_or("the job is gone")?;
        if !matches!(job.state(), JobState::Queued | JobState::Leased) {
            break job;
        }
    };
    let stats: serde_json::Value = serde_json::from_slice(&job.stats_json).unwrap_or_default();
    if stats["added"] != data.records {
        return Err(format!("not every row was added: {stats} {}", job.failure_reason).into());
    }
    Ok(started.elapsed())
}
