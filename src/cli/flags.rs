//! The flags that every command shares: which server, which key, which tenant.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use telha_contracts::token::{self, AccessKey, Identity, Tenant};
use telha_contracts::{Audience, Reason};

use crate::auth::keys;
use crate::client::{Client, Options};
use crate::error::{Error, Result};
use crate::settings::{Settings, duration, read_text};

const ACCESS_KEY_VARIABLE: &str = "TELHA_ACCESS_KEY";

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Flags {
    /// Print JSON, for programs
    #[arg(long, global = true)]
    pub json: bool,
    /// The tenant to act for [default: default]
    #[arg(long, global = true, value_name = "ID")]
    pub tenant: Option<String>,
    /// The tenant's organization [default: default]
    #[arg(long, global = true, value_name = "ID")]
    pub org: Option<String>,
    /// The server: unix:///path or a URL [default: $TELHA_ADDRESS, else the local socket]
    #[arg(long, global = true)]
    pub address: Option<String>,
    /// The key to sign with [default: $TELHA_KEY_FILE, else the local server's]
    #[arg(long, global = true, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// An access key, to send in place of signed tokens [default: the key in $TELHA_ACCESS_KEY, if any]
    #[arg(long, global = true, conflicts_with = "key_file", value_name = "FILE")]
    pub access_key_file: Option<PathBuf>,
    /// The certificates to trust [default: $TELHA_CA_FILE, else the system's]
    #[arg(long, global = true, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// How long one call may take [default: 30s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration::parse)]
    pub timeout: Option<Duration>,
    /// The local server's settings, in TOML
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the local server keeps its data and key
    #[arg(long, global = true, value_name = "DIRECTORY")]
    pub data_dir: Option<PathBuf>,
    /// The local server's Unix socket
    #[arg(long, global = true, conflicts_with = "address", value_name = "PATH")]
    pub uds_path: Option<PathBuf>,
}

impl Flags {
    /// The local server's settings: the file, then the environment, then these flags.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::load(self.config.as_deref())?;
        settings.store.data_dir = self.data_dir.clone().or(settings.store.data_dir);
        settings.grpc.uds_path = self.uds_path.clone().or(settings.grpc.uds_path);
        Ok(settings)
    }

    pub async fn connect(&self, audience: Audience) -> Result<Client> {
        self.connect_as(audience, None).await
    }

    /// A key that signs only for `read` stands in for `app`, and the server then refuses what writes.
    pub async fn connect_as(&self, audience: Audience, subject: Option<String>) -> Result<Client> {
        let options = Options { audience, ..self.options()? };
        if let Some(access_key) = self.access_key()? {
            if self.names_tenant() {
                return Err(Error::input(
                    "an access key is for one tenant, so --tenant and --org cannot go with it",
                )
                .guidance(format!("Leave them out, or unset {ACCESS_KEY_VARIABLE} to sign with a key.")));
            }
            return Client::connect(Options { access_key: Some(access_key), ..options }).await;
        }
        let options = Options { subject, ..options };
        match Client::connect(options.clone()).await {
            Err(error) if audience == Audience::App && error.reason() == Reason::TokenInvalid => {
                Client::connect(Options { audience: Audience::Read, ..options }).await.map_err(|_| error)
            }
            outcome => outcome,
        }
    }

    /// Whoever names an access key must not be handed what the root key signs.
    pub fn signing_key(&self) -> Result<token::Key> {
        if self.access_key()?.is_some() {
            return Err(Error::input("an access key cannot sign").guidance(format!(
                "Send it as it is, in place of a token. To sign, leave out --access-key-file and unset {ACCESS_KEY_VARIABLE}."
            )));
        }
        self.options()?.find_key()
    }

    /// A flag comes before the variable.
    pub fn access_key(&self) -> Result<Option<AccessKey>> {
        let (place, text) = match (&self.access_key_file, env::var_os(ACCESS_KEY_VARIABLE)) {
            (Some(path), _) => (path.display().to_string(), read_text(path)?),
            (None, Some(text)) if self.key_file.is_none() => {
                (ACCESS_KEY_VARIABLE.to_owned(), text.to_string_lossy().into_owned())
            }
            _ => return Ok(None),
        };
        // An empty one is refused too. A script whose key went missing must not go on with the root key.
        text.parse().map(Some).map_err(|error| Error::input(format!("{place}: {error}")))
    }

    /// Several audiences may read the schema, and a narrow key signs for only one of them.
    pub async fn connect_to_read(&self) -> Result<Client> {
        match self.connect(Audience::App).await {
            Err(error) if error.reason() == Reason::TokenInvalid => self.connect(Audience::Admin).await,
            outcome => outcome,
        }
    }

    pub fn options(&self) -> Result<Options> {
        let defaults = Options::default();
        let keys = self.key_file.as_deref().map(keys::read_file).transpose()?;
        Ok(Options {
            address: self
                .address
                .clone()
                .or_else(|| Some(format!("unix://{}", self.uds_path.as_ref()?.display()))),
            key: keys.and_then(|keys| keys.into_iter().next()),
            ca_file: self.ca_file.clone(),
            settings: Some(self.settings()?),
            tenant_id: self.tenant.clone().unwrap_or(defaults.tenant_id),
            organization_id: self.org.clone().unwrap_or(defaults.organization_id),
            deadline: self.timeout.unwrap_or(defaults.deadline),
            ..defaults
        })
    }

    pub fn names_tenant(&self) -> bool {
        self.tenant.is_some() || self.org.is_some()
    }

    /// Refuses a tenant or worker id that the audience has no room for, rather than dropping it.
    pub fn identity(&self, audience: Audience, worker_id: Option<&str>) -> Result<Identity> {
        let options = self.options()?;
        let has_tenant = self.names_tenant() || token::names_tenant(audience);
        let tenant =
            has_tenant.then(|| Tenant::new(&options.tenant_id, &options.organization_id)).transpose()?;
        let worker_id = worker_id.or((audience == Audience::Operator).then_some(&options.worker_id));
        Identity::new(audience, tenant, worker_id).map_err(|error| {
            Error::from(error).guidance("--tenant and --org name a tenant, and --worker-id a worker.")
        })
    }
}
