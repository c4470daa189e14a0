//! Works out exactly which holdings are visible at a time in the past, by applying the read rule to a copy of each
//! version's times.
//!
//! BM25 counts the documents that have a word. The ledger's bounds are good enough to propose hits, but let through
//! some holdings that are not visible, which would make those counts wrong.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::graph::{Coordinate, Slot, Version};
use crate::search::ledger::{Ledger, Number};
use crate::time::{SourceTime, TxTime, ValidTime};

const NOTHING: Number = Number::MAX;

#[derive(Default, Serialize, Deserialize)]
pub struct Timelines {
    /// Each record's come oldest first.
    marks: Vec<Mark>,
    /// The position of each record's last mark.
    lasts: HashMap<Slot, u32>,
}

/// A version, unless it changed nothing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mark {
    start: ValidTime,
    end: ValidTime,
    tx: TxTime,
    source: SourceTime,
    /// The record's first holding.
    record: Number,
    /// [`NOTHING`] if the version has no text.
    holding: Number,
}

impl Timelines {
    pub fn size_bytes(&self) -> usize {
        self.marks.capacity() * size_of::<Mark>() + self.lasts.capacity() * size_of::<(Slot, u32)>()
    }

    /// How many marks [`lengths`](Self::lengths) reads.
    pub fn count(&self) -> usize {
        self.marks.len()
    }

    pub fn follow(&mut self, slot: Slot, version: &Version, holding: Option<Number>) {
        let last = self.lasts.get(&slot).map(|last| self.marks[*last as usize]);
        let Some(record) = last.map(|last| last.record).or(holding) else { return };
        let Version { span, tx, .. } = *version;
        let (source, holding) = (version.recorded_at(), holding.unwrap_or(NOTHING));
        let repeats = |last: Mark| {
            last.holding == holding
                && last.start <= span.start
                && span.end <= last.end
                && last.source <= source
        };
        if !last.is_some_and(repeats) {
            self.lasts.insert(slot, self.marks.len() as u32);
            self.marks.push(Mark { start: span.start, end: span.end, tx, source, record, holding });
        }
    }

    pub fn erase(&mut self, slot: Slot) {
        self.lasts.remove(&slot);
    }

    /// Leaves no trace of erased records.
    pub fn purge(&mut self, ledger: &Ledger) {
        self.marks
            .iter_mut()
            .filter(|mark| ledger.is_erased(mark.record))
            .for_each(|mark| *mark = Mark::default());
    }

    /// The length of each holding that shows at a coordinate, and zero for the others.
    pub fn lengths(&self, ledger: &Ledger, Coordinate { valid, known }: Coordinate) -> Vec<u32> {
        let (mut lengths, mut is_decided) = (vec![0; ledger.count()], vec![false; ledger.count()]);
        for mark in self.marks.iter().rev() {
            let applies = (mark.start <= valid)
                & (valid < mark.end)
                & (mark.tx <= known.tx)
                & (mark.source <= known.source);
            if applies
                && !std::mem::replace(&mut is_decided[mark.record as usize], true)
                && mark.holding != NOTHING
            {
                lengths[mark.holding as usize] = ledger.length(mark.holding);
            }
        }
        lengths
    }
}
