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
use crate::{Bench, Result, Store, TENANT, load, process};

const ROWS_PER_MESSAGE: u64 = 2_000;
const ROW_BYTES: u64 = 139;
const POLL_PERIOD: Duration = Duration::from_millis(10);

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

/// A file of 12 MiB, and then its next edition, in which one row in a hundred is changed, inserted or removed.
pub async fn reload(bench: &Bench) -> Result<Vec<Figure>> {
    const FILE_BYTES: usize = 12 << 20;
    const LOADS: usize = 5;
    let data = Data { shape: Shape::Plain, records: FILE_BYTES as u64 / ROW_BYTES };
    let mut files = [Data::CSV_HEADER; 2].map(Vec::from);
    let mut random = fastrand::Rng::with_seed(1);
    for row in 0..data.records {
        data.write_csv(&mut files[0], row);
        match random.u32(..500) {
            0 => {}
            1 => [data.records + row, row].into_iter().for_each(|row| data.write_csv(&mut files[1], row)),
            2..5 => {
                files[1].extend(b"Dr ");
                data.write_csv(&mut files[1], row);
            }
            _ => data.write_csv(&mut files[1], row),
        }
    }

    // For each round: the seconds of both loads, their processor seconds, and the megabytes that the second added.
    let mut rounds = Vec::new();
    for _ in 0..LOADS {
        let server = bench.empty_server().await?;
        let (client, pids) = (server.connect(TENANT).await?, [server.pid()]);
        let mut costs = [[0.0; 3]; 2];
        for (file, cost) in files.iter().zip(&mut costs) {
            let cpu_before = process::settle(&pids).await;
            let (time, _) =
                ingest_file(&client, "csv", Vec::from_iter(file.chunks(1 << 19).map(Vec::from)).into_iter())
                    .await?;
            let cpu_seconds = process::settle(&pids).await - cpu_before;
            *cost = [
                time.as_secs_f64(),
                cpu_seconds,
                process::directory_megabytes(&server.data_directory()).unwrap_or(0.0),
            ];
        }
        let [first, second] = costs;
        rounds.push([first[0], second[0], first[1], second[1], second[2] - first[2]]);
    }
    let [first, second, first_cpu, second_cpu, megabytes] = std::array::from_fn(|figure| {
        rounds.sort_by(|left, right| left[figure].total_cmp(&right[figure]));
        rounds[LOADS / 2][figure]
    });
    let over = |what, second: f64, first: f64| {
        let what = format!(
            "{what} of reloading 12 MiB with 1% changed ({second:.2} s) over the first load's ({first:.2} s)"
        );
        bound(what, second / first, 0.5, "×")
    };
    let mut figures = vec![over("Time", second, first)];
    // PostgreSQL's own work and files are not the server's.
    if matches!(bench.arguments.store, Store::Lmdb) {
        figures.push(over("Processor time", second_cpu, first_cpu));
        figures.push(bound(
            "Growth of the data directory by that reload",
            megabytes,
            files[1].len() as f64 / 4e6,
            " MB",
        ));
    }
    Ok(figures)
}

async fn ingest_rows(client: &Client, data: Data) -> Result<Duration> {
    load::declare_indexes(client).await?;
    let rows = (0..data.records).step_by(ROWS_PER_MESSAGE as usize).map(move |start| {
        let mut content = Vec::new();
        (start..data.records.min(start + ROWS_PER_MESSAGE)).for_each(|row| data.write_csv(&mut content, row));
        content
    });
    let (time, stats) =
        ingest_file(client, "csv", std::iter::once(Data::CSV_HEADER.into()).chain(rows)).await?;
    if stats["added"] != data.records {
        return Err(format!("not every row was added: {stats}").into());
    }
    Ok(time)
}

/// Also gives the job's stats.
pub async fn ingest_file(
    client: &Client,
    format: &str,
    pieces: impl Iterator<Item = Vec<u8>> + Send + 'static,
) -> Result<(Duration, serde_json::Value)> {
    let first = IngestRequest {
        source_name: format!("people.{format}"),
        format: format.into(),
        options_json: format!(r#"{{"label":"{LABEL}","key":["email"]}}"#).into(),
        ..Default::default()
    };
    let rest = pieces.map(|content| IngestRequest { content, ..Default::default() });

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
    if job.state() != JobState::Succeeded {
        return Err(format!("the file was not loaded: {}", job.failure_reason).into());
    }
    Ok((started.elapsed(), serde_json::from_slice(&job.stats_json)?))
}
