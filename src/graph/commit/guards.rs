//! The two [invariants](super::invariants) that policies set: a record of an *append-only* label never changes, and a
//! record is not deleted while a relationship of a *protecting* type reaches it.
//!
//! A relationship type has a policy only if it protects.

use telha_contracts::Reason;

use super::{Commit, Entity, Hooks, Labels, Trial, Written};
use crate::error::{Error, Result, quoted};
use crate::graph::adjacency::{self, Direction};
use crate::graph::{Body, Gaps, Head, Kind, Known, Label, LabelId, Piece, Reader, Slot, stack, walker};
use crate::store::Scan;
use crate::time::{Span, TxTime};

pub(super) struct Guards<'g, 'a> {
    commit: &'g Commit<'a>,
    hooks: &'g Hooks,
    /// For the labels that the commit has not looked up.
    other_labels: Labels,
}

impl Commit<'_> {
    /// With their names.
    pub(super) fn protecting_types(&self) -> Result<Vec<(String, LabelId)>> {
        let mut types = Vec::new();
        if self.state.account.has_guards {
            for label in Label::list(self.reader.snapshot, Kind::Relationship) {
                let (name, label) = label?;
                types.extend(label.policy.map(|_| (name, label.id)));
            }
        }
        Ok(types)
    }
}

/// Those that the commit adds, and not the staged ones that it puts back on top.
fn new_versions<'e, 'a>(entity: &'e Entity<'a>) -> impl Iterator<Item = &'e Written<'a>> {
    entity.added.iter().filter(|added| added.version.is_published())
}

fn incoming(record: Slot, relationship_type: LabelId) -> Scan {
    adjacency::scan(record, Direction::In, relationship_type.slots())
}

fn live(reader: &Reader<'_>, head: &Head<'_>, window: Span) -> Result<Vec<Piece>> {
    let mut pieces = reader.timeline(head, window, Known::LATEST)?;
    pieces.retain(|piece| !piece.version.deleted);
    Ok(pieces)
}

impl<'g, 'a> Guards<'g, 'a> {
    /// `None` if the tenant has never had any.
    pub fn of(commit: &'g Commit<'a>, hooks: &'g Hooks) -> Option<Self> {
        commit.state.account.has_guards.then(|| Self { commit, hooks, other_labels: Labels::default() })
    }

    pub fn suspect(&mut self, after: &Reader<'_>, suspects: &mut Vec<Slot>) -> Result<()> {
        let Commit { entities, stage, state, tx, .. } = self.commit;
        let (mut deleted, mut links) = (Vec::new(), Vec::new());
        for entity in entities {
            match entity.ends {
                // The stage may delete its target, or have done so in an earlier part.
                Some([_, to]) if stage.or(state.open_stage).is_some() => {
                    links.push((entity.slot.home(), to.slot))
                }
                Some(_) => {}
                None => {
                    deleted
                        .extend(new_versions(entity).any(|new| new.version.deleted).then_some(entity.slot));
                    suspects.extend(self.may_change_append_only(entity)?.then_some(entity.slot));
                }
            }
        }
        if deleted.is_empty() && links.is_empty() {
            return Ok(());
        }
        for (_, protecting) in self.commit.protecting_types()? {
            let scans = deleted.iter().map(|record| incoming(*record, protecting).limit(1));
            let reached = deleted.iter().zip(after.snapshot.scan_many(scans.collect())?);
            suspects.extend(reached.filter(|(_, first)| !first.is_empty()).map(|(record, _)| *record));

            let mut targets =
                Vec::from_iter(links.iter().filter(|link| link.0 == protecting).map(|link| link.1));
            targets.sort_unstable();
            targets.dedup();
            for target in after.heads(&targets)? {
                after.each_version_until(&target, TxTime::MAX, |version| {
                    suspects.extend((version.tx >= *tx && version.deleted).then_some(target.slot));
                    version.tx >= *tx && !version.deleted
                })?;
            }
        }
        Ok(())
    }

