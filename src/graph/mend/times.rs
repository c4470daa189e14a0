//! The entries that say what happened when: the times of stages, the commit log, and the boundaries.

use roaring::RoaringTreemap;

use super::{Loss, Mending};
use crate::error::Result;
use crate::graph::attribution::LogEntry;
use crate::graph::codec::Decoder;
use crate::graph::log::{Axis, Journal};
use crate::graph::slot::{decode_slots, encode_slots};
use crate::graph::{Slot, StageId, State, Written, keys, tag};
use crate::store::{Snapshot, Transaction};
use crate::time::TxTime;

const VERSIONS_AT_ONCE: usize = 1 << 18;

/// The log and the boundaries both repeat when each stage was published, and tell how far the state's counters had come.
pub fn read_log(mending: &Mending<'_>, state: &mut State) -> Result<()> {
    mending.each([tag::BOUNDARY], |transaction, key, slots| {
        let mut key = Decoder::key(key);
        if key.u8()? == Axis::Publication as u8 {
            let tx = TxTime(key.i64()?);
            StageId(key.u64()?).set_time(transaction, tx);
        }
        decode_slots(Decoder(slots), |slot| state.count_in(slot))
    })?;
    if mending.has_gap([tag::LOG]) {
        mending.lose(Loss::new("attribution", "some commits may no longer say who made them, and why"))?;
    }
    mending.clear([tag::REASON_MENTION])?;
    mending.each([tag::LOG], |transaction, key, value| {
        let (micros, entry) = (Decoder::key(key).i64()?, LogEntry::decode(value)?);
        entry.mentions(TxTime(micros)).iter().for_each(|key| transaction.put(key, &[]));
        state.last_tx = state.last_tx.max(TxTime(micros));
        match entry.stage {
            0 => {}
            number => StageId(number).set_time(transaction, TxTime(micros)),
        }
        decode_slots(entry.slots, |slot| state.count_in(slot))
    })
}

impl State {
    /// Makes sure that neither the slot nor its label's number is given out again.
    pub(super) fn count_in(&mut self, slot: Slot) {
        self.next_slot = self.next_slot.max(slot.counter() + 1);
        self.next_label = self.next_label.max(slot.home().number() + 1);
    }
}

/// Gathers versions that the log or the boundaries may lack. They come by slot and are filed by time, so
/// many are written at once.
pub struct Chronicle {
    are_boundaries_cleared: bool,
    are_chunks_lost: bool,
    journal: Journal,
    unlogged: Vec<(TxTime, Slot)>,
    count: usize,
}

impl Chronicle {
    pub fn begin(mending: &Mending<'_>) -> Result<Self> {
        let are_boundaries_cleared = mending.has_gap([tag::BOUNDARY]);
        if are_boundaries_cleared {
            mending.retain([tag::BOUNDARY], |_, key| Ok(key[1] == Axis::Publication as u8))?;
        }
        let (journal, unlogged, count) = Default::default();
        let are_chunks_lost = mending.has_gap([tag::STAGE_CHUNK]);
        Ok(Self { are_boundaries_cleared, are_chunks_lost, journal, unlogged, count })
    }

    /// `is_new` if the id's history is not what was stored. True once it is time to [`write`](Self::write).
    pub fn note(
        &mut self,
        mending: &Mending<'_>,
        slot: Slot,
        versions: &[Written<'_>],
        is_new: bool,
    ) -> bool {
        for written in versions {
            if is_new || self.are_boundaries_cleared {
                self.journal.note(slot, written);
            }
            if is_new || self.are_chunks_lost || mending.is_in_gap(&keys::log(written.version.tx)) {
                self.unlogged.push((written.version.tx, slot));
            }
        }
        self.count += versions.len();
        self.count >= VERSIONS_AT_ONCE
    }

    pub fn write(&mut self, transaction: &mut Transaction<'_>, state: &mut State) -> Result<()> {
        self.count = 0;
        self.unlogged.sort_unstable();
        for commit in std::mem::take(&mut self.unlogged).chunk_by(|left, right| left.0 == right.0) {
            add_to_log(transaction, commit[0].0, commit.iter().map(|(_, slot)| *slot))?;
        }
        std::mem::take(&mut self.journal).write_boundaries(transaction, state.take_serial());
        Ok(())
    }
}

pub fn add_to_log(
    transaction: &mut Transaction<'_>,
    tx: TxTime,
    more: impl IntoIterator<Item = Slot>,
) -> Result<()> {
    let stored = transaction.get(&keys::log(tx))?.map(Vec::from);
    let entry = stored.as_deref().map_or(Ok(LogEntry::EMPTY), LogEntry::decode)?;
    let mut slots = RoaringTreemap::from_iter(more.into_iter().map(|slot| slot.0));
    decode_slots(entry.slots, |slot| _ = slots.insert(slot.0))?;
    let mut encoded = Vec::new();
    encode_slots(&mut encoded, slots.into_iter().map(Slot));
    transaction.put(&keys::log(tx), &entry.with_slots(&encoded).encode());
    Ok(())
}
