//! The input of a staged publication, which is too large for one transaction.
//!
//! A [`Publication`] reads the rows back from the spool for `apply`, collects the rows that the graph refuses, and
//! supplies the bookkeeping for the last transaction. An answer to a question is published in the same way, with
//! only the rows that it concerns.

use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};

use super::Ingestion;
use super::blob::{Page, in_writes, put_chunks};
use super::chain::Chain;
use super::clarification::{Clarification, Inherited};
use super::finish::{Finish, Letters, Outcome, finish_answer};
use super::letters::Letter;
use super::moves::{Move, Table, TableWriter};
use super::repeats::{self, Census};
use super::scratch::{self, Owner};
use super::source::{Questions, Source, Target, Version, VersionId};
use super::spool::{Spool, Spooled, decode_row, id_hash};
use crate::error::Result;
use crate::graph::codec::{Decoder, damaged, unpack};
use crate::graph::{Draft, Id, Reader, Slot};
use crate::jobs::{JobId, Running};
use crate::store::{Snapshot, Transaction};

/// A bitmap takes numbers in order many times faster than at random.
const HASHES_SORTED_AT_ONCE: usize = 1 << 22;
const HEADS_AT_ONCE: usize = 1_024;

/// To be run inside the publishing transaction, which must be given up if this fails.
pub type Finisher = Box<dyn Fn(&mut Transaction<'_>, Outcome) -> Result<()> + Send + Sync>;

/// Rows that lie in a spool. A deletion has none.
pub struct Publication<'a> {
    pub ingestion: &'a Ingestion,
    pub running: &'a Running,
    pub target: Target,
    spool: Spool,
    /// For each question, the option whose spans take the place of the guess.
    choices: Arc<[Option<u32>]>,
    purpose: Purpose,
    /// The slots whose repeats may be news, once that is known. [`drafts`](Self::drafts) leaves the other repeats out.
    unskipped: Option<Arc<RoaringTreemap>>,
    /// The slots that have a repeat and another row.
    several: RoaringTreemap,
    moves: TableWriter,
}

enum Purpose {
    Version {
        chain: Box<Chain>,
        inherited: Vec<Inherited>,
        letters: Letters,
    },
    /// Holds the hash of each id that the question is about.
    Answer(Arc<RoaringBitmap>),
}

impl<'a> Publication<'a> {
    fn new(
        ingestion: &'a Ingestion,
        running: &'a Running,
        target: Target,
        spool: Spool,
        choices: Arc<[Option<u32>]>,
        purpose: Purpose,
    ) -> Self {
        let (unskipped, several, moves) = Default::default();
        Self { ingestion, running, target, spool, choices, purpose, unskipped, several, moves }
    }

    /// Whether it restates some ids of a release, and leaves the rest alone.
    pub(super) fn is_answer(&self) -> bool {
        matches!(self.purpose, Purpose::Answer(_))
    }

