//! Breadth-first walks over the graph as it stood at one coordinate.
//!
//! Many walks advance together, a hop at a time, so a remote store is asked by hop and not by record.

use std::ops::Range;

use roaring::RoaringTreemap;

use super::context::{BATCH_ROWS, Context};
use super::moment::Moment;
use super::request::{Reach, Walk};
use crate::error::Result;
use crate::graph::adjacency::{self, Link};
use crate::graph::{Kind, Row, Slot};
use crate::store::Scan;

/// About what it costs to open a scan among many.
const ENTRIES_PER_OPENING: usize = 64;

/// Learns what the walks find. Each method gets the walk's index, and says whether that walk goes on.
pub trait Visitor<'s> {
    /// A record, once, at its least distance.
    fn record(&mut self, walk: usize, hops: u32, row: &Row<'s>) -> Result<bool>;

    fn wants_edges(&self) -> bool {
        false
    }

    /// A relationship that was followed, once, after the record that it leads to.
    fn edge(&mut self, _walk: usize, _row: &Row<'s>) -> Result<bool> {
        Ok(true)
    }
}

pub struct Walker<'a, 's> {
    context: &'a Context<'s>,
    walk: &'a Walk,
    types: Vec<Range<Slot>>,
    moment: Moment,
}

#[derive(Default)]
struct Trail {
    /// Records and relationships that have been given to the visitor, and the starts.
    seen: RoaringTreemap,
    has_ended: bool,
}

/// A link of one walk, and whether only the relationship's head can tell if it is followed.
type Step = (usize, Link, bool);

impl<'a, 's> Walker<'a, 's> {
    pub fn new(context: &'a Context<'s>, walk: &'a Walk, moment: Moment) -> Result<Self> {
        let types = match walk.edges.labels {
            Some(_) => Some(
                context
                    .reader
                    .open(walk.edges.label_names(), [])?
                    .labels
                    .iter()
                    .flatten()
                    .map(|label| label.id)
                    .collect::<Vec<_>>(),
            ),
            None => None,
        };
        Ok(Self { context, walk, types: adjacency::type_ranges(types.as_deref()), moment })
    }

    /// Runs `count` walks. Each start is a walk's index and a record that is visible.
    pub fn run(&self, count: usize, starts: Vec<(usize, Slot)>, visitor: &mut dyn Visitor<'s>) -> Result<()> {
        let mut trails: Vec<Trail> = std::iter::repeat_with(Trail::default).take(count).collect();
        starts.iter().for_each(|(walk, slot)| _ = trails[*walk].seen.insert(slot.0));
        let scans_per_record = self.walk.directions.len() * self.types.len();
        let needs_heads = visitor.wants_edges() || !self.walk.edges.filter.accepts_everything();
        let mut frontier = starts;
        for hops in 1..=self.walk.depth {
            frontier.retain(|(walk, _)| !trails[*walk].has_ended);
            self.context.spend((frontier.len() * scans_per_record) as u64)?;
            let (mut steps, mut next, mut unread) = (Vec::new(), Vec::new(), &frontier[..]);
            while let records @ [_, ..] = std::mem::take(&mut unread) {
                let mut passed_over = 0;
                self.context.reader.each_entry(self.scans(records), |scan, entry| {
                    self.context.scan(1)?;
                    let position = scan / scans_per_record;
                    let walk = records[position].0;
                    if trails[walk].has_ended {
                        // Leaving the rest of a hub means opening the later scans again.
                        passed_over += 1;
                        let later_scans = (records.len() - position) * scans_per_record;
                        if passed_over < later_scans.min(BATCH_ROWS) * ENTRIES_PER_OPENING {
                            return Ok(true);
                        }
                        unread = &records[records.partition_point(|(other, _)| *other <= walk)..];
                        return Ok(false);
                    }
                    let (link, is_live) = self.context.reader.link(&entry, self.moment.coordinate())?;
                    if is_live != Some(false)
                        && (visitor.wants_edges() || !trails[walk].seen.contains(link.other.0))
                    {
                        steps.push((walk, link, needs_heads || is_live.is_none()));
                    }
                    if steps.len() < BATCH_ROWS {
                        return Ok(true);
                    }
                    self.take(&mut steps, hops, &mut trails, &mut next, visitor)?;
                    Ok(trails[walk..].iter().any(|trail| !trail.has_ended))
                })?;
            }
            self.take(&mut steps, hops, &mut trails, &mut next, visitor)?;
            frontier = next;
        }
        Ok(())
    }

