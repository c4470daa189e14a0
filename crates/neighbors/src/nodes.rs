//! The memory of the graph: each point's code, and its links on each level that it belongs to.
//!
//! Every point is on the ground level, and one in sixteen of each level is on the next too. A tight cluster
//! uses up its links among itself, so only the sparser levels join it to others.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use diskann_vector::distance::{Distance, Metric};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub const LEVELS: usize = 5;
const BITS_PER_LEVEL: usize = 4;
/// Three cache lines.
pub const MOST_LINKS: usize = 48;
const NO_LINK: u32 = u32::MAX;

/// The highest level that a point belongs to. Of sixteen neighbouring numbers on a level, exactly one goes higher.
pub fn height(point: u32) -> usize {
    let rises_from = |level: &usize| {
        let (number, mask) = (point >> (level * BITS_PER_LEVEL), (1 << BITS_PER_LEVEL) - 1);
        // This is saved with the links, so it cannot be a library's hash, which may change.
        let chosen =
            (number >> BITS_PER_LEVEL).wrapping_add(1).wrapping_mul(0x9E37_79B9) >> (32 - BITS_PER_LEVEL);
        number & mask == chosen
    };
    (0..LEVELS - 1).take_while(rises_from).count()
}

#[derive(Default, Serialize, Deserialize)]
pub struct Nodes {
    pub dimensions: usize,
    /// The code of each point, end to end.
    #[serde(with = "serde_bytes")]
    codes: Vec<u8>,
    levels: [StoredLevel; LEVELS],
}

#[derive(Default, Serialize, Deserialize)]
struct StoredLevel {
    /// Saved by position, and indexes that are already saved have a number here.
    _reserved: u8,
    /// [`MOST_LINKS`] for each point. Threads that link at once can lose or repeat a link, as the library allows.
    links: Vec<AtomicU32>,
    /// The first point that was linked here.
    start: Option<u32>,
}

/// The links of one level.
#[derive(Clone, Copy)]
pub(crate) struct Level<'a> {
    number: usize,
    links: &'a [AtomicU32],
}

impl Nodes {
    fn count(&self) -> usize {
        self.codes.len().checked_div(self.dimensions).unwrap_or(0)
    }

    pub fn size_bytes(&self) -> usize {
        self.codes.len() + self.levels.iter().map(|level| size_of_val(&level.links[..])).sum::<usize>()
    }

    pub fn push(&mut self, code: &[i8]) {
        self.codes.extend_from_slice(bytemuck::cast_slice(code));
    }

    #[inline]
    pub fn code(&self, point: u32) -> &[i8] {
        bytemuck::cast_slice(&self.codes[point as usize * self.dimensions..][..self.dimensions])
    }

    pub(crate) fn level(&self, number: usize) -> Level<'_> {
        Level { number, links: &self.levels[number].links }
    }

    pub(crate) fn starts(&self) -> [Option<u32>; LEVELS] {
        self.levels.each_ref().map(|level| level.start)
    }

    /// One less the cosine.
    pub(crate) fn distance(&self) -> Distance<i8, i8> {
        Distance::new(Metric::Cosine, Some(self.dimensions))
    }

    /// Makes room to link some points, and puts them in the best order for it: the highest first, so that
    /// each cluster can be found before the rest of it comes, and otherwise at random.
    pub fn prepare(&mut self, points: &mut [u32]) {
        let shuffle = foldhash::quality::FixedState::default();
        points.sort_by_cached_key(|point| (LEVELS - height(*point), shuffle.hash_one(point)));
        let count = self.count();
        for (number, level) in self.levels.iter_mut().enumerate() {
            let points_here = count.div_ceil(1 << (number * BITS_PER_LEVEL));
            level.links.resize_with(points_here * MOST_LINKS, || AtomicU32::new(NO_LINK));
            level.start = level.start.or(points.first().copied().filter(|first| height(*first) >= number));
        }
    }

    /// The points that have room for links.
    fn prepared(&self) -> std::ops::Range<u32> {
        0..(self.levels[0].links.len() / MOST_LINKS) as u32
    }

    pub fn is_linked(&self, point: u32) -> bool {
        self.prepared().contains(&point) && self.level(0).links(point).next().is_some()
    }

    pub fn linked(&self) -> impl Iterator<Item = u32> {
        self.prepared().filter(|point| self.is_linked(*point))
    }

    /// Wipes some points, and every link to them. Gives the others that lost a link, some more than once.
    pub fn remove(&mut self, points: &[u32]) -> Vec<u32> {
        let mut is_removed = vec![false; self.count()];
        for point in points.iter().map(|point| *point as usize) {
            is_removed[point] = true;
            self.codes[point * self.dimensions..][..self.dimensions].fill(0);
        }
        let mut bereft = Vec::new();
        for point in self.prepared() {
            for number in 0..=height(point) {
                let level = self.level(number);
                let stays = |link: &u32| !is_removed[*link as usize];
                let kept: SmallVec<[u32; 64]> = level.links(point).filter(stays).collect();
                if is_removed[point as usize] {
                    level.set_links(point, &[]);
                } else if kept.len() < level.links(point).count() {
                    level.set_links(point, &kept);
                    bereft.push(point);
                }
                let start = &mut self.levels[number].start;
                if !start.is_some_and(|start| stays(&start)) {
                    *start = kept.first().copied();
                }
            }
        }
        bereft
    }

    pub fn remove_all_links(&mut self) {
        self.levels = Default::default();
    }
}

impl<'a> Level<'a> {
    #[inline]
    pub fn places(self, point: u32) -> &'a [AtomicU32] {
        &self.links[(point as usize >> (self.number * BITS_PER_LEVEL)) * MOST_LINKS..][..MOST_LINKS]
    }

    #[inline]
    pub fn links(self, point: u32) -> impl Iterator<Item = u32> {
        self.places(point).iter().map(|link| link.load(Relaxed)).take_while(|link| *link != NO_LINK)
    }

    pub fn set_links(self, point: u32, links: &[u32]) {
        let links = links.iter().chain(std::iter::repeat(&NO_LINK));
        self.places(point).iter().zip(links).for_each(|(place, link)| place.store(*link, Relaxed));
    }

    pub fn add_links(self, point: u32, links: &[u32]) {
        let free = self.places(point).iter().skip(self.links(point).count());
        free.zip(links).for_each(|(place, link)| place.store(*link, Relaxed));
    }
}
