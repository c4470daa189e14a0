//! Holds a commit to the rules that span several ids or versions, whoever makes it.
//!
//! While it is written, a quick look names the *suspects*: the ids that may break a rule. Most commits have none. The
//! suspects are then judged by what a reader would see afterwards. Those of a stage wait until it is published, and so
//! do those of the commits that pass it.

use super::guards::Guards;
use super::{Commit, Hooks, Trial};
use crate::error::Result;
use crate::graph::stage::suspects;
use crate::graph::{Reader, Slot};
use crate::store::Transaction;

impl Commit<'_> {
    /// Runs once all else is written.
    pub(super) fn keep_invariants(
        &self,
        transaction: &mut Transaction<'_>,
        hooks: &Hooks,
        mut slots: Vec<Slot>,
        stays_staged: bool,
    ) -> Result<()> {
        if self.is_sample {
            return Ok(());
        }
        let mut guards = Guards::of(self, hooks);
        guards.iter_mut().try_for_each(|guards| guards.suspect(&Reader::new(transaction), &mut slots))?;
        if self.stage.is_some() && !stays_staged {
            suspects::take(transaction, &mut slots)?;
        }
        if !stays_staged && !slots.is_empty() {
            slots.sort_unstable();
            slots.dedup();
            let trial = Trial { before: &self.reader, after: Reader::new(transaction), tx: self.tx };
            guards.iter_mut().try_for_each(|guards| guards.judge(&trial, &slots))?;
            let mut staged = Vec::new();
            hooks.iter().try_for_each(|hook| hook.judge(&trial, &slots, &mut staged))?;
            slots.extend(staged);
        }
        if self.state.open_stage.is_some() {
            suspects::note(transaction, &slots);
        }
        Ok(())
    }
}
