//! Where ingestion meets the graph.
//!
//! [`apply`](super::apply) compares a finished source version with the one before and writes the
//! difference. From here it gets the version's rows, and a [`Finish`] to run inside the transaction
//! that makes them visible. So a job's completion, its text, its dead letters, its questions and its
//! data are one commit.

use serde_json::Value;
use telha_contracts::Reason;

use super::blob::{Blob, Chunk, Pager, put_chunks};
use super::chain::{Chain, Spooled};
use super::clarification::{Clarification, Standing};
use super::letters::{Letter, LetterSet};
use super::scratch::{self, Owner};
use super::source::{Published, Source, Version, VersionId};
use super::submission::Stats;
use super::{Ingestion, apply, rows};
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, damaged, pack_by_position, unpack};
use crate::graph::numbered::Numbered;
use crate::graph::{Draft, Id, Validity};
use crate::jobs::{Claim, Completion, Job, JobId, JobWriter, Running};
use crate::store::{Space, Transaction};
use crate::time::{Span, TxTime};

/// The source version in hand.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub space: Space,
    pub source: u64,
    pub version: u64,
}

impl Target {
    pub(super) fn of(job: &Job) -> Result<Self> {
        let VersionId { source, version } = VersionId::decode(&mut Decoder(&job.payload))?;
        Ok(Self { space: job.id.space, source, version })
    }

    /// As provenance names it.
    pub fn source_id(self) -> Id {
        Id(Numbered::Source.uuid(self.space, self.source))
    }

    pub(super) fn version_id(self) -> VersionId {
        VersionId { source: self.source, version: self.version }
    }
}

/// Rows in the order submitted. An id may come more than once.
#[derive(Debug, Default)]
pub struct Batch {
    pub nodes: Vec<Draft>,
    pub edges: Vec<Draft>,
    /// The ids of the rows that the worker set aside. They keep what they had.
    pub kept: Vec<Id>,
}

/// What publishing came to.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Of the commit, or of the tenant's last one if there was nothing to write.
    pub tx_time: TxTime,
    pub added: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub withdrawn: u64,
    /// The rows refused inside the publishing transaction.
    pub set_aside: Vec<Letter>,
}

/// A version whose rows lie in a spool. A deletion has none.
pub struct Publication<'a> {
    pub ingestion: &'a Ingestion,
    pub running: &'a Running,
    pub target: Target,
    chain: Chain,
    letters: Letters,
}

impl<'a> Publication<'a> {
    /// The nodes or the edges. No snapshot is held between batches.
    pub(super) fn drafts(&self, part: Spooled) -> impl Iterator<Item = Result<Vec<Draft>>> + Clone + use<'a> {
        self.spooled(part, |record| Draft::decode(&mut Decoder(record)))
    }

    /// See [`Batch::kept`].
    pub fn kept(&self) -> impl Iterator<Item = Result<Vec<Id>>> + use<'a> {
        let pages = self.spooled::<Letter>(Spooled::Letters, unpack);
        pages.map(|letters| Ok(letters?.into_iter().flat_map(|letter| letter.ids).collect()))
    }

    /// Sends a row to dead letters. It may wait for a write, so hold no snapshot.
    pub fn set_aside(&mut self, letter: &Letter) -> Result<()> {
        self.letters.push(letter)?;
        let Some(chunks) = self.letters.pager.take_full() else { return Ok(()) };
        let blob = self.letters.blob;
        self.running.write(move |transaction, job| {
            put_chunks(transaction, &chunks);
            scratch::list(transaction, blob, Owner::lease(job))
        })
    }

    pub fn finish(self) -> Finish {
        let Self { running, target, chain, letters, .. } = self;
        Finish::new(running.writer(), running.claim(), target, chain, Vec::new(), letters)
    }

    fn spooled<T>(
        &self,
        part: Spooled,
        decode: fn(&[u8]) -> Result<T>,
    ) -> impl Iterator<Item = Result<Vec<T>>> + Clone + use<'a, T> {
        let ((stream, page_count), running) = (self.chain.spooled(part), self.running);
        let pages = stream.pages(&*self.ingestion.store, self.target.space, 0..page_count);
        pages.map(move |page| running.interrupt.check().and(page)?.decode(decode))
    }
}

struct Letters {
    blob: Blob,
    pager: Pager,
    count: u64,
}

