//! A label's policy as it is stored, and the hook that holds writes to it.
//!
//! The label's own entry carries only a random *stamp* of its policy. A commit reads that entry
//! anyway, and the stamp finds the compiled validator, whichever server or tenant it belongs to.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cache::ValidatorCache;
use super::{Validator, spelling};
use crate::error::{Error, Result, quoted};
use crate::graph::codec::{Key, damaged, pack, unpack};
use crate::graph::{Body, Hook, Kind, Label, PolicyStamp, account, stage, tag};
use crate::json::canonicalize;
use crate::limits;
use crate::store::{Scan, Snapshot, Transaction};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub label: String,
    pub version: u64,
    #[serde(with = "serde_bytes")]
    pub schema_json: Vec<u8>,
    pub max_bytes: Option<u64>,
    pub stamp: PolicyStamp,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_append_only: bool,
    /// It is then the policy of a relationship type, and has no other rule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protects_target: bool,
}

fn key(label: &str) -> Key {
    Key::new(tag::POLICY).bytes(label.as_bytes())
}

impl Policy {
    /// Checks what a user gave, by compiling it. Its version is yet to be chosen.
    pub fn new(label: String, schema_json: &[u8], max_bytes: Option<u64>) -> Result<Self> {
        Label::check_name("label", &label)?;
        if schema_json.is_empty() && max_bytes.is_none() {
            return Err(Error::input("a policy needs a JSON Schema, a size cap, or both"));
        }
        let schema_json = if schema_json.is_empty() { b"{}" } else { schema_json };
        let schema_json = canonicalize(schema_json, "the schema", limits::SCHEMA_BYTES)?;
        let stamp = PolicyStamp::new(getrandom::u64().map_err(Error::internal)?).unwrap_or(PolicyStamp::MIN);
        let policy = Self {
            label,
            version: 0,
            schema_json,
            max_bytes,
            stamp,
            is_append_only: false,
            protects_target: false,
        };
        policy.compile().and_then(|_| spelling::check(&policy.schema_json)).map(|()| policy)
    }

    pub fn compile(&self) -> Result<Validator> {
        let name = format!("the policy of {}, version {}", quoted(&self.label), self.version);
        let mut validator = Validator::compile(name, self.stamp, &self.schema_json, self.max_bytes)?;
        validator.is_append_only = self.is_append_only;
        Ok(validator)
    }

    /// Whether it is for a label or for a relationship type.
    pub fn kind(&self) -> Kind {
        if self.protects_target { Kind::Relationship } else { Kind::Record }
    }

    pub fn find(snapshot: &dyn Snapshot, label: &str) -> Result<Option<Self>> {
        Label::check_name("label", label)?;
        snapshot.get(&key(label))?.map(|stored| unpack(&stored)).transpose()
    }

    /// By label, from just after `after`.
    pub fn list<'s>(snapshot: &'s dyn Snapshot, after: &str) -> impl Iterator<Item = Result<Self>> + use<'s> {
        snapshot.scan(Scan::prefix([tag::POLICY]).after(&key(after))).map(|entry| unpack(&entry?.1))
    }

    pub fn says_the_same(&self, other: &Self) -> bool {
        self.schema_json == other.schema_json
            && self.max_bytes == other.max_bytes
            && (self.is_append_only, self.protects_target) == (other.is_append_only, other.protects_target)
    }

    pub fn save(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        transaction.put(&key(&self.label), &pack(self)?);
        self.stamp_label(transaction, Some(self.stamp))?;
        account::change(transaction, |state| {
            state.account.has_policies = true;
            state.account.has_guards |= self.is_append_only || self.protects_target;
            // What is staged has not been held to this policy, so its job must start again.
            stage::outdate(state);
            Ok(())
        })
    }

    pub fn remove(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        transaction.delete(&key(&self.label));
        self.stamp_label(transaction, None)?;
        account::change(transaction, |state| {
            // A staged deletion has passed over the relationships that protected their targets.
            if self.protects_target {
                stage::outdate(state);
            }
            Ok(())
        })
    }

    fn stamp_label(&self, transaction: &mut Transaction<'_>, policy: Option<PolicyStamp>) -> Result<()> {
        let (kind, name) = (self.kind(), &self.label);
        Label { policy, ..Label::ensure(transaction, kind, name)? }.write(transaction, kind, name);
        Ok(())
    }
}

/// The compiled policies. Clones share them.
#[derive(Clone, Default)]
pub struct Policies(Arc<ValidatorCache>);

impl Policies {
    /// For a policy that is stored. One that is only being tried is not worth keeping.
    pub fn validator(&self, policy: &Policy) -> Result<Arc<Validator>> {
        if let Some(validator) = self.0.get(policy.stamp) {
            return Ok(validator);
        }
        let validator = Arc::new(policy.compile()?);
        self.0.keep(validator.clone());
        Ok(validator)
    }

    pub fn drop_unused(&self) {
        self.0.drop_unused();
    }

    fn stamped(&self, snapshot: &dyn Snapshot, label: &str, stamp: PolicyStamp) -> Result<Arc<Validator>> {
        if let Some(validator) = self.0.get(stamp) {
            return Ok(validator);
        }
        self.validator(&Policy::find(snapshot, label)?.ok_or_else(|| damaged("a label's policy is missing"))?)
    }
}

impl Hook for Policies {
    fn admit_record(
        &self,
        snapshot: &dyn Snapshot,
        label: &str,
        stamp: PolicyStamp,
        body: Body<'_>,
    ) -> Result<()> {
        self.stamped(snapshot, label, stamp)?.check(body.json())
    }

    fn is_append_only(&self, snapshot: &dyn Snapshot, label: &str, stamp: PolicyStamp) -> Result<bool> {
        Ok(self.stamped(snapshot, label, stamp)?.is_append_only)
    }
}
