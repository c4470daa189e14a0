//! Finds the blocks of a damaged file that are both sound and current.
//!
//! A block's checksum shows that it is sound, and its label says where it belongs. But freed pages
//! are full of sound blocks that are out of date. A block is current if the mark vouches for its key,
//! or else if its page is not free. So either of LMDB's two trees can stand in for the other.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;

use foldhash::HashSet;
use heed::Comparator;

use super::block::{BLOCK_BYTES, Block, Seed, family_before, family_end, family_start};
use super::keys::{KeyOrder, Name, TreeKey};
use super::log::{Log, Readable};
use super::mark::Mark;
use super::pages::{Bounds, DataFile, Extent, HEADER_BYTES, META_PAGES, PageSet, Step, overflow_pages};
use super::survey::Survey;
use crate::store::{Gap, Space, StoreResult};

/// Enough of any block to hold its label.
const HEAD_BYTES: usize = BLOCK_BYTES;
/// Of the spaces that left no trace, at most so many in a row get a gap.
const MOST_VANISHED_SPACES: u32 = 1 << 16;

/// A space and a first key byte.
type Family = (Space, u8);
const EVERY_FAMILY: RangeInclusive<Family> = (Space(0), 0)..=(Space(u32::MAX), u8::MAX);

pub struct Found {
    pub space: Space,
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    pub checksum: u32,
    pub is_complete: bool,
    pub extent: Extent,
}

impl Found {
    fn name(&self) -> Name<'_> {
        Name { space: self.space, end: &self.end, checksum: self.checksum }
    }
}

pub struct Remains {
    pub mark: Option<Mark>,
    /// That of the blocks' checksums.
    pub salt: [u8; 8],
    /// In order. No two overlap.
    pub blocks: Vec<Found>,
    highest_space: u32,
    /// Those that may have had blocks, though none was found.
    doubted: Vec<RangeInclusive<Family>>,
}

/// The file's two commits, the newest first. A commit that is sound throughout says its number in its mark,
/// which has a checksum; of any other, the meta page has to be believed.
fn commits(file: &DataFile) -> [Survey; 2] {
    let number = |survey: &Survey| match survey.mark {
        Some((mark, _))
            if survey.fault.is_none() || survey.has_all_keys && mark.commit > survey.meta.commit =>
        {
            mark.commit
        }
        _ if survey.has_all_keys || survey.meta.is_well_formed => survey.meta.commit,
        _ => 0,
    };
    let [first, second] = file.metas.map(|meta| Survey::of(file, meta));
    if number(&first) < number(&second) { [second, first] } else { [first, second] }
}

fn families(Bounds { low, high }: Bounds<'_>) -> RangeInclusive<Family> {
    let name = |key| Name::decode(key).and_then(|name| Some((name.space, *name.end.first()?)));
    // The last block of a family has a key that begins like the next family.
    let low =
        low.and_then(name).map_or(*EVERY_FAMILY.start(), |(space, first)| (space, first.saturating_sub(1)));
    low..=high.and_then(name).unwrap_or(*EVERY_FAMILY.end())
}

struct Search<'a> {
    file: &'a DataFile,
    seed: Seed,
    blocks: Vec<Found>,
    /// The overflow pages of those blocks.
    taken: PageSet,
}

impl Search<'_> {
    /// Takes the sound block at `offset`, if there is one. It goes by the block's own length.
    fn take(&mut self, offset: u64, name: Option<Name<'_>>) -> Option<()> {
        let length = HEAD_BYTES.min(self.file.length.checked_sub(offset)? as usize);
        let mut bytes = self.file.read(Extent { offset, length })?;
        let extent = Extent { offset, length: Block::claimed_length(&bytes)? };
        match extent.length <= bytes.len() {
            true => bytes.truncate(extent.length),
            false => bytes = self.file.read(extent)?,
        }
        let (block, label) = Block::open_sound(&bytes, self.seed)?;
        name.is_none_or(|name| name.checksum == label.checksum).then_some(())?;
        let page_bytes = self.file.page_bytes;
        if offset as usize % page_bytes == HEADER_BYTES {
            let first = offset / page_bytes as u64;
            (first..first + overflow_pages(extent.length, page_bytes))
                .for_each(|page| _ = self.taken.insert(page));
        }
        let (space, start, end) = (label.space, label.start.to_vec(), label.end.to_vec());
        self.blocks.push(Found {
            space,
            start,
            end,
            checksum: label.checksum,
            is_complete: block.is_complete(),
            extent,
        });
        Some(())
    }
}

