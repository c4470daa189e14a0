//! Adds new points to the graph of near neighbours, and tunes the *breadth* of its searches: how many candidates a
//! walk of the graph keeps.
//!
//! No one breadth suits all data. So a random sample of the points is kept out of the graph. These *probes* are
//! searched for as a query would be, and the breadth is the least that finds nearly all of their true nearest.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::RwLock;
use telha_neighbors::{Found, keep_nearest};

use super::points::{LEAST_POINTS, PROBES, Points, is_worth_walking};
use crate::cores;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::search::loaded::Loaded;

const LEAST_LINKED_AT_ONCE: usize = 128;
const LINKED_PER_CORE_AND_BATCH: usize = 1_024;
pub const MEASURED_NEAREST: usize = 10;
const WANTED_RECALL: f64 = 0.97;
pub const LEAST_BREADTH: usize = 48;

impl Points {
    pub fn needs_linking(&self) -> bool {
        self.count() >= LEAST_POINTS && self.loose.len() >= PROBES + LEAST_LINKED_AT_ONCE
    }

    /// A point that an erasure made loose again keeps some links, which would lead straight to its nearest.
    fn probes(&self) -> Vec<u32> {
        self.loose
            .iter()
            .copied()
            .take(PROBES)
            .filter(|point| !self.graph.nodes().is_linked(*point))
            .collect()
    }

    /// Gives the positions of the last loose points. Each that is new to the graph may become a probe instead.
    fn begin_batch(&mut self) -> std::ops::Range<usize> {
        let end = self.loose.len();
        let batch = end.saturating_sub(LINKED_PER_CORE_AND_BATCH * cores::count()).max(PROBES)..end;
        for (seen, position) in (PROBES + self.linked_count() + 1..).zip(batch.clone()) {
            let probe = foldhash::quality::FixedState::default().hash_one(seen) as usize % seen;
            if probe < PROBES && !self.graph.nodes().is_linked(self.loose[position]) {
                self.loose.swap(probe, position);
            }
        }
        self.graph.nodes_mut().prepare(&mut self.loose[batch.clone()]);
        batch
    }
}

/// Links some points, if enough are loose. Only one thread may do this. Searches go on meanwhile.
pub fn link(loaded: &RwLock<Loaded>, stop: &Interrupt) -> Result<bool> {
    if !loaded.read().points.needs_linking() {
        return Ok(false);
    }
    let batch = loaded.write().points.begin_batch();
    link_all(loaded, batch.clone())?;

    let (linked, is_due) = {
        let points = &mut loaded.write().points;
        points.loose.drain(batch);
        points.loose.shrink_to(2 * points.loose.len());
        let growth = if points.needs_linking() { 3.0 } else { 1.2 };
        (points.linked_count(), points.linked_count() as f64 >= growth * points.measured_at as f64)
    };
    if is_due {
        let breadth = measure(loaded, linked, stop)?;
        let points = &mut loaded.write().points;
        (points.breadth, points.measured_at) = (breadth, linked);
    }
    Ok(true)
}

fn link_all(loaded: &RwLock<Loaded>, positions: std::ops::Range<usize>) -> Result<()> {
    let next = AtomicUsize::new(positions.start);
    let work = || -> Result<()> {
        while let position = next.fetch_add(1, Ordering::Relaxed)
            && position < positions.end
        {
            // Taken for each point, so that a query that must take in new writes does not wait long.
            let points = &loaded.read().points;
            points.graph.link(points.loose[position]).map_err(Error::internal)?;
        }
        Ok(())
    };
    thread::scope(|threads| {
        let helpers: Vec<_> = (1..cores::count()).map(|_| threads.spawn(work)).collect();
        let joined = |helper: thread::ScopedJoinHandle<'_, _>| {
            helper.join().unwrap_or_else(|panic| Err(Error::panicked(&*panic)))
        };
        work().and(helpers.into_iter().map(joined).fold(Ok(()), Result::and))
    })
}

fn measure(loaded: &RwLock<Loaded>, linked: usize, stop: &Interrupt) -> Result<Option<usize>> {
    let probes = loaded.read().points.probes();
    let nearest = |probe: u32, breadth: Option<usize>| -> Result<Vec<Found>> {
        stop.check()?;
        let graph = &loaded.read().points.graph;
        let (nodes, code) = (graph.nodes(), graph.nodes().code(probe));
        let mut found = match breadth {
            Some(breadth) => graph.walk(code, breadth).map_err(Error::internal)?,
            None => graph.compare(code, nodes.linked()).collect(),
        };
        // A point that lost all its own links may still be linked to.
        found.retain(|(point, _)| *point != probe);
        keep_nearest(&mut found, MEASURED_NEAREST);
        Ok(found)
    };
    let last_wanted = |probe| Ok(nearest(probe, None)?.iter().fold(1f32, |last, found| last.min(found.1)));
    let last_wanted = probes.iter().copied().map(last_wanted).collect::<Result<Vec<_>>>()?;
    let mut breadth = LEAST_BREADTH;
    while !probes.is_empty() && is_worth_walking(breadth, linked) {
        let mut found = 0;
        for (probe, last_wanted) in probes.iter().copied().zip(&last_wanted) {
            found +=
                nearest(probe, Some(breadth))?.iter().filter(|(_, cosine)| cosine >= last_wanted).count();
        }
        if found as f64 >= WANTED_RECALL * (probes.len() * MEASURED_NEAREST) as f64 {
            return Ok(Some(breadth));
        }
        breadth += breadth / 8;
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Slot;

    #[test]
    fn no_probe_is_in_the_graph_after_an_erasure() {
        let (mut random, loaded) = (fastrand::Rng::with_seed(1), RwLock::<Loaded>::default());
        for holding in 0..4_300 {
            let points = &mut loaded.write().points;
            points.await_vector(Slot(holding.into()), holding);
            points.add(holding, Vec::from_iter((0..8).map(|_| random.i8(..)))).unwrap();
        }
        let link_loose = || while link(&loaded, &Interrupt::default()).unwrap() {};
        link_loose();
        let (never_linked, linked) = {
            let points = &loaded.read().points;
            (points.loose.clone(), Vec::from_iter(points.graph.nodes().linked()))
        };
        assert_eq!(loaded.read().points.probes(), never_linked[..PROBES]);

        loaded.write().points.remove(&[&never_linked[..10], &linked[1_000..1_020]].concat());
        assert!(loaded.read().points.needs_linking());
        link_loose();
        let probes = loaded.read().points.probes();
        assert!(probes.len() >= PROBES - 10, "{} are left", probes.len());
        assert!(probes.iter().all(|probe| never_linked[10..].contains(probe)));
    }
}
