//! What a publication needs to know of its source: where the release goes, and which ids the others spoke of.

use std::num::NonZeroU64;

use foldhash::{HashMap, HashSet};
use roaring::RoaringTreemap;

use super::row_dates::{RowDate, RowDates};
use super::silence::Silence;
use crate::error::Result;
use crate::graph::codec::damaged;
use crate::graph::stack::Statement;
use crate::graph::{self, Entity, Id, Marks, Origin, Reader, Slot, Version};
use crate::ingest::footprint::{self, Footprint};
use crate::ingest::release::{Intent, Kind, Placing, Release, Terms};
use crate::ingest::source::releases;
use crate::ingest::traces::leads::Fingerprint;
use crate::store::{Snapshot, Transaction};
use crate::time::{SourceTime, Span, TxTime, ValidTime};

/// The valid times that a release speaks of. What its source had claimed there and it does not repeat is withdrawn.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub from: ValidTime,
    /// A row with no start was true for as long as its source said so, and ends no earlier than this.
    undated_from: ValidTime,
    /// The deletion of a source takes back its dated snapshots whole.
    spares_snapshots: bool,
}

impl Scope {
    pub fn starting(from: ValidTime) -> Self {
        Self { from, undated_from: from, spares_snapshots: true }
    }

    pub fn of(terms: Terms, date: SourceTime) -> Self {
        let scope = Self::starting(terms.floor(date));
        if terms.kind == Kind::History && !terms.corrects {
            Self { undated_from: ValidTime(date.0), ..scope }
        } else {
            scope
        }
    }

    /// As it applies to one of the source's versions.
    pub fn over(self, version: &Version) -> Span {
        let is_spared = version.marks.is_undated && (self.spares_snapshots || version.source_time.is_none());
        Span::starting(if is_spared { self.undated_from } else { self.from })
    }
}

/// The date that a release's versions carry.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub source_time: Option<SourceTime>,
    /// The release's own commit, unless it is being published now.
    pub first_tx: Option<TxTime>,
    now: TxTime,
}

impl Stamp {
    pub fn of(release: &Release, now: TxTime) -> Self {
        Self { source_time: release.terms.date, first_tx: Some(release.tx), now }
    }

    /// For a statement that goes with another id's `version`.
    pub fn of_version(version: &Version, now: TxTime) -> Self {
        Self {
            source_time: version.source_time,
            first_tx: Some(version.first_tx()).filter(|tx| *tx != now),
            now,
        }
    }

    pub fn date(self) -> SourceTime {
        self.source_time.unwrap_or(SourceTime(self.first_tx.unwrap_or(self.now).0))
    }

    pub fn is_on(self, statement: &Statement<'_>) -> bool {
        statement.version.recorded_at() == self.date()
    }

