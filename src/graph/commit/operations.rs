//! What create, upsert, update and delete each mean. A patch has a file of its own.

use std::borrow::Cow;

use foldhash::HashMap;
use telha_contracts::Reason;

use super::{Addition, BODIES_AT_ONCE, Commit, Handle};
use crate::error::{Error, Result};
use crate::graph::timeline::Painting;
use crate::graph::vectors::Vectors;
use crate::graph::{
    Body, Draft, Gaps, Id, Kind, Known, Marks, Origin, Piece, Slot, Stops, Validity, adjacency, stack,
};
use crate::json::Properties;
use crate::store::Value;
use crate::time::{SourceTime, Span, TxTime, ValidTime};

/// The records that a commit deletes.
pub type Ended = HashMap<Slot, Endings>;

/// The spans over which a record is deleted, and the source time of each.
#[derive(Default)]
pub struct Endings {
    pub spans: Vec<Span>,
    source_times: Vec<Option<SourceTime>>,
}

impl Endings {
    pub fn push(&mut self, span: Span, source_time: Option<SourceTime>) {
        self.spans.push(span);
        self.source_times.push(source_time);
    }
}

#[derive(Clone, Debug)]
pub struct Update {
    pub id: Id,
    /// Checked and distinct. None keeps the record's own.
    pub labels: Vec<String>,
    pub properties: Properties,
    /// Numbers that a patch adds, over its whole span.
    pub increments: Option<Properties>,
    pub vectors: Vectors,
    pub validity: Option<Validity>,
    pub source_time: Option<SourceTime>,
    pub expected_tx: Option<TxTime>,
    pub patch: bool,
    pub overwrite_later: bool,
    pub revive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deletion {
    pub id: Id,
    pub validity: Validity,
    pub source_time: Option<SourceTime>,
    pub expected_tx: Option<TxTime>,
}

/// Where a write stands in its request, for an error to name.
#[derive(Clone, Copy, Debug)]
pub enum Listing {
    /// The request holds nothing else.
    Alone,
    In(&'static str, usize),
    /// A relationship inside a record.
    Nested(usize, usize),
}

impl Listing {
    pub fn blame(self, error: Error) -> Error {
        match self {
            Self::Alone => error,
            Self::In(list, index) => error.within(format_args!("{list}[{index}]")),
            Self::Nested(record, index) => {
                error.within(format_args!("records[{record}].relationships[{index}]"))
            }
        }
    }
}

impl<'a> Commit<'a> {
    pub fn create(&mut self, draft: &'a Draft, upsert: bool) -> Result<()> {
        if !upsert && self.find(draft.id).is_some() {
            return Err(Error::new(Reason::AlreadyExists, format!("{} already exists", draft.id))
                .guidance("Set upsert to replace what it holds, or update it."));
        }
        if !upsert && !self.erased.is_empty() {
            self.erased.remove(&draft.id);
        }
        let span = self.span(draft.validity)?;
        let handle = self.place(draft)?;
        draft.ends.into_iter().flatten().try_for_each(|end| self.check_end(end, span, draft.source_time))?;
        let first = self.entity(handle).added.len();
        let marks = Marks::stated(draft.validity.start);
        self.append_direct(handle, direct(span, draft.source_time, marks, Cow::Borrowed(&draft.body)))?;
        self.entities[handle.0].added[first..].iter_mut().for_each(|added| added.is_upsert = upsert);
        Ok(())
    }

    /// Refuses a relationship that could never show. One that is dated before a deletion of its end shows until then.
    fn check_end(&self, id: Id, span: Span, source_time: Option<SourceTime>) -> Result<()> {
        let handle = self.existing(id)?;
        let last = self.entity(handle).last_written();
        if last.is_some_and(|last| !last.deleted && last.span.overlaps(span))
            || self.answer(handle, span.start)?.is_some_and(|piece| !piece.version.deleted)
        {
            return Ok(());
        }
        let hides = |piece: &Piece| {
            piece.version.deleted && source_time.is_none_or(|date| piece.version.recorded_at() <= date)
        };
        let pieces = self.timeline(handle, span)?;
        let Some(first) = pieces.first().filter(|_| pieces.iter().all(hides)) else { return Ok(()) };
        Err(deleted(id, first.span.start).within("the relationship could never show").guidance(
            "Give it a valid time in which both of its ends hold, or bring that record back first.",
        ))
    }

