//! Metrics in Prometheus's text format. Labels come only from the contract's methods and the closed list of
//! reasons, so their number is bounded, they need no escaping, and they tell nothing of any tenant.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::problems::ProblemFinder;
use super::status::status;
use crate::runtime::load::BUCKETS_MICROS;

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

fn family(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP telha_{name} {help}\n# TYPE telha_{name} {kind}\n")
}

pub async fn metrics(finder: &Arc<ProblemFinder>) -> String {
    let mut outcomes = family("calls_total", "counter", "Calls that have ended, by status: ok, or a reason.");
    let mut latency =
        family("call_seconds", "histogram", "How long calls took. A stream counts until it opens.");
    let mut meters = Vec::from_iter(&finder.tenants.runtime.load.meters);
    meters.sort_unstable_by_key(|(path, _)| **path);
    for (path, meter) in meters {
        // Read first, so that the failures are among the calls counted.
        let mut statuses = Vec::from_iter(meter.failures.lock().clone());
        let buckets = meter.buckets.each_ref().map(|count| count.load(Relaxed));
        let (method, count) = (path.trim_start_matches("/telha.v1."), buckets.iter().sum::<u64>());
        if count == 0 {
            continue;
        }
        statuses.push(("ok", count.saturating_sub(statuses.iter().map(|(_, count)| count).sum())));
        statuses.sort_unstable();
        for (status, count) in statuses {
            outcomes += &format!("telha_calls_total{{method=\"{method}\",status=\"{status}\"}} {count}\n");
        }
        let bounds = BUCKETS_MICROS.iter().map(|bound| seconds(*bound).to_string()).chain(["+Inf".into()]);
        let mut within = 0;
        for (bound, count) in bounds.zip(buckets) {
            within += count;
            latency += &format!("telha_call_seconds_bucket{{method=\"{method}\",le=\"{bound}\"}} {within}\n");
        }
        let total = seconds(meter.total_micros.load(Relaxed));
        latency += &format!("telha_call_seconds_sum{{method=\"{method}\"}} {total}\n");
        latency += &format!("telha_call_seconds_count{{method=\"{method}\"}} {count}\n");
    }

    let status = status(finder).await;
    let is_healthy = status.problem.is_empty();
    let own = [
        ("store_healthy", "1 while the store can serve.", u64::from(is_healthy)),
        ("start_time_seconds", "When the process started.", status.start_time / 1_000_000),
        ("calls_in_flight", "Calls in progress.", status.calls_in_flight),
        ("calls_waiting", "Calls that wait for a thread.", status.calls_waiting),
        ("open_watches", "Open watches and running backups.", status.open_watches),
    ];
    // A figure that could not be read is left out rather than shown as 0.
    let stored = [
        ("store_bytes", "What the store takes on disk.", status.store_bytes),
        ("tenants", "Tenants that have ever written.", status.tenant_count),
        ("tenants_damaged", "Tenants in whose data this server has met damage.", status.tenants_damaged),
        (
            "tenants_ahead",
            "Tenants whose last commit is over five minutes ahead of the clock.",
            status.tenants_ahead,
        ),
        ("jobs_ready", "Jobs that wait for a worker or for their time.", status.jobs_ready),
        ("jobs_leased", "Jobs that are being worked on.", status.jobs_leased),
    ];
    let gauges = own.into_iter().chain(stored.into_iter().filter(|_| is_healthy));
    let gauges =
        gauges.map(|(name, help, value)| family(name, "gauge", help) + &format!("telha_{name} {value}\n"));
    [outcomes, latency].into_iter().chain(gauges).collect()
}
