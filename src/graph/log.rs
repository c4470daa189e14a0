//! Indexes from times to the ids that changed then.
//!
//! The commit log lists the slots that each commit wrote. Boundary entries do the same for the other
//! two times: the slots with a version that starts, ends, or was recorded at its source at some time.
//! A version with no source time needs no entry for it, as the log shows it. One that starts when its
//! stage is published is listed under the stage, which in turn is listed under that time.

use super::attribution::LogEntry;
use super::codec::{Decoder, Key, put_i64, put_varint};
use super::keys;
use super::slot::{decode_slots, encode_slots};
use super::{Reader, Slot, StageId, Written};
use crate::error::Result;
use crate::store::{Scan, Transaction, Value};
use crate::time::{SourceTime, TxTime, ValidTime};

/// What the number in a boundary's key is. These values are on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Axis {
    Valid = 0,
    Source = 1,
    StartOfStage = 2,
    Publication = 3,
}

/// Collects the entries of one storage transaction.
#[derive(Default)]
pub(super) struct Journal {
    /// Encoded, and empty for none.
    pub attribution: Vec<u8>,
    slots: Vec<Slot>,
    boundaries: Vec<(Axis, i64, Slot)>,
}

impl Journal {
    pub fn note(&mut self, slot: Slot, Written { version, stage, .. }: &Written<'_>) {
        if self.slots.last() != Some(&slot) {
            self.slots.push(slot);
        }
        self.boundaries.push(match stage {
            Some(stage) if version.starts_at_commit() => (Axis::StartOfStage, stage.0 as i64, slot),
            _ => (Axis::Valid, version.span.start.0, slot),
        });
        self.boundaries.extend(version.span.closed_end().map(|end| (Axis::Valid, end.0, slot)));
        // Any other date is the time of a commit, and the log lists the slot under that.
        if version.source_time.is_some() || version.marks.first_tx.is_some() && !version.marks.is_restatement
        {
            self.boundaries.push((Axis::Source, version.recorded_at().0, slot));
        }
    }

    /// For a slot that has changed without gaining a version.
    pub fn note_slot(&mut self, slot: Slot) {
        self.slots.push(slot);
    }

    /// Logs a commit: its own slots, and the stage that it publishes, if any. One that changed nothing is
    /// logged too, as proof that its time belongs to this history.
    pub fn write_commit(
        mut self,
        transaction: &mut Transaction<'_>,
        serial: u64,
        tx: TxTime,
        stage: Option<StageId>,
    ) {
        self.write_boundaries(transaction, serial);
        if let Some(stage) = stage {
            stage.set_time(transaction, tx);
            transaction.put(&keys::boundary(Axis::Publication as u8, tx.0, stage.0), &[]);
        }
        let mut out = std::mem::take(&mut self.attribution);
        out.reserve(8 + self.slots.len());
        put_varint(&mut out, stage.map_or(0, |stage| stage.0));
        self.finish_with_slots(&mut out);
        transaction.put(&keys::log(tx), &out);
        let mentions = LogEntry::decode(&out).map(|entry| entry.mentions(tx));
        mentions.iter().flatten().for_each(|key| transaction.put(key, &[]));
    }

    /// Logs a part of a stage, with what is needed to undo it.
    pub fn write_chunk(mut self, transaction: &mut Transaction<'_>, serial: u64, stage: StageId) {
        let times = self.write_boundaries(transaction, serial);
        if !self.slots.is_empty() {
            let mut out = Vec::new();
            put_varint(&mut out, times.len() as u64);
            for (axis, micros) in times {
                out.push(axis as u8);
                put_i64(&mut out, micros);
            }
            self.finish_with_slots(&mut out);
            transaction.put(&stage.chunks().u64(serial), &out);
        }
    }

    fn finish_with_slots(mut self, out: &mut Vec<u8>) {
        self.slots.sort_unstable();
        encode_slots(out, self.slots);
    }

    pub fn write_boundaries(&mut self, transaction: &mut Transaction<'_>, serial: u64) -> Vec<(Axis, i64)> {
        self.boundaries.sort_unstable();
        self.boundaries.dedup();
        let mut out = Vec::new();
        let write = |same_time: &[(Axis, i64, Slot)]| {
            let (axis, micros, _) = same_time[0];
            out.clear();
            encode_slots(&mut out, same_time.iter().map(|(.., slot)| *slot));
            transaction.put(&keys::boundary(axis as u8, micros, serial), &out);
            (axis, micros)
        };
        self.boundaries.chunk_by(|left, right| (left.0, left.1) == (right.0, right.1)).map(write).collect()
    }
}

/// Removes a stage's chunk with its boundary entries.
pub(super) fn remove_chunk(transaction: &mut Transaction<'_>, key: &[u8], value: &[u8]) -> Result<()> {
    let serial = Decoder::last_word(key).u64()?;
    let mut decoder = Decoder(value);
    for _ in 0..decoder.varint()? {
        transaction.delete(&keys::boundary(decoder.u8()?, decoder.i64()?, serial));
    }
    transaction.delete(key);
    Ok(())
}

