//! Turning a token into proof of who is calling.
//!
//! A tenant's call reaches its data only with a [`TenantScope`], and the fields of that type are
//! private to this module. So the compiler shows that no request reaches a tenant's data except
//! through [`Authenticator::verify`], for a signed token, or [`AccessList::holder_of`], for an access key.

mod access_list;
mod authenticator;
pub mod grants;
pub mod keys;

use std::sync::Arc;

use telha_contracts::token::{Claims, Key, Signer, Tenant};
use telha_contracts::{Audience, Reason};

pub use access_list::AccessList;
pub use authenticator::Authenticator;

use self::grants::{Digest, StoredKey};
use crate::error::{Error, Result};
use crate::graph::Attribution;
use crate::limits;

/// Proof that the caller acts for one tenant.
///
/// It comes from a token:
///
/// ```
/// use telha::auth::{Authenticator, TenantScope};
/// use telha::contracts::{Audience, token::{Identity, Key, Tenant}};
///
/// let (key, clock) = (Key::new([7; 32]), telha::clock::Clock::system());
/// let identity = Identity::new(Audience::App, Some(Tenant::new("acme", "eu")?), None)?;
/// let token = identity.sign(&key, clock.now_seconds());
/// let authenticator = Authenticator::new(vec![key], std::time::Duration::from_secs(300), clock);
/// let scope: TenantScope = authenticator.verify(token.as_bytes())?.scope()?.clone();
/// assert_eq!(scope.tenant().tenant_id(), "acme");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// and from nowhere else:
///
/// ```compile_fail,E0451
/// use telha::auth::TenantScope;
/// use telha::contracts::token::Tenant;
///
/// let scope = TenantScope { tenant: Tenant::new("acme", "eu").unwrap() };
/// ```
#[derive(Clone, Debug)]
pub struct TenantScope {
    tenant: Tenant,
}

impl TenantScope {
    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }
}

/// Proof that the caller is a named worker, connector or operator.
///
/// ```compile_fail,E0451
/// let service = telha::auth::ServiceIdentity { worker_id: String::new() };
/// ```
#[derive(Clone, Debug)]
pub struct ServiceIdentity {
    worker_id: String,
}

impl ServiceIdentity {
    pub fn worker_id(&self) -> &str {
        &self.worker_id
    }
}

/// A verified token of any shape: a tenant's has a scope, a service's an identity, a connector's both.
#[derive(Clone, Debug)]
pub struct Caller(Arc<Verified>);

#[derive(Debug)]
struct Verified {
    audience: Audience,
    scope: Option<TenantScope>,
    service: Option<ServiceIdentity>,
    subject: Option<String>,
    /// As commits record it.
    credential: String,
    proof: Proof,
}

#[derive(Debug)]
enum Proof {
    Signed { issued_at_seconds: u64, root: Key, signer: Signer },
    AccessKey { name: String, digest: Digest, expires_micros: Option<i64> },
}

impl Caller {
    fn new(Claims { identity, issued_at_seconds, root, signer }: Claims) -> Self {
        let audience = identity.audience();
        let scope = identity.tenant().map(|tenant| TenantScope { tenant: tenant.clone() });
        let service = identity.worker_id().map(|id| ServiceIdentity { worker_id: id.to_owned() });
        let (subject, credential) = (identity.subject().map(str::to_owned), format!("{audience}:{signer}"));
        let proof = Proof::Signed { issued_at_seconds, root, signer };
        Self(Arc::new(Verified { audience, scope, service, subject, credential, proof }))
    }

    fn of_access_key(tenant: &Tenant, name: &str, key: &StoredKey) -> Self {
        let StoredKey { digest, audience, expires_micros, .. } = *key;
        Self(Arc::new(Verified {
            audience,
            scope: Some(TenantScope { tenant: tenant.clone() }),
            service: None,
            subject: None,
            credential: format!("{audience}:access-key:{name}"),
            proof: Proof::AccessKey { name: name.to_owned(), digest, expires_micros },
        }))
    }

    /// What a commit of this caller's records, given the actor and the reason in its request.
    pub fn attribution(&self, actor: &str, reason: &str) -> Result<Attribution> {
        Error::check_limit("the length in bytes of the actor", actor.len(), limits::ACTOR_BYTES)?;
        Error::check_limit("the length in bytes of the reason", reason.len(), limits::REASON_BYTES)?;
        let Verified { subject, service, credential, proof, .. } = &*self.0;
        let own_name = match proof {
            Proof::Signed { .. } => service.as_ref().map(ServiceIdentity::worker_id),
            Proof::AccessKey { name, .. } => Some(name.as_str()),
        };
        let actor = subject.as_deref().or(Some(actor).filter(|actor| !actor.is_empty())).or(own_name);
        Ok(Attribution {
            actor: actor.unwrap_or_default().to_owned(),
            reason: reason.to_owned(),
            credential: credential.clone(),
        })
    }

    pub fn audience(&self) -> Audience {
        self.0.audience
    }

    pub fn require(&self, allowed: &[Audience]) -> Result<()> {
        let audience = self.audience();
        if allowed.contains(&audience) {
            Ok(())
        } else {
            Err(refusal(Reason::ScopeViolation, audience, allowed))
        }
    }

    pub fn tenant(&self) -> Option<&Tenant> {
        self.0.scope.as_ref().map(TenantScope::tenant)
    }

    pub fn is_signed_by_any(&self, roots: &[Key]) -> bool {
        matches!(&self.0.proof, Proof::Signed { root, .. } if roots.contains(root))
    }

    /// Whether its key is one tenant's: an access key, or a derived key. Only the store can say that those still hold.
    #[inline]
    pub fn has_tenant_key(&self) -> bool {
        !matches!(self.0.proof, Proof::Signed { signer: Signer::Root | Signer::Audience, .. })
    }

    /// Fails if a tenant's key signed its token, and is not of the generation that now holds.
    pub fn check_generation(&self, current: impl FnOnce(&Tenant) -> u32) -> Result<()> {
        if let Proof::Signed { signer: Signer::Tenant { generation }, .. } = self.0.proof
            && generation != current(self.scope()?.tenant())
        {
            return Err(Error::new(Reason::TokenInvalid, "the key that signed the token has been replaced")
                .guidance(
                    "Sign with the key that `telha key` gives for the tenant's present --generation.",
                ));
        }
        Ok(())
    }

    /// Fails for a service's token, which names no tenant.
    pub fn scope(&self) -> Result<&TenantScope> {
        self.0.scope.as_ref().ok_or_else(|| Error::new(Reason::ScopeViolation, "the token names no tenant"))
    }

    /// Fails for a tenant's token, which names no worker.
    pub fn service(&self) -> Result<&ServiceIdentity> {
        self.0.service.as_ref().ok_or_else(|| Error::new(Reason::ScopeViolation, "the token names no worker"))
    }
}

/// Tells a caller of the wrong audience which ones would do.
#[cold]
pub(crate) fn refusal(reason: Reason, audience: Audience, allowed: &[Audience]) -> Error {
    let names: Vec<_> = allowed.iter().map(|audience| format!("`{}`", audience.as_str())).collect();
    Error::new(reason, format!("the audience `{}` may not make this call", audience.as_str()))
        .guidance(format!("Use a token for the audience {}.", names.join(" or ")))
}
