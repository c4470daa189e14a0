//! Signed tokens: how a caller says who it is.
//!
//! A token is `base64url(payload ‖ tag)`. The payload is a msgpack map that holds an [`Identity`] and
//! the second it was issued; the tag is the HMAC-SHA256 of those exact bytes. The signing [`Key`] is
//! a root key or one derived from it for the audience or the tenant that the payload names. A
//! verifier derives those from the payload, so a narrow key is useless for any other claim.

mod key;
mod payload;

use std::fmt;

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

pub use key::Key;

use crate::Audience;

/// How far a signer's clock may be from the server's.
pub const CLOCK_SKEW_SECONDS: u64 = 30;
/// The longest tenant, organization or worker id.
pub const ID_BYTES: usize = 64;
/// The longest `sub`.
pub const SUBJECT_BYTES: usize = 255;
/// Room for three ids and a subject of full length.
const TOKEN_BYTES: usize = 800;
const TAG_BYTES: usize = 32;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::URL_SAFE,
    GeneralPurposeConfig::new()
        .with_encode_padding(false)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// What is wrong with a token, a key or an id. It never repeats their text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("a key is 64 hexadecimal digits")]
    Key,
    #[error("the {0} id must be 1 to {ID_BYTES} characters from A-Z a-z 0-9 . _ : @ -")]
    Id(&'static str),
    #[error("a subject must be 1 to {SUBJECT_BYTES} bytes")]
    Subject,
    #[error("the audience `{}` takes {}", .0.as_str(), describe_shape(*.0))]
    Shape(Audience),
    #[error("{0}")]
    Malformed(&'static str),
}

/// Whose data a call is about. Its ids are checked and in canonical form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenant {
    tenant_id: String,
    organization_id: String,
}

impl Tenant {
    pub fn new(tenant_id: &str, organization_id: &str) -> Result<Self, TokenError> {
        Ok(Self {
            tenant_id: canonical_id(tenant_id, "tenant")?,
            organization_id: canonical_id(organization_id, "organization")?,
        })
    }

    pub fn tenant_id(&self) -> &str {
        &self.tenant_id
    }

    pub fn organization_id(&self) -> &str {
        &self.organization_id
    }
}

/// `tenant_id/organization_id`, which is unambiguous since no id holds a slash.
impl fmt::Display for Tenant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.tenant_id, self.organization_id)
    }
}

/// Checks an id, and lower-cases it if it is a hyphenated UUID. `kind` names it in the error.
pub fn canonical_id(id: &str, kind: &'static str) -> Result<String, TokenError> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._:@-".contains(&byte);
    if id.is_empty() || id.len() > ID_BYTES || !id.bytes().all(allowed) {
        return Err(TokenError::Id(kind));
    }
    let is_uuid = id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    Ok(if is_uuid { id.to_ascii_lowercase() } else { id.to_owned() })
}

/// Whether tokens of this audience name a tenant.
pub fn names_tenant(audience: Audience) -> bool {
    matches!(audience, Audience::App | Audience::Mcp | Audience::Admin | Audience::Connector)
}

/// Whether tokens of this audience carry a worker id.
pub fn names_worker(audience: Audience) -> bool {
    matches!(audience, Audience::Worker | Audience::Clarify | Audience::Operator | Audience::Connector)
}

fn describe_shape(audience: Audience) -> &'static str {
    match (names_tenant(audience), names_worker(audience)) {
        (true, true) => "a tenant and a worker id",
        (true, false) => "a tenant and no worker id",
        (false, _) => "a worker id and no tenant",
    }
}

/// Who a token speaks for. Its shape always fits its audience.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    audience: Audience,
    tenant: Option<Tenant>,
    worker_id: Option<String>,
    subject: Option<String>,
}

impl Identity {
    pub fn new(
        audience: Audience,
        tenant: Option<Tenant>,
        worker_id: Option<&str>,
    ) -> Result<Self, TokenError> {
        if tenant.is_some() != names_tenant(audience) || worker_id.is_some() != names_worker(audience) {
            return Err(TokenError::Shape(audience));
        }
        let worker_id = worker_id.map(|id| canonical_id(id, "worker")).transpose()?;
        Ok(Self { audience, tenant, worker_id, subject: None })
    }

    /// Names the person or program that the token is for. That is then the actor of all that it commits.
    pub fn with_subject(self, subject: Option<&str>) -> Result<Self, TokenError> {
        if subject.is_some_and(|subject| subject.is_empty() || subject.len() > SUBJECT_BYTES) {
            return Err(TokenError::Subject);
        }
        Ok(Self { subject: subject.map(str::to_owned), ..self })
    }

    /// Takes from `tenant` and `worker_id` only what the audience's shape has room for.
    pub fn fitting(audience: Audience, tenant: &Tenant, worker_id: &str) -> Result<Self, TokenError> {
        let tenant = names_tenant(audience).then(|| tenant.clone());
        Self::new(audience, tenant, names_worker(audience).then_some(worker_id))
    }

    pub fn audience(&self) -> Audience {
        self.audience
    }

    pub fn tenant(&self) -> Option<&Tenant> {
        self.tenant.as_ref()
    }

    pub fn worker_id(&self) -> Option<&str> {
        self.worker_id.as_deref()
    }

    pub fn subject(&self) -> Option<&str> {
        self.subject.as_deref()
    }

    /// A token for this identity. `key` is used as it is, whether root or narrow.
    pub fn sign(&self, key: &Key, issued_at_seconds: u64) -> String {
        seal(&payload::encode(self, issued_at_seconds), key)
    }
}

/// Appends the tag to a payload and encodes both.
pub fn seal(payload: &[u8], key: &Key) -> String {
    BASE64.encode([payload, &key.tag(payload)].concat())
}

/// What a token with a good signature says. Its age is for the verifier to judge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claims {
    pub identity: Identity,
    pub issued_at_seconds: u64,
    /// The root key that signed it, or from which its signing key was derived.
    pub root: Key,
    pub signer: Signer,
}

/// Which kind of key signed a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signer {
    Root,
    Audience,
    /// A tenant's key, or a connector's.
    Tenant,
}

impl fmt::Display for Signer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => formatter.write_str("root-key"),
            Self::Audience => formatter.write_str("audience-key"),
            Self::Tenant => formatter.write_str("tenant-key"),
        }
    }
}

/// Reads a token and checks its signature against each root key and the keys derived from it.
pub fn open(token: &[u8], roots: &[Key]) -> Result<Claims, TokenError> {
    if token.len() > TOKEN_BYTES {
        return Err(TokenError::Malformed("it is too long"));
    }
    let bytes = BASE64.decode(token).map_err(|_| TokenError::Malformed("it is not base64url"))?;
    let (payload, tag) =
        bytes.split_last_chunk::<TAG_BYTES>().ok_or(TokenError::Malformed("it is too short"))?;
    let (identity, issued_at_seconds) = payload::decode(payload)?;
    let signer_under = |root: &Key| {
        [Signer::Root, Signer::Audience, Signer::Tenant].into_iter().find(|signer| {
            let key = match signer {
                Signer::Root => root.clone(),
                Signer::Audience => root.for_audience(identity.audience),
                Signer::Tenant => root.for_identity(&identity),
            };
            key.verifies(payload, tag)
        })
    };
    let signed = roots.iter().find_map(|root| Some((signer_under(root)?, root.clone())));
    let (signer, root) = signed.ok_or(TokenError::Malformed("no key of this server may have signed it"))?;
    Ok(Claims { identity, issued_at_seconds, root, signer })
}
