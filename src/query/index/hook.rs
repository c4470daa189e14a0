//! Keeps index entries in step with the versions that are written.

use foldhash::{HashMap, HashSet};

use super::hull::{Effect, Hull};
use super::{Definition, Index, Keys, Unique, UniqueIndexes};
use crate::error::{Error, Result};
use crate::graph::codec::Key;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{
    Body, Entity, Erased, Head, Hook, Kind, Label, Labels, Reader, Slot, State, Trial, Written,
};
use crate::limits;
use crate::store::Transaction;
use crate::time::Span;

pub struct IndexHook;

impl Hook for IndexHook {
    fn apply(
        &self,
        transaction: &mut Transaction<'_>,
        labels: &Labels,
        changed: &[Entity<'_>],
        suspects: &mut Vec<Slot>,
    ) -> Result<()> {
        let (mut updates, mut entry_count) = (Updates::default(), 0);
        for (name, label) in labels.iter(Kind::Record) {
            for definition in Definition::all_of(label)? {
                let index = Index::new(definition)?;
                for entity in changed.iter().filter(|entity| entity.slot.kind() == Kind::Record) {
                    let mut follower = Follower::new(&index, name, entity.slot, entity.head.is_some());
                    entity
                        .discarded
                        .iter()
                        .try_for_each(|discarded| follower.undo(discarded, &mut updates))?;
                    entity.previous.iter().try_for_each(|previous| follower.start_after(previous))?;
                    for added in &entity.added {
                        let earlier_count = updates.0.len();
                        follower.follow(added, &mut updates)?;
                        // A migration's versions come in steps, and no caller could make them fewer.
                        if !added.version.marks.is_restatement {
                            entry_count += updates.0.len() - earlier_count;
                        }
                        Error::check_limit(
                            "the number of index entries that one call writes",
                            entry_count,
                            limits::INDEX_ENTRIES_PER_CALL,
                        )?;
                    }
                }
                if index.definition.is_unique {
                    Unique { label: name, index: &index }.suspect(transaction.base(), changed, suspects)?;
                }
            }
        }
        updates.write(transaction)
    }

    fn judge(&self, trial: &Trial<'_, '_>, suspects: &[Slot], staged: &mut Vec<Slot>) -> Result<()> {
        UniqueIndexes::read(trial.before.snapshot)?.judge(trial, suspects, staged)
    }

    fn retime(
        &self,
        transaction: &mut Transaction<'_>,
        reader: &Reader<'_>,
        heads: &[Head<'_>],
    ) -> Result<()> {
        for label in Label::list(reader.snapshot, Kind::Record) {
            let (name, label) = label?;
            // Only a value index is asked about times.
            for definition in Definition::all_of(&label)?.into_iter().filter(|index| index.kind.is_value()) {
                let (members, index) =
                    (reader.members_among(label.id, heads)?.into_iter().map(Ok), Index::new(definition)?);
                index_histories(
                    transaction,
                    reader,
                    (&name, &index),
                    members,
                    &mut Place::default(),
                    &mut { Budget::UNLIMITED },
                )?;
            }
        }
        Ok(())
    }

    fn erase(&self, transaction: &mut Transaction<'_>, erased: &[Erased<'_>]) -> Result<()> {
        let (mut indexes, mut updates) = (HashMap::<&str, Vec<Index>>::default(), Updates::default());
        for Erased { slot, bodies, survivors } in
            erased.iter().filter(|erased| erased.slot.kind() == Kind::Record)
        {
            let mut names = HashSet::default();
            for body in bodies {
                let body = Body::decode(body)?;
                for name in body.label_names() {
                    if !indexes.contains_key(name) {
                        let label = Label::read(transaction.base(), Kind::Record, name)?;
                        let definitions = label.as_ref().map_or(Ok(Vec::new()), Definition::all_of)?;
                        indexes.insert(name, definitions.into_iter().map(Index::new).collect::<Result<_>>()?);
                    }
                    let keys = indexes[name].iter().flat_map(|index| index.keys(body, *slot));
                    keys.for_each(|key| transaction.delete(&key));
                    names.insert(name);
                }
            }
            for (name, index) in
                names.iter().flat_map(|name| indexes[name].iter().map(move |index| (name, index)))
            {
                let mut follower = Follower::new(index, name, *slot, false);
                survivors.iter().try_for_each(|survivor| follower.follow(survivor, &mut updates))?;
            }
        }
        updates.write(transaction)
    }
}

/// Writes the entries of these records afresh from their histories, as a step of [`walker::versions`].
pub(super) fn index_histories<'s>(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'s>,
    (label, index): (&str, &Index),
    heads: impl Iterator<Item = Result<Head<'s>>>,
    place: &mut Place,
    budget: &mut Budget,
) -> Result<bool> {
    let state = State::peek(reader.snapshot)?;
    // Inside a history it goes back one version, to learn which entries the next one ends.
    let from = *place;
    place.version = from.version.saturating_sub(1);
    let (mut updates, mut current) = (Updates::default(), None::<Follower<'_>>);
    let is_all = walker::versions(reader, heads, place, budget, |head, version, body, budget| {
        let first_new = from.first_version_of(head.slot);
        current.take_if(|follower| follower.slot != head.slot);
        let follower = current.get_or_insert_with(|| Follower::new(index, label, head.slot, first_new > 0));
        let earlier_count = updates.0.len();
        follower.follow(&Written::stored(version, body, &state), &mut updates)?;
        if version.number >= first_new {
            budget.spend(updates.0.len() - earlier_count, 0);
        }
        Ok(())
    })?;
    updates.write(transaction).map(|()| is_all)
}

/// Follows one record's versions, oldest first, for one index.
pub(super) struct Follower<'a> {
    index: &'a Index,
    label: &'a str,
    pub slot: Slot,
    /// Whether entries of the record may be stored already, and must be built upon.
    builds_on_stored: bool,
    last_keys: Keys,
    /// A span over which the entries of `last_keys` are known to hold.
    last_span: Option<Span>,
}

