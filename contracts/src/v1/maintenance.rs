//! What an operator does to a server: settings, diagnostics and backups.

use prost::Message;

use super::TenantProblem;
use crate::Proto;

/// Asks for the settings.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ExportConfigurationRequest {}

/// The settings as last read, from the file, the environment and flags together.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ExportConfigurationResponse {
    /// A settings file. Each secret is replaced by `<hidden>`.
    #[prost(string, tag = 1)]
    pub toml: String,
    /// The keys, such as `grpc.tcp_addr`, whose values here take effect at the next start.
    #[prost(string, repeated, tag = 2)]
    pub needs_restart: Vec<String>,
}

/// A new settings file.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ImportConfigurationRequest {
    /// Its text. A secret given as `<hidden>` keeps the value that the old file has, if any.
    #[prost(string, tag = 1)]
    pub toml: String,
}

/// What the new file changed.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ImportConfigurationResponse {
    /// The keys that differ.
    #[prost(message, tag = 1)]
    pub change: Option<ConfigurationChange>,
}

/// Asks the server to read its settings and root keys again.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ReloadConfigurationRequest {}

/// What reading them again changed.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ReloadConfigurationResponse {
    /// The keys that differ.
    #[prost(message, tag = 1)]
    pub change: Option<ConfigurationChange>,
}

/// Names the settings that differ, never their values.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ConfigurationChange {
    /// The keys whose new values are now in effect.
    #[prost(string, repeated, tag = 1)]
    pub applied: Vec<String>,
    /// The keys whose values take effect at the next start.
    #[prost(string, repeated, tag = 2)]
    pub needs_restart: Vec<String>,
    /// How many root keys are now in use.
    #[prost(uint32, tag = 3)]
    pub root_key_count: u32,
}

/// Asks for a report to attach to a request for help.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ExportDiagnosticsRequest {}

/// A report with no secret in it, and nothing of any tenant's: not even its name.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ExportDiagnosticsResponse {
    /// A JSON object, for people to read. Its shape may change.
    #[prost(bytes, tag = 1)]
    pub report_json: Vec<u8>,
}

/// Says what to copy. With both fields empty, that is everything.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct BackupRequest {
    /// With `organization_id`: only this tenant.
    #[prost(string, tag = 1)]
    pub tenant_id: String,
    /// See `tenant_id`.
    #[prost(string, tag = 2)]
    pub organization_id: String,
}

/// A piece of the backup file, and how far the backup has come.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct BackupResponse {
    /// Written one after another, the pieces make the file.
    #[prost(bytes, tag = 1)]
    pub content: Vec<u8>,
    /// The tenants that have been sent whole.
    #[prost(uint64, tag = 2)]
    pub tenants_done: u64,
    /// The tenants that the backup holds.
    #[prost(uint64, tag = 3)]
    pub tenant_count: u64,
    /// On the last piece: up to 100 tenants that are damaged or being restored. The file is sound and holds
    /// the others, and the stream then ends with the reason of the first.
    #[prost(message, repeated, tag = 4)]
    pub left_out: Vec<TenantProblem>,
}
