//! Rules on the properties of a label's records, and bringing stored records in line with them.

use prost::Message;

use super::{Quota, Usage};
use crate::Proto;

/// What every new version of a record with one label must satisfy.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Policy {
    /// The record label.
    #[prost(string, tag = 1)]
    pub label: String,
    /// It starts at 1 and rises with every change.
    #[prost(uint64, tag = 2)]
    pub version: u64,
    /// A JSON Schema for the properties, as canonical JSON.
    #[prost(bytes, tag = 3)]
    pub json_schema: Vec<u8>,
    /// The most that a record's properties may take, as canonical JSON.
    #[prost(uint64, optional, tag = 4)]
    pub max_bytes: Option<u64>,
    /// A record with the label can be created and erased, but never changed or deleted.
    #[prost(bool, tag = 40)]
    pub append_only: bool,
    /// `label` is a relationship type, and a record cannot be deleted at a time when such a relationship reaches
    /// it. It goes with no other rule.
    #[prost(bool, tag = 41)]
    pub protect_target: bool,
}

/// A policy for later writes. Stored records are not looked at.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SetPolicyRequest {
    /// The record label.
    #[prost(string, tag = 1)]
    pub label: String,
    /// A JSON Schema for the properties: draft 2020-12, unless `$schema` names another. Formats are enforced.
    /// An unknown keyword is refused, unless it starts with `x-`. Empty allows anything, and then another rule is
    /// needed.
    #[prost(bytes, tag = 2)]
    pub json_schema: Vec<u8>,
    /// The most that a record's properties may take, as canonical JSON.
    #[prost(uint64, optional, tag = 3)]
    pub max_bytes: Option<u64>,
    /// A record with the label can be created and erased, but never changed or deleted. If absent, it stays as it
    /// is. If it is the only rule given, the schema and the size cap stay as they are.
    #[prost(bool, optional, tag = 40)]
    pub append_only: Option<bool>,
    /// `label` is a relationship type, and a record cannot be deleted at a time when such a relationship reaches
    /// it. It goes with no other rule.
    #[prost(bool, tag = 41)]
    pub protect_target: bool,
}

/// The policy is in force.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SetPolicyResponse {
    /// With its version, which stays the same if nothing changed.
    #[prost(message, tag = 1)]
    pub policy: Option<Policy>,
}

/// A policy to read.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetPolicyRequest {
    /// The record label.
    #[prost(string, tag = 1)]
    pub label: String,
}

/// The policy.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetPolicyResponse {
    /// As it is in force.
    #[prost(message, tag = 1)]
    pub policy: Option<Policy>,
}

/// Which policies to list.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListPoliciesRequest {
    /// The most to return. 0 means 100.
    #[prost(uint32, tag = 1)]
    pub limit: u32,
    /// The `next_cursor` of the page before.
    #[prost(string, optional, tag = 2)]
    pub cursor: Option<String>,
}

/// A page of policies.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListPoliciesResponse {
    /// By label.
    #[prost(message, repeated, tag = 1)]
    pub policies: Vec<Policy>,
    /// Present when there may be more.
    #[prost(string, optional, tag = 2)]
    pub next_cursor: Option<String>,
}

/// A policy to lift.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeletePolicyRequest {
    /// The record label.
    #[prost(string, tag = 1)]
    pub label: String,
}

/// The label takes any properties again.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeletePolicyResponse {}

/// A label whose stored records to hold against a policy.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CheckComplianceRequest {
    /// The record label.
    #[prost(string, tag = 1)]
    pub label: String,
    /// A schema to try, in place of the label's policy.
    #[prost(bytes, tag = 2)]
    pub json_schema: Vec<u8>,
    /// A size cap to try, in place of the label's policy.
    #[prost(uint64, optional, tag = 3)]
    pub max_bytes: Option<u64>,
}

/// The check has been queued.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct CheckComplianceResponse {
    /// Read it with GetSchemaJob. Its `stats_json` counts records as it goes (`total`, `examined`,
    /// `failing`), and ends with up to 100 `examples`, each an `id`, a `pointer` and a `reason`.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// Edits for every record of a label, under the policy that it has.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RemediateRequest {
    /// The record label.
    #[prost(string, tag = 1)]
    pub label: String,
    /// A JSON array of edits, applied in order: `{"rename":{"from":PATH,"to":PATH}}`,
    /// `{"setDefault":{"path":PATH,"value":JSON}}`, `{"remove":{"path":PATH}}` and
    /// `{"convert":{"path":PATH,"to":TYPE}}`. A path is dotted; a type is string, number, integer or boolean.
    #[prost(bytes, tag = 2)]
    pub steps_json: Vec<u8>,
    /// Write nothing, and report as CheckCompliance does, with the number that would change.
    #[prost(bool, tag = 3)]
    pub dry_run: bool,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased.
    #[prost(string, tag = 31)]
    pub reason: String,
}

/// The remediation has been queued.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct RemediateResponse {
    /// Read it with GetSchemaJob. Its `stats_json` counts records as it goes: `total`, `examined`, `changed`
    /// and, at the end, `failing`. Those that fail are left as they were, and listed in dead letters.
    #[prost(string, tag = 1)]
    pub job_id: String,
}

/// A label's next policy, and the edits that take its records there.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct MigrateSchemaRequest {
    /// The record label.
    #[prost(string, tag = 1)]
    pub label: String,
    /// A JSON Schema for the properties: draft 2020-12, unless `$schema` names another. Formats are enforced.
    /// Empty allows anything, and then `max_bytes` is needed.
    #[prost(bytes, tag = 2)]
    pub json_schema: Vec<u8>,
    /// The most that a record's properties may take, as canonical JSON.
    #[prost(uint64, optional, tag = 3)]
    pub max_bytes: Option<u64>,
    /// A JSON array of edits, applied in order: `{"rename":{"from":PATH,"to":PATH}}`,
    /// `{"setDefault":{"path":PATH,"value":JSON}}`, `{"remove":{"path":PATH}}` and
    /// `{"convert":{"path":PATH,"to":TYPE}}`. A path is dotted; a type is string, number, integer or boolean.
    #[prost(bytes, tag = 4)]
    pub steps_json: Vec<u8>,
    /// The new policy's version, which must be higher than the present one. Absent means the next.
    #[prost(uint64, optional, tag = 5)]
    pub version: Option<u64>,
    /// Write nothing, and report as CheckCompliance does, with the number that would change.
    #[prost(bool, tag = 6)]
    pub dry_run: bool,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased.
    #[prost(string, tag = 31)]
    pub reason: String,
}

/// The migration has been queued.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct MigrateSchemaResponse {
    /// Read it with GetSchemaJob. Its `stats_json` counts records as it goes: `total`, `examined`, `changed`
    /// and, at the end, `failing`. Those that fail are left as they were, and listed in dead letters.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// The version that the policy has once the job succeeds.
    #[prost(uint64, tag = 2)]
    pub version: u64,
}

/// Nothing: the token says who is asking.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetSchemaCapabilitiesRequest {}

/// What this caller may do, and how much its tenant may store.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetSchemaCapabilitiesResponse {
    /// The methods of this service that the caller has authority for, such as `GetPolicy`.
    #[prost(string, repeated, tag = 1)]
    pub methods: Vec<String>,
    /// What the tenant stores.
    #[prost(message, tag = 2)]
    pub usage: Option<Usage>,
    /// The limits in force. One that is absent is no limit.
    #[prost(message, tag = 3)]
    pub quota: Option<Quota>,
}
