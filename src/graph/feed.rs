//! The commit log as the change feed and `telha log` read it: commit by commit, and what each wrote to an id.

use std::collections::VecDeque;

use roaring::RoaringTreemap;

use super::attribution::LogEntry;
use super::codec::Decoder;
use super::slot::decode_slots;
use super::{Attribution, Head, Id, Position, Reader, Version, keys, tag};
use crate::error::Result;
use crate::store::Scan;
use crate::time::TxTime;

/// The whole of the key that every commit rewrites.
pub const COMMIT_SIGNAL: u8 = tag::STATE;

/// One commit.
pub struct Logged {
    pub tx: TxTime,
    /// At least the slots that it wrote.
    pub slots: RoaringTreemap,
    /// An erasing commit writes no version. An id that kept some is listed too.
    pub erased: Vec<Id>,
    pub attribution: Attribution,
}

impl Reader<'_> {
    /// The commits after `after`, until either limit is passed, and whether they are all that there are.
    pub fn commits_after(
        &self,
        after: TxTime,
        most_commits: usize,
        most_slots: usize,
    ) -> Result<(VecDeque<Logged>, bool)> {
        let (mut commits, mut slot_count) = (VecDeque::<Logged>::new(), 0);
        for entry in self.snapshot.scan(Scan::prefix([tag::LOG]).after(&keys::log(after)).limit(most_commits))
        {
            let (key, value) = entry?;
            let commit = self.logged(TxTime(Decoder::key(&key).i64()?), LogEntry::decode(&value)?)?;
            slot_count += commit.slots.len();
            commits.push_back(commit);
            if slot_count >= most_slots as u64 {
                break;
            }
        }
        let until = commits.back().map_or(after, |last| last.tx);
        for entry in self.snapshot.scan(Scan::range(keys::erased(after).u8(0), keys::erased(until).u8(0))) {
            let (key, ids) = entry?;
            let tx = TxTime(Decoder::key(&key).i64()?);
            if let Ok(index) = commits.binary_search_by_key(&tx, |commit| commit.tx) {
                commits[index].erased = decode_ids(&ids);
            }
        }
        let is_all = commits.len() < most_commits && slot_count < most_slots as u64;
        Ok((commits, is_all))
    }

    /// The times of the last `limit` commits from `since` to `until`, newest first.
    pub fn commit_times(&self, since: TxTime, until: TxTime, limit: usize) -> Result<Vec<TxTime>> {
        let scan = Scan::range(keys::log(since), keys::log(until).u8(0)).reversed().limit(limit);
        self.snapshot.scan(scan).map(|entry| Decoder::key(&entry?.0).i64().map(TxTime)).collect()
    }

    /// The commits at these times, in order. `None` for one that is not wanted.
    pub fn commits_at(
        &self,
        times: &[TxTime],
        is_wanted: impl Fn(&Attribution) -> bool,
    ) -> Result<Vec<Option<Logged>>> {
        let wanted = Vec::from_iter(times.iter().flat_map(|tx| [keys::log(*tx), keys::erased(*tx)]));
        let (stored, mut commits) = (self.get_many(&wanted)?, Vec::new());
        for (tx, [logged, erased]) in times.iter().zip(stored.as_chunks().0) {
            let entry = logged.as_deref().map_or(Ok(LogEntry::EMPTY), LogEntry::decode)?;
            let commit = is_wanted(&entry.attribution()?).then(|| self.logged(*tx, entry)).transpose()?;
            let erased = erased.as_deref().unwrap_or_default();
            commits.push(commit.map(|commit| Logged { erased: decode_ids(erased), ..commit }));
        }
        Ok(commits)
    }

    /// As yet without its erased ids.
    fn logged(&self, tx: TxTime, entry: LogEntry<'_>) -> Result<Logged> {
        let mut slots = RoaringTreemap::new();
        match entry.stage {
            0 => decode_slots(entry.slots, |slot| _ = slots.insert(slot.0))?,
            _stage => self.written_between(TxTime(tx.0 - 1), tx, &mut |part| {
                slots.extend(part.iter().map(|slot| slot.0));
                Ok(())
            })?,
        }
        Ok(Logged { tx, slots, erased: Vec::new(), attribution: entry.attribution()? })
    }

    pub fn has_erased_after(&self, tx: TxTime) -> Result<bool> {
        let later = Scan::prefix([tag::ERASED]).after(&keys::erased(tx)).limit(1);
        Ok(self.snapshot.scan(later).next().transpose()?.is_some())
    }

    /// The versions of an id that the commit at `tx` wrote, oldest first.
    pub fn written_at(&self, head: &Head<'_>, tx: TxTime) -> Result<Vec<Version>> {
        // Starting past the archive spares a look at it.
        let number = if tx > head.archive.last_tx { head.archive.count } else { 0 };
        self.history(head, Position { tx, number }, tx, usize::MAX)
    }
}

fn decode_ids(stored: &[u8]) -> Vec<Id> {
    stored.as_chunks().0.iter().copied().map(Id::from_bytes).collect()
}