    /// Gives a valid time at which the update shows, unless it shows now, and where a patch stopped.
    pub fn update(&mut self, update: &Update) -> Result<(Option<ValidTime>, Stops)> {
        let handle = self.existing(update.id)?;
        if self.entity(handle).slot.kind() == Kind::Relationship {
            return Err(Error::input(format!(
                "{} is a relationship, and only records can be updated",
                update.id
            ))
            .guidance("Write the relationship again with its id and upsert."));
        }
        self.place_by_date(handle)?;
        let (spans, stops) = match update.patch {
            true => self.patch(handle, update)?,
            false => (vec![self.replace(handle, update)?], Stops::new()),
        };
        let shows_now = spans.iter().any(|span| span.contains(self.now())) && self.check_clock().is_ok();
        Ok((spans.first().filter(|_| !shows_now).map(|first| first.start), stops))
    }

    fn replace(&mut self, handle: Handle, update: &Update) -> Result<Span> {
        let last = self.entity(handle).last_written().ok_or_else(|| not_found(update.id))?;
        let span = match update.validity {
            Some(validity) => self.span(validity)?,
            None => {
                self.check_clock()?;
                let current = self.answer(handle, self.now())?.filter(|piece| !piece.version.deleted);
                current.map_or(last.span, |piece| piece.span)
            }
        };
        let pieces = self.timeline(handle, span)?;
        // It goes beneath a deletion that is dated later, and so revives nothing.
        let is_revived = |piece: &&Piece| {
            piece.version.deleted && update.source_time.is_none_or(|date| piece.version.recorded_at() <= date)
        };
        if let Some(deletion) = pieces.iter().find(is_revived).filter(|_| !update.revive) {
            return Err(deleted(update.id, deletion.span.start)
                .guidance("Give a valid time that avoids the deletion, or one with revive to undo it."));
        }
        let mut body = if update.labels.is_empty() {
            let kept =
                pieces.iter().map(|piece| piece.version).find(|version| !version.deleted).unwrap_or(last);
            Body::encode(Body::decode(&self.body(handle, kept.number)?)?.labels(), &update.properties, &[])
        } else {
            Body::encode(&update.labels, &update.properties, &[])
        };
        update.vectors.add_to(&mut body, None);
        self.admit_vectors(Body::decode(&body)?)?;
        // With no valid time it takes the span that it finds.
        let marks = update.validity.map_or_else(Marks::default, |validity| Marks::stated(validity.start));
        self.append_direct(handle, direct(span, update.source_time, marks, body.into()))?;
        Ok(span)
    }

    /// Deletes ids. The relationships of the records among them are still to be ended.
    pub(in crate::graph) fn delete_all(&mut self, deletions: &[(Deletion, Listing)]) -> Result<Ended> {
        self.place_all_by_date()?;
        let mut ended = Ended::default();
        for (deletion, listing) in deletions {
            let mut delete = || {
                let span = self.span(deletion.validity)?;
                let handle = self.existing(deletion.id)?;
                ended.entry(self.entity(handle).slot).or_default().push(span, deletion.source_time);
                self.append_deletion(handle, span, deletion.source_time)
            };
            delete().map_err(|error| listing.blame(error))?;
        }
        ended.retain(|slot, _| slot.kind() == Kind::Record);
        Ok(ended)
    }

    /// Deletes the loaded relationships over the spans in which one of their records has ended.
    pub(in crate::graph) fn end_relationships(&mut self, ended: &Ended) -> Result<()> {
        if ended.is_empty() {
            return Ok(());
        }
        let protecting = self.protecting_types()?;
        for handle in (0..self.entities.len()).map(Handle) {
            // One that protects its target does not end with it. It stays, and the commit is then refused.
            let protects = protecting.iter().any(|(_, id)| *id == self.entity(handle).slot.home());
            let ends = self.entity(handle).ends.into_iter().flatten().take(if protects { 1 } else { 2 });
            let endings = ends.filter_map(|end| ended.get(&end.slot));
            let spans = endings.clone().flat_map(|endings| &endings.spans).copied();
            let Some(window) = spans.clone().reduce(Span::around) else { continue };
            let pieces = self.timeline(handle, window)?.into_iter();
            let mut live: Gaps =
                pieces.filter(|piece| !piece.version.deleted).map(|piece| piece.span).collect();
            for (span, source_time) in spans.zip(endings.flat_map(|endings| &endings.source_times)) {
                let mut was_live = false;
                live.take(span, |_| was_live = true);
                if was_live {
                    self.append_deletion(handle, span, *source_time)?;
                }
            }
        }
        Ok(())
    }

