//! A tenant's access keys, and the generations of its derived keys.

use prost::Message;

use crate::Proto;

/// What is known of an access key. Its secret is not.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct AccessKeySummary {
    /// Unique in the tenant. The key's commits have the credential `AUDIENCE:access-key:NAME`.
    #[prost(string, tag = 1)]
    pub name: String,
    /// `read`, `app` or `mcp`.
    #[prost(string, tag = 2)]
    pub audience: String,
    /// When it was made, in microseconds since 1970.
    #[prost(uint64, tag = 3)]
    pub create_time: u64,
    /// When it stops working. Absent if never.
    #[prost(uint64, optional, tag = 4)]
    pub expire_time: Option<u64>,
    /// The `sub` of the token that made it, if that had one.
    #[prost(string, tag = 5)]
    pub created_by: String,
    /// The credential that made it, such as `admin:root-key`.
    #[prost(string, tag = 6)]
    pub created_with: String,
}

/// The access key to make.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CreateAccessKeyRequest {
    /// 1 to 64 characters from `A-Z a-z 0-9 . _ @ -`, of which the first is a letter or a digit. Events show it.
    #[prost(string, tag = 1)]
    pub name: String,
    /// `read`, `app` or `mcp`.
    #[prost(string, tag = 2)]
    pub audience: String,
    /// When it is to stop working, in microseconds since 1970. It must lie ahead. Absent: never.
    #[prost(uint64, optional, tag = 3)]
    pub expire_time: Option<u64>,
}

/// A new access key.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CreateAccessKeyResponse {
    /// As a listing gives it.
    #[prost(message, tag = 1)]
    pub key: Option<AccessKeySummary>,
    /// Send it as a token. It starts with `telha_`, and cannot be read again.
    #[prost(string, tag = 2)]
    pub secret: String,
}

/// Asks for the tenant's access keys.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListAccessKeysRequest {}

/// All of a tenant's access keys.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListAccessKeysResponse {
    /// In order of name.
    #[prost(message, repeated, tag = 1)]
    pub keys: Vec<AccessKeySummary>,
}

/// The access key to end.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RevokeAccessKeyRequest {
    /// Its name, which is then free for a new key.
    #[prost(string, tag = 1)]
    pub name: String,
}

/// The key is revoked.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RevokeAccessKeyResponse {}

/// Which of a tenant's derived keys signs for an audience.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct KeyGeneration {
    /// `app`, `read`, `mcp`, `admin` or `connector`.
    #[prost(string, tag = 1)]
    pub audience: String,
    /// 0 until the key is first replaced.
    #[prost(uint32, tag = 2)]
    pub generation: u32,
}

/// Asks for the generations of the tenant's keys.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListKeyGenerationsRequest {}

/// The generations of a tenant's keys.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListKeyGenerationsResponse {
    /// One for each audience that names a tenant.
    #[prost(message, repeated, tag = 1)]
    pub generations: Vec<KeyGeneration>,
}

/// The derived key to replace.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SetKeyGenerationRequest {
    /// `app`, `read`, `mcp`, `admin` or `connector`. The last covers all of the tenant's connectors.
    #[prost(string, tag = 1)]
    pub audience: String,
    /// The one that is to hold, from 1 on: usually one above the present one. That one itself changes nothing.
    #[prost(uint32, tag = 2)]
    pub generation: u32,
}

/// The generation holds.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SetKeyGenerationResponse {
    /// The names of the access keys that were revoked, since the replaced key had made them.
    #[prost(string, repeated, tag = 1)]
    pub revoked_access_keys: Vec<String>,
    /// The tenant has never written, so its name may be misspelt. The generation holds all the same.
    #[prost(bool, tag = 2)]
    pub is_tenant_unknown: bool,
}