    fn scans(&self, records: &[(usize, Slot)]) -> impl Iterator<Item = Scan> {
        records.iter().flat_map(|(_, record)| {
            let of_types = |direction| self.types.iter().map(move |slots| (direction, slots.clone()));
            let ways = self.walk.directions.iter().copied().flat_map(of_types);
            ways.map(|(direction, slots)| adjacency::scan(*record, direction, slots))
        })
    }

    fn take(
        &self,
        steps: &mut Vec<Step>,
        hops: u32,
        trails: &mut [Trail],
        next: &mut Vec<(usize, Slot)>,
        visitor: &mut dyn Visitor<'s>,
    ) -> Result<()> {
        let doubtful =
            steps.iter().filter(|(.., needs_head)| *needs_head).map(|(_, link, _)| link.relationship);
        let mut edges = Vec::new();
        for edge in self.rows(doubtful, visitor.wants_edges())? {
            if self.context.accepts(&self.walk.edges, edge.body()?)? {
                edges.push(edge);
            }
        }
        steps.retain(|(_, link, needs_head)| !needs_head || find(&edges, link.relationship).is_some());
        let records = self.rows(steps.iter().map(|(_, link, _)| link.other), false)?;
        for (walk, link, _) in steps.drain(..) {
            let trail = &mut trails[walk];
            let Some(record) = find(&records, link.other).filter(|_| !trail.has_ended) else { continue };
            if trail.seen.insert(link.other.0) {
                trail.has_ended = !visitor.record(walk, hops, record)?;
                next.extend((hops < self.walk.depth).then_some((walk, link.other)));
            }
            if let Some(edge) =
                find(&edges, link.relationship).filter(|_| visitor.wants_edges() && !trail.has_ended)
                && trail.seen.insert(link.relationship.0)
            {
                trail.has_ended = !visitor.edge(walk, edge)?;
            }
        }
        Ok(())
    }

    /// The visible rows of some slots, in slot order.
    fn rows(&self, slots: impl Iterator<Item = Slot>, needs_ends: bool) -> Result<Vec<Row<'s>>> {
        let mut slots: Vec<_> = slots.collect();
        slots.sort_unstable();
        slots.dedup();
        let heads = self.context.reader.heads(&slots)?;
        if needs_ends {
            self.context.resolve_all(heads, self.moment)
        } else {
            self.context.visible(heads, self.moment)
        }
    }
}

fn find<'a, 's>(rows: &'a [Row<'s>], slot: Slot) -> Option<&'a Row<'s>> {
    rows.binary_search_by_key(&slot, |row| row.head.slot).ok().map(|found| &rows[found])
}

/// The records that `reachableFrom` lets through. Distance is counted from the nearest start.
pub fn reach(context: &Context<'_>, reach: &Reach, moment: Moment) -> Result<RoaringTreemap> {
    struct Reached(u32, RoaringTreemap);
    impl Visitor<'_> for Reached {
        fn record(&mut self, _: usize, hops: u32, row: &Row<'_>) -> Result<bool> {
            self.1.extend((hops >= self.0).then_some(row.head.slot.0));
            Ok(true)
        }
    }

    let walker = Walker::new(context, &reach.walk, moment)?;
    let (mut reached, mut starts) = (Reached(reach.min_depth, RoaringTreemap::new()), Vec::new());
    for ids in reach.ids.chunks(BATCH_ROWS) {
        context.scan(ids.len())?;
        let slots = context.reader.slots(ids.iter().copied())?.into_iter().flatten();
        for row in walker.rows(slots.filter(|slot| slot.kind() == Kind::Record), false)? {
            reached.record(0, 0, &row)?;
            starts.push((0, row.head.slot));
        }
    }
    walker.run(1, starts, &mut reached)?;
    Ok(reached.1)
}
