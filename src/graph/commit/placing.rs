//! Writing beneath the top of an id's [stack](crate::graph::stack).
//!
//! A direct write with a source time is appended like any other. If it has covered a version dated later, the id is
//! noted, and all that the commit has added to it is put in its place together. So a batch that lists a history newest
//! first restates nothing twice.

use foldhash::{HashMap, HashSet};

use super::{Addition, BODIES_AT_ONCE, Commit, Handle, Written};
use crate::error::Result;
use crate::graph::stack::{self, Rewrite, Statement};
use crate::graph::{Body, Canvas, Known, Origin, Version};
use crate::json::Properties;
use crate::time::{SourceTime, Span, TxTime};

impl<'a> Commit<'a> {
    /// An entity's published versions, newest first.
    pub fn published(&self, handle: Handle) -> Result<Vec<Version>> {
        let mut history = Vec::new();
        if let Some(head) = &self.entity(handle).head {
            self.reader.each_version_until(head, Known::LATEST.tx, |version| {
                history.push(version);
                true
            })?;
        }
        Ok(history)
    }

    /// Appends some of a [`Rewrite`]'s versions.
    pub fn append_planned(&mut self, handle: Handle, planned: &[Statement<'_>]) -> Result<()> {
        for planned in planned.chunks(BODIES_AT_ONCE) {
            let numbers = planned.iter().filter(|one| one.given.is_none()).map(|one| one.version.number);
            let mut stored = self.bodies(handle, numbers)?.into_iter();
            for Statement { version, given, .. } in planned {
                let Version { span, source_time, deleted, origin, marks, .. } = *version;
                let mut body =
                    given.map_or_else(|| stored.next().unwrap_or_default(), |body| body.to_vec().into());
                if deleted {
                    body = Body::encode(Body::decode(&body)?.labels(), &Properties::default(), &[]).into();
                }
                let addition = Addition { span, source_time, deleted, origin, marks, body };
                if given.is_some() { self.append(handle, addition) } else { self.push(handle, addition) }?;
            }
        }
        Ok(())
    }

    /// Appends a direct write, which [`place_by_date`](Self::place_by_date) will move if it belongs lower down.
    #[inline]
    pub(super) fn append_direct(&mut self, handle: Handle, addition: Addition<'a>) -> Result<()> {
        if let Some(date) = addition.source_time {
            date.check_not_ahead(self.tx.0)?;
            if !self.entity(handle).is_out_of_order
                && self.dated_after(handle, addition.span, date)?.is_some()
            {
                self.entities[handle.0].is_out_of_order = true;
            }
        }
        self.append(handle, addition)
    }

    /// A version that shows within `span` and is dated after `date`.
    fn dated_after(&self, handle: Handle, span: Span, date: SourceTime) -> Result<Option<Version>> {
        if self.entity(handle).next_number() == 0 {
            return Ok(None);
        }
        let mut shown = self.timeline(handle, span)?.into_iter().map(|piece| piece.version);
        Ok(shown.find(|version| version.is_dated_after(date)))
    }

    pub(super) fn place_all_by_date(&mut self) -> Result<()> {
        (0..self.entities.len()).try_for_each(|index| self.place_by_date(Handle(index)))
    }

    #[inline]
    pub(super) fn place_by_date(&mut self, handle: Handle) -> Result<()> {
        if self.entity(handle).is_out_of_order { self.reorder(handle) } else { Ok(()) }
    }

    fn reorder(&mut self, handle: Handle) -> Result<()> {
        let (published, entity) = (self.published(handle)?, &mut self.entities[handle.0]);
        let writes: Vec<Written<'a>> = entity.added.drain(entity.placed_count..).collect();
        let stack = stack::standing(entity.added.iter().rev().map(|added| &added.version).chain(&published));
        self.surfaces.get_mut().remove(&handle);
        // They are charged again as they are appended.
        self.added_bytes -= writes.iter().map(|write| super::cost_bytes(&write.body)).sum::<usize>();

        let edits = self.news(handle, &stack, &writes)?;
        self.append_planned(handle, &Rewrite::plan(&stack, &edits).versions)?;
        let entity = &mut self.entities[handle.0];
        (entity.placed_count, entity.is_out_of_order) = (entity.added.len(), false);
        Ok(())
    }

    /// The writes as edits, less the upserts that repeat what was written with the same source time.
    fn news<'w>(
        &self,
        handle: Handle,
        stack: &[Statement<'_>],
        writes: &'w [Written<'a>],
    ) -> Result<Vec<Statement<'w>>> {
        let dates = HashSet::from_iter(writes.iter().filter_map(|write| write.version.source_time));
        let mut layers = HashMap::<SourceTime, Canvas<Version>>::default();
        for Statement { version, .. } in stack.iter().filter(|one| one.version.origin == Origin::Direct) {
            if let Some(date) = version.source_time.filter(|date| dates.contains(date) && !version.deleted) {
                layers.entry(date).or_default().paint(version.span, *version);
            }
        }
        let mut edits = Vec::new();
        for Written { version, body, is_upsert, .. } in writes {
            if let Some(layer) = version.source_time.and_then(|date| layers.get_mut(&date)) {
                let parts = || layer.within(version.span);
                if *is_upsert
                    && stack::fill(version.span, parts().map(|(span, _)| span))
                    && self.all_say_the_same(
                        handle,
                        body,
                        &Vec::from_iter(parts().map(|(_, old)| old.number)),
                    )?
                {
                    continue;
                }
                layer.erase(version.span);
            }
            let overrides = version.source_time.map(|date| TxTime(date.0));
            edits.push(Statement { overrides, ..Statement::new(*version, Some(body)) });
        }
        Ok(edits)
    }
}
