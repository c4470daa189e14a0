//! Changing settings while the server runs.
//!
//! A change is read and checked whole, root keys included, before any of it takes effect. Some settings then
//! apply at once. The others are reported as waiting for the next start.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use telha_contracts::Reason;
use telha_contracts::v1::*;

use crate::auth::{Authenticator, Caller, keys};
use crate::error::{Error, Result};
use crate::limits;
use crate::settings::{LogLevel, Settings, read_text, with_secrets_of};
use crate::tenants::{Call, Tenants, Unary};

/// The settings that need no restart.
const LIVE: &[&str] = &[
    "quota.max_records",
    "quota.max_bytes",
    "quota.max_calls_per_second",
    "grpc.token_key",
    "grpc.token_key_file",
    "grpc.token_ttl",
    "grpc.max_calls_in_flight",
    "log.level",
];

/// What the program around the engine lends it, to change settings with.
pub struct Configuration {
    pub authenticator: Arc<Authenticator>,
    /// Lays the command line's flags over settings.
    pub apply_flags: Box<dyn Fn(&mut Settings) + Send + Sync>,
    pub set_log_level: Box<dyn Fn(LogLevel) + Send + Sync>,
    /// As last read. Changes take turns by holding it.
    pub latest: Mutex<Settings>,
}

/// The settings of one engine, as far as they can change.
pub struct LiveSettings {
    tenants: Arc<Tenants>,
    configuration: OnceLock<Arc<Configuration>>,
}

impl Unary for ExportConfigurationRequest {
    type Feature = Arc<LiveSettings>;

    async fn serve(self, live: &Arc<LiveSettings>, _: Call<'_>) -> Result<ExportConfigurationResponse> {
        let latest =
            live.configuration.get().map_or_else(|| live.at_start().clone(), |own| own.latest.lock().clone());
        let toml = toml::to_string(&latest.without_secrets()?).map_err(Error::internal)?;
        Ok(ExportConfigurationResponse { toml, needs_restart: live.waiting_for_restart(&latest)? })
    }
}

impl Unary for ImportConfigurationRequest {
    type Feature = Arc<LiveSettings>;

    async fn serve(self, live: &Arc<LiveSettings>, call: Call<'_>) -> Result<ImportConfigurationResponse> {
        Error::check_limit("the size in bytes of the settings", self.toml.len(), limits::SETTINGS_BYTES)?;
        let change = live.reload(&call.actor()?, Some((self.toml, call.caller()?.clone()))).await?;
        Ok(ImportConfigurationResponse { change: Some(change) })
    }
}

impl Unary for ReloadConfigurationRequest {
    type Feature = Arc<LiveSettings>;

    async fn serve(self, live: &Arc<LiveSettings>, call: Call<'_>) -> Result<ReloadConfigurationResponse> {
        Ok(ReloadConfigurationResponse { change: Some(live.reload(&call.actor()?, None).await?) })
    }
}

impl LiveSettings {
    pub fn new(tenants: Arc<Tenants>) -> Arc<Self> {
        Arc::new(Self { tenants, configuration: OnceLock::new() })
    }

    /// An engine that takes over from another starts with the changes that were made to that one.
    pub fn allow_changes(&self, configuration: Arc<Configuration>) {
        self.apply_live(&configuration.latest.lock());
        self.configuration.get_or_init(|| configuration);
    }

    fn at_start(&self) -> &Settings {
        &self.tenants.runtime.settings
    }

    fn apply_live(&self, settings: &Settings) {
        self.tenants.runtime.load.most_in_flight.store(settings.grpc.max_calls_in_flight, Relaxed);
        self.tenants.default_quota.set(&settings.quota);
    }

    /// Reloads, after replacing the file if a caller has given a new text for it.
    pub async fn reload(
        self: &Arc<Self>,
        actor: &str,
        import: Option<(String, Caller)>,
    ) -> Result<ConfigurationChange> {
        let (live, kind) =
            (self.clone(), if import.is_some() { "settings_imported" } else { "settings_reloaded" });
        let outcome = self.tenants.server().run(move |_| live.change_settings(import)).await;
        let (kind, detail) = match &outcome {
            Ok(ConfigurationChange { applied, needs_restart, root_key_count }) => (
                kind,
                format!(
                    "root keys: {root_key_count}; applied: {applied:?}; at the next start: {needs_restart:?}"
                ),
            ),
            Err(error) => ("settings_refused", format!("kept the old settings and root keys: {error}")),
        };
        self.tenants.events.announce(kind, actor, None, &detail).await;
        outcome
    }

    fn change_settings(&self, import: Option<(String, Caller)>) -> Result<ConfigurationChange> {
        let own =
            self.configuration.get().ok_or_else(|| conflict("this server cannot change its settings"))?;
        let mut latest = own.latest.lock();
        let path = self.at_start().config_path.as_deref();
        let replacement = match (&import, path) {
            (Some((text, _)), Some(path)) => Some((with_secrets_of(text, || read_text(path))?, path)),
            (Some(_), None) => {
                return Err(
                    conflict("the server has no settings file").guidance("Start it with --config FILE.")
                );
            }
            (None, _) => None,
        };
        let mut settings = match &replacement {
            Some((text, _)) => Settings::read(text, path)?,
            None => Settings::load(path)?,
        };
        (own.apply_flags)(&mut settings);
        // The generated key lies in the directory that is in use, whatever the next start will use.
        let roots = keys::load(&Settings { store: self.at_start().store.clone(), ..settings.clone() })?;
        if import.is_some_and(|(_, caller)| !caller.is_signed_by_any(&roots)) {
            return Err(conflict("the new settings would remove the key that signed this call")
                .guidance("Add the new key first. Then sign with it, and remove the old one."));
        }
        let mut applied = latest.differences(&settings)?;
        applied.retain(|key| LIVE.contains(&key.as_str()));
        let needs_restart = self.waiting_for_restart(&settings)?;
        if let Some((text, path)) = replacement {
            replace_file(path, &text)
                .map_err(|error| conflict(&format!("cannot write {}: {error}", path.display())))?;
        }

        let root_key_count = roots.len() as u32;
        own.authenticator.replace_keys(roots);
        own.authenticator.set_token_ttl(settings.grpc.token_ttl);
        self.apply_live(&settings);
        (own.set_log_level)(settings.log.level);
        *latest = settings;
        Ok(ConfigurationChange { applied, needs_restart, root_key_count })
    }

    fn waiting_for_restart(&self, settings: &Settings) -> Result<Vec<String>> {
        Ok(self
            .at_start()
            .differences(settings)?
            .into_iter()
            .filter(|key| !LIVE.contains(&key.as_str()))
            .collect())
    }
}

fn conflict(message: &str) -> Error {
    Error::new(Reason::StateConflict, message)
}

/// The file changes whole or not at all. It may now hold a secret, so only its owner can read it.
fn replace_file(path: &Path, text: &str) -> std::io::Result<()> {
    let path = fs::canonicalize(path)?;
    let directory = path.parent().unwrap_or(&path);
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    fs::File::open(directory)?.sync_all()
}
