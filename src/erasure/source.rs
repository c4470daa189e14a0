//! Erasing a source: first what it wrote to the graph, then all that is kept of its files.
//!
//! Its footprint says which slots it has ever written, so the rest of the tenant is not read. Its number stays
//! behind with no name and no versions, so that jobs and questions that point to it still make sense.

use std::sync::Arc;

use roaring::RoaringTreemap;
use serde_json::{Value, json};
use telha_contracts::Reason;

use super::scrub::{reasons_naming, redact_question};
use super::sweep::{Subject, Sweeper};
use crate::error::Result;
use crate::graph::codec::{Decoder, unpack};
use crate::graph::stage::Staging;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{Eraser, Id, Reader, Slot, State, account, erase_reasons};
use crate::ingest::letters::LetterSet;
use crate::ingest::source::{Source, Version, VersionId, kind};
use crate::ingest::traces::leads::{self, Holder};
use crate::ingest::{footprint, scratch};
use crate::jobs::{Completion, Job, JobId, JobWriter, Running};
use crate::query::index::UniqueIndexes;
use crate::store::Transaction;
use crate::time::TxTime;

pub const KIND: &str = "erase-source";

/// Frees the name, stops the uploads that wait, and queues the erasure behind the source's other jobs.
pub fn begin(transaction: &mut Transaction<'_>, jobs: &JobWriter, number: u64) -> Result<JobId> {
    let mut source = Source::get(transaction, number)?;
    source.cancel_uploads(transaction, jobs)?;
    // Publications wait until the tenant's "now" is no longer in doubt, and an erasure must not wait behind them.
    if jobs.check_clock(transaction).is_err_and(|error| error.reason() == Reason::ClockWrong) {
        for id in source.unfinished_jobs(transaction, jobs.space())?.into_iter().rev() {
            let mut job = Job::get(transaction, id)?;
            if kind::PUBLICATIONS.contains(&job.queued_as()) {
                jobs.fail(transaction, &mut job, "its source is being erased", true)?;
            }
        }
    }
    if !source.is_erased() {
        transaction.delete(&source.name.key());
        source.name.name.clear();
        // No job of an earlier version can then be retried, nor a deletion queued.
        source.latest_version += 1;
        source.save(transaction)?;
    }
    jobs.enqueue(transaction, source.version_id(0).job_in_lane(KIND))
}

/// How far the walk through the source's slots has come.
#[derive(Clone, Copy, Default)]
struct Progress {
    place: Place,
    /// The ids that have lost versions.
    erased: u64,
    last_tx: Option<TxTime>,
}

impl Progress {
    fn stats_json(self) -> Vec<u8> {
        format!("{{\"erased\":{}}}", self.erased).into_bytes()
    }
}

/// Runs the job that [`begin`] queued.
pub fn run(running: &Running, staging: &Staging) -> Result<Completion> {
    let (space, source) = (running.space(), VersionId::decode(&mut Decoder(&running.job.payload))?.source);
    // A publication that failed may have left staged versions, which are in no footprint.
    staging.undo_abandoned(running.walker())?;
    let snapshot = staging.store.snapshot(space)?;
    let (id, slots) = (Source::get(&*snapshot, source)?.id, footprint::ever_written(&*snapshot, source)?);
    drop(snapshot);

    let sweeper = Sweeper::new(running, &staging.clock, &staging.hooks, Subject::Source(source));
    let written = Arc::new(Written { sweeper, source, id, slots });
    let same = written.clone();
    let progress = running.walk(Progress::default(), move |transaction, job, progress, budget| {
        let is_done = same.erase_some(transaction, progress, budget)?;
        job.stats_json = progress.stats_json();
        Ok(is_done)
    })?;
    staging.store.notify(space);
    reasons_naming(running, id)?;
    let mut stats = json!({"erased": progress.erased});
    if let duplicates @ [_, ..] = &uncovered_duplicates(running, written)?[..] {
        stats["duplicates"] = duplicates.into();
    }

    let jobs = running.writer();
    running.walk(Vec::new(), move |transaction, _, after, budget| {
        leads::remove(transaction, Holder::Source(source))?;
        Source { live_version: 0, last_loaded: None, kept_open: None, ..Source::get(transaction, source)? }
            .save(transaction)?;
        Ok(walker::delete(transaction, footprint::entries(source), after, budget)?
            && remove_versions(transaction, &jobs, source, budget)?)
    })?;
    Ok(Completion { stats_json: stats.to_string().into_bytes(), tx_time: progress.last_tx })
}

