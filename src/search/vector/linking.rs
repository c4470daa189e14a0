//! Links loose points into the graph, and measures how broad a walk of it must be.
//!
//! No one breadth suits all data. So a random sample of the points is never linked: these *probes* are
//! searched for as a query would be, and the breadth is the least that finds nearly all of their nearest.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::RwLock;
use telha_neighbors::{Found, keep_nearest};

use super::points::{LEAST_POINTS, Points, is_worth_walking};
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::search::loaded::Loaded;

/// The first loose points.
const PROBES: usize = 200;
const LEAST_LINKED_AT_ONCE: usize = 128;
const LINKED_PER_CORE_AND_TURN: usize = 1_024;
pub const MEASURED_NEAREST: usize = 10;
const WANTED_RECALL: f64 = 0.97;
pub const LEAST_BREADTH: usize = 48;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

impl Points {
    pub fn needs_linking(&self) -> bool {
        self.count() >= LEAST_POINTS && self.loose.len() >= PROBES + LEAST_LINKED_AT_ONCE
    }

    /// Gives the positions of the last loose points. Each has its chance to become a probe instead.
    fn begin_turn(&mut self) -> std::ops::Range<usize> {
        let end = self.loose.len();
        let turn = end.saturating_sub(LINKED_PER_CORE_AND_TURN * *CORES).max(PROBES)..end;
        for (seen, position) in (PROBES + self.linked_count() + 1..).zip(turn.clone()) {
            let probe = foldhash::quality::FixedState::default().hash_one(seen) as usize % seen;
            if probe < PROBES {
                self.loose.swap(probe, position);
            }
        }
        self.graph.nodes_mut().prepare(&mut self.loose[turn.clone()]);
        turn
    }
}

/// Links some points, if enough are loose. Only one thread may do this. Searches go on meanwhile.
pub fn link(loaded: &RwLock<Loaded>, stop: &Interrupt) -> Result<bool> {
    if !loaded.read().points.needs_linking() {
        return Ok(false);
    }
    let turn = loaded.write().points.begin_turn();
    link_all(loaded, turn.clone())?;

    let (linked, is_due) = {
        let points = &mut loaded.write().points;
        points.loose.drain(turn);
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
        let helpers: Vec<_> = (1..*CORES).map(|_| threads.spawn(work)).collect();
        let joined = |helper: thread::ScopedJoinHandle<'_, _>| {
            helper.join().unwrap_or_else(|panic| Err(Error::panicked(&*panic)))
        };
        work().and(helpers.into_iter().map(joined).fold(Ok(()), Result::and))
    })
}

fn measure(loaded: &RwLock<Loaded>, linked: usize, stop: &Interrupt) -> Result<Option<usize>> {
    let nearest = |probe: usize, breadth: Option<usize>| -> Result<Vec<Found>> {
        stop.check()?;
        let Points { graph, loose, .. } = &loaded.read().points;
        let (nodes, code) = (graph.nodes(), graph.nodes().code(loose[probe]));
        let mut found = match breadth {
            Some(breadth) => graph.walk(code, breadth).map_err(Error::internal)?,
            None => graph.compare(code, nodes.linked()).collect(),
        };
        keep_nearest(&mut found, MEASURED_NEAREST);
        Ok(found)
    };
    let last_wanted = |probe| Ok(nearest(probe, None)?.iter().fold(1f32, |last, found| last.min(found.1)));
    let last_wanted = (0..PROBES).map(last_wanted).collect::<Result<Vec<_>>>()?;
    let mut breadth = LEAST_BREADTH;
    while is_worth_walking(breadth, linked) {
        let mut found = 0;
        for (probe, last_wanted) in last_wanted.iter().enumerate() {
            found +=
                nearest(probe, Some(breadth))?.iter().filter(|(_, cosine)| cosine >= last_wanted).count();
        }
        if found as f64 >= WANTED_RECALL * (PROBES * MEASURED_NEAREST) as f64 {
            return Ok(Some(breadth));
        }
        breadth += breadth / 8;
    }
    Ok(None)
}
