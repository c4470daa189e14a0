//! How the layers above take part in a commit. Indexes, policies and quotas are each a [`Hook`], which runs in the
//! commit's own transaction, so they can never disagree with the graph.

use std::sync::Arc;

use super::{Entity, Labels, Written};
use crate::error::Result;
use crate::graph::{Account, Body, Head, PolicyStamp, Reader, Slot, Usage};
use crate::store::{Snapshot, Transaction, Value};

/// Something that must change, or agree, in the same transaction as the graph.
pub trait Hook: Send + Sync {
    /// `labels` knows every label of the changed entities' bodies. An error refuses the commit.
    fn apply(
        &self,
        _transaction: &mut Transaction<'_>,
        _labels: &Labels,
        _changed: &[Entity<'_>],
    ) -> Result<()> {
        Ok(())
    }

    /// Removes all that was derived from some versions.
    fn erase(&self, _transaction: &mut Transaction<'_>, _erased: &[Erased<'_>]) -> Result<()> {
        Ok(())
    }

    /// Brings what was derived from these ids' times up to date, after a repair of the clock has moved them.
    fn retime(
        &self,
        _transaction: &mut Transaction<'_>,
        _reader: &Reader<'_>,
        _heads: &[Head<'_>],
    ) -> Result<()> {
        Ok(())
    }

    /// Judges a new version of a record by the policy of one of its labels.
    fn admit_record(
        &self,
        _snapshot: &dyn Snapshot,
        _label: &str,
        _policy: PolicyStamp,
        _body: Body<'_>,
    ) -> Result<()> {
        Ok(())
    }

    /// Judges whether the tenant may store more.
    fn admit_usage(&self, _account: &Account, _more: Usage) -> Result<()> {
        Ok(())
    }
}

pub type Hooks = Arc<[Box<dyn Hook>]>;

impl Account {
    /// Refuses `more` if it would pass a quota.
    pub fn admit(&self, hooks: &Hooks, more: Usage) -> Result<()> {
        hooks.iter().try_for_each(|hook| hook.admit_usage(self, more))
    }
}

/// Versions of one id that are gone. A long history comes in several of these.
pub struct Erased<'a> {
    pub slot: Slot,
    pub bodies: Vec<Value<'a>>,
    /// The id's whole history from now on, oldest first. Empty if the id itself is gone.
    pub survivors: Vec<Written<'a>>,
}
