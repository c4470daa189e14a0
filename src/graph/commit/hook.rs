//! How the layers above take part in a commit. Indexes, policies and quotas are each a [`Hook`], which runs in the
//! commit's own transaction, so they can never disagree with the graph.

use std::sync::Arc;

use super::{Entity, Labels, Written};
use crate::error::Result;
use crate::graph::{Account, Body, Head, Known, Piece, PolicyStamp, Reader, Slot, Usage};
use crate::store::{Snapshot, Transaction, Value};
use crate::time::{Span, TxTime};

/// Something that must change, or agree, in the same transaction as the graph.
pub trait Hook: Send + Sync {
    /// `labels` knows every label of the changed entities' bodies. An error refuses the commit. The ids that may break
    /// an [invariant](super::invariants) are added to `suspects`.
    fn apply(
        &self,
        _transaction: &mut Transaction<'_>,
        _labels: &Labels,
        _changed: &[Entity<'_>],
        _suspects: &mut Vec<Slot>,
    ) -> Result<()> {
        Ok(())
    }

    /// Refuses a commit that leaves a suspect breaking an invariant. The ids whose staged versions could now break one
    /// are added to `staged`.
    fn judge(&self, _trial: &Trial<'_, '_>, _suspects: &[Slot], _staged: &mut Vec<Slot>) -> Result<()> {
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

    /// Whether a label's policy lets none of its records change.
    fn is_append_only(&self, _snapshot: &dyn Snapshot, _label: &str, _policy: PolicyStamp) -> Result<bool> {
        Ok(false)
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

/// The graph before and after a commit that is all but made.
pub struct Trial<'t, 'a> {
    pub before: &'t Reader<'a>,
    pub after: Reader<'t>,
    pub tx: TxTime,
}

impl Trial<'_, '_> {
    /// The pieces of an id's timeline in which this commit's versions are the answer. The head is from `after`.
    pub fn written(&self, head: &Head<'_>) -> Result<Vec<Piece>> {
        let spans = self.after.written_at(head, self.tx)?.into_iter().map(|version| version.span);
        let Some(window) = spans.filter(|span| span.start < span.end).reduce(Span::around) else {
            return Ok(Vec::new());
        };
        let mut pieces = self.after.timeline(head, window, Known::LATEST)?;
        pieces.retain(|piece| piece.version.tx == self.tx);
        Ok(pieces)
    }
}

/// Versions of one id that are gone. A long history comes in several of these.
pub struct Erased<'a> {
    pub slot: Slot,
    pub bodies: Vec<Value<'a>>,
    /// The id's whole history from now on, oldest first. Empty if the id itself is gone.
    pub survivors: Vec<Written<'a>>,
}
