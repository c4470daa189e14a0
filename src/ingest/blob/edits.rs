//! Changing bytes that are stored already, as erasure and salvage do.

use telha_contracts::Reason;

use super::bytes::{Bytes, CHUNK_BYTES};
use super::chunks::{WRITE_BYTES, put_chunks};
use super::deltas::{Delta, Reference};
use crate::error::Result;
use crate::graph::walker::Budget;
use crate::store::{Scan, Snapshot, Transaction};

impl Bytes {
    /// Stores some deltas again so that they stand alone: those whose reference `is_at_risk`. Their bytes stay the
    /// same, so this can be done at any time. True once all after the key `after` have been seen.
    pub fn unshare(
        self,
        transaction: &mut Transaction<'_>,
        after: &mut Vec<u8>,
        budget: &mut Budget,
        is_at_risk: impl Fn(Reference) -> bool,
    ) -> Result<bool> {
        let (base, mut window) = (transaction.base(), self.window());
        for entry in base.scan(Scan::prefix(self.chunks().prefix()).after(after)) {
            if budget.is_spent() {
                return Ok(false);
            }
            let (key, packed) = entry?;
            budget.spend(1, packed.len());
            if Delta::decode(&packed)?.is_some_and(|delta| is_at_risk(delta.reference)) {
                let raw = window.unpack(base, &packed)?;
                budget.spend(0, raw.len());
                transaction.put(&key, &lz4_flex::block::compress_prepend_size(&raw));
            }
            *after = key.into_owned();
        }
        Ok(true)
    }

    /// In a store that was damaged: deletes the deltas that can no longer be read, which leaves holes.
    pub fn drop_unreadable(self, transaction: &mut Transaction<'_>) -> Result<()> {
        let (base, mut window) = (transaction.base(), self.window());
        for entry in base.scan(Scan::prefix(self.chunks().prefix())) {
            let (key, packed) = entry?;
            match window.unpack(base, &packed) {
                Err(error) if error.reason() == Reason::DataDamaged => transaction.delete(&key),
                unpacked => drop(unpacked?),
            }
        }
        Ok(())
    }

    /// Overwrites some chunks' share of `spans`, which are ascending and apart, from `offset` on. Lines
    /// and offsets stay as they are. Returns where to go on.
    pub fn blank(
        self,
        transaction: &mut Transaction<'_>,
        spans: &[(u64, u64)],
        mut offset: u64,
    ) -> Result<Option<u64>> {
        let (stream, mut window) = (self.chunks(), self.window());
        for _ in 0..WRITE_BYTES / CHUNK_BYTES {
            let spans = &spans[spans.partition_point(|span| span.1 <= offset)..];
            let Some((first, _)) = spans.first() else { return Ok(None) };
            let Some((end, mut raw)) = window.chunk_after(transaction.base(), offset.max(*first))? else {
                return Ok(None);
            };
            let start = end.saturating_sub(raw.len() as u64);
            for (from, to) in spans.iter().take_while(|span| span.0 < end) {
                let [from, to] = [from, to].map(|bound| ((*bound).clamp(start, end) - start) as usize);
                raw[from..to].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
            }
            put_chunks(transaction, &[stream.chunk(end, &raw)]);
            offset = end;
        }
        Ok(Some(offset))
    }

    /// The spans that no chunk covers, in a store that was damaged.
    pub fn holes(self, snapshot: &dyn Snapshot) -> Result<Vec<(u64, u64)>> {
        let (mut holes, mut covered, mut window) = (Vec::new(), 0, self.window());
        while covered < self.length {
            let next = window.chunk_after(snapshot, covered)?;
            let (end, size) = next.map_or((self.length, 0), |(end, raw)| (end, raw.len() as u64));
            let start = end.saturating_sub(size).min(self.length);
            holes.extend((covered < start).then_some((covered, start)));
            covered = end;
        }
        Ok(holes)
    }
}