    /// A statement of the release with the span and body of `other`.
    pub fn on(self, other: Statement<'_>, origin: Origin) -> Statement<'_> {
        let marks =
            Marks { is_undated: other.version.marks.is_undated, first_tx: self.first_tx, ..Marks::default() };
        let version = Version { tx: self.now, source_time: self.source_time, origin, marks, ..other.version };
        Statement::new(version, other.given)
    }
}

/// The slots that a publication has come across.
#[derive(Default)]
pub struct Spoken {
    /// Those that it has rows for, or has withdrawn though it is partial.
    pub said: RoaringTreemap,
    /// Those that stay as they were, since a row of theirs was refused.
    pub held: RoaringTreemap,
    /// Those that a backfill or a removal has changed.
    pub revised: RoaringTreemap,
    /// The ids that the source said nothing of, and all of whose rows the graph refused.
    pub strangers: Vec<Fingerprint>,
    /// The ids that the source said nothing of, and that had a usable row beside one that the worker set aside.
    pub met: Vec<Fingerprint>,
    pub row_dates: Vec<RowDate>,
}

impl Spoken {
    pub fn absorb(&mut self, other: Self) {
        self.said |= other.said;
        self.held |= other.held;
        self.revised |= other.revised;
        self.strangers.extend(other.strangers);
        self.met.extend(other.met);
        self.row_dates.extend(other.row_dates);
    }
}

/// The source as it was before this publication.
#[derive(Clone)]
pub struct Before {
    pub source: NonZeroU64,
    pub placing: Placing,
    footprint: Footprint,
    /// At least the slots whose claims the publication can change.
    pub known: RoaringTreemap,
    /// Those of them that have had a row set aside, and so keep what they had.
    pub kept: RoaringTreemap,
    /// The other ids that the worker set a row aside for.
    pub strangers: HashSet<Fingerprint>,
    /// One of those was erased.
    pub has_erased_stranger: bool,
    pub row_dates: RowDates,
    /// By version. Empty unless there are later releases.
    silences: HashMap<u64, Silence>,
    /// All that were ever published, in that order. Empty unless the publication goes beneath one or takes its place.
    releases: Vec<Release>,
}

impl Before {
    pub fn read(snapshot: &dyn Snapshot, number: u64, placing: Placing) -> Result<Self> {
        let source = NonZeroU64::new(number).ok_or_else(|| damaged("a source has no number"))?;
        let footprint = Footprint::read(snapshot, number)?;
        let known = match placing.is_plain() && !placing.has_dated_links {
            true => footprint.said.clone(),
            false => footprint::ever_written(snapshot, number)?,
        };
        let silences = match placing.is_newest() {
            true => HashMap::default(),
            false => Silence::read_all(snapshot, number)?,
        };
        let mut releases = match placing.is_newest() && placing.replaced.is_none() {
            true => Vec::new(),
            false => releases(snapshot, number)?.all,
        };
        releases.sort_by_key(|release| release.tx);
        let row_dates = RowDates::read(snapshot, number, &placing)?;
        let (kept, strangers, has_erased_stranger) = Default::default();
        Ok(Self {
            source,
            placing,
            footprint,
            known,
            kept,
            strangers,
            has_erased_stranger,
            row_dates,
            silences,
            releases,
        })
    }

    /// For the ids of the rows that the worker set aside.
    pub fn keep(&mut self, snapshot: &dyn Snapshot, ids: &[Id]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let found = Reader::new(snapshot).open([], ids.iter().copied())?;
        self.has_erased_stranger |= !found.erased.is_empty();
        for (id, slot) in ids.iter().zip(found.slots) {
            match slot.filter(|slot| self.known.contains(slot.0)) {
                Some(slot) => self.kept.insert(slot.0),
                None => self.strangers.insert((*id).into()),
            };
        }
        Ok(())
    }

    /// Whether an id stays as it is, whatever its usable rows say. An answer changes only ids that its release wrote.
    pub fn holds(&self, slot: Slot, has_refused_row: bool) -> bool {
        match self.placing.intent {
            Intent::Answer => !self.known.contains(slot.0) || self.footprint.held.contains(slot.0),
            _ => self.known.contains(slot.0) && (has_refused_row || self.kept.contains(slot.0)),
        }
    }

    /// The slots that need not be looked at if their rows are as they are stored.
    pub fn skippable(&self) -> RoaringTreemap {
        if !self.placing.is_plain() {
            return RoaringTreemap::new();
        }
        let mut slots = &self.footprint.said - &self.footprint.held - &self.kept;
        if self.placing.has_dated_links {
            // A new row for a record can come between two of a link's.
            let links = graph::Kind::Relationship.slots();
            slots.remove_range(links.start.0..links.end.0);
        }
        slots
    }

    pub fn is_newest(&self) -> bool {
        self.placing.is_newest()
    }

    /// In a commit at `now`.
    pub fn stamp(&self, now: TxTime) -> Stamp {
        match (self.placing.intent, &self.placing.replaced) {
            (Intent::Answer | Intent::Removal, Some(release)) => Stamp::of(release, now),
            _ => Stamp { source_time: self.placing.terms.date, first_tx: None, now },
        }
    }

    pub fn scope(&self, stamp: Stamp) -> Scope {
        let spares_snapshots = self.placing.intent != Intent::Deletion;
        Scope { spares_snapshots, ..Scope::of(self.placing.terms, stamp.date()) }
    }

