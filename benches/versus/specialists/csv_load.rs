//! A first load of a CSV of people's histories, against DuckDB's loading it into a table on disk.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};
use telha::contracts::v1::QueryRequest;
use tempfile::TempDir;

use super::{json_from, python};
use crate::data::{self, Data, LABEL, Shape};
use crate::measure::ROUNDS;
use crate::report::{Duel, Figure};
use crate::{Bench, Result, TENANT, process};

const TARGET: f64 = 0.25;
/// Each person has one of these numbers of spans, so 1.7 on average.
const SPANS: [usize; 10] = [1, 2, 1, 3, 1, 2, 1, 3, 1, 2];
/// Some people have had their second change by then, and some not.
const CHECKED_DAY: &str = "2014-07-01";

pub async fn csv_load(bench: &Bench) -> Result<Vec<Figure>> {
    duel(bench, Data::CSV_HEADER, "email", Data::write_csv_version).await
}

pub async fn csv_load_narrow(bench: &Bench) -> Result<Vec<Figure>> {
    duel(bench, Data::NARROW_CSV_HEADER, "id", Data::write_narrow_csv_version).await
}

type WriteVersion = fn(Data, &mut Vec<u8>, u64, usize);

async fn duel(bench: &Bench, header: &str, key: &str, write_version: WriteVersion) -> Result<Vec<Figure>> {
    let directory = TempDir::with_prefix_in("csv-", &bench.arguments.scratch)?;
    let file = directory.path().join("people.csv");
    let data = Data { shape: Shape::Plain, records: bench.arguments.records() };
    let rows = write_file(&file, data, header, write_version)?;

    let mut seconds = <[Vec<f64>; 2]>::default();
    for round in 0..ROUNDS {
        let (ours, answer) = into_telha(bench, &file, key).await?;
        seconds[0].push(ours);
        if !bench.arguments.alone {
            let database = directory.path().join(format!("{round}.duckdb"));
            let arguments = [database.as_os_str(), file.as_os_str(), CHECKED_DAY.as_ref()];
            let (theirs, their_answer): (f64, Value) = python(include_str!("csv_load.py"), &arguments)?;
            if answer != their_answer {
                return Err(format!("Telha answers {answer}, and DuckDB {their_answer}").into());
            }
            seconds[1].push(theirs);
        }
    }
    let [telha, peer] = seconds.map(|mut seconds| {
        seconds.sort_unstable_by(f64::total_cmp);
        seconds.get(ROUNDS / 2).map(|median| rows as f64 / median)
    });
    Ok(Vec::from_iter(
        telha.map(|telha| Figure::Duel(Duel { peer_name: "DuckDB", target: TARGET, telha, peer })),
    ))
}

/// Gives the number of rows.
fn write_file(path: &Path, data: Data, header: &str, write_version: WriteVersion) -> Result<usize> {
    let (mut file, mut row, mut rows) = (BufWriter::new(File::create(path)?), Vec::new(), 0);
    writeln!(file, "{},valid_from,valid_to", header.trim_end())?;
    for (record, spans) in (0..data.records).zip(SPANS.into_iter().cycle()) {
        let day = |generation| jiff::Timestamp::from_microsecond(data::start_micros(record, generation));
        for generation in 0..spans {
            row.clear();
            write_version(data, &mut row, record, generation);
            file.write_all(row.trim_ascii_end())?;
            write!(file, ",{},", day(generation)?.strftime("%F"))?;
            if generation + 1 < spans {
                write!(file, "{}", day(generation + 1)?.strftime("%F"))?;
            }
            writeln!(file)?;
        }
        rows += spans;
    }
    // Or writing it back would fall into the first round.
    file.into_inner()?.sync_all()?;
    Ok(rows)
}

/// The seconds that `telha ingest` takes, and the head count and payroll on the day that is checked.
async fn into_telha(bench: &Bench, file: &Path, key: &str) -> Result<(f64, Value)> {
    let server = bench.empty_server().await?;
    let mut command = server.command(&["ingest", "--json", "--label", LABEL, "--key", key]);
    command.args(["--valid-from", "valid_from", "--valid-to", "valid_to", "--tenant", TENANT]).arg(file);
    let started = Instant::now();
    json_from::<Value>(&mut command)?;
    let seconds = started.elapsed().as_secs_f64();

    let metrics = json!({"people": {"$count": {}}, "payroll": {"$sum": "salary"}});
    let query = json!({"find": LABEL, "aggregate": {"metrics": metrics}, "atValidTime": CHECKED_DAY});
    let request = QueryRequest { query_json: query.to_string().into() };
    let groups: Value =
        serde_json::from_slice(&server.connect(TENANT).await?.call(request).await?.aggregates_json)?;
    // PostgreSQL outlives this server, and should be at rest before the peer's turn.
    process::settle(&bench.pids(&server)?).await;
    Ok((seconds, json!([groups[0]["people"], groups[0]["payroll"]])))
}
