//! The one way to write the graph.
//!
//! A [`Commit`] loads the ids that it needs in batches, gathers new versions in memory, where its own
//! reads see them, and writes everything in [`finish`](Commit::finish). Indexes and rules join there,
//! as [`Hook`]s.

mod entity;
mod erase;
mod expectations;
mod guards;
mod hook;
mod invariants;
mod labels;
mod operations;
mod patch;
mod persist;
mod placing;
pub(super) mod rules;
mod staged;
mod surface;
mod vectors;

use std::borrow::Cow;
use std::cell::RefCell;

use foldhash::{HashMap, HashSet};
use telha_contracts::Reason;

pub use entity::{Entity, Written};
pub(super) use erase::replace_history;
pub use erase::{Eraser, Removed};
pub use expectations::Expectation;
pub use hook::{Erased, Hook, Hooks, Trial};
pub use labels::Labels;
pub(super) use operations::Ended;
pub use operations::{Deletion, Listing, Update, not_found};

use self::surface::Surface;
use super::timeline::Painting;
use super::vectors::VectorName;
use super::visible::Search;
use super::{
    Attribution, Body, Coordinate, Draft, End, Head, Id, Kind, Known, Marks, Origin, Piece, Reader, Slot,
    StageId, State, Validity, Version,
};
use crate::clock::Clock;
use crate::error::{Error, Result, quoted};
use crate::limits;
use crate::store::{Snapshot, Value};
use crate::time::{SourceTime, Span, TxTime, ValidTime};

/// An entity of one commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(usize);

/// A version to add.
pub struct Addition<'a> {
    pub span: Span,
    pub source_time: Option<SourceTime>,
    pub deleted: bool,
    pub origin: Origin,
    pub marks: Marks,
    pub body: Value<'a>,
}

pub struct Commit<'a> {
    pub reader: Reader<'a>,
    /// It takes a statement back, so what it must restate is allowed whatever the quota.
    pub takes_away: bool,
    /// It keeps its attribution even if it writes no version. That needs a source to lead erasure to its reason.
    pub is_listed_if_idle: bool,
    /// It is thrown away, and holds too little of a larger commit for invariants to be judged.
    pub is_sample: bool,
    state: State,
    /// Encoded, and empty for none.
    attribution: Vec<u8>,
    /// What the clock showed at the start.
    clock_micros: i64,
    tx: TxTime,
    stage: Option<StageId>,
    labels: Labels,
    /// Those that it has looked up, each with whether it made it.
    vector_names: HashMap<String, (VectorName, bool)>,
    entities: Vec<Entity<'a>>,
    by_id: HashMap<Id, Handle>,
    /// Ids that only a plain create may use again.
    erased: HashSet<Id>,
    added_bytes: usize,
    /// For the entities that have had many versions added, and been read since.
    surfaces: RefCell<HashMap<Handle, Surface>>,
}

/// About what a version costs in memory besides its body.
pub const VERSION_OVERHEAD_BYTES: usize = 256;
const BODIES_AT_ONCE: usize = 64;
/// Going through this many costs less than keeping a [`Surface`].
const FEW_VERSIONS: usize = 4;

impl<'a> Commit<'a> {
    /// Starts a commit, or a part of `stage`. An id that is not among `ids` is taken to be new.
    /// `labels` only saves a round trip.
    pub fn begin<'n>(
        snapshot: &'a dyn Snapshot,
        clock: &Clock,
        stage: Option<StageId>,
        labels: impl IntoIterator<Item = (Kind, &'n str)> + Clone,
        ids: impl IntoIterator<Item = Id>,
    ) -> Result<Self> {
        let reader = Reader::new(snapshot);
        let opening = reader.open(labels.clone(), ids)?;
        let state = opening.state;
        stage.map_or(Ok(()), |stage| state.check_stage(stage))?;
        let clock_micros = clock.now_micros_for_commit();
        let tx = state.next_tx_at(clock_micros);
        let labels = Labels::new(labels.into_iter().zip(opening.labels));
        let mut commit = Self {
            reader,
            state,
            attribution: Vec::new(),
            clock_micros,
            tx,
            stage,
            labels,
            vector_names: HashMap::default(),
            entities: Vec::new(),
            by_id: HashMap::default(),
            erased: opening.erased.into_iter().collect(),
            added_bytes: 0,
            takes_away: false,
            is_listed_if_idle: false,
            is_sample: false,
            surfaces: RefCell::default(),
        };
        let mut slots: Vec<_> = opening.slots.into_iter().flatten().collect();
        slots.sort_unstable();
        slots.dedup();
        commit.load_slots(&slots)?;
        Ok(commit)
    }