    /// Whether one of the source's versions is from before a deletion that this release goes beneath.
    pub fn is_deleted(&self, version: &Version) -> bool {
        self.placing.deleted_at.is_some_and(|deleted_at| version.first_tx() <= deleted_at)
    }

    /// Whether one of the source's versions goes with the release that is being removed or replaced. The layer of one
    /// that is replaced is edited instead.
    pub fn is_taken_back(&self, version: &Version) -> bool {
        let is_replaced = self.placing.replaced.is_some_and(|one| one.tx == version.first_tx());
        match self.placing.intent {
            Intent::Removal => is_replaced,
            Intent::Load => is_replaced && self.is_own_dated(version),
            Intent::Answer | Intent::Deletion => false,
        }
    }

    /// The releases that were published at this time or later. See `releases` for when that is known.
    pub fn releases_from(&self, tx: TxTime) -> &[Release] {
        &self.releases[self.releases.partition_point(|release| release.tx < tx)..]
    }

    /// Whether a version is one of the source's rows with a source time other than its release's, or the end of a link
    /// that such a row brought about.
    pub fn is_own_dated(&self, version: &Version) -> bool {
        let is_of =
            |release: &Release| release.tx == version.first_tx() && release.date() != version.recorded_at();
        version.origin.source() == Some(self.source)
            && (version.origin == Origin::Source(self.source) || version.source_time.is_some())
            && !(version.marks.is_echo || version.marks.is_retraction)
            && !self.is_deleted(version)
            && self.releases_from(version.first_tx()).first().is_some_and(is_of)
    }

    /// The release whose word on an id counts at the date of a later one. `None` if it was left as it was found.
    pub fn speaker<'r>(&'r self, mut release: &'r Release, entity: &Entity<'_>) -> Option<&'r Release> {
        let own = (entity.id, entity.slot);
        let ids = &[own, entity.ends.map_or(own, |[from, _]| (from.id, from.slot))];
        let silence = |release: &Release| self.silences.get(&release.version);
        // A row that is set aside keeps what it had, even if that came from a release which is replaced.
        while silence(release).is_some_and(|silence| silence.holds(ids)) {
            let by = release.version;
            release = self.releases.iter().find(|old| old.ended.is_some_and(|ended| ended.1 == by))?;
        }
        (!release.terms.is_partial || silence(release)?.says(ids)).then_some(release)
    }

    /// The slots to look at although the publication has no row for them.
    pub fn unsaid(&self, spoken: &Spoken) -> RoaringTreemap {
        let Placing { intent, terms, replaced, deleted_at, .. } = self.placing;
        if intent == Intent::Answer {
            return RoaringTreemap::new();
        }
        let mut slots = &self.known - &self.kept - &spoken.said - &spoken.held;
        if terms.is_partial && replaced.is_none() && deleted_at.is_none() {
            // A relationship goes with the record that it starts from.
            let records = graph::Kind::Record.slots();
            slots.remove_range(records.start.0..records.end.0);
        }
        slots
    }

    /// Stores what the publication spoke of, for the next ones to read.
    pub fn succeed(&self, transaction: &mut Transaction<'_>, version: u64, spoken: &Spoken) -> Result<()> {
        let (Placing { intent, terms, .. }, source) = (&self.placing, self.source.get());
        let held = &spoken.held | &self.kept;
        let mut said = &spoken.said | &spoken.revised | &held;
        if terms.is_partial || !self.is_newest() || matches!(intent, Intent::Answer | Intent::Removal) {
            said |= &self.footprint.said;
        }
        self.row_dates.save(transaction, source, (version, &self.placing), &spoken.row_dates, &held)?;
        let held = match intent {
            Intent::Load => {
                let mut strangers = self.strangers.clone();
                strangers.extend(&spoken.strangers);
                for id in &spoken.met {
                    strangers.remove(id);
                }
                let said = if terms.is_partial { spoken.said.clone() } else { RoaringTreemap::new() };
                Silence { held: held.clone(), said, strangers }
                    .save(transaction, source, version)
                    .map(|()| held)?
            }
            _ => self.footprint.held.clone(),
        };
        Footprint { said, held }.save(transaction, source, &self.footprint)
    }
}
