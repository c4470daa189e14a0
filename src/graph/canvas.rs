//! A map from spans of valid time to values, in which each new span is painted over the old ones.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use crate::time::{Span, ValidTime};

#[derive(Clone, Debug)]
pub struct Canvas<T> {
    /// Each part's start and value, under its end.
    parts: BTreeMap<ValidTime, (ValidTime, T)>,
}

impl<T> Default for Canvas<T> {
    fn default() -> Self {
        Self { parts: BTreeMap::new() }
    }
}

impl<T: Copy> Canvas<T> {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn paint(&mut self, span: Span, value: T) {
        if span.start < span.end {
            self.erase(span);
            self.parts.insert(span.end, (span.start, value));
        }
    }

    pub fn erase(&mut self, span: Span) {
        while let Some((&end, &(start, value))) = self.parts.range((Excluded(span.start), Unbounded)).next()
            && span.overlaps(Span { start, end })
        {
            if span.end < end {
                self.parts.insert(end, (span.end, value));
            } else {
                self.parts.remove(&end);
            }
            if start < span.start {
                self.parts.insert(span.start, (start, value));
            }
        }
    }

    /// The whole parts that end after `time`, earliest first.
    pub fn after(&self, time: ValidTime) -> impl Iterator<Item = (Span, T)> {
        let later = self.parts.range((Excluded(time), Unbounded));
        later.map(|(&end, &(start, value))| (Span { start, end }, value))
    }

    /// The last part that has ended by `time`.
    pub fn last_by(&self, time: ValidTime) -> Option<(Span, T)> {
        self.parts.range(..=time).next_back().map(|(&end, &(start, value))| (Span { start, end }, value))
    }

    /// The parts that lie in `window`, cut to it, earliest first.
    pub fn within(&self, window: Span) -> impl Iterator<Item = (Span, T)> {
        self.after(window.start).map_while(move |(span, value)| Some((span.intersect(window)?, value)))
    }

    pub fn touches(&self, window: Span) -> bool {
        self.within(window).next().is_some()
    }
}
