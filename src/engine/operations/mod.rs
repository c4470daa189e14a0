//! What an operator asks of the server as a whole.

mod backup;
mod configuration;
mod metrics;
mod problems;
mod restore;
mod salvage;
mod status;
mod traffic;
mod verify;

use telha_contracts::Audience;
use telha_contracts::token::Tenant;

pub use super::events::SERVER_ACTOR;
pub use configuration::Configuration;
pub(super) use problems::Problems;
pub use restore::{Restore, RestoreOptions, Restored, abandon_restore};
pub use salvage::{Salvaged, mend};
pub use verify::{Report, verify};

use crate::auth::Caller;
use crate::error::{Error, Result};

/// Refuses anyone but an operator, whom it names as an event would.
fn operator(caller: &Caller) -> Result<String> {
    caller.require(&[Audience::Operator])?;
    Ok(super::events::actor(caller.service()?))
}

/// The tenant that a request narrows itself to, if any.
pub(super) fn chosen_tenant(tenant_id: &str, organization_id: &str) -> Result<Option<Tenant>> {
    match (tenant_id.is_empty(), organization_id.is_empty()) {
        (true, true) => Ok(None),
        (false, false) => Ok(Some(Tenant::new(tenant_id, organization_id)?)),
        _ => Err(Error::input("give both tenant_id and organization_id, or neither")),
    }
}

/// A tenant's two ids as messages carry them: empty for none.
pub fn ids_of(tenant: Option<&Tenant>) -> (String, String) {
    tenant.map(|tenant| (tenant.tenant_id().into(), tenant.organization_id().into())).unwrap_or_default()
}