    /// Says who makes the commit, and why. Of a stage's parts, only the last one's counts.
    pub fn attribute(&mut self, attribution: &Attribution) {
        self.attribution = attribution.encode();
    }

    /// In a stage this is provisional: versions take the time of its publishing.
    pub fn tx(&self) -> TxTime {
        self.tx
    }

    /// Ask [`check_clock`](Self::check_clock) before letting this decide what is written.
    pub fn now(&self) -> ValidTime {
        ValidTime(self.tx.0)
    }

    /// Refuses a commit whose "now" is in doubt.
    #[inline]
    pub fn check_clock(&self) -> Result<()> {
        self.state.check_clock(self.clock_micros)
    }

    /// The span that a writer's `validity` has in this commit.
    #[inline]
    pub fn span(&self, validity: Validity) -> Result<Span> {
        if validity.start.is_none() {
            self.check_clock()?;
        }
        validity.at_commit(self.tx)
    }

    /// Makes room for this many entities in all.
    pub fn reserve(&mut self, count: usize) {
        let more = count.saturating_sub(self.entities.len());
        self.entities.reserve(more);
        self.by_id.reserve(more);
    }

    pub fn load_slots(&mut self, slots: &[Slot]) -> Result<Vec<Handle>> {
        self.reader.heads(slots)?.into_iter().map(|head| self.load(head)).collect()
    }

    /// The head must come from the commit's own snapshot.
    pub fn load(&mut self, head: Head<'a>) -> Result<Handle> {
        match self.by_id.get(&head.id()) {
            Some(handle) => Ok(*handle),
            None => Entity::stored(&self.reader, head).map(|entity| self.insert(entity)),
        }
    }

    fn insert(&mut self, entity: Entity<'a>) -> Handle {
        let handle = Handle(self.entities.len());
        self.by_id.insert(entity.id, handle);
        self.entities.push(entity);
        handle
    }

