//! The input of a staged publication, which is too large for one transaction.
//!
//! A [`Publication`] reads the rows back from the spool for `apply`, collects the rows that the graph refuses, and
//! supplies the bookkeeping for the last transaction. An answer to a question is published in the same way, with
//! only the rows that it concerns.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::Ingestion;
use super::blob::{Page, put_chunks};
use super::chain::Chain;
use super::clarification::{Clarification, Inherited};
use super::finish::{Finish, Letters, Outcome, finish_answer};
use super::letters::Letter;
use super::scratch::{self, Owner};
use super::source::{Questions, Source, Target, Version, VersionId};
use super::spool::{Spool, Spooled, decode_row, id_hash};
use crate::error::Result;
use crate::graph::codec::{Decoder, damaged, unpack};
use crate::graph::{Draft, Id};
use crate::jobs::{JobId, Running};
use crate::store::{Snapshot, Transaction};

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
    /// Whether it restates some ids of a release, and leaves the rest alone.
    pub(super) fn is_answer(&self) -> bool {
        matches!(self.purpose, Purpose::Answer(_))
    }

    /// The nodes or the edges. No snapshot is held between batches.
    pub(super) fn drafts(&self, part: Spooled) -> impl Iterator<Item = Result<Vec<Draft>>> + Clone + use<'a> {
        let choices = self.choices.clone();
        let only = if let Purpose::Answer(ids) = &self.purpose { Some(ids.clone()) } else { None };
        self.pages(part).map(move |page| {
            let mut drafts = page?.decode(|record| Ok(decode_row(record, &choices, None)?.0))?;
            only.iter().for_each(|only| drafts.retain(|draft| only.contains(id_hash(draft.id))));
            Ok(drafts)
        })
    }

    /// The hashes of the ids that have more than one row.
    pub(super) fn repeated_ids(&self) -> Result<RoaringBitmap> {
        let (mut seen, mut repeated) = (RoaringBitmap::new(), RoaringBitmap::new());
        for page in self.pages(Spooled::IdHashes) {
            let hashes = page?.decode(|record| Decoder(record).u32())?;
            repeated.extend(hashes.into_iter().filter(|hash| !seen.insert(*hash)));
        }
        Ok(repeated)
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

/// The questions of the version that a source loaded last, and where each stands.
fn live_questions(
    snapshot: &dyn Snapshot,
    target: Target,
) -> Result<Option<(VersionId, Questions, Vec<Clarification>)>> {
    let source = Source::get(snapshot, target.source)?;
    let live = source.version_id(source.last_loaded_version());
    let version = (live.version > 0).then(|| Version::get(snapshot, live)).transpose()?;
    let Some(questions) = version.and_then(|version| version.published?.questions) else { return Ok(None) };
    let ids = questions.numbers.iter().map(|number| JobId { space: target.space, number: *number });
    let clarifications = ids.map(|id| Clarification::get(snapshot, id)).collect::<Result<_>>()?;
    Ok(Some((live, questions, clarifications)))
}

impl<'a> Publication<'a> {
    /// For a job that a worker has handed over, or a deletion.
    pub fn of_version(ingestion: &'a Ingestion, running: &'a Running) -> Result<Self> {
        let (target, chain) =
            (Target::of(&running.job)?, Chain::of(&running.job)?.unwrap_or_else(Chain::begin));
        let earlier = live_questions(&*ingestion.store.snapshot(target.space)?, target)?
            .map(|live| live.2)
            .unwrap_or_default();
        let inherited: Vec<Inherited> =
            chain.questions.iter().map(|question| question.inherit(&earlier)).collect();
        let (spool, choices) = (chain.spool, inherited.iter().map(|inherited| inherited.choice).collect());
        let purpose = Purpose::Version { chain: chain.into(), inherited, letters: Letters::new() };
        let mut publication = Self { ingestion, running, target, spool, choices, purpose };
        for page in publication.pages(Spooled::Letters) {
            page?.decode(unpack)?.iter().try_for_each(|letter| publication.set_aside(letter))?;
        }
        Ok(publication)
    }

    /// For the job that carries out an answer. `None` if a later version has been published since it was given.
    pub fn of_answer(ingestion: &'a Ingestion, running: &'a Running) -> Result<Option<Self>> {
        let (target, mut payload) = (Target::of(&running.job)?, Decoder(&running.job.payload));
        let (version, number) = (VersionId::decode(&mut payload)?, payload.u64()?);
        let live = live_questions(&*ingestion.store.snapshot(target.space)?, target)?;
        let Some((_, Questions { numbers, spool, .. }, clarifications)) =
            live.filter(|live| live.0 == version)
        else {
            return Ok(None);
        };
        let question = numbers.iter().position(|other| *other == number);
        let question = question.ok_or_else(|| damaged("an answer has no question"))?;
        let choices = clarifications.iter().map(Clarification::choice).collect();
        let purpose = Purpose::Answer(Arc::default());
        let mut publication = Self { ingestion, running, target, spool, choices, purpose };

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