    /// The nodes or the edges. No snapshot is held between batches.
    pub(super) fn drafts(&self, part: Spooled) -> impl Iterator<Item = Result<Vec<Draft>>> + use<'a> {
        let choices = self.choices.clone();
        let only = if let Purpose::Answer(ids) = &self.purpose { Some(ids.clone()) } else { None };
        let (store, target, unskipped) = (&*self.ingestion.store, self.target, self.unskipped.clone());
        self.pages(part).map(move |page| {
            let (mut rows, mut repeats) = (Vec::new(), Vec::new());
            for record in page?.records() {
                let record = record?;
                let Some(run) = repeats::decode_run(record) else {
                    rows.push(Some(decode_row(record, &choices, None)?.0));
                    continue;
                };
                if unskipped.as_ref().is_some_and(|slots| slots.is_empty()) {
                    continue;
                }
                for repeat in run {
                    let repeat = repeat?;
                    if unskipped.as_ref().is_none_or(|slots| slots.contains(repeat.moved.from.slot)) {
                        repeats.push(repeat);
                        rows.push(None);
                    }
                }
            }
            let mut restored = Vec::new().into_iter();
            if !repeats.is_empty() {
                let snapshot = &*store.snapshot(target.space)?;
                let source_id = Source::get(snapshot, target.source)?.id;
                restored = repeats::restore(&Reader::new(snapshot), source_id, target.version, &repeats)?
                    .into_iter();
            }
            let mut drafts =
                Vec::from_iter(rows.into_iter().filter_map(|row| row.or_else(|| restored.next()?)));
            only.iter().for_each(|only| drafts.retain(|draft| only.contains(id_hash(draft.id))));
            Ok(drafts)
        })
    }

    /// Finds the ids among `eligible` that the release plainly leaves as they are, and notes where their rows have moved.
    /// Call it before reading any rows.
    pub(super) fn skip_unchanged(&mut self, eligible: &RoaringTreemap) -> Result<RoaringTreemap> {
        if !matches!(&self.purpose, Purpose::Version { chain, .. } if chain.has_repeats) {
            return Ok(RoaringTreemap::new());
        }
        let pages = self.pages(Spooled::Nodes).chain(self.pages(Spooled::Edges));
        let mut census = Census::default();
        for page in pages.clone() {
            let mut ids = Vec::new();
            for record in page?.records() {
                let record = record?;
                match repeats::decode_run(record) {
                    Some(mut run) => {
                        run.try_for_each(|repeat| repeat.map(|repeat| census.count_repeat(&repeat)))?
                    }
                    None => ids.push(Draft::decode(&mut Decoder(record))?.id),
                }
            }
            let slots = Reader::new(&*self.ingestion.store.snapshot(self.target.space)?).slots(ids)?;
            slots.into_iter().flatten().for_each(|slot| census.count_whole_row(slot));
        }
        let [repeated, no_news, several] = census.finish();
        let skipped = no_news & eligible;
        let unskipped = repeated - &skipped;
        self.several = several - &skipped;
        self.moves.reserve(skipped.len() as usize);
        for page in pages.filter(|_| !skipped.is_empty()) {
            for record in page?.records() {
                for repeat in repeats::decode_run(record?).into_iter().flatten() {
                    self.note_moves(
                        Some(repeat?.moved).filter(|moved| !unskipped.contains(moved.from.slot)),
                    )?;
                }
            }
        }
        self.unskipped = Some(Arc::new(unskipped));
        Ok(skipped)
    }

    /// It may wait for a write, so hold no snapshot.
    pub(super) fn note_moves(&mut self, moves: impl IntoIterator<Item = Move>) -> Result<()> {
        if !self.is_answer() {
            moves.into_iter().for_each(|one| self.moves.push(one));
        }
        if self.moves.is_full() { self.store_moves().map(drop) } else { Ok(()) }
    }

    /// Stores the moves that have been noted so far.
    pub(super) fn store_moves(&mut self) -> Result<Option<Table>> {
        let pages = self.moves.take_pages();
        let Some(table) = self.moves.table() else { return Ok(None) };
        for pages in in_writes(pages) {
            self.running.write(move |transaction, job| {
                put_chunks(transaction, &pages);
                scratch::list(transaction, table.blob, Owner::lease(job))
            })?;
        }
        Ok(Some(table))
    }

    /// The hashes of the ids whose rows may lie apart.
    pub(super) fn repeated_ids(&self) -> Result<RoaringBitmap> {
        let (mut seen, mut repeated, mut hashes) = (RoaringBitmap::new(), RoaringBitmap::new(), Vec::new());
        let mut pages = self.pages(Spooled::IdHashes).peekable();
        while let Some(page) = pages.next() {
            hashes.extend(page?.decode(|record| Decoder(record).u32())?);
            if hashes.len() >= HASHES_SORTED_AT_ONCE || pages.peek().is_none() {
                hashes.sort_unstable();
                repeated
                    .extend(hashes.array_windows().filter_map(|[one, next]| (one == next).then_some(*one)));
                let batch = RoaringBitmap::from_iter(hashes.drain(..));
                repeated |= &seen & &batch;
                seen |= batch;
            }
        }
        // A repeat is spooled without its id.
        let mut slots = self.several.iter().map(Slot).peekable();
        while slots.peek().is_some() {
            let snapshot = self.ingestion.store.snapshot(self.target.space)?;
            let heads = Reader::new(&*snapshot).heads(&Vec::from_iter(slots.by_ref().take(HEADS_AT_ONCE)))?;
            hashes.extend(heads.iter().map(|head| id_hash(head.id())));
        }
        hashes.sort_unstable();
        Ok(repeated | RoaringBitmap::from_iter(hashes))
    }

    /// The ids of the rows that the worker set aside. They keep what they had.
    pub fn kept(&self) -> impl Iterator<Item = Result<Vec<Id>>> + use<'a> {
        let pages = self.pages(Spooled::Letters).map(|page| page?.decode::<Letter>(unpack));
        pages.map(|letters| Ok(letters?.into_iter().flat_map(|letter| letter.ids).collect()))
    }

    /// Sends a row to dead letters, where an answer's are already. It may wait for a write, so hold
    /// no snapshot.
    pub fn set_aside(&mut self, letter: &Letter) -> Result<()> {
        let Purpose::Version { letters, .. } = &mut self.purpose else { return Ok(()) };
        letters.push(letter)?;
        let Some((blob, chunks)) = letters.take_full() else { return Ok(()) };
        self.running.write(move |transaction, job| {
            put_chunks(transaction, &chunks);
            scratch::list(transaction, blob, Owner::lease(job))
        })
    }

    pub fn finish(self) -> Finisher {
        let (jobs, claim, target) = (self.running.writer(), self.running.claim(), self.target);
        match self.purpose {
            Purpose::Version { chain, inherited, letters } => {
                let finish = Finish::new(jobs, claim, target, *chain, inherited, letters);
                let hooks = self.ingestion.hooks.clone();
                Box::new(move |transaction, outcome| finish.run(transaction, &hooks, outcome))
            }
            Purpose::Answer(_) => Box::new(move |transaction, outcome| {
                finish_answer(transaction, &jobs, &claim, target, &outcome)
            }),
        }
    }

    fn pages(&self, part: Spooled) -> impl Iterator<Item = Result<Page>> + Clone + use<'a> {
        let interrupt = &self.running.interrupt;
        self.spool
            .pages(&*self.ingestion.store, self.target.space, part, 0)
            .map(|page| interrupt.check().and(page))
    }
}

