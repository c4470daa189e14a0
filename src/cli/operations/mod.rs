//! The operator's commands.

mod backup;
mod config;
mod salvage;
mod status;
mod top;

pub use backup::{Backup, Restore, Verify};
pub use config::ConfigCommand;
pub use salvage::Salvage;
pub use status::{Diagnostics, Events, Status, Tenants};
pub use top::Top;

use telha_contracts::token::Tenant;

use super::Flags;
use super::output::{from_server, print_json};
use crate::error::Result;
use crate::transcode::Shape;

/// The tenant that --tenant and --org name. With neither, an operator's command is about all of them.
fn named_tenant(flags: &Flags) -> Result<Option<Tenant>> {
    let [tenant_id, organization_id] =
        [&flags.tenant, &flags.org].map(|id| id.as_deref().unwrap_or("default"));
    Ok(flags.names_tenant().then(|| Tenant::new(tenant_id, organization_id)).transpose()?)
}

/// The same, as a request carries it.
fn named_ids(flags: &Flags) -> Result<(String, String)> {
    let ids = |tenant: Tenant| (tenant.tenant_id().into(), tenant.organization_id().into());
    Ok(named_tenant(flags)?.map(ids).unwrap_or_default())
}

/// `tenant/organization`, or nothing.
fn tenant_name(tenant_id: &str, organization_id: &str) -> String {
    if tenant_id.is_empty() { String::new() } else { format!("{tenant_id}/{organization_id}") }
}

pub(super) fn print_message(shape: &Shape, message: &impl prost::Message) -> Result<()> {
    print_json(from_server::<serde_json::Value>(&shape.json(message)?)?)
}
