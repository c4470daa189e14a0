//! Turning a token into proof of who is calling.
//!
//! A tenant's call reaches its data only with a [`TenantScope`], and the fields of that type are
//! private to this module. So the compiler shows that no request reaches a tenant's data except
//! through [`Authenticator::verify`].

mod authenticator;
pub mod keys;

use std::sync::Arc;

use telha_contracts::token::{Claims, Key, Tenant};
use telha_contracts::{Audience, Reason};

pub use authenticator::Authenticator;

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
    issued_at_seconds: u64,
    root: Key,
}

impl Caller {
    fn new(Claims { identity, issued_at_seconds, root, signer }: Claims) -> Self {
        let audience = identity.audience();
        let scope = identity.tenant().map(|tenant| TenantScope { tenant: tenant.clone() });
        let service = identity.worker_id().map(|id| ServiceIdentity { worker_id: id.to_owned() });
        let (subject, credential) = (identity.subject().map(str::to_owned), format!("{audience}:{signer}"));
        Self(Arc::new(Verified { audience, scope, service, subject, credential, issued_at_seconds, root }))
    }

    /// What a commit of this caller's records, given the actor and the reason in its request.
    pub fn attribution(&self, actor: &str, reason: &str) -> Result<Attribution> {
        Error::check_limit("the length in bytes of the actor", actor.len(), limits::ACTOR_BYTES)?;
        Error::check_limit("the length in bytes of the reason", reason.len(), limits::REASON_BYTES)?;
        let Verified { subject, service, credential, .. } = &*self.0;
        let own_name = service.as_ref().map(ServiceIdentity::worker_id);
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
        roots.contains(&self.0.root)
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
