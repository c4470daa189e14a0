//! One record or relationship while a commit works on it: its head as it was stored, and the versions that the commit
//! adds or takes away.

use smallvec::SmallVec;

use crate::error::Result;
use crate::graph::{Body, Ends, Head, Id, Reader, Slot, StageId, State, Version};
use crate::store::Value;

/// A version with its encoded body.
#[derive(Clone, Debug)]
pub struct Written<'a> {
    pub version: Version,
    pub body: Value<'a>,
    /// The unpublished stage that it belongs to.
    pub stage: Option<StageId>,
    pub(super) is_upsert: bool,
}

impl<'a> Written<'a> {
    pub fn new(version: Version, body: Value<'a>, stage: Option<StageId>) -> Self {
        Self { version, body, stage, is_upsert: false }
    }

    /// For a version that was read from a tenant with this state.
    pub fn stored(version: Version, body: Value<'a>, state: &State) -> Self {
        Self::new(version, body, state.open_stage.filter(|_| !version.is_published()))
    }

    pub fn content(&self) -> Result<Body<'_>> {
        Body::decode(&self.body)
    }
}

pub struct Entity<'a> {
    pub id: Id,
    pub slot: Slot,
    pub ends: Option<Ends>,
    /// As stored before this commit; `None` for a new id.
    pub head: Option<Head<'a>>,
    /// The last published version. Its body is there for hooks.
    pub previous: Option<Written<'a>>,
    /// The versions that follow the published ones, oldest first.
    pub added: SmallVec<[Written<'a>; 1]>,
    /// Staged versions that this commit takes away.
    pub discarded: Vec<Written<'a>>,
    /// The sections with the values of vectors, taken off the added bodies.
    pub(super) vector_values: Vec<Value<'a>>,
    pub(super) published_count: u64,
    pub(super) last_published: Option<Version>,
    /// How many staged versions stay where `head` has them. Those above were lifted, to be dropped or added again.
    pub(super) staged_count: u64,
    /// A direct write has been added above a version that is dated later.
    pub(super) is_out_of_order: bool,
    /// How many of the added versions have been put in order of date already.
    pub(super) placed_count: usize,
}

impl<'a> Entity<'a> {
    pub(super) fn new(id: Id, slot: Slot, ends: Option<Ends>) -> Self {
        Self {
            id,
            slot,
            ends,
            head: None,
            previous: None,
            added: SmallVec::new(),
            discarded: Vec::new(),
            vector_values: Vec::new(),
            published_count: 0,
            last_published: None,
            staged_count: 0,
            is_out_of_order: false,
            placed_count: 0,
        }
    }

    pub(super) fn stored(reader: &Reader<'_>, head: Head<'a>) -> Result<Self> {
        // The last published version never leaves the tail.
        let last_published = reader
            .tail(&head)
            .find(|version| version.as_ref().map_or(true, Version::is_published))
            .transpose()?;
        let published_count = last_published.map_or(0, |version| version.number + 1);
        let new = Self::new(head.id(), head.slot, head.ends());
        Ok(Self {
            staged_count: head.count - published_count,
            head: Some(head),
            published_count,
            last_published,
            ..new
        })
    }

    pub(super) fn next_number(&self) -> u64 {
        self.published_count + self.added.len() as u64
    }

    pub(super) fn last_written(&self) -> Option<Version> {
        self.added.last().map(|added| added.version).or(self.last_published)
    }

    pub(super) fn has_staged(&self) -> bool {
        self.staged_count > 0
    }

    pub(super) fn is_changed(&self) -> bool {
        !self.added.is_empty() || !self.discarded.is_empty()
    }

    pub(super) fn added_newest_first(&self) -> impl Iterator<Item = Result<Version>> {
        self.added.iter().rev().map(|added| Ok(added.version))
    }

    /// Takes out the last `most` versions of the open stage, and gives them oldest first.
    pub(super) fn lift_staged(
        &mut self,
        reader: &Reader<'a>,
        stage: Option<StageId>,
        most: u64,
    ) -> Result<Vec<Written<'a>>> {
        let Some(head) = self.head.as_ref().filter(|_| self.has_staged()) else { return Ok(Vec::new()) };
        let staged = reader.tail(head).skip((head.count - self.published_count - self.staged_count) as usize);
        let mut versions = staged.take(self.staged_count.min(most) as usize).collect::<Result<Vec<_>>>()?;
        versions.reverse();
        let bodies = reader.bodies(versions.iter().map(|version| (head, version.number)))?;
        self.staged_count -= versions.len() as u64;
        Ok(versions
            .into_iter()
            .zip(bodies)
            .map(|(version, body)| Written::new(version, body, stage))
            .collect())
    }
}
