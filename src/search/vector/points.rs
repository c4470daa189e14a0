//! The vectors of an index, as points.
//!
//! Holdings with the same code share a point, so copies cannot crowd the graph. A new point is *loose*:
//! every search compares it directly, until the keeper has linked it.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::code;
use super::graph::{Found, Graph};
use crate::error::Result;
use crate::graph::codec::damaged;
use crate::graph::{Reader, Slot, vectors};
use crate::query::BATCH_ROWS;
use crate::search::ledger::{Ledger, Number, View};

#[derive(Default, Serialize, Deserialize)]
pub struct Points {
    /// Zero until the first vector.
    pub(super) dimensions: usize,
    points: Vec<Point>,
    by_code: HashMap<u64, u32>,
    /// For each holding, the one before it of the same point.
    earlier: Vec<Option<Number>>,
    /// The holdings whose vectors are still to be fetched, or to be made by an embedding index.
    awaited: BTreeSet<(Slot, Number)>,
    pub(super) loose: Vec<u32>,
    /// The code of each loose point, end to end.
    pub(super) codes: Vec<i8>,
    #[serde(skip)]
    pub(super) graph: Option<Graph>,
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
    /// The cosine of each point's code.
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
    pub fn count(&self) -> usize {
        self.points.len()
    }

    pub fn awaited_count(&self) -> usize {
        self.awaited.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.points.capacity() * size_of::<Point>()
            + self.by_code.capacity() * size_of::<(u64, u32)>()
            + self.earlier.capacity() * size_of::<Option<Number>>()
            + self.awaited.len() * 2 * size_of::<(Slot, Number)>()
            + self.codes.len()
            + self.graph.as_ref().map_or(0, Graph::size_bytes)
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

    fn add(&mut self, holding: Number, code: Vec<i8>) -> Result<()> {
        if self.points.is_empty() {
            self.dimensions = code.len();
        } else if code.len() != self.dimensions {
            return Err(damaged("vectors of one name differ in their dimensions"));
        }
        let digest = vectors::digest(&Vec::from_iter(code.iter().map(|value| value.cast_unsigned())));
        let point = *self.by_code.entry(u128::from_be_bytes(digest) as u64).or_insert_with(|| {
            let point = self.points.len() as u32;
            self.points.push(Point { newest: None, code_length: code::length(&code) });
            self.loose.push(point);
            self.codes.extend(code);
            point
        });
        self.earlier[holding as usize] = self.points[point as usize].newest.replace(holding);
        Ok(())
    }

    fn holdings(&self, point: u32) -> impl Iterator<Item = Number> {
        std::iter::successors(self.points[point as usize].newest, |holding| self.earlier[*holding as usize])
    }

    pub(super) fn loose_code(&self, position: usize) -> &[i8] {
        &self.codes[position * self.dimensions..][..self.dimensions]
    }

    /// The nearest `count` points that may show. A walk finds about those.
    pub fn shortlist(&self, view: View<'_>, code: &[i8], count: usize) -> Result<Shortlist> {
        let shown = |point| self.holdings(point).filter(move |holding| view.length(*holding) > 0);
        let shows = |point| shown(point).next().is_some();
        let mut found = match (&self.graph, self.breadth) {
            (None, _) => Vec::new(),
            (Some(graph), Some(_)) => graph.walk(code, count, shows)?,
            (Some(graph), None) => graph.sweep(code, count)?,
        };
        let mut floor = found.get(count - 1).map(|(_, cosine)| *cosine);

        let length = code::length(code);
        for (position, point) in self.loose.iter().enumerate().filter(|(_, point)| shows(**point)) {
            let cosine = code::dot(code, self.loose_code(position))
                / (length * self.points[*point as usize].code_length);
            found.extend(floor.is_none_or(|floor| cosine >= floor).then_some((*point, cosine)));
        }
        if found.len() > count {
            let (_, next, _) =
                found.select_nth_unstable_by(count, |left: &Found, right| right.1.total_cmp(&left.1));
            floor = Some(floor.map_or(next.1, |floor| floor.max(next.1)));
            found.truncate(count);
        }
        // A point is both loose and linked for a moment.
        found.sort_unstable_by_key(|(point, _)| *point);
        found.dedup_by_key(|(point, _)| *point);

        let (mut candidates, mut widest) = (Vec::with_capacity(found.len()), 0f32);
        for &(point, cosine) in &found {
            let margin = code::margin(length, self.points[point as usize].code_length);
            widest = widest.max(margin);
            let slots = shown(point).map(|holding| view.ledger.holding(holding).slot);
            candidates.extend(slots.map(|slot| Candidate { slot, at_most: cosine + margin }));
        }
        candidates.sort_unstable_by(|left, right| right.at_most.total_cmp(&left.at_most));
        Ok(Shortlist {
            candidates,
            estimates: found.into_iter().map(|(_, cosine)| cosine).collect(),
            rest_at_most: floor.map(|floor| floor + widest),
            walked: self.breadth,
        })
    }

    /// Leaves no trace of erased records: a point that only they held gets a code of noise.
    pub fn purge(&mut self, ledger: &Ledger) -> Result<()> {
        self.awaited.retain(|(_, holding)| !ledger.is_erased(*holding));
        let is_erased = |point: &u32| self.holdings(*point).all(|holding| ledger.is_erased(holding));
        let erased: Vec<_> = self.by_code.values().copied().filter(is_erased).collect();
        for point in erased {
            let noise = (0..self.dimensions.div_ceil(16))
                .flat_map(|part| vectors::digest(format!("{point} {part}").as_bytes()));
            let noise: Vec<_> = noise.take(self.dimensions).map(|byte| (byte | 1).cast_signed()).collect();
            self.points[point as usize] = Point { newest: None, code_length: code::length(&noise) };
            match (self.loose.iter().position(|loose| *loose == point), &mut self.graph) {
                (Some(position), _) => {
                    self.codes[position * noise.len()..][..noise.len()].copy_from_slice(&noise)
                }
                (None, Some(graph)) => graph.replace(point, &noise)?,
                (None, None) => {}
            }
        }
        self.by_code.retain(|_, point| self.points[*point as usize].newest.is_some());
        Ok(())
    }

    pub fn save_graph(&self) -> Result<Vec<u8>> {
        self.graph.as_ref().map_or(Ok(Vec::new()), Graph::save)
    }

    pub fn load_graph(&mut self, saved: &[u8]) -> Result<()> {
        self.graph = (!saved.is_empty()).then(|| Graph::open(self.dimensions, saved)).transpose()?;
        Ok(())
    }
}