impl Remains {
    /// `directory` has the file's log. `progress` gets the share that is done.
    pub fn find(file: &DataFile, directory: &Path, progress: impl FnMut(f64)) -> StoreResult<Self> {
        let ([newest, older], salt) = (commits(file), Log::salt(directory));
        let remains = Self::of(file, &newest, salt, progress)?;
        // A cut takes the newest pages first. The commit before does as well, if the log has all that followed.
        let has_log = |(mark, _)| Log::salvage(directory, Some(mark), |_, _| {}) != Readable::Some;
        if !remains.is_whole() && file.is_cut(&newest.meta) && older.mark.is_some_and(has_log) {
            let earlier = Self::of(file, &older, salt, |_| {})?;
            if earlier.is_whole() || earlier.blocks.len() > remains.blocks.len() {
                return Ok(earlier);
            }
        }
        Ok(remains)
    }

    /// `salt` is the log's, for a file whose marks are both lost.
    fn of(
        file: &DataFile,
        survey: &Survey,
        salt: Option<[u8; 8]>,
        mut progress: impl FnMut(f64),
    ) -> StoreResult<Self> {
        let is_free = |page| survey.free_pages.as_ref().is_some_and(|free| free.contains(page));
        // A wrong root can lead to an old commit that agrees with itself.
        let mut mark = survey
            .mark
            .filter(|(mark, offset)| {
                survey.fault.is_none()
                    || mark.commit >= survey.meta.commit
                    || !is_free(offset / file.page_bytes as u64)
            })
            .map(|(mark, _)| mark);
        let has_all_keys = survey.has_all_keys && mark.is_some();
        let unfree_pages = || {
            let in_file = META_PAGES
                ..(file.length / file.page_bytes as u64).min(survey.meta.last_page.saturating_add(1));
            in_file.filter(|page| survey.free_pages.is_some() && !is_free(*page))
        };
        if mark.is_none() {
            let marks = |page| file.page(page)?.likely_entries().iter().find_map(|node| file.mark_in(node));
            mark = unfree_pages()
                .filter_map(marks)
                .find(|mark| mark.commit == survey.meta.commit && salt.is_none_or(|salt| salt == mark.salt));
        }
        let any_mark = mark.or_else(|| file.metas.iter().find_map(|meta| Some(file.mark(meta)?.0)));
        let highest_space = any_mark.map_or(0, |mark| mark.highest_space as u32);
        let Some(salt) = any_mark.map(|mark| mark.salt).or(salt) else {
            return Ok(Self {
                mark,
                salt: [0; 8],
                blocks: Vec::new(),
                highest_space,
                doubted: vec![EVERY_FAMILY],
            });
        };

        let mut search = Search { file, seed: Seed::of(salt), blocks: Vec::new(), taken: PageSet::default() };
        let (mut doubted, mut unfound, mut read_bytes) = (Vec::new(), HashSet::<TreeKey>::default(), 0);
        file.walk(survey.meta.blocks, KeyOrder::compare, |step| {
            match step {
                Step::Page { number, .. } if has_all_keys || !is_free(number) => {}
                Step::Page { bounds, .. } | Step::Lost(bounds) => doubted.push(families(bounds)),
                Step::Entry { leaf, node, .. } => {
                    let Some(name) = Name::decode(node.key).filter(|_| has_all_keys || !is_free(leaf)) else {
                        return Ok(());
                    };
                    if search.take(node.value.offset, Some(name)).is_none() {
                        let family = family_before(name.end).unwrap_or(0);
                        doubted.push((name.space, family)..=(name.space, family));
                        unfound.insert(name.encode());
                    }
                    read_bytes += node.value.length;
                    progress((read_bytes as f64 / file.length as f64).min(1.0));
                }
            }
            Ok(())
        })?;

        if !has_all_keys || !unfound.is_empty() {
            let reached = search.blocks.len();
            for number in unfree_pages() {
                let start = number * file.page_bytes as u64 + HEADER_BYTES as u64;
                if search.taken.contains(number) || search.take(start, None).is_some() || has_all_keys {
                    continue;
                }
                let Some(page) = file.page(number) else { continue };
                for node in page.likely_entries().iter().filter(|node| node.page.is_none()) {
                    search.take(node.value.offset, None);
                }
            }
            let swept = search.blocks.split_off(reached).into_iter();
            search
                .blocks
                .extend(swept.filter(|found| !has_all_keys || unfound.contains(&found.name().encode())));
        }

        let mut remains = Self {
            mark,
            salt,
            blocks: without_overlaps(search.blocks, &mut doubted),
            highest_space,
            doubted,
        };
        if remains.is_whole() {
            remains.doubted.clear();
        } else if remains.doubted.is_empty() {
            remains.doubted.push(EVERY_FAMILY);
        }
        Ok(remains)
    }

