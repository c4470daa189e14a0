//! Where the parts of a sound data directory lie, so that a test can damage each of them.
//!
//! It reads LMDB's pages by itself, and so shares no mistake with the store's own reader.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;

pub const FILES: [&str; 3] = ["data.mdb", "log-0", "log-1"];

pub fn copy_store(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    FILES.into_iter().for_each(|name| _ = fs::copy(from.join(name), to.join(name)).unwrap());
}

/// What was done to a store.
#[derive(Debug)]
#[allow(dead_code, reason = "some of it is only printed")]
pub struct Harm {
    pub region: &'static str,
    /// Whose block was hit, if one was.
    pub space: Option<u32>,
    file: &'static str,
    byte: usize,
    bit: u8,
}

pub struct Regions {
    pub data: Vec<u8>,
    pub page_bytes: usize,
    /// Ranges of `data.mdb`, but for the region "log".
    pub ranges: BTreeMap<&'static str, Vec<Range<usize>>>,
    /// Each block's space, and where it is.
    pub blocks: Vec<(u32, Range<usize>)>,
    used_pages: BTreeSet<usize>,
}

impl Regions {
    pub fn of(directory: &Path) -> Self {
        let data = fs::read(directory.join(FILES[0])).unwrap();
        let (ranges, blocks, used_pages) = Default::default();
        let mut regions = Self { data, page_bytes: 0, ranges, blocks, used_pages };
        let page_bytes = regions.number(40, 4);
        regions.page_bytes = page_bytes;
        let metas = [0, page_bytes];
        for meta in metas {
            regions.add("meta", meta..meta + 152);
            // The low bytes of the roots, the last page and the commit, where a flip gives a likely number.
            [80, 128, 136, 144]
                .into_iter()
                .for_each(|at| regions.add("meta number", meta + at..meta + at + 1));
        }
        let newest = metas.into_iter().max_by_key(|meta| regions.number(meta + 144, 8)).unwrap();
        regions.add_tree(regions.number(newest + 128, 8), false);
        regions.add_tree(regions.number(newest + 80, 8), true);
        for page in 2..regions.data.len() / page_bytes {
            if !regions.used_pages.contains(&page) {
                regions.add("free page", page * page_bytes..(page + 1) * page_bytes);
            }
        }
        regions.add("log", 0..0);
        regions.add("truncation", 0..regions.data.len());
        regions
    }

    pub fn number(&self, at: usize, length: usize) -> usize {
        self.data[at..at + length].iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
    }

    fn add(&mut self, region: &'static str, range: Range<usize>) {
        self.ranges.entry(region).or_default().push(range);
    }

    fn add_tree(&mut self, page: usize, is_free_list: bool) {
        self.used_pages.insert(page);
        let start = page * self.page_bytes;
        let (is_branch, lower) = (self.number(start + 10, 2) == 1, self.number(start + 12, 2));
        let or_free_list = |region| if is_free_list { "free list" } else { region };
        self.add(or_free_list(if is_branch { "branch" } else { "leaf header" }), start..start + lower);
        self.add(or_free_list("page bounds"), start + 12..start + 16);
        for pointer in (start + 16..start + lower).step_by(2) {
            let node = start + self.number(pointer, 2);
            let key_end = node + 8 + self.number(node + 6, 2);
            self.add(or_free_list(if is_branch { "branch" } else { "leaf node" }), node..key_end);
            if is_branch {
                self.add(or_free_list("child number"), node..node + 1);
                self.add_tree(self.number(node, 6), is_free_list);
                continue;
            }
            let (length, is_large) = (self.number(node, 4), self.number(node + 4, 2) == 1);
            let mut value = key_end;
            if is_large {
                let first = self.number(key_end, 8);
                value = first * self.page_bytes + 16;
                self.add(or_free_list("overflow number"), key_end..key_end + 1);
                self.add(or_free_list("overflow header"), value - 16..value);
                self.used_pages.extend(first..first + self.number(value - 4, 4));
            }
            let is_mark = key_end == node + 9;
            let region = if is_mark {
                "mark"
            } else if is_large {
                "block"
            } else {
                "small block"
            };
            self.add(or_free_list(region), value..value + length);
            if !is_free_list && !is_mark {
                let space = u32::from_be_bytes(*self.data[node + 8..].first_chunk().unwrap());
                self.blocks.push((space, value..value + length));
            }
        }
    }

    /// Damages a copy of the store in the region whose turn it is.
    pub fn damage(&self, directory: &Path, turn: usize, random: &mut Rng) -> Harm {
        let (&region, ranges) = self.ranges.iter().nth(turn % self.ranges.len()).unwrap();
        let name = if region == "log" { FILES[random.usize(1..3)] } else { FILES[0] };
        let mut bytes = fs::read(directory.join(name)).unwrap();
        let at = match region {
            "log" => random.usize(..=bytes.iter().rposition(|byte| *byte != 0).unwrap()),
            "truncation" if random.bool() => bytes.len() - random.usize(1..4 * self.page_bytes),
            _ => {
                let range = random.choice(ranges).unwrap().clone();
                random.usize(range)
            }
        };
        let bit = random.u8(..8);
        if region == "truncation" {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << bit
        }
        fs::write(directory.join(name), bytes).unwrap();
        let hit = self.blocks.iter().find(|(_, block)| region.ends_with("block") && block.contains(&at));
        Harm { region, space: hit.map(|(space, _)| *space), file: name, byte: at, bit }
    }
}
