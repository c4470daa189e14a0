//! What a commit does with [staged](crate::graph::stage) versions, which lie on top of an id's published ones. It takes
//! them away when they are undone or worked out again, and otherwise keeps them on top.

use super::{Commit, Handle, Written};
use crate::error::Result;
use crate::graph::archive::CHUNK_VERSIONS;
use crate::graph::walker::Budget;
use crate::graph::{Position, Slot, Version};
use crate::time::TxTime;

const LIFTED_AT_ONCE: u64 = 16;

impl<'a> Commit<'a> {
    /// The versions that this commit and its stage have added to an entity.
    pub fn unpublished(&self, handle: Handle) -> Result<Vec<Version>> {
        let (entity, mut versions) = (self.entity(handle), Vec::new());
        if let Some(head) = entity.head.as_ref().filter(|_| self.stage.is_some() && entity.has_staged()) {
            let first = Position { number: entity.published_count, ..Position::FIRST };
            versions = self.reader.history(head, first, TxTime::MAX, entity.staged_count as usize)?;
        }
        versions.extend(entity.added.iter().map(|added| added.version));
        Ok(versions)
    }

    /// Takes an entity's staged versions away, and gives them, oldest first.
    pub fn unstage(&mut self, handle: Handle) -> Result<Vec<Written<'a>>> {
        self.discard(handle, u64::MAX).map(<[_]>::to_vec)
    }

    /// Takes them away from the top while the budget lasts. True once none is left.
    pub fn unstage_some(&mut self, handle: Handle, budget: &mut Budget) -> Result<bool> {
        while self.entity(handle).has_staged() && !budget.is_spent() {
            self.discard(handle, LIFTED_AT_ONCE)?
                .iter()
                .for_each(|gone| budget.spend_versions(1, gone.body.len()));
        }
        Ok(!self.entity(handle).has_staged())
    }

    /// Does so for every entity that is loaded.
    pub fn unstage_all(&mut self) -> Result<()> {
        (0..self.entities.len()).try_for_each(|index| self.discard(Handle(index), u64::MAX).map(drop))
    }

    fn discard(&mut self, handle: Handle, most: u64) -> Result<&[Written<'a>]> {
        let entity = &mut self.entities[handle.0];
        let (earlier, lifted) =
            (entity.discarded.len(), entity.lift_staged(&self.reader, self.state.open_stage, most)?);
        entity.discarded.extend(lifted);
        Ok(&entity.discarded[earlier..])
    }

    /// The ids whose heads will hold many more versions than usual.
    pub(in crate::graph) fn long_histories(&self) -> impl Iterator<Item = Slot> {
        let long = self
            .entities
            .iter()
            .filter(|one| one.staged_count as usize + one.added.len() > 2 * CHUNK_VERSIONS);
        long.map(|entity| entity.slot)
    }

    /// Keeps each history in order of transaction time. A plain commit puts all the staged versions back on top of
    /// its own. A part of the stage lifts only the last, whose body must leave the head.
    pub(super) fn restack(&mut self) -> Result<()> {
        for entity in &mut self.entities {
            let (most, place) = if self.stage.is_some() { (1, 0) } else { (u64::MAX, entity.added.len()) };
            let staged = entity.lift_staged(&self.reader, self.state.open_stage, most)?;
            entity.added.insert_many(place, staged);
            for (number, added) in (entity.published_count + entity.staged_count..).zip(&mut entity.added) {
                added.version.number = number;
            }
        }
        Ok(())
    }
}
