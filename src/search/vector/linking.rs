//! Links loose points into the graph, and measures how broad a walk of it must be.
//!
//! No one breadth suits all data. So a random sample of the points is never linked: these *probes* are
//! searched for as a query would be, and the breadth is the least that finds nearly all of their nearest.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::{RwLock, RwLockWriteGuard};

use super::graph::{CORES, Graph};
use super::points::Points;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::search::loaded::Loaded;

/// The first loose points.
const PROBES: usize = 100;
/// Fewer points are compared more quickly one by one.
const LEAST_POINTS: usize = 4_096;
const LEAST_LINKED_AT_ONCE: usize = 128;
const LINKED_PER_CORE_AND_TURN: usize = 1_024;
/// Searches wait while this many are linked.
const LINKED_PER_CORE_AND_LOCK: usize = 64;
pub const MEASURED_NEAREST: usize = 10;
const WANTED_RECALL: f64 = 0.975;
pub const LEAST_BREADTH: usize = 48;
/// A sweep compares about this many points in the time that a walk takes for each unit of its breadth.
const SWEPT_PER_BREADTH: usize = 50;

impl Points {
    pub fn needs_linking(&self) -> bool {
        self.count() >= LEAST_POINTS && self.loose.len() >= PROBES + LEAST_LINKED_AT_ONCE
    }

    /// Makes room for the last loose points, and gives their positions. Each has its chance to become
    /// a probe instead.
    fn begin_turn(&mut self) -> Result<std::ops::Range<usize>> {
        let end = self.loose.len();
        let turn = end.saturating_sub(LINKED_PER_CORE_AND_TURN * *CORES).max(PROBES)..end;
        let mut graph = self.graph.take().map_or_else(|| Graph::open(self.dimensions, &[]), Ok)?;
        let (room, linked) = (graph.make_room(turn.len()), graph.count());
        self.graph = Some(graph);
        for (seen, position) in (PROBES + linked + 1..).zip(turn.clone()) {
            let probe = foldhash::quality::FixedState::default().hash_one(seen) as usize % seen;
            if probe < PROBES {
                self.loose.swap(probe, position);
                let (early, late) = self.codes.split_at_mut(position * self.dimensions);
                early[probe * self.dimensions..][..self.dimensions]
                    .swap_with_slice(&mut late[..self.dimensions]);
            }
        }
        room.map(|()| turn)
    }
}

/// Links some points, if enough are loose. Only one thread may do this, and searches take turns with it.
pub fn link(loaded: &RwLock<Loaded>, stop: &Interrupt) -> Result<bool> {
    if !loaded.read().points.needs_linking() {
        return Ok(false);
    }
    let turn = loaded.write().points.begin_turn()?;
    let at_once = LINKED_PER_CORE_AND_LOCK * *CORES;
    for first in turn.clone().step_by(at_once) {
        // The library counts a point before it has stored it, so a search beside an addition can crash.
        let exclusive = loaded.write();
        add_all(&exclusive.points, first..turn.end.min(first + at_once))?;
        RwLockWriteGuard::unlock_fair(exclusive);
    }

    let (linked, is_due) = {
        let points = &mut loaded.write().points;
        points.loose.drain(turn.clone());
        points.codes.drain(turn.start * points.dimensions..turn.end * points.dimensions);
        points.codes.shrink_to(2 * points.codes.len());
        let linked = graph(points)?.count();
        let growth = if points.needs_linking() { 3.0 } else { 1.2 };
        (linked, linked as f64 >= growth * points.measured_at as f64)
    };
    if is_due {
        let breadth = measure(loaded, linked, stop)?;
        let points = &mut loaded.write().points;
        (points.breadth, points.measured_at) = (breadth, linked);
    }
    Ok(true)
}

fn add_all(points: &Points, positions: std::ops::Range<usize>) -> Result<()> {
    let next = AtomicUsize::new(positions.start);
    let work = || -> Result<()> {
        while let position = next.fetch_add(1, Ordering::Relaxed)
            && position < positions.end
        {
            graph(points)?.add(points.loose[position], points.loose_code(position))?;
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

fn graph(points: &Points) -> Result<&Graph> {
    points.graph.as_ref().ok_or_else(|| Error::internal("there is no graph to link into"))
}

fn measure(loaded: &RwLock<Loaded>, linked: usize, stop: &Interrupt) -> Result<Option<usize>> {
    let search = |probe: usize, breadth: Option<usize>| {
        stop.check()?;
        let points = &loaded.read().points;
        match breadth {
            Some(breadth) => graph(points)?.walk(points.loose_code(probe), breadth, |_| true),
            None => graph(points)?.sweep(points.loose_code(probe), MEASURED_NEAREST),
        }
    };
    let last_wanted = |probe| Ok(search(probe, None)?.last().map_or(0.0, |(_, cosine)| *cosine));
    let last_wanted = (0..PROBES).map(last_wanted).collect::<Result<Vec<_>>>()?;
    let mut breadth = LEAST_BREADTH;
    while breadth * SWEPT_PER_BREADTH < linked {
        let mut found = 0;
        for (probe, last_wanted) in last_wanted.iter().enumerate() {
            let nearest = search(probe, Some(breadth))?;
            found +=
                nearest.iter().take(MEASURED_NEAREST).filter(|(_, cosine)| cosine >= last_wanted).count();
        }
        if found as f64 >= WANTED_RECALL * (PROBES * MEASURED_NEAREST) as f64 {
            return Ok(Some(breadth));
        }
        breadth += breadth / 4;
    }
    Ok(None)
}
