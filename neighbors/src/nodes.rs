//! The memory of the graph, and the traits through which DiskANN reads and writes it.
//!
//! The library has the algorithms and leaves the storage to its user. So a step of a walk can ask memory
//! for all the codes that it is about to compare, and not wait for each in turn.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use diskann::ANNResult;
use diskann::error::Infallible;
use diskann::graph::glue::{
    HybridPredicate, InsertStrategy, PruneAccessor, PruneStrategy, SearchAccessor, SearchStrategy,
};
use diskann::graph::{AdjacencyList, workingset};
use diskann::provider::{
    DataProvider, DefaultContext, HasId, NeighborAccessor, NeighborAccessorMut, NoopGuard, SetElement,
};
use diskann_vector::distance::{Distance, Metric};
use prefetch_index::prefetch_index;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Three cache lines.
pub const MOST_LINKS: usize = 48;
const NO_LINK: u32 = u32::MAX;

#[inline]
fn prefetch<T>(values: &[T]) {
    (0..values.len()).step_by(64 / size_of::<T>()).for_each(|index| prefetch_index(values, index));
}

#[derive(Default, Serialize, Deserialize)]
pub struct Nodes {
    pub dimensions: usize,
    /// The code of each point, end to end.
    #[serde(with = "serde_bytes")]
    codes: Vec<u8>,
    /// [`MOST_LINKS`] for each point. Threads that link at once can lose or repeat a link, as the library allows.
    links: Vec<AtomicU32>,
    /// Where walks begin.
    pub starts: Vec<u32>,
}

impl Nodes {
    fn count(&self) -> usize {
        self.codes.len().checked_div(self.dimensions).unwrap_or(0)
    }

    pub fn size_bytes(&self) -> usize {
        self.codes.len() + size_of_val(&self.links[..])
    }

    pub fn make_room_for_links(&mut self) {
        self.links.resize_with(self.count() * MOST_LINKS, || AtomicU32::new(NO_LINK));
    }

    #[inline]
    pub fn code(&self, point: u32) -> &[i8] {
        bytemuck::cast_slice(&self.codes[point as usize * self.dimensions..][..self.dimensions])
    }

    pub fn code_mut(&mut self, point: u32) -> &mut [i8] {
        bytemuck::cast_slice_mut(&mut self.codes[point as usize * self.dimensions..][..self.dimensions])
    }

    pub fn push(&mut self, code: &[i8]) {
        self.codes.extend_from_slice(bytemuck::cast_slice(code));
    }

    pub fn linked(&self) -> impl Iterator<Item = u32> {
        (0..(self.links.len() / MOST_LINKS) as u32).filter(|point| self.links(*point).next().is_some())
    }

    /// One less the cosine.
    pub(crate) fn distance(&self) -> Distance<i8, i8> {
        Distance::new(Metric::Cosine, Some(self.dimensions))
    }

    #[inline]
    fn link_places(&self, point: u32) -> &[AtomicU32] {
        &self.links[point as usize * MOST_LINKS..][..MOST_LINKS]
    }

    #[inline]
    fn links(&self, point: u32) -> impl Iterator<Item = u32> {
        self.link_places(point).iter().map(|link| link.load(Relaxed)).take_while(|link| *link != NO_LINK)
    }
}

impl DataProvider for Nodes {
    type Context = DefaultContext;
    type InternalId = u32;
    type ExternalId = u32;
    type Error = Infallible;
    type Guard = NoopGuard<u32>;

    fn to_internal_id(&self, _: &DefaultContext, point: &u32) -> Result<u32, Infallible> {
        Ok(*point)
    }

    fn to_external_id(&self, _: &DefaultContext, point: u32) -> Result<u32, Infallible> {
        Ok(point)
    }
}

/// A point has its code before it is linked.
impl SetElement<&[i8]> for Nodes {
    type SetError = Infallible;

    async fn set_element(
        &self,
        _: &DefaultContext,
        point: &u32,
        _: &[i8],
    ) -> Result<Self::Guard, Infallible> {
        Ok(NoopGuard::new(*point))
    }
}

pub struct InMemory;

impl<'a> SearchStrategy<'a, Nodes, &'a [i8]> for InMemory {
    type SearchAccessor = Walk<'a>;
    type SearchAccessorError = Infallible;

    fn search_accessor(
        &self,
        nodes: &'a Nodes,
        _: &DefaultContext,
        target: &'a [i8],
    ) -> Result<Walk<'a>, Infallible> {
        Ok(Walk { nodes, target, distance: nodes.distance() })
    }
}

