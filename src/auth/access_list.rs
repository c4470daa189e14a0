//! Every tenant's [`Grants`] in memory, so that no call reads the store to learn who is calling.

use std::collections::HashMap;

use telha_contracts::token::Tenant;
use telha_contracts::{Audience, Reason};

use super::grants::{Digest, Grants};
use super::{Caller, Proof};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::time::format_micros;

#[derive(Default)]
pub struct AccessList {
    /// The latest that it has learned.
    pub revision: u64,
    tenants: foldhash::HashMap<Tenant, Grants>,
    /// Found by its hash, so a guess is never compared with a real secret.
    keys: HashMap<Digest, Caller>,
}

impl AccessList {
    /// Takes a tenant's grants in place of its earlier ones.
    pub fn learn(&mut self, grants: Grants) {
        for key in self.tenants.get(&grants.tenant).iter().flat_map(|earlier| earlier.keys.values()) {
            self.keys.remove(&key.digest);
        }
        for (name, key) in &grants.keys {
            self.keys.insert(key.digest, Caller::of_access_key(&grants.tenant, name, key));
        }
        self.revision = grants.revision;
        self.tenants.insert(grants.tenant.clone(), grants);
    }

    pub fn generation(&self, tenant: &Tenant, audience: Audience) -> u32 {
        self.tenants.get(tenant).map_or(0, |grants| grants.generation(audience))
    }

    /// Whom an access key speaks for. It may have expired.
    pub fn holder_of(&self, secret: &[u8]) -> Result<Caller> {
        self.keys.get(&Digest::of(secret)).cloned().ok_or_else(no_such_key)
    }

    /// Fails if the key behind `caller` has been revoked or replaced, or has expired.
    pub fn check(&self, caller: &Caller, clock: &Clock) -> Result<()> {
        match caller.0.proof {
            Proof::Signed { .. } => {
                caller.check_generation(|tenant| self.generation(tenant, caller.audience()))
            }
            Proof::AccessKey { digest, .. } if !self.keys.contains_key(&digest) => Err(no_such_key()),
            Proof::AccessKey { expires_micros: Some(expiry), .. } if clock.now_micros() >= expiry => {
                let message = format!("the access key expired at {}", format_micros(expiry));
                Err(Error::new(Reason::TokenExpired, message).guidance(ANOTHER_KEY))
            }
            Proof::AccessKey { .. } => Ok(()),
        }
    }
}

const ANOTHER_KEY: &str = "`telha access create` makes another.";

#[cold]
fn no_such_key() -> Error {
    Error::new(Reason::TokenInvalid, "the access key is unknown, or has been revoked").guidance(ANOTHER_KEY)
}
