//! Gives the versions that format 1 wrote their [`Marks`].
//!
//! Format 1 stored none. It worked them out from equal times whenever it read a history:
//!
//! - A commit that wrote to one id for several writers was a migration, so its versions are restatements.
//! - A source's version that starts at the time of one of the id's commits is undated.
//!
//! The upgrade stores what those two rules give, so that old data behaves as it did. It goes through each history
//! twice, first to find the migrations and then to mark. A long history takes several transactions for either.
//! Salvage upgrades before it mends, so any entry may be missing here.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::codec::{Decoder, pack, unpack};
use super::walker::Budget;
use super::{Head, Marks, Origin, Reader, Slot, Version, adjacency, keys, tag};
use crate::error::Result;
use crate::store::{Scan, Transaction};
use crate::time::TxTime;

/// Where the next step goes on.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// The key of the last head that is done.
    after_head: Vec<u8>,
    /// What is known of the id that follows it.
    history: History,
}

#[derive(Default, Serialize, Deserialize)]
struct History {
    pass: Pass,
    /// The last key that this pass has read.
    after: Vec<u8>,
    first_tx: Option<TxTime>,
    /// The commit and the source of the last version surveyed.
    last: Option<(TxTime, Option<NonZeroU64>)>,
    has_source: bool,
    migrations: Vec<TxTime>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Pass {
    #[default]
    Survey,
    MarkArchive,
    MarkSegments,
}

/// Marks some versions after `cursor`, which is empty at first. Gives the next cursor, unless all are done.
/// `written` is told the slots in which it finds each source's versions.
pub fn mark_versions(
    transaction: &mut Transaction<'_>,
    cursor: &[u8],
    written: &mut dyn FnMut(u64, Slot),
) -> Result<Option<Vec<u8>>> {
    let mut cursor: Cursor = if cursor.is_empty() { Cursor::default() } else { unpack(cursor)? };
    let base = transaction.base();
    let mut step = Step { transaction, reader: Reader::new(base), budget: Budget::STEP, written };
    let scans =
        [tag::RECORD_HEAD, tag::RELATIONSHIP_HEAD].map(|tag| Scan::prefix([tag]).after(&cursor.after_head));
    for entry in scans.into_iter().filter(|scan| scan.start < scan.end).flat_map(|scan| base.scan(scan)) {
        let (key, value) = entry?;
        let head = Head::decode(Slot(Decoder::key(&key).u64()?), value)?;
        if step.budget.is_spent() || !step.mark_id(&head, &mut cursor.history)? {
            return pack(&cursor).map(Some);
        }
        step.budget.spend(1, head.size_bytes());
        cursor = Cursor { after_head: key.into_owned(), history: History::default() };
    }
    Ok(None)
}

struct Step<'t, 's> {
    transaction: &'t mut Transaction<'s>,
    reader: Reader<'s>,
    budget: Budget,
    written: &'t mut dyn FnMut(u64, Slot),
}

impl Step<'_, '_> {
    /// False if the budget was spent before the id was done.
    fn mark_id(&mut self, head: &Head<'_>, history: &mut History) -> Result<bool> {
        if history.pass == Pass::Survey {
            if !self.pass_over_archive(head, history)? {
                return Ok(false);
            }
            self.survey(head.slot, head.tail(), history)?;
            if !history.has_source {
                return Ok(true);
            }
            history.pass = Pass::MarkArchive;
        }
        if history.pass == Pass::MarkArchive {
            if !self.pass_over_archive(head, history)? {
                return Ok(false);
            }
            history.pass = Pass::MarkSegments;
        }
        if !self.pass_over_archive(head, history)? {
            return Ok(false);
        }
        let tail = self.marked(head, head.tail(), history)?;
        if tail != head.tail() {
            let (slot, mut value) = (head.slot, Vec::new());
            Head::encode(
                &mut value,
                head.id(),
                head.ends(),
                head.count,
                head.archive,
                &tail,
                head.last_body(),
            );
            self.transaction.put(&keys::head(slot.kind(), slot), &value);
            if let Some(ends) = head.ends() {
                adjacency::write(self.transaction, slot, ends, head.count, &tail);
            }
        }
        Ok(true)
    }

    /// Goes on with the history's pass over the chunks or the segments. False if the budget was spent first.
    fn pass_over_archive(&mut self, head: &Head<'_>, history: &mut History) -> Result<bool> {
        if head.archive.count == 0 {
            return Ok(true);
        }
        let is_segment = history.pass == Pass::MarkSegments;
        let prefix = if is_segment { keys::segments(head.slot) } else { keys::archives(head.slot) };
        let snapshot = self.reader.snapshot;
        for entry in snapshot.scan(Scan::prefix(prefix).after(&history.after)) {
            if self.budget.is_spent() {
                return Ok(false);
            }
            let (key, value) = entry?;
            let mut versions = Decoder(&value);
            if is_segment {
                // Its start and its version's number come first.
                versions.i64()?;
                versions.varint()?;
            }
            if history.pass == Pass::Survey {
                self.survey(head.slot, versions.0, history)?;
            } else if let marked = self.marked(head, versions.0, history)?
                && marked != versions.0
            {
                self.transaction.put(&key, &[&value[..value.len() - versions.0.len()], &marked].concat());
            }
            history.after = key.into_owned();
        }
        history.after.clear();
        Ok(true)
    }

    /// Takes note of the next versions of a history. They are `encoded` newest first.
    fn survey(&mut self, slot: Slot, encoded: &[u8], history: &mut History) -> Result<()> {
        let versions: Vec<_> = self.reader.versions(encoded, u64::MAX).collect::<Result<_>>()?;
        self.budget.spend(versions.len(), 0);
        for Version { tx, origin, .. } in versions.into_iter().rev() {
            let source = origin.source();
            let earlier = history.last.replace((tx, source));
            if earlier.is_some_and(|earlier| earlier.0 == tx && earlier.1 != source)
                && history.migrations.last() != Some(&tx)
            {
                history.migrations.push(tx);
            }
            history.first_tx.get_or_insert(tx);
            if let Some(source) = source {
                history.has_source = true;
                (self.written)(source.get(), slot);
            }
        }
        Ok(())
    }

    /// The `encoded` versions with their marks. A staged one keeps its stage's number.
    fn marked(&mut self, head: &Head<'_>, encoded: &[u8], history: &History) -> Result<Vec<u8>> {
        let (mut decoder, mut marked) = (Decoder(encoded), Vec::new());
        while !decoder.is_empty() {
            let mut stage = None;
            let version = Version::decode(&mut decoder, 0, |id| self.reader.published_at(*stage.insert(id)))?;
            let start = TxTime(version.span.start.0);
            let is_undated = version.marks.is_undated
                || matches!(version.origin, Origin::Source(_))
                    && history.first_tx.is_some_and(|first| first <= start)
                    && self.reader.last_version(head, start)?.is_some_and(|found| found.tx == start);
            let is_restatement = version.marks.is_restatement || history.migrations.contains(&version.tx);
            Version { marks: Marks { is_undated, is_restatement, ..version.marks }, ..version }
                .encode(&mut marked, stage);
            self.budget.spend_versions(1, 0);
        }
        Ok(marked)
    }
}