/// What lay beneath the source's versions shows again, even where a unique index would have refused that.
fn uncovered_duplicates(running: &Running, written: Arc<Written>) -> Result<Vec<Value>> {
    let indexes = Arc::new(UniqueIndexes::read(&*running.walker().store.snapshot(running.space())?)?);
    if indexes.iter().next().is_none() {
        return Ok(Vec::new());
    }
    let same = indexes.clone();
    let (_, found) =
        running.walk((Place::default(), Vec::new()), move |transaction, _, (place, found), budget| {
            let mut slots = written.slots.iter();
            slots.advance_to(place.slot.0);
            same.survey_some(transaction, slots.map(Slot), place, found, budget)
        })?;
    let pairs = indexes.iter().zip(found).flat_map(|(unique, found)| {
        found.0.into_iter().map(move |pair| {
            let (ids, time) = (pair.ids.map(|id| id.text()), pair.time.to_string());
            json!({"label": unique.label, "index": unique.index.definition.name, "ids": ids, "validTime": time})
        })
    });
    Ok(pairs.collect())
}

/// What a source wrote to the graph.
struct Written {
    sweeper: Sweeper,
    source: u64,
    id: Id,
    slots: RoaringTreemap,
}

impl Written {
    /// True once none of it is left. A relationship must not be rewritten while it waits to be swept with its end.
    /// So a step takes either records or relationships, and only starts once the step before has been swept.
    fn erase_some(
        &self,
        transaction: &mut Transaction<'_>,
        progress: &mut Progress,
        budget: &mut Budget,
    ) -> Result<bool> {
        if self.sweeper.sweep(transaction)? {
            return Ok(false);
        }
        let mut slots = self.slots.iter();
        slots.advance_to(progress.place.slot.0);
        let mut slots = slots.map(Slot).peekable();
        let Some(kind) = slots.peek().map(|slot| slot.kind()) else { return Ok(true) };

        let (reader, erased_before) = (Reader::new(transaction.base()), progress.erased);
        let mut eraser = Eraser::begin(reader.snapshot, &self.sweeper.clock)?;
        // Slots with no head cost a lookup too.
        let slots = Vec::from_iter(slots.take_while(|slot| slot.kind() == kind).take(budget.versions_left()));
        let heads = walker::heads(&reader, slots.iter().copied());
        let is_all = walker::ids(heads, &mut progress.place, budget, |head, _, budget| {
            progress.erased +=
                u64::from(eraser.erase_source(transaction, &head, self.source, self.id, budget)?);
            Ok(None)
        })?;
        if let Some(last) = slots.last().filter(|_| is_all) {
            progress.place = Place::start_of(last.next());
        }
        if progress.erased > erased_before {
            progress.last_tx = Some(self.sweeper.finish(transaction, eraser)?);
        }
        Ok(false)
    }
}

/// Removes some of a source's versions, with their files, text, letters, questions and jobs. True once none is left.
fn remove_versions(
    transaction: &mut Transaction<'_>,
    jobs: &JobWriter,
    source: u64,
    budget: &mut Budget,
) -> Result<bool> {
    const ENTRIES_PER_VERSION: usize = 32;
    const ENTRIES_PER_QUESTION: usize = 8;
    // While the clock is being repaired, a version's time may not be its commit's.
    State::read(transaction)?;
    for entry in transaction.base().scan(Version::all_of(source)) {
        if budget.is_spent() {
            return Ok(false);
        }
        let (key, stored) = entry?;
        let version: Version = unpack(&stored)?;
        budget.spend(ENTRIES_PER_VERSION, stored.len());
        transaction.delete(&key);
        version.set_unread(transaction, false);
        erase_reasons(transaction, version.published.as_ref().map(|published| published.tx_time))?;
        LetterSet::clear(transaction, version.job)?;
        if let Some(job) = Job::find(transaction, version.job)? {
            jobs.discard(transaction, &job);
        }
        // A scrub that was cut off may have marked the file and not yet dropped it.
        if let Some(file) = version.file.as_ref().filter(|file| file.is_erased) {
            scratch::discard(transaction, file.content.blob)?;
        }
        let content = version.file.filter(|file| !file.is_erased).map(|file| file.content);
        for bytes in content.into_iter().chain(version.published.as_ref().map(|published| published.text)) {
            scratch::discard(transaction, bytes.blob)?;
            account::refund(transaction, bytes.length)?;
        }
        if let Some(moves) = version.published.as_ref().and_then(|published| published.moves) {
            scratch::discard(transaction, moves.blob)?;
        }
        let Some(questions) = version.published.and_then(|published| published.questions) else { continue };
        budget.spend(questions.numbers.len() * ENTRIES_PER_QUESTION, 0);
        scratch::discard(transaction, questions.spool.blob)?;
        questions
            .numbers
            .iter()
            .try_for_each(|number| redact_question(transaction, jobs, *number, u64::MAX))?;
    }
    Ok(true)
}
