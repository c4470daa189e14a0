//! The two [invariants](super::invariants) that policies set: a record of an *append-only* label never changes, and a
//! record is not deleted while a relationship of a *protecting* type reaches it.
//!
//! A relationship type has a policy only if it protects.

use telha_contracts::Reason;

use super::{Commit, Entity, Hooks, Labels, Trial, Written};
use crate::error::{Error, Result, quoted};
use crate::graph::adjacency::{self, Direction};
use crate::graph::{
    Body, Gaps, Head, Kind, Known, Label, LabelId, Marks, Piece, Reader, Slot, stack, walker,
};
use crate::store::Scan;
use crate::time::{Span, TxTime};

pub(super) struct Guards<'g, 'a> {
    commit: &'g Commit<'a>,
    hooks: &'g Hooks,
    /// For the labels that the commit has not looked up.
    other_labels: Labels,
    /// Listed when they are first needed.
    append_only_ids: Option<Vec<LabelId>>,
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

fn deleted_spans(reader: &Reader<'_>, head: &Head<'_>, window: Span) -> Result<Vec<Span>> {
    let pieces = reader.timeline(head, window, Known::LATEST)?;
    Ok(pieces.iter().filter(|piece| piece.version.deleted).map(|piece| piece.span).collect())
}

impl<'g, 'a> Guards<'g, 'a> {
    /// `None` if the tenant has never had any.
    pub fn of(commit: &'g Commit<'a>, hooks: &'g Hooks) -> Option<Self> {
        commit.state.account.has_guards.then(|| Self {
            commit,
            hooks,
            other_labels: Labels::default(),
            append_only_ids: None,
        })
    }

    pub fn suspect(&mut self, after: &Reader<'_>, suspects: &mut Vec<Slot>) -> Result<()> {
        let Commit { entities, stage, state, tx, .. } = self.commit;
        let (mut deleted, mut links) = (Vec::new(), Vec::new());
        let mut linked = None::<Span>;
        for entity in entities {
            let live_spans =
                new_versions(entity).filter(|new| !new.version.deleted).map(|new| new.version.span);
            match entity.ends {
                Some([_, to]) => {
                    let window = live_spans.reduce(Span::around);
                    linked = linked.into_iter().chain(window).reduce(Span::around);
                    // A stage may delete its target, or have done so in an earlier part.
                    if window.is_some() || stage.or(state.open_stage).is_some() {
                        links.push((entity.slot.home(), to.slot));
                    }
                }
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
                if let Some(window) = linked
                    && !deleted_spans(after, &target, window)?.is_empty()
                {
                    suspects.push(target.slot);
                }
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
        let (Some(last), Some(_)) = (&entity.previous, new_versions(entity).next()) else {
            return Ok(false);
        };
        if self.append_only_label(last.content()?)?.is_some() {
            return Ok(true);
        }
        if entity.published_count <= 1 {
            return Ok(false);
        }
        let reader = &self.commit.reader;
        if self.append_only_ids.is_none() {
            let mut ids = Vec::new();
            for label in Label::list(reader.snapshot, Kind::Record) {
                let (name, label) = label?;
                let Some(stamp) = label.policy else { continue };
                for hook in self.hooks.iter() {
                    ids.extend(hook.is_append_only(reader.snapshot, &name, stamp)?.then_some(label.id));
                }
            }
            self.append_only_ids = Some(ids);
        }
        match self.append_only_ids.as_deref() {
            None | Some([]) => Ok(false),
            Some(ids) => reader.has_had_label(entity.slot, ids),
        }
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
                judge_deletion(&trial.after, None, &head, &Vec::from_iter(deleted.iter()), &types)?;
            }
            if !types.is_empty() {
                let all = deleted_spans(&trial.after, &head, Span::ALL)?;
                if !all.is_empty() {
                    judge_deletion(&trial.after, Some(trial.before), &head, &all, &types)?;
                }
            }
        }
        Ok(())
    }

    /// The label counts if the record's last version has it, or one that shows at any valid time.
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
        // One that lies beneath a later-dated version still shows at its own source time.
        let stated = trial.after.written_at(after, trial.tx)?.into_iter().filter(|version| {
            let Marks { is_restatement, is_retraction, is_echo, .. } = version.marks;
            !(is_restatement || is_retraction || is_echo) && version.span.start < version.span.end
        });
        let stated = stated.map(|version| Piece { span: version.span, version });
        let written = Vec::from_iter(written.iter().copied().chain(stated));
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
            }
        }
        if is_changed && label.is_none() {
            let shown = live(trial.before, before, Span::ALL)?;
            for old in walker::bodies(trial.before, shown.iter().map(|piece| (before, piece.version.number)))
            {
                label = self.append_only_label(Body::decode(&old?)?)?;
                if label.is_some() {
                    break;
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
/// With `before`, the deletion is an old one, and a relationship counts only where it did not hold then.
fn judge_deletion(
    reader: &Reader<'_>,
    before: Option<&Reader<'_>>,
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
            let mut counted = Gaps::from_iter(reader.existence(relationship, *span, Known::LATEST)?);
            if let Some(before) = before.filter(|_| !counted.is_empty())
                && let Some(old) = before.heads(&[link.relationship])?.pop()
            {
                for held in before.existence(&old, *span, Known::LATEST)? {
                    counted.take(held, drop);
                }
            }
            for held in counted.iter() {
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
                let guidance = match before {
                    Some(_) => "It is deleted then already. End the relationship by that time, or write the record again.",
                    None => "Delete that relationship, or the record that it leaves, first or in the same batch.",
                };
                return Err(Error::new(Reason::PolicyViolation, message).guidance(guidance));
            }
        }
        Ok(true)
    })
}
