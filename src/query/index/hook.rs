//! Keeps index entries in step with the versions that are written.

use foldhash::{HashMap, HashSet};

use super::hull::{Effect, Hull};
use super::{Definition, Index, Keys};
use crate::error::{Error, Result};
use crate::graph::codec::Key;
use crate::graph::{
    Body, Entity, Erased, Head, Hook, Kind, Label, Labels, Position, Reader, Slot, State, Written,
};
use crate::limits;
use crate::store::Transaction;
use crate::time::{Span, TxTime};

const BODIES_AT_ONCE: usize = 256;

pub struct IndexHook;

impl Hook for IndexHook {
    fn apply(
        &self,
        transaction: &mut Transaction<'_>,
        labels: &Labels,
        changed: &[Entity<'_>],
    ) -> Result<()> {
        let mut updates = Updates::default();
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
                        follower.follow(added, &mut updates)?;
                        Error::check_limit(
                            "the number of index entries that one call writes",
                            updates.0.len(),
                            limits::INDEX_ENTRIES_PER_CALL,
                        )?;
                    }
                }
            }
        }
        updates.write(transaction)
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
                let members = reader.members_among(label.id, heads)?;
                index_histories(transaction, reader, &name, &Index::new(definition)?, &members)?;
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

/// Writes the entries of these records afresh, from their whole histories.
pub(super) fn index_histories(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'_>,
    label: &str,
    index: &Index,
    heads: &[Head<'_>],
) -> Result<()> {
    let open_stage = State::peek(reader.snapshot)?.open_stage;
    let mut versions = Vec::new();
    for head in heads {
        let history = reader.history(head, Position::FIRST, TxTime::MAX, usize::MAX)?;
        versions.extend(history.into_iter().map(|version| (head, version)));
    }
    let (mut updates, mut current) = (Updates::default(), None::<Follower<'_>>);
    for versions in versions.chunks(BODIES_AT_ONCE) {
        let bodies = reader.bodies(versions.iter().map(|(head, version)| (*head, version.number)))?;
        for ((head, version), body) in versions.iter().zip(bodies) {
            current.take_if(|follower| follower.slot != head.slot);
            let follower = current.get_or_insert_with(|| Follower::new(index, label, head.slot, false));
            follower.follow(
                &Written::new(*version, body, open_stage.filter(|_| !version.is_published())),
                &mut updates,
            )?;
        }
    }
    updates.write(transaction)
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
