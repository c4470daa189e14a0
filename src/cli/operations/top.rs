//! `telha top`

use std::collections::BTreeMap;
use std::time::Duration;

use console::Term;
use telha_contracts::Audience;
use telha_contracts::v1::*;

use super::{named_ids, print_message, tenant_name};
use crate::cli::Flags;
use crate::cli::output::{Table, escaped, note, output_failed, print_line, tx_time};
use crate::client::Client;
use crate::error::Result;
use crate::transcode::Shape;

const REFRESH_MICROS: u64 = 1_000_000;
/// The header, the totals, and the line that the cursor rests on.
const RESERVED_ROWS: usize = 3;

/// Show this server's calls by tenant, busiest first, every second
#[derive(clap::Args)]
pub struct Top {
    /// Print a line for each call instead
    #[arg(long)]
    calls: bool,
    /// Stop after this many refreshes, or with --calls this many calls
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Top {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let (client, count) = (flags.connect(Audience::Operator).await?, self.count.unwrap_or(u64::MAX));
        if self.calls {
            show_calls(&client, flags, count).await
        } else {
            show_tenants(&client, flags, count).await
        }
    }
}

async fn show_tenants(client: &Client, flags: &Flags, count: u64) -> Result<()> {
    let (only, shape) = (named_ids(flags)?, Shape::of::<WatchTrafficResponse>());
    let mut updates = client.stream(WatchTrafficRequest {}).await?;
    for _ in 0..count {
        let (mut sum, mut tenants) = (WatchTrafficResponse::default(), BTreeMap::<_, TenantTraffic>::new());
        while sum.interval_micros < REFRESH_MICROS {
            let Some(update) = updates.message().await? else { return Ok(()) };
            sum.interval_micros += update.interval_micros;
            sum.dropped += update.dropped;
            for part in update.tenants {
                let ids = (part.tenant_id.clone(), part.organization_id.clone());
                if only.0.is_empty() || only == ids {
                    let add = |total: &mut TenantTraffic| {
                        total.calls += part.calls;
                        total.errors += part.errors;
                        total.total_micros += part.total_micros;
                        total.slowest_micros = total.slowest_micros.max(part.slowest_micros);
                    };
                    tenants.entry(ids).and_modify(add).or_insert(part);
                }
            }
        }
        sum.tenants = tenants.into_values().collect();
        sum.tenants.sort_by_key(|tenant| std::cmp::Reverse(tenant.calls));
        if flags.json { print_message(&shape, &sum) } else { draw(&sum) }?;
    }
    Ok(())
}

fn draw(traffic: &WatchTrafficResponse) -> Result<()> {
    let rate = |count: u64| format!("{:.0}", count as f64 * 1e6 / traffic.interval_micros as f64);
    let terminal = Term::stdout();
    let rows = terminal
        .size_checked()
        .map_or(usize::MAX, |(rows, _)| usize::from(rows).saturating_sub(RESERVED_ROWS));
    let mut table = Table::new(["tenant", "calls/s", "errors/s", "mean", "slowest"]);
    for tenant in traffic.tenants.iter().take(rows) {
        table.add([
            tenant_name(&tenant.tenant_id, &tenant.organization_id),
            rate(tenant.calls),
            rate(tenant.errors),
            duration(tenant.total_micros / tenant.calls.max(1)),
            duration(tenant.slowest_micros),
        ]);
    }
    if terminal.is_term() {
        terminal.clear_screen().map_err(output_failed)?;
    }
    table.print()?;
    let total = rate(traffic.tenants.iter().map(|tenant| tenant.calls).sum());
    let missed = if traffic.dropped > 0 { "; fell behind, and missed some" } else { "" };
    print_line(format_args!("{total} calls/s in all; active tenants: {}{missed}", traffic.tenants.len()))
}

async fn show_calls(client: &Client, flags: &Flags, mut count: u64) -> Result<()> {
    let ((tenant_id, organization_id), shape) = (named_ids(flags)?, Shape::of::<CallSummary>());
    let mut batches = client.stream(MonitorCallsRequest { tenant_id, organization_id }).await?;
    while count > 0
        && let Some(batch) = batches.message().await?
    {
        if batch.dropped > 0 {
            note(format_args!("fell behind, and missed {} calls", batch.dropped));
        }
        for call in batch.calls.iter().take(usize::try_from(count).unwrap_or(usize::MAX)) {
            count -= 1;
            if flags.json {
                print_message(&shape, call)?;
                continue;
            }
            let (time, elapsed) = (tx_time(call.end_time), duration(call.elapsed_micros));
            let (method, tenant) =
                (call.method.rsplit('/').next(), tenant_name(&call.tenant_id, &call.organization_id));
            let line = format!(
                "{time:27}  {elapsed:>8}  {:20}  {:16}  {tenant}",
                method.unwrap_or_default(),
                call.status
            );
            print_line(escaped(line.trim_end()))?;
        }
    }
    Ok(())
}

fn duration(micros: u64) -> String {
    format!("{:.1?}", Duration::from_micros(micros))
}
