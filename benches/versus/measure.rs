//! The load generator: callers that each start an operation as soon as their last one is answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::{Result, process};

pub const ROUNDS: usize = 3;

/// Something to do over and over.
pub trait Operation: Send + Sync + 'static {
    /// No two calls get the same `number`.
    fn perform(&self, caller: usize, number: u64) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    Done(u64),
}

#[derive(Clone, Copy, Default)]
pub struct Round {
    pub count: f64,
    pub per_second: f64,
    pub p50_millis: f64,
    pub p99_millis: f64,
    pub longest_millis: f64,
    /// For each operation, with the work that it left for later.
    pub server_cpu_micros: f64,
    pub client_cpu_micros: f64,
}

impl Round {
    /// The figures for one of the things that an operation does `units` of.
    pub fn in_units(self, units: f64) -> Self {
        Self {
            per_second: self.per_second * units,
            server_cpu_micros: self.server_cpu_micros / units,
            client_cpu_micros: self.client_cpu_micros / units,
            ..self
        }
    }
}

/// An operation with its callers.
pub struct Load<O> {
    pub operation: Arc<O>,
    pub callers: usize,
}

/// Shared by all loads, so that no round repeats the questions of another. The first are for checks.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1_000);

impl<O: Operation> Load<O> {
    pub fn new(operation: O, callers: usize) -> Self {
        Self { operation: Arc::new(operation), callers }
    }

    /// Runs, then waits until `servers` are at rest, so that nothing spills into the next round.
    pub async fn measure(&self, until: Until, servers: &[u32]) -> Result<Round> {
        let cpu_before = process::cpu_seconds(servers);
        let round = self.run(until).await?;
        let cpu_seconds = process::settle(servers).await - cpu_before;
        Ok(Round { server_cpu_micros: cpu_seconds * 1e6 / round.count, ..round })
    }

    pub async fn run(&self, until: Until) -> Result<Round> {
        let (first_number, started) = (NEXT_NUMBER.load(Ordering::Relaxed), Instant::now());
        self.run_while(move |number| match until {
            // Reads go through their coordinates in fours, and a round of a few slow ones needs each as often.
            Until::Elapsed(length) => {
                started.elapsed() < length || !(number - first_number).is_multiple_of(4)
            }
            Until::Done(count) => number - first_number < count,
        })
        .await
    }

    pub async fn run_while(&self, goes_on: impl Fn(u64) -> bool + Clone + Send + 'static) -> Result<Round> {
        let started = Instant::now();
        let spawn = |caller| {
            let (operation, goes_on) = (self.operation.clone(), goes_on.clone());
            tokio::spawn(async move {
                let (mut latencies, mut last) = (Vec::new(), Instant::now());
                loop {
                    let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
                    if !goes_on(number) {
                        return Result::Ok(latencies);
                    }
                    operation.perform(caller, number).await?;
                    let now = Instant::now();
                    latencies.push(now - std::mem::replace(&mut last, now));
                }
            })
        };
        let cpu_before = process::own_cpu_seconds();
        let latencies = try_join_all((0..self.callers).map(spawn)).await?;
        let (seconds, cpu_seconds) =
            (started.elapsed().as_secs_f64(), process::own_cpu_seconds() - cpu_before);

        let mut latencies = latencies.into_iter().collect::<Result<Vec<_>>>()?.concat();
        latencies.sort_unstable();
        let count = latencies.len() as f64;
        let last = latencies.len().checked_sub(1).ok_or("a round ended before its first operation")?;
        let millis = |share: f64| latencies[((count * share) as usize).min(last)].as_secs_f64() * 1e3;
        Ok(Round {
            count,
            per_second: count / seconds,
            p50_millis: millis(0.5),
            p99_millis: millis(0.99),
            longest_millis: millis(1.0),
            server_cpu_micros: 0.0,
            client_cpu_micros: cpu_seconds * 1e6 / count,
        })
    }
}

/// The median of each figure.
pub fn median(rounds: &[Round]) -> Round {
    let of = |figure: fn(&Round) -> f64| {
        let mut figures: Vec<_> = rounds.iter().map(figure).collect();
        figures.sort_unstable_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    Round {
        count: of(|round| round.count),
        per_second: of(|round| round.per_second),
        p50_millis: of(|round| round.p50_millis),
        p99_millis: of(|round| round.p99_millis),
        longest_millis: of(|round| round.longest_millis),
        server_cpu_micros: of(|round| round.server_cpu_micros),
        client_cpu_micros: of(|round| round.client_cpu_micros),
    }
}
