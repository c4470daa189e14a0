//! Reading `data.mdb` without LMDB.
//!
//! LMDB trusts its file: a wrong offset makes it crash, and a wrong page number leads it to old
//! data. This reader trusts nothing and maps nothing, so it can be given any bytes. It knows the
//! pages of LMDB 0.9 on a 64-bit little-endian machine.
//!
//! The file starts with two *meta* pages, written in turn. Each has the roots of two B-trees: the
//! blocks, and the lists of free pages. A value too large for a leaf lies on *overflow* pages.

use std::cmp::Ordering;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::mark::{MARK_KEY, Mark};
use crate::store::StoreResult;

const _: () = assert!(cfg!(all(target_endian = "little", target_pointer_width = "64")));

pub const FILE_NAME: &str = "data.mdb";
pub const META_PAGES: u64 = 2;
/// `number: u64 | unused: u16 | kind: u16 | the free middle's bounds: 2 u16, or a count of pages: u32`
pub const HEADER_BYTES: usize = 16;
/// `value's length, or child's number: u32 | flags, or the rest of that number: u16 | key's length: u16`
const NODE_HEADER_BYTES: usize = 8;
const META_BYTES: usize = 152;
const PAGE_SIZES: [usize; 4] = [4096, 8192, 16_384, 32_768];
const MAGIC_AND_VERSION: u64 = 1 << 32 | 0xBEEF_C0DE;
const BRANCH: usize = 1;
const LEAF: usize = 2;
const OVERFLOW: usize = 4;
const META: usize = 8;
const INTEGER_KEYS: usize = 8;
const NO_PAGE: u64 = u64::MAX;
const DEEPEST_TREE: usize = 32;

/// The little-endian number of `N` bytes at `offset`.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..N].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(word))
}

fn short(bytes: &[u8], offset: usize) -> Option<usize> {
    number::<2>(bytes, offset).map(|short| short as usize)
}

/// How many pages a value of `length` bytes takes outside its leaf.
pub fn overflow_pages(length: usize, page_bytes: usize) -> u64 {
    (HEADER_BYTES + length).div_ceil(page_bytes) as u64
}

/// What the first of `count` overflow pages starts with.
pub fn overflow_header(page: u64, count: u64) -> [u8; HEADER_BYTES] {
    (u128::from(page) | (OVERFLOW as u128) << 80 | u128::from(count) << 96).to_le_bytes()
}

/// How many pages `header` says that its value takes, if it is the header of that overflow page.
pub fn overflow_count(header: &[u8], page: u64) -> Option<u64> {
    (number::<8>(header, 0)? == page && short(header, 10)? == OVERFLOW).then(|| number::<4>(header, 12))?
}

#[derive(Default)]
pub struct PageSet {
    words: HashMap<u64, u64>,
    pub count: u64,
}

impl PageSet {
    /// `false` if it was there already.
    pub fn insert(&mut self, page: u64) -> bool {
        let (word, bit) = (self.words.entry(page / 64).or_default(), 1 << (page % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        self.count += u64::from(is_new);
        is_new
    }

    pub fn contains(&self, page: u64) -> bool {
        self.words.get(&(page / 64)).is_some_and(|word| word >> (page % 64) & 1 == 1)
    }
}

#[derive(Clone, Copy, Default, Hash)]
pub struct Root {
    page: u64,
    pub depth: usize,
}

#[derive(Clone, Copy, Default, Hash)]
pub struct Meta {
    /// Whether the parts that never change are as they should be.
    pub is_well_formed: bool,
    pub free_lists: Root,
    pub blocks: Root,
    pub last_page: u64,
    pub commit: u64,
}

impl Meta {
    fn decode(bytes: &[u8], page_bytes: usize) -> Option<Self> {
        let root =
            |at: usize| Some(Root { depth: short(bytes, at + 6)?, page: number::<8>(bytes, at + 40)? });
        let is_well_formed = short(bytes, 10)? == META
            && number::<8>(bytes, 16)? == MAGIC_AND_VERSION
            && number::<4>(bytes, 40)? == page_bytes as u64
            && [short(bytes, 44)?, short(bytes, 92)?] == [INTEGER_KEYS, 0];
        let (last_page, commit) = (number::<8>(bytes, 136)?, number::<8>(bytes, 144)?);
        Some(Self { is_well_formed, free_lists: root(40)?, blocks: root(88)?, last_page, commit })
    }
}

/// Some bytes of the file.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub length: usize,
}

/// An entry of a leaf, or a child of a branch.
pub struct Node<'a> {
    pub key: &'a [u8],
    pub value: Extent,
    /// The child, or the first overflow page.
    pub page: Option<u64>,
    /// Where in its own page the next node starts.
    end: usize,
}

pub struct Page {
    number: u64,
    bytes: Vec<u8>,
}

