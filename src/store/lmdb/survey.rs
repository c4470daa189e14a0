//! The check of LMDB's own pages, made before LMDB is let near them.
//!
//! They have no checksums, but they can be proved right without: every page of the file must be
//! either used once or free, and the keys must add up to the mark's digest. This reads the branches
//! and the leaves, and none of the blocks that have pages of their own.

use std::hash::Hash;

use foldhash::HashMap;
use heed::Comparator;

use super::keys::{KeyOrder, Name, Tally};
use super::mark::{MARK_KEY, Mark};
use super::pages::{
    DataFile, Extent, HEADER_BYTES, META_PAGES, Meta, Node, PageSet, Step, overflow_count, overflow_pages,
};
use crate::store::{Space, StoreError, StoreResult};

/// One commit of the file, as one of its meta pages has it.
pub struct Survey {
    pub meta: Meta,
    /// The mark, and where in the file it is.
    pub mark: Option<(Mark, u64)>,
    pub tallies: HashMap<Space, Tally>,
    /// Whether the leaves were all read, and have exactly the keys that the mark vouches for.
    pub has_all_keys: bool,
    /// `None` if their lists cannot be read.
    pub free_pages: Option<PageSet>,
    /// The first thing that is wrong.
    pub fault: Option<&'static str>,
}

/// Which pages are accounted for.
struct Accounts {
    pages: PageSet,
    last_page: u64,
    fault: Option<&'static str>,
}

impl Accounts {
    fn require(&mut self, holds: bool, fault: &'static str) -> bool {
        self.fault = self.fault.or((!holds).then_some(fault));
        holds
    }

    fn claim(&mut self, first: u64, count: u64) {
        let mut pages = first..first.saturating_add(count);
        let is_new =
            pages.all(|page| (META_PAGES..=self.last_page).contains(&page) && self.pages.insert(page));
        self.require(is_new, "a page number is wrong");
    }
}

impl Survey {
    /// Of the commit that LMDB would use. `Err` names what is wrong.
    pub fn of_sound(file: &DataFile) -> Result<(Self, Mark, u64), &'static str> {
        let [newest, older] = file.metas_newest_first();
        let survey = Self::of(file, newest);
        survey.fault.map_or(Ok(()), Err)?;
        let (mark, mark_offset) = survey.mark.ok_or("its mark is unreadable")?;
        let is_newest = file.mark(&older).is_none_or(|(older, _)| older.commit < mark.commit);
        let is_sound = file.metas_agree() && mark.commit == newest.commit && is_newest;
        if is_sound { Ok((survey, mark, mark_offset)) } else { Err("a meta page is wrong") }
    }

    pub fn of(file: &DataFile, meta: Meta) -> Self {
        let mut accounts = Accounts { pages: PageSet::default(), last_page: meta.last_page, fault: None };
        let (mut tallies, mut has_all_leaves) = (HashMap::<Space, Tally>::default(), true);
        let is_cut = file.is_cut(&meta);
        let unreadable = if is_cut { "it is cut short" } else { "a page of its tree is unreadable" };
        // The visit never fails.
        let _ = file.walk(meta.blocks, KeyOrder::compare, |step| {
            match step {
                Step::Page { number, .. } => accounts.claim(number, 1),
                Step::Lost(_) => has_all_leaves = accounts.require(false, unreadable),
                Step::Entry { depth, node, .. } => {
                    accounts.require(depth == meta.blocks.depth, "the depth of its tree is wrong");
                    if let Some(first) = node.page
                        && accounts.require(file.holds(node.value), unreadable)
                    {
                        accounts.claim(first, overflow_pages(node.value.length, file.page_bytes));
                    }
                    match Name::decode(node.key) {
                        Some(name) => tallies.entry(name.space).or_default().add(name),
                        None => has_all_leaves &= node.key == MARK_KEY,
                    }
                }
            }
            Ok(())
        });
        let mark = file.mark(&meta);
        accounts.require(mark.is_some(), "its mark is unreadable");
        let digest = tallies.values().fold(0, |sum, tally| tally.digest.wrapping_add(sum));
        let has_all_keys = has_all_leaves && mark.is_some_and(|(mark, _)| mark.digest == digest);
        accounts.require(has_all_keys, "its keys are not those that were written");

        let free_pages = free_pages(file, &meta, &mut accounts).ok();
        accounts
            .require(free_pages.is_some(), if is_cut { unreadable } else { "its free list is unreadable" });
        let is_complete = accounts.pages.count + META_PAGES - 1 == meta.last_page;
        accounts.require(is_complete, "some pages are neither used nor free");
        Self { meta, mark, tallies, has_all_keys, free_pages, fault: accounts.fault }
    }
}

fn by_number(left: &[u8], right: &[u8]) -> std::cmp::Ordering {
    left.iter().rev().cmp(right.iter().rev())
}

/// Of all that tells LMDB which pages it may write over: the newest meta page, and its free lists.
pub fn free_space_checksum(file: &DataFile) -> StoreResult<u32> {
    let ([meta, _], mut hasher) = (file.metas_newest_first(), crc32fast::Hasher::new());
    meta.hash(&mut hasher);
    file.walk(meta.free_lists, by_number, |step| {
        match step {
            Step::Page { number, .. } => number.hash(&mut hasher),
            Step::Entry { node, .. } => {
                let header_bytes = if node.page.is_some() { HEADER_BYTES } else { 0 };
                let offset = node.value.offset - header_bytes as u64;
                (node.key, file.read(Extent { offset, length: header_bytes + node.value.length }))
                    .hash(&mut hasher);
            }
            Step::Lost(_) => {}
        }
        Ok(())
    })?;
    Ok(hasher.finalize())
}

/// Each entry is `commit: u64` with `count: u64 | page numbers, descending`.
fn free_pages(file: &DataFile, meta: &Meta, accounts: &mut Accounts) -> StoreResult<PageSet> {
    let mut free = PageSet::default();
    let mut take = |node: &Node<'_>, accounts: &mut Accounts| {
        let commit = u64::from_le_bytes(node.key.try_into().ok()?);
        accounts.require(commit > 0 && commit <= meta.commit, "a free list is of no commit");
        if let Some(first) = node.page {
            // LMDB can shorten one of these lists and leave it its pages.
            let header = Extent { offset: node.value.offset - HEADER_BYTES as u64, length: HEADER_BYTES };
            let count = overflow_count(&file.read(header)?, first)?;
            (overflow_pages(node.value.length, file.page_bytes)..=meta.last_page)
                .contains(&count)
                .then_some(())?;
            accounts.claim(first, count);
        }
        let list = file.read(node.value)?;
        let (count, pages) = list.as_chunks().0.split_first()?;
        let pages =
            pages.get(..u64::from_le_bytes(*count) as usize)?.iter().map(|page| u64::from_le_bytes(*page));
        for page in pages.clone() {
            accounts.claim(page, 1);
            free.insert(page);
        }
        (list.len() % 8 == 0 && pages.rev().is_sorted()).then_some(())
    };
    file.walk(meta.free_lists, by_number, |step| {
        let taken = match step {
            Step::Page { number, .. } => {
                accounts.claim(number, 1);
                Some(())
            }
            Step::Entry { depth, node, .. } => {
                take(node, accounts).filter(|()| depth == meta.free_lists.depth)
            }
            Step::Lost(_) => None,
        };
        taken.ok_or_else(|| StoreError::Damaged("a free list is unreadable".into()))
    })?;
    Ok(free)
}
