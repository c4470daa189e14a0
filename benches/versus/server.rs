//! The real `telha serve`, with default settings, in a directory of its own.

use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process};
use telha::client::{Client, Options};
use telha::clock::Clock;
use telha::contracts::Audience;
use telha::contracts::token::{Identity, Key, Tenant};
use tempfile::TempDir;

use crate::Result;

pub const WORKER_ID: &str = "benchmark";

/// Another build of `telha` than the one that Cargo made for this benchmark.
pub static OTHER_BINARY: OnceLock<PathBuf> = OnceLock::new();

fn telha() -> Command {
    Command::new(OTHER_BINARY.get().map_or(Path::new(env!("CARGO_BIN_EXE_telha")), PathBuf::as_path))
}

pub struct Server {
    process: RefCell<Child>,
    home: Home,
}

struct Home {
    directory: TempDir,
    key: Key,
    postgres_url: Option<String>,
    /// Changes with each start.
    http_address: RefCell<String>,
}

impl Server {
    pub fn start(scratch: &Path, postgres_url: Option<String>) -> Result<Self> {
        let directory = TempDir::with_prefix_in("telha-", scratch)?;
        let home = Home {
            directory,
            key: telha::auth::keys::generate()?,
            postgres_url,
            http_address: RefCell::default(),
        };
        Ok(Self { process: home.serve()?.into(), home })
    }

    pub fn stop(&self, signal: Signal) -> Result<()> {
        let mut process = self.process.borrow_mut();
        kill_process(Pid::from_child(&process), signal)?;
        Ok(process.wait().map(drop)?)
    }

    pub fn start_again(&self) -> Result<()> {
        *self.process.borrow_mut() = self.home.serve()?;
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.process.borrow().id()
    }

    pub fn data_directory(&self) -> PathBuf {
        self.home.directory.path().join("data")
    }

    pub fn address(&self) -> String {
        format!("unix://{}", self.home.socket().display())
    }

    /// A command of `telha` that finds this server.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = telha();
        command.args(arguments).env_clear().env("TELHA_GRPC_UDS_PATH", self.home.socket());
        command.env("TELHA_GRPC_TOKEN_KEY", self.home.key.to_hex());
        command
    }

    pub fn http_address(&self) -> String {
        self.home.http_address.borrow().clone()
    }

    pub fn token(&self, tenant: &str) -> Result<String> {
        self.token_for(tenant, Audience::App)
    }

    pub fn token_for(&self, tenant: &str, audience: Audience) -> Result<String> {
        let identity = Identity::fitting(audience, &Tenant::new(tenant, "default")?, WORKER_ID)?;
        Ok(identity.sign(&self.home.key, Clock::system().now_seconds()))
    }

    pub fn options(&self, tenant: &str) -> Options {
        Options {
            address: Some(self.address()),
            key: Some(self.home.key.clone()),
            tenant_id: tenant.into(),
            worker_id: WORKER_ID.into(),
            ..Options::default()
        }
    }

    /// A client on a connection of its own.
    pub async fn connect(&self, tenant: &str) -> Result<Client> {
        Ok(Client::connect(self.options(tenant)).await?)
    }

    pub async fn connect_many(&self, tenant: &str, count: usize) -> Result<Vec<Client>> {
        try_join_all((0..count).map(|_| self.connect(tenant))).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let process = self.process.get_mut();
        let _ = process.kill().and_then(|()| process.wait());
    }
}

impl Home {
    fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    fn serve(&self) -> Result<Child> {
        let mut process = telha()
            .arg("serve")
            .env_clear()
            .env("TELHA_STORE_DATA_DIR", self.directory.path().join("data"))
            .env("TELHA_GRPC_UDS_PATH", self.socket())
            .env("TELHA_GRPC_TOKEN_KEY", self.key.to_hex())
            .env("TELHA_HTTP_ADDR", "127.0.0.1:0")
            .env("TELHA_LOG_LEVEL", "warn")
            .envs(self.postgres_url.iter().map(|url| ("TELHA_STORE_POSTGRES_URL", url)))
            .stdout(Stdio::piped())
            .spawn()?;
        let first_line = process.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let first_line = first_line.ok_or("the server did not start")??;
        self.http_address.replace(first_line.rsplit('/').next().unwrap_or_default().into());
        Ok(process)
    }
}
