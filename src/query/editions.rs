//! Shows a record's provenance as it is in the release that is live at a read's times.
//!
//! A stored version cites the release that wrote it. If the live one has the same row, its table of
//! [moves](crate::ingest::moves) says where. A row that the live release lacks, such as an earlier state in an extract,
//! keeps its stored citation.
//!
//! A backfill or a removal can put an equal version, with another citation, in the place of the one that a later
//! release was compared with. That one is still in the id's history. So in such a source, a citation that is not found
//! is looked up again by those of its *twins*: the versions of the same source that say the same.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::error::Result;
use crate::graph::numbered::Numbered;
use crate::graph::{self, Body, Coordinate, Origin, Provenance, Reader, RevisedSources, Row, Slot, State};
use crate::ingest::moves::{Citation, Finder, Table};
use crate::ingest::release::{Release, Releases};
use crate::ingest::source::{self, Source, Version};
use crate::store::Snapshot;
use crate::time::{SourceTime, TxTime};

/// The version that a release relied on is the last one dated no later, unless a few have been put in since.
const TWINS_TRIED: usize = 8;

/// What one read has found out about the sources of its records.
#[derive(Default)]
pub struct Editions {
    revised: RevisedSources,
    last_tx: TxTime,
    /// By number. `None` for a source with one version.
    sources: HashMap<u64, Option<Editioned>>,
    finder: Finder,
    /// The provenance of a version's twins, by its slot and number and the live release.
    twins: HashMap<(Slot, u64, u64), Vec<Vec<Provenance>>>,
    /// The statements of the id whose twins were last looked for, since its rows come together.
    history: Option<((Slot, TxTime), Vec<graph::Version>)>,
    /// The work that the read has yet to be charged for, in rows.
    work: u64,
}

struct Editioned {
    source: Source,
    /// The release that is live now, which most reads want.
    newest: Option<Release>,
    /// Read only for a past time, by transaction time.
    all: HashMap<TxTime, Releases>,
    by_version: HashMap<u64, Option<Live>>,
}

#[derive(Clone, Copy)]
struct Live {
    source: u64,
    version: u64,
    date: SourceTime,
    moves: Option<Table>,
    may_have_twins: bool,
}

/// A row whose stored provenance is not that of the live release.
struct Outdated<'r, 's> {
    row: &'r Row<'s>,
    at: Coordinate,
    live: Live,
    stored: Vec<Provenance>,
}

impl Outdated<'_, '_> {
    fn key(&self) -> (Slot, u64, u64) {
        (self.row.head.slot, self.row.version.number, self.live.version)
    }

    fn lookup(&self, spans: &[Provenance]) -> Option<(Table, Citation)> {
        Some((self.live.moves?, Citation::new(self.row.head.slot, spans.first()?)))
    }
}

impl Editions {
    /// Until this is called, all provenance is shown as it is stored.
    pub fn begin(&mut self, state: &State) {
        (self.revised, self.last_tx) = (state.account.revised_sources, state.last_tx);
    }

    pub fn are_needed(&self) -> bool {
        !self.revised.is_empty()
    }

    pub fn take_work(&mut self) -> u64 {
        std::mem::take(&mut self.work)
    }

