//! What watchers cost a writer, and how long backup, restore and verify take.

use std::any::Any;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use futures_util::future::try_join_all;
use telha::client::Client;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Rpc};

use super::load_of;
use crate::measure::{ROUNDS, Round, median};
use crate::report::{Figure, bound};
use crate::server::Server;
use crate::workloads::Create;
use crate::{Bench, CALLERS, Result, TENANT, process};

const WATCHERS_OF_EACH_KIND: usize = 100;
/// A lossy stream goes on sending until its client's window is full, and only then stalls.
const WINDOW_BYTES: u32 = 64 * 1024;

/// Opens streams that nobody reads, each on a connection of its own.
async fn stall<R: Rpc + Clone>(server: &Server, audience: Audience, request: R) -> Result<Box<dyn Any>> {
    let open = async |_| {
        let endpoint = tonic::transport::Endpoint::from_shared(server.address())?;
        let channel = endpoint.initial_stream_window_size(WINDOW_BYTES).connect().await?;
        let mut request = tonic::Request::new(request.clone());
        request.metadata_mut().insert("x-telha-token", server.token_for(TENANT, audience)?.parse()?);
        let mut grpc = tonic::client::Grpc::new(channel);
        Result::Ok((telha::contracts::call::server_streaming(&mut grpc, request).await?, grpc))
    };
    Ok(Box::new(try_join_all((0..WATCHERS_OF_EACH_KIND).map(open)).await?))
}

async fn open_watches(client: &Client) -> Result<u64> {
    Ok(client.with_audience(Audience::Operator)?.call(GetStatusRequest {}).await?.open_watches)
}

/// Rounds of `create` with no watcher, in turn with rounds under 100 stalled watchers of each of five kinds.
pub async fn stalled_watchers(bench: &Bench) -> Result<Vec<Figure>> {
    let server = bench.empty_server().await?;
    let (writes, client) =
        (load_of(Create::<CALLERS>, &server, TENANT, &bench.history).await?, server.connect(TENANT).await?);
    let (mut rounds, mut gained_megabytes) = (<[Vec<Round>; 2]>::default(), 0f64);
    for _ in 0..ROUNDS {
        writes.run(bench.short_round()).await?;
        rounds[0].push(writes.run(bench.short_round()).await?);
        let before = process::heap_megabytes(server.pid());
        let watchers = [
            stall(&server, Audience::App, WatchChangesRequest::default()).await?,
            stall(&server, Audience::App, WatchClarificationsRequest::default()).await?,
            stall(&server, Audience::Operator, WatchEventsRequest::default()).await?,
            stall(&server, Audience::Operator, WatchTrafficRequest {}).await?,
            stall(&server, Audience::Operator, MonitorCallsRequest::default()).await?,
        ];
        // This round fills their windows.
        writes.run(bench.short_round()).await?;
        rounds[1].push(writes.run(bench.short_round()).await?);
        gained_megabytes = gained_megabytes.max(process::heap_megabytes(server.pid()) - before);
        if open_watches(&client).await? != (watchers.len() * WATCHERS_OF_EACH_KIND) as u64 {
            return Err("some watchers were not there for the whole round".into());
        }
    }
    let slowdown = median(&rounds[0]).per_second / median(&rounds[1]).per_second;
    Ok(vec![
        bound("Time of `create` under 100 stalled watchers of each kind", slowdown, 1.1, "×"),
        bound("Heap gained with those 500 watchers, and by the writes", gained_megabytes, 250.0, " MB"),
    ])
}

/// The seeded data, with its history and indexes, through the real commands. The copy is on LMDB.
pub async fn backup(bench: &Bench) -> Result<Vec<Figure>> {
    let beside_the_data = bench.server.data_directory();
    let scratch = tempfile::tempdir_in(beside_the_data.parent().unwrap_or(Path::new(".")))?;
    let timed = |what: &str, limit_per_million: f64, mut command: Command| -> Result<Figure> {
        let started = Instant::now();
        if !command.current_dir(scratch.path()).stdout(Stdio::null()).status()?.success() {
            return Err(format!("{command:?} failed").into());
        }
        let records = bench.history.data.records;
        let limit = limit_per_million * (records as f64 / 1e6).max(0.1);
        Ok(bound(format!("{what} of {records} records"), started.elapsed().as_secs_f64(), limit, " s"))
    };
    Ok(vec![
        timed("Backup", 30.0, bench.server.command(&["backup", "file", "--tenant", TENANT]))?,
        timed("Restore", 60.0, bench.server.command(&["restore", "file", "--data-dir", "copy"]))?,
        timed("Verify", 60.0, bench.server.command(&["verify", "--data-dir", "copy"]))?,
    ])
}