pub(super) fn chunk_slots(chunk: &[u8]) -> Result<Vec<Slot>> {
    let mut decoder = Decoder(chunk);
    let times = decoder.varint()? as usize;
    decoder.bytes(times.saturating_mul(9))?;
    let mut slots = Vec::new();
    decode_slots(decoder, |slot| slots.push(slot))?;
    Ok(slots)
}

/// Files commits under new times, none later than its old one. Each comes as its old time, its new one and its
/// entry in the log, oldest first.
pub(super) fn move_commits(
    transaction: &mut Transaction<'_>,
    moves: &[(TxTime, TxTime, Value<'_>)],
) -> Result<()> {
    let erased = Vec::from_iter(moves.iter().map(|(old, ..)| keys::erased(*old)));
    for ((old, new, logged), erased) in moves.iter().zip(Reader::new(transaction.base()).get_many(&erased)?) {
        let entry = LogEntry::decode(logged)?;
        entry.mentions(*old).iter().for_each(|key| transaction.delete(key));
        entry.mentions(*new).iter().for_each(|key| transaction.put(key, &[]));
        let mut refile = |key: &dyn Fn(TxTime) -> Key, value: &[u8]| {
            transaction.delete(&key(*old));
            transaction.put(&key(*new), value);
        };
        refile(&keys::log, logged);
        erased.iter().for_each(|ids| refile(&keys::erased, ids));
        if let stage @ 1.. = entry.stage {
            refile(&|tx| keys::boundary(Axis::Publication as u8, tx.0, stage), &[]);
            StageId(stage).set_time(transaction, *new);
        }
    }
    Ok(())
}

/// Receives the slots of one entry, in order; an error ends the scan.
pub type SlotSink<'a> = &'a mut dyn FnMut(&[Slot]) -> Result<()>;

impl Reader<'_> {
    /// The slots written by the commits in `(after, until]`.
    pub fn written_between(&self, after: TxTime, until: TxTime, sink: SlotSink<'_>) -> Result<()> {
        let mut slots = Vec::new();
        for entry in self.snapshot.scan(Scan::range(keys::log(after).u8(0), keys::log(until).u8(0))) {
            let (_, value) = entry?;
            let LogEntry { stage, slots: encoded, .. } = LogEntry::decode(&value)?;
            pour(encoded, &mut slots, sink)?;
            if stage != 0 {
                for chunk in self.snapshot.scan(Scan::prefix(StageId(stage).chunks())) {
                    sink(&chunk_slots(&chunk?.1)?)?;
                }
            }
        }
        Ok(())
    }

    /// The time of the first commit in the log, and of the last by each of `times`.
    pub fn log_bounds<const N: usize>(
        &self,
        times: [TxTime; N],
    ) -> Result<(Option<TxTime>, [Option<TxTime>; N])> {
        let until = |time| Scan::range(keys::log(TxTime::MIN), keys::log(time).u8(0)).limit(1);
        let scans = times.iter().map(|time| until(*time).reversed()).chain([until(TxTime::MAX)]);
        let found = self.snapshot.scan_many(scans.collect())?;
        let time = |index: usize| Decoder::key(&found.get(index)?.first()?.0).i64().ok().map(TxTime);
        Ok((time(N), std::array::from_fn(time)))
    }

    /// The slots with a version that starts or ends in `(after, until]`.
    pub fn bounded_between(&self, after: ValidTime, until: ValidTime, sink: SlotSink<'_>) -> Result<()> {
        for entry in self.snapshot.scan(boundaries(Axis::Publication, after.0, until.0)) {
            let stage = Decoder::last_word(&entry?.0).u64()? as i64;
            self.pour_boundaries(boundaries(Axis::StartOfStage, stage - 1, stage), sink)?;
        }
        self.pour_boundaries(boundaries(Axis::Valid, after.0, until.0), sink)
    }

    /// At least the slots with a version recorded at its source in `(after, until]`.
    pub fn recorded_between(&self, after: SourceTime, until: SourceTime, sink: SlotSink<'_>) -> Result<()> {
        self.written_between(TxTime(after.0), TxTime(until.0), sink)?;
        self.pour_boundaries(boundaries(Axis::Source, after.0, until.0), sink)
    }

    fn pour_boundaries(&self, scan: Scan, sink: SlotSink<'_>) -> Result<()> {
        let mut slots = Vec::new();
        self.snapshot.scan(scan).try_for_each(|entry| pour(Decoder(&entry?.1), &mut slots, sink))
    }
}

fn boundaries(axis: Axis, after: i64, until: i64) -> Scan {
    Scan::range(keys::boundary(axis as u8, after, u64::MAX), keys::boundary(axis as u8, until, u64::MAX))
}

fn pour(encoded: Decoder<'_>, slots: &mut Vec<Slot>, sink: SlotSink<'_>) -> Result<()> {
    slots.clear();
    decode_slots(encoded, |slot| slots.push(slot))?;
    sink(slots)
}