    /// Whether the blocks are exactly those that the mark vouches for.
    pub fn is_whole(&self) -> bool {
        let digest = self.blocks.iter().fold(0, |sum, found| found.name().digest().wrapping_add(sum));
        self.mark.is_some_and(|mark| mark.digest == digest)
    }

    /// Those that have blocks, or may have had some.
    pub fn spaces(&self) -> BTreeSet<Space> {
        let mut spaces: BTreeSet<_> = self.blocks.iter().map(|found| found.space).collect();
        let highest = self.highest_space.max(spaces.last().map_or(0, |space| space.0));
        for doubted in &self.doubted {
            let (first, last) = (doubted.start().0.0, doubted.end().0.0.min(highest));
            spaces.extend((first..=last.min(first.saturating_add(MOST_VANISHED_SPACES))).map(Space));
        }
        spaces
    }

    /// What the complete blocks leave out of `spaces`, in order.
    pub fn gaps(&self, spaces: &BTreeSet<Space>) -> Vec<Gap> {
        let mut families = BTreeMap::<Family, Vec<&Found>>::new();
        for found in &self.blocks {
            families.entry((found.space, found.start[0])).or_default().push(found);
        }
        for doubted in self.doubted.iter().filter(|doubted| !doubted.is_empty()) {
            let all = spaces
                .range(doubted.start().0..=doubted.end().0)
                .flat_map(|space| (0..=u8::MAX).map(|first| (*space, first)));
            all.filter(|family| doubted.contains(family))
                .for_each(|family| _ = families.entry(family).or_default());
        }
        let mut gaps = Vec::<Gap>::new();
        for ((space, family), blocks) in families {
            let covered = blocks
                .iter()
                .filter(|found| found.is_complete)
                .map(|found| (&found.start[..], &found.end[..]));
            let mut start = family_start(family);
            for (end, next_start) in covered.chain([(family_end(family), &[][..])]) {
                match gaps.last_mut() {
                    _ if start == end => {}
                    Some(last) if last.space == space && last.end == start => last.end = end.to_vec(),
                    _ => gaps.push(Gap { space, start: start.to_vec(), end: end.to_vec() }),
                }
                start = next_start;
            }
        }
        gaps
    }
}

/// Sorts the blocks. Of two that overlap, one is out of date, and nothing says which: both are dropped.
fn without_overlaps(mut blocks: Vec<Found>, doubted: &mut Vec<RangeInclusive<Family>>) -> Vec<Found> {
    let identity = |found: &Found| (found.space, found.start.clone(), found.end.clone(), found.checksum);
    blocks.sort_by_cached_key(identity);
    blocks.dedup_by_key(|found| identity(found));
    let (mut kept, mut reach) = (Vec::<Found>::new(), (Space(0), Vec::new()));
    for found in blocks {
        let (overlaps, family) =
            (reach.0 == found.space && found.start < reach.1, (found.space, found.start[0]));
        reach = reach.max((found.space, found.end.clone()));
        if overlaps {
            kept.pop_if(|last| last.space == found.space && found.start < last.end);
            doubted.push(family..=family);
        } else {
            kept.push(found);
        }
    }
    kept
}
