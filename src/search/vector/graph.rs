//! A graph of near neighbours (HNSW) over vectors cut down to a byte for each dimension.

use std::sync::LazyLock;
use std::thread;

use parking_lot::{Condvar, Mutex};
use usearch::{Index, IndexOptions, MetricKind, ScalarKind};

use crate::error::{Error, Result};

const LINKS_PER_POINT: usize = 16;
const BREADTH_WHEN_LINKING: usize = 64;
/// A point's links, and the library's tables.
const POINT_OVERHEAD_BYTES: usize = 240;

pub static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// A point's number, and its cosine with what was sought.
pub type Found = (u32, f32);

pub struct Graph {
    index: Index,
    /// The library has room for a fixed number of callers at once, and does not check it.
    free_seats: Mutex<usize>,
    seat_freed: Condvar,
}

fn seats() -> usize {
    2 * *CORES + 2
}

impl Graph {
    /// `saved` is empty for a new graph.
    pub fn open(dimensions: usize, saved: &[u8]) -> Result<Self> {
        let options = IndexOptions {
            dimensions,
            metric: MetricKind::Cos,
            quantization: ScalarKind::I8,
            connectivity: LINKS_PER_POINT,
            expansion_add: BREADTH_WHEN_LINKING,
            // A search is as broad as the number of results asked for.
            expansion_search: 1,
            multi: false,
        };
        let index = Index::new(&options).map_err(Error::internal)?;
        if !saved.is_empty() {
            index.load_from_buffer(saved).map_err(Error::internal)?;
        }
        index.reserve_capacity_and_threads(index.size() + 1, seats()).map_err(Error::internal)?;
        Ok(Self { index, free_seats: Mutex::new(seats()), seat_freed: Condvar::new() })
    }

    /// Nothing may be added meanwhile.
    pub fn save(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.index.serialized_length()];
        self.index.save_to_buffer(&mut bytes).map_err(Error::internal).map(|()| bytes)
    }

    pub fn count(&self) -> usize {
        self.index.size()
    }

    pub fn size_bytes(&self) -> usize {
        self.count() * (self.index.dimensions() + POINT_OVERHEAD_BYTES)
    }

    pub fn make_room(&mut self, points: usize) -> Result<()> {
        match self.count() + points {
            needed if needed <= self.index.capacity() => Ok(()),
            needed => self.index.reserve_capacity_and_threads(needed, seats()).map_err(Error::internal),
        }
    }

    pub fn add(&self, point: u32, code: &[i8]) -> Result<()> {
        self.seated(|index| index.add(point.into(), code))
    }

    /// The library puts a new point in the place of a removed one, and so overwrites its bytes.
    pub fn replace(&mut self, point: u32, code: &[i8]) -> Result<()> {
        self.index.remove(point.into()).map_err(Error::internal)?;
        self.add(point, code)
    }

    /// About the nearest `count` of the wanted points, nearest first.
    pub fn walk(&self, code: &[i8], count: usize, is_wanted: impl Fn(u32) -> bool) -> Result<Vec<Found>> {
        self.seated(|index| index.filtered_search(code, count, |key| is_wanted(key as u32))).map(found)
    }

    /// The nearest `count` of all points, nearest first.
    pub fn sweep(&self, code: &[i8], count: usize) -> Result<Vec<Found>> {
        self.seated(|index| index.exact_search(code, count)).map(found)
    }

    fn seated<T, E: std::fmt::Display>(&self, call: impl FnOnce(&Index) -> Result<T, E>) -> Result<T> {
        let mut free = self.free_seats.lock();
        self.seat_freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        drop(free);
        let outcome = call(&self.index);
        *self.free_seats.lock() += 1;
        self.seat_freed.notify_one();
        outcome.map_err(Error::internal)
    }
}

fn found(matches: usearch::ffi::Matches) -> Vec<Found> {
    matches.keys.iter().zip(matches.distances).map(|(key, distance)| (*key as u32, 1.0 - distance)).collect()
}
