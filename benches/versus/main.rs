//! Telha against PostgreSQL, on the same data and the same work. `docs/performance.md` has the method.
//!
//! To add a workload, implement [`race::Workload`] and give it a line in [`TASKS`].

mod data;
mod growth;
mod load;
mod measure;
mod peer;
mod process;
mod race;
mod report;
mod server;
mod specialists;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use futures_util::future::LocalBoxFuture;
use tokio::runtime;

use crate::data::{Data, RECENT_CHANGES, Shape};
use crate::load::History;
use crate::measure::Until;
use crate::peer::Peer;
use crate::race::race;
use crate::report::{Figure, Report};
use crate::server::Server;
use crate::workloads::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Task = fn(&Bench) -> LocalBoxFuture<'_, Result<Vec<Figure>>>;

/// Name, group and work. They run in this order, so all that reads sees the data as it was loaded.
const TASKS: &[(&str, &str, Task)] = &[
    ("point_read", "speed", race::<PointRead>),
    ("rest_point_read", "growth", |bench| Box::pin(growth::rest_point_read(bench))),
    ("filter", "speed", race::<Filter>),
    ("two_hops", "speed", race::<TwoHops>),
    ("group_by", "speed", race::<GroupBy>),
    ("compare", "speed", race::<Compare>),
    ("disk", "growth", |bench| Box::pin(growth::disk(bench))),
    ("scale", "growth", |bench| Box::pin(growth::scale(bench))),
    ("backup", "growth", |bench| Box::pin(growth::backup(bench))),
    ("flood", "growth", |bench| Box::pin(growth::flood(bench))),
    ("start_up", "growth", |bench| Box::pin(growth::start_up(bench))),
    ("text", "speed", race::<Text>),
    ("vector", "speed", |bench| Box::pin(vector(bench))),
    ("update", "speed", race::<Update>),
    ("create", "speed", race::<Create<CALLERS>>),
    ("create_serial", "speed", race::<Create<1>>),
    ("job_cycle", "speed", race::<JobCycle>),
    ("bulk_load", "speed", race::<BulkLoad>),
    ("ingest", "growth", |bench| Box::pin(growth::ingest(bench))),
    ("parquet", "growth", |bench| Box::pin(growth::parquet(bench))),
    ("excel", "growth", |bench| Box::pin(growth::excel(bench))),
    ("policy", "growth", |bench| Box::pin(growth::policy(bench))),
    ("who_and_why", "growth", |bench| Box::pin(growth::who_and_why(bench))),
    ("unique_index", "growth", |bench| Box::pin(growth::unique_index(bench))),
    ("versions", "growth", |bench| Box::pin(growth::versions(bench))),
    ("stalled_watchers", "growth", |bench| Box::pin(growth::stalled_watchers(bench))),
    ("busy_neighbor", "growth", |bench| Box::pin(growth::busy_neighbor(bench))),
    ("tenants", "growth", |bench| Box::pin(growth::tenants(bench))),
    ("reload", "growth", |bench| Box::pin(growth::reload(bench))),
    ("large_csv", "growth", |bench| Box::pin(growth::large_csv(bench))),
    ("csv_load", "specialists", |bench| Box::pin(specialists::csv_load(bench))),
    ("csv_load_narrow", "specialists", |bench| Box::pin(specialists::csv_load_narrow(bench))),
];

/// Measures Telha against PostgreSQL
#[derive(Parser)]
#[command(bin_name = "benches/run")]
struct Arguments {
    /// What to measure. `speed`, `growth` and `specialists` each stand for a table
    #[arg(default_value = "speed", value_name = "WORKLOAD", value_parser = task_names())]
    workloads: Vec<String>,
    /// Rounds of one second, not three
    #[arg(long)]
    quick: bool,
    /// Print a line of JSON for each figure, in place of the tables
    #[arg(long)]
    json: bool,
    /// Where Telha keeps its data
    #[arg(long, value_enum, default_value_t = Store::Lmdb)]
    store: Store,
    #[arg(long, value_enum, default_value_t = Shape::Plain)]
    shape: Shape,
    /// A multiple of 10,000 [default: 1,000,000; 250,000 if wide; 100,000 with --store postgres]
    #[arg(long, value_parser = record_count)]
    records: Option<u64>,
    /// Leave the peer out, to profile Telha
    #[arg(long)]
    alone: bool,
    /// Where both sides keep their files. It must be on a real disk
    #[arg(long, value_name = "DIRECTORY", default_value = "/var/tmp")]
    scratch: PathBuf,
    /// Build incrementally and without link-time optimization, so that an edit is measured sooner
    #[arg(long)]
    tune: bool,
    /// Measure this build of `telha`, such as an earlier release
    #[arg(long, value_name = "PATH")]
    server: Option<PathBuf>,
    /// Cargo passes this for `cargo bench`, and not for `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Arguments {
    fn records(&self) -> u64 {
        self.records.unwrap_or(match (self.store, self.shape) {
            (Store::Postgres, _) => 100_000,
            (Store::Lmdb, Shape::Wide) => 250_000,
            (Store::Lmdb, Shape::Plain) => 1_000_000,
        })
    }

