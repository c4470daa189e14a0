//! The vectors of one index in memory. Each distinct code is a *point*, and holdings with the same code share it, so
//! copies cannot crowd the graph.
//!
//! A new point is *loose*: it is not yet in the graph, and every search compares it directly until it has been linked.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use telha_neighbors::{Graph, keep_nearest};

use super::code;
use crate::error::{Error, Result};
use crate::graph::codec::damaged;
use crate::graph::{Reader, Slot, vectors};
use crate::query::BATCH_ROWS;
use crate::search::ledger::{Ledger, Number, View};

/// The first loose points are kept out of the graph, to measure it with.
pub const PROBES: usize = 200;
/// Fewer points are compared more quickly one by one.
pub const LEAST_POINTS: usize = 4_096;
/// A sweep compares about this many points in the time that a walk takes for each unit of its breadth.
pub const SWEPT_PER_BREADTH: usize = 80;
/// A walk keeps its candidates in a sorted list, which gets slow past this.
const MOST_BREADTH: usize = 4_096;

/// Whether a walk of this breadth is quicker than comparing every point.
pub fn is_worth_walking(breadth: usize, points: usize) -> bool {
    breadth <= MOST_BREADTH && breadth * SWEPT_PER_BREADTH < points
}

#[derive(Default, Serialize, Deserialize)]
pub struct Points {
    points: Vec<Point>,
    by_code: HashMap<u64, u32>,
    /// For each holding, the one before it of the same point.
    earlier: Vec<Option<Number>>,
    /// The holdings whose vectors are still to be fetched, or to be made by an embedding index.
    awaited: BTreeSet<(Slot, Number)>,
    pub(super) loose: Vec<u32>,
    pub(super) graph: Graph,
    /// How broad a walk must be to find the ten nearest. `None` if a sweep is quicker than that.
    pub(super) breadth: Option<usize>,
    /// The size of the graph when that was measured.
    pub(super) measured_at: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Point {
    /// `None` once all that held it are erased.
    newest: Option<Number>,
    code_length: f32,
}

/// The points nearest to a target.
pub struct Shortlist {
    /// Highest `at_most` first.
    pub candidates: Vec<Candidate>,
    /// The cosine of each point's code. A walk also lists the points that cannot show.
    pub estimates: Vec<f32>,
    /// The most that a point left out can score, unless none was.
    pub rest_at_most: Option<f32>,
    /// The [`breadth`](Points::breadth), if the graph was walked. Then points may have been missed.
    pub walked: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub slot: Slot,
    pub at_most: f32,
}

impl Points {
    /// Erased ones aside.
    pub fn count(&self) -> usize {
        self.by_code.len()
    }

    /// Zero until the first vector.
    pub(super) fn dimensions(&self) -> usize {
        self.graph.nodes().dimensions
    }

    pub(super) fn linked_count(&self) -> usize {
        self.count() - self.loose.len()
    }

    /// The measured breadth, if the nearest `count` are best found by a walk.
    pub(super) fn walk_for(&self, count: usize) -> Option<usize> {
        self.breadth.filter(|_| is_worth_walking(count, self.count()))
    }

    pub fn awaited_count(&self) -> usize {
        self.awaited.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.points.capacity() * size_of::<Point>()
            + self.by_code.capacity() * size_of::<(u64, u32)>()
            + self.earlier.capacity() * size_of::<Option<Number>>()
            + self.awaited.len() * 2 * size_of::<(Slot, Number)>()
            + self.graph.nodes().size_bytes()
    }

    /// Gives the holding's length for the ledger.
    pub fn await_vector(&mut self, slot: Slot, holding: Number) -> u32 {
        self.earlier.push(None);
        self.awaited.insert((slot, holding));
        1
    }

    /// Takes in the awaited vectors of these records that the snapshot has.
    pub fn fetch_awaited(&mut self, reader: &Reader<'_>, ledger: &Ledger, slots: &[Slot]) -> Result<()> {
        let of_record = |slot: &Slot| self.awaited.range((*slot, 0)..=(*slot, Number::MAX)).copied();
        let awaited: Vec<_> = slots.iter().flat_map(of_record).collect();
        for batch in awaited.chunks(BATCH_ROWS) {
            let stored = reader
                .vectors(batch.iter().map(|(slot, holding)| (*slot, ledger.holding(*holding).digest)))?;
            for (&(slot, holding), values) in batch.iter().zip(stored) {
                let Some(values) = values else { continue };
                self.add(holding, code::encode(vectors::decode(&values)))?;
                self.awaited.remove(&(slot, holding));
            }
        }
        Ok(())
    }

