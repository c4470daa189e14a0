//! The real binary, running in a home directory of its own, on a Unix socket and on TCP.
//!
//! It stores on LMDB, or in a fresh schema of the database at `TELHA_TEST_POSTGRES_URL` if that is set.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use telha::client::{Client, Options};
use telha::clock::Clock;
use telha::contracts::Audience;
use telha::contracts::token::{Identity, Key, Tenant};
use telha::settings::Settings;
use tempfile::TempDir;

use crate::postgres::Schema;

/// The name that the harness gives every worker, connector and operator.
pub const WORKER_ID: &str = "tester";

/// The `telha` under test: the one that Cargo built, unless `TELHA_TEST_BINARY` names another.
pub fn binary() -> PathBuf {
    std::env::var_os("TELHA_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_telha").into(), PathBuf::from)
}

/// Killed when dropped. If the test is failing, its log is printed.
pub struct Server {
    home: TempDir,
    variables: Vec<(String, String)>,
    process: Option<Child>,
    addresses: Vec<String>,
    http_url: Option<String>,
    pub metrics_url: Option<String>,
    schema: Option<Schema>,
}

/// What a command did.
#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
        let output = command.stdin(stdin).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With settings given as variables, such as `("TELHA_QUERY_SCAN_BUDGET", "10")`.
    pub fn start_with(variables: &[(&str, &str)]) -> Self {
        let mut server = Self::stopped();
        variables.iter().for_each(|(name, value)| server.set(name, value));
        server.restart();
        server
    }

    /// A home with no server in it yet. [`restart`](Self::restart) starts one.
    pub fn stopped() -> Self {
        let mut server = Self::stopped_on_lmdb();
        server.schema = std::env::var_os("TELHA_TEST_POSTGRES_URL").and_then(|_| Schema::fresh());
        server
    }

    /// For a test of the data directory, or one that names a database itself.
    pub fn stopped_on_lmdb() -> Self {
        let variables = vec![("TELHA_GRPC_TCP_ADDR".into(), "127.0.0.1:0".into())];
        Self {
            home: TempDir::new().unwrap(),
            variables,
            process: None,
            addresses: Vec::new(),
            http_url: None,
            metrics_url: None,
            schema: None,
        }
    }

    /// Sets a variable for later commands and starts.
    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    /// Starts on the same data and socket, after `kill -9` if it is running. The TCP port changes.
    pub fn restart(&mut self) {
        let mut command = self.command(binary());
        self.restart_as(command.arg("serve"));
    }

    /// Like [`restart`](Self::restart), with a command that becomes `telha serve`.
    pub fn restart_as(&mut self, command: &mut Command) {
        self.try_restart_as(command).expect("the server did not start");
    }

    /// `Err` has how a server that did not start has ended.
    pub fn try_restart(&mut self) -> Result<(), ExitStatus> {
        self.try_restart_as(self.command(binary()).arg("serve"))
    }

    fn try_restart_as(&mut self, command: &mut Command) -> Result<(), ExitStatus> {
        self.kill();
        if let Some(schema) = &self.schema {
            command.env("TELHA_STORE_POSTGRES_URL", &schema.url);
            if !self.variables.iter().any(|(name, _)| name.starts_with("TELHA_GRPC_TOKEN_KEY")) {
                command.env("TELHA_GRPC_TOKEN_KEY_FILE", self.provide_key());
            }
        }
        let log = File::options().append(true).create(true).open(self.path("log")).unwrap();
        let process = self.process.insert(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
        self.addresses.clear();
        for line in BufReader::new(process.stdout.take().unwrap()).lines() {
            let line = line.unwrap();
            if let Some(url) = line.strip_prefix("metrics on ") {
                self.metrics_url = Some(url.into());
                continue;
            }
            if let Some(url) = line.strip_prefix("REST and MCP on ") {
                self.http_url = Some(url.into());
                continue;
            }
            self.addresses.insert(0, line.replace("listening on ", ""));
            if self.addresses[0].starts_with("unix:") {
                return Ok(());
            }
        }
        Err(self.process.take().unwrap().wait().unwrap())
    }

    /// A server on PostgreSQL makes no key. This leaves one where it would be on LMDB.
    pub fn provide_key(&self) -> PathBuf {
        let path = self.data_dir().join("token.key");
        if !path.exists() {
            fs::create_dir_all(self.data_dir()).unwrap();
            fs::write(&path, self.cli(&["key", "--new"]).success().trim()).unwrap();
        }
        path
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    /// SIGTERM, then waits for the exit without blocking the test's own connections.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        let status = eventually("the server to exit", || self.process.as_mut()?.try_wait().unwrap()).await;
        self.process = None;
        status
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    /// The Unix socket, then TCP.
    pub fn addresses(&self) -> &[String] {
        &self.addresses
    }

    /// Of a server that has `TELHA_HTTP_ADDR` set.
    pub fn http_url(&self) -> &str {
        self.http_url.as_deref().unwrap()
    }

    /// A path in the server's home, which is also the working directory of commands.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    pub fn is_on_lmdb(&self) -> bool {
        self.data_dir().join("data.mdb").exists()
    }

    /// The files of a stopped server on LMDB. Opening the store itself would tidy it.
    pub fn copy_of_store(&self) -> Option<TempDir> {
        let copy = self.is_on_lmdb().then(|| TempDir::new().unwrap())?;
        for name in ["data.mdb", "log-0", "log-1"] {
            fs::copy(self.data_dir().join(name), copy.path().join(name)).unwrap();
        }
        Some(copy)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// The root key that the server made.
    pub fn key(&self) -> Key {
        fs::read_to_string(self.data_dir().join("token.key")).unwrap().parse().unwrap()
    }

    pub fn token(&self, tenant_id: &str, audience: Audience) -> String {
        identity(tenant_id, audience).sign(&self.key(), Clock::system().now_seconds())
    }

    /// For an `app` client of the tenant `default`, on the Unix socket.
    pub fn options(&self) -> Options {
        Options {
            address: Some(self.addresses[0].clone()),
            key: Some(self.key()),
            settings: Some(Settings::default()),
            worker_id: WORKER_ID.into(),
            ..Options::default()
        }
    }

    /// The same tenant as the command line's.
    pub async fn client(&self) -> Client {
        self.client_for("default", Audience::App).await
    }

    pub async fn client_for(&self, tenant_id: &str, audience: Audience) -> Client {
        Client::connect(Options { tenant_id: tenant_id.into(), audience, ..self.options() }).await.unwrap()
    }

    /// Runs `telha`, which finds this server and its key unaided.
    pub fn cli(&self, arguments: &[&str]) -> Output {
        self.cli_with_input(arguments, b"")
    }

    pub fn cli_with_input(&self, arguments: &[&str], input: &[u8]) -> Output {
        Output::of(self.command(binary()).args(arguments), input)
    }

    /// Runs a command of `telha` that opens the store itself.
    pub fn offline(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.offline_command(arguments), b"")
    }

    pub fn offline_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.envs(self.postgres_url().map(|url| ("TELHA_STORE_POSTGRES_URL", url))).args(arguments);
        command
    }

    /// Unless it stores on LMDB, or was given a database by its test.
    pub fn postgres_url(&self) -> Option<&str> {
        self.schema.as_ref().map(|schema| schema.url.as_str())
    }

    /// Any program, with this server's home and settings and none of the developer's own.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.home.path())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", self.home.path())
            .env("TELHA_STORE_DATA_DIR", self.data_dir())
            .envs(self.variables.clone());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the server's log ---\n{}", self.log());
        }
    }
}

/// Of the organization `default`, in the shape that the audience takes.
pub fn identity(tenant_id: &str, audience: Audience) -> Identity {
    Identity::fitting(audience, &Tenant::new(tenant_id, "default").unwrap(), WORKER_ID).unwrap()
}

/// Asks until there is an answer. The limit only keeps a broken test from hanging.
pub async fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A public data file that is not kept in the repository. Without it, the test says so and skips.
pub fn test_data(name: &str) -> Option<PathBuf> {
    let Some(directory) = std::env::var_os("TELHA_TEST_DATA") else {
        // Straight to the stream, since the runner hides what a passing test prints.
        let _ = writeln!(std::io::stderr(), "skipped: needs {name} under TELHA_TEST_DATA");
        return None;
    };
    Some(Path::new(&directory).join(name).canonicalize().unwrap_or_else(|error| panic!("{name}: {error}")))
}
