//! `expand`: walks the graph from each record of a page, and gathers what each walk reaches until the page is full.

use telha_contracts::v1::RelatedGroup;

use super::context::Context;
use super::moment::Moment;
use super::render::{self, Read, listed_bytes};
use super::request::Expansion;
use super::walk::{Visitor, Walker};
use crate::error::Result;
use crate::graph::Row;
use crate::limits;

const GROUP_OVERHEAD_BYTES: usize = 64;
/// What a walk holds for a record that it has met, times the few rounds that thinning out takes.
const REACHED_RECORD_BYTES: usize = 128;

/// A record to walk from, with the bytes that it takes in the response.
pub type Root<'a, 's> = (&'a Row<'s>, usize);

/// A record's groups, one for each expansion, and the bytes that they take.
pub type Related = (Vec<RelatedGroup>, usize);

pub struct Expander<'a, 's> {
    context: &'a Context<'s>,
    moment: Moment,
    walkers: Vec<(&'a Expansion, Walker<'a, 's>)>,
}

impl<'a, 's> Expander<'a, 's> {
    pub fn new(context: &'a Context<'s>, expansions: &'a [Expansion], moment: Moment) -> Result<Self> {
        let walkers = expansions
            .iter()
            .map(|expansion| Ok((expansion, Walker::new(context, &expansion.walk, moment)?)));
        Ok(Self { context, moment, walkers: walkers.collect::<Result<_>>()? })
    }

    /// Expands the first of `roots`, and as many after it as one page could hold.
    pub fn expand(&self, roots: &[Root<'_, 's>]) -> Result<Vec<Related>> {
        let mut related: Vec<Related> = vec![Default::default(); roots.len()];
        for (expand_index, (expansion, walker)) in (0..).zip(&self.walkers) {
            let roots = &roots[..related.len()];
            for ((row, _), (groups, bytes)) in roots.iter().zip(&mut related) {
                groups.push(RelatedGroup {
                    record_id: row.head.id().text(),
                    expand_index,
                    ..Default::default()
                });
                *bytes += GROUP_OVERHEAD_BYTES;
            }
            // Each walk has a fixed share, so that where it is cut does not depend on the paging.
            let share =
                |(_, bytes): &Root<'_, '_>| limits::PAGE_BYTES.saturating_sub(*bytes) / self.walkers.len();
            let total_bytes = related.iter().map(|(_, bytes)| bytes).sum();
            let mut gatherer = Gatherer {
                context: self.context,
                moment: self.moment,
                expansion,
                shares: roots.iter().map(share).collect(),
                related: &mut related,
                total_bytes,
                reached: 0,
            };
            let starts = roots.iter().enumerate().map(|(walk, (row, _))| (walk, row.head.slot));
            walker.run(roots.len(), starts.collect(), &mut gatherer)?;
        }
        Ok(related)
    }
}

struct Gatherer<'a, 's> {
    context: &'a Context<'s>,
    moment: Moment,
    expansion: &'a Expansion,
    /// The bytes that each walk may still take.
    shares: Vec<usize>,
    /// Loses its last entries when all together outgrow a page, or the memory.
    related: &'a mut Vec<Related>,
    total_bytes: usize,
    /// Records that the walks have met since they were last thinned out.
    reached: usize,
}

impl Gatherer<'_, '_> {
    /// A walk remembers the records that it only passes through as well. Whenever those add up to a
    /// share of the memory, the later half of the walks is left for the next page.
    fn count_reached(&mut self) {
        self.reached += 1;
        if self.reached * REACHED_RECORD_BYTES > self.context.settings.memory_bytes {
            self.reached = 0;
            let later = self.related.drain(self.related.len().div_ceil(2)..);
            self.total_bytes -= later.map(|(_, bytes)| bytes).sum::<usize>();
        }
    }

    /// The walk's group, if it can take `bytes` more. `is_full` tells a group that is cut by count.
    fn room(
        &mut self,
        walk: usize,
        bytes: usize,
        is_full: impl Fn(&RelatedGroup) -> bool,
    ) -> Option<&mut RelatedGroup> {
        while self.total_bytes > limits::PAGE_BYTES && self.related.len() > 1 {
            self.total_bytes -= self.related.pop()?.1;
        }
        let (groups, taken) = self.related.get_mut(walk)?;
        let group = groups.last_mut()?;
        group.truncated = is_full(group) || bytes > self.shares[walk];
        if group.truncated {
            return None;
        }
        self.shares[walk] -= bytes;
        *taken += bytes;
        self.total_bytes += bytes;
        Some(group)
    }
}

impl<'s> Visitor<'s> for Gatherer<'_, 's> {
    fn record(&mut self, walk: usize, hops: u32, row: &Row<'s>) -> Result<bool> {
        let Expansion { criteria, selection, limit, .. } = self.expansion;
        self.count_reached();
        if !self.context.accepts(criteria, row.body()?)? {
            return Ok(walk < self.related.len());
        }
        let record = render::record(row, selection.as_ref(), Some(Read(self.context, self.moment)))?;
        let Some(group) = self.room(walk, listed_bytes(&record), |group| group.records.len() == *limit)
        else {
            return Ok(false);
        };
        group.records.push(record);
        group.hops.push(hops);
        Ok(true)
    }

    fn wants_edges(&self) -> bool {
        self.expansion.returns_edges
    }

    fn edge(&mut self, walk: usize, row: &Row<'s>) -> Result<bool> {
        let edge = render::relationship(row, None, Some(Read(self.context, self.moment)))?;
        Ok(self
            .room(walk, listed_bytes(&edge), |_| false)
            .map(|group| group.relationships.push(edge))
            .is_some())
    }
}
