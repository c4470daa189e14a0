//! Metrics for Prometheus, in the OpenMetrics text format.
//!
//! Calls are counted in `runtime`, and the rest is read from the status at each scrape. Labels come only from the
//! contract's methods and the closed list of reasons, so their number is bounded and they tell nothing of any tenant.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::problems::ProblemFinder;
use super::status::status;
use crate::error::{Error, Result};
use crate::runtime::load::{BUCKETS_MICROS, MethodCounts};

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

#[derive(Debug)]
struct Calls(Vec<MethodCounts>);

impl Collector for Calls {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let method = |counts: &MethodCounts| ("method", counts.path.trim_start_matches("/telha.v1."));
        let help = "Calls that have ended, by status: ok, or a reason.";
        let mut outcomes = encoder.encode_descriptor("calls", help, None, MetricType::Counter)?;
        for counts in &self.0 {
            let succeeded = ("ok", counts.ended().saturating_sub(counts.failed()));
            for (status, count) in counts.failures.clone().into_iter().chain([succeeded]) {
                let labels = [method(counts), ("status", status)];
                outcomes.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
        let help = "How long calls took. A stream counts until it opens.";
        let mut latency = encoder.encode_descriptor("call_seconds", help, None, MetricType::Histogram)?;
        for counts in &self.0 {
            let bounds = BUCKETS_MICROS.map(seconds).into_iter().chain([f64::INFINITY]);
            let (labels, buckets) = ([method(counts)], Vec::from_iter(bounds.zip(counts.buckets)));
            let mut histogram = latency.encode_family(&labels)?;
            histogram.encode_histogram::<NoLabelSet>(
                seconds(counts.total_micros),
                counts.ended(),
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}

pub async fn metrics(finder: &Arc<ProblemFinder>) -> Result<String> {
    let mut registry = Registry::with_prefix("telha");
    registry.register_collector(Box::new(Calls(finder.tenants.runtime.load.counts())));
    let status = status(finder).await;
    let is_healthy = status.problem.is_empty();
    let own = [
        ("store_healthy", "1 while the store can serve", u64::from(is_healthy)),
        ("start_time_seconds", "When the process started", status.start_time / 1_000_000),
        ("calls_in_flight", "Calls in progress", status.calls_in_flight),
        ("calls_waiting", "Calls that wait for a thread", status.calls_waiting),
        ("open_watches", "Open watches and running backups", status.open_watches),
    ];
    // A figure that could not be read is left out rather than shown as 0.
    let stored = [
        ("store_bytes", "What the store takes on disk", status.store_bytes),
        ("tenants", "Tenants that have ever written", status.tenant_count),
        ("tenants_damaged", "Tenants in whose data this server has met damage", status.tenants_damaged),
        (
            "tenants_ahead",
            "Tenants whose last commit is over five minutes ahead of the clock",
            status.tenants_ahead,
        ),
        ("jobs_ready", "Jobs that wait for a worker or for their time", status.jobs_ready),
        ("jobs_leased", "Jobs that are being worked on", status.jobs_leased),
    ];
    for (name, help, value) in own.into_iter().chain(stored.into_iter().filter(|_| is_healthy)) {
        registry.register(name, help, ConstGauge::new(value));
    }
    let mut exposition = String::new();
    text::encode(&mut exposition, &registry).map_err(Error::internal)?;
    Ok(exposition)
}