    pub(super) fn add(&mut self, holding: Number, code: Vec<i8>) -> Result<()> {
        if self.points.is_empty() {
            self.graph.nodes_mut().dimensions = code.len();
        } else if code.len() != self.dimensions() {
            return Err(damaged("vectors of one name differ in their dimensions"));
        }
        let digest = vectors::digest(bytemuck::cast_slice(&code));
        let point = *self.by_code.entry(u128::from_be_bytes(digest) as u64).or_insert_with(|| {
            let point = self.points.len() as u32;
            self.points.push(Point { newest: None, code_length: code::length(&code) });
            self.loose.push(point);
            self.graph.nodes_mut().push(&code);
            point
        });
        self.earlier[holding as usize] = self.points[point as usize].newest.replace(holding);
        Ok(())
    }

    fn holdings(&self, point: u32) -> impl Iterator<Item = Number> {
        std::iter::successors(self.points[point as usize].newest, |holding| self.earlier[*holding as usize])
    }

    /// The nearest `count` points that may show. A walk finds those of about the nearest `count` of all.
    pub fn shortlist(&self, view: View<'_>, code: &[i8], count: usize) -> Result<Shortlist> {
        let shown = |point| self.holdings(point).filter(move |holding| view.length(*holding) > 0);
        let shows = |point: &u32| shown(*point).next().is_some();
        let (walked, length) = (self.walk_for(count), code::length(code));
        let (mut found, mut floor) = (Vec::new(), None);
        if walked.is_some() {
            found = self.graph.walk(code, count).map_err(Error::internal)?;
            floor = found.get(count - 1).map(|(_, cosine)| *cosine);
            let loose = self.graph.compare(code, self.loose.iter().copied().filter(shows));
            found.extend(loose.filter(|(_, cosine)| floor.is_none_or(|floor| *cosine >= floor)));
            // A point is both loose and linked for a moment.
            found.sort_unstable_by_key(|(point, _)| *point);
            found.dedup_by_key(|(point, _)| *point);
        } else {
            found.extend(self.graph.compare(code, (0..self.points.len() as u32).filter(shows)));
        }
        let floor = keep_nearest(&mut found, count).or(floor);

        let (mut candidates, mut widest) = (Vec::with_capacity(found.len()), 0f32);
        for &(point, cosine) in &found {
            let lengths = [length, self.points[point as usize].code_length];
            let margin = match self.count() < LEAST_POINTS {
                true => code::sure_margin(lengths, code.len()),
                false => code::likely_margin(lengths),
            };
            widest = widest.max(margin);
            let slots = shown(point).map(|holding| view.ledger.holding(holding).slot);
            candidates.extend(slots.map(|slot| Candidate { slot, at_most: cosine + margin }));
        }
        candidates.sort_unstable_by(|left, right| right.at_most.total_cmp(&left.at_most));
        Ok(Shortlist {
            candidates,
            estimates: found.into_iter().map(|(_, cosine)| cosine).collect(),
            rest_at_most: floor.map(|floor| floor + widest),
            walked,
        })
    }

    /// Leaves no trace of erased records. The points that were linked to theirs become loose again.
    pub fn purge(&mut self, ledger: &Ledger) {
        self.awaited.retain(|(_, holding)| !ledger.is_erased(*holding));
        let is_erased = |point: &u32| self.holdings(*point).all(|holding| ledger.is_erased(holding));
        let erased: Vec<_> = self.by_code.values().copied().filter(is_erased).collect();
        self.remove(&erased);
    }

    pub(super) fn remove(&mut self, erased: &[u32]) {
        for point in erased {
            self.points[*point as usize] = Point { newest: None, code_length: 0.0 };
        }
        let is_held = |point: &u32| self.points[*point as usize].newest.is_some();
        self.by_code.retain(|_, point| is_held(point));
        self.loose.retain(is_held);

        let (nodes, mut loose) = (self.graph.nodes_mut(), HashSet::from_iter(self.loose.iter().copied()));
        let mut bereft = nodes.remove(erased);
        bereft.retain(|point| loose.insert(*point));
        self.measured_at = self.measured_at.saturating_sub(erased.len() + bereft.len());
        self.loose.extend(bereft);
        // Only points with no links can stand in for erased probes.
        self.loose.sort_by_key(|point| nodes.is_linked(*point));
        let lacks_probes = self.loose.get(PROBES / 2).is_some_and(|point| nodes.is_linked(*point));
        // With so many loose, what is left may be in pieces, which linking again would not join.
        if 2 * self.loose.len() > self.by_code.len() || lacks_probes {
            nodes.remove_all_links();
            self.loose = (0..self.points.len() as u32).filter(is_held).collect();
            (self.breadth, self.measured_at) = (None, 0);
        }
    }
}