impl Page {
    fn node(&self, offset: usize, is_leaf: bool) -> Option<Node<'_>> {
        let (bytes, page_bytes) = (&self.bytes[..], self.bytes.len() as u64);
        let (length, key_start) = (number::<4>(bytes, offset)? as usize, offset + NODE_HEADER_BYTES);
        let key_end = key_start + short(bytes, offset + 6)?;
        let inline = self.number * page_bytes + key_end as u64;
        let (page, value_offset, end) = match (is_leaf, short(bytes, offset + 4)?) {
            (false, _) => (Some(number::<6>(bytes, offset)?), inline, key_end),
            (true, 0) => (None, inline, key_end + length),
            (true, 1) => {
                let page = number::<8>(bytes, key_end)?;
                (Some(page), page.checked_mul(page_bytes)? + HEADER_BYTES as u64, key_end + 8)
            }
            // It cannot be followed, but its value may well be where a small one would.
            (true, _) => (None, inline, usize::MAX - 1),
        };
        let (key, value) = (bytes.get(key_start..key_end)?, Extent { offset: value_offset, length });
        Some(Node { key, value, page, end: end.next_multiple_of(2) })
    }

    /// Where the nodes are, in key order, by the list after the header.
    fn listed(&self) -> Vec<usize> {
        let end = short(&self.bytes, 12).unwrap_or(0);
        (HEADER_BYTES..end).step_by(2).map_while(|at| short(&self.bytes, at)).collect()
    }

    /// Where the nodes are, by stepping over each. LMDB leaves no gap up to the end of the page.
    fn packed_from(&self, mut offset: usize, is_leaf: bool) -> Option<Vec<usize>> {
        let mut offsets = Vec::new();
        while offset != self.bytes.len() {
            offsets.push(offset);
            offset = self.node(offset, is_leaf)?.end;
        }
        Some(offsets)
    }

    /// Whether it is a leaf, and its nodes; `None` unless the page agrees with itself throughout.
    fn nodes(&self) -> Option<(bool, Vec<Node<'_>>)> {
        let (kind, lower, upper) =
            (short(&self.bytes, 10)?, short(&self.bytes, 12)?, short(&self.bytes, 14)?);
        let (is_leaf, listed) = (kind == LEAF, self.listed());
        let mut sorted = listed.clone();
        sorted.sort_unstable();
        let is_sound = number::<8>(&self.bytes, 0)? == self.number
            && (is_leaf && !listed.is_empty() || kind == BRANCH && listed.len() > 1)
            && lower % 2 == 0
            && lower <= upper
            && self.packed_from(upper, is_leaf)? == sorted;
        let nodes = listed.into_iter().map(|offset| self.node(offset, is_leaf));
        is_sound.then(|| Some((is_leaf, nodes.collect::<Option<_>>()?)))?
    }

    /// The entries that this page may have, if it is a leaf with some damage. The free middle of a
    /// page can hold deleted entries, so the list is believed for as long as it agrees with the nodes.
    pub fn likely_entries(&self) -> Vec<Node<'_>> {
        let listed = self.listed();
        let packed = |from: Option<usize>| self.packed_from(from?, true);
        let offsets = packed(listed.iter().copied().min())
            .filter(|packed| packed.len() == listed.len())
            .or_else(|| packed(short(&self.bytes, 14)))
            .unwrap_or(listed);
        offsets.into_iter().filter_map(|offset| self.node(offset, true)).collect()
    }
}

/// The keys that a page may hold, by the branches above it. `None` is no bound.
#[derive(Clone, Copy, Default)]
pub struct Bounds<'a> {
    pub low: Option<&'a [u8]>,
    pub high: Option<&'a [u8]>,
}

/// What a walk through a tree meets, in key order.
pub enum Step<'a> {
    /// A sound page. What is under it comes next.
    Page {
        number: u64,
        bounds: Bounds<'a>,
    },
    Entry {
        leaf: u64,
        depth: usize,
        node: &'a Node<'a>,
    },
    /// A page that cannot be read, or does not belong here.
    Lost(Bounds<'a>),
}

pub type Order = fn(&[u8], &[u8]) -> Ordering;

pub struct DataFile {
    file: Arc<File>,
    pub length: u64,
    pub page_bytes: usize,
    pub metas: [Meta; 2],
}

impl DataFile {
    pub fn open(directory: &Path) -> std::io::Result<Self> {
        Self::of(File::open(directory.join(FILE_NAME))?.into())
    }

    /// The same file as it is now. It needs no new handle, of which a busy server may have none to spare.
    pub fn reread(&self) -> std::io::Result<Self> {
        Self::of(self.file.clone())
    }

