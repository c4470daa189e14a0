//! Makes the labels of a damaged tenant agree with the policies that are left.

use super::Policy;
use crate::error::Result;
use crate::graph::codec::unpack;
use crate::graph::mend::{Loss, Mending};
use crate::graph::{Kind, Label, tag};
use crate::jobs::lanes;

/// `lane_prefix` is that of migrations.
pub fn mend_policies(mending: &Mending<'_>, lane_prefix: &str) -> Result<()> {
    mending.each([tag::POLICY], |transaction, _, policy| unpack::<Policy>(policy)?.save(transaction))?;
    mending.edit(|transaction| {
        let base = transaction.base();
        let of_kind = |kind| Label::list(base, kind).map(move |label| (kind, label));
        for (kind, label) in [Kind::Record, Kind::Relationship].into_iter().flat_map(of_kind) {
            let (name, label) = label?;
            if label.policy.is_some() && Policy::find(base, &name)?.is_none() {
                Label { policy: None, ..label }.write(transaction, kind, &name);
                mending.lose(
                    Loss::new("policy", "it is lost, so writes are not checked: set it again").named(&name),
                )?;
            }
        }
        if mending.has_gap([tag::POLICY]) && mending.has_gap([tag::LABEL]) {
            mending
                .lose(Loss::new("policy", "other policies may be lost: check that each label has its own"))?;
        }
        if mending.has_gap([tag::MIGRATION_FAILURE]) {
            for label in lanes(base, lane_prefix)? {
                let detail = "the migration under way may not list every record that it leaves as it was";
                mending.lose(Loss::new("dead letters", detail).named(&label))?;
            }
        }
        Ok(())
    })
}
