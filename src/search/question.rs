//! What ranking by words and ranking by vectors share: the question that is put to one index, the check of its
//! candidates against the store, and the list of the best hits.

use std::collections::BTreeMap;

use super::subject::Subject;
use crate::error::Result;
use crate::graph::Slot;
use crate::graph::vectors::Digest;
use crate::query::Scanner;
use crate::query::search::Hit;

/// What is asked of one subject.
#[derive(Clone, Copy)]
pub struct Question<'a, 's> {
    pub scanner: &'a Scanner<'a, 's>,
    pub subject: &'a Subject,
    pub count: usize,
}

impl Question<'_, '_> {
    /// Those of the candidates that the query's coordinate shows and its criteria accept, in order of
    /// slot, each with the digest of what it holds there.
    pub fn confirm(&self, candidates: impl Iterator<Item = Slot>) -> Result<Vec<(Slot, Digest)>> {
        let Scanner { context, plan, criteria, moment, .. } = *self.scanner;
        let mut slots: Vec<_> = candidates.filter(|slot| plan.admits(*slot)).collect();
        slots.sort_unstable();
        slots.dedup();
        context.scan(slots.len())?;
        let mut confirmed = Vec::new();
        for row in context.visible(context.reader.heads(&slots)?, moment)? {
            let body = row.body()?;
            if context.accepts(criteria, body)? {
                confirmed.extend(self.subject.content(body).map(|(digest, _)| (row.head.slot, digest)));
            }
        }
        Ok(confirmed)
    }
}

/// The best hits so far.
pub struct Best {
    hits: BTreeMap<u128, Hit>,
    count: usize,
}

impl Best {
    pub fn new(count: usize) -> Self {
        Self { hits: BTreeMap::new(), count }
    }

    pub fn offer(&mut self, hit: Hit) {
        if self.score_to_beat().is_none_or(|score| hit.score >= score) {
            self.hits.insert(hit.key(), hit);
            if self.hits.len() > self.count {
                self.hits.pop_last();
            }
        }
    }

    /// The best first.
    pub fn into_hits(self) -> impl Iterator<Item = Hit> {
        self.hits.into_values()
    }

    pub fn found(&self) -> usize {
        self.hits.len()
    }

    /// `None` until there are enough hits.
    pub fn score_to_beat(&self) -> Option<f64> {
        self.hits.last_key_value().filter(|_| self.hits.len() == self.count).map(|(_, hit)| hit.score)
    }
}
