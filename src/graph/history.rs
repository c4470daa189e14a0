//! An id's versions as they were written.

use super::archive::chunks_until;
use super::{Head, Reader, Version, keys};
use crate::error::Result;
use crate::store::Scan;
use crate::time::TxTime;

/// Where a version stands in its id's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Position {
    pub tx: TxTime,
    pub number: u64,
}

impl Position {
    pub const FIRST: Self = Self { tx: TxTime::MIN, number: 0 };
}

impl Reader<'_> {
    /// Gives the versions committed by `tx`, newest first, for as long as `each` returns true.
    pub fn each_version_until(
        &self,
        head: &Head<'_>,
        tx: TxTime,
        mut each: impl FnMut(Version) -> bool,
    ) -> Result<()> {
        let mut goes_on = |versions: &mut dyn Iterator<Item = Result<Version>>| -> Result<bool> {
            for version in versions {
                let version = version?;
                if version.tx <= tx && !each(version) {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        if goes_on(&mut self.tail(head))? && head.archive.count > 0 {
            for entry in self.snapshot.scan(chunks_until(head.slot, tx)) {
                if !goes_on(&mut self.chunk(&entry?)?)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The id's last write by `tx`, over any span.
    pub fn last_version(&self, head: &Head<'_>, tx: TxTime) -> Result<Option<Version>> {
        let mut last = None;
        self.each_version_until(head, tx, |version| {
            last = Some(version);
            false
        })?;
        Ok(last)
    }

    /// Up to `limit` versions from `from` on that were committed by `tx`, oldest first.
    pub fn history(&self, head: &Head<'_>, from: Position, tx: TxTime, limit: usize) -> Result<Vec<Version>> {
        let mut versions = Vec::new();
        let keep = |versions: &mut Vec<Version>, newest_first: Vec<Version>| {
            let wanted = |version: &Version| {
                version.number >= from.number && version.tx >= from.tx && version.tx <= tx
            };
            versions.extend(newest_first.into_iter().rev().filter(wanted));
        };
        if from.number < head.archive.count {
            let mut chunks = Scan::prefix(keys::archives(head.slot));
            let before = Scan::range(&chunks.start, keys::archive(head.slot, from.tx, from.number + 1));
            if let Some((first_key, _)) = self.snapshot.scan(before.reversed().limit(1)).next().transpose()? {
                chunks.start = first_key.into_owned();
            }
            chunks.end = chunks_until(head.slot, tx).end;
            for entry in self.snapshot.scan(chunks) {
                keep(&mut versions, self.chunk(&entry?)?.collect::<Result<_>>()?);
                if versions.len() >= limit {
                    break;
                }
            }
        }
        keep(&mut versions, self.tail(head).collect::<Result<_>>()?);
        versions.truncate(limit);
        Ok(versions)
    }
}