    /// Loads the relationships that may be live in the spans over which their records end. False, with none loaded,
    /// if the records have more than `most`.
    pub(in crate::graph) fn load_relationships(&mut self, ended: &Ended, most: usize) -> Result<bool> {
        let (records, mut slots, mut count) = (Vec::from_iter(ended), Vec::new(), 0);
        self.reader.each_entry(
            records.iter().map(|(record, _)| adjacency::scan_all(**record)),
            |index, entry| {
                slots.extend(
                    self.reader.link_within(&entry, &records[index].1.spans)?.map(|link| link.relationship),
                );
                count += 1;
                Ok(count <= most)
            },
        )?;
        if count > most {
            return Ok(false);
        }
        self.load_slots(&slots).map(|_| true)
    }

    /// A deletion keeps the labels, so that history and the change feed can say what went.
    fn append_deletion(&mut self, handle: Handle, span: Span, source_time: Option<SourceTime>) -> Result<()> {
        let entity = self.entity(handle);
        let last = entity.last_written().ok_or_else(|| not_found(entity.id))?;
        let body = Body::encode(
            Body::decode(&self.body(handle, last.number)?)?.labels(),
            &Properties::default(),
            &[],
        );
        let marks = Marks { is_undated: span.start == self.now(), ..Marks::default() };
        self.append_direct(
            handle,
            Addition { deleted: true, ..direct(span, source_time, marks, body.into()) },
        )
    }

    fn existing(&self, id: Id) -> Result<Handle> {
        self.check_not_erased(id)?;
        self.find(id).ok_or_else(|| not_found(id))
    }

    pub fn body(&self, handle: Handle, number: u64) -> Result<Value<'a>> {
        Ok(self.bodies(handle, [number])?.pop().unwrap_or_default())
    }

    /// Drops the upserts of each id that the commit, taken as a whole, leaves as it was.
    pub(super) fn drop_idle_upserts(&mut self) -> Result<()> {
        for handle in (0..self.entities.len()).map(Handle) {
            let entity = self.entity(handle);
            if entity.published_count > 0
                && entity.added.iter().any(|added| added.is_upsert)
                && self.is_unchanged(handle)?
            {
                self.entities[handle.0].added.retain(|added| !added.is_upsert);
            }
        }
        Ok(())
    }

    fn is_unchanged(&self, handle: Handle) -> Result<bool> {
        let entity = self.entity(handle);
        let Some(head) = &entity.head else { return Ok(false) };
        let mut painting = Painting::new(Span::ALL, Known::LATEST);
        painting.offer_all(entity.added_newest_first())?;
        for Piece { span, version } in painting.finish() {
            let mut before = self.reader.timeline(head, span, Known::LATEST)?;
            before.retain(|piece| !piece.version.deleted);
            let unchanged = if version.deleted {
                before.is_empty()
            } else {
                let numbers = Vec::from_iter(before.iter().map(|piece| piece.version.number));
                stack::fill(span, before.iter().map(|piece| piece.span))
                    && before.iter().all(|piece| piece.version.source_time == version.source_time)
                    && self.all_say_the_same(handle, &self.body(handle, version.number)?, &numbers)?
            };
            if !unchanged {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn all_say_the_same(&self, handle: Handle, body: &[u8], numbers: &[u64]) -> Result<bool> {
        let body = Body::decode(body)?;
        for numbers in numbers.chunks(BODIES_AT_ONCE) {
            for other in self.bodies(handle, numbers.iter().copied())? {
                if !body.says_the_same(&Body::decode(&other)?) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

pub(super) fn direct(
    span: Span,
    source_time: Option<SourceTime>,
    marks: Marks,
    body: Value<'_>,
) -> Addition<'_> {
    Addition { span, source_time, deleted: false, origin: Origin::Direct, marks, body }
}

pub fn not_found(id: Id) -> Error {
    Error::new(Reason::NotFound, format!("nothing has the id {id}"))
}

pub(super) fn deleted(id: Id, time: ValidTime) -> Error {
    Error::new(Reason::RecordDeleted, format!("{id} is deleted at {time}"))
}