impl Letters {
    fn new() -> Self {
        let blob = Blob::generate();
        Self { blob, pager: Pager::new(blob.stream(0), 0), count: 0 }
    }

    fn push(&mut self, letter: &Letter) -> Result<()> {
        self.pager.push(&pack_by_position(letter)?);
        self.count += 1;
        Ok(())
    }
}

/// All that a job does in its publishing transaction besides its data.
pub struct Finish {
    jobs: JobWriter,
    claim: Claim,
    target: Target,
    chain: Chain,
    /// Text and letters that are not stored yet.
    chunks: Vec<Chunk>,
    letter_blob: Blob,
    letter_page_count: u64,
    letter_count: u64,
}

impl Finish {
    fn new(
        jobs: JobWriter,
        claim: Claim,
        target: Target,
        chain: Chain,
        mut chunks: Vec<Chunk>,
        letters: Letters,
    ) -> Self {
        let letter_page_count = letters.pager.finish(&mut chunks);
        Self {
            jobs,
            claim,
            target,
            chain,
            chunks,
            letter_blob: letters.blob,
            letter_page_count,
            letter_count: letters.count,
        }
    }

    /// For a result of which nothing has been stored.
    pub(super) fn whole(
        jobs: JobWriter,
        claim: Claim,
        target: Target,
        chain: Chain,
        text: Vec<Chunk>,
        set_aside: &[Letter],
    ) -> Result<Self> {
        let mut letters = Letters::new();
        set_aside.iter().try_for_each(|letter| letters.push(letter))?;
        Ok(Self::new(jobs, claim, target, chain, text, letters))
    }

    /// Fails unless the lease holds, and the transaction must then be given up. Drop `self` after
    /// the commit, which wakes the source's next job.
    pub fn run(&self, transaction: &mut Transaction<'_>, outcome: Outcome) -> Result<()> {
        let Self { jobs, chain, target, .. } = self;
        let mut job = jobs.verify(transaction, &self.claim)?;
        if job.handed_to.is_some() {
            scratch::keep(transaction, chain.text.blob);
            scratch::discard(transaction, chain.spool)?;
        } else if job.progress.is_empty() {
            job.progress = chain.encode()?;
        } else {
            return Err(Error::new(
                Reason::SequenceConflict,
                "another submission for this job came at the same time",
            ));
        }
        put_chunks(transaction, &self.chunks);

        let mut source = Source::get(transaction, target.space, target.source)?;
        if source.live_version > 0 {
            retire(transaction, jobs, source.version_id(source.live_version))?;
        }
        source.live_version = target.version;
        source.save(transaction)?;

        let set_aside = self.file_letters(transaction, &job, &outcome.set_aside)?;
        let questions = self.raise_questions(transaction)?;
        let question_count = questions.as_ref().map_or(0, |(numbers, _)| numbers.len() as u64);
        let mut version = Version::get(transaction, target.version_id())?;
        let changes = outcome.added + outcome.changed + outcome.withdrawn;
        version.published =
            Some(Published { tx_time: outcome.tx_time, text: chain.text, set_aside, changes, questions });
        version.save(transaction)?;

        let worker_stats = chain.ending.as_ref().map(|ending| serde_json::from_slice(&ending.stats_json));
        let mut stats: Stats = worker_stats.transpose().map_err(damaged)?.unwrap_or_default();
        let counts = [
            ("added", outcome.added),
            ("changed", outcome.changed),
            ("unchanged", outcome.unchanged),
            ("withdrawn", outcome.withdrawn),
            ("setAside", set_aside),
            ("questions", question_count),
        ];
        stats.extend(counts.map(|(name, count)| (name.to_owned(), Value::from(count))));
        let stats_json = serde_json::to_vec(&stats).map_err(Error::internal)?;
        jobs.complete(transaction, &mut job, Completion { stats_json, tx_time: Some(outcome.tx_time) })
    }

    /// Returns how many there are in all.
    fn file_letters(&self, transaction: &mut Transaction<'_>, job: &Job, more: &[Letter]) -> Result<u64> {
        let (blob, count) = (self.letter_blob, self.letter_count + more.len() as u64);
        if count > 0 {
            let (mut pager, mut chunks) = (Pager::new(blob.stream(0), self.letter_page_count), Vec::new());
            for letter in more {
                pager.push(&pack_by_position(letter)?);
            }
            let (page_count, version) = (pager.finish(&mut chunks), self.target.version_id());
            put_chunks(transaction, &chunks);
            LetterSet { job: job.id, job_kind: job.kind.clone(), version, blob, page_count, count }
                .save(transaction)?;
        }
        Ok(count)
    }

