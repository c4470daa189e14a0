//! One id's published versions and their bodies, as a revert reads them.

use std::cell::RefCell;
use std::num::NonZeroU64;

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::graph::{Canvas, Commit, Gaps, Handle, Version};
use crate::limits;
use crate::store::Value;
use crate::time::{SourceTime, Span, TxTime};

const BODIES_AT_ONCE: u64 = 16;
const FETCHED_BYTES: usize = 32 << 20;
/// Above the number of any stored version.
const FIRST_MADE: u64 = 1 << 62;

pub struct Past<'c, 'a> {
    commit: &'c Commit<'a>,
    handle: Handle,
    /// Newest first.
    pub history: Vec<Version>,
    pub made: MadeBodies,
    /// Bodies by number, and their size.
    fetched: RefCell<(HashMap<u64, Value<'a>>, usize)>,
}

/// The bodies that no stored version has. They are numbered like those that do.
#[derive(Default)]
pub struct MadeBodies {
    bodies: Vec<Vec<u8>>,
    size_bytes: usize,
}

impl MadeBodies {
    pub fn get(&self, number: u64) -> Option<&[u8]> {
        self.bodies.get(number.checked_sub(FIRST_MADE)? as usize).map(Vec::as_slice)
    }

    /// Gives its number.
    pub fn add(&mut self, body: Vec<u8>) -> Result<u64> {
        self.size_bytes += body.len();
        let what = "the size in bytes of one id's later edits that a revert must write again";
        Error::check_limit(what, self.size_bytes, limits::COMMIT_BYTES)?;
        self.bodies.push(body);
        Ok(FIRST_MADE + self.bodies.len() as u64 - 1)
    }
}

impl<'c, 'a> Past<'c, 'a> {
    pub fn read(commit: &'c Commit<'a>, handle: Handle) -> Result<Self> {
        let history = commit.published(handle)?;
        Ok(Self { commit, handle, history, made: MadeBodies::default(), fetched: RefCell::default() })
    }

    /// The time of the commit that is being made.
    pub fn now(&self) -> TxTime {
        self.commit.tx()
    }

    /// The versions that were committed by `tx`, newest first.
    pub fn until(&self, tx: TxTime) -> &[Version] {
        &self.history[self.history.partition_point(|version| version.tx > tx)..]
    }

    pub fn body(&self, number: u64) -> Result<Value<'a>> {
        if let Some(made) = self.made.get(number) {
            return Ok(made.to_vec().into());
        }
        let (fetched, size_bytes) = &mut *self.fetched.borrow_mut();
        if !fetched.contains_key(&number) {
            if *size_bytes > FETCHED_BYTES {
                (*fetched, *size_bytes) = Default::default();
            }
            let first = number - number % BODIES_AT_ONCE;
            let numbers = first..(first + BODIES_AT_ONCE).min(self.history.len() as u64);
            let bodies = self.commit.bodies(self.handle, numbers.clone())?;
            *size_bytes += bodies.iter().map(|body| body.len()).sum::<usize>();
            fetched.extend(numbers.zip(bodies));
        }
        fetched.get(&number).cloned().ok_or_else(|| Error::internal("a version has no body"))
    }

    /// Whether both are deletions, or both have the same body.
    pub fn are_alike(&self, left: &Version, right: &Version) -> Result<bool> {
        if left.deleted || right.deleted {
            return Ok(left.deleted == right.deleted);
        }
        Ok(left.number == right.number || self.body(left.number)? == self.body(right.number)?)
    }
}

/// Whether one is the other or restates it, perhaps in a new shape.
pub fn is_same_statement(left: &Version, right: &Version) -> bool {
    let statement = |one: &Version| (one.first_tx(), one.source_time, one.origin, one.marks.is_retraction);
    statement(left) == statement(right)
}

/// A layer of the [stack](crate::graph::stack). Echoes take no statement's place, so they have layers of their own.
type Layer = (Option<NonZeroU64>, SourceTime, bool);

fn layer(version: &Version) -> Layer {
    (version.origin.source(), version.recorded_at(), version.marks.is_echo)
}

/// A value for each layer and valid time.
pub struct Layers<T>(HashMap<Layer, Canvas<T>>);

impl<T: Copy> Layers<T> {
    pub fn new() -> Self {
        Self(HashMap::default())
    }

    pub fn paint(&mut self, version: &Version, value: T) {
        self.0.entry(layer(version)).or_default().paint(version.span, value);
    }

    /// The parts of a version's span that have a value in its layer, earliest first.
    pub fn within(&self, version: &Version) -> impl Iterator<Item = (Span, T)> {
        let span = version.span;
        self.0.get(&layer(version)).into_iter().flat_map(move |canvas| canvas.within(span))
    }

    /// The other parts.
    pub fn gaps(&self, version: &Version) -> Vec<Span> {
        let mut gaps = Gaps::new(version.span);
        self.within(version).for_each(|(span, _)| gaps.take(span, drop));
        gaps.iter().collect()
    }
}

impl Layers<usize> {
    /// The position of each version.
    pub fn positions<'v>(versions: impl IntoIterator<Item = &'v Version>) -> Self {
        let mut layers = Self::new();
        versions.into_iter().enumerate().for_each(|(position, version)| layers.paint(version, position));
        layers
    }
}

/// The parts of some versions, given newest first, that their layers have neither replaced nor retracted. They come in
/// the order written, and a history of just these would answer every read as the whole one does.
pub fn counting<'v>(history: impl IntoIterator<Item = &'v Version>) -> Vec<Version> {
    let (mut layers, mut retracted, mut parts) = (HashMap::default(), Canvas::default(), Vec::new());
    for version in history {
        let uncovered = layers.entry(layer(version)).or_insert_with(|| Gaps::new(Span::ALL));
        if version.marks.is_echo {
            // What it repeated may be gone.
            retracted.within(version.span).for_each(|(span, ())| uncovered.take(span, drop));
        }
        if version.marks.is_retraction {
            uncovered.take(version.span, drop);
            retracted.paint(version.span, ());
        } else {
            uncovered.take(version.span, |span| parts.push(Version { span, ..*version }));
        }
    }
    parts.reverse();
    parts
}