/// The questions of each open version of a source, and where each stands.
fn open_questions(
    snapshot: &dyn Snapshot,
    target: Target,
) -> Result<Vec<(VersionId, Questions, Vec<Clarification>)>> {
    let mut all = Vec::new();
    for open in Source::get(snapshot, target.source)?.open_versions() {
        let Some(questions) =
            Version::get(snapshot, open)?.published.and_then(|published| published.questions)
        else {
            continue;
        };
        let ids = questions.numbers.iter().map(|number| JobId { space: target.space, number: *number });
        let clarifications = ids.map(|id| Clarification::get(snapshot, id)).collect::<Result<_>>()?;
        all.push((open, questions, clarifications));
    }
    Ok(all)
}

impl<'a> Publication<'a> {
    /// For a job that a worker has handed over, or a deletion.
    pub fn of_version(ingestion: &'a Ingestion, running: &'a Running) -> Result<Self> {
        let (target, chain) =
            (Target::of(&running.job)?, Chain::of(&running.job)?.unwrap_or_else(Chain::begin));
        let open = open_questions(&*ingestion.store.snapshot(target.space)?, target)?;
        let earlier = Vec::from_iter(open.into_iter().flat_map(|open| open.2));
        let inherited: Vec<Inherited> =
            chain.questions.iter().map(|question| question.inherit(&earlier)).collect();
        let (spool, choices) = (chain.spool, inherited.iter().map(|inherited| inherited.choice).collect());
        let purpose = Purpose::Version { chain: chain.into(), inherited, letters: Letters::new() };
        let mut publication = Self::new(ingestion, running, target, spool, choices, purpose);
        for page in publication.pages(Spooled::Letters) {
            page?.decode(unpack)?.iter().try_for_each(|letter| publication.set_aside(letter))?;
        }
        Ok(publication)
    }

    /// For the job that carries out an answer. `None` if a later version has been published since it was given.
    pub fn of_answer(ingestion: &'a Ingestion, running: &'a Running) -> Result<Option<Self>> {
        let (target, mut payload) = (Target::of(&running.job)?, Decoder(&running.job.payload));
        let (version, number) = (VersionId::decode(&mut payload)?, payload.u64()?);
        let open = open_questions(&*ingestion.store.snapshot(target.space)?, target)?;
        let Some((_, Questions { numbers, spool, .. }, clarifications)) =
            open.into_iter().find(|open| open.0 == version)
        else {
            return Ok(None);
        };
        let question = numbers.iter().position(|other| *other == number);
        let question = question.ok_or_else(|| damaged("an answer has no question"))?;
        let choices = clarifications.iter().map(Clarification::choice).collect();
        let purpose = Purpose::Answer(Arc::default());
        let mut publication = Self::new(ingestion, running, target, spool, choices, purpose);

        let mut ids = RoaringBitmap::new();
        for page in publication.pages(Spooled::Nodes).chain(publication.pages(Spooled::Edges)) {
            let rows = page?.decode(|record| decode_row(record, &[], Some(question)))?;
            ids.extend(
                rows.iter().filter(|(_, is_asked_about)| *is_asked_about).map(|(draft, _)| id_hash(draft.id)),
            );
        }
        publication.purpose = Purpose::Answer(Arc::new(ids));
        Ok(Some(publication))
    }
}
