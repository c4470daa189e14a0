//! Many tenants, and one that takes all it can.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use telha::contracts::token::Tenant;
use telha::contracts::v1::CreateRecordsRequest;

use super::load_of;
use crate::data::{Data, LABEL};
use crate::load::{self, record_input};
use crate::measure::{Load, Until};
use crate::report::{Figure, bound};
use crate::workloads::{At, GroupBy, PointRead};
use crate::{Bench, Result, TENANT, process};

const TENANTS: u64 = 10_000;
const RECORDS_PER_TENANT: u64 = 10;

/// Each tenant writes ten records and reads them. Then the server is left alone.
pub async fn tenants(bench: &Bench) -> Result<Vec<Figure>> {
    let server = bench.empty_server().await?;
    let connection = server.connect(TENANT).await?;
    let visit = async |tenant: u64| {
        let client = connection.with_tenant(Tenant::new(&format!("tenant-{tenant}"), "default")?)?;
        let records =
            (0..RECORDS_PER_TENANT).map(|record| record_input(bench.history.data, record)).collect();
        client.call(CreateRecordsRequest { records, ..Default::default() }).await?;
        let found =
            client.call(At::default().query(format_args!(r#""find":"{LABEL}""#))).await?.records.len();
        if found as u64 == RECORDS_PER_TENANT {
            Result::Ok(())
        } else {
            Err("a tenant saw the wrong records".into())
        }
    };
    let visit_all = |tenants| stream::iter(tenants).map(&visit).buffer_unordered(32).try_collect::<()>();
    visit_all(0..100).await?;
    let with_few = process::threads_and_files(server.pid());
    visit_all(100..TENANTS).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let gained = process::threads_and_files(server.pid()) - with_few;
    Ok(vec![
        bound("Idle heap with 10,000 tenants", process::heap_megabytes(server.pid()), 200.0, " MB"),
        bound("Threads and files gained from 100 tenants to 10,000", gained, 10.0, ""),
    ])
}

/// Sixteen callers of one tenant scan all of its records, while another tenant reads.
pub async fn flood(bench: &Bench) -> Result<Vec<Figure>> {
    let data = Data { records: 10_000, ..bench.history.data };
    let history = load::into_telha(&bench.server.connect("bystander").await?, data).await?;
    let reads = Load { callers: 4, ..load_of(PointRead, &bench.server, "bystander", &history).await? };
    let scans = Load { callers: 16, ..load_of(GroupBy, &bench.server, TENANT, &bench.history).await? };
    let length = Until::Elapsed(Duration::from_secs(3));
    let (_, reads) = tokio::try_join!(scans.run(length), reads.run(length))?;
    Ok(vec![bound(
        "p99 of point reads while another tenant floods with scans",
        reads.p99_millis,
        20.0,
        " ms",
    )])
}
