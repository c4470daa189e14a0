//! The bookkeeping in the transaction that publishes a source version.
//!
//! It makes the version live, files its text, dead letters and questions, and completes its job. All that commits
//! together with the rows, so a crash leaves either all of it or none.

use roaring::RoaringTreemap;
use serde_json::Value;
use telha_contracts::Reason;

use super::blob::{Blob, Chunk, Pager};
use super::chain::Chain;
use super::clarification::{Clarification, Inherited};
use super::guards::{Candidate, ends_a_line};
use super::letters::{Letter, LetterSet};
use super::moves::Table;
use super::release::{Intent, Placing};
use super::scratch;
use super::source::{Inference, Published, Questions, Source, Target, Version, VersionId};
use super::submission::{Extent, Stats};
use super::traces::Rejected;
use crate::error::{Error, Result};
use crate::graph::codec::{damaged, pack_by_position};
use crate::graph::{Hooks, account};
use crate::jobs::{Claim, Completion, Job, JobWriter};
use crate::store::Transaction;
use crate::time::TxTime;

/// How an id's values compare with the release that this one follows or replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Changed,
    Unchanged,
    Withdrawn,
}

/// The result of publishing.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub tx_time: TxTime,
    pub placing: Placing,
    pub added: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub withdrawn: u64,
    /// The slots in which it has covered a direct write.
    pub overridden: RoaringTreemap,
    /// The rows refused inside the publishing transaction.
    pub set_aside: Vec<Letter>,
    /// What was in all the rows that the graph refused, in any transaction.
    pub rejected: Rejected,
    /// Where the unchanged rows lie now. Its pages are stored.
    pub moves: Option<Table>,
}

impl Outcome {
    pub fn count(&mut self, change: Change) {
        *match change {
            Change::Added => &mut self.added,
            Change::Changed => &mut self.changed,
            Change::Unchanged => &mut self.unchanged,
            Change::Withdrawn => &mut self.withdrawn,
        } += 1;
    }

    /// Adds the counts of a later step.
    pub fn absorb(&mut self, part: Self) {
        self.added += part.added;
        self.changed += part.changed;
        self.unchanged += part.unchanged;
        self.withdrawn += part.withdrawn;
        self.overridden |= part.overridden;
        self.set_aside.extend(part.set_aside);
        self.rejected.absorb(&part.rejected);
    }

    /// As the guards see it, given the `extent` of its file.
    pub fn candidate(&self, extent: Extent) -> Candidate<'_> {
        let (Self { placing, added, withdrawn, .. }, shared) = (self, self.changed + self.unchanged);
        Candidate { placing, extent, added: *added, withdrawn: *withdrawn, shared }
    }

    /// Its part of a job's stats.
    pub fn stats(&self) -> impl Iterator<Item = (String, Value)> {
        let is_load = self.placing.intent == Intent::Load;
        let stats = [
            ("added", Some(self.added.into())),
            ("changed", Some(self.changed.into())),
            ("unchanged", Some(self.unchanged.into())),
            ("withdrawn", Some(self.withdrawn.into())),
            ("overridden", (!self.overridden.is_empty()).then(|| self.overridden.len().into())),
            ("replaced", self.placing.replaced.filter(|_| is_load).map(|release| release.version.into())),
            ("backfill", (is_load && !self.placing.is_newest()).then_some(Value::Bool(true))),
        ];
        stats.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)))
    }
}

/// A version's dead letters, as they are gathered.
pub struct Letters {
    blob: Blob,
    pager: Pager,
    count: u64,
    rejected: Rejected,
}

impl Letters {
    pub fn new() -> Self {
        let blob = Blob::generate();
        Self { blob, pager: Pager::new(blob.stream(0), 0), count: 0, rejected: Rejected::default() }
    }

    pub fn push(&mut self, letter: &Letter) -> Result<()> {
        self.pager.push(&pack_by_position(letter)?);
        self.count += 1;
        self.rejected.note(letter, None);
        Ok(())
    }

    /// The finished pages, once there are enough to be worth a transaction.
    pub fn take_full(&mut self) -> Option<(Blob, Vec<Chunk>)> {
        self.pager.take_full().map(|chunks| (self.blob, chunks))
    }
}