    fn may_change_append_only(&mut self, entity: &Entity<'a>) -> Result<bool> {
        // What is staged will come to lie on this write.
        if self.commit.stage.is_none() && entity.added.iter().any(|added| added.stage.is_some()) {
            return Ok(true);
        }
        let window = new_versions(entity).map(|new| new.version.span).reduce(Span::around);
        let (Some(head), Some(last), Some(window)) = (&entity.head, &entity.previous, window) else {
            return Ok(false);
        };
        if self.append_only_label(last.content()?)?.is_some() {
            return Ok(true);
        }
        if entity.published_count > 1 && !last.version.span.covers(window) {
            let reader = &self.commit.reader;
            let covered = live(reader, head, window)?;
            for body in walker::bodies(reader, covered.iter().map(|piece| (head, piece.version.number))) {
                if self.append_only_label(Body::decode(&body?)?)?.is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn append_only_label(&mut self, body: Body<'_>) -> Result<Option<String>> {
        let Commit { reader, labels, .. } = self.commit;
        for name in body.label_names() {
            let known = labels.get(Kind::Record, name).map(|label| Ok(label.policy));
            let Some(stamp) = known.unwrap_or_else(|| self.other_labels.policy(reader, name))? else {
                continue;
            };
            for hook in self.hooks.iter() {
                if hook.is_append_only(reader.snapshot, name, stamp)? {
                    return Ok(Some(name.to_owned()));
                }
            }
        }
        Ok(None)
    }

    pub fn judge(&mut self, trial: &Trial<'_, 'a>, suspects: &[Slot]) -> Result<()> {
        let types = self.commit.protecting_types()?;
        for head in walker::heads(&trial.after, suspects.iter().copied()) {
            let head = head?;
            let (written, before) = (trial.written(&head)?, trial.before.heads(&[head.slot])?.pop());
            let mut deleted =
                Gaps::from_iter(written.iter().filter(|piece| piece.version.deleted).map(|piece| piece.span));
            if let Some(before) = &before {
                self.judge_append_only(trial, before, &head, &written)?;
                if let Some(window) = deleted.iter().reduce(Span::around) {
                    let earlier = trial.before.timeline(before, window, Known::LATEST)?;
                    earlier
                        .iter()
                        .filter(|piece| piece.version.deleted)
                        .for_each(|piece| deleted.take(piece.span, drop));
                }
            }
            if !deleted.is_empty() {
                judge_deletion(&trial.after, &head, &Vec::from_iter(deleted.iter()), &types)?;
            }
        }
        Ok(())
    }

    /// The label counts if the record's last version has it, or one that the commit covers.
    fn judge_append_only(
        &mut self,
        trial: &Trial<'_, 'a>,
        before: &Head<'a>,
        after: &Head<'_>,
        written: &[Piece],
    ) -> Result<()> {
        let Some(last) = trial.before.last_version(before, Known::LATEST.tx)? else { return Ok(()) };
        let last_body = trial.before.bodies([(before, last.number)])?.pop().unwrap_or_default();
        let (mut label, mut is_changed) = (self.append_only_label(Body::decode(&last_body)?)?, false);
        let bodies = walker::bodies(&trial.after, written.iter().map(|piece| (after, piece.version.number)));
        for (Piece { span, version }, new) in written.iter().zip(bodies) {
            let (new, covered) = (new?, live(trial.before, before, *span)?);
            is_changed |= !version.deleted && !stack::fill(*span, covered.iter().map(|piece| piece.span));
            for old in
                walker::bodies(trial.before, covered.iter().map(|piece| (before, piece.version.number)))
            {
                let old = old?;
                let old = Body::decode(&old)?;
                is_changed |= version.deleted || !Body::decode(&new)?.says_the_same(&old);
                if label.is_none() {
                    label = self.append_only_label(old)?;
                }
            }
        }
        let Some(label) = label.filter(|_| is_changed) else { return Ok(()) };
        let message =
            format!("{} cannot be changed or deleted, since {} is append-only", after.id(), quoted(&label));
        Err(Error::new(Reason::PolicyViolation, message).guidance("Write a new record that corrects it."))
    }
}

/// Refuses the deletion of `target` over `spans` if a protecting relationship would show there but for it.
fn judge_deletion(
    reader: &Reader<'_>,
    target: &Head<'_>,
    spans: &[Span],
    types: &[(String, LabelId)],
) -> Result<()> {
    reader.each_entry(types.iter().map(|(_, id)| incoming(target.slot, *id)), |index, entry| {
        let Some(link) = reader.link_within(&entry, spans)? else { return Ok(true) };
        let [relationship, from] = &reader.heads(&[link.relationship, link.other])?[..] else {
            return Ok(true);
        };
        for span in spans {
            for held in reader.existence(relationship, *span, Known::LATEST)? {
                let Some(shown) = reader.existence(from, held, Known::LATEST)?.first().copied() else {
                    continue;
                };
                let message = format!(
                    "{} cannot be deleted at {}, since the {} relationship {} from {} protects it",
                    target.id(),
                    shown.start,
                    quoted(&types[index].0),
                    relationship.id(),
                    from.id(),
                );
                return Err(Error::new(Reason::PolicyViolation, message).guidance(
                    "Delete that relationship, or the record that it leaves, first or in the same batch.",
                ));
            }
        }
        Ok(true)
    })
}
