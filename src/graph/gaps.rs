//! A set of valid times that shrinks as spans are taken out of it.
//!
//! This is how a timeline is worked out. Versions are offered newest first, and each is the answer in whatever part of its
//! span no newer one has taken.

use std::collections::BTreeMap;

use crate::time::{Span, ValidTime};

/// The parts of a window that nothing has taken yet.
#[derive(Clone, Debug)]
pub struct Gaps {
    /// Each gap's start under its end.
    starts: BTreeMap<ValidTime, ValidTime>,
}

/// From spans that do not overlap.
impl FromIterator<Span> for Gaps {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        Self { starts: spans.into_iter().map(|span| (span.end, span.start)).collect() }
    }
}

impl Gaps {
    pub fn new(window: Span) -> Self {
        Self { starts: BTreeMap::from([(window.end, window.start)]) }
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// Whether nothing has been taken of `span`.
    pub fn contain(&self, span: Span) -> bool {
        self.starts.range(span.end..).next().is_some_and(|(_, start)| *start <= span.start)
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.starts.iter().map(|(end, start)| Span { start: *start, end: *end })
    }

    /// Closes the gaps inside `span`, and reports each part that was open, earliest first.
    pub fn take(&mut self, span: Span, mut taken: impl FnMut(Span)) {
        use std::ops::Bound::{Excluded, Unbounded};
        while let Some((&end, &start)) = self.starts.range((Excluded(span.start), Unbounded)).next()
            && let Some(part) = span.intersect(Span { start, end })
        {
            if part.end < end {
                self.starts.insert(end, part.end);
            } else {
                self.starts.remove(&end);
            }
            if start < part.start {
                self.starts.insert(part.start, start);
            }
            taken(part);
        }
    }
}
