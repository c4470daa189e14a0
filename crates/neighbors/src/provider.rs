//! The traits through which DiskANN reads and writes one level of the [`Nodes`].
//!
//! The library has the algorithms and leaves the storage to its user. So a step of a walk can ask memory
//! for the codes that it is about to compare, and not wait for each in turn.

use diskann::ANNResult;
use diskann::error::Infallible;
use diskann::graph::glue::{
    HybridPredicate, InsertStrategy, PruneAccessor, PruneStrategy, SearchAccessor, SearchStrategy,
};
use diskann::graph::{AdjacencyList, workingset};
use diskann::provider::{
    DataProvider, ExecutionContext, HasId, NeighborAccessor, NeighborAccessorMut, NoopGuard, SetElement,
};
use diskann_vector::distance::Distance;
use prefetch_index::prefetch_index;
use smallvec::SmallVec;

use crate::nodes::{Level, Nodes};

/// A processor drops the requests that it has no room for, so whole codes are asked for only this far ahead.
const PREFETCHED_BYTES: usize = 1_536;

#[inline]
fn prefetch<T>(values: &[T]) {
    (0..values.len()).step_by(64 / size_of::<T>()).for_each(|index| prefetch_index(values, index));
}

#[derive(Clone)]
pub struct OnLevel(pub usize);

impl ExecutionContext for OnLevel {}

/// The code that is sought, and the points to begin at.
pub type Target<'a> = (&'a [i8], &'a [u32]);

impl DataProvider for Nodes {
    type Context = OnLevel;
    type InternalId = u32;
    type ExternalId = u32;
    type Error = Infallible;
    type Guard = NoopGuard<u32>;

    fn to_internal_id(&self, _: &OnLevel, point: &u32) -> Result<u32, Infallible> {
        Ok(*point)
    }

    fn to_external_id(&self, _: &OnLevel, point: u32) -> Result<u32, Infallible> {
        Ok(point)
    }
}

/// A point has its code before it is linked.
impl SetElement<Target<'_>> for Nodes {
    type SetError = Infallible;

    async fn set_element(&self, _: &OnLevel, point: &u32, _: Target<'_>) -> Result<Self::Guard, Infallible> {
        Ok(NoopGuard::new(*point))
    }
}

pub struct InMemory;

impl<'a> SearchStrategy<'a, Nodes, Target<'a>> for InMemory {
    type SearchAccessor = Walk<'a>;
    type SearchAccessorError = Infallible;

    fn search_accessor(
        &self,
        nodes: &'a Nodes,
        level: &OnLevel,
        (target, starts): Target<'a>,
    ) -> Result<Walk<'a>, Infallible> {
        Ok(Walk { nodes, level: nodes.level(level.0), target, starts, distance: nodes.distance() })
    }
}

impl<'a> InsertStrategy<'a, Nodes, Target<'a>> for InMemory {
    type SearchAccessor = Walk<'a>;
    type SearchAccessorError = Infallible;
    type PruneStrategy = Self;

    fn insert_search_accessor(
        &self,
        nodes: &'a Nodes,
        context: &'a OnLevel,
        target: Target<'a>,
    ) -> Result<Walk<'a>, Infallible> {
        Self.search_accessor(nodes, context, target)
    }

    fn prune_strategy(&self) -> Self {
        Self
    }
}

impl PruneStrategy<Nodes> for InMemory {
    type PruneAccessor<'a> = Linker<'a>;
    type PruneAccessorError = Infallible;

    fn prune_accessor<'a>(
        &self,
        nodes: &'a Nodes,
        level: &OnLevel,
        _: usize,
    ) -> Result<Linker<'a>, Infallible> {
        Ok(Linker { nodes, level: nodes.level(level.0) })
    }
}

pub struct Walk<'a> {
    nodes: &'a Nodes,
    level: Level<'a>,
    target: &'a [i8],
    starts: &'a [u32],
    distance: Distance<i8, i8>,
}

impl Walk<'_> {
    #[inline]
    fn compare(&self, points: &[u32], mut each: impl FnMut(u32, f32)) {
        let codes = points.iter().map(|point| self.nodes.code(*point));
        codes.clone().for_each(|code| prefetch_index(code, 0));
        let mut later = codes.clone();
        later.by_ref().take(PREFETCHED_BYTES.div_ceil(self.nodes.dimensions)).for_each(prefetch);
        for (point, code) in points.iter().zip(codes) {
            later.next().into_iter().for_each(prefetch);
            each(*point, self.distance.call(self.target, code));
        }
    }
}

impl HasId for Walk<'_> {
    type Id = u32;
}

impl SearchAccessor for Walk<'_> {
    async fn starting_points(&self) -> ANNResult<Vec<u32>> {
        Ok(self.starts.to_vec())
    }

    /// The library widens a walk by this many, to make up for starts that are no data. Ours are.
    async fn num_starting_points(&self) -> ANNResult<usize> {
        Ok(0)
    }

    async fn start_point_distances<F: FnMut(u32, f32) + Send>(&mut self, each: F) -> ANNResult<()> {
        self.compare(self.starts, each);
        Ok(())
    }

    async fn expand_beam<I, P, F>(&mut self, points: I, mut is_new: P, each: F) -> ANNResult<()>
    where
        I: Iterator<Item = u32> + Send,
        P: HybridPredicate<u32> + Send + Sync,
        F: FnMut(u32, f32) + Send,
    {
        let points: SmallVec<[u32; 8]> = points.collect();
        points.iter().for_each(|point| prefetch(self.level.places(*point)));
        let mut new = SmallVec::<[u32; 128]>::new();
        for point in points {
            new.extend(self.level.links(point).filter(|link| is_new.eval_mut(link)));
        }
        self.compare(&new, each);
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Linker<'a> {
    nodes: &'a Nodes,
    level: Level<'a>,
}

impl HasId for Linker<'_> {
    type Id = u32;
}

impl PruneAccessor for Linker<'_> {
    type Neighbors<'a>
        = Self
    where
        Self: 'a;
    type ElementRef<'a> = &'a [i8];
    type View<'a>
        = Self
    where
        Self: 'a;
    type Distance<'a>
        = Distance<i8, i8>
    where
        Self: 'a;

    fn neighbors(&mut self) -> Self {
        *self
    }

    async fn fill<I>(&mut self, points: I) -> ANNResult<(Self, Distance<i8, i8>)>
    where
        I: ExactSizeIterator<Item = u32> + Clone + Send + Sync,
    {
        points.for_each(|point| prefetch(self.nodes.code(point)));
        Ok((*self, self.nodes.distance()))
    }
}

impl workingset::View<u32> for Linker<'_> {
    type ElementRef<'a> = &'a [i8];
    type Element<'a>
        = &'a [i8]
    where
        Self: 'a;

    fn get(&self, point: u32) -> Option<&[i8]> {
        Some(self.nodes.code(point))
    }
}

impl NeighborAccessor for Linker<'_> {
    async fn get_neighbors(&mut self, point: u32, links: &mut AdjacencyList<u32>) -> ANNResult<()> {
        links.clear();
        self.level.links(point).for_each(|link| _ = links.push(link));
        Ok(())
    }
}

impl NeighborAccessorMut for Linker<'_> {
    async fn set_neighbors(&mut self, point: u32, links: &[u32]) -> ANNResult<()> {
        self.level.set_links(point, links);
        Ok(())
    }

    async fn append_vector(&mut self, point: u32, links: &[u32]) -> ANNResult<()> {
        self.level.add_links(point, links);
        Ok(())
    }
}
