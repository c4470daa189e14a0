//! What an operator can set.
//!
//! Each field below is a key of the TOML file and, with no further code, the variable
//! `TELHA_<SECTION>_<KEY>`. A variable overrides the file, and a flag overrides both.

pub mod duration;
mod secrets;
mod sources;

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use telha_contracts::token::Key;

pub(crate) use secrets::with_secrets_of;
pub(crate) use sources::read_text;

use crate::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub store: StoreSettings,
    pub grpc: GrpcSettings,
    pub http: HttpSettings,
    pub mcp: McpSettings,
    pub metrics: MetricsSettings,
    pub tls: TlsSettings,
    pub log: LogSettings,
    pub query: QuerySettings,
    pub jobs: JobSettings,
    pub ingest: IngestSettings,
    pub search: SearchSettings,
    pub embedding: EmbeddingSettings,
    pub quota: QuotaSettings,
    /// The file these settings were read from.
    #[serde(skip)]
    pub config_path: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    pub data_dir: Option<PathBuf>,
    pub postgres_url: Option<Secret>,
}

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Secret(…)")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GrpcSettings {
    pub uds_path: Option<PathBuf>,
    pub uds_group: Option<String>,
    pub tcp_addr: Option<String>,
    #[serde(with = "duration")]
    pub max_deadline: Duration,
    #[serde(with = "duration")]
    pub token_ttl: Duration,
    pub max_calls_in_flight: usize,
    /// Secret: the root keys.
    pub token_key: Vec<Key>,
    pub token_key_file: Option<PathBuf>,
    pub credential_header: String,
    pub credential_scheme: String,
}

impl Default for GrpcSettings {
    fn default() -> Self {
        Self {
            uds_path: None,
            uds_group: None,
            tcp_addr: None,
            max_deadline: Duration::from_secs(30),
            token_ttl: Duration::from_secs(300),
            max_calls_in_flight: 16_384,
            token_key: Vec::new(),
            token_key_file: None,
            credential_header: "authorization".into(),
            credential_scheme: "Bearer".into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// Where REST and MCP are served.
    pub addr: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpSettings {
    pub allow_writes: bool,
    pub allowed_origins: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSettings {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    pub level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsSettings {
    pub addr: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuerySettings {
    /// How many rows one call may look at before it answers with what it has.
    pub scan_budget: u64,
    /// How much one sort or aggregate may hold. Past it an aggregate reads its rows again.
    pub memory_bytes: usize,
}

impl Default for QuerySettings {
    fn default() -> Self {
        Self { scan_budget: 1_000_000, memory_bytes: 64 << 20 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobSettings {
    #[serde(with = "duration")]
    pub lease: Duration,
    pub max_attempts: u32,
    /// The pause after the first failure. It doubles with each further one.
    #[serde(with = "duration")]
    pub retry_backoff: Duration,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self { lease: Duration::from_secs(60), max_attempts: 5, retry_backoff: Duration::from_secs(1) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IngestSettings {
    /// The formats that the server reads itself. The rest are left to outside workers.
    pub builtin_formats: Vec<String>,
}

impl Default for IngestSettings {
    fn default() -> Self {
        Self { builtin_formats: ["csv", "json", "text", "excel", "parquet"].map(String::from).into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SearchSettings {
    /// For the text and vector indexes of all tenants together.
    pub memory_bytes: usize,
}

impl Default for SearchSettings {
    fn default() -> Self {
        Self { memory_bytes: 2 << 30 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EmbeddingSettings {
    /// Some services put their key in it.
    pub url: Option<Secret>,
    pub model: Option<String>,
    pub api_key_file: Option<PathBuf>,
}

/// For every tenant that has no limit of its own. 0 is no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuotaSettings {
    pub max_records: u64,
    pub max_bytes: u64,
    pub max_calls_per_second: u64,
}

const MACOS_DIRECTORY: &str = "Library/Application Support";

impl Settings {
    /// `store.data_dir`, or the platform's place for application data.
    pub fn data_dir(&self) -> Result<PathBuf> {
        match &self.store.data_dir {
            Some(directory) => Ok(directory.clone()),
            None => user_directory("XDG_DATA_HOME", ".local/share", "store.data_dir"),
        }
    }

    /// `grpc.uds_path`, or the platform's place for a user's sockets.
    pub fn socket_path(&self) -> Result<PathBuf> {
        match &self.grpc.uds_path {
            Some(path) => Ok(path.clone()),
            None => Ok(user_directory("XDG_RUNTIME_DIR", ".cache", "grpc.uds_path")?.join("daemon.sock")),
        }
    }

    fn validate(&self) -> Result<()> {
        if !self.grpc.token_key.is_empty() && self.grpc.token_key_file.is_some() {
            return Err(Error::input("grpc.token_key and grpc.token_key_file are both set; keep one"));
        }
        if self.tls.cert.is_some() != self.tls.key.is_some() {
            return Err(Error::input("tls.cert and tls.key must be set together"));
        }
        if self.embedding.url.is_some() != self.embedding.model.is_some() {
            return Err(Error::input("embedding.url and embedding.model must be set together"));
        }
        if self.grpc.max_calls_in_flight == 0 {
            return Err(Error::input("grpc.max_calls_in_flight must be at least 1"));
        }
        if self.query.scan_budget == 0 {
            return Err(Error::input("query.scan_budget must be at least 1"));
        }
        Ok(())
    }
}

fn user_directory(variable: &str, under_home: &str, setting: &str) -> Result<PathBuf> {
    let in_home = |directory| env::home_dir().map(|home| home.join(directory));
    let base = if cfg!(target_os = "macos") {
        in_home(MACOS_DIRECTORY)
    } else {
        let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        named.or_else(|| in_home(under_home))
    };
    base.map(|base| base.join("telha"))
        .ok_or_else(|| Error::input("there is no home directory").guidance(format!("Set HOME or {setting}.")))
}
