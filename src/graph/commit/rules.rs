//! Where a commit meets its tenant's policies and quotas.

use super::{Commit, Hooks, Labels, Update};
use crate::error::Result;
use crate::graph::{Body, Kind, Origin, PolicyStamp, Reader, Stops, Usage};
use crate::store::Snapshot;
use crate::time::ValidTime;

impl Commit<'_> {
    /// Refuses a record's body that breaks a policy, other than those that it has `passed` already.
    #[inline]
    pub fn admit(&mut self, hooks: &Hooks, body: &[u8], passed: &[PolicyStamp]) -> Result<()> {
        if !self.state.account.has_policies {
            return Ok(());
        }
        admit(&self.reader, &mut self.labels, hooks, Body::decode(body)?, passed)
    }

    /// An [`update`](Self::update) whose versions must pass the policies.
    pub fn admit_update(&mut self, hooks: &Hooks, update: &Update) -> Result<(Option<ValidTime>, Stops)> {
        let Some(handle) = self.find(update.id).filter(|_| self.state.account.has_policies) else {
            return self.update(update);
        };
        self.place_by_date(handle)?;
        let earlier = self.entity(handle).added.len();
        let applied = self.update(update)?;
        for added in &self.entities[handle.0].added[earlier..] {
            admit(&self.reader, &mut self.labels, hooks, added.content()?, &[])?;
        }
        Ok(applied)
    }

    /// Brings the usage up to date. Taking things away is allowed whatever the quota.
    pub(super) fn count_usage(&mut self, hooks: &Hooks) -> Result<()> {
        let (mut more, mut less, mut new_bytes) = (Usage::default(), Usage::default(), 0);
        for entity in &self.entities {
            more.records += u64::from(entity.head.is_none());
            less.records += u64::from(entity.next_number() == 0 && !entity.has_staged());
            less.bytes += entity.discarded.iter().map(|gone| Usage::of_version(&gone.body)).sum::<u64>();
            for added in &entity.added {
                let bytes = Usage::of_version(&added.body);
                let takes_away = self.takes_away
                    || added.version.deleted
                    || matches!(added.version.origin, Origin::Withdrawal(_));
                more.bytes += bytes;
                new_bytes += if takes_away { 0 } else { bytes };
            }
        }
        let account = &mut self.state.account;
        account.admit(hooks, Usage { bytes: new_bytes.saturating_sub(less.bytes), ..more })?;
        account.usage.add(more);
        account.usage.subtract(less);
        Ok(())
    }
}

/// The policies that all of these encoded bodies of records pass, or `None` if one is broken. Checking them on a
/// snapshot, before the write, takes that work out of the tenant's lane. The commit reports a broken one.
pub fn passed_policies<'a>(
    snapshot: &dyn Snapshot,
    hooks: &Hooks,
    bodies: impl Iterator<Item = &'a [u8]>,
) -> Option<Vec<PolicyStamp>> {
    let (reader, mut labels) = (Reader::new(snapshot), Labels::default());
    for body in bodies {
        admit(&reader, &mut labels, hooks, Body::decode(body).ok()?, &[]).ok()?;
    }
    Some(labels.iter(Kind::Record).filter_map(|(_, label)| label.policy).collect())
}

fn admit(
    reader: &Reader<'_>,
    labels: &mut Labels,
    hooks: &Hooks,
    body: Body<'_>,
    passed: &[PolicyStamp],
) -> Result<()> {
    for name in body.label_names() {
        if let Some(stamp) = labels.policy(reader, name)?.filter(|stamp| !passed.contains(stamp)) {
            hooks.iter().try_for_each(|hook| hook.admit_record(reader.snapshot, name, stamp, body))?;
        }
    }
    Ok(())
}