    /// A row's provenance at `at`, given what is `stored`.
    pub fn follow<'s>(
        &mut self,
        reader: &Reader<'s>,
        row: &Row<'s>,
        stored: Vec<Provenance>,
        at: Coordinate,
    ) -> Result<Vec<Provenance>> {
        let Some(live) = self.live(reader.snapshot, &stored, at)? else { return Ok(stored) };
        let outdated = Outdated { row, at, live, stored };
        if let Some(place) = self.place(reader.snapshot, &outdated, &outdated.stored)? {
            return Ok(place);
        }
        if live.may_have_twins && !self.twins.contains_key(&outdated.key()) {
            self.find_twins(reader, &[&outdated])?;
        }
        for twin in self.twins.remove(&outdated.key()).unwrap_or_default() {
            if let Some(place) = self.place(reader.snapshot, &outdated, &twin)? {
                return Ok(place);
            }
        }
        Ok(outdated.stored)
    }

    /// Saves [`follow`](Self::follow) most of its round trips for these rows.
    pub fn prefetch<'r, 's: 'r>(
        &mut self,
        reader: &Reader<'s>,
        rows: impl Iterator<Item = (&'r Row<'s>, Coordinate)>,
    ) -> Result<()> {
        let (snapshot, mut outdated, mut lost) = (reader.snapshot, Vec::new(), Vec::new());
        for (row, at) in rows {
            let stored = row.body()?.provenance()?;
            outdated.extend(self.live(snapshot, &stored, at)?.map(|live| Outdated { row, at, live, stored }));
        }
        self.finder
            .fetch(snapshot, &Vec::from_iter(outdated.iter().filter_map(|one| one.lookup(&one.stored))))?;
        for one in outdated.iter().filter(|one| one.live.may_have_twins) {
            lost.extend(self.place(snapshot, one, &one.stored)?.is_none().then_some(one));
        }
        self.find_twins(reader, &lost)
    }

    /// Where the live release has the row that was stored with `spans`.
    fn place(
        &mut self,
        snapshot: &dyn Snapshot,
        row: &Outdated<'_, '_>,
        spans: &[Provenance],
    ) -> Result<Option<Vec<Provenance>>> {
        let Some(first) = spans.first() else { return Ok(None) };
        if first.source_version == row.live.version {
            return Ok(Some(spans.to_vec()));
        }
        let Some((table, citation)) = row.lookup(spans) else { return Ok(None) };
        let moved = self.finder.find(snapshot, table, citation)?;
        Ok(moved.map(|moved| moved.provenance(first.source_id, row.live.version)))
    }

    fn find_twins<'s>(&mut self, reader: &Reader<'s>, rows: &[&Outdated<'_, 's>]) -> Result<()> {
        let numbers: Vec<_> = rows.iter().map(|row| self.candidates(reader, row)).collect::<Result<_>>()?;
        let wanted = rows
            .iter()
            .zip(&numbers)
            .flat_map(|(one, numbers)| numbers.iter().map(|number| (&one.row.head, *number)));
        let bodies = reader.bodies(wanted)?;
        self.work += bodies.len() as u64;
        let mut bodies =
            bodies.iter().map(|body| Body::decode(body).and_then(|body| Ok((body, body.provenance()?))));
        for (one, numbers) in rows.iter().zip(&numbers) {
            let candidates: Vec<_> = bodies.by_ref().take(numbers.len()).collect::<Result<_>>()?;
            // A patch or a migration keeps a row's citation and not its values.
            let original = candidates.iter().find(|(_, spans)| *spans == one.stored);
            let original = original.map_or(one.row.body()?, |(body, _)| *body);
            let twins = candidates
                .into_iter()
                .filter(|(body, spans)| *spans != one.stored && body.says_the_same(&original));
            self.twins.insert(one.key(), twins.map(|(_, spans)| spans).collect());
        }
        Ok(())
    }

    /// The numbers of the versions that the live release may have relied on, the likeliest first.
    fn candidates(
        &mut self,
        reader: &Reader<'_>,
        Outdated { row, at, live, .. }: &Outdated<'_, '_>,
    ) -> Result<Vec<u64>> {
        let key = (row.head.slot, at.known.tx);
        if self.history.as_ref().is_none_or(|(known, _)| *known != key) {
            let mut statements = Vec::new();
            reader.each_version_until(&row.head, at.known.tx, |version| {
                statements.extend((!version.marks.is_restatement && !version.deleted).then_some(version));
                true
            })?;
            statements.sort_by_key(|version| Reverse(version.recorded_at()));
            self.work += row.head.count;
            self.history = Some((key, statements));
        }
        let is_own = |version: &graph::Version| matches!(version.origin, Origin::Source(source) if source.get() == live.source);
        let candidates = self.history.iter().flat_map(|(_, statements)| statements).filter(|version| {
            is_own(version) && version.span.contains(at.valid) && version.recorded_at() <= live.date
        });
        Ok(candidates.take(TWINS_TRIED).map(|version| version.number).collect())
    }

    /// The release that is live at `at`, unless that is the one cited.
    fn live(
        &mut self,
        snapshot: &dyn Snapshot,
        stored: &[Provenance],
        at: Coordinate,
    ) -> Result<Option<Live>> {
        let Some(cited) = stored.first() else { return Ok(None) };
        let number = Numbered::number(cited.source_id.0);
        if !self.revised.may_contain(number) {
            return Ok(None);
        }
        let known = match self.sources.entry(number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(Editioned::read(snapshot, number)?),
        };
        let Some(known) = known else { return Ok(None) };
        let version = match (known.newest_at(at, self.last_tx), known.all.entry(at.known.tx)) {
            (Some(newest), _) => Some(newest),
            (None, Entry::Occupied(all)) => all.get().live_at(at),
            (None, Entry::Vacant(unread)) => {
                self.work += known.source.latest_version;
                unread.insert(source::releases_at(snapshot, number, at.known.tx)?).live_at(at)
            }
        };
        let Some(version) = version.filter(|version| *version != cited.source_version) else {
            return Ok(None);
        };
        Ok(*match known.by_version.entry(version) {
            Entry::Occupied(live) => live.into_mut(),
            Entry::Vacant(unknown) => {
                let version = Version::find(snapshot, known.source.version_id(version))?;
                unknown
                    .insert(version.and_then(|version| Live::of(&known.source, &version, version.release()?)))
            }
        })
    }
}

impl Live {
    fn of(source: &Source, version: &Version, release: Release) -> Option<Self> {
        let (moves, may_have_twins) = (version.published.as_ref()?.moves, source.is_rearranged);
        Some(Self {
            source: source.number,
            version: release.version,
            date: release.date(),
            moves,
            may_have_twins,
        })
    }
}

impl Editioned {
    fn read(snapshot: &dyn Snapshot, number: u64) -> Result<Option<Self>> {
        let Some(source) = Source::find(snapshot, number)?.filter(|source| source.latest_version > 1) else {
            return Ok(None);
        };
        let version = Version::find(snapshot, source.version_id(source.live_version))?;
        let newest = version.as_ref().and_then(Version::release);
        let live = version.zip(newest).and_then(|(version, newest)| Live::of(&source, &version, newest));
        Ok(Some(Self {
            by_version: HashMap::from_iter([(source.live_version, live)]),
            source,
            newest,
            all: HashMap::default(),
        }))
    }

    /// The version that is live now, if it plainly is at `at` too.
    fn newest_at(&self, at: Coordinate, last_tx: TxTime) -> Option<u64> {
        let newest = self.newest.as_ref()?;
        // One that a removal has uncovered has not been live ever since it was published.
        let since = if newest.version == self.source.latest_version { newest.tx } else { last_tx };
        (at.known.tx >= since && at.known.source >= newest.date() && at.valid >= newest.floor())
            .then_some(newest.version)
    }
}