    fn of(file: Arc<File>) -> std::io::Result<Self> {
        let length = file.metadata()?.len();
        let mut opened = Self { file, length, page_bytes: PAGE_SIZES[0], metas: Default::default() };
        let metas = |page_bytes: usize| {
            let read =
                |offset| Meta::decode(&opened.read(Extent { offset, length: META_BYTES })?, page_bytes);
            [0, page_bytes as u64].map(|offset| read(offset).unwrap_or_default())
        };
        let well_formed = |size: &usize| metas(*size).map(|meta| meta.is_well_formed);
        let page_bytes = PAGE_SIZES.into_iter().find(|size| well_formed(size)[1]);
        let page_bytes = page_bytes.or_else(|| PAGE_SIZES.into_iter().find(|size| well_formed(size)[0]));
        let page_bytes = page_bytes.unwrap_or(PAGE_SIZES[0]);
        (opened.metas, opened.page_bytes) = (metas(page_bytes), page_bytes);
        Ok(opened)
    }

    /// The one that LMDB would use, then the other.
    pub fn metas_newest_first(&self) -> [Meta; 2] {
        let [first, second] = self.metas;
        if first.commit < second.commit { [second, first] } else { [first, second] }
    }

    /// Whether both meta pages are well formed, and are of two commits in a row.
    pub fn metas_agree(&self) -> bool {
        let [even, odd] = self.metas;
        even.is_well_formed
            && odd.is_well_formed
            && even.commit % 2 == 0
            && even.commit.abs_diff(odd.commit) == 1
    }

    /// Whether nothing was ever committed.
    pub fn is_unused(&self) -> bool {
        self.length == 0 || self.metas.iter().all(|meta| meta.is_well_formed && meta.commit == 0)
    }

    /// Whether it ends before the commit's last page. A sound file can, if its last pages are free.
    pub fn is_cut(&self, meta: &Meta) -> bool {
        meta.last_page >= self.length / self.page_bytes as u64
    }

    pub fn holds(&self, extent: Extent) -> bool {
        extent.offset.saturating_add(extent.length as u64) <= self.length
    }

    /// `None` if it is past the end, or the disk cannot read it.
    pub fn read(&self, extent: Extent) -> Option<Vec<u8>> {
        let mut bytes = self.holds(extent).then(|| vec![0; extent.length])?;
        self.file.read_exact_at(&mut bytes, extent.offset).ok().map(|()| bytes)
    }

    pub fn page(&self, number: u64) -> Option<Page> {
        let offset = number.checked_mul(self.page_bytes as u64)?;
        Some(Page { number, bytes: self.read(Extent { offset, length: self.page_bytes })? })
    }

    /// The mark that `meta` leads to, and where it is.
    pub fn mark(&self, meta: &Meta) -> Option<(Mark, u64)> {
        let mut number = meta.blocks.page;
        for _ in 0..DEEPEST_TREE {
            let page = self.page(number)?;
            let (is_leaf, nodes) = page.nodes()?;
            if is_leaf {
                return Some((self.mark_in(&nodes[0])?, nodes[0].value.offset));
            }
            number = nodes[0].page?;
        }
        None
    }

    pub fn mark_in(&self, node: &Node<'_>) -> Option<Mark> {
        let is_mark = node.key == MARK_KEY && node.value.length < self.page_bytes;
        Mark::decode(&is_mark.then(|| self.read(node.value))??)
    }

    pub fn walk(
        &self,
        root: Root,
        order: Order,
        mut visit: impl FnMut(Step<'_>) -> StoreResult<()>,
    ) -> StoreResult<()> {
        if root.page == NO_PAGE && root.depth == 0 {
            return Ok(());
        }
        self.walk_from(root.page, 1, Bounds::default(), order, &mut visit)
    }

    /// The bounds of two children never overlap, and a page must lie within them. So no page is met twice.
    fn walk_from(
        &self,
        number: u64,
        depth: usize,
        bounds: Bounds<'_>,
        order: Order,
        visit: &mut dyn FnMut(Step<'_>) -> StoreResult<()>,
    ) -> StoreResult<()> {
        let page = (depth <= DEEPEST_TREE).then(|| self.page(number)).flatten();
        let sound = page.as_ref().and_then(Page::nodes).filter(|(is_leaf, nodes)| {
            // The first key of a branch is not used.
            let keyed = &nodes[usize::from(!is_leaf)..];
            keyed.is_sorted_by(|left, right| order(left.key, right.key).is_lt())
                && bounds.low.is_none_or(|low| order(low, keyed[0].key).is_le())
                && bounds.high.is_none_or(|high| order(keyed[keyed.len() - 1].key, high).is_lt())
        });
        let Some((is_leaf, nodes)) = sound else { return visit(Step::Lost(bounds)) };
        visit(Step::Page { number, bounds })?;
        for (index, node) in nodes.iter().enumerate() {
            match node.page {
                Some(child) if !is_leaf => {
                    let low = if index == 0 { bounds.low } else { Some(node.key) };
                    let high = nodes.get(index + 1).map(|next| next.key).or(bounds.high);
                    self.walk_from(child, depth + 1, Bounds { low, high }, order, visit)?;
                }
                _ => visit(Step::Entry { leaf: number, depth, node })?,
            }
        }
        Ok(())
    }
}
