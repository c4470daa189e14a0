//! Writes a commit to the store: each changed id's head and bodies, the entries that lead to it, whatever the hooks
//! derive, the commit log, and last the tenant's state.

use smallvec::SmallVec;
use telha_contracts::Reason;

use super::{Commit, Entity, Hooks, Labels, Written};
use crate::error::{Error, Result};
use crate::graph::archive::{self, CHUNK_VERSIONS};
use crate::graph::head::Archived;
use crate::graph::log::Journal;
use crate::graph::{Head, Kind, Reader, StageId, Version, adjacency, keys};
use crate::store::Transaction;
use crate::time::TxTime;

impl Commit<'_> {
    /// Writes the commit, or this part of a stage.
    pub fn finish(self, transaction: &mut Transaction<'_>, hooks: &Hooks) -> Result<TxTime> {
        let stays_staged = self.stage;
        self.write(transaction, hooks, stays_staged)
    }

    /// Writes the last part of a stage, and makes all of it visible at the time returned.
    pub(in crate::graph) fn publish(
        self,
        transaction: &mut Transaction<'_>,
        hooks: &Hooks,
    ) -> Result<TxTime> {
        if self.state.account.is_stage_outdated {
            let message = "a policy was set, or the clock repaired, while the commit was staged";
            return Err(Error::new(Reason::LeaseConflict, message));
        }
        self.write(transaction, hooks, None)
    }

    fn write(
        mut self,
        transaction: &mut Transaction<'_>,
        hooks: &Hooks,
        stays_staged: Option<StageId>,
    ) -> Result<TxTime> {
        self.place_all_by_date()?;
        self.drop_idle_upserts()?;
        self.entities.retain(Entity::is_changed);
        self.count_usage(hooks)?;
        let mut journal = Journal::default();
        for entity in &self.entities {
            entity.added.iter().for_each(|added| journal.note(entity.slot, added));
        }
        self.restack()?;
        self.fetch_previous()?;

        let mut buffers = Buffers::default();
        for entity in &self.entities {
            for written in entity.previous.iter().chain(&entity.added).chain(&entity.discarded) {
                for name in written.content()?.label_names() {
                    self.labels.ensure(&self.reader, &mut self.state, entity.slot.kind(), name)?;
                }
            }
            write_members(transaction, &self.labels, entity)?;
            write_entity(transaction, &self.reader, entity, 0, &mut buffers)?;
        }
        self.labels.write_made(transaction);
        self.write_vectors(transaction)?;
        let mut suspects = Vec::new();
        hooks
            .iter()
            .try_for_each(|hook| hook.apply(transaction, &self.labels, &self.entities, &mut suspects))?;

        let serial = self.state.take_serial();
        if let Some(stage) = stays_staged {
            journal.write_chunk(transaction, serial, stage);
        } else {
            if self.is_listed_if_idle || self.stage.is_some() || !self.entities.is_empty() {
                journal.attribution = std::mem::take(&mut self.attribution);
            }
            journal.write_commit(transaction, serial, self.tx, self.stage);
            self.state.last_tx = self.tx;
            self.state.open_stage.take_if(|_| self.stage.is_some());
        }
        self.state.write(transaction);
        self.keep_invariants(transaction, hooks, suspects, stays_staged.is_some())?;
        Ok(self.tx)
    }

    fn fetch_previous(&mut self) -> Result<()> {
        let wanted = self
            .entities
            .iter()
            .filter_map(|entity| Some((entity.head.as_ref()?, entity.last_published?.number)));
        let mut bodies = self.reader.bodies(wanted)?.into_iter();
        for entity in &mut self.entities {
            entity.previous =
                entity.last_published.and_then(|version| Some(Written::new(version, bodies.next()?, None)));
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Buffers {
    tail: Vec<u8>,
    value: Vec<u8>,
}

/// The bodies of its first `unmoved` versions already lie under their keys.
pub(super) fn write_entity(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'_>,
    entity: &Entity<'_>,
    unmoved: u64,
    buffers: &mut Buffers,
) -> Result<()> {
    let Entity { id, slot, ends, .. } = *entity;
    let Buffers { tail, value } = buffers;
    let count = entity.next_number() + entity.staged_count;

    // The last body lies in the head, and every other under its own key.
    let stored_count = entity.head.as_ref().map_or(0, |head| head.count);
    for number in count.saturating_sub(1)..stored_count.saturating_sub(1) {
        transaction.delete(&keys::body(slot, number));
    }
    let mut written = entity.previous.iter().chain(&entity.added);
    let last = written.next_back();
    written
        .filter(|earlier| earlier.version.number >= unmoved)
        .for_each(|earlier| transaction.put(&keys::body(slot, earlier.version.number), &earlier.body));

    tail.clear();
    if let Some(last) = last {
        let archive = encode_tail(transaction, reader, entity, tail)?;
        value.clear();
        Head::encode(value, id, ends, count, archive, tail, &last.body);
        transaction.put(&keys::head(slot.kind(), slot), value);
        if entity.head.is_none() {
            value.clear();
            slot.encode(value);
            transaction.put(&keys::id(id), value);
        }
    } else {
        transaction.delete(&keys::head(slot.kind(), slot));
        transaction.delete(&keys::id(id));
    }
    ends.into_iter().for_each(|ends| adjacency::write(transaction, slot, ends, count, tail));
    Ok(())
}

/// Encodes the versions that stay in the head, and archives the rest.
fn encode_tail(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'_>,
    entity: &Entity<'_>,
    tail: &mut Vec<u8>,
) -> Result<Archived> {
    let mut published = SmallVec::<[Version; 4]>::new();
    let (mut archive, mut staying_staged) = (Archived::default(), Vec::new());
    if let Some(head) = &entity.head {
        archive = head.archive;
        let mut stored =
            reader.tail(head).skip((head.count - entity.published_count - entity.staged_count) as usize);
        staying_staged = stored.by_ref().take(entity.staged_count as usize).collect::<Result<_>>()?;
        published = stored.collect::<Result<_>>()?;
        published.reverse();
    }
    let (committed, staged) =
        entity.added.split_at(entity.added.partition_point(|added| added.stage.is_none()));
    published.extend(committed.iter().map(|added| added.version));

    let (leaving, staying) =
        published.split_at(published.len().saturating_sub(1) / CHUNK_VERSIONS * CHUNK_VERSIONS);
    if let Some(last) = leaving.last() {
        archive::append(transaction, reader, entity.slot, leaving)?;
        archive = Archived { count: last.number + 1, last_tx: last.tx };
    }
    staged.iter().rev().for_each(|added| added.version.encode(tail, added.stage));
    staying_staged.iter().for_each(|version| version.encode(tail, staged[0].stage));
    staying.iter().rev().for_each(|version| version.encode(tail, None));
    Ok(archive)
}

fn write_members(transaction: &mut Transaction<'_>, labels: &Labels, entity: &Entity<'_>) -> Result<()> {
    if entity.slot.kind() == Kind::Relationship {
        return Ok(());
    }
    let previous = entity.previous.as_ref().map(Written::content).transpose()?;
    // With no published version, no entry is needed once the staged ones are gone.
    let gone = entity.discarded.iter().filter(|_| previous.is_none()).map(|gone| (gone, true));
    for (written, is_gone) in gone.chain(entity.added.iter().map(|added| (added, false))) {
        let new_names = written
            .content()?
            .label_names()
            .filter(|name| !previous.is_some_and(|body| body.has_label(name)));
        for label in new_names
            .filter_map(|name| labels.get(Kind::Record, name))
            .filter(|label| label.id != entity.slot.home())
        {
            let key = keys::member(label.id, entity.slot);
            if is_gone { transaction.delete(&key) } else { transaction.put(&key, &[]) }
        }
    }
    Ok(())
}
