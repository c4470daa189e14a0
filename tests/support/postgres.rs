//! Real PostgreSQL for tests. `tests/run` sets the two variables; without them these tests say that
//! they are skipped.

use std::io::Write;
use std::process::{Command, Stdio};

use tempfile::TempDir;

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok();
    if value.is_none() {
        // Straight to the stream, since the runner hides what a passing test prints.
        let _ = writeln!(std::io::stderr(), "skipped: needs {name}");
    }
    value
}

/// Runs SQL over a connection of its own, without TLS. It may be called inside an async runtime.
pub fn execute(url: &str, sql: &str) -> Result<(), tokio_postgres::Error> {
    let run = async {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        client.batch_execute(sql).await
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(run)).join().unwrap())
}

/// An empty place for one store in the database at `TELHA_TEST_POSTGRES_URL`, which may be Citus.
pub struct Schema {
    pub url: String,
    name: String,
}

impl Schema {
    pub fn fresh() -> Option<Self> {
        let database = variable("TELHA_TEST_POSTGRES_URL")?;
        let name = format!("test_{}", uuid::Uuid::now_v7().simple());
        execute(&database, &format!("CREATE SCHEMA {name}")).unwrap();
        let separator = if database.contains('?') { '&' } else { '?' };
        Some(Self { url: format!("{database}{separator}options=-csearch_path%3D{name}"), name })
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        if let Err(error) = execute(&self.url, &format!("DROP SCHEMA {} CASCADE", self.name)) {
            eprintln!("{} is left behind: {error:?}", self.name);
        }
    }
}

/// A database server that one test has to itself.
pub struct Cluster {
    pub url: String,
    directory: TempDir,
    options: String,
}

impl Cluster {
    pub fn start() -> Option<Self> {
        Self::start_in(tempfile::tempdir().unwrap(), "")
    }

    /// The directory may hold files that the server's options name.
    pub fn start_in(directory: TempDir, options: &str) -> Option<Self> {
        variable("TELHA_TEST_POSTGRES_BIN")?;
        let mut cluster = Self { url: String::new(), directory, options: options.into() };
        cluster.url = cluster.control("start").expect("PostgreSQL starts");
        Some(cluster)
    }

    /// A copy that follows this one, and can be promoted.
    #[allow(dead_code, reason = "only one of the test binaries fails over")]
    pub fn standby(&self) -> Self {
        let mut standby =
            Self { url: String::new(), directory: tempfile::tempdir().unwrap(), options: self.host() };
        standby.control("follow").expect("PostgreSQL is copied");
        standby.options.clear();
        standby.url = standby.control("start").expect("the standby starts");
        standby
    }

    /// The directory of its socket.
    pub fn host(&self) -> String {
        self.directory.path().display().to_string()
    }

    pub fn crash(&self) {
        self.control("crash").expect("PostgreSQL stops");
    }

    pub fn restart(&self) {
        self.control("start").expect("PostgreSQL starts again");
    }

    fn control(&self, action: &str) -> Option<String> {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres"));
        script.arg(action).arg(self.directory.path()).arg(&self.options).stderr(Stdio::inherit());
        let output = script.output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.directory.path().join("data/postmaster.pid").exists() {
            self.control("crash");
        }
    }
}