/// All that a job does in its publishing transaction besides its data.
pub struct Finish {
    jobs: JobWriter,
    claim: Claim,
    target: Target,
    chain: Chain,
    /// One for each of the chain's questions.
    inherited: Vec<Inherited>,
    /// Text and letters that are not stored yet.
    chunks: Vec<Chunk>,
    letter_blob: Blob,
    letter_page_count: u64,
    letter_count: u64,
    rejected: Rejected,
}

impl Finish {
    pub(super) fn new(
        jobs: JobWriter,
        claim: Claim,
        target: Target,
        chain: Chain,
        inherited: Vec<Inherited>,
        letters: Letters,
    ) -> Self {
        let (Letters { blob: letter_blob, pager, count: letter_count, rejected }, mut chunks) =
            (letters, Vec::new());
        let letter_page_count = pager.finish(&mut chunks);
        Self {
            jobs,
            claim,
            target,
            chain,
            inherited,
            chunks,
            letter_blob,
            letter_page_count,
            letter_count,
            rejected,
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
        let mut finish = Self::new(jobs, claim, target, chain, Vec::new(), letters);
        finish.chunks.extend(text);
        Ok(finish)
    }

    /// Fails unless the lease holds, and the transaction must then be given up. Drop `self` after
    /// the commit, which wakes the source's next job.
    pub fn run(&self, transaction: &mut Transaction<'_>, hooks: &Hooks, outcome: Outcome) -> Result<()> {
        let Self { jobs, chain, target, .. } = self;
        let mut job = jobs.verify(transaction, &self.claim)?;
        if job.handed_to.is_some() {
            scratch::keep(transaction, chain.text.blob);
        } else if job.progress.is_empty() {
            job.progress = chain.encode()?;
        } else {
            return Err(Error::new(
                Reason::SequenceConflict,
                "another submission for this job came at the same time",
            ));
        }
        account::charge(transaction, hooks, chain.text.length)?;
        chain.put_chunks(transaction, &self.chunks)?;
        if let Some(moves) = outcome.moves {
            scratch::keep(transaction, moves.blob);
            account::note_revised(transaction, target.source)?;
        }

        self.update_source(transaction, &outcome.placing)?;

        let set_aside = self.file_letters(transaction, &job, &outcome.set_aside)?;
        let questions = self.raise_questions(transaction)?;
        let question_count = questions.as_ref().map_or(0, |questions| questions.unsettled as u64);
        if question_count > 0 {
            scratch::keep(transaction, chain.spool.blob);
        } else if job.handed_to.is_some() {
            scratch::discard(transaction, chain.spool.blob)?;
        }
        let mut version = Version::get(transaction, target.version_id())?;
        if let Some(extent) = chain.extent
            && version.file.as_ref().is_some_and(|file| !file.reading.is_confirmed)
        {
            outcome
                .candidate(extent)
                .check(transaction, target.source, || ends_a_line(transaction, chain.text))?;
        }
        let changes = outcome.added + outcome.changed + outcome.withdrawn;
        let inferred_json = chain.ending.as_ref().map_or(&[][..], |ending| &ending.inferred_json);
        version.published = Some(Published {
            tx_time: outcome.tx_time,
            text: chain.text,
            set_aside,
            changes,
            questions,
            mention_bytes: chain.mention_bytes,
            extent: chain.extent,
            moves: outcome.moves,
            inferred: Inference::of(transaction, version.id, inferred_json)?,
        });
        version.refused_ids = Default::default();
        version.set_unread(transaction, false);
        version.save(transaction)?;

        let worker_stats = chain.ending.as_ref().map(|ending| serde_json::from_slice(&ending.stats_json));
        let mut stats: Stats = worker_stats.transpose().map_err(damaged)?.unwrap_or_default();
        stats.extend(outcome.stats());
        stats.extend([("setAside".into(), set_aside.into()), ("questions".into(), question_count.into())]);
        let stats_json = serde_json::to_vec(&stats).map_err(Error::internal)?;
        jobs.complete(transaction, &mut job, Completion { stats_json, tx_time: Some(outcome.tx_time) })?;
        let mut rejected = outcome.rejected;
        rejected.absorb(&self.rejected);
        rejected.file(transaction, jobs, target.source, job.id)
    }

    /// Notes which version is live now, and retires those that this one takes over from.
    fn update_source(&self, transaction: &mut Transaction<'_>, placing: &Placing) -> Result<()> {
        let (mut source, version) = (Source::get(transaction, self.target.source)?, self.target.version);
        let is_removal = placing.intent == Intent::Removal;
        let stays_open = |open: &VersionId| match is_removal {
            true => placing.replaced.is_none_or(|removed| removed.version != open.version),
            false => !placing.is_newest() && open.version == source.live_version,
        };
        let (kept, retired): (Vec<_>, Vec<_>) = source.open_versions().partition(stays_open);
        retired.into_iter().try_for_each(|open| retire(transaction, &self.jobs, open))?;
        let mut open = (!is_removal).then_some(version).into_iter().chain(kept.iter().map(|id| id.version));
        (source.last_loaded, source.kept_open) = (Some(open.next().unwrap_or(version)), open.next());
        let newest = placing.later.last().copied().or(placing.preceding.filter(|_| is_removal));
        source.live_version = newest.map_or(version, |release| release.version);
        if placing.replaced.is_some() || !placing.is_newest() {
            source.is_rearranged = true;
            account::note_revised(transaction, source.number)?;
        }
        source.save(transaction)
    }

    /// Returns how many there are in all.
    fn file_letters(&self, transaction: &mut Transaction<'_>, job: &Job, more: &[Letter]) -> Result<u64> {
        let (page_count, count) = (self.letter_page_count, self.letter_count);
        let version = Some(self.target.version_id());
        let mut set = LetterSet { version, page_count, count, ..LetterSet::new(job, self.letter_blob) };
        if count > 0 || !more.is_empty() {
            set.save_with(transaction, more)?;
        }
        Ok(set.count)
    }

    fn raise_questions(&self, transaction: &mut Transaction<'_>) -> Result<Option<Questions>> {
        let numbers = self.chain.questions.iter().zip(&self.inherited).map(|(question, inherited)| {
            match inherited.answered_in {
                Some(number) => Ok(number),
                None => Clarification::raise(
                    transaction,
                    &self.jobs,
                    self.target.version_id(),
                    question.clone(),
                    inherited.choice,
                ),
            }
        });
        let numbers: Vec<u64> = numbers.collect::<Result<_>>()?;
        let unsettled = self.inherited.iter().filter(|inherited| inherited.answered_in.is_none()).count();
        Ok((!numbers.is_empty()).then_some(Questions { numbers, unsettled, spool: self.chain.spool }))
    }
}

/// Completes the job that carried out an answer.
pub fn finish_answer(
    transaction: &mut Transaction<'_>,
    jobs: &JobWriter,
    claim: &Claim,
    target: Target,
    outcome: &Outcome,
) -> Result<()> {
    let mut job = jobs.verify(transaction, claim)?;
    let mut version = Version::get(transaction, target.version_id())?;
    if let Some(questions) = version.published.as_mut().and_then(|published| published.questions.as_mut()) {
        questions.unsettled = questions.unsettled.saturating_sub(1);
        if questions.unsettled == 0 {
            scratch::discard(transaction, questions.spool.blob)?;
        }
    }
    version.save(transaction)?;
    let stats_json = format!("{{\"changed\":{}}}", outcome.changed).into_bytes();
    jobs.complete(transaction, &mut job, Completion { stats_json, tx_time: Some(outcome.tx_time) })
}

/// Ends the dead letters and the questions of a version.
pub(super) fn retire(transaction: &mut Transaction<'_>, jobs: &JobWriter, id: VersionId) -> Result<()> {
    let version = Version::get(transaction, id)?;
    let Some(published) = version.published else { return Ok(()) };
    if published.set_aside > 0 {
        LetterSet::clear(transaction, version.job)?;
    }
    let Some(Questions { numbers, spool, unsettled: 1.. }) = published.questions else { return Ok(()) };
    numbers.into_iter().try_for_each(|number| Clarification::withdraw(transaction, jobs, number))?;
    scratch::discard(transaction, spool.blob)
}