    fn raise_questions(&self, transaction: &mut Transaction<'_>) -> Result<Option<(Vec<u64>, Blob)>> {
        let Some((questions, blob)) = &self.chain.questions else { return Ok(None) };
        scratch::keep(transaction, *blob);
        let numbers = questions.iter().zip(0..).map(|(question, stream)| {
            Clarification::raise(
                transaction,
                &self.jobs,
                self.target.version_id(),
                question.clone(),
                (*blob, stream),
            )
        });
        Ok(Some((numbers.collect::<Result<_>>()?, *blob)))
    }
}

/// Ends the dead letters and the questions of a version that is no longer live.
fn retire(transaction: &mut Transaction<'_>, jobs: &JobWriter, id: VersionId) -> Result<()> {
    let version = Version::get(transaction, id)?;
    let Some(published) = version.published else { return Ok(()) };
    if published.set_aside > 0 {
        LetterSet::clear(transaction, version.job)?;
    }
    let Some((numbers, blob)) = published.questions else { return Ok(()) };
    numbers.into_iter().try_for_each(|number| Clarification::withdraw(transaction, jobs, number))?;
    scratch::discard(transaction, blob)
}

/// A node whose span an answer changes.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub id: Id,
    pub guessed: Validity,
    pub chosen: Span,
}

/// An answered question of a version that is still live.
pub struct Moving<'a> {
    pub ingestion: &'a Ingestion,
    pub running: &'a Running,
    pub target: Target,
    clarification: Clarification,
    option: u32,
}

impl<'a> Moving<'a> {
    /// Can be read again, and holds no snapshot between batches.
    pub fn moves(&self) -> impl Iterator<Item = Result<Vec<Move>>> + use<'a> {
        let (Clarification { blob, stream, question, .. }, option) = (&self.clarification, self.option);
        let pages =
            blob.stream(*stream).pages(&*self.ingestion.store, self.target.space, 0..question.page_count);
        pages.map(move |page| page?.decode(|record| rows::decode_move(record, option)))
    }

    /// To be run inside the transaction that makes the moves visible, with its time.
    pub fn finish(self) -> impl Fn(&mut Transaction<'_>, TxTime) -> Result<()> + Send + Sync + use<> {
        let (jobs, claim) = (self.running.writer(), self.running.claim());
        move |transaction, tx_time| {
            let mut job = jobs.verify(transaction, &claim)?;
            jobs.complete(
                transaction,
                &mut job,
                Completion { stats_json: Vec::new(), tx_time: Some(tx_time) },
            )
        }
    }
}

impl Ingestion {
    /// Runs a job that a worker has handed over, or a deletion.
    pub(super) fn publish(&self, running: &Running) -> Result<Completion> {
        let (target, chain) =
            (Target::of(&running.job)?, Chain::of(&running.job)?.unwrap_or_else(Chain::begin));
        let mut publication =
            Publication { ingestion: self, running, target, chain, letters: Letters::new() };
        for letters in publication.spooled::<Letter>(Spooled::Letters, unpack) {
            letters?.iter().try_for_each(|letter| publication.set_aside(letter))?;
        }
        apply::publish(publication)?;
        self.store.notify(target.space);
        Ok(Completion::default())
    }

    pub(super) fn move_spans(&self, running: &Running) -> Result<Completion> {
        let (target, mut payload) = (Target::of(&running.job)?, Decoder(&running.job.payload));
        VersionId::decode(&mut payload)?;
        let snapshot = self.store.snapshot(target.space)?;
        let clarification =
            Clarification::get(&*snapshot, JobId { space: target.space, number: payload.u64()? })?;
        let is_live = Source::get(&*snapshot, target.space, target.source)?.live_version == target.version;
        drop(snapshot);
        match clarification.standing {
            Standing::Answered { option, .. } if is_live => {
                apply::move_spans(Moving { ingestion: self, running, target, clarification, option })?;
                Ok(Completion::default())
            }
            _ => Ok(Completion { stats_json: br#"{"overtaken":true}"#.to_vec(), tx_time: None }),
        }
    }
}