impl<'a> InsertStrategy<'a, Nodes, &'a [i8]> for InMemory {
    type SearchAccessor = Walk<'a>;
    type SearchAccessorError = Infallible;
    type PruneStrategy = Self;

    fn insert_search_accessor(
        &self,
        nodes: &'a Nodes,
        context: &'a DefaultContext,
        target: &'a [i8],
    ) -> Result<Walk<'a>, Infallible> {
        Self.search_accessor(nodes, context, target)
    }

    fn prune_strategy(&self) -> Self {
        Self
    }
}

impl PruneStrategy<Nodes> for InMemory {
    type PruneAccessor<'a> = &'a Nodes;
    type PruneAccessorError = Infallible;

    fn prune_accessor<'a>(
        &self,
        nodes: &'a Nodes,
        _: &DefaultContext,
        _: usize,
    ) -> Result<&'a Nodes, Infallible> {
        Ok(nodes)
    }
}

pub struct Walk<'a> {
    nodes: &'a Nodes,
    target: &'a [i8],
    distance: Distance<i8, i8>,
}

impl Walk<'_> {
    #[inline]
    fn compare(&self, points: &[u32], mut each: impl FnMut(u32, f32)) {
        points.iter().for_each(|point| prefetch(self.nodes.code(*point)));
        points
            .iter()
            .for_each(|point| each(*point, self.distance.call(self.target, self.nodes.code(*point))));
    }
}

impl HasId for Walk<'_> {
    type Id = u32;
}

impl SearchAccessor for Walk<'_> {
    async fn starting_points(&self) -> ANNResult<Vec<u32>> {
        Ok(self.nodes.starts.clone())
    }

    /// The library widens a walk by this many, to make up for starts that are no data. Ours are.
    async fn num_starting_points(&self) -> ANNResult<usize> {
        Ok(0)
    }

    async fn start_point_distances<F: FnMut(u32, f32) + Send>(&mut self, each: F) -> ANNResult<()> {
        self.compare(&self.nodes.starts, each);
        Ok(())
    }

    async fn expand_beam<I, P, F>(&mut self, points: I, mut is_new: P, each: F) -> ANNResult<()>
    where
        I: Iterator<Item = u32> + Send,
        P: HybridPredicate<u32> + Send + Sync,
        F: FnMut(u32, f32) + Send,
    {
        let points: SmallVec<[u32; 8]> = points.collect();
        points.iter().for_each(|point| prefetch(self.nodes.link_places(*point)));
        let mut new = SmallVec::<[u32; 128]>::new();
        for point in points {
            new.extend(self.nodes.links(point).filter(|link| is_new.eval_mut(link)));
        }
        self.compare(&new, each);
        Ok(())
    }
}

impl HasId for Nodes {
    type Id = u32;
}

impl PruneAccessor for &Nodes {
    type Neighbors<'a>
        = &'a Nodes
    where
        Self: 'a;
    type ElementRef<'a> = &'a [i8];
    type View<'a>
        = &'a Nodes
    where
        Self: 'a;
    type Distance<'a>
        = Distance<i8, i8>
    where
        Self: 'a;

    fn neighbors(&mut self) -> &Nodes {
        self
    }

    async fn fill<I>(&mut self, points: I) -> ANNResult<(&Nodes, Distance<i8, i8>)>
    where
        I: ExactSizeIterator<Item = u32> + Clone + Send + Sync,
    {
        points.for_each(|point| prefetch(self.code(point)));
        Ok((self, self.distance()))
    }
}

impl workingset::View<u32> for &Nodes {
    type ElementRef<'a> = &'a [i8];
    type Element<'a>
        = &'a [i8]
    where
        Self: 'a;

    fn get(&self, point: u32) -> Option<&[i8]> {
        Some(self.code(point))
    }
}

impl NeighborAccessor for &Nodes {
    async fn get_neighbors(&mut self, point: u32, links: &mut AdjacencyList<u32>) -> ANNResult<()> {
        links.clear();
        self.links(point).for_each(|link| _ = links.push(link));
        Ok(())
    }
}

impl NeighborAccessorMut for &Nodes {
    async fn set_neighbors(&mut self, point: u32, links: &[u32]) -> ANNResult<()> {
        for (place, link) in
            self.link_places(point).iter().zip(links.iter().chain(std::iter::repeat(&NO_LINK)))
        {
            place.store(*link, Relaxed);
        }
        Ok(())
    }

    async fn append_vector(&mut self, point: u32, links: &[u32]) -> ANNResult<()> {
        let free = self.link_places(point).iter().skip(self.links(point).count());
        free.zip(links).for_each(|(place, link)| place.store(*link, Relaxed));
        Ok(())
    }
}
