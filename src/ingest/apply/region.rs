//! A set of valid times, kept as sorted spans that merge when they touch.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use crate::time::{Span, ValidTime};

/// Spans that neither overlap nor touch: each one's start under its end.
#[derive(Clone, Debug, Default)]
pub struct Region(BTreeMap<ValidTime, ValidTime>);

impl Region {
    pub fn add(&mut self, mut span: Span) {
        while let Some((&end, &start)) =
            self.0.range(span.start..).next().filter(|(_, start)| **start <= span.end)
        {
            self.0.remove(&end);
            span = Span { start: start.min(span.start), end: end.max(span.end) };
        }
        self.0.insert(span.end, span.start);
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.within(Span::ALL)
    }

    /// The parts that lie in `window`, earliest first.
    pub fn within(&self, window: Span) -> impl Iterator<Item = Span> {
        let later = self.0.range((Excluded(window.start), Unbounded));
        later.map_while(move |(&end, &start)| window.intersect(Span { start, end }))
    }
}
