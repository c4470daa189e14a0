//! One search index in memory, and how it catches up with the store: it lists the records written or erased since it
//! last looked, and takes in their new versions. That can stop after any batch and go on later.

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::embed::log as embedded;
use super::erasures;
use super::ledger::Ledger;
use super::subject::Subject;
use super::text::{Analyzer, Postings, Timelines};
use super::vector::Points;
use crate::error::Result;
use crate::graph::{Body, Head, Kind, Position, Reader, Slot, State};
use crate::query::BATCH_ROWS;
use crate::time::TxTime;

/// How far a snapshot, or an index, has come.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    last_tx: TxTime,
    /// Embeddings arrive with no commit, so they have a log of their own.
    embedded: u64,
    #[serde(default)]
    repair_count: usize,
}

impl Stamp {
    pub fn read(reader: &Reader<'_>, subject: &Subject, state: &State) -> Result<Self> {
        let index = subject.definition().filter(|definition| definition.kind.is_embedding());
        let last = index.map(|index| embedded::last(reader.snapshot, index.id)).transpose()?.flatten();
        let (last_tx, repair_count) = (state.last_tx, state.account.repair_count());
        Ok(Self { last_tx, embedded: last.map_or(0, |last| last.number), repair_count })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Loaded {
    pub ledger: Ledger,
    /// The subject fills either the first two of these, or the third.
    pub postings: Postings,
    pub timelines: Timelines,
    pub points: Points,
    /// Every record written by then has been taken in, or is in `unread`. `None` at first.
    listed: Option<Stamp>,
    /// The first commit in the log, and the last by `listed`. A space that was emptied or restored has others.
    log_ends: [Option<TxTime>; 2],
    #[serde(skip)]
    unread: RoaringTreemap,
    /// Those of `unread` that an erasure has touched, which are to be read from their first version.
    #[serde(skip)]
    erased: RoaringTreemap,
    /// How many of the tenant's erasures have been listed.
    pub erasures: u64,
    /// Every version committed by then has been taken in.
    whole_until: TxTime,
    /// The postings or the points still hold something of an erased record.
    pub holds_erased: bool,
    /// Its [`size`](Self::size) when it was last saved, and the tenant's count of erasures then.
    #[serde(skip)]
    pub saved: (usize, u64),
}

#[derive(PartialEq, Eq)]
pub enum Progress {
    /// It holds all that the snapshot does, and perhaps more.
    CaughtUp,
    Stopped,
    /// It is of a history that the space no longer has.
    Stale,
}

impl Loaded {
    pub fn is_at(&self, stamp: Stamp) -> bool {
        self.listed == Some(stamp) && self.unread.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        !self.unread.is_empty()
    }

    /// How many texts or vectors it has taken in.
    pub fn size(&self) -> usize {
        self.ledger.count() - self.points.awaited_count()
    }

    pub fn size_bytes(&self) -> usize {
        let of_text = self.postings.size_bytes() + self.timelines.size_bytes();
        size_of::<Self>() + self.ledger.size_bytes() + of_text + self.points.size_bytes()
    }

    /// Takes in what the snapshot has and it has not, for as long as `goes_on` agrees and it stays within
    /// `most_bytes`. The work done is kept however this ends.
    pub fn catch_up(
        &mut self,
        reader: &Reader<'_>,
        subject: &Subject,
        stamp: Stamp,
        most_bytes: usize,
        goes_on: &mut dyn FnMut(&Self) -> Result<bool>,
    ) -> Result<Progress> {
        if self.listed.is_some_and(|listed| listed.repair_count != stamp.repair_count) {
            return Ok(Progress::Stale);
        }
        let listed_tx = self.listed.map_or(TxTime::MIN, |listed| listed.last_tx);
        // Another query may have brought the index past this snapshot.
        let is_older = stamp.last_tx < listed_tx;
        let (first, [last_listed, last]) = reader.log_bounds([listed_tx, stamp.last_tx])?;
        let [known_first, known_last] = self.log_ends;
        if known_first.is_some() && first != known_first || !is_older && last_listed != known_last {
            return Ok(Progress::Stale);
        }
        self.list(reader, subject, stamp, goes_on)?;
        self.list_erased(reader)?;
        self.listed = Some(Stamp { last_tx: stamp.last_tx.max(listed_tx), ..stamp });
        if !is_older {
            self.log_ends = [first, last];
        }

        let mut analyzer = subject.language().map(Analyzer::new).transpose()?;
        let mut unread = self.unread.clone().into_iter().map(Slot);
        while let slots = Vec::from_iter(unread.by_ref().take(BATCH_ROWS))
            && !slots.is_empty()
        {
            for slot in slots.iter().filter(|slot| self.erased.contains(slot.0)) {
                self.holds_erased |= self.ledger.erase(*slot);
                self.timelines.erase(*slot);
            }
            let heads = reader.heads(&slots)?;
            if !self.follow(reader, subject, analyzer.as_mut(), &heads, stamp.last_tx, most_bytes)? {
                return Ok(Progress::Stopped);
            }
            self.points.fetch_awaited(reader, &self.ledger, &slots)?;
            for slot in slots.iter().filter(|_| !is_older) {
                self.erased.remove(slot.0);
                self.unread.remove(slot.0);
            }
            if !goes_on(self)? {
                return Ok(Progress::Stopped);
            }
        }
        if !is_older {
            self.whole_until = stamp.last_tx;
        }
        Ok(Progress::CaughtUp)
    }

    /// Adds to `unread` the records that have changed since they were last listed.
    fn list(
        &mut self,
        reader: &Reader<'_>,
        subject: &Subject,
        stamp: Stamp,
        goes_on: &mut dyn FnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        let (listed, mut count) = (self.listed, 0);
        let mut add = |slot: Slot| {
            self.unread.extend((slot.kind() == Kind::Record).then_some(slot.0));
            count += 1;
            // Only an error ends the listing, since a part of it is of no use.
            if count % BATCH_ROWS == 0 { goes_on(self).map(drop) } else { Ok(()) }
        };
        let Some(listed) = listed else { return subject.each_record(reader, add) };
        reader.written_between(listed.last_tx, stamp.last_tx, &mut |slots| {
            slots.iter().copied().try_for_each(&mut add)
        })?;
        match subject.definition() {
            Some(index) if stamp.embedded > listed.embedded => {
                embedded::each_after(reader.snapshot, index.id, listed.embedded, add)
            }
            _ => Ok(()),
        }
    }

    fn list_erased(&mut self, reader: &Reader<'_>) -> Result<()> {
        let count = erasures::count(reader.snapshot)?;
        if count < self.erasures {
            // What this older snapshot shows of them must be taken out again.
            self.erased |= &self.unread;
        } else if count > self.erasures && self.listed.is_some() {
            for slots in erasures::slots_after(reader.snapshot, self.erasures) {
                self.erased
                    .extend(slots?.iter().filter(|slot| slot.kind() == Kind::Record).map(|slot| slot.0));
            }
            self.unread |= &self.erased;
        }
        self.erasures = self.erasures.max(count);
        Ok(())
    }

    /// False if it outgrew `most_bytes`, which a few records with long histories are enough for.
    fn follow(
        &mut self,
        reader: &Reader<'_>,
        subject: &Subject,
        mut analyzer: Option<&mut Analyzer>,
        heads: &[Head<'_>],
        last_tx: TxTime,
        most_bytes: usize,
    ) -> Result<bool> {
        let mut versions = Vec::new();
        for head in heads {
            let after = if self.erased.contains(head.slot.0) { TxTime::MIN } else { self.whole_until };
            let from = Position { tx: TxTime(after.0 + 1), number: self.ledger.next_version(head.slot) };
            versions.extend(
                reader.history(head, from, last_tx, usize::MAX)?.into_iter().map(|version| (head, version)),
            );
        }
        for versions in versions.chunks(BATCH_ROWS) {
            let bodies = reader.bodies(versions.iter().map(|(head, version)| (*head, version.number)))?;
            for ((head, version), body) in versions.iter().zip(bodies) {
                let (digest, text) = subject.content(Body::decode(&body)?).unzip();
                let holding =
                    self.ledger.follow(head.slot, version, digest, |number| match analyzer.as_deref_mut() {
                        Some(analyzer) => self.postings.add(number, analyzer, &text.unwrap_or_default()),
                        None => self.points.await_vector(head.slot, number),
                    });
                if analyzer.is_some() {
                    self.timelines.follow(head.slot, version, holding);
                    if self.size_bytes() > most_bytes {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }
}