    fn tasks(&self) -> impl Iterator<Item = &'static (&'static str, &'static str, Task)> {
        TASKS
            .iter()
            .filter(|(name, group, _)| self.workloads.iter().any(|wanted| wanted == name || wanted == group))
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Store {
    Lmdb,
    Postgres,
}

fn task_names() -> clap::builder::PossibleValuesParser {
    TASKS.iter().map(|(name, ..)| *name).chain(["speed", "growth", "specialists"]).into()
}

fn record_count(text: &str) -> Result<u64> {
    let count = text.replace([',', '_'], "").parse()?;
    let is_round = count > 0 && u64::is_multiple_of(count, 10 * RECENT_CHANGES);
    if is_round { Ok(count) } else { Err("it is not a multiple of 10,000".into()) }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Unless a workload says otherwise.
const CALLERS: usize = 32;
/// The tenant that holds the seeded data.
const TENANT: &str = "seeded";

/// Both sides, loaded. Servers come before the PostgreSQL that they may be using.
struct Bench {
    server: Server,
    postgres: Option<Peer>,
    arguments: Arguments,
    history: History,
}

impl Bench {
    async fn load(arguments: Arguments) -> Result<Self> {
        // The specialists' workloads bring their own data.
        let is_seeded = arguments.tasks().any(|(_, group, _)| *group != "specialists");
        let records = if is_seeded { arguments.records() } else { 10 * RECENT_CHANGES };
        let needs_postgres = is_seeded && !arguments.alone || arguments.store == Store::Postgres;
        let postgres = if needs_postgres { Some(Peer::start(&arguments.scratch).await?) } else { None };
        let server = start_server(&arguments, postgres.as_ref()).await?;

        let data = Data { shape: arguments.shape, records };
        let history = load::into_telha(&server.connect(TENANT).await?, data).await?;
        eprintln!("loaded {records} records and their history into Telha in {:.1?}", history.load_time);
        let bench = Self { server, postgres, arguments, history };
        if let Some(peer) = bench.peer() {
            let started = Instant::now();
            load::into_postgres(peer, &bench.history).await?;
            eprintln!("loaded the same into PostgreSQL in {:.1?}", started.elapsed());
        }
        process::settle(&bench.pids(&bench.server)?).await;
        Ok(bench)
    }

    fn peer(&self) -> Option<&Peer> {
        self.postgres.as_ref().filter(|_| !self.arguments.alone)
    }

    /// Another server, with no data.
    async fn empty_server(&self) -> Result<Server> {
        start_server(&self.arguments, self.postgres.as_ref()).await
    }

    /// The processes that may work for `server` or for the peer. Only one side is busy at a time.
    fn pids(&self, server: &Server) -> Result<Vec<u32>> {
        self.postgres.iter().map(Peer::pid).chain([Ok(server.pid())]).collect()
    }

    fn round(&self) -> Until {
        Until::Elapsed(Duration::from_secs(if self.arguments.quick { 1 } else { 3 }))
    }

    fn short_round(&self) -> Until {
        Until::Elapsed(Duration::from_millis(if self.arguments.quick { 300 } else { 1_000 }))
    }
}

async fn start_server(arguments: &Arguments, postgres: Option<&Peer>) -> Result<Server> {
    let url = match postgres.filter(|_| arguments.store == Store::Postgres) {
        Some(postgres) => Some(postgres.new_database().await?),
        None => None,
    };
    Server::start(&arguments.scratch, url)
}

async fn run(arguments: Arguments) -> Result<()> {
    let bench = Bench::load(arguments).await?;
    let mut report = Report::new(bench.arguments.json);
    for (name, _, task) in bench.arguments.tasks() {
        let figures = task(&bench).await.map_err(|error| format!("{name}: {}", describe(&*error)))?;
        figures.into_iter().for_each(|figure| report.add(name, figure));
    }
    report.finish();
    Ok(())
}

fn describe(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {}", describe(cause)))
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    arguments.server.iter().for_each(|path| drop(server::OTHER_BINARY.set(path.clone())));
    if !arguments.bench {
        return Ok(ExitCode::SUCCESS);
    }
    // Half of the cores generate load. Dropping the run stops the servers and removes their files.
    let runtime =
        runtime::Builder::new_multi_thread().worker_threads(cores().div_ceil(2)).enable_all().build()?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
            outcome = run(arguments) => outcome,
        }
    });
    let failed = outcome.map_err(|error| eprintln!("error: {}", describe(&*error))).is_err();
    Ok(ExitCode::from(u8::from(failed)))
}
