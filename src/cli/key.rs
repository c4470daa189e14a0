//! `telha key`

use telha_contracts::Audience;
use telha_contracts::token::{self, names_tenant};

use super::Flags;
use super::output::print_line;
use crate::auth::keys;
use crate::error::{Error, Result};

/// Print a narrow key to give to one process, or make a new root key
///
/// With --tenant or --org the key signs for that tenant alone; without, for every tenant of the
/// audience. It is derived from the key in use, which must be a root key.
#[derive(clap::Args)]
pub struct Key {
    /// One of app, read, mcp, admin, worker, clarify, connector, operator
    #[arg(long, alias = "aud", required_unless_present = "new")]
    audience: Option<Audience>,
    /// The connector that the key is for
    #[arg(long, alias = "wid", value_name = "ID")]
    worker_id: Option<String>,
    /// For a tenant whose key has been replaced, as `telha access generations` shows
    #[arg(long, default_value_t = 0, value_name = "NUMBER")]
    generation: u32,
    /// Make a random root key
    #[arg(long, conflicts_with_all = ["audience", "worker_id", "generation", "tenant", "org"])]
    new: bool,
}

impl Key {
    pub fn run(self, flags: &Flags) -> Result<()> {
        let (key, reach) = match self.audience {
            Some(audience) => self.derive(audience, flags)?,
            None => (keys::generate()?, "anything, once the server has it as a root key".into()),
        };
        if flags.json {
            return print_line(serde_json::json!({"key": key.to_hex(), "signsFor": reach}));
        }
        eprintln!("This key signs for {reach}.");
        print_line(key.to_hex())
    }

    /// The key, and what it signs for.
    fn derive(&self, audience: Audience, flags: &Flags) -> Result<(token::Key, String)> {
        let root = flags.signing_key()?;
        if !flags.names_tenant() && self.worker_id.is_none() {
            if self.generation > 0 {
                return Err(Error::input("only a tenant's key has a generation").guidance("Add --tenant."));
            }
            return Ok((root.for_audience(audience), format!("the audience `{audience}`, in every tenant")));
        }
        if !names_tenant(audience) {
            return Err(Error::input(format!(
                "a key for `{audience}` cannot be tied to a tenant or a worker"
            )));
        }
        let identity = flags.identity(audience, self.worker_id.as_deref())?;
        let tenant = identity.tenant().map(|tenant| format!(", in the tenant {tenant}")).unwrap_or_default();
        let worker = identity.worker_id().map(|id| format!(", as {id}")).unwrap_or_default();
        let reach = format!("the audience `{audience}`{tenant}{worker}, in generation {}", self.generation);
        Ok((root.for_generation(&identity, self.generation), reach))
    }
}