impl<'a> Follower<'a> {
    pub fn new(index: &'a Index, label: &'a str, slot: Slot, builds_on_stored: bool) -> Self {
        Self { index, label, slot, builds_on_stored, last_keys: Keys::new(), last_span: None }
    }

    fn keys(&self, written: &Written<'_>) -> Result<Keys> {
        let body = written.content()?;
        let is_indexed = !written.version.deleted && body.has_label(self.label);
        Ok(if is_indexed { self.index.keys(body, self.slot) } else { Keys::new() })
    }

    fn start_after(&mut self, previous: &Written<'_>) -> Result<()> {
        (self.last_keys, self.last_span) = (self.keys(previous)?, Some(previous.version.span));
        Ok(())
    }

    fn undo(&self, discarded: &Written<'_>, updates: &mut Updates) -> Result<()> {
        updates.0.extend(
            self.keys(discarded)?.into_iter().map(|key| (key, Effect::Undone(discarded.stage), true)),
        );
        Ok(())
    }

    pub fn follow(&mut self, written: &Written<'_>, updates: &mut Updates) -> Result<()> {
        let keys = self.keys(written)?;
        // A staged version may yet be undone, so it proves nothing about other versions.
        let span = written.stage.is_none().then_some(written.version.span);
        let is_within_last = self.last_span.zip(span).is_some_and(|(last, span)| last.covers(span));
        for key in keys.iter().filter(|key| !is_within_last || self.last_keys.binary_search(key).is_err()) {
            updates.0.push((key.clone(), Effect::holds(written), self.builds_on_stored));
        }
        if let Some(span) = span {
            for key in self.last_keys.drain(..).filter(|key| keys.binary_search(key).is_err()) {
                updates.0.push((key, Effect::Covered(span, written.version.tx), self.builds_on_stored));
            }
        }
        (self.last_keys, self.last_span) = (keys, span);
        Ok(())
    }
}

/// Effects on entries, in the order that they happen, each with whether its entry may be stored.
#[derive(Default)]
pub(super) struct Updates(Vec<(Key, Effect, bool)>);

impl Updates {
    pub fn write(mut self, transaction: &mut Transaction<'_>) -> Result<()> {
        // A key ends with its record's slot, so only records with several effects need them brought together.
        for effects in self.0.chunk_by_mut(|left, right| left.0.last_chunk::<8>() == right.0.last_chunk()) {
            effects.sort_by(|left, right| left.0.cmp(&right.0));
        }
        let entries = || self.0.chunk_by(|left, right| left.0 == right.0);
        let wanted: Vec<_> =
            entries().filter(|effects| effects[0].2).map(|effects| effects[0].0.clone()).collect();
        let mut stored = Reader::new(transaction.base()).get_many(&wanted)?.into_iter();
        let mut out = Vec::new();
        for effects in entries() {
            let (key, _, may_be_stored) = &effects[0];
            let before = may_be_stored.then(|| stored.next().flatten()).flatten();
            let before = before.as_deref().map(Hull::decode).transpose()?;
            match effects.iter().fold(before, |hull, (_, effect, _)| effect.apply(hull)) {
                after if after == before => {}
                None => transaction.delete(key),
                Some(after) => {
                    out.clear();
                    after.encode(&mut out);
                    transaction.put(key, &out);
                }
            }
        }
        Ok(())
    }
}