    pub fn entity(&self, handle: Handle) -> &Entity<'a> {
        &self.entities[handle.0]
    }

    /// The entity of `id` if it has any version. Only a stage sees staged ones.
    pub fn find(&self, id: Id) -> Option<Handle> {
        self.by_id.get(&id).copied().filter(|handle| {
            let entity = self.entity(*handle);
            entity.next_number() > 0 || self.stage.is_some() && entity.has_staged()
        })
    }

    /// The entity that a draft writes to, made if need be. Refuses an id that is something else.
    pub fn place(&mut self, draft: &Draft) -> Result<Handle> {
        let body = Body::decode(&draft.body)?;
        self.admit_vectors(body)?;
        let label = body.first_label()?;
        let ends = match draft.ends {
            Some([from, to]) => Some([self.end(label, "from", from)?, self.end(label, "to", to)?]),
            None => None,
        };
        let Some(&handle) = self.by_id.get(&draft.id) else {
            self.check_not_erased(draft.id)?;
            let home = self.labels.ensure(&self.reader, &mut self.state, draft.kind(), label)?;
            let slot = Slot::new(home, self.state.next_slot)?;
            self.state.next_slot += 1;
            return Ok(self.insert(Entity::new(draft.id, slot, ends)));
        };
        let Entity { slot, ends: stored_ends, .. } = *self.entity(handle);
        if slot.kind() != draft.kind() {
            return Err(Error::new(
                Reason::AlreadyExists,
                format!("{} is the id of a {}", draft.id, slot.kind().name()),
            ));
        }
        if ends.is_some()
            && (ends != stored_ends
                || self.labels.ensure(&self.reader, &mut self.state, draft.kind(), label)? != slot.home())
        {
            return Err(Error::input(format!(
                "relationship {} has another type or other ends, which never change",
                draft.id
            ))
            .guidance("Delete it, and write the new relationship under another id."));
        }
        Ok(handle)
    }

    #[inline]
    pub fn check_not_erased(&self, id: Id) -> Result<()> {
        if self.erased.contains(&id) { Err(erased(id)) } else { Ok(()) }
    }

    fn end(&self, relationship_type: &str, side: &str, id: Id) -> Result<End> {
        self.check_not_erased(id)?;
        let slot =
            self.find(id).map(|handle| self.entity(handle).slot).filter(|slot| slot.kind() == Kind::Record);
        slot.map(|slot| End { id, slot }).ok_or_else(|| {
            let message = format!(
                "the {side} end of the {} relationship, {id}, is not a record",
                quoted(relationship_type)
            );
            Error::new(Reason::NotFound, message).guidance("Write the record first, or in the same call.")
        })
    }

    /// Counts bytes towards what one call may come to write.
    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.added_bytes += bytes;
        Error::check_limit(
            "the size in bytes of the versions that one call writes",
            self.added_bytes,
            limits::COMMIT_BYTES,
        )
    }

    /// A body with no vectors keeps those that the span has.
    pub fn append(&mut self, handle: Handle, addition: Addition<'a>) -> Result<()> {
        if self.state.vector_names > 0 && self.entity(handle).ends.is_none() {
            return self.append_with_vectors(handle, addition);
        }
        self.push(handle, addition)
    }

    /// Adds a version exactly as it is given. Its vectors must be stored already.
    pub fn push(&mut self, handle: Handle, addition: Addition<'a>) -> Result<()> {
        // What a stage repeats of stored versions is nobody's input, so it is no reason to refuse anything.
        let is_repeated = addition.marks.is_restatement || matches!(addition.origin, Origin::Withdrawal(_));
        if self.stage.is_none() || !is_repeated {
            self.charge(cost_bytes(&addition.body))?;
        }
        let Addition { span, source_time, deleted, origin, marks, body } = addition;
        let entity = &mut self.entities[handle.0];
        let version =
            Version { number: entity.next_number(), tx: self.tx, span, source_time, deleted, origin, marks };
        entity.added.push(Written { version, body, stage: self.stage, is_upsert: false });
        Ok(())
    }

    /// Writes a version again with another body, to be found at the same valid and source times.
    pub fn restate(&mut self, handle: Handle, version: Version, body: Vec<u8>) -> Result<()> {
        let Version { span, source_time, deleted, origin, .. } = version;
        let marks = version.marks_of_restatement();
        self.push(handle, Addition { span, source_time, deleted, origin, marks, body: body.into() })
    }

    /// The answers within `window` as this commit has left them so far, deletions included.
    pub fn timeline(&self, handle: Handle, window: Span) -> Result<Vec<Piece>> {
        let entity = self.entity(handle);
        let mut painting = Painting::new(window, Known::LATEST);
        if !painting.offer_all(self.added_near(handle, window))?
            && let Some(head) = &entity.head
        {
            self.reader.paint(head, &mut painting)?;
        }
        Ok(painting.finish())
    }

    /// The added versions that can bear on `window`, newest first.
    fn added_near(&self, handle: Handle, window: Span) -> impl Iterator<Item = Result<Version>> {
        let added = &self.entity(handle).added;
        let (few, showing) = if added.len() <= FEW_VERSIONS {
            (added.len(), Vec::new())
        } else {
            let mut surfaces = self.surfaces.borrow_mut();
            let surface = surfaces.entry(handle).or_default();
            added[surface.count()..].iter().for_each(|added| surface.cover(added.version.span));
            (0, surface.near(window))
        };
        (0..few).chain(showing).rev().map(|position| Ok(added[position].version))
    }

    /// The answer at `valid` with its effective span, which may be a deletion.
    fn answer(&self, handle: Handle, valid: ValidTime) -> Result<Option<Piece>> {
        let entity = self.entity(handle);
        let mut search = [Search::new(Coordinate { valid, known: Known::LATEST })];
        if !search[0].offer_all(self.added_near(handle, Span::instant(valid)))? {
            self.reader.search(entity.head.as_slice(), &mut search)?;
        }
        Ok(search[0].found)
    }

    /// The encoded bodies of some of an entity's versions, in order.
    pub fn bodies(
        &self,
        handle: Handle,
        numbers: impl IntoIterator<Item = u64> + Clone,
    ) -> Result<Vec<Value<'a>>> {
        let entity = self.entity(handle);
        let stored = numbers.clone().into_iter().filter(|number| *number < entity.published_count);
        let stored: Vec<_> = stored.filter_map(|number| Some((entity.head.as_ref()?, number))).collect();
        let mut stored = self.reader.bodies(stored.iter().copied())?.into_iter();
        let body = |number: u64| match number.checked_sub(entity.published_count) {
            Some(index) => entity.added.get(index as usize).map(|added| Cow::clone(&added.body)),
            None => stored.next(),
        };
        numbers
            .into_iter()
            .map(body)
            .collect::<Option<_>>()
            .ok_or_else(|| Error::internal("a version has no body"))
    }
}

fn cost_bytes(body: &[u8]) -> usize {
    body.len() + VERSION_OVERHEAD_BYTES
}

#[cold]
fn erased(id: Id) -> Error {
    Error::new(Reason::Erased, format!("{id} was erased"))
        .guidance("To use the id again, create it afresh: with no upsert, or with `telha put --new`.")
}
