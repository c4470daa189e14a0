//! Iterates over the entries of a scan, block by block. Only its first and last block are searched.
//!
//! The first block must cover the place where the scan begins, and each later one must begin where the
//! one before it ended. So a scan that ends without an error has left nothing out.

use std::ops::Range;

use super::block::{BLOCK_BYTES, Block, incomplete, missing, touch};
use crate::store::change::compare_keys;
use crate::store::{Entry, Scan, StoreError, StoreResult};

enum Next<'a> {
    First(&'a [u8]),
    /// The block beside the open one, if the scan reaches it.
    Neighbour,
    Nothing,
}

pub struct Walk<'a, B, N> {
    next: Next<'a>,
    /// Gives the next block in the scan's direction, checked. It is told the edge of the open one.
    next_block: B,
    note: N,
    scan: Scan,
    block: Block<'a>,
    unread: Range<usize>,
}

impl<'a, B, N> Walk<'a, B, N>
where
    B: FnMut(&[u8]) -> StoreResult<Option<&'a [u8]>>,
    N: Fn(StoreError) -> StoreError,
{
    pub fn new(first: &'a [u8], scan: Scan, next_block: B, note: N) -> Self {
        Self { next: Next::First(first), next_block, note, scan, block: Block::default(), unread: 0..0 }
    }

    /// `None` if the open block covers the rest of the scan.
    fn neighbour(&mut self) -> StoreResult<Option<&'a [u8]>> {
        let (label, scan) = (self.block.label()?, &self.scan);
        let (edge, goes_on) = match scan.reverse {
            true => (label.start, compare_keys(&scan.start, label.start).is_lt()),
            false => (label.end, compare_keys(label.end, &scan.end).is_lt()),
        };
        if !goes_on {
            return Ok(None);
        }
        let bytes = (self.next_block)(edge)?.ok_or_else(missing)?;
        let next = Block::open(bytes)?.label()?;
        let touches = edge == if scan.reverse { next.end } else { next.start };
        if touches { Ok(Some(bytes)) } else { Err(missing()) }
    }

    /// `false` at the end of the scan.
    fn open_next_block(&mut self) -> StoreResult<bool> {
        let (bytes, is_first) = match std::mem::replace(&mut self.next, Next::Nothing) {
            Next::First(bytes) => (Some(bytes), true),
            Next::Neighbour if self.scan.limit > 0 => (self.neighbour()?, false),
            _ => (None, false),
        };
        let Some(bytes) = bytes else { return Ok(false) };
        let (block, scan) = (Block::open(bytes)?, &mut self.scan);
        if !block.is_complete() {
            return Err(incomplete());
        }
        let all = block.count();
        let low = if all > 0 && block.key(0)? < &scan.start[..] { block.search(&scan.start)?.0 } else { 0 };
        let high =
            if all == 0 || block.key(all - 1)? < &scan.end[..] { all } else { block.search(&scan.end)?.0 };
        // A key of the block that lies before the scan's beginning shows that the block reaches there.
        let reaches_beginning = !is_first
            || match scan.reverse {
                true => high < all || compare_keys(&scan.end, block.label()?.end).is_le(),
                false => low > 0 || compare_keys(block.label()?.start, &scan.start).is_le(),
            };
        if !reaches_beginning {
            return Err(missing());
        }
        let count = high.saturating_sub(low).min(scan.limit);
        scan.limit -= count;
        if count == all {
            // Asks memory for the whole page at once, not for each entry as it is reached.
            touch(std::iter::once(bytes), BLOCK_BYTES);
        }
        let (unread, may_go_on) =
            if scan.reverse { (high - count..high, low == 0) } else { (low..low + count, high == all) };
        (self.block, self.unread) = (block, unread);
        if may_go_on {
            self.next = Next::Neighbour;
        }
        Ok(true)
    }
}

impl<'a, B, N> Iterator for Walk<'a, B, N>
where
    B: FnMut(&[u8]) -> StoreResult<Option<&'a [u8]>>,
    N: Fn(StoreError) -> StoreError,
{
    type Item = StoreResult<Entry<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(index) = if self.scan.reverse { self.unread.next_back() } else { self.unread.next() }
            {
                let entry = |key: &'a [u8]| Ok((key.into(), self.block.value(index)?.into()));
                return Some(self.block.key(index).and_then(entry).map_err(&self.note));
            }
            match self.open_next_block() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err((self.note)(error))),
            }
        }
    }
}
