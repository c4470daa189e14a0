//! Approximate nearest-neighbour search, with DiskANN. Each point has a *code*: its vector, with a byte for each
//! dimension. Points are linked to their near neighbours, and a search walks those links towards its target.
//!
//! The library is generic, so it is compiled where it is used. A crate of its own lets that be optimized in every build.

mod nodes;
mod provider;

use std::num::NonZero;

use diskann::graph::DiskANNIndex;
use diskann::graph::config::{Builder, MaxDegree, PruneKind};
use diskann::graph::glue::CopyIds;
use diskann::graph::search::Knn;
use diskann::neighbor::Neighbor;
use futures_util::FutureExt;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use diskann::{ANNError, ANNResult};

pub use self::nodes::Nodes;
use self::nodes::{LEVELS, MOST_LINKS, height};
use self::provider::{InMemory, OnLevel, Target};

const LINKS_AFTER_PRUNING: usize = 32;
const BREADTH_WHEN_LINKING: usize = 48;
/// The upper levels only have to lead to the right cluster.
const NARROWING_ABOVE_GROUND: usize = 6;
/// Above one, it keeps some long links, which join clusters.
const PRUNING_ALPHA: f32 = 1.1;
/// A walk follows the links of this many points at once, to wait for more memory at the same time.
const POINTS_PER_STEP: usize = 2;

/// A point's number, and its cosine with what was sought.
pub type Found = (u32, f32);

pub struct Graph(DiskANNIndex<Nodes>);

impl Graph {
    fn over(nodes: Nodes) -> Self {
        let (most_links, pruning) = (MaxDegree::Value(MOST_LINKS), PruneKind::TriangleInequality);
        let mut settings = Builder::new(LINKS_AFTER_PRUNING, most_links, BREADTH_WHEN_LINKING, pruning);
        settings.alpha(PRUNING_ALPHA);
        let settings = settings.build().expect("the constants suit each other");
        // With no pool of scratch space, an idle index holds none.
        Self(DiskANNIndex::new(settings, nodes, None::<NonZero<usize>>))
    }

    pub fn nodes(&self) -> &Nodes {
        &self.0.data_provider
    }

    pub fn nodes_mut(&mut self) -> &mut Nodes {
        &mut self.0.data_provider
    }

    /// Gives a [prepared](Nodes::prepare) point its links, in place of any that it had. Others may link and
    /// walk meanwhile.
    pub fn link(&self, point: u32) -> ANNResult<()> {
        let code = self.nodes().code(point);
        for (level, starts) in
            self.descend(code, BREADTH_WHEN_LINKING)?.iter().enumerate().take(height(point) + 1)
        {
            at_once(self.0.insert(&InMemory, &OnLevel(level), &point, (code, starts)))?;
        }
        Ok(())
    }

    /// About the nearest `count` of the linked points.
    pub fn walk(&self, code: &[i8], count: usize) -> ANNResult<Vec<Found>> {
        self.walk_level(0, (code, &self.descend(code, count)?[0]), count)
    }

    /// Where a walk of this breadth begins on each level: at the nearest points of the level above.
    fn descend(&self, code: &[i8], breadth: usize) -> ANNResult<[Vec<u32>; LEVELS]> {
        let own_starts = self.nodes().starts();
        let mut starts = own_starts.map(Vec::from_iter);
        for level in (1..LEVELS).rev() {
            let found =
                self.walk_level(level, (code, &starts[level]), breadth.div_ceil(NARROWING_ABOVE_GROUND))?;
            let own_start = own_starts[level - 1];
            starts[level - 1]
                .extend(found.iter().map(|(point, _)| *point).filter(|point| Some(*point) != own_start));
        }
        Ok(starts)
    }

    fn walk_level(&self, level: usize, target: Target<'_>, count: usize) -> ANNResult<Vec<Found>> {
        let breadth = Knn::new(count, Some(POINTS_PER_STEP)).map_err(ANNError::new)?;
        let mut found = Vec::<Neighbor<u32>>::with_capacity(count);
        at_once(self.0.search_with(breadth, &InMemory, CopyIds, &OnLevel(level), target, &mut found))?;
        Ok(found.iter().map(|neighbor| (*neighbor.id(), 1.0 - neighbor.distance())).collect())
    }

    /// Compares each of `points`.
    pub fn compare(&self, code: &[i8], points: impl Iterator<Item = u32>) -> impl Iterator<Item = Found> {
        let (nodes, distance) = (self.nodes(), self.nodes().distance());
        points.map(move |point| (point, 1.0 - distance.call(code, nodes.code(point))))
    }
}

/// The library is asynchronous for the sake of disks. Over memory it never waits.
fn at_once<T>(work: impl Future<Output = ANNResult<T>>) -> ANNResult<T> {
    work.now_or_never().ok_or_else(|| ANNError::message("the graph had to wait"))?
}

/// Keeps the nearest `count`, in no order. Gives the cosine of the nearest that it drops.
pub fn keep_nearest(found: &mut Vec<Found>, count: usize) -> Option<f32> {
    let dropped = (found.len() > count)
        .then(|| found.select_nth_unstable_by(count, |left, right| right.1.total_cmp(&left.1)).1.1);
    found.truncate(count);
    dropped
}

impl Default for Graph {
    fn default() -> Self {
        Self::over(Nodes::default())
    }
}

impl Serialize for Graph {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.nodes().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Graph {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Nodes::deserialize(deserializer).map(Self::over)
    }
}
