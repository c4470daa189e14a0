//! A scan's way through a family's blocks. Only its first and last block are searched.

use std::ops::Range;

use super::block::{BLOCK_BYTES, Block, touch};
use crate::store::{Entry, Scan, StoreResult};

pub struct Walk<'a, B> {
    /// `None` once the scan's last block is open.
    blocks: Option<B>,
    scan: Scan,
    block: Block<'a>,
    unread: Range<usize>,
}

impl<'a, B: Iterator<Item = StoreResult<&'a [u8]>>> Walk<'a, B> {
    pub fn new(blocks: B, scan: Scan) -> Self {
        Self { blocks: Some(blocks), scan, block: Block::default(), unread: 0..0 }
    }

    /// `false` at the end of the scan.
    fn open_next_block(&mut self) -> StoreResult<bool> {
        let Some(mut blocks) = self.blocks.take().filter(|_| self.scan.limit > 0) else { return Ok(false) };
        let Some(bytes) = blocks.next().transpose()? else { return Ok(false) };
        let (block, scan) = (Block::open(bytes)?, &mut self.scan);
        let low = if block.key(0)? < &scan.start[..] { block.search(&scan.start)?.0 } else { 0 };
        let high = if block.last_key()? < &scan.end[..] { block.count() } else { block.search(&scan.end)?.0 };
        let count = high.saturating_sub(low).min(scan.limit);
        scan.limit -= count;
        if count == block.count() {
            // Asks memory for the whole page at once, not for each entry as it is reached.
            touch(std::iter::once(bytes), BLOCK_BYTES);
        }
        let (unread, goes_on) = if scan.reverse {
            (high - count..high, low == 0)
        } else {
            (low..low + count, high == block.count())
        };
        (self.block, self.unread, self.blocks) = (block, unread, goes_on.then_some(blocks));
        Ok(true)
    }
}

impl<'a, B: Iterator<Item = StoreResult<&'a [u8]>>> Iterator for Walk<'a, B> {
    type Item = StoreResult<Entry<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(index) = if self.scan.reverse { self.unread.next_back() } else { self.unread.next() }
            {
                let entry = |key: &'a [u8]| Ok((key.into(), self.block.value(index)?.into()));
                return Some(self.block.key(index).and_then(entry));
            }
            match self.open_next_block() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
